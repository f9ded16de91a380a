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
mod report;
mod table;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand as _};

use crate::sys::env::Env;
use crate::toolchain::{Install, Search, discover};

#[derive(clap::Parser)]
#[command(name = "hipdrv")]
enum Subcommand {
    Inspect(inspect::Args),
    Bundle(bundle::Args),
    Cache(cache::Args),
    Doctor(doctor::Args),
    Report(report::Args),
    Completions(help::Completions),
    Man(help::Manual),
}

pub fn dispatch(words: Vec<OsString>, env: &Env) -> Result<ExitCode> {
    let first = words.get(1).and_then(|word| word.to_str());
    if words.len() == 2 && matches!(first, Some("--help" | "-h")) && !compile::is_other_tool(&words[0]) {
        return help::overview();
    }
    if !first.is_some_and(|word| word != "help" && Subcommand::has_subcommand(word)) {
        return compile::run(words, env);
    }
    match Subcommand::parse_from(words) {
        Subcommand::Inspect(args) => inspect::run(args, |name| default_install(env)?.tool(name)),
        Subcommand::Bundle(args) => bundle::run(args),
        Subcommand::Cache(args) => cache::run(args, env),
        Subcommand::Doctor(args) => doctor::run(args, env),
        Subcommand::Report(args) => report::run(args),
        Subcommand::Completions(args) => help::completions(args),
        Subcommand::Man(args) => help::manual(args),
    }
}

/// The ROCm that a line with no `--rocm-path=` gets.
fn default_install(env: &Env) -> Result<Install> {
    discover(&Search { env, driver: "clang++", rocm_path: None, clang: None, system: Path::new("/") })
}
