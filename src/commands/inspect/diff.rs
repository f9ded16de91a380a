//! `--diff`: the kernels whose figures differ between two builds.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::slice;

use anyhow::Result;
use serde::Serialize;

use super::filter::Filter;
use super::gate::{Gate, regression};
use super::listing::{Located, as_text};
use super::names::without_unit_id;
use super::printer::Printer;
use super::resources::Resources;
use super::survey::{Detail, Survey};
use crate::gpu::TargetId;

#[derive(Serialize)]
struct KernelChange<'a> {
    #[serde(serialize_with = "as_text")]
    target: &'a TargetId,
    name: &'a str,
    symbol: &'a str,
    old: Option<Resources>,
    new: Option<Resources>,
    regression: bool,
    file: &'a str,
    member: Option<&'a str>,
    /// This is the kernel in the new build, or in the old if it was removed.
    #[serde(skip)]
    found: Located<'a>,
}

pub fn run(printer: &mut Printer, paths: [&PathBuf; 2], filter: &Filter, gate: &mut Gate) -> Result<()> {
    let (old, new) = (read(paths[0], filter)?, read(paths[1], filter)?);
    if !old.has_code() {
        new.require_code(filter)?;
    }
    gate.check_kernels(&new)?;
    let changes = changes(&old, &new);
    for change in changes.iter().filter(|change| change.new.is_some()) {
        gate.check_change(change.old.as_ref(), &change.found);
    }
    if printer.wants_json {
        printer.json(&changes)?;
    } else if changes.is_empty() {
        printer.line("no kernel's resources changed")?;
    } else {
        print(printer, &changes, !(old.is_one_file && new.is_one_file))?;
    }
    Ok(())
}

fn read(path: &PathBuf, filter: &Filter) -> Result<Survey> {
    let mut survey = Survey::read(slice::from_ref(path), filter, Detail::SavedFigures)?;
    // The kernels of a file that was left out would pass for added or removed.
    if let Some(error) = survey.errors.drain(..).next() {
        return Err(error);
    }
    survey.drop_copies();
    survey.require_figures()?;
    Ok(survey)
}

fn changes<'a>(old: &'a Survey, new: &'a Survey) -> Vec<KernelChange<'a>> {
    // Lists, because several translation units may each hold a kernel of one name.
    let mut kernels: BTreeMap<(&TargetId, &str), [Copies; 2]> = BTreeMap::new();
    for (age, survey) in [old, new].into_iter().enumerate() {
        for found in survey.kernels() {
            let key = (&found.code.target, without_unit_id(&found.kernel.name.symbol));
            kernels.entry(key).or_default()[age].push(found);
        }
    }
    let mut changes = Vec::new();
    for ((target, symbol), copies) in kernels {
        for [before, after] in pairs(copies, old.is_one_file && new.is_one_file) {
            let Some(found) = after.or(before) else { continue };
            let [old, new] = [before, after].map(|found| found.map(|found| found.kernel.resources));
            changes.push(KernelChange {
                target,
                name: found.kernel.name.text(),
                symbol,
                old,
                new,
                regression: new.is_some_and(|new| regression(old.as_ref(), &new).is_some()),
                file: &found.binary.file,
                member: found.code.place.member.as_deref(),
                found,
            });
        }
    }
    let key = |change: &KernelChange<'a>| {
        (change.target, change.name, change.file, change.member, change.old, change.new)
    };
    changes.sort_by_key(key);
    changes.dedup_by_key(|change| key(change));
    changes
}

type Copies<'a> = Vec<Located<'a>>;

/// Matches up the copies of one kernel, and leaves out those that did not change. Copies in files of
/// one name go together first, or one could hide behind another that always had its new figures.
fn pairs<'a>([mut old, mut new]: [Copies<'a>; 2], are_single_files: bool) -> Vec<[Option<Located<'a>>; 2]> {
    let figures = |found: &Located| found.kernel.resources;
    let unit = |found: &Located<'a>| {
        let file = found.binary.file.rsplit('/').next().filter(|_| !are_single_files);
        (file, found.code.place.member.as_deref())
    };
    let mut all_figures = [&old, &new].map(|all| all.iter().map(figures).collect::<Vec<_>>());
    all_figures.iter_mut().for_each(|all| all.sort());
    let mut pairs = Vec::new();
    for figures_must_agree in [true, false] {
        let key = |found: &Located<'a>| (unit(found), figures_must_agree.then(|| figures(found)));
        let mut waiting: BTreeMap<_, Vec<Located>> = BTreeMap::new();
        old.into_iter().rev().for_each(|found| waiting.entry(key(&found)).or_default().push(found));
        new.retain(|after| {
            let before = waiting.get_mut(&key(after)).and_then(Vec::pop);
            pairs.extend(before.filter(|_| !figures_must_agree).map(|before| [Some(before), Some(*after)]));
            before.is_none()
        });
        old = waiting.into_values().flat_map(|same| same.into_iter().rev()).collect();
    }
    // What is left has moved to another file, or came, or went.
    old.retain(|found| all_figures[1].binary_search(&figures(found)).is_err());
    new.retain(|found| all_figures[0].binary_search(&figures(found)).is_err());
    pairs.extend((0..old.len().max(new.len())).map(|at| [old.get(at).copied(), new.get(at).copied()]));
    pairs
}

fn print(printer: &mut Printer, changes: &[KernelChange], names_files: bool) -> io::Result<()> {
    let file = names_files.then_some("FILE");
    let mut rows = Vec::new();
    for change in changes {
        let (old, new) = (change.old.map(|old| old.cells()), change.new.map(|new| new.cells()));
        let (verb, mut cells) = match (&old, new) {
            (Some(_), Some(new)) => ("changed", new),
            (Some(old), None) => ("removed", old.clone()),
            (None, new) => ("added", new.unwrap_or_default()),
        };
        for ((cell, old), column) in cells.iter_mut().zip(old.iter().flatten()).zip(Resources::COLUMNS) {
            if cell != old {
                *cell = format!("{old} -> {cell}");
                printer.keep(column);
            }
        }
        let mut row = vec![verb.to_owned(), change.target.to_string()];
        row.extend(cells.into_iter().chain(file.map(|_| change.found.origin())).chain([change.name.into()]));
        rows.push(row);
    }
    let header: Vec<&str> =
        ["CHANGE", "GPU"].into_iter().chain(Resources::COLUMNS).chain(file).chain(["KERNEL"]).collect();
    printer.table(None, &header, rows)
}
