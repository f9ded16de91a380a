//! Each thing that clang's precompiled headers forget.

use super::*;

/// `reason` must be given on at least one side.
#[track_caller]
fn assert_refused(header: &str, source: &str, options: &str, reason: &str) -> [Build; 2] {
    let builds = project_with(header).built_again(&using_own(source), options);
    assert_contains(&format!("{}{}", builds[0].said, builds[1].said), &[reason]);
    builds
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_device_variable_that_only_the_host_writes_is_kept() {
    let header = "static __constant__ float table[4];\ninline void* upload() { return table; }";
    let source = "__global__ void reads(float* p) { *p = table[1]; }\nvoid* use() { return upload(); }";
    assert_refused(header, source, "", "changes what they define");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn state_that_a_header_leaves_open_stays_in_force() {
    let cases = [
        (
            "#pragma push_macro(\"VALUE\")\n#undef VALUE\n#define VALUE 7",
            "#pragma pop_macro(\"VALUE\")",
            "it may pop VALUE",
        ),
        (
            "#pragma push_macro(\"VALUE\")\n#undef VALUE\n#define POP _Pragma(\"pop_macro(\\\"VALUE\\\")\")",
            "POP",
            "leave VALUE pushed",
        ),
        ("enum { first = __COUNTER__ };", "int second = __COUNTER__;", "changes what they define"),
        ("#pragma clang section text=\"own_text\"", "", "would forget the pragma at"),
        ("#pragma weak later", "extern \"C\" void later() {}", "would forget the pragma at"),
        (
            "#pragma GCC visibility push(hidden)",
            "int hidden = 1;\n#pragma GCC visibility pop",
            "is left open",
        ),
        ("inline const char* base() { return __BASE_FILE__; }", "auto name = base();", "uses __BASE_FILE__"),
        (
            "#pragma clang diagnostic push\n#pragma clang diagnostic ignored \"-Wunused-variable\"",
            "#pragma clang diagnostic pop\nvoid f() { int idle; }",
            // Clang 23 keeps what was pushed. An older one cannot pop it, and the compile is run again.
            "unused variable 'idle'",
        ),
    ];
    for (header, source, reason) in cases {
        assert_refused(header, &format!("{source}\n{USES_VALUE}"), "-DVALUE=1 -Wall", reason);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn what_a_precompiled_header_keeps_does_not_stop_reuse() {
    let cases = [
        "#pragma push_macro(\"UNUSED\")",
        "#undef VALUE\n#define VALUE 2",
        "#pragma pack(push, 1)\nstruct Packed { char c; int i; };\n#pragma pack(pop)\n#undef VALUE\n#define VALUE sizeof(Packed)",
        "#pragma push_macro(\"VALUE\")\n#undef VALUE\n#pragma pop_macro(\"VALUE\")",
    ];
    for header in cases {
        assert_reused(&project_with(header).built_again(&using_own(USES_VALUE), "-DVALUE=1"), "k.hip:1");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_kernel_that_reaches_host_code_is_still_rejected() {
    let cases = [
        "void host_only();\ninline __host__ __device__ void both() { host_only(); }",
        "inline void host_only() {}\ninline __host__ __device__ void both() { host_only(); }",
        "constexpr int both(int x = 0) { return x ? throw x : 0; }",
        "void host_only();\ntemplate <class T> __host__ __device__ void inner(T) { host_only(); }\n\
         inline __host__ __device__ void both() { inner(1); }",
    ];
    for header in cases {
        let project = project_with(header);
        assert_reused(&project.built_again(&using_own(USES_VALUE), "-DVALUE=1")[..1], "k.hip:1");
        let build = project
            .write("k.hip", using_own("__global__ void k() { both(); }"))
            .as_clang(SIDES[0], "-DVALUE=1");
        assert_contains(&build.messages, &["error: "]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn lambdas_and_unnamed_types_keep_their_numbers() {
    let launch = "template <class A, class F> __global__ void run(int* p, F f) { *p = f(*p); }\nnamespace lib { struct Tag; }\n";
    for (open, close) in [("", ""), ("namespace lib {", "}"), ("namespace {", "}"), ("extern \"C++\" {", "}")]
    {
        let header = format!("{launch}{open} constexpr auto twice = [](int x) {{ return 2 * x; }}; {close}");
        let own = format!("{open} constexpr auto square = [](int x) {{ return x * x; }};\n");
        // In the first, only a kernel's name shows the lambda to the host.
        for body in
            ["return (void*)run<lib::Tag, decltype(square)>;", "return (void*)(long)(twice(n) + square(n));"]
        {
            let source = format!(
                "{own}void* use(int n) {{ {body} }} {close}\nvoid* keep(long n) {{ using namespace lib; return use(n); }}"
            );
            let builds = assert_refused(&header, &source, "-std=c++17", "may get another number");
            assert_eq!(builds[1].count("headers_reused"), 0);
        }
    }
    let header = "enum { first };\ntemplate <class T> __global__ void run(T) {}\ninline void mangled(decltype(first)) {}";
    assert_refused(
        header,
        "enum { second };\nvoid* use() { return (void*)run<decltype(second)>; }",
        "",
        "may get another number",
    );

    let header = "inline int local(int n) { return [](int x) { return 2 * x; }(n); }";
    let source =
        "constexpr auto square = [](int x) { return x * x; };\nint use(int n) { return square(local(n)); }";
    assert_reused(&project_with(header).built_again(&using_own(source), "-std=c++17"), "k.hip:1");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_host_registers_each_variable_that_a_header_uploads_to() {
    let cases = [
        ("inline __constant__ int table[4];", "table", ""),
        ("inline constexpr __constant__ int table[2] = {1, 2};", "table", ""),
        ("template <class T> inline __device__ T table[4];", "table<int>", ""),
        ("struct Pair { int a, b; };\ninline __device__ Pair pair;", "&pair.b", ""),
        ("static __device__ int table[4];", "table", "-fgpu-rdc"),
        ("namespace { __device__ int table[4]; }", "table", "-fgpu-rdc"),
    ];
    for (variable, address, options) in cases {
        // Only the host sees the upload, so no GPU's proof can tell of it.
        let header = format!(
            "{variable}\nvoid copy_to(const void*);\n#ifndef __HIP_DEVICE_COMPILE__\ninline void upload() {{ copy_to({address}); }}\n#endif"
        );
        let (project, options) = (project_with(&header), format!("-std=c++17 {options}"));
        let builds = ["", "\n"].map(|tail| {
            project
                .write("k.hip", using_own("void start() { upload(); }") + tail)
                .as_clang(SIDES[1], &options)
        });
        assert_eq!(builds[1].count("headers_built"), 1, "{}", builds[1].said);
    }
    let source = "static __constant__ int table[4];\nvoid* use() { return table; }";
    assert_reused(&project_with("").built_again(&using_own(source), ""), "k.hip:1");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn initializers_keep_their_order() {
    let source = "int next();\nint late = next();\nint used = copy;";
    for header in ["static int copy = late;", "inline int copy = late;"] {
        let header = format!("extern int late;\n{header}");
        assert_refused(&header, source, "-std=c++17", "may be initialized in another order");
    }
    let source = "int next();\nstatic int first = next();\nint second = first + next();";
    assert_reused(&project_with("").built_again(&using_own(source), ""), "k.hip:1");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_macro_that_only_a_pragma_uses_follows_the_line() {
    let fold = |count: &str| {
        format!(
            "inline __host__ __device__ int fold(int* p, int n) {{ int s = 0;\n#pragma unroll {count}\n\
             for (int i = 0; i < n; i++) s = s * 3 + p[i];\nreturn s; }}\n#define VALUE fold(p, *p)"
        )
    };
    let headers = [
        fold("COUNT"),
        fold("INDIRECT"),
        format!("#define JOIN(a, b) a##b\n{}", fold("JOIN(CO, UNT)")),
        "#pragma pack(push, COUNT)\nstruct S { char c; long l; };\n#pragma pack(pop)\n#define VALUE sizeof(S)".into(),
    ];
    for header in headers {
        let (project, mut objects) = (project_with(&header), Vec::new());
        for count in [2, 8] {
            let builds = [1, 2].map(|lines| {
                let source = using_own("__global__ void k(int* p) { *p = VALUE; }") + &"\n".repeat(lines);
                project
                    .write("k.hip", source)
                    .as_clang(SIDES[0], &format!("-w -O2 -DINDIRECT=COUNT -DCOUNT={count}"))
            });
            assert_reused(&builds[1..], "k.hip:1");
            objects.push(builds[1].object.clone());
        }
        assert!(objects[0] != objects[1], "{header}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn paths_in_the_code_are_spelt_as_clang_spells_them() {
    let cases = [
        ("template <class T> const char* at() { return __builtin_FILE(); }", "auto use = at<int>();"),
        (
            "template <class T> constexpr int at() { return __builtin_strlen(__builtin_FILE()); }",
            "int use = at<int>();",
        ),
        (
            "template <class T> const char* name(T) { return __PRETTY_FUNCTION__; }\ninline const char* at() { return name([] {}); }",
            "auto use = at();",
        ),
        ("inline const char* at() { return __FILE__; }", "auto use = at();"),
    ];
    for (index, (header, source)) in cases.into_iter().enumerate() {
        let project = project_with(header);
        let builds = project.built_again(&using_own(source), "-std=c++17");
        assert_eq!(builds[1].count("headers_reused"), u64::from(index == 3), "{}", builds[1].said);
        let folder = project.path("own.h").parent().unwrap().display().to_string();
        project.built_again(&using_own(source), &format!("-std=c++17 -ffile-prefix-map={folder}=/src"));
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_preamble_is_used_only_if_it_does_what_the_source_does() {
    let header = "#ifdef FAST\n#define VALUE 90\n#else\n#define VALUE sizeof(NAME)\n#endif";
    let cases = [
        ("#ifndef NAME\n#define NAME \"the \\\nname\"\n#endif\n", true),
        (
            "#ifndef __HIP__\n#error don't use g++ for src/*.hip\n#else\n#define FAST /* tuned */\n#endif\n",
            true,
        ),
        // These are copied wrongly: a comment's mark is split, and a strict standard has trigraphs.
        ("#define NAME 1\n#if 0\n/\\\n*\n#else\n#define FAST\n#endif\n#if 0\n*/\n#endif\n", false),
        ("#define NAME 1\n// Why??/\n#define FAST\n", false),
    ];
    for (start, is_copied_well) in cases {
        let builds =
            project_with(header).built_again(&format!("{start}{}", using_own(USES_VALUE)), "-std=c++14 -w");
        assert_eq!(builds[0].count("headers_reused"), u64::from(is_copied_well), "{}", builds[0].said);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_headers_own_warnings_show_in_every_build() {
    for (header, options, reason) in [
        ("#warning old", "-fno-show-source-location", "-fno-show-source-location"),
        ("inline void f() { int idle; }", "-Wall -Werror", "clang says"),
    ] {
        let builds = assert_refused(header, USES_VALUE, &format!("-DVALUE=1 {options}"), reason);
        assert!(builds.iter().all(|build| !build.messages.is_empty()));
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_headers_templates_find_what_the_source_adds() {
    let header = "#define HD __host__ __device__\nstruct Tag {};\ntemplate <class T> HD int pick(T) { return 1; }\n\
                  template <class T> HD int call(T t) { return pick(t); }\nHD inline int chosen() { return call(Tag{}); }\n\
                  #define VALUE chosen()";
    let project = project_with(header);
    let before = project.built_again(&using_own(USES_VALUE), "");
    project.write("later.h", "HD int pick(Tag) { return 2; }");
    for addition in
        ["HD int pick(Tag) { return 2; }", "int first;\n#define LATER \"later.h\"\n#include LATER"]
    {
        let after = project.built_again(&using_own(&format!("{addition}\n{USES_VALUE}")), "");
        assert!(before[0].object != after[0].object);
    }
    assert_reused(&before, "k.hip:1");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_header_with_no_guard_ends_the_preamble() {
    let project = project_with("#define VALUE 1");
    project.write("bare.h", "static int once = 1;\n");
    assert_reused(
        &project.built_again(&using_own(&format!("#include \"bare.h\"\n{USES_VALUE}")), ""),
        "k.hip:1",
    );
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_changed_touched_or_shadowed_header_is_seen() {
    let project = project_with("#include <v.h>");
    let (source, options) = (using_own(USES_VALUE), "-Iearly -isystem late");
    project.write("late/v.h", "#pragma once\n#define VALUE 1").write("early/other.h", "");
    assert_reused(&project.built_again(&source, options), "k.hip:1");
    let with_edit = |lines: usize| {
        project.write("k.hip", source.clone() + &"\n".repeat(lines)).as_clang(SIDES[0], options)
    };

    let touched = (project.write("late/v.h", "#pragma once\n#define VALUE 1"), with_edit(3)).1;
    assert_eq!((touched.count("headers_built"), touched.count("headers_reused")), (0, 1));

    let time = fs::metadata(project.path("late/v.h")).unwrap().modified().unwrap();
    project.write("late/v.h", "#pragma once\n#define VALUE 2");
    fs::File::open(project.path("late/v.h")).unwrap().set_modified(time).unwrap();
    let edited = with_edit(4);
    let shadowed = (project.write("early/v.h", "#pragma once\n#define VALUE 3"), with_edit(5)).1;
    assert!(touched.object != edited.object && edited.object != shadowed.object);
}
