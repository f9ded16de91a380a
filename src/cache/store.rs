//! A place that keeps bytes by key. It is not trusted: whatever is read from it is checked.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ActionKey;
use crate::sys::disk::entry::{self, Digest};

pub trait Store: Sync {
    fn get(&self, key: &ActionKey) -> Option<Box<dyn Read>>;
    /// An entry appears whole or not at all.
    fn put(&self, key: &ActionKey, content: &mut dyn Read) -> io::Result<()>;

    /// None for a record that is missing or damaged.
    fn read<T: DeserializeOwned>(&self, key: &ActionKey) -> Option<T> {
        entry::decode(key.name().1.as_ref(), self.get(key)?)
    }

    /// A failure to store costs time later, and nothing now.
    fn write(&self, key: &ActionKey, value: &impl Serialize) {
        let _ = entry::encode(key.name().1.as_ref(), value).and_then(|bytes| self.put(key, &mut &bytes[..]));
    }

    /// None if the content is missing or damaged; `to` may then hold some of it.
    fn copy_content(&self, key: &ActionKey, to: &mut impl Write) -> Option<()> {
        let (mut from, mut hasher, mut buffer) = (self.get(key)?, blake3::Hasher::new(), vec![0; 64 << 10]);
        while let count @ 1.. = from.read(&mut buffer).ok()? {
            hasher.update(&buffer[..count]);
            to.write_all(&buffer[..count]).ok()?;
        }
        (hasher.finalize() == key.digest).then_some(())
    }

    fn has_content(&self, key: &ActionKey) -> bool {
        self.copy_content(key, &mut io::sink()).is_some()
    }

    fn add_content(&self, kind: super::Kind, file: &Path) -> io::Result<Digest> {
        let key = ActionKey { kind, digest: crate::sys::disk::digest(file)? };
        if !self.has_content(&key) {
            self.put(&key, &mut File::open(file)?)?;
        }
        Ok(key.digest)
    }
}
