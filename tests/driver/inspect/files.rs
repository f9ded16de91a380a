//! Each kind of file that holds GPU code, in each mode.

use super::*;

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn walks_archives_and_libraries_and_names_the_unit_that_lacks_a_gpu() {
    let scratch = Scratch::new();
    let compress = if clang_major() >= 19 { "--offload-compress" } else { "" };
    scratch.compile(FILL, "a.o", &format!("--offload-arch=gfx906 --offload-arch=gfx90a:xnack+ {compress}"));
    scratch.compile("__global__ void other() {}", "b.o", "--offload-arch=gfx906");
    scratch.write("notes.txt", "not an object");
    fs::create_dir(scratch.path("sub")).unwrap();
    scratch.llvm("llvm-ar", "rc full.a a.o notes.txt b.o");
    scratch.llvm("llvm-ar", "rcT sub/thin.a a.o b.o");
    scratch.llvm("ld.lld", "-shared a.o b.o -o lib.so");

    let packed = !compress.is_empty();
    let expected = json!([[1, "gfx906", packed], [1, "gfx90a:xnack+", packed], [2, "gfx906", false]]);
    for file in ["full.a", "sub/thin.a", "lib.so"] {
        assert_eq!(scratch.listed(file, &["bundle", "target", "compressed"]), expected, "{file}");
    }
    assert_contains(
        &scratch.hipdrv("inspect full.a"),
        &["\ngfx90a:xnack+\n", "a.o     fill<float>(float*)\n"],
    );
    assert_eq!(scratch.listed("full.a --kernel other", &["member"]), json!([["b.o"]]));
    assert_eq!(scratch.listed("lib.so --arch gfx90a", &["target"]), json!([["gfx90a:xnack+"]]));
    assert_contains(&scratch.error("inspect lib.so --arch gfx1030"), &["lib.so", "gfx906, gfx90a:xnack+"]);
    assert_contains(&scratch.error("inspect lib.so --kernel absent"), &["lib.so", "'absent'"]);

    assert_contains(&scratch.hipdrv("inspect lib.so --runs-on gfx906:xnack-"), &["runs on gfx906:xnack-"]);
    let refusal = |words| text(&scratch.run(hipdrv(), words, 3).stdout);
    assert_contains(&refusal("inspect full.a --runs-on gfx90a:xnack+"), &["(b.o)", "--offload-arch=gfx90a"]);
    assert_contains(&refusal("inspect a.o --runs-on gfx90a:xnack-"), &["another setting of xnack"]);

    fs::remove_file(scratch.path("b.o")).unwrap();
    assert_contains(&scratch.error("inspect sub/thin.a"), &["sub/thin.a", "b.o", "help: "]);
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn reads_code_that_is_not_linked_yet() {
    let scratch = Scratch::new();
    for driver in ["", "--offload-new-driver"] {
        scratch.compile(
            FILL,
            "rdc.o",
            &format!("-fgpu-rdc --offload-arch=gfx1030 --offload-arch=gfx906 {driver}"),
        );
        let expected = json!([["gfx1030", "bitcode", null], ["gfx906", "bitcode", null]]);
        assert_eq!(scratch.listed("rdc.o", &["target", "format", "kernels"]), expected);
        let path = scratch.hipdrv("inspect rdc.o --arch gfx906 --extract out");
        let gpu = if clang_major() >= 24 { "amdgpu9.06-" } else { "\"gfx906\"" };
        assert_contains(&scratch.llvm("llvm-dis", &format!("{path} -o -")), &["amdgpu_kernel", gpu]);
        assert_contains(&scratch.hipdrv("inspect rdc.o --runs-on gfx906"), &["once linked"]);
    }
    let device_object =
        "--offload-arch=gfx90a:sramecc+ --cuda-device-only --no-gpu-bundle-output -S -Xclang -emit-obj";
    scratch.compile(FILL, "device.o", device_object);
    assert_eq!(
        scratch.listed("device.o", &["target", "format"]),
        json!([["gfx90a:sramecc+", "relocatable"]])
    );
    assert_eq!(scratch.kernels_checked_by_readelf("device.o").len(), 2);
}

#[test]
#[ignore = "needs clang 21"]
fn reads_the_offload_binaries_that_current_rocm_writes() {
    let scratch = Scratch::new();
    let options = "--offload-new-driver -fgpu-rdc --offload-arch=gfx11-generic,gfx90a:xnack+";
    scratch.compile(FILL, "rdc.o", options);
    let expected = json!([["gfx11-generic", "bitcode"], ["gfx90a:xnack+", "bitcode"]]);
    assert_eq!(scratch.listed("rdc.o", &["target", "format"]), expected);
    if clang_major() >= 24 {
        scratch.write("code", b"BC\xc0\xde");
        for method in ["zstd", "zlib"] {
            let image = "--image=file=code,kind=hip,triple=amdgpu9.06-amd-amdhsa,arch=gfx906";
            scratch.llvm(
                "llvm-offload-binary",
                &format!("--compress --compression-format={method} {image} -o packed"),
            );
            assert_eq!(
                scratch.listed("packed", &["target", "compressed", "size"]),
                json!([["gfx906", true, 4]])
            );
        }
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn diff_shows_only_what_changed() {
    let scratch = Scratch::new();
    let source = |register, extra| {
        format!(
            r#"{FILL} __global__ void grows() {{ asm volatile("" ::: "{register}"); }} __global__ void {extra}() {{}}"#
        )
    };
    scratch.compile(&source("v9", "gone"), "old.o", "--offload-arch=gfx906");
    scratch.compile(&source("v49", "come"), "new.o", "--offload-arch=gfx906");
    let changes = scratch.json("inspect --diff old.o new.o");
    assert_eq!(pick(&changes, &["name"]), json!([["come()"], ["gone()"], ["grows()"]]));
    assert!(changes[0]["old"].is_null() && changes[1]["new"].is_null());
    assert_contains(
        &scratch.hipdrv("inspect --diff old.o new.o"),
        &["added", "removed", "10 -> 50", "10 -> 4"],
    );
    assert_eq!(scratch.json("inspect --diff old.o new.o --kernel fill"), json!([]));
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn disassembles_the_chosen_kernels() {
    let scratch = Scratch::new();
    scratch.compile(FILL, "a.o", "--offload-arch=gfx906 --offload-arch=gfx1030");
    let whole = scratch.hipdrv("inspect a.o --disassemble");
    assert_contains(&whole, &["// gfx906", "// gfx1030", "fill<float>", "<plain>:", "s_endpgm"]);
    let part = scratch.hipdrv("inspect a.o --disassemble --arch gfx906 --kernel fill<float>");
    assert_contains(&part, &["<_Z4fillIfEvPT_>:", "s_endpgm"]);
    assert!(!part.contains("<plain>") && !part.contains("gfx1030"), "{part}");
}
