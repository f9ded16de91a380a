//! A shortcut for a line whose every job would hit: its finished outputs, kept as one result.
//!
//! Putting them together again takes a temporary folder and a dozen files, which is most of the
//! time of such a build.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Build;
use super::key::own_cpu;
use super::verify::is_drawn;
use crate::cache::{ActionKey, Kind, Store, output_mode};
use crate::deps::Snapshot;
use crate::job::{self, Action, FileId, Place};
use crate::run::Task;
use crate::sys::disk::entry::Digest;
use crate::sys::disk::{Destination, Stamp, digest, has_text, replace_unsupervised};

/// A larger output takes so long to copy that the shortcut would only fill the cache.
const MAX_OUTPUT_SIZE: u64 = 4 << 20;

/// A file of the plan, its content and its mode.
type Output = (usize, Digest, u32);

#[derive(Serialize, Deserialize)]
pub struct LineResult {
    snapshot: Snapshot,
    outputs: Vec<Output>,
    saved: Duration,
}

/// The result of a line, as its jobs end.
pub struct Line {
    pub key: Option<ActionKey>,
    outputs: Vec<OnceLock<Vec<Output>>>,
    compiles: Vec<OnceLock<(Snapshot, Duration)>>,
    /// What the shortcut would have delivered, if that is to be verified.
    expected: OnceLock<Vec<Output>>,
}

impl Line {
    pub fn new(jobs: usize) -> Self {
        let (outputs, compiles) = (vec![OnceLock::new(); jobs], vec![OnceLock::new(); jobs]);
        Self { key: None, outputs, compiles, expected: OnceLock::new() }
    }

    pub fn depends_on(&self, compile: usize, snapshot: Snapshot, time: Duration) {
        let _ = self.compiles[compile].set((snapshot, time));
    }
}

fn delivered(place: &Place) -> Option<&Path> {
    if let Place::Output(path) | Place::SideOutput(path) = place { Some(path) } else { None }
}

impl Build<'_> {
    /// None unless the outputs follow from the plan and the files that its compiles read.
    pub(super) fn line_key(&self) -> Option<ActionKey> {
        let cache = self.cache.as_ref().filter(|_| !self.is_clang_wrapped && !self.is_lld_wrapped)?;
        let mut sources = Vec::new();
        for job in &self.plan.jobs {
            match &job.action {
                Action::Compile(compile) => {
                    let cache_policy = compile.cache_policy.as_ref().ok()?;
                    sources.push((
                        self.files.digest(&cache_policy.source)?,
                        cache_policy.uses_own_cpu.then(own_cpu),
                    ));
                }
                Action::DeviceLink(_, None) if job.source.is_some() => {}
                Action::Step { .. } => {}
                _ => return None,
            }
        }
        let is_plain = |place: &Place| matches!(place, Place::Scratch(_)) || delivered(place).is_some();
        // Steps are our own code, so this very program is part of the key.
        let tools = (
            self.toolchain.clang_identity(),
            self.toolchain.lld_identity(),
            Stamp::of("/proc/self/exe".as_ref())?,
        );
        let settings = &cache.settings.variables;
        let key = || ActionKey::new(Kind::Line, &(format!("{:?}", self.plan), sources, tools, settings));
        self.plan.files.iter().all(is_plain).then(key)
    }

    /// Returns whether the line's outputs are now in place. A trace needs each job.
    pub fn deliver_unchanged(&self) -> bool {
        let deliver = || {
            let cache = self.cache.as_ref().filter(|_| self.trace.is_none())?;
            let mut line: LineResult = cache.local.read(&self.line.key?)?;
            line.snapshot.first_change(&self.files).is_none().then_some(())?;
            if is_drawn(cache) {
                let _ = self.line.expected.set(line.outputs);
                return None;
            }
            for (file, digest, mode) in &line.outputs {
                let Destination::File(path) = self.plan.files.get(*file)?.destination()? else {
                    return None;
                };
                replace_unsupervised(&path, *mode, |file| {
                    cache.local.copy_content(&ActionKey::of_content(digest), file)
                })?;
            }
            if line.snapshot.renew_stamps(&self.files) {
                cache.local.write(&self.line.key?, &line);
            }
            (0..self.plan.jobs.len()).for_each(|index| self.end_as_hit(index));
            cache.count("milliseconds_saved", line.saved.as_millis() as u64);
            Some(())
        };
        deliver().is_some()
    }

    /// Compares what a job wrote with what the shortcut would have delivered.
    pub(super) fn differs_from_line(&self, task: &Task) -> bool {
        let mut own = self
            .line
            .expected
            .get()
            .into_iter()
            .flatten()
            .filter(|(file, ..)| task.job.outputs.contains(&FileId(*file)));
        own.any(|(file, expected, _)| digest(task.path(FileId(*file))).ok() != Some(*expected))
    }

    /// Notes a job that succeeded, unless it had something to say.
    pub(super) fn share_in_line(&self, task: &Task) {
        let share = || {
            let cache = self
                .line
                .key
                .and(self.cache.as_ref())
                .filter(|_| !has_text(&task.stderr()) && !has_text(&task.stdout()))?;
            let output = |file: &FileId| {
                fs::metadata(task.path(*file)).ok().filter(|found| found.len() <= MAX_OUTPUT_SIZE)?;
                Some((file.0, cache.add_file(task.path(*file))?, output_mode(task)))
            };
            let own = task.job.outputs.iter().filter(|file| delivered(&self.plan.files[file.0]).is_some());
            own.map(output).collect::<Option<Vec<Output>>>()
        };
        share().into_iter().for_each(|share| _ = self.line.outputs[task.index].set(share));
    }

    pub(super) fn keep_line(&self) -> Option<()> {
        let (mut outputs, mut snapshots, mut saved) = (Vec::<Output>::new(), Vec::new(), Duration::ZERO);
        for (index, job) in self.plan.jobs.iter().enumerate() {
            outputs.extend(self.line.outputs[index].get()?);
            if job.kind() == job::JobKind::Compile {
                let (snapshot, time) = self.line.compiles[index].get()?;
                snapshots.push(snapshot);
                saved += *time;
            }
        }
        // A new object must never stand beside an old depfile.
        outputs.sort_by_key(|(file, ..)| matches!(self.plan.files[*file], Place::Output(_)));
        let snapshot = Snapshot::union(snapshots.into_iter());
        self.cache.as_ref()?.local.write(&self.line.key?, &LineResult { snapshot, outputs, saved });
        Some(())
    }
}
