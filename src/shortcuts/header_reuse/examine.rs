//! What the preprocessor shows of a preamble under one line's options, and whether that bars its use.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::preamble::Preamble;
use super::preamble_file::{PREAMBLE_NAME, PreambleFile};
use super::precompile::Proof;
use super::{PchSelector, Reason};
use crate::cache::{Key, Record};
use crate::deps::DepFingerprint;
use crate::formats::text::depfile;
use crate::formats::text::directives::{Source, identifier, is_identifier_byte};
use crate::formats::text::preprocessed::{self, Line, tokens};
use crate::job::{Bypass, args};
use crate::sys::disk::entry::{Digest, digest_of};
use crate::text::path_of;

/// This word marks the preamble's end in the preprocessor's output.
pub const END_MARK: &str = "hipdrv_end_of_preamble";
/// A PCH forgets these pragmas, wherever they stand.
const FORGOTTEN_PRAGMAS: [&str; 5] =
    ["clang section", "weak", "redefine_extname", "clang max_tokens", "omp requires"];
/// It forgets these too, and the preprocessor does not print them.
const MACRO_PRAGMAS: [&str; 3] = ["clang deprecated", "clang final", "clang restrict_expansion"];
/// These give a file's path wherever a template is instantiated, and a constant expression may consume it.
const LOCATION_BUILTINS: [&str; 2] = ["__builtin_FILE", "__builtin_source_location"];
/// The C library's `assert` passes its place so. That can reach the code only as a string, which the IR shows.
const PLACE_OF_ASSERT: &str = "\", __builtin_FILE (), __builtin_LINE (), ";
/// Macros of clang's own have these names, or start with an underscore.
const PREDEFINED: [&str; 3] = ["linux", "unix", "i386"];

/// The record of one examination, which holds while the files of its fingerprint are unchanged.
#[derive(Serialize, Deserialize)]
pub struct Examination {
    pub fingerprint: DepFingerprint,
    pub outcome: Result<PreambleInfo, Refusal>,
}

impl Record for Examination {
    const NAME: &'static str = "examination";
    const VERSION: u32 = 1;
}

#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub reason: Reason,
    /// The preamble's line that is to blame, counted from 1, if that is known.
    pub line: Option<usize>,
}

/// An examination that the preamble passed.
pub struct Examined {
    pub fingerprint: DepFingerprint,
    pub info: PreambleInfo,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PreambleInfo {
    /// Two command lines that agree in this can share a PCH.
    pub key: Digest,
    /// The digest of what the preprocessor prints for it.
    pub lines_digest: Digest,
    /// It adds these names to a depfile.
    pub listed: Vec<BString>,
    /// A PCH knows its files by absolute paths. Those that the line spells otherwise have their spelling
    /// here, if there is just one.
    pub spellings: Vec<(BString, Option<BString>)>,
    /// It defines or undefines these of the line's macros.
    pub touched: Vec<OsString>,
    /// It cannot see these of the line's macros, so its PCH leaves them undefined.
    pub unseen: Vec<OsString>,
    /// It may save these macros with `push_macro`.
    pub pushed: Vec<BString>,
    pub has_macro_that_pops: bool,
}

impl PreambleInfo {
    pub fn proof_key(&self) -> Key<Proof> {
        Key::new(&self.key)
    }
}

pub fn absolute(current_folder: &Path, path: &Path) -> BString {
    current_folder.join(path).components().collect::<PathBuf>().into_os_string().into_encoded_bytes().into()
}

fn asks_for_location(line: &Line) -> bool {
    let of_asserts = line.text.contains_str("__assert_fail (\"");
    let asks = |text: &[u8]| LOCATION_BUILTINS.iter().any(|name| text.contains_str(name));
    macro_of(line).is_none()
        && if of_asserts { line.text.split_str(PLACE_OF_ASSERT).any(asks) } else { asks(line.text) }
}

/// Returns the macro that a line of `-dD` sets.
pub fn macro_of<'a>(line: &Line<'a>) -> Option<&'a [u8]> {
    Some(identifier(line.text.strip_prefix(b"#define ").or(line.text.strip_prefix(b"#undef "))?).0)
}

/// Leaves out where macros are set, since a preamble's own lines are copies.
pub fn digest_of_lines(lines: &[Line]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for line in lines {
        if macro_of(line).is_none() {
            hasher.update(line.file).update(&line.number.to_le_bytes());
        }
        hasher.update(line.text).update(b"\n");
    }
    hasher.finalize().into()
}

fn check_pragmas(lines: &[Line]) -> Result<(), Reason> {
    let mut open: BTreeMap<&[u8], Vec<&Line>> = BTreeMap::new();
    for (line, pragma) in lines.iter().filter_map(|line| Some((line, line.pragma()?))) {
        if FORGOTTEN_PRAGMAS.iter().any(|known| pragma.starts_with(known.as_bytes())) {
            return Err(Reason::ForgottenPragma(line.place()));
        }
        let words: Vec<&[u8]> = tokens(pragma).filter(|word| !matches!(*word, b"clang" | b"GCC")).collect();
        let stack = open.entry(words.first().copied().unwrap_or_default()).or_default();
        match words.iter().copied().find(|word| matches!(*word, b"push" | b"begin" | b"pop" | b"end")) {
            Some(b"push" | b"begin") => stack.push(line),
            Some(_) => _ = stack.pop(),
            None => {}
        }
    }
    // HIP's own headers leave one open. If the source pops it, clang warns that it cannot.
    open.remove(&b"diagnostic"[..]);
    open.values().flatten().next().map_or(Ok(()), |line| Err(Reason::OpenPragma(line.place())))
}

/// The compile meets the preamble's lines again after its PCH, and they must then do nothing.
fn check_second_copy(first: &[Line], second: &[Line]) -> Result<(), Reason> {
    let last_settings = |lines: &[Line<'_>]| -> HashMap<Vec<u8>, Vec<u8>> {
        lines.iter().filter_map(|line| Some((macro_of(line)?.to_vec(), line.text.to_vec()))).collect()
    };
    let (before, after) = (last_settings(first), last_settings(second));
    let does_something = |line: &&Line| match macro_of(line) {
        Some(name) => before.get(name) != after.get(name),
        // These have no guard, and only declare again what they did before.
        None => !["/assert.h", "/cassert"].iter().any(|name| line.file.ends_with(name.as_bytes())),
    };
    second.iter().find(does_something).map_or(Ok(()), |line| Err(Reason::NoGuard(line.place())))
}

/// What the headers' own text shows, and the preprocessor's output does not.
#[derive(Default)]
struct Mentions {
    words: HashSet<Vec<u8>>,
    pushed: BTreeSet<BString>,
}

impl Mentions {
    /// The error names what the text must not use.
    fn add(&mut self, text: &[u8]) -> Result<(), &'static str> {
        let source = Source::new(text);
        for word in source.text().split(|&byte| !is_identifier_byte(byte)) {
            if !self.words.contains(word) {
                self.words.insert(word.to_vec());
            }
        }
        for rest in source.text().split_str("push_macro").skip(1) {
            let (name, rest) = identifier(rest.trim_start_with(|mark| " \t(\\\"".contains(mark)));
            if name.is_empty() || !matches!(rest, [b'"' | b'\\', ..]) {
                return Err("push_macro with a computed name");
            }
            self.pushed.insert(name.into());
        }
        let mut pragmas = source.lines().filter(|line| line.directive == Some(b"pragma"));
        if pragmas.any(|line| MACRO_PRAGMAS.iter().any(|known| line.rest.starts_with(known.as_bytes()))) {
            return Err("a pragma that restricts a macro");
        }
        let mut of_main_file = ["__BASE_FILE__", "__INCLUDE_LEVEL__"].into_iter();
        of_main_file.find(|word| self.words.contains(word.as_bytes())).map_or(Ok(()), Err)
    }
}

impl PchSelector<'_> {
    /// Returns `None` after a failure that says nothing of the headers.
    pub(super) async fn examine(&self, preamble: &Preamble) -> Result<Option<Examination>> {
        let clang = &self.clang;
        let twice = [&preamble.text[..], END_MARK.as_bytes(), b"\n", &preamble.text].concat();
        let (source, text) =
            (PreambleFile::new(self, preamble, PREAMBLE_NAME, &twice)?, clang.context.new_file("i"));
        let args = source.args(clang.flags(), &text, args!["-E", "-dD"]);
        let diagnosed = |stderr: &[u8]| {
            let line = source.line_in(stderr).map(|line| line % (preamble.stacks.len() + 1));
            let said = source.warnings_in(stderr).err()?;
            // The error of a line that stands for code is ours, and would mean nothing to the user.
            let reason = line.and_then(|line| preamble.left_out_at(line)).map_or(said, Reason::Code);
            Some(Refusal { reason, line })
        };
        let refused = |refusal| Examination { fingerprint: DepFingerprint::default(), outcome: Err(refusal) };
        let (output, ran) = clang.preprocess_with(args, text, clang.lists_system_headers()).await?;
        let Some(mut output) = output else { return Ok(diagnosed(&ran.messages()).map(refused)) };
        source.take_out_of(&mut output.dependencies);
        let fingerprint = match clang.fingerprint(&output.dependencies, None) {
            Ok(fingerprint) => fingerprint,
            Err(Bypass::EditedMeanwhile(_)) => return Ok(None),
            Err(bypass) => {
                let reason = Reason::Uncacheable(bypass.describe().1.into());
                return Ok(Some(refused(Refusal { reason, line: None })));
            }
        };
        if let Some(refusal) = diagnosed(&output.messages) {
            return Ok(Some(Examination { fingerprint, outcome: Err(refusal) }));
        }
        let listed = depfile::prerequisites(&fs::read(&output.depfile)?).into_iter();
        let listed = listed.filter(|name| !source.is_own(path_of(name))).map(BString::from).collect();
        let info =
            self.analyse(preamble, &output.open()?, &output.dependencies.sources, &fingerprint, listed);
        Ok(Some(Examination { fingerprint, outcome: info.map_err(|reason| Refusal { reason, line: None }) }))
    }

    fn analyse(
        &self,
        preamble: &Preamble,
        output: &[u8],
        sources: &[PathBuf],
        fingerprint: &DepFingerprint,
        listed: Vec<BString>,
    ) -> Result<PreambleInfo, Reason> {
        let (macros, current) = (&self.setting.macros, &self.clang.policy.location.current_folder);
        let (of_clang, lines): (Vec<Line>, Vec<Line>) =
            preprocessed::lines(output).partition(Line::is_clangs_own);
        let end = lines.iter().position(|line| line.text.trim_ascii() == END_MARK.as_bytes());
        let (lines, second) = lines.split_at(end.ok_or(Reason::UnreadableOutput)?);
        check_pragmas(lines)?;
        check_second_copy(lines, &second[1..])?;

        let set: HashSet<&[u8]> = lines.iter().filter_map(macro_of).collect();
        let from_line = of_clang.iter().filter(|line| line.file == b"<command line>").filter_map(macro_of);
        let mut added = from_line.filter(|name| !macros.contains_key(path_of(name).as_os_str()));
        if let Some(name) = added.find(|name| set.contains(name)) {
            return Err(Reason::RedefinedOption(name.into()));
        }

        let mut mentions = Mentions::default();
        let uses = |file: String, feature: &str| Reason::Uses { file, feature: feature.into() };
        mentions.add(&preamble.text).map_err(|feature| uses(preamble.end(), feature))?;
        for file in fingerprint.sources() {
            let text = fs::read(file.path()).unwrap_or_default();
            mentions.add(&text).map_err(|feature| uses(file.path().display().to_string(), feature))?;
        }
        let spellings = spellings(current, sources, lines);
        if let Some((path, _)) = spellings.first().filter(|_| lines.iter().any(asks_for_location)) {
            return Err(Reason::SourceLocation(path.clone()));
        }

        // The output leaves a pragma's macros unexpanded, and they may lead to any other macro.
        let defined: HashSet<&[u8]> = of_clang.iter().chain(lines).filter_map(macro_of).collect();
        let pragma_has_macro =
            lines.iter().filter_map(Line::pragma).flat_map(tokens).any(|word| defined.contains(word));
        let may_matter = |name: &[u8]| {
            // Clang's own macros cannot be put back by an option, if another line changed them.
            let is_clangs = name.starts_with(b"_") || PREDEFINED.iter().any(|own| name == own.as_bytes());
            is_clangs || pragma_has_macro || mentions.words.contains(name)
        };
        let (counted, unseen): (Vec<_>, Vec<_>) =
            macros.iter().partition(|(name, _)| may_matter(name.as_encoded_bytes()));
        let files: Vec<(BString, Digest)> =
            fingerprint.sources().map(|file| (absolute(current, file.path()), file.digest)).collect();
        let system: BTreeSet<BString> =
            preprocessed::system_headers(output).map(|file| absolute(current, path_of(file))).collect();
        let lines_digest = digest_of_lines(lines);
        let pops_in_macro = |line: &Line| macro_of(line).is_some() && line.text.contains_str("pop_macro");
        Ok(PreambleInfo {
            key: digest_of(&(self.family, &preamble.text, lines_digest, files, counted, system)),
            lines_digest,
            listed,
            spellings,
            touched: macros.keys().filter(|name| set.contains(name.as_encoded_bytes())).cloned().collect(),
            unseen: unseen.into_iter().map(|(name, _)| name.clone()).collect(),
            pushed: mentions.pushed.into_iter().collect(),
            has_macro_that_pops: lines.iter().any(pops_in_macro),
        })
    }
}

/// Finds [`PreambleInfo::spellings`].
fn spellings(current: &Path, sources: &[PathBuf], lines: &[Line]) -> Vec<(BString, Option<BString>)> {
    let mut all: BTreeMap<BString, BTreeSet<&[u8]>> =
        sources.iter().map(|path| (absolute(current, path), BTreeSet::new())).collect();
    for spelt in lines.chunk_by(|one, next| one.file == next.file).map(|run| run[0].file) {
        if let Some(spellings) = all.get_mut(&absolute(current, path_of(spelt))) {
            spellings.insert(spelt);
        }
    }
    let listed: BTreeSet<&[u8]> = sources.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect();
    all.retain(|path, spelt| !listed.contains(&path[..]) || spelt.iter().any(|spelt| spelt != path));
    let only = |spelt: BTreeSet<&[u8]>| spelt.first().filter(|_| spelt.len() == 1).map(|&one| one.into());
    all.into_iter().map(|(path, spellings)| (path, only(spellings))).collect()
}
