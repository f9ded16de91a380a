//! Awkward names, response files as editors save them, and very long lines.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use super::stage::{COMPILE, Stage};
use crate::support::{KERNEL, Project, Run, assert_contains};

const NAMES: [&[u8]; 6] = [b"a b'c\"d`id`$HOME#e", b"-a:b,c=d;*", b"@a", b"a\nb", b"a\\b", b"\xff\xfe"];

fn named(stem: &[u8], end: &str) -> OsString {
    OsStr::from_bytes(&[stem, end.as_bytes()].concat()).to_owned()
}

/// Compiles `STEM.hip` to `STEM.o` and `STEM.d`.
fn with_names(mut command: Command, stem: &[u8]) -> Command {
    let source = named(&[if stem.starts_with(b"-") { &b"./"[..] } else { b"" }, stem].concat(), ".hip");
    command.args(["--offload-arch=gfx906", "-MD", "-c"]).arg(source).arg("-o").arg(named(stem, ".o"));
    command
}

#[test]
fn awkward_names_survive_the_build_the_printed_plan_and_json() {
    for stem in NAMES {
        let mut stage = Stage::new();
        let scratch = stage.beside("tmp").join(named(stem, ""));
        std::fs::create_dir(&scratch).unwrap();
        stage.set("TMPDIR", &scratch).write(named(stem, ".hip"), "source\n");
        let line = |words| {
            with_names(stage.hipdrv(&format!("--cuda-device-only --gpu-bundle-output {words}")), stem)
        };
        stage.clang_does(r#"compile; [ -z "$depfile" ] || echo "job: prelude.h" >"$depfile""#);
        line("").ok();
        let outputs = || [".o", ".d"].map(|end| stage.read(named(stem, end)));
        let direct = outputs();
        [".o", ".d"].iter().for_each(|end| std::fs::remove_file(stage.path(named(stem, end))).unwrap());
        stage.write("plan.sh", line("'-###'").output().unwrap().stderr);
        stage.command("sh", "-e plan.sh").ok();
        assert_eq!(outputs(), direct, "{stem:?}");
        assert_eq!(std::fs::read_dir(scratch).unwrap().count(), 0);

        let printed = line("'-###' --hipdrv-print=json").ok();
        let json: serde_json::Value = serde_json::from_str(&(printed.stdout + &printed.stderr)).unwrap();
        assert!(holds(&json, &[stem, b".hip"].concat()), "{json}");
    }
}

/// Whether some word ends in `name`. One that is not UTF-8 is a list of its bytes.
fn holds(json: &serde_json::Value, name: &[u8]) -> bool {
    use serde_json::Value::{Array, Object, String};
    match json {
        String(text) => text.as_bytes().ends_with(name),
        Array(items) => {
            let bytes = serde_json::from_value::<Vec<u8>>(json.clone());
            bytes.is_ok_and(|bytes| bytes.ends_with(name)) || items.iter().any(|item| holds(item, name))
        }
        Object(fields) => fields.values().any(|field| holds(field, name)),
        _ => false,
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn awkward_names_give_clangs_code_and_depfile_and_are_never_stale() {
    let project = Project::new();
    // The new offload driver cannot compile a source with a comma in its name, though hipdrv can.
    for stem in NAMES.into_iter().filter(|stem| crate::support::clang_major() < 23 || !stem.contains(&b',')) {
        let header = named(&[b"i", stem].concat(), "/value.h");
        project.write(named(stem, ".hip"), format!("#include <value.h>\n{KERNEL}"));
        let build = |mut command: Command| {
            command.arg(named(&[b"-Ii", stem].concat(), ""));
            with_names(command, stem).ok();
            let depfile = project.read(named(stem, ".d"));
            let words = depfile.split(u8::is_ascii_whitespace).filter(|word| !matches!(*word, [] | b"\\"));
            let code = crate::support::section(&project.read(named(stem, ".o")), ".hip_fatbin");
            (words.map(|word| word.escape_ascii().to_string()).collect::<Vec<_>>(), code)
        };
        for value in [1, 2] {
            project.write(&header, format!("__attribute__((device)) int value = {value};\n"));
            let (ours, clangs) =
                (build(project.bare_hipdrv("-cuid=a")), build(project.bare_clang("-cuid=a")));
            assert_eq!(ours.0, clangs.0);
            assert!(ours.1 == clangs.1, "{}", stem.escape_ascii());
        }
    }
}

/// One text as Unix, Windows and PowerShell save it.
fn savings(text: &str) -> [Vec<u8>; 5] {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    [
        text.into(),
        windows.clone().into(),
        marked.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ]
}

#[test]
fn a_response_file_means_the_same_however_it_is_saved() {
    let stage = Stage::new();
    let plan = |words: &str| stage.hipdrv(&format!("'-###' --hipdrv-print=stable {words}")).ok().stderr;
    let expected = plan("'-DA=é b' -O2 -c k.hip");
    for (outer, inner) in
        savings("'-DA=é b'\n\n@inner\nk.hip\n").iter().zip(savings("-O2 \"\" -c").iter().rev())
    {
        stage.write("sub/outer", outer).write("inner", inner);
        assert_eq!(plan("@sub/outer"), expected);
    }
}

/// The user's values of `-D` that reach the host's compile.
fn defined(mut command: Command) -> Vec<String> {
    let messages = command.args(["--cuda-host-only", "-###", "-c", "k.hip"]).ok().stderr;
    let words =
        shlex::split(&messages[messages.find(" \"").unwrap()..].replace("\\\n", "\\<newline>")).unwrap();
    let value = |(index, word): (usize, &String)| match word.strip_prefix("-D")? {
        "" => Some(words[index + 1].clone()),
        joined => Some(joined.to_owned()),
    };
    words.iter().enumerate().filter_map(value).filter(|value| !value.starts_with('_')).collect()
}

#[test]
#[ignore = "needs clang 15, 21"]
fn response_and_configuration_files_split_as_in_clang() {
    let project = Project::new();
    let pieces = [
        "a", "b", "\\ ", "\\\\", "\"\"", "''", "\"c d\"", "'e\\'f'", "\"'\"", "#", "é", "\\\n", "\\\r\n", "$",
    ];
    let gaps = [" ", "\t", "\n", "\r\n", " \"\" ", "\n\n"];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = |pieces: &[&str], gaps: &[&str]| -> String {
        let word = |_| {
            let value: String = (0..rng.usize(..4)).map(|_| *rng.choice(pieces).unwrap()).collect();
            format!("-D{}X={value}{}", rng.choice(["", " "]).unwrap(), rng.choice(gaps).unwrap())
        };
        (0..300).map(word).collect()
    };
    // In a response file, a backslash before CRLF quotes the CR, and the word ends.
    let response = text(&pieces[..12], &gaps) + "-DLAST=\"open";
    let config = text(&pieces, &[&gaps[..], &["\n# it's a comment\n", "\r\n\t# -DNO \\\r\n"]].concat());
    let config = config + "@sub/b.cfg";
    project
        .write("a.rsp", response)
        .write("a.cfg", &config)
        .write("utf16.cfg", &savings(&config.replace('\r', ""))[3]);
    project.write("sub/b.cfg", "-DIN=<CFGDIR>/x");
    let config = |name| format!("--config {}", project.path(name).display());
    for words in &["@a.rsp".into(), config("a.cfg"), config("utf16.cfg")] {
        let (ours, clangs) = (defined(project.bare_hipdrv(words)), defined(project.bare_clang(words)));
        assert_eq!(ours.iter().zip(&clangs).find(|(ours, clangs)| ours != clangs), None, "{words}");
        assert_eq!((ours.len(), clangs.len()), (301, 301));
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_source_with_crlf_or_a_byte_order_mark_acts_as_with_clang() {
    let project = Project::new();
    for (index, saved) in savings(KERNEL).iter().enumerate() {
        project.write("k.hip", saved);
        let [ours, clangs] =
            [project.bare_hipdrv(COMPILE), project.bare_clang(COMPILE)].map(|mut command| {
                let outcome = command.arg("-cuid=a").outcome();
                (outcome.code == Some(0))
                    .then(|| project.fat_binary("k.o"))
                    .ok_or(outcome.stderr.contains("UTF-16"))
            });
        assert!(ours == clangs && ours.is_ok() == (index < 3), "saving {index}");
    }
}

/// More than any system takes as arguments, and one word that is too long by itself.
fn huge_lines() -> [String; 2] {
    let padding = "x".repeat(2000);
    [
        (0..4000).map(|index| format!("-DM{index}={padding} ")).collect(),
        format!("-DM={} ", padding.repeat(100)),
    ]
}

#[test]
fn a_line_past_the_systems_limit_goes_on_in_a_response_file() {
    let stage = Stage::new();
    stage.write("plain.cpp", "");
    let reads_the_file =
        r#"for word; do case $word in @*) cat "${word#@}" >"$MARKS/got$$";; esac; done; exit 7"#;
    for line in huge_lines() {
        // The second source has no GPU work, so hipdrv becomes clang.
        for source in ["k.hip", "plain.cpp"] {
            stage.clang_does(reads_the_file);
            stage.write("long.rsp", format!("{line} -DLAST -c {source}"));
            stage.hipdrv("@long.rsp -parallel-jobs=1").exits(7);
            let got = stage.command("sh", "-c 'cat ../marks/got*'").ok().stdout;
            assert!(got.len() > line.len() && got.contains("\"-DLAST\""));
            stage.assert_leaves(&["long.rsp", "plain.cpp"]);
        }
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn clang_builds_from_a_line_past_the_systems_limit() {
    let project = Project::new();
    project.write("k.hip", format!("static_assert(sizeof LAST == 6, \"\");\n{KERNEL}"));
    project.write("long.rsp", format!("{} '-DLAST=\"a $ b\"'", huge_lines()[1]));
    project.bare_hipdrv(&format!("{COMPILE} @long.rsp")).args(["-isystem", ""]).ok();
    assert_eq!(project.code_objects("k.o").len(), 2);
}

#[test]
fn a_response_file_that_cannot_end_is_a_quick_error() {
    let stage = Stage::new();
    stage.write("self", "-c @self").write("ping", "@./pong").write("pong", "@ping").write("folder/x", "");
    stage.write("nul", "-\0c\0").write("bomb0", "");
    for level in 1..10 {
        stage.write(format!("bomb{level}"), format!("@bomb{} ", level - 1).repeat(10));
    }
    stage.write("words", "w\n".repeat(600_000)).write("words9", "@words @words");
    std::fs::File::create(stage.path("sparse")).unwrap().set_len(1 << 40).unwrap();
    for (file, cause) in [
        ("words9", "limit of 1000000 words"),
        ("sparse", "limit"),
        ("self", "includes itself"),
        ("ping", "includes itself"),
        ("bomb9", "limit"),
        ("/dev/zero", "limit"),
        ("folder", "directory"),
        ("nul", "NUL"),
        ("absent", "no such file"),
    ] {
        let messages = stage.hipdrv(&format!("-c k.hip @{file}")).fails().stderr;
        assert_contains(&messages, &[file.trim_end_matches('9'), cause]);
    }
}
