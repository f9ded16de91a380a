//! Steps that write text for build tools.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::formats::depfile;
use crate::sys::disk::write_named;

#[derive(clap::Args)]
pub struct Depfile {
    #[arg(short, long)]
    output: PathBuf,
    /// Quoted for make
    #[arg(long)]
    target: OsString,
    /// Add an empty rule for each file but the sources
    #[arg(long)]
    phony: bool,
    #[arg(long)]
    source: Vec<OsString>,
    parts: Vec<PathBuf>,
}

impl Depfile {
    pub fn run(self) -> Result<()> {
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for part in &self.parts {
            let text = match std::fs::read(part) {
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
        write_named(&self.output, |out| {
            if self.parts.is_empty() {
                Ok(())
            } else {
                depfile::write(out, self.target.as_bytes(), &names, &phony)
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Database {
    #[arg(short, long)]
    output: PathBuf,
    #[arg(long)]
    directory: PathBuf,
    #[arg(long)]
    file: Vec<PathBuf>,
    /// What each file is compiled to
    #[arg(long)]
    result: Vec<PathBuf>,
    arguments: Vec<OsString>,
}

impl Database {
    pub fn run(self) -> Result<()> {
        write_named(&self.output, |out| {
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
