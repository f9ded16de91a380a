//! Serves a compile or a device link with the result of an earlier one that had the same inputs.

mod by_text;
mod last_run;
mod link;
mod manifest;
mod other_checkout;

use std::sync::OnceLock;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::{Answer, Chain, Info, MadeBy, Output, Request, Shortcut, Succeeded, Trust};
use crate::cache::Tier;
use crate::events::{Event, Served};
use crate::exec::{ActionResult, Session};
use crate::sys::disk::entry::Digest;
use by_text::Lookup;

const INFO: Info = Info { name: "a cached result", declines_as: None, trust: Trust::Stored };

struct CachedResult {
    /// What the preprocessor showed of each planned job before it ran, if it was asked.
    units: Vec<OnceLock<Digest>>,
}

pub fn new(session: &Session) -> Box<dyn Shortcut> {
    Box::new(CachedResult { units: session.plan.jobs.iter().map(|_| OnceLock::new()).collect() })
}

fn hit(tier: Tier, result: &ActionResult, made_by: MadeBy) -> Output {
    let served = if tier == Tier::Local { Served::Hit } else { Served::SharedHit };
    Output::spared(&INFO, served, result.time, made_by)
}

impl Shortcut for CachedResult {
    fn info(&self) -> &'static Info {
        &INFO
    }

    fn serve<'a>(&'a self, request: Request<'a>, next: Chain<'a>) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let context = request.context();
            let Some(cache) = &context.session.cache else { return Ok(Answer::Passed) };
            let missed = match &request {
                Request::Compile(request) => {
                    let mut miss = match manifest::look_up(cache, request, next) {
                        Ok(output) => return Ok(output.into()),
                        Err(miss) => last_run::recall(cache, request, miss),
                    };
                    match by_text::look_up(cache, request, next).await? {
                        Lookup::Hit(output) => return Ok((*output).into()),
                        Lookup::Missed { unit, miss: own } => {
                            let _ = self.units[context.task.index].set(unit);
                            miss = own.unwrap_or(miss);
                        }
                        Lookup::NotTried => {}
                    }
                    Event::Missed(miss)
                }
                Request::DeviceLink(_, command) => match link::look_up(cache, context, command, next) {
                    Some(output) => return Ok(output.into()),
                    None => Event::MissedLink,
                },
            };
            context.log(missed);
            Ok(Answer::Passed)
        })
    }

    fn keep<'a: 'o, 'o>(&'a self, job: Succeeded<'a, 'o>) -> BoxFuture<'o, Result<()>> {
        let Succeeded { request, output, chain } = job;
        Box::pin(async move {
            let context = request.context();
            let Some(cache) = context.session.cache.as_ref().filter(|_| !output.served.is_hit()) else {
                return Ok(());
            };
            match &request {
                Request::Compile(request) => {
                    let before = self.units[context.task.index].get().copied();
                    let is_kept = manifest::keep(cache, request, output, chain).is_some()
                        || chain.is_exact(&output.made_by)
                            && by_text::keep(cache, request, output, before).await?;
                    last_run::keep(cache, request, output, is_kept);
                }
                Request::DeviceLink(context, command) => _ = link::keep(cache, context, command, output),
            }
            Ok(())
        })
    }
}
