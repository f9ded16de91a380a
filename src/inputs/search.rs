//! Finds the files that the host's linker will read, however the line spells them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use clap_lex::OsStrExt as _;

use super::{Contents, LinkFile, LinkInputs};
use crate::args::{CommandLine, Id, Item, Language, Route, Scope, response};
use crate::text::{concat_os, os};

/// Linker options whose next word is not an input, though it may name a file.
const TAKES_A_VALUE: &str = "o output Map T script version-script dynamic-list dependency-file soname h rpath \
    rpath-link R just-symbols plugin plugin-opt mllvm z m dynamic-linker I retain-symbols-file \
    symbol-ordering-file call-graph-ordering-file export-dynamic-symbol-list out-implib f F auxiliary filter \
    exclude-libs wrap defsym y trace-symbol";
const MAX_SCRIPT_SIZE: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkerWord {
    Text(OsString),
    /// An index into the files.
    File(usize),
}

impl LinkerWord {
    pub fn text(&self) -> Option<&OsString> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// A linker option that bears on which files are read.
enum LinkerOption {
    Folder(PathBuf),
    Library(OsString),
    Path(PathBuf),
    Root(OsString),
    Whole(bool),
    Static(bool),
    Push,
    Pop,
    Nothing,
}

#[derive(Clone, Copy, Default)]
struct Mode {
    whole: bool,
    only_static: bool,
}

#[derive(Default)]
struct LinkerSearch {
    folders: Vec<PathBuf>,
    mode: Mode,
    item: usize,
    known: HashMap<(u64, u64), usize>,
    found: LinkInputs,
}

pub fn search(line: &CommandLine, default_folders: &[PathBuf]) -> Result<LinkInputs> {
    let meanings = meanings(&linker_words(line)?);
    let mut search = LinkerSearch::default();
    // Every `-L` counts for every `-l`, wherever it stands.
    for (_, _, meaning) in &meanings {
        if let LinkerOption::Folder(folder) = meaning {
            search.folders.push(folder.clone());
        }
    }
    search.folders.extend_from_slice(default_folders);
    search.mode.only_static = line.options().last_of(&[Id::Static, Id::StaticPie, Id::PartialLink]).is_some();
    search.found.roots.push("main".into());
    let mut saved = Vec::new();
    for (item, words, meaning) in meanings {
        search.item = item;
        let mut file = None;
        match meaning {
            LinkerOption::Library(name) => file = search.library(&name).and_then(|path| search.add(&path)),
            LinkerOption::Path(path) => file = search.add(&path),
            LinkerOption::Root(symbol) => search.found.roots.push(symbol),
            LinkerOption::Whole(on) => search.mode.whole = on,
            LinkerOption::Static(on) => search.mode.only_static = on,
            LinkerOption::Push => saved.push(search.mode),
            LinkerOption::Pop => search.mode = saved.pop().unwrap_or_default(),
            LinkerOption::Folder(_) | LinkerOption::Nothing => {}
        }
        let words = file
            .map_or(words.into_iter().map(LinkerWord::Text).collect(), |file| vec![LinkerWord::File(file)]);
        search.found.words.entry(item).or_default().extend(words);
    }
    Ok(search.found)
}

/// Each word that reaches the linker, with the item that it comes from.
fn linker_words(line: &CommandLine) -> Result<Vec<(usize, OsString)>> {
    let mut all = Vec::new();
    for (index, item) in line.items.iter().enumerate() {
        let words = match item {
            Item::Input(input) if input.language() == Language::Linker => {
                vec![crate::text::as_operand(&input.path).into()]
            }
            Item::Opt(opt) if opt.route == Route::Link && opt.scope != Scope::Device => match opt.id {
                Id::Wl => response::expand(opt.value.split(",").map(OsStr::to_owned))?,
                Id::Xlinker => response::expand([opt.value.clone()])?,
                Id::Library | Id::LibraryDir | Id::UndefinedSymbol | Id::Entry => {
                    vec![opt.name.to_string().into(), opt.value.clone()]
                }
                _ => continue,
            },
            _ => continue,
        };
        all.extend(words.into_iter().map(|word| (index, word)));
    }
    Ok(all)
}

fn meanings(words: &[(usize, OsString)]) -> Vec<(usize, Vec<OsString>, LinkerOption)> {
    let mut meanings = Vec::new();
    let mut words = words.iter();
    while let Some((item, word)) = words.next() {
        let Some(option) = word.strip_prefix("--").or(word.strip_prefix("-")) else {
            meanings.push((*item, vec![word.clone()], LinkerOption::Path(word.into())));
            continue;
        };
        let (name, joined) = match option.split_once("=") {
            _ if !word.starts_with("--")
                && option.len() > 1
                && (option.starts_with("l") || option.starts_with("L")) =>
            {
                let (letter, value) = option.as_encoded_bytes().split_at(1);
                (os(letter), Some(os(value)))
            }
            Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
            None => (option.to_owned(), None),
        };
        let mut taken = vec![(*item, word.clone())];
        let mut value = || {
            taken.extend(joined.is_none().then(|| words.next().cloned()).flatten());
            joined.clone().or(taken.get(1).map(|(_, word)| word.clone())).unwrap_or_default()
        };
        let meaning = match &*name.to_string_lossy() {
            "L" | "library-path" => LinkerOption::Folder(value().into()),
            "l" | "library" => LinkerOption::Library(value()),
            "u" | "undefined" | "require-defined" | "e" | "entry" => LinkerOption::Root(value()),
            "whole-archive" => LinkerOption::Whole(true),
            "no-whole-archive" => LinkerOption::Whole(false),
            "Bstatic" | "static" | "dn" | "non_shared" => LinkerOption::Static(true),
            "Bdynamic" | "dy" | "call_shared" => LinkerOption::Static(false),
            "push-state" => LinkerOption::Push,
            "pop-state" => LinkerOption::Pop,
            name => {
                if TAKES_A_VALUE.split_ascii_whitespace().any(|known| known == name) {
                    value();
                }
                LinkerOption::Nothing
            }
        };
        // A value may come from the next item, as in `-Xlinker -rpath -Xlinker DIR`.
        let later = taken.pop_if(|(from, _)| from != item);
        let is_library = matches!(meaning, LinkerOption::Library(_));
        let mut own: Vec<OsString> = taken.into_iter().map(|(_, word)| word).collect();
        own.extend(later.clone().filter(|_| is_library).map(|(_, word)| word));
        meanings.push((*item, own, meaning));
        meanings.extend(
            later.map(|(from, word)| {
                (from, if is_library { vec![] } else { vec![word] }, LinkerOption::Nothing)
            }),
        );
    }
    meanings
}

impl LinkerSearch {
    fn library(&self, name: &OsStr) -> Option<PathBuf> {
        let names = match name.strip_prefix(":") {
            Some(exact) => vec![exact.to_owned()],
            None if self.mode.only_static => vec![concat_os!("lib", name, ".a")],
            None => vec![concat_os!("lib", name, ".so"), concat_os!("lib", name, ".a")],
        };
        let candidates = self.folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        candidates.into_iter().find(|path| path.is_file())
    }

    /// What cannot be read is left for the linker to report.
    fn add(&mut self, path: &Path) -> Option<usize> {
        let found = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        if let Some(&index) = self.known.get(&(found.dev(), found.ino())) {
            self.found.files[index].0.whole |= self.mode.whole;
            return Some(index);
        }
        let mut start = Vec::new();
        let mut file = fs::File::open(path).ok()?;
        file.by_ref().take(4).read_to_end(&mut start).ok()?;
        let index = self.found.files.len();
        self.known.insert((found.dev(), found.ino()), index);
        let link_file = LinkFile { path: path.to_owned(), whole: self.mode.whole };
        self.found.files.push((link_file, Contents { item: self.item, ..Contents::default() }));
        let is_binary =
            [&b"\x7fELF"[..], b"!<ar", b"!<th", b"BC\xc0\xde", b"__CL", b"CCOB"].contains(&&start[..]);
        if !is_binary && file.take(MAX_SCRIPT_SIZE).read_to_end(&mut start).is_ok() {
            self.add_from_script(path, &start);
        }
        Some(index)
    }

    /// Follows `INPUT(...)` and `GROUP(...)`, as in the scripts that stand for `libc.so`.
    fn add_from_script(&mut self, script: &Path, text: &[u8]) {
        let lists = ["INPUT", "GROUP"].into_iter().flat_map(|command| text.split_str(command).skip(1));
        for list in lists.filter_map(|rest| rest.trim_ascii_start().strip_prefix(b"(")) {
            let names = list.split(|&byte| byte == b')').next().unwrap_or_default();
            for name in names.fields_with(|c| c.is_whitespace() || "(,\"".contains(c)).map(os) {
                let path = match name.strip_prefix("-l") {
                    Some(library) => self.library(library),
                    None => [script.with_file_name(&name), PathBuf::from(&name)]
                        .into_iter()
                        .find(|path| path.is_file())
                        .or_else(|| self.library(&concat_os!(":", name))),
                };
                path.and_then(|path| self.add(&path));
            }
        }
    }
}
