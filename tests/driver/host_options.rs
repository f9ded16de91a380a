//! Options of the host that a GPU cannot take reach the host alone.

use crate::support::{KERNEL, Project, Run, assert_contains, clang_major};

const LINE: &str = "--offload-arch=gfx906 -cuid=u -O2 -fPIC -c k.hip";

fn project() -> Project {
    let project = Project::new();
    let on_host = "thread_local int count;\nchar table[9000] = {1};\nint next() { return ++count; }\n";
    project.write("k.hip", format!("{KERNEL}{on_host}"));
    project
}

#[test]
#[ignore = "needs clang 21, 23"]
fn the_host_gets_them_and_the_gpus_code_is_as_without() {
    let project = project();
    project.bare_clang(LINE).ok();
    let plain = project.fat_binary("k.o");
    let mut cases = vec![
        ("-mtls-dialect=gnu2", "TLSDESC"),
        ("-finstrument-functions", "__cyg_profile_func_enter"),
        ("-fsanitize-coverage=trace-pc-guard", "__sanitizer_cov_trace_pc_guard"),
        ("-fpatchable-function-entry=2", "__patchable_function_entries"),
        ("-mcmodel=medium -mlarge-data-threshold=4096 -mbranches-within-32B-boundaries", ".ldata"),
        ("-mcmodel=medium -Xarch_host -mlarge-data-threshold=4096", ".ldata"),
    ];
    // Older clang leaves these out by itself, or needs no runtime for them.
    if clang_major() >= 23 {
        cases.push(("-fprofile-instr-generate -fcoverage-mapping", "__llvm_prf_cnts"));
        cases.push(("-fsanitize=undefined", "__ubsan_handle"));
    }
    for (options, on_host) in cases {
        assert_eq!(project.bare_hipdrv(&format!("{LINE} -Werror {options}")).ok().stderr, "");
        assert_contains(&project.llvm("llvm-readelf", "-Srs k.o").ok().stdout, &[on_host]);
        assert!(options.contains("mcmodel") || project.fat_binary("k.o") == plain, "{options}");
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_gpu_that_has_the_hooks_or_is_named_gets_the_option() {
    let project = project();
    let hook = |name| {
        format!(
            "define void @__cyg_profile_func_{name}(ptr %f, ptr %c) {{ call void asm sideeffect \"s_nop 7\", \"\"() ret void }}\n"
        )
    };
    let kept = "@llvm.used = appending global [2 x ptr] \
        [ptr @__cyg_profile_func_enter, ptr @__cyg_profile_func_exit], section \"llvm.metadata\"\n";
    project.write(
        "hooks.ll",
        format!("target triple = \"amdgcn-amd-amdhsa\"\n{}{}{kept}", hook("enter"), hook("exit")),
    );
    project.llvm("llvm-as", "hooks.ll").ok();
    // Clang links that library with its own, and not under -nogpulib.
    let line = format!(
        "{LINE} -nogpuinc -w -finstrument-functions --gpu-instrument-lib={}",
        project.path("hooks.bc").display()
    );
    let [ours, theirs] = [project.hipdrv(&line), project.clang(&line)].map(|mut command| {
        command.ok();
        project.fat_binary("k.o")
    });
    assert!(ours == theirs);

    let said = project.bare_hipdrv(&format!("{LINE} -Xarch_device -finstrument-functions")).fails().stderr;
    assert!(
        said.contains("__cyg_profile_func_enter")
            && said.contains("-Xarch_host")
            && !said.contains("-fgpu-rdc"),
        "{said}"
    );
}

#[test]
#[ignore = "needs clang 21"]
fn an_option_that_clang_refuses_is_still_refused() {
    assert_contains(
        &project().bare_hipdrv(&format!("{LINE} --cuda-device-only -mno-such-thing")).fails().stderr,
        &["unknown argument"],
    );
}
