//! `--sizes`: which GPUs and kernels take the bytes, and which GPUs have the same code.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::num::NonZero;

use serde::Serialize;

use super::listing::{DeviceCode, Located};
use super::names::{stem, without_unit_id};
use super::printer::Printer;
use super::summary::print_notes;
use super::survey::Survey;

const DEFAULT_ROWS: usize = 10;

#[derive(Serialize)]
struct Sizes {
    bytes: u64,
    gpus: Vec<Share>,
    same_code: Vec<SameCode>,
    templates: Vec<Share>,
    kernels: Vec<Share>,
}

#[derive(Serialize)]
struct Share {
    name: String,
    bytes: u64,
    /// A GPU counts its code objects. Anything else counts its kernels, over all GPUs.
    count: usize,
}

#[derive(Default, Serialize)]
struct SameCode {
    gpus: Vec<String>,
    /// The fat binaries in which these GPUs agree.
    bundles: usize,
    /// All copies but the first take this many bytes.
    repeated_bytes: u64,
}

pub fn run(printer: &mut Printer, survey: &Survey, top: Option<NonZero<usize>>) -> io::Result<()> {
    let rows = top.map_or(if printer.wants_json { usize::MAX } else { DEFAULT_ROWS }, NonZero::get);
    let mut by_symbol: BTreeMap<&str, Vec<Located>> = BTreeMap::new();
    for found in survey.kernels() {
        by_symbol.entry(without_unit_id(&found.kernel.name.symbol)).or_default().push(found);
    }
    let mut kernels = Vec::new();
    for copies in by_symbol.values() {
        kernels.extend(copies.iter().map(|copy| (copies[0].kernel.name.text(), copy.kernel.bytes)));
    }
    let sizes = Sizes {
        bytes: survey.codes().map(|code| code.size as u64).sum(),
        gpus: largest(survey.codes().map(|code| (code.target.to_string(), code.size as u64)), usize::MAX),
        same_code: same_code(survey),
        templates: largest(kernels.iter().filter_map(|&(name, bytes)| Some((template(name)?, bytes))), rows),
        kernels: largest(kernels.into_iter(), rows),
    };
    if printer.wants_json {
        return printer.json(&sizes);
    }
    print_notes(printer, survey)?;
    print(printer, &sizes)
}

fn template(name: &str) -> Option<&str> {
    Some(stem(name)).filter(|stem| name[stem.len()..].starts_with('<'))
}

fn largest<Name: Ord + Into<String>>(parts: impl Iterator<Item = (Name, u64)>, rows: usize) -> Vec<Share> {
    let mut totals: BTreeMap<Name, (u64, usize)> = BTreeMap::new();
    for (name, bytes) in parts {
        let total = totals.entry(name).or_default();
        *total = (total.0.saturating_add(bytes), total.1 + 1);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, (bytes, _))| Reverse(*bytes));
    totals.truncate(rows);
    totals.into_iter().map(|(name, (bytes, count))| Share { name: name.into(), bytes, count }).collect()
}

fn same_code(survey: &Survey) -> Vec<SameCode> {
    let mut groups: BTreeMap<Vec<String>, SameCode> = BTreeMap::new();
    for bundle in survey.binaries.iter().flat_map(|binary| binary.codes.chunk_by(|a, b| a.place == b.place)) {
        let mut by_digest: BTreeMap<[u8; 32], Vec<&DeviceCode>> = BTreeMap::new();
        for (code, digest) in bundle.iter().filter_map(|code| Some((code, code.digest?))) {
            by_digest.entry(digest.into()).or_default().push(code);
        }
        for codes in by_digest.into_values().filter(|codes| codes.len() > 1) {
            let mut gpus: Vec<String> = codes.iter().map(|code| code.target.to_string()).collect();
            gpus.sort();
            let group =
                groups.entry(gpus.clone()).or_insert_with(|| SameCode { gpus, ..SameCode::default() });
            group.bundles += 1;
            group.repeated_bytes += codes[1..].iter().map(|code| code.size as u64).sum::<u64>();
        }
    }
    let mut groups: Vec<SameCode> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.repeated_bytes));
    groups
}

fn print(printer: &mut Printer, sizes: &Sizes) -> io::Result<()> {
    let row = |bytes: u64, count: usize, name: String| {
        let share = format!("{:.1}%", 100.0 * bytes as f64 / sizes.bytes.max(1) as f64);
        vec![bytes.to_string(), share, count.to_string(), name]
    };
    let rows = |shares: &[Share]| -> Vec<_> {
        shares.iter().map(|share| row(share.bytes, share.count, share.name.clone())).collect()
    };
    let same =
        sizes.same_code.iter().map(|same| row(same.repeated_bytes, same.bundles, same.gpus.join(", ")));
    for (header, rows) in [
        (["BYTES", "SHARE", "OBJECTS", "GPU"], rows(&sizes.gpus)),
        (["REPEATED", "SHARE", "BUNDLES", "GPUS WITH THE SAME CODE"], same.collect()),
        (["BYTES", "SHARE", "KERNELS", "TEMPLATE"], rows(&sizes.templates)),
        (["BYTES", "SHARE", "COPIES", "KERNEL"], rows(&sizes.kernels)),
    ] {
        if !rows.is_empty() {
            printer.table(None, &header, rows)?;
        }
    }
    Ok(())
}
