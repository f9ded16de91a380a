//! Serves a compile or a device link with the result of an earlier one that had the same inputs.

mod last_run;
mod link;
mod manifest;
mod other_checkout;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::{Answer, Chain, Info, MadeBy, Output, Request, Shortcut, Succeeded, Trust};
use crate::cache::Tier;
use crate::events::{Event, Served};
use crate::exec::ActionResult;

const INFO: Info = Info { name: "a cached result", declines_as: None, trust: Trust::Stored };

struct CachedResult;

pub fn new() -> Box<dyn Shortcut> {
    Box::new(CachedResult)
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
                Request::Compile(request) => match manifest::look_up(cache, request, next) {
                    Ok(output) => return Ok(output.into()),
                    Err(miss) => Event::Missed(last_run::recall(cache, request, miss)),
                },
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
        if let Some(cache) = request.context().session.cache.as_ref().filter(|_| !output.served.is_hit()) {
            match &request {
                Request::Compile(request) => {
                    last_run::keep(cache, request, output);
                    manifest::keep(cache, request, output, chain);
                }
                Request::DeviceLink(context, command) => _ = link::keep(cache, context, command, output),
            }
        }
        Box::pin(async { Ok(()) })
    }
}
