//! Seeded random headers, made of the things that a precompiled header may get wrong.

use super::*;

/// A part of a header, and ways in which a source may use it. `@` stands for the part's number.
const PARTS: &[(&str, &[&str])] = &[
    ("__device__ int variable@ = @;", &["KERNEL(@, variable@)"]),
    (
        "static __constant__ int table@[2];\ninline void* upload@() { return table@; }",
        &["KERNEL(@, table@[1])\nvoid* use@() { return upload@(); }", "KERNEL(@, table@[0])"],
    ),
    ("static __device__ int unused@ = 5;", &["KERNEL(@, unused@)", "void* use@() { return &unused@; }"]),
    (
        "inline HD int both@(int x) { return x * 0x@1 + 3; }",
        &["KERNEL(@, both@(*p))", "int use@() { return both@(2); }"],
    ),
    (
        "int host@();\ninline HD int reaches@() { return host@(); }",
        &["KERNEL(@, reaches@())", "int use@() { return reaches@(); }", "int use@() { return 1; }"],
    ),
    (
        "constexpr auto twice@ = [](int x) { return 2 * x; };",
        &["KERNEL(@, twice@(*p))", "constexpr auto own@ = [](int x) { return x * x; };\nKERNEL(@, own@(*p))"],
    ),
    (
        "constexpr int checked@(int x) { if (x < 0) throw x; return x; }",
        &["KERNEL(@, checked@(*p))", "int use@(int x) { return checked@(x); }"],
    ),
    (
        "#define SAVED@ 1\n#pragma push_macro(\"SAVED@\")\n#undef SAVED@\n#define SAVED@ 2",
        &["#pragma pop_macro(\"SAVED@\")\nKERNEL(@, SAVED@)"],
    ),
    (
        "#pragma pack(push, 2)\nstruct Packed@ { char c; int i; };\n#pragma pack(pop)",
        &["KERNEL(@, sizeof(Packed@))"],
    ),
    ("#pragma pack(2)", &["struct Later@ { char c; int i; };\nKERNEL(@, sizeof(Later@))"]),
    ("#pragma clang fp contract(off)", &["KERNEL(@, *p * 0.3f + p[1])"]),
    ("#pragma clang diagnostic ignored \"-Wunused-variable\"", &["void use@() { int idle; }"]),
    ("enum { counted@ = __COUNTER__ };", &["KERNEL(@, counted@ + 10 * __COUNTER__)"]),
    ("#ifdef MODE\n#undef MODE\n#define MODE @\n#endif", &["KERNEL(@, MODE)"]),
    ("inline int line@() { return __LINE__ + sizeof __FILE__; }", &["int use@() { return line@(); }"]),
    ("[[deprecated]] inline HD int old@() { return 4; }", &["KERNEL(@, old@())"]),
    (
        "struct Tag@ {};\ntemplate <class T> HD int pick@(T) { return 1; }\ntemplate <class T> HD int call@(T t) { return pick@(t); }\n\
         inline HD int chosen@() { return call@(Tag@{}); }",
        &["HD int pick@(Tag@) { return 2; }\nKERNEL(@, chosen@())", "KERNEL(@, chosen@())"],
    ),
    (
        "template <class T> struct Trait@ { enum { size = 1 }; };\ntemplate <class T> HD int size@(T) { return Trait@<T>::size; }\n\
         inline HD int sized@() { return size@((char*)0); }",
        &[
            "template <class T> struct Trait@<T*> { enum { size = 2 }; };\nKERNEL(@, sized@())",
            "KERNEL(@, sized@() + size@(1))",
        ],
    ),
    (
        "template <class T> __global__ void generic@(T* p) { *p = @; }",
        &["template __global__ void generic@(float*);"],
    ),
    (
        "template <class T> HD T narrow@(T) { return 300; }",
        &["KERNEL(@, narrow@('a'))", "KERNEL(@, narrow@(1))"],
    ),
    ("static int idle@() { return 1; }", &["int use@() { return idle@(); }", ""]),
];
const MACROS: &str = "#define HD __host__ __device__\n#define KERNEL(n, value) __global__ void kernel##n(float* p) { *p = value; }\n";

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn random_headers_give_clangs_bytes_status_and_messages() {
    let mut rng = fastrand::Rng::with_seed(7);
    let (mut reused, mut refused, mut rejected) = (0, 0, 0);
    let mut pending: Vec<usize> = (0..2 * PARTS.len()).map(|at| at % PARTS.len()).collect();
    rng.shuffle(&mut pending);
    for chosen in pending.chunks(3) {
        let numbered = |text: &str, number: usize| text.replace('@', &number.to_string()) + "\n";
        let header: String =
            chosen.iter().enumerate().map(|(number, &part)| numbered(PARTS[part].0, number)).collect();
        let project = project_with(&format!("{MACROS}{header}"));
        let options = format!(
            "-DMODE=9 {}",
            rng.choice(["-Wall", "-Wall -Werror", "-O2 -MD", "-O3 -ffast-math"]).unwrap()
        );
        project.write("k.hip", using_own("")).bare_hipdrv(&format!("{LINE} -cuid=unit {options}")).outcome();
        let _ = ["k.o", "k.d"].map(|name| fs::remove_file(project.path(name)));
        project.new_stats();
        for round in 0..2 {
            let mut one_use =
                |(number, &part): (usize, &usize)| numbered(rng.choice(PARTS[part].1).unwrap(), number);
            let uses: String = chosen.iter().enumerate().map(&mut one_use).collect();
            project.write("k.hip", using_own(&format!("{uses}// {round}")));
            for build in SIDES.map(|side| project.as_clang(side, &options)) {
                reused += build.count("headers_reused");
                refused += 1 - build.count("headers_reused");
                rejected += u64::from(build.object.is_empty());
            }
        }
    }
    assert!(
        reused >= 15 && refused >= 5 && rejected >= 2,
        "{reused} reused, {refused} not, {rejected} rejected"
    );
}
