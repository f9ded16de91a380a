//! Compiles that the files which they read cannot prove, and options that once kept a job out of the cache.

use super::*;
use crate::support::{assert_contains, clang_major};

#[track_caller]
fn assert_hits(project: &Project, line: &str) {
    let build = project.checked(line);
    assert_eq!(
        (build.compile_hits(), &build.stats["bypassed"]),
        ([1, 1], &serde_json::json!({})),
        "{}",
        build.said
    );
}

#[track_caller]
fn assert_runs(project: &Project, line: &str) -> Build {
    let build = project.checked(line);
    assert_eq!(build.compile_hits(), [0, 0], "{}", build.said);
    build
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn a_computed_lookup_hits_until_a_file_comes_or_changes() {
    let project = Project::new();
    let head = "#define NAME \"v.h\"\n#if __has_include(NAME)\n#include NAME\n#else\n#define VALUE 1\n#endif";
    project.write("k.hip", source(head));
    for options in ["-MD", "-MMD"] {
        let line = format!("{LINE} {options}");
        let first = assert_runs(&project, &line);
        assert_eq!(first.count("misses"), if options == "-MD" { 3 } else { 2 }, "{}", first.said);
        let depfile = project.text("k.d");
        project.bare_hipdrv(&line).ok();
        assert_eq!((project.text("k.d"), &project.new_stats()["hits"]), (depfile, &3.into()));
    }
    let line = format!("{LINE} -MD");
    assert_runs(project.write("v.h", "#define VALUE 2"), &line);
    assert_hits(&project, &line);
    // The preprocessed text stays as it was, and the warning's column does not.
    for blanks in ["", "  "] {
        project.write("v.h", format!("#define VALUE 2\nint f() {{ {blanks}return 1 / 0; }}"));
        assert_contains(&assert_runs(&project, &line).said, &["v.h changed"]);
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn the_date_hits_on_the_same_day_and_the_time_does_not() {
    let mut project = Project::new();
    project.write("date.h", "#define VALUE (__DATE__[4] + __DATE__[5] * 256)");
    // A source that does not name the macro itself is first kept when it is compiled again.
    for (head, builds_to_keep) in [("#define VALUE (__DATE__[5] + 7)", 1), ("#include \"date.h\"", 2)] {
        project.write("k.hip", source(head)).hipdrv("cache clear").ok();
        project.set("SOURCE_DATE_EPOCH", "1700000000");
        (0..builds_to_keep).for_each(|_| drop(assert_runs(&project, LINE)));
        assert_hits(project.set("SOURCE_DATE_EPOCH", "1700000100"), LINE);
        let next_day = assert_runs(project.set("SOURCE_DATE_EPOCH", "1700090000"), LINE);
        assert_contains(&next_day.said, &["is preprocessed to another text"]);
    }
    project.write("k.hip", source("#define VALUE __TIME__[7]"));
    for second in ["1700000001", "1700000002"] {
        assert_runs(project.set("SOURCE_DATE_EPOCH", second), LINE);
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn an_embedded_file_and_a_prefixed_search_are_followed() {
    let project = Project::new();
    let embeds = source("constexpr unsigned char data[] = {\n#embed \"data\"\n};\n#define VALUE data[0]");
    let cases = [
        (embeds, "-w", "data", ["a", "b"]),
        (
            source("#include <v.h>"),
            "-iprefix ./ -iwithprefix one -iwithprefix two",
            "one/v.h",
            ["#define VALUE 1", "#define VALUE 2"],
        ),
    ];
    for (text, options, file, contents) in cases {
        let line = format!("{LINE} {options}");
        project.write("k.hip", text).write("two/v.h", "#define VALUE 3").write("data", "c");
        assert_runs(&project, &line);
        for content in contents {
            assert_runs(project.write(file, content), &line);
            assert_hits(&project, &line);
        }
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn options_that_name_no_unseen_file_are_cached() {
    let project = Project::new();
    project.write("k.hip", source("#define VALUE 1\nconst char* built = __DATE__;"));
    let resources = project.clang("-print-resource-dir").ok().stdout;
    let start = format!("{LINE} -Wno-builtin-macro-redefined '-D__DATE__=\"redacted\"'");
    for options in [
        &*format!("-resource-dir={}", resources.trim()),
        "-B/usr/bin",
        "-mllvm -regalloc-enable-advisor=default",
    ] {
        project.warm(&format!("{start} {options}"));
    }
    // A word might be a file's name.
    let build =
        project.write("default", "").checked(&format!("{start} -mllvm -regalloc-enable-advisor=default"));
    assert_contains(&build.said, &["not cached: ", "(-regalloc-enable-advisor=)"]);
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn reports_are_kept_with_their_result() {
    let project = Project::new();
    let mut cases =
        vec![("--coverage", "k.gcno"), ("-fstack-usage", "k.su"), ("--serialize-diagnostics k.dia", "k.dia")];
    // Under the new offload driver, the link writes a record too.
    cases.extend((clang_major() < 23).then_some(("-fsave-optimization-record", "k.opt.yaml")));
    for (options, report) in cases {
        let line = format!("{LINE} {options}");
        for value in [1, 2] {
            project.write(
                "k.hip",
                source(&format!("#warning mind this\n{}#define VALUE {value}", "\n".repeat(value))),
            );
            project.bare_hipdrv(&line).ok();
            project.new_stats();
            std::fs::remove_file(project.path(report)).unwrap();
            project.bare_hipdrv(&line).ok();
            let (kept, hits) = (project.read(report), project.new_stats()["hits"].clone());
            project.uncached(&line);
            assert!(hits == 3 && kept == project.read(report), "{options}: {hits} hits");
        }
    }
}
