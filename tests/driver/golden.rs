//! What `-###` prints for each mode and each rule of the device link, on a made-up ROCm.

use insta::assert_snapshot;

use crate::support::{Project, Run};

const ROCM_PATH: &str = " --start-no-unused-arguments --rocm-path=<rocm> --end-no-unused-arguments";
const TWO_GPUS: &str = "--offload-arch=gfx900 --offload-arch=gfx906";

fn printed(major: u32, words: &str) -> String {
    let (mut project, _rocm) = Project::with_fake_rocm(major);
    for name in ["b.hip", "h.cpp", "c.c", "k.ll", "k.s"] {
        project.write(name, "");
    }
    project.set("HIPDRV_PRINT", "stable").hipdrv(&format!("-### {words}")).ok().stderr
}

/// Each line, then those of its printed commands that hold `part`, less the quotes and what all have.
fn plans(major: u32, part: &str, lines: &[&str]) -> String {
    let plan = |words: &&str| {
        let text = printed(major, words).replace('"', "").replace(ROCM_PATH, "");
        let kept = text.lines().filter(|line| line.contains(part) || line.contains("warning:"));
        format!("$ {words}\n{}\n", kept.map(|line| format!("{line}\n")).collect::<String>())
    };
    lines.iter().map(plan).collect()
}

/// Each of `options` in a compile for `gpus`.
fn compiles(major: u32, part: &str, gpus: &str, options: &[&str]) -> String {
    let lines: Vec<String> =
        options.iter().map(|option| format!("-c k.hip --offload-arch={gpus} {option}")).collect();
    plans(major, part, &lines.iter().map(String::as_str).collect::<Vec<_>>())
}

/// The `-mattr=` values of the device links.
fn features(words: &str) -> Vec<String> {
    let text = printed(21, &format!("-c k.hip {words}"));
    text.split('"').filter_map(|word| word.strip_prefix("-plugin-opt=-mattr=")).map(str::to_owned).collect()
}

#[test]
fn the_whole_text_in_each_dialect() {
    for major in [15, 19, 21, 23, 24] {
        assert_snapshot!(format!("clang_{major}"), printed(major, &format!("-O3 -x hip k.hip {TWO_GPUS}")));
    }
}

#[test]
fn the_default_gpu_is_that_of_the_clang_in_use() {
    assert!(printed(15, "-c k.hip").contains("mcpu=gfx803"));
    assert!(printed(21, "-c k.hip").contains("mcpu=gfx906"));
}

#[test]
fn device_link_levels() {
    let levels = ["", "-O0", "-O", "-O1", "-O2", "-O3", "-O4", "-Os", "-Oz", "-Og", "-Ofast", "-O3 -O1"];
    assert_snapshot!(compiles(19, "ld.lld", "gfx906", &levels));
}

#[test]
fn device_link_features() {
    let older = ["-mxnack", "-mno-xnack", "-msram-ecc", "-mno-sram-ecc", "-mxnack -msram-ecc -mno-xnack"];
    let text = [
        compiles(21, "ld.lld", "gfx803,gfx900,gfx906", &older),
        compiles(
            21,
            "ld.lld",
            "gfx90a:xnack-:sramecc+",
            &["", "-mxnack", "-mtgsplit", "-mtgsplit -mno-tgsplit"],
        ),
        compiles(
            21,
            "ld.lld",
            "gfx1010",
            &["-mno-cumode", "-mwavefrontsize64 -mcumode", "-mamdgpu-precise-memory-op"],
        ),
    ];
    assert_snapshot!(text.concat());
}

#[test]
fn xnack_and_sram_ecc_are_set_only_on_gpus_that_have_them() {
    assert_eq!(
        features("--offload-arch=gfx803,gfx900,gfx906 -mxnack -msram-ecc"),
        ["+xnack", "+sramecc,+xnack"]
    );
    assert_eq!(features("--offload-arch=gfx906:xnack- -mxnack"), ["-xnack"]);
}

#[test]
fn each_feature_stands_once_as_it_was_last_spelt() {
    let flags = "-mcumode -mno-cumode -mwavefrontsize64 -mcumode -mno-wavefrontsize64";
    assert_eq!(features(&format!("--offload-arch=gfx1010 {flags}")), ["+cumode"]);
    assert_snapshot!(compiles(21, "gfx1010", "gfx1010", &[flags]));
}

#[test]
fn device_link_other_options() {
    let options = [
        "-g -gz",
        "-gz=zstd",
        "-ffunction-sections -fdata-sections",
        "-fdata-sections -fno-data-sections",
        "-Rpass=inline -Rpass-missed=unroll -Rpass-analysis=kernel-resource-usage",
        "-g -gsplit-dwarf",
        "-ggdb",
        "-foffload-lto",
        "-foffload-lto=thin",
        "-foffload-lto -flto-partitions=2",
        "-save-temps",
    ];
    for major in [15, 21] {
        assert_snapshot!(format!("other_options_{major}"), compiles(major, "ld.lld", "gfx906", &options));
    }
}

#[test]
fn routing() {
    let options = [
        "-mllvm -amdgpu-function-calls=0",
        "-mllvm=-both",
        "-Xarch_host -mllvm=-host",
        "-Xarch_device -mllvm=-device",
        "-Xarch_device -mllvm -Xarch_device -device",
        "-Xarch_gfx906 -mllvm=-one",
        "-O3 -Xarch_gfx900 -O1",
        "-Xoffload-linker --build-id -Xoffload-linker -mllvm=-link",
        "-Xoffload-linker-amdgcn-amd-amdhsa --ours -Xoffload-linker-nvptx64 --theirs",
        "-fplugin=p.so -fpass-plugin=p.so -mllvm -of-plugin=1 -mllvm -known",
    ];
    assert_snapshot!(compiles(21, "<llvm>/", "gfx900,gfx906", &options));
}

#[test]
fn modes() {
    let modes: [(&str, &[&str]); 9] = [
        ("phases", &["-E", "-S", "-S -emit-llvm", "-c -emit-llvm", "-fsyntax-only", "-c -o -"]),
        ("dependencies", &["-M", "-MM -MF k.d", "-c -MD", "-c -MMD -MP -MT target -MF deps.d"]),
        (
            "host_only",
            &["-c --cuda-host-only", "-S --offload-host-only -o -", "-c -fgpu-rdc --cuda-host-only"],
        ),
        (
            "device_only",
            &[
                "--cuda-device-only",
                "--offload-device-only --no-gpu-bundle-output",
                "--cuda-device-only -c -fhip-emit-relocatable",
                "--cuda-device-only -S",
                "--cuda-device-only -E --gpu-bundle-output",
                "--cuda-device-only -c -emit-llvm",
            ],
        ),
        ("save_temps", &["-c -save-temps", "-c -save-temps=obj -o out/k.o", "-fgpu-rdc -save-temps"]),
        (
            "side_outputs",
            &[
                "-c -g -gsplit-dwarf --coverage -o out/k.o",
                "-c -ftime-trace -fsave-optimization-record",
                "-c -MJ k.json --serialize-diagnostics k.dia",
            ],
        ),
        (
            "whole_program",
            &["-c -flto", "-c -foffload-lto=thin", "-c --offload-compress", "-c -fuse-cuid=none"],
        ),
        (
            "links",
            &["b.hip h.cpp -x c c.c -lm -o prog", "-shared -fPIC -o libk.so", "--emit-static-lib -o libk.a"],
        ),
        (
            "relocatable",
            &[
                "-fgpu-rdc -c",
                "-fgpu-rdc b.hip --hip-link",
                "-fgpu-rdc -r -o all.o",
                "-fgpu-rdc --emit-static-lib -o libk.a",
                "-fgpu-rdc b.hip --cuda-device-only",
            ],
        ),
    ];
    for (name, options) in modes {
        let lines: Vec<String> = options.iter().map(|option| format!("k.hip {TWO_GPUS} {option}")).collect();
        assert_snapshot!(name, plans(21, "", &lines.iter().map(String::as_str).collect::<Vec<_>>()));
    }
}

#[test]
fn code_objects_from_other_compilers() {
    let lines = [
        "--genco --offload-arch=gfx906 k.hip -o k.hsaco",
        "--genco --offload-arch=gfx906 k.ll -o k.hsaco",
        "--genco --offload-arch=gfx906 k.s --no-gpu-bundle-output -o k.hsaco",
    ];
    for major in [15, 21] {
        assert_snapshot!(format!("genco_{major}"), plans(major, "", &lines));
    }
}

#[test]
fn the_new_drivers_modes() {
    let options = [
        "-c -O2 -MD",
        "-c -fno-offload-lto",
        "-E",
        "-S",
        "-c -emit-llvm",
        "-c -save-temps",
        "-c --offload-compress",
        "--cuda-device-only",
        "--cuda-device-only -fgpu-rdc --gpu-bundle-output",
        "-fgpu-rdc -c",
        "-fgpu-rdc -c -save-temps",
        "-fgpu-rdc b.hip -o prog",
        "-fgpu-rdc -r -o all.o",
        "-fgpu-rdc --emit-static-lib -o libk.a",
    ];
    for (major, driver) in [(22, " --offload-new-driver"), (23, ""), (24, "")] {
        let lines = options.map(|option| format!("k.hip --offload-arch=gfx906:xnack+{driver} {option}"));
        assert_snapshot!(
            format!("new_driver_{major}"),
            plans(major, "", &lines.each_ref().map(String::as_str))
        );
    }
}

#[test]
fn the_new_driver_orders_a_fat_binary_by_triple_and_then_by_name() {
    for (major, order) in
        [(23, ["gfx942", "gfx90c", "gfx9-4-generic"]), (24, ["gfx942", "gfx9-4-generic", "gfx90c"])]
    {
        let plan = printed(major, "-c k.hip --offload-arch=gfx90c,gfx9-4-generic,gfx942");
        let places = order.map(|gpu| plan.find(&format!("hip-amdgcn-amd-amdhsa--{gpu}")).unwrap());
        assert!(places.is_sorted(), "{major}: {plan}");
    }
}

#[test]
fn the_new_drivers_device_link() {
    let options = [
        "-O0",
        "-Os -mcumode",
        "-O3 -Xarch_device -O1",
        "-mllvm -both -Xarch_host -mllvm=-host -Xarch_gfx906 -mllvm=-one",
        "-Xoffload-linker --build-id",
        "-foffload-lto=thin",
        "-g -gsplit-dwarf",
        "--no-offload-new-driver -O2",
    ];
    assert_snapshot!(compiles(23, "ld.lld", "gfx900,gfx906:xnack-", &options));
}

#[test]
fn a_word_that_clang_adds_for_one_option_is_added_for_that_option_alone() {
    const WORD: &str = "-plugin-opt=-amdgpu-spill-cfi-saved-regs";
    for major in [21, 23] {
        assert!(printed(major, "-fgpu-rdc k.hip -gline-tables-only").contains(WORD), "{major}");
        assert!(!printed(major, "-fgpu-rdc k.hip -O2").contains(WORD), "{major}");
    }
}
