//! GPUs that are one instruction set under several names share a compile. The oracle is clang itself.

use super::*;
use crate::support::{KERNEL, assert_contains, clang_major, rocm_flags};

/// Builds for `gpus`, and checks that each code object is clang's.
#[track_caller]
fn build(project: &Project, gpus: &str, options: &str) -> Build {
    let each: Vec<String> = gpus.split(' ').map(|gpu| format!("--offload-arch={gpu}")).collect();
    let line = format!("-c k.hip -O2 -cuid=u -o k.o {} {options}", each.join(" "));
    project.clang(&format!("{line} {}", rocm_flags())).ok();
    let wanted = project.code_objects("k.o");
    let build = project.checked_in_full(&line);
    assert!(wanted.len() == each.len() && project.code_objects("k.o") == wanted, "{line}\n{}", build.said);
    build
}

/// Each follower has a compile and a link.
#[track_caller]
fn assert_followers(build: &Build, count: u64) {
    assert_eq!(build.count("twins"), 2 * count, "{}", build.said);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn one_compile_serves_a_family_with_debug_information_too() {
    let project = Project::new();
    project.write("k.hip", format!("{KERNEL}#warning mind this\n"));
    for options in ["", "-g -MD"] {
        let build = build(&project, "gfx1030 gfx1031 gfx1036 gfx900 gfx90c", &format!("{BARE} {options}"));
        assert_followers(&build, 3);
        assert_contains(&build.said, &[", its twin", "1 warning generated when compiling for gfx1036"]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_twin_that_is_added_to_a_cached_build_runs_no_compile() {
    let project = Project::new();
    // An older clang shows its IR only on a line with twins.
    build(&project, if clang_major() < 21 { "gfx1030 gfx1031" } else { "gfx1030" }, BARE);
    let added = build(&project, "gfx1030 gfx1032", BARE);
    assert_followers(&added, 1);
    assert_eq!((added.count("hits"), added.count("misses")), (3, 0));
    assert_eq!(build(&project, "gfx1032", BARE).count("hits"), 3);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_source_that_asks_for_its_gpu_is_compiled_for_it() {
    let project = Project::new();
    project.write("k.hip", source("#ifdef __gfx1031__\n#define VALUE 1\n#else\n#define VALUE 2\n#endif"));
    let by_macro = build(&project, "gfx1030 gfx1031 gfx1032", BARE);
    assert_followers(&by_macro, 1);
    assert_contains(&by_macro.said, &["no twin: an #ifdef asks for its GPU"]);
    let by_assembler = "__global__ void k() { asm volatile(\"s_nop .amdgcn.gfx_generation_stepping\"); }";
    project.write("k.hip", format!("#include \"prelude.h\"\n{by_assembler}"));
    assert_followers(&build(&project, "gfx1030 gfx1031", BARE), 0);
    project.checked("-c -fgpu-rdc -fPIC k.hip --offload-arch=gfx1030,gfx1031 -o k.o");
    assert_followers(&project.write("part.o", project.read("k.o")).checked("-r part.o -o k.o"), 0);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_gpu_with_its_own_workaround_has_its_own_compile() {
    assert_followers(&build(&Project::new(), "gfx1010 gfx1011 gfx1100 gfx1101", BARE), 0);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_pair_that_this_clang_tells_apart_is_not_taken_for_twins() {
    let mut project = Project::new();
    project.wrap(
        "clang++",
        "case \"$*\" in *-mcpu=gfx1031*.cl*) exec $real \"$@\" -O1 -mcumode;; esac\nexec $real \"$@\"",
    );
    let build = build(&project, "gfx1030 gfx1031", BARE);
    assert_followers(&build, 0);
    assert_contains(&build.said, &["no twin: this clang compiles otherwise for gfx103"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn xnack_and_sramecc_settings_must_agree() {
    let project = Project::new();
    assert_followers(&build(&project, "gfx900:xnack+ gfx902:xnack- gfx909", BARE), 0);
    assert_followers(&build(&project, "gfx906:sramecc+ gfx906:sramecc-", BARE), 0);
    assert_followers(&build(&Project::new(), "gfx900:xnack+ gfx902:xnack- gfx90c:xnack+", BARE), 1);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn each_side_of_a_device_librarys_threshold_has_its_own_compile() {
    let project = Project::new();
    let kernel = "extern \"C\" __constant__ const int __oclc_ISA_version;\n\
                  __global__ void k(int* p) { *p = __oclc_ISA_version >= 9006 ? 11 : 22; }";
    project.write("k.hip", format!("#include \"prelude.h\"\n{kernel}"));
    let build = build(&project, "gfx900 gfx902 gfx909 gfx90c", "-nogpuinc");
    assert_followers(&build, 2);
    assert_contains(&build.said, &["no twin: "]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn relocatable_code_is_compiled_and_linked_once() {
    let project = Project::new();
    project.write("runtime.cpp", crate::support::PRINTING_RUNTIME).write("main.cpp", "int main() {}");
    project.clang("-c runtime.cpp main.cpp").ok();
    let common = "-O2 -fgpu-rdc --offload-arch=gfx1030 --offload-arch=gfx1031 --offload-arch=gfx1035";
    let compile = format!("{common} -c k.hip -fPIC -cuid=u -o k.o");
    let link = format!("{common} --hip-link -no-hip-rt part.o runtime.o main.o -o k.o");
    let keep = || std::fs::rename(project.path("k.o"), project.path("part.o")).unwrap();
    project.bare_clang(&compile).ok();
    keep();
    project.bare_clang(&link).ok();
    let wanted = project.code_objects("k.o");
    let compiled = project.checked(&compile);
    keep();
    let linked = project.checked(&link);
    assert!(wanted.len() == 3 && project.code_objects("k.o") == wanted);
    assert_eq!(
        [&compiled, &linked].map(|build| build.count("twins")),
        [2, 2],
        "{}{}",
        compiled.said,
        linked.said
    );
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_first_gpu_leads_and_many_processes_confirm_a_pair_once() {
    let project = Project::new();
    let start = |number: u32| {
        let line = format!("-c k.hip -O1 --offload-arch=gfx1030,gfx1031 -DNUMBER={number} -o {number}.o");
        project.bare_hipdrv(&line).env("HIPDRV_TRACE", project.beside("trace")).spawn().unwrap()
    };
    [1, 2, 3, 4].map(start).iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
    let records = project.traced();
    let followers = records.iter().filter(|record| record["served"] == "twin" && record["kind"] == "compile");
    assert_eq!(followers.map(|record| &record["side"]).collect::<Vec<_>>(), ["gfx1031"; 4]);
    // Each confirmation takes five jobs.
    let is_for_compile =
        |record: &&Value| record["purpose"] == "confirm-twins" && record["kind"] == "compile";
    assert_eq!(records.iter().filter(is_for_compile).count(), 5);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_macro_that_only_a_pragma_uses_is_each_gpus_own() {
    let heads = [
        ("#ifdef __gfx1031__\n#define COUNT 2\n#else\n#define COUNT 8\n#endif", 0),
        ("#define COUNT (__amdgcn_processor__[6] == '1' ? 2 : 8)", 0),
        (
            "#define COUNT 2\n#pragma push_macro(\"COUNT\")\n#undef COUNT\n#define COUNT 8\n\
          #ifdef __gfx1031__\n#pragma pop_macro(\"COUNT\")\n#endif",
            0,
        ),
        (
            "#define COUNT 2\n#pragma push_macro(\"COUNT\")\n#undef COUNT\n#define COUNT 8\n\
          #if __gfx1031__\n#pragma pop_macro(\"COUNT\")\n#endif",
            0,
        ),
        ("#if __gfx1031__\n#define COUNT 2\n#else\n#define COUNT 8\n#endif", 0),
        ("#if defined __gfx1030__ || defined __gfx1031__\n#define COUNT 2\n#endif", 1),
    ];
    for (head, followers) in heads {
        let project = Project::new();
        let kernel = "__global__ void k(int* p, int n) { int s = 0;\n#pragma unroll COUNT\n\
                      for (int i = 0; i < n; i++) s = s * 3 + p[i];\n*p = s; }";
        project.write("k.hip", format!("#include \"prelude.h\"\n#ifdef __HIP_DEVICE_COMPILE__\n{head}\n#else\n#define COUNT 1\n#endif\n{kernel}"));
        assert_followers(&build(&project, "gfx1030 gfx1031", BARE), followers);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_pragma_that_the_preprocessor_does_not_print_is_each_gpus_own() {
    let project = Project::new();
    let header =
        "#ifdef __gfx1030__\n#pragma clang system_header\n#endif\n__device__ inline void f() { int idle; }";
    project.write("w.h", header).write("k.hip", format!("{KERNEL}#include \"w.h\"\n"));
    let build = build(&project, "gfx1030 gfx1031", &format!("{BARE} -Wunused-variable"));
    assert_contains(&build.said, &["no twin: ", "1 warning generated when compiling for gfx1031"]);
}

#[test]
#[ignore = "needs clang 21, 23"]
fn bitcode_with_a_module_hash_is_compiled_for_each_gpu() {
    let project = Project::new();
    let line = "-c k.hip -O2 -cuid=u -o k.o --offload-arch=gfx1030 --offload-arch=gfx1031 --cuda-device-only \
                --gpu-bundle-output -fgpu-rdc -foffload-lto=thin";
    project.bare_clang(line).ok();
    let (wanted, build) = (project.read("k.o"), project.checked(line));
    assert!(build.object == wanted && build.count("twins") == 0, "{}", build.said);
}
