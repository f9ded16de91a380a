//! Runs compiles on a Remote Execution cluster. A broken cluster costs time, never the build.

mod action;
mod client;
mod front_end;
mod overlay;
mod settings;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::{SelfContained, outputs};
use crate::cache::{Backoff, CircuitBreaker, Failure, LocalStore};
use crate::deps::{DepFingerprint, Dependencies};
use crate::formats::text::depfile;
use crate::job::{Arg, Compile};
use crate::run::{Backend, Lane, Task};
use crate::sys::env::Env;
use crate::sys::process::{Finished, Launch, supervisor};
use crate::sys::streams::eprint;
use crate::text::os;
use crate::toolchain::Toolchain;
use action::{Action, Inputs};
use settings::Settings;

/// A cluster that has failed is left alone for this many seconds.
const PAUSE: u64 = 300;
const BACKOFF: Backoff = Backoff { first_pause: PAUSE, longest_pause: PAUSE, quiet_time: PAUSE };
const WORKERS_FAULTS: [&str; 3] = ["file not found", "unable to open output", "IO failure"];

pub struct Cluster<'a> {
    settings: Settings,
    toolchain: &'a Toolchain,
    breaker: CircuitBreaker,
}

/// A compile, and what a run of the preprocessor here showed of it.
pub struct Scan<'a> {
    pub task: Task<'a>,
    pub compile: &'a Compile,
    pub dependencies: &'a Dependencies,
    pub fingerprint: &'a DepFingerprint,
    /// What clang's driver said. A worker runs only the front end.
    pub driver_messages: &'a [u8],
}

/// A job that is ready to be sent.
pub struct Staged {
    action: Action,
    may_be_cached: bool,
}

/// A job that a worker has run to its end, now or earlier.
pub struct Reply {
    pub finished: Finished,
    pub is_cached: bool,
    action: Action,
}

impl Backend<Staged> for Cluster<'_> {
    /// An error is the cluster's fault, so the job can still run here.
    type Outcome = Result<Reply>;
    const LANE: Lane = Lane::Cluster;

    fn run(&self, Staged { action, may_be_cached }: Staged) -> Result<Self::Outcome> {
        let started = SystemTime::now();
        let ask = || client::run(&self.settings, &action, may_be_cached).inspect_err(|why| self.give_up(why));
        let answer = self.is_ready().and_then(|()| ask());
        Ok(answer.map(|(exit, is_cached)| Reply {
            finished: Finished::since(started, exit),
            is_cached,
            action,
        }))
    }
}

impl<'a> Cluster<'a> {
    /// None unless one is named. Makes no connection.
    pub fn open(toolchain: &'a Toolchain, env: &Env) -> Result<Option<Self>> {
        let Some(settings) = Settings::read(env)? else { return Ok(None) };
        let server = (&settings.address, &settings.options, toolchain.clang_identity());
        let breaker = CircuitBreaker::new(LocalStore::open(env).ok(), &server, BACKOFF);
        Ok(Some(Self { settings, toolchain, breaker }))
    }

    /// How many jobs this user may have on it at once.
    pub fn jobs(&self) -> usize {
        self.settings.jobs
    }

    pub fn is_ready(&self) -> Result<()> {
        ensure!(!self.breaker.pauses(Failure::CannotRead), "the cluster failed a short while ago");
        Ok(())
    }

    /// An error says why the job cannot be sent.
    pub fn stage(&self, scan: &Scan, may_be_cached: bool) -> Result<Staged> {
        let (Scan { task, compile, dependencies, .. }, mut inputs) = (scan, Inputs::default());
        let mut line = front_end::line(dependencies.cc1.words())?;
        for file in scan.fingerprint.files.iter().filter(|file| !file.stamp.is_folder) {
            inputs.add(file.path(), Some(file.digest))?;
        }
        // A folder may serve only as the start of a name such as `../a.h`.
        let starts_a_name =
            |folder: &&PathBuf| dependencies.sources.iter().any(|path| path.starts_with(folder));
        dependencies.folders.iter().filter(starts_a_name).try_for_each(|folder| inputs.add_folder(folder))?;
        for arg in &compile.action {
            if let Arg::File(_, file) = arg
                && !task.job.outputs.contains(file)
            {
                let path = task.workspace.path(*file);
                let word =
                    line.iter_mut().find(|word| Path::new(word) == path).context("clang dropped an input")?;
                *word = inputs.add_temporary(path)?;
            }
        }
        let scratch = task.workspace.scratch().to_string_lossy();
        ensure!(!line.iter().any(|word| word.contains(&*scratch)), "an option names a temporary file");
        let base = self.settings.base_folder.as_ref().filter(|_| !dependencies.cc1.records_folder());
        let line =
            base.and_then(|base| front_end::without_base(&line, &dependencies.sources, base)).unwrap_or(line);
        inputs.lists_own_headers = lists_own_headers(compile);
        let action = inputs.stage(task.private_file("remote"), line, &self.toolchain.facts)?;
        Ok(Staged { action, may_be_cached })
    }

    /// Lays out a process that names all its files, in the new `folder`.
    pub fn stage_self_contained(
        &self,
        launch: &Launch,
        files: &SelfContained,
        folder: PathBuf,
        may_be_cached: bool,
    ) -> Result<Staged> {
        let mut line = front_end::line(&[&[launch.program.clone().into()], &launch.args[..]].concat())?;
        let mut inputs = Inputs::default();
        for word in line.iter_mut().filter(|word| files.inputs.iter().any(|path| path == Path::new(word))) {
            *word = inputs.add_temporary(word.as_ref())?;
        }
        Ok(Staged { action: inputs.stage(folder, line, &self.toolchain.facts)?, may_be_cached })
    }

    fn give_up(&self, why: &anyhow::Error) {
        // A client that we ended ourselves says nothing about the cluster.
        if supervisor::is_stopping() {
            return;
        }
        if self.breaker.trip(Failure::CannotRead) {
            let (address, minutes) = (&self.settings.address, PAUSE / 60);
            eprint(format!(
                "hipdrv: warning: cannot use the cluster at {address}: {why:#}\n  \
                 help: jobs run here for {minutes} minutes, or until 'hipdrv doctor' finds it sound\n"
            ));
        }
    }

    /// Has a worker compile an empty file, in the empty `folder`. Success ends an outage.
    pub fn check(&self, folder: PathBuf) -> Result<()> {
        let (facts, source, mut inputs) = (&self.toolchain.facts, folder.join("empty"), Inputs::default());
        fs::write(&source, "")?;
        let (clang, source) = (facts.real_clang.to_string_lossy(), inputs.add_temporary(&source)?);
        let line = [&*clang, "-cc1", "-emit-llvm", "-x", "c", &source].map(String::from);
        let action = inputs.stage(folder, line.into(), facts)?;
        let trial = client::run(&self.settings, &action, false).and_then(|(exit, _)| {
            let has_product = exit.status.success() && action.output("product").is_file();
            ensure!(has_product, "its trial job failed: {}", action.read("stderr").trim().as_bstr());
            Ok(())
        });
        trial.map(|()| self.breaker.reset()).map_err(|why| {
            anyhow::anyhow!(
                "cannot use the cluster at {}: {why:#}\n  help: check HIPDRV_REMOTE and HIPDRV_REMOTE_OPTIONS, and that every worker has this very {}",
                self.settings.address,
                facts.real_clang.display()
            )
        })
    }
}

/// Whether the user's depfile leaves out the system's headers.
fn lists_own_headers(compile: &Compile) -> bool {
    compile.depfile.is_some_and(|depfile| !depfile.lists_system_headers)
}

/// Unlike `fs::copy`, this leaves the worker's permissions behind.
fn put(from: &Path, to: &Path) -> Result<()> {
    let mut content = fs::File::open(from).with_context(|| format!("the worker left no {}", to.display()))?;
    Ok(std::io::copy(&mut content, &mut fs::File::create(to)?).map(drop)?)
}

impl Reply {
    /// Moves the results of a process that succeeded to its files. A failure is best seen here.
    pub fn deliver_self_contained(&self, launch: &Launch, files: &SelfContained) -> Result<Finished> {
        ensure!(self.finished.succeeded(), "it failed on the worker");
        put(&self.action.output("product"), &files.output)?;
        fs::write(&launch.stdout, self.action.read("stdout"))?;
        fs::write(&launch.stderr, self.action.read("stderr"))?;
        Ok(self.finished)
    }

    /// Checks that the worker saw what we saw, and moves its results to the task's files and `depfile`.
    pub fn deliver(&self, scan: &Scan, depfile: &Path) -> Result<()> {
        let (action, task, code) = (&self.action, &scan.task, self.finished.exit.status.code().unwrap_or(-1));
        // A crash or a kill may be the worker's fault, and only a local run shows how to repeat it.
        ensure!([0, 1].contains(&code), "it ended with status {code} on the worker");
        let listed = fs::read(action.output("all.d")).context("the worker lacked a file")?;
        let read: Vec<PathBuf> = depfile::prerequisites(&listed).iter().map(|name| os(name).into()).collect();
        let messages = action.read("stderr");
        let sources = &scan.dependencies.sources;
        let agrees = if code == 0 {
            read == *sources
        } else {
            // Clang reads no further after a fatal error.
            let is_workers_fault = WORKERS_FAULTS.iter().any(|text| messages.contains_str(text));
            read.iter().all(|path| sources.contains(path)) && !messages.is_empty() && !is_workers_fault
        };
        ensure!(agrees, "the worker did not find the same files");

        if code == 0 {
            put(&action.output(if lists_own_headers(scan.compile) { "own.d" } else { "all.d" }), depfile)?;
            outputs(task).try_for_each(|output| put(&action.output("product"), output))?;
        }
        fs::write(task.stdout(), action.read("stdout"))?;
        fs::write(task.stderr(), [scan.driver_messages, &messages].concat())?;
        Ok(())
    }
}
