//! Runs a plan. Knows no HIP option.

mod memory;
mod messages;
mod pool;
mod scheduler;
mod slots;
mod status;
mod streams;
mod turn;
mod workspace;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

pub use messages::without_colour;
pub use scheduler::run;
pub use slots::{Jobserver, Limits};
pub use status::StatusLine;
pub use streams::say;
pub use workspace::Workspace;

use crate::plan::{Command, Job};
use crate::sys::process::{Exit, Launch};

/// A job, with real paths for its files.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub index: usize,
    pub job: &'a Job,
    pub workspace: &'a Workspace,
}

impl Task<'_> {
    /// A temporary file of this job's own.
    pub fn private_file(&self, name: &str) -> PathBuf {
        self.workspace.scratch().join(format!("job{}.{name}", self.index))
    }

    pub fn stdout(&self) -> PathBuf {
        self.private_file("stdout")
    }

    pub fn stderr(&self) -> PathBuf {
        self.private_file("stderr")
    }

    pub fn launch(&self, command: &Command) -> Launch {
        let paths = self.workspace.paths();
        Launch {
            program: command.program.clone(),
            args: command.args.iter().map(|arg| arg.resolve(paths)).collect(),
            variables: Vec::new(),
            stdin: command.stdin.map(|file| paths[file.0].clone()),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

pub enum Start {
    /// It was so little work that it is done.
    Done,
    /// It needs a job slot, for about this long.
    Needs(Duration),
    /// The same, but it needs the slot only to be prepared, and then one of the cluster's.
    Remote(Duration),
}

/// What a job means. Its messages go to the task's `stdout` and `stderr` files.
pub trait Executor: Sync {
    fn start(&self, task: &Task) -> Result<Start>;
    fn execute(&self, task: &Task) -> Result<Exit>;
    /// Returns false if the job cannot go to the cluster.
    fn prepare(&self, task: &Task) -> bool;
    /// None if the job has to be executed here after all.
    fn execute_remotely(&self, task: &Task) -> Option<Exit>;
    /// What to add to the messages of a job that failed.
    fn explain_failure(&self, task: &Task, exit: &Exit) -> Option<Vec<u8>>;
}
