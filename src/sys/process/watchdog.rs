//! A second, idle hipdrv process that cleans up after the first one is killed outright.
//!
//! It reads paths from a pipe; naming a path again takes it back. When the pipe closes, the driver
//! is dead: on any other way out, the driver kills the watchdog first.

use std::collections::HashSet;
use std::fs;
use std::io::{self, BufRead};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};

use crate::text::os;

/// The name by which the watchdog knows itself.
pub const NAME: &str = "hipdrv-watchdog";
/// Children get this long between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_millis(200);
/// Each thread and each dying child may add a file between the listing of a folder and its removal.
const MAX_REMOVALS: usize = 100;

pub fn start() -> io::Result<Child> {
    // This link still works when an upgrade has replaced the binary.
    Command::new("/proc/self/exe")
        .arg0(NAME)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot start /proc/self/exe, which needs /proc: {error}")))
}

pub fn watch() {
    if getpgrp() != getpid() {
        return;
    }
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGTSTP] {
        // SAFETY: installs no handler. These signals are sent to the group for the children's sake.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let mut paths = HashSet::new();
    for path in io::stdin().lock().split(0).map_while(Result::ok) {
        let path = PathBuf::from(os(&path));
        if !paths.remove(&path) {
            paths.insert(path);
        }
    }
    let _ = kill_current_process_group(Signal::TERM);
    let _ = kill_current_process_group(Signal::CONT);
    // Paths go at once, before another build can reuse a name. Folders go again once children are gone.
    paths.iter().for_each(|path| remove(path));
    std::thread::sleep(GRACE);
    paths.iter().filter(|path| path.is_dir() && !path.is_symlink()).for_each(|path| remove(path));
    let _ = kill_current_process_group(Signal::KILL);
}

pub fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        let is_gone = |_| fs::remove_dir_all(path).is_ok() || !path.exists();
        let _ = (0..MAX_REMOVALS).any(is_gone);
    }
}
