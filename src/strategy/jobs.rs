//! Adds jobs to the graph, on behalf of one planned job.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Build;
use crate::exec::{Finished, Local, Process};
use crate::job::{Command, JobKind};
use crate::run::{Node, Task, say};
use crate::sys::process::{Exit, Launch};
use crate::text::command_line;

/// Larger steps and huge pages for glibc's allocator, which save clang about a tenth of its time.
const ALLOCATOR: &str = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864:\
    glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824";

/// Why a job is in the graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It is the planned job.
    Own,
    /// It was, and another took its place.
    Discarded,
    AskWrapper,
    Preprocess,
    FrontEnd,
    Precompile,
    Prove,
    ConfirmTwins,
    Verify,
}

impl Purpose {
    pub fn name(self) -> Option<&'static str> {
        Some(match self {
            Self::Own => return None,
            Self::Discarded => "discarded",
            Self::AskWrapper => "ask-wrapper",
            Self::Preprocess => "preprocess",
            Self::FrontEnd => "front-end",
            Self::Precompile => "precompile",
            Self::Prove => "prove",
            Self::ConfirmTwins => "confirm-twins",
            Self::Verify => "verify",
        })
    }
}

/// One planned job while it runs.
#[derive(Clone)]
pub struct Run<'a> {
    pub build: &'a Build<'a>,
    pub tasks: &'a [Task<'a>],
    pub task: Task<'a>,
    pub node: Node<'a>,
}

pub struct Job<'a> {
    purpose: Purpose,
    pub process: Process<'a>,
}

/// A job that has ended.
pub struct Ran {
    pub finished: Finished,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.finished.succeeded()
    }

    pub fn said(&self) -> Vec<u8> {
        fs::read(&self.stderr).unwrap_or_default()
    }
}

impl<'a> Run<'a> {
    /// A temporary file that nothing else has.
    pub fn new_file(&self, extension: &str) -> PathBuf {
        let mut story = self.story();
        story.files += 1;
        self.task.private_file(&format!("{}.{extension}", story.files))
    }

    pub fn job(&self, purpose: Purpose, command: &Command) -> Job<'a> {
        let paths = self.task.workspace.paths();
        let generates_code = self.task.job.kind() == JobKind::Compile || self.task.job.generates_code;
        let is_tuned = generates_code && self.build.env.get("GLIBC_TUNABLES").is_none();
        let launch = Launch {
            program: command.program.clone(),
            args: command.args.iter().map(|arg| arg.resolve(paths)).collect(),
            variables: is_tuned.then(|| ("GLIBC_TUNABLES", OsString::from(ALLOCATOR))).into_iter().collect(),
            stdin: command.stdin.map(|file| paths[file.0].clone()),
            stdout: self.new_file("stdout"),
            stderr: self.new_file("stderr"),
        };
        let memory =
            if matches!(purpose, Purpose::Own | Purpose::Verify) { self.story().last_memory } else { 0 };
        Job { purpose, process: Process { launch, watch: None, memory } }
    }

    /// Runs `jobs`, side by side where there are slots.
    pub async fn all<const N: usize>(&self, jobs: [Job<'a>; N]) -> Result<[Ran; N]> {
        let streams = jobs
            .each_ref()
            .map(|job| (job.purpose, job.process.launch.stdout.clone(), job.process.launch.stderr.clone()));
        // So that any edit from now on is seen to be later than our start.
        self.build.files.clock.wait_for_tick();
        let finished = self.node.run(&Local, jobs.map(|job| job.process)).await?;
        let ran = streams.into_iter().zip(finished).map(|((purpose, stdout, stderr), finished)| {
            self.ran(purpose, finished);
            Ran { finished, stdout, stderr }
        });
        ran.collect::<Vec<Ran>>().try_into().map_err(|_| anyhow!("internal error: a job was lost"))
    }

    pub async fn one(&self, job: Job<'a>) -> Result<Ran> {
        self.all([job]).await.map(|[ran]| ran)
    }

    /// Makes what `ran` printed the planned job's own.
    pub fn adopt(&self, ran: &Ran) -> Result<Exit> {
        fs::rename(&ran.stdout, self.task.stdout())?;
        fs::rename(&ran.stderr, self.task.stderr())?;
        Ok(ran.finished.exit)
    }

    pub async fn turn(&self, expected: Duration) {
        self.story().expected = expected;
        self.node.acquire_slot(expected).await;
        self.announce();
    }

    pub async fn plainly(&self, command: &Command, expected: Duration) -> Result<Exit> {
        self.turn(expected).await;
        self.adopt(&self.one(self.job(Purpose::Own, command)).await?)
    }

    pub fn announce(&self) {
        if let Some(hipdrv) = &self.build.announces_as {
            // CMake takes the first line that names an `ld` for the host link, unless it sets a variable.
            let command = command_line(self.task.job.command(hipdrv).words(self.task.workspace.paths()));
            say([format!("HIPDRV_JOB={}", self.task.job.side).as_bytes(), &command, b"\n"].concat());
        }
    }
}
