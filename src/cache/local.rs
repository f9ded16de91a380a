//! The store on this machine's disk: each entry in a file of its own, named by its key.
//!
//! A file's modification time is when it was last used. Nothing here needs a list of all entries,
//! except trimming.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::counters::{self, BYTES};
use super::{Area, EntryName, Key, Record, Store};
use crate::sys::disk::entry;
use crate::sys::env::Env;
use crate::sys::process::supervisor;

/// Sizes count whole blocks, so that many small records are not taken for nothing.
const BLOCK: u64 = 4096;
/// A partial file this old was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// Precompiled headers take at most one part in this many, so that they cannot push results out.
const HEADERS_SHARE: u64 = 3;
/// A precompiled header that a job used this lately does not make way for another.
const IN_USE_FOR: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct LocalStore {
    pub root: PathBuf,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
}

fn touch(path: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let _ = utimensat(CWD, path, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty());
}

fn entries(folder: PathBuf) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

impl Store for LocalStore {
    fn get(&self, name: &EntryName) -> Option<Box<dyn Read>> {
        // Opening a FIFO would block.
        let path = Some(self.path(name)).filter(|path| path.is_file())?;
        let file = File::open(&path).ok()?;
        touch(&path);
        Some(Box::new(file))
    }

    fn put(&self, name: &EntryName, content: &mut dyn Read) -> io::Result<()> {
        // A signal kills tools and removes their files, so what was seen since it came may be false.
        supervisor::halt_if_dying();
        let path = self.path(name);
        let mut file = entry::temporary_beside(&path)?;
        self.count(io::copy(&mut io::BufReader::with_capacity(128 << 10, content), file.as_file_mut())?);
        Ok(file.persist(path).map(drop)?)
    }
}

impl LocalStore {
    pub fn open(env: &Env) -> Result<Self> {
        let folder = env.cache_folder().context("neither HIPDRV_CACHE_DIR nor HOME is set")?;
        Ok(Self { root: entry::open_root(&folder).with_context(|| folder.display().to_string())? })
    }

    pub fn path(&self, name: &EntryName) -> PathBuf {
        let (folder, file) = name.parts();
        match name.area {
            Area::Entries => self.root.join("entries").join(folder).join(file),
            Area::Headers => self.root.join("headers").join(folder + &file),
            Area::Toolchains => self.root.join("toolchains").join(folder + &file),
        }
    }

    /// Counts an entry as it is written, so that those of an interrupted build count too. With the counters
    /// lost, so is the size, until the next trim.
    fn count(&self, bytes: u64) {
        let add = |size: &mut u64| *size = size.saturating_add(bytes.max(1).next_multiple_of(BLOCK));
        let _ = counters::update(&self.root, |all| all.get_mut(BYTES).into_iter().for_each(add));
    }

    /// Replaces a record that many processes change, under a lock.
    pub fn update<R: Record>(&self, key: &Key<R>, change: impl FnOnce(Option<R>) -> R) -> io::Result<()> {
        let (path, name) = (self.path(&key.name), key.name.parts().1);
        entry::private_folder(path.parent().unwrap_or(&path))?;
        entry::update(&path, |old| {
            if old.is_empty() {
                self.count(0);
            }
            let earlier = entry::decode::<Vec<R>>(name.as_ref(), old).and_then(|mut records| records.pop());
            entry::encode(name.as_ref(), &vec![change(earlier)])
        })
    }

    /// Adds a process's counts, and trims the store if it has outgrown `max_size`.
    pub fn add_counts(&self, counts: impl Iterator<Item = (String, u64)>, max_size: u64) {
        let all = counters::update(&self.root, |all| {
            for (name, amount) in counts {
                let counter = all.entry(name).or_default();
                *counter = counter.saturating_add(amount);
            }
        });
        if all.is_ok_and(|all| all.get(BYTES).is_none_or(|&size| size > max_size)) {
            self.make_room(max_size);
        }
    }

    /// Trims the store to somewhat below `max_size`, unless another process is doing so.
    pub fn make_room(&self, max_size: u64) -> Option<Usage> {
        let turn = File::open(&self.root).ok()?;
        turn.try_lock().ok()?;
        let before =
            counters::update(&self.root, |all| _ = all.entry(BYTES.into()).or_default()).ok()?[BYTES];
        let usage = self.trim(max_size / 10 * 9);
        let _ = counters::update(&self.root, |all| {
            let added_meanwhile = all.get(BYTES).map_or(0, |now| now.saturating_sub(before));
            all.insert(BYTES.into(), usage.bytes + added_meanwhile);
        });
        Some(usage)
    }

    /// Returns the room that is left on its disk.
    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.root).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Whether a store of `max_size` has room for another precompiled header, once those that are not
    /// in use have made way.
    pub fn make_room_for_headers(&self, max_size: u64) -> bool {
        let share = max_size / HEADERS_SHARE;
        let left = trim(entries(self.root.join("headers")), share / 10 * 8, IN_USE_FOR);
        left.bytes + 2 * left.bytes / left.files.max(1) <= share
    }

    /// Removes the least recently used entries until no more than `limit` bytes remain.
    pub fn trim(&self, limit: u64) -> Usage {
        let headers = trim(entries(self.root.join("headers")), limit / HEADERS_SHARE, Duration::ZERO);
        let all = entries(self.root.join("entries")).flat_map(|shard| entries(shard.path()));
        let all = all.chain(entries(self.root.join("toolchains")));
        let rest = trim(all, limit.saturating_sub(headers.bytes), Duration::ZERO);
        Usage { files: headers.files + rest.files, bytes: headers.bytes + rest.bytes }
    }

    pub fn clear(&self) -> io::Result<()> {
        for folder in ["entries", "headers", "toolchains"] {
            match fs::remove_dir_all(self.root.join(folder)) {
                // A build may be adding to it right now.
                Err(error)
                    if [io::ErrorKind::NotFound, io::ErrorKind::DirectoryNotEmpty]
                        .contains(&error.kind()) => {}
                result => result?,
            }
        }
        Ok(())
    }
}

/// Removes the least recently used of `entries`, but none that is younger than `least_age`.
fn trim(entries: impl Iterator<Item = fs::DirEntry>, limit: u64, least_age: Duration) -> Usage {
    let mut found: Vec<(SystemTime, u64, PathBuf)> = Vec::new();
    for entry in entries {
        let Ok((used, size)) = entry.metadata().and_then(|found| Ok((found.modified()?, found.len()))) else {
            continue;
        };
        if !entry.file_name().as_encoded_bytes().starts_with(b"partial-") {
            found.push((used, size.max(1).next_multiple_of(BLOCK), entry.path()));
        } else if used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
            let _ = fs::remove_file(entry.path());
        }
    }
    let mut usage = Usage { files: found.len() as u64, bytes: found.iter().map(|(_, size, _)| size).sum() };
    found.sort_unstable();
    for (used, size, path) in found {
        if usage.bytes > limit
            && used.elapsed().unwrap_or_default() >= least_age
            && fs::remove_file(path).is_ok()
        {
            usage = Usage { files: usage.files - 1, bytes: usage.bytes - size };
        }
    }
    usage
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precompiled_headers_keep_to_their_share_and_older_results_stay() {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore { root: folder.path().into() };
        let put = |area, number: u8| {
            let key = EntryName::of_content(area, [number; 32]);
            store.put(&key, &mut &[0; 10 * BLOCK as usize][..]).unwrap();
            key
        };
        let results: Vec<EntryName> = (0..6).map(|number| put(Area::Entries, number)).collect();
        assert!(store.make_room_for_headers(90 * BLOCK));
        (0..22).for_each(|number| _ = put(Area::Headers, number));
        assert!(!store.make_room_for_headers(90 * BLOCK));
        assert_eq!(store.trim(90 * BLOCK).files, 9);
        assert!(results.iter().all(|key| store.get(key).is_some()));
    }
}
