//! Each thing that clang's precompiled headers forget.

use super::*;
use crate::support::clang_major;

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
            "pops a diagnostic pragma",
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
fn a_deferred_error_is_still_one() {
    let cases = [
        "void host_only();\ninline __host__ __device__ void both() { host_only(); }",
        "inline void host_only() {}\ninline __host__ __device__ void both() { if (false) host_only(); }",
        "constexpr int both(int x = 0) { return x ? throw x : 0; }",
        "void host_only();\ntemplate <class T> __host__ __device__ void inner(T) { host_only(); }\n\
         inline __host__ __device__ void both() { inner(1); }",
        "void host_only();\nstruct S { __host__ __device__ ~S() { host_only(); } };\n#define both() S s",
    ];
    // Clang 15 itself misses the destructor's.
    for header in &cases[..cases.len() - usize::from(clang_major() == 15)] {
        let project = project_with(header);
        assert_reused(&project.built_again(&using_own(USES_VALUE), "-DVALUE=1")[..1], "k.hip:1");
        let build = project
            .write("k.hip", using_own("__global__ void k() { both(); }"))
            .as_clang(SIDES[0], "-DVALUE=1");
        assert_contains(&build.messages, &["error: "]);
    }
    let project =
        project_with("__device__ void on_gpu();\ninline __host__ __device__ void both() { on_gpu(); }");
    project.built_again(&using_own(USES_VALUE), "-DVALUE=1");
    let build = project.write("k.hip", using_own("void f() { both(); }")).as_clang(SIDES[1], "-DVALUE=1");
    assert_contains(&build.messages, &["error: reference to __device__ function"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_headers_own_warnings_show_in_every_build() {
    for (header, options) in
        [("#warning old", "-fno-show-source-location"), ("inline void f() { int idle; }", "-Wall -Werror")]
    {
        let builds = assert_refused(header, USES_VALUE, &format!("-DVALUE=1 {options}"), "clang says");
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
fn a_header_with_no_guard_ends_the_prefix() {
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
