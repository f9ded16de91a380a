//! The cache's part in a job that runs on a cluster: it learns what the job reads, and keeps what
//! comes back.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::files::Files;
use super::observe::{Observation, Observed, Reads};
use super::snapshot::Snapshot;
use super::{Cache, Served, results};
use crate::plan::{Action, Arg, Bypass, Compile, args, for_front_end};
use crate::run::Task;
use crate::sys::disk::entry::Digest;
use crate::sys::process::Exit;

pub struct Scanner {
    /// For when the cache is off.
    files: Files,
}

/// A job whose result follows from its line and the files listed here.
pub struct Scan {
    pub reads: Reads,
    /// What clang's driver said. A worker runs only the front end.
    pub driver_messages: Vec<u8>,
    snapshot: Snapshot,
}

impl Scanner {
    pub fn new() -> Self {
        Self { files: Files::new() }
    }

    /// Preprocesses the job.
    pub fn scan(&self, task: &Task, compile: &Compile, cache: Option<&Cache>) -> Result<Scan> {
        let files = cache.map_or(&self.files, |cache| &cache.files);
        let flags = compile.flags.iter().map(Arg::from).collect();
        let observation = Observation {
            task,
            program: &compile.program,
            args: [flags, compile.action.clone(), for_front_end(args!["-Eonly", "-w"])].concat(),
            depfile: &task.private_file("scanned"),
            // Only this list has the headers that `__has_include` found.
            lists_system_headers: true,
        };
        files.wait_for_tick();
        let reads = observation.run()?.reads.context("it cannot be preprocessed")?;
        let snapshot = Snapshot::record(&reads, None, files).map_err(|why| anyhow!(why.describe().1))?;
        Ok(Scan { reads, driver_messages: fs::read(task.stderr())?, snapshot })
    }
}

impl Scan {
    pub fn files(&self) -> impl Iterator<Item = (&Path, Digest)> {
        self.snapshot.files.iter().map(|file| (file.path(), file.digest))
    }

    /// Call once the task's files are in place. `depfile` is the one that the job wrote.
    pub fn finish(
        self,
        task: &Task,
        cache: Option<&Cache>,
        depfile: &Path,
        exit: Exit,
        served: Served,
        time: Duration,
    ) {
        let (Some(cache), Action::Compile(compile)) = (cache, &task.job.action) else {
            return results::match_colour(task);
        };
        let keep = || {
            let reuse = compile.reuse.as_ref().map_err(Bypass::clone)?;
            exit.status.success().then_some(()).ok_or(Bypass::Failed)?;
            let compiling = cache.compiling(task, compile, reuse);
            if compile.depfile.is_none() {
                let _ = fs::rename(depfile, compiling.depfile());
            }
            // This looks at the files anew, so one that was edited while it was sent is noticed.
            compiling.keep(&Observed { exit, time, reads: Some(self.reads) }, None, time)
        };
        cache.count(if served == Served::RemoteHit { "remote.hits" } else { "remote.runs" }, 1);
        cache.account(task, keep().map(|_| served));
    }
}

impl Cache<'_> {
    pub fn count_fallback(&self) {
        self.count("remote.fallbacks", 1);
    }
}
