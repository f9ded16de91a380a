//! The layouts of AMD's packages, AMD's Python wheels and conda, each with another ROCm in sight.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{FakeRocm, Project, Run, assert_contains, write_script};

/// A project with a ROCm on `PATH` that no test wants a part of.
fn beside_another_rocm() -> Project {
    let (mut project, other) = Project::with_fake_rocm(19);
    write_script(&other.root.join("bin/hipconfig"), "exit 1");
    project.unset("ROCM_PATH").set("PATH", format!("{}/bin:/usr/bin:/bin", other.root.display()));
    project
}

fn link(target: impl AsRef<Path>, name: &Path) {
    fs::create_dir_all(name.parent().unwrap()).unwrap();
    symlink(target, name).unwrap();
}

/// A made-up ROCm with some parts moved.
fn rearranged(root: &Path, moves: &[(&str, &str)]) -> PathBuf {
    FakeRocm::new(root, 21);
    for (from, to) in [("bin/.hipVersion", "share/hip/version")].iter().chain(moves) {
        fs::create_dir_all(root.join(to).parent().unwrap()).unwrap();
        fs::rename(root.join(from), root.join(to)).unwrap();
    }
    root.to_owned()
}

/// What `/opt/rocm/core-X.Y` and a wheel's package both hold.
fn core_sdk(root: &Path) -> PathBuf {
    rearranged(root, &[("llvm", "lib/llvm"), ("amdgcn", "lib/llvm/amdgcn")]);
    link("clang", &root.join("lib/llvm/bin/amdclang"));
    link("clang", &root.join("lib/llvm/bin/amdclang++"));
    link("../lib/llvm/bin/amdclang++", &root.join("bin/amdclang++"));
    write_script(&root.join("bin/hipconfig"), "exit 1");
    root.to_owned()
}

/// Installs `rocm-sdk-core` for one Python of an environment, and returns its package.
fn wheel(environment: &Path, python: &str) -> PathBuf {
    let interpreter = environment.join("bin").join(python);
    write_script(&interpreter, "exit 1");
    for (name, function) in [("amdclang++", "amdclangpp"), ("hipcc", "hipcc"), ("hipconfig", "hipconfig")] {
        let launcher = environment.join("bin").join(name);
        write_script(&launcher, "");
        let text = format!("#!{}\nfrom rocm_sdk_core._cli import {function}\n", interpreter.display());
        fs::write(launcher, text).unwrap();
    }
    core_sdk(&environment.join("lib").join(python).join("site-packages/_rocm_sdk_core"))
}

fn first_on_path(project: &Project, folder: &Path) -> String {
    format!("{}:{}/bin:/usr/bin:/bin", folder.display(), project.beside("rocm").display())
}

/// Every part of the plan comes from `root`: clang and lld from `tools`, and the device libraries.
#[track_caller]
fn assert_uses(command: &mut Command, root: &Path, tools: &str, libraries: &str) {
    let plan = command.args(["-###", "-c", "k.hip"]).ok().stderr;
    let at = |part: &str| root.join(part).display().to_string();
    let wanted = [
        format!("\"--rocm-path={}\"", root.display()),
        format!("\"--rocm-device-lib-path={}\"", at(libraries)),
        format!("\"{}/ld.lld\"", at(tools)),
    ];
    assert_contains(&plan, &wanted.each_ref().map(String::as_str));
    assert!(!plan.contains("/rocm/llvm/bin/ld.lld") && !plan.contains("env/bin/amdclang"), "{plan}");
}

#[track_caller]
fn assert_uses_core(command: &mut Command, root: &Path) {
    assert_uses(command, root, "lib/llvm/bin", "lib/llvm/amdgcn/bitcode");
}

#[test]
fn each_way_to_name_a_core_gives_that_core_alone() {
    let project = beside_another_rocm();
    let opt = project.beside("opt/rocm");
    let [old, new] = ["core-7.14", "core-10.0"].map(|name| core_sdk(&opt.join(name)));
    assert_uses_core(project.hipdrv("").env("ROCM_PATH", &opt), &new);
    assert_uses_core(project.hipdrv("").env("HIP_CLANG_PATH", old.join("lib/llvm/bin")), &old);
    assert_uses_core(project.hipdrv("").env("PATH", first_on_path(&project, &old.join("bin"))), &old);
    assert_uses_core(project.hipdrv("").arg(old.join("bin/amdclang++")), &old);
    let error = project.hipdrv(&format!("-c k.hip --rocm-path={}", opt.display())).fails().stderr;
    assert_contains(&error, &["help: ", new.to_str().unwrap()]);

    // The links that AMD's packages make, switched to two releases.
    link(&old, &opt.join("core"));
    link(old.join("lib/llvm"), &opt.join("llvm"));
    ["bin", "include", "lib", "share"].iter().for_each(|part| link(new.join(part), &opt.join(part)));
    assert_uses_core(project.hipdrv("").env("ROCM_PATH", &opt), &opt.join("core"));
    let plan = project.hipdrv("-### -c k.hip").env("HIP_CLANG_PATH", opt.join("llvm/bin")).ok().stderr;
    assert_contains(&plan, &[&format!("\"--rocm-path={}\"", old.display())]);

    let usr = FakeRocm::new(&project.beside("usr"), 15).root;
    link(old.join("bin/amdclang++"), &usr.join("bin/amdclang++"));
    assert_uses_core(project.hipdrv("").arg(usr.join("bin/amdclang++")), &old);
}

#[test]
fn a_core_that_has_only_the_compiler_borrows_nothing() {
    let project = beside_another_rocm();
    let core = core_sdk(&project.beside("rocm/core-7.14"));
    for part in ["share", "include", ".info", "lib/llvm/amdgcn"] {
        fs::remove_dir_all(core.join(part)).unwrap();
    }
    let plan = project.hipdrv("-### -c k.hip").env("HIP_CLANG_PATH", core.join("lib/llvm/bin")).ok().stderr;
    assert_contains(&plan, &[&format!("\"--rocm-path={}\"", core.display())]);
}

#[test]
fn a_wheels_launchers_lead_to_the_clang_behind_them() {
    let project = beside_another_rocm();
    let environment = project.beside("my env");
    let (core, bin) = (wheel(&environment, "python3.12"), environment.join("bin"));
    link("python3.12", &environment.join("lib/python3.1"));
    let each_way_uses = |root: &Path| {
        assert_uses_core(project.hipdrv("").arg(bin.join("amdclang++")), root);
        assert_uses_core(project.hipdrv("").env("HIP_CLANG_PATH", &bin), root);
        assert_uses_core(project.hipdrv("").env("PATH", first_on_path(&project, &bin)), root);
        assert_uses_core(project.hipdrv("hipcc").env("PATH", first_on_path(&project, &bin)), root);
    };
    each_way_uses(&core);

    fs::create_dir(core.with_file_name("rocm_sdk_devel")).unwrap();
    let shown = project.hipdrv("doctor").env("PATH", first_on_path(&project, &bin)).outcome().stdout;
    assert_contains(&shown, &["rocm-sdk init"]);
    each_way_uses(&core_sdk(&core.with_file_name("_rocm_sdk_devel")));
}

#[test]
fn of_two_pythons_wheels_the_launchers_own_is_used() {
    let project = beside_another_rocm();
    let environment = project.beside("env");
    for python in ["python3.12", "python3.13", "python3.11"] {
        let core = wheel(&environment, python);
        assert_uses_core(project.hipdrv("").arg(environment.join("bin/amdclang++")), &core);
    }
}

#[test]
fn a_launcher_whose_wheel_is_elsewhere_is_run_and_given_no_other_rocm() {
    let project = beside_another_rocm();
    let hidden = FakeRocm::new(&project.beside("hidden"), 21);
    let launcher = project.beside("env/bin/amdclang++");
    write_script(
        &launcher,
        &format!("# rocm_sdk_core._cli\nexec {} \"$@\"", hidden.bin("clang++").display()),
    );
    let plan = project.hipdrv("").arg(&launcher).args(["-###", "-c", "k.hip"]).ok().stderr;
    assert_contains(&plan, &[launcher.to_str().unwrap(), hidden.bin("ld.lld").to_str().unwrap()]);
    assert!(!plan.contains("--rocm-path"), "{plan}");
}

#[test]
fn a_conda_environment_is_one_install() {
    let mut project = beside_another_rocm();
    let tools = ["clang", "clang++", "ld.lld", "clang-offload-bundler"];
    let paths = tools.map(|tool| (format!("llvm/bin/{tool}"), format!("bin/{tool}")));
    let mut moves: Vec<(&str, &str)> = paths.iter().map(|(from, to)| (&**from, &**to)).collect();
    moves.extend([("llvm/lib/clang", "lib/clang"), ("amdgcn", "lib/clang/21/lib/amdgcn")]);
    let prefix = rearranged(&project.beside("conda"), &moves);
    fs::create_dir(prefix.join("conda-meta")).unwrap();
    let bin = prefix.join("bin");
    let assert_uses_conda =
        |command: &mut Command| assert_uses(command, &prefix, "bin", "lib/clang/21/lib/amdgcn/bitcode");
    assert_uses_conda(project.hipdrv("").arg(bin.join("clang++")));
    // As conda's activation script sets them.
    assert_uses_conda(project.hipdrv("").env("HIP_PATH", &prefix).env("HIP_CLANG_PATH", &bin));
    // With no `hipconfig` of its own, it still comes before one later on `PATH`.
    project.set("PATH", first_on_path(&project, &bin));
    assert_uses_conda(&mut project.hipdrv(""));
}
