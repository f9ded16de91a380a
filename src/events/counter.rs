//! What `hipdrv cache stats` counts. The names are stored, so they never change.

use crate::job::{Job, JobKind, Side};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    /// These three hold the kind of job, or the reason. With an empty one, each names its whole group.
    Hits(&'static str),
    Misses(&'static str),
    Bypassed(&'static str),
    StoppedEarly,
    Twins,
    MillisecondsSaved,
    /// This adds up the jobs whose shortcuts cost more than they saved.
    MillisecondsLost,
    HeadersBuilt,
    HeadersReused,
    Verified,
    Differed,
    SharedHits,
    SharedMisses,
    SharedErrors,
    SharedUploads,
    SharedMillisecondsSaved,
    RemoteRuns,
    RemoteHits,
    RemoteFallbacks,
}

impl Counter {
    pub fn name(self) -> String {
        let (name, part) = match self {
            Self::Hits(kind) => ("hits.", kind),
            Self::Misses(kind) => ("misses.", kind),
            Self::Bypassed(reason) => ("bypassed.", reason),
            Self::StoppedEarly => ("stopped_early", ""),
            Self::Twins => ("twins", ""),
            Self::MillisecondsSaved => ("milliseconds_saved", ""),
            Self::MillisecondsLost => ("milliseconds_lost", ""),
            Self::HeadersBuilt => ("headers_built", ""),
            Self::HeadersReused => ("headers_reused", ""),
            Self::Verified => ("verified", ""),
            Self::Differed => ("differed", ""),
            Self::SharedHits => ("shared.", "hits"),
            Self::SharedMisses => ("shared.", "misses"),
            Self::SharedErrors => ("shared.", "errors"),
            Self::SharedUploads => ("shared.", "uploads"),
            Self::SharedMillisecondsSaved => ("shared.", "milliseconds_saved"),
            Self::RemoteRuns => ("remote.", "runs"),
            Self::RemoteHits => ("remote.", "hits"),
            Self::RemoteFallbacks => ("remote.", "fallbacks"),
        };
        format!("{name}{part}")
    }
}

/// Names the kind of a job that is counted. Steps and host links are not.
pub(super) fn counted_kind(job: &Job) -> Option<&'static str> {
    match (job.kind(), &job.side) {
        (JobKind::DeviceLink, _) => Some("device_link"),
        (JobKind::Compile, Side::Device(_)) => Some("device_compile"),
        (JobKind::Compile, Side::Host) => Some("host_compile"),
        _ => None,
    }
}
