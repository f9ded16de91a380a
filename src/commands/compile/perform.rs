//! Prints or runs a finished plan.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::{failure, print};
use crate::args::{CommandLine, Id, Invocation};
use crate::exec::Session;
use crate::exec::cluster::Cluster;
use crate::inputs::LinkInputs;
use crate::job::{Place, Plan};
use crate::pipeline::Pipeline;
use crate::run::{self, Jobserver, Limits, Reporting, StatusLine, Workspace};
use crate::sys::env::Env;
use crate::sys::streams::eprint;
use crate::toolchain::Toolchain;

pub fn perform(
    plan: &Plan,
    invocation: &Invocation,
    toolchain: &Toolchain,
    env: &Env,
    jobserver: Jobserver,
) -> Result<ExitCode> {
    let line = &invocation.line;
    let asked_jobs = asked_jobs(line, env)?;
    if line.options().has(Id::PrintJobs) {
        print::plan(plan, line, &toolchain.install, env)?;
        return Ok(ExitCode::SUCCESS);
    }
    let verbose = line.options().has(Id::Verbose);
    let session = Session::open(plan, toolchain, env, subject(invocation), verbose.then(print::own_path))?;
    let pipeline = Pipeline::new(session)?;
    let run_jobs = || {
        let workspace = Workspace::create(plan, &env.temporary_folder())?;
        let limits =
            Limits::choose(asked_jobs, pipeline.session.cluster.as_ref().map(Cluster::jobs), jobserver, env);
        let explain_failure = &|task: &run::Task, exit: &_| failure::explain(task, exit, invocation);
        let reporting = Reporting { status_line: StatusLine::new(env), verbose, explain_failure };
        run::run(plan, &workspace, &pipeline, limits, reporting)
    };
    let status = if pipeline.serve_command() { Ok(0) } else { run_jobs() };
    pipeline.finish();
    status.map(ExitCode::from)
}

/// A trace lists the jobs that have no source of their own under the first source, or a link's output.
fn subject(invocation: &Invocation) -> &Path {
    let source =
        invocation.line.sources().next().filter(|_| !invocation.links_host()).map(|input| &*input.path);
    source.or(invocation.output.as_deref()).unwrap_or("a.out".as_ref())
}

/// Says what planning found: warnings, and under `-v` its notes.
pub fn report(line: &CommandLine, warnings: &[String], notes: &[String]) {
    let options = line.options();
    // What `-###` prints is a script.
    let comment = if options.has(Id::PrintJobs) { "# " } else { "" };
    for warning in warnings.iter().filter(|_| !options.has(Id::NoWarnings)) {
        eprint(format!("{comment}hipdrv: warning: {warning}\n"));
    }
    for note in notes.iter().filter(|_| options.has(Id::Verbose)) {
        eprint(format!("{comment}hipdrv: {note}\n"));
    }
}

fn asked_jobs(line: &CommandLine, env: &Env) -> Result<Option<usize>> {
    let (shown, value) = match (line.options().last(Id::ParallelJobs), env.text("HIPDRV_JOBS")) {
        (Some(opt), _) => (opt.args[0].display().to_string(), opt.text().into_owned()),
        (None, Some(value)) => (format!("HIPDRV_JOBS={value}"), value),
        (None, None) => return Ok(None),
    };
    if value == "jobserver" {
        return Ok(None);
    }
    let count = value.parse().ok().filter(|&count| count > 0);
    count.map(Some).with_context(|| format!("'{shown}' is no number of jobs\n  help: give 1 or more"))
}

pub fn refuse_to_overwrite_inputs(plan: &Plan, line: &CommandLine, link: &LinkInputs) -> Result<()> {
    let identity = |found: io::Result<Metadata>| {
        let found = found.ok().filter(|found| found.is_file() || found.is_symlink())?;
        Some((found.dev(), found.ino()))
    };
    let options = line.options();
    let inputs = line.inputs().map(|input| &*input.path).chain(link.files.iter().map(|file| &*file.path));
    let mut by_identity: HashMap<(u64, u64), &Path> = HashMap::new();
    for input in inputs.chain(options.named(Id::Include).map(|opt| opt.path())) {
        for found in [input.metadata(), input.symlink_metadata()].into_iter().filter_map(identity) {
            by_identity.entry(found).or_insert(input);
        }
    }
    for place in &plan.files {
        let (path, overwritten) = match place {
            // A symbolic link is replaced, which does no harm to an input behind it.
            Place::Output(path) | Place::Direct(path) => (path, identity(path.symlink_metadata())),
            Place::SideOutput(path) | Place::Kept(path) => (path, identity(path.metadata())),
            Place::Scratch(_) | Place::Stdout(_) => continue,
        };
        if let Some(input) = overwritten.and_then(|found| by_identity.get(&found)) {
            let (path, input) = (path.display(), input.display());
            bail!(
                "the output '{path}' would overwrite the input '{input}'\n  help: give the output another name"
            );
        }
    }
    Ok(())
}
