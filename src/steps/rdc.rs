//! The steps of an `-fgpu-rdc` link.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap_lex::OsStrExt as _;

use crate::formats::{archive, fatbin_object, rdc_object};
use crate::gpu::TargetId;
use crate::inputs::{LinkFile, Selection, members};
use crate::plan::{Arg, args};
use crate::sys::disk::{Input, write_named};
use crate::text::concat_os;

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Link {
    #[arg(short, long)]
    pub output: Arg,
    /// A symbol that the link needs
    #[arg(long)]
    pub root: Vec<OsString>,
    /// file=PATH, whole=PATH (under --whole-archive) or code=PATH (one GPU's bitcode)
    #[arg(value_name = "INPUT", value_parser = OsStringValueParser::new().try_map(Operand::parse))]
    pub operands: Vec<Operand>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operand {
    File(Arg),
    /// An archive under `--whole-archive`.
    Whole(Arg),
    /// One GPU's bitcode.
    Code(Arg),
}

impl Operand {
    fn parse(word: OsString) -> Result<Self> {
        match word.split_once("=") {
            Some((kind, path)) if kind == "file" => Ok(Self::File(path.into())),
            Some((kind, path)) if kind == "whole" => Ok(Self::Whole(path.into())),
            Some((kind, path)) if kind == "code" => Ok(Self::Code(path.into())),
            _ => bail!("it does not start with file=, whole= or code="),
        }
    }
}

enum Found {
    /// An index into the link's files.
    File(usize),
    Code(PathBuf),
}

impl Link {
    fn words(&self) -> Vec<Arg> {
        let operands = self.operands.iter().cloned().map(|operand| match operand {
            Operand::File(file) => file.with_prefix("file="),
            Operand::Whole(file) => file.with_prefix("whole="),
            Operand::Code(file) => file.with_prefix("code="),
        });
        self.root.iter().map(|root| concat_os!("--root=", root).into()).chain(operands).collect()
    }

    fn read(&self, paths: &[PathBuf]) -> Result<(Vec<Found>, Vec<LinkFile>, Selection)> {
        let (mut operands, mut files, mut code) = (Vec::new(), Vec::new(), Vec::new());
        for operand in &self.operands {
            match operand {
                Operand::Code(file) => {
                    operands.push(Found::Code(file.path(paths)));
                    code.push(file.path(paths));
                }
                Operand::File(file) | Operand::Whole(file) => {
                    operands.push(Found::File(files.len()));
                    files.push(LinkFile {
                        path: file.path(paths),
                        whole: matches!(operand, Operand::Whole(_)),
                    });
                }
            }
        }
        let selection = Selection::of(&files, &code, &self.root)?;
        Ok((operands, files, selection))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Gather {
    #[arg(long, value_parser = TargetId::parse)]
    pub gpu: TargetId,
    #[command(flatten)]
    pub link: Link,
}

impl Gather {
    pub(super) fn words(&self) -> Vec<Arg> {
        [args![format!("--gpu={}", self.gpu)], self.link.words()].concat()
    }

    pub fn run(&self, paths: &[PathBuf]) -> Result<()> {
        let (mut operands, files, selection) = self.link.read(paths)?;
        selection.require(&self.gpu)?;
        let mut units_of = vec![Vec::new(); files.len()];
        selection.0.iter().for_each(|unit| units_of[unit.file].push(unit));
        // Clang's order, which decides the order of the code: objects, then archives.
        operands.sort_by_key(|operand| matches!(operand, Found::File(file) if units_of[*file].iter().any(|unit| unit.is_member)));
        write_named(&self.link.output.path(paths), |out| {
            out.write_all(archive::MAGIC)?;
            let mut add = |operand: &Found| match operand {
                Found::Code(path) => Ok(archive::write_member(out, file_name(path), &Input::open(path)?)?),
                Found::File(file) if !units_of[*file].iter().any(|unit| unit.is_linked_for(&self.gpu)) => {
                    Ok(())
                }
                Found::File(file) => {
                    let (path, mut units) = (&files[*file].path, units_of[*file].iter());
                    members::each(path, |part| {
                        if !units.next().is_some_and(|unit| unit.is_linked_for(&self.gpu)) {
                            return Ok(());
                        }
                        let name = part.member.unwrap_or(file_name(path));
                        let write = |parts: rdc_object::Parts| {
                            archive::write_member(out, name, parts.code_for(&self.gpu).unwrap_or_default())
                        };
                        Ok(rdc_object::with_parts(part.data, write)??)
                    })
                }
            };
            operands.iter().try_for_each(|operand| add(operand).map_err(io::Error::other))
        })
    }
}

fn file_name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Object {
    #[arg(long, value_name = "TRIPLE")]
    pub host: String,
    #[arg(long)]
    pub fat_binary: Arg,
    #[arg(long, value_parser = TargetId::parse)]
    pub gpu: Vec<TargetId>,
    /// A unit id to name the fat binary for, though no object asks for it
    #[arg(long)]
    pub unit: Vec<String>,
    #[command(flatten)]
    pub link: Link,
}

impl Object {
    pub(super) fn words(&self) -> Vec<Arg> {
        let mut words =
            args![format!("--host={}", self.host), self.fat_binary.clone().with_prefix("--fat-binary=")];
        words.extend(self.gpu.iter().map(|gpu| format!("--gpu={gpu}").into()));
        words.extend(self.unit.iter().map(|id| format!("--unit={id}").into()));
        [words, self.link.words()].concat()
    }

    pub fn run(&self, paths: &[PathBuf]) -> Result<()> {
        let (_, _, selection) = self.link.read(paths)?;
        // A unit whose code is not in the fat binary gets no symbol, so that its use cannot pass unseen.
        // An object with no code of its own is a source's host half, whose code came beside it.
        let is_linked = |unit: &&crate::inputs::Unit| {
            self.gpu.iter().all(|gpu| unit.is_linked_for(gpu)) || unit.gpus.is_empty() && !unit.is_member
        };
        let mut wanted: BTreeSet<Vec<u8>> =
            selection.0.iter().filter(is_linked).flat_map(|unit| unit.wants.clone()).collect();
        for prefix in [fatbin_object::FAT_BINARY_SYMBOL, fatbin_object::HANDLE_SYMBOL] {
            wanted.extend(self.unit.iter().map(|id| [prefix, b"_", id.as_bytes()].concat()));
        }
        let fat_binary = Input::open(&self.fat_binary.path(paths))?;
        write_named(&self.link.output.path(paths), |out| {
            fatbin_object::write(out, &self.host, &fat_binary, &wanted)
        })
    }
}

pub fn host(file: &Path, output: &Path) -> Result<()> {
    write_named(output, |out| {
        let mut is_first = true;
        let copy = members::each(file, |part| {
            let mut host = Vec::new();
            rdc_object::with_parts(part.data, |parts| rdc_object::write_host(&mut host, &parts))??;
            let Some(name) = part.member else { return Ok(out.write_all(&host)?) };
            if std::mem::take(&mut is_first) {
                out.write_all(archive::MAGIC)?;
            }
            Ok(archive::write_member(out, name, &host)?)
        });
        copy.map_err(io::Error::other)
    })
}
