//! Does one job: from the cache, in process, or by running its command.

use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::failure;
use super::print::own_path;
use crate::args::{Id, Invocation};
use crate::cache::{Cache, Lookup, Served, Tools};
use crate::formats::quoting::command_line;
use crate::plan::{Action, Kind, Plan, Side};
use crate::remote::Cluster;
use crate::run::{Executor, Start, Task, say};
use crate::steps::{CannotEmbed, Step};
use crate::sys::env::Env;
use crate::sys::process::Exit;
use crate::toolchain::Toolchain;
use crate::trace::{Finished, Trace};

pub struct Jobs<'a> {
    invocation: &'a Invocation,
    verbose: bool,
    trace: Option<Trace>,
    cache: Option<Cache<'a>>,
    cluster: Option<Cluster<'a>>,
}

impl<'a> Jobs<'a> {
    pub fn new(
        plan: &'a Plan,
        invocation: &'a Invocation,
        toolchain: &'a Toolchain,
        env: &'a Env,
    ) -> Result<Self> {
        let of_rocm = toolchain.install.root.as_ref().map(|root| root.join("include"));
        let include_folders = toolchain.facts.include_folders.iter().map(Into::into).chain(of_rocm).collect();
        let tools =
            Tools { clang: toolchain.clang_identity(), lld: toolchain.lld_identity(), include_folders };
        let verbose = invocation.line.options().has(Id::Verbose);
        let cluster = Cluster::open(toolchain, env)?;
        Ok(Self {
            invocation,
            verbose,
            cluster,
            trace: Trace::open(env)?,
            cache: Cache::open(plan, tools, env)?,
        })
    }

    pub fn remote_jobs(&self) -> Option<usize> {
        self.cluster.as_ref().map(Cluster::jobs)
    }

    /// Returns whether the cache had the line's outputs whole. A trace is to show each job.
    pub fn deliver_whole(&self) -> bool {
        self.trace.is_none() && self.cache.as_ref().is_some_and(Cache::deliver_whole)
    }

    pub fn finish(self) {
        self.cache.into_iter().for_each(Cache::finish);
    }

    /// Every job that ends passes through here.
    fn ended(&self, task: &Task, started: SystemTime, served: &Served, exit: &Exit) {
        self.cache.iter().filter(|_| exit.status.success()).for_each(|cache| cache.share_in_whole(task));
        if let Some(trace) = &self.trace {
            let Task { job, .. } = task;
            let source =
                job.source.as_deref().or(self.invocation.output.as_deref()).unwrap_or("a.out".as_ref());
            trace.record(Finished { source, side: &job.side, kind: job.kind(), started, exit, served });
        }
    }

    /// Returns false if the step's fallback has to do the job.
    fn step(&self, step: &Step, task: &Task) -> Result<bool> {
        match step.run(task.workspace.paths()) {
            Err(error) if error.is::<CannotEmbed>() => Ok(false),
            result => result.map(|_| true),
        }
    }

    fn announce(&self, task: &Task) {
        if self.verbose {
            // CMake takes the first line that names an `ld` for the host link, unless it sets a variable.
            let command = command_line(task.job.command(&own_path()).words(task.workspace.paths()));
            say([format!("HIPDRV_JOB={}", task.job.side).as_bytes(), &command, b"\n"].concat());
        }
    }
}

/// With no earlier run to go by: a GPU's compile outlasts the host's, and a large source a small one.
fn guess_duration(task: &Task) -> Duration {
    let size =
        task.job.source.as_ref().and_then(|source| source.metadata().ok()).map_or(0, |found| found.len());
    match (task.job.kind(), &task.job.side) {
        (Kind::Compile, Side::Device(_)) => Duration::from_micros(1_500_000 + 30 * size),
        (Kind::Compile, Side::Host) => Duration::from_micros(1_200_000 + 20 * size),
        (Kind::DeviceLink, _) if task.job.source.is_none() => Duration::from_secs(1),
        _ => Duration::from_millis(30),
    }
}

impl Executor for Jobs<'_> {
    fn start(&self, task: &Task) -> Result<Start> {
        let started = SystemTime::now();
        if let Action::Step { step, .. } = &task.job.action
            && !step.is_heavy()
            && self.step(step, task)?
        {
            self.announce(task);
            self.ended(task, started, &Served::Ran, &Exit::default());
            return Ok(Start::Done);
        }
        match self.cache.as_ref().map_or(Lookup::Miss(None), |cache| cache.lookup(task)) {
            Lookup::Hit(served) => {
                self.ended(task, started, &served, &Exit::default());
                Ok(Start::Done)
            }
            Lookup::Miss(last_time) => {
                let time = last_time.unwrap_or_else(|| guess_duration(task));
                let is_remote = self.cluster.is_some() && Cluster::wants(task);
                Ok(if is_remote { Start::Remote(time) } else { Start::Needs(time) })
            }
        }
    }

    fn execute(&self, task: &Task) -> Result<Exit> {
        let started = SystemTime::now();
        self.announce(task);
        let (exit, served) = match &task.job.action {
            Action::Step { fallback: Some(again), .. } => {
                let exit = task.launch(again).run()?;
                if exit.status.success() {
                    // The first compile has said it all.
                    std::fs::remove_file(task.stderr())?;
                }
                (exit, Served::Ran)
            }
            Action::Step { step, .. } => self.step(step, task).map(|_| (Exit::default(), Served::Ran))?,
            _ => match &self.cache {
                Some(cache) => cache.run(task)?,
                None => (task.launch(&task.job.command(&own_path())).run()?, Served::Ran),
            },
        };
        let fell_back = self.cluster.as_ref().is_some_and(|cluster| cluster.fell_back(task));
        self.cache.iter().filter(|_| fell_back).for_each(Cache::count_fallback);
        self.ended(task, started, if fell_back { &Served::FellBack } else { &served }, &exit);
        Ok(exit)
    }

    fn prepare(&self, task: &Task) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.prepare(task, self.cache.as_ref()))
    }

    fn execute_remotely(&self, task: &Task) -> Option<Exit> {
        let started = SystemTime::now();
        let (exit, served) = self.cluster.as_ref()?.run(task, self.cache.as_ref())?;
        self.ended(task, started, &served, &exit);
        Some(exit)
    }

    fn explain_failure(&self, task: &Task, exit: &Exit) -> Option<Vec<u8>> {
        failure::explain(task, exit, self.invocation)
    }
}
