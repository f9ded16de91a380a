//! Tells whether a child process looked up the time zone.
//!
//! The C library reads the zone's file when a program first turns a time into a date, and clang does that only
//! to expand `__DATE__`, `__TIME__` or `__TIMESTAMP__`. So the child gets a private copy of its own zone, whose
//! access time then shows whether one was expanded, however its name came about. Unlike `-Wdate-time`, this
//! changes no message, and neither `-w` nor a pragma hides it.

use std::ffi::OsString;
use std::fs::{self, File, FileTimes};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::SystemTime;

use clap_lex::OsStrExt as _;
use rustix::fs::{MemfdFlags, memfd_create};

use super::disk::create_folders_within;
use super::env::Env;

#[derive(Debug)]
pub struct WatchedZone {
    /// It lives in memory, because a disk may be mounted to keep no access times.
    copy: File,
    /// What the child's environment needs to find the copy.
    pub variables: [(&'static str, OsString); 2],
}

impl WatchedZone {
    /// Makes the new `folder` the child's folder of zones.
    pub fn new(env: &Env, folder: &Path) -> io::Result<Self> {
        let named = env.get_even_if_empty("TZ").unwrap_or("/etc/localtime".as_ref());
        let named = named.strip_prefix(":").unwrap_or(named);
        let zones = env.path("TZDIR").unwrap_or("/usr/share/zoneinfo".into());
        let (name, content) = match fs::read(zones.join(named)) {
            Ok(content) => ("zone".as_ref(), content),
            // It is a rule such as `JST-9`, which the library follows once it finds no zone in that file.
            Err(_) if !named.is_empty() && !named.starts_with("/") => (named, Vec::new()),
            Err(_) => ("UTC".as_ref(), Vec::new()),
        };
        let mut copy = File::from(memfd_create("zone", MemfdFlags::CLOEXEC)?);
        copy.write_all(&content)?;
        let link = folder.join(name);
        fs::create_dir(folder)?;
        create_folders_within(folder, &link)?;
        symlink(format!("/proc/{}/fd/{}", std::process::id(), copy.as_raw_fd()), &link)?;
        let zone = Self { copy, variables: [("TZ", name.into()), ("TZDIR", folder.into())] };
        zone.forget_reads()?;
        fs::read(&link)?;
        if !zone.was_read() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        zone.forget_reads()?;
        Ok(zone)
    }

    fn forget_reads(&self) -> io::Result<()> {
        self.copy.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH))
    }

    pub fn was_read(&self) -> bool {
        self.copy.metadata().and_then(|found| found.accessed()).ok() != Some(SystemTime::UNIX_EPOCH)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_temporary_folder_that_a_signal_removed_is_not_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let zones = folder.path().join("removed/zones");
        assert!(WatchedZone::new(&Env::from_iter([("TZ", "UTC")]), &zones).is_err());
        assert!(crate::sys::process::Launch::default().run_watching(&zones, |_| false).is_err());
        assert!(create_folders_within(&zones, &zones.join("a/b")).is_err());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_child_that_tells_the_time_is_noticed_and_tells_it_in_its_own_zone() {
        for zone in ["JST-9", "CET-1CEST,M3.5.0,M10.5.0/3", "", ":/no/such/zone", "/etc/localtime"] {
            let folder = tempfile::tempdir().unwrap();
            let watched =
                WatchedZone::new(&Env::from_iter([("TZ", zone)]), &folder.path().join("zones")).unwrap();
            Command::new("true").envs(watched.variables.clone()).status().unwrap();
            assert!(!watched.was_read());
            let date = |command: &mut Command| command.args(["-d@1720000000", "+%F %T"]).output().unwrap();
            let told = date(Command::new("date").envs(watched.variables.clone()));
            assert!(watched.was_read(), "{zone}");
            assert_eq!(told, date(Command::new("date").env("TZ", zone)), "{zone}");
        }
    }
}
