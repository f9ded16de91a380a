//! What a job made, into the store and back.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ActionKey, Cache, Kind, Listed, Store};
use crate::job::{self, Action, Bypass};
use crate::run::Task;
use crate::sys::disk::entry::Digest;
use crate::sys::disk::{Input, has_text};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ActionResult {
    /// None for a file that the job left unwritten.
    pub outputs: Vec<Option<Digest>>,
    pub messages: Option<Digest>,
    pub time: Duration,
}

/// A link's record is its result alone.
impl Listed for ActionResult {
    const MOST: usize = 1;

    fn contents(&self) -> Vec<Digest> {
        self.outputs.iter().chain([&self.messages]).flatten().copied().collect()
    }
}

/// A job's outputs, less its depfile, which is kept whether the line asks for one or not.
pub fn outputs<'a>(task: &Task<'a>) -> impl Iterator<Item = &'a Path> + use<'a> {
    let depfile = if let Action::Compile(compile) = &task.job.action { compile.depfile } else { None };
    let task = *task;
    let files =
        task.job.outputs.iter().filter(move |&&file| depfile.is_none_or(|depfile| depfile.file != file));
    files.map(move |&file| task.path(file))
}

/// Before the umask. lld makes its output executable.
pub fn output_mode(task: &Task) -> u32 {
    if task.job.kind() == job::JobKind::DeviceLink { 0o777 } else { 0o666 }
}

impl Cache {
    pub fn add_file(&self, file: &Path) -> Option<Digest> {
        self.local.add_content(Kind::Content, file).ok()
    }

    /// What comes from the shared store stays in the local one.
    pub fn restore_file(&self, digest: &Digest, to: &Path, mode: u32) -> Option<()> {
        let key = ActionKey::of_content(digest);
        let write = |copy: &dyn Fn(&mut File) -> Option<()>| {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(mode).open(to).ok()?;
            copy(&mut file).or_else(|| fs::remove_file(to).ok().and(None))
        };
        write(&|file| self.local.copy_content(&key, file)).or_else(|| {
            write(&|file| self.shared.as_ref()?.copy_content(&key, file))?;
            let _ = File::open(to).and_then(|mut file| self.local.put(&key, &mut file));
            Some(())
        })
    }

    /// `Ok(None)` if the store cannot take it.
    pub fn add_result(&self, task: &Task, time: Duration) -> Result<Option<ActionResult>, Bypass> {
        let (messages, scratch) = (task.stderr(), task.workspace.scratch().as_os_str().as_encoded_bytes());
        if has_text(&task.stdout()) {
            return Err(Bypass::PrintsOutput);
        }
        if has_text(&messages) && Input::open(&messages).is_ok_and(|text| text.count(scratch) > 0) {
            return Err(Bypass::SideOutput);
        }
        let add =
            |path: &Path, is_there: bool| if is_there { self.add_file(path).map(Some) } else { Some(None) };
        let result = || {
            let outputs: Vec<Option<Digest>> =
                outputs(task).map(|path| add(path, path.exists())).collect::<Option<_>>()?;
            outputs.first()?.as_ref()?;
            Some(ActionResult { outputs, messages: add(&messages, has_text(&messages))?, time })
        };
        Ok(result())
    }

    pub fn restore_outputs(&self, digests: &[Option<Digest>], task: &Task) -> Option<()> {
        (outputs(task).count() == digests.len()).then_some(())?;
        let mut written =
            outputs(task).zip(digests).filter_map(|(path, digest)| Some((path, digest.as_ref()?)));
        written.try_for_each(|(path, digest)| self.restore_file(digest, path, output_mode(task)))
    }

    pub fn restore(&self, result: &ActionResult, task: &Task) -> Option<()> {
        self.restore_outputs(&result.outputs, task)?;
        result.messages.iter().try_for_each(|digest| self.restore_file(digest, &task.stderr(), 0o600))
    }
}
