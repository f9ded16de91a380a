//! Temporary files and the cache are private, and no folder that others control is trusted.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

use super::running::Running;
use super::stage::{COMPILE, NOBODY, Stage, names_in};
use crate::support::Run;

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn temporary_folders_and_the_cache_are_private_under_any_umask() {
    let stage = Stage::with_cache();
    stage.clang_does("hang");
    let _running = Running::start(&mut stage.shell(&format!("umask 0; exec \"$0\" {COMPILE}")));
    stage.hanging(&["gfx900", "gfx906", "host"]);
    for parent in ["tmp", "cache"].map(|name| stage.beside(name)) {
        let modes: Vec<u32> = names_in(&parent).iter().map(|name| mode(&parent.join(name))).collect();
        assert!(!modes.is_empty() && modes.iter().all(|mode| mode & 0o077 == 0), "{parent:?}: {modes:?}");
    }
    assert_eq!(mode(&stage.beside("cache")), 0o700);
}

fn open_up(folder: &Path) {
    fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
}

fn give_away(folder: &Path) {
    chown(folder, Some(NOBODY), None).expect("only root can give a folder away");
}

/// Fills a cache, and has `prepare` change one of its folders.
fn assert_neither_read_nor_written(folder: &str, prepare: fn(&Path)) {
    let stage = Stage::with_cache();
    let compiles_of_a_build = || {
        let before = stage.compiles();
        stage.hipdrv("--offload-arch=gfx906 --cuda-device-only -c k.hip").ok();
        stage.compiles() - before
    };
    super::running::wait_until("the cache serves the build", || compiles_of_a_build() == 0);
    prepare(&stage.beside("cache").join(folder));
    let listing = || stage.command("find", "../cache -printf '%p %s %T@\\n'").ok().stdout;
    let before = listing();
    assert_eq!(compiles_of_a_build(), 1);
    assert_eq!(listing(), before);
}

#[test]
fn a_cache_that_another_user_could_have_prepared_is_not_used() {
    assert_neither_read_nor_written("", open_up);
    assert_neither_read_nor_written("v1", open_up);
    assert_neither_read_nor_written("v1", |folder| {
        fs::rename(folder, folder.with_extension("moved")).unwrap();
        symlink(folder.with_extension("moved"), folder).unwrap();
    });
}

#[test]
#[ignore = "needs root"]
fn another_users_cache_is_not_used() {
    assert_neither_read_nor_written("", give_away);
    assert_neither_read_nor_written("v1", give_away);
}

#[test]
#[ignore = "needs root"]
fn no_cache_is_made_in_another_users_home() {
    let stage = Stage::with_cache();
    give_away(&stage.beside("home"));
    stage.hipdrv(COMPILE).env_remove("HIPDRV_CACHE_DIR").ok();
    assert_eq!(names_in(&stage.beside("home")), [""; 0]);
}

#[test]
fn nothing_is_made_in_a_cache_that_is_not_trusted() {
    let mut stage = Stage::with_cache();
    let home = stage.beside("home");
    open_up(&home);
    stage.set("HIPDRV_CACHE_DIR", &home).hipdrv(COMPILE).ok();
    assert_eq!(names_in(&home), [""; 0]);
}
