//! The names that hipdrv answers to, and hipdrv as a launcher.

use std::path::Path;

use super::sample::HIPDRV;
use crate::support::{BARE, Project, Run, assert_contains, llvm_tool, write_script};

#[test]
#[ignore = "needs clang 15, 21"]
fn each_name_of_clang_acts_as_that_driver() {
    let mut project = Project::new();
    project.write("language.c", "#ifdef __cplusplus\nC++\n#else\nC\n#endif\n");
    project.set("PATH", format!("{}:/usr/bin:/bin", project.beside("bin").display()));
    let line = format!("{BARE} -O2 -cuid=1 --offload-arch=gfx90a -c k.hip");
    project.clang(&line).arg("-oclangs.o").ok();
    for (name, language) in [("clang", "C"), ("amdclang", "C"), ("clang++", "C++"), ("amdclang++", "C++")] {
        let link = project.link_to_hipdrv(name);
        assert_eq!(project.command(&link, "-E -P language.c").ok().stdout.trim(), language, "{name}");
        assert_eq!(project.command(&link, &line).ok().stderr, "", "{name}");
        assert!(project.fat_binary("k.o") == project.fat_binary("clangs.o"), "{name}");
        std::fs::remove_file(project.path("k.o")).unwrap();
        let link_line = project.command(&link, &format!("{BARE} -### k.hip")).ok().stderr;
        let driver = llvm_tool(name.trim_start_matches("amd"));
        assert_contains(&link_line, &[&format!("\"{}\"", driver.display()), "ld.lld"]);
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_launcher_uses_the_clang_that_it_is_given() {
    let mut project = Project::new();
    project.set("HIP_CLANG_PATH", "/nowhere");
    let clang = llvm_tool("clang++");
    let line = format!("{BARE} -O2 -cuid=1 --offload-arch=gfx90a -c k.hip");
    project.hipdrv(&format!("{} {line}", clang.display())).ok();
    project.clang(&line).arg("-oclangs.o").ok();
    assert!(project.fat_binary("k.o") == project.fat_binary("clangs.o"));
}

#[test]
fn a_launcher_takes_its_part_from_the_compilers_name() {
    let (mut project, rocm) = Project::with_fake_rocm(21);
    project.write("k.cpp", "");
    project.set("PATH", format!("{}:/usr/bin:/bin", rocm.bin("").display()));
    let plan = |line: &str| project.hipdrv(&format!("{line} -###")).ok().stderr;
    let clang = format!("\"{}\"", rocm.bin("clang++").display());
    assert_contains(&plan("clang++ -c k.hip"), &[&clang, "--cuda-device-only"]);
    assert_contains(&plan(&format!("{HIPDRV} -c k.hip")), &[&clang, "--cuda-device-only"]);
    let hipcc = rocm.root.join("bin/hipcc");
    write_script(&hipcc, "exit 9");
    assert_contains(&plan("hipcc -c k.cpp"), &[&clang, "--cuda-device-only", "-O3"]);

    // A hipcc brings its own ROCm.
    let mut command = project.hipdrv(&format!("{} -c k.cpp -###", hipcc.display()));
    assert_contains(&command.env_remove("ROCM_PATH").ok().stderr, &[&clang, "--cuda-device-only", "-O3"]);
}

#[test]
fn a_launcher_leaves_other_compilers_alone() {
    let (project, _rocm) = Project::with_fake_rocm(21);
    for name in ["c++", "gcc-12", "x86_64-linux-gnu-g++", "nvcc"] {
        let compiler = project.script(Path::new("tools").join(name), r#"printf '%s|' "$@"; exit 7"#);
        let outcome = project.hipdrv(&format!("{} -c '' @none -MF", compiler.display())).exits(7);
        assert_eq!(outcome.stdout, "-c||@none|-MF|", "{name}");
    }
}

#[test]
fn an_input_with_a_compilers_name_is_an_input() {
    let (project, rocm) = Project::with_fake_rocm(21);
    rocm.on_job("clang", "");
    for name in ["clang.c", "clang-format.cpp", "gcc.cc"] {
        project.script(name, "exit 9");
        project.hipdrv(&format!("./{name} -c")).ok();
        assert_contains(rocm.jobs().last().unwrap(), &[name]);
    }
}

#[test]
fn hipdrv_never_takes_itself_for_clang() {
    let (mut project, _rocm) = Project::with_fake_rocm(21);
    let link = project.link_to_hipdrv("clang++");
    project.set("HIP_CLANG_PATH", project.beside("bin"));
    assert_contains(&project.command(&link, "--version").fails().stderr, &["HIP_CLANG_PATH", "has no clang"]);

    // Nothing shows that a script is hipdrv until it runs.
    std::fs::remove_file(&link).unwrap();
    write_script(&link, &format!("echo >>calls; [ $(wc -l <calls) -lt 500 ] && exec {HIPDRV} \"$@\""));
    for line in ["--version", "-c k.hip"] {
        project.write("calls", "");
        assert_contains(&project.hipdrv(line).fails().stderr, &["runs hipdrv", "help:"]);
    }
}
