//! The places where a file was looked for, and what was there.
//!
//! Folders that are searched for the same names share one list of them, and a folder is listed rather
//! than asked for each name. So the cost grows with folders plus names, not with their product.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::files::{Files, SettledPaths};
use super::portable::PrefixMap;
use crate::sys::disk::Stamp;
use crate::text::path_of;

/// Up to this many names, asking for each is cheaper than listing a folder.
const FEW_NAMES: usize = 12;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Folder {
    path: BString,
    /// While this holds, the names need no second look.
    stamp: Option<Stamp>,
    /// Each name that is there, by its place in the list, and whether it is a folder.
    present: Vec<(usize, bool)>,
}

/// Folders that were each searched for the same names.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Searched {
    /// With a NUL between them.
    names: BString,
    folders: Vec<Folder>,
}

struct Names<'a> {
    list: Vec<&'a [u8]>,
    /// A file system may ignore case.
    by_lower_case: HashMap<Vec<u8>, Vec<usize>>,
}

impl<'a> Names<'a> {
    fn new(list: Vec<&'a [u8]>) -> Self {
        let mut by_lower_case: HashMap<Vec<u8>, Vec<usize>> = HashMap::new();
        for (at, name) in list.iter().enumerate().filter(|_| list.len() > FEW_NAMES) {
            by_lower_case.entry(name.to_ascii_lowercase()).or_default().push(at);
        }
        Self { list, by_lower_case }
    }

    /// The places of the names that may be in `folder`, in order.
    fn candidates(&self, folder: &Path) -> Vec<usize> {
        let Some(entries) = (self.list.len() > FEW_NAMES).then(|| fs::read_dir(folder).ok()).flatten() else {
            return (0..self.list.len()).collect();
        };
        let listed = entries.flatten().map(|entry| entry.file_name().as_encoded_bytes().to_ascii_lowercase());
        let listed = listed.chain([b".".to_vec(), b"..".to_vec()]);
        let mut found: Vec<usize> =
            listed.filter_map(|name| self.by_lower_case.get(&name)).flatten().copied().collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}

impl Searched {
    #[cfg(test)]
    pub fn sample(stamp: Stamp) -> Self {
        let folder = Folder { path: "inc".into(), stamp: Some(stamp), present: vec![(1, true)] };
        Self { names: "a.h\0sub".into(), folders: vec![folder] }
    }

    pub fn forget_stamps(&mut self) {
        self.folders.iter_mut().for_each(|folder| folder.stamp = None);
    }

    pub fn renew_stamps(&mut self, files: &Files) {
        let names = Names::new(self.names.split_str("\0").collect());
        for folder in &mut self.folders {
            let path = path_of(&folder.path);
            let is_dangling = |at: usize| {
                let entry = path.join(path_of(names.list[at]));
                files.stamp(&entry).is_none() && entry.is_symlink()
            };
            let now = files.settled_stamp(path);
            folder.stamp =
                now.filter(|_| now == folder.stamp || !names.candidates(path).into_iter().any(is_dangling));
        }
    }

    pub fn moved(&self, map: PrefixMap) -> Option<Self> {
        let own_name = map.from.file_name()?.as_encoded_bytes();
        let leads_in = |folder: &Folder| {
            map.from.parent() == Some(path_of(&folder.path))
                && self.names.split_str("\0").any(|name| name == own_name)
        };
        let folders =
            self.folders.iter().map(|folder| Folder { path: map.apply(&folder.path), ..folder.clone() });
        (!self.folders.iter().any(leads_in))
            .then(|| Self { names: self.names.clone(), folders: folders.collect() })
    }

    /// A path that has come or gone, and whether it has come.
    pub fn first_change(&self, files: &Files) -> Option<(PathBuf, bool)> {
        let mut names = None;
        self.folders.iter().find_map(|folder| {
            let (path, then) = (path_of(&folder.path), &folder.present);
            let stamp = files.stamp(path);
            if stamp == folder.stamp && (stamp.is_some() || then.is_empty()) {
                return None;
            }
            let names = names.get_or_insert_with(|| Names::new(self.names.split_str("\0").collect()));
            let there = |at: usize| Some((at, files.stamp(&path.join(path_of(names.list[at])))?.is_folder));
            let now: Vec<(usize, bool)> =
                stamp.iter().flat_map(|_| names.candidates(path)).filter_map(there).collect();
            let first_lacking = |these: &[(usize, bool)], those: &[(usize, bool)]| {
                let (at, _) = these.iter().find(|one| those.binary_search(one).is_err())?;
                Some(path.join(path_of(names.list.get(*at)?)))
            };
            first_lacking(&now, then)
                .map(|new| (new, true))
                .or_else(|| Some((first_lacking(then, &now)?, false)))
        })
    }
}

pub struct Search<'a> {
    settled: SettledPaths<'a>,
    pub searched: Vec<Searched>,
    /// Each file that was there.
    pub found: Vec<(PathBuf, Stamp)>,
    /// This appeared or changed after the start, so the compile may or may not have seen it.
    pub unsettled: Option<PathBuf>,
}

impl<'a> Search<'a> {
    pub fn new(settled: SettledPaths<'a>) -> Self {
        Self { settled, searched: Vec::new(), found: Vec::new(), unsettled: None }
    }

    /// Notes what each of `folders` has under each of `names`.
    pub fn look<'n>(&mut self, folders: &[&Path], names: impl IntoIterator<Item = &'n [u8]>) {
        let names = names.into_iter().filter(|name| !name.contains(&0));
        let (absolute, relative): (Vec<&[u8]>, Vec<&[u8]>) = names.partition(|name| name.starts_with(b"/"));
        let folders: Vec<PathBuf> =
            folders.iter().map(|folder| Path::new(".").join(folder).components().collect()).collect();
        if let Some(folder) = folders.iter().find(|folder| !self.settled.contains(folder)) {
            self.unsettled = Some(folder.clone());
        }
        self.descend(folders, relative);
        self.descend(vec!["/".into()], absolute);
    }

    fn descend(&mut self, folders: Vec<PathBuf>, names: Vec<&[u8]>) {
        let mut rests: BTreeMap<&[u8], Vec<&[u8]>> = BTreeMap::new();
        for name in names.into_iter().filter_map(|name| Some(&name[name.find_not_byteset("/")?..])) {
            let (first, rest) = name.split_once_str("/").unwrap_or((name, b""));
            rests.entry(first).or_default().push(rest);
        }
        if rests.is_empty() || folders.is_empty() {
            return;
        }
        let names = Names::new(rests.keys().copied().collect());
        let mut inner: Vec<Vec<PathBuf>> = vec![Vec::new(); rests.len()];
        let folders = folders.iter().map(|folder| self.folder(folder, &names, &mut inner)).collect();
        self.searched.push(Searched { names: names.list.join(&0).into(), folders });
        inner.into_iter().zip(rests.into_values()).for_each(|(folders, rests)| self.descend(folders, rests));
    }

    /// Adds each name that is a folder to `inner`.
    fn folder(&mut self, folder: &Path, names: &Names, inner: &mut [Vec<PathBuf>]) -> Folder {
        let own = Stamp::of(folder);
        let mut stamp = own.filter(|stamp| self.settled.clock.is_settled(folder, stamp));
        let mut present = Vec::new();
        for at in own.iter().flat_map(|_| names.candidates(folder)) {
            let path = folder.join(path_of(names.list[at]));
            let Ok(entry) = fs::symlink_metadata(&path) else { continue };
            let found = if entry.is_symlink() { Stamp::of(&path) } else { Some(Stamp::from(&entry)) };
            // What a link leads to can come and go with no change to this folder.
            stamp = stamp.filter(|_| found.is_some());
            if (entry.is_symlink() || entry.is_dir()) && !self.settled.contains(&path) {
                self.unsettled = Some(path.clone());
            }
            let Some(found) = found else { continue };
            present.push((at, found.is_folder));
            if found.is_folder {
                inner[at].push(path);
            } else {
                if !self.settled.clock.is_settled(&path, &found) {
                    self.unsettled = Some(path.clone());
                }
                self.found.push((path, found));
            }
        }
        Folder { path: folder.as_os_str().as_encoded_bytes().into(), stamp, present }
    }
}
