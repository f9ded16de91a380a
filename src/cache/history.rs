//! The last run of one side of one source: it says why a job missed, and how long it will take.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::disk::entry::Digest;

/// The parts of a compile's key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyParts {
    pub clang: Digest,
    pub variables: Digest,
    pub options: Digest,
    pub source: Digest,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct History {
    pub key: KeyParts,
    /// Of the whole job.
    pub time: Duration,
    /// The front end's time alone, and whether it had precompiled headers.
    pub front_end: Option<(Duration, bool)>,
}

impl History {
    pub fn difference(&self, now: &KeyParts, source: &std::path::Path) -> String {
        let then = &self.key;
        let differences = [
            (then.clang != now.clang, "clang changed".to_owned()),
            (then.variables != now.variables, "a variable that clang reads changed".into()),
            (then.options != now.options, "its options or output changed".into()),
            (then.source != now.source, format!("{} changed", source.display())),
        ];
        let first = differences.into_iter().find_map(|(differs, what)| differs.then_some(what));
        first.unwrap_or("its last result is not in the cache".into())
    }
}
