//! `--help`, completions and the man pages.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn help_fits_one_screen_and_needs_no_rocm() {
    let mut project = Project::new();
    project.set("ROCM_PATH", "/nowhere");
    let help = project.hipdrv("--help").ok().stdout;
    assert_contains(&help, &["--offload-jobs=N", "doctor", "report", "'hipdrv -help'"]);
    assert!(help.lines().count() <= 40 && help.lines().all(|line| line.len() <= 80), "{help}");
}

#[test]
fn help_names_every_variable_that_the_source_reads() {
    let project = Project::new();
    let mut search = project.command("grep", r#"-rohE '"HIPDRV_[A-Z_]+"'"#);
    let found = search.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).ok().stdout;
    let help = project.hipdrv("--help").ok().stdout;
    let named: BTreeSet<&str> =
        help.split(|letter: char| !letter.is_ascii_uppercase() && letter != '_').collect();
    let missing: BTreeSet<&str> =
        found.lines().map(|name| name.trim_matches('"')).filter(|name| !named.contains(name)).collect();
    // Hipdrv sets that one for itself.
    assert_eq!(missing, BTreeSet::from(["HIPDRV_DEPTH"]));
}

#[test]
fn the_options_page_lists_every_variable_that_the_source_reads() {
    let (project, checkout) = (Project::new(), env!("CARGO_MANIFEST_DIR"));
    let search = |pattern: &str| {
        let mut grep =
            project.command("grep", "-rohPz --include=*.rs --exclude-dir=fuzz --exclude=*tests.rs");
        grep.args([pattern, &format!("{checkout}/src")]).ok().stdout
    };
    let found = [
        search(r#"(?<!env!\()"\K[A-Z]+(_[A-Z0-9]+)+(?=")"#),
        search(r#"(env|self)\.(get|text|path|folders|switch)\("\K[A-Z]+(?=")"#),
        search(r#"CLANG_VARIABLES: &str = "\K[^"]+"#),
    ];
    let is_name = |letter: char| letter.is_ascii_uppercase() || letter.is_ascii_digit() || letter == '_';
    let mut read: BTreeSet<&str> =
        found.iter().flat_map(|text| text.split(|letter| !is_name(letter))).collect();
    assert!(["HIPDRV_VERIFY", "AWS_REGION", "CPATH", "TERM"].iter().all(|name| read.contains(name)));
    let only_set_for_tools = ["CC_PRINT_OPTIONS_FILE", "LD_TRACE_LOADED_OBJECTS", "ROCM_HOME"];
    read.retain(|name| !only_set_for_tools.contains(name));
    let page = std::fs::read_to_string(format!("{checkout}/docs/options.md")).unwrap();
    let listed: BTreeSet<&str> = page.split_once("## Variables").unwrap().1.split('`').chain([""]).collect();
    assert_eq!(read.difference(&listed).collect::<Vec<_>>(), [&""; 0]);
    let mut own = listed.iter().filter(|name| name.starts_with("HIPDRV_"));
    assert_eq!(own.find(|name| !read.contains(*name)), None);
}

#[test]
fn clangs_help_is_one_dash_away_and_is_what_a_link_named_clang_gives() {
    let (project, rocm) = Project::with_fake_rocm(19);
    rocm.on_job("clang", "echo clang was asked $*");
    assert_eq!(project.hipdrv("-help").ok().stdout, "clang was asked -help\n");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_hipdrv"), project.path("clang++")).unwrap();
    assert_eq!(project.command(project.path("clang++"), "--help").ok().stdout, "clang was asked --help\n");
}

#[test]
fn bash_completes_commands_options_and_gpus() {
    let project = Project::new();
    project.write("script", project.hipdrv("completions bash").ok().stdout);
    for (typed, offered) in [
        ("doc", "doctor"),
        ("inspect --runs", "--runs-on"),
        ("--offload-j", "--offload-jobs"),
        ("k.hip --offload-arch gfx103", "gfx1030"),
    ] {
        let complete = r#". ./script; COMP_WORDS=(hipdrv $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _hipdrv hipdrv "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[0]}""#;
        assert_eq!(project.command("bash", "-c").args([complete, "bash", typed]).ok().stdout.trim(), offered);
    }
    for shell in ["zsh", "fish"] {
        assert_contains(&project.hipdrv(&format!("completions {shell}")).ok().stdout, &["runs-on", "gfx90a"]);
    }
}

#[test]
fn there_is_a_man_page_for_each_command() {
    let project = Project::new();
    project.hipdrv("man --output man1").ok();
    assert_eq!(project.hipdrv("man").ok().stdout, project.text("man1/hipdrv.1"));
    assert_contains(&project.text("man1/hipdrv.1"), &[".TH hipdrv 1", "HIPDRV_TRACE", r"hipdrv\-doctor(1)"]);
    assert_contains(&project.text("man1/hipdrv-bundle-create.1"), &[r"\-\-compress"]);
}
