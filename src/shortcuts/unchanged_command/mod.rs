//! Serves a command whose every job would hit with its finished outputs, kept as one record.
//!
//! Putting them together again takes a temporary folder and a dozen files, which is most of the time of such
//! a build. A command that printed anything is never kept.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Chain, CommandOutput, Info, MadeBy, Request, Shortcut, StoredFile, Succeeded, Trust};
use crate::cache::{Key, Record};
use crate::deps::DepFingerprint;
use crate::exec::{Compiler, JobContext, Session, output_mode, own_cpu};
use crate::job::{Action, JobKind, Place, Plan};
use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::disk::{Stamp, has_text};
use crate::sys::threads::lock;

const INFO: Info = Info { name: "an unchanged command", declines_as: None, trust: Trust::Stored };
/// A larger output takes so long to copy that the shortcut would only fill the cache.
const MAX_OUTPUT_SIZE: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
struct CommandRecord {
    fingerprint: DepFingerprint,
    made_by: MadeBy,
    output: CommandOutput,
}

impl Record for CommandRecord {
    const NAME: &'static str = "unchanged";
    const VERSION: u32 = 2;
}

/// What one job adds to the record.
#[derive(Default)]
struct JobPart {
    /// This is set for a compile or a device link whose result may be kept.
    time: Option<Duration>,
    fingerprint: Option<DepFingerprint>,
    made_by: MadeBy,
    /// This is set once the job has ended, with nothing printed.
    files: Option<Vec<StoredFile>>,
}

struct UnchangedCommand {
    /// A command whose outputs do not follow from its plan and the files that its compiles read has none.
    key: Option<Digest>,
    parts: Mutex<Vec<JobPart>>,
}

pub fn new(session: &Session) -> Box<dyn Shortcut> {
    let parts = session.plan.jobs.iter().map(|_| JobPart::default()).collect();
    Box::new(UnchangedCommand { key: key_of(session), parts: Mutex::new(parts) })
}

fn is_delivered(place: &Place) -> bool {
    matches!(place, Place::Output(_) | Place::SideOutput(_))
}

fn key_of(session: &Session) -> Option<Digest> {
    let (plan, toolchain) = (session.plan, session.toolchain);
    let has_plain_files =
        plan.files.iter().all(|place| matches!(place, Place::Scratch(_)) || is_delivered(place));
    if session.cache.is_none() || session.is_clang_wrapped || session.is_lld_wrapped || !has_plain_files {
        return None;
    }
    let mut sources = Vec::new();
    for job in &plan.jobs {
        match &job.action {
            Action::Compile(compile) => {
                let policy = compile.cache_policy.as_ref().ok().filter(|policy| !policy.lacks_unit_id)?;
                sources.push((session.files.digest(&policy.source)?, policy.uses_own_cpu.then(own_cpu)));
            }
            Action::DeviceLink(_, None) if job.source.is_some() => {}
            Action::Step { .. } => {}
            _ => return None,
        }
    }
    // Steps are our own code, so this very program is part of the key.
    let tools = (Compiler::of(session), toolchain.lld_identity(), Stamp::of("/proc/self/exe".as_ref())?);
    Some(digest_of(&(format!("{plan:?}"), sources, tools)))
}

/// Returns `None` unless every job has given its part.
fn join(plan: &Plan, parts: Vec<JobPart>) -> Option<CommandRecord> {
    let (mut files, mut times, mut made_by) = (Vec::new(), Vec::new(), MadeBy::new());
    for (job, part) in plan.jobs.iter().zip(&parts) {
        files.extend(part.files.as_ref()?);
        times.push(if job.kind() == JobKind::Step { Duration::ZERO } else { part.time? });
        made_by.extend(part.made_by.iter().cloned());
    }
    // A new object must never stand beside an old depfile.
    files.sort_by_key(|stored: &StoredFile| matches!(plan.files[stored.file], Place::Output(_)));
    let fingerprint = DepFingerprint::union(parts.iter().flat_map(|part| &part.fingerprint));
    Some(CommandRecord { fingerprint, made_by, output: CommandOutput { files, times } })
}

impl Shortcut for UnchangedCommand {
    fn info(&self) -> &'static Info {
        &INFO
    }

    fn serve_command(&self, session: &Session, chain: Chain) -> Option<CommandOutput> {
        let (cache, key) = (session.cache.as_ref()?, Key::new(&self.key?));
        let mut record: CommandRecord = cache.get(&key)?;
        if record.fingerprint.first_change(&session.files).is_some()
            || chain.first_barred(&record.made_by, session).is_some()
        {
            return None;
        }
        if record.fingerprint.renew_stamps(&session.files) {
            cache.put_locally(&key, &record);
        }
        Some(record.output)
    }

    fn keep<'a: 'o, 'o>(&'a self, job: Succeeded<'a, 'o>) -> BoxFuture<'o, Result<()>> {
        let Succeeded { request, output, chain } = job;
        // A compile that was found by its text has no fingerprint, and must be looked up anew each time.
        let is_proved = output.fingerprint.is_some() || matches!(request, Request::DeviceLink(..));
        // The bytes of a whole command are verified as they are, so they must not vary.
        if self.key.is_some() && is_proved && output.bypass.is_none() && chain.is_exact(&output.made_by) {
            lock(&self.parts)[request.context().task.index] = JobPart {
                time: Some(output.time),
                fingerprint: output.fingerprint.clone(),
                made_by: output.made_by.clone(),
                files: None,
            };
        }
        Box::pin(async { Ok(()) })
    }

    fn job_ended(&self, context: &JobContext) {
        let (session, task) = (context.session, &context.task);
        let Some(cache) = session.cache.as_ref().filter(|_| self.key.is_some()) else { return };
        if has_text(&task.stderr()) || has_text(&task.stdout()) {
            return;
        }
        let delivered = task.job.outputs.iter().filter(|file| is_delivered(&session.plan.files[file.0]));
        let files = delivered.map(|&file| {
            task.path(file).metadata().ok().filter(|found| found.len() <= MAX_OUTPUT_SIZE)?;
            let content = cache.add_file(task.path(file))?;
            Some(StoredFile { file: file.0, content, mode: output_mode(task) })
        });
        let files = files.collect();
        lock(&self.parts)[task.index].files = files;
    }

    fn finish(&self, session: &Session) {
        let record = join(session.plan, std::mem::take(&mut lock(&self.parts)));
        if let (Some(cache), Some(key), Some(record)) = (&session.cache, self.key, record) {
            cache.put(Key::new(&key), record);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Command, Job, Side};

    #[test]
    fn a_command_is_kept_only_if_every_job_may_be_and_its_depfile_goes_first() {
        let job =
            Job::new(Side::Host, None, Action::DeviceLink(Command::new("lld", Vec::new()), None), Vec::new());
        let files = vec![Place::Output("k.o".into()), Place::SideOutput("k.d".into())];
        let plan = Plan { files, jobs: vec![job.clone(), job], ..Plan::default() };
        let part = |file| JobPart {
            time: Some(Duration::from_secs(1)),
            fingerprint: Some(DepFingerprint::sample()),
            made_by: ["twins".to_owned()].into(),
            files: Some(vec![StoredFile { file, content: [3; 32], mode: 0o666 }]),
        };
        let record = join(&plan, vec![part(0), part(1)]).unwrap();
        assert_eq!(record.output.files.iter().map(|stored| stored.file).collect::<Vec<_>>(), [1, 0]);
        crate::cache::assert_pinned(&record);
        assert!(join(&plan, vec![part(0), JobPart { time: None, ..part(1) }]).is_none());
        assert!(join(&plan, vec![part(0), JobPart { files: None, ..part(1) }]).is_none());
    }
}
