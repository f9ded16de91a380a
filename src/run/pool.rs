//! Job slots shared by all of one user's hipdrv processes, for builds with no jobserver.
//!
//! A slot is a lock on one byte of one file, so the kernel frees it when its holder dies.
//!
//! The file is open for writing only while slots are held, so inotify tells of each release. A user may
//! have as few as 128 inotify instances. The processes that wait therefore queue at a turnstile, which
//! is a claim, and only its holder watches the file.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Duration;

use rustix::fs::inotify;

use crate::sys::disk::entry::private_folder;
use crate::sys::env::Env;
use crate::sys::lock::Claim;
use crate::sys::process::supervisor::{self, Held};

#[derive(Clone)]
pub struct Pool {
    file: PathBuf,
    first: u64,
    size: u64,
    is_watched: Arc<AtomicBool>,
}

/// Slots that are held until this is dropped, or until Ctrl-Z stops the build and its jobs.
pub struct Lease {
    _held: Held,
}

struct LockedSlots(File);

impl Drop for LockedSlots {
    fn drop(&mut self) {
        // Closing would free them too, but only after the watcher has been told.
        let _ = lock_bytes(&self.0, libc::F_OFD_SETLK, libc::F_UNLCK, 0..0);
    }
}

/// Others hold too many slots. The waker is woken once that may have changed.
pub struct Busy;

impl Pool {
    /// Pools with different `number`s share nothing.
    pub fn open(env: &Env, number: u32, size: usize) -> Option<Self> {
        // Not TMPDIR, which some build tools set anew for each command.
        let parent = env.path("XDG_RUNTIME_DIR").filter(|folder| folder.is_dir()).unwrap_or("/tmp".into());
        let folder = parent.join(format!("hipdrv-slots-{}", rustix::process::geteuid().as_raw()));
        private_folder(&folder).ok()?;
        Some(Self { first: u64::from(number) << 16, ..Self::in_file(folder.join("slots"), size) })
    }

    pub fn in_file(file: PathBuf, size: usize) -> Self {
        Self { file, first: 0, size: size.min(1 << 16) as u64, is_watched: Arc::default() }
    }

    /// Takes `count` of the first `among` slots. Gives no lease if the pool's file is unusable.
    pub fn acquire(&self, count: u64, among: u64, waker: &Waker) -> Result<Option<Lease>, Busy> {
        loop {
            let Ok(free) = self.find_free(count, among) else { return Ok(None) };
            let Some(free) = free else {
                self.wake_when_free(count, among, waker);
                return Err(Busy);
            };
            match self.take(&free) {
                // Another process was quicker.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                taken => return Ok(taken.ok().flatten()),
            }
        }
    }

    fn take(&self, slots: &[u64]) -> io::Result<Option<Lease>> {
        let held = supervisor::hold_while_running(|| {
            let locked = LockedSlots(File::options().create(true).append(true).open(&self.file)?);
            for &slot in slots {
                lock_bytes(&locked.0, libc::F_OFD_SETLK, libc::F_WRLCK, slot..slot + 1)?;
            }
            Ok(Some(locked))
        })?;
        Ok(held.map(|held| Lease { _held: held }))
    }

    fn find_free(&self, count: u64, among: u64) -> io::Result<Option<Vec<u64>>> {
        let file =
            File::open(&self.file).or_else(|_| File::options().create(true).append(true).open(&self.file))?;
        let mut free = Vec::new();
        for slot in self.first..self.first + self.size.min(among) {
            if lock_bytes(&file, libc::F_OFD_GETLK, libc::F_WRLCK, slot..slot + 1)? == libc::F_UNLCK {
                free.push(slot);
            }
            if free.len() as u64 == count {
                return Ok(Some(free));
            }
        }
        Ok(None)
    }

    fn wake_when_free(&self, count: u64, among: u64, waker: &Waker) {
        if among < count || self.is_watched.swap(true, Ordering::SeqCst) {
            return;
        }
        let (pool, waker) = (self.clone(), waker.clone());
        // If the file cannot be watched, the flag stays set, and the scheduler's slow recheck is left.
        let _ = std::thread::Builder::new().spawn(move || -> io::Result<()> {
            // Closing the instance is slow, so it comes last.
            let _instance = pool.wait_until_free(count, among)?;
            pool.is_watched.store(false, Ordering::SeqCst);
            waker.wake();
            Ok(())
        });
    }

    /// Returns the inotify instance, if it took one.
    fn wait_until_free(&self, count: u64, among: u64) -> io::Result<Option<File>> {
        // Those that can use any slot do not queue behind one that can use only the first few.
        let queue = if among < self.size { "some" } else { "any" };
        let turnstile = self.file.with_extension(format!("{}-{queue}", self.first));
        let _turn = Claim::wait_blocking(&turnstile, Duration::MAX).ok_or(io::ErrorKind::Other)?;
        if self.find_free(count, among)?.is_some() {
            return Ok(None);
        }
        let mut events = File::from(inotify::init(inotify::CreateFlags::CLOEXEC)?);
        inotify::add_watch(&events, &self.file, inotify::WatchFlags::CLOSE_WRITE)?;
        while self.find_free(count, among)?.is_none() {
            let _ = events.read(&mut [0; 1024])?;
        }
        Ok(Some(events))
    }
}

/// Makes one of `fcntl`'s calls on a lock, and returns the lock's kind afterwards. No bytes mean all.
fn lock_bytes(file: &File, command: i32, kind: i32, bytes: Range<u64>) -> io::Result<i32> {
    let (l_start, l_len) = (bytes.start as _, (bytes.end - bytes.start) as _);
    let mut lock = libc::flock { l_type: kind as _, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the call touches only `lock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(lock.l_type.into())
}
