//! What this process has learnt of files, so that each is read once however many jobs use it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::clock::FileClock;
use super::known_files::{Content, KnownFiles};
use super::lookups::Lookups;
use crate::cache::LocalStore;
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
    known: KnownFiles,
    /// Each stamp has its file's device beside it.
    stamps: OnceMap<OsString, Option<(Stamp, u64)>>,
    digests: OnceMap<OsString, Option<Digest>>,
    header_digests: OnceMap<OsString, Option<Digest>>,
    scanned: OnceMap<(OsString, Stamp), Option<Arc<Scanned>>>,
}

impl Files {
    /// With a store, it also learns from earlier processes, and [`Self::save`] lets later ones learn from it.
    pub fn new(store: Option<LocalStore>) -> Self {
        let (stamps, digests, header_digests, scanned) = Default::default();
        Self {
            clock: FileClock::start(),
            known: KnownFiles::new(store),
            stamps,
            digests,
            header_digests,
            scanned,
        }
    }

    pub fn save(&self) {
        self.known.save();
    }

    /// The file's stamp, as it was when first asked for.
    pub fn stamp(&self, path: &Path) -> Option<Stamp> {
        Some(self.stamp_and_device(path)?.0)
    }

    /// Returns that stamp only if the file has had it since before this process began.
    pub fn settled_stamp(&self, path: &Path) -> Option<Stamp> {
        let (stamp, device) = self.stamp_and_device(path)?;
        self.clock.is_settled_on(path, &stamp, || Some(device)).then_some(stamp)
    }

    fn stamp_and_device(&self, path: &Path) -> Option<(Stamp, u64)> {
        let look = || fs::metadata(path).ok().map(|found| (Stamp::from(&found), found.dev()));
        self.stamps.get_or_init(path.into(), look)
    }

    /// The file's digest, as it was when first asked for. A pipe has none, since its content is for the compiler.
    pub fn digest(&self, path: &Path) -> Option<Digest> {
        self.digests.get_or_init(path.into(), || {
            fs::metadata(path).ok().filter(|found| found.is_file() || found.is_dir())?;
            digest(path).ok()
        })
    }

    /// Returns the digest of a file that other compiles are likely to read too.
    pub fn header_digest(&self, path: &Path) -> Option<Digest> {
        let stamp = self.stamp(path)?;
        if let Some(content) = self.known.get(path, stamp) {
            return Some(content.digest);
        }
        let hash = |file: &mut File| Ok(blake3::Hasher::new().update_reader(file)?.finalize().into());
        self.header_digests.get_or_init(path.into(), || {
            let Some(digest) = self.read_with_stamp(path, stamp, hash) else { return self.digest(path) };
            self.remember(path, stamp, Content::new(digest, None));
            Some(digest)
        })
    }

    /// Scans the content that goes with `stamp`, unless the file has lost that before anyone read it.
    pub fn scan(&self, path: &Path, stamp: Stamp) -> Option<Arc<Scanned>> {
        let recall = || {
            let content = self.known.get(path, stamp)?;
            Some(Scanned { digest: content.digest, lookups: content.lookups()? })
        };
        let scan = || recall().or_else(|| self.read_and_scan(path, stamp)).map(Arc::new);
        self.scanned.get_or_init((path.into(), stamp), scan)
    }

    fn read_and_scan(&self, path: &Path, stamp: Stamp) -> Option<Scanned> {
        let mut text = Vec::new();
        self.read_with_stamp(path, stamp, |file| file.read_to_end(&mut text))?;
        let (digest, lookups) = (blake3::hash(&text).into(), Lookups::of(&text));
        self.remember(path, stamp, Content::new(digest, Some(&lookups)));
        Some(Scanned { digest, lookups })
    }

    /// Returns what `read` makes of a plain file, if that still has `stamp` afterwards.
    fn read_with_stamp<T>(
        &self,
        path: &Path,
        stamp: Stamp,
        read: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> Option<T> {
        // An edit from now on gets a later time than any settled file has.
        self.clock.wait_for_tick();
        let mut file = path.is_file().then(|| File::open(path).ok())??;
        read(&mut file).ok().filter(|_| file.metadata().is_ok_and(|now| Stamp::from(&now) == stamp))
    }

    fn remember(&self, path: &Path, stamp: Stamp, content: Content) {
        if self.clock.is_settled(path, &stamp) {
            self.known.add(path, stamp, content);
        }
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
