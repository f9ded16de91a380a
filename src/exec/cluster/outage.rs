//! Tells all of a user's hipdrv processes that a cluster has failed, so that one of them warns and
//! no later job waits for it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use crate::sys::disk::entry::{self, Digest};
use crate::sys::env::Env;

pub const PAUSE: Duration = Duration::from_secs(300);

pub struct Outage {
    /// Not empty, and last changed when the cluster failed.
    mark: Option<PathBuf>,
    /// For when there is no folder to leave a mark in.
    is_seen: AtomicBool,
}

impl Outage {
    pub fn open(env: &Env, cluster: &Digest) -> Self {
        let root = env.cache_folder().and_then(|folder| entry::open_root(&folder).ok());
        let mark = root.map(|root| root.join(format!("outage-{}", entry::hex(cluster))));
        Self { mark, is_seen: AtomicBool::new(false) }
    }

    pub fn is_on(&self) -> bool {
        self.is_seen.load(Ordering::Relaxed) || self.is_marked()
    }

    fn is_marked(&self) -> bool {
        let found = self.mark.as_ref().and_then(|mark| mark.metadata().ok()).filter(|found| found.len() > 0);
        // A file server's clock may be ahead of ours.
        let age = |time: SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration());
        found.and_then(|found| found.modified().ok()).is_some_and(|time| age(time) < PAUSE)
    }

    /// Returns whether this is news.
    pub fn begin(&self, why: &str) -> bool {
        if self.is_seen.swap(true, Ordering::Relaxed) {
            return false;
        }
        let Some(mark) = &self.mark else { return true };
        let Ok(turn) = File::options().create(true).append(true).open(mark) else { return true };
        // Whoever holds the lock is about to warn, or has found that another did.
        let is_news = !matches!(turn.try_lock(), Err(fs::TryLockError::WouldBlock)) && !self.is_marked();
        if is_news {
            let _ = fs::write(mark, format!("{why}\n"));
        }
        is_news
    }

    pub fn end(&self) {
        let _ = self.mark.as_ref().map(fs::remove_file);
    }
}
