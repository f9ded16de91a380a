//! What this process has learnt of files, so that each is read once however many jobs use it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::lookups::Lookups;
use crate::sys::disk::Stamp;
use crate::sys::disk::entry::{Digest, digest_of};

/// Some file systems keep times to one or two seconds.
const COARSEST_TIME: i64 = 2;

pub struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    fn locked(&self) -> MutexGuard<'_, HashMap<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.locked().get(key).cloned()
    }

    pub fn set(&self, key: K, value: V) {
        self.locked().insert(key, value);
    }

    /// Threads that compute at once all get the value that was done first.
    pub fn get_or(&self, key: K, compute: impl FnOnce() -> V) -> V {
        self.get(&key).unwrap_or_else(|| {
            let value = compute();
            self.locked().entry(key).or_insert(value).clone()
        })
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, Arc<OnceLock<V>>> {
    /// One thread computes, and the others that ask for `key` wait for it.
    pub fn once(&self, key: K, compute: impl FnOnce() -> V) -> V {
        self.get_or(key, Arc::default).get_or_init(compute).clone()
    }
}

pub struct Text {
    pub digest: Digest,
    pub lookups: Lookups,
}

/// The kernel gives up on a chain of links at this length.
const MAX_LINKS: usize = 40;

/// Jobs begin and end at about the same time, so one reads a file while the others wait.
type ReadOnce<T> = Arc<OnceLock<Option<T>>>;

pub struct Files {
    started: (i64, i64),
    stamps: Memo<Vec<u8>, Option<Stamp>>,
    digests: Memo<Vec<u8>, ReadOnce<Digest>>,
    texts: Memo<(PathBuf, Stamp), ReadOnce<Arc<Text>>>,
}

fn now(clock: ClockId) -> (i64, i64) {
    let time = clock_gettime(clock);
    (time.tv_sec, time.tv_nsec)
}

/// A folder's digest is that of its list of names.
pub fn digest(path: &Path) -> io::Result<Digest> {
    let file = File::open(path)?;
    if file.metadata()?.is_dir() {
        let mut names: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        return Ok(digest_of(&names));
    }
    Ok(blake3::Hasher::new().update_reader(file)?.finalize().into())
}

impl Files {
    pub fn new() -> Self {
        Self {
            started: now(ClockId::Realtime),
            stamps: Memo::default(),
            digests: Memo::default(),
            texts: Memo::default(),
        }
    }

    /// File times come from a clock that ticks every few milliseconds. Once it has passed our start,
    /// any edit gets a later time than that; so no compile may read a file before.
    pub fn wait_for_tick(&self) {
        for _ in 0..100 {
            if now(ClockId::RealtimeCoarse) > self.started {
                return;
            }
            std::thread::sleep(Duration::from_micros(500));
        }
    }

    /// Whether a file has stayed as it is since before any compile of ours began.
    pub fn is_settled(&self, stamp: &Stamp) -> bool {
        let (seconds, nanoseconds) = stamp.changed;
        (seconds + if nanoseconds == 0 { COARSEST_TIME } else { 0 }, nanoseconds) <= self.started
    }

    /// Whether `path` has led to the same place since then: no link on the way is new, and no folder
    /// has been renamed into it.
    /// `checked` holds the answers since the compile in question ended.
    pub fn is_way_settled(&self, path: &Path, checked: &Memo<PathBuf, bool>) -> bool {
        self.follow(path, checked, MAX_LINKS)
    }

    fn follow(&self, path: &Path, checked: &Memo<PathBuf, bool>, links: usize) -> bool {
        let Some(parent) = path.parent() else { return true };
        let is_own_step_settled = || {
            let Ok(found) = fs::symlink_metadata(path) else { return true };
            let stamp = Stamp::from(&found);
            match found.is_symlink().then(|| fs::read_link(path).ok()).flatten() {
                Some(target) => {
                    links > 0
                        && self.is_settled(&stamp)
                        && self.follow(&parent.join(target), checked, links - 1)
                }
                // A new entry in a folder sets both its times, and a rename of it only one.
                None => !stamp.is_folder || stamp.changed == stamp.modified || self.is_settled(&stamp),
            }
        };
        checked.get_or(path.to_owned(), || self.follow(parent, checked, links) && is_own_step_settled())
    }

    /// As it was when first asked for.
    pub fn stamp(&self, path: &Path) -> Option<Stamp> {
        self.stamps.get_or(path.as_os_str().as_encoded_bytes().to_vec(), || Stamp::of(path))
    }

    /// As it was when first asked for. Never opens a pipe, whose content is for the compiler.
    pub fn digest(&self, path: &Path) -> Option<Digest> {
        let is_readable = || fs::metadata(path).is_ok_and(|found| found.is_file() || found.is_dir());
        let read = || is_readable().then(|| digest(path).ok())?;
        self.digests.once(path.as_os_str().as_encoded_bytes().to_vec(), read)
    }

    /// The content that goes with `stamp`, if the file still has it.
    pub fn text(&self, path: &Path, stamp: Stamp) -> Option<Arc<Text>> {
        let read = || {
            let text = path.is_file().then(|| fs::read(path).ok())??;
            (Stamp::of(path) == Some(stamp))
                .then(|| Arc::new(Text { digest: blake3::hash(&text).into(), lookups: Lookups::of(&text) }))
        };
        self.texts.once((path.to_owned(), stamp), read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_was_handed_out_is_not_replaced_by_a_slower_one() {
        let memo = Memo::default();
        let slower = memo.get_or("key", || memo.get_or("key", || 1) + 1);
        assert_eq!((slower, memo.get(&"key")), (1, Some(1)));
    }
}
