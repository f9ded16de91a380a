//! Remembers which sources gain from being split, since stopping after the optimizer costs a process, and
//! starting again costs the front end and the optimizer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::whole::Whole;
use crate::cache::{Cache, Key, Record};
use crate::exec::JobContext;
use crate::job::Side;
use crate::shortcuts::Output;

/// A source whose back end has come to take this long is no longer left alone.
const SLOW_BACK_END: Duration = Duration::from_millis(1500);
/// A job that had to start again runs plainly this many times before it is tried anew.
const PLAIN_RUNS: u8 = 8;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum History {
    Small,
    Slow,
    StartedAgain { reason: Whole, plain_runs_left: u8 },
}

impl Record for History {
    const NAME: &'static str = "kernels-history";
    const VERSION: u32 = 1;
}

fn key(context: &JobContext) -> Key<History> {
    let (job, folder) = (context.task.job, context.session.env.current_folder().unwrap_or_default());
    let source = folder.join(job.source.clone().unwrap_or_default());
    Key::new(&(source.as_os_str(), job.side.to_string(), job.kind()))
}

/// Returns whether the job is worth splitting, which is `at_first` if nothing is known of it. Fails if it had
/// to start again lately.
pub fn is_worth_trying(cache: &Cache, context: &JobContext, at_first: bool) -> Result<bool, Whole> {
    match cache.get(&key(context)) {
        None => Ok(at_first),
        Some(History::Small) => Ok(false),
        Some(History::Slow | History::StartedAgain { plain_runs_left: 0, .. }) => Ok(true),
        Some(History::StartedAgain { reason, plain_runs_left }) => {
            let history =
                History::StartedAgain { reason: reason.clone(), plain_runs_left: plain_runs_left - 1 };
            cache.put(key(context), history);
            Err(Whole::Lately(reason.into()))
        }
    }
}

pub fn note_small(cache: &Cache, context: &JobContext) {
    cache.put(key(context), History::Small);
}

/// Notes the reason in `error`, if it is one to keep the module whole.
pub fn note_new_start(cache: &Cache, context: &JobContext, error: &anyhow::Error) {
    if let Some(reason) = error.downcast_ref::<Whole>().filter(|reason| **reason != Whole::Killed) {
        cache
            .put(key(context), History::StartedAgain { reason: reason.clone(), plain_runs_left: PLAIN_RUNS });
    }
}

pub fn note_plain_run(cache: &Cache, context: &JobContext, output: &Output) {
    let Some(process) = output.process.filter(|_| context.task.job.side != Side::Host) else { return };
    let front_end = output.front_end.as_ref().map_or(Duration::ZERO, |front_end| front_end.time);
    if process.exit.cpu_time.saturating_sub(front_end) >= SLOW_BACK_END
        && matches!(cache.get(&key(context)), None | Some(History::Small))
    {
        cache.put(key(context), History::Slow);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        let reason = Whole::unexpected("k");
        crate::cache::assert_pinned(&History::StartedAgain { reason, plain_runs_left: 3 });
    }
}
