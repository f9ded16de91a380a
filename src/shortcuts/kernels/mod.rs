//! Generates a GPU's code kernel by kernel: side by side, and only for the kernels that the cache lacks.
//!
//! The compile or the device link is stopped after its optimizer. Its module is cut into parts, each part is
//! generated on its own, and the functions are joined into the object that one process would have made.
//!
//! - Every option (`generator`), every construct of the IR (`portable`, `program`) and all that a part's
//!   object holds (`piece`) must be of a kind that is known not to cross from one function to another.
//! - A function's key covers all that its code depends on (`key`).
//! - This clang must have given its own bytes for a small source, with the same options (`trial`).
//! - A code generator that fails or prints anything is not believed. The job then runs plainly, so that its
//!   messages are clang's.

mod compile;
mod first_build;
mod frame;
mod generator;
mod history;
mod join;
mod key;
mod layout;
mod link;
mod part;
mod piece;
mod portable;
mod program;
mod split;
mod tables;
#[cfg(test)]
mod tests;
mod trial;
mod whole;

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::{Answer, Chain, Info, Outcome, Output, Request, Shortcut, Succeeded, Trust};
use crate::events::Event;
use crate::events::trace::{CauseKind, Phases};
use crate::exec::{JobContext, Session};
use crate::sys::threads::lock;
use history::Size;
use split::{Generated, NewPieces};
use whole::Whole;

const INFO: Info = Info {
    name: "code generation by kernel",
    declines_as: Some(CauseKind::NotByKernel),
    trust: Trust::Exact,
};
/// The trace names this many of a job's kernels.
const COSTLIEST: usize = 5;

struct Kernels {
    is_on: bool,
    /// With this set, every module is cut into parts of about this many bytes of IR, however small it is.
    part_size: Option<usize>,
    /// Each planned job's new pieces wait here until its output has been verified.
    unkept: Vec<Mutex<NewPieces>>,
}

/// A job whose files are in place.
enum Done {
    /// The output is that of the process that ran the optimizer.
    Generated(Box<Output>, Generated),
    /// The job ran plainly, or ended before it came to generate code.
    Unsplit(Outcome),
    NotOurs,
}

pub fn new(session: &Session) -> Result<Box<dyn Shortcut>> {
    Ok(Box::new(Kernels {
        is_on: session.env.switch("HIPDRV_KERNELS", true)?,
        part_size: session.env.parsed("HIPDRV_PART_SIZE", "a number of bytes", |&size| size > 0)?,
        unkept: session.plan.jobs.iter().map(|_| Mutex::default()).collect(),
    }))
}

impl Shortcut for Kernels {
    fn info(&self) -> &'static Info {
        &INFO
    }

    fn is_on(&self) -> bool {
        self.is_on
    }

    fn serve<'a>(&'a self, request: Request<'a>, next: Chain<'a>) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let context = request.context().clone();
            // A wrapper may add options that a `-cc1` line of ours would lack.
            let Some(cache) = context.session.cache.as_ref().filter(|_| !context.session.is_clang_wrapped)
            else {
                return Ok(Answer::Passed);
            };
            let done = match request {
                Request::Compile(request) => compile::serve(cache, request, next, self.part_size).await,
                Request::DeviceLink(_, command) => {
                    link::serve(cache, &context, command, self.part_size).await
                }
            };
            match done {
                Ok(Done::Generated(output, generated)) => {
                    Ok(self.account(&context, *output, generated).into())
                }
                Ok(Done::Unsplit(outcome)) => Ok(Answer::Served(outcome)),
                Ok(Done::NotOurs) => Ok(Answer::Passed),
                Err(error) => Answer::declined_if::<Whole>(error),
            }
        })
    }

    fn keep<'a: 'o, 'o>(&'a self, job: Succeeded<'a, 'o>) -> BoxFuture<'o, Result<()>> {
        let Succeeded { request, output, .. } = job;
        let context = request.context();
        if let Some(cache) = &context.session.cache {
            if output.made_by.contains(INFO.name) {
                let mut unkept = lock(&self.unkept[context.task.index]);
                cache.put_all(std::mem::take(&mut *unkept));
            } else {
                history::note_plain_run(cache, context, output);
            }
        }
        Box::pin(async { Ok(()) })
    }
}

impl Kernels {
    /// Adds what generating the code took to the output of the process before it, and tells of it.
    fn account(&self, context: &JobContext, mut output: Output, generated: Generated) -> Output {
        let Generated { whole, kernels, new_pieces, time, exit, .. } = generated;
        let cached = || kernels.iter().filter(|kernel| kernel.is_cached);
        match whole {
            Some(Whole::Small) => {
                context.session.cache.iter().for_each(|cache| history::note_size(cache, context, Size::Small))
            }
            Some(reason) => INFO.decline(context, &reason),
            None => {
                let count = cached().count();
                context.note(format!("kernels: {count} cached, {} generated", kernels.len() - count));
            }
        }
        let micros = |time: Duration| time.as_micros() as u64;
        let front_end = output.front_end.as_ref().map_or(Duration::ZERO, |front_end| front_end.time);
        let mut costliest: Vec<_> =
            kernels.iter().map(|kernel| (kernel.name.clone(), micros(kernel.time))).collect();
        costliest.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        costliest.truncate(COSTLIEST);
        context.log(Event::Phases(Phases {
            front_end: micros(front_end),
            optimizer: micros(output.process.map_or(front_end, |own| own.time).saturating_sub(front_end)),
            code_generation: micros(exit.cpu_time),
            kernels: costliest,
        }));

        output.made_by.insert(INFO.name.into());
        output.time += exit.cpu_time + cached().map(|kernel| kernel.time).sum::<Duration>();
        // The stages above judge a job's cost by its process.
        if let Some(process) = &mut output.process {
            process.time += time;
            process.exit.cpu_time += exit.cpu_time;
            process.exit.peak_memory = process.exit.peak_memory.max(exit.peak_memory);
        }
        *lock(&self.unkept[context.task.index]) = new_pieces;
        output
    }
}
