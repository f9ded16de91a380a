//! The project's own headers, found as clang would find them. All others are the system's.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use bstr::ByteSlice;

use crate::deps::Files;
use crate::formats::text::directives::HeaderName;
use crate::sys::disk::Stamp;
use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::threads::OnceMap;
use crate::text::path_of;

/// With thousands of folders and names, the search is given up before it costs more than a compile.
const MAX_LOOKUPS: usize = 200_000;
/// What a system header is taken to cost, with all that it includes, in bytes of source.
pub const SYSTEM_HEADER_SIZE: u64 = 200_000;

/// A header's name, and the folder that is searched for it first.
type Search = (HeaderName, Option<PathBuf>);

pub struct Tree<'a> {
    files: &'a Files,
    /// The folders for `"name"` alone, and for both kinds of name, in clang's order.
    quote_folders: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    lookups: AtomicUsize,
    /// A project's headers name the same few others over and over.
    found: OnceMap<Search, Option<(PathBuf, Stamp)>>,
    includes_next: OnceMap<Stamp, Option<bool>>,
}

/// All that some includes lead to, in every branch, taken or not.
#[derive(Clone, Default)]
pub struct Reach {
    stamps: HashSet<Stamp>,
    system: HashSet<Vec<u8>>,
    /// The digest of the project's own headers among them.
    pub headers_hash: Digest,
    /// Roughly how many bytes clang parses.
    pub size: u64,
}

impl Reach {
    pub fn has(&self, stamp: &Stamp) -> bool {
        self.stamps.contains(stamp)
    }
}

/// The folder that clang looks in first for the quoted names in `file`.
pub fn folder_of(file: &Path) -> &Path {
    let bytes = file.as_os_str().as_encoded_bytes();
    bytes.iter().rposition(|&byte| byte == b'/').map_or(Path::new("."), |at| path_of(&bytes[..at.max(1)]))
}

impl<'a> Tree<'a> {
    /// A folder that is also one of `system` is searched where those are.
    pub fn new(
        files: &'a Files,
        quote_folders: Vec<PathBuf>,
        mut folders: Vec<PathBuf>,
        system: &[PathBuf],
    ) -> Self {
        let system: HashSet<Stamp> = system.iter().filter_map(|folder| files.stamp(folder)).collect();
        folders.retain(|folder| files.stamp(folder).is_some_and(|stamp| !system.contains(&stamp)));
        let (lookups, found, includes_next) = Default::default();
        Self { files, quote_folders, folders, lookups, found, includes_next }
    }

    pub fn is_exhausted(&self) -> bool {
        self.lookups.load(Ordering::Relaxed) > MAX_LOOKUPS
    }

    pub fn stamp(&self, file: &Path) -> Option<Stamp> {
        self.lookups.fetch_add(1, Ordering::Relaxed);
        self.files.stamp(file).filter(|stamp| !stamp.is_folder)
    }

    /// Never opens a pipe, whose content is for the compiler.
    pub fn read(&self, file: &Path) -> Option<Vec<u8>> {
        if file.is_file() { fs::read(file).ok() } else { None }
    }

    /// Returns `None` if the file cannot be read.
    pub fn has_include_next(&self, file: &Path, stamp: Stamp) -> Option<bool> {
        self.includes_next.get_or_init(stamp, || Some(self.read(file)?.contains_str("include_next")))
    }

    /// Returns `None` for a header of the system's, or one that is missing.
    pub fn find(&self, header: &HeaderName, beside: Option<&Path>) -> Option<(PathBuf, Stamp)> {
        let beside = beside.filter(|_| header.is_quoted);
        self.found.get_or_init((header.clone(), beside.map(Path::to_owned)), || self.search(header, beside))
    }

    fn search(&self, header: &HeaderName, beside: Option<&Path>) -> Option<(PathBuf, Stamp)> {
        let for_quotes = beside.into_iter().chain(self.quote_folders.iter().map(|folder| &**folder));
        let folders =
            for_quotes.filter(|_| header.is_quoted).chain(self.folders.iter().map(|folder| &**folder));
        let mut paths =
            folders.take_while(|_| !self.is_exhausted()).map(|folder| folder.join(path_of(&header.name)));
        paths.find_map(|path| self.stamp(&path).map(|stamp| (path, stamp)))
    }

    /// Adds `header`, as a file in the folder `beside` includes it.
    pub fn include(&self, reach: &mut Reach, header: &HeaderName, beside: &Path) {
        let mut pending = vec![(header.clone(), beside.to_owned())];
        while let Some((header, beside)) = pending.pop() {
            let Some((path, stamp)) = self.find(&header, Some(&beside)) else {
                reach.size += if reach.system.insert(header.name) { SYSTEM_HEADER_SIZE } else { 0 };
                continue;
            };
            if !reach.stamps.insert(stamp) {
                continue;
            }
            let text = self.files.scan(&path, stamp);
            reach.headers_hash = digest_of(&(reach.headers_hash, text.as_ref().map(|text| text.digest)));
            reach.size += stamp.size.max(1);
            let names = text.iter().flat_map(|text| text.lookups.names.iter().rev());
            pending.extend(names.map(|name| (name.clone(), folder_of(&path).to_owned())));
        }
    }
}
