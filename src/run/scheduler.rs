//! One loop owns the graph. All work, a planned job's own thinking too, is done on other threads,
//! which report back over a channel.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::graph::{Coroutine, Lane, Node, Request, Work};
use super::memory::Reservations;
use super::slots::{Limits, POOL_RETRY, Slots};
use crate::sys::process::{Exit, supervisor};

/// Planned jobs that hold no slot and think at once. Mostly they wait for a disk or a shared store.
const MAX_UNSLOTTED: usize = 16;

/// What the scheduler tells of its progress.
pub trait Observer {
    fn ended(&mut self, index: usize, exit: &Exit) -> Result<()>;
    /// Returns how soon it wants to be told again.
    fn running(&mut self, running: &[usize]) -> Duration;
}

enum Event<'a> {
    Worked { index: usize, lane: Lane },
    Thought { index: usize, coroutine: Coroutine<'a>, result: Poll<Result<Exit>> },
    Token,
}

#[derive(Default)]
struct Planned<'a> {
    node: Node<'a>,
    coroutine: Option<Coroutine<'a>>,
    /// How many jobs it still waits for, and which planned jobs wait for it.
    waits_for: usize,
    dependents: Vec<usize>,
    expected: Duration,
    has_succeeded: bool,
}

/// The greatest goes first: jobs of planned jobs that have had their turn, then the longest, then the oldest.
type Rank = (bool, Duration, Reverse<usize>, Reverse<u64>);

#[derive(Default)]
struct Queue<'a> {
    waiting: BTreeMap<Rank, Work<'a>>,
    /// The planned job of each slot in use.
    running: Vec<usize>,
}

struct Scheduler<'a, 's, 'e, S> {
    scope: &'s Scope<'s, 'e>,
    sender: mpsc::Sender<Event<'a>>,
    start: S,
    planned: Vec<Planned<'a>>,
    queues: [Queue<'a>; 2],
    ready: VecDeque<usize>,
    unslotted: Vec<usize>,
    paused: Vec<(Instant, usize)>,
    queued: u64,
}

/// Runs planned jobs until one fails. Each starts, as `start` says, once those in its `after` have
/// succeeded.
pub fn schedule<'a>(
    after: &[Vec<usize>],
    start: impl Fn(usize, Node<'a>) -> Coroutine<'a>,
    limits: Limits,
    observer: &mut impl Observer,
) -> Result<()> {
    let mut planned: Vec<Planned> = after.iter().map(|_| Planned::default()).collect();
    for (index, earlier) in after.iter().enumerate() {
        planned[index].waits_for = earlier.len();
        earlier.iter().for_each(|&earlier| planned[earlier].dependents.push(index));
    }
    let ready = (0..after.len()).filter(|&index| after[index].is_empty()).collect();
    let (sender, events) = mpsc::channel();
    std::thread::scope(|scope| {
        let (queues, unslotted, paused) = Default::default();
        let mut scheduler =
            Scheduler { scope, sender, start, planned, queues, ready, unslotted, paused, queued: 0 };
        let result = scheduler.run(&events, limits, observer);
        if scheduler.queues.iter().any(|queue| !queue.running.is_empty()) {
            supervisor::stop_children();
        }
        result
    })
}

impl<'a: 's, 's, S: Fn(usize, Node<'a>) -> Coroutine<'a>> Scheduler<'a, 's, '_, S> {
    fn run(
        &mut self,
        events: &mpsc::Receiver<Event<'a>>,
        limits: Limits,
        observer: &mut impl Observer,
    ) -> Result<()> {
        // The jobserver's thread outlives every borrow, so a relay passes its news on.
        let (token, tokens) = mpsc::channel::<bool>();
        let (relay, waker) = (self.sender.clone(), token.clone());
        if limits.has_jobserver() {
            let pass_on =
                move || tokens.iter().take_while(|&more| more).for_each(|_| _ = relay.send(Event::Token));
            std::thread::Builder::new().spawn_scoped(self.scope, pass_on)?;
        }
        let wake = move || _ = waker.send(true);
        let mut slots = [limits.local, limits.remote].map(|limit| Slots::new(limit, wake.clone()));
        let result = self.serve(events, &mut slots, &limits.memory, observer);
        let _ = token.send(false);
        result
    }

    fn serve(
        &mut self,
        events: &mpsc::Receiver<Event<'a>>,
        slots: &mut [Slots<impl Fn() + Clone + Send + 'static>; 2],
        memory: &Reservations,
        observer: &mut impl Observer,
    ) -> Result<()> {
        // No slot is given out until the first jobs have all said how long they are.
        let mut is_opening = true;
        while !self.planned.iter().all(|job| job.has_succeeded) {
            let now = Instant::now();
            self.ready.extend(self.paused.extract_if(.., |(until, _)| *until <= now).map(|(_, index)| index));
            while self.unslotted.len() < MAX_UNSLOTTED
                && let Some(index) = self.ready.pop_front()
            {
                self.unslotted.push(index);
                self.think(index)?;
            }
            is_opening &= !self.unslotted.is_empty();
            let mut patience =
                self.paused.iter().map(|(until, _)| *until - now).min().unwrap_or(Duration::MAX);
            for (lane, slots) in slots.iter_mut().enumerate().filter(|_| !is_opening) {
                if self.fill(lane, slots, memory)? {
                    patience = patience.min(POOL_RETRY);
                }
            }
            let running: Vec<usize> = self.queues.iter().flat_map(|queue| &queue.running).copied().collect();
            let Ok(event) = events.recv_timeout(patience.min(observer.running(&running))) else { continue };
            supervisor::halt_if_dying();
            match event {
                Event::Token => {}
                Event::Worked { index, lane } => self.worked(index, lane)?,
                Event::Thought { index, coroutine, result } => {
                    if !remove(&mut self.unslotted, index) {
                        remove(&mut self.queues[Lane::Local as usize].running, index);
                    }
                    let Poll::Ready(exit) = result else {
                        self.planned[index].coroutine = Some(coroutine);
                        self.grant(index)?;
                        continue;
                    };
                    let exit = exit?;
                    observer.ended(index, &exit)?;
                    if !exit.status.success() {
                        return Ok(());
                    }
                    self.planned[index].has_succeeded = true;
                    for later in std::mem::take(&mut self.planned[index].dependents) {
                        self.planned[later].waits_for -= 1;
                        self.ready.extend((self.planned[later].waits_for == 0).then_some(later));
                    }
                }
            }
        }
        Ok(())
    }

    /// Starts what the lane has slots for. Returns whether the rest waits for something that sends no event.
    fn fill(
        &mut self,
        lane: usize,
        slots: &mut Slots<impl Fn() + Clone + Send + 'static>,
        memory: &Reservations,
    ) -> Result<bool> {
        let queue = &mut self.queues[lane];
        let allowed = slots.adjust(queue.running.len() + queue.waiting.len());
        while queue.running.len() < allowed
            && let Some(next) = queue.waiting.last_entry()
        {
            let Some(reserved) = memory.try_reserve(next.get().memory) else { return Ok(true) };
            let ((.., Reverse(index), _), Work { lane, run, .. }) = next.remove_entry();
            let sender = self.sender.clone();
            std::thread::Builder::new().spawn_scoped(self.scope, move || {
                // The planned job finds that the outcome is missing.
                let _ = catch_unwind(AssertUnwindSafe(run));
                drop(reserved);
                let _ = sender.send(Event::Worked { index, lane });
            })?;
            queue.running.push(index);
        }
        Ok(slots.is_shared() && !queue.waiting.is_empty())
    }

    fn worked(&mut self, index: usize, lane: Lane) -> Result<()> {
        self.planned[index].waits_for -= 1;
        let is_last = self.planned[index].waits_for == 0;
        if is_last && lane == Lane::Local {
            // It keeps the slot while it thinks, so that its next job is not overtaken.
            return self.think(index);
        }
        remove(&mut self.queues[lane as usize].running, index);
        self.ready.extend(is_last.then_some(index));
        Ok(())
    }

    /// Lets a planned job go on, up to its next request or its end.
    fn think(&mut self, index: usize) -> Result<()> {
        let job = &mut self.planned[index];
        let mut coroutine = job.coroutine.take().unwrap_or_else(|| (self.start)(index, job.node.clone()));
        let sender = self.sender.clone();
        std::thread::Builder::new().spawn_scoped(self.scope, move || {
            let poll = AssertUnwindSafe(|| coroutine.as_mut().poll(&mut Context::from_waker(Waker::noop())));
            let result = catch_unwind(poll).unwrap_or(Poll::Ready(Err(anyhow!("internal error in a job"))));
            let _ = sender.send(Event::Thought { index, coroutine, result });
        })?;
        Ok(())
    }

    fn grant(&mut self, index: usize) -> Result<()> {
        let job = &mut self.planned[index];
        let (has_had_turn, jobs) = match job.node.take_request() {
            Some(Request::Jobs(jobs)) => (!job.expected.is_zero(), jobs),
            Some(Request::Turn(expected)) => {
                job.expected = expected;
                (false, vec![Work { lane: Lane::Local, memory: 0, run: Box::new(|| {}) }])
            }
            Some(Request::After(other)) => {
                if self.planned[other].has_succeeded {
                    self.ready.push_back(index);
                } else {
                    self.planned[index].waits_for = 1;
                    self.planned[other].dependents.push(index);
                }
                return Ok(());
            }
            Some(Request::Pause(time)) => {
                self.paused.push((Instant::now() + time, index));
                return Ok(());
            }
            None => bail!("internal error: a job waits for nothing"),
        };
        job.waits_for = jobs.len();
        for work in jobs {
            self.queued += 1;
            let rank = (has_had_turn, job.expected, Reverse(index), Reverse(self.queued));
            self.queues[work.lane as usize].waiting.insert(rank, work);
        }
        Ok(())
    }
}

fn remove(list: &mut Vec<usize>, index: usize) -> bool {
    list.iter().position(|&other| other == index).map(|at| list.remove(at)).is_some()
}

#[cfg(test)]
#[path = "scheduler_tests.rs"]
mod tests;
