//! The kinds of record that the cache keeps, and the keys that they go by.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::disk::entry::{Digest, digest_of, hex};

/// A record is a value that the cache keeps. One key holds a short list of them, the newest first.
pub trait Record: Serialize + DeserializeOwned + Send + 'static {
    /// The extension of its files.
    const NAME: &'static str;
    /// The version is part of every key. Stored bytes name no fields, so raise it with any change to the type
    /// or to its meaning. Records of other versions are never read, and age out.
    const VERSION: u32;
    const AREA: Area = Area::Entries;
    /// Whether it also goes to the shared store, and is looked for there.
    const IS_SHARED: bool = false;
    const MAX_ENTRIES: usize = 1;

    /// The digests of the files that it needs, which are uploaded with it.
    fn contents(&self) -> Vec<Digest> {
        Vec::new()
    }

    /// Whether it makes an earlier record under its key useless.
    fn replaces(&self, _earlier: &Self) -> bool {
        false
    }

    /// Whether it is still true. One that is not is passed over.
    fn still_holds(&self) -> bool {
        true
    }
}

/// An area is a folder of the local store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Entries,
    /// This area holds precompiled headers, and has a budget of its own.
    Headers,
    /// This area holds what is known of toolchains, and is used with the cache off too.
    Toolchains,
}

/// The name of one entry of a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EntryName {
    pub(super) area: Area,
    pub(super) digest: Digest,
    pub(super) extension: &'static str,
}

const CONTENT: &str = "content";

impl EntryName {
    /// Names a file's bytes by their digest.
    pub fn of_content(area: Area, digest: Digest) -> Self {
        Self { area, digest, extension: CONTENT }
    }

    pub(super) fn is_content(&self) -> bool {
        self.extension == CONTENT
    }

    /// Returns its folder, and its file's name there.
    pub(super) fn parts(&self) -> (String, String) {
        let mut folder = hex(&self.digest);
        let file = format!("{}.{}", folder.split_off(2), self.extension);
        (folder, file)
    }
}

/// The key of records of type `R`.
pub struct Key<R> {
    pub(super) name: EntryName,
    record: PhantomData<fn() -> R>,
}

impl<R> Clone for Key<R> {
    fn clone(&self) -> Self {
        Self { name: self.name, record: PhantomData }
    }
}

impl<R: Record> Key<R> {
    /// `inputs` is all that the record depends on.
    pub fn new(inputs: &impl Serialize) -> Self {
        let digest = digest_of(&(R::NAME, R::VERSION, inputs));
        Self { name: EntryName { area: R::AREA, digest, extension: R::NAME }, record: PhantomData }
    }
}

/// Only the key of a mark says anything: it notes that something has happened.
#[derive(Serialize, serde::Deserialize)]
pub struct Mark;

impl Record for Mark {
    const NAME: &'static str = "mark";
    const VERSION: u32 = 2;
}

/// Fails unless `sample` has the bytes that `fixtures/records` holds for its name and version.
#[cfg(test)]
#[track_caller]
pub fn assert_pinned<R: Record>(sample: &R) {
    let path = format!("{}/fixtures/records/{}.{}", env!("CARGO_MANIFEST_DIR"), R::NAME, R::VERSION);
    let bytes = postcard::to_stdvec(sample).unwrap();
    let text: String = bytes.iter().map(|byte| format!("{byte:02x}")).chain(["\n".into()]).collect();
    let Ok(pinned) = std::fs::read_to_string(&path) else {
        std::fs::write(&path, text).unwrap();
        panic!("this version is new: commit {path}");
    };
    assert_eq!(text, pinned, "the bytes of a stored record have changed: raise its VERSION");
    assert!(postcard::from_bytes::<R>(&bytes).is_ok());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Serialize, serde::Deserialize)]
    struct OldMark;

    impl Record for OldMark {
        const NAME: &'static str = Mark::NAME;
        const VERSION: u32 = Mark::VERSION - 1;
    }

    #[test]
    fn versions_and_the_borders_between_inputs_count() {
        let names = [
            Key::<Mark>::new(&("ab", "c")).name,
            Key::<Mark>::new(&("a", "bc")).name,
            Key::<Mark>::new(&(["a", "bc"].as_slice(), None::<u8>)).name,
            Key::<OldMark>::new(&("ab", "c")).name,
        ];
        for (at, name) in names.iter().enumerate() {
            assert!(!names[..at].contains(name), "{at}");
        }
        assert_pinned(&Mark);
    }

    #[test]
    fn content_has_the_name_that_the_first_release_gave_it() {
        let name = EntryName::of_content(Area::Entries, [0xab; 32]);
        assert_eq!(name.parts(), ("ab".into(), format!("{}.content", "ab".repeat(31))));
    }
}
