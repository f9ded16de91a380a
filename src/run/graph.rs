//! How a planned job grows the graph while it runs.
//!
//! A planned job is a coroutine. Wherever it awaits, it hands the scheduler a [`Request`], most often
//! for more jobs, and it goes on once that is met. It starts no process itself.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::sys::process::Exit;

pub type Coroutine<'a> = Pin<Box<dyn Future<Output = Result<Exit>> + Send + 'a>>;

/// The slots that a job takes one of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Local,
    Cluster,
}

/// A place where jobs of type `J` run.
pub trait Backend<J>: Sync {
    type Outcome: Send;
    const LANE: Lane;

    fn run(&self, job: J) -> Result<Self::Outcome>;

    /// The bytes of this machine's memory that the job is expected to take.
    fn memory(_job: &J) -> u64 {
        0
    }
}

/// A job, bound to its backend.
pub(super) struct Work<'a> {
    pub lane: Lane,
    pub memory: u64,
    pub run: Box<dyn FnOnce() + Send + 'a>,
}

pub(super) enum Request<'a> {
    Jobs(Vec<Work<'a>>),
    /// A local slot, for work of about this length.
    Turn(Duration),
    /// The success of another planned job.
    After(usize),
    Pause(Duration),
}

/// A planned job's hold on the graph.
#[derive(Clone, Default)]
pub struct Node<'a>(Arc<Mutex<Option<Request<'a>>>>);

impl<'a> Node<'a> {
    pub(super) fn take_request(&self) -> Option<Request<'a>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    async fn ask(&self, request: Request<'a>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(request);
        let mut is_met = false;
        poll_fn(|_| if std::mem::replace(&mut is_met, true) { Poll::Ready(()) } else { Poll::Pending }).await
    }

    /// Adds `jobs`, which may run side by side, and returns their outcomes in order.
    pub async fn run<J: Send + 'a, B: Backend<J, Outcome: 'a>>(
        &self,
        backend: &'a B,
        jobs: impl IntoIterator<Item = J>,
    ) -> Result<Vec<B::Outcome>> {
        let bind = |job: J| {
            let (sender, outcome) = mpsc::sync_channel(1);
            let memory = B::memory(&job);
            (
                Work { lane: B::LANE, memory, run: Box::new(move || drop(sender.send(backend.run(job)))) },
                outcome,
            )
        };
        let (work, outcomes): (Vec<Work>, Vec<_>) = jobs.into_iter().map(bind).unzip();
        if !work.is_empty() {
            self.ask(Request::Jobs(work)).await;
        }
        outcomes.iter().map(|outcome| outcome.try_recv().context("internal error in a job")?).collect()
    }

    /// Waits for a slot, the longest job first. The jobs that it adds afterwards go ahead of all that
    /// still wait for their turn.
    pub async fn turn(&self, expected: Duration) {
        self.ask(Request::Turn(expected)).await
    }

    /// Waits, with no slot, for the planned job at `index`.
    pub async fn after(&self, index: usize) {
        self.ask(Request::After(index)).await
    }

    /// Waits with no slot.
    pub async fn pause(&self, time: Duration) {
        self.ask(Request::Pause(time)).await
    }
}
