//! A job's turn in a slot. A local job has one. A remote job is prepared here, runs on the cluster,
//! and comes back for a third turn if either fails.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use anyhow::Result;

use super::{Executor, Task};
use crate::sys::process::Exit;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Local,
    Prepare,
    Remote,
}

pub enum Progress {
    Ended(Exit),
    Next(Stage),
}

/// The longest job goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub time: Duration,
    pub index: Reverse<usize>,
    pub stage: Stage,
}

/// The jobs that share one class of slots.
#[derive(Default)]
pub struct Lane {
    pub queue: BinaryHeap<Turn>,
    pub running: Vec<usize>,
}

impl Stage {
    pub fn lane(self) -> usize {
        usize::from(self == Self::Remote)
    }

    pub fn run(self, executor: &impl Executor, task: &Task) -> Result<Progress> {
        Ok(match self {
            Self::Local => Progress::Ended(executor.execute(task)?),
            Self::Prepare => Progress::Next(if executor.prepare(task) { Self::Remote } else { Self::Local }),
            Self::Remote => {
                executor.execute_remotely(task).map_or(Progress::Next(Self::Local), Progress::Ended)
            }
        })
    }
}
