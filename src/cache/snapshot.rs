//! The state of the disk that a result rests on: the files read, and the places where a header was
//! looked for, since a new file there would be found first.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::files::{self, Files};
use super::observe::Reads;
use super::search::Search;
use crate::plan::Bypass;
use crate::sys::disk::Stamp;
use crate::sys::disk::entry::Digest;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileState {
    path: BString,
    stamp: Stamp,
    pub digest: Digest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Found {
    Nothing,
    File,
    Folder,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct FolderState {
    path: BString,
    /// While this holds, the names need no look.
    stamp: Option<Stamp>,
    /// For each name: a byte for what was found, the name, and a NUL. The empty name is the folder itself.
    names: BString,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub files: Vec<FileState>,
    folders: Vec<FolderState>,
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl Found {
    pub fn of(stamp: Option<Stamp>) -> Self {
        stamp.map_or(Self::Nothing, |stamp| if stamp.is_folder { Self::Folder } else { Self::File })
    }

    fn byte(self) -> u8 {
        self as u8 + 1
    }
}

impl FileState {
    pub fn path(&self) -> &Path {
        path_of(&self.path)
    }
}

impl Snapshot {
    /// Holds as long as all of `parts` do.
    pub fn union<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let files: HashSet<&FileState> = parts.clone().flat_map(|part| &part.files).collect();
        let folders: HashSet<&FolderState> = parts.flat_map(|part| &part.folders).collect();
        Self { files: files.into_iter().cloned().collect(), folders: folders.into_iter().cloned().collect() }
    }

    /// What differs now, if anything.
    pub fn first_change(&self, files: &Files) -> Option<String> {
        for file in &self.files {
            match files.stamp(file.path()) {
                Some(stamp) if stamp == file.stamp || files.digest(file.path()) == Some(file.digest) => {}
                Some(_) => return Some(format!("{} changed", shown(file.path()))),
                None => return Some(format!("{} is gone", shown(file.path()))),
            }
        }
        let is_untouched = |folder: &FolderState| {
            folder.stamp.is_some() && files.stamp(path_of(&folder.path)) == folder.stamp
        };
        for folder in self.folders.iter().filter(|folder| !is_untouched(folder)) {
            for (then, name) in folder.names.split_str("\0").filter_map(<[u8]>::split_first) {
                let path = path_of(&folder.path).join(path_of(name));
                let now = Found::of(files.stamp(&path));
                if now.byte() != *then {
                    return Some(format!(
                        "{} {}",
                        shown(&path),
                        if now == Found::Nothing { "is gone" } else { "is new" }
                    ));
                }
            }
        }
        None
    }

    /// Records what a compile read, beyond what `known` (its precompiled headers) holds.
    pub fn record(reads: &Reads, known: Option<&Snapshot>, files: &Files) -> Result<Self, Bypass> {
        let mut snapshot = known.cloned().unwrap_or_default();
        let mut seen: HashSet<&Path> =
            known.iter().flat_map(|known| &known.files).map(FileState::path).collect();
        let settled = |path: &Path| {
            Stamp::of(path).filter(|stamp| files.is_settled(stamp)).ok_or(Bypass::EditedMeanwhile)
        };
        let mut add = |path: &Path, stamp, digest| {
            snapshot.files.push(FileState { path: path.as_os_str().as_bytes().into(), stamp, digest });
        };

        let mut search = Search::new(files);
        let mut names: HashSet<Vec<u8>> = HashSet::new();
        // A name made by a macro is looked for beside its includer too, and `-include` in the current folder.
        let mut starts: Vec<&Path> = Vec::new();
        let sources: Vec<&Path> =
            reads.sources.iter().map(|path| &**path).filter(|path| seen.insert(path)).collect();
        for &path in &sources {
            let stamp = settled(path)?;
            let text = files.text(path, stamp).ok_or(Bypass::HiddenInput)?;
            let (digest, lookups) = &*text;
            lookups.bypass.clone().map_or(Ok(()), Err)?;
            add(path, stamp, *digest);
            let beside = path.parent().unwrap_or(path);
            for header in &lookups.names {
                if header.is_quoted {
                    let start = search.folder(beside);
                    search.look(start, &header.name);
                }
                names.insert(header.name.clone());
            }
            starts.extend((lookups.has_computed_include && !starts.contains(&beside)).then_some(beside));
        }
        for path in reads.others.iter().filter(|path| seen.insert(path)) {
            let (digest, stamp) = (files::digest(path).map_err(|_| Bypass::HiddenInput)?, settled(path)?);
            add(path, stamp, digest);
        }
        for forced in &reads.forced {
            let current = search.folder(Path::new("."));
            for ending in ["", ".pch", ".gch"] {
                search.look(current, &[forced.as_bytes(), ending.as_bytes()].concat());
            }
            names.insert(forced.as_bytes().to_vec());
        }
        let folders = reads.folders.iter().map(|folder| &**folder).chain(starts.iter().copied());
        let possible = if starts.is_empty() { HashSet::new() } else { names_under(folders, &reads.sources) };
        for start in &starts {
            let start = search.folder(start);
            possible.iter().for_each(|name| search.look(start, name));
        }
        names.extend(possible);
        // Every folder, not just those before the hit: `#include_next` starts in the middle.
        for folder in &reads.folders {
            let folder = search.folder(folder);
            names.iter().for_each(|name| search.look(folder, name));
        }
        if search.is_unsettled {
            return Err(Bypass::EditedMeanwhile);
        }
        for folder in search.folders {
            let mut names: Vec<(&[u8], Found)> =
                folder.names.iter().map(|(name, (found, _))| (&name[..], *found)).collect();
            names.sort_unstable_by_key(|(name, _)| *name);
            let mut packed = vec![folder.itself.byte(), 0];
            names
                .iter()
                .for_each(|(name, found)| packed.extend([found.byte()].iter().chain(*name).chain(&[0])));
            let path = folder.path.as_os_str().as_bytes().into();
            snapshot.folders.push(FolderState { path, stamp: folder.stamp, names: packed.into() });
        }
        Ok(snapshot)
    }
}

/// Each name by which one of `sources` could have been found in one of `folders`.
fn names_under<'a>(folders: impl Iterator<Item = &'a Path>, sources: &[PathBuf]) -> HashSet<Vec<u8>> {
    // Clang drops a leading `./` from what it lists.
    let start_of_names = |folder: &Path| folder.strip_prefix(".").unwrap_or(folder).join("");
    let spellings = folders.flat_map(|folder| [folder.join(""), start_of_names(folder)]);
    let mut names = HashSet::new();
    for start in spellings {
        let rests = sources
            .iter()
            .filter_map(|path| path.as_os_str().as_bytes().strip_prefix(start.as_os_str().as_bytes()));
        names.extend(rests.filter(|rest| !rest.starts_with(b"/")).map(<[u8]>::to_vec));
    }
    names
}

fn shown(path: &Path) -> std::path::Display<'_> {
    path.strip_prefix(".").unwrap_or(path).display()
}
