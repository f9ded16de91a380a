//! Hipdrv in hipcc's place: hipcc's defaults, without its faults.

use std::process::Command;

use crate::support::{BARE, FakeRocm, KERNEL, Project, Run, assert_contains, section, write_script};

fn hipcc(project: &Project, words: &str) -> Command {
    let mut command = project.hipdrv(words);
    command.env("HIPDRV_AS", "hipcc");
    command
}

fn with_sources(project: Project) -> Project {
    for name in ["k.cpp", "k.cxx", "k.cc", "k.C", "k.cu", "k.cuh"] {
        project.write(name, KERNEL);
    }
    project.write("c.c", "int in_c(int class) { return class * 3; }\n");
    project.write("m.cpp", "int main() {}\n");
    project
}

fn fake(major: u32) -> (Project, FakeRocm) {
    let (project, rocm) = Project::with_fake_rocm(major);
    (with_sources(project), rocm)
}

/// The words of every command that `command` would run, planned or given to clang whole.
fn words_of(command: &mut Command, rocm: &FakeRocm) -> String {
    rocm.write("jobs/log", "");
    rocm.on_job("clang", "");
    let printed = command.arg("-###").ok().stderr.replace('"', "");
    format!("{printed} {} ", rocm.jobs().join(" ")).replace('\n', " ")
}

#[test]
fn defaults_follow_the_rocm_the_line_and_the_environment() {
    const INLINE: &str = "-amdgpu-early-inline-all=true";
    const DEVICE: &str = "--cuda-device-only";
    // Clang's version, a variable, the line, and what must and must not come of it.
    type Case<'a> = (u32, &'a str, &'a str, &'a [&'a str], &'a [&'a str]);
    let cases: &[Case] = &[
        (21, "", "-c k.cpp", &[DEVICE, " -O3 "], &["-std=", INLINE]),
        (15, "", "-c k.cpp", &[DEVICE, " -O3 ", "-std=c++11", INLINE], &[]),
        (15, "", "-c k.cpp -O0", &[" -O0 "], &[" -O3 ", INLINE]),
        (15, "", "-c k.cpp --hipcc-func-supp", &[DEVICE], &[INLINE, "--hipcc"]),
        (21, "", "-c k.cpp --hipcc-no-func-supp", &[INLINE], &["--hipcc"]),
        (15, "", "prelude.o c.c", &["-x c c.c", "--hip-link"], &["-std="]),
        (15, "", "-c k.cpp -use_fast_math", &["-DHIP_FAST_MATH"], &["-use_fast"]),
        (15, "", "-r prelude.o", &[" -r "], &["-lgcc", "-lpthread", "--rtlib"]),
        (15, "", "-static prelude.o", &["-lgcc -lpthread"], &["-lgcc_s"]),
        (21, "", "-lmain", &["--hip-link"], &[]),
        (21, "", "-c k.cpp --offload-arch=gfx000,gfx900", &["mcpu=gfx900"], &["gfx000"]),
        (15, "HIPCC_COMPILE_FLAGS_APPEND=-O1", "-c k.cpp -O2", &["-plugin-opt=O2"], &[]),
        (15, "", "-c c.c", &["-x c c.c", " -O3 "], &["-std=", DEVICE]),
        (21, "", "-x c++ -c k.cpp", &[" -O3 "], &[DEVICE]),
        (21, "", "-c k.cu", &[DEVICE], &["cuda k.cu"]),
        (21, "", "-M k.cpp", &["--cuda-host-only"], &["--hip-link"]),
        (21, "", "--genco k.cpp", &[DEVICE], &["--cuda-host-only", "--hip-link"]),
        (21, "", "-c k.cpp --amdgpu-target=gfx900,gfx90a", &["mcpu=gfx900", "mcpu=gfx90a"], &["gfx906"]),
        (21, "", "-c k.cpp --amdhsa-code-object-version=4", &["-mcode-object-version=4"], &[]),
        (21, "", "k.cpp", &["--hip-link"], &["-lpthread"]),
        (15, "", "k.cpp", &["--hip-link", "-lpthread -lm -lrt"], &[]),
        (21, "HIP_COMPILE_CXX_AS_HIP=0", "-c k.cpp", &["k.cpp"], &[DEVICE]),
        (21, "HCC_AMDGPU_TARGET=gfx000,gfx900", "-c k.cpp", &["mcpu=gfx900"], &["gfx906", "gfx000"]),
        (21, "HCC_AMDGPU_TARGET=gfx900", "-c k.cpp --offload-arch=gfx90a", &["mcpu=gfx90a"], &["gfx900"]),
        (21, "HIP_LIB_PATH=/elsewhere", "k.cpp", &["-L/elsewhere"], &[]),
        (21, "DEVICE_LIB_PATH=/elsewhere", "-c k.cpp", &["-lib-path=/elsewhere"], &[]),
        (21, "HIPCC_COMPILE_FLAGS_APPEND=-O1 '-DX=a b'", "-c k.cpp -O2", &["-DX=a b", "-plugin-opt=O1"], &[]),
        (21, "HIPCC_COMPILE_FLAGS_APPEND=--amdgpu-target=gfx900", "-c k.cpp", &["mcpu=gfx900"], &["gfx906"]),
        (21, "HIPCC_COMPILE_FLAGS_APPEND=-DX", "prelude.o", &["prelude.o"], &["-DX"]),
        (21, "HIPCC_LINK_FLAGS_APPEND=-lextra", "k.cpp", &["-lextra"], &[]),
        (21, "HIPCC_LINK_FLAGS_APPEND=-lextra", "-c k.cpp", &[DEVICE], &["-lextra"]),
    ];
    let rocms = [fake(15), fake(21)];
    for (major, variable, line, wanted, unwanted) in cases {
        let (project, rocm) = &rocms[usize::from(*major == 21)];
        project.write("prelude.o", "");
        let words = words_of(hipcc(project, line).envs(variable.split_once('=')), rocm);
        let is_right = wanted.iter().all(|word| words.contains(word))
            && !unwanted.iter().any(|word| words.contains(word));
        assert!(is_right, "clang {major}: {variable} hipcc {line}\n{words}");
    }
}

#[test]
fn with_no_gpu_named_it_builds_for_the_machines() {
    let (project, rocm) = fake(21);
    let enumerator = rocm.root.join("bin/rocm_agent_enumerator");
    write_script(&enumerator, r"printf '%s\n' gfx000 gfx90a gfx1030 gfx90a");
    let words = words_of(&mut hipcc(&project, "-c k.cpp"), &rocm);
    assert_contains(&words, &["mcpu=gfx90a", "mcpu=gfx1030"]);
    let for_clang_whole = words_of(&mut hipcc(&project, "-c k.cpp --offload-new-driver -mxnack"), &rocm);
    assert_contains(
        &for_clang_whole,
        &["--offload-arch=gfx90a", "--offload-arch=gfx1030", "ignoring '-mxnack'"],
    );
    assert!(!words_of(&mut project.hipdrv("-c k.hip"), &rocm).contains("gfx90a"), "clang does not look");

    write_script(&enumerator, "echo asked >asked; echo broken >&2; exit 1");
    for line in ["--version", "-c c.c", "-c k.cpp --offload-arch=gfx900"] {
        words_of(&mut hipcc(&project, line), &rocm);
        assert!(!project.path("asked").exists(), "{line}");
    }
    let words = words_of(&mut hipcc(&project, "-c k.cpp"), &rocm);
    assert!(words.contains("mcpu=gfx906") && !words.contains("broken"), "{words}");
}

#[test]
fn hipccs_own_questions_are_answered() {
    let (project, _rocm) = fake(21);
    let link = project.link_to_hipdrv("hipcc");
    let answer = |line: &str| project.command(&link, line).ok().stdout;
    assert_eq!(answer("--short-version"), "7.0.1-9999\n");
    assert!(answer("--version").starts_with("HIP version: 7.0.1-9999\nAMD clang version 21"));
    assert_contains(&answer("--cxxflags --offload-arch=gfx90a k.cpp"), &["-O3", "--offload-arch=gfx90a"]);
    assert_contains(&answer("--ldflags"), &["--hip-link"]);
    assert!(!project.path("a.out").exists());
}

#[test]
fn hipcc_verbose_shows_the_command_the_paths_and_the_arguments() {
    let (project, rocm) = fake(21);
    let shown = |level: &str| hipcc(&project, "--genco k.cpp").env("HIPCC_VERBOSE", level).ok().stdout;
    assert_eq!(shown("0"), "");
    assert_contains(&shown("1"), &["hipcc-cmd: ", "clang++", "-O3", r#""-x" "hip" "k.cpp""#]);
    assert_contains(&shown("2"), &[&format!("ROCM_PATH={}\n", rocm.root.display()), "HIP_PLATFORM=amd\n"]);
    assert_eq!(shown("4"), "hipcc-args: --genco k.cpp\n");
    assert_contains(&hipcc(&project, "--genco k.cpp --hipcc-verbose=1").ok().stdout, &["hipcc-cmd: "]);
}

#[test]
fn nvidias_platform_goes_to_the_real_hipcc() {
    let (mut project, rocm) = fake(21);
    let link = project.link_to_hipdrv("hipcc");
    project.set("HIP_PLATFORM", "nvidia").set("PATH", link.parent().unwrap());
    assert_contains(&project.command(&link, "-c k.cpp").fails().stderr, &["HIP_PLATFORM", "help:"]);

    write_script(&rocm.root.join("bin/hipcc"), r#"printf '%s|' "$@"; exit 7"#);
    assert_eq!(project.command(&link, "-arch sm_80 '' @none -o").exits(7).stdout, "-arch|sm_80||@none|-o|");
}

#[test]
fn bad_settings_are_named() {
    let (project, _rocm) = fake(21);
    let settings =
        [("HIPDRV_AS", "nvcc"), ("HIPCC_VERBOSE", "loud"), ("HIPCC_COMPILE_FLAGS_APPEND", "-DX='a")];
    for (name, value) in settings {
        assert_contains(&hipcc(&project, "-c k.cpp").env(name, value).fails().stderr, &[name, "help:"]);
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn awkward_words_arrive_unchanged() {
    let project = with_sources(Project::new());
    let text = r#"a  "b" $c `d` \\e;*"#;
    project.write("say it.cpp", "#define Q(x) #x\n#define S(x) Q(x)\nconst char* text = TEXT;\n");
    let define = format!("-DTEXT=R\"({text})\"");
    hipcc(&project, &format!("{BARE} -c 'say it.cpp' -MD -MT '' -o 'x$y.o'")).arg(define).ok();
    assert_contains(&String::from_utf8_lossy(&project.read("x$y.o")), &[text]);
    assert!(project.text("x$y.d").starts_with(':'), "{}", project.text("x$y.d"));
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_guessed_language_covers_one_file() {
    let project = with_sources(Project::new());
    project.write(
        "m.cpp",
        "int on_host(int);\nextern \"C\" int in_c(int);\nint main() { return on_host(in_c(1)); }\n",
    );
    assert_eq!(hipcc(&project, &format!("{BARE} -Werror -std=c++17 -c c.c k.hip")).ok().stderr, "");
    project.command("ar", "rcs libk.a k.o").ok();
    assert_eq!(hipcc(&project, &format!("{BARE} -Werror m.cpp c.o libk.a -lamdhip64")).ok().stderr, "");
    project.command(project.path("a.out"), "").exits(22);
    assert_eq!(
        hipcc(&project, &format!("{BARE} -Werror c.c m.cpp k.hip -lamdhip64 -o mixed")).ok().stderr,
        ""
    );
    project.command(project.path("mixed"), "").exits(22);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_source_in_a_response_file_is_hip_too() {
    let project = with_sources(Project::new());
    project.write("words", "-c k.cpp --amdgpu-target=gfx90a");
    hipcc(&project, &format!("{BARE} @words")).ok();
    assert_eq!(project.code_objects("k.o").into_keys().collect::<Vec<_>>(), ["gfx90a"]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn hip_device_lib_path_chooses_the_device_libraries() {
    let mut project = with_sources(Project::new());
    project.set("HIPDRV_CACHE", "off");
    let listing = |project: &Project| hipcc(project, "-nogpuinc -c k.cpp -v").ok().stderr;
    let usual = listing(&project);
    let ockl = usual.split(' ').find(|word| word.ends_with("/ockl.bc")).unwrap();
    std::os::unix::fs::symlink(ockl.trim_end_matches("ockl.bc"), project.beside("libraries")).unwrap();
    let libraries = project.beside("libraries");
    assert_contains(
        &listing(project.set("HIP_DEVICE_LIB_PATH", &libraries)),
        &[&format!("{}/ockl.bc", libraries.display())],
    );
}

/// PyTorch writes this rule into a Ninja file, with `PYTORCH_NVCC` as the compiler, and links with `c++`.
#[test]
#[ignore = "needs clang 15, 21"]
fn a_pytorch_extension_builds() {
    let project = Project::new();
    project.write(
        "op.hip",
        "#include <hip/hip_runtime.h>\n#include <hip/hip_fp16.h>\n\
         __global__ void widen(const __half* in, float* out) { out[threadIdx.x] = __half2float(*in); }\n\
         const char* name = TORCH_NAME;\n",
    );
    let flags = r#"-DWITH_HIP '-DTORCH_NAME="op"' -isystem torch/include -fPIC -std=c++17 -D__HIP_PLATFORM_AMD__=1 \
        -DUSE_ROCM=1 -DCUDA_HAS_FP16=1 -D__HIP_NO_HALF_OPERATORS__=1 -D__HIP_NO_HALF_CONVERSIONS__=1 \
        --offload-arch=gfx90a --amdgpu-target=gfx1030 -fno-gpu-rdc"#;
    let nvcc = format!("{} hipcc", env!("CARGO_BIN_EXE_hipdrv"));
    let rules = format!(
        "rule cuda_compile\n  command = {nvcc} {} -c $in -o $out\nrule link\n  command = c++ $in -shared -lamdhip64 -o $out\n\
         build op.o: cuda_compile op.hip\nbuild op.so: link op.o\n",
        flags.replace("\\\n", "")
    );
    project.write("build.ninja", rules).command("ninja", "").ok();
    assert_eq!(project.code_objects("op.so").into_keys().collect::<Vec<_>>(), ["gfx1030", "gfx90a"]);
}

/// Runs each line with the real hipcc and with hipdrv, and compares what they make.
fn compare_with_the_real_hipcc() {
    let mut project = with_sources(Project::new());
    // Debian's Perl hipcc wants /usr/bin here. Unset, both find the same clang.
    project.unset("HIP_CLANG_PATH");
    let both = |variable: &str, line: &str| {
        [project.command("hipcc", line), hipcc(&project, line)].map(|mut command| {
            let _ = std::fs::remove_file(project.path("out"));
            let printed = command.envs(variable.split_once('=')).ok().stdout;
            (printed, std::fs::read(project.path("out")).unwrap_or_default())
        })
    };

    let objects = [
        ("", "k.cpp"),
        ("", "k.cxx -O0"),
        ("", "k.cc -Os --amdgpu-target=gfx90a:xnack+,gfx1030"),
        ("", "k.C --hipcc-func-supp"),
        ("", "k.cu --hipcc-no-func-supp"),
        ("", "k.cuh --amdhsa-code-object-version=4"),
        ("HCC_AMDGPU_TARGET=gfx900,gfx1030", "k.hip"),
        ("HIPCC_COMPILE_FLAGS_APPEND=-O0", "k.hip -O2 --hipcc-func-supp"),
        ("HIPCC_COMPILE_FLAGS_APPEND=-ffast-math --offload-arch=gfx900", "k.hip"),
    ];
    for (variable, line) in objects {
        let made = both(variable, &format!("-nogpuinc -cuid=1 -c {line} -o out"));
        let [real, ours] =
            made.map(|(_, object)| [".hip_fatbin", ".text"].map(|name| section(&object, name)));
        assert!(real == ours, "{variable} {line}");
    }
    for line in ["--genco k.cpp -cuid=1", "-c c.c", "-x c++ -c m.cpp"] {
        let [real, ours] = both("", &format!("-nogpuinc {line} -o out"));
        assert!(real == ours && !ours.1.is_empty(), "{line}");
    }
    for line in ["-x c++ -E -dM m.cpp", "-E -dM c.c", "-nogpuinc -M k.cpp", "--short-version"] {
        let [real, ours] = both("", line);
        assert_eq!(real, ours, "{line}");
    }
    let [real, ours] =
        both("", "--version").map(|(text, _)| text.split("InstalledDir").next().unwrap().to_owned());
    assert_eq!(real, ours);

    // Half-precision conversions come from a library that only hipcc's link flags name.
    project.write(
        "half.cpp",
        "int main(int count, char**) { volatile __fp16 half = count; return half - 1; }\n",
    );
    let [real, ours] = both("", "-nogpuinc half.cpp -o out").map(|(_, program)| {
        project.write("program", program);
        let listing = project.command("readelf", "-d program").ok().stdout;
        let needed = listing.lines().filter(|line| line.contains("NEEDED"));
        needed.map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    });
    assert_eq!(real, ours);
    project.command(project.path("out"), "").ok();
}

#[test]
#[ignore = "needs clang 15"]
fn outputs_match_the_hipcc_of_debian_12() {
    compare_with_the_real_hipcc();
}

#[test]
#[ignore = "needs clang 21"]
fn outputs_match_the_hipcc_of_current_rocm() {
    compare_with_the_real_hipcc();
}

#[test]
fn hipcc_inlines_every_device_function_until_hip_6_1() {
    for (major, minor, inlines) in [(5, 4, true), (5, 5, true), (5, 7, true), (6, 0, true), (6, 1, false)] {
        let (project, rocm) = Project::with_fake_rocm(19);
        let version = format!("HIP_VERSION_MAJOR={major}\nHIP_VERSION_MINOR={minor}\nHIP_VERSION_PATCH=0\n");
        rocm.write("bin/.hipVersion", &version);
        let words = words_of(project.hipdrv("-c k.hip").env("HIPDRV_AS", "hipcc"), &rocm);
        assert_eq!(words.contains("-amdgpu-early-inline-all=true"), inlines, "{major}.{minor}");
    }
}
