//! What the cache has done, and how large it is. Each process adds its share once, as it ends.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use crate::sys::disk::entry;

/// The running estimate of the store's size. It errs high, and each trim sets it right.
pub const BYTES: &str = "bytes";

/// By name. A name that this release does not know is kept.
pub type Counters = BTreeMap<String, u64>;

/// Changes the counters under a lock, and returns them.
pub fn update(root: &Path, change: impl FnOnce(&mut Counters)) -> io::Result<Counters> {
    let mut counters = Counters::new();
    entry::update(&root.join("counters"), |text| {
        counters = serde_json::from_slice(text).unwrap_or_default();
        change(&mut counters);
        Ok(serde_json::to_vec(&counters)?)
    })?;
    Ok(counters)
}

/// For a cache that cannot be written to.
pub fn read(root: &Path) -> Counters {
    serde_json::from_slice(&fs::read(root.join("counters")).unwrap_or_default()).unwrap_or_default()
}
