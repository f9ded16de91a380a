//! The one kind of key that everything in the cache goes by.

use serde::Serialize;

use crate::sys::disk::entry::{Digest, digest_of, hex};

const VERSION: u32 = 2;

/// What a key names. Records name no fields, so a change to a type or to its meaning needs a new version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A file's bytes, by their digest.
    Content,
    /// The same for a precompiled header, which has a budget of its own.
    PrecompiledContent,
    Manifest,
    Link,
    BackEnd,
    Line,
    LastRun,
    Sightings,
    Prefix,
    Precompiled,
    Twins,
    /// What has lately gone wrong with a shared store.
    Health,
    /// An empty file, of which only being there or being locked counts.
    Mark,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ActionKey {
    pub kind: Kind,
    pub digest: Digest,
}

impl Kind {
    /// The first release also wrote `compile`, `link`, `bitcode`, `line`, `history`, `headers`, `h` and `seen`.
    fn extension(self) -> &'static str {
        match self {
            Self::Content => "content",
            Self::PrecompiledContent => "pch",
            Self::Manifest => "manifest",
            Self::Link => "linked",
            Self::BackEnd => "back-end",
            Self::Line => "unchanged",
            Self::LastRun => "last-run",
            Self::Sightings => "sightings",
            Self::Prefix => "prefix",
            Self::Precompiled => "precompiled",
            Self::Twins => "twins",
            Self::Health => "health",
            Self::Mark => "mark",
        }
    }
}

impl ActionKey {
    /// `inputs` is all that what it names depends on.
    pub fn new(kind: Kind, inputs: &impl Serialize) -> Self {
        Self { kind, digest: digest_of(&(kind.extension(), VERSION, inputs)) }
    }

    pub fn of_content(digest: &Digest) -> Self {
        Self { kind: Kind::Content, digest: *digest }
    }

    /// Its folder, and its file's name there.
    pub fn name(&self) -> (String, String) {
        let mut folder = hex(&self.digest);
        let file = format!("{}.{}", folder.split_off(2), self.kind.extension());
        (folder, file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_and_the_borders_between_inputs_count() {
        let keys = [
            ActionKey::new(Kind::Link, &("ab", "c")),
            ActionKey::new(Kind::Link, &("a", "bc")),
            ActionKey::new(Kind::Link, &(["a", "bc"].as_slice(), None::<u8>)),
            ActionKey::new(Kind::Manifest, &("ab", "c")),
        ];
        for (at, key) in keys.iter().enumerate() {
            assert!(keys[..at].iter().all(|other| other.digest != key.digest), "{at}");
        }
    }

    #[test]
    fn content_has_the_name_that_the_first_release_gave_it() {
        assert_eq!(
            ActionKey::of_content(&[0xab; 32]).name(),
            ("ab".into(), format!("{}.content", "ab".repeat(31)))
        );
    }
}
