//! One planned job while it runs. Through its context it adds any number of processes to the graph.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bstr::ByteSlice;

use super::{Local, Process, Session};
use crate::events::{Event, Purpose};
use crate::job::{Command, JobKind, Side};
use crate::run::{self, Node, Task};
use crate::sys::disk::read_start;
use crate::sys::process::{Exit, Finished, Launch};
use crate::sys::streams::eprint;
use crate::sys::threads::lock;
use crate::text::command_line;

/// Larger steps and huge pages for glibc's allocator, which spare clang page faults.
const ALLOCATOR: &str = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864:\
    glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824";
/// A step or a link of this length goes after any compile, and before none.
const SHORT: Duration = Duration::from_millis(30);
/// A back end takes roughly this many microseconds, and bytes of memory, for each byte of bitcode.
const TIME_PER_BYTE: u64 = 10;
const MEMORY_PER_BYTE: u64 = 40;

/// What a job is expected to take. The longest starts first, and one whose memory does not fit waits.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Estimate {
    pub time: Duration,
    pub memory: u64,
}

#[derive(Clone)]
pub struct JobContext<'a> {
    pub session: &'a Session<'a>,
    pub tasks: &'a [Task<'a>],
    pub task: Task<'a>,
    pub node: Node<'a>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    files_made: AtomicUsize,
    estimate: Mutex<Option<Estimate>>,
    has_had_slot: AtomicBool,
    runs_alone: AtomicBool,
}

/// A process that has ended.
pub struct ProcessOutput {
    pub finished: Finished,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
}

impl ProcessOutput {
    pub fn succeeded(&self) -> bool {
        self.finished.succeeded()
    }

    pub fn messages(&self) -> Vec<u8> {
        fs::read(&self.stderr).unwrap_or_default()
    }
}

impl Estimate {
    /// With no earlier run to go by, a GPU's compile outlasts the host's, and a large input a small one.
    fn guess(task: &Task) -> Self {
        let (job, size) = (task.job, |path: &std::path::Path| path.metadata().map_or(0, |found| found.len()));
        if job.kind() == JobKind::Compile {
            let size = job.source.as_deref().map_or(0, size);
            let time = if job.side == Side::Host { 1_200_000 + 20 * size } else { 1_500_000 + 30 * size };
            return Self { time: Duration::from_micros(time), memory: 0 };
        }
        let inputs = job.inputs.iter().filter(|_| job.generates_code);
        let bitcode: u64 = inputs.map(|&file| size(task.path(file))).sum();
        Self {
            time: SHORT + Duration::from_micros(bitcode * TIME_PER_BYTE),
            memory: bitcode * MEMORY_PER_BYTE,
        }
    }
}

impl<'a> JobContext<'a> {
    pub fn new(session: &'a Session<'a>, tasks: &'a [Task<'a>], index: usize, node: Node<'a>) -> Self {
        Self { session, tasks, task: tasks[index], node, state: Arc::default() }
    }

    pub fn log(&self, event: Event) {
        self.session.log.record(self.task.index, self.task.after, event);
    }

    pub fn note(&self, text: impl ToString) {
        self.log(Event::Note(text.to_string()));
    }

    /// Tells this job from all others on this machine, and stays the same from one build to the next.
    pub fn job_id(&self) -> (OsString, String, JobKind) {
        let (job, session) = (self.task.job, self.session);
        let subject = job.source.as_deref().unwrap_or(session.log.subject);
        let subject = session.env.current_folder().unwrap_or_default().join(subject);
        (subject.into(), job.side.to_string(), job.kind())
    }

    /// Names a temporary file that nothing else has.
    pub fn new_file(&self, extension: &str) -> PathBuf {
        let number = self.state.files_made.fetch_add(1, Ordering::Relaxed);
        self.task.private_file(&format!("{number}.{extension}"))
    }

    pub fn estimate(&self) -> Estimate {
        let mut estimate = lock(&self.state.estimate);
        *estimate.get_or_insert_with(|| {
            let guess = Estimate::guess(&self.task);
            Estimate { memory: guess.memory.max(self.remembered_peak()), ..guess }
        })
    }

    pub fn set_estimate(&self, estimate: Estimate) {
        *lock(&self.state.estimate) = Some(estimate);
    }

    /// Waits behind all longer jobs. Call it before heavy work; only the first call waits.
    pub async fn acquire_slot(&self) {
        if self.state.has_had_slot.swap(true, Ordering::Relaxed) {
            return;
        }
        self.log(Event::Queued);
        self.node.acquire_slot(self.estimate().time).await;
        self.announce();
    }

    /// Whether the job was killed, as for lack of memory, while it left room for others.
    pub fn may_fit_alone(&self, exit: &Exit) -> bool {
        // A script in the tool's place, and clang for a process of its own, only report the signal.
        let is_reported =
            || read_start(&self.task.stderr(), 1 << 20).contains_str("unable to execute command: Killed");
        let was_killed = exit.status.signal() == Some(libc::SIGKILL)
            || exit.status.code() == Some(128 + libc::SIGKILL)
            || !exit.status.success() && is_reported();
        was_killed && run::total_memory().is_none_or(|total| exit.peak_memory < total / 10 * 9)
    }

    /// From now on, each of the job's processes waits for all others of this command, and for all large ones.
    pub fn run_alone(&self) {
        self.log(Event::Killed);
        self.state.runs_alone.store(true, Ordering::Relaxed);
    }

    /// Shows the job's command, under `-v`.
    pub fn announce(&self) {
        if let Some(hipdrv) = &self.session.announces_as {
            // CMake takes the first line that names an `ld` for the host link, unless it sets a variable.
            let command = command_line(self.task.job.command(hipdrv).words(self.task.workspace.paths()));
            eprint([format!("HIPDRV_JOB={}", self.task.job.side).as_bytes(), &command, b"\n"].concat());
        }
    }

    /// Makes a process that is light on memory and runs on this machine. The caller may change either.
    pub fn process(&self, purpose: Purpose, command: &Command) -> Process<'a> {
        let paths = self.task.workspace.paths();
        let generates_code = self.task.job.kind() == JobKind::Compile || self.task.job.generates_code;
        let is_tuned = generates_code && self.session.env.get("GLIBC_TUNABLES").is_none();
        let launch = Launch {
            program: command.program.clone(),
            args: command.args.iter().map(|arg| arg.resolve(paths)).collect(),
            variables: is_tuned.then(|| ("GLIBC_TUNABLES", OsString::from(ALLOCATOR))).into_iter().collect(),
            stdin: command.stdin.map(|file| paths[file.0].clone()),
            stdout: self.new_file("stdout"),
            stderr: self.new_file("stderr"),
        };
        Process { purpose, launch, watch: None, memory: 0, self_contained: None }
    }

    /// Runs a process once there is a slot for it. Await several at once to run them side by side.
    pub async fn run(&self, mut process: Process<'a>) -> Result<ProcessOutput> {
        if self.state.runs_alone.load(Ordering::Relaxed) {
            process.memory = run::ALL_MEMORY;
        }
        let (purpose, launch) = (process.purpose, &process.launch);
        let (stdout, stderr) = (launch.stdout.clone(), launch.stderr.clone());
        // Any edit from now on is then seen to be later than our start.
        self.session.files.clock.wait_for_tick();
        let finished = match self.run_on_cluster(&process).await? {
            Some(finished) => finished,
            None => self.node.run(&Local, [process]).await?.remove(0),
        };
        self.log(Event::Ran(purpose, finished));
        Ok(ProcessOutput { finished, stdout, stderr })
    }

    /// Returns `None` if the process has to run here.
    async fn run_on_cluster(&self, process: &Process<'a>) -> Result<Option<Finished>> {
        let (Some(cluster), Some(files)) = (&self.session.cluster, &process.self_contained) else {
            return Ok(None);
        };
        let may_be_cached = self.session.cache.is_some();
        let Ok(staged) =
            cluster.stage_self_contained(&process.launch, files, self.new_file("remote"), may_be_cached)
        else {
            return Ok(None);
        };
        let reply = self.node.run(cluster, [staged]).await?.remove(0);
        Ok(reply.and_then(|reply| reply.deliver_self_contained(&process.launch, files)).ok())
    }

    /// Runs `command` as the planned job, or for `purpose` in its place, and makes what it printed the job's own.
    pub async fn run_plainly(&self, purpose: Purpose, command: &Command) -> Result<Finished> {
        self.acquire_slot().await;
        let ran =
            self.run(Process { memory: self.estimate().memory, ..self.process(purpose, command) }).await?;
        self.adopt(&ran)?;
        Ok(ran.finished)
    }

    /// Makes what a process printed the planned job's own.
    pub fn adopt(&self, ran: &ProcessOutput) -> Result<Exit> {
        fs::rename(&ran.stdout, self.task.stdout())?;
        fs::rename(&ran.stderr, self.task.stderr())?;
        Ok(ran.finished.exit)
    }
}
