//! Remembers that a source's compile with a PCH had to be done again plainly, so that not every edit pays twice.

use serde::{Deserialize, Serialize};

use super::pch::Pch;
use super::reason::Reason;
use crate::cache::{Cache, Key, Record};
use crate::exec::CompileInvocation;

/// An edit may have removed the cause, so the PCH is tried again after this many compiles.
const PLAIN_RUNS: u8 = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Discarded {
    reason: Reason,
    plain_runs_left: u8,
}

impl Record for Discarded {
    const NAME: &'static str = "discarded";
    const VERSION: u32 = 1;
}

impl Discarded {
    pub fn new(reason: Reason) -> Self {
        Self { reason, plain_runs_left: PLAIN_RUNS }
    }

    pub fn key(clang: &CompileInvocation, pch: &Pch) -> Key<Self> {
        let source = clang.policy.location.current_folder.join(&clang.policy.source);
        Key::new(&(pch.examined.info.key, source.as_os_str()))
    }

    /// Fails if such a compile was discarded lately, and counts this one as run plainly.
    pub fn check(cache: &Cache, key: &Key<Self>) -> Result<(), Reason> {
        let Some(Self { reason, plain_runs_left: left @ 1.. }) = cache.get(key) else { return Ok(()) };
        cache.put_locally(key, &Self { reason: reason.clone(), plain_runs_left: left - 1 });
        Err(Reason::Lately(reason.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&Discarded::new(Reason::CompileFailed));
    }
}
