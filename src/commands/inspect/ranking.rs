//! `--sort`, `--top` and `--spills`: one table of the worst kernels, over all files and GPUs.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::num::NonZero;
use std::ptr;

use anyhow::Result;
use clap::builder::PossibleValue;
use serde::Serialize;

use super::listing::{Binary, DeviceCode, ListedKernel, Located, as_text};
use super::printer::Printer;
use super::resources::Resources;
use super::summary::{PerFile, listing};
use super::survey::Survey;
use crate::gpu::TargetId;

#[derive(clap::Args)]
pub struct Ranking {
    /// List the kernels by this figure, worst first [default: spills]
    #[arg(long, value_name = "FIGURE", ignore_case = true)]
    sort: Option<Figure>,
    /// List only the N worst kernels
    #[arg(long, value_name = "N")]
    pub top: Option<NonZero<usize>>,
    /// List only the kernels that spill registers or use scratch memory
    #[arg(long)]
    spills: bool,
}

/// A figure has its names, its column, and a measure that is larger for a worse kernel.
#[derive(Clone, Copy)]
struct Figure(&'static [&'static str], &'static str, fn(&Resources, u64) -> u64);

/// The first is the default. Each is also known by its column and by its field in JSON.
static FIGURES: [Figure; 12] = [
    Figure(&["spills"], "VSPILL", |used, _| used.spills()),
    Figure(&["vgpr", "vgprs"], "VGPR", |used, _| used.vgprs.into()),
    Figure(&["agpr", "agprs"], "AGPR", |used, _| used.agprs.into()),
    Figure(&["sgpr", "sgprs"], "SGPR", |used, _| used.sgprs.into()),
    Figure(&["lds"], "LDS", |used, _| used.lds.into()),
    Figure(&["scratch"], "SCRATCH", |used, _| 2 * u64::from(used.scratch) + u64::from(used.dynamic_stack)),
    Figure(&["vspill", "vgpr_spills"], "VSPILL", |used, _| used.vgpr_spills.into()),
    Figure(&["sspill", "sgpr_spills"], "SSPILL", |used, _| used.sgpr_spills.into()),
    Figure(&["wave", "wave_size"], "WAVE", |used, _| used.wave_size.into()),
    Figure(&["group", "max_workgroup_size"], "GROUP", |used, _| used.max_workgroup_size.into()),
    Figure(&["occupancy", "occ"], "OCC", |used, _| used.occupancy.map_or(0, |n| u64::MAX - u64::from(n))),
    Figure(&["bytes", "size"], "BYTES", |_, bytes| bytes),
];

impl clap::ValueEnum for Figure {
    fn value_variants<'a>() -> &'a [Self] {
        &FIGURES
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        self.0.split_first().map(|(name, aliases)| PossibleValue::new(name).aliases(aliases))
    }
}

#[derive(Serialize)]
struct Ranked<'a> {
    #[serde(flatten)]
    listing: PerFile<&'a Binary>,
    ranking: Vec<RankedKernel<'a>>,
}

#[derive(Serialize)]
struct RankedKernel<'a> {
    file: &'a str,
    member: Option<&'a str>,
    #[serde(serialize_with = "as_text")]
    target: &'a TargetId,
    #[serde(flatten)]
    kernel: &'a ListedKernel,
    bytes: u64,
}

impl Ranking {
    pub fn is_asked_for(&self) -> bool {
        self.sort.is_some() || self.top.is_some() || self.spills
    }

    pub fn run(&self, printer: &mut Printer, survey: &Survey) -> Result<()> {
        survey.require_figures()?;
        let Figure(_, column, measure) = self.sort.unwrap_or(FIGURES[0]);
        let spills = |resources: &Resources| resources.spills() > 0 || resources.uses_scratch();
        let mut chosen: Vec<Located> =
            survey.kernels().filter(|found| !self.spills || spills(&found.kernel.resources)).collect();
        let key = |ListedKernel { resources, bytes, .. }: &_| (measure(resources, *bytes), resources.scratch);
        chosen.sort_by_key(|found| Reverse(key(found.kernel)));
        chosen.truncate(self.top.map_or(usize::MAX, NonZero::get));
        if printer.wants_json {
            return print_json(printer, survey, &chosen);
        }
        if chosen.is_empty() {
            let subject = printer.name(&survey.subject);
            return Ok(printer.line(match (survey.has_code(), self.spills) {
                (false, _) => format!("{subject} holds no GPU code"),
                (true, false) => format!("{subject} holds no kernels"),
                (true, true) => "no kernel spills or uses scratch memory".to_owned(),
            })?);
        }

        printer.keep(column);
        let (bytes, origin) = ((column == "BYTES").then_some(column), survey.origin_column());
        let mut header = Vec::from_iter(bytes);
        header.extend(Resources::COLUMNS.into_iter().chain(["GPU"]).chain(origin).chain(["KERNEL"]));
        let row = |found: &Located| {
            let Located { code, kernel, .. } = found;
            let mut cells = Vec::from_iter(bytes.map(|_| kernel.bytes.to_string()));
            cells.extend(kernel.resources.cells());
            cells.push(code.target.to_string());
            cells.extend(origin.map(|_| survey.origin_cell(found)));
            cells.push(kernel.name.text().to_owned());
            cells
        };
        Ok(printer.table(None, &header, chosen.iter().map(row).collect())?)
    }
}

/// The usual listing of just these kernels, and beside it their order.
fn print_json(printer: &mut Printer, survey: &Survey, chosen: &[Located]) -> Result<()> {
    let addresses: HashSet<*const ListedKernel> =
        chosen.iter().map(|found| ptr::from_ref(found.kernel)).collect();
    let narrowed = |code: &DeviceCode| {
        let is_chosen = |kernel: &&ListedKernel| addresses.contains(&ptr::from_ref(*kernel));
        let kernels: Vec<ListedKernel> = code.kernels.iter().flatten().filter(is_chosen).cloned().collect();
        (!kernels.is_empty()).then(|| DeviceCode { kernels: Some(kernels), ..code.clone() })
    };
    let narrowed = |binary: &Binary| Binary {
        file: binary.file.clone(),
        kpacks: binary.kpacks.clone(),
        codes: binary.codes.iter().filter_map(narrowed).collect(),
        ..Binary::default()
    };
    let binaries: Vec<Binary> = survey.binaries.iter().map(narrowed).collect();
    let ranking = chosen.iter().map(|&Located { binary, code, kernel }| RankedKernel {
        file: &binary.file,
        member: code.place.member.as_deref(),
        target: &code.target,
        kernel,
        bytes: kernel.bytes,
    });
    let listing = listing(&binaries, survey.is_one_file);
    Ok(printer.json(&Ranked { listing, ranking: ranking.collect() })?)
}
