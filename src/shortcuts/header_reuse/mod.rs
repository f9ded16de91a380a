//! Header reuse: the directives that sources open with, their *preamble*, are precompiled once for all.
//!
//! Clang's precompiled headers (PCHs) forget some state. These invariants keep that out of the code:
//! - Our reading of a source only proposes a preamble. Clang's preprocessor confirms that it does what the
//!   source's own lines do (`confirm`), and shows that it leaves nothing open (`examine`).
//! - Templates are instantiated at the end of the source, as in a plain compile.
//! - A PCH is kept only if its preamble alone gives the same object with and without it (`precompile`).
//! - Each use is checked in its IR (`ir_checks`) and its messages (`pch`). A compile that fails a check, or
//!   fails by itself, must be run again plainly.

mod confirm;
mod examine;
mod ir_checks;
mod pch;
mod preamble;
mod preamble_file;
mod precompile;
mod reason;
mod replay;
mod select;
mod selector;
mod tree;
mod usage;

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::{Answer, Chain, CompileRequest, Info, Outcome, Request, Shortcut, Succeeded, Trust};
use crate::cache::{Cache, Key, Setback};
use crate::events::trace::CauseKind;
use crate::events::{Counter, Event};
use crate::exec::Session;
use pch::Pch;
use reason::Reason;
use selector::PchSelector;

const INFO: Info =
    Info { name: "header reuse", declines_as: Some(CauseKind::NoHeaderReuse), trust: Trust::Reordering };
/// A smaller cache would trim its precompiled headers as fast as it built them.
const LEAST_CACHE_SIZE: u64 = 64_000_000;
/// A source whose compile was discarded runs plainly this many times.
const PLAIN_RUNS: u8 = 16;

struct HeaderReuse {
    is_on: bool,
    /// Each planned job's discarded compile waits here, since it counts only if the plain one succeeds.
    discarded: Vec<OnceLock<(Key<Setback>, Setback)>>,
}

pub fn new(session: &Session) -> Result<Box<dyn Shortcut>> {
    let mut is_on = session.env.switch("HIPDRV_PCH", false)?;
    // A reproducible build wants its functions in one order.
    if is_on && session.env.get("SOURCE_DATE_EPOCH").is_some() {
        session.log.explain_command("no header reuse: SOURCE_DATE_EPOCH is set");
        is_on = false;
    }
    Ok(Box::new(HeaderReuse {
        is_on,
        discarded: session.plan.jobs.iter().map(|_| OnceLock::new()).collect(),
    }))
}

impl Shortcut for HeaderReuse {
    fn info(&self) -> &'static Info {
        &INFO
    }

    fn is_on(&self) -> bool {
        self.is_on
    }

    fn serve<'a>(&'a self, request: Request<'a>, next: Chain<'a>) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let (Some(cache), Request::Compile(request)) = (&request.context().session.cache, request) else {
                return Ok(Answer::Passed);
            };
            self.compile(cache, request, next)
                .await
                .map(Answer::Served)
                .or_else(Answer::declined_if::<Reason>)
        })
    }

    fn keep<'a: 'o, 'o>(&'a self, job: Succeeded<'a, 'o>) -> BoxFuture<'o, Result<()>> {
        let context = job.request.context();
        if let (Some(cache), Some((key, record))) =
            (&context.session.cache, self.discarded[context.task.index].get())
        {
            cache.put_locally(key, record);
        }
        Box::pin(async { Ok(()) })
    }
}

impl HeaderReuse {
    /// Fails with a [`Reason`] if the compile has to run without a PCH.
    async fn compile<'a>(
        &self,
        cache: &'a Cache,
        request: CompileRequest<'a>,
        next: Chain<'a>,
    ) -> Result<Outcome> {
        let clang = request.clang.clone();
        if clang.context.session.max_cache_size < LEAST_CACHE_SIZE {
            return Err(Reason::NoRoom.into());
        }
        let selector = PchSelector::new(&clang, cache, &request.key.compiler)?;
        clang.context.acquire_slot().await;
        let pch: Arc<Pch> = selector.select().await?.into();
        let key = Key::new(&(pch.examined.info.key, clang.context.job_id()));
        if let Some(reason) = cache.recent_setback(&key) {
            return Err(Reason::Lately(reason).into());
        }
        compile_with(pch, request, next).await.inspect_err(|error| {
            if let Some(reason) = error.downcast_ref::<Reason>() {
                let _ = self.discarded[clang.task.index].set((key, Setback::new(reason, PLAIN_RUNS)));
            }
        })
    }
}

async fn compile_with<'a>(
    pch: Arc<Pch>,
    mut request: CompileRequest<'a>,
    next: Chain<'a>,
) -> Result<Outcome> {
    let (clang, context) = (request.clang.clone(), request.clang.context.clone());
    let inspected = pch.clone();
    request.inspectors.push(Arc::new(move |front_end| inspected.inspect(front_end).is_err()));
    (request.flags, request.needs_ir) = (pch.flags.clone(), true);
    let mut output = match next.run(Request::Compile(request)).await? {
        Outcome::Done(output) => output,
        Outcome::Stopped(front_end) => {
            return Ok(pch.inspect(&front_end).map(|()| Outcome::Stopped(front_end))?);
        }
    };
    // Only a plain compile is sure to fail as clang does.
    let (Some(dependencies), Some(front_end)) = (&mut output.dependencies, &output.front_end) else {
        return Err(Reason::CompileFailed.into());
    };
    pch.inspect(front_end)?;
    pch.check_dependencies(dependencies)?;
    pch.strip_pch_paths(dependencies, &clang.depfile(), &context.task.stderr())?;
    context.note(pch.describe(front_end.time));
    output.time += pch.saved();
    output.fingerprint = Some(pch.fingerprint().clone());
    output.made_by.insert(INFO.name.into());
    context.log(Event::Counted(Counter::HeadersReused));
    Ok(Outcome::Done(output))
}

#[cfg(test)]
mod tests {
    use super::examine::{Examination, PreambleInfo};
    use crate::cache::assert_pinned;
    use crate::deps::DepFingerprint;

    #[test]
    fn records_keep_their_bytes() {
        assert_pinned(&Examination {
            fingerprint: DepFingerprint::sample(),
            outcome: Ok(PreambleInfo::default()),
        });
        assert_pinned(&super::precompile::Proof(Ok(Default::default())));
        assert_pinned(&super::confirm::Confirmation { is_same: true });
        let mut stats = super::usage::UsageStats::default();
        stats.add(1, &super::usage::Usage { id: 2, headers_hash: 3, size: 4, is_minor: false });
        assert_pinned(&stats);
    }
}
