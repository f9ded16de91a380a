//! Options reach the sides that they are for, and lines that we do not plan reach clang.

use std::path::Path;

use crate::support::{BARE, KERNEL, Project, Run, assert_contains, clang_major};

/// Adds a global named after its option to each module.
const PLUGIN: &str = r#"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Passes/PassPlugin.h"
using namespace llvm;
static cl::opt<std::string> Name("mark-with");
struct Mark : PassInfoMixin<Mark> {
  PreservedAnalyses run(Module& module, ModuleAnalysisManager&) {
    module.appendModuleInlineAsm(".weak " + Name + "\n.set " + Name + ", 1");
    return PreservedAnalyses::all();
  }
};
extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "mark", "1", [](PassBuilder& builder) {
    builder.registerPipelineStartEPCallback([](ModulePassManager& passes, OptimizationLevel) { passes.addPass(Mark()); });
  }};
}
"#;

#[test]
#[ignore = "needs clang 15"]
fn a_pass_plugins_option_does_not_break_the_device_link() {
    // Only this LLVM's headers are installed, to build a plugin with.
    let tool = |name: &str| Path::new("/usr/lib/llvm-19/bin").join(name);
    let mut project = Project::new();
    project.set("HIP_CLANG_PATH", tool(""));
    let flags = project.command(tool("llvm-config"), "--cxxflags").ok().stdout;
    project
        .write("mark.cpp", PLUGIN)
        .command(tool("clang++"), &format!("-shared -fPIC -w {flags} mark.cpp -o mark.so"))
        .ok();
    for rdc in ["", "-fgpu-rdc"] {
        let words = format!(
            "--offload-arch=gfx906 {rdc} -O1 -fPIC -shared k.hip -fplugin=./mark.so -fpass-plugin=./mark.so \
             -mllvm -mark-with=plugin_was_here -mllvm -inline-threshold=9"
        );
        assert_contains(
            &project.command(tool("clang++"), &format!("{BARE} {words}")).fails().stderr,
            &["Unknown command line argument"],
        );
        let said = project.bare_hipdrv(&format!("{words} -v")).ok().stderr;
        assert_contains(
            &said,
            &["'-mllvm -mark-with=plugin_was_here' is held back", "-plugin-opt=-inline-threshold=9"],
        );
        assert_contains(
            &String::from_utf8_lossy(&project.code_objects("a.out")["gfx906"]),
            &["plugin_was_here"],
        );
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn an_option_with_a_value_reaches_only_its_side() {
    let project = Project::new();
    let cases = [
        ("-Xarch_host -mllvm=-nonsense", vec!["host"]),
        ("-Xarch_host -mllvm -Xarch_host -nonsense", vec!["host"]),
        ("-Xarch_device -mllvm -Xarch_device -nonsense", vec!["gfx900", "gfx906"]),
        ("-Xarch_gfx906 -mllvm=-nonsense", vec!["gfx906"]),
    ];
    for (option, refusing) in cases {
        for side in ["host", "gfx900", "gfx906"] {
            let only = if side == "host" {
                "--cuda-host-only".into()
            } else {
                format!("--cuda-device-only --offload-arch={side}")
            };
            let outcome = project.bare_hipdrv(&format!("-c k.hip {only} {option}")).outcome();
            assert_eq!(
                outcome.stderr.contains("Unknown command line argument"),
                refusing.contains(&side),
                "{option} on {side}"
            );
        }
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_plain_link_takes_the_compile_flags_again() {
    let project = Project::new();
    let flags = "-Werror -Xarch_device -mllvm -Xarch_device -inline-threshold=9 -Xarch_gfx906 -O1 -Xarch_host -mllvm=-inline-threshold=8";
    project.bare_hipdrv(&format!("{flags} --offload-arch=gfx906 -fPIC -c k.hip")).ok();
    assert_eq!(project.hipdrv(&format!("{flags} -shared k.o")).ok().stderr, "");
    assert_eq!(project.code_objects("a.out").len(), 1);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_older_feature_flags_give_the_code_of_a_target_id() {
    let project = Project::new();
    let said = project
        .bare_hipdrv("-c k.hip -cuid=unit --offload-arch=gfx803,gfx906 -mxnack -mno-sram-ecc")
        .ok()
        .stderr;
    assert_contains(&said, &["warning: ignoring '-mxnack' for gfx803"]);
    project
        .bare_clang(
            "-c k.hip -cuid=unit --offload-arch=gfx803 --offload-arch=gfx906:xnack+:sramecc- -o clang.o",
        )
        .ok();
    assert!(project.fat_binary("k.o") == project.fat_binary("clang.o"));
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn an_option_is_called_unused_only_if_no_side_uses_it() {
    let project = Project::new();
    let compile =
        |words: &str| project.bare_hipdrv(&format!("-c k.hip --offload-arch=gfx1010,gfx1030 {words}"));
    assert_eq!(
        compile("-Werror -mcumode -fgpu-flush-denormals-to-zero -fstack-clash-protection").ok().stderr,
        ""
    );
    assert_eq!(compile("-lm").ok().stderr.matches("[-Wunused-command-line-argument]").count(), 1);
    assert_contains(&compile("-Werror -lm -o never.o").fails().stderr, &["error", "-lm", "unused"]);
    assert!(!project.path("never.o").exists());
}

#[test]
fn what_is_not_planned_goes_to_clang_whole_and_verbose_says_why() {
    let lines = [
        ("-c k.hip --offload-new-driver", "--offload-new-driver"),
        ("-c k.hip --offload-arch=amdgcnspirv -fgpu-rdc", "SPIR-V"),
        ("-c k.cu", "CUDA"),
        ("-c --cuda-host-only k.hipi", "preprocessed HIP"),
        ("-c k.hip -fopenmp -fopenmp-targets=amdgcn-amd-amdhsa", "-fopenmp-targets"),
        ("-c k.hip --hipstdpar", "--hipstdpar"),
        ("-c k.s --target=amdgcn-amd-amdhsa -mcpu=gfx906", "for the GPU directly"),
    ];
    for (words, reason) in lines {
        let (project, rocm) = Project::with_fake_rocm(21);
        rocm.on_job("clang", "exit 7");
        let said = project.write("k.cu", "").write("k.s", "").hipdrv(&format!("-v {words}")).exits(7).stderr;
        assert_contains(&said, &["clang", reason]);
        let mut jobs = rocm.jobs();
        if reason == "-fopenmp-targets" {
            // Hipdrv first asks whether clang accepts OpenMP offloading beside HIP.
            assert_contains(&jobs.remove(0), &[" -### ", words]);
        }
        assert!(matches!(&jobs[..], [only] if only.contains(words)), "{jobs:?}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn openmp_offloading_in_a_hip_source_is_refused_by_the_options_name() {
    let words = "-c k.hip --offload-arch=gfx906 -fopenmp -fopenmp-targets=amdgcn-amd-amdhsa";
    assert_contains(&Project::new().bare_hipdrv(words).exits(1).stderr, &["-fopenmp-targets", "HIP"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_line_that_goes_to_clang_whole_works_as_it_does_there() {
    let project = Project::new();
    project.write("k.s", "s_endpgm\n").write("k.cu", KERNEL.replace("__global__", "__device__"));
    let mut lines = vec![
        "-x assembler --target=amdgcn-amd-amdhsa -mcpu=gfx906 -c k.s",
        "k.cu --cuda-device-only --offload-arch=sm_70 -cuid=unit -S -emit-llvm",
    ];
    lines.extend(
        (19..22)
            .contains(&clang_major())
            .then_some("k.hip --offload-new-driver --offload-arch=gfx906 -cuid=unit -c"),
    );
    for words in lines {
        project.bare_clang(&format!("{words} -o theirs")).ok();
        project.bare_hipdrv(&format!("{words} -o ours")).ok();
        assert!(project.read("ours") == project.read("theirs"), "{words}");
    }
}

#[test]
fn a_toolchain_that_is_off_the_fast_path_is_named_once() {
    let (project, _rocm) = Project::with_fake_rocm(14);
    assert_contains(
        &project.hipdrv("-c k.hip -o k.o").ok().stderr,
        &["cannot stand in", "not clang 15", "doctor"],
    );
    assert_eq!(project.hipdrv("-c k.hip -o k.o").ok().stderr, "");
}

#[test]
fn the_number_of_jobs_reaches_clang_in_a_spelling_that_it_knows() {
    for option in ["--offload-jobs=3", "-parallel-jobs=3"] {
        let (project, rocm) = Project::with_fake_rocm(23);
        project.hipdrv(&format!("-c k.hip -o k.o --offload=spirv64 {option}")).ok();
        assert!(matches!(&rocm.jobs()[..], [only] if only.contains("--offload-jobs=3")), "{:?}", rocm.jobs());
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn hardening_is_for_the_host_alone() {
    let project = Project::new();
    let text = "#if __HIP_DEVICE_COMPILE__ && (__SSP_STRONG__ || __CET__)\n#error on a GPU\n#endif
        void fill(char*); void host() { char big[99999]; fill(big); }";
    project.write("k.hip", [KERNEL, text].concat());
    let line = "-c k.hip --offload-arch=gfx906 -cuid=unit -O2 -Werror";
    project.bare_clang(&format!("{line} -o plain.o")).ok();
    let flags =
        "-fcf-protection -fstack-protector-strong -fstack-clash-protection -fzero-call-used-regs=used-gpr";
    assert_eq!(project.bare_hipdrv(&format!("{line} {flags}")).ok().stderr, "");
    assert!(project.fat_binary("k.o") == project.fat_binary("plain.o"));
    assert_contains(
        &project.llvm("llvm-readelf", "-ns k.o").ok().stdout,
        &["IBT, SHSTK", "__stack_chk_fail"],
    );
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn objects_and_libraries_after_x_hip_are_linked() {
    let project = Project::new();
    project.write("source.txt", KERNEL);
    for name in ["one", "two", "three"] {
        project.write("c.c", format!("int {name};")).clang(&format!("-x c -c c.c -o {name}.o")).ok();
    }
    project.write("renamed", project.read("three.o")).llvm("llvm-ar", "rc libtwo.a two.o").ok();
    for (source, kernel) in [("source.txt", "kernel"), ("", "one")] {
        project.bare_hipdrv(&format!("-shared -fPIC -u two -x hip {source} one.o libtwo.a renamed")).ok();
        assert_contains(
            &project.llvm("llvm-nm", "a.out").ok().stdout,
            &[" B one", " B two", " B three", kernel],
        );
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn an_lld_that_clang_finds_elsewhere_links_the_code_object() {
    let project = Project::new();
    let own = crate::support::llvm_tool("lld");
    project.script("other/lld", &format!("touch ran; exec {} \"$@\"", own.display()));
    let line = "-c k.hip --offload-arch=gfx906 -v";
    let same = project.bare_hipdrv(&format!("{line} -B {}", own.parent().unwrap().display())).ok().stderr;
    assert!(!same.contains("goes to clang whole"), "{same}");
    for (option, path) in [("-Bother", ""), ("--prefix=other/", ""), ("", "other")] {
        let mut build = project.bare_hipdrv(&format!("{line} {option}"));
        build.envs((!path.is_empty()).then_some(("COMPILER_PATH", path))).ok();
        std::fs::remove_file(project.path("ran")).unwrap();
    }
}
