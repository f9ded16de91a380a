//! One compile: its key, the results stored under that key, and the run that adds one.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::headers::Precompiled;
use super::history::{History, KeyParts};
use super::observe::{Observation, Observed};
use super::results::Made;
use super::snapshot::Snapshot;
use super::{Cache, Lookup, Served};
use crate::plan::{Arg, Bypass, Compile, Reuse, Side};
use crate::run::Task;
use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::process::Exit;

/// Results kept for one source and line, which differ in their headers.
const MAX_CANDIDATES: usize = 6;

#[derive(Serialize, Deserialize)]
pub struct Candidate {
    snapshot: Snapshot,
    made: Made,
    depfile: Digest,
    /// Its bytes may then differ from a plain compile's, so it serves only where reuse is allowed.
    reused_headers: bool,
}

pub struct Compiling<'a> {
    pub cache: &'a Cache<'a>,
    pub task: &'a Task<'a>,
    pub compile: &'a Compile,
    pub reuse: &'a Reuse,
    /// None if the source is no plain file.
    pub key: Option<KeyParts>,
}

impl Cache<'_> {
    pub(super) fn compiling<'a>(
        &'a self,
        task: &'a Task,
        compile: &'a Compile,
        reuse: &'a Reuse,
    ) -> Compiling<'a> {
        let key = || {
            let portable = |word: &'a OsString| {
                reuse.portable_words.iter().find(|(own, _)| own == word).map_or(word, |(_, other)| other)
            };
            let flags: Vec<&OsString> = compile.flags.iter().map(portable).collect();
            let lists_system_headers = compile.depfile.is_none_or(|depfile| depfile.lists_system_headers);
            let action = self.digest_of_args(task, &compile.action)?;
            let options = digest_of(&(
                flags,
                action,
                &reuse.folder,
                lists_system_headers,
                reuse.uses_own_cpu.then(own_cpu),
            ));
            let source = self.files.digest(&reuse.source)?;
            Some(KeyParts { clang: self.tools.clang, variables: self.settings.variables, options, source })
        };
        Compiling { cache: self, task, compile, reuse, key: key() }
    }
}

/// What `-march=native` stands for.
pub fn own_cpu() -> Vec<String> {
    let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let first = text.lines().take_while(|line| !line.is_empty());
    first
        .filter(|line| {
            ["model", "cpu family", "flags", "Features", "CPU "].iter().any(|name| line.starts_with(name))
        })
        .map(str::to_owned)
        .collect()
}

impl Compiling<'_> {
    fn candidates(&self) -> Vec<Candidate> {
        self.key.and_then(|key| self.cache.store.read(&digest_of(&key), "compile")).unwrap_or_default()
    }

    fn history_key(&self, side: &Side) -> Digest {
        let source = std::path::absolute(&self.reuse.source).unwrap_or_default();
        digest_of(&(source.as_os_str(), side.to_string()))
    }

    pub fn history(&self, side: &Side) -> Option<History> {
        self.cache.store.read(&self.history_key(side), "history")
    }

    pub fn depfile(&self) -> PathBuf {
        self.compile.depfile.map_or_else(
            || self.task.private_file("d"),
            |depfile| self.task.workspace.path(depfile.file).to_owned(),
        )
    }

    pub fn lookup(&self) -> Lookup {
        let (cache, store) = (self.cache, &self.cache.store);
        let mut why = None;
        for candidate in self.candidates() {
            let is_barred = candidate.reused_headers.then_some(cache.settings.no_header_reuse).flatten();
            if let Some(change) =
                is_barred.map(str::to_owned).or_else(|| candidate.snapshot.first_change(&cache.files))
            {
                why.get_or_insert(change);
                continue;
            }
            let depfile = || {
                self.compile
                    .depfile
                    .map_or(Some(()), |_| store.restore(&candidate.depfile, &self.depfile(), 0o600))
            };
            if candidate.made.restore(store, self.task).and_then(|()| depfile()).is_some() {
                cache.reused_headers.set(self.task.index, candidate.reused_headers);
                cache.rests_on.set(self.task.index, (candidate.snapshot.into(), candidate.made.time));
                return Lookup::Hit(Served::Hit { saved: candidate.made.time });
            }
            why.get_or_insert("its result was trimmed or damaged".into());
        }
        let history = self.history(&self.task.job.side);
        let since_last =
            history.zip(self.key).map(|(history, key)| history.difference(&key, &self.reuse.source));
        cache
            .why_missed
            .set(self.task.index, why.or(since_last).unwrap_or("it was not compiled before".into()));
        Lookup::Miss(history.map(|history| history.time.max(self.time_to_go_before_gpus())))
    }

    /// Runs the job, with `extra` words after its own.
    pub fn observe(&self, headers: Option<&Precompiled>, extra: Vec<Arg>) -> Result<Observed> {
        let flags = headers.map_or(self.compile.flags.iter().map(Arg::from).collect(), Precompiled::flags);
        let depfile = self.depfile();
        let observation = Observation {
            task: self.task,
            program: &self.compile.program,
            args: [flags, self.compile.action.clone(), extra].concat(),
            depfile: &depfile,
            lists_system_headers: self.compile.depfile.is_none_or(|depfile| depfile.lists_system_headers),
        };
        self.cache.files.wait_for_tick();
        let mut observed = observation.run()?;
        if let Some(reads) = &mut observed.reads {
            reads.others.extend(self.reuse.named_files.iter().cloned());
        }
        if let Some(headers) = headers {
            observed.reads = observed.reads.and_then(|reads| headers.hide(self, reads));
        }
        Ok(observed)
    }

    pub fn run(&self, may_reuse_headers: bool) -> Result<(Exit, Result<Served, Bypass>)> {
        let headers = if may_reuse_headers { self.precompiled_headers()? } else { None };
        let headers = headers.as_ref();
        let history = self.history(&self.task.job.side);
        let front_end = self.front_end(history.as_ref(), headers)?;
        let front_end_time = front_end.as_ref().map(|front_end| (front_end.observed.time, headers.is_some()));
        let remember = |time: Duration| {
            let front_end = front_end_time.or(history.and_then(|history| history.front_end));
            self.cache.store.write(
                &self.history_key(&self.task.job.side),
                "history",
                &History { key: self.key.unwrap_or_default(), time, front_end },
            );
            self.cache.reused_headers.set(self.task.index, headers.is_some());
            self.cache.count("headers_reused", headers.is_some().into());
        };
        if let Some((front_end, time)) =
            front_end.as_ref().and_then(|front_end| Some((front_end, front_end.restore(self)?)))
        {
            remember(time);
            let _ = self.keep(&front_end.observed, headers, time);
            return Ok((
                front_end.observed.exit,
                Ok(Served::StoppedEarly { saved: time.saturating_sub(front_end.observed.time) }),
            ));
        }
        let observed = self.observe(headers, Vec::new())?;
        if headers.is_some() && observed.reads.is_none() {
            // Only a plain compile is sure to fail as clang does.
            return self.run_plainly();
        }
        if !observed.exit.status.success() {
            return Ok((observed.exit, Err(Bypass::Failed)));
        }
        remember(observed.time);
        let made = self.keep(&observed, headers, observed.time);
        if let (Some(front_end), Ok(Some(made))) = (&front_end, &made) {
            front_end.keep(self, made);
        }
        Ok((observed.exit, made.map(|_| Served::Ran)))
    }

    fn run_plainly(&self) -> Result<(Exit, Result<Served, Bypass>)> {
        self.cache.explain(self.task.job, || "compiling again, with no precompiled headers".into());
        self.run(false)
    }

    pub fn keep(
        &self,
        observed: &Observed,
        headers: Option<&Precompiled>,
        time: Duration,
    ) -> Result<Option<Made>, Bypass> {
        let store = &self.cache.store;
        let (key, reads) = self.key.zip(observed.reads.as_ref()).ok_or(Bypass::HiddenInput)?;
        let snapshot = Snapshot::record(reads, headers.map(|headers| &headers.snapshot), &self.cache.files)?;
        let (Some(made), Ok(depfile)) =
            (Made::keep(store, self.task, time)?, store.add_content(&self.depfile()))
        else {
            return Ok(None);
        };
        self.cache.rests_on.set(self.task.index, (snapshot.clone().into(), time));
        let mut candidates = self.candidates();
        candidates.insert(
            0,
            Candidate { snapshot, made: made.clone(), depfile, reused_headers: headers.is_some() },
        );
        candidates.truncate(MAX_CANDIDATES);
        store.write(&digest_of(&key), "compile", &candidates);
        Ok(Some(made))
    }
}
