//! Header reuse with HIP's own headers, the C++ library and Thrust.

use super::*;
use crate::support::rocm_flags;

const SOURCE: &str = r#"#include <hip/hip_runtime.h>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>
static __constant__ float table[4];
template <class T> __global__ void scale(T* p) { p[threadIdx.x] = std::sqrt(p[0]) * table[1]; __syncthreads(); }
__global__ void count(int* p) { atomicAdd(p, blockIdx.x + 0x1234); }
struct Abstract { virtual void pure() = 0; virtual ~Abstract(); };
Abstract::~Abstract() {}
std::string run(std::vector<float> values, float* p) {
  (void)hipMemcpyToSymbol(HIP_SYMBOL(table), values.data(), sizeof table);
  scale<<<1, 64>>>(p);
  return std::to_string(values.size());
}
"#;

/// The second build of `source`, with `options` for its output `k.o`, and clang's result.
fn reused_and_clangs(project: &Project, source: &str, options: &str) -> [Vec<u8>; 2] {
    let line = format!("k.hip --offload-arch=gfx906 -std=c++17 -cuid=unit {} {options} -o k.o", rocm_flags());
    project.write("k.hip", format!("{source}// a")).hipdrv(&line).ok();
    let said =
        project.write("k.hip", format!("{source}// b")).hipdrv(&line).env("HIPDRV_EXPLAIN", "1").ok().stderr;
    assert!(said.contains("headers reused, up to k.hip") && !said.contains("no header reuse"), "{said}");
    let ours = project.read("k.o");
    assert_eq!(of_jobs(&said), project.clang(&line).ok().stderr);
    [ours, project.read("k.o")]
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn real_headers_give_clangs_bytes_and_verdicts() {
    let project = project_with("");
    for options in ["-c -O3 --cuda-device-only", "-c -O3 --cuda-host-only"] {
        let [ours, theirs] = reused_and_clangs(&project, SOURCE, options);
        assert!(ours == theirs, "{options}");
    }
    let line = format!(
        "k.hip --offload-arch=gfx906 -std=c++17 -cuid=unit {} -c -O3 --cuda-device-only",
        rocm_flags()
    );
    let kernel = "__global__ void k(int* p) { *p = std::string_view(\"abc\", 3).substr(1).size(); }";
    let said = project.write("k.hip", format!("{SOURCE}{kernel}")).hipdrv(&line).fails().stderr;
    assert_contains(&said, &["error: reference to __host__ function"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn under_debug_information_the_code_is_clangs() {
    let [ours, theirs] = reused_and_clangs(&project_with(""), SOURCE, "-c -O2 -g --cuda-device-only");
    let code = |bundle: &[u8], name: &str| {
        let entries = crate::support::bundle_entries(bundle);
        crate::support::section(entries.iter().find(|(id, _)| id.contains("gfx")).unwrap().1, name)
    };
    for name in [".text", ".rodata", ".note"] {
        assert!(code(&ours, name) == code(&theirs, name), "{name}");
    }
}

#[test]
#[ignore = "needs clang 21"]
fn thrust_gives_clangs_bytes() {
    let source = "#include <thrust/device_vector.h>\n#include <thrust/reduce.h>\n\
                  int sum(thrust::device_vector<int>& values) { return thrust::reduce(values.begin(), values.end()); }\n";
    let [ours, theirs] = reused_and_clangs(&project_with(""), source, "-c -O3 --cuda-device-only");
    assert!(ours == theirs);
}
