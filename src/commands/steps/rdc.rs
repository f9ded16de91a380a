//! The steps of an `-fgpu-rdc` link.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap_lex::OsStrExt as _;

use crate::formats::{archive, fatbin_object, rdc_object};
use crate::gpu::TargetId;
use crate::inputs::{LinkFile, Selection, members};
use crate::sys::disk::{Input, write_named};

#[derive(clap::Args)]
struct Link {
    #[arg(short, long)]
    output: PathBuf,
    /// A symbol that the link needs
    #[arg(long)]
    root: Vec<OsString>,
    /// file=PATH, whole=PATH (under --whole-archive) or code=PATH (one GPU's bitcode)
    #[arg(value_name = "INPUT")]
    operands: Vec<OsString>,
}

enum Operand {
    /// An index into the link's files.
    File(usize),
    Code(PathBuf),
}

impl Link {
    fn read(&self) -> Result<(Vec<Operand>, Vec<LinkFile>, Selection)> {
        let (mut operands, mut files, mut code) = (Vec::new(), Vec::new(), Vec::new());
        for operand in &self.operands {
            match operand.split_once("=") {
                Some((kind, path)) if kind == "code" => {
                    operands.push(Operand::Code(path.into()));
                    code.push(path.into());
                }
                Some((kind, path)) if kind == "file" || kind == "whole" => {
                    operands.push(Operand::File(files.len()));
                    files.push(LinkFile { path: path.into(), whole: kind == "whole" });
                }
                _ => bail!("'{}' does not start with file=, whole= or code=", operand.display()),
            }
        }
        let selection = Selection::of(&files, &code, &self.root)?;
        Ok((operands, files, selection))
    }
}

#[derive(clap::Args)]
pub struct Gather {
    #[arg(long, value_parser = TargetId::parse)]
    gpu: TargetId,
    #[command(flatten)]
    link: Link,
}

impl Gather {
    pub fn run(self) -> Result<()> {
        let (mut operands, files, selection) = self.link.read()?;
        selection.require(&self.gpu)?;
        let mut units_of = vec![Vec::new(); files.len()];
        selection.0.iter().for_each(|unit| units_of[unit.file].push(unit));
        // Clang's order, which decides the order of the code: objects, then archives.
        operands.sort_by_key(|operand| matches!(operand, Operand::File(file) if units_of[*file].iter().any(|unit| unit.is_member)));
        write_named(&self.link.output, |out| {
            out.write_all(archive::MAGIC)?;
            let mut add = |operand: &Operand| match operand {
                Operand::Code(path) => Ok(archive::write_member(out, file_name(path), &Input::open(path)?)?),
                Operand::File(file) if !units_of[*file].iter().any(|unit| unit.is_linked_for(&self.gpu)) => {
                    Ok(())
                }
                Operand::File(file) => {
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

#[derive(clap::Args)]
pub struct Object {
    #[arg(long, value_name = "TRIPLE")]
    host: String,
    #[arg(long)]
    fat_binary: PathBuf,
    #[arg(long, value_parser = TargetId::parse)]
    gpu: Vec<TargetId>,
    /// A unit id to name the fat binary for, though no object asks for it
    #[arg(long)]
    unit: Vec<String>,
    #[command(flatten)]
    link: Link,
}

impl Object {
    pub fn run(self) -> Result<()> {
        let (_, _, selection) = self.link.read()?;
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
        let fat_binary = Input::open(&self.fat_binary)?;
        write_named(&self.link.output, |out| fatbin_object::write(out, &self.host, &fat_binary, &wanted))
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
