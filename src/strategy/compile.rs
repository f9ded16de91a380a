//! One planned compile: the order in which the ways to save work are tried.

use std::fs;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::account::Miss;
use super::back_end::Learnt;
use super::clang::Clang;
use super::jobs::{Purpose, Run};
use super::key::{Inputs, LastRun};
use super::remote;
use crate::cache::{Cache, Store};
use crate::deps::Snapshot;
use crate::diagnostics::without_colour;
use crate::job::{Bypass, Compile, Side};
use crate::sys::disk::{has_text, rewrite_lines};
use crate::sys::process::Exit;
use crate::toolchain::Cc1;
use crate::trace::CauseKind;

/// A compile that the cache can help.
#[derive(Clone)]
pub struct Unit<'a> {
    pub clang: Clang<'a>,
    pub cache: &'a Cache,
    pub inputs: Inputs,
    pub last_run: Option<LastRun>,
}

/// What is known of the code in a result.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Code {
    /// The order of its parts may then differ from a plain compile's.
    pub reused_headers: bool,
    /// The ISA versions of the twin GPUs that would get the same code.
    pub same_for_versions: Vec<u32>,
}

/// A compile whose files are in place.
pub struct Compiled {
    pub exit: Exit,
    pub snapshot: Result<Snapshot, Bypass>,
    pub code: Code,
    /// The front end's line, if one ran here.
    pub cc1: Option<Cc1>,
    /// What it takes with no result in the cache.
    pub time: Duration,
    pub back_end: Option<Learnt>,
    pub is_stored: bool,
}

impl Compiled {
    pub fn new(snapshot: Result<Snapshot, Bypass>, cc1: Option<&Cc1>, code: Code, time: Duration) -> Self {
        Self {
            exit: Exit::default(),
            snapshot,
            cc1: cc1.cloned(),
            code,
            time,
            back_end: None,
            is_stored: false,
        }
    }
}

/// With no earlier run to go by: a GPU's compile outlasts the host's, and a large source a small one.
fn guess_time(run: &Run) -> Duration {
    let size =
        run.task.job.source.as_ref().and_then(|source| source.metadata().ok()).map_or(0, |found| found.len());
    Duration::from_micros(if run.task.job.side == Side::Host {
        1_200_000 + 20 * size
    } else {
        1_500_000 + 30 * size
    })
}

pub async fn compile<'a>(run: &Run<'a>, compile: &'a Compile) -> Result<Exit> {
    let (clang, cache) = (Clang::of(run, run.task), run.build.cache.as_ref());
    let inputs = match (&clang, cache) {
        (Some(clang), Some(cache)) => clang.inputs(cache).await?,
        _ => None,
    };
    let exit = if let (Some(clang), Some(cache), Some(inputs)) = (clang.clone(), cache, inputs) {
        Unit { clang, cache, inputs, last_run: None }.compile().await?
    } else {
        if cache.is_some() {
            run.bypass(compile.cache_policy.clone().err().unwrap_or(Bypass::HiddenInput));
        }
        let Some(clang) = clang.filter(|_| run.build.cluster.is_some()) else {
            return run.plainly(&compile.command(), guess_time(run)).await;
        };
        run.turn(guess_time(run)).await;
        match remote::compile(&clang).await? {
            Some(compiled) => compiled.exit,
            None => run.adopt(&run.one(run.job(Purpose::Own, &compile.command())).await?)?,
        }
    };
    let messages = run.task.stderr();
    if !compile.colour && has_text(&messages) {
        rewrite_lines(&messages, |line, out| out.write_all(&without_colour(line)))?;
    }
    Ok(exit)
}

impl Unit<'_> {
    async fn compile(mut self) -> Result<Exit> {
        let run = self.clang.run.clone();
        let looked_up = self.look_up();
        let is_hit = looked_up.is_ok();
        let compiled = match looked_up {
            Ok(hit) => {
                self.offer_to_twins();
                hit
            }
            Err(miss) => self.make(miss).await?,
        };
        let compiled = self.verify(compiled).await?;
        if !compiled.exit.status.success() {
            run.bypass(Bypass::Failed);
            return Ok(compiled.exit);
        }
        if !compiled.is_stored {
            self.store(&compiled, is_hit).await?.unwrap_or_else(|reason| run.bypass(reason));
        }
        // Such a line could not be verified by its bytes.
        run.story().is_unwatched |= compiled.code.reused_headers;
        run.story().code = Some(compiled.code);
        if let Ok(snapshot) = compiled.snapshot {
            run.build.line.depends_on(run.task.index, snapshot, compiled.time);
        }
        Ok(compiled.exit)
    }

    async fn make(&mut self, miss: Option<Miss>) -> Result<Compiled> {
        let run = self.clang.run.clone();
        self.last_run = self.cache.local.read(&self.clang.last_run_key());
        let since_last =
            || Some(self.inputs.difference(&self.last_run.as_ref()?.inputs, &self.clang.cache_policy.source));
        let first = || Miss::new(CauseKind::FirstBuild, "", "it was not compiled before");
        run.story().miss = Some(miss.or_else(since_last).unwrap_or_else(first));
        run.story().last_memory = self.last_run.as_ref().map_or(0, |last| last.memory);
        // A look-up that failed halfway may have left messages.
        let _ = fs::remove_file(run.task.stderr());
        let headers = self.pch_selector();
        run.turn(self.last_run.as_ref().map_or_else(|| guess_time(&run), |last| last.time)).await;
        if let Some(compiled) = remote::compile(&self.clang).await? {
            return Ok(compiled);
        }
        match self.as_twin().await? {
            Some(compiled) => Ok(compiled),
            None => self.compile_here(headers).await,
        }
    }

    async fn store(&self, compiled: &Compiled, is_hit: bool) -> Result<Result<(), Bypass>> {
        let (run, wrapper) = (&self.clang.run, self.inputs.compiler.wrapper);
        if !is_hit {
            let own = run.story().own;
            let memory = own.map_or(0, |own| own.exit.peak_memory).max(run.story().last_memory / 2);
            let time = own.map_or(compiled.time, |own| own.time).max(Duration::from_millis(100));
            self.cache
                .local
                .write(&self.clang.last_run_key(), &LastRun { inputs: self.inputs.clone(), time, memory });
        }
        if wrapper.is_some() && self.clang.ask_wrapper().await? != wrapper {
            return Ok(Err(Bypass::EditedMeanwhile));
        }
        compiled.back_end.iter().for_each(|learnt| _ = self.keep_back_end(learnt, compiled.time));
        Ok(self.keep(compiled).inspect_err(|_| run.story().is_unwatched = true))
    }
}
