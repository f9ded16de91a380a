//! Locks on files, which hold between processes and between threads.
//!
//! - The kernel frees the locks of a process that dies, and Ctrl-Z gives up a process's claims.
//! - A holder can still be stopped by SIGSTOP, so every wait has a timeout.
//! - A claim saves repeated work. It must not guard data, since its holder may lose it unawares.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use futures_channel::oneshot;

use super::process::supervisor::{self, Held};
use super::threads::within;

/// An exclusive claim on a lock file, until it is dropped. The file is made for the claim and removed
/// with it; its folder must exist.
pub struct Claim {
    _held: Held,
}

impl Claim {
    /// Returns `None` if another process or thread has the claim.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let held = supervisor::hold_while_running(|| LockFile::try_lock(path))?;
        Ok(held.map(|held| Self { _held: held }))
    }

    /// Waits for the claim on another thread. Returns `None` after `timeout`, or if the file cannot be locked.
    pub async fn wait(path: &Path, timeout: Duration) -> Option<Self> {
        if let Some(claim) = Self::try_take(path).ok()? {
            return Some(claim);
        }
        let (path, (sender, claim)) = (path.to_owned(), oneshot::channel());
        thread::Builder::new().spawn(move || drop(sender.send(Self::wait_blocking(&path, timeout)))).ok()?;
        claim.await.ok()?
    }

    /// This is [`Self::wait`] for code outside a coroutine.
    pub fn wait_blocking(path: &Path, timeout: Duration) -> Option<Self> {
        let path = path.to_owned();
        let take = move || loop {
            if let Some(claim) = Self::try_take(&path)? {
                return Ok(claim);
            }
            // The lock that ends the wait is shared, so a waiter that is stopped here holds up no other.
            let file = open(&path)?;
            file.lock_shared()?;
            file.unlock()?;
        };
        within(timeout, take).ok()
    }
}

struct LockFile {
    file: File,
    path: PathBuf,
}

impl LockFile {
    fn try_lock(path: &Path) -> io::Result<Option<Self>> {
        loop {
            let file = open(path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            // The last holder may have removed the file since it was opened.
            if is_at(&file, path)? {
                return Ok(Some(Self { file, path: path.to_owned() }));
            }
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if is_at(&self.file, &self.path).unwrap_or(false) {
            let _ = fs::remove_file(&self.path);
        }
        // Closing is not enough while a child that is being started shares the descriptor.
        let _ = self.file.unlock();
    }
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Ok(found) => Ok(found.ino() == file.metadata()?.ino()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Opens or makes a file of data, locked until it is closed. Unlike a claim, the lock is never lost.
pub fn open_locked(path: &Path, timeout: Duration) -> io::Result<File> {
    let file = open(path)?;
    if file.try_lock().is_ok() {
        return Ok(file);
    }
    within(timeout, move || file.lock().map(|()| file))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    use std::sync::atomic::{AtomicBool, Ordering};

    use rustix::process::{Pid, Signal, kill_process};

    use super::*;

    const LONG: Duration = Duration::from_secs(60);
    const SHORT: Duration = Duration::from_millis(5);

    #[test]
    fn one_thread_at_a_time_has_a_claim_and_no_file_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let (path, is_taken) = (folder.path().join("lock"), AtomicBool::new(false));
        let contend = || {
            for _ in 0..50 {
                let _claim = Claim::wait_blocking(&path, LONG).unwrap();
                assert!(!is_taken.swap(true, Ordering::SeqCst));
                thread::yield_now();
                is_taken.store(false, Ordering::SeqCst);
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(contend)));
        assert!(!path.exists());
    }

    #[test]
    fn a_wait_that_timed_out_keeps_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (path, data) = (folder.path().join("lock"), folder.path().join("data"));
        let held = (Claim::try_take(&path).unwrap().unwrap(), open_locked(&data, LONG).unwrap());
        assert!(Claim::try_take(&path).unwrap().is_none());
        assert!(Claim::wait_blocking(&path, SHORT).is_none());
        assert_eq!(open_locked(&data, SHORT).unwrap_err().kind(), io::ErrorKind::TimedOut);
        drop(held);
        assert!(Claim::wait_blocking(&path, LONG).is_some());
        assert!(open_locked(&data, LONG).is_ok());
        assert!(Claim::try_take(&folder.path().join("absent/lock")).is_err());
    }

    /// The holder is this same test, in a process of its own.
    #[test]
    fn a_holder_that_is_stopped_or_killed_gives_up_its_claim() {
        if let Some(path) = crate::sys::env::Env::of_process().path("claim_to_hold") {
            // SAFETY: restores a default. A shell has its background jobs ignore some signals.
            unsafe { libc::signal(libc::SIGTSTP, libc::SIG_DFL) };
            let _claim = Claim::try_take(&path).unwrap().unwrap();
            eprintln!("taken");
            io::stdin().read_line(&mut String::new()).unwrap();
            return;
        }
        for signal in [Signal::TSTP, Signal::KILL] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("lock");
            let mut holder = Command::new(std::env::current_exe().unwrap())
                .args(["--nocapture", "a_holder_that_is_stopped_or_killed_gives_up_its_claim"])
                .env("claim_to_hold", &path)
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            let mut lines = BufReader::new(holder.stderr.take().unwrap()).lines();
            assert_eq!(lines.next().unwrap().unwrap(), "taken");
            assert!(Claim::wait_blocking(&path, SHORT).is_none());
            kill_process(Pid::from_child(&holder), signal).unwrap();
            let claim = Claim::wait_blocking(&path, LONG);
            holder.kill().and_then(|()| holder.wait()).unwrap();
            assert!(claim.is_some(), "{signal:?}");
        }
    }
}
