//! What keeps a module whole, and what a part is given in place of the rest of the module.

use bstr::ByteSlice;

use super::super::part::{Part, Sections, Wanted, cut};
use super::*;

const PLAIN: &str = r#"@lds = internal addrspace(3) global [4 x i32] undef
@count = addrspace(1) global i32 0
define internal void @helper(i32 %0) #0 {
  store i32 %0, ptr addrspace(1) @count
  ret void
}
define amdgpu_kernel void @one(ptr %0) #0 {
  store i32 1, ptr addrspace(3) @lds
  tail call void @helper(i32 1)
  call void asm "s_nop 0", ""()
  ret void
}
define amdgpu_kernel void @two() #1 {
  call void @helper(i32 2)
  call void @llvm.trap()
  ret void
}
declare void @llvm.trap()
attributes #0 = { nounwind "target-cpu"="gfx906" "amdgpu-num-vgpr"="8" }
attributes #1 = { cold }
!llvm.ident = !{!0}
!0 = !{!"clang"}
"#;

#[test]
fn each_hazard_has_its_reason() {
    assert_eq!(with_program(PLAIN, |program| program.kernel_count()), Ok(2));
    let cases = [
        ("call void @helper(i32 1)", "call void %0(i32 1)", Whole::IndirectCall("one".into())),
        ("call void @helper(i32 1)", "call void null(ptr @count)", Whole::IndirectCall("one".into())),
        ("store i32 1, ptr a", "store ptr @helper, ptr a", Whole::AddressTaken("helper".into())),
        ("@helper(i32 2)", "@helper(i64 2)", Whole::AddressTaken("helper".into())),
        ("global i32 0", "global ptr @two", Whole::AddressTaken("two".into())),
        (
            "store i32 %0, ptr addrspace(1) @count",
            "call void @helper(i32 0)",
            Whole::Recursion("helper".into()),
        ),
        ("ptr addrspace(1) @count", "ptr addrspace(3) @lds", Whole::SharedMemory("lds".into())),
        ("global i32 0", "global ptr addrspace(3) @lds", Whole::SharedMemory("lds".into())),
        ("[4 x i32] undef", "target(\"amdgcn.named.barrier\", 0) undef", Whole::UnusualSymbol("lds".into())),
        ("llvm.trap", "printf", Whole::Undefined("printf".into())),
        ("addrspace(1) global i32 0", "external addrspace(1) global i32", Whole::Undefined("count".into())),
        (
            "addrspace(1) global i32 0",
            "alias i32, ptr addrspace(3) @lds",
            Whole::UnusualSymbol("count".into()),
        ),
        ("llvm.trap", "llvm.amdgcn.iglp.opt", Whole::Intrinsic("llvm.amdgcn.iglp.opt".into())),
        ("@count", "@0", Whole::UnusualSymbol("0".into())),
        ("@count", "@llvm.global_ctors", Whole::UnusualSymbol("llvm.global_ctors".into())),
        ("() #1", "() #1 section \"own\"", Whole::UnusualSymbol("two".into())),
        ("amdgpu_kernel void @two", "internal void @two", Whole::UnusualSymbol("two".into())),
        ("s_nop 0", "here: s_nop 0", Whole::Assembly("one".into())),
        ("cold", "\"no-nans-fp-math\"=\"true\"", Whole::MixedFloatOptions),
        ("llvm.ident", "llvm.dbg.cu", Whole::Metadata("llvm.dbg.cu".into())),
        ("llvm.ident", "llvm.printf.fmts", Whole::Metadata("llvm.printf.fmts".into())),
        ("!\"clang\"", "ptr @two", Whole::Metadata("!0".into())),
    ];
    for (old, new, reason) in cases {
        assert_eq!(with_program(&PLAIN.replace(old, new), |_| ()), Err(reason), "{new}");
    }
}

#[test]
fn shared_memory_that_has_its_address_may_be_used_anywhere() {
    let text = PLAIN.replace("ptr addrspace(1) @count", "ptr addrspace(3) @lds");
    assert_eq!(with_program(&text.replace("undef", "undef, !absolute_symbol !0"), |_| ()), Ok(()));
}

#[test]
fn the_stub_makes_the_calls_that_a_part_lacks() {
    let stub_of = |function| {
        let write = |program: &Program| {
            let mut text = Vec::new();
            Part::new(program, vec![Wanted { function, offset: 0 }]).write(program, &mut text).unwrap();
            text.rsplit_once_str("define ").unwrap().1.to_str().unwrap().to_owned()
        };
        with_program(PLAIN, write).unwrap()
    };
    let call = "tail call void @helper(i32 zeroinitializer)";
    assert_eq!([0, 1, 2].map(|function| stub_of(function).contains(call)), [true, false, true]);
    assert!(stub_of(1).contains("gfx906") && !stub_of(1).contains("amdgpu-num-vgpr"));
}

#[test]
fn every_wanted_function_is_in_one_part_with_its_callees() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..100 {
        let check = |program: &Program| {
            let mut rng = fastrand::Rng::with_seed(program.module.items.len() as u64);
            let mut wanted = Wanted::all(program, Sections::Shared);
            wanted.retain(|_| rng.u8(..4) > 0);
            let count = rng.usize(1..5);
            let parts = cut(program, &wanted, count);
            assert!(parts.len() <= count && parts.iter().rev().map(|part| part.size).is_sorted());
            let mut given: Vec<Wanted> = parts.iter().flat_map(|part| part.wanted.clone()).collect();
            given.sort_by_key(|wanted| wanted.function);
            assert_eq!(given, wanted);
            for part in parts {
                let held: Vec<_> = part.functions(program).collect();
                let needed = held.iter().flat_map(|&id| &program.functions[id].callees);
                assert!(
                    needed.chain(part.wanted.iter().map(|own| &own.function)).all(|id| held.contains(id))
                );
            }
        };
        with_program(&keys::any_module(&mut rng), check).unwrap();
    }
}

#[test]
fn fuzzed_text_is_cut_without_a_panic() {
    let tokens = ["\n", "@", "%", "#", "!", "\"", "(", ")", "<", "}\n", "@helper", " call ", "uselistorder "];
    let sample = format!("{PLAIN}uselistorder ptr @helper, {{ 1, 0 }}\n");
    crate::fuzz::fuzz(vec![sample.into()], &tokens.map(str::as_bytes), |text| {
        let write_parts = |program: &Program| {
            super::super::key::Keys::new(program);
            let parts = cut(program, &Wanted::all(program, Sections::Shared), 2);
            parts.iter().for_each(|part| part.write(program, &mut Vec::new()).unwrap());
            parts.len().to_string()
        };
        Ok(with_program(&text.to_str_lossy(), write_parts)?)
    });
}
