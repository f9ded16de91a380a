//! Wraps "run this job" so that no work is done twice. A broken cache costs time, never the build.

mod compile;
pub mod counters;
mod device_link;
mod early;
mod files;
#[cfg(test)]
mod format_tests;
mod headers;
mod history;
mod lookups;
mod observe;
mod remote;
mod results;
mod search;
mod settings;
mod snapshot;
mod store;
mod whole;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;

pub use remote::{Scan, Scanner};
pub use settings::Settings;
pub use store::Store;

use crate::plan::{Action, Arg, Bypass, Job, Kind, Plan, Side};
use crate::run::{Task, say};
use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::env::Env;
use crate::sys::process::Exit;
use counters::Counters;
use files::{Files, Memo};

/// How a job's result came about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Served {
    Ran,
    Hit {
        saved: Duration,
    },
    /// Its front end gave bitcode that was seen before, so its back end was skipped.
    StoppedEarly {
        saved: Duration,
    },
    Bypassed,
    /// A cluster ran it.
    Remote,
    /// A cluster had its result.
    RemoteHit,
    /// It was meant for a cluster, and ran here.
    FellBack,
}

pub enum Lookup {
    Hit(Served),
    /// With the time that ranks the job among others, going by earlier runs.
    Miss(Option<Duration>),
}

/// What the cache must know of the toolchain.
pub struct Tools {
    pub clang: Digest,
    pub lld: Digest,
    /// The folders whose headers are the toolchain's, not the user's.
    pub include_folders: Vec<PathBuf>,
}

pub struct Cache<'a> {
    plan: &'a Plan,
    env: &'a Env,
    tools: Tools,
    settings: Settings,
    store: Store,
    files: Files,
    counted: Mutex<Counters>,
    /// By job: why it missed, and whether its result came of precompiled headers.
    why_missed: Memo<usize, String>,
    reused_headers: Memo<usize, bool>,
    whole_key: Option<Digest>,
    /// By job, for the result of the whole line: its outputs, and a compile's inputs and time.
    shares: Memo<usize, Vec<whole::Output>>,
    rests_on: Memo<usize, (Arc<snapshot::Snapshot>, Duration)>,
}

impl<'a> Cache<'a> {
    /// None if the cache is off, or has no usable folder.
    pub fn open(plan: &'a Plan, tools: Tools, env: &'a Env) -> Result<Option<Self>> {
        let settings = Settings::read(env)?;
        let store = match env.cache_folder() {
            _ if !env.switch("HIPDRV_CACHE", true)? => Err("HIPDRV_CACHE is off".to_owned()),
            // These would make clang write or read more than its arguments show.
            _ if env.get("CC_PRINT_OPTIONS").or(env.get("CC_PRINT_HEADERS")).is_some() => {
                Err("clang is told to log".into())
            }
            Some(folder) => Store::open(&folder).map_err(|error| format!("{}: {error}", folder.display())),
            None => Err("neither HIPDRV_CACHE_DIR nor HOME is set".into()),
        };
        if let (Err(why), true) = (&store, settings.explains) {
            say(format!("hipdrv: every job runs, with no cache: {why}\n"));
        }
        let cache = store.ok().map(|store| Self {
            plan,
            env,
            tools,
            settings,
            store,
            files: Files::new(),
            counted: Mutex::default(),
            why_missed: Memo::default(),
            reused_headers: Memo::default(),
            whole_key: None,
            shares: Memo::default(),
            rests_on: Memo::default(),
        });
        Ok(cache.map(|cache| Self { whole_key: cache.whole_key(), ..cache }))
    }

    /// On a hit, the task's files are in place.
    pub fn lookup(&self, task: &Task) -> Lookup {
        let found = match &task.job.action {
            Action::Compile(compile) => match &compile.reuse {
                Ok(reuse) => self.compiling(task, compile, reuse).lookup(),
                Err(_) => Lookup::Miss(None),
            },
            Action::DeviceLink(command, None) => self.lookup_link(task, command),
            _ => Lookup::Miss(None),
        };
        if let Lookup::Hit(served) = &found {
            self.account(task, Ok(*served));
        }
        found
    }

    /// Runs a compile or device link that missed, and keeps what it makes.
    pub fn run(&self, task: &Task) -> Result<(Exit, Served)> {
        let plainly = || task.launch(&task.job.command("".as_ref())).run();
        let (exit, served) = match &task.job.action {
            Action::Compile(compile) => match &compile.reuse {
                Ok(reuse) => self.compiling(task, compile, reuse).run(true)?,
                Err(reason) => (plainly()?, Err(reason.clone())),
            },
            Action::DeviceLink(command, bypass) => self.run_link(task, command, bypass.as_ref())?,
            _ => return Ok((plainly()?, Served::Ran)),
        };
        self.account(task, served.clone());
        Ok((exit, served.unwrap_or(Served::Bypassed)))
    }

    fn account(&self, task: &Task, served: Result<Served, Bypass>) {
        results::match_colour(task);
        self.tally(task.job, &self.why_missed.get(&task.index).unwrap_or_default(), served);
    }

    fn tally(&self, job: &Job, why: &str, served: Result<Served, Bypass>) {
        let kind = match (job.kind(), &job.side) {
            (Kind::DeviceLink, _) => "device_link",
            (_, Side::Device(_)) => "device_compile",
            (_, Side::Host) => "host_compile",
        };
        let (counter, story) = match &served {
            Ok(Served::Hit { .. }) => (format!("hits.{kind}"), "cached".to_owned()),
            Ok(Served::StoppedEarly { .. }) => {
                ("stopped_early".into(), format!("{why}, but its bitcode did not; the back end was skipped"))
            }
            Ok(Served::Remote) => (format!("misses.{kind}"), format!("{why}; the cluster ran it")),
            Ok(Served::RemoteHit) => (format!("misses.{kind}"), format!("{why}; the cluster had it")),
            Ok(_) => (format!("misses.{kind}"), why.to_owned()),
            Err(reason) => {
                let (name, meaning) = reason.describe();
                let option = if let Bypass::UnknownOption(word) = reason {
                    format!(" ({})", word.display())
                } else {
                    String::new()
                };
                (format!("bypassed.{name}"), format!("not cached: {meaning}{option}"))
            }
        };
        self.count(&counter, 1);
        if let Ok(Served::Hit { saved } | Served::StoppedEarly { saved }) = served {
            self.count("milliseconds_saved", saved.as_millis() as u64);
        }
        self.explain(job, || story);
    }

    fn count(&self, name: &str, amount: u64) {
        *self.counted.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_default() +=
            amount;
    }

    fn explain(&self, job: &Job, story: impl FnOnce() -> String) {
        if self.settings.explains {
            let source =
                job.source.as_ref().map(|source| format!("{}: ", source.display())).unwrap_or_default();
            let link = if job.kind() == Kind::DeviceLink { " link" } else { "" };
            say(format!("hipdrv: {source}{}{link}: {}\n", job.side, story()));
        }
    }

    /// Arguments with no path of ours in them: an input counts by its content, an output by its place.
    fn digest_of_args(&self, task: &Task, args: &[Arg]) -> Option<Digest> {
        let stable = |arg: &'_ Arg| match arg {
            Arg::Text(text) => Some((text.clone(), None, None)),
            Arg::File(prefix, file) => match task.job.outputs.iter().position(|output| output == file) {
                Some(position) => Some((prefix.clone(), Some(position), None)),
                None => Some((prefix.clone(), None, Some(files::digest(task.workspace.path(*file)).ok()?))),
            },
        };
        Some(digest_of(&args.iter().map(stable).collect::<Option<Vec<_>>>()?))
    }

    /// Adds this process's counts, and trims the store if it has outgrown its size. Outputs are in
    /// place by now, and no other process waits for the trim.
    pub fn finish(self) {
        self.keep_whole();
        let (counted, added) =
            (self.counted.into_inner().unwrap_or_else(PoisonError::into_inner), self.store.added());
        if counted.is_empty() {
            return;
        }
        let mut must_trim = false;
        let _ = counters::update(&self.store.root, |all| {
            // With the counters lost, so is the size.
            must_trim = !all.contains_key(counters::BYTES);
            for (name, amount) in counted.into_iter().chain([(counters::BYTES.to_owned(), added)]) {
                let counter = all.entry(name).or_default();
                *counter = counter.saturating_add(amount);
            }
            must_trim |= all[counters::BYTES] > self.settings.max_size;
        });
        if must_trim {
            trim(&self.store, self.settings.max_size);
        }
    }
}

/// Makes some room below `max_size`, unless another process is doing so.
pub fn trim(store: &Store, max_size: u64) -> Option<store::Usage> {
    let turn = std::fs::File::open(&store.root).ok()?;
    turn.try_lock().ok()?;
    let before = counters::read(&store.root).get(counters::BYTES).copied().unwrap_or(0);
    let usage = store.trim(max_size / 10 * 9);
    let _ = counters::update(&store.root, |all| {
        let added_meanwhile = all.get(counters::BYTES).map_or(0, |now| now.saturating_sub(before));
        all.insert(counters::BYTES.into(), usage.bytes + added_meanwhile);
    });
    Some(usage)
}
