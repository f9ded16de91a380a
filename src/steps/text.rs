//! Steps that write text for build tools.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::formats::depfile;
use crate::plan::{Arg, args};
use crate::sys::disk::{write_named, write_through_links};
use crate::text::concat_os;

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Depfile {
    #[arg(short, long)]
    pub output: Arg,
    /// Quoted for make
    #[arg(long)]
    pub target: OsString,
    /// Add an empty rule for each file but the sources
    #[arg(long)]
    pub phony: bool,
    /// Put a blank line before each, as clang 15 does
    #[arg(long)]
    pub spaced: bool,
    #[arg(long)]
    pub source: Vec<OsString>,
    pub parts: Vec<Arg>,
}

impl Depfile {
    pub(super) fn words(&self) -> Vec<Arg> {
        let mut words = args![concat_os!("--target=", self.target)];
        words.extend(self.phony.then(|| "--phony".into()));
        words.extend(self.spaced.then(|| "--spaced".into()));
        words.extend(self.source.iter().map(|source| concat_os!("--source=", source).into()));
        [words, self.parts.clone()].concat()
    }

    pub fn run(&self, paths: &[PathBuf]) -> Result<()> {
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for part in self.parts.iter().map(|part| part.path(paths)) {
            let text = match std::fs::read(&part) {
                // Clang writes none for an input that it does not preprocess.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.with_context(|| format!("cannot read {}", part.display()))?,
            };
            names.extend(depfile::prerequisites(&text).into_iter().filter(|name| seen.insert(name.clone())));
        }
        let names: Vec<&[u8]> = names.iter().map(Vec::as_slice).collect();
        let is_source = |name: &[u8]| {
            self.source
                .iter()
                .any(|source| source.as_bytes().strip_prefix(b"./").unwrap_or(source.as_bytes()) == name)
        };
        let phony: Vec<&[u8]> = names.iter().copied().filter(|name| self.phony && !is_source(name)).collect();
        write_through_links(&self.output.path(paths), |out| {
            if self.parts.is_empty() {
                Ok(())
            } else if self.spaced {
                depfile::write(out, self.target.as_bytes(), &names, &[])?;
                phony
                    .iter()
                    .try_for_each(|name| out.write_all(&[b"\n", &depfile::quote(name)[..], b":\n"].concat()))
            } else {
                depfile::write(out, self.target.as_bytes(), &names, &phony)
            }
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Database {
    #[arg(short, long)]
    pub output: Arg,
    #[arg(long)]
    pub directory: PathBuf,
    #[arg(long)]
    pub file: Vec<PathBuf>,
    /// What each file is compiled to
    #[arg(long)]
    pub result: Vec<PathBuf>,
    pub arguments: Vec<OsString>,
}

impl Database {
    pub(super) fn words(&self) -> Vec<Arg> {
        let mut words = args![concat_os!("--directory=", self.directory)];
        for (file, result) in self.file.iter().zip(&self.result) {
            words.extend(args![concat_os!("--file=", file), concat_os!("--result=", result)]);
        }
        words.push("--".into());
        words.extend(self.arguments.iter().map(Arg::from));
        words
    }

    pub fn run(&self, paths: &[PathBuf]) -> Result<()> {
        write_named(&self.output.path(paths), |out| {
            for (file, result) in self.file.iter().zip(&self.result) {
                let is_other_source =
                    |word: &&OsString| **word != *file && self.file.iter().any(|other| *other == **word);
                let arguments = self.arguments.iter().filter(|word| !is_other_source(word));
                let entry = serde_json::json!({
                    "directory": self.directory.to_string_lossy(),
                    "file": file.to_string_lossy(),
                    "output": result.to_string_lossy(),
                    "arguments": arguments.map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
                });
                writeln!(out, "{entry},")?;
            }
            Ok(())
        })
    }
}
