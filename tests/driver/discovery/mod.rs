//! Which ROCm is used, and what is learnt of it.

mod amd;
mod layouts;
mod overlay;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::{FakeRocm, Project, Run, assert_contains, clang_major, llvm_tool, write_script};

#[test]
fn the_strongest_name_chooses_clang_and_its_own_lld() {
    let mut project = Project::new();
    let names = ["on-path", "HIP_PATH", "ROCM_PATH", "option", "HIP_CLANG_PATH"];
    project.unset("HIP_CLANG_PATH");
    let mut option = String::new();
    for name in names {
        let rocm = FakeRocm::new(&project.beside(name), 21);
        match name {
            "on-path" => {
                write_script(&rocm.root.join("bin/hipconfig"), "exit 1");
                project.set("PATH", format!("{}/bin:/usr/bin:/bin", rocm.root.display()));
            }
            "option" => option = format!("--rocm-path={}", rocm.root.display()),
            "HIP_CLANG_PATH" => drop(project.set(name, rocm.bin(""))),
            _ => drop(project.set(name, &rocm.root)),
        }
        let plan = project.hipdrv(&format!("-### -c k.hip {option}")).ok().stderr;
        // The variable names clang's folder only.
        let root = project.beside(if name == "HIP_CLANG_PATH" { "option" } else { name });
        let [clang, lld] = ["clang++", "ld.lld"].map(|tool| format!(" \"{}\" ", rocm.bin(tool).display()));
        assert_contains(&plan, &[&clang, &lld, &format!("\"--rocm-path={}\"", root.display())]);
    }
}

#[test]
fn a_named_rocm_that_is_wrong_is_an_error_that_lists_what_was_looked_for() {
    let (project, rocm) = Project::with_fake_rocm(21);
    let error = project.hipdrv("-c k.hip --rocm-path=/no/rocm").fails().stderr;
    assert_contains(&error, &["--rocm-path", "/no/rocm/.info/version", "/no/rocm/include/hip", "help:"]);
    let error = project.hipdrv("-c k.hip").env("HIP_CLANG_PATH", "/no/clang").fails().stderr;
    assert_contains(&error, &["HIP_CLANG_PATH", "/no/clang/clang++"]);
    fs::remove_file(rocm.bin("ld.lld")).unwrap();
    assert_contains(
        &project.hipdrv("-c k.hip").fails().stderr,
        &[rocm.bin("ld.lld").to_str().unwrap(), "help:"],
    );
    fs::remove_file(rocm.bin("clang")).unwrap();
    assert_contains(
        &project.hipdrv("-c k.hip").fails().stderr,
        &["ROCM_PATH", "has no clang", "lib/llvm/bin/clang++"],
    );
}

/// Rewrites the made-up clang's script.
fn edit_clang(rocm: &FakeRocm, from: &str, to: &str) {
    let script = fs::read_to_string(rocm.bin("clang")).unwrap();
    assert_contains(&script, &[from]);
    write_script(&rocm.bin("clang"), &script.replacen(from, to, 1));
}

#[test]
fn planning_starts_no_process_until_the_toolchain_changes() {
    let (project, rocm) = Project::with_fake_rocm(21);
    edit_clang(&rocm, "job() {", "echo >>calls; job() {");
    let calls = || {
        project.write("calls", "").hipdrv("-### k.hip --offload-arch=gfx906").ok();
        project.read("calls").len()
    };
    assert!(calls() > 0);
    assert_eq!(calls(), 0);
    edit_clang(&rocm, "21.0.0", "21.0.1");
    assert!(calls() > 0);
}

#[test]
fn an_unknown_clang_is_followed_or_gets_the_whole_line() {
    let (project, rocm) = Project::with_fake_rocm(21);
    edit_clang(&rocm, "--lto-CGO3", "--lto-CGO3 --new-lld-option");
    assert_contains(&project.hipdrv("-### -c k.hip").ok().stderr, &["\"--new-lld-option\""]);
    edit_clang(&rocm, "hipv4-", "hipv9-");
    assert_contains(&project.hipdrv("-v -c k.hip -o k.o").ok().stderr, &["hipv9-"]);
    assert!(matches!(&rocm.jobs()[..], [only] if only.contains("-c k.hip")), "{:?}", rocm.jobs());
}

/// AMD's layout, of links to Debian's files. Clang itself is copied: it looks for `.cfg` files beside its real self.
fn amd_layout(root: &Path, llvm: &str) {
    let link = |from: &Path, to: &str| {
        fs::create_dir_all(root.join(to).parent().unwrap()).unwrap();
        symlink(from, root.join(to)).unwrap();
    };
    let real = llvm_tool("clang").canonicalize().unwrap();
    for tool in ["lld", "ld.lld", "clang-offload-bundler"] {
        link(&llvm_tool(tool), &format!("{llvm}/bin/{tool}"));
    }
    std::process::Command::new("cp").arg(&real).arg(root.join(llvm).join("bin/clang")).ok();
    link(Path::new("clang"), &format!("{llvm}/bin/clang++"));
    link(&real.parent().unwrap().with_file_name("lib"), &format!("{llvm}/lib"));
    link(Path::new("/usr/include/hip"), "include/hip");
    link(Path::new("/usr/share/hip/version"), "bin/.hipVersion");
    link(Path::new("/usr/lib/x86_64-linux-gnu/libamdhip64.so"), "lib/libamdhip64.so");
    let libraries = ["/usr/lib/x86_64-linux-gnu/amdgcn", "/usr/lib/llvm-21/lib/clang/21/amdgcn"];
    link(Path::new(libraries[usize::from(clang_major() >= 21)]), "amdgcn");
}

#[test]
#[ignore = "needs clang 15, 21"]
fn amds_layout_builds_with_no_flag_and_its_configuration_counts_once() {
    let mut project = Project::new();
    let (root, llvm) = (project.beside("rocm-6.4.0"), if clang_major() >= 19 { "lib/llvm" } else { "llvm" });
    amd_layout(&root, llvm);
    let bin = root.join(llvm).join("bin");
    fs::write(bin.join("clang++.cfg"), "# As AMD ships it.\n@rocm.cfg\n").unwrap();
    fs::write(
        bin.join("rocm.cfg"),
        "-Wl,--enable-new-dtags\n--offload-arch=gfx1030\n-include <CFGDIR>/once.h\n",
    )
    .unwrap();
    fs::write(bin.join("once.h"), "struct DefinedOnce {};").unwrap();
    project.unset("HIP_CLANG_PATH").set("ROCM_PATH", &root);
    project.write("a.hip", "#include <hip/hip_runtime.h>\n__global__ void k(DefinedOnce) {}\nint main() {}");
    // Clang 15 reads no file unless it is named.
    let config = if clang_major() == 15 {
        format!("--config {}", bin.join("clang++.cfg").display())
    } else {
        String::new()
    };
    let plan = project.hipdrv(&format!("{config} -### -c a.hip")).ok().stderr;
    assert_contains(&plan, &[bin.join("ld.lld").to_str().unwrap(), "\"embed\""]);
    assert_eq!(project.hipdrv(&format!("{config} -Werror -c a.hip")).ok().stderr, "");
    assert_eq!(project.hipdrv(&format!("{config} -Werror --hip-link a.o")).ok().stderr, "");
    assert_eq!(project.code_objects("a.out").keys().collect::<Vec<_>>(), ["gfx1030"]);
    project.command(project.path("a.out"), "").ok();
}
