//! The figures of kernels, and the table of GPUs behind them.

use super::*;

/// Kernels that each press on one resource. A name's first letters say which.
const HUNGRY: &str = r#"
#define KERNEL(name, group, ...) \
  extern "C" __global__ __attribute__((amdgpu_flat_work_group_size(1, group) __VA_ARGS__)) void name(char* p)
#define VGPR(n) KERNEL(vgpr##n, 256) { asm volatile("" ::: "v" #n); }
#define SGPR(n) KERNEL(sgpr##n, 256) { asm volatile("" ::: "s" #n); }
#define LDS(name, n, group) \
  KERNEL(name##n, group) { __attribute__((shared)) volatile char b[n]; b[*p] = 1; *p = b[p[1]]; }
VGPR(23) VGPR(24) VGPR(64) VGPR(96) VGPR(128) VGPR(255)
SGPR(50) SGPR(70) SGPR(80) SGPR(85)
#if !defined(__gfx802__) && !defined(__gfx805__)
SGPR(99)
#endif
LDS(lds, 5120, 64) LDS(lds, 9000, 256) LDS(lds, 20000, 256) LDS(lds, 30000, 192)
LDS(blocks, 5121, 64) LDS(blocks, 6500, 64)
LDS(group, 100, 704) LDS(group, 3000, 96) LDS(group, 7000, 1024) LDS(group, 12000, 320)
KERNEL(capped, 256, , amdgpu_waves_per_eu(1, 3)) { *p = 1; }
KERNEL(vgpr_spills, 256, , amdgpu_num_vgpr(24)) {
  volatile int stack[9], *in = (volatile int*)p;
  int live[40];
  _Pragma("unroll") for (int i = 0; i < 40; ++i) live[i] = in[i];
  stack[*p] = 1;
  _Pragma("unroll") for (int i = 0; i < 40; ++i) in[i] = live[i];
}
#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx950__)
KERNEL(agpr99, 256) { asm volatile("" ::: "v29", "a99"); }
#endif
"#;

/// Each kernel's occupancy in clang's resource usage remarks.
fn occupancy_in_remarks(remarks: &str) -> BTreeMap<&str, u64> {
    let after = |label| remarks.split(label).skip(1).map(|rest| rest.split_whitespace().next().unwrap());
    after("Function Name: ")
        .zip(after("Occupancy [waves/SIMD]: ").map(|waves| waves.parse().unwrap()))
        .collect()
}

/// Whether the clang in use reckons this kernel's occupancy as clang 24 does.
fn is_comparable(kernel: &str, gpu: &str) -> bool {
    let is_one_of = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    let shares_sgprs = !gpu.starts_with("gfx1");
    let since = match kernel {
        _ if gpu.starts_with("gfx13") || kernel.starts_with("blocks") => 24,
        _ if is_one_of(gpu, &["gfx125", "gfx802", "gfx805"]) => 23,
        _ if shares_sgprs && is_one_of(kernel, &["sgpr", "vgpr_spills"]) => 23,
        _ if kernel.starts_with("group") => 21,
        _ if kernel.starts_with("lds") => 19,
        _ => 15,
    };
    clang_major() >= since
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn figures_equal_readelf_and_occupancy_equals_clang() {
    let (scratch, major) = (Scratch::new(), clang_major());
    // Each with the first clang that models it as today's does.
    let gpus = [
        (15, "gfx700"),
        (15, "gfx906"),
        (15, "gfx908"),
        (15, "gfx90a"),
        (15, "gfx1010"),
        (15, "gfx1030 -mcumode"),
        (15, "gfx1030 -mwavefrontsize64"),
        (19, "gfx1100"),
        (19, "gfx1201 -mwavefrontsize64"),
        (21, "gfx950"),
    ];
    let mut all = Vec::new();
    for (_, gpu) in gpus.into_iter().filter(|(since, _)| major >= *since) {
        let options =
            format!("--cuda-device-only -Rpass-analysis=kernel-resource-usage --offload-arch={gpu}");
        let remarks = scratch.compile(HUNGRY, "hungry", &options);
        let kernels = scratch.kernels_checked_by_readelf("hungry");
        let ours = kernels
            .iter()
            .map(|kernel| (kernel["name"].as_str().unwrap(), kernel["occupancy"].as_u64().unwrap()));
        let (mut ours, mut theirs) = (BTreeMap::from_iter(ours), occupancy_in_remarks(&remarks));
        ours.retain(|name, _| is_comparable(name, gpu));
        theirs.retain(|name, _| is_comparable(name, gpu));
        assert_eq!(ours, theirs, "{gpu}");
        all.extend(kernels);
    }
    for limit in ["vgprs", "sgprs", "lds", "reserved_vgprs"] {
        assert!(all.iter().any(|kernel| kernel["limited_by"] == limit), "no kernel is limited by {limit}");
    }
    for figure in ["agprs", "scratch", "vgpr_spills"] {
        assert!(all.iter().any(|kernel| kernel[figure] != 0), "no kernel has {figure}");
    }
}

#[test]
#[ignore = "needs clang 15"]
fn reads_a_library_that_debian_12_built() {
    let library = format!("/usr/lib/{}-linux-gnu/librocrand.so.1", std::env::consts::ARCH);
    assert!(Path::new(&library).exists(), "install librocrand1");
    let kernels = Scratch::new().kernels_checked_by_readelf(&format!("{library} --arch gfx90a,gfx1030"));
    assert!(kernels.len() >= 10);
    assert!(kernels.iter().all(|kernel| !kernel["name"].as_str().unwrap().starts_with("_Z")));
}

fn gpus_of_clang(scratch: &Scratch) -> Vec<String> {
    let words = "--target=amdgcn-amd-amdhsa -nogpulib --print-supported-cpus";
    let output = scratch.run(Command::new(llvm_tool("clang")), words, 0);
    let listed = text(&[output.stdout, output.stderr].concat());
    listed.lines().map(str::trim).filter(|name| name.starts_with("gfx")).map(str::to_owned).collect()
}

fn clang_takes(words: &str) -> bool {
    let words = format!("{words} -nogpulib -fsyntax-only -x c /dev/null");
    Command::new(llvm_tool("clang")).args(words.split(' ')).output().unwrap().status.success()
}

#[test]
#[ignore = "needs clang 21"]
fn the_table_has_every_gpu_of_current_rocm() {
    let (scratch, major) = (Scratch::new(), clang_major());
    let gpus = gpus_of_clang(&scratch);
    assert!(gpus.len() > 40);
    let mut faults = Vec::new();
    // These lack the flat addresses that HIP needs.
    for gpu in gpus.iter().filter(|gpu| !gpu.starts_with("gfx6")) {
        let options = "--cuda-device-only --no-gpu-bundle-output -S -Xclang -emit-obj";
        let options = format!("{options} -Rpass-analysis=kernel-resource-usage --offload-arch={gpu}");
        let remarks = scratch.compile(HUNGRY, "code", &options);
        let code = &scratch.json("inspect code")["code_objects"][0];
        if code["target"] != *gpu {
            faults.push(format!("{gpu} reads as {}", code["target"]));
        }
        let theirs = occupancy_in_remarks(&remarks);
        for kernel in items(&code["kernels"]) {
            let (name, ours) = (kernel["name"].as_str().unwrap(), &kernel["occupancy"]);
            if is_comparable(name, gpu) && *ours != theirs[name] {
                faults.push(format!("{gpu} {name}: {ours} waves, and clang says {}", theirs[name]));
            }
        }
        for feature in ["xnack", "sramecc"] {
            let ours =
                hipdrv().args(["inspect", "-", "--arch", &format!("{gpu}:{feature}+")]).output().unwrap();
            let ours = ours.status.code() != Some(2);
            let theirs = clang_takes(&format!("--target=amdgcn-amd-amdhsa -mcpu={gpu}:{feature}+"));
            // Clangs disagree on these, and we take what any of them takes.
            if ours != theirs && !(ours && ["gfx1250", "gfx1251"].contains(&&**gpu)) {
                faults.push(format!("{gpu}:{feature}+ is taken: {ours}, and by clang {major}: {theirs}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs clang 21"]
fn generic_targets_cover_most_gpus_and_from_clang_24_those_that_it_names() {
    let scratch = Scratch::new();
    let (generics, gpus): (Vec<_>, Vec<_>) =
        gpus_of_clang(&scratch).into_iter().partition(|gpu| gpu.ends_with("-generic"));
    scratch.write("code", b"BC\xc0\xde");
    scratch.hipdrv(&format!("bundle create -o a.o {}=code", generics.join("=code ")));
    let mut covered = 0;
    for gpu in gpus {
        let answer =
            hipdrv().arg("inspect").arg(scratch.path("a.o")).args(["--runs-on", &gpu]).output().unwrap();
        let answer = text(&answer.stdout);
        let ours = generics.iter().find(|generic| answer.contains(&format!("uses the code for {generic}")));
        covered += usize::from(ours.is_some());
        // Only from clang 24 does a triple say which GPUs a generic target stands for.
        if clang_major() >= 24 {
            let triple = |generic: &str| generic[3..].replace("-generic", "").replace('-', ".");
            let theirs = generics.iter().find(|generic| {
                clang_takes(&format!("--target=amdgpu{}-amd-amdhsa -mcpu={gpu}", triple(generic)))
            });
            assert_eq!(ours, theirs, "{gpu}");
        }
    }
    assert!(covered >= 29, "{covered}");
}

#[test]
fn a_gpu_that_the_table_lacks_is_looked_up_in_the_toolchain() {
    let scratch = Scratch::new();
    scratch.write("code", b"BC\xc0\xde");
    scratch.hipdrv("bundle create -o family gfx13-generic=code");
    scratch.hipdrv("bundle create -o other gfx906=code");
    let clang = r#"case "$*" in
  *--print-supported-cpus*) printf '\tgfx12-generic\n\tgfx13-generic\n\tgfx1319\n' >&2 ;;
  "--target=amdgpu13-amd-amdhsa -mcpu=gfx1319 "*) ;;
  *) exit 1 ;;
esac"#;
    for name in ["clang", "clang++"] {
        crate::support::write_script(&scratch.path("bin").join(name), clang);
    }
    let answer = |folder: &str, words, status| {
        let mut command = hipdrv();
        command.env("HIP_CLANG_PATH", scratch.path(folder));
        text(&scratch.run(command, words, status).stdout)
    };
    assert_contains(&answer("bin", "inspect family --runs-on gfx1319", 0), &["the code for gfx13-generic"]);
    assert_contains(&answer("bin", "inspect other --runs-on gfx1319", 3), &["help: rebuild with"]);
    assert_contains(&answer("absent", "inspect other --runs-on gfx1319", 3), &["did you mean gfx1310"]);
}
