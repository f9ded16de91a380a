//! Takes each planned job through the shortcuts, verifies what they made, and has them keep it.

mod dependencies;
mod verify;

use std::ffi::OsString;
use std::io::Write;
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::Result;

use crate::cache::{Area, EntryName, Store};
use crate::diagnostics::without_colour;
use crate::events::{Event, Purpose, Served};
use crate::exec::{CompileInvocation, InProcess, JobContext, Local, Session};
use crate::job::step::Step;
use crate::job::{Action, Bypass, Command, Compile, JobKind};
use crate::run::{Coroutine, Executor, Node, Task};
use crate::shortcuts::{self, Chain, CommandOutput, CompileRequest, Output, Request, Shortcut, Succeeded};
use crate::steps::{self, CannotEmbed};
use crate::sys::disk::{Destination, has_text, replace_unsupervised, rewrite_lines};
use crate::sys::process::{Exit, Finished};
use verify::Verifier;

/// Lists the shortcuts by stage, in the order in which they are tried.
fn all_shortcuts(session: &Session) -> Result<Vec<Box<dyn Shortcut>>> {
    Ok(vec![
        // The whole command.
        shortcuts::unchanged_command::new(session),
        // A whole job.
        shortcuts::cached_result::new(session),
        shortcuts::cluster::new(),
        shortcuts::twins::new(session),
        // The front end.
        shortcuts::header_reuse::new(session)?,
        // The back end.
        shortcuts::known_back_end::new(session)?,
        // Code generation.
        shortcuts::kernels::new(session)?,
    ])
}

pub struct Pipeline<'a> {
    pub session: Session<'a>,
    shortcuts: Vec<Box<dyn Shortcut>>,
    verifier: Verifier,
    /// What a shortcut would have delivered for the whole command, if that is being verified.
    expected: OnceLock<CommandOutput>,
}

impl<'a> Pipeline<'a> {
    pub fn new(session: Session<'a>) -> Result<Self> {
        let (shortcuts, verifier) = (all_shortcuts(&session)?, Verifier::new(session.env)?);
        Ok(Self { session, shortcuts, verifier, expected: OnceLock::new() })
    }

    fn chain(&self) -> Chain<'_> {
        Chain::new(&self.shortcuts)
    }

    /// Returns whether a shortcut has put all the command's outputs in place, so that no job need start.
    pub fn serve_command(&self) -> bool {
        let session = &self.session;
        // A trace needs each job.
        if session.log.is_tracing() {
            return false;
        }
        let Some(output) = self.shortcuts.iter().find_map(|one| one.serve_command(session, self.chain()))
        else {
            return false;
        };
        if self.verifier.draw() {
            let _ = self.expected.set(output);
            return false;
        }
        if deliver(session, &output).is_none() {
            return false;
        }
        let whole = Finished::since(SystemTime::now(), Exit::default());
        for (index, &time) in output.times.iter().enumerate() {
            session.log.record(index, &[], Event::Ended { served: Served::Hit, time, whole });
        }
        true
    }

    pub fn finish(self) {
        self.shortcuts.iter().for_each(|shortcut| shortcut.finish(&self.session));
        self.session.finish();
    }

    async fn compile<'j>(&'j self, context: &JobContext<'j>, compile: &'j Compile) -> Result<Output> {
        let session = context.session;
        let has_help = session.cache.is_some() || session.cluster.is_some();
        if let Some(clang) = CompileInvocation::of(context, context.task).filter(|_| has_help)
            && let Some(key) = clang.key().await?
        {
            let output = self.serve(Request::Compile(CompileRequest::new(clang, key))).await?;
            let messages = context.task.stderr();
            if !compile.colour && has_text(&messages) {
                rewrite_lines(&messages, |line, out| out.write_all(&without_colour(line)))?;
            }
            return Ok(output);
        }
        let reason = compile.cache_policy.clone().err().unwrap_or(Bypass::HiddenInput(OsString::new()));
        bypass(context, &compile.command(), reason).await
    }

    async fn serve<'j>(&'j self, request: Request<'j>) -> Result<Output> {
        let context = request.context();
        let output = self.chain().run(request.clone()).await?.into_output()?;
        let mut output = self.verifier.verify(&request, output, self.chain()).await?;
        if let Some(front_end) = output.front_end.as_ref().filter(|_| self.chain().is_exact(&output.made_by))
        {
            context.log(Event::Parsed(front_end.time));
        }
        if context.session.cache.is_none() {
            return Ok(output);
        }
        if !output.served.is_hit() {
            output.bypass = dependencies::complete(&request, &mut output).await?;
        }
        if let Some(reason) = &output.bypass {
            context.log(Event::Bypassed(reason.clone()));
        }
        for shortcut in self.shortcuts.iter().filter(|_| output.exit.status.success()) {
            shortcut
                .keep(Succeeded { request: request.clone(), output: &output, chain: self.chain() })
                .await?;
        }
        Ok(output)
    }

    async fn perform<'j>(&'j self, context: &JobContext<'j>) -> Result<Output> {
        let session = context.session;
        let output = match &context.task.job.action {
            Action::Compile(compile) => self.compile(context, compile).await?,
            Action::DeviceLink(command, Some(reason)) => bypass(context, command, reason.clone()).await?,
            Action::DeviceLink(command, None) if session.is_lld_wrapped || session.cache.is_none() => {
                bypass(context, command, Bypass::WrappedLinker).await?
            }
            Action::DeviceLink(command, None) => {
                self.serve(Request::DeviceLink(context.clone(), command)).await?
            }
            Action::HostLink(command) | Action::Tool(command) => {
                Output::of_process(context.run_plainly(Purpose::OWN, command).await?)
            }
            Action::Step { step, fallback } => match (run_step(context, step).await, fallback) {
                (Err(error), Some(command)) if error.is::<CannotEmbed>() => {
                    return compile_again(context, command).await;
                }
                (done, _) => done.map(|()| Output::default())?,
            },
        };
        if output.exit.status.success() {
            if let Some(expected) = self.expected.get() {
                self.verifier.verify_command(context, expected)?;
            }
            self.shortcuts.iter().for_each(|shortcut| shortcut.job_ended(context));
        }
        Ok(output)
    }
}

impl Executor for Pipeline<'_> {
    fn start<'a>(&'a self, tasks: &'a [Task<'a>], index: usize, node: Node<'a>) -> Coroutine<'a> {
        let context = JobContext::new(&self.session, tasks, index, node);
        Box::pin(async move {
            let started = SystemTime::now();
            let mut output = self.perform(&context).await?;
            if context.may_fit_alone(&output.exit) {
                context.run_alone();
                output = self.perform(&context).await?;
            }
            let Output { exit, served, time, process, .. } = output;
            if let Some(process) = process.filter(Finished::succeeded) {
                context.remember_peak(process.exit.peak_memory);
            }
            context.log(Event::Ended { served, time, whole: Finished::since(started, exit) });
            Ok(exit)
        })
    }
}

fn deliver(session: &Session, output: &CommandOutput) -> Option<()> {
    let store = &session.cache.as_ref()?.local;
    for stored in &output.files {
        let Destination::File(path) = session.plan.files.get(stored.file)?.destination()? else {
            return None;
        };
        let name = EntryName::of_content(Area::Entries, stored.content);
        replace_unsupervised(&path, stored.mode, |file| store.copy_content(&name, file))?;
    }
    Some(())
}

/// Runs a job that no shortcut can help. The reason is told only if there is a cache to miss.
async fn bypass(context: &JobContext<'_>, command: &Command, reason: Bypass) -> Result<Output> {
    if context.session.cache.is_some() {
        context.log(Event::Bypassed(reason));
    }
    Ok(Output::of_process(match context.task.job.kind() {
        JobKind::DeviceLink => context.run_device_link(Purpose::OWN, command).await?,
        _ => context.run_plainly(Purpose::OWN, command).await?,
    }))
}

async fn run_step<'a>(context: &JobContext<'a>, step: &'a Step) -> Result<()> {
    let paths = context.task.workspace.paths();
    if !step.is_heavy() {
        context.announce();
        return steps::run(step, paths);
    }
    context.acquire_slot().await;
    let finished =
        context.node.run(&Local, [InProcess(Box::new(|| steps::run(step, paths)))]).await?.remove(0);
    context.log(Event::Ran(Purpose::OWN, finished));
    Ok(())
}

/// Compiles the host with the real fat binary, where a step could not put that into its object.
async fn compile_again(context: &JobContext<'_>, command: &Command) -> Result<Output> {
    let finished = context.run_plainly(Purpose::OWN, command).await?;
    if finished.succeeded() {
        // The first compile has said it all.
        std::fs::remove_file(context.task.stderr())?;
    }
    Ok(Output::of_process(finished))
}
