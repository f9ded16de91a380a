//! Runs one program. No shell is involved.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, inotify, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::{supervisor, watchdog};
use crate::text::{command_line, concat_os};

/// A program to run, with its streams in files, so that no amount of output blocks it or bloats us.
#[derive(Debug, Clone, Default)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub variables: Vec<(&'static str, OsString)>,
    pub stdin: Option<PathBuf>,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Exit {
    pub status: ExitStatus,
    pub peak_memory: u64,
    pub cpu_time: Duration,
}

/// Work that has ended, in a process or not.
#[derive(Debug, Clone, Copy)]
pub struct Finished {
    pub exit: Exit,
    pub started: SystemTime,
    pub time: Duration,
}

impl Finished {
    /// Describes work that began at `started` and has just ended.
    pub fn since(started: SystemTime, exit: Exit) -> Self {
        Self { exit, started, time: started.elapsed().unwrap_or_default() }
    }

    pub fn succeeded(&self) -> bool {
        self.exit.status.success()
    }
}

impl Launch {
    pub fn run(&self) -> Result<Exit> {
        wait(self.start()?).with_context(|| cannot_run(&self.program))
    }

    /// Runs the program, and ends it if it takes longer than `limit`. The result is then `None`.
    pub fn run_within(&self, limit: Duration) -> Result<Option<Exit>> {
        let mut was_late = false;
        let exit = self.run_beside(|child, end| {
            for (wait, signal) in [(limit, Signal::TERM), (watchdog::GRACE, Signal::KILL)] {
                let (mut news, wait) = ([PollFd::new(end, PollFlags::IN)], Timespec::try_from(wait).ok());
                if retry_on_intr(|| poll(&mut news, wait.as_ref())) == Ok(0) {
                    was_late |= kill_process(child, signal).is_ok();
                }
            }
        })?;
        Ok(Some(exit).filter(|_| !was_late))
    }

    /// Shows `stop` the first file that the program finishes in the new `folder`, as soon as it can, and
    /// ends the program if `stop` says so.
    pub fn run_watching(&self, folder: &Path, stop: impl FnOnce(&Path) -> bool) -> Result<Exit> {
        fs::create_dir(folder)?;
        // A user may have only so many of these; the file is then shown when the program has ended.
        let events = inotify::init(inotify::CreateFlags::CLOEXEC).and_then(|events| {
            inotify::add_watch(&events, folder, inotify::WatchFlags::CLOSE_WRITE).map(|_| events)
        });
        let exit = self.run_beside(|child, end| {
            let mut news = vec![PollFd::new(end, PollFlags::IN)];
            news.extend(events.iter().map(|events| PollFd::new(events, PollFlags::IN)));
            let _ = retry_on_intr(|| poll(&mut news, None));
            let file = fs::read_dir(folder).ok().and_then(|mut files| files.next()?.ok());
            if file.is_some_and(|file| stop(&file.path())) && news[0].revents().is_empty() {
                supervisor::signal_with_descendants(child, Signal::KILL);
            }
        });
        // Closing it waits for the kernel, for longer than a small compile takes.
        let _ = std::thread::Builder::new().spawn(move || drop(events));
        exit
    }

    /// Runs the program while `watch` has its id, and a pipe that closes when it ends. It is reaped only
    /// afterwards, so no other process can have that id.
    fn run_beside(&self, watch: impl FnOnce(Pid, &PipeReader)) -> Result<Exit> {
        let (end, writer) = io::pipe()?;
        let child = self.start()?;
        std::thread::scope(|scope| {
            scope.spawn(move || {
                wait_without_reaping(child);
                drop(writer);
            });
            watch(child, &end);
        });
        Ok(wait(child)?)
    }

    fn start(&self) -> Result<Pid> {
        let create =
            |path: &Path| File::create(path).with_context(|| format!("cannot write {}", path.display()));
        let spawn = |args: &[OsString]| -> Result<io::Result<Pid>> {
            let stdin = self.stdin.as_ref().map(File::open).transpose()?.map_or(Stdio::null(), Stdio::from);
            let mut command = Command::new(&self.program);
            command.args(args).envs(self.variables.iter().cloned());
            Ok(supervisor::spawn(
                command.stdin(stdin).stdout(create(&self.stdout)?).stderr(create(&self.stderr)?),
            ))
        };
        let child = match spawn(&self.args)? {
            Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
                let args = in_response_files(&self.args, |index, text| {
                    let file = self.stderr.with_extension(format!("{index}.rsp"));
                    fs::write(&file, text).map(|()| file)
                });
                spawn(&args.context("cannot write a response file")?)?
            }
            other => other,
        };
        child.with_context(|| cannot_run(&self.program))
    }
}

/// `write` makes a file of a number and a text. Empty words stay on the line: LLVM drops them from a file.
fn in_response_files(
    args: &[OsString],
    write: impl Fn(usize, &[u8]) -> io::Result<PathBuf>,
) -> io::Result<Vec<OsString>> {
    let mut line = Vec::new();
    for (index, words) in args.split(|word| word.is_empty()).enumerate() {
        line.extend((index > 0).then(OsString::new));
        line.push(concat_os!("@", write(index, &command_line(words))?));
    }
    Ok(line)
}

fn cannot_run(program: &Path) -> String {
    format!("cannot run {}", program.display())
}

fn wait_without_reaping(child: Pid) {
    let _ = retry_on_intr(|| waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
}

fn wait(child: Pid) -> io::Result<Exit> {
    wait_without_reaping(child);
    supervisor::ended(child);
    reap(child)
}

fn reap(child: Pid) -> io::Result<Exit> {
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and `wait4` writes only to the two places given.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    while unsafe { libc::wait4(child.as_raw_nonzero().get(), &mut status, 0, &mut usage) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let cpu_time = span(usage.ru_utime) + span(usage.ru_stime);
    Ok(Exit { status: ExitStatus::from_raw(status), peak_memory: usage.ru_maxrss as u64 * 1024, cpu_time })
}

/// The output of a short run of a tool.
pub struct Captured {
    pub succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub fn capture(command: &mut Command) -> Result<Captured> {
    let mut run = || -> io::Result<Captured> {
        let memory = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
        let (stdout, stderr) = (memory()?, memory()?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let succeeded = wait(supervisor::spawn(command)?)?.status.success();
        let read = |mut file: File| -> io::Result<Vec<u8>> {
            let mut bytes = Vec::new();
            file.rewind()?;
            file.take(16 << 20).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        Ok(Captured { succeeded, stdout: read(stdout)?, stderr: read(stderr)? })
    };
    run().with_context(|| cannot_run(Path::new(command.get_program())))
}

/// Runs `program` as [`replace_with`] would, with our streams and process group, but waits for its end.
pub fn run_in_our_place(program: &Path, args: &[OsString]) -> io::Result<Exit> {
    let end_with_us = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?);
    // SAFETY: the first restores a default, without which no status could be read; the second makes
    // one system call in the child.
    let child = unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        Command::new(program).args(args).pre_exec(end_with_us).spawn()?
    };
    reap(Pid::from_child(&child))
}

/// Becomes `program`. Returns only on failure.
pub fn replace_with(program: &Path, args: &[OsString]) -> anyhow::Error {
    supervisor::finish();
    let mut error = Command::new(program).args(args).exec();
    if error.kind() == io::ErrorKind::ArgumentListTooLong {
        // Nobody would be left to remove a response file, so it lives in memory.
        let args = in_response_files(args, |_, text| {
            let mut file = File::from(memfd_create("arguments", MemfdFlags::empty())?);
            file.write_all(text)?;
            Ok(format!("/proc/self/fd/{}", file.into_raw_fd()).into())
        });
        error = args.map_or_else(|error| error, |args| Command::new(program).args(args).exec());
    }
    anyhow::Error::from(error).context(cannot_run(program))
}
