//! What this process has learnt of files, so that each is read once however many jobs use it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::clock::FileClock;
use super::lookups::Lookups;
use crate::sys::disk::entry::Digest;
use crate::sys::disk::{Stamp, digest};
use crate::sys::threads::OnceMap;

/// The kernel gives up on a chain of links at this length.
const MAX_LINKS: usize = 40;

/// A source's digest, and what its text looks up.
pub struct Scanned {
    pub digest: Digest,
    pub lookups: Lookups,
}

pub struct Files {
    pub clock: FileClock,
    stamps: OnceMap<OsString, Option<Stamp>>,
    digests: OnceMap<OsString, Option<Digest>>,
    scanned: OnceMap<(OsString, Stamp), Option<Arc<Scanned>>>,
}

impl Files {
    pub fn new() -> Self {
        let (stamps, digests, scanned) = Default::default();
        Self { clock: FileClock::start(), stamps, digests, scanned }
    }

    /// The file's stamp, as it was when first asked for.
    pub fn stamp(&self, path: &Path) -> Option<Stamp> {
        self.stamps.get_or_init(path.into(), || Stamp::of(path))
    }

    /// The file's digest, as it was when first asked for. A pipe has none, since its content is for the compiler.
    pub fn digest(&self, path: &Path) -> Option<Digest> {
        self.digests.get_or_init(path.into(), || {
            fs::metadata(path).ok().filter(|found| found.is_file() || found.is_dir())?;
            digest(path).ok()
        })
    }

    /// Scans the content that goes with `stamp`, if the file still has it.
    pub fn scan(&self, path: &Path, stamp: Stamp) -> Option<Arc<Scanned>> {
        self.scanned.get_or_init((path.into(), stamp), || {
            if !path.is_file() {
                return None;
            }
            let text = fs::read(path).ok().filter(|_| Stamp::of(path) == Some(stamp))?;
            Some(Arc::new(Scanned { digest: blake3::hash(&text).into(), lookups: Lookups::of(&text) }))
        })
    }
}

/// Tells which paths have led to the same place since this process began: no link on them is new, and no folder
/// has been renamed into them. It keeps its answers, so make one after the compile in question has ended.
pub struct SettledPaths<'a> {
    pub clock: &'a FileClock,
    answers: HashMap<PathBuf, bool>,
}

impl<'a> SettledPaths<'a> {
    pub fn new(clock: &'a FileClock) -> Self {
        Self { clock, answers: HashMap::new() }
    }

    pub fn contains(&mut self, path: &Path) -> bool {
        self.follow(path, MAX_LINKS)
    }

    fn follow(&mut self, path: &Path, links_left: usize) -> bool {
        let Some(parent) = path.parent() else { return true };
        if let Some(&answer) = self.answers.get(path) {
            return answer;
        }
        let answer = self.follow(parent, links_left) && self.is_last_step_settled(parent, path, links_left);
        self.answers.insert(path.to_owned(), answer);
        answer
    }

    fn is_last_step_settled(&mut self, parent: &Path, path: &Path, links_left: usize) -> bool {
        let Ok(found) = fs::symlink_metadata(path) else { return true };
        let stamp = Stamp::from(&found);
        if !found.is_symlink() {
            // A new entry in a folder sets both its times, and a rename of it only one.
            return !stamp.is_folder
                || stamp.changed == stamp.modified
                || self.clock.is_settled(path, &stamp);
        }
        links_left > 0
            && self.clock.is_settled(path, &stamp)
            && fs::read_link(path).is_ok_and(|target| self.follow(&parent.join(target), links_left - 1))
    }
}
