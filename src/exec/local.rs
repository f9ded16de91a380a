//! Runs jobs on this machine.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::run::{Backend, Lane};
use crate::sys::process::{Exit, Launch};

pub struct Local;

pub struct Process<'a> {
    pub launch: Launch,
    pub watch: Option<Watch<'a>>,
    /// The bytes that it took when it last ran.
    pub memory: u64,
}

/// A look at the first file that a process writes in `folder`. The process is ended if `stop` says so.
pub struct Watch<'a> {
    pub folder: PathBuf,
    pub stop: Box<dyn FnOnce(&Path) -> bool + Send + 'a>,
}

pub struct InProcess<'a>(pub Box<dyn FnOnce() -> Result<()> + Send + 'a>);

#[derive(Debug, Clone, Copy)]
pub struct Finished {
    pub exit: Exit,
    pub started: SystemTime,
    pub time: Duration,
}

impl Finished {
    /// Work that began at `started` and has just ended.
    pub fn since(started: SystemTime, exit: Exit) -> Self {
        Self { exit, started, time: started.elapsed().unwrap_or_default() }
    }

    pub fn succeeded(&self) -> bool {
        self.exit.status.success()
    }
}

impl Backend<Process<'_>> for Local {
    type Outcome = Finished;
    const LANE: Lane = Lane::Local;

    fn run(&self, job: Process) -> Result<Finished> {
        let started = SystemTime::now();
        let exit = match job.watch {
            Some(Watch { folder, stop }) => job.launch.run_watching(&folder, stop)?.0,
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
