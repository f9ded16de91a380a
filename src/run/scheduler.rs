//! One loop owns the graph; a thread for each running job reports back over a channel.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::panic::AssertUnwindSafe;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;

use super::messages::Messages;
use super::slots::{Limits, Slots};
use super::turn::{Lane, Progress, Stage, Turn};
use super::{Executor, Start, StatusLine, Task, Workspace, say};
use crate::plan::{FileId, Plan};
use crate::sys::process::{Exit, supervisor};

enum Event {
    Finished(Turn, Result<Progress>),
    Token,
}

struct Scheduler<'a, E> {
    plan: &'a Plan,
    workspace: &'a Workspace,
    executor: &'a E,
    messages: Messages<'a>,
    /// For each job: how many jobs it still waits for, and which jobs wait for it.
    waits_for: Vec<usize>,
    dependents: Vec<Vec<usize>>,
    ready: Vec<usize>,
    /// This machine, and the cluster.
    lanes: [Lane; 2],
    succeeded: Vec<bool>,
}

/// Returns the exit status.
pub fn run(
    plan: &Plan,
    workspace: &Workspace,
    executor: &impl Executor,
    limits: Limits,
    status_line: StatusLine,
    verbose: bool,
) -> Result<u8> {
    let jobs = plan.jobs.iter().enumerate();
    let producer: HashMap<FileId, usize> =
        jobs.clone().flat_map(|(index, job)| job.outputs.iter().map(move |&file| (file, index))).collect();
    let (mut waits_for, mut dependents) = (vec![0; plan.jobs.len()], vec![Vec::new(); plan.jobs.len()]);
    for (index, job) in jobs {
        for earlier in job.inputs.iter().filter_map(|file| producer.get(file)) {
            waits_for[index] += 1;
            dependents[*earlier].push(index);
        }
    }
    let mut scheduler = Scheduler {
        plan,
        workspace,
        executor,
        messages: Messages::new(plan, verbose),
        ready: (0..plan.jobs.len()).rev().filter(|&index| waits_for[index] == 0).collect(),
        waits_for,
        dependents,
        lanes: Default::default(),
        succeeded: vec![false; plan.jobs.len()],
    };
    let mut status = scheduler.run_all(limits, status_line);
    supervisor::halt_if_dying();
    scheduler.messages.flush();
    if matches!(status, Ok(0)) && scheduler.messages.report_unused() {
        scheduler.succeeded.fill(false);
        status = Ok(1);
    }
    if let (Some(depfile), Ok(0)) = (&plan.linker_depfile, &status)
        && let Err(error) = workspace.mend_linker_depfile(depfile)
    {
        scheduler.succeeded.fill(false);
        status = Err(error);
    }
    workspace.deliver(plan, |file| producer.get(&file).is_some_and(|&job| scheduler.succeeded[job]))?;
    status
}

impl<'a, E: Executor> Scheduler<'a, E> {
    fn task(&self, index: usize) -> Task<'a> {
        Task { index, job: &self.plan.jobs[index], workspace: self.workspace }
    }

    fn run_all(&mut self, limits: Limits, status_line: StatusLine) -> Result<u8> {
        std::thread::scope(|scope| {
            let status = self.schedule(scope, limits, status_line);
            if self.running().next().is_some() {
                supervisor::stop_children();
            }
            status
        })
    }

    /// Returns at the first failure.
    fn schedule<'s>(
        &mut self,
        scope: &'s std::thread::Scope<'s, '_>,
        limits: Limits,
        mut status_line: StatusLine,
    ) -> Result<u8>
    where
        'a: 's,
    {
        let (sender, events) = mpsc::channel();
        let waker = sender.clone();
        let wake = move || drop(waker.send(Event::Token));
        let mut slots = [limits.local, limits.remote].map(|limit| Slots::new(limit, wake.clone()));
        loop {
            while let Some(index) = self.ready.pop() {
                match self.executor.start(&self.task(index))? {
                    Start::Done => self.succeed(index)?,
                    Start::Needs(time) => {
                        self.enqueue(Turn { time, index: Reverse(index), stage: Stage::Local })
                    }
                    Start::Remote(time) => {
                        self.enqueue(Turn { time, index: Reverse(index), stage: Stage::Prepare })
                    }
                }
            }
            let mut patience = Duration::MAX;
            for (lane, slots) in self.lanes.iter_mut().zip(&mut slots) {
                let allowed = slots.adjust(lane.running.len() + lane.queue.len());
                while lane.running.len() < allowed
                    && let Some(turn) = lane.queue.pop()
                {
                    let index = turn.index.0;
                    let task = Task { index, job: &self.plan.jobs[index], workspace: self.workspace };
                    let (executor, sender) = (self.executor, sender.clone());
                    let execute = move || {
                        let caught =
                            std::panic::catch_unwind(AssertUnwindSafe(|| turn.stage.run(executor, &task)));
                        let progress =
                            caught.unwrap_or_else(|_| Err(anyhow::anyhow!("internal error in {}", task.job)));
                        let _ = sender.send(Event::Finished(turn, progress));
                    };
                    std::thread::Builder::new().spawn_scoped(scope, execute)?;
                    lane.running.push(index);
                }
                patience = slots.retry_after().filter(|_| !lane.queue.is_empty()).unwrap_or(patience);
            }
            if self.lanes.iter().all(|lane| lane.running.is_empty() && lane.queue.is_empty()) {
                return Ok(0);
            }
            let done = self.succeeded.iter().filter(|&&succeeded| succeeded).count();
            let running: Vec<_> = self.running().map(|index| &self.plan.jobs[index]).collect();
            let patience = patience.min(status_line.update(running.into_iter(), done, self.plan.jobs.len()));
            if let Ok(Event::Finished(turn, progress)) = events.recv_timeout(patience) {
                supervisor::halt_if_dying();
                let index = turn.index.0;
                self.lanes[turn.stage.lane()].running.retain(|&other| other != index);
                match progress? {
                    Progress::Next(stage) => self.enqueue(Turn { stage, ..turn }),
                    Progress::Ended(exit) if exit.status.success() => self.succeed(index)?,
                    Progress::Ended(exit) => return self.fail(index, &exit),
                }
            }
        }
    }

    fn enqueue(&mut self, turn: Turn) {
        self.lanes[turn.stage.lane()].queue.push(turn);
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        self.lanes.iter().flat_map(|lane| &lane.running).copied()
    }

    fn succeed(&mut self, index: usize) -> Result<()> {
        self.succeeded[index] = true;
        for &later in self.dependents[index].iter().rev() {
            self.waits_for[later] -= 1;
            self.ready.extend((self.waits_for[later] == 0).then_some(later));
        }
        self.messages.finished(self.task(index))
    }

    fn fail(&mut self, index: usize, exit: &Exit) -> Result<u8> {
        let task = self.task(index);
        self.messages.finished(task)?;
        self.messages.flush();
        self.executor.explain_failure(&task, exit).into_iter().for_each(say);
        if self.workspace.is_full() {
            say(format!(
                "hipdrv: error: cannot write to {}: No space left on device\n  help: free some, or set TMPDIR to another folder\n",
                self.workspace.scratch().display()
            ));
        }
        Ok(exit.status.code().or(exit.status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}
