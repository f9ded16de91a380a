//! Steps that write text for build tools.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::formats::text::depfile;
use crate::job::step::{Database, JoinDepfiles};
use crate::sys::disk::{write_named, write_through_links};

pub fn depfile(step: &JoinDepfiles, paths: &[PathBuf]) -> Result<()> {
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    for part in step.parts.iter().map(|part| part.path(paths)) {
        let text = match std::fs::read(&part) {
            // Clang writes none for an input that it does not preprocess.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            read => read.with_context(|| format!("cannot read {}", part.display()))?,
        };
        names.extend(depfile::prerequisites(&text).into_iter().filter(|name| seen.insert(name.clone())));
    }
    let names: Vec<&[u8]> = names.iter().map(Vec::as_slice).collect();
    let sources =
        step.source.iter().map(|path| path.as_bytes().strip_prefix(b"./").unwrap_or(path.as_bytes()));
    let sources: Vec<&[u8]> = sources.collect();
    let phony: Vec<&[u8]> =
        names.iter().copied().filter(|name| step.phony && !sources.contains(name)).collect();
    write_through_links(&step.output.path(paths), |out| {
        if step.parts.is_empty() {
            Ok(())
        } else if step.spaced {
            depfile::write(out, step.target.as_bytes(), &names, &[])?;
            let rule = |name: &&[u8]| [b"\n", &depfile::quote(name)[..], b":\n"].concat();
            phony.iter().map(rule).try_for_each(|rule| out.write_all(&rule))
        } else {
            depfile::write(out, step.target.as_bytes(), &names, &phony)
        }
    })
}

pub fn database(step: &Database, paths: &[PathBuf]) -> Result<()> {
    write_named(&step.output.path(paths), |out| {
        for (file, result) in step.file.iter().zip(&step.result) {
            let is_other_source =
                |arg: &&OsString| **arg != *file && step.file.iter().any(|other| *other == **arg);
            let arguments = step.arguments.iter().filter(|arg| !is_other_source(arg));
            let entry = serde_json::json!({
                "directory": step.directory.to_string_lossy(),
                "file": file.to_string_lossy(),
                "output": result.to_string_lossy(),
                "arguments": arguments.map(|arg| arg.to_string_lossy()).collect::<Vec<_>>(),
            });
            writeln!(out, "{entry},")?;
        }
        Ok(())
    })
}
