//! Remembers which sources gain from being split, since stopping after the optimizer costs a process, and
//! starting again costs the front end and the optimizer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::whole::Whole;
use crate::cache::{Cache, Key, Record, Setback};
use crate::exec::JobContext;
use crate::job::Side;
use crate::shortcuts::Output;

/// A source whose back end has come to take this long is no longer left alone.
const SLOW_BACK_END: Duration = Duration::from_millis(1500);
/// A job that had to start again runs plainly this many times before it is tried anew.
const PLAIN_RUNS: u8 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Size {
    Small,
    Large,
}

impl Record for Size {
    const NAME: &'static str = "kernels-size";
    const VERSION: u32 = 1;
}

fn key<R: Record>(context: &JobContext) -> Key<R> {
    Key::new(&(super::INFO.name, context.job_id()))
}

/// Returns the size of the job's module, if that is known. Fails if the job had to start again lately.
pub fn recall(cache: &Cache, context: &JobContext) -> Result<Option<Size>, Whole> {
    match cache.recent_setback(&key(context)) {
        Some(reason) => Err(Whole::Lately(reason)),
        None => Ok(cache.get(&key(context))),
    }
}

pub fn note_size(cache: &Cache, context: &JobContext, size: Size) {
    cache.put(key(context), size);
}

/// Notes the reason in `error`, if it is one to keep the module whole.
pub fn note_new_start(cache: &Cache, context: &JobContext, error: &anyhow::Error) {
    if let Some(reason) = error.downcast_ref::<Whole>().filter(|reason| **reason != Whole::Killed) {
        cache.put(key(context), Setback::new(reason, PLAIN_RUNS));
    }
}

pub fn note_plain_run(cache: &Cache, context: &JobContext, output: &Output) {
    let Some(process) = output.process.filter(|_| context.task.job.side != Side::Host) else { return };
    let front_end = output.front_end.as_ref().map_or(Duration::ZERO, |front_end| front_end.time);
    if process.exit.cpu_time.saturating_sub(front_end) >= SLOW_BACK_END {
        note_size(cache, context, Size::Large);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&super::Size::Large);
    }
}
