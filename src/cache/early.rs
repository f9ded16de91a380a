//! Stopping early: an edit to host code leaves a GPU's bitcode as it was, and so its result.
//!
//! The bitcode is only a second key. Compiling it in a call of its own would change the code under
//! `-ffast-math`, and lose the places of warnings.

use std::time::Duration;

use anyhow::Result;

use super::compile::Compiling;
use super::files;
use super::headers::Precompiled;
use super::history::History;
use super::observe::Observed;
use super::results::{Made, has_text};
use crate::plan::{Job, Kind, Side, args, for_front_end};
use crate::sys::disk::entry::{Digest, digest_of};

/// A job is slow from here on. Without precompiled headers, this much may be all front end.
const SLOW: Duration = Duration::from_secs(1);
const SLOW_WITH_ALL_HEADERS: Duration = Duration::from_secs(3);
/// An edit to a kernel runs the front end twice, so that must be the smaller part of the job.
const LARGEST_FRONT_END_SHARE: f32 = 0.4;

pub struct FrontEnd {
    pub observed: Observed,
    key: Digest,
    messages: Option<Digest>,
}

fn is_worth_trying(history: &History, has_headers: bool) -> bool {
    match history.front_end.filter(|(_, had_headers)| *had_headers == has_headers) {
        Some((front_end, _)) => {
            history.time >= SLOW && front_end <= history.time.mul_f32(LARGEST_FRONT_END_SHARE)
        }
        None => history.time >= if has_headers { SLOW } else { SLOW_WITH_ALL_HEADERS },
    }
}

impl Compiling<'_> {
    /// The host's job is the longest if its source's GPUs stop early, and it would then run last and
    /// alone. If they do not stop, they take about equally long, and starting it first costs nothing.
    pub fn time_to_go_before_gpus(&self) -> Duration {
        let own = self.task.job;
        if own.side != Side::Host {
            return Duration::ZERO;
        }
        let is_gpu_compile =
            |job: &&Job| job.kind() == Kind::Compile && job.side != Side::Host && job.source == own.source;
        let may_stop = |history: &History| {
            is_worth_trying(history, history.front_end.is_none_or(|(_, had_headers)| had_headers))
        };
        let gpus = self.cache.plan.jobs.iter().filter(is_gpu_compile);
        let slowest =
            gpus.filter_map(|job| self.history(&job.side)).filter(may_stop).map(|one| one.time).max();
        slowest.map_or(Duration::ZERO, |time| time.saturating_add(Duration::from_nanos(1)))
    }

    /// Runs the front end alone, if the job is known to be slow.
    pub fn front_end(
        &self,
        history: Option<&History>,
        headers: Option<&Precompiled>,
    ) -> Result<Option<FrontEnd>> {
        if !self.reuse.follows_from_bitcode
            || !history.is_some_and(|history| is_worth_trying(history, headers.is_some()))
        {
            return Ok(None);
        }
        // The order of a value's uses can decide the code, so it is part of the key.
        let observed = self.observe(
            headers,
            for_front_end(args!["-emit-llvm-bc", "-emit-llvm-uselists", "-disable-llvm-passes"]),
        )?;
        let key = || {
            let bitcode = files::digest(self.task.workspace.path(*self.task.job.outputs.first()?)).ok()?;
            // The back end reads profiles and plugins.
            let others = observed.reads.as_ref()?.others.iter().map(|path| files::digest(path).ok());
            let key = self.key?;
            Some(digest_of(&(
                bitcode,
                others.collect::<Option<Vec<_>>>()?,
                key.clang,
                key.variables,
                key.options,
            )))
        };
        let messages = self.task.stderr();
        let messages = has_text(&messages).then(|| files::digest(&messages).ok()).flatten();
        Ok(key().map(|key| FrontEnd { observed, key, messages }))
    }
}

impl FrontEnd {
    /// Returns how long the whole job took. The front end's messages and depfile are in place already.
    pub fn restore(&self, job: &Compiling) -> Option<Duration> {
        let made: Made = job.cache.store.read(&self.key, "bitcode")?;
        made.restore_outputs(&job.cache.store, job.task).map(|()| made.time)
    }

    /// What the back end says could not be placed in an edited source, so it must have said nothing.
    pub fn keep(&self, job: &Compiling, made: &Made) {
        if made.messages == self.messages {
            job.cache.store.write(&self.key, "bitcode", made);
        }
    }
}
