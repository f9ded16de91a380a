//! Code generation by kernel. Every code object is held against clang's own.

mod sources;

use fastrand::Rng;

use super::*;
use crate::support::{assert_contains, clang_major};
use sources::Source;

const CODE_OBJECT: &str = "-c k.hip --cuda-device-only --no-gpu-bundle-output -cuid=u -O3 -o k.o";
const THREE_KERNELS: &str = r#"#include "prelude.h"
__device__ int calls;
__device__ __attribute__((noinline)) float helper(float x) { calls++; return x * x; }
__global__ void one(float* p) { *p = helper(*p) + 1; }
__global__ void two(float* p) { *p = helper(*p) + 2; }
__global__ void three(float* p) { *p = "text"[int(*p)]; }
"#;

/// Splits even the smallest module, into parts of about `size` bytes of IR.
fn splitting(size: usize) -> Project {
    let mut project = Project::new();
    project.set("HIPDRV_PART_SIZE", size.to_string()).set("HIPDRV_EXPLAIN", "1");
    project
}

/// Lists the options that make clang generate the code, and that make lld do it.
fn offload_drivers() -> &'static [&'static str] {
    if clang_major() < 23 { &[""] } else { &["--no-offload-new-driver", "-foffload-lto"] }
}

/// Builds `k.o` from `source`, checks that clang gives the same bytes and messages, and returns what was said.
#[track_caller]
fn same_as_clang(project: &Project, source: &str, line: &str) -> String {
    let said = project.write("k.hip", source).bare_hipdrv(line).ok().stderr;
    let object = project.read("k.o");
    let clang = project.bare_clang(line).ok().stderr;
    assert!(object == project.read("k.o"), "{line} differs from clang for\n{source}\n{said}");
    assert_eq!(of_jobs(&said), clang);
    said
}

fn for_gfx906(options: &str) -> String {
    format!("{CODE_OBJECT} --offload-arch=gfx906 {options}")
}

#[test]
#[ignore = "needs clang 21, 23"]
fn random_modules_cut_at_random_give_clangs_bytes() {
    let gpus = ["gfx1100", "gfx90a:xnack+", "gfx1030", "gfx906"];
    for (seed, gpu) in gpus.into_iter().enumerate() {
        let mut rng = Rng::with_seed(seed as u64);
        let mut project = splitting(1);
        for driver in offload_drivers() {
            let sections = if seed == 3 { "-ffunction-sections -fdata-sections" } else { "" };
            let line = format!("{CODE_OBJECT} --offload-arch={gpu} {driver} {sections}");
            for _ in 0..2 {
                let mut source = Source::new(&mut rng);
                for _ in 0..2 {
                    project.set("HIPDRV_PART_SIZE", rng.usize(2000..20_000).to_string());
                    assert_contains(&same_as_clang(&project, &source.text(), &line), &["kernels: "]);
                    source.edit(&mut rng);
                }
            }
        }
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn only_the_kernels_that_an_edit_reaches_are_generated() {
    for driver in offload_drivers() {
        let (project, line) = (splitting(500), for_gfx906(driver));
        // The new kernel comes first, and so renumbers the others' strings and metadata.
        let added = "__device__ int calls; __global__ void zero(double* p) { *p = \"new\"[int(*p)]; }";
        let builds = [
            (THREE_KERNELS.to_owned(), "kernels: 0 cached, 3 generated"),
            (THREE_KERNELS.replace("+ 2", "+ 5"), "kernels: 2 cached, 1 generated"),
            (THREE_KERNELS.replace("x * x", "x / 3"), "kernels: 1 cached, 2 generated"),
            (THREE_KERNELS.replace("__device__ int calls;", added), "kernels: 3 cached, 1 generated"),
        ];
        for (source, counts) in builds {
            assert_contains(&same_as_clang(&project, &source, &line), &[counts]);
        }
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_compile_that_reuses_headers_is_split_too() {
    let (mut project, line) = (splitting(500), for_gfx906(offload_drivers()[0]));
    same_as_clang(project.set("HIPDRV_PCH", "on"), THREE_KERNELS, &line);
    let said = same_as_clang(project.set("HIPDRV_VERIFY", "1"), &THREE_KERNELS.replace("+ 2", "+ 5"), &line);
    assert_contains(&said, &["headers reused", "kernels: 2 cached, 1 generated", "verified"]);
}

#[test]
#[ignore = "needs clang 21"]
fn kernels_come_from_another_file_on_another_machine() {
    let store = tempfile::tempdir().unwrap();
    for (options, source, counts) in [
        ("-DONE -Wall", THREE_KERNELS.to_owned(), "kernels: 0 cached, 3 generated"),
        ("-std=c++20 -I.", THREE_KERNELS.replace("three", "four"), "kernels: 2 cached, 1 generated"),
        ("-mcumode -fno-unroll-loops", THREE_KERNELS.to_owned(), "kernels: 0 cached, 3 generated"),
    ] {
        let mut project = splitting(500);
        project.set("HIPDRV_CACHE_URL", format!("file:{}", store.path().display()));
        assert_contains(&same_as_clang(&project, &source, &for_gfx906(options)), &[counts]);
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn what_crosses_functions_keeps_the_module_whole() {
    let in_helper = |code: &str| THREE_KERNELS.replace("calls++;", code);
    let cases = [
        (in_helper("__attribute__((shared)) float s[8]; s[calls] = x; x = s[1];"), "", "shared memory"),
        (in_helper("if (x > 1) x = helper(x / 2) - helper(x / 3);"), "", "is recursive"),
        (in_helper("x = ((float (*)(float))(long)calls)(x);"), "", "calls through a pointer"),
        (in_helper("asm volatile(\"again%=: s_nop 0\" ::);"), "", "more than plain instructions"),
        (THREE_KERNELS.to_owned(), "-g", "the option '-debug-info-kind='"),
        (THREE_KERNELS.to_owned(), "-ffp-contract=fast", "the option '-ffp-contract='"),
        (THREE_KERNELS.to_owned(), "-Rpass-analysis=kernel-resource-usage", "the option '-Rpass-analysis='"),
    ];
    for (source, options, reason) in cases {
        let line = for_gfx906(&format!("{} {options}", offload_drivers()[0]));
        assert_contains(&same_as_clang(&splitting(500), &source, &line), &["generated whole: ", reason]);
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn messages_of_the_optimizer_and_of_the_code_generator_are_clangs() {
    let of_optimizer = "__global__ void walk(int* p) {\n#pragma clang loop vectorize(enable)\n  while (*p) p += *p, p[1] = 0;\n}\n";
    let of_generator = "__attribute__((warning(\"mind this\"), noinline)) __device__ void marked() { calls++; }\n\
                        __global__ void calls_marked() { marked(); }\n";
    let (project, line) = (splitting(500), for_gfx906(offload_drivers()[0]));
    let said = same_as_clang(&project, &format!("{THREE_KERNELS}{of_optimizer}"), &line);
    assert_contains(&said, &["loop not vectorized", "kernels: 0 cached, 4 generated"]);
    let source = format!("{THREE_KERNELS}{of_optimizer}{of_generator}");
    let said = same_as_clang(&project, &source, &line);
    assert_contains(&said, &["mind this", "generated whole: the back end printed a message"]);
    let said = same_as_clang(&project, &source.replace("+ 2", "+ 3"), &line);
    assert_contains(&said, &["when it was last tried, the back end printed a message"]);

    let (project, strict) = (splitting(500), format!("{line} -Werror"));
    let ours = project.write("k.hip", source).bare_hipdrv(&strict).fails().stderr;
    assert_eq!(of_jobs(&ours), project.bare_clang(&strict).fails().stderr);
}

#[test]
#[ignore = "needs clang 21"]
fn a_small_source_is_left_alone() {
    let mut project = splitting(1);
    project.unset("HIPDRV_PART_SIZE");
    assert!(!same_as_clang(&project, THREE_KERNELS, &for_gfx906("")).contains("added jobs"));
    // With a long header of its own it may be large, and is known to be small only after its first build.
    let line = for_gfx906("-nogpulib");
    project.write("own.h", "int declared();\n".repeat(2000));
    let builds = [("", 1), ("#include \"own.h\"", 2), ("#include \"own.h\"", 3)].map(|(header, value)| {
        let source = format!("{header}\n__attribute__((global)) void k(int* p) {{ *p = {value}; }}");
        project.write("k.hip", source).hipdrv(&line).ok().stderr.contains("generate")
    });
    assert_eq!(builds, [false, true, false]);
}

#[test]
#[ignore = "needs clang 21"]
fn a_short_source_that_makes_many_kernels_is_split_on_its_first_build() {
    let mut project = splitting(1);
    project.unset("HIPDRV_PART_SIZE");
    let source = "template <int N> __attribute__((global)) void k(volatile int* p) {\n\
                  #pragma unroll\n  for (int i = 0; i < 8; i++) p[i] += N;\n}\n\
                  template <int N> void launch() { (void)k<N>; if constexpr (N > 1) launch<N - 1>(); }\n\
                  void all() { launch<200>(); }\n#warning said once\n";
    let line = for_gfx906("-nogpulib");
    let said = project.write("k.hip", source).hipdrv(&line).ok().stderr;
    assert_contains(&said, &["kernels: 0 cached, 200 generated"]);
    let object = project.read("k.o");
    assert_eq!(of_jobs(&said), project.clang(&line).ok().stderr);
    assert!(object == project.read("k.o"));
}

#[test]
#[ignore = "needs clang 21, 23"]
fn twins_verification_and_the_report_see_a_split_job() {
    let mut project = splitting(500);
    let trace = project.beside("trace");
    project.set("HIPDRV_VERIFY", "1").set("HIPDRV_TRACE", trace);
    let line = "-c k.hip -O3 -MD --offload-arch=gfx1030 --offload-arch=gfx1031 -o k.o";
    let said = project.write("k.hip", THREE_KERNELS).bare_hipdrv(line).ok().stderr;
    assert_contains(&said, &["kernels: 0 cached, 3 generated; verified: the same bytes", "its twin"]);
    let report = project.hipdrv(&format!("report {}", project.beside("trace").display())).ok().stdout;
    assert_contains(&report, &["OPTIMIZER", "Costliest kernels", "three(float*)"]);
}

#[test]
#[ignore = "needs clang 23"]
fn an_rdc_link_generates_only_the_kernel_that_changed() {
    let project = splitting(500);
    let uses = "#include \"prelude.h\"\nextern __device__ int calls; __device__ float helper(float);\n\
                static __global__ void own(float* p) { *p = helper(*p) + calls; }\n\
                __global__ void four(float* p) { *p = \"other\"[calls]; }\nvoid* address = (void*)own;\n";
    project.write("uses.hip", uses);
    for (source, counts) in [
        (THREE_KERNELS.to_owned(), "kernels: 0 cached, 5 generated"),
        (THREE_KERNELS.replace("+ 2", "+ 5"), "kernels: 4 cached, 1 generated"),
    ] {
        project
            .write("k.hip", source)
            .bare_hipdrv("-c -fPIC -fgpu-rdc -O3 --offload-arch=gfx906 uses.hip k.hip")
            .ok();
        let link = "-fgpu-rdc --hip-link -no-hip-rt -shared -O3 --offload-arch=gfx906 uses.o k.o -o all.so";
        let said = project.bare_hipdrv(link).env("HIPDRV_VERIFY", "1").ok().stderr;
        assert_contains(&said, &[&format!("{counts}; verified: the same bytes")]);
    }
}

/// Without the optimizer, clang keeps a use of `place` that its IR does not show, and lists it in the object.
#[test]
#[ignore = "needs clang 21"]
fn an_unoptimized_object_is_clangs_too() {
    let source = format!(
        "{THREE_KERNELS}struct Place {{ static __device__ int x() {{ return 1; }} }};\n\
         extern const __device__ __attribute__((weak)) Place place;\n\
         __global__ void four(int* p) {{ *p = place.x(); }}"
    );
    let said = same_as_clang(&splitting(500), &source, &for_gfx906("-O0 -fhip-emit-relocatable"));
    assert_contains(&said, &["generated whole: it is not optimized"]);
}
