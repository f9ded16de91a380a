//! The ways to save work. Each takes a planned job and what is known, and answers with jobs, which it
//! adds to the graph. None starts a process itself.

mod account;
mod back_end;
mod clang;
mod compile;
mod headers;
mod jobs;
mod key;
mod link;
mod local;
mod manifest;
mod other_checkout;
mod remote;
mod twins;
mod unchanged_line;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::Result;

pub use account::Served;

use crate::cache::Cache;
use crate::deps::Files;
use crate::exec::cluster::Cluster;
use crate::exec::{Finished, InProcess, Local};
use crate::job::step::Step;
use crate::job::{Action, Command, Plan};
use crate::run::{Coroutine, Executor, Node, Task, say};
use crate::steps::{self, CannotEmbed};
use crate::sys::env::Env;
use crate::sys::process::Exit;
use crate::toolchain::Toolchain;
use crate::trace::Trace;
use account::Story;
use jobs::Run;

/// A step or a link of this length goes after any compile, and before none.
const SHORT: Duration = Duration::from_millis(30);

/// What all the jobs of one line share.
pub struct Build<'a> {
    plan: &'a Plan,
    toolchain: &'a Toolchain,
    env: &'a Env,
    /// What the jobs with no source of their own are traced under.
    subject: &'a Path,
    /// This program's path, if each job is to be shown as it starts.
    announces_as: Option<PathBuf>,
    explains: bool,
    trace: Option<Trace>,
    cache: Option<Cache>,
    pub cluster: Option<Cluster<'a>>,
    files: Files,
    /// Whether a script or a launcher stands in clang's place, and in lld's.
    is_clang_wrapped: bool,
    is_lld_wrapped: bool,
    stories: Vec<Mutex<Story>>,
    leaders: twins::Leaders,
    line: unchanged_line::Line,
}

impl<'a> Build<'a> {
    pub fn new(
        plan: &'a Plan,
        toolchain: &'a Toolchain,
        env: &'a Env,
        subject: &'a Path,
        announces_as: Option<PathBuf>,
    ) -> Result<Self> {
        let explains = env.switch("HIPDRV_EXPLAIN", false)?;
        let (cluster, trace, cache) = (Cluster::open(toolchain, env)?, Trace::open(env)?, Cache::open(env)?);
        if let (Err(why), true) = (&cache, explains) {
            say(format!("hipdrv: every job runs, with no cache: {why}\n"));
        }
        let (is_clang_wrapped, is_lld_wrapped) = key::wrappers(plan, toolchain);
        let mut build = Self {
            plan,
            toolchain,
            env,
            subject,
            announces_as,
            explains,
            trace,
            cache: cache.ok(),
            cluster,
            files: Files::new(),
            is_clang_wrapped,
            is_lld_wrapped,
            stories: plan.jobs.iter().map(|_| Mutex::default()).collect(),
            leaders: twins::Leaders::default(),
            line: unchanged_line::Line::new(plan.jobs.len()),
        };
        build.line.key = build.line_key();
        Ok(build)
    }

    pub fn finish(self) {
        self.explain();
        self.keep_line();
        self.cache.into_iter().for_each(Cache::finish);
    }
}

impl Executor for Build<'_> {
    fn start<'a>(&'a self, tasks: &'a [Task<'a>], index: usize, node: Node<'a>) -> Coroutine<'a> {
        let run = Run { build: self, tasks, task: tasks[index], node };
        Box::pin(async move {
            let started = SystemTime::now();
            let exit = match &run.task.job.action {
                Action::Compile(compile) => compile::compile(&run, compile).await?,
                Action::DeviceLink(command, bypass) => link::link(&run, command, bypass.as_ref()).await?,
                Action::HostLink(command) | Action::Tool(command) => run.plainly(command, SHORT).await?,
                Action::Step { step, fallback } => self::step(&run, step, fallback.as_ref()).await?,
            };
            if let Some(cache) =
                self.cache.as_ref().filter(|_| exit.status.success() && self.differs_from_line(&run.task))
            {
                run.report_difference(cache, &[verify::Shortcut::Cache], "code")?;
            }
            run.end(Finished::since(started, exit));
            Ok(exit)
        })
    }
}

async fn step<'a>(run: &Run<'a>, step: &'a Step, fallback: Option<&Command>) -> Result<Exit> {
    let paths = run.task.workspace.paths();
    let done = if step.is_heavy() {
        run.turn(SHORT).await;
        let finished = run.node.run(&Local, [InProcess(Box::new(|| steps::run(step, paths)))]).await;
        finished.map(|mut finished| run.story().own = finished.pop())
    } else {
        run.announce();
        steps::run(step, paths)
    };
    match (done, fallback) {
        (Err(error), Some(again)) if error.is::<CannotEmbed>() => {
            run.story().is_unwatched = true;
            let exit = run.plainly(again, SHORT).await?;
            if exit.status.success() {
                // The first compile has said it all.
                std::fs::remove_file(run.task.stderr())?;
            }
            Ok(exit)
        }
        (done, _) => done.map(|()| Exit::default()),
    }
}
