//! The store on this machine's disk: each entry in a file of its own, named by its key.
//!
//! A file's modification time is when it was last used. Nothing here needs a list of all entries,
//! except trimming.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::{ActionKey, Kind, Store};
use crate::sys::disk::entry;
use crate::sys::process::supervisor;

/// Sizes count whole blocks, so that many small records are not taken for nothing.
const BLOCK: u64 = 4096;
/// A partial file this old was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// Precompiled headers take at most one part in this many, so that they cannot push results out.
const HEADERS_SHARE: u64 = 3;
/// A precompiled header that a job used this lately does not make way for another.
const IN_USE_FOR: Duration = Duration::from_secs(600);

pub struct LocalStore {
    pub root: PathBuf,
    added: AtomicU64,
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
    fn get(&self, key: &ActionKey) -> Option<Box<dyn Read>> {
        let path = self.path(key);
        let file = path.is_file().then(|| File::open(&path).ok())??;
        touch(&path);
        Some(Box::new(file))
    }

    fn put(&self, key: &ActionKey, content: &mut dyn Read) -> io::Result<()> {
        // A signal kills tools and removes their files, so what was seen since it came may be false.
        supervisor::halt_if_dying();
        let path = self.path(key);
        let mut file = entry::temporary_beside(&path)?;
        self.count(io::copy(&mut io::BufReader::with_capacity(128 << 10, content), file.as_file_mut())?);
        Ok(file.persist(path).map(drop)?)
    }
}

impl LocalStore {
    pub fn open(cache_folder: &Path) -> io::Result<Self> {
        Ok(Self { root: entry::open_root(cache_folder)?, added: AtomicU64::new(0) })
    }

    pub fn path(&self, key: &ActionKey) -> PathBuf {
        let (folder, file) = key.name();
        match key.kind {
            Kind::PrecompiledContent => self.root.join("headers").join(folder + &file),
            _ => self.root.join("entries").join(folder).join(file),
        }
    }

    /// The bytes that this process has added.
    pub fn added(&self) -> u64 {
        self.added.load(Ordering::Relaxed)
    }

    fn count(&self, bytes: u64) {
        self.added.fetch_add(bytes.max(1).next_multiple_of(BLOCK), Ordering::Relaxed);
    }

    /// Makes an empty entry, unless there is one. Returns its path, and whether there was.
    pub fn mark(&self, key: &ActionKey) -> io::Result<(PathBuf, bool)> {
        let path = self.path(key);
        entry::private_folder(path.parent().unwrap_or(&path))?;
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok((path, true)),
            made => made.map(|_| (path, false)).inspect(|_| self.count(0)),
        }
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
        let store = LocalStore::open(folder.path()).unwrap();
        let put = |kind, number: u8| {
            let key = ActionKey { kind, digest: [number; 32] };
            store.put(&key, &mut &[0; 10 * BLOCK as usize][..]).unwrap();
            key
        };
        let results: Vec<ActionKey> = (0..6).map(|number| put(Kind::Content, number)).collect();
        assert!(store.make_room_for_headers(90 * BLOCK));
        (0..22).for_each(|number| _ = put(Kind::PrecompiledContent, number));
        assert!(!store.make_room_for_headers(90 * BLOCK));
        assert_eq!(store.trim(90 * BLOCK).files, 9);
        assert!(results.iter().all(|key| store.get(key).is_some()));
    }
}
