//! Runs a plan. Knows no HIP option.

mod graph;
mod memory;
mod messages;
mod pool;
mod scheduler;
mod slots;
mod status;
mod workspace;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

pub use graph::{Backend, Coroutine, Lane, Node};
pub use memory::{ALL_MEMORY, total_memory};
pub use slots::{Jobserver, Limits};
pub use status::StatusLine;
pub use workspace::Workspace;

use crate::job::{FileId, Job, Place, Plan, Side};
use crate::sys::process::{Exit, supervisor};
use crate::sys::streams::{eprint, erase_status_line};
use messages::Messages;
use scheduler::Position;

/// A planned job, with real paths for its files.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub index: usize,
    pub job: &'a Job,
    /// The planned jobs that write its inputs.
    pub after: &'a [usize],
    pub workspace: &'a Workspace,
}

impl<'a> Task<'a> {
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

    pub fn path(&self, file: FileId) -> &'a Path {
        self.workspace.path(file)
    }
}

/// An executor gives each planned job its coroutine, whose messages go to the task's `stdout` and `stderr`.
pub trait Executor: Sync {
    fn start<'a>(&'a self, tasks: &'a [Task<'a>], index: usize, node: Node<'a>) -> Coroutine<'a>;
}

/// These settings decide what a run prints.
pub struct Reporting<'a> {
    pub status_line: StatusLine,
    pub verbose: bool,
    /// This gives a note for the messages of a job that failed. It may also correct them.
    pub explain_failure: &'a dyn Fn(&Task, &Exit) -> Option<Vec<u8>>,
}

struct Progress<'a, 'r> {
    tasks: &'a [Task<'a>],
    reporting: Reporting<'r>,
    messages: Messages<'a>,
    /// Whether each job succeeded. A discarded job has no entry.
    succeeded: HashMap<usize, bool>,
    status: u8,
}

/// Returns the exit status.
pub fn run(
    plan: &Plan,
    workspace: &Workspace,
    executor: &impl Executor,
    limits: Limits,
    reporting: Reporting,
) -> Result<u8> {
    let jobs = plan.jobs.iter().enumerate();
    let producer: HashMap<FileId, usize> =
        jobs.clone().flat_map(|(index, job)| job.outputs.iter().map(move |&file| (file, index))).collect();
    let producers = |job: &Job| job.inputs.iter().filter_map(|file| producer.get(file).copied()).collect();
    let position = |job: &Job| Position {
        after: producers(job),
        rank: job.rank,
        runs_after_failure: job.runs_after_failure,
    };
    let positions: Vec<Position> = plan.jobs.iter().map(position).collect();
    let tasks: &Vec<Task> =
        &jobs.map(|(index, job)| Task { index, job, after: &positions[index].after, workspace }).collect();
    let messages = Messages::new(plan, reporting.verbose);
    let mut progress = Progress { tasks, reporting, messages, succeeded: HashMap::new(), status: 0 };
    let start = |index, node| executor.start(tasks, index, node);
    let mut status = scheduler::schedule(&positions, start, limits, &mut progress).map(|()| progress.status);
    let Progress { mut messages, mut succeeded, .. } = progress;
    erase_status_line();
    supervisor::halt_if_dying();
    messages.flush();
    for task in tasks.iter().filter(|task| !succeeded.contains_key(&task.index)) {
        task.job.outputs.iter().for_each(|file| workspace::remove_kept(&plan.files[file.0]));
    }
    if matches!(status, Ok(0)) {
        status = match &plan.linker_depfile {
            _ if messages.report_unused() => Ok(1),
            Some(depfile) => workspace.mend_linker_depfile(depfile).map(|()| 0),
            None => Ok(0),
        };
        succeeded.retain(|_, _| matches!(status, Ok(0)));
    }
    let has_succeeded = |job: usize| succeeded.get(&job) == Some(&true);
    // The host's result must not pass for good if a later job of its source failed.
    let failed: HashSet<&PathBuf> =
        tasks.iter().filter(|task| !has_succeeded(task.index)).flat_map(|task| &task.job.source).collect();
    let is_spoilt = |file: FileId, job: &Job| {
        job.side == Side::Host
            && !matches!(plan.files[file.0], Place::SideOutput(_))
            && job.source.as_ref().is_some_and(|source| failed.contains(source))
    };
    workspace.deliver(plan, |file| {
        producer.get(&file).is_some_and(|&job| has_succeeded(job) && !is_spoilt(file, tasks[job].job))
    })?;
    status
}

impl scheduler::Observer for Progress<'_, '_> {
    fn ended(&mut self, index: usize, exit: &Exit) -> Result<()> {
        let task = self.tasks[index];
        self.succeeded.insert(index, exit.status.success());
        if exit.status.success() {
            return self.messages.finished(task);
        }
        let explanation = (self.reporting.explain_failure)(&task, exit);
        self.messages.finished(task)?;
        self.messages.flush();
        explanation.into_iter().for_each(eprint);
        if task.workspace.is_full() {
            eprint(format!(
                "hipdrv: error: cannot write to {}: No space left on device\n  help: free some, or set TMPDIR to another folder\n",
                task.workspace.scratch().display()
            ));
        }
        if self.status == 0 {
            let of_signal = exit.status.signal().map(|signal| 128 + signal);
            self.status = exit.status.code().or(of_signal).unwrap_or(1) as u8;
        }
        Ok(())
    }

    fn running(&mut self, running: &[usize], done: usize) -> Duration {
        let in_order: BTreeSet<usize> = running.iter().copied().collect();
        let jobs: Vec<&Job> = in_order.into_iter().map(|index| self.tasks[index].job).collect();
        self.reporting.status_line.update(&jobs, done, self.tasks.len())
    }
}
