//! One run of lld, whose key is its line and the contents of its inputs.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::account::{Miss, Served};
use super::jobs::{Purpose, Run};
use super::key::stable_words;
use super::{SHORT, twins};
use crate::cache::{ActionKey, ActionResult, Kind};
use crate::formats::llvm::bitcode;
use crate::formats::llvm::bitcode::has_word;
use crate::formats::llvm::ir::FILE_DIRECTIVES;
use crate::inputs::members;
use crate::job::{Bypass, Command};
use crate::run::Task;
use crate::sys::process::Exit;
use crate::trace::CauseKind;

/// A back end takes roughly this many microseconds, and bytes of memory, for each byte of bitcode.
const TIME_PER_BYTE: u64 = 10;
const MEMORY_PER_BYTE: u64 = 40;

pub async fn link<'a>(run: &Run<'a>, command: &'a Command, bypass: Option<&Bypass>) -> Result<Exit> {
    let (build, task) = (run.build, &run.task);
    let sizes = task.job.inputs.iter().filter_map(|&file| task.path(file).metadata().ok());
    let bitcode: u64 = if task.job.generates_code { sizes.map(|found| found.len()).sum() } else { 0 };
    let expected = SHORT + Duration::from_micros(bitcode * TIME_PER_BYTE);
    run.story().last_memory = bitcode * MEMORY_PER_BYTE;
    let Some(cache) = &build.cache else { return run.plainly(command, expected).await };
    let bypass = bypass.cloned().or(build.is_lld_wrapped.then_some(Bypass::WrappedLinker));
    let words = bypass.map_or_else(|| stable_words(task, &command.args).ok_or(Bypass::HiddenInput), Err);
    let key = match words {
        Ok(words) => ActionKey::new(Kind::Link, &(build.toolchain.lld_identity(), words)),
        Err(reason) => {
            run.bypass(reason);
            return run.plainly(command, expected).await;
        }
    };
    let restored =
        |results: Vec<ActionResult>| results.into_iter().find(|result| cache.restore(result, task).is_some());
    let hit = restored(cache.local_list(&key)).map(|result| (Served::Hit, result)).or_else(|| {
        let result = restored(cache.shared_list(&key))?;
        cache.add_locally(&key, &result);
        Some((Served::SharedHit, result))
    });
    let mut time = hit.as_ref().map_or(expected, |(_, result)| result.time);
    let mut is_stored = hit.is_some();
    let mut exit = Exit::default();
    if let Some((served, _)) = hit {
        run.serve(served, time);
        run.build.leaders.offer(task.index);
    } else {
        let text = "this code was not linked before, by this lld with these options";
        // It is new because its inputs are.
        let of_input = task.after.iter().find_map(|&earlier| build.story(earlier).miss.clone());
        let cause = of_input.unwrap_or(Miss::new(CauseKind::FirstBuild, "", "")).cause;
        run.story().miss = Some(Miss { cause, text: text.into() });
        run.turn(expected).await;
        if !twins::link(run, cache).await? {
            let ran = run.one(run.job(Purpose::Own, command)).await?;
            (exit, time) = (run.adopt(&ran)?, ran.finished.time);
        }
    }
    if let Some(taken) = run.shortcuts_to_verify(cache, false) {
        let quick = run.made(None);
        exit = run.adopt(&run.one(run.job(Purpose::Verify, command)).await?)?;
        is_stored &=
            run.judge(cache, &taken, &quick, exit.status.success().then(|| run.made(None)).as_ref(), false)?;
    }
    if !exit.status.success() {
        run.bypass(Bypass::Failed);
    } else if !is_stored && assembly_reads_files(task) {
        run.story().is_unwatched = true;
        run.bypass(Bypass::EmbeddedFile);
    } else if !is_stored {
        match cache.add_result(task, time) {
            Ok(result) => result.into_iter().for_each(|result| cache.add_everywhere(&key, result)),
            Err(reason) => run.bypass(reason),
        }
    }
    Ok(exit)
}

/// The assembly in bitcode is assembled by the link, and what it includes is in no key.
fn assembly_reads_files(task: &Task) -> bool {
    let check = |part: &members::Member| {
        ensure!(!part.data.starts_with(bitcode::MAGIC) || !has_word(part.data, &FILE_DIRECTIVES));
        Ok(())
    };
    task.job.generates_code
        && task.job.inputs.iter().any(|&file| members::each(task.path(file), check).is_err())
}
