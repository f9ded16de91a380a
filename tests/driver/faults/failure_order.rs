//! A failed command gives what clang's would, whichever job fails first.

use super::running::Running;
use super::stage::{COMPILE, Stage, assert_all_end};
use crate::support::{Project, Run, assert_same_messages, clang_major};

#[test]
fn a_later_job_ends_at_once_and_an_earlier_failure_is_the_one_reported() {
    let stage = Stage::new();
    stage.clang_does(
        r#"echo "k.hip:1:1: error: on $name" >&2
           case $name in gfx900) await go; exit 3;; gfx906) await host; exit 4;; host) hang;; esac"#,
    );
    let running = Running::start(&mut stage.hipdrv(COMPILE));
    assert_all_end(&stage.hanging(&["host"]));
    std::fs::write(stage.mark("go"), "").unwrap();
    let (status, messages) = running.finish();
    assert_eq!((status.code(), &*messages), (Some(3), "k.hip:1:1: error: on gfx900\n"));
    stage.assert_leaves(&[]);
}

#[test]
fn earlier_sources_are_finished_and_later_ones_leave_nothing() {
    let stage = Stage::new();
    stage.write("first.hip", "");
    stage.write("last.hip", "");
    stage.clang_does(
        r#"echo "$source:1:1: warning: w" >&2
           case $source in first.hip) await failed;; k.hip) await last; mark failed; exit 5;; esac
           compile; [ $source = first.hip ] || mark last"#,
    );
    let words = "--offload-arch=gfx906 --cuda-host-only -MD -c first.hip k.hip last.hip";
    let (status, messages) = Running::start(&mut stage.hipdrv(words)).finish();
    assert_eq!((status.code(), &*messages), (Some(5), "first.hip:1:1: warning: w\nk.hip:1:1: warning: w\n"));
    stage.assert_leaves(&["first.d", "first.hip", "first.o", "last.hip"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_failed_command_gives_clangs_status_messages_and_objects() {
    let project = Project::new();
    project.write("good.hip", "#warning good\n");
    project.write("plain.cpp", "#warning plain\n");
    project.write("bad.cpp", "#error bad\n");
    project.write("all.hip", "int unused(int x) { int y; return x; }\n");
    project.write(
        "sides.hip",
        "#ifdef __gfx900__\n#warning one\n#elif __gfx906__\n#error two\n#else\n#error three\n#endif\n",
    );
    let undefined = "__attribute__((device)) void f();\n__attribute__((device)) void (*p)() = f;\n";
    project.write("link.hip", format!("#ifdef __gfx900__\n{undefined}#else\n#error later\n#endif\n"));
    // Without carets there are no counts of warnings, which are compared as if the line had one source.
    let lines = [
        "-Wall -Werror all.hip",
        "-fno-caret-diagnostics good.hip sides.hip all.hip plain.cpp",
        "-fno-caret-diagnostics bad.cpp plain.cpp good.hip",
        "link.hip",
        "sides.hip",
    ];
    let drivers =
        if clang_major() >= 23 { &["--offload-new-driver", "--no-offload-new-driver"][..] } else { &[""] };
    let take_objects = || {
        ["good.o", "plain.o", "bad.o", "all.o", "sides.o", "link.o"]
            .map(|name| std::fs::remove_file(project.path(name)).is_ok())
    };
    for driver in drivers {
        for line in lines {
            let words =
                format!("{driver} -Qunused-arguments --offload-arch=gfx900 --offload-arch=gfx906 -c {line}");
            let (wanted, objects) = (project.bare_clang(words.trim()).fails(), take_objects());
            for (jobs, cache) in [("1", "off"), ("4", "off"), ("1", "on"), ("4", "on")] {
                let mut command = project.bare_hipdrv(words.trim());
                let got = command.env("HIPDRV_JOBS", jobs).env("HIPDRV_CACHE", cache).outcome();
                let context = format!("{words}, {jobs} jobs, cache {cache}");
                assert_same_messages(&got.stderr, &wanted.stderr, &context);
                assert_eq!((got.code, take_objects()), (wanted.code, objects), "{context}");
            }
        }
    }
}
