//! How many jobs may run at once: a number, make's jobserver, or the user's pool.

use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use super::memory::{self, Reservations};
use super::pool::{Busy, Lease, Pool};
use crate::sys::env::Env;
use crate::sys::process::supervisor;
use crate::sys::threads::lock;

/// No event says that memory came free, so jobs that wait are looked at again this often. That also gets
/// them past a pool whose watcher has no inotify instance or was stopped by SIGSTOP.
const RECHECK: Duration = Duration::from_secs(1);

pub enum Jobserver {
    None,
    Open(jobserver::Client),
    /// Make before 4.4 names its pipe to every recipe, but closes it unless the recipe has a `+`.
    Closed,
}

impl Jobserver {
    /// Call before any file is opened, or it could be taken for make's pipe.
    pub fn inherit(env: &Env) -> Self {
        let flags = env.text("MAKEFLAGS").unwrap_or_default();
        let fifo =
            flags.split(' ').filter_map(|flag| flag.strip_prefix("--jobserver-auth=fifo:")).next_back();
        // The crate would take the bytes of any file for tokens.
        if fifo.is_some_and(|path| std::path::Path::new(path).is_file()) {
            return Self::Closed;
        }
        // SAFETY: no descriptor of ours is open yet, and the crate checks that make's are pipes.
        match unsafe { jobserver::Client::from_env_ext(true) }.client {
            Ok(client) => Self::Open(client),
            Err(_) if flags.contains("--jobserver-") => Self::Closed,
            Err(_) => Self::None,
        }
    }
}

pub enum SlotLimit {
    Fixed(usize),
    Make(jobserver::Client),
    /// A process's first job needs no slot of this pool.
    Lenient(Pool),
    /// Every job needs a slot of this one.
    Strict(Pool),
    /// Slots for jobs that take none of this machine's memory.
    Remote(Pool),
}

/// No process group has this number.
const REMOTE_POOL: u32 = u32::MAX;

pub struct Limits {
    pub local: SlotLimit,
    pub remote: SlotLimit,
    pub memory: Reservations,
    pub recheck: Duration,
}

impl Limits {
    /// `remote` is how many jobs a cluster may have at once, if there is one.
    pub fn choose(asked: Option<usize>, remote: Option<usize>, jobserver: Jobserver, env: &Env) -> Self {
        let local = match (asked, jobserver) {
            (Some(count), _) => SlotLimit::Fixed(count),
            // Make's -j is then sized for the cluster, and would swamp this machine if the cluster failed.
            _ if remote.is_some() => strict(env, 0, cores()),
            (None, Jobserver::Open(client)) => SlotLimit::Make(client),
            // The hipdrv processes of one make keep to its -j together.
            (None, Jobserver::Closed) => {
                make_jobs(env).map_or(SlotLimit::Fixed(1), |count| strict(env, outermost_make(), count))
            }
            // `make -j1` starts no jobserver.
            (None, Jobserver::None) if make_jobs(env) == Some(1) => SlotLimit::Fixed(1),
            (None, Jobserver::None) => {
                Pool::open(env, 0, cores()).map_or_else(|| SlotLimit::Fixed(cores()), SlotLimit::Lenient)
            }
        };
        let pool = remote.and_then(|count| Pool::open(env, REMOTE_POOL, count));
        let remote = pool.map_or(SlotLimit::Fixed(remote.unwrap_or(1)), SlotLimit::Remote);
        Self { local, remote, memory: Reservations::open(env), recheck: RECHECK }
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn strict(env: &Env, number: u32, size: usize) -> SlotLimit {
    Pool::open(env, number, size).map_or(SlotLimit::Fixed(1), SlotLimit::Strict)
}

/// Returns the id of the outermost make among this process's ancestors, or else that of its process group. Ninja
/// gives each command a group of its own.
fn outermost_make() -> u32 {
    let name_and_parent = |process: u32| -> Option<(String, u32)> {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        Some((name.to_owned(), rest.split(' ').nth(1)?.parse().ok()?))
    };
    let mut found = rustix::process::getpgrp().as_raw_nonzero().get() as u32;
    let mut process = std::process::id();
    while let Some((name, parent)) = name_and_parent(process) {
        if name == "make" || name == "gmake" {
            found = process;
        }
        process = parent;
    }
    found
}

/// The number after make's `-j`.
fn make_jobs(env: &Env) -> Option<usize> {
    let flags = env.text("MAKEFLAGS")?;
    // Variables follow the `--`.
    let options = flags.split(' ').take_while(|&flag| flag != "--");
    options.filter_map(|flag| flag.strip_prefix("-j")?.parse().ok()).last().filter(|&count| count > 0)
}

#[derive(Default)]
struct Borrowed {
    helper: Option<jobserver::HelperThread>,
    tokens: Vec<jobserver::Acquired>,
    requested: usize,
}

/// The slots that this process has of one limit.
pub struct Slots {
    limit: SlotLimit,
    /// It tells the scheduler that a token came, or that a slot of the pool is free.
    waker: Waker,
    borrowed: Arc<Mutex<Borrowed>>,
    held: Vec<Lease>,
}

impl Slots {
    pub fn new(limit: SlotLimit, waker: Waker) -> Self {
        Self { limit, waker, borrowed: Arc::default(), held: Vec::new() }
    }

    /// Takes or gives back slots for `wanted` jobs, the running ones among them. Returns how many may run.
    pub fn adjust(&mut self, wanted: usize) -> usize {
        let pool = match &self.limit {
            SlotLimit::Fixed(count) => return *count,
            SlotLimit::Make(client) => return 1 + self.borrow(client, wanted.saturating_sub(1)),
            SlotLimit::Lenient(pool) | SlotLimit::Strict(pool) | SlotLimit::Remote(pool) => pool,
        };
        self.held.truncate(wanted);
        while self.held.len() < wanted {
            let ignores_memory = matches!(self.limit, SlotLimit::Remote(_)) || self.held.is_empty();
            let affordable = if ignores_memory { u64::MAX } else { memory::affordable_jobs() };
            match pool.acquire(1, affordable, &self.waker) {
                Ok(Some(slot)) => self.held.push(slot),
                Ok(None) => return self.held.len().max(1),
                Err(Busy) => break,
            }
        }
        self.held.len().max(usize::from(matches!(self.limit, SlotLimit::Lenient(_))))
    }

    fn borrow(&self, client: &jobserver::Client, wanted: usize) -> usize {
        if wanted > 0 && lock(&self.borrowed).helper.is_none() {
            self.start_helper(client);
        }
        let borrowed = &mut *lock(&self.borrowed);
        borrowed.tokens.truncate(wanted);
        if let Some(helper) = &borrowed.helper {
            while borrowed.tokens.len() + borrowed.requested < wanted {
                helper.request_token();
                borrowed.requested += 1;
            }
        }
        borrowed.tokens.len()
    }

    fn start_helper(&self, client: &jobserver::Client) {
        let (borrowed, waker) = (self.borrowed.clone(), self.waker.clone());
        let helper = client.clone().into_helper_thread(move |token| {
            // After a failure the request stays counted, so that it is not made again and again.
            if let Ok(token) = token {
                let mut borrowed = lock(&borrowed);
                borrowed.requested -= 1;
                borrowed.tokens.push(token);
                waker.wake_by_ref();
            }
        });
        lock(&self.borrowed).helper = helper.ok();
        let borrowed = self.borrowed.clone();
        supervisor::at_end(move || give_back(&borrowed));
    }
}

impl Drop for Slots {
    /// Uploads may go on for long after the last job, and need none of make's tokens.
    fn drop(&mut self) {
        give_back(&self.borrowed);
    }
}

fn give_back(borrowed: &Mutex<Borrowed>) {
    // The helper ends first, so that no token is on its way to us.
    let helper = lock(borrowed).helper.take();
    drop(helper);
    lock(borrowed).tokens.clear();
}
