//! The plain listing: a row for each GPU, then a table of kernels for each.

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

use super::listing::{Binary, DeviceCode, Format, Located};
use super::printer::Printer;
use super::resources::{Resources, or_dash};
use super::survey::Survey;
use crate::gpu::TargetId;

/// The JSON of one file stands alone, and that of several is in a list.
#[derive(Serialize)]
#[serde(untagged)]
pub enum PerFile<T> {
    One(T),
    Several { files: Vec<T> },
}

/// Among several files, those with no code are left out.
pub fn listing(binaries: &[Binary], is_one_file: bool) -> PerFile<&Binary> {
    match binaries {
        [binary] if is_one_file => PerFile::One(binary),
        _ => PerFile::Several { files: binaries.iter().filter(|binary| !binary.codes.is_empty()).collect() },
    }
}

pub fn run(printer: &mut Printer, survey: &Survey) -> io::Result<()> {
    if printer.wants_json {
        return printer.json(&listing(&survey.binaries, survey.is_one_file));
    }
    if !survey.has_code() {
        return printer.line(format!("{} holds no GPU code", printer.name(&survey.subject)));
    }
    print_notes(printer, survey)?;
    print_gpus(printer, survey)?;
    print_kernels(printer, survey)
}

/// Says where the code that is shown differs from what the files themselves hold.
pub fn print_notes(printer: &mut Printer, survey: &Survey) -> io::Result<()> {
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

fn print_gpus(printer: &mut Printer, survey: &Survey) -> io::Result<()> {
    let mut groups: BTreeMap<(&TargetId, Format, bool, Option<u32>), Vec<&DeviceCode>> = BTreeMap::new();
    for code in survey.codes() {
        groups.entry((&code.target, code.format, code.compressed, code.version)).or_default().push(code);
    }
    let rows = groups.into_iter().map(|((target, format, compressed, version), codes)| {
        let kernels: Option<usize> = codes.iter().map(|code| code.kernels.as_ref().map(Vec::len)).sum();
        vec![
            target.to_string(),
            format!("{format}{}", if compressed { ", compressed" } else { "" }),
            or_dash(version),
            codes.len().to_string(),
            or_dash(kernels),
            codes.iter().map(|code| code.size).sum::<usize>().to_string(),
        ]
    });
    printer.table(None, &["GPU", "FORMAT", "VERSION", "OBJECTS", "KERNELS", "BYTES"], rows.collect())
}

fn print_kernels(printer: &mut Printer, survey: &Survey) -> io::Result<()> {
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
