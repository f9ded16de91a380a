//! CMake, with hipdrv as the HIP compiler, the C++ compiler and the launcher.

use super::sample::{Build, HIPDRV, default_gpu, project_from};
use crate::support::{Project, Run, assert_contains, llvm_tool};

const NINJA: &str = "-GNinja";
const MAKEFILES: &str = "'-GUnix Makefiles'";
/// Builds without HIP's headers, which is far faster.
const BARE_HIP: &str = "-DCMAKE_HIP_FLAGS=-nogpuinc";
const TWO_GPUS: &[&str] = &["gfx1030", "gfx90a"];

#[track_caller]
fn configure(project: &Project, folder: &str, options: &str) -> String {
    let log = project.command("cmake", &format!("-S . -B {folder} {options}")).ok().stdout;
    assert!(!log.contains("ABI info - failed"), "{log}");
    log
}

#[track_caller]
fn check(project: &Project, options: &str, gpus: &[&str]) -> String {
    let log = configure(project, "build", options);
    Build { command: ("cmake", "--build build -j2"), folder: "build", gpus }.check(project);
    log
}

/// `prepare` returns more options for CMake.
fn as_hip_compiler(prepare: fn(&mut Project) -> String) {
    let named_gpus = format!("{NINJA} {BARE_HIP} -DCMAKE_HIP_ARCHITECTURES=gfx90a;gfx1030");
    for (options, gpus) in [(&*named_gpus, TWO_GPUS), (MAKEFILES, &[default_gpu()])] {
        let mut project = project_from("sample");
        let more = prepare(&mut project);
        let log = check(&project, &format!("-DCMAKE_HIP_COMPILER={HIPDRV} {options} {more}"), gpus);
        assert_contains(&log, &["The HIP compiler identification is Clang"]);
    }
}

fn with_hip_device() {
    for (generator, name) in [(NINJA, "hipdrv"), (MAKEFILES, "hipcc")] {
        let project = project_from("sample");
        let compiler = project.link_to_hipdrv(name);
        let options = "-DHIP_LANGUAGE=OFF -DGPU_TARGETS=gfx90a;gfx1030 -DCMAKE_CXX_FLAGS=-nogpuinc \
                       -DHIP_CLANG_NUM_PARALLEL_JOBS=2";
        let log = check(
            &project,
            &format!("{generator} -DCMAKE_CXX_COMPILER={} {options}", compiler.display()),
            TWO_GPUS,
        );
        assert_contains(&log, &["HIP_CLANG_SUPPORTS_PARALLEL_JOBS - Success"]);
    }
}

mod debian_12 {
    use super::*;

    /// CMake 3.25 does not know Debian's layout, whichever compiler it is given.
    fn make_a_rocm_root(project: &mut Project) -> String {
        let packages = "/usr/lib/x86_64-linux-gnu/cmake";
        project.command("mkdir", "-p ../root/lib").ok();
        project.command("ln", &format!("-s {packages} ../root/lib")).ok();
        let builtins = project.hipdrv("-print-runtime-dir").ok().stdout;
        project
            .set("CMAKE_PREFIX_PATH", format!("{packages}:/usr"))
            .set("CMAKE_LIBRARY_PATH", builtins.trim());
        format!("-DCMAKE_HIP_COMPILER_ROCM_ROOT={}", project.beside("root").display())
    }

    #[test]
    #[ignore = "needs clang 15"]
    fn hipdrv_is_the_hip_compiler() {
        as_hip_compiler(make_a_rocm_root);
    }

    #[test]
    #[ignore = "needs clang 15"]
    fn hipdrv_is_the_cxx_compiler_for_hip_device() {
        with_hip_device();
    }
}

mod current_rocm {
    use super::*;

    #[test]
    #[ignore = "needs clang 21"]
    fn hipdrv_is_the_hip_compiler() {
        as_hip_compiler(|_| String::new());
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn hipdrv_is_the_cxx_compiler_for_hip_device() {
        with_hip_device();
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn hipdrv_becomes_the_launcher_of_a_configured_build() {
        let mut project = project_from("sample");
        project.unset("HIP_CLANG_PATH");
        let clang = llvm_tool("clang++");
        configure(&project, "build", &format!("{NINJA} {BARE_HIP} -DCMAKE_HIP_COMPILER={}", clang.display()));
        let log = check(&project, &format!("-DCMAKE_HIP_COMPILER_LAUNCHER={HIPDRV}"), &[default_gpu()]);
        assert!(!log.contains("identification"), "{log}");
    }

    /// In one target every source is HIP; in the other, one is plain C++ and reads the precompiled header.
    #[test]
    #[ignore = "needs clang 21"]
    fn precompiled_headers_work_for_hip_sources() {
        let project = Project::new();
        let lists = "cmake_minimum_required(VERSION 3.21)
            project(p CXX)
            add_library(all_hip OBJECT all.cpp)
            target_compile_options(all_hip PRIVATE -xhip --offload-arch=gfx906 -nogpuinc -nogpulib -Werror)
            target_precompile_headers(all_hip PRIVATE prelude.h value.h only_hip.h)
            add_library(mixed OBJECT some.cpp plain.cpp)
            set_source_files_properties(some.cpp PROPERTIES COMPILE_OPTIONS \"-xhip;-nogpuinc;-nogpulib\")
            target_precompile_headers(mixed PRIVATE prelude.h value.h)";
        let kernel = "__global__ void kernel(const char** p) { *p = VALUE; }";
        project.write("CMakeLists.txt", lists).write("all.cpp", kernel).write("some.cpp", kernel);
        project.write("plain.cpp", "const char* plain = VALUE;");
        project.write("only_hip.h", "#ifndef __HIP__\n#error not HIP\n#endif");
        configure(&project, "build", &format!("{NINJA} -DCMAKE_CXX_COMPILER={HIPDRV}"));
        for value in ["first-value", "other-value"] {
            project.write("value.h", format!("#define VALUE \"{value}\"")).command("ninja", "-C build").ok();
            for object in ["all_hip.dir/all", "mixed.dir/some", "mixed.dir/plain"] {
                let object = project.read(format!("build/CMakeFiles/{object}.cpp.o"));
                assert_contains(&String::from_utf8_lossy(&object), &[value]);
            }
            assert_contains(&project.command("ninja", "-C build").ok().stdout, &["no work to do"]);
        }
    }

    /// As llama.cpp's instructions have it: `HIPCXX="$(hipconfig -l)/clang" HIP_PATH="$(hipconfig -R)"`.
    #[test]
    #[ignore = "needs clang 21"]
    fn hipcxx_names_the_c_driver() {
        let mut project = project_from("sample");
        let clang = project.link_to_hipdrv("clang");
        project.set("HIPCXX", clang).set("HIP_PATH", "/usr");
        check(
            &project,
            &format!("{NINJA} {BARE_HIP} -DCMAKE_BUILD_TYPE=Release -DCMAKE_HIP_ARCHITECTURES=gfx1030"),
            &["gfx1030"],
        );
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn clangd_reads_the_compile_commands() {
        let project = project_from("sample");
        configure(
            &project,
            "build",
            &format!("{NINJA} -DCMAKE_HIP_COMPILER={HIPDRV} -DCMAKE_EXPORT_COMPILE_COMMANDS=ON"),
        );
        let clangd = || project.llvm("clangd", "--check=shift.cpp --check-locations=false");
        assert_contains(&clangd().ok().stderr, &[HIPDRV, "-fcuda-", "0 errors"]);
        // Only a parse as HIP finds fault with this.
        project.write("shift.cpp", "#include \"gpu.h\"\n__device__ void gpu();\nvoid cpu() { gpu(); }\n");
        assert_contains(&clangd().exits(3).stderr, &["ovl_no_viable_function_in_call"]);
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn programs_using_rocprim_hipcub_and_rocthrust_hold_clangs_kernels() {
        let project = project_from("libraries");
        for (folder, compiler) in [("ours", HIPDRV.into()), ("clangs", llvm_tool("clang++"))] {
            let options =
                "-DCMAKE_BUILD_TYPE=Release -DCMAKE_HIP_ARCHITECTURES=gfx90a -DCMAKE_HIP_FLAGS=-cuid=same";
            configure(
                &project,
                folder,
                &format!("{NINJA} {options} -DCMAKE_HIP_COMPILER={}", compiler.display()),
            );
            project.command("ninja", &format!("-j2 -C {folder}")).ok();
        }
        for (library, kernel) in [("rocprim", "reduce"), ("hipcub", "prefix_sums"), ("rocthrust", "thrust")] {
            let [ours, clangs] = ["ours", "clangs"].map(|folder| format!("{folder}/with_{library}"));
            project.command(project.path(&ours), "").ok();
            let code = project.code_objects(&ours);
            assert!(code == project.code_objects(&clangs), "the code objects of {library} differ");
            project.write("code", &code["gfx90a"]);
            let symbols = project.llvm("llvm-nm", "code").ok().stdout;
            assert!(symbols.lines().any(|line| line.contains(kernel) && line.ends_with(".kd")), "{symbols}");
        }
    }
}
