//! The plain listing: a row for each GPU, then a table of kernels for each.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::listing::{Binary, DeviceCode, Format, Located};
use super::printer::Printer;
use super::resources::{Resources, or_dash};
use super::survey::{FileList, Survey};
use crate::commands::json;
use crate::gpu::TargetId;

#[derive(Serialize)]
#[serde(untagged)]
pub enum BinaryListing<'a> {
    One(&'a Binary),
    Several(FileList<Vec<&'a Binary>>),
}

impl<'a> BinaryListing<'a> {
    pub fn new(binaries: &'a [Binary], is_one_file: bool) -> Self {
        match binaries {
            [binary] if is_one_file => Self::One(binary),
            _ => Self::Several(FileList {
                files: binaries.iter().filter(|binary| !binary.codes.is_empty()).collect(),
            }),
        }
    }
}

pub fn run(printer: &mut Printer<impl Write>, survey: &Survey, as_json: bool) -> io::Result<()> {
    if as_json {
        return json::print(&mut printer.out, &BinaryListing::new(&survey.binaries, survey.is_one_file));
    }
    if !survey.has_code() {
        return printer.line(format!("{} holds no GPU code", printer.name(&survey.subject)));
    }
    print_notes(printer, survey)?;
    print_gpus(printer, survey)?;
    print_kernels(printer, survey)
}

/// Says where the code that is shown differs from what the files themselves hold.
pub fn print_notes(printer: &mut Printer<impl Write>, survey: &Survey) -> io::Result<()> {
    for Binary { file, kpacks, .. } in &survey.binaries {
        for kpack in kpacks {
            printer.line(format!("{} keeps GPU code in {}", printer.name(file), printer.name(kpack)))?;
        }
    }
    if survey.copies > 0 {
        printer
            .line(format!("Code objects left out as copies of those in other files: {}", survey.copies))?;
    }
    Ok(())
}

fn print_gpus(printer: &mut Printer<impl Write>, survey: &Survey) -> io::Result<()> {
    let mut groups: BTreeMap<(&TargetId, Format, bool, Option<u32>), Vec<&DeviceCode>> = BTreeMap::new();
    for code in survey.codes() {
        groups.entry((&code.target, code.format, code.compressed, code.version)).or_default().push(code);
    }
    let rows = groups.into_iter().map(|((target, format, compressed, version), codes)| {
        let kernels: Option<usize> = codes.iter().map(|code| code.kernels.as_ref().map(Vec::len)).sum();
        vec![
            target.to_string(),
            format!("{}{}", format.name(), if compressed { ", compressed" } else { "" }),
            or_dash(version),
            codes.len().to_string(),
            or_dash(kernels),
            codes.iter().map(|code| code.size).sum::<usize>().to_string(),
        ]
    });
    printer.table(None, &["GPU", "FORMAT", "VERSION", "OBJECTS", "KERNELS", "BYTES"], rows.collect())
}

fn print_kernels(printer: &mut Printer<impl Write>, survey: &Survey) -> io::Result<()> {
    let mut by_target: BTreeMap<&TargetId, Vec<Located>> = BTreeMap::new();
    survey.kernels().for_each(|found| by_target.entry(&found.code.target).or_default().push(found));
    let origin = survey.origin_column();
    let header: Vec<&str> = Resources::COLUMNS.into_iter().chain(origin).chain(["KERNEL"]).collect();
    let row = |found: Located| {
        let (figures, name) = (found.kernel.resources.cells(), found.kernel.name.text().to_owned());
        figures.into_iter().chain(origin.map(|_| survey.origin_cell(&found))).chain([name]).collect()
    };
    for (target, kernels) in by_target {
        printer.table(Some(&target.to_string()), &header, kernels.into_iter().map(row).collect())?;
    }
    Ok(())
}
