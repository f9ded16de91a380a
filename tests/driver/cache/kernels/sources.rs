//! Random sources with all that crosses from one function to another and still lets a module be split.

use std::fmt::Write as _;

use fastrand::Rng;

const HEAD: &str = r#"#include "prelude.h"
#define HELPER __device__ __attribute__((noinline))
struct Pair { float a, b[9]; };
__attribute__((constant)) float table[64] = {1, 2, 3};
__device__ int calls, start = 5, *counter = &start;
__attribute__((visibility("default"))) __device__ int exported = 2;
static __device__ const int small[8] = {3, 1, 4, 1, 5, 9, 2, 6};
static __device__ const short large[50] = {2, 7, 1, 8, 2, 8};
static __device__ const char* const words[3] = {"one", "two", "three"};
static __device__ int hidden[4];
template <int N> __device__ int numbered[4] = {N};
extern __attribute__((shared)) float sized_at_launch[];
"#;

/// Each may use `x`, `n` and `p`. A `#` stands for a number.
const ANYWHERE: [&str; 16] = [
    "x += table[n & 63];",
    "calls++;",
    "x += *counter + exported;",
    "x += small[n & 7];",
    "x += large[n + #];",
    "x += words[n][#];",
    "x += \"text #\"[n];",
    "x += hidden[n]++;",
    "x += numbered<# % 3>[n];",
    "for (int i = 0; i < n; i++) x = x * p[i] + #;",
    "for (int i = 0; i < n; i++) { for (int j = 0; j < 9; j++) x = x / p[i + j] + #; if (x > 9) break; }",
    "{ float a[40]; for (int i = 0; i < n; i++) a[i] = p[i]; x += a[#]; }",
    "__builtin_memcpy(p, p + 99, n); __builtin_memcpy(p + 7, p + n, n + #);",
    "asm volatile(\"s_nop 1\");",
    "if (x > #) __builtin_trap();",
    "__atomic_fetch_add(&calls, n, __ATOMIC_RELAXED);",
];
const IN_KERNELS: [&str; 3] = [
    "{ __attribute__((shared)) float s[# + 8], t[4]; s[n] = x; t[n] = 1; __builtin_amdgcn_s_barrier(); x += s[1] + t[2]; }",
    "x += sized_at_launch[n] + sized_at_launch[#];",
    "x += sized_at_launch[4]; sized_at_launch[n] = x; x *= sized_at_launch[4];",
];
const HELPER_KINDS: [&str; 5] = [
    "static HELPER",
    "HELPER",
    "inline HELPER",
    "static HELPER __attribute__((cold))",
    "static HELPER __attribute__((aligned(128)))",
];

pub struct Source {
    helpers: Vec<String>,
    kernels: Vec<String>,
}

fn body(rng: &mut Rng, helpers: usize, is_kernel: bool) -> String {
    let mut body = String::new();
    for _ in 0..rng.usize(1..5) {
        let statement = match rng.u8(..10) {
            0..3 if helpers > 0 => format!("if (n > #) x += h{}(x, n, p);", rng.usize(..helpers)),
            // A call that is given the address of a local variable is no tail call.
            3 if helpers > 0 => {
                format!("{{ Pair own = {{x}}; x = h{}(x, n, own.b); }}", rng.usize(..helpers))
            }
            4 | 5 if is_kernel => rng.choice(IN_KERNELS).unwrap().into(),
            _ => rng.choice(ANYWHERE).unwrap().to_owned(),
        };
        writeln!(body, "  {}", statement.replace('#', &rng.u8(..30).to_string())).unwrap();
    }
    body
}

impl Source {
    pub fn new(rng: &mut Rng) -> Self {
        let helper = |nth| {
            let (kind, body) = (rng.choice(HELPER_KINDS).unwrap(), body(rng, nth, false));
            format!("{kind} float h{nth}(float x, int n, float* p) {{\n{body}  return x;\n}}\n")
        };
        let mut source = Self { helpers: (0..4).map(helper).collect(), kernels: Vec::new() };
        source.kernels = (0..rng.usize(3..7)).map(|nth| source.kernel(rng, nth)).collect();
        source
    }

    fn kernel(&self, rng: &mut Rng, nth: usize) -> String {
        let head = format!("__global__ void k{nth}(float* p, int n)");
        let code = format!("{{\n  float x = *p;\n{}  *p = x;\n}}\n", body(rng, self.helpers.len(), true));
        match rng.u8(..3) {
            0 => format!("template <int> {head} {code}template __global__ void k{nth}<1>(float*, int);\n"),
            1 => format!("__attribute__((amdgpu_flat_work_group_size(1, 64))) {head} {code}"),
            _ => format!("{head} {code}"),
        }
    }

    /// Gives one kernel another body.
    pub fn edit(&mut self, rng: &mut Rng) {
        let nth = rng.usize(..self.kernels.len());
        self.kernels[nth] = self.kernel(rng, nth);
    }

    pub fn text(&self) -> String {
        [HEAD, &self.helpers.concat(), &self.kernels.concat()].concat()
    }
}
