//! One compile's use of a PCH: the checks on it, and taking its traces out of messages and depfiles.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use bstr::{BString, ByteSlice};

use super::examine::{Examined, absolute};
use super::ir_checks::{self, Target};
use super::preamble::{Preamble, stack_line};
use super::precompile::Precompiled;
use super::{PchSelector, Reason};
use crate::deps::{DepFingerprint, Dependencies};
use crate::diagnostics::{STACK_LINE, without_colour};
use crate::exec::FrontEnd;
use crate::formats::text::depfile;
use crate::formats::text::directives::Source;
use crate::job::{Arg, Side};
use crate::sys::disk::{Input, Stamp};
use crate::text::path_of;

/// Clang numbers the lines of these otherwise with a PCH.
const OWN_BUFFERS: [&str; 3] = ["<built-in>:", "<command line>:", "<scratch space>:"];

/// A precompiled header, as one compile uses it.
pub struct Pch {
    /// The compile takes these in place of its own flags.
    pub flags: Vec<Arg>,
    pub(super) preamble: Preamble,
    pub(super) examined: Examined,
    /// Why no longer preamble is used.
    pub(super) ending: Reason,
    precompiled: Precompiled,
    file: PathBuf,
    source: PathBuf,
    current_folder: PathBuf,
    target: Target,
    maps_paths: bool,
    /// The IR is read once, however often the verdict is asked for.
    ir_verdict: OnceLock<Result<(), Reason>>,
}

impl PchSelector<'_> {
    pub(super) fn pch(&self, preamble: &Preamble, examined: Examined, precompiled: Precompiled) -> Pch {
        let (clang, file) = (&self.clang, self.cache.local.path(&precompiled.content_name()));
        let is_relocatable = self.setting.is_relocatable;
        Pch {
            flags: self.flags_to_use(&examined.info, &file),
            preamble: preamble.clone(),
            examined,
            ending: Reason::EndOfSource,
            precompiled,
            file,
            source: clang.policy.source.clone(),
            current_folder: clang.policy.location.current_folder.clone(),
            target: Target { is_host: clang.task.job.side == Side::Host, is_relocatable },
            maps_paths: self.setting.maps_paths,
            ir_verdict: OnceLock::new(),
        }
    }
}

impl Pch {
    /// Says how far the reuse went and why, for a compile whose front end took `rest`.
    pub fn describe(&self, rest: Duration) -> String {
        let reach = match self.preamble.stacks.is_empty() {
            true => "none of the source's own headers reused, only those that come before it".into(),
            false => format!("headers reused, up to {}", self.preamble.end()),
        };
        format!(
            "{reach}; reuse ends there because {}; parsing the rest took {:.2} s",
            self.ending,
            rest.as_secs_f64()
        )
    }

    /// Returns the CPU time that it spares a compile.
    pub fn saved(&self) -> Duration {
        self.precompiled.saved
    }

    /// Returns the dependencies of its headers, which the compile does not read again.
    pub fn fingerprint(&self) -> &DepFingerprint {
        &self.examined.fingerprint
    }

    /// Checks the front end's IR and messages, so that a compile that would be discarded can end early.
    pub fn inspect(&self, front_end: &FrontEnd) -> Result<(), Reason> {
        self.ir_verdict.get_or_init(|| self.check_ir(&front_end.ir_file)).clone()?;
        self.restore_messages(&front_end.messages).map(drop).ok_or(Reason::OtherMessages)
    }

    fn check_ir(&self, file: &Path) -> Result<(), Reason> {
        let ir = Input::open(file).map_err(|_| Reason::UnreadableOutput)?;
        ir_checks::undefined_functions(&ir, self.target)?;
        ir_checks::numbered_types(&ir, &self.precompiled.lambda_scopes)?;
        ir_checks::registrations(&ir, self.target)?;
        ir_checks::initializer_order(&ir)?;
        let files = self.examined.info.spellings.iter();
        ir_checks::paths(&ir, files.map(|(path, spelt)| (path, spelt.as_ref().filter(|_| !self.maps_paths))))
    }

    /// Checks that the compile entered the files that the preamble ends in, and popped none of its macros.
    pub fn check_dependencies(&self, dependencies: &Dependencies) -> Result<(), Reason> {
        let stamps: HashSet<Stamp> = dependencies.sources.iter().filter_map(|path| Stamp::of(path)).collect();
        if let Some(entered) = self.preamble.entered.iter().find(|entered| !stamps.contains(&entered.stamp)) {
            return Err(Reason::NotRead(entered.path.display().to_string()));
        }
        if self.precompiled.left_pushed.is_empty() {
            return Ok(());
        }
        let own = self.own_paths();
        let rest =
            dependencies.sources.iter().filter(|path| !own.contains(&absolute(&self.current_folder, path)));
        let texts = rest.map(|path| Source::new(&fs::read(path).unwrap_or_default()).text().to_vec());
        let texts: Vec<Vec<u8>> =
            texts.chain(self.flags.iter().map(|flag| flag.resolve(&[]).into_encoded_bytes())).collect();
        let has = |word: &[u8]| texts.iter().any(|text| text.contains_str(word));
        let popped = self.precompiled.left_pushed.iter().find(|name| has(b"pop_macro") && has(name));
        popped.map_or(Ok(()), |name| Err(Reason::PopsMacro(name.clone())))
    }

    /// Returns all that the PCH adds to a depfile.
    fn own_paths(&self) -> HashSet<BString> {
        let files = self.fingerprint().sources().map(|file| file.path()).chain([&*self.file]);
        let paths = files.map(|path| absolute(&self.current_folder, path));
        paths.chain([self.precompiled.preamble_path.clone()]).collect()
    }

    /// Makes a compile's reads, depfile and messages what they would be without the PCH.
    pub fn strip_pch_paths(
        &self,
        dependencies: &mut Dependencies,
        depfile: &Path,
        messages: &Path,
    ) -> Result<(), Reason> {
        let own = self.own_paths();
        let is_own = |name: &[u8]| own.contains(name.as_bstr()) || path_of(name) == self.file;
        dependencies.others.retain(|path| *path != self.file);
        dependencies.sources.retain(|path| !is_own(path.as_os_str().as_encoded_bytes()));
        // Older clang opens a header by the absolute path of a folder that the PCH named.
        let folders: HashSet<&Path> =
            self.examined.info.spellings.iter().filter_map(|(path, _)| path_of(path).parent()).collect();
        let is_in_one = |path: &&PathBuf| path.parent().is_some_and(|folder| folders.contains(folder));
        if let Some(path) = dependencies.sources.iter().find(is_in_one) {
            return Err(Reason::OtherSpelling(path.display().to_string()));
        }
        let rewrite = || {
            let listed = depfile::prerequisites(&fs::read(depfile).ok()?);
            let rest = listed.iter().map(Vec::as_slice).filter(|name| !is_own(name));
            let source = self.source.strip_prefix(".").unwrap_or(&self.source);
            let (first, rest): (Vec<&[u8]>, Vec<&[u8]>) = rest.partition(|name| path_of(name) == source);
            let (mut seen, mut text) = (HashSet::new(), Vec::new());
            let of_preamble = self.examined.info.listed.iter().map(|name| &name[..]);
            let mut all: Vec<&[u8]> = first.into_iter().chain(of_preamble).chain(rest).collect();
            all.retain(|name| seen.insert(*name));
            depfile::write(&mut text, depfile::JOB_TARGET.as_bytes(), &all, &[]).ok()?;
            fs::write(depfile, text).ok()?;
            let own = self.restore_messages(&fs::read(messages).ok()?)?;
            fs::write(messages, self.precompiled.warnings.before(&own, &self.preamble)?).ok()
        };
        rewrite().ok_or(Reason::OtherMessages)
    }

    /// Returns the messages of a plain compile, or `None` if they name a place that cannot be put right.
    pub fn restore_messages(&self, stderr: &[u8]) -> Option<Vec<u8>> {
        // Clang shows the whole PCH as included by the source's first line.
        let (first_line, of_preamble) =
            (stack_line(&self.source, 1), [STACK_LINE, &self.precompiled.preamble_path, b":"].concat());
        let (spellings, mut restored) = (&self.examined.info.spellings, Vec::with_capacity(stderr.len()));
        for line in stderr.lines_with_terminator() {
            if let Some((colour, number)) = line.split_once_str(&of_preamble) {
                restored.truncate(restored.strip_suffix(&first_line[..]).map_or(restored.len(), <[u8]>::len));
                restored.extend([colour, &self.preamble.stack_lines(number)?].concat());
                continue;
            }
            let plain = without_colour(line);
            if plain.contains_str(&self.precompiled.preamble_path)
                || plain.contains_str("diagnostic pop could not pop")
                || OWN_BUFFERS.iter().any(|name| plain.contains_str(name))
            {
                return None;
            }
            let mut line = line.to_vec();
            for (path, spelt) in spellings.iter().filter(|(path, _)| plain.contains_str(path)) {
                line = line.replace([&path[..], b":"].concat(), [&spelt.as_ref()?[..], b":"].concat());
            }
            restored.extend(line);
        }
        Some(restored)
    }
}
