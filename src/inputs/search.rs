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

use super::{LinkFile, LinkInputs};
use crate::args::{BINARY_MAGICS, CommandLine, Id, Item, Route, Scope, response};
use crate::text::{as_operand, concat_os, os};

/// Linker options whose next word is not an input, though it may name a file.
const TAKES_A_VALUE: &str = "o output Map T script version-script dynamic-list dependency-file soname h rpath \
    rpath-link R just-symbols plugin plugin-opt mllvm z m dynamic-linker I retain-symbols-file \
    symbol-ordering-file call-graph-ordering-file export-dynamic-symbol-list out-implib f F auxiliary filter \
    exclude-libs wrap defsym y trace-symbol L library-path l library u undefined require-defined e entry";
const MAX_SCRIPT_SIZE: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkerWord {
    Text(OsString),
    /// An index into the files.
    File(usize),
}

/// One of the linker's options with its value, or one of its inputs.
struct LinkerArg {
    /// The option's name has no dashes here. An input has none.
    option: Option<String>,
    value: OsString,
    /// Each word comes with its item. These may differ, as in `-Xlinker -rpath -Xlinker DIR`.
    words: Vec<(usize, OsString)>,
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
    let args = parse(linker_words(line)?);
    let mut search = LinkerSearch::default();
    // Every `-L` counts for every `-l`, wherever it stands.
    let folders = args.iter().filter(|arg| matches!(arg.option.as_deref(), Some("L" | "library-path")));
    search.folders.extend(folders.map(|arg| PathBuf::from(&arg.value)));
    search.folders.extend_from_slice(default_folders);
    search.mode.only_static = line.options().has_any(&[Id::Static, Id::StaticPie, Id::PartialLink]);
    search.found.roots.push("main".into());
    let mut saved = Vec::new();
    for LinkerArg { option, value, words } in args {
        search.item = words[0].0;
        let mut file = None;
        match option.as_deref() {
            None => file = search.add(value.as_ref()),
            Some("l" | "library") => file = search.library(&value).and_then(|path| search.add(&path)),
            Some("u" | "undefined" | "require-defined" | "e" | "entry") => search.found.roots.push(value),
            Some("whole-archive") => search.mode.whole = true,
            Some("no-whole-archive") => search.mode.whole = false,
            Some("Bstatic" | "static" | "dn" | "non_shared") => search.mode.only_static = true,
            Some("Bdynamic" | "dy" | "call_shared") => search.mode.only_static = false,
            Some("push-state") => saved.push(search.mode),
            Some("pop-state") => search.mode = saved.pop().unwrap_or_default(),
            Some(_) => {}
        }
        let mut add = |item: usize, word| search.found.words.entry(item).or_default().push(word);
        match file {
            Some(file) => add(search.item, LinkerWord::File(file)),
            None => words.into_iter().for_each(|(item, word)| add(item, LinkerWord::Text(word))),
        }
    }
    Ok(search.found)
}

/// Each word that reaches the linker, with the item that it comes from.
fn linker_words(line: &CommandLine) -> Result<Vec<(usize, OsString)>> {
    let mut all = Vec::new();
    for (index, item) in line.items.iter().enumerate() {
        let words = match item {
            Item::Input(input) if !input.is_source() => vec![as_operand(&input.path).into()],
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

fn parse(words: Vec<(usize, OsString)>) -> Vec<LinkerArg> {
    let (mut args, mut rest) = (Vec::new(), words.into_iter());
    while let Some((item, word)) = rest.next() {
        let mut words = vec![(item, word.clone())];
        let Some(option) = word.strip_prefix("--").or(word.strip_prefix("-")) else {
            args.push(LinkerArg { option: None, value: word, words });
            continue;
        };
        let (name, joined) = match (word.as_encoded_bytes(), option.split_once("=")) {
            ([b'-', letter @ (b'l' | b'L'), value @ ..], _) if !value.is_empty() => {
                (os(&[*letter]), Some(os(value)))
            }
            (_, Some((name, value))) => (name.to_owned(), Some(value.to_owned())),
            (_, None) => (option.to_owned(), None),
        };
        if joined.is_none() && TAKES_A_VALUE.split_ascii_whitespace().any(|known| known == name) {
            words.extend(rest.next());
        }
        let value = joined.or(words.get(1).map(|(_, word)| word.clone())).unwrap_or_default();
        args.push(LinkerArg { option: Some(name.to_string_lossy().into()), value, words });
    }
    args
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
            self.found.files[index].whole |= self.mode.whole;
            return Some(index);
        }
        let mut start = Vec::new();
        let mut file = fs::File::open(path).ok()?;
        file.by_ref().take(4).read_to_end(&mut start).ok()?;
        let index = self.found.files.len();
        self.known.insert((found.dev(), found.ino()), index);
        let (whole, item) = (self.mode.whole, self.item);
        self.found.files.push(LinkFile { path: path.to_owned(), whole, item, ..LinkFile::default() });
        let is_binary = BINARY_MAGICS.iter().any(|magic| magic[..4] == start);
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
