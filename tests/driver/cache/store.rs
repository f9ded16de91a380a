//! The store: its place, its size, and that no fault of its own fails a build.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::*;
use crate::support::assert_contains;

#[test]
fn its_folder_follows_xdg() {
    let mut project = Project::new();
    let path = |project: &Project| PathBuf::from(project.hipdrv("cache path").ok().stdout.trim_end());
    assert_eq!(path(&project), project.beside("cache"));
    assert_eq!(path(project.unset("HIPDRV_CACHE_DIR")), project.beside("home/.cache/hipdrv"));
    assert_eq!(path(project.set("XDG_CACHE_HOME", "/xdg")), Path::new("/xdg/hipdrv"));
}

#[test]
fn a_wrong_setting_is_named() {
    let (project, _rocm) = Project::with_fake_rocm(21);
    for variable in ["HIPDRV_CACHE", "HIPDRV_CACHE_SIZE", "HIPDRV_PCH"] {
        assert_contains(
            &project.hipdrv(LINE).env(variable, "lots").fails().stderr,
            &[variable, "lots", "help:"],
        );
    }
}

#[test]
#[ignore = "needs clang 21"]
fn it_is_private_and_can_be_cleared() {
    let project = Project::new();
    project.warm(LINE);
    assert_eq!(fs::metadata(project.beside("cache/v1")).unwrap().permissions().mode() & 0o077, 0);
    assert!(project.new_stats()["bytes"].as_u64() > Some(0));
    assert_contains(&project.hipdrv("cache stats").ok().stdout, &["hits", "MB"]);
    project.hipdrv("cache clear").ok();
    assert_eq!(project.new_stats()["files"], 0);
    assert_eq!(project.checked(LINE).count("hits"), 0);
}

#[test]
#[ignore = "needs clang 21"]
fn damage_to_any_file_changes_no_output_and_is_mended() {
    let project = Project::new();
    let line = format!("{LINE} -MD");
    let object = project.warm(&line).object;
    // With a trace, each job's own result is used; without, that of the whole line.
    let traces = [project.beside("trace"), PathBuf::new()];
    for (index, file) in files_in(&project.beside("cache")).into_iter().enumerate() {
        let mut bytes = fs::read(&file).unwrap();
        let middle = bytes.len() / 2;
        match bytes.get_mut(middle) {
            Some(byte) if index % 2 == 0 => *byte ^= 1,
            _ => bytes.truncate(middle),
        }
        for trace in &traces {
            fs::write(&file, &bytes).unwrap();
            assert_eq!(project.bare_hipdrv(&line).env("HIPDRV_TRACE", trace).ok().stderr, "");
            assert!(project.read("k.o") == object, "{}", file.display());
        }
    }
    project.new_stats();
    assert_eq!(project.checked(&line).count("hits"), 3);
}

#[test]
#[ignore = "needs clang 21"]
fn a_missing_or_unusable_cache_fails_no_build() {
    let mut project = Project::new();
    let object = project.uncached(LINE).1;
    project.write("blocked/v1/entries", "a file where a folder belongs");
    for folder in [project.path("k.hip/cache"), project.path("blocked"), "/proc/none".into()] {
        project.set("HIPDRV_CACHE_DIR", folder);
        assert_eq!(project.bare_hipdrv(LINE).ok().stderr, "");
        assert!(project.read("k.o") == object);
    }
}

/// Needs the right to mount, which the current ROCm's own root needs too.
#[test]
#[ignore = "needs clang 15"]
fn a_full_or_read_only_cache_fails_no_build() {
    let project = Project::new();
    let object = project.uncached(LINE).1;
    let script = r#"set -e
        mount -t tmpfs -o size=1m,mode=700 none "$HIPDRV_CACHE_DIR"
        "$@" && cp k.o first.o
        cat /dev/zero >"$HIPDRV_CACHE_DIR/filler" 2>/dev/null || true
        "$@" -Wall && cp k.o full.o
        mount -o remount,ro "$HIPDRV_CACHE_DIR"
        "$@" -Wextra && cp k.o read-only.o
        HIPDRV_EXPLAIN=1 "$@" 2>explained"#;
    let script = project.script("build", script);
    let words =
        format!("--mount {} {} -nogpuinc -nogpulib {LINE}", script.display(), env!("CARGO_BIN_EXE_hipdrv"));
    assert_eq!(project.command("unshare", &words).ok().stderr, "");
    assert!(["first.o", "full.o", "read-only.o", "k.o"].iter().all(|name| project.read(name) == object));
    assert!(project.text("explained").contains("gfx906, gfx906 link, host: cached"));
}

#[test]
#[ignore = "needs clang 21"]
fn the_least_recently_used_go_first() {
    let mut project = Project::new();
    project.write("k.hip", source(""));
    project.set("HIPDRV_CACHE_SIZE", "300k");
    let line = |value: u32| format!("{LINE} -DVALUE={value}");
    for value in 1..12 {
        project.bare_hipdrv(&line(value)).ok();
        project.bare_hipdrv(&line(0)).ok();
        assert!(project.new_stats()["bytes"].as_u64() <= Some(300_000));
    }
    assert_eq!([0, 11, 1].map(|value| project.checked(&line(value)).count("hits")), [3, 3, 0]);
    project.set("HIPDRV_CACHE_SIZE", "50k").hipdrv("cache trim").ok();
    assert!((1..=50_000).contains(&project.new_stats()["bytes"].as_u64().unwrap()));
}

#[test]
#[ignore = "needs clang 21"]
fn many_processes_lose_no_count() {
    let project = Project::new();
    let children: Vec<_> = (0..16).map(|_| project.bare_hipdrv(LINE).spawn().unwrap()).collect();
    children.into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
    let stats = project.new_stats();
    assert_eq!(stats["hits"].as_u64().unwrap() + stats["misses"].as_u64().unwrap(), 16 * 3);
    assert_eq!(project.checked(LINE).count("hits"), 3);
}
