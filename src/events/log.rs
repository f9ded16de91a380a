//! Gathers the events of one command, and shows them as counts, as a trace and as explanations.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::counter::counted_kind;
use super::trace::{Cause, CauseKind, Phases, Trace, TraceRecord};
use super::{Counter, Event, Miss, Purpose, Served, explain_bypass};
use crate::job::{Bypass, JobKind, Plan};
use crate::sys::env::Env;
use crate::sys::process::{Exit, Finished};
use crate::sys::streams::eprint;
use crate::sys::threads::lock;

#[derive(Default)]
struct JobLog {
    /// This is set once the job has ended.
    served: Option<Served>,
    /// The CPU time that it takes with no shortcut, and that which the shortcuts' own processes took.
    plain_time: Duration,
    added_time: Duration,
    front_end: Option<Duration>,
    miss: Option<Miss>,
    bypass: Option<Bypass>,
    has_cluster_failed: bool,
    was_queued: bool,
    declined: Vec<Cause>,
    notes: Vec<String>,
    counted: Vec<Counter>,
    phases: Option<Phases>,
    /// The process that gave the job's result, if one did, and how many were run for other purposes.
    own: Option<Finished>,
    added: BTreeMap<Purpose, usize>,
}

pub struct EventLog<'a> {
    plan: &'a Plan,
    /// The jobs with no source of their own are traced under this path.
    pub subject: &'a Path,
    explains: bool,
    trace: Option<Trace>,
    jobs: Vec<Mutex<JobLog>>,
}

impl<'a> EventLog<'a> {
    pub fn open(plan: &'a Plan, subject: &'a Path, env: &Env) -> Result<Self> {
        let jobs = plan.jobs.iter().map(|_| Mutex::default()).collect();
        let (explains, trace) = (env.switch("HIPDRV_EXPLAIN", false)?, Trace::open(env)?);
        Ok(Self { plan, subject, explains, trace, jobs })
    }

    pub fn is_tracing(&self) -> bool {
        self.trace.is_some()
    }

    fn job(&self, index: usize) -> MutexGuard<'_, JobLog> {
        lock(&self.jobs[index])
    }

    /// Notes an event of the job at `index`, which waited for the jobs in `after`.
    pub fn record(&self, index: usize, after: &[usize], event: Event) {
        let mut log = self.job(index);
        match event {
            Event::Missed(miss) => log.miss = Some(miss),
            Event::MissedLink => {
                let text = "this code was not linked before, by this lld with these options";
                let first = Miss::new(CauseKind::FirstBuild, "", text);
                let of_input = after.iter().find_map(|&earlier| self.job(earlier).miss());
                log.miss = Some(Miss { cause: of_input.map_or(first.cause, |miss| miss.cause), ..first });
            }
            Event::Bypassed(reason) => log.bypass = Some(reason),
            Event::KeptByText => log.bypass = None,
            Event::Killed => {
                log.bypass = None;
                log.notes.push("it was killed, and ran again alone".into());
            }
            Event::Parsed(time) => log.front_end = Some(time),
            Event::Declined(cause) => {
                let what = match cause.kind {
                    CauseKind::NoHeaderReuse => "no header reuse",
                    CauseKind::NoTwin => "no twin",
                    CauseKind::NotByKernel => "its code is generated whole",
                    _ => "runs here, not on the cluster",
                };
                log.notes.push(format!("{what}: {}", cause.subject));
                log.declined.push(cause);
            }
            Event::ClusterFailed => log.has_cluster_failed = true,
            Event::Queued => log.was_queued = true,
            Event::Ran(purpose, finished) => {
                let added = match purpose {
                    Purpose::OWN => log.own.replace(finished).map(|earlier| (Purpose::DISCARDED, earlier)),
                    _ => Some((purpose, finished)),
                };
                if let Some((purpose, finished)) = added {
                    *log.added.entry(purpose).or_default() += 1;
                    if purpose != Purpose::VERIFY {
                        log.added_time += finished.exit.cpu_time;
                    }
                    self.trace(index, after, &log, purpose, &finished);
                }
            }
            Event::Note(text) => log.notes.push(text),
            Event::Counted(counter) => log.counted.push(counter),
            Event::Phases(phases) => log.phases = Some(phases),
            Event::Ended { served, time, whole } => {
                (log.served, log.plain_time) = (Some(served), time);
                // Neither a wait for a slot nor an added job's cost is its own.
                let started =
                    if log.was_queued || !log.added.is_empty() { SystemTime::now() } else { whole.started };
                let mut own = log.own.unwrap_or(Finished::since(started, Exit::default()));
                own.exit.status = whole.exit.status;
                self.trace(index, after, &log, Purpose::OWN, &own);
            }
        }
    }

    fn trace(&self, index: usize, after: &[usize], log: &JobLog, purpose: Purpose, finished: &Finished) {
        let (Some(trace), job) = (&self.trace, &self.plan.jobs[index]) else { return };
        let source = job.source.as_deref().unwrap_or(self.subject);
        let mut record = TraceRecord {
            number: index,
            after: after.to_vec(),
            miss: log.miss().map(|miss| miss.cause),
            ..trace.record_of(source, &job.side, job.kind(), finished, Served::Ran)
        };
        if purpose == Purpose::OWN {
            record.served = match log.served.unwrap_or_default() {
                _ if log.has_cluster_failed => Served::Fallback,
                _ if log.bypass.is_some() => Served::Bypassed,
                served => served,
            };
            (record.saved, record.fallbacks) = (log.saved_micros(), log.declined.clone());
            record.front_end = log.front_end.map(|time| time.as_micros() as u64);
            record.phases = log.phases.clone();
        } else {
            (record.purpose, record.failed) = (Some(purpose.0.to_owned()), false);
        }
        trace.add(&record);
    }

    /// Lists what the jobs add to each counter.
    pub fn counts(&self, has_shared_store: bool) -> Vec<(Counter, u64)> {
        let mut counts = Vec::new();
        for (index, job) in self.plan.jobs.iter().enumerate() {
            let log = self.job(index);
            counts.extend(log.counted.iter().map(|&counter| (counter, 1)));
            let (Some(kind), Some(served)) = (counted_kind(job), log.served) else { continue };
            let outcome = match (served, &log.bypass) {
                (_, Some(reason)) => Counter::Bypassed(reason.describe().0),
                (Served::Hit | Served::SharedHit, _) => Counter::Hits(kind),
                (Served::StoppedEarly, _) => Counter::StoppedEarly,
                (Served::Twin, _) => Counter::Twins,
                _ => Counter::Misses(kind),
            };
            let [saved, lost] = [1, -1].map(|sign| (sign * log.saved_micros() / 1000).max(0) as u64);
            counts.extend([
                (outcome, 1),
                (Counter::MillisecondsSaved, saved),
                (Counter::MillisecondsLost, lost),
            ]);
            counts.push((Counter::RemoteFallbacks, log.has_cluster_failed.into()));
            if served == Served::SharedHit {
                counts.extend([(Counter::SharedHits, 1), (Counter::SharedMillisecondsSaved, saved)]);
            } else if has_shared_store && served != Served::Hit && log.bypass.is_none() {
                counts.push((Counter::SharedMisses, 1));
            }
        }
        counts
    }

    /// Explains at once what holds for every job.
    pub fn explain_command(&self, text: &str) {
        if self.explains {
            eprint(format!("hipdrv: {text}\n"));
        }
    }

    /// Prints a line for each source and explanation, with the sides that share it.
    pub fn explain(&self) {
        let mut lines: Vec<(Option<&Path>, String, Vec<String>)> = Vec::new();
        for (index, job) in self.plan.jobs.iter().enumerate().filter(|_| self.explains) {
            let Some(text) = counted_kind(job).and_then(|_| self.job(index).explanation()) else { continue };
            let side =
                format!("{}{}", job.side, if job.kind() == JobKind::DeviceLink { " link" } else { "" });
            let source = job.source.as_deref();
            match lines.iter_mut().rev().find(|line| (line.0, &line.1) == (source, &text)) {
                Some((.., sides)) => sides.push(side),
                None => lines.push((source, text, vec![side])),
            }
        }
        for (source, text, sides) in lines {
            let source = source.map(|source| format!("{}: ", source.display())).unwrap_or_default();
            eprint(format!("hipdrv: {source}{}: {text}\n", sides.join(", ")));
        }
    }
}

impl JobLog {
    /// Says why the cache had no result, or will have none next time. A job that hit has no miss.
    fn miss(&self) -> Option<Miss> {
        match self.bypass.as_ref().filter(|reason| **reason != Bypass::Failed).map(explain_bypass) {
            Some(why) => Some(Miss::new(CauseKind::NotCacheable, &why, format!("not cached: {why}"))),
            None => self.miss.clone(),
        }
    }

    /// The CPU time that was not spent, less what the shortcuts cost. A cluster only moves the work.
    fn saved_micros(&self) -> i64 {
        let own = self.own.map_or(Duration::ZERO, |own| own.exit.cpu_time);
        let is_moved = matches!(self.served, Some(Served::Remote | Served::RemoteHit));
        let spared = if is_moved { Duration::ZERO } else { self.plain_time.saturating_sub(own) };
        spared.as_micros() as i64 - self.added_time.as_micros() as i64
    }

    /// Returns `None` for a job that never began, or has nothing to say.
    fn explanation(&self) -> Option<String> {
        if self.served.is_none() && self.own.is_none() && self.notes.is_empty() {
            return None;
        }
        let first = match self.served {
            Some(Served::Hit) => Some("cached".to_owned()),
            Some(Served::SharedHit) => Some("from the shared cache".to_owned()),
            _ => self.miss().map(|miss| miss.text),
        };
        let mut parts: Vec<String> = first.into_iter().chain(self.notes.iter().cloned()).collect();
        parts.extend((self.bypass == Some(Bypass::Failed)).then(|| "not cached: it failed".into()));
        if !self.added.is_empty() {
            let counted = |(Purpose(name), &count): (&Purpose, &usize)| {
                if count > 1 { format!("{count} {name}") } else { (*name).to_owned() }
            };
            let added: Vec<String> = self.added.iter().map(counted).collect();
            parts.push(format!("added jobs: {}", added.join(", ")));
        }
        Some(parts.join("; ")).filter(|text| !text.is_empty())
    }
}
