//! `hipdrv overlay`: a ROCm folder whose compilers are hipdrv.

use std::fs;

use crate::support::{BARE, Project, Run, assert_contains};

const COMPILERS: [&str; 4] = ["bin/hipcc", "bin/amdclang++", "llvm/bin/clang++", "llvm/bin/amdclang++"];

#[test]
fn its_compilers_are_hipdrv_with_the_real_rocm_and_all_else_is_that_rocms() {
    let (mut project, rocm) = Project::with_fake_rocm(21);
    let exports = project.hipdrv("overlay \"it's mine\"").ok().stdout;
    let overlay = project.unset("ROCM_PATH").path("it's mine");
    for file in ["include/hip/hip_runtime.h", "bin/.hipVersion", "llvm/bin/ld.lld", "llvm/lib/clang/21"] {
        assert_eq!(overlay.join(file).canonicalize().unwrap(), rocm.root.join(file));
    }
    let real = [
        format!(" \"{}\" ", rocm.bin("clang++").display()),
        format!("--rocm-path={}\"", rocm.root.display()),
    ];
    for compiler in COMPILERS {
        // It works with the printed variables, and with none.
        for call in [format!("{exports} \"$ROCM_HOME/{compiler}\""), format!("\"it's mine/{compiler}\"")] {
            let plan = project.command("sh", "-ec").arg(format!("{call} -### -c k.hip")).ok().stderr;
            assert_contains(&plan, &[&real[0], &real[1], "bundle"]);
        }
    }
    let by_name = project
        .command("sh", "-ec")
        .arg(format!("{exports} hipcc -### -c k.hip; \"$HIPCXX\" -### -c k.hip"))
        .ok();
    assert_eq!(by_name.stderr.matches("\"mkdir\"").count(), 2);
}

#[test]
fn it_is_made_again_from_within_itself_and_no_other_file_is_lost() {
    let (project, rocm) = Project::with_fake_rocm(21);
    let exports = project.hipdrv("overlay own").ok().stdout;
    project.write("own/bin/mine", "kept");
    rocm.write("bin/new-tool", "");
    assert_eq!(project.hipdrv("overlay own").env("ROCM_PATH", project.path("own")).ok().stdout, exports);
    assert!(project.path("own/bin/new-tool").exists() && project.text("own/bin/mine") == "kept");

    project.write("other/file", "");
    assert_contains(&project.hipdrv("overlay other").fails().stderr, &["other is not empty", "help:"]);
    assert_eq!(fs::read_dir(project.path("other")).unwrap().count(), 1);
}

#[test]
#[ignore = "needs clang 21"]
fn a_project_that_tests_its_compilers_name_builds() {
    let project = Project::new();
    let lists = "cmake_minimum_required(VERSION 3.21)\nproject(p CXX HIP)\nfind_package(hip REQUIRED)\n\
        if(NOT CMAKE_CXX_COMPILER MATCHES \"/hipcc$\")\nmessage(FATAL_ERROR \"use hipcc\")\nendif()\n\
        add_executable(p saxpy.hip)\nadd_library(q OBJECT q.cpp)\ntarget_link_libraries(q hip::device)\n";
    project.write("CMakeLists.txt", lists).write("saxpy.hip", include_str!("../../../fixtures/saxpy.hip"));
    project.write("q.cpp", "#include <hip/hip_runtime.h>\n__global__ void q() {}");
    let exports = project.hipdrv("overlay ../overlay").ok().stdout;
    let build = "CXX=hipcc cmake -B build -DGPU_TARGETS=gfx906 -DCMAKE_HIP_ARCHITECTURES=gfx906 && cmake --build build";
    let said =
        project.command("sh", "-ec").arg(format!("{exports}{build}")).env("HIPDRV_EXPLAIN", "1").ok().stderr;
    assert_contains(&said, &["saxpy.hip: gfx906", "q.cpp: gfx906"]);
    project.hipdrv(&format!("{BARE} -c k.hip")).env("ROCM_PATH", project.beside("overlay")).ok();
}
