//! What the preprocessor shows of a candidate under one line's options, and whether that bars its use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::Choosing;
use super::names::{NameSet, Names, Role};
use super::opening::Candidate;
use super::precompile::{Listing, complaint};
use super::remainder::{Macros, add_macro, opaque};
use crate::deps::{Reads, Snapshot};
use crate::formats::text::depfile;
use crate::formats::text::directives::{Source, identifier, is_identifier_byte};
use crate::formats::text::outline::tokens;
use crate::formats::text::preprocessed::{self, Line};
use crate::job::{Bypass, Side, args};
use crate::sys::disk::entry::{Digest, digest_of};
use crate::text::path_of;

/// Comes between two copies of the list. The compile meets the same lines again, which must do nothing.
const AGAIN: &str = "hipdrv_again";
/// A precompiled header forgets these, wherever they stand.
const FORGOTTEN_PRAGMAS: [&str; 8] = [
    "clang section",
    "weak",
    "redefine_extname",
    "clang deprecated",
    "clang final",
    "clang restrict_expansion",
    "clang max_tokens",
    "omp requires",
];
/// Macros of clang's own have these names, or start with an underscore.
const PREDEFINED: [&str; 3] = ["linux", "unix", "i386"];

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub snapshot: Snapshot,
    pub prefix: Result<Prefix, Refusal>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub why: String,
    /// The line of the list that is to blame, counted from 1, if that is known.
    pub line: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Prefix {
    /// Two lines that agree in this can share a precompiled header.
    pub content: Digest,
    pub names: Names,
    /// What it adds to a depfile.
    pub listed: Vec<BString>,
    /// A precompiled header knows its files by absolute paths. Those that the line spells otherwise have
    /// their spelling here, if there is just one.
    pub spellings: Vec<(BString, Option<BString>)>,
    /// The line's macros that it defines or undefines.
    pub touched: Vec<OsString>,
    /// The macros that it may save with `push_macro`.
    pub pushed: Vec<BString>,
    pub has_macro_that_pops: bool,
    /// A precompiled header keeps which warnings are on, but not what a pop would go back to.
    pub has_pushed_diagnostics: bool,
}

pub fn absolute(current_folder: &Path, path: &Path) -> BString {
    current_folder.join(path).components().collect::<PathBuf>().into_os_string().into_encoded_bytes().into()
}

/// The macro that a line of `-dD` sets.
fn macro_of<'a>(line: &Line<'a>) -> Option<&'a [u8]> {
    Some(identifier(line.text.strip_prefix(b"#define ").or(line.text.strip_prefix(b"#undef "))?).0)
}

/// Returns whether they leave a `diagnostic push` open, as HIP's own headers do.
fn check_pragmas(lines: &[Line]) -> Result<bool, String> {
    let mut open: BTreeMap<Vec<&[u8]>, Vec<&Line>> = BTreeMap::new();
    for (line, pragma) in lines.iter().filter_map(|line| Some((line, line.pragma()?))) {
        let words: Vec<&[u8]> = tokens(pragma).filter(|word| !matches!(*word, b"clang" | b"GCC")).collect();
        let mark = words.iter().position(|word| matches!(*word, b"push" | b"begin" | b"pop" | b"end"));
        let is_forgotten =
            match mark.map(|at| (open.entry(words[..at.min(1)].to_vec()).or_default(), words[at])) {
                Some((stack, b"push" | b"begin")) => (stack.push(line), false).1,
                Some((stack, _)) => (stack.pop(), false).1,
                None => FORGOTTEN_PRAGMAS.iter().any(|known| pragma.starts_with(known.as_bytes())),
            };
        if is_forgotten {
            return Err(format!("a precompiled header would forget the pragma at {}", line.place()));
        }
    }
    let has_pushed = open.remove(&[&b"diagnostic"[..]][..]).is_some_and(|stack| !stack.is_empty());
    open.values()
        .flatten()
        .next()
        .map_or(Ok(has_pushed), |line| Err(format!("the pragma at {} is left open", line.place())))
}

fn check_second_copy(first: &[Line], second: &[Line]) -> Result<(), String> {
    let last_settings = |lines: &[Line<'_>]| -> HashMap<Vec<u8>, Vec<u8>> {
        lines.iter().filter_map(|line| Some((macro_of(line)?.to_vec(), line.text.to_vec()))).collect()
    };
    let (before, after) = (last_settings(first), last_settings(second));
    let does_something = |line: &&Line| match macro_of(line) {
        Some(name) => before.get(name) != after.get(name),
        // These have no guard, and only declare again what they did before.
        None => !["/assert.h", "/cassert"].iter().any(|name| line.file.ends_with(name.as_bytes())),
    };
    second
        .iter()
        .find(does_something)
        .map_or(Ok(()), |line| Err(format!("{} has no include guard around it", line.place())))
}

/// Adds each word of a header, and the macros that it saves.
fn add_text(text: &[u8], names: &mut NameSet, pushed: &mut BTreeSet<BString>) -> Result<(), &'static str> {
    let source = Source::new(text);
    let words = source.text().split(|&byte| !is_identifier_byte(byte)).filter(|word| !word.is_empty());
    words.for_each(|word| names.add(Role::Mentioned, word));
    for at in source.text().find_iter("push_macro") {
        let (name, rest) =
            identifier(source.text()[at + 10..].trim_start_with(|mark| " \t(\\\"".contains(mark)));
        rest.first()
            .filter(|mark| !name.is_empty() && b"\"\\".contains(mark))
            .ok_or("push_macro with a computed name")?;
        pushed.insert(name.into());
    }
    // The preprocessor acts on these and does not print them.
    let is_unprinted =
        |rest: &[u8]| FORGOTTEN_PRAGMAS[3..6].iter().any(|known| rest.starts_with(known.as_bytes()));
    if source.lines().any(|line| line.directive == Some(b"pragma") && is_unprinted(line.rest)) {
        return Err("a pragma that restricts a macro");
    }
    ["__BASE_FILE__", "__INCLUDE_LEVEL__"]
        .into_iter()
        .find(|word| names.has(Role::Mentioned, word.as_bytes()))
        .map_or(Ok(()), Err)
}

impl Choosing<'_, '_> {
    /// None after a failure that says nothing of the headers.
    pub async fn examine(&self, candidate: &Candidate) -> Result<Option<Verdict>> {
        let clang = &self.unit.clang;
        let twice = [&candidate.list[..], AGAIN.as_bytes(), b"\n", &candidate.list].concat();
        let (listing, text) = (Listing::new(self, candidate, "..", &twice)?, clang.run.new_file("i"));
        let args = listing.args(clang, clang.flags(), &text, args!["-E", "-dD"]);
        let refused = |why: String, said: &[u8]| Refusal {
            why,
            line: listing.line_in(said).map(|line| line % (candidate.stacks.len() + 1)),
        };
        let mut unit = match clang.preprocess_with(args, text, clang.lists_system_headers()).await? {
            Ok(unit) => unit,
            Err(ran) => {
                let verdict =
                    |why| Verdict { snapshot: Snapshot::default(), prefix: Err(refused(why, &ran.said())) };
                return Ok(complaint(&ran.said()).map(verdict));
            }
        };
        listing.take_out_of(&mut unit.reads);
        let snapshot = match clang.snapshot(&unit.reads, None) {
            Ok(snapshot) => snapshot,
            Err(Bypass::EditedMeanwhile) => return Ok(None),
            Err(reason) => {
                return Ok(Some(Verdict {
                    snapshot: Snapshot::default(),
                    prefix: Err(refused(reason.describe().1.into(), b"")),
                }));
            }
        };
        let mut listed = depfile::prerequisites(&fs::read(&unit.depfile)?);
        listed.retain(|name| !listing.is_own(path_of(name)));
        let prefix = match complaint(&unit.said) {
            Some(why) => Err(refused(why, &unit.said)),
            None => {
                self.analyse(&unit.open()?, &listing, &unit.reads, &snapshot).map_err(|why| refused(why, b""))
            }
        };
        Ok(Some(Verdict {
            snapshot,
            prefix: prefix
                .map(|prefix| Prefix { listed: listed.into_iter().map(BString::from).collect(), ..prefix }),
        }))
    }

    fn analyse(
        &self,
        text: &[u8],
        listing: &Listing,
        reads: &Reads,
        snapshot: &Snapshot,
    ) -> Result<Prefix, String> {
        let (clang, macros) = (&self.unit.clang, &self.setting.macros);
        let (of_clang, lines): (Vec<Line>, Vec<Line>) =
            preprocessed::lines(text).partition(|line| line.file.starts_with(b"<"));
        let again = lines
            .iter()
            .position(|line| line.text.trim_ascii() == AGAIN.as_bytes())
            .ok_or("clang's output is not understood")?;
        let (lines, second) = (&lines[..again], &lines[again + 1..]);
        let has_pushed_diagnostics = check_pragmas(lines)?;
        check_second_copy(lines, second)?;

        let set: BTreeSet<&[u8]> = lines.iter().filter_map(macro_of).collect();
        let touched: Vec<OsString> =
            macros.keys().filter(|name| set.contains(name.as_encoded_bytes())).cloned().collect();
        let from_line = of_clang.iter().filter(|line| line.file == b"<command line>").filter_map(macro_of);
        let mut added = from_line.filter(|name| !macros.contains_key(path_of(name).as_os_str()));
        if let Some(name) = added.find(|name| set.contains(name)) {
            return Err(format!("they redefine {}, which an option sets", name.as_bstr()));
        }

        let (mut names, mut pushed) = (NameSet::default(), BTreeSet::new());
        of_clang.iter().flat_map(|line| tokens(line.text)).for_each(|word| names.add(Role::Mentioned, word));
        add_text(&listing.text, &mut names, &mut pushed).map_err(|what| format!("they use {what}"))?;
        for file in snapshot.sources() {
            let text = fs::read(file.path()).unwrap_or_default();
            add_text(&text, &mut names, &mut pushed)
                .map_err(|what| format!("{} uses {what}", file.path().display()))?;
            let path = file.path().as_os_str().as_encoded_bytes();
            path.find_iter("/").for_each(|at| names.add(Role::Included, &path[at + 1..]));
        }
        let code =
            lines.iter().filter(|line| !line.text.starts_with(b"#")).flat_map(|line| tokens(line.text));
        if !names.add_declarations(code, clang.task.job.side != Side::Host) {
            return Err("their brackets do not match".into());
        }
        let mut definitions = Macros::new();
        lines
            .iter()
            .filter_map(|line| line.text.strip_prefix(b"#define "))
            .for_each(|rest| add_macro(&mut definitions, rest));
        let opaque =
            opaque(&definitions, |word| names.has(Role::Called, word) && !names.has(Role::Class, word));
        opaque.into_iter().for_each(|name| names.add(Role::OpaqueMacro, name));
        definitions.into_keys().for_each(|name| names.add(Role::Macro, name));

        let current = &clang.reuse.location.current_folder;
        let mut hasher = blake3::Hasher::new();
        lines.iter().for_each(|line| _ = hasher.update(line.text).update(b"\n"));
        let files: Vec<(BString, Digest)> =
            snapshot.sources().map(|file| (absolute(current, file.path()), file.digest)).collect();
        // Clang's own macros cannot be put back by an option, if another line changed them.
        let counts = |name: &OsString| {
            touched.contains(name)
                || name.as_encoded_bytes().starts_with(b"_")
                || PREDEFINED.iter().any(|own| name == own)
        };
        let counted: Vec<_> = macros.iter().filter(|(name, _)| counts(name)).collect();
        let system: BTreeSet<BString> =
            preprocessed::system_headers(text).map(|file| absolute(current, path_of(file))).collect();
        let content =
            digest_of(&(self.family, &listing.text, hasher.finalize().as_bytes(), files, counted, system));
        let spellings = spellings(current, reads, lines);
        Ok(Prefix {
            content,
            names: names.finish(),
            listed: Vec::new(),
            spellings,
            touched,
            pushed: pushed.into_iter().collect(),
            has_macro_that_pops: lines
                .iter()
                .any(|line| line.text.starts_with(b"#define ") && line.text.contains_str("pop_macro")),
            has_pushed_diagnostics,
        })
    }
}

fn spellings(current_folder: &Path, reads: &Reads, lines: &[Line]) -> Vec<(BString, Option<BString>)> {
    let mut all: BTreeMap<BString, BTreeSet<&[u8]>> =
        reads.sources.iter().map(|path| (absolute(current_folder, path), BTreeSet::new())).collect();
    for spelt in lines.chunk_by(|one, next| one.file == next.file).map(|run| run[0].file) {
        all.get_mut(&absolute(current_folder, path_of(spelt))).map(|spellings| spellings.insert(spelt));
    }
    let as_listed: BTreeSet<&[u8]> =
        reads.sources.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect();
    all.retain(|path, spellings| {
        !as_listed.contains(&path[..]) || spellings.iter().any(|spelt| spelt != path)
    });
    all.into_iter()
        .map(|(path, spellings)| {
            (path, spellings.first().filter(|_| spellings.len() == 1).map(|&spelt| spelt.into()))
        })
        .collect()
}
