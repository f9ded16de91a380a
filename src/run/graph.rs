//! How a planned job grows the graph while it runs.
//!
//! A planned job is a coroutine. It starts no process itself, but hands the scheduler [`NodeRequest`]s, any
//! number at once. It may also await any other future, and holds no slot while it does.

use std::future::{Future, pending};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_channel::oneshot;

use crate::sys::process::Exit;
use crate::sys::threads::lock;

pub type Coroutine<'a> = Pin<Box<dyn Future<Output = Result<Exit>> + Send + 'a>>;

/// A lane is a set of slots, of which each job takes one.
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
pub(super) struct BoundJob<'a> {
    pub lane: Lane,
    pub memory: u64,
    pub run: Box<dyn FnOnce() + Send + 'a>,
}

pub(super) enum NodeRequest<'a> {
    Run(BoundJob<'a>),
    /// A local slot, for work of about this length.
    Slot(Duration),
    /// The end of another planned job.
    After(usize),
}

/// The scheduler sends on this once a request is met.
pub(super) type Completion = oneshot::Sender<()>;

/// A planned job's handle on the graph. Only that job's own coroutine may use it.
#[derive(Clone, Default)]
pub struct Node<'a>(Arc<Mutex<Vec<(NodeRequest<'a>, Completion)>>>);

impl<'a> Node<'a> {
    pub(super) fn take_requests(&self) -> Vec<(NodeRequest<'a>, Completion)> {
        std::mem::take(&mut lock(&self.0))
    }

    /// Makes the request at once. The future ends when it is met, which is never if the build fails first.
    fn request(&self, request: NodeRequest<'a>) -> impl Future<Output = ()> + use<> {
        let (completion, met) = oneshot::channel();
        lock(&self.0).push((request, completion));
        async {
            if met.await.is_err() {
                pending().await
            }
        }
    }

    /// Adds `jobs`, which may run side by side, and returns their outcomes in order. If the future is
    /// dropped, those that have not started never do.
    pub async fn run<J: Send + 'a, B: Backend<J, Outcome: 'a>>(
        &self,
        backend: &'a B,
        jobs: impl IntoIterator<Item = J>,
    ) -> Result<Vec<B::Outcome>> {
        let add = |job: J| {
            let (sender, outcome) = mpsc::sync_channel(1);
            let memory = B::memory(&job);
            let run = Box::new(move || drop(sender.send(backend.run(job))));
            (self.request(NodeRequest::Run(BoundJob { lane: B::LANE, memory, run })), outcome)
        };
        let (ends, outcomes): (Vec<_>, Vec<_>) = jobs.into_iter().map(add).unzip();
        // The last job mostly ends last, so this order wakes the coroutine least.
        for end in ends.into_iter().rev() {
            end.await;
        }
        outcomes.iter().map(|outcome| outcome.try_recv().context("internal error in a job")?).collect()
    }

    /// Waits for a slot, the longest job first, and keeps it up to the next wait. The jobs that it adds
    /// afterwards go ahead of all planned jobs that still wait here.
    pub async fn acquire_slot(&self, expected: Duration) {
        self.request(NodeRequest::Slot(expected)).await
    }

    /// Waits, with no slot, for the planned job at `index` to end. If that one is earlier, it has then
    /// succeeded, since its failure would have discarded this job.
    pub async fn after(&self, index: usize) {
        self.request(NodeRequest::After(index)).await
    }
}
