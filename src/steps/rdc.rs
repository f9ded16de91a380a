//! The steps of an `-fgpu-rdc` link.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::formats::elf::archive;
use crate::formats::offload::{fatbin_object, rdc_object};
use crate::inputs::{LinkFile, Selection, members};
use crate::job::step::{Gather, LinkOperand, Object, RdcLink};
use crate::sys::disk::{Input, write_named};

enum Resolved {
    /// An index into the link's files.
    File(usize),
    Code(PathBuf),
}

fn read(link: &RdcLink, paths: &[PathBuf]) -> Result<(Vec<Resolved>, Vec<LinkFile>, Selection)> {
    let (mut operands, mut files, mut code) = (Vec::new(), Vec::new(), Vec::new());
    for operand in &link.operands {
        match operand {
            LinkOperand::Code(file) => {
                operands.push(Resolved::Code(file.path(paths)));
                code.push(file.path(paths));
            }
            LinkOperand::File(file) | LinkOperand::Whole(file) => {
                operands.push(Resolved::File(files.len()));
                files.push(LinkFile {
                    path: file.path(paths),
                    whole: matches!(operand, LinkOperand::Whole(_)),
                });
            }
        }
    }
    let selection = Selection::of(&files, &code, &link.root)?;
    Ok((operands, files, selection))
}

pub fn gather(step: &Gather, paths: &[PathBuf]) -> Result<()> {
    let (mut operands, files, selection) = read(&step.link, paths)?;
    selection.require(&step.gpu)?;
    let mut units_of = vec![Vec::new(); files.len()];
    selection.0.iter().for_each(|unit| units_of[unit.file].push(unit));
    // Clang's order, which decides the order of the code: objects, then archives.
    operands.sort_by_key(
        |operand| matches!(operand, Resolved::File(file) if units_of[*file].iter().any(|unit| unit.is_member)),
    );
    write_named(&step.link.output.path(paths), |out| {
        out.write_all(archive::MAGIC)?;
        let mut add = |operand: &Resolved| match operand {
            Resolved::Code(path) => Ok(archive::write_member(out, file_name(path), &Input::open(path)?)?),
            Resolved::File(file) if !units_of[*file].iter().any(|unit| unit.is_linked_for(&step.gpu)) => {
                Ok(())
            }
            Resolved::File(file) => {
                let (path, mut units) = (&files[*file].path, units_of[*file].iter());
                members::each(path, |part| {
                    if !units.next().is_some_and(|unit| unit.is_linked_for(&step.gpu)) {
                        return Ok(());
                    }
                    let name = part.member.unwrap_or(file_name(path));
                    let write = |parts: rdc_object::Parts| {
                        archive::write_member(out, name, parts.code_for(&step.gpu).unwrap_or_default())
                    };
                    Ok(rdc_object::with_parts(part.data, write)??)
                })
            }
        };
        operands.iter().try_for_each(|operand| add(operand).map_err(io::Error::other))
    })
}

fn file_name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

pub fn object(step: &Object, paths: &[PathBuf]) -> Result<()> {
    let (_, _, selection) = read(&step.link, paths)?;
    // A unit whose code is not in the fat binary gets no symbol, so that its use cannot pass unseen.
    // An object with no code of its own is a source's host half, whose code came beside it.
    let is_linked = |unit: &&crate::inputs::LinkObject| {
        step.gpu.iter().all(|gpu| unit.is_linked_for(gpu)) || unit.gpus.is_empty() && !unit.is_member
    };
    let mut wanted: BTreeSet<Vec<u8>> =
        selection.0.iter().filter(is_linked).flat_map(|unit| unit.wants.clone()).collect();
    for prefix in [fatbin_object::FAT_BINARY_SYMBOL, fatbin_object::HANDLE_SYMBOL] {
        wanted.extend(step.unit.iter().map(|id| [prefix, b"_", id.as_bytes()].concat()));
    }
    let fat_binary = Input::open(&step.fat_binary.path(paths))?;
    write_named(&step.link.output.path(paths), |out| {
        fatbin_object::write(out, &step.host, &fat_binary, &wanted)
    })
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
