//! What `clang -###` printed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use clap_lex::OsStrExt as _;

use super::Cc1;
use crate::formats::text::quoting;
use crate::sys::disk::scratch_folder;
use crate::sys::env::Env;
use crate::sys::process::capture;
use crate::text::{as_operand, concat_os, os};

pub struct Printed {
    pub text: Vec<u8>,
    pub commands: Vec<Vec<OsString>>,
    /// Where the commands' temporary files lie.
    pub(super) scratch: PathBuf,
}

impl Printed {
    pub fn of(clang: &Path, args: &[OsString]) -> Result<Self> {
        // Even under `-###` clang makes its temporary files, and clang 15 leaves their folders behind.
        let scratch = scratch_folder(&Env::of_process().temporary_folder())?;
        let mut command = Command::new(clang);
        let output =
            capture(command.arg("-###").args(args).env_remove("LIBRARY_PATH").env("TMPDIR", &scratch))?;
        let text = output.stderr;
        ensure!(output.succeeded, "{} does not work here:\n{}", clang.display(), text.trim_end().as_bstr());
        Ok(Self { commands: quoting::printed_commands(&text), text, scratch })
    }

    /// Clang 15 exits with 0 from `-###`, whatever it refused.
    pub fn refusal(&self) -> Option<&[u8]> {
        self.text.lines().find(|line| !line.starts_with(b" \"") && line.contains_str("error: "))
    }

    pub(super) fn field(&self, label: &str) -> impl Iterator<Item = OsString> {
        self.text.lines().filter_map(move |line| line.split_once_str(label)).map(|(_, value)| os(value))
    }

    pub(super) fn text_field(&self, label: &str) -> String {
        self.field(label).next().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn front_ends(&self) -> impl Iterator<Item = Cc1> {
        self.commands.iter().cloned().filter_map(Cc1::new)
    }

    /// The first command with a word that starts so.
    pub fn command_with(&self, word: &str) -> Option<&[OsString]> {
        let mut commands = self.commands.iter().map(Vec::as_slice);
        commands.find(|command| command.iter().any(|own| own.starts_with(word)))
    }

    /// The list of entries that clang takes out of the bundle `input`, if it unbundles that file.
    pub fn unbundled_ids(&self, input: &Path) -> Option<String> {
        let names = [concat_os!("-input=", input), concat_os!("-input=", as_operand(input))];
        let unbundler =
            self.commands.iter().find(|command| names.iter().any(|name| command.contains(name)))?;
        joined(unbundler, "-targets=")
    }

    /// The arguments of the device link, less its output and what earlier jobs make.
    pub(super) fn lld_words(&self) -> Option<Vec<OsString>> {
        let line = self.commands.iter().find(|command| command.contains(&"-shared".into()))?;
        let mut rest = line[1..].iter();
        let mut words = Vec::new();
        let scratch = self.scratch.to_string_lossy();
        while let Some(word) = rest.next() {
            match word.to_str() {
                Some("-flavor" | "-o") => drop(rest.next()),
                Some("-mllvm") => words.push(concat_os!("-plugin-opt=", rest.next()?)),
                _ if word == "/dev/null" || word.contains(&scratch) => {}
                _ if word.starts_with("--plugin-opt=") => words.push(os(&word.as_encoded_bytes()[1..])),
                _ => words.push(word.clone()),
            }
        }
        for cc1 in self.front_ends() {
            words.retain(|word| cc1.values("-o").all(|made| made != word));
        }
        Some(words)
    }
}

/// The rest of the first of `words` that starts with `option`.
pub(super) fn joined(words: &[OsString], option: &str) -> Option<String> {
    words.iter().find_map(|word| word.strip_prefix(option)).map(OsStr::to_string_lossy).map(Into::into)
}
