//! The state of the disk that a result depends on: the files read, and the places where a file was
//! looked for, since a new one there would be found first.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::dependencies::Dependencies;
use super::files::{Files, Scanned, SettledPaths};
use super::lookups::Lookups;
use super::search::{Search, Searched};
use crate::job::Bypass;
use crate::sys::disk::entry::Digest;
use crate::sys::disk::{self, Stamp};
use crate::text::path_of;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dependency {
    pub(super) path: BString,
    pub stamp: Stamp,
    pub digest: Digest,
    pub is_source: bool,
}

/// A folder of the header search path. Clang warns of one that is missing, and searches one only once under
/// two names.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct SearchFolder {
    pub path: BString,
    /// None if it is missing.
    inode: Option<u64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DepFingerprint {
    pub files: Vec<Dependency>,
    pub(super) folders: Vec<SearchFolder>,
    pub(super) searched: Vec<Searched>,
    /// The names that macros test for with `__has_include`, wherever they come to be used.
    names_in_macros: Vec<BString>,
    /// A source or a macro option names a warning that a back end gives.
    pub steers_back_end: bool,
    /// A source or a macro option names `__DATE__` or its kin.
    pub names_time_macro: bool,
    /// The sources that may silence warnings by calling themselves system headers.
    pub system_headers: Vec<Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Edited(PathBuf),
    New(PathBuf),
    Gone(PathBuf),
    /// It has become another name for a file that is read too, or has ceased to be one.
    Relinked(PathBuf),
}

type Texts<'a> = Vec<(&'a Path, Arc<Scanned>)>;

impl Dependency {
    pub fn path(&self) -> &Path {
        path_of(&self.path)
    }
}

impl DepFingerprint {
    /// Holds as long as all of `parts` do.
    pub fn union<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        fn distinct<'a, T: Clone + Eq + Hash + 'a>(all: impl Iterator<Item = &'a T>) -> Vec<T> {
            all.collect::<HashSet<&T>>().into_iter().cloned().collect()
        }
        Self {
            files: distinct(parts.clone().flat_map(|part| &part.files)),
            folders: distinct(parts.clone().flat_map(|part| &part.folders)),
            searched: distinct(parts.flat_map(|part| &part.searched)),
            ..Self::default()
        }
    }

    /// Makes one that has a value in every field, and the one source `w.h`.
    #[cfg(test)]
    pub fn sample() -> Self {
        let stamp = Stamp { is_folder: false, size: 1, inode: 2, modified: (3, 4), changed: (5, 6) };
        Self {
            files: vec![Dependency { path: "w.h".into(), stamp, digest: [7; 32], is_source: true }],
            folders: vec![SearchFolder { path: "inc".into(), inode: Some(8) }],
            searched: vec![Searched::sample(stamp)],
            names_in_macros: vec!["v.h".into()],
            steers_back_end: true,
            names_time_macro: false,
            system_headers: vec![[9; 32]],
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = &Dependency> {
        self.files.iter().filter(|file| file.is_source)
    }

    /// What differs now, if anything.
    pub fn first_change(&self, files: &Files) -> Option<Change> {
        let of_file = |file: &Dependency| match files.stamp(file.path()) {
            Some(stamp) if stamp == file.stamp || files.header_digest(file.path()) == Some(file.digest) => {
                None
            }
            Some(stamp) if stamp.is_folder => Some(Change::New(file.path().join("*"))),
            Some(_) => Some(Change::Edited(file.path().into())),
            None => Some(Change::Gone(file.path().into())),
        };
        let of_searched = |searched: &Searched| {
            let (path, is_new) = searched.first_change(files)?;
            Some(if is_new { Change::New(path) } else { Change::Gone(path) })
        };
        let of_folder = |folder: &SearchFolder| {
            let path = path_of(&folder.path);
            match (folder.inode, folder_inode(files.stamp(path))) {
                (Some(_), None) => Some(Change::Gone(path.into())),
                (None, Some(_)) => Some(Change::New(path.into())),
                _ => None,
            }
        };
        (self.files.iter().find_map(of_file))
            .or_else(|| self.searched.iter().find_map(of_searched))
            .or_else(|| self.folders.iter().find_map(of_folder))
            .or_else(|| self.first_relinked(files))
    }

    /// Clang knows files and folders by their inodes: it reads a `#pragma once` header once under two names, and
    /// a copy of it again. So the names that shared an inode must be those that share one now.
    fn first_relinked(&self, files: &Files) -> Option<Change> {
        // Inodes of two file systems may be equal, so the content tells them apart.
        let of_files = self.files.iter().map(|file| (file.path(), file.stamp.inode, Some(&file.digest)));
        let of_folders =
            self.folders.iter().filter_map(|folder| Some((path_of(&folder.path), folder.inode?, None)));
        let mut all = of_files.chain(of_folders);
        let inode_now = |path: &Path| files.stamp(path).map(|stamp| stamp.inode);
        if all.clone().all(|(path, inode, _)| inode_now(path) == Some(inode)) {
            return None;
        }
        let (mut first_then, mut first_now) = (HashMap::new(), HashMap::new());
        let (path, ..) = all.find(|&(path, inode, digest)| {
            *first_then.entry((inode, digest)).or_insert(path)
                != *first_now.entry((inode_now(path), digest)).or_insert(path)
        })?;
        Some(Change::Relinked(path.into()))
    }

    /// Whether each file has the very stamp that it had, now and not only when first asked for.
    pub fn is_untouched(&self) -> bool {
        self.files.iter().all(|file| Stamp::of(file.path()) == Some(file.stamp))
    }

    /// Only the files that a compile read, which is not enough to tell what it would read next time.
    pub fn of_files(
        dependencies: &Dependencies,
        known: Option<&DepFingerprint>,
        files: &Files,
    ) -> Result<Self, Bypass> {
        Self::with_lookups(dependencies, known, files, &mut SettledPaths::new(&files.clock))
            .map(|(fingerprint, _)| fingerprint)
    }

    /// With what each new source, and last the options, look up, and beside which folder.
    fn with_lookups<'r>(
        dependencies: &'r Dependencies,
        known: Option<&DepFingerprint>,
        files: &Files,
        paths: &mut SettledPaths,
    ) -> Result<(Self, Texts<'r>), Bypass> {
        let mut fingerprint = known.cloned().unwrap_or_default();
        let mut seen: HashSet<&Path> =
            known.iter().flat_map(|known| &known.files).map(Dependency::path).collect();
        let mut settled = |path: &Path| {
            let stamp =
                Stamp::of(path).filter(|stamp| files.clock.is_settled(path, stamp) && paths.contains(path));
            stamp.ok_or_else(|| Bypass::EditedMeanwhile(path.into()))
        };
        let (here, mut texts) = (Path::new(""), Vec::new());
        for path in dependencies.sources.iter().filter(|path| seen.insert(path)) {
            let stamp = settled(path)?;
            let text = files.scan(path, stamp).ok_or_else(|| Bypass::HiddenInput(path.into()))?;
            fingerprint.add(path, stamp, text.digest, true);
            fingerprint.system_headers.extend(text.lookups.is_system_header.then_some(text.digest));
            texts.push((path.parent().unwrap_or(here), text));
        }
        for path in dependencies.others.iter().filter(|path| seen.insert(path)) {
            let (digest, stamp) =
                (disk::digest(path).map_err(|_| Bypass::HiddenInput(path.into()))?, settled(path)?);
            fingerprint.add(path, stamp, digest, false);
        }
        let lookups = Lookups::of_options(&dependencies.cc1);
        texts.push((here, Arc::new(Scanned { digest: Digest::default(), lookups })));
        fingerprint.steers_back_end |= texts.iter().any(|(_, text)| text.lookups.steers_back_end);
        fingerprint.names_time_macro |= texts.iter().any(|(_, text)| text.lookups.names_time_macro);
        Ok((fingerprint, texts))
    }

    /// Records what a compile read, beyond what `known` (its precompiled header) holds.
    pub fn record(
        dependencies: &Dependencies,
        known: Option<&DepFingerprint>,
        files: &Files,
    ) -> Result<Self, Bypass> {
        let (mut paths, here) = (SettledPaths::new(&files.clock), Path::new(""));
        let (mut fingerprint, texts) = Self::with_lookups(dependencies, known, files, &mut paths)?;
        if dependencies.expanded_time.unwrap_or(fingerprint.names_time_macro) {
            return Err(Bypass::TimeMacro);
        }
        let all = || texts.iter().map(|(beside, text)| (*beside, &text.lookups));
        all().try_for_each(|(_, lookups)| lookups.bypass.clone().map_or(Ok(()), Err))?;

        // What is looked for beside which includer. `-include` starts in the current folder.
        let mut quoted: BTreeMap<&Path, Vec<&[u8]>> = BTreeMap::new();
        let mut names: Vec<&[u8]> = dependencies.forced().map(|name| name.as_bytes()).collect();
        let precompiled: Vec<Vec<u8>> =
            names.iter().flat_map(|name| [b".pch", b".gch"].map(|end| [*name, end].concat())).collect();
        quoted.insert(here, names.iter().copied().chain(precompiled.iter().map(Vec::as_slice)).collect());
        names.extend(dependencies.looked_up.iter().map(Vec::as_slice));
        for (beside, lookups) in all() {
            names.extend(lookups.names.iter().map(|header| &header.name[..]));
            let own = lookups.names.iter().filter(|header| header.is_quoted);
            quoted.entry(beside).or_default().extend(own.map(|header| &header.name[..]));
        }
        // A macro may hold a name or a test, and be used in any file.
        let mut in_macros: Vec<&[u8]> =
            all().flat_map(|(_, lookups)| &lookups.names_in_macros).map(Vec::as_slice).collect();
        let is_rewritten =
            |names: &[&[u8]], lookups: &Lookups| names.iter().any(|name| lookups.may_rewrite(name));
        let by_known = |file: &Dependency| {
            files.scan(file.path(), file.stamp).is_none_or(|text| is_rewritten(&in_macros, &text.lookups))
        };
        if !in_macros.is_empty() && known.is_some_and(|known| known.sources().any(by_known)) {
            return Err(Bypass::ComputedLookup);
        }
        in_macros.extend(known.iter().flat_map(|known| &known.names_in_macros).map(|name| name.as_slice()));
        if all().any(|(_, lookups)| is_rewritten(&in_macros, lookups)) {
            return Err(Bypass::ComputedLookup);
        }
        let includers: Vec<&Path> = quoted.keys().copied().collect();
        let folders: Vec<&Path> = dependencies.folders.iter().map(|folder| &**folder).collect();
        let mut search = Search::new(paths);
        search.look(&includers, in_macros.iter().copied());
        names.extend(&in_macros);
        fingerprint.names_in_macros = in_macros.into_iter().map(BString::from).collect();
        let computing: Vec<&Path> =
            all().filter(|(_, lookups)| lookups.has_computed_include).map(|(beside, _)| beside).collect();
        if !computing.is_empty() {
            let possible = names_under(folders.iter().chain(&computing).copied(), &dependencies.sources);
            search.look(&computing, possible.iter().copied());
            names.extend(possible);
        }
        quoted.into_iter().for_each(|(beside, names)| search.look(&[beside], names));
        // Every folder, not just those before the hit: `#include_next` starts in the middle.
        search.look(&folders, names);
        if dependencies.may_lack_aliases {
            let read: HashSet<Stamp> = fingerprint.sources().map(|file| file.stamp).collect();
            let seen: HashSet<PathBuf> =
                fingerprint.files.iter().map(|file| file.path().to_owned()).collect();
            for (path, stamp) in
                search.found.iter().filter(|(path, stamp)| read.contains(stamp) && !seen.contains(path))
            {
                let text = files.scan(path, *stamp).ok_or_else(|| Bypass::EditedMeanwhile(path.into()))?;
                fingerprint.add(path, *stamp, text.digest, false);
            }
        }
        let with_inode = |folder: &&Path| SearchFolder {
            path: folder.as_os_str().as_bytes().into(),
            inode: folder_inode(Stamp::of(folder)),
        };
        fingerprint.folders = folders.iter().map(with_inode).collect();
        search.look(&[here], dependencies.probed.iter().map(|path| path.as_os_str().as_bytes()));
        if let Some(path) = search.unsettled {
            return Err(Bypass::EditedMeanwhile(path.into()));
        }
        fingerprint.searched.append(&mut search.searched);
        Ok(fingerprint)
    }

    fn add(&mut self, path: &Path, stamp: Stamp, digest: Digest, is_source: bool) {
        self.files.push(Dependency { path: path.as_os_str().as_bytes().into(), stamp, digest, is_source });
    }
}

fn folder_inode(stamp: Option<Stamp>) -> Option<u64> {
    stamp.filter(|stamp| stamp.is_folder).map(|stamp| stamp.inode)
}

/// Each name by which one of `sources` could have been found in one of `folders`.
fn names_under<'a, 's>(folders: impl Iterator<Item = &'a Path>, sources: &'s [PathBuf]) -> Vec<&'s [u8]> {
    // Clang drops a leading `./` from what it lists.
    let folders: HashSet<&Path> = folders.map(|folder| folder.strip_prefix(".").unwrap_or(folder)).collect();
    let names = |source: &'s PathBuf| {
        let starts = source.ancestors().skip(1).filter(|start| folders.contains(start));
        starts
            .filter_map(|start| Some(source.strip_prefix(start).ok()?.as_os_str().as_bytes()))
            .collect::<Vec<_>>()
    };
    sources.iter().flat_map(names).collect()
}

#[cfg(test)]
#[path = "fingerprint_tests.rs"]
mod tests;
