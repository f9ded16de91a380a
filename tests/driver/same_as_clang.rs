//! Each line is built by clang and by hipdrv, and both must write the same.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::support::{
    BARE, KERNEL, Project, Run, assert_contains, assert_same_messages, clang_major, differences, rocm_flags,
};

type Files = BTreeMap<String, Vec<u8>>;

struct Built {
    code: Option<i32>,
    stderr: String,
    /// The files that it wrote, and its standard output.
    files: Files,
}

/// Runs `command`, and leaves the project as it was.
fn built(project: &Project, command: &mut Command) -> Built {
    let before = project.files();
    let outcome = command.outcome();
    let mut files = Files::from([("standard output".to_owned(), outcome.stdout_bytes)]);
    for name in project.files().into_iter().filter(|name| !before.contains(name)) {
        files.insert(name.clone(), project.read(&name));
        fs::remove_file(project.path(name)).unwrap();
    }
    Built { code: outcome.code, stderr: outcome.stderr, files }
}

#[track_caller]
fn written(project: &Project, command: &mut Command) -> Files {
    let Built { code, stderr, files } = built(project, command);
    assert_eq!(code, Some(0), "{command:?}: {stderr}");
    files
}

fn project() -> Project {
    let mut project = Project::new();
    project.set("HIPDRV_CACHE", "off").write("out/.keep", "");
    project.write("main.cpp", "int main() {}").write("c.c", "int in_c(void) { return 2; }");
    project.write("b.hip", KERNEL.replace("kernel", "other").replace("on_host", "other_host"));
    project
}

/// Returns what hipdrv built.
#[track_caller]
fn assert_same_in(project: &Project, words: &str) -> Built {
    let words = format!("-cuid=unit {words}");
    let (theirs, ours) =
        (built(project, &mut project.clang(&words)), built(project, &mut project.hipdrv(&words)));
    assert_same_messages(&ours.stderr, &theirs.stderr, &words);
    assert_eq!(ours.code, theirs.code, "{words}");
    assert_eq!(ours.files.keys().collect::<Vec<_>>(), theirs.files.keys().collect::<Vec<_>>(), "{words}");
    for (name, data) in &theirs.files {
        let differ = differences(&ours.files[name], data, words.contains("-fgpu-rdc"));
        assert!(differ.is_empty(), "{words}: {name} differs in {differ:?}");
    }
    ours
}

/// Each of `lines` after `start` builds. `N: ` before a line gives the first clang that can, and `N..M: `
/// also the first that no longer can.
#[track_caller]
fn assert_same(start: &str, lines: &[&str]) {
    let project = project();
    for line in lines {
        let (versions, line) = line.split_once(": ").unwrap_or(("0", line));
        let (since, until) = versions.split_once("..").unwrap_or((versions, "99"));
        if (since.parse().unwrap()..until.parse().unwrap()).contains(&clang_major()) {
            assert_eq!(assert_same_in(&project, &format!("{BARE} {start} {line}")).code, Some(0), "{line}");
        }
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_comparison_sees_what_a_relocation_points_to() {
    let project = project();
    let objects = ["one(); two();", "two(); one();"].map(|calls| {
        project.write("k.hip", format!("{KERNEL}void one(), two(); void both() {{ {calls} }}"));
        written(&project, &mut project.bare_clang("-cuid=unit -c k.hip")).remove("k.o").unwrap()
    });
    let differ = differences(&objects[0], &objects[1], false);
    assert_eq!(differ.iter().filter(|key| key.starts_with("relocation .text")).count(), 2, "{differ:?}");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn warnings_errors_and_the_exit_status() {
    let project = project();
    let on_device = |text: &str| format!("\n#ifdef __HIP_DEVICE_COMPILE__\n{text}\n#endif");
    project.write(
        "old.h",
        "[[deprecated(\"use another\")]] int old();\ninline int calls_old() { return old(); }\n",
    );
    let cases = [
        ("#include \"old.h\"".to_owned(), "-c --offload-arch=gfx1030", 0),
        (format!("#warning on each side{}", on_device("#warning on a GPU")), "-c", 0),
        ("int unused(int x) { int y; return x; }".to_owned(), "-c -Wall", 0),
        ("int unused(int x) { int y; return x; }".to_owned(), "-c -Wall -Werror", 1),
        (on_device("#warning on a GPU"), "-c", 0),
        (on_device("#error on a GPU"), "-c", 1),
        (on_device("#error on a GPU"), "-E -o k.hipi", 1),
        ("\n#ifndef __HIP_DEVICE_COMPILE__\n#error on the host\n#endif".to_owned(), "-c -fgpu-rdc", 1),
        ("__global__ void calls_host() { on_host(1); }".to_owned(), "-c", 1),
        ("__device__ int missing(); __global__ void calls(int* p) { *p = missing(); }".to_owned(), "-c", 1),
        (String::new(), "-c -Wl,--as-needed", 0),
        (String::new(), "-c -Wl,--as-needed -Werror", 1),
    ];
    for (text, options, code) in cases {
        project.write("k.hip", format!("{KERNEL}{text}\n"));
        let words = format!("{BARE} --offload-arch=gfx906 k.hip {options}");
        let built = assert_same_in(&project, &words);
        assert_eq!(built.code, Some(code), "{text}");
        assert_contains(&built.stderr, &[if code == 0 { "warning: " } else { "error: " }]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn each_offload_driver_that_the_clang_has() {
    let lines =
        ["-c", "-c -O3 -g", "-c -foffload-lto=thin", "-c -fgpu-rdc", "-S", "-E", "-fgpu-rdc -fPIC -shared"];
    if clang_major() >= 22 {
        assert_same("k.hip --offload-arch=gfx90a:xnack+ --offload-arch=gfx1030 --offload-new-driver", &lines);
    }
    if clang_major() < 24 {
        assert_same("k.hip --offload-arch=gfx906 --no-offload-new-driver", &lines[..4]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn with_hips_own_headers_and_device_libraries() {
    let project = project();
    project.write("saxpy.hip", include_str!("../../fixtures/saxpy.hip"));
    let words = format!("{} -O3 -c saxpy.hip --offload-arch=gfx90a:xnack+", rocm_flags());
    assert_eq!(assert_same_in(&project, &words).code, Some(0));
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn targets_levels_and_features() {
    let lines = [
        "",
        "--offload-arch=gfx1010 -O0",
        "--offload-arch=gfx1030 --offload-arch=gfx803 --cuda-gpu-arch=gfx90a:xnack-:sramecc+ -O3",
        "--offload-arch=gfx900 --offload-arch=gfx906 --no-offload-arch=gfx900 -Os",
        "--offload-arch=gfx1010 -mcumode -mno-cumode -mwavefrontsize64 -mcumode -mno-wavefrontsize64",
        "--offload-arch=gfx1030 -Werror -mwavefrontsize64 -fgpu-flush-denormals-to-zero -fstack-clash-protection",
        "--offload-arch=gfx906 -O2 -mllvm -amdgpu-function-calls=0 -Xoffload-linker --build-id=md5",
        "21: --offload-arch=gfx900 --offload-arch=gfx906 -O3 -Xarch_gfx900 -O1",
        "19: --offload-arch=gfx11-generic -mcode-object-version=6",
    ];
    assert_same("-c k.hip", &lines);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn code_generation_options() {
    let lines = [
        "-g",
        "-g -gz -O2 -fPIC -ffunction-sections -fdata-sections",
        // From 23 on, clang names the GPU's file after a temporary one.
        "0..23: -g -gsplit-dwarf -o out/k.o",
        // Clang 21 tries to instrument the GPUs too, and fails.
        if clang_major() >= 21 { "-Xarch_host --coverage -o out/k.o" } else { "--coverage -o out/k.o" },
        "-fsanitize=address",
        "0..23: -fsanitize=undefined",
        "-fopenmp",
        "-flto",
        "-foffload-lto -O2",
        "-foffload-lto=thin -O2",
        "-mcode-object-version=4",
    ];
    assert_same("-c k.hip --offload-arch=gfx906", &lines);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn phases_and_sides() {
    let lines = [
        "-E",
        "-S",
        "0..23: -S -emit-llvm -o -",
        "-c -emit-llvm",
        "-fsyntax-only",
        "-c --cuda-host-only",
        "-S --offload-host-only -o -",
        "--cuda-device-only",
        "--offload-device-only -c --no-gpu-bundle-output",
        "--cuda-device-only -S",
        "--cuda-device-only -E --gpu-bundle-output",
        "--cuda-device-only -c -emit-llvm --gpu-bundle-output",
        "19: --cuda-device-only -c -fhip-emit-relocatable",
        "-c -fgpu-rdc",
        "-c -fgpu-rdc -flto",
        "-c -fgpu-rdc --cuda-device-only",
    ];
    assert_same("k.hip --offload-arch=gfx900 --offload-arch=gfx906", &lines);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn several_inputs_and_links() {
    let lines = [
        "-c k.hip b.hip main.cpp -x c c.c",
        "k.hip main.cpp -x c c.c -lm --hip-link --rocm-path=/usr -lamdhip64 -o prog",
        "k.hip -fPIC -shared -o libk.so",
    ];
    assert_same("--offload-arch=gfx906", &lines);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn link_time_code_generation_gets_clangs_options() {
    let lines = ["-O2 -fstack-size-section -g -gdwarf-aranges", "-O2 -fglobal-isel -foffload-lto=thin"];
    assert_same("k.hip --offload-arch=gfx906 -fgpu-rdc -fPIC -shared", &lines);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn preprocessed_hip_keeps_its_code_for_a_gpu_that_is_not_the_default() {
    let project = project();
    let driver = if clang_major() >= 23 { "--no-offload-new-driver" } else { "" };
    project.bare_hipdrv(&format!("{driver} --offload-arch=gfx1030 -E k.hip -o k.hipi")).ok();
    let words = format!("{driver} -nogpulib --offload-arch=gfx1030 -c -x hip-cpp-output k.hipi");
    assert_eq!(assert_same_in(&project, &words).code, Some(0));
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn saved_temporary_files_have_clangs_names() {
    let project = project();
    let lines = [
        "-c -save-temps",
        "-c -save-temps=obj -o out/k.o",
        "-c -save-temps --cuda-device-only",
        "-S -save-temps=cwd",
        "-c -save-temps -fgpu-rdc",
        "-save-temps main.cpp --hip-link -lamdhip64 -o prog",
        "-save-temps -fgpu-rdc b.hip main.cpp --hip-link -lamdhip64 -o prog",
    ];
    for line in lines {
        let words = format!("k.hip --offload-arch=gfx900 --offload-arch=gfx906:xnack+ {line}");
        let ours = written(&project, &mut project.bare_hipdrv(&words));
        let theirs = written(&project, &mut project.bare_clang(&words));
        // The assembly that wraps an rdc link's fat binary has no counterpart: hipdrv writes the object itself.
        // The linker wrapper saves in the current folder whatever the line says, and the new driver
        // names a C++ source's files as it does a HIP source's.
        let is_kept = |name: &str| {
            ours.contains_key(name)
                || clang_major() >= 23
                    && [format!("out/{name}"), name.replace("main-host-x86_64-pc-linux-gnu", "main")]
                        .iter()
                        .any(|own| ours.contains_key(own))
        };
        let missing: Vec<_> =
            theirs.keys().filter(|name| !is_kept(name) && !name.ends_with(".mcin")).collect();
        assert!(missing.is_empty(), "{line}: {missing:?} are not among {:?}", ours.keys());
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_printed_commands_make_the_same_files_in_a_shell() {
    let project = project();
    project.write("odd `name` $HOME \"it's\".hip", KERNEL);
    project.bare_hipdrv("--offload-arch=gfx906 -fgpu-rdc -c b.hip").ok();
    project.llvm("llvm-ar", "rc libb.a b.o").ok();
    let lines = [
        "-c k.hip --offload-arch=gfx900 -MD -MP -g -gsplit-dwarf -MJ k.json",
        r#"-c "odd \`name\` \$HOME \"it's\".hip" '-DTEXT="a\b `c` $d"'"#,
        "k.hip main.cpp -lamdhip64 -o prog",
        "k.hip -E",
        "k.hip -M",
        "k.hip -c -o -",
        "k.hip -c -fgpu-rdc",
        "k.hip main.cpp -fgpu-rdc -L. -lb -lamdhip64",
        "k.hip --emit-static-lib -o libk.a",
        "k.hip --genco -o k.hsaco",
    ];
    for line in lines {
        let words = format!("--offload-arch=gfx906 {line}");
        let before = project.files();
        let script = project.bare_hipdrv(&format!("-### {words}")).ok().stderr;
        assert_eq!(project.files(), before, "-### wrote a file");
        let by_shell = written(&project, project.command("sh", "-ec").arg(&script));
        let mut direct = written(&project, &mut project.bare_hipdrv(&words));
        assert_eq!(by_shell.keys().collect::<Vec<_>>(), direct.keys().collect::<Vec<_>>(), "{script}");
        direct.retain(|name, data| by_shell[name] != *data);
        assert!(direct.is_empty(), "{:?} differ after {script}", direct.keys());
        assert_eq!(fs::read_dir(project.beside("tmp")).unwrap().count(), 0, "{script}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_recorded_command_line_is_clangs_and_its_jobs_are_ours() {
    let lines = ["-c k.hip -g -grecord-gcc-switches", "-c k.hip b.hip -frecord-gcc-switches '-DTEXT=a b'"];
    let start = "--offload-arch=gfx90a:xnack+ --offload-arch=gfx90a:xnack- -O2";
    assert_same(start, &lines);
    assert_same("", &["-c main.cpp -g -grecord-command-line"]);
    let script = project().bare_hipdrv(&format!("-### {start} {}", lines[0])).ok().stderr;
    assert_eq!(script.matches("\"--cuda-device-only\"").count(), 2, "{script}");
}

#[test]
#[ignore = "needs clang 21, 23"]
fn spirv_among_gpus_is_planned_with_them() {
    let mut project = project();
    // Debian has no translator for clang 21. This one shows which bitcode it got.
    let translator =
        "for word; do [ \"$last\" = -o ] && out=$word || [ ! -f \"$word\" ] || in=$word; last=$word; done
        sum=$(cksum <\"$in\"); echo \"$sum\" >\"$out\"";
    crate::support::write_script(&project.beside("tools/llvm-spirv"), translator);
    project.set("PATH", format!("{}:/usr/bin:/bin", project.beside("tools").display())).unset("HIPDRV_CACHE");
    project
        .write("k.hip", format!("{KERNEL}#ifdef __gfx906__\n#include \"own.h\"\n#endif\n"))
        .write("own.h", "");
    let line = format!(
        "{BARE} -c -O2 k.hip --offload-arch=gfx906 --offload-arch=amdgcnspirv --offload-arch=gfx1030"
    );
    for driver in if clang_major() >= 23 { &["", "--no-offload-new-driver"][..] } else { &[""] } {
        assert_eq!(assert_same_in(&project, &format!("{line} {driver}")).code, Some(0));
    }
    let said = project.hipdrv(&format!("{line} -MD -cuid=unit")).env("HIPDRV_EXPLAIN", "1").ok().stderr;
    assert_contains(&project.text("k.d"), &["own.h"]);
    assert_contains(&said, &["gfx906", ": cached"]);
}

/// AMD's ROCm 7.13 to 10.0 have clang 23, with the old offload driver by default.
#[test]
#[ignore = "needs clang 23"]
fn a_clang_23_whose_default_is_the_old_driver() {
    let mut project = project();
    let clang = crate::support::llvm_tool("clang++");
    let script = format!(
        "exec '{}' --start-no-unused-arguments --no-offload-new-driver --end-no-unused-arguments \"$@\"",
        clang.display()
    );
    crate::support::write_script(&project.beside("old/clang++"), &script);
    project.set("HIP_CLANG_PATH", project.beside("old")).unset("HIPDRV_CACHE");
    let lines = ["-c -O3 -g", "-c -fgpu-rdc", "-E", "-S", "-c -emit-llvm", "-O2 -fgpu-rdc -fPIC -shared"];
    for line in lines.repeat(2) {
        let words =
            format!("{BARE} -cuid=unit k.hip --offload-arch=gfx90a:xnack+ --offload-arch=gfx1030 {line}");
        let theirs = written(&project, &mut project.command(project.beside("old/clang++"), &words));
        let ours = written(&project, &mut project.hipdrv(&words));
        assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>(), "{line}");
        for (name, data) in &theirs {
            assert_eq!(differences(&ours[name], data, line.contains("rdc")), Default::default(), "{line}");
        }
    }
    assert_contains(&project.hipdrv("cache stats --json").ok().stdout, &["\"off_fast_path\": null"]);
}

#[test]
#[ignore = "needs clang 21, 23"]
fn lld_links_in_a_folder_with_a_percent_sign() {
    let project = project();
    project.write("feature%2Fx/.keep", "");
    let mut link =
        project.bare_hipdrv("--offload-arch=gfx906 -fPIC -shared -no-hip-rt -fuse-ld=lld ../k.hip -o k.so");
    link.current_dir(project.path("feature%2Fx")).ok();
    assert_eq!(project.code_objects("feature%2Fx/k.so").len(), 1);
}
