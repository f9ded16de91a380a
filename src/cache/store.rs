//! The cache on disk: records and file contents, each in a file of its own, named by a digest.
//!
//! A file's modification time is when it was last used. Nothing here needs a list of all entries,
//! except trimming.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use crate::sys::disk::entry::{self, Digest};

/// Sizes count whole blocks, so that many small records are not taken for nothing.
const BLOCK: u64 = 4096;
/// A partial file this old was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct Store {
    pub root: PathBuf,
    added: AtomicU64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
}

fn touch(path: &Path) -> bool {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    utimensat(CWD, path, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty()).is_ok()
}

fn copy_and_hash(from: &mut impl Read, to: &mut impl Write) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; 64 << 10]);
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().into()),
            count => {
                hasher.update(&buffer[..count]);
                to.write_all(&buffer[..count])?;
            }
        }
    }
}

impl Store {
    pub fn open(cache_folder: &Path) -> io::Result<Self> {
        Ok(Self { root: entry::open_root(cache_folder)?, added: AtomicU64::new(0) })
    }

    fn entries(&self) -> PathBuf {
        self.root.join("entries")
    }

    pub fn path(&self, key: &Digest, kind: &str) -> PathBuf {
        let name = entry::hex(key);
        self.entries().join(&name[..2]).join(format!("{}.{kind}", &name[2..]))
    }

    /// The bytes that this process has added.
    pub fn added(&self) -> u64 {
        self.added.load(Ordering::Relaxed)
    }

    fn count(&self, bytes: u64) {
        self.added.fetch_add(bytes.max(1).next_multiple_of(BLOCK), Ordering::Relaxed);
    }

    pub fn read<T: DeserializeOwned>(&self, key: &Digest, kind: &str) -> Option<T> {
        let path = self.path(key, kind);
        entry::read(&path).inspect(|_| _ = touch(&path))
    }

    /// A failure to store costs time later, and nothing now.
    pub fn write(&self, key: &Digest, kind: &str, value: &impl Serialize) {
        if let Ok(bytes) = entry::write(&self.path(key, kind), value) {
            self.count(bytes);
        }
    }

    /// Opens, or makes, an empty file that marks something. Returns whether it was there.
    pub fn mark(&self, key: &Digest, kind: &str) -> io::Result<(File, bool)> {
        let path = self.path(key, kind);
        entry::private_folder(path.parent().unwrap_or(&path))?;
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok((File::open(&path)?, true)),
            made => made.map(|file| (file, false)).inspect(|_| self.count(0)),
        }
    }

    pub fn content_path(&self, digest: &Digest) -> PathBuf {
        self.path(digest, "content")
    }

    pub fn add_content(&self, file: &Path) -> io::Result<Digest> {
        let digest = files::digest(file)?;
        if !self.has_content(&digest) {
            let path = self.content_path(&digest);
            let mut copy = entry::temporary_beside(&path)?;
            self.count(io::copy(&mut File::open(file)?, copy.as_file_mut())?);
            copy.persist(path)?;
        }
        Ok(digest)
    }

    /// Whether the content is there and sound, for a tool to read where it lies.
    pub fn has_content(&self, digest: &Digest) -> bool {
        let path = self.content_path(digest);
        let is_sound = path.is_file() && files::digest(&path).is_ok_and(|found| found == *digest);
        is_sound.then(|| touch(&path)).is_some()
    }

    /// None if the content is missing or damaged; `to` may then hold some of it.
    pub fn copy_content(&self, digest: &Digest, to: &mut File) -> Option<()> {
        let path = self.content_path(digest);
        let mut from = path.is_file().then(|| File::open(&path).ok())??;
        (copy_and_hash(&mut from, to).ok()? == *digest).then(|| _ = touch(&path))
    }

    pub fn restore(&self, digest: &Digest, to: &Path, mode: u32) -> Option<()> {
        let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(to).ok()?;
        self.copy_content(digest, &mut file).or_else(|| fs::remove_file(to).ok().and(None))
    }

    /// Removes the least recently used entries until no more than `limit` bytes remain.
    pub fn trim(&self, limit: u64) -> Usage {
        let shards = fs::read_dir(self.entries()).into_iter().flatten().flatten();
        let entries = shards.flat_map(|shard| fs::read_dir(shard.path()).into_iter().flatten().flatten());
        let mut found: Vec<(SystemTime, u64, PathBuf)> = Vec::new();
        for entry in entries {
            let Ok((used, size)) = entry.metadata().and_then(|found| Ok((found.modified()?, found.len())))
            else {
                continue;
            };
            if !entry.file_name().as_encoded_bytes().starts_with(b"partial-") {
                found.push((used, size.max(1).next_multiple_of(BLOCK), entry.path()));
            } else if used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let mut usage =
            Usage { files: found.len() as u64, bytes: found.iter().map(|(_, size, _)| size).sum() };
        found.sort_unstable();
        for (_, size, path) in found {
            if usage.bytes > limit && fs::remove_file(path).is_ok() {
                usage = Usage { files: usage.files - 1, bytes: usage.bytes - size };
            }
        }
        usage
    }

    pub fn clear(&self) -> io::Result<()> {
        for folder in [self.entries(), self.root.join("toolchains")] {
            match fs::remove_dir_all(folder) {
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
