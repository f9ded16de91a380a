//! What AMD's, Spack's and Bazel's toolchains do otherwise than Debian's, with a real clang laid out as theirs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use crate::support::{BARE, KERNEL, Project, Run, assert_contains, clang_major, llvm_tool, write_script};

const LINE: &str = "--offload-arch=gfx906 -c k.hip -O1 -o k.o";

/// Lays out a ROCm beside the project, and returns its folder of clangs. Clang is copied, since it looks for
/// configuration files beside its real self.
fn lay_out(project: &mut Project, name: &str) -> PathBuf {
    let (root, bin) = (project.beside(name), project.beside(name).join("lib/llvm/bin"));
    project.write(
        root.join("share/hip/version"),
        "HIP_VERSION_MAJOR=6\nHIP_VERSION_MINOR=4\nHIP_VERSION_PATCH=0\n",
    );
    project.command("install", "-D").arg(llvm_tool("clang")).arg(bin.join("clang")).ok();
    symlink("clang", bin.join("clang++")).unwrap();
    for tool in ["lld", "ld.lld", "clang-offload-bundler"] {
        symlink(llvm_tool(tool), bin.join(tool)).unwrap();
    }
    symlink(llvm_tool("../lib"), root.join("lib/llvm/lib")).unwrap();
    project.unset("HIP_CLANG_PATH").set("ROCM_PATH", root);
    bin
}

/// Puts a script in clang's place, in which `$real` is clang.
fn stand_in(project: &mut Project, body: &str) {
    write_script(
        &project.beside("bin/clang++"),
        &format!("real='{}'\n{body}", llvm_tool("clang++").display()),
    );
    project.set("HIP_CLANG_PATH", project.beside("bin"));
}

#[test]
#[ignore = "needs clang 21"]
fn a_link_takes_the_rocm_that_clangs_configuration_names() {
    let mut project = Project::new();
    let bin = lay_out(&mut project, "rocm-6.4.0");
    project
        .write(bin.join("clang++.cfg"), "--rocm-path='<CFGDIR>/../../..'\n-frtlib-add-rpath\n")
        .write("m.o", "");
    symlink("rocm-6.4.0", project.beside("rocm")).unwrap();
    project.set("ROCM_PATH", project.beside("rocm"));
    let run_path =
        |said: String| said.split_once("\"-rpath\" ").unwrap().1.split(' ').next().unwrap().to_owned();
    let ours = run_path(project.hipdrv("-### --hip-link m.o").ok().stderr);
    assert_eq!(ours, run_path(project.command(bin.join("clang++"), "-### --hip-link m.o").ok().stderr));
    assert_contains(&ours, &["rocm-6.4.0"]);
}

#[test]
#[ignore = "needs clang 21"]
fn a_clang_with_device_libraries_and_no_hip_is_told_of_no_rocm() {
    let mut project = Project::new();
    let bin = lay_out(&mut project, "spack");
    fs::remove_dir_all(project.beside("spack/share")).unwrap();
    project.unset("ROCM_PATH").write(bin.join("../amdgcn/bitcode/ockl.bc"), "");
    let plan = project.hipdrv(&format!("{} -### {BARE} {LINE}", bin.join("clang++").display())).ok().stderr;
    assert!(plan.contains("--cuda-device-only") && !plan.contains("--rocm-"), "{plan}");
}

#[test]
#[ignore = "needs clang 21"]
fn amds_launcher_is_passed_over() {
    let mut project = Project::new();
    let bin = lay_out(&mut project, "rocm");
    write_script(&bin.join("amdllvm"), "exit 1");
    symlink("amdllvm", bin.join("amdclang++")).unwrap();
    let line = format!("{} {BARE} {LINE}", bin.join("amdclang++").display());
    let [_, said] = [(); 2].map(|()| project.hipdrv(&line).env("HIPDRV_EXPLAIN", "1").ok().stderr);
    assert_eq!(said, "hipdrv: k.hip: gfx906, gfx906 link, host: cached\n");
}

#[test]
#[ignore = "needs clang 21"]
fn a_bundle_is_compressed_by_the_method_of_the_toolchains_bundler() {
    let mut project = Project::new();
    let bundler = lay_out(&mut project, "rocm").join("clang-offload-bundler");
    fs::remove_file(&bundler).unwrap();
    let real = llvm_tool("clang-offload-bundler");
    write_script(
        &bundler,
        &format!(
            "case $* in *-compress*) printf 'CCOB\\2\\0\\0\\0' ;; *) exec '{}' \"$@\" ;; esac",
            real.display()
        ),
    );
    project.bare_hipdrv(&format!("{LINE} --offload-compress --cuda-device-only")).ok();
    assert!(project.read("k.o").starts_with(b"CCOB\x02\0\0\0"));
    assert_contains(
        &project.llvm("clang-offload-bundler", "-list -type=o -input=k.o").ok().stdout,
        &["gfx906"],
    );
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_snapshot_that_lacks_an_option_of_its_version_gives_the_same_code() {
    let line = format!("{LINE} -cuid=u --no-offload-new-driver");
    let cases = [
        ("-fhip-emit-relocatable", "echo \"clang++: error: unknown argument: '$word'\" >&2; exit 1"),
        (
            "-preserve-ll-uselistorder",
            "$real \"$@\"; echo \"Unknown command line argument '$word'.\" >&2; exit 1",
        ),
        ("-ir-dump-directory=*", "$real \"$@\"; echo \"Unknown command line argument '$word'.\" >&2; exit 1"),
    ];
    for (option, refusal) in cases {
        let mut project = Project::new();
        project.bare_clang(&line).ok();
        let wanted = project.fat_binary("k.o");
        stand_in(
            &mut project,
            &format!("for word; do case $word in {option}) {refusal} ;; esac; done\nexec $real \"$@\""),
        );
        project.bare_hipdrv(&line).ok();
        assert!(project.fat_binary("k.o") == wanted, "{option} on clang {}", clang_major());
    }
}

#[test]
#[ignore = "needs clang 23"]
fn an_unknown_word_for_the_linker_wrapper_is_followed_or_the_line_goes_to_clang() {
    for (word, expected) in [
        ("--offload-opt=-amdgpu-sdwa-peephole=0", "\"-plugin-opt=-amdgpu-sdwa-peephole=0\""),
        ("--compress", "\"--compress\""),
    ] {
        let mut project = Project::new();
        let add = format!("$real \"$@\" 2>&1 | sed 's/\"--emit-fatbin-only\"/\"{word}\" &/' >&2");
        stand_in(&mut project, &format!("case $* in *-###*) {add} ;; *) exec $real \"$@\" ;; esac"));
        assert_contains(&project.bare_hipdrv(&format!("-### {LINE}")).ok().stderr, &[expected]);
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_relative_clang_stays_relative_and_its_results_serve_the_next_sandbox() {
    let project = Project::new();
    let line = format!(
        "tools/llvm/bin/clang++ -no-canonical-prefixes {BARE} {LINE} -g -MD -cuid=u -fdebug-compilation-dir=."
    );
    for sandbox in ["one", "two"].map(|name| project.path(name)) {
        project.write(sandbox.join("k.hip"), format!("#include <stddef.h>\nsize_t width;\n{KERNEL}"));
        project
            .write(sandbox.join("prelude.h"), project.read("prelude.h"))
            .write(sandbox.join("tools/.keep"), "");
        symlink(llvm_tool(".."), sandbox.join("tools/llvm")).unwrap();
        let said = project.hipdrv(&line).current_dir(&sandbox).env("HIPDRV_EXPLAIN", "1").ok().stderr;
        assert_eq!(said.contains("host: cached"), sandbox.ends_with("two"), "{said}");
        assert_contains(&project.text(sandbox.join("k.d")), &[" tools/llvm/lib/clang/"]);
        let object = String::from_utf8_lossy(&project.read(sandbox.join("k.o"))).into_owned();
        assert!(object.contains("tools/llvm/lib/clang") && !object.contains(sandbox.to_str().unwrap()));
    }
}
