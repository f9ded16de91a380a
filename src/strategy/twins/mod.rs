//! Twin GPUs: one instruction set under several names. One of them, the leader, is compiled or linked,
//! and the others get its result under their own name.
//!
//! That takes the same unit, the same decisions in the device libraries, and the same back end.

mod confirm;
mod unit;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use bstr::ByteSlice;

use super::account::Served;
use super::clang::Clang;
use super::compile::{Code, Compiled, Unit};
use super::jobs::Run;
use super::verify::Shortcut;
use crate::cache::{Cache, output_mode, outputs};
use crate::formats::offload::retarget::Retarget;
use crate::job::{Job, Side};
use crate::run::Task;
use crate::sys::disk::entry::Digest;
use crate::trace::CauseKind;

/// GPUs that LLVM gives the same features and timing. This only names candidates.
const FAMILIES: [&[&str]; 5] = [
    &["gfx900", "gfx902", "gfx909", "gfx90c"],
    &["gfx1011", "gfx1012"],
    &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"],
    &["gfx1150", "gfx1152", "gfx1153"],
    &["gfx1200", "gfx1201"],
];
const POLL: Duration = Duration::from_millis(10);

/// The digest of what a job with a result, or one to come, works on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Unknown,
    BeingFound,
    Known(Option<Digest>),
}

/// The planned jobs that others may follow.
#[derive(Default)]
pub struct Leaders(Mutex<BTreeMap<usize, Work>>);

impl Leaders {
    /// The job's result came from the cache.
    pub fn offer(&self, index: usize) {
        self.set(index, Work::Unknown);
    }

    fn set(&self, index: usize, work: Work) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(index, work);
    }

    fn knows(&self, index: usize) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).contains_key(&index)
    }

    /// The one of `twins` to look at next, if any is left. Otherwise `own` leads.
    fn next(&self, own: usize, digest: Digest, twins: &[usize]) -> Option<(usize, Work)> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted = [Work::Known(Some(digest)), Work::Unknown, Work::BeingFound];
        let found = wanted
            .into_iter()
            .find_map(|work| Some((*twins.iter().find(|twin| all.get(twin) == Some(&work))?, work)));
        match found {
            Some((twin, Work::Unknown)) => _ = all.insert(twin, Work::BeingFound),
            None => _ = all.insert(own, wanted[0]),
            _ => {}
        }
        found
    }
}

fn processor(job: &Job) -> &str {
    if let Side::Device(gpu) = &job.side { &gpu.processor } else { "" }
}

fn family(processor: &str) -> &'static [&'static str] {
    FAMILIES.into_iter().find(|family| family.contains(&processor)).unwrap_or_default()
}

/// As the device libraries count: gfx90c is 9012.
fn isa_version(processor: &str) -> u32 {
    let number = u32::from_str_radix(processor.trim_start_matches("gfx"), 16).unwrap_or(0);
    ((number >> 12) * 10 + (number >> 8 & 15)) * 1000 + (number >> 4 & 15) * 100 + (number & 15)
}

/// The side's own, and then its family's.
pub fn isa_versions(side: &Side) -> Vec<u32> {
    let Side::Device(gpu) = side else { return Vec::new() };
    [&*gpu.processor].iter().chain(family(&gpu.processor)).map(|name| isa_version(name)).collect()
}

/// The jobs of the line that do what `task` does, for a GPU of its family with its settings.
fn twins_of(tasks: &[Task], task: &Task) -> Vec<usize> {
    let (job, Side::Device(gpu)) = (task.job, &task.job.side) else { return Vec::new() };
    let is_twin = |other: &&Task| {
        matches!(&other.job.side, Side::Device(twin) if twin != gpu && twin.features() == gpu.features() && family(&gpu.processor).contains(&&*twin.processor))
            && (other.job.kind(), &other.job.source) == (job.kind(), &job.source)
    };
    tasks.iter().filter(is_twin).filter(|_| outputs(task).count() == 1).map(|other| other.index).collect()
}

/// Takes the result of a twin that works on the same. Returns that twin, or None if this job is to lead.
async fn follow<'a>(run: &Run<'a>, cache: &Cache, digest: Digest) -> Result<Option<usize>> {
    let (leaders, mut twins) = (&run.build.leaders, twins_of(run.tasks, &run.task));
    // The first of a family leads in every build, so that only it needs precompiled headers and known back ends.
    if let Some(&first) = twins.first().filter(|&&first| first < run.task.index) {
        let starts_with_it = run.tasks[first].after == run.task.after;
        while starts_with_it && !leaders.knows(first) && !run.build.story(first).has_ended {
            run.node.pause(POLL).await;
        }
    }
    let mut refusal = None;
    while let Some((twin, work)) = leaders.next(run.task.index, digest, &twins) {
        match work {
            Work::BeingFound => run.node.pause(POLL).await,
            Work::Unknown => {
                let found = match Clang::of(run, run.tasks[twin]) {
                    Some(clang) => unit::of_compile(&clang).await?.map(|(digest, _)| digest).ok(),
                    None => unit::of_link(&run.tasks[twin]),
                };
                leaders.set(twin, Work::Known(found));
            }
            Work::Known(_) => match take_result(run, cache, &run.tasks[twin]).await? {
                Ok(()) => return Ok(Some(twin)),
                Err(why) => {
                    refusal = Some(why);
                    // Where the leader's code serves no other GPU, waiting for each in turn would gain nothing.
                    let code = run.build.story(twin).code.clone();
                    let is_unique =
                        |code: Code| code.same_for_versions.windows(2).all(|pair| pair[0] == pair[1]);
                    let may_serve = !code.is_some_and(is_unique);
                    twins.retain(|&other| other != twin && may_serve);
                }
            },
        }
    }
    let other_leader = || {
        let twin = twins.iter().find(|&&twin| leaders.knows(twin))?;
        Some(format!("its input is not the same as {}'s", processor(run.tasks[*twin].job)))
    };
    refusal.or_else(other_leader).into_iter().for_each(|why| run.fall_back(CauseKind::NoTwin, why));
    Ok(None)
}

async fn take_result<'a>(run: &Run<'a>, cache: &Cache, leader: &Task<'a>) -> Result<Result<(), String>> {
    let (from, to) = (processor(leader.job), processor(run.task.job));
    let Some(pair) = confirm::pair(run, cache, from, to).await? else {
        return Ok(Err(format!("this clang compiles otherwise for {from}")));
    };
    run.node.after(leader.index).await;
    let (code, saved) = {
        let story = run.build.story(leader.index);
        (story.code.clone(), story.own.map_or(story.saved, |own| own.time + story.saved))
    };
    if code.is_some_and(|code| !code.same_for_versions.contains(&isa_version(to))) {
        return Ok(Err(format!("its code or the device libraries may tell it from {from}")));
    }
    let (Some(theirs), Some(own)) = (outputs(leader).next(), outputs(&run.task).next()) else {
        return Ok(Err("it has no output".into()));
    };
    let mut data = fs::read(theirs)?;
    let said = fs::read(leader.stderr())
        .unwrap_or_default()
        .replace(format!("when compiling for {from}"), format!("when compiling for {to}"));
    let is_retargeted =
        pair.handles(&data) && Retarget { from, to, mach: pair.mach }.apply(&mut data).is_some();
    if !is_retargeted
        || data.contains_str("__oclc_ISA_version")
        || said.contains_str(from)
        || said.contains_str(leader.workspace.scratch().as_os_str().as_encoded_bytes())
    {
        return Ok(Err(format!("the result for {from} holds more of that GPU than its name")));
    }
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(output_mode(&run.task))
        .open(own)?
        .write_all(&data)?;
    fs::write(run.task.stderr(), said)?;
    run.serve(Served::Twin, saved);
    run.note(format!("made from the result for {from}, its twin"));
    Ok(Ok(()))
}

/// Returns whether the link's files are now in place.
pub async fn link(run: &Run<'_>, cache: &Cache) -> Result<bool> {
    let has_twins = !twins_of(run.tasks, &run.task).is_empty() && run.build.trusts(Shortcut::Twin);
    match has_twins.then(|| unit::of_link(&run.task)).flatten() {
        Some(digest) => Ok(follow(run, cache, digest).await?.is_some()),
        None => Ok(false),
    }
}

impl Unit<'_> {
    pub fn has_twins(&self) -> bool {
        let cache_policy = self.clang.cache_policy;
        let can_tell = cache_policy.preprocessed_is_complete && cache_policy.follows_from_ir;
        can_tell
            && !twins_of(self.clang.run.tasks, &self.clang.task).is_empty()
            && self.trusts(Shortcut::Twin)
    }

    /// Its result came from the cache, and may serve a GPU that was added since.
    pub fn offer_to_twins(&self) {
        self.clang.run.build.leaders.offer(self.clang.task.index);
    }

    /// None if this job has to compile.
    pub async fn as_twin(&self) -> Result<Option<Compiled>> {
        let (clang, run) = (&self.clang, &self.clang.run);
        if !self.has_twins() {
            return Ok(None);
        }
        let (digest, unit) = match unit::of_compile(clang).await? {
            Ok(found) => found,
            Err(why) => {
                run.build.leaders.set(run.task.index, Work::Known(None));
                run.fall_back(CauseKind::NoTwin, why);
                return Ok(None);
            }
        };
        let Some(leader) = follow(run, self.cache, digest).await? else { return Ok(None) };
        fs::rename(&unit.depfile, clang.depfile())?;
        let (code, time): (Code, Duration) =
            (run.build.story(leader).code.clone().unwrap_or_default(), run.story().saved);
        Ok(Some(Compiled::new(clang.snapshot(&unit.reads, None), Some(&unit.reads.cc1), code, time)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn isa_versions_are_the_device_libraries() {
        assert_eq!(
            ["gfx900", "gfx90c", "gfx1036", "gfx1201"].map(super::isa_version),
            [9000, 9012, 10306, 12001]
        );
    }
}
