//! A shortcut for a line whose every job would hit: its finished outputs, kept as one result.
//!
//! Putting them together again takes a temporary folder and a dozen files, which is most of the
//! time of such a build.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::compile::own_cpu;
use super::results::{has_text, output_mode};
use super::snapshot::Snapshot;
use super::{Cache, Served};
use crate::plan::{Action, Job, Kind, Place};
use crate::run::Task;
use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::disk::{Destination, Stamp};

/// A larger output takes so long to copy that the shortcut would only fill the cache.
const MAX_OUTPUT_SIZE: u64 = 4 << 20;

/// A file of the plan, its content and its mode.
pub type Output = (usize, Digest, u32);

#[derive(Serialize, Deserialize)]
pub struct Whole {
    snapshot: Snapshot,
    outputs: Vec<Output>,
    saved: Duration,
}

fn delivered(place: &Place) -> Option<&Path> {
    if let Place::Output(path) | Place::SideOutput(path) = place { Some(path) } else { None }
}

impl Cache<'_> {
    /// None unless the outputs follow from the plan and the files that its compiles read.
    pub(super) fn whole_key(&self) -> Option<Digest> {
        let mut sources = Vec::new();
        for job in &self.plan.jobs {
            match &job.action {
                Action::Compile(compile) => {
                    let reuse = compile.reuse.as_ref().ok()?;
                    sources.push((self.files.digest(&reuse.source)?, reuse.uses_own_cpu.then(own_cpu)));
                }
                Action::DeviceLink(_, None) if job.source.is_some() => {}
                Action::Step { .. } => {}
                _ => return None,
            }
        }
        let is_plain = |place: &Place| matches!(place, Place::Scratch(_)) || delivered(place).is_some();
        // Steps are our own code, so this very program is part of the key.
        let tools = (self.tools.clang, self.tools.lld, Stamp::of("/proc/self/exe".as_ref())?);
        let settings = (self.settings.variables, self.settings.no_header_reuse);
        self.plan
            .files
            .iter()
            .all(is_plain)
            .then(|| digest_of(&(format!("{:?}", self.plan), sources, tools, settings)))
    }

    /// Returns whether the line's outputs are now in place.
    pub fn deliver_whole(&self) -> bool {
        let stored = self.whole_key.and_then(|key| self.store.read::<Whole>(&key, "line"));
        let Some(whole) = stored.filter(|whole| whole.snapshot.first_change(&self.files).is_none()) else {
            return false;
        };
        if whole.outputs.iter().any(|output| self.put_in_place(output).is_none()) {
            return false;
        }
        let is_cached = |job: &&Job| job.kind() != Kind::Step;
        self.plan
            .jobs
            .iter()
            .filter(is_cached)
            .for_each(|job| self.tally(job, "", Ok(Served::Hit { saved: Duration::ZERO })));
        self.count("milliseconds_saved", whole.saved.as_millis() as u64);
        true
    }

    /// The file has no name until it is whole, so there is nothing to clean up, whatever happens.
    fn put_in_place(&self, (file, digest, mode): &Output) -> Option<()> {
        let Destination::File(path) = Destination::of(delivered(self.plan.files.get(*file)?)?) else {
            return None;
        };
        let folder = Path::new(".").join(path.parent()?);
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let mut nameless = File::from(rustix::fs::open(&folder, flags, Mode::from_raw_mode(*mode)).ok()?);
        self.store.copy_content(digest, &mut nameless)?;
        let _ = fs::remove_file(&path);
        let handle = format!("/proc/self/fd/{}", nameless.as_raw_fd());
        rustix::fs::linkat(CWD, handle, CWD, &path, AtFlags::SYMLINK_FOLLOW).ok()
    }

    /// Notes a job that succeeded, unless it had something to say.
    pub fn share_in_whole(&self, task: &Task) {
        let share = || {
            // A step's fallback is a compile that nothing has watched.
            let has_run_fallback = task.job.kind() == Kind::Step && task.stdout().exists();
            self.whole_key
                .filter(|_| !has_run_fallback && !has_text(&task.stderr()) && !has_text(&task.stdout()))?;
            let output = |file: &crate::plan::FileId| {
                let path = task.workspace.path(*file);
                fs::metadata(path).ok().filter(|found| found.len() <= MAX_OUTPUT_SIZE)?;
                Some((file.0, self.store.add_content(path).ok()?, output_mode(task)))
            };
            let own = task.job.outputs.iter().filter(|file| delivered(&self.plan.files[file.0]).is_some());
            own.map(output).collect::<Option<Vec<Output>>>()
        };
        share().into_iter().for_each(|share| self.shares.set(task.index, share));
    }

    pub(super) fn keep_whole(&self) -> Option<()> {
        let mut whole = Whole { snapshot: Snapshot::default(), outputs: Vec::new(), saved: Duration::ZERO };
        let mut snapshots = Vec::new();
        for (index, job) in self.plan.jobs.iter().enumerate() {
            whole.outputs.extend(self.shares.get(&index)?);
            if job.kind() == Kind::Compile {
                let (snapshot, time) = self.rests_on.get(&index)?;
                snapshots.push(snapshot);
                whole.saved += time;
            }
        }
        whole.snapshot = Snapshot::union(snapshots.iter().map(|snapshot| &**snapshot));
        // A new object must never stand beside an old depfile.
        whole.outputs.sort_by_key(|(file, ..)| matches!(self.plan.files[*file], Place::Output(_)));
        self.store.write(&self.whole_key?, "line", &whole);
        Some(())
    }
}
