//! What a job made, into the store and back.

use std::fs;
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::time::Duration;

use bstr::io::BufReadExt;
use serde::{Deserialize, Serialize};

use super::store::Store;
use crate::plan::{Action, Bypass, Kind};
use crate::run::{Task, without_colour};
use crate::sys::disk::entry::Digest;
use crate::sys::disk::replace;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Made {
    /// None for a file that the job left unwritten.
    outputs: Vec<Option<Digest>>,
    pub messages: Option<Digest>,
    pub time: Duration,
}

/// A job's outputs, less its depfile, which is kept whether the line asks for one or not.
fn outputs<'a>(task: &Task<'a>) -> impl Iterator<Item = &'a Path> {
    let depfile = if let Action::Compile(compile) = &task.job.action { compile.depfile } else { None };
    let (files, workspace) = (task.job.outputs.iter(), task.workspace);
    files
        .filter(move |&&file| depfile.is_none_or(|depfile| depfile.file != file))
        .map(|&file| workspace.path(file))
}

/// Before the umask. lld makes its output executable.
pub fn output_mode(task: &Task) -> u32 {
    if task.job.kind() == Kind::DeviceLink { 0o777 } else { 0o666 }
}

pub fn has_text(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.len() > 0)
}

pub fn mentions(file: &Path, path: &Path) -> bool {
    let finder = memchr::memmem::Finder::new(path.as_os_str().as_encoded_bytes());
    let lines = fs::File::open(file).map(|file| BufReader::new(file).byte_lines());
    lines.is_ok_and(|lines| lines.map_while(Result::ok).any(|line| finder.find(&line).is_some()))
}

/// Messages are kept in colour, since that can be taken out and not put back.
pub fn match_colour(task: &Task) {
    let messages = task.stderr();
    if matches!(&task.job.action, Action::Compile(compile) if !compile.colour) && has_text(&messages) {
        let _ = rewrite_lines(&messages, |line, out| out.write_all(&without_colour(line)));
    }
}

pub fn rewrite_lines(
    path: &Path,
    mut rewrite: impl FnMut(&[u8], &mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut text = BufReader::new(fs::File::open(path)?);
    Ok(replace(path, |out| text.for_byte_line_with_terminator(|line| rewrite(line, out).map(|()| true)))?)
}

impl Made {
    /// `Ok(None)` if the store cannot take it.
    pub fn keep(store: &Store, task: &Task, time: Duration) -> Result<Option<Self>, Bypass> {
        let messages = task.stderr();
        if has_text(&task.stdout()) {
            return Err(Bypass::PrintsOutput);
        }
        if mentions(&messages, task.workspace.scratch()) {
            return Err(Bypass::SideOutput);
        }
        let add = |path: &Path, is_there: bool| is_there.then(|| store.add_content(path)).transpose().ok();
        let made = || {
            let outputs: Vec<Option<Digest>> =
                outputs(task).map(|path| add(path, path.exists())).collect::<Option<_>>()?;
            outputs.first()?.as_ref()?;
            Some(Self { outputs, messages: add(&messages, has_text(&messages))?, time })
        };
        Ok(made())
    }

    pub fn restore_outputs(&self, store: &Store, task: &Task) -> Option<()> {
        (outputs(task).count() == self.outputs.len()).then_some(())?;
        let made = outputs(task).zip(&self.outputs);
        made.filter_map(|(path, digest)| Some((path, digest.as_ref()?)))
            .try_for_each(|(path, digest)| store.restore(digest, path, output_mode(task)))
    }

    pub fn restore(&self, store: &Store, task: &Task) -> Option<()> {
        self.restore_outputs(store, task)?;
        self.messages.iter().try_for_each(|digest| store.restore(digest, &task.stderr(), 0o600))
    }
}
