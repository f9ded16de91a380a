//! What the jobs print reaches the user whole, once, and in colour where that shows.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::process::Command;
use std::ptr::{null, null_mut};

use super::running::Running;
use super::stage::{COMPILE, Stage};
use crate::support::{Project, Run, assert_contains};

#[test]
fn messages_of_jobs_that_overlap_never_interleave() {
    let stage = Stage::new();
    stage.clang_does(
        r#"for line in 1 2 3; do
             printf 'k.hip:%s:1: warning: ' $line >&2
             mark $name$line; await gfx900$line gfx906$line host$line
             echo "about $name" >&2
           done; compile"#,
    );
    let messages = Running::start(&mut stage.hipdrv(COMPILE)).succeeds();
    for name in ["gfx900", "gfx906", "host"] {
        let whole = [1, 2, 3].map(|line| format!("k.hip:{line}:1: warning: about {name}\n")).concat();
        assert_contains(&messages, &[&whole]);
    }
}

#[test]
fn a_repeated_message_prints_once_and_names_its_sides() {
    let stage = Stage::new();
    stage.clang_does(
        r#"printf 'k.hip:1:1: warning: on every side\n  int x;\n  ^\nk.hip:9:1: note: its note\n' >&2
           [ $name = host ] || printf 'k.hip:2:1: warning: on the GPUs\n  int y;\n  ^\n' >&2
           echo "2 warnings generated when compiling for $name." >&2; compile"#,
    );
    let messages = stage.hipdrv(COMPILE).ok().stderr;
    for once in ["on every side\n  int x;\n  ^\nk.hip:9:1: note: its note\n", "on the GPUs\n  int y;\n"] {
        assert_eq!(messages.matches(once).count(), 1, "{messages}");
    }
    assert_contains(&messages, &["is from gfx900, gfx906, host\n", "is from gfx900, gfx906\n"]);
}

#[test]
fn messages_that_differ_only_in_a_note_both_print() {
    let stage = Stage::new();
    stage.clang_does(r#"printf 'k.hip:1:1: warning: same\nk.hip:2:1: note: from %s\n' $name >&2; compile"#);
    assert_contains(&stage.hipdrv(COMPILE).ok().stderr, &["from gfx900", "from gfx906", "from host"]);
}

#[test]
fn a_message_keeps_its_bytes_and_stdout_stays_apart() {
    let stage = Stage::new();
    stage.clang_does(r#"[ $name != gfx906 ] || { printf 'warning: \377\0\r\n' >&2; echo layout; }; compile"#);
    let output = stage.hipdrv(COMPILE).output().unwrap();
    assert_eq!(output.stdout, b"layout\n");
    assert!(output.stderr.starts_with(b"warning: \xff\0\r\n"), "{output:?}");
}

/// The command's messages when they go to a terminal.
fn on_terminal(mut command: Command) -> String {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: `openpty` fills in two new descriptors, which the files then own.
    let (mut ours, theirs) = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), null()), 0);
        (File::from_raw_fd(ours), File::from_raw_fd(theirs))
    };
    assert!(command.stderr(theirs).status().unwrap().success());
    // Other tests' children may hold the terminal open, so its end cannot be waited for.
    rustix::io::ioctl_fionbio(&ours, true).unwrap();
    let mut shown = Vec::new();
    let _ = ours.read_to_end(&mut shown);
    String::from_utf8(shown).unwrap()
}

/// Checks a project whose compile warns once on every side.
fn assert_colour_follows_the_terminal(compile: impl Fn(&str) -> Command) {
    for (terminal, option, coloured) in [
        ("xterm", "", true),
        ("dumb", "", false),
        ("xterm", "-fno-color-diagnostics", false),
        ("xterm", "-fdiagnostics-color=never", false),
    ] {
        let mut command = compile(option);
        command.env("TERM", terminal);
        let shown = on_terminal(command);
        assert_eq!((shown.contains("\x1b["), shown.matches("warning: ").count()), (coloured, 1), "{shown}");
    }
    assert!(!compile("").env("TERM", "xterm").ok().stderr.contains('\x1b'));
    assert!(compile("-fcolor-diagnostics").ok().stderr.contains('\x1b'));
}

#[test]
fn colour_is_asked_for_on_a_terminal() {
    let stage = Stage::new();
    stage.clang_does(
        r#"on=; for word; do case $word in -fcolor-diagnostics) on='\033[1m';; -fno-color*|*=never) on=;; esac; done
           printf "${on}k.hip:1:1: ${on}warning: ${on}w\n" >&2; compile"#,
    );
    assert_colour_follows_the_terminal(|option| stage.hipdrv(&format!("{COMPILE} {option}")));
}

#[test]
#[ignore = "needs clang 15, 21"]
fn clangs_colour_survives_on_a_terminal_and_in_the_cache() {
    let project = Project::new();
    project.write("k.hip", "#warning look here\n");
    assert_colour_follows_the_terminal(|option| project.bare_hipdrv(&format!("{COMPILE} {option}")));
}

#[test]
#[ignore = "needs clang 15, 21"]
fn clangs_repeated_warning_and_error_print_once() {
    let project = Project::new();
    project.write("w.h", "[[deprecated]] constexpr int old = 1;\nint a = old;\n");
    project.write("k.hip", "#include \"w.h\"\n#ifdef __gfx906__\n#warning only here\n#endif\n");
    let messages = project.bare_hipdrv(COMPILE).ok().stderr;
    for once in ["In file included from", "is deprecated", "explicitly marked", "warning: only here"] {
        assert_eq!(messages.matches(once).count(), 1, "{once}: {messages}");
    }
    assert_contains(&messages, &["is from gfx900, gfx906, host\n", "is from gfx906\n"]);
    project.write("k.hip", "int a = absent;\n");
    assert_eq!(project.bare_hipdrv(COMPILE).fails().stderr.matches("undeclared identifier").count(), 1);
}
