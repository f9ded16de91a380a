//! A preamble as a source for clang, and what clang says about it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;

use super::preamble::Preamble;
use super::replay::Warnings;
use super::tree::folder_of;
use super::{PchSelector, Reason};
use crate::deps::Dependencies;
use crate::diagnostics::{Kind, split, without_colour};
use crate::exec::CompileInvocation;
use crate::formats::text::directives::{HeaderName, Source};
use crate::job::{Arg, args, for_front_end};
use crate::text::concat_os;

/// Clang's driver wants its input to exist, so a file that is not in a folder takes one of these names there.
pub const PREAMBLE_NAME: &str = "..";
pub const PROBE_NAME: &str = ".";

/// A source that seems to lie beside the real one, so that its quoted names are found and spelt alike.
pub struct PreambleFile<'a> {
    clang: CompileInvocation<'a>,
    pub name: PathBuf,
    file: PathBuf,
    text: Vec<u8>,
}

impl<'a> PreambleFile<'a> {
    pub fn new(selector: &PchSelector<'a>, preamble: &Preamble, name: &str, text: &[u8]) -> Result<Self> {
        let (clang, store) = (selector.clang.clone(), &selector.cache.local);
        let folder = if preamble.needs_folder { folder_of(&clang.policy.source) } else { &store.root };
        let file = clang.context.new_file("h");
        fs::write(&file, text)?;
        Ok(Self { clang, name: concat_os!(folder, "/", name).into(), file, text: text.to_vec() })
    }

    /// Returns the compile's line, with this file for its source and `action` for its front end.
    pub fn args(&self, flags: Vec<Arg>, output: &Path, action: Vec<Arg>) -> Vec<Arg> {
        let mut own = self.clang.action_into(output);
        own.pop();
        let remap = args!["-remap-file", concat_os!(self.name, ";", self.file)];
        [flags, own, for_front_end([remap, action].concat()), args!["-Qunused-arguments", &self.name]]
            .concat()
    }

    pub fn is_own(&self, path: &Path) -> bool {
        path == self.file || path == self.name || self.name.strip_prefix(".").is_ok_and(|name| name == path)
    }

    /// Takes this file out of what clang read, and leaves only the names that it looks up.
    pub fn take_out_of(&self, dependencies: &mut Dependencies) {
        dependencies.sources.retain(|path| !self.is_own(path));
        for line in Source::new(&self.text).lines() {
            let headers = line.rest.find_iter("<").filter_map(|at| HeaderName::at_start_of(&line.rest[at..]));
            dependencies.looked_up.extend(headers.map(|header| header.name));
        }
    }

    pub fn warnings_in(&self, stderr: &[u8]) -> Result<Warnings, Reason> {
        Warnings::of(stderr, self.name.as_os_str().as_encoded_bytes())
    }

    /// Returns the first of this file's lines that is named by a message which cannot be said again.
    pub fn line_in(&self, stderr: &[u8]) -> Option<usize> {
        let blamed = split(stderr).into_iter().find(|message| self.warnings_in(message.text).is_err())?;
        let stderr = without_colour(blamed.text);
        let (_, rest) = stderr.split_once_str(&[self.name.as_os_str().as_encoded_bytes(), b":"].concat())?;
        rest.split_once_str(":")?.0.to_str().ok()?.parse().ok()
    }
}

/// Whether a message with this first line is about options. Every compile repeats those.
pub fn is_about_options(head: &[u8]) -> bool {
    let has_place = head.split_str(": ").next().is_some_and(|place| place.contains(&b':'));
    let is_about_code = has_place || !head.contains_str("warning: ") || head.contains_str("[-W#");
    !is_about_code && ["clang", "option", "argument"].iter().any(|word| head.contains_str(word))
}

/// Returns the first line of each message about the code.
pub fn headlines(stderr: &[u8]) -> Vec<Vec<u8>> {
    let stderr = without_colour(stderr);
    let messages = split(&stderr).into_iter().filter(|one| !matches!(one.kind, Kind::Count | Kind::Other));
    messages.map(|one| one.head.trim().to_vec()).filter(|head| !is_about_options(head)).collect()
}
