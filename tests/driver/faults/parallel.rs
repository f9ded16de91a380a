//! How many jobs run at once, and what the first failure does to the rest.

use std::io::Write;

use super::running::Running;
use super::stage::{COMPILE, Stage, assert_all_end};
use crate::support::{Run, hipdrv};

const SIX_COMPILES: &str = "--offload-arch=gfx803,gfx900,gfx906,gfx90a,gfx1010 -c k.hip";

/// Makes each compile wait until `width` have started, and note how many run beside it.
fn expect_width(stage: &Stage, width: usize) {
    stage.clang_does(&format!(
        r#": >"$MARKS/running-$$"; : >"$MARKS/started-$$"
           until [ "$(ls "$MARKS" | grep -c started)" -ge {width} ]; do sleep 0.02; done
           sleep 0.05; ls "$MARKS" | grep -c running >>"$MARKS/widths"; rm "$MARKS/running-$$"; compile"#
    ));
}

/// A build that ends has reached the width that was expected; this shows that it never passed it.
fn widest(stage: &Stage) -> usize {
    let widths = std::fs::read_to_string(stage.mark("widths")).unwrap();
    widths.lines().map(|width| width.parse().unwrap()).max().unwrap()
}

#[test]
fn jobs_run_side_by_side_up_to_the_limit() {
    let stage = Stage::new();
    for (option, variable, width) in [
        ("-parallel-jobs=1", "8", 1),
        ("-parallel-jobs=3", "1", 3),
        ("--offload-jobs=2", "8", 2),
        ("", "2", 2),
        ("", "6", 6),
    ] {
        expect_width(&stage, width);
        Running::start(stage.hipdrv(&format!("{SIX_COMPILES} {option}")).env("HIPDRV_JOBS", variable))
            .succeeds();
        assert!(widest(&stage) <= width, "{option} {variable}");
    }
}

#[test]
fn the_jobserver_sets_the_limit_and_gets_its_own_tokens_back() {
    for tokens in [&b""[..], b"xy"] {
        let mut stage = Stage::new();
        let mut jobserver = stage.serve_jobs(tokens);
        expect_width(&stage, tokens.len() + 1);
        Running::start(&mut stage.hipdrv(SIX_COMPILES)).succeeds();
        assert!(widest(&stage) <= tokens.len() + 1);
        assert_eq!(jobserver.free_tokens(), tokens);
    }
}

#[test]
fn a_token_that_comes_late_is_used() {
    let mut stage = Stage::new();
    let mut jobserver = stage.serve_jobs(b"");
    stage.clang_does(
        r#"if mkdir "$MARKS/../one" 2>/dev/null; then mark first $$; await more; fi; mark more; compile"#,
    );
    let running = Running::start(&mut stage.hipdrv(COMPILE));
    stage.hanging(&["first"]);
    jobserver.0.write_all(b"z").unwrap();
    running.succeeds();
    assert_eq!(jobserver.free_tokens(), b"z");
}

#[test]
#[ignore = "needs make"]
fn real_make_shares_its_slots_and_misses_no_token() {
    let mut stage = Stage::new();
    stage.unset("HIPDRV_JOBS").set("DRIVER", hipdrv().get_program());
    stage.write("Makefile", format!("all:\n\t+\"$$DRIVER\" {SIX_COMPILES}\n"));
    expect_width(&stage, 3);
    assert_eq!(Running::start(&mut stage.command("make", "-s -j3")).succeeds(), "");
    assert!(widest(&stage) <= 3);
}

#[test]
fn a_jobserver_that_is_gone_or_no_pipe_is_left_alone() {
    let mut stage = Stage::new();
    stage.unset("HIPDRV_JOBS").write("plain", "abc");
    for auth in ["3,4", "8,9", "-2,-2", "fifo:absent", "fifo:plain", "nonsense"] {
        let mut command = stage.shell(&format!("exec \"$0\" {COMPILE} 8<plain 9>>plain"));
        let messages =
            Running::start(command.env("MAKEFLAGS", format!("-j4 --jobserver-auth={auth}"))).succeeds();
        assert_eq!((&*messages, &*stage.text("plain")), ("", "abc"), "{auth}");
    }
}

#[test]
fn a_failure_stops_the_later_jobs_and_gives_the_status() {
    let mut stage = Stage::new();
    let mut jobserver = stage.serve_jobs(b"ab");
    for code in [1, 70] {
        stage.clang_does(&format!(
            "[ $name = gfx900 ] || hang; await gfx906 host; echo 'k.hip:1:1: error: bad' >&2; exit {code}"
        ));
        let (status, messages) = Running::start(&mut stage.hipdrv(COMPILE)).finish();
        assert_eq!(status.code(), Some(code));
        assert!(messages.contains("error: bad") && !messages.contains("SIG"), "{messages}");
        assert_all_end(&stage.hanging(&["gfx906", "host"]));
        assert_eq!(jobserver.free_tokens(), b"ab");
        stage.assert_leaves(&[]);
    }
}

#[test]
fn no_job_starts_after_a_failure() {
    let stage = Stage::new();
    stage.clang_does("exit 1");
    stage.hipdrv(&format!("{SIX_COMPILES} -parallel-jobs=1")).fails();
    assert_eq!(stage.rocm.jobs().len(), 1);
}
