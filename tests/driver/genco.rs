//! `--genco`: code objects from HIP and from what other compilers write.

use crate::support::{Project, Run, assert_contains};

const CALLS_OCML: &str = r#"
target triple = "amdgcn-amd-amdhsa"
declare float @__ocml_sin_f32(float)
define amdgpu_kernel void @sine(ptr addrspace(1) %p, float %x) {
  %y = call float @__ocml_sin_f32(float %x)
  store float %y, ptr addrspace(1) %p
  ret void
}
"#;

fn symbols(project: &Project, file: &str) -> String {
    project.llvm("llvm-nm", &format!("--dynamic {file}")).ok().stdout
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn each_kind_of_input_gives_a_bundle_or_a_bare_code_object() {
    let project = Project::new();
    for make in ["-S -emit-llvm -o k.ll", "-c -emit-llvm -o k.bc", "-S -o k.s"] {
        project.bare_clang(&format!("--cuda-device-only --offload-arch=gfx906 -O2 k.hip {make}")).ok();
    }
    project.llvm("llvm-mc", "-triple=amdgcn-amd-amdhsa -mcpu=gfx906 -filetype=obj k.s -o k.o").ok();
    for input in ["k.hip", "k.ll", "k.bc", "k.s", "k.o"] {
        let words = format!("--genco --offload-arch=gfx906 -cuid=unit {input}");
        project.bare_hipdrv(&format!("{words} -o k.hipfb")).ok();
        project.bare_hipdrv(&format!("{words} --no-gpu-bundle-output -o k.hsaco")).ok();
        assert!(project.code_objects("k.hipfb")["gfx906"] == project.read("k.hsaco"), "{input}");
        assert_contains(&symbols(&project, "k.hsaco"), &["_Z6kernelPfi.kd"]);
        let header = project.read("k.hsaco");
        assert_eq!([header[16], header[48]], [3, 0x2f], "{input}: not a shared object for gfx906");
    }
    let error = project.hipdrv("--genco --offload-arch=gfx900 k.o").fails().stderr;
    assert_contains(&error, &["k.o", "gfx906", "gfx900", "help:"]);
    project.bare_clang("-c -x c++ /dev/null -o host.o").ok();
    assert_contains(&project.hipdrv("--genco host.o").fails().stderr, &["host.o", "not a GPU object"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn ir_gets_the_device_libraries_that_it_calls() {
    let project = Project::new();
    project.write("sine.ll", CALLS_OCML);
    assert_eq!(
        project.hipdrv("--genco -O2 --offload-arch=gfx906,gfx1030 sine.ll -o sine.hipfb").ok().stderr,
        ""
    );
    let code_objects = project.code_objects("sine.hipfb");
    assert_eq!(code_objects.keys().collect::<Vec<_>>(), ["gfx1030", "gfx906"]);
    for code in code_objects.values() {
        let symbols = symbols(project.write("sine.hsaco", code), "sine.hsaco");
        assert!(symbols.contains("sine.kd") && !symbols.contains(" U "), "{symbols}");
    }
    let error = project.hipdrv("--genco -nogpulib --offload-arch=gfx906 sine.ll").fails().stderr;
    assert_contains(&error, &["__ocml_sin_f32"]);
}
