//! What a job made, into the cache and back.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::job::{Action, JobKind};
use crate::run::Task;
use crate::sys::disk::entry::Digest;
use crate::sys::disk::{Input, has_text};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ActionResult {
    /// A file that the job left unwritten has no digest.
    pub outputs: Vec<Option<Digest>>,
    pub messages: Option<Digest>,
    /// The CPU time that the job takes with no shortcut.
    pub time: Duration,
}

/// Lists a job's outputs, less its depfile, which is kept whether the line asks for one or not.
pub fn outputs<'a>(task: &Task<'a>) -> impl Iterator<Item = &'a Path> + use<'a> {
    let depfile = if let Action::Compile(compile) = &task.job.action { compile.depfile } else { None };
    let task = *task;
    let files =
        task.job.outputs.iter().filter(move |&&file| depfile.is_none_or(|depfile| depfile.file != file));
    files.map(move |&file| task.path(file))
}

pub fn outputs_hold(task: &Task, text: &[u8]) -> bool {
    outputs(task).filter_map(|path| Input::open(path).ok()).any(|output| output.count(text) > 0)
}

/// Returns the mode of a job's outputs, before the umask. Lld makes its output executable.
pub fn output_mode(task: &Task) -> u32 {
    if task.job.kind() == JobKind::DeviceLink { 0o777 } else { 0o666 }
}

impl ActionResult {
    /// Adds the job's outputs and messages to the cache. Returns `None` if that cannot take them.
    pub fn store(cache: &Cache, task: &Task, time: Duration) -> Option<Self> {
        let mut digests = Vec::new();
        for (number, path) in outputs(task).enumerate() {
            digests.push(if number == 0 || path.exists() { Some(cache.add_file(path)?) } else { None });
        }
        let messages = if has_text(&task.stderr()) { Some(cache.add_file(&task.stderr())?) } else { None };
        Some(Self { outputs: digests, messages, time })
    }

    pub fn restore(&self, cache: &Cache, task: &Task) -> Option<()> {
        if outputs(task).count() != self.outputs.len() {
            return None;
        }
        for (path, digest) in outputs(task).zip(&self.outputs) {
            digest.iter().try_for_each(|&digest| cache.restore_file(digest, path, output_mode(task)))?;
        }
        self.messages.iter().try_for_each(|&digest| cache.restore_file(digest, &task.stderr(), 0o600))
    }

    pub fn contents(&self) -> Vec<Digest> {
        self.outputs.iter().chain([&self.messages]).flatten().copied().collect()
    }

    #[cfg(test)]
    pub fn sample() -> Self {
        Self {
            outputs: vec![Some([1; 32]), None],
            messages: Some([2; 32]),
            time: Duration::from_millis(1500),
        }
    }
}
