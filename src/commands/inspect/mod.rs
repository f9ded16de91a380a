//! `hipdrv inspect`: what GPU code files hold, and what their kernels use.

mod baseline;
mod diff;
mod export;
mod filter;
mod gate;
mod gpu;
mod listing;
pub(super) mod names;
mod printer;
mod ranking;
mod resources;
mod runs_on;
mod shorten;
mod sizes;
mod summary;
mod survey;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::gpu::TargetId;
use filter::Filter;
use gate::{Gate, KernelFault};
use printer::Printer;
use ranking::Ranking;
use survey::{Detail, Survey};

/// The answer "no" from `--runs-on`, told apart from an error (1) and from bad usage (2).
const DOES_NOT_RUN: u8 = 3;
const GATE_FAILED: u8 = 4;

/// Show the GPUs, code objects and kernels in files or folders
#[derive(clap::Args)]
pub struct Args {
    /// Objects, archives, shared libraries, programs, offload bundles, code objects, or folders to search
    #[arg(value_name = "FILE", required_unless_present = "diff")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    ranking: Ranking,
    /// Exit with 4, and name the kernels, if any has one of these faults
    #[arg(long, value_name = "FAULT", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["extract", "disassemble", "runs_on", "sizes"])]
    fail_on: Vec<KernelFault>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print tables in Markdown
    #[arg(long, conflicts_with_all = ["json", "extract", "disassemble", "runs_on"])]
    markdown: bool,
    /// Show every column and full names on a terminal too
    #[arg(long)]
    wide: bool,
    /// Show which GPUs and kernels take the bytes, and which GPUs have the same code
    #[arg(long, group = "mode", conflicts_with_all = ["sort", "spills"])]
    sizes: bool,
    /// Write the code objects into DIR
    #[arg(long, value_name = "DIR", group = "mode", conflicts_with = "Ranking")]
    extract: Option<PathBuf>,
    /// Disassemble with the toolchain's llvm-objdump
    #[arg(long, group = "mode", conflicts_with_all = ["json", "Ranking"])]
    disassemble: bool,
    /// Say whether the runtime will find code for this GPU; exit with 3 if not
    #[arg(long, value_name = "GPU", value_parser = TargetId::parse)]
    #[arg(group = "mode", conflicts_with_all = ["arch", "kernel", "Ranking"])]
    runs_on: Option<TargetId>,
    /// Show the kernels whose figures differ between two files, folders or saved --json listings
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], action = clap::ArgAction::Set)]
    #[arg(group = "mode", conflicts_with_all = ["paths", "Ranking"])]
    diff: Vec<PathBuf>,
}

pub fn run(args: Args, find_tool: impl Fn(&str) -> Result<PathBuf>) -> Result<ExitCode> {
    let Args { paths, filter, ranking, .. } = &args;
    if args.fail_on.contains(&KernelFault::Regression) && args.diff.is_empty() {
        let message =
            "--fail-on regression needs two builds to compare\n  help: give them as --diff OLD NEW\n";
        clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit();
    }
    let printer = &mut Printer::new(&args);
    let mut gate = Gate::new(&args.fail_on);
    let mut status = ExitCode::SUCCESS;
    if let [old, new] = &args.diff[..] {
        diff::run(printer, [old, new], filter, &mut gate)?;
    } else if let Some(folder) = &args.extract {
        export::extract(printer, paths, folder, filter)?;
    } else if args.disassemble {
        export::disassemble(&mut printer.out, paths, &find_tool("llvm-objdump")?, filter)?;
    } else {
        let mut survey =
            Survey::read(paths, filter, if args.sizes { Detail::Digests } else { Detail::Figures })?;
        survey.errors.iter().try_for_each(|error| writeln!(io::stderr(), "hipdrv: error: {error:#}"))?;
        if let Some(gpu) = &args.runs_on {
            let gpu = gpu::AskedGpu::new(gpu.clone(), || find_tool("clang").ok());
            if !runs_on::run(printer, &survey, &gpu)? {
                status = ExitCode::from(DOES_NOT_RUN);
            }
        } else {
            survey.drop_copies();
            survey.check_filter(filter)?;
            gate.check_kernels(&survey)?;
            // A file may well have no GPU code, but a folder with none is the wrong folder.
            if args.sizes || !survey.is_one_file {
                survey.require_code(filter)?;
            }
            if args.sizes {
                sizes::run(printer, &survey, ranking.top)?;
            } else if ranking.is_asked_for() {
                ranking.run(printer, &survey)?;
            } else {
                summary::run(printer, &survey)?;
            }
        }
        // An answer that leaves a file out must not pass for a full one.
        if !survey.errors.is_empty() {
            status = ExitCode::FAILURE;
        }
    }
    printer.finish()?;
    Ok(if gate.report(&mut io::stderr())? { status } else { ExitCode::from(GATE_FAILED) })
}
