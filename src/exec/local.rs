//! Runs jobs on this machine.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::events::Purpose;
use crate::run::{Backend, Lane};
use crate::sys::process::{Exit, Finished, Launch};

pub struct Local;

pub struct Process<'a> {
    pub purpose: Purpose,
    pub launch: Launch,
    pub watch: Option<Watch<'a>>,
    /// The bytes that it is expected to take.
    pub memory: u64,
    /// With this set, it goes to the cluster if there is one.
    pub self_contained: Option<SelfContained>,
}

/// All the files of a `clang -cc1` line that reads nothing else, and whose result does not depend on their names.
pub struct SelfContained {
    pub inputs: Vec<PathBuf>,
    pub output: PathBuf,
}

/// A watch looks at the first file that a process writes in `folder`, and ends the process if `stop` says so.
/// That is also told how long the process has run.
pub struct Watch<'a> {
    pub folder: PathBuf,
    pub stop: StopTest<'a>,
}

type StopTest<'a> = Box<dyn FnOnce(&Path, Duration) -> bool + Send + Sync + 'a>;

pub struct InProcess<'a>(pub Box<dyn FnOnce() -> Result<()> + Send + 'a>);

impl Backend<Process<'_>> for Local {
    type Outcome = Finished;
    const LANE: Lane = Lane::Local;

    fn run(&self, job: Process) -> Result<Finished> {
        let started = SystemTime::now();
        let exit = match job.watch {
            Some(Watch { folder, stop }) => {
                job.launch.run_watching(&folder, |file| stop(file, started.elapsed().unwrap_or_default()))?
            }
            None => job.launch.run()?,
        };
        Ok(Finished::since(started, exit))
    }

    fn memory(job: &Process) -> u64 {
        job.memory
    }
}

impl Backend<InProcess<'_>> for Local {
    type Outcome = Finished;
    const LANE: Lane = Lane::Local;

    fn run(&self, job: InProcess) -> Result<Finished> {
        let started = SystemTime::now();
        job.0().map(|()| Finished::since(started, Exit::default()))
    }
}
