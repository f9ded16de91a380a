//! The steps of an `-fgpu-rdc` link.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::formats::elf::archive;
use crate::formats::offload::{fatbin_object, rdc_object};
use crate::inputs::{LinkFile, LinkObject, Selection, members};
use crate::job::step::{Gather, LinkOperand, Object, RdcLink};
use crate::sys::disk::{Input, write_named};

/// Finds the objects that a link uses. Each has the index of its operand as its item.
fn select(link: &RdcLink, paths: &[PathBuf]) -> Result<Selection> {
    let (mut files, mut code) = (Vec::new(), Vec::new());
    for (item, operand) in link.operands.iter().enumerate() {
        match operand {
            LinkOperand::Code(file) => code.push(file.path(paths)),
            LinkOperand::File(file) | LinkOperand::Whole(file) => {
                let whole = matches!(operand, LinkOperand::Whole(_));
                files.push(LinkFile { path: file.path(paths), whole, item, ..LinkFile::default() });
            }
        }
    }
    Selection::of(&files, &code, &link.root)
}

pub fn gather(Gather { gpu, link }: &Gather, paths: &[PathBuf]) -> Result<()> {
    let selection = select(link, paths)?;
    selection.require(gpu)?;
    let mut operands: Vec<_> = link.operands.iter().map(|operand| (operand, Vec::new())).collect();
    selection.0.iter().for_each(|object| operands[object.item].1.push(object));
    // Clang's order, which decides the order of the code: objects, then archives.
    operands.sort_by_key(|(_, objects)| objects.iter().any(|object| object.is_member));
    write_named(&link.output.path(paths), |out| {
        out.write_all(archive::MAGIC)?;
        for (operand, objects) in operands {
            let (LinkOperand::Code(file) | LinkOperand::File(file) | LinkOperand::Whole(file)) = operand;
            let path = file.path(paths);
            let name = path.file_name().unwrap_or_default().as_bytes();
            let mut is_linked = objects.iter().map(|object| object.is_linked_for(gpu));
            if let LinkOperand::Code(_) = operand {
                archive::write_member(out, name, &Input::open(&path).map_err(io::Error::other)?)?;
            } else if is_linked.clone().any(|is_linked| is_linked) {
                let copy = members::each(&path, |part| {
                    if is_linked.next() == Some(true) {
                        rdc_object::with_parts(part.data, |parts| {
                            let code = parts.code_for(gpu).unwrap_or_default();
                            archive::write_member(out, part.member.unwrap_or(name), code)
                        })??;
                    }
                    Ok(())
                });
                copy.map_err(io::Error::other)?;
            }
        }
        Ok(())
    })
}

pub fn object(step: &Object, paths: &[PathBuf]) -> Result<()> {
    let selection = select(&step.link, paths)?;
    // A unit whose code is not in the fat binary gets no symbol, so that its use cannot pass unseen.
    // An object with no code of its own is a source's host half, whose code came beside it.
    let is_linked = |unit: &&LinkObject| {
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
