; ModuleID = 'a.hip'
source_filename = "a.hip"
target datalayout = "e-p:64:64-p1:64:64-p2:32:32-p3:32:32-p4:64:64-p5:32:32-p6:32:32-p7:160:256:256:32-p8:128:128:128:48-p9:192:256:256:32-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512-v1024:1024-v2048:2048-n32:64-S32-A5-G1-ni:7:8:9"
target triple = "amdgcn-amd-amdhsa"

$_Z1tILi1EEvPfi = comdat any

@table = protected addrspace(4) externally_initialized constant <{ float, float, float, [61 x float] }> <{ float 1.000000e+00, float 2.000000e+00, float 3.000000e+00, [61 x float] zeroinitializer }>, align 16
@calls = protected addrspace(1) externally_initialized global i32 0, align 4
@inited = protected addrspace(1) externally_initialized global i32 5, align 4
@ptr = protected addrspace(1) externally_initialized global ptr addrspacecast (ptr addrspace(1) @inited to ptr), align 8
@_ZZ2k1E3own = internal unnamed_addr addrspace(3) global [32 x float] undef, align 16
@dyn = external hidden local_unnamed_addr addrspace(3) global [0 x float], align 4
@.str = private unnamed_addr addrspace(4) constant [6 x i8] c"hello\00", align 1
@.str.1 = private unnamed_addr addrspace(4) constant [8 x i8] c"abcdefg\00", align 1
@_ZL3lut = internal unnamed_addr addrspace(4) constant [8 x i32] [i32 3, i32 1, i32 4, i32 1, i32 5, i32 9, i32 2, i32 6], align 16
@__hip_cuid_c649a3e4ff4e777b = addrspace(1) global i8 0
@llvm.compiler.used = appending addrspace(1) global [5 x ptr] [ptr addrspacecast (ptr addrspace(1) @__hip_cuid_c649a3e4ff4e777b to ptr), ptr addrspacecast (ptr addrspace(1) @calls to ptr), ptr addrspacecast (ptr addrspace(1) @inited to ptr), ptr addrspacecast (ptr addrspace(1) @ptr to ptr), ptr addrspacecast (ptr addrspace(4) @table to ptr)], section "llvm.metadata"

; Function Attrs: mustprogress nofree noinline norecurse nosync nounwind willreturn memory(readwrite, argmem: none, inaccessiblemem: none)
define internal fastcc noundef float @_Z4leaff(float noundef %0) unnamed_addr #0 {
  %2 = load i32, ptr addrspace(1) @calls, align 4, !tbaa !5
  %3 = add nsw i32 %2, 1
  store i32 %3, ptr addrspace(1) @calls, align 4, !tbaa !5
  %4 = fptosi float %0 to i32
  %5 = and i32 %4, 63
  %6 = zext nneg i32 %5 to i64
  %7 = getelementptr inbounds nuw [64 x float], ptr addrspace(4) @table, i64 0, i64 %6
  %8 = load float, ptr addrspace(4) %7, align 4, !tbaa !9
  ret float %8
}

; Function Attrs: convergent mustprogress nofree norecurse nounwind willreturn
define protected amdgpu_kernel void @k1(ptr addrspace(1) noundef captures(none) %0, i32 noundef %1) local_unnamed_addr #1 {
  %3 = load float, ptr addrspace(1) %0, align 4, !tbaa !9
  %4 = getelementptr inbounds [32 x float], ptr addrspace(3) @_ZZ2k1E3own, i32 0, i32 %1
  store float %3, ptr addrspace(3) %4, align 4, !tbaa !9
  tail call void @llvm.amdgcn.s.barrier()
  %5 = load float, ptr addrspace(3) getelementptr inbounds nuw (i8, ptr addrspace(3) @_ZZ2k1E3own, i32 4), align 4, !tbaa !9
  %6 = getelementptr inbounds [0 x float], ptr addrspace(3) @dyn, i32 0, i32 %1
  %7 = load float, ptr addrspace(3) %6, align 4, !tbaa !9
  %8 = fadd contract float %5, %7
  store float %8, ptr addrspace(1) %0, align 4, !tbaa !9
  ret void
}

; Function Attrs: convergent mustprogress nocallback nofree nounwind willreturn
declare void @llvm.amdgcn.s.barrier() #2

; Function Attrs: mustprogress nofree norecurse nosync nounwind memory(readwrite, inaccessiblemem: none)
define protected amdgpu_kernel void @_Z1tILi1EEvPfi(ptr addrspace(1) noundef captures(none) %0, i32 noundef %1) local_unnamed_addr #3 comdat {
  %3 = load float, ptr addrspace(1) %0, align 4, !tbaa !9
  %4 = tail call contract fastcc noundef float @_ZL3midfi(float noundef %3, i32 noundef %1) #7
  %5 = sext i32 %1 to i64
  %6 = getelementptr inbounds [6 x i8], ptr addrspace(4) @.str, i64 0, i64 %5
  %7 = load i8, ptr addrspace(4) %6, align 1, !tbaa !11
  %8 = sitofp i8 %7 to float
  %9 = fadd contract float %4, %8
  %10 = fadd contract float %9, 1.000000e+00
  store float %10, ptr addrspace(1) %0, align 4, !tbaa !9
  ret void

; uselistorder directives
  uselistorder i32 %1, { 1, 0 }
}

; Function Attrs: mustprogress nofree noinline norecurse nosync nounwind memory(readwrite, inaccessiblemem: none)
define internal fastcc noundef float @_ZL3midfi(float noundef %0, i32 noundef %1) unnamed_addr #4 {
  %3 = icmp sgt i32 %1, 0
  br i1 %3, label %6, label %4

4:                                                ; preds = %6, %2
  %5 = phi float [ %0, %2 ], [ %16, %6 ]
  ret float %5

6:                                                ; preds = %2, %6
  %7 = phi i32 [ %17, %6 ], [ 0, %2 ]
  %8 = phi float [ %16, %6 ], [ %0, %2 ]
  %9 = tail call contract fastcc noundef float @_Z4leaff(float noundef %8) #7
  %10 = fmul contract float %8, %9
  %11 = and i32 %7, 7
  %12 = zext nneg i32 %11 to i64
  %13 = getelementptr inbounds nuw [8 x i32], ptr addrspace(4) @_ZL3lut, i64 0, i64 %12
  %14 = load i32, ptr addrspace(4) %13, align 4, !tbaa !5
  %15 = sitofp i32 %14 to float
  %16 = fadd contract float %10, %15
  %17 = add nuw nsw i32 %7, 1
  %18 = icmp eq i32 %17, %1
  br i1 %18, label %4, label %6, !llvm.loop !12

; uselistorder directives
  uselistorder label %6, { 1, 0 }
  uselistorder float %8, { 1, 0 }
}

; Function Attrs: convergent mustprogress norecurse nounwind
define protected amdgpu_kernel void @k2(ptr addrspace(1) noundef captures(none) %0, i32 noundef %1) local_unnamed_addr #5 {
  %3 = icmp sgt i32 %1, 0
  br i1 %3, label %4, label %13

4:                                                ; preds = %2
  %5 = load ptr, ptr addrspace(1) @ptr, align 8, !tbaa !14
  %6 = load i32, ptr %5, align 4, !tbaa !5
  %7 = sitofp i32 %6 to float
  %8 = zext nneg i32 %1 to i64
  %9 = getelementptr inbounds nuw [8 x i8], ptr addrspace(4) @.str.1, i64 0, i64 %8
  %10 = load i8, ptr addrspace(4) %9, align 1, !tbaa !11
  %11 = sitofp i8 %10 to float
  %12 = load float, ptr addrspace(1) %0, align 4, !tbaa !9
  br label %14

13:                                               ; preds = %14, %2
  tail call void asm sideeffect "s_nop 1", ""() #8, !srcloc !17
  ret void

14:                                               ; preds = %4, %14
  %15 = phi float [ %12, %4 ], [ %22, %14 ]
  %16 = phi i32 [ 0, %4 ], [ %19, %14 ]
  %17 = zext nneg i32 %16 to i64
  %18 = getelementptr inbounds nuw float, ptr addrspace(1) %0, i64 %17
  %19 = add nuw nsw i32 %16, 1
  %20 = zext nneg i32 %19 to i64
  %21 = getelementptr inbounds nuw float, ptr addrspace(1) %0, i64 %20
  %22 = load float, ptr addrspace(1) %21, align 4, !tbaa !9
  %23 = fmul contract float %15, %22
  %24 = fadd contract float %23, %7
  %25 = fadd contract float %24, %11
  store float %25, ptr addrspace(1) %18, align 4, !tbaa !9
  %26 = icmp eq i32 %19, %1
  br i1 %26, label %13, label %14, !llvm.loop !18

; uselistorder directives
  uselistorder ptr addrspace(1) %0, { 2, 1, 0 }
  uselistorder label %14, { 1, 0 }
  uselistorder i32 %19, { 0, 2, 1 }
  uselistorder float %22, { 1, 0 }
}

; Function Attrs: mustprogress nofree norecurse nosync nounwind willreturn memory(readwrite, inaccessiblemem: none)
define protected amdgpu_kernel void @k3(ptr addrspace(1) noundef captures(none) %0, i32 noundef %1) local_unnamed_addr #6 {
  %3 = load float, ptr addrspace(1) %0, align 4, !tbaa !9
  %4 = tail call contract fastcc noundef float @_Z4leaff(float noundef %3) #7
  store float %4, ptr addrspace(1) %0, align 4, !tbaa !9
  ret void
}

; uselistorder directives
uselistorder ptr addrspace(1) @calls, { 1, 0, 2 }
uselistorder ptr @_Z4leaff, { 1, 0 }

attributes #0 = { mustprogress nofree noinline norecurse nosync nounwind willreturn memory(readwrite, argmem: none, inaccessiblemem: none) "amdgpu-agpr-alloc"="0" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workgroup-id-x" "amdgpu-no-workgroup-id-y" "amdgpu-no-workgroup-id-z" "amdgpu-no-workitem-id-x" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" "amdgpu-waves-per-eu"="8,16" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="gfx1100" "target-features"="+16-bit-insts,+atomic-fadd-rtn-insts,+ci-insts,+dl-insts,+dot10-insts,+dot12-insts,+dot5-insts,+dot7-insts,+dot8-insts,+dot9-insts,+dpp,+gfx10-3-insts,+gfx10-insts,+gfx11-insts,+gfx8-insts,+gfx9-insts,+wavefrontsize32" "uniform-work-group-size"="true" }
attributes #1 = { convergent mustprogress nofree norecurse nounwind willreturn "amdgpu-agpr-alloc"="0" "amdgpu-flat-work-group-size"="1,1024" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workgroup-id-x" "amdgpu-no-workgroup-id-y" "amdgpu-no-workgroup-id-z" "amdgpu-no-workitem-id-x" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" "amdgpu-waves-per-eu"="8,16" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="gfx1100" "target-features"="+16-bit-insts,+atomic-fadd-rtn-insts,+ci-insts,+dl-insts,+dot10-insts,+dot12-insts,+dot5-insts,+dot7-insts,+dot8-insts,+dot9-insts,+dpp,+gfx10-3-insts,+gfx10-insts,+gfx11-insts,+gfx8-insts,+gfx9-insts,+wavefrontsize32" "uniform-work-group-size"="true" }
attributes #2 = { convergent mustprogress nocallback nofree nounwind willreturn }
attributes #3 = { mustprogress nofree norecurse nosync nounwind memory(readwrite, inaccessiblemem: none) "amdgpu-agpr-alloc"="0" "amdgpu-flat-work-group-size"="1,1024" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workgroup-id-x" "amdgpu-no-workgroup-id-y" "amdgpu-no-workgroup-id-z" "amdgpu-no-workitem-id-x" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" "amdgpu-waves-per-eu"="8,16" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="gfx1100" "target-features"="+16-bit-insts,+atomic-fadd-rtn-insts,+ci-insts,+dl-insts,+dot10-insts,+dot12-insts,+dot5-insts,+dot7-insts,+dot8-insts,+dot9-insts,+dpp,+gfx10-3-insts,+gfx10-insts,+gfx11-insts,+gfx8-insts,+gfx9-insts,+wavefrontsize32" "uniform-work-group-size"="true" }
attributes #4 = { mustprogress nofree noinline norecurse nosync nounwind memory(readwrite, inaccessiblemem: none) "amdgpu-agpr-alloc"="0" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workgroup-id-x" "amdgpu-no-workgroup-id-y" "amdgpu-no-workgroup-id-z" "amdgpu-no-workitem-id-x" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" "amdgpu-waves-per-eu"="8,16" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="gfx1100" "target-features"="+16-bit-insts,+atomic-fadd-rtn-insts,+ci-insts,+dl-insts,+dot10-insts,+dot12-insts,+dot5-insts,+dot7-insts,+dot8-insts,+dot9-insts,+dpp,+gfx10-3-insts,+gfx10-insts,+gfx11-insts,+gfx8-insts,+gfx9-insts,+wavefrontsize32" "uniform-work-group-size"="true" }
attributes #5 = { convergent mustprogress norecurse nounwind "amdgpu-agpr-alloc"="0" "amdgpu-flat-work-group-size"="1,1024" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workgroup-id-x" "amdgpu-no-workgroup-id-y" "amdgpu-no-workgroup-id-z" "amdgpu-no-workitem-id-x" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" "amdgpu-waves-per-eu"="8,16" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="gfx1100" "target-features"="+16-bit-insts,+atomic-fadd-rtn-insts,+ci-insts,+dl-insts,+dot10-insts,+dot12-insts,+dot5-insts,+dot7-insts,+dot8-insts,+dot9-insts,+dpp,+gfx10-3-insts,+gfx10-insts,+gfx11-insts,+gfx8-insts,+gfx9-insts,+wavefrontsize32" "uniform-work-group-size"="true" }
attributes #6 = { mustprogress nofree norecurse nosync nounwind willreturn memory(readwrite, inaccessiblemem: none) "amdgpu-agpr-alloc"="0" "amdgpu-flat-work-group-size"="1,1024" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workgroup-id-x" "amdgpu-no-workgroup-id-y" "amdgpu-no-workgroup-id-z" "amdgpu-no-workitem-id-x" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" "amdgpu-waves-per-eu"="8,16" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="gfx1100" "target-features"="+16-bit-insts,+atomic-fadd-rtn-insts,+ci-insts,+dl-insts,+dot10-insts,+dot12-insts,+dot5-insts,+dot7-insts,+dot8-insts,+dot9-insts,+dpp,+gfx10-3-insts,+gfx10-insts,+gfx11-insts,+gfx8-insts,+gfx9-insts,+wavefrontsize32" "uniform-work-group-size"="true" }
attributes #7 = { nounwind }
attributes #8 = { convergent nounwind }

!llvm.module.flags = !{!0, !1, !2, !3}
!llvm.ident = !{!4}

!0 = !{i32 1, !"amdhsa_code_object_version", i32 600}
!1 = !{i32 1, !"amdgpu_printf_kind", !"hostcall"}
!2 = !{i32 1, !"wchar_size", i32 4}
!3 = !{i32 8, !"PIC Level", i32 2}
!4 = !{!"Debian clang version 21.1.8 (13)"}
!5 = !{!6, !6, i64 0}
!6 = !{!"int", !7, i64 0}
!7 = !{!"omnipotent char", !8, i64 0}
!8 = !{!"Simple C++ TBAA"}
!9 = !{!10, !10, i64 0}
!10 = !{!"float", !7, i64 0}
!11 = !{!7, !7, i64 0}
!12 = distinct !{!12, !13}
!13 = !{!"llvm.loop.mustprogress"}
!14 = !{!15, !15, i64 0}
!15 = !{!"p1 int", !16, i64 0}
!16 = !{!"any pointer", !7, i64 0}
!17 = !{i64 881}
!18 = distinct !{!18, !13}
