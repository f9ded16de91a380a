//! What happened to each job. Events are written and never read back, so none can steer a build. The counters,
//! the trace and `HIPDRV_EXPLAIN` are views of them.

mod counter;
mod log;
pub mod trace;

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

pub use counter::Counter;
pub use log::EventLog;
use trace::{Cause, CauseKind, Phases};

use crate::job::Bypass;
use crate::sys::process::Finished;

pub enum Event {
    /// The cache had no result for the job.
    Missed(Miss),
    /// The cache had no result for the link, since its inputs are new.
    MissedLink,
    /// The job's result is not kept.
    Bypassed(Bypass),
    /// It is kept after all, under its preprocessed text.
    KeptByText,
    /// A shortcut was tried, and did not serve.
    Declined(Cause),
    /// The job was meant for the cluster, which failed.
    ClusterFailed,
    /// The job was killed, and starts again.
    Killed,
    /// The job began to wait for a slot.
    Queued,
    /// A process that was run for the job has ended.
    Ran(Purpose, Finished),
    /// `HIPDRV_EXPLAIN` shows this text.
    Note(String),
    Counted(Counter),
    /// The job's time is known phase by phase.
    Phases(Phases),
    /// The front end took this long, with no headers reused.
    Parsed(Duration),
    /// `time` is the CPU time that the job takes with no shortcut, and `whole` spans all that was done for it.
    Ended {
        served: Served,
        time: Duration,
        whole: Finished,
    },
}

/// A purpose says why a process was run. Each shortcut names its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Purpose(pub &'static str);

impl Purpose {
    /// The process is the planned job itself.
    pub const OWN: Self = Self("");
    pub const VERIFY: Self = Self("verify");
    /// The process was the planned job, and another took its place.
    const DISCARDED: Self = Self("discarded");
}

/// How a job's result came about.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Served {
    #[default]
    Ran,
    Hit,
    /// The shared store had its result.
    SharedHit,
    /// Its front end gave IR that was seen before, so its back end was skipped.
    StoppedEarly,
    /// It is another GPU's result under this GPU's name.
    Twin,
    Bypassed,
    /// A cluster ran it.
    Remote,
    /// A cluster had its result.
    RemoteHit,
    /// It was meant for a cluster, and ran here.
    Fallback,
}

impl Served {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ran => "ran",
            Self::Hit => "hit",
            Self::SharedHit => "shared-hit",
            Self::StoppedEarly => "stopped-early",
            Self::Twin => "twin",
            Self::Bypassed => "bypassed",
            Self::Remote => "remote",
            Self::RemoteHit => "remote-hit",
            Self::Fallback => "fallback",
        }
    }

    pub fn is_hit(self) -> bool {
        matches!(self, Self::Hit | Self::SharedHit)
    }
}

/// Why a job had to run, for a report and for a person.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Miss {
    pub cause: Cause,
    pub text: String,
}

impl Miss {
    pub fn new(kind: CauseKind, subject: impl ToString, text: impl ToString) -> Self {
        Self { cause: Cause { kind, subject: subject.to_string() }, text: text.to_string() }
    }

    pub fn of_file(kind: CauseKind, path: &Path, what: &str) -> Self {
        let shown = path.strip_prefix(".").unwrap_or(path).display();
        Self::new(kind, &shown, format!("{shown} {what}"))
    }
}

/// Says why a job is not cached, and names the option or the file that is to blame.
pub fn explain_bypass(reason: &Bypass) -> String {
    let culprit = reason.culprit().map(|word| format!(" ({})", without_value(word)));
    format!("{}{}", reason.describe().1, culprit.unwrap_or_default())
}

/// Shows an option without its value, which may be a secret, as in `-DAPI_KEY=…`.
pub fn without_value(word: &OsStr) -> String {
    let word = word.to_string_lossy().replace('\0', "…");
    word.split_once('=').map_or(word.clone(), |(name, _)| format!("{name}="))
}
