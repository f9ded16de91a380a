//! `hipdrv inspect`: what GPU code a file holds, and what its kernels use.

mod diff;
mod disassemble;
mod extract;
mod filter;
mod gpu;
mod listing;
mod names;
mod runs_on;
mod summary;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::gpu::TargetId;
use filter::Filter;

/// The answer "no" from `--runs-on`, told apart from an error (1) and from bad usage (2).
const DOES_NOT_RUN: u8 = 3;

/// Show the GPUs, code objects and kernels in a file
#[derive(clap::Args)]
pub struct Args {
    /// An object, archive, shared library, program, offload bundle or code object
    #[arg(required_unless_present = "diff")]
    file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
    /// Write the code objects into DIR
    #[arg(long, value_name = "DIR", group = "mode")]
    extract: Option<PathBuf>,
    /// Disassemble with the toolchain's llvm-objdump
    #[arg(long, group = "mode", conflicts_with = "json")]
    disassemble: bool,
    /// Say whether the runtime will find code for this GPU; exit with 3 if not
    #[arg(long, value_name = "GPU", value_parser = TargetId::parse)]
    #[arg(group = "mode", conflicts_with_all = ["arch", "kernel"])]
    runs_on: Option<TargetId>,
    /// Show the kernels whose resources differ between two files
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], action = clap::ArgAction::Set)]
    #[arg(group = "mode", conflicts_with = "file")]
    diff: Vec<PathBuf>,
}

pub fn run(args: Args, find_tool: impl Fn(&str) -> Result<PathBuf>) -> Result<ExitCode> {
    let Args { json, filter, .. } = &args;
    let out = &mut io::BufWriter::new(io::stdout().lock());
    let file = &args.file.clone().unwrap_or_default();
    let mut status = ExitCode::SUCCESS;
    if let [old, new] = &args.diff[..] {
        diff::run(out, old, new, filter, *json)?;
    } else if let Some(folder) = &args.extract {
        extract::run(out, file, folder, filter, *json)?;
    } else if args.disassemble {
        disassemble::run(out, file, &find_tool("llvm-objdump")?, filter)?;
    } else if let Some(gpu) = &args.runs_on {
        let gpu = gpu::Gpu::new(gpu.clone(), || find_tool("clang").ok());
        if !runs_on::run(out, file, &gpu, *json)? {
            status = ExitCode::from(DOES_NOT_RUN);
        }
    } else {
        summary::run(out, file, filter, *json)?;
    }
    out.flush()?;
    Ok(status)
}
