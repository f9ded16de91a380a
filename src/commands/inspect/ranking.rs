//! `--sort`, `--top` and `--spills`: one table of the worst kernels, over all files and GPUs.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::Write;
use std::num::NonZero;
use std::ptr;

use anyhow::Result;
use serde::Serialize;

use super::listing::{Binary, DeviceCode, ListedKernel, Located, as_text};
use super::printer::Printer;
use super::resources::Resources;
use super::summary::BinaryListing;
use super::survey::Survey;
use crate::commands::json;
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

/// Each is also known by its column and by its field in JSON.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Figure {
    Spills,
    #[value(alias = "vgprs")]
    Vgpr,
    #[value(alias = "agprs")]
    Agpr,
    #[value(alias = "sgprs")]
    Sgpr,
    Lds,
    Scratch,
    #[value(alias = "vgpr_spills")]
    Vspill,
    #[value(alias = "sgpr_spills")]
    Sspill,
    #[value(alias = "wave_size")]
    Wave,
    #[value(alias = "max_workgroup_size")]
    Group,
    #[value(alias = "occ")]
    Occupancy,
    #[value(alias = "size")]
    Bytes,
}

impl Figure {
    /// The figure's column, and a number that is larger for a worse kernel.
    fn of(self, ListedKernel { resources, bytes, .. }: &ListedKernel) -> (&'static str, u64) {
        match self {
            Self::Spills => ("VSPILL", resources.spills()),
            Self::Vgpr => ("VGPR", resources.vgprs.into()),
            Self::Agpr => ("AGPR", resources.agprs.into()),
            Self::Sgpr => ("SGPR", resources.sgprs.into()),
            Self::Lds => ("LDS", resources.lds.into()),
            Self::Scratch => {
                ("SCRATCH", 2 * u64::from(resources.scratch) + u64::from(resources.dynamic_stack))
            }
            Self::Vspill => ("VSPILL", resources.vgpr_spills.into()),
            Self::Sspill => ("SSPILL", resources.sgpr_spills.into()),
            Self::Wave => ("WAVE", resources.wave_size.into()),
            Self::Group => ("GROUP", resources.max_workgroup_size.into()),
            Self::Occupancy => ("OCC", resources.occupancy.map_or(0, |waves| u64::MAX - u64::from(waves))),
            Self::Bytes => ("BYTES", *bytes),
        }
    }
}

#[derive(Serialize)]
struct Ranked<'a> {
    #[serde(flatten)]
    listing: BinaryListing<'a>,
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

    pub fn run(&self, printer: &mut Printer<impl Write>, survey: &Survey, as_json: bool) -> Result<()> {
        survey.require_figures()?;
        let figure = self.sort.unwrap_or(Figure::Spills);
        let spills = |resources: &Resources| resources.spills() > 0 || resources.uses_scratch();
        let mut chosen: Vec<Located> =
            survey.kernels().filter(|found| !self.spills || spills(&found.kernel.resources)).collect();
        chosen.sort_by_key(|found| Reverse((figure.of(found.kernel).1, found.kernel.resources.scratch)));
        chosen.truncate(self.top.map_or(usize::MAX, NonZero::get));
        if as_json {
            return print_json(&mut printer.out, survey, &chosen);
        }
        let Some(first) = chosen.first() else {
            let subject = printer.name(&survey.subject);
            return Ok(printer.line(match (survey.has_code(), self.spills) {
                (false, _) => format!("{subject} holds no GPU code"),
                (true, false) => format!("{subject} holds no kernels"),
                (true, true) => "no kernel spills or uses scratch memory".to_owned(),
            })?);
        };

        printer.keep(figure.of(first.kernel).0);
        let (bytes, origin) = ((figure == Figure::Bytes).then_some("BYTES"), survey.origin_column());
        let header: Vec<&str> = bytes
            .into_iter()
            .chain(Resources::COLUMNS)
            .chain(["GPU"])
            .chain(origin)
            .chain(["KERNEL"])
            .collect();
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
fn print_json(out: &mut impl Write, survey: &Survey, chosen: &[Located]) -> Result<()> {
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
    let listing = BinaryListing::new(&binaries, survey.is_one_file);
    Ok(json::print(out, &Ranked { listing, ranking: ranking.collect() })?)
}
