//! Skips a back end whose IR was compiled before. An edit to a common header, or to the other side's code,
//! leaves most IR as it was, and so its object.
//!
//! - The IR must be the very same text, and the options the same but for their macros.
//! - IR shows neither diagnostic pragmas nor where messages point, so those must be as they were (`context`).

mod context;

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bstr::BString;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{
    Answer, Chain, CompileRequest, Info, MadeBy, Outcome, Output, Request, Shortcut, Succeeded, Trust,
};
use crate::cache::{Cache, Key, Record};
use crate::deps::DepFingerprint;
use crate::diagnostics::BackEndMessages;
use crate::events::Served;
use crate::exec::{ActionResult, CompileInvocation, FrontEnd, Session, outputs, outputs_hold};
use crate::job::{Bypass, Side};
use crate::sys::disk::entry::Digest;
use crate::sys::disk::read_start;
use crate::sys::process::Finished;

const INFO: Info = Info { name: "a known back end", declines_as: None, trust: Trust::Exact };
/// The run of the preprocessor that ends a skip takes about this long.
const PREPROCESS_TIME: Duration = Duration::from_millis(300);
/// Where showing the IR takes a second front end, a compile must take this many times the least back end.
const WORTH_A_SECOND_FRONT_END: u32 = 10;

/// A back end's result, with all but the IR's text that it depends on.
#[derive(Serialize, Deserialize)]
struct CodegenEntry {
    result: ActionResult,
    messages: BackEndMessages,
    made_by: MadeBy,
    /// This is set if the output holds the places of `asm` statements.
    srcloc_hash: Option<Digest>,
    /// This is set if the output may hold the current folder.
    folder: Option<BString>,
    context: Digest,
}

impl Record for CodegenEntry {
    const NAME: &'static str = "back-end";
    const VERSION: u32 = 2;
    const IS_SHARED: bool = true;
    /// They differ in their pragmas, or in their messages.
    const MAX_ENTRIES: usize = 4;

    fn contents(&self) -> Vec<Digest> {
        self.result.contents()
    }
}

struct KnownBackEnd {
    /// A back end is kept only if it took this much CPU time.
    least_time: Duration,
}

pub fn new(session: &Session) -> Result<Box<dyn Shortcut>> {
    let asked = session.env.parsed("HIPDRV_BACK_END_MS", "a whole number", |_| true)?;
    let least_time = asked.map_or(PREPROCESS_TIME, Duration::from_millis);
    Ok(Box::new(KnownBackEnd { least_time }))
}

impl Shortcut for KnownBackEnd {
    fn info(&self) -> &'static Info {
        &INFO
    }

    fn serve<'a>(&'a self, request: Request<'a>, next: Chain<'a>) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let (Some(cache), Request::Compile(request)) = (&request.context().session.cache, &request)
            else {
                return Ok(Answer::Passed);
            };
            let (mut watched, own) = (request.clone(), request.clone());
            watched.needs_ir |=
                request.clang.context.estimate().time >= self.least_time * WORTH_A_SECOND_FRONT_END;
            watched
                .inspectors
                .push(Arc::new(move |front_end| entries(cache, &own, front_end, next).next().is_some()));
            let front_end = match next.run(Request::Compile(watched)).await? {
                Outcome::Stopped(front_end) if !request.inspectors.iter().any(|stops| stops(&front_end)) => {
                    front_end
                }
                outcome => return Ok(Answer::Served(outcome)),
            };
            Ok(skip(cache, request, front_end, next).await?.map_or(Answer::Passed, Answer::from))
        })
    }

    fn keep<'a: 'o, 'o>(&'a self, job: Succeeded<'a, 'o>) -> BoxFuture<'o, Result<()>> {
        let Succeeded { request, output, .. } = job;
        Box::pin(async move {
            if let (Some(cache), Request::Compile(request)) = (&request.context().session.cache, &request)
                && let (Some(front_end), Some(process)) = (&output.front_end, &output.process)
                && !matches!(
                    output.bypass,
                    Some(Bypass::EditedMeanwhile(_) | Bypass::PrintsOutput | Bypass::SideOutput(_))
                )
                && back_end_time(front_end, process) >= self.least_time
                && let Some(key) = key(request, front_end)
                && let Some(entry) = learn(cache, &request.clang, output, front_end).await?
            {
                cache.put(key, entry);
            }
            Ok(())
        })
    }
}

/// Returns `None` where the back end depends on more than can be seen.
fn key(request: &CompileRequest, front_end: &FrontEnd) -> Option<Key<CodegenEntry>> {
    let (clang, ir) = (&request.clang, &front_end.summary);
    let words = clang.portable_words(&clang.policy.flags_without_macros).filter(|_| !ir.includes_files)?;
    Some(Key::new(&(&request.key.compiler, words, ir.text_hash)))
}

fn current_folder(clang: &CompileInvocation) -> BString {
    clang.policy.location.current_folder.as_os_str().as_encoded_bytes().into()
}

/// Lists the entries that serve if their context is as it was, each with all that the compile would print.
fn entries(
    cache: &Cache,
    request: &CompileRequest,
    front_end: &FrontEnd,
    chain: Chain,
) -> impl Iterator<Item = (CodegenEntry, Vec<u8>)> {
    let clang = &request.clang;
    let side = match &clang.task.job.side {
        Side::Device(gpu) => Some(&*gpu.processor),
        Side::Host => clang.policy.is_hip.then_some("host"),
    };
    let stored = key(request, front_end).into_iter().flat_map(|key| cache.candidates(&key));
    stored.filter_map(move |(entry, _)| {
        let serves = entry.srcloc_hash.is_none_or(|hash| hash == front_end.summary.srcloc_hash)
            && entry.folder.as_ref().is_none_or(|folder| *folder == current_folder(clang))
            && chain.first_barred(&entry.made_by, clang.context.session).is_none();
        let messages = entry.messages.after(&front_end.messages, side).filter(|_| serves)?;
        Some((entry, messages))
    })
}

/// Puts a stored result in place of the compile that was ended. Returns `None` if that has to run after all.
async fn skip(
    cache: &Cache,
    request: &CompileRequest<'_>,
    front_end: Arc<FrontEnd>,
    chain: Chain<'_>,
) -> Result<Option<Output>> {
    let (clang, context) = (&request.clang, &request.clang.context);
    // What is left is short, so longer jobs go first and this one fills a gap at the end.
    context.node.acquire_slot(PREPROCESS_TIME).await;
    // The ended compile never wrote its depfile.
    let Some(unit) = clang.preprocess(clang.lists_system_headers(), Vec::new()).await? else {
        return Ok(None);
    };
    let Ok(read) = DepFingerprint::of_files(&unit.dependencies, None, &context.session.files) else {
        return Ok(None);
    };
    let text = unit.open()?;
    let found = entries(cache, request, &front_end, chain).find(|(entry, _)| {
        context::hash(&read, &entry.messages, &text) == Some(entry.context)
            && entry.result.restore(cache, &clang.task).is_some()
    });
    let Some((entry, messages)) = found else { return Ok(None) };
    fs::write(clang.task.stderr(), messages)?;
    clang.adopt_depfile(&unit.depfile)?;
    context.note("its IR is as before, so the back end was skipped");
    Ok(Some(Output {
        dependencies: Some(unit.dependencies),
        front_end: Some(front_end),
        ..Output::spared(&INFO, Served::StoppedEarly, entry.result.time, entry.made_by)
    }))
}

/// Estimates the CPU time. On a crowded machine, most of the time that passed was spent waiting for a core.
fn back_end_time(front_end: &FrontEnd, process: &Finished) -> Duration {
    let share_on_core = process.exit.cpu_time.div_duration_f64(process.time).min(1.0);
    process.time.saturating_sub(front_end.time).mul_f64(share_on_core)
}

/// Returns `None` if the back end that has just run could not be skipped exactly.
async fn learn(
    cache: &Cache,
    clang: &CompileInvocation<'_>,
    output: &Output,
    front_end: &FrontEnd,
) -> Result<Option<CodegenEntry>> {
    let (task, files) = (&clang.task, &clang.context.session.files);
    let Some(dependencies) = &output.dependencies else { return Ok(None) };
    let Ok(read) = DepFingerprint::of_files(dependencies, output.fingerprint.as_ref(), files) else {
        return Ok(None);
    };
    let Some(messages) = BackEndMessages::of(&fs::read(task.stderr())?, &front_end.messages) else {
        return Ok(None);
    };
    // The clones of a function are numbered by the order of its uses.
    if !front_end.shows_use_lists && outputs_hold(task, b".specialized.") {
        return Ok(None);
    }
    let context = if !read.steers_back_end && messages.files().is_empty() {
        context::hash(&read, &messages, b"")
    } else if clang.policy.preprocessed_is_complete
        && let Some(unit) = clang.preprocess(true, Vec::new()).await?
        && read.is_untouched()
    {
        context::hash(&read, &messages, &unit.open()?)
    } else {
        None
    };
    let is_elf = outputs(task).next().is_some_and(|path| read_start(path, 4) == object::elf::ELFMAG);
    let folder = Some(current_folder(clang))
        .filter(|folder| dependencies.cc1.records_folder() || outputs_hold(task, folder));
    Ok(context.zip(ActionResult::store(cache, task, output.time)).map(|(context, result)| CodegenEntry {
        result: ActionResult { messages: None, ..result },
        messages,
        made_by: output.made_by.clone(),
        srcloc_hash: (!is_elf).then_some(front_end.summary.srcloc_hash),
        folder,
        context,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&CodegenEntry {
            result: ActionResult::sample(),
            messages: BackEndMessages::default(),
            made_by: ["a".to_owned()].into(),
            srcloc_hash: Some([3; 32]),
            folder: Some("/w".into()),
            context: [4; 32],
        });
    }
}
