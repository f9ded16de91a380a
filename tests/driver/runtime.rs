//! What the HIP runtime and the other outside readers make of our fat binaries.

use crate::support::{PRINTING_RUNTIME, Project, Run, assert_contains, bundle_entries, clang_major};

const GPUS: &str = "--offload-arch=gfx906 --offload-arch=gfx90a:xnack+";

/// Prints the code object that the runtime's own library finds for an ISA.
const COMGR_READER: &str = r#"
#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
#else
#include <amd_comgr.h>
#endif
#include <stdio.h>
static char bundle[1 << 20];
int main(int, char** argv) {
  size_t size = fread(bundle, 1, sizeof bundle, fopen(argv[1], "rb"));
  amd_comgr_data_t data;
  amd_comgr_code_object_info_t found = {argv[2], 0, 0};
  if (amd_comgr_create_data(AMD_COMGR_DATA_KIND_FATBIN, &data) || amd_comgr_set_data(data, size, bundle) ||
      amd_comgr_lookup_code_object(data, &found, 1))
    return 1;
  fwrite(bundle + found.offset, 1, found.size, stdout);
}
"#;

#[test]
#[ignore = "needs clang 15, 21"]
fn the_sample_links_with_the_real_runtime_and_starts_with_no_flag_given() {
    let project = Project::new();
    project.write("saxpy.cpp", include_str!("../../fixtures/saxpy.hip"));
    assert_eq!(project.hipdrv("-x hip --offload-arch=gfx906 saxpy.cpp").ok().stderr, "");
    assert_contains(&project.llvm("llvm-readelf", "--needed-libs a.out").ok().stdout, &["libamdhip64.so"]);
    assert!(project.command(project.path("a.out"), "").ok().stdout.starts_with("saxpy: "));
    assert_eq!(project.code_objects("a.out").keys().collect::<Vec<_>>(), ["gfx906"]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn the_program_registers_exactly_our_bundle() {
    let mut project = Project::new();
    project
        .set("ASAN_OPTIONS", "detect_leaks=0")
        .write("runtime.cpp", [PRINTING_RUNTIME, "int main() {}"].concat());
    project.clang("-c -fPIC runtime.cpp").ok();
    for option in [
        "",
        "-g",
        "-fPIC",
        "-fdata-sections",
        // The tests install no sanitizer runtime for clang 23.
        if clang_major() < 23 { "-fsanitize=address" } else { "-O1" },
        "-flto -O2",
        // Clang 23 refuses it beside its own -flto.
        if clang_major() < 23 { "-Xarch_host -fembed-bitcode" } else { "-O3" },
    ] {
        let flags = format!("--offload-arch=gfx906 -cuid=unit {option}");
        let device_options = format!("{flags} -Xarch_host -fno-lto -Xarch_host -fno-sanitize=all");
        project.bare_hipdrv(&format!("{device_options} -c k.hip -o plain.o")).ok();
        project.bare_hipdrv(&format!("{flags} -c k.hip")).ok();
        for linker in ["bfd", "lld"] {
            project.bare_hipdrv(&format!("{option} -fuse-ld={linker} -Wl,--gc-sections k.o runtime.o")).ok();
            // The sanitizer of older LLVM cannot cope with the wider address randomisation of newer kernels.
            let registered = project.command("setarch", "-R ./a.out").ok().stdout_bytes;
            assert!(
                bundle_entries(&registered) == bundle_entries(&project.fat_binary("plain.o")),
                "{option} with {linker}"
            );
        }
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn the_bundler_and_comgr_find_each_code_object() {
    let project = Project::new();
    project.write("reader.cpp", COMGR_READER).clang("reader.cpp -lamd_comgr -o reader").ok();
    project.bare_hipdrv(&format!("{GPUS} -cuid=unit -c k.hip")).ok();
    project.write("k.hipfb", project.fat_binary("k.o"));
    for gpu in ["gfx906", "gfx90a:xnack+"] {
        project.bare_clang(&format!("--offload-arch={gpu} -cuid=unit -c k.hip -o alone.o")).ok();
        project.write("k.hsaco", &project.code_objects("alone.o")[gpu]);
        let unbundle =
            format!("-unbundle -type=o -targets=hipv4-amdgcn-amd-amdhsa--{gpu} -input=k.hipfb -output=part");
        project.llvm("clang-offload-bundler", &unbundle).ok();
        assert!(project.read("part") == project.read("k.hsaco"), "the bundler, {gpu}");
        let found =
            project.command(project.path("reader"), &format!("k.hipfb amdgcn-amd-amdhsa--{gpu}")).ok();
        assert!(found.stdout_bytes == project.read("k.hsaco"), "comgr, {gpu}");
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_compressed_bundle_has_the_version_that_the_runtime_reads() {
    let project = Project::new();
    let mut compile = project.bare_hipdrv(&format!("{GPUS} -cuid=unit -c k.hip --offload-compress"));
    if clang_major() == 15 {
        return assert_contains(&compile.fails().stderr, &["--offload-compress", "clang 15"]);
    }
    compile.ok();
    let compressed = project.fat_binary("k.o");
    // Clang 22 and later are tested with HIP 7.
    let version = if clang_major() >= 22 { 3 } else { 2 };
    assert_eq!(compressed[..6], [b'C', b'C', b'O', b'B', version, 0], "HIP before 7.0 reads none after 2");
    project.write("k.hipfb", compressed).bare_hipdrv(&format!("{GPUS} -cuid=unit -c k.hip")).ok();
    for (id, code) in
        bundle_entries(&project.fat_binary("k.o")).into_iter().filter(|(id, _)| id.contains("gfx"))
    {
        project
            .llvm(
                "clang-offload-bundler",
                &format!("-unbundle -type=o -targets={id} -input=k.hipfb -output=part"),
            )
            .ok();
        assert!(project.read("part") == code, "{id}");
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn sources_of_one_name_in_two_folders_link_together() {
    let project = Project::new();
    project.write("runtime.cpp", [PRINTING_RUNTIME, "int main() {}"].concat());
    for rdc in ["", "-fgpu-rdc"] {
        for folder in ["x", "y"] {
            let source = format!(
                "#include \"../prelude.h\"\nstatic __device__ int n;\nint* {folder}_n() {{ return &n; }}\n__global__ void {folder}() {{ n++; }}"
            );
            project.write(format!("{folder}/k.hip"), source);
            project.bare_hipdrv(&format!("{GPUS} {rdc} -c k.hip")).current_dir(project.path(folder)).ok();
        }
        project.bare_hipdrv("x/k.o y/k.o runtime.cpp").ok();
        assert_contains(&project.command(project.path("a.out"), "").ok().stdout, &["_Z1xv.kd", "_Z1yv.kd"]);
    }
}
