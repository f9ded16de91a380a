//! The plain listing: a row for each GPU, then a table of kernels for each.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::filter::Filter;
use super::listing::{Code, Format, Kernel, Reader, Resources, or_dash};
use crate::commands::{json, table};
use crate::gpu::TargetId;

#[derive(Serialize)]
struct Summary<'a> {
    file: &'a str,
    code_objects: &'a [Code],
}

pub fn run(out: &mut impl Write, path: &Path, filter: &Filter, as_json: bool) -> Result<()> {
    let mut reader = Reader::new(filter);
    let codes = reader.collect(path)?;
    let kpacks = std::mem::take(&mut reader.kpacks);
    let has_code = reader.finish(path)?;
    let file = &*path.to_string_lossy();
    if as_json {
        json::print(out, &Summary { file, code_objects: &codes })?;
    } else if has_code {
        for kpack in kpacks {
            writeln!(out, "{file} keeps GPU code in {}", kpack.display())?;
        }
        print_gpus(out, &codes)?;
        print_kernels(out, &codes)?;
    } else {
        writeln!(out, "{file} holds no GPU code")?;
    }
    Ok(())
}

fn print_gpus(out: &mut impl Write, codes: &[Code]) -> io::Result<()> {
    let mut groups: BTreeMap<(&TargetId, Format, bool, Option<u32>), Vec<&Code>> = BTreeMap::new();
    for code in codes {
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
    table::print(out, &["GPU", "FORMAT", "VERSION", "OBJECTS", "KERNELS", "BYTES"], &rows.collect::<Vec<_>>())
}

fn print_kernels(out: &mut impl Write, codes: &[Code]) -> io::Result<()> {
    let mut by_target: BTreeMap<&TargetId, Vec<(&Code, &Kernel)>> = BTreeMap::new();
    for code in codes {
        for kernel in code.kernels.iter().flatten() {
            by_target.entry(&code.target).or_default().push((code, kernel));
        }
    }
    let in_archive = codes.iter().any(|code| code.place.member.is_some());
    let header: Vec<&str> =
        Resources::COLUMNS.into_iter().chain(in_archive.then_some("MEMBER")).chain(["KERNEL"]).collect();
    let row = |(code, kernel): (&Code, &Kernel)| {
        kernel
            .resources
            .cells()
            .into_iter()
            .chain(code.place.member.clone())
            .chain([kernel.name.name.clone()])
            .collect()
    };
    for (target, kernels) in by_target {
        writeln!(out, "\n{target}")?;
        table::print(out, &header, &kernels.into_iter().map(row).collect::<Vec<_>>())?;
    }
    Ok(())
}
