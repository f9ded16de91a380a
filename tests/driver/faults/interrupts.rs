//! Signals leave no child, no temporary file, no lost token and no half-written output.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Instant;

use rustix::process::Signal;

use super::running::{Running, state_of, wait_until};
use super::stage::{COMPILE, Stage, assert_all_end, make_fifo, names_in};
use crate::support::{Project, Run, assert_contains, hipdrv};

const FATAL: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];
const COMPILES: [&str; 3] = ["gfx900", "gfx906", "host"];

#[test]
fn a_signal_ends_children_removes_files_returns_tokens_and_ends_hipdrv() {
    let mut stage = Stage::new();
    let mut jobserver = stage.serve_jobs(b"abcd");
    for (signal, script) in FATAL.into_iter().zip(["hang", "trap '' TERM; hang", "hang"]) {
        stage.clang_does(script);
        let running = Running::start(&mut stage.hipdrv(&format!("{COMPILE} -MD")));
        let children = stage.hanging(&COMPILES);
        assert!(jobserver.free_tokens().len() <= 2);
        running.signal_group(signal);
        let (status, messages) = running.finish();
        assert_eq!((status.signal(), &*messages), (Some(signal.as_raw()), ""));
        assert_eq!(jobserver.free_tokens(), b"abcd");
        stage.assert_leaves(&[]);
        assert_all_end(&children);
    }
}

#[test]
fn a_signal_during_the_host_link_leaves_no_program() {
    let stage = Stage::new();
    for signal in [Signal::INT, Signal::KILL] {
        stage.clang_does(r#"if [ $name = link ]; then hang; else compile; fi"#);
        let running = Running::start(&mut stage.hipdrv("k.hip -o program"));
        let children = stage.hanging(&["link"]);
        running.signal(signal);
        assert_eq!(running.finish().0.signal(), Some(signal.as_raw()));
        assert_all_end(&children);
        wait_until("nothing is left", || stage.traces().is_empty());
    }
}

#[test]
fn after_sigkill_no_child_runs_on_and_the_next_build_is_right() {
    let stage = Stage::new();
    stage.hipdrv(COMPILE).ok();
    let clean = stage.read("k.o");
    for kill in [Running::signal, Running::signal_group] {
        stage.clang_does("trap '' TERM; hang");
        let running = Running::start(&mut stage.hipdrv(COMPILE));
        let children = stage.hanging(&COMPILES);
        kill(&running, Signal::KILL);
        running.finish();
        assert!(!stage.path("k.o").exists() || stage.read("k.o") == clean);
        stage.clang_does("compile");
        stage.hipdrv(COMPILE).ok();
        assert_all_end(&children);
        wait_until("only the object is left", || stage.traces() == ["k.o"]);
        assert_eq!(stage.read("k.o"), clean);
    }
}

#[test]
fn a_signal_at_any_moment_leaves_the_whole_output_or_none() {
    let mut stage = Stage::new();
    let mut jobserver = stage.serve_jobs(b"ab");
    stage.hipdrv(COMPILE).ok();
    let start = Instant::now();
    stage.hipdrv(COMPILE).ok();
    let (duration, clean) = (start.elapsed(), stage.read("k.o"));
    let mut rng = fastrand::Rng::with_seed(1);
    for signal in [&FATAL[..], &[Signal::KILL]].concat().repeat(20) {
        let _ = std::fs::remove_file(stage.path("k.o"));
        let running = Running::start(&mut stage.hipdrv(COMPILE));
        std::thread::sleep(duration.mul_f64(rng.f64() * 1.2));
        running.signal_group(signal);
        let (status, messages) = running.finish();
        assert!(status.success() || status.signal() == Some(signal.as_raw()), "{status}: {messages}");
        if signal == Signal::KILL {
            wait_until("the watchdog has cleaned up", || stage.traces().iter().all(|name| name == "k.o"));
            // No process can give back what it held when it was killed.
            jobserver.refill(b"ab");
        }
        assert_eq!((&*messages, &jobserver.free_tokens()[..]), ("", &b"ab"[..]));
        if status.success() || !stage.traces().is_empty() {
            stage.assert_leaves(&["k.o"]);
            assert_eq!(stage.read("k.o"), clean);
        }
    }
}

#[test]
fn a_job_that_ends_during_the_clean_up_is_not_cached_without_its_messages() {
    let stage = Stage::with_cache();
    stage.clang_does(
        r#"compile; echo 'warning: kept' >&2
           [ -z "$INTERRUPTS" ] || { trap '' TERM; kill -TERM $PPID; rm "$(readlink /proc/$$/fd/2)"; sleep 0.05; }"#,
    );
    for round in 0..10 {
        let words = format!("--cuda-host-only -c k.hip -DROUND={round}");
        Running::start(stage.hipdrv(&words).env("INTERRUPTS", "1")).finish();
        assert_eq!(stage.hipdrv(&words).ok().stderr, "warning: kept\n");
    }
}

#[test]
fn a_signal_ends_a_wait_for_input_or_for_a_reader() {
    let stage = Stage::new();
    make_fifo(&stage.path("fifo"));
    for words in ["-x hip -c - -o k.o", "-c k.hip -o fifo"] {
        let running = Running::start(stage.hipdrv(words).stdin(Stdio::piped()));
        wait_until("the build starts", || !names_in(&stage.beside("tmp")).is_empty());
        wait_until("hipdrv waits", || state_of(running.child.id()) == Some('S'));
        running.signal(Signal::INT);
        assert_eq!(running.finish().0.signal(), Some(libc::SIGINT));
        stage.assert_leaves(&["fifo"]);
    }
}

#[test]
fn ctrl_z_stops_the_children_and_fg_resumes_them() {
    let stage = Stage::new();
    make_fifo(&stage.beside("gate"));
    let gate = std::fs::File::options().read(true).write(true).open(stage.beside("gate")).unwrap();
    stage.clang_does(r#"mark $name $$; read -r _ <"$MARKS/../gate"; compile"#);
    let running = Running::start(&mut stage.hipdrv(COMPILE));
    let processes = [stage.hanging(&COMPILES), vec![running.child.id()]].concat();
    let stopped = || processes.iter().filter(|&&process| state_of(process) == Some('T')).count();
    for _ in 0..2 {
        running.signal_group(Signal::TSTP);
        wait_until("all stop", || stopped() == processes.len());
        running.signal_group(Signal::CONT);
        wait_until("all go on", || stopped() == 0);
    }
    std::io::Write::write_all(&mut &gate, &[b'\n'; 8]).unwrap();
    running.succeeds();
    stage.assert_leaves(&["k.o"]);
}

/// A stop that hits a child between its fork and its exec must not leave hipdrv waiting for that child.
#[test]
fn a_build_ends_under_a_hail_of_ctrl_z_and_fg() {
    let stage = Stage::new();
    stage.clang_does("compile");
    for _ in 0..10 {
        let running = Running::start(&mut stage.hipdrv(COMPILE));
        for signal in [Signal::TSTP, Signal::CONT].repeat(100) {
            running.signal_group(signal);
            std::thread::sleep(std::time::Duration::from_micros(300));
        }
        // Hipdrv may act on the last stop only after the last SIGCONT.
        wait_until("the build ends", || {
            running.signal_group(Signal::CONT);
            state_of(running.child.id()).is_none()
        });
        running.succeeds();
    }
}

#[test]
fn killing_a_stopped_build_ends_its_children() {
    let stage = Stage::new();
    stage.clang_does("hang");
    let running = Running::start(&mut stage.hipdrv(COMPILE));
    let children = stage.hanging(&COMPILES);
    running.signal_group(Signal::TSTP);
    wait_until("hipdrv stops", || state_of(running.child.id()) == Some('T'));
    running.signal(Signal::KILL);
    assert_all_end(&children);
    wait_until("nothing is left", || stage.traces().is_empty());
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    let stage = Stage::new();
    stage.clang_does("mark $name $$; await go; compile");
    let mut nohup = stage.command("nohup", "");
    let running =
        Running::start(nohup.arg(hipdrv().get_program()).args(COMPILE.split(' ')).stdout(Stdio::null()));
    stage.hanging(&COMPILES);
    running.signal_group(Signal::HUP);
    std::fs::write(stage.mark("go"), "").unwrap();
    running.succeeds();
    stage.assert_leaves(&["k.o"]);
}

fn soak(options: &str) -> String {
    let project = Project::new();
    let mut soak = project.command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stress/soak"), options);
    soak.arg(hipdrv().get_program()).ok().stdout
}

#[test]
#[ignore = "needs clang 15"]
fn a_short_soak() {
    assert_contains(&soak("--builds 40"), &["40 builds equal to a clean one"]);
}

#[test]
#[ignore = "needs clang 21"]
fn a_short_soak_with_header_reuse() {
    let counts = soak("--builds 40 --header-reuse");
    assert_contains(&counts, &["40 builds equal to a clean one", "jobs reused headers"]);
}
