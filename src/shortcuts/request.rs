//! What a shortcut is asked to serve, and how that is done with no shortcut.

use std::sync::Arc;

use anyhow::Result;

use super::{Outcome, Output};
use crate::events::Purpose;
use crate::exec::{Attempt, CompileInvocation, CompileKey, Inspector, JobContext};
use crate::job::{Arg, Command};

#[derive(Clone)]
pub enum Request<'a> {
    Compile(CompileRequest<'a>),
    DeviceLink(JobContext<'a>, &'a Command),
}

/// A stage may change the last four fields for the stages after it.
#[derive(Clone)]
pub struct CompileRequest<'a> {
    pub clang: CompileInvocation<'a>,
    pub key: Arc<CompileKey>,
    pub flags: Vec<Arg>,
    pub action: Vec<Arg>,
    /// The first that says so ends the compile after its front end.
    pub inspectors: Vec<Inspector<'a>>,
    /// Whether the IR must be shown even if that takes a second front end.
    pub needs_ir: bool,
}

impl<'a> CompileRequest<'a> {
    pub fn new(clang: CompileInvocation<'a>, key: CompileKey) -> Self {
        let (flags, action) = (clang.flags(), clang.compile.action.clone());
        Self { clang, key: key.into(), flags, action, inspectors: Vec::new(), needs_ir: false }
    }
}

impl<'a> Request<'a> {
    pub fn context(&self) -> &JobContext<'a> {
        match self {
            Self::Compile(request) => &request.clang.context,
            Self::DeviceLink(context, _) => context,
        }
    }

    pub async fn run_plainly(self, purpose: Purpose) -> Result<Outcome> {
        let CompileRequest { clang, flags, action, inspectors, needs_ir, .. } = match self {
            Self::Compile(request) => request,
            Self::DeviceLink(context, command) => {
                let finished = context.run_device_link(purpose, command).await?;
                return Ok(Outcome::Done(Output::of_process(finished).into()));
            }
        };
        clang.context.acquire_slot().await;
        Ok(match clang.attempt(purpose, (&flags, &action), inspectors, needs_ir).await? {
            Attempt::Stopped(front_end) => Outcome::Stopped(front_end),
            Attempt::Finished { ran, dependencies, front_end } => {
                clang.context.adopt(&ran)?;
                let includes_files = front_end.as_ref().map(|front_end| front_end.summary.includes_files);
                let dependencies = dependencies.map(|dependencies| *dependencies);
                let output = Output::of_process(ran.finished);
                Outcome::Done(Output { dependencies, front_end, includes_files, ..output }.into())
            }
        })
    }
}
