//! Outputs appear whole or not at all, wherever they are sent.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

use super::running::Running;
use super::stage::{COMPILE, Stage, make_fifo, names_in};
use crate::support::{Project, Run, assert_contains, bundle_entries};

/// A line whose output is a bundle that hipdrv writes itself.
const BUNDLE: &str = "--offload-arch=gfx906 --cuda-device-only --gpu-bundle-output -c k.hip";

fn built(stage: &Stage) -> Vec<u8> {
    stage.hipdrv(&format!("{BUNDLE} -o ../expected")).ok();
    stage.read("../expected")
}

#[test]
fn an_output_that_cannot_be_written_is_named_with_the_cause() {
    let stage = Stage::new();
    fs::create_dir(stage.path("locked")).unwrap();
    fs::set_permissions(stage.path("locked"), Permissions::from_mode(0o555)).unwrap();
    symlink("loop", stage.path("loop")).unwrap();
    let long = "n".repeat(300);
    for (option, path, cause) in [
        ("-o", "absent/k.o", "No such file"),
        ("-o", "locked/k.o", "Permission denied"),
        ("-o", "k.hip/k.o", "Not a directory"),
        ("-o", "locked", "is a folder"),
        ("-MD -MF", "loop", "symbolic links"),
        ("-o", &long, "too long"),
        ("-o", "/dev/full", "No space left"),
        ("-MD -MF", "absent/k.d", "No such file"),
        ("-MD -MF", "locked", "is a folder"),
    ] {
        let messages = stage.unprivileged(&format!("{COMPILE} {option} {path}")).fails().stderr;
        assert_contains(&messages, &[path, cause]);
        assert!(!messages.contains(".hipdrv-"), "{messages}");
        stage.assert_leaves(&["locked", "loop"]);
    }
}

#[test]
fn a_writable_output_in_a_locked_folder_is_written() {
    let stage = Stage::new();
    let expected = built(&stage);
    stage.write("locked/out", "old");
    fs::set_permissions(stage.path("locked"), Permissions::from_mode(0o555)).unwrap();
    let outcome = stage.unprivileged(&format!("{BUNDLE} -o locked/out")).outcome();
    fs::set_permissions(stage.path("locked"), Permissions::from_mode(0o755)).unwrap();
    assert_eq!((outcome.code, stage.read("locked/out")), (Some(0), expected), "{outcome:?}");
}

#[test]
fn a_limit_on_file_size_is_an_error_and_leaves_nothing() {
    let stage = Stage::new();
    built(&stage);
    let messages = stage.shell(&format!("ulimit -f 4; exec \"$0\" {BUNDLE} -o out")).fails().stderr;
    assert_contains(&messages, &["out", "too large"]);
    stage.assert_leaves(&[]);
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_full_disk_fails_the_build_unless_only_the_cache_is_there() {
    let stage = Stage::with_cache();
    stage.write("k.hip", "// filler\n".repeat(10_000));
    stage.tool_does("ld.lld", r#"head -c 200000 /dev/urandom >"$out""#);
    fs::create_dir(stage.beside("small")).unwrap();
    for (variable, output, code) in [("", "../small/k", 1), ("TMPDIR", "k", 1), ("HIPDRV_CACHE_DIR", "k", 0)]
    {
        let setting = if variable.is_empty() { String::new() } else { format!("{variable}=../small") };
        let script = format!(
            "mount -t tmpfs -o size=64k,mode=700 none ../small || exit 9
             {setting} \"$0\" {BUNDLE} -o {output}; status=$?
             find ../small -name '*hipdrv*' -o -name 'partial*' -o -name k; exit $status"
        );
        let shell = stage.shell(&script);
        let outcome = stage.command("unshare", "-rm sh").args(shell.get_args()).exits(code);
        assert_eq!(
            (&*outcome.stdout, outcome.stderr.contains("No space left")),
            ("", code == 1),
            "{outcome:?}"
        );
        stage.assert_leaves(if code == 0 { &["k"] } else { &[] });
    }
}

#[test]
fn an_unusable_tmpdir_is_named() {
    let stage = Stage::new();
    built(&stage);
    for folder in ["absent", "k.hip"] {
        stage.write("k.o", "old");
        let messages = stage.hipdrv(COMPILE).env("TMPDIR", stage.path(folder)).fails().stderr;
        assert_contains(&messages, &[stage.path(folder).to_str().unwrap(), "help: ", "TMPDIR"]);
        stage.assert_leaves(&[]);
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn real_tools_leave_nothing_in_tmpdir() {
    let project = Project::new();
    for words in ["-###", "", "-fgpu-rdc"] {
        project.bare_hipdrv(COMPILE).args(words.split_whitespace()).ok();
        assert_eq!(names_in(&project.beside("tmp")), [""; 0], "{words}");
    }
}

#[test]
fn no_home_or_an_unusable_cache_costs_only_time() {
    let mut stage = Stage::with_cache();
    let expected = built(&stage);
    stage.unset("HIPDRV_CACHE_DIR").unset("HOME");
    for (variable, value) in [("HOME", ""), ("HOME", "k.hip"), ("HIPDRV_CACHE_DIR", "k.hip/cache"), ("X", "")]
    {
        stage.hipdrv(&format!("{BUNDLE} -o out")).env(variable, value).ok();
        assert_eq!(stage.read("out"), expected);
        stage.assert_leaves(&["out"]);
    }
}

#[test]
fn dev_null_is_written_into_and_never_replaced() {
    let stage = Stage::new();
    for words in [COMPILE, BUNDLE, "k.hip", "-MD -MF /dev/null -c k.hip"] {
        assert_eq!(stage.unprivileged(&format!("{words} -o /dev/null")).ok().stderr, "");
        stage.assert_leaves(&[]);
    }
}

#[test]
fn a_fifo_gets_the_output_and_stays() {
    let stage = Stage::new();
    let (expected, fifo) = (built(&stage), stage.path("fifo"));
    make_fifo(&fifo);
    let running = Running::start(&mut stage.hipdrv(&format!("{BUNDLE} -o fifo")));
    assert_eq!(stage.command("timeout", "120 cat fifo").ok().stdout_bytes, expected);
    running.succeeds();
    stage.clang_does("exit 1");
    stage.hipdrv(&format!("{BUNDLE} -o fifo")).fails();
    assert!(fs::metadata(fifo).unwrap().file_type().is_fifo());
}

#[test]
fn standard_output_works_by_every_name_as_a_pipe_and_as_a_file() {
    let stage = Stage::new();
    let expected = built(&stage);
    symlink("/dev/fd/1", stage.path("stdout")).unwrap();
    for name in ["-", "/dev/fd/1", "stdout", "/dev/stdout"] {
        assert_eq!(stage.hipdrv(&format!("{BUNDLE} -o {name}")).ok().stdout_bytes, expected, "{name}");
        stage.shell(&format!("echo first >log; \"$0\" {BUNDLE} -o {name} >>log")).ok();
        assert_eq!(stage.read("log"), [b"first\n", &expected[..]].concat(), "{name}");
    }
}

#[test]
fn a_symlink_is_replaced_wherever_it_leads() {
    let stage = Stage::new();
    let (expected, source) = (built(&stage), stage.read("k.hip"));
    stage.write("real/old", "old");
    for target in ["real/old", "real/new", "link", "k.hip"] {
        symlink(target, stage.path("link")).unwrap();
        stage.hipdrv(&format!("{BUNDLE} -o link")).ok();
        assert_eq!((stage.path("link").is_symlink(), stage.read("link")), (false, expected.clone()));
        fs::remove_file(stage.path("link")).unwrap();
    }
    assert_eq!(names_in(&stage.path("real")), ["old"]);
    assert_eq!((&*stage.text("real/old"), stage.read("k.hip")), ("old", source));
}

#[test]
fn a_failed_build_removes_no_file_behind_a_symlink() {
    let stage = Stage::new();
    stage.clang_does("exit 1");
    for words in ["-o link", "-o link -save-temps", "-o link -MD -MF absent/k.d", "-MD -MF link"] {
        stage.write("kept", "precious");
        let _ = symlink("kept", stage.path("link"));
        stage.hipdrv(&format!("{COMPILE} {words}")).fails();
        assert_eq!(stage.text("kept"), "precious", "{words}");
        assert_eq!(stage.path("link").exists(), !words.starts_with("-o"), "{words}");
    }
}

#[test]
fn an_output_that_is_an_input_is_refused() {
    let stage = Stage::new();
    stage.write("other.o", "object");
    symlink("k.hip", stage.path("soft")).unwrap();
    fs::hard_link(stage.path("k.hip"), stage.path("hard")).unwrap();
    let source = stage.read("k.hip");
    for words in [
        "-c -o k.hip",
        "-c -o ../project/k.hip",
        "-c -MD -MF soft",
        "soft -o soft",
        "-c -o hard",
        "-E -o k.hip",
        "-o k.hip",
        "-c -MD -MF k.hip",
        "-c -save-temps -o k.hip",
        "other.o -o other.o",
    ] {
        assert_contains(&stage.hipdrv(&format!("k.hip {words}")).fails().stderr, &["input", "help: "]);
        assert_eq!((stage.read("k.hip"), &*stage.text("other.o")), (source.clone(), "object"), "{words}");
    }
    assert!(stage.rocm.jobs().is_empty());
}

#[test]
fn two_sources_with_one_name_stay_apart() {
    let stage = Stage::new();
    stage.write("x/k.hip", "from x\n").write("y/k.hip", "from y\n");
    stage.clang_does(
        r#"[ $name = link ] || { compile; exit; }
           for word; do case $word in *.o) cat "$word";; esac; done >"$out""#,
    );
    stage.hipdrv("x/k.hip y/k.hip -o program").ok();
    assert_eq!(stage.text("program"), "host\nfrom x\nhost\nfrom y\n");
    assert_contains(&stage.hipdrv("-c x/k.hip y/k.hip").fails().stderr, &["'k.o'", "help: "]);
}

#[test]
fn two_hundred_builds_share_a_folder_and_a_cache() {
    let stage = Stage::with_cache();
    stage.tool_does("ld.lld", r#"for word; do case $word in *.o) cat "$word";; esac; done >"$out""#);
    for source in 0..20 {
        stage.write(format!("s{source}.hip"), format!("source {source}\n"));
    }
    // Ten builds race for each output and each cache entry.
    let start = |index| {
        let words = BUNDLE.replace("k.hip", &format!("s{0}.hip -o s{0}.out", index % 20));
        Running::start(&mut stage.hipdrv(&words))
    };
    for running in (0..200).map(start).collect::<Vec<_>>() {
        assert_eq!(running.succeeds(), "");
    }
    for source in 0..20 {
        let entries = bundle_entries(&stage.read(format!("s{source}.out")));
        assert_eq!(
            entries["hipv4-amdgcn-amd-amdhsa--gfx906"],
            format!("gfx906\nsource {source}\n").as_bytes()
        );
    }
    assert_eq!(stage.traces().len(), 40);
}

#[test]
fn a_failed_build_leaves_no_older_output() {
    for (tool, victim) in [("clang", "host"), ("clang", "gfx906"), ("ld.lld", "gfx900")] {
        let stage = Stage::new();
        stage.write("k.o", "old").write("program", "old");
        stage.tool_does(tool, &format!("compile; [ $name != {victim} ]"));
        stage.hipdrv(COMPILE).fails();
        stage.hipdrv("--offload-arch=gfx900,gfx906 k.hip -o program").fails();
        stage.assert_leaves(&[]);
    }
}

#[test]
fn modes_follow_the_umask_from_the_cache_too() {
    let stage = Stage::with_cache();
    stage.clang_does(r#"compile; [ $name != link ] || chmod +x "$out""#);
    for umask in [0o077, 0o022, 0o002] {
        let builds = format!("\"$0\" {COMPILE} -MD && \"$0\" {BUNDLE} -o bundle && \"$0\" k.hip -o program");
        stage.shell(&format!("umask {umask:o}; {builds}")).ok();
        for (file, mode) in [("k.o", 0o666), ("k.d", 0o666), ("bundle", 0o666), ("program", 0o777)] {
            let found = fs::metadata(stage.path(file)).unwrap().permissions().mode() & 0o777;
            assert_eq!(found, mode & !umask, "{file} under {umask:o}");
        }
    }
}

#[test]
fn a_folder_that_cannot_be_read_does_not_end_inspect() {
    let stage = Stage::new();
    stage.write("tree/closed/x", "").write("tree/open.txt", "text");
    let mut inspect = stage.unprivileged("inspect tree");
    fs::set_permissions(stage.path("tree/closed"), fs::Permissions::from_mode(0o000)).unwrap();
    let said = inspect.fails().stderr;
    assert_contains(&said, &["warning: cannot read the folder tree/closed", "tree holds no GPU code"]);
    fs::set_permissions(stage.path("tree/closed"), fs::Permissions::from_mode(0o700)).unwrap();
}
