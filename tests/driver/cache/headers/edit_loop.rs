//! What keeps header reuse going from edit to edit, and what it says of itself.

use super::*;

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_headers_warnings_are_said_again() {
    let header = "#warning mind this\n[[deprecated]] int old();\ninline int calls_old() { return old(); }";
    for (rest, options) in [("", "-Wl,-unused -fcolor-diagnostics"), ("int also() { return old(); }", "")] {
        let builds = project_with(header).built_again(&using_own(rest), options);
        assert_reused(&builds, "k.hip:1");
        assert_contains(
            &builds[0].messages,
            &["In file included from k.hip:1:", "mind this", "is deprecated"],
        );
    }
}

#[test]
#[ignore = "needs clang 21"]
fn reuse_goes_past_many_small_headers_and_says_where_it_ends() {
    let project = project_with("");
    let mut all = String::new();
    for number in 0..150 {
        project.write(format!("inc/h{number}.h"), format!("#pragma once\nint f{number}();\n"));
        all += &format!("#include <h{number}.h>\n");
    }
    let builds = project.write("inc/all.h", all).built_again("#include <all.h>\nint x;", "-Iinc -MMD");
    assert_reused(
        &builds,
        "k.hip:1; reuse ends there because code starts at k.hip:2; parsing the rest took ",
    );
}

#[test]
#[ignore = "needs clang 21"]
fn code_inside_a_conditional_is_named_as_the_end_of_reuse() {
    let source = using_own("#if 1\nint early;\n#endif\n#include <stddef.h>\nint late;");
    let builds = project_with("#include <stdarg.h>").built_again(&source, "");
    assert_reused(&builds, "k.hip:1; reuse ends there because code starts at k.hip:3;");
}

#[test]
#[ignore = "needs clang 21"]
fn a_compile_that_was_discarded_is_not_tried_on_the_next_edit() {
    let project = project_with("constexpr auto one = [](float x) { return x; };");
    let source = using_own(
        "constexpr auto two = [](float x) { return 2 * x; };\n__global__ void k(float* p) { *p = one(two(*p)); }",
    );
    let [on_gpu, _] = project.built_again(&source, "-std=c++17 -O0");
    assert_contains(&on_gpu.said, &["may get another number", "discarded"]);
    let next = project.write("k.hip", format!("{source}// edited")).as_clang(SIDES[0], "-std=c++17 -O0");
    assert_contains(&next.said, &["no header reuse: when it was last tried, it has a lambda"]);
    assert!(!next.said.contains("added jobs"), "{}", next.said);
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_full_disk_costs_one_precompile() {
    let declarations: String =
        (0..20_000).map(|number| format!("int function{number}(int, int);\n")).collect();
    let project = project_with(&declarations);
    project.write("k.hip", using_own(""));
    let script = format!(
        "mkdir ../cache && mount -t tmpfs -o size=2m,mode=700 none ../cache && for n in 1 2 3 4; do \
         echo \"int x$n;\" >>k.hip; \"$0\" {BARE} {LINE} --cuda-host-only; done"
    );
    let mut in_namespace = project.command("unshare", "--map-root-user --mount sh -ec");
    let said =
        in_namespace.arg(script).arg(assert_cmd::cargo_bin!("hipdrv")).env("HIPDRV_EXPLAIN", "1").ok().stderr;
    assert_eq!(said.matches("added jobs: precompile").count(), 1, "{said}");
    assert_contains(said.lines().last().unwrap(), &["disk has no room"]);
}

#[test]
#[ignore = "needs clang 21"]
fn an_assert_in_a_header_does_not_end_reuse_and_keeps_its_path() {
    let project = project_with("#include <assert.h>\ninline void check(int n) { assert(n > 0); }");
    assert_reused(&project.built_again(&using_own("int unchecked;"), ""), "k.hip:1");
    // Each build is compared with clang's.
    project.built_again(&using_own("void checked(int n) { check(n); }"), "");
}

/// With a precompiled header, the host registers the headers' variables in another order.
#[test]
#[ignore = "needs clang 15, 21, 23"]
fn device_variables_of_the_headers_do_not_end_reuse() {
    let header = "namespace inner { __device__ int* locks; }\n__device__ long buffer[64];";
    let project = project_with(header);
    let said = [1, 2].map(|value| {
        let source = using_own(&format!("__global__ void k() {{ buffer[0] = *inner::locks + {value}; }}"));
        let mut build = project.write("k.hip", source).bare_hipdrv(LINE);
        build.env("HIPDRV_EXPLAIN", "1").env("HIPDRV_VERIFY", "1").ok().stderr
    });
    assert_eq!(project.new_stats()["headers_reused"], 2, "{}", said[1]);
    assert!(!said[1].contains("none of the source's") && said[1].contains("verified"), "{}", said[1]);
}
