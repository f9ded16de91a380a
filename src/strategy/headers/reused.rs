//! One compile's use of a precompiled header: the checks on it, and hiding it from messages and depfiles.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::super::clang::FrontEnd;
use super::names::Role;
use super::opening::Candidate;
use super::prefix::{Prefix, absolute};
use crate::cache::{ActionKey, LocalStore};
use crate::deps::{Reads, Snapshot};
use crate::diagnostics::{STACK_LINE, without_colour};
use crate::formats::text::depfile;
use crate::formats::text::directives::Source;
use crate::formats::text::outline::is_among;
use crate::job::Arg;
use crate::sys::disk::Stamp;
use crate::text::path_of;

/// Clang numbers the lines of these otherwise with a precompiled header.
const OWN_BUFFERS: [&str; 3] = ["<built-in>:", "<command line>:", "<scratch space>:"];
/// HIP declares these for a GPU and never defines them. Only their names are used.
const COORDINATES: &str = "threadIdx blockIdx blockDim gridDim";
const OTHER_MESSAGES: &str = "its messages would name other places";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Host,
    Device,
    RelocatableDevice,
}

pub struct Reused {
    pub(super) candidate: Candidate,
    pub(super) prefix: Prefix,
    pub snapshot: Snapshot,
    pub flags: Vec<Arg>,
    pub(super) file: PathBuf,
    /// The name by which the precompiled header knows its list.
    pub(super) list: BString,
    pub(super) left_pushed: Vec<BString>,
    pub(super) source: PathBuf,
    pub(super) current_folder: PathBuf,
    pub(super) target: Target,
    /// If templates were instantiated early: the files known to add nothing to them, and the mark to leave
    /// if the unit reads another.
    pub(super) early: Option<(HashSet<Stamp>, ActionKey)>,
}

impl Reused {
    pub fn end(&self) -> String {
        self.candidate.end()
    }

    /// Why the IR may not be that of a plain compile, or may be of a unit that clang rejects.
    pub fn distrust(&self, FrontEnd { ir, said, .. }: &FrontEnd) -> Option<String> {
        let names = &self.prefix.names;
        let is_foreign = |symbol: &&BString| match self.target {
            // Tables of virtual functions name these, and HIP declares them for a GPU alone.
            Target::Host if is_among(symbol, "__cxa_pure_virtual __cxa_deleted_virtual") => false,
            Target::Host => names.is_of_other_side(symbol),
            Target::RelocatableDevice => names.is_of_other_side(symbol) || symbol.starts_with(b"__cxa_"),
            Target::Device if is_among(symbol, COORDINATES) => false,
            Target::Device => {
                !names.has(Role::OwnSide, symbol)
                    && (symbol.starts_with(b"_") || names.has(Role::Mentioned, symbol))
            }
        };
        let symbol = ir
            .declared
            .iter()
            .find(is_foreign)
            .or_else(|| ir.defined_functions.iter().find(|name| names.is_suspect(name)));
        if let Some(symbol) = symbol {
            return Some(format!("it uses {symbol}, which may be for the other side alone"));
        }
        if if self.target == Target::Host { ir.needs_gpu } else { ir.needs_host } {
            return Some("it has code for the other side alone".into());
        }
        if self.restore_messages(said).is_none() {
            return Some(OTHER_MESSAGES.into());
        }
        let mut paths = self.prefix.spellings.iter().map(|(path, _)| path).chain([&self.list]);
        paths.find(|path| ir.has_string(path)).map(|path| format!("its code holds the path of {path}"))
    }

    /// Checks that the compile read what it was foreseen to.
    pub fn check(&self, reads: &Reads, store: &LocalStore) -> Result<(), String> {
        let read: Vec<(&PathBuf, Stamp)> =
            reads.sources.iter().filter_map(|path| Some((path, Stamp::of(path)?))).collect();
        if let Some(entered) = self
            .candidate
            .entered
            .iter()
            .find(|entered| read.iter().all(|(_, stamp)| *stamp != entered.stamp))
        {
            return Err(format!("clang did not read {}", entered.path.display()));
        }
        let own: HashSet<BString> = self.own_paths().collect();
        if !self.left_pushed.is_empty() {
            let rest = read.iter().filter(|(path, _)| !own.contains(&absolute(&self.current_folder, path)));
            let texts =
                rest.map(|(path, _)| Source::new(&fs::read(path).unwrap_or_default()).text().to_vec());
            let texts: Vec<Vec<u8>> =
                texts.chain(self.flags.iter().map(|flag| flag.resolve(&[]).into_encoded_bytes())).collect();
            let has = |word: &[u8]| texts.iter().any(|text| text.contains_str(word));
            if let Some(name) = self.left_pushed.iter().find(|name| has(b"pop_macro") && has(name)) {
                return Err(format!("it may pop {name}, which they pushed"));
            }
        }
        let Some((known, mark)) = &self.early else { return Ok(()) };
        let is_new = |(path, stamp): &&(&PathBuf, Stamp)| {
            !stamp.is_folder && !known.contains(stamp) && !own.contains(&absolute(&self.current_folder, path))
        };
        read.iter().find(is_new).map_or(Ok(()), |(path, _)| {
            let _ = store.mark(mark);
            Err(format!("{} may add to their templates", path.display()))
        })
    }

    /// All that the precompiled header adds to a depfile.
    fn own_paths(&self) -> impl Iterator<Item = BString> {
        let files = self.snapshot.sources().map(|file| file.path()).chain([&*self.file]);
        files.map(|path| absolute(&self.current_folder, path)).chain([self.list.clone()])
    }

    /// Makes a compile's reads, depfile and messages what they would be without the precompiled header.
    pub fn hide(&self, reads: &mut Reads, depfile: &Path, messages: &Path) -> Result<(), String> {
        let own: HashSet<BString> = self.own_paths().collect();
        let is_own = |name: &[u8]| own.contains(name.as_bstr()) || path_of(name) == self.file;
        reads.others.retain(|path| *path != self.file);
        reads.sources.retain(|path| !is_own(path.as_os_str().as_encoded_bytes()));
        // Older clang opens a header by the absolute path of a folder that the precompiled header named.
        let folders: HashSet<&Path> =
            self.prefix.spellings.iter().filter_map(|(path, _)| path_of(path).parent()).collect();
        if let Some(path) =
            reads.sources.iter().find(|path| path.parent().is_some_and(|folder| folders.contains(folder)))
        {
            return Err(format!("clang would spell {} otherwise", path.display()));
        }
        let rewrite = || {
            let listed = depfile::prerequisites(&fs::read(depfile).ok()?);
            let rest = listed.iter().map(Vec::as_slice).filter(|name| !is_own(name));
            let source = self.source.strip_prefix(".").unwrap_or(&self.source);
            let (first, rest): (Vec<&[u8]>, Vec<&[u8]>) = rest.partition(|name| path_of(name) == source);
            let (mut seen, mut text) = (HashSet::new(), Vec::new());
            let all = first.into_iter().chain(self.prefix.listed.iter().map(|name| &name[..])).chain(rest);
            depfile::write(
                &mut text,
                depfile::JOB_TARGET.as_bytes(),
                &all.filter(|name| seen.insert(*name)).collect::<Vec<_>>(),
                &[],
            )
            .ok()?;
            fs::write(depfile, text).ok()?;
            fs::write(messages, self.restore_messages(&fs::read(messages).ok()?)?).ok()
        };
        rewrite().ok_or(OTHER_MESSAGES.into())
    }

    /// None if they name a place that cannot be put right.
    pub fn restore_messages(&self, said: &[u8]) -> Option<Vec<u8>> {
        let stack_line = |file: &Path, line: usize| {
            [STACK_LINE, file.as_os_str().as_encoded_bytes(), format!(":{line}:\n").as_bytes()].concat()
        };
        // Clang shows the whole precompiled header as included by the source's first line.
        let (first_line, of_list) = (stack_line(&self.source, 1), [STACK_LINE, &self.list, b":"].concat());
        let mut restored = Vec::with_capacity(said.len());
        for line in said.lines_with_terminator() {
            if let Some((colour, number)) = line.split_once_str(&of_list) {
                restored.truncate(restored.strip_suffix(&first_line[..]).map_or(restored.len(), <[u8]>::len));
                let number: usize = number.strip_suffix(b":\n")?.to_str().ok()?.parse().ok()?;
                let stack = self.candidate.stacks.get(number.checked_sub(1)?)?;
                restored.extend(
                    colour
                        .iter()
                        .copied()
                        .chain(stack.iter().flat_map(|(file, line)| stack_line(file, *line))),
                );
                continue;
            }
            let plain = without_colour(line);
            if plain.contains_str(&self.list)
                || plain.contains_str("diagnostic pop could not pop")
                || OWN_BUFFERS.iter().any(|name| plain.contains_str(name))
            {
                return None;
            }
            let mut line = line.to_vec();
            for (path, spelt) in self.prefix.spellings.iter().filter(|(path, _)| plain.contains_str(path)) {
                line = line.replace([&path[..], b":"].concat(), [&spelt.as_ref()?[..], b":"].concat());
            }
            restored.extend(line);
        }
        Some(restored)
    }
}
