//! Tools that crash, flood, lie or are missing.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use super::running::{Running, wait_until};
use super::stage::{COMPILE, Stage, assert_all_end, names_in};
use crate::support::{Project, Run, assert_contains, clang_major};

#[test]
fn a_killed_child_is_reported_with_its_side_and_signal() {
    for (tool, victim, signal, parts) in [
        ("clang", "gfx906", "SEGV", &["gfx906 compile of k.hip", "SIGSEGV"][..]),
        ("clang", "host", "KILL", &["host compile of k.hip", "SIGKILL", "memory"]),
        ("ld.lld", "gfx900", "ABRT", &["gfx900 link", "SIGABRT"]),
    ] {
        let stage = Stage::new();
        stage.tool_does(tool, &format!("ulimit -c 0; compile; [ $name != {victim} ] || kill -{signal} $$"));
        let outcome = stage.hipdrv(COMPILE).outcome();
        assert!(outcome.code.is_some_and(|code| code != 0), "{outcome:?}");
        assert_contains(&outcome.stderr, parts);
        assert!(!stage.path("k.o").exists());
    }
}

#[test]
fn the_reported_command_repeats_the_crash() {
    for tool in ["clang", "ld.lld"] {
        let stage = Stage::new();
        let needs_its_files = r#"for word; do case $word in /*) [ -e "$word" ] || exit 9;; esac; done"#;
        let crash = format!("[ $name != gfx906 ] || {{ {needs_its_files}; mark crashed; kill -SEGV $$; }}");
        stage.tool_does(tool, &format!("ulimit -c 0; compile; {crash}"));
        let messages = stage.hipdrv(COMPILE).outcome().stderr;
        let command = messages.lines().find(|line| line.contains(&format!("/{tool}"))).expect(&messages);
        fs::remove_file(stage.mark("crashed")).unwrap();
        let again = stage.shell(command).outcome();
        assert!(stage.mark("crashed").exists(), "{messages}\n{again:?}");
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn clangs_crash_reproducer_survives() {
    let project = Project::new();
    project.write("crash.hip", "#ifdef __gfx906__\n#pragma clang __debug crash\n#endif\n");
    let words = "--offload-arch=gfx900 --offload-arch=gfx906 -c crash.hip";
    let run = |mut command: std::process::Command| command.env("LLVM_DISABLE_SYMBOLIZATION", "1").outcome();
    let ours = run(project.bare_hipdrv(words));
    assert_contains(&ours.stderr, &["gfx906 compile of crash.hip", "PLEASE ATTACH"]);
    let notes = ours.stderr.lines().filter_map(|line| line.split_once("diagnostic msg: /"));
    let kept: Vec<_> =
        notes.map(|(_, path)| fs::read(format!("/{path}")).unwrap().escape_ascii().to_string()).collect();
    assert!(kept.iter().any(|file| file.contains("-cc1") && file.contains("gfx906")), "{}", ours.stderr);
    // Clang 15 cannot preprocess a HIP source for its reproducer, called by hipdrv or not.
    assert!(clang_major() == 15 || kept.iter().any(|file| file.contains("__debug crash")));
    assert_eq!(ours.code, run(project.bare_clang(words)).code);
}

#[test]
fn a_flood_of_warnings_neither_blocks_nor_bloats() {
    const LINES: u64 = 2_000_000;
    let in_lines = format!("seq -f 'k.hip:%.0f:1: warning: one of very many warnings' {LINES}");
    for flood in [&in_lines, "head -c 100000000 /dev/zero | tr '\\0' x"] {
        let stage = Stage::new();
        stage.clang_does(&format!("[ $name != gfx906 ] || {flood} >&2; compile"));
        let log = fs::File::create(stage.beside("log")).unwrap();
        #[expect(clippy::zombie_processes, reason = "`wait4` reaps it, and gives its memory")]
        let child = stage.hipdrv(COMPILE).stderr(log).spawn().unwrap();
        let mut status = 0;
        // SAFETY: `rusage` is plain numbers, and `wait4` writes only to the two places given.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) };
        assert_eq!(status, 0);
        assert!(fs::metadata(stage.beside("log")).unwrap().len() >= 100_000_000);
        assert!(usage.ru_maxrss < 60 << 10, "{} KiB", usage.ru_maxrss);
    }
}

#[test]
fn a_closed_stdout_is_quiet() {
    let stage = Stage::new();
    stage.write("k.hip", "int x;\n".repeat(50_000));
    for words in ["-E k.hip", "--cuda-device-only -S k.hip -o -", "-c k.hip -o /dev/stdout", "cache stats"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let (status, messages) = Running::start(stage.hipdrv(words).stdout(writer)).finish();
        assert!(status.success() || status.signal() == Some(libc::SIGPIPE), "{words}: {status}: {messages}");
        assert_eq!(messages, "", "{words}");
        stage.assert_leaves(&[]);
    }
}

#[test]
fn a_slow_reader_of_a_non_blocking_pipe_misses_nothing() {
    let stage = Stage::new();
    stage.clang_does("seq 100000 >&2; seq 100000");
    let (mut reader, writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let mut command = stage.hipdrv("--cuda-host-only -fsyntax-only k.hip");
    let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    drop(command);
    wait_until("the pipe is full", || rustix::io::ioctl_fionread(&reader).unwrap() >= 4096);
    assert_eq!(std::io::read_to_string(&mut reader).unwrap().lines().count(), 200_000);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_closed_stderr_is_no_panic() {
    let stage = Stage::new();
    for (script, words) in
        [("echo warning: w >&2; compile", COMPILE), ("exit 1", COMPILE), ("", "-c absent.hip")]
    {
        stage.clang_does(script);
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = stage.hipdrv(words).stderr(writer).status().unwrap();
        assert!(matches!(status.code(), Some(0 | 1)) || status.signal() == Some(libc::SIGPIPE), "{status}");
        assert!(stage.traces().iter().all(|name| name == "k.o"));
    }
}

#[test]
fn a_tool_that_writes_nothing_or_cannot_start_is_named() {
    let stage = Stage::new();
    stage.tool_does("ld.lld", "true");
    assert_contains(&stage.hipdrv("--offload-arch=gfx906 -c k.hip").fails().stderr, &["gfx906"]);
    fs::write(stage.rocm.bin("ld.lld"), "#!/absent/interpreter\n").unwrap();
    assert_contains(&stage.hipdrv(COMPILE).fails().stderr, &["cannot run", "ld.lld"]);
    stage.assert_leaves(&[]);
}

#[test]
fn a_child_does_not_read_our_stdin() {
    let stage = Stage::new();
    stage.clang_does("cat >/dev/null; compile");
    Running::start(stage.hipdrv(COMPILE).stdin(Stdio::piped())).succeeds();
}

#[test]
fn what_a_stopped_child_started_ends_too() {
    let stage = Stage::new();
    stage.clang_does("[ $name = gfx900 ] || { trap '' TERM; hang; }; await gfx906 host; exit 1");
    assert_eq!(Running::start(&mut stage.hipdrv(COMPILE)).finish().0.code(), Some(1));
    assert_all_end(&stage.hanging(&["gfx906", "host"]));
    assert!(names_in(&stage.beside("tmp")).is_empty());
}
