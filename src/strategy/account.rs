//! What became of each planned job, for the counters, the trace and `HIPDRV_EXPLAIN`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use super::Build;
use super::compile::Code;
use super::jobs::{Purpose, Run};
use crate::exec::Finished;
use crate::job::{Bypass, Job, JobKind, Side};
use crate::run::say;
use crate::sys::process::Exit;
use crate::trace::{Cause, CauseKind, Record};

/// How a job's result came about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Served {
    #[default]
    Ran,
    Hit,
    /// The shared store had its result.
    SharedHit,
    /// Its front end gave IR that was seen before, so its back end was skipped.
    StoppedEarly,
    /// It is another GPU's result under this GPU's name.
    Twin,
    Bypassed,
    /// A cluster ran it.
    Remote,
    /// A cluster had its result.
    RemoteHit,
    /// It was meant for a cluster, and ran here.
    FellBack,
}

impl Served {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ran => "ran",
            Self::Hit => "hit",
            Self::SharedHit => "shared-hit",
            Self::StoppedEarly => "stopped-early",
            Self::Twin => "twin",
            Self::Bypassed => "bypassed",
            Self::Remote => "remote",
            Self::RemoteHit => "remote-hit",
            Self::FellBack => "fallback",
        }
    }
}

/// Why a job had to run, for a report and for a person.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Miss {
    pub cause: Cause,
    pub text: String,
}

impl Miss {
    pub fn new(kind: CauseKind, subject: impl ToString, text: impl ToString) -> Self {
        Self { cause: Cause { kind, subject: subject.to_string() }, text: text.to_string() }
    }

    pub fn of_file(kind: CauseKind, path: &Path, what: &str) -> Self {
        let shown = path.strip_prefix(".").unwrap_or(path).display();
        Self::new(kind, &shown, format!("{shown} {what}"))
    }
}

#[derive(Default)]
pub struct Story {
    pub served: Served,
    pub saved: Duration,
    pub miss: Option<Miss>,
    bypass: Option<Bypass>,
    fell_back: bool,
    fallbacks: Vec<Cause>,
    notes: Vec<String>,
    added: BTreeMap<&'static str, usize>,
    /// The job that gave its result, if one did.
    pub own: Option<Finished>,
    /// What is known of a compile's code.
    pub code: Option<Code>,
    /// It ran a compile whose dependencies nothing recorded.
    pub is_unwatched: bool,
    pub expected: Duration,
    pub last_memory: u64,
    pub files: usize,
    pub has_ended: bool,
}

impl<'a> Run<'a> {
    pub fn story(&self) -> MutexGuard<'a, Story> {
        self.build.story(self.task.index)
    }

    pub fn note(&self, text: impl ToString) {
        self.story().notes.push(text.to_string());
    }

    pub fn serve(&self, served: Served, saved: Duration) {
        let mut story = self.story();
        (story.served, story.saved) = (served, saved);
    }

    /// A shortcut was not taken.
    pub fn fall_back(&self, kind: CauseKind, why: impl ToString) {
        let what = match kind {
            CauseKind::NoHeaderReuse => "no header reuse",
            CauseKind::NoTwin => "no twin",
            _ => "runs here, not on the cluster",
        };
        self.note(format!("{what}: {}", why.to_string()));
        self.story().fallbacks.push(Cause { kind, subject: why.to_string() });
    }

    /// The cluster failed it.
    pub fn fall_back_from_cluster(&self) {
        self.story().fell_back = true;
    }

    pub fn bypass(&self, reason: Bypass) {
        let option = if let Bypass::UnknownOption(word) = &reason {
            format!(" ({})", super::key::without_value(word))
        } else {
            String::new()
        };
        let why = format!("{}{option}", reason.describe().1);
        let mut story = self.story();
        if reason != Bypass::Failed {
            story.miss = Some(Miss::new(CauseKind::NotCacheable, &why, format!("not cached: {why}")));
        } else {
            story.notes.push(format!("not cached: {why}"));
        }
        story.bypass = Some(reason);
    }

    /// Every job that ends passes through here.
    pub fn ran(&self, purpose: Purpose, finished: Finished) {
        let mut story = self.story();
        let added = match purpose {
            Purpose::Own => story.own.replace(finished).map(|earlier| (Purpose::Discarded, earlier)),
            _ => Some((purpose, finished)),
        };
        if let Some((purpose, finished)) = added {
            *story.added.entry(purpose.name().unwrap_or_default()).or_default() += 1;
            self.trace(&story, purpose, &finished);
        }
    }

    /// `whole` spans all that was done for the planned job.
    pub fn end(&self, whole: Finished) {
        let mut story = self.story();
        if story.bypass.is_some() {
            story.served = Served::Bypassed;
        }
        self.build.count(self.task.job, &story);
        if story.fell_back {
            story.served = Served::FellBack;
        }
        // Neither a wait for a slot nor an added job's cost is its own.
        let is_all_own = story.expected.is_zero() && story.added.is_empty();
        let started = if is_all_own { whole.started } else { SystemTime::now() };
        let mut own = story.own.unwrap_or(Finished::since(started, Exit::default()));
        own.exit.status = whole.exit.status;
        self.trace(&story, Purpose::Own, &own);
        story.has_ended = true;
        if whole.succeeded() && !story.is_unwatched {
            self.build.share_in_line(&self.task);
        }
    }

    fn trace(&self, story: &Story, purpose: Purpose, finished: &Finished) {
        let (Some(trace), job) = (&self.build.trace, self.task.job) else { return };
        let is_own = purpose == Purpose::Own;
        let served = if is_own { story.served } else { Served::Ran };
        let record = trace.record_of(
            job.source.as_deref().unwrap_or(self.build.subject),
            &job.side,
            job.kind(),
            finished,
            served,
        );
        trace.add(&Record {
            saved: if is_own { story.saved.as_micros() as u64 } else { 0 },
            failed: is_own && record.failed,
            purpose: purpose.name().map(str::to_owned),
            number: self.task.index,
            after: self.task.after.to_vec(),
            miss: story.miss.as_ref().map(|miss| miss.cause.clone()),
            fallbacks: if is_own { story.fallbacks.clone() } else { Vec::new() },
            ..record
        });
    }
}

impl Build<'_> {
    pub(super) fn story(&self, index: usize) -> MutexGuard<'_, Story> {
        self.stories[index].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells of a job whose result came with that of the whole line.
    pub(super) fn end_as_hit(&self, index: usize) {
        let mut story = self.story(index);
        (story.served, story.has_ended) = (Served::Hit, true);
        self.count(&self.plan.jobs[index], &story);
    }

    fn count(&self, job: &Job, story: &Story) {
        let (Some(cache), Some(kind)) = (&self.cache, counted_kind(job)) else { return };
        let name = match (story.served, &story.bypass) {
            (_, Some(reason)) => format!("bypassed.{}", reason.describe().0),
            (Served::Hit | Served::SharedHit, _) => format!("hits.{kind}"),
            (Served::StoppedEarly, _) => "stopped_early".into(),
            (Served::Twin, _) => "twins".into(),
            _ => format!("misses.{kind}"),
        };
        cache.count(&name, 1);
        cache.count("milliseconds_saved", story.saved.as_millis() as u64);
        if story.served == Served::SharedHit {
            cache.count("shared.hits", 1);
            cache.count("shared.milliseconds_saved", story.saved.as_millis() as u64);
        } else if cache.shared.is_some() && story.served != Served::Hit && story.bypass.is_none() {
            cache.count("shared.misses", 1);
        }
        cache.count("remote.fallbacks", story.fell_back.into());
    }

    /// Prints a line for each source and story, with the sides that share it.
    pub(super) fn explain(&self) {
        let mut lines: Vec<(Option<&Path>, String, Vec<String>)> = Vec::new();
        for (index, job) in
            self.plan.jobs.iter().enumerate().filter(|(_, job)| self.explains && counted_kind(job).is_some())
        {
            let story = self.story(index);
            let first = match story.served {
                Served::Hit => Some("cached"),
                Served::SharedHit => Some("from the shared cache"),
                _ => story.miss.as_ref().map(|miss| &*miss.text),
            };
            let added = story
                .added
                .iter()
                .map(|(name, &count)| if count > 1 { format!("{count} {name}") } else { (*name).into() });
            let added = (!story.added.is_empty())
                .then(|| format!("added jobs: {}", added.collect::<Vec<_>>().join(", ")));
            let parts: Vec<&str> =
                first.into_iter().chain(story.notes.iter().chain(&added).map(|note| &**note)).collect();
            let (source, text) = (job.source.as_deref(), parts.join("; "));
            let side =
                format!("{}{}", job.side, if job.kind() == JobKind::DeviceLink { " link" } else { "" });
            match lines.iter_mut().find(|line| (line.0, &line.1) == (source, &text)) {
                _ if parts.is_empty()
                    || !story.has_ended && story.own.is_none() && story.notes.is_empty() => {}
                Some((.., sides)) => sides.push(side),
                None => lines.push((source, text, vec![side])),
            }
        }
        for (source, text, sides) in lines {
            let source = source.map(|source| format!("{}: ", source.display())).unwrap_or_default();
            say(format!("hipdrv: {source}{}: {text}\n", sides.join(", ")));
        }
    }
}

fn counted_kind(job: &Job) -> Option<&'static str> {
    match (job.kind(), &job.side) {
        (JobKind::DeviceLink, _) => Some("device_link"),
        (JobKind::Compile, Side::Device(_)) => Some("device_compile"),
        (JobKind::Compile, Side::Host) => Some("host_compile"),
        _ => None,
    }
}
