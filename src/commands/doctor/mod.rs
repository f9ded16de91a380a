//! `hipdrv doctor`: shows the toolchain that a compile would use, and tries it.

mod faults;
mod inventory;
mod trial;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap_lex::OsStrExt as _;
use serde::Serialize;

use super::{json, table};
use crate::args::{CommandLine, Id};
use crate::exec::cluster::Cluster;
use crate::sys::disk::temporary_folder;
use crate::sys::env::Env;
use crate::toolchain::{Install, Search, Toolchain, discover};
use faults::Fault;
use inventory::{FoundTool, Inventory};

const POINTER: &str = "hipdrv: note: it looks as if ";

/// Show which ROCm is used and why, and try a compile and link
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Compiler options for the trial, such as --offload-arch=, --rocm-path= or --gcc-toolchain=
    #[arg(value_name = "OPTION", allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

#[derive(Serialize)]
struct Findings {
    healthy: bool,
    /// Whether hipdrv can plan this clang's jobs. A note says why not.
    fast_path: bool,
    #[serde(flatten)]
    inventory: Inventory,
    notes: Vec<String>,
    checks: Vec<Check>,
}

/// Something that was tried.
#[derive(Serialize)]
struct Check {
    name: &'static str,
    problems: Vec<Problem>,
    /// What the tools said, if it failed.
    messages: String,
}

#[derive(Serialize)]
struct Problem {
    fault: Option<Fault>,
    cause: String,
    fix: String,
}

impl Problem {
    /// Hipdrv's own errors name a cause and a fix.
    fn of_own_error(text: &str) -> Self {
        let (cause, fix) = text.split_once("\n  help: ").unwrap_or((text, ""));
        Self { fault: None, cause: cause.trim_end().into(), fix: fix.trim_end().into() }
    }
}

impl Check {
    fn passed(&self) -> bool {
        self.problems.is_empty()
    }

    fn of<T>(name: &'static str, result: &Result<T>) -> Self {
        let problem = result.as_ref().err().map(|error| Problem::of_own_error(&format!("{error:#}")));
        Self { name, problems: Vec::from_iter(problem), messages: String::new() }
    }
}

/// What to add to the messages of a failed job, if they show a broken set-up.
pub fn pointer(messages: &[u8]) -> Option<String> {
    let cause = *faults::recognise(messages).first()?;
    Some(format!("{POINTER}{cause}\n  help: 'hipdrv doctor' checks the toolchain and names the fix\n"))
}

pub fn run(mut args: Args, env: &Env) -> Result<ExitCode> {
    // Clap takes all that follows the first compiler option for more of them.
    let json = args.flags.extract_if(.., |flag| flag == "--json").count() > 0 || args.json;
    let findings = examine(&args.flags, env)?;
    let mut out = io::stdout().lock();
    if json { json::print(&mut out, &findings) } else { print(&mut out, &findings) }?;
    Ok(if findings.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn examine(flags: &[OsString], env: &Env) -> Result<Findings> {
    let line = CommandLine::parse(flags.to_vec())?;
    let rocm_path = line.options().last(Id::RocmPath).map(|opt| opt.path());
    let search = Search { rocm_path, ..super::default_search(env) };
    let toolchain = discover(&search).and_then(|install| Toolchain::open(install, &[], env));
    let inventory = Inventory::of(&search, toolchain.as_ref().ok(), flags);

    let notes = toolchain.as_ref().map(notes_on).unwrap_or_default();
    let fast_path = toolchain.as_ref().is_ok_and(|toolchain| toolchain.facts.unmodelled.is_none());
    let mut checks = vec![Check::of("toolchain", &toolchain)];
    if let Ok(toolchain) = &toolchain {
        checks.push(trial::check(env, toolchain.facts.major, &inventory, flags)?);
        if let Some(cluster) = Cluster::open(toolchain, env).transpose() {
            let folder = || temporary_folder(&env.temporary_folder(), "hipdrv-");
            checks.push(Check::of("cluster", &cluster.and_then(|cluster| cluster.check(folder()?))));
        }
    }
    let healthy = checks.iter().all(Check::passed);
    Ok(Findings { healthy, fast_path, inventory, notes, checks })
}

/// What is no fault, but may surprise.
fn notes_on(Toolchain { install, facts, .. }: &Toolchain) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(reason) = &facts.unmodelled {
        notes.push(format!(
            "this clang is off the fast path, because {reason}\n  \
             Every build is handed to it, so hipdrv's cache and parallel jobs are not used"
        ));
    }
    let Some(root) = &install.root else { return notes };
    let real = |root: &Path| root.canonicalize().ok();
    if Install::root_of(&install.clang).and_then(|own| real(&own)) != real(root) {
        let (clang, root) = (install.clang.display(), root.display());
        notes.push(format!("{clang} is not part of {root}, whose HIP it is used with"));
    }
    let is_core_wheel = root.file_name().is_some_and(|name| name.starts_with("_rocm_sdk_core"));
    if is_core_wheel && root.with_file_name("rocm_sdk_devel").is_dir() {
        notes.push("rocm[devel] is still packed, so its headers are not found; run 'rocm-sdk init'".into());
    }
    notes
}

fn print(out: &mut impl Write, findings: &Findings) -> io::Result<()> {
    let Findings { inventory, notes, checks, .. } = findings;
    let or = |text: &Option<String>, absent: &str| text.clone().unwrap_or_else(|| absent.into());
    let installs = inventory.installs.iter().map(|rocm| {
        let chosen = if rocm.chosen { "yes" } else { "no" };
        vec![rocm.root.clone(), or(&rocm.hip_version, "-"), chosen.into(), rocm.found_by.clone()]
    });
    let tool = |tool: &FoundTool| vec![tool.name.into(), or(&tool.version, "-"), or(&tool.path, "missing")];
    let result = |check: &Check| vec![check.name.into(), if check.passed() { "ok" } else { "FAILED" }.into()];
    let no_gpu = inventory.gpus.is_empty().then(|| "none found; none is needed to compile".to_owned());
    let tables: [(&[&str], Vec<Vec<String>>); 4] = [
        (&["ROCM", "HIP", "CHOSEN", "FOUND BY"], installs.collect()),
        (&["TOOL", "VERSION", "PATH"], inventory.tools.iter().map(tool).collect()),
        (&["GPU"], inventory.gpus.iter().cloned().chain(no_gpu).map(|gpu| vec![gpu]).collect()),
        (&["CHECK", "RESULT"], checks.iter().map(result).collect()),
    ];
    for (index, (header, rows)) in tables.iter().filter(|(_, rows)| !rows.is_empty()).enumerate() {
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        table::print(out, header, rows)?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "\nnote: {note}"))?;
    for check in checks.iter().filter(|check| !check.passed()) {
        writeln!(out)?;
        check.messages.lines().try_for_each(|line| writeln!(out, "  | {line}"))?;
        for Problem { cause, fix, .. } in &check.problems {
            writeln!(out, "problem: {cause}")?;
            if !fix.is_empty() {
                writeln!(out, "  help: {fix}")?;
            }
        }
    }
    Ok(())
}
