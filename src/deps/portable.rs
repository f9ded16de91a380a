//! A fingerprint on another machine, or in another checkout.

use std::path::Path;

use bstr::BString;

use super::{DepFingerprint, Files};

/// PrefixMaps paths from one checkout to another.
#[derive(Clone, Copy)]
pub struct PrefixMap<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
}

impl PrefixMap<'_> {
    pub fn apply(&self, path: &[u8]) -> BString {
        let inside = path.strip_prefix(self.from.as_os_str().as_encoded_bytes());
        match inside.filter(|inside| matches!(inside, [] | [b'/', ..])) {
            Some(inside) => [self.to.as_os_str().as_encoded_bytes(), inside].concat().into(),
            None => path.into(),
        }
    }
}

impl DepFingerprint {
    /// Another machine's stamps say nothing of this one's files, even where they are equal.
    pub fn forget_stamps(&mut self) {
        self.files.iter_mut().for_each(|file| file.stamp = file.stamp.matching_nothing());
        self.searched.iter_mut().for_each(|searched| searched.forget_stamps());
    }

    /// For a fingerprint that still holds: takes this machine's stamps, if that spares the next check from
    /// reading a file. Returns whether it did.
    pub fn renew_stamps(&mut self, files: &Files) -> bool {
        let mut is_renewed = false;
        for file in &mut self.files {
            if let Some(now) = files.settled_stamp(file.path())
                && now != file.stamp
            {
                (file.stamp, is_renewed) = (now, true);
            }
        }
        if is_renewed {
            self.searched.iter_mut().for_each(|searched| searched.renew_stamps(files));
        }
        is_renewed
    }

    /// What the same compile would read in the other checkout. None if it reached the first one by its
    /// name, which it would do from the other too.
    pub fn moved(&self, map: PrefixMap) -> Option<Self> {
        let mut moved = self.clone();
        moved.files.iter_mut().for_each(|file| file.path = map.apply(&file.path));
        moved.folders.iter_mut().for_each(|folder| folder.path = map.apply(&folder.path));
        moved.searched = self.searched.iter().map(|searched| searched.moved(map)).collect::<Option<_>>()?;
        moved.forget_stamps();
        Some(moved)
    }
}
