//! A store keeps bytes by name. It is not trusted: whatever is read from it is checked.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use super::record::{Area, EntryName, Key, Record};
use crate::sys::disk::entry::{self, Digest};

pub trait Store: Sync {
    fn get(&self, name: &EntryName) -> Option<Box<dyn Read>>;
    /// An entry appears whole or not at all.
    fn put(&self, name: &EntryName, content: &mut dyn Read) -> io::Result<()>;

    /// Returns none if the entry is missing or damaged.
    fn records<R: Record>(&self, key: &Key<R>) -> Vec<R> {
        let stored = self.get(&key.name).and_then(|bytes| entry::decode(key.name.parts().1.as_ref(), bytes));
        let records: Vec<R> = stored.unwrap_or_default();
        records.into_iter().take(R::MAX_ENTRIES).filter(R::still_holds).collect()
    }

    /// Two writers at once may lose one's record, which costs a miss.
    fn add<R: Record>(&self, key: &Key<R>, record: &R) -> io::Result<()> {
        let earlier = if R::MAX_ENTRIES > 1 { self.records(key) } else { Vec::new() };
        let kept = earlier.iter().filter(|earlier| !record.replaces(earlier));
        let records: Vec<&R> = [record].into_iter().chain(kept).take(R::MAX_ENTRIES).collect();
        self.put(&key.name, &mut &entry::encode(key.name.parts().1.as_ref(), &records)?[..])
    }

    /// Returns `None` if the content is missing or damaged; `to` may then hold some of it.
    fn copy_content(&self, name: &EntryName, to: &mut impl Write) -> Option<()> {
        let (mut from, mut hasher, mut buffer) = (self.get(name)?, blake3::Hasher::new(), vec![0; 64 << 10]);
        while let count @ 1.. = from.read(&mut buffer).ok()? {
            hasher.update(&buffer[..count]);
            to.write_all(&buffer[..count]).ok()?;
        }
        (hasher.finalize() == name.digest).then_some(())
    }

    fn has_content(&self, name: &EntryName) -> bool {
        self.copy_content(name, &mut io::sink()).is_some()
    }

    fn add_content(&self, area: Area, file: &Path) -> io::Result<Digest> {
        let name = EntryName::of_content(area, crate::sys::disk::digest(file)?);
        if !self.has_content(&name) {
            self.put(&name, &mut File::open(file)?)?;
        }
        Ok(name.digest)
    }
}
