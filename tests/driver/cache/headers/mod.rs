//! Header reuse. Each build is held against clang's: its bytes, its status and its messages.

mod edit_loop;
mod hazards;
mod random;
mod real;
mod sharing;

use std::fs;

use super::*;
use crate::support::{PRELUDE, assert_contains};

const SIDES: [&str; 2] = ["--cuda-device-only", "--cuda-host-only"];

/// A project whose `own.h` is `PRELUDE` and then `header`.
fn project_with(header: &str) -> Project {
    let mut project = Project::new();
    project.set("HIPDRV_PCH", "on").write("own.h", format!("{PRELUDE}{header}\n"));
    project
}

fn using_own(rest: &str) -> String {
    format!("#include \"own.h\"\n{rest}\n")
}

/// The words of a depfile's rule, in an order that does not depend on where the prefix ends.
fn sorted_words(text: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(text);
    let mut words: Vec<String> =
        text.split_whitespace().filter(|word| *word != "\\").map(String::from).collect();
    words.sort();
    words
}

impl Project {
    /// Builds one side of `k.hip` with hipdrv and with clang. For one side they print the very same.
    #[track_caller]
    fn as_clang(&self, side: &str, options: &str) -> Build {
        let line = format!("{BARE} {LINE} -cuid=unit {side} {options}");
        let take =
            |name: &str| (fs::read(self.path(name)).unwrap_or_default(), fs::remove_file(self.path(name))).0;
        let theirs = self.clang(&line).outcome();
        let (wanted, listed) = (take("k.o"), take("k.d"));
        let ours = self.hipdrv(&line).env("HIPDRV_EXPLAIN", "1").outcome();
        let (said, object) = (ours.stderr, take("k.o"));
        let messages: String =
            of_jobs(&said).split_inclusive('\n').filter(|line| !line.starts_with("  help: ")).collect();
        let context = format!("{line}\n{said}\n{}\n{}", self.text("own.h"), self.text("k.hip"));
        assert_eq!((ours.code, &messages), (theirs.code, &theirs.stderr), "{context}");
        assert!(object == wanted, "the bytes differ: {context}");
        // Clang writes no depfile for a GPU alone.
        let own_listed = take("k.d");
        assert!(
            side == SIDES[0] || object.is_empty() || sorted_words(&own_listed) == sorted_words(&listed),
            "{own_listed:?} {context}"
        );
        Build { stats: self.new_stats(), said, messages, object }
    }

    /// Builds each side twice with an edit between, since headers are precompiled when they come again.
    #[track_caller]
    fn built_again(&self, source: &str, options: &str) -> [Build; 2] {
        SIDES.map(|side| {
            self.write("k.hip", format!("{source}\n"))
                .bare_hipdrv(&format!("{LINE} -cuid=unit {side} {options}"))
                .outcome();
            let _ = ["k.o", "k.d"].map(|name| fs::remove_file(self.path(name)));
            self.new_stats();
            self.write("k.hip", format!("{source}\n\n")).as_clang(side, options)
        })
    }
}

#[track_caller]
fn assert_reused(builds: &[Build], end: &str) {
    for build in builds {
        assert_contains(&build.said, &[&format!("headers reused, up to {end}")]);
        assert_eq!(build.count("headers_reused"), 1);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_projects_own_header_is_reused_under_the_options_that_builds_have() {
    let header = "template <class T> __device__ T twice(T x) { return FACTOR * x; }\n#define VALUE 0x1234";
    let source = using_own(&format!("__global__ void other(float* p) {{ *p = twice(*p); }}\n{USES_VALUE}"));
    let sysroot = "-DFACTOR=2 --sysroot=root -include rooted.h";
    let cases = [
        ("", "-DFACTOR=2 -MD", "k.hip:1"),
        ("#define FACTOR 3\n", "-MMD -Wall -Werror", "k.hip:2"),
        ("", "-include forced.h -O0", "k.hip:1"),
        ("", sysroot, "k.hip:1"),
        ("\u{feff}// a comment\r\n\r\n", "-DFACTOR=2 -Wp,-D_FORTIFY_SOURCE=3", "k.hip:3"),
    ];
    for (start, options, end) in cases {
        let project = project_with(header);
        project
            .write("forced.h", "#pragma once\n#define FACTOR 4\n")
            .write("root/usr/include/rooted.h", "#pragma once\n");
        assert_reused(&project.built_again(&format!("{start}{source}"), options), end);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn messages_and_depfiles_name_the_headers_as_clang_does() {
    for options in ["-MD -Isub", "-MMD -I./sub/", "-MMD -isystem sub"] {
        let project = project_with("#include <warns.h>");
        project.write(
            "sub/warns.h",
            "#pragma once\ntemplate <class T> __host__ __device__ T narrow(T) { return 300; }\n",
        );
        let builds =
            project.built_again(&using_own("__host__ __device__ char f() { return narrow('a'); }"), options);
        assert_reused(&builds, "k.hip:1");
        assert_eq!(builds[0].messages.contains("warns.h:2"), !options.contains("isystem"));
    }
}

#[test]
#[ignore = "needs clang 21"]
fn a_job_that_fails_with_them_runs_again() {
    let mut project = project_with("#define VALUE 1");
    project.wrap("clang++", "case \"$*\" in *-include-pch*k.hip*) exit 1;; *) exec $real \"$@\";; esac");
    for build in project.built_again(&using_own(USES_VALUE), "") {
        assert_contains(&build.said, &["it failed with them"]);
        assert!(!build.object.is_empty());
    }
}

#[test]
#[ignore = "needs clang 21"]
fn it_is_off_where_it_must_be() {
    let cases = [
        ("HIPDRV_PCH", "", "", "k.hip: "),
        ("SOURCE_DATE_EPOCH", "1", "", "SOURCE_DATE_EPOCH"),
        ("HIPDRV_PCH", "on", "-Wsystem-headers", "-Wsystem-headers is given"),
        ("HIPDRV_PCH", "on", "-Wunused-macros", "unused macros"),
    ];
    for (variable, value, options, reason) in cases {
        let mut project = project_with("#define VALUE 1");
        for build in project.set(variable, value).built_again(&using_own(USES_VALUE), options) {
            assert_eq!(build.count("headers_reused"), 0, "{variable} {options}");
            assert_contains(&build.said, &[reason]);
        }
    }
    let mut project = project_with("#define VALUE 1");
    assert_reused(&project.built_again(&using_own(USES_VALUE), ""), "k.hip:1");
    let build = project.set("HIPDRV_PCH", "off").as_clang(SIDES[1], "");
    assert_eq!(build.count("hits"), 0, "such results serve only where reuse is on");
}

#[test]
#[ignore = "needs clang 21"]
fn verification_catches_a_precompiled_header_that_is_wrong() {
    let mut project = project_with("#ifndef VALUE\n#define VALUE 1\n#endif");
    project.wrap(
        "clang++",
        "case \"$*\" in *-emit-pch*) exec $real \"$@\" -DVALUE=2;; *) exec $real \"$@\";; esac",
    );
    project.write("k.hip", using_own(USES_VALUE)).bare_hipdrv(LINE).ok();
    project.write("k.hip", using_own(USES_VALUE) + "\n");
    let said = project.bare_hipdrv(LINE).env("HIPDRV_VERIFY", "1").fails().stderr;
    assert_contains(&said, &["differs in its code from a plain one, after header reuse"]);
}
