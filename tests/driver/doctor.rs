//! `hipdrv doctor`, and the note that points a failed compile to it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const POINTER: &str = "'hipdrv doctor'";

fn findings(project: &Project, words: &str, code: i32) -> Value {
    serde_json::from_str(&project.hipdrv(&format!("doctor {words} --json")).exits(code).stdout).unwrap()
}

/// Doctor names `fault` and `fix`, and a build with the same `flags` points to doctor.
#[track_caller]
fn assert_diagnosed(project: &Project, flags: &str, fault: &str, fix: &str) {
    let found = findings(project, flags, 1);
    let problems = found["checks"][1]["problems"].as_array().unwrap();
    let problem =
        problems.iter().find(|problem| problem["fault"] == fault).unwrap_or_else(|| panic!("{found:#}"));
    assert_contains(problem["fix"].as_str().unwrap(), &[fix]);
    project.write("a.hip", "#include <hip/hip_runtime.h>\n__global__ void k() {}\nint main() {}\n");
    assert_contains(&project.hipdrv(&format!("{flags} a.hip")).fails().stderr, &[POINTER]);
}

/// A copy, made of links, of the device libraries in use, without those whose names hold `left_out`.
fn device_libraries_without(project: &Project, left_out: &str) {
    let printed = project.hipdrv("-### -c k.hip").ok().stderr;
    let folder = printed.split('"').find_map(|word| word.strip_prefix("--rocm-device-lib-path=")).unwrap();
    fs::create_dir(project.path("libs")).unwrap();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if !entry.file_name().to_str().unwrap().contains(left_out) {
            symlink(entry.path(), project.path("libs").join(entry.file_name())).unwrap();
        }
    }
}

#[test]
fn it_shows_the_chosen_rocm_the_others_the_tools_and_the_gpus() {
    let (mut project, rocm) = Project::with_fake_rocm(19);
    let other = FakeRocm::new(&project.beside("other"), 15);
    project.set("HIP_PATH", &other.root);
    write_script(&rocm.bin("amdgpu-arch"), "echo gfx90a; echo gfx1030");
    rocm.on_job("clang", "echo 'a riddle' >&2; exit 1");

    let found = findings(&project, "", 1);
    assert_eq!(
        found["installs"][0],
        json!({"root": rocm.root, "hip_version": "6.4.1", "found_by": "ROCM_PATH", "chosen": true})
    );
    assert_eq!(
        found["installs"][1],
        json!({"root": other.root, "hip_version": "5.2.1", "found_by": "HIP_PATH", "chosen": false})
    );
    assert_eq!(found["tools"][0], json!({"name": "clang", "version": "19.0.0", "path": rocm.bin("clang++")}));
    assert_eq!(found["gpus"], json!(["gfx90a", "gfx1030"]));
    assert!(
        rocm.jobs()
            .iter()
            .any(|job| job.contains("--offload-arch=gfx90a") || job.contains("--offload-arch=gfx1030"))
    );

    let shown = project.hipdrv("doctor").fails().stdout;
    assert_contains(
        &shown,
        &["6.4.1  yes     ROCM_PATH", "missing", "\ngfx1030\n", "FAILED", "  | a riddle", "does not know"],
    );
    assert_eq!(project.files(), ["k.hip", "prelude.h"]);
    assert!(!project.bare_hipdrv("-c k.hip").fails().stderr.contains(POINTER));
}

#[test]
fn a_rocm_that_is_named_and_wrong_is_a_finding() {
    let (project, rocm) = Project::with_fake_rocm(19);
    let found = findings(&project, "--rocm-path=nowhere", 1);
    assert_eq!((&found["healthy"], &found["installs"][0]["root"]), (&json!(false), &json!(rocm.root)));
    let problem = &found["checks"][0]["problems"][0];
    assert_contains(problem["cause"].as_str().unwrap(), &["nowhere", "is not a ROCm"]);
    assert_contains(problem["fix"].as_str().unwrap(), &["correct --rocm-path"]);
}

#[test]
fn a_bad_option_is_the_problem_and_no_unknown_fault() {
    let (project, rocm) = Project::with_fake_rocm(19);
    for option in ["--offload-arch=gfx90", "--offload-arch=gfx906:fast+", "--offload-jobs=many", "@absent"] {
        let error = project.hipdrv(&format!("{option} k.hip")).fails().stderr;
        let shown = project.hipdrv(&format!("doctor {option}")).fails().stdout;
        assert!(
            shown.ends_with(&format!("\n\n{}", error.replace("hipdrv: error:", "problem:"))),
            "{error}{shown}"
        );
    }
    rocm.on_job("clang", r#"echo "clang++: error: unknown argument: '-fnone'" >&2; exit 1"#);
    let shown = project.hipdrv("doctor -fnone").fails().stdout;
    assert_contains(&shown, &["  | clang++: error: unknown argument", "problem: clang refuses an option"]);
}

#[test]
fn a_clang_off_the_fast_path_is_named_with_the_reason() {
    let (project, rocm) = Project::with_fake_rocm(19);
    let found: Value = serde_json::from_str(&project.hipdrv("doctor --json").outcome().stdout).unwrap();
    assert_eq!((&found["fast_path"], &found["notes"]), (&json!(true), &json!([])));
    let script = fs::read_to_string(rocm.bin("clang")).unwrap();
    write_script(&rocm.bin("clang"), &script.replace("hipv4-", "hipv9-"));
    assert_eq!(findings(&project, "", 0)["fast_path"], false);
    assert_contains(
        &project.hipdrv("doctor").ok().stdout,
        &["off the fast path, because its bundle", "hipv9-"],
    );
}

#[test]
fn a_clang_and_device_libraries_from_elsewhere_are_shown() {
    let (mut project, rocm) = Project::with_fake_rocm(19);
    let other = FakeRocm::new(&project.beside("other"), 21);
    project.set("HIP_CLANG_PATH", other.bin("")).set("HIP_DEVICE_LIB_PATH", "/my/bitcode");
    let note = format!("note: {} is not part of {}", other.bin("clang++").display(), rocm.root.display());
    assert_contains(&project.hipdrv("doctor").outcome().stdout, &[&note, "  /my/bitcode\n"]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_whole_toolchain_is_healthy_and_nothing_is_left_behind() {
    let mut project = Project::new();
    project.set("HIPDRV_TRACE", "trace");
    let found = findings(&project, "", 0);
    assert_eq!(found["checks"][1], json!({"name": "compile and link", "problems": [], "messages": ""}));
    for tool in &found["tools"].as_array().unwrap()[..2] {
        assert!(tool["version"].as_str().unwrap().starts_with(&format!("{}.", clang_major())), "{tool}");
    }
    assert_eq!(project.files(), ["k.hip", "prelude.h"]);
    assert_eq!(fs::read_dir(project.beside("tmp")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_gcc_with_no_cxx_headers() {
    let project = Project::new();
    project.write(format!("gcc/lib/gcc/{}-linux-gnu/99/crtbegin.o", std::env::consts::ARCH), "");
    assert_diagnosed(&project, "--gcc-toolchain=gcc", "no_cxx_headers", "libstdc++-99-dev");
}

#[test]
#[ignore = "needs clang 15, 21"]
fn no_device_libraries() {
    let project = Project::new();
    device_libraries_without(&project, ".bc");
    assert_diagnosed(&project, "--rocm-device-lib-path=libs", "no_device_libraries", "rocm-device-libs");
}

#[test]
#[ignore = "needs clang 15, 21"]
fn device_libraries_older_than_the_gpu() {
    let project = Project::new();
    device_libraries_without(&project, "isa_version_90a");
    assert_diagnosed(
        &project,
        "--rocm-device-lib-path=libs --offload-arch=gfx90a",
        "old_device_libraries",
        "newer ROCm",
    );
}

#[test]
#[ignore = "needs clang 15"]
fn device_libraries_from_a_newer_llvm() {
    let project = Project::new();
    device_libraries_without(&project, "ocml");
    project.write("ocml.c", "int f(int x) { return x + 1; }");
    project
        .command(
            "/usr/lib/llvm-19/bin/clang",
            "--target=amdgcn-amd-amdhsa -nogpulib -O2 -emit-llvm -c ocml.c -o libs/ocml.bc",
        )
        .ok();
    assert_diagnosed(&project, "--rocm-device-lib-path=libs", "foreign_device_libraries", "built by LLVM 15");
}

#[test]
#[ignore = "needs clang 15"]
fn headers_too_old_for_clang_22() {
    let mut project = Project::new();
    project.set("HIP_CLANG_PATH", "/usr/lib/llvm-22/bin");
    assert_diagnosed(&project, "", "old_hip_headers", "use the clang of this ROCm");
}

#[test]
#[ignore = "needs clang 15, 21"]
fn no_lld() {
    let mut project = Project::new();
    // Clang looks for its tools beside its real file, and for its libraries and headers in `../lib`.
    let real = llvm_tool("clang").canonicalize().unwrap();
    let bin = project.beside("llvm/bin");
    fs::create_dir_all(&bin).unwrap();
    project.command("cp", "").arg(&real).arg(bin.join("clang++")).ok();
    symlink(real.parent().unwrap().with_file_name("lib"), bin.with_file_name("lib")).unwrap();
    symlink(llvm_tool("clang-offload-bundler"), bin.join("clang-offload-bundler")).unwrap();
    project.set("HIP_CLANG_PATH", &bin);
    assert_diagnosed(&project, "", "no_lld", &format!("lld-{}", clang_major()));
}

#[test]
#[ignore = "needs clang 15, 21"]
fn no_hip_headers() {
    let project = Project::new();
    // Debian keeps them among the system's, so this is a whole system without them.
    project.write("root/usr/include/.keep", "");
    for entry in
        fs::read_dir("/usr/include").unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != "hip")
    {
        symlink(entry.path(), project.path("root/usr/include").join(entry.file_name())).unwrap();
    }
    for folder in ["usr/lib", "usr/share"] {
        symlink(Path::new("/").join(folder), project.path("root").join(folder)).unwrap();
    }
    assert_diagnosed(&project, "--sysroot=root --rocm-path=root/usr", "no_hip_headers", "libamdhip64-dev");
}

#[test]
#[ignore = "needs clang 15"]
fn missing_parts_of_the_host_link() {
    // This linker searches no folder, so it finds no library at all.
    let project = Project::new();
    let linker = project.script("ld", r#"for word; do shift; case $word in -L*) ;; *) set -- "$@" "$word" ;; esac; done; exec ld -nostdlib "$@""#);
    let found = findings(&project, &format!("--ld-path={}", linker.display()), 1);
    let faults: Vec<&Value> =
        found["checks"][1]["problems"].as_array().unwrap().iter().map(|problem| &problem["fault"]).collect();
    assert_eq!(faults, ["no_cxx_library", "no_hip_runtime"]);
}

#[test]
#[ignore = "needs clang 15"]
fn no_host_linker() {
    let mut project = Project::new();
    project.set("PATH", "/nowhere");
    assert_diagnosed(&project, "", "no_host_linker", "binutils");
}
