//! Walks to each place where a header could be, and notes what is there.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::files::Files;
use super::snapshot::{Found, path_of};
use crate::sys::disk::Stamp;

pub struct Looked {
    pub path: PathBuf,
    /// While this holds, the names need no second look.
    pub stamp: Option<Stamp>,
    pub itself: Found,
    /// With the folder that each leads to, if it has been entered.
    pub names: HashMap<Vec<u8>, (Found, Option<FolderId>)>,
}

#[derive(Clone, Copy)]
pub struct FolderId(usize);

pub struct Search<'a> {
    files: &'a Files,
    pub folders: Vec<Looked>,
    by_path: HashMap<PathBuf, FolderId>,
    /// A header appeared or changed after the start, so the compile may or may not have seen it.
    pub is_unsettled: bool,
}

impl<'a> Search<'a> {
    pub fn new(files: &'a Files) -> Self {
        Self { files, folders: Vec::new(), by_path: HashMap::new(), is_unsettled: false }
    }

    pub fn folder(&mut self, path: &Path) -> FolderId {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        *self.by_path.entry(path.to_owned()).or_insert_with(|| {
            let stamp = Stamp::of(path);
            let settled = stamp.filter(|stamp| self.files.is_settled(stamp));
            self.folders.push(Looked {
                path: path.to_owned(),
                stamp: settled,
                itself: Found::of(stamp),
                names: HashMap::new(),
            });
            FolderId(self.folders.len() - 1)
        })
    }

    /// Notes each step from `start` to `name`, as far as the first that is missing.
    pub fn look(&mut self, start: FolderId, name: &[u8]) {
        let mut current = if name.starts_with(b"/") { self.folder(Path::new("/")) } else { start };
        for step in name.split_str("/").filter(|step| !step.is_empty() && !step.contains(&0)) {
            match self.step(current, step) {
                Some(next) => current = next,
                None => return,
            }
        }
    }

    fn step(&mut self, folder: FolderId, name: &[u8]) -> Option<FolderId> {
        let looked = Some(&mut self.folders[folder.0]).filter(|looked| looked.itself == Found::Folder)?;
        if let Some((_, next)) = looked.names.get(name) {
            return *next;
        }
        let path = looked.path.join(path_of(name));
        let stamp = match fs::symlink_metadata(&path) {
            Ok(found) if found.is_symlink() => {
                // What a link leads to can come and go with no change to this folder.
                let target = Stamp::of(&path);
                looked.stamp = looked.stamp.filter(|_| target.is_some());
                self.is_unsettled |= !self.files.is_settled(&Stamp::from(&found));
                target
            }
            found => found.ok().as_ref().map(Stamp::from),
        };
        self.is_unsettled |= stamp.is_some_and(|stamp| !stamp.is_folder && !self.files.is_settled(&stamp));
        let found = Found::of(stamp);
        let next = (found == Found::Folder).then(|| self.folder(&path));
        self.folders[folder.0].names.insert(name.to_vec(), (found, next));
        next
    }
}
