//! `--diff`: the kernels whose resources differ between two files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::filter::Filter;
use super::listing::{Code, Reader, Resources, as_text};
use super::names::without_unit_id;
use crate::commands::{json, table};
use crate::gpu::TargetId;

#[derive(Debug, PartialEq, Serialize)]
struct Change<'a> {
    #[serde(serialize_with = "as_text")]
    target: &'a TargetId,
    name: &'a str,
    symbol: &'a str,
    old: Option<Resources>,
    new: Option<Resources>,
}

pub fn run(out: &mut impl Write, old: &Path, new: &Path, filter: &Filter, as_json: bool) -> Result<()> {
    let mut reader = Reader::new(filter);
    let (old_codes, new_codes) = (read(&mut reader, old)?, read(&mut reader, new)?);
    reader.finish_with_code(new)?;
    let changes = changes(&old_codes, &new_codes);
    if as_json {
        json::print(out, &changes)?;
    } else if changes.is_empty() {
        writeln!(out, "no kernel's resources changed")?;
    } else {
        print(out, &changes)?;
    }
    Ok(())
}

/// Refuses code whose kernels we cannot see, for "nothing changed" would then be a guess.
fn read(reader: &mut Reader, path: &Path) -> Result<Vec<Code>> {
    let codes = reader.collect(path)?;
    ensure!(
        codes.is_empty() || codes.iter().any(|code| code.kernels.is_some()),
        "{} holds no code with kernel metadata\n  help: -fgpu-rdc makes it at the link; give the program or library",
        path.display()
    );
    Ok(codes)
}

fn changes<'a>(old: &'a [Code], new: &'a [Code]) -> Vec<Change<'a>> {
    // Sets, because several translation units may each hold a kernel of one name.
    let mut kernels: BTreeMap<(&TargetId, &str, &str), [BTreeSet<Resources>; 2]> = BTreeMap::new();
    for (side, codes) in [old, new].into_iter().enumerate() {
        for code in codes {
            for kernel in code.kernels.iter().flatten() {
                let key = (&code.target, &*kernel.name.name, without_unit_id(&kernel.name.symbol));
                kernels.entry(key).or_default()[side].insert(kernel.resources);
            }
        }
    }
    let mut changes = Vec::new();
    for ((target, name, symbol), [old, new]) in kernels {
        let (mut gone, mut come) = (old.difference(&new).copied(), new.difference(&old).copied());
        let pairs =
            std::iter::repeat_with(|| (gone.next(), come.next())).take_while(|pair| *pair != (None, None));
        changes.extend(pairs.map(|(old, new)| Change { target, name, symbol, old, new }));
    }
    changes
}

fn print(out: &mut impl Write, changes: &[Change]) -> io::Result<()> {
    let row = |change: &Change| {
        let (verb, cells) =
            match (change.old.as_ref().map(Resources::cells), change.new.as_ref().map(Resources::cells)) {
                (Some(old), Some(new)) => ("changed", old.into_iter().zip(new).map(transition).collect()),
                (Some(old), None) => ("removed", old.to_vec()),
                (None, new) => ("added", new.unwrap_or_default().to_vec()),
            };
        [vec![verb.to_owned(), change.target.to_string()], cells, vec![change.name.to_owned()]].concat()
    };
    let header = [&["CHANGE", "GPU"][..], &Resources::COLUMNS, &["KERNEL"]].concat();
    table::print(out, &header, &changes.iter().map(row).collect::<Vec<_>>())
}

fn transition((old, new): (String, String)) -> String {
    if old == new { new } else { format!("{old} -> {new}") }
}
