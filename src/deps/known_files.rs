//! What earlier processes learnt of files, so that a header is read once for a whole build.
//!
//! A file is known by its path and its stamp, and only if it was settled when it was read. So any later edit has
//! changed its stamp.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::lookups::Lookups;
use crate::cache::{Key, LocalStore, Record, Store};
use crate::sys::disk::Stamp;
use crate::sys::disk::entry::Digest;
use crate::sys::threads::lock;

/// Every process reads the whole list, so it ends here. The files that were last used come first.
const MAX_FILES: usize = 6000;

type FileId = (BString, Stamp);

#[derive(Clone, Serialize, Deserialize)]
pub struct Content {
    pub digest: Digest,
    /// These stay encoded until they are needed, which is only after a miss.
    lookups: Option<BString>,
}

#[derive(Default, Serialize, Deserialize)]
struct FileList(Vec<(FileId, Content)>);

impl Record for FileList {
    const NAME: &'static str = "files";
    const VERSION: u32 = 1;
}

#[derive(Default)]
pub struct KnownFiles {
    store: Option<LocalStore>,
    earlier: OnceLock<HashMap<FileId, Content>>,
    changes: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    used: HashMap<FileId, Content>,
    has_new: bool,
}

impl Content {
    pub fn new(digest: Digest, lookups: Option<&Lookups>) -> Self {
        // A reason to bypass the cache is not stored, so such a file is scanned each time.
        let lookups = lookups.filter(|lookups| lookups.bypass.is_none());
        Self {
            digest,
            lookups: lookups.and_then(|lookups| postcard::to_stdvec(lookups).ok()).map(Into::into),
        }
    }

    pub fn lookups(&self) -> Option<Lookups> {
        postcard::from_bytes(self.lookups.as_ref()?).ok()
    }
}

/// Another release may find other lookups in the same text.
fn key() -> Key<FileList> {
    Key::new(&env!("CARGO_PKG_VERSION"))
}

fn id_of(path: &Path, stamp: Stamp) -> FileId {
    (path.as_os_str().as_encoded_bytes().into(), stamp)
}

impl KnownFiles {
    pub fn new(store: Option<LocalStore>) -> Self {
        Self { store, ..Self::default() }
    }

    fn load(&self) -> FileList {
        self.store.as_ref().and_then(|store| store.records(&key()).pop()).unwrap_or_default()
    }

    pub fn get(&self, path: &Path, stamp: Stamp) -> Option<&Content> {
        let id = id_of(path, stamp);
        let content = self.earlier.get_or_init(|| self.load().0.into_iter().collect()).get(&id)?;
        lock(&self.changes).used.entry(id).or_insert_with(|| content.clone());
        Some(content)
    }

    /// The file must have had `stamp` since before this process began, and until it had been read.
    pub fn add(&self, path: &Path, stamp: Stamp, content: Content) {
        let mut changes = lock(&self.changes);
        changes.used.insert(id_of(path, stamp), content);
        changes.has_new = true;
    }

    /// Stores what is new. Of two processes that do so at once, one's files are read again later.
    pub fn save(&self) {
        let Changes { used, has_new } = std::mem::take(&mut *lock(&self.changes));
        let Some(store) = self.store.as_ref().filter(|_| has_new) else { return };
        let mut others = self.load().0;
        others.retain(|(id, _)| !used.contains_key(id));
        let _ = store.add(&key(), &FileList(used.into_iter().chain(others).take(MAX_FILES).collect()));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::deps::{DepFingerprint, Files};

    #[test]
    fn a_record_keeps_its_bytes() {
        let lookups = Lookups::of(b"#include <a.h>\n#define B __has_include(\"b.h\")\nasm(__DATE__);");
        let id = id_of("w.h".as_ref(), DepFingerprint::sample().files[0].stamp);
        crate::cache::assert_pinned(&FileList(vec![(id, Content::new([1; 32], Some(&lookups)))]));
    }

    #[test]
    fn a_later_process_knows_a_file_only_while_it_is_settled_and_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let (header, store) = (folder.path().join("a.h"), LocalStore { root: folder.path().join("store") });
        let start = || {
            let files = Files::new(Some(store.clone()));
            files.clock.wait_for_tick();
            files
        };
        let read = |files: Files| {
            let scanned = files.scan(&header, Stamp::of(&header).unwrap()).unwrap();
            assert_eq!(Some(scanned.digest), files.header_digest(&header));
            assert_eq!(scanned.digest, *blake3::hash(&fs::read(&header).unwrap()).as_bytes());
            assert_eq!(scanned.lookups, Lookups::of(&fs::read(&header).unwrap()));
            files.save();
        };
        let is_known =
            || KnownFiles::new(Some(store.clone())).get(&header, Stamp::of(&header).unwrap()).is_some();
        for text in ["#include <a.h>\n", "#include <b.h>\n", "#embed \"c.bin\"\n"] {
            let started_before = start();
            fs::write(&header, text).unwrap();
            read(started_before);
            assert!(!is_known());
            read(start());
            assert!(is_known());
            read(start());
        }
    }
}
