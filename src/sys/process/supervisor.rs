//! Owns whatever must not outlive this process: children, temporary files, claims and job slots.
//!
//! Children run in a process group of their own, so that one signal reaches the linkers and
//! compilers that they start in turn. The watchdog leads that group.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::thread::{self, ThreadId};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::watchdog;
use crate::sys::threads::lock;

#[derive(Default)]
struct State {
    watchdog: Option<Child>,
    /// None of these is reaped yet. Each has the thread that started it.
    children: Vec<(Pid, ThreadId)>,
    is_stopping: bool,
    stopped_threads: Vec<ThreadId>,
    temporary: Vec<PathBuf>,
    releases: Vec<Box<dyn FnOnce() + Send>>,
    /// This has what [`hold_while_running`] took, each under a number that is never used again.
    held: BTreeMap<u64, Box<dyn Send>>,
    last_held: u64,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static CHILD_ENDED: Condvar = Condvar::new();
/// This is locked for good once a fatal signal is being handled.
static DYING: Mutex<()> = Mutex::new(());
/// The signal handler sets this. A signal to our group also hits a child that has not left it yet,
/// whose death may be seen before the signal thread wakes.
static SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
const FATAL: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

fn watched_state() -> MutexGuard<'static, State> {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(watch_signals);
    lock(&STATE)
}

/// Starts a child and returns its id. Call [`ended`] once it has ended, and before it is reaped.
pub fn spawn(command: &mut Command) -> io::Result<Pid> {
    let mut state = watched_state();
    if state.stops_this_thread() {
        return Err(io::Error::other("the build is being stopped"));
    }
    state.start_watchdog()?;
    let group = state.group().map_or(0, |group| group.as_raw_nonzero().get());
    let child = Pid::from_child(&command.process_group(group).spawn()?);
    state.children.push((child, thread::current().id()));
    Ok(child)
}

pub fn ended(child: Pid) {
    lock(&STATE).children.retain(|&(other, _)| other != child);
    CHILD_ENDED.notify_all();
}

/// Has `create` make `path`, which is removed when this process ends, however it ends.
pub fn temporary<T>(path: &Path, create: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut state = watched_state();
    state.start_watchdog()?;
    // Told first, so that there is no moment at which a kill would leave it.
    state.tell_watchdog(path);
    let made = create().inspect_err(|_| state.tell_watchdog(path))?;
    state.temporary.push(path.to_owned());
    Ok(made)
}

/// Takes back what [`temporary`] said of `path`.
pub fn keep(path: &Path) {
    let mut state = lock(&STATE);
    state.tell_watchdog(path);
    state.temporary.retain(|other| other != path);
}

/// Runs `release` when this process ends, by a signal too.
pub fn at_end(release: impl FnOnce() + Send + 'static) {
    watched_state().releases.push(Box::new(release));
}

/// A handle on what [`hold_while_running`] took. Dropping the handle drops that.
pub struct Held(u64);

impl Drop for Held {
    fn drop(&mut self) {
        lock(&STATE).held.remove(&self.0);
    }
}

/// Holds what `take` gives, but drops it early if this process ends or is stopped by Ctrl-Z.
pub fn hold_while_running<T: Send + 'static>(
    take: impl FnOnce() -> io::Result<Option<T>>,
) -> io::Result<Option<Held>> {
    let mut state = watched_state();
    let Some(taken) = take()? else { return Ok(None) };
    state.last_held += 1;
    let number = state.last_held;
    state.held.insert(number, Box::new(taken));
    Ok(Some(Held(number)))
}

/// Ends all children, and starts no more.
pub fn stop_children() {
    let mut state = lock(&STATE);
    state.is_stopping = true;
    if !state.children.is_empty() {
        // Clang removes its own temporary files on SIGTERM.
        state.signal(Signal::TERM);
        state.signal(Signal::CONT);
        let waited =
            CHILD_ENDED.wait_timeout_while(state, watchdog::GRACE, |state| !state.children.is_empty());
        state = waited.unwrap_or_else(PoisonError::into_inner).0;
    }
    state.signal(Signal::KILL);
}

/// Asks the children of `threads` to end, and lets those threads start no more. Returns whether there were
/// any. Only [`stop_children`] ends one that refuses.
pub fn stop_children_of(threads: &[ThreadId]) -> bool {
    let mut state = lock(&STATE);
    state.stopped_threads.extend(threads);
    let children: Vec<_> = state.children.iter().filter(|(_, thread)| threads.contains(thread)).collect();
    children.iter().for_each(|(child, _)| signal_with_descendants(*child, Signal::TERM));
    !children.is_empty()
}

/// A script in clang's place may run it as a child.
pub fn signal_with_descendants(pid: Pid, signal: Signal) {
    // Once stopped, it neither starts a child nor reaps one.
    let _ = kill_process(pid, Signal::STOP);
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    for child in children.split(' ').filter_map(|child| Pid::from_raw(child.parse().ok()?)) {
        signal_with_descendants(child, signal);
    }
    let _ = kill_process(pid, signal).and_then(|()| kill_process(pid, Signal::CONT));
}

/// Says whether this thread's children are being ended, so that the failure of one means nothing.
pub fn is_stopping() -> bool {
    lock(&STATE).stops_this_thread()
}

/// Never returns once a fatal signal has come, so that what the signal did to our children and
/// files is not reported as a failure.
pub fn halt_if_dying() {
    while SIGNALLED.load(Ordering::SeqCst) {
        thread::park();
    }
    drop(DYING.lock());
}

/// Cleans up. Every way out of the process comes through here.
pub fn finish() {
    halt_if_dying();
    if !lock(&STATE).children.is_empty() {
        stop_children();
    }
    lock(&STATE).clean_up();
}

impl State {
    fn stops_this_thread(&self) -> bool {
        self.is_stopping || self.stopped_threads.contains(&thread::current().id())
    }

    fn start_watchdog(&mut self) -> io::Result<()> {
        // The program of the unit tests is no hipdrv.
        if self.watchdog.is_none() && !cfg!(test) {
            self.watchdog = Some(watchdog::start()?);
        }
        Ok(())
    }

    fn group(&self) -> Option<Pid> {
        self.watchdog.as_ref().map(Pid::from_child)
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.group() {
            let _ = kill_process_group(group, signal);
        }
    }

    fn tell_watchdog(&mut self, path: &Path) {
        if let Some(pipe) = self.watchdog.as_mut().and_then(|watchdog| watchdog.stdin.as_mut()) {
            let _ = pipe.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat());
        }
    }

    fn clean_up(&mut self) {
        self.held.clear();
        self.releases.drain(..).for_each(|release| release());
        self.temporary.drain(..).for_each(|path| watchdog::remove(&path));
        if let Some(mut watchdog) = self.watchdog.take() {
            let _ = watchdog.kill().and_then(|()| watchdog.wait());
        }
    }
}

fn watch_signals() {
    // A signal that our parent had us ignore, as nohup does, stays ignored.
    let wanted = FATAL.into_iter().chain([SIGTSTP, SIGCONT, SIGXFSZ]).filter(|&s| !is_ignored(s));
    // SAFETY: restores a default. With SIGCHLD ignored, no child's status could be read.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // Without handlers the watchdog still cleans up.
    let Ok(mut signals) = Signals::new(wanted) else { return };
    if thread::Builder::new().spawn(move || signals.forever().for_each(handle)).is_ok() {
        for signal in FATAL.into_iter().filter(|&signal| !is_ignored(signal)) {
            let _ = signal_hook::flag::register(signal, SIGNALLED.clone());
        }
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action given, `sigaction` only fills in the zeroed one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn handle(signal: i32) {
    match signal {
        SIGCONT => state_for_handler().signal(Signal::CONT),
        SIGTSTP => {
            // Holding the state keeps a child from starting, and a claim from being taken, before the stop.
            let mut state = state_for_handler();
            state.held.clear();
            state.signal(Signal::TSTP);
            let _ = emulate_default_handler(signal);
        }
        // The write fails, and is reported with its file's name.
        SIGXFSZ => {}
        _ => {
            state_for_handler().is_stopping = true;
            die_by(signal)
        }
    }
}

/// Ctrl-Z may stop a child before its `exec`, which [`spawn`] waits for with the state held. That can
/// happen while any signal is being handled, so children that stop are resumed until the state is had.
fn state_for_handler() -> MutexGuard<'static, State> {
    static RESUMES: Mutex<bool> = Mutex::new(false);
    if let Ok(state) = STATE.try_lock() {
        return state;
    }
    *lock(&RESUMES) = true;
    let _ = thread::Builder::new().spawn(move || {
        loop {
            let child = next_stopped_child();
            let resumes = lock(&RESUMES);
            match child {
                _ if !*resumes => return,
                Some(child) => _ = kill_process(child, Signal::CONT),
                // The holder of the state may be about to start the first child.
                None => thread::yield_now(),
            }
        }
    });
    let state = lock(&STATE);
    *lock(&RESUMES) = false;
    state
}

/// Waits for a child to be stopped, and leaves that for others to see too. Returns `None` if there is no child.
fn next_stopped_child() -> Option<Pid> {
    // SAFETY: `siginfo_t` is plain numbers, and `waitid` writes only to it.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, libc::WSTOPPED | libc::WNOWAIT);
        Pid::from_raw(info.si_pid())
    }
}

/// Cleans up and ends this process by `signal`.
pub fn die_by(signal: i32) -> ! {
    let _for_good = DYING.lock();
    stop_children();
    let mut state = lock(&STATE);
    state.clean_up();
    let _ = emulate_default_handler(signal);
    std::process::exit(128 + signal)
}
