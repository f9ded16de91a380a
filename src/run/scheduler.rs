//! One loop owns the graph. Jobs run, and coroutines are polled, on other threads, which report back
//! over a channel.
//!
//! - A coroutine is polled by one thread at a time, and again if it was woken meanwhile.
//! - The slot of a local job that ends is kept while its coroutine decides on the next job, so that the
//!   next job is not overtaken. A coroutine that waits holds no slot.
//! - A planned job's jobs start in the order in which it added them.
//! - The outcome is that of running the planned jobs one by one, in the order of their ranks. So ends are
//!   reported in that order, and a failure discards the later jobs, even those that have already ended.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Scope, ThreadId};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::graph::{BoundJob, Completion, Coroutine, Lane, Node, NodeRequest};
use super::memory::{ALL_MEMORY, Reservations};
use super::slots::{Limits, Slots};
use crate::sys::process::{Exit, supervisor};
use crate::sys::threads::lock;

/// So many coroutines may be polled at once with no slot. Mostly they wait for a disk or a shared store.
const MAX_UNSLOTTED: usize = 16;

/// The scheduler tells an observer of its progress.
pub trait Observer {
    /// This is called in the order of ranks, and never for a job that a failure discards.
    fn ended(&mut self, index: usize, exit: &Exit) -> Result<()>;
    /// Returns how soon it wants to be told again.
    fn running(&mut self, running: &[usize], done: usize) -> Duration;
}

/// Where a planned job stands among the others.
#[derive(Default)]
pub struct Position {
    /// It starts once these have succeeded.
    pub after: Vec<usize>,
    /// Jobs of one rank go by their indices.
    pub rank: usize,
    pub runs_after_failure: bool,
}

/// Each of these but `Woken` has the index of a planned job.
enum Event {
    JobEnded(usize, Lane, Completion),
    Polled(usize, Poll<Result<Exit>>),
    /// A coroutine was woken, or a slot may have come free.
    Woken,
}

struct WakeFlag {
    is_asleep: Arc<AtomicBool>,
    events: mpsc::Sender<Event>,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.is_asleep.store(false, Ordering::SeqCst);
        let _ = self.events.send(Event::Woken);
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum JobPhase {
    #[default]
    Waiting,
    /// The poll holds this many local slots.
    Polling(usize),
    Succeeded,
    /// It has failed, or another's failure has discarded it.
    Stopped,
}

#[derive(Default)]
struct PlannedJob<'a> {
    node: Node<'a>,
    coroutine: Option<Arc<Mutex<Coroutine<'a>>>>,
    phase: JobPhase,
    /// This stays here until it is reported.
    outcome: Option<Result<Exit>>,
    is_asleep: Arc<AtomicBool>,
    /// The local slots of its jobs that have ended, which its next poll holds.
    kept_slots: usize,
    /// It is zero until the job has asked for a slot.
    expected: Duration,
    /// These requests wait for its end.
    followers: Vec<Completion>,
    /// Its jobs run, or ran, on these.
    threads: Vec<ThreadId>,
}

impl PlannedJob<'_> {
    fn is_woken(&self) -> bool {
        !self.is_asleep.load(Ordering::SeqCst)
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase, JobPhase::Succeeded | JobPhase::Stopped)
    }
}

struct QueuedJob<'a> {
    index: usize,
    job: BoundJob<'a>,
    completion: Completion,
    /// It stands for [`Node::acquire_slot`], and does nothing.
    is_slot_request: bool,
}

struct Queue<'a> {
    slots: Slots,
    /// In the order of adding.
    waiting: Vec<QueuedJob<'a>>,
    /// The planned job of each slot in use.
    running: Vec<usize>,
    /// Whether the job that started last must run alone.
    is_exclusive: bool,
}

struct Scheduler<'a, 's, 'e, S> {
    scope: &'s Scope<'s, 'e>,
    events: mpsc::Sender<Event>,
    start: S,
    positions: &'s [Position],
    /// The planned jobs that are still to be reported, by rank.
    unreported: VecDeque<usize>,
    planned: Vec<PlannedJob<'a>>,
    queues: [Queue<'a>; 2],
    memory: Reservations,
    /// It wakes the loop itself.
    waker: Waker,
    recheck: Duration,
    has_stopped_a_child: bool,
}

/// Runs the planned jobs, each as `start` says.
pub fn schedule<'a>(
    positions: &[Position],
    start: impl Fn(usize, Node<'a>) -> Coroutine<'a>,
    limits: Limits,
    observer: &mut impl Observer,
) -> Result<()> {
    let (events, received) = mpsc::channel();
    let waker = Waker::from(Arc::new(WakeFlag { is_asleep: Arc::default(), events: events.clone() }));
    let new_queue = |limit| Queue {
        slots: Slots::new(limit, waker.clone()),
        waiting: Vec::new(),
        running: Vec::new(),
        is_exclusive: false,
    };
    let mut order: Vec<usize> = (0..positions.len()).collect();
    order.sort_by_key(|&index| positions[index].rank);
    thread::scope(|scope| {
        let mut scheduler = Scheduler {
            scope,
            events,
            start,
            positions,
            unreported: order.into(),
            planned: positions.iter().map(|_| PlannedJob::default()).collect(),
            queues: [limits.local, limits.remote].map(new_queue),
            memory: limits.memory,
            waker: waker.clone(),
            recheck: limits.recheck,
            has_stopped_a_child: false,
        };
        let result = scheduler.run(&received, observer);
        if scheduler.has_stopped_a_child || !scheduler.running().is_empty() {
            supervisor::stop_children();
        }
        result
    })
}

impl<'a: 's, 's, S: Fn(usize, Node<'a>) -> Coroutine<'a>> Scheduler<'a, 's, '_, S> {
    fn run(&mut self, events: &mpsc::Receiver<Event>, observer: &mut impl Observer) -> Result<()> {
        // No slot is given out until the first jobs have all said how long they are.
        let mut is_opening = true;
        while !self.unreported.is_empty() || !self.running().is_empty() {
            let unslotted = self.poll_woken()?;
            is_opening &= unslotted > 0;
            if !is_opening {
                self.start_jobs(Lane::Local)?;
                self.start_jobs(Lane::Cluster)?;
            }
            let done = self.planned.iter().filter(|job| job.has_ended()).count();
            let mut timeout = observer.running(&self.running(), done);
            if self.queues.iter().any(|queue| !queue.waiting.is_empty()) {
                timeout = timeout.min(self.recheck);
            }
            let Ok(event) = events.recv_timeout(timeout) else { continue };
            supervisor::halt_if_dying();
            match event {
                Event::Woken => {}
                Event::JobEnded(index, lane, completion) => self.job_ended(index, lane, completion),
                Event::Polled(index, _) if self.planned[index].has_ended() => {}
                Event::Polled(index, Poll::Pending) => {
                    self.end_poll(index, JobPhase::Waiting);
                    self.accept_requests(index);
                }
                Event::Polled(index, Poll::Ready(outcome)) => self.end(index, outcome),
            }
            while let Some(&index) = self.unreported.front()
                && self.planned[index].has_ended()
            {
                self.unreported.pop_front();
                if let Some(outcome) = self.planned[index].outcome.take() {
                    observer.ended(index, &outcome?)?;
                }
            }
        }
        Ok(())
    }

    fn end(&mut self, index: usize, outcome: Result<Exit>) {
        if outcome.as_ref().is_ok_and(|exit| exit.status.success()) {
            self.end_poll(index, JobPhase::Succeeded);
            self.planned[index].followers.drain(..).for_each(|completion| _ = completion.send(()));
        } else {
            for later in self.unreported.clone().into_iter().skip_while(|&other| other != index) {
                let Position { after, runs_after_failure, .. } = &self.positions[later];
                let lacks_input = after.iter().any(|&input| self.planned[input].phase == JobPhase::Stopped);
                if later == index || lacks_input || !runs_after_failure {
                    self.stop(later);
                }
            }
        }
        self.planned[index].outcome = Some(outcome);
    }

    /// Ends a planned job's processes and forgets its outcome. Dropping its coroutine frees the claims and
    /// cells that an earlier job may be waiting for.
    fn stop(&mut self, index: usize) {
        let stopped = PlannedJob { phase: JobPhase::Stopped, ..PlannedJob::default() };
        let job = std::mem::replace(&mut self.planned[index], stopped);
        self.has_stopped_a_child |= supervisor::stop_children_of(&job.threads);
        job.followers.into_iter().for_each(|completion| _ = completion.send(()));
        for queue in &mut self.queues {
            queue.waiting.retain(|queued| queued.index != index);
            queue.running.retain(|&other| other != index);
        }
    }

    fn running(&self) -> Vec<usize> {
        self.queues.iter().flat_map(|queue| &queue.running).copied().collect()
    }

    /// Polls the coroutines that can go on. Returns how many are being polled with no slot.
    fn poll_woken(&mut self) -> Result<usize> {
        let mut unslotted = self.planned.iter().filter(|job| job.phase == JobPhase::Polling(0)).count();
        for index in 0..self.planned.len() {
            let job = &self.planned[index];
            let has_succeeded = |&input: &usize| self.planned[input].phase == JobPhase::Succeeded;
            let has_inputs = || self.positions[index].after.iter().all(has_succeeded);
            let has_room = job.kept_slots > 0 || unslotted < MAX_UNSLOTTED;
            if job.phase == JobPhase::Waiting && job.is_woken() && has_room && has_inputs() {
                unslotted += usize::from(job.kept_slots == 0);
                self.poll(index)?;
            }
        }
        Ok(unslotted)
    }

    /// Lets a coroutine go on, up to its next wait or its end.
    fn poll(&mut self, index: usize) -> Result<()> {
        let job = &mut self.planned[index];
        job.phase = JobPhase::Polling(std::mem::take(&mut job.kept_slots));
        job.is_asleep.store(true, Ordering::SeqCst);
        let start = || Arc::new(Mutex::new((self.start)(index, job.node.clone())));
        let coroutine = job.coroutine.get_or_insert_with(start).clone();
        let events = self.events.clone();
        let waker =
            Waker::from(Arc::new(WakeFlag { is_asleep: job.is_asleep.clone(), events: events.clone() }));
        thread::Builder::new().spawn_scoped(self.scope, move || {
            let mut coroutine = lock(&coroutine);
            let poll = AssertUnwindSafe(|| coroutine.as_mut().poll(&mut Context::from_waker(&waker)));
            let result = catch_unwind(poll).unwrap_or(Poll::Ready(Err(anyhow!("internal error in a job"))));
            let _ = events.send(Event::Polled(index, result));
        })?;
        Ok(())
    }

    fn end_poll(&mut self, index: usize, next: JobPhase) {
        let job = &mut self.planned[index];
        let JobPhase::Polling(mut freed) = std::mem::replace(&mut job.phase, next) else { return };
        if job.has_ended() || !job.is_woken() {
            freed += std::mem::take(&mut job.kept_slots);
        }
        (0..freed).for_each(|_| self.free_slot(index, Lane::Local));
    }

    fn accept_requests(&mut self, index: usize) {
        for (request, completion) in self.planned[index].node.take_requests() {
            let (job, is_slot_request) = match request {
                NodeRequest::Run(job) => (job, false),
                NodeRequest::Slot(expected) => {
                    self.planned[index].expected = expected;
                    (BoundJob { lane: Lane::Local, memory: 0, run: Box::new(|| {}) }, true)
                }
                NodeRequest::After(other) => {
                    match &mut self.planned[other] {
                        other if other.has_ended() => _ = completion.send(()),
                        other => other.followers.push(completion),
                    }
                    continue;
                }
            };
            let queued = QueuedJob { index, job, completion, is_slot_request };
            self.queues[queued.job.lane as usize].waiting.push(queued);
        }
    }

    /// Starts what the lane has slots and memory for.
    fn start_jobs(&mut self, lane: Lane) -> Result<()> {
        let queue = &mut self.queues[lane as usize];
        queue.waiting.retain(|queued| !queued.completion.is_canceled());
        let allowed = queue.slots.adjust(queue.running.len() + queue.waiting.len());
        // First go the jobs that run alone, then those of planned jobs that have had a slot, then the longest.
        let priority = |queued: &QueuedJob| {
            let expected = self.planned[queued.index].expected;
            let is_new = queued.is_slot_request || expected.is_zero();
            (queued.job.memory != ALL_MEMORY, is_new, Reverse(expected), queued.index)
        };
        // The sort is stable, so one planned job's jobs keep their order.
        queue.waiting.sort_by_key(priority);
        while queue.running.len() < allowed
            && let Some(next) = queue.waiting.first()
            && (queue.running.is_empty() || !queue.is_exclusive && next.job.memory != ALL_MEMORY)
            && let Ok(reserved) = self.memory.try_reserve(next.job.memory, &self.waker)
        {
            let QueuedJob { index, job, completion, .. } = queue.waiting.remove(0);
            queue.is_exclusive = job.memory == ALL_MEMORY;
            let events = self.events.clone();
            let started = thread::Builder::new().spawn_scoped(self.scope, move || {
                // After a panic, the coroutine finds that the outcome is missing.
                let _ = catch_unwind(AssertUnwindSafe(job.run));
                drop(reserved);
                let _ = events.send(Event::JobEnded(index, lane, completion));
            })?;
            queue.running.push(index);
            self.planned[index].threads.push(started.thread().id());
        }
        Ok(())
    }

    /// The reply is sent from here, not from the job's thread, so that the poll it causes finds the slot.
    fn job_ended(&mut self, index: usize, lane: Lane, completion: Completion) {
        let _ = completion.send(());
        let job = &mut self.planned[index];
        let will_decide = !job.has_ended() && (job.is_woken() || job.phase != JobPhase::Waiting);
        if lane == Lane::Local && will_decide {
            job.kept_slots += 1;
        } else {
            self.free_slot(index, lane);
        }
    }

    fn free_slot(&mut self, index: usize, lane: Lane) {
        let running = &mut self.queues[lane as usize].running;
        if let Some(at) = running.iter().position(|&other| other == index) {
            running.remove(at);
        }
    }
}

#[cfg(test)]
#[path = "scheduler_tests.rs"]
mod tests;
