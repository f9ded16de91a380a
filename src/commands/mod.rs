//! The compile command, and the subcommands beside it.

mod binary_input;
mod binary_output;
mod bundle;
mod cache;
mod compile;
mod doctor;
mod help;
mod inspect;
mod json;
mod overlay;
mod report;
mod table;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand as _};

use crate::sys::env::Env;
use crate::toolchain::{Search, discover};

#[derive(clap::Parser)]
#[command(name = "hipdrv")]
enum Subcommand {
    Inspect(inspect::Args),
    #[command(subcommand)]
    Bundle(bundle::BundleCommand),
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    Doctor(doctor::Args),
    Overlay(overlay::Args),
    Report(report::Args),
    /// Print a shell's completion script
    Completions {
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Write it into DIR instead, with a page for each command
        #[arg(short, long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
}

pub fn dispatch(words: Vec<OsString>, env: &Env) -> Result<ExitCode> {
    let first = words.get(1).and_then(|word| word.to_str());
    if words.len() == 2 && matches!(first, Some("--help" | "-h")) && !compile::is_other_tool(&words[0]) {
        return help::overview().map(|()| ExitCode::SUCCESS);
    }
    if !first.is_some_and(|word| word != "help" && Subcommand::has_subcommand(word)) {
        return compile::run(words, env);
    }
    let find_tool = |name: &str| discover(&default_search(env))?.tool(name);
    match Subcommand::parse_from(words) {
        Subcommand::Inspect(args) => return inspect::run(args, find_tool),
        Subcommand::Doctor(args) => return doctor::run(args, env),
        Subcommand::Report(args) => return report::run(args),
        Subcommand::Bundle(command) => bundle::run(command)?,
        Subcommand::Cache(command) => cache::run(command, env)?,
        Subcommand::Overlay(args) => overlay::run(args, env)?,
        Subcommand::Completions { shell } => help::completions(shell)?,
        Subcommand::Man { output } => help::manual(output)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the search for ROCm that a line with no options makes.
fn default_search(env: &Env) -> Search<'_> {
    Search { env, driver: "clang++", rocm_path: None, clang: None, system: "/".as_ref() }
}
