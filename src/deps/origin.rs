//! Where a result was made, and whether it would have been the same in another folder or checkout.
//!
//! A result crosses only if every path that the compiler could have shown to the code is spelt alike in both
//! places: relative, outside the checkout, or under a prefix map. A path may reach the code as a hash or a
//! length, so finding no path in the output is never enough. Finding one there is enough to refuse.

use std::ffi::OsStr;
use std::path::Path;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::DepFingerprint;
use super::portable::PrefixMap;
use crate::job::Location;
use crate::sys::disk::Input;
use crate::text::path_of;
use crate::toolchain::Cc1;

/// Earlier ones leave paths unmapped in the names of lambdas that `__PRETTY_FUNCTION__` gives.
const FIRST_TO_MAP_TYPE_NAMES: u32 = 18;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    current_folder: BString,
    checkout: BString,
    /// The folder that its debug information names, before any map, if it has such.
    debug_folder: Option<BString>,
    /// The starts of paths that its prefix maps replace.
    mapped_in_debug_info: Vec<BString>,
    mapped_in_macros: Vec<BString>,
    /// Whether it holds the current folder, and its sources' paths, in ways that no map reaches.
    holds_folder: bool,
    holds_paths: bool,
}

/// Why a result does not serve in another place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// `-ffile-prefix-map` would lift it.
    Unmapped,
    /// Only relative paths would lift it, and under `needs_map` only together with a prefix map.
    AbsolutePaths { needs_map: bool },
    /// Nothing would lift it.
    HoldsFolder,
}

fn bytes(text: &(impl AsRef<OsStr> + ?Sized)) -> BString {
    text.as_ref().as_encoded_bytes().into()
}

/// Whether `then` under the maps of `starts`, and `now` under the same maps once moved, are spelt alike.
/// Clangs differ in which map wins, so every one must agree.
fn is_spelt_alike(then: &[u8], now: &[u8], starts: &[BString], moved: PrefixMap) -> bool {
    let agrees = |start: &BString| then.strip_prefix(&start[..]) == now.strip_prefix(&moved.apply(start)[..]);
    starts.iter().all(agrees) && (then == now || starts.iter().any(|start| then.starts_with(start)))
}

impl Origin {
    /// Describes a compile that ran here as `cc1`, with clang `major`, and wrote `outputs`.
    pub fn new(location: &Location, cc1: &Cc1, major: u32, outputs: &[&Path]) -> Self {
        let (current_folder, checkout) = (bytes(&location.current_folder), bytes(&location.checkout));
        let outputs: Vec<Input> = outputs.iter().filter_map(|path| Input::open(path).ok()).collect();
        let holds = |path: &[u8]| outputs.iter().any(|output| output.count(path) > 0);
        let mapped_in_debug_info: Vec<BString> = cc1.mapped_in_debug_info().map(bytes).collect();
        let mapped_in_macros: Vec<BString> = cc1.mapped_in_macros().map(bytes).collect();
        // Bitcode and assembly name their source as clang opened it, and under `-Rpass` the folder too.
        let is_elf = outputs.first().is_some_and(|output| output.starts_with(&object::elf::ELFMAG));
        let names_folder = cc1.has_debug_info() || !is_elf && !mapped_in_debug_info.is_empty();
        Self {
            debug_folder: names_folder.then(|| cc1.debug_folder().map_or(current_folder.clone(), bytes)),
            holds_folder: cc1.records_folder() || holds(&current_folder),
            holds_paths: !is_elf
                || cc1.records_paths()
                || major < FIRST_TO_MAP_TYPE_NAMES
                || !mapped_in_macros.is_empty() && holds(&checkout),
            current_folder,
            checkout,
            mapped_in_debug_info,
            mapped_in_macros,
        }
    }

    /// The same, for a result that must serve nowhere else.
    pub fn pinned(self) -> Self {
        Self { holds_folder: true, holds_paths: true, ..self }
    }

    pub fn current_folder(&self) -> &Path {
        path_of(&self.current_folder)
    }

    fn map_to<'a>(&'a self, here: &'a Location) -> PrefixMap<'a> {
        PrefixMap { from: path_of(&self.checkout), to: &here.checkout }
    }

    /// The same origin, for a result that has been found to serve `here`.
    pub fn moved(&self, here: &Location) -> Self {
        let (map, current_folder) = (self.map_to(here), bytes(&here.current_folder));
        let moved = |starts: &[BString]| starts.iter().map(|start| map.apply(start)).collect();
        let debug_folder = self.debug_folder.as_ref().map(|folder| {
            if *folder == self.current_folder { current_folder.clone() } else { folder.clone() }
        });
        Self {
            checkout: bytes(&here.checkout),
            mapped_in_debug_info: moved(&self.mapped_in_debug_info),
            mapped_in_macros: moved(&self.mapped_in_macros),
            debug_folder,
            current_folder,
            ..*self
        }
    }

    /// How the paths of its files change `here`, if they do.
    pub fn moved_to<'a>(&'a self, here: &'a Location) -> Option<PrefixMap<'a>> {
        Some(self.map_to(here)).filter(|map| here.opens_by_checkout && map.from != map.to)
    }

    /// Checks that a compile `here`, of the same files, would give the same. `key_words` are those that both
    /// compiles have letter for letter.
    pub fn check<'w>(
        &self,
        here: &Location,
        read: &DepFingerprint,
        mut key_words: impl Iterator<Item = &'w OsStr>,
    ) -> Result<(), Obstacle> {
        let (map, moved) = (self.map_to(here), self.moved_to(here));
        let folder = bytes(&here.current_folder);
        if folder == self.current_folder && map.from == map.to {
            return Ok(());
        }
        let are_files_alike = |starts: &[BString]| {
            read.sources().all(|file| {
                let now = moved.map_or(file.path.clone(), |moved| moved.apply(&file.path));
                is_spelt_alike(&file.path, &now, starts, map)
            })
        };
        let is_debug_info_alike = self.debug_folder.as_ref().is_none_or(|then| {
            let now = if *then == self.current_folder { &folder } else { then };
            is_spelt_alike(then, now, &self.mapped_in_debug_info, map)
                && are_files_alike(&self.mapped_in_debug_info)
        });
        if moved.is_some() && self.holds_paths {
            return Err(Obstacle::AbsolutePaths { needs_map: !is_debug_info_alike });
        }
        if !is_debug_info_alike || !are_files_alike(&self.mapped_in_macros) {
            return Err(Obstacle::Unmapped);
        }
        // A word that names the old checkout here too stays as it is, though all else moves.
        let has_maps = !self.mapped_in_debug_info.is_empty() || !self.mapped_in_macros.is_empty();
        let leads_back = map.from != map.to
            && (moved.is_some() || has_maps)
            && key_words.any(|word| word.as_encoded_bytes().contains_str(&self.checkout));
        if leads_back || self.holds_folder && folder != self.current_folder {
            return Err(Obstacle::HoldsFolder);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_spelt_alike_only_if_every_map_that_covers_it_agrees() {
        let moved = PrefixMap { from: "/w/one".as_ref(), to: "/w/t".as_ref() };
        let cases: [(&str, &[&str], bool); 7] = [
            ("/w/one/a.h", &["/w/one"], true),
            ("/w/one/a.h", &[], false),
            ("/w/one/a.h", &["/w/one/src"], false),
            ("/w/one/a.h", &["/w/one", "/w"], false),
            ("/usr/a.h", &["/w/one", "/usr"], true),
            // Clang's maps end at any letter, not only at a slash.
            ("/w/one-deps/a.h", &["/w/one"], false),
            ("/w/tools/a.h", &["/w/one"], false),
        ];
        for (path, starts, is_alike) in cases {
            let (path, starts) = (path.as_bytes(), starts.iter().map(bytes).collect::<Vec<_>>());
            assert_eq!(is_spelt_alike(path, &moved.apply(path), &starts, moved), is_alike, "{starts:?}");
        }
    }
}
