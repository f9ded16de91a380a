//! What a shortcut answers with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Info;
use crate::deps::{DepFingerprint, Dependencies};
use crate::events::Served;
use crate::exec::FrontEnd;
use crate::job::Bypass;
use crate::sys::disk::entry::Digest;
use crate::sys::process::{Exit, Finished};

/// The names of the shortcuts that made an output.
pub type MadeBy = BTreeSet<String>;

pub enum Outcome {
    Done(Box<Output>),
    /// An inspector ended the compile. Only the stage that added it can go on.
    Stopped(Arc<FrontEnd>),
}

impl Outcome {
    /// Takes the output of a request that had no inspector.
    pub fn into_output(self) -> anyhow::Result<Output> {
        match self {
            Self::Done(output) => Ok(*output),
            Self::Stopped(_) => {
                anyhow::bail!("internal error: a compile was stopped, and no shortcut went on")
            }
        }
    }
}

/// A compile or a device link whose files are in place.
#[derive(Default)]
pub struct Output {
    pub exit: Exit,
    pub made_by: MadeBy,
    pub served: Served,
    /// The CPU time that the job takes with no shortcut.
    pub time: Duration,
    /// The process that made it, if one ran to its end.
    pub process: Option<Finished>,
    /// What a compile read just now, beyond what `fingerprint` holds. The pipeline adds the one to the other.
    pub dependencies: Option<Dependencies>,
    pub fingerprint: Option<DepFingerprint>,
    pub front_end: Option<Arc<FrontEnd>>,
    /// Whether its assembly has the assembler read a file, if that is known.
    pub includes_files: Option<bool>,
    /// Why it must not be kept. The pipeline sets this.
    pub bypass: Option<Bypass>,
    /// What shortcuts know of it, by their names. This is stored with it.
    pub annotations: BTreeMap<String, Vec<u8>>,
}

impl Output {
    pub fn of_process(finished: Finished) -> Self {
        Self { exit: finished.exit, time: finished.exit.cpu_time, process: Some(finished), ..Self::default() }
    }

    /// Makes the output of a job of length `time` that a shortcut has spared.
    pub fn spared(shortcut: &Info, served: Served, time: Duration, mut made_by: MadeBy) -> Self {
        made_by.insert(shortcut.name.into());
        Self { made_by, served, time, includes_files: Some(false), ..Self::default() }
    }

    pub fn annotate(&mut self, shortcut: &Info, value: &impl Serialize) {
        self.annotations.extend(postcard::to_stdvec(value).map(|bytes| (shortcut.name.into(), bytes)));
    }

    pub fn annotation<T: DeserializeOwned>(&self, shortcut: &Info) -> Option<T> {
        postcard::from_bytes(self.annotations.get(shortcut.name)?).ok()
    }
}

/// The files that a whole command delivers, in the order in which they go in place.
#[derive(Serialize, Deserialize)]
pub struct CommandOutput {
    pub files: Vec<StoredFile>,
    /// The CPU time that each job would have taken.
    pub times: Vec<Duration>,
}

/// A file of the plan, by its number, with its content and its mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub file: usize,
    pub content: Digest,
    pub mode: u32,
}
