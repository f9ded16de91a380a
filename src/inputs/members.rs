//! Walks the members of an archive, thin or not, or a file as its own one member.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::archive;
use object::read::archive::ArchiveFile;

use crate::formats::FormatError;
use crate::sys::disk::Input;

pub struct Member<'a> {
    pub member: Option<&'a [u8]>,
    pub data: &'a [u8],
    /// The file that `data` lies in.
    pub file: &'a Input,
}

/// Errors name the file and the member.
pub fn each(path: &Path, mut visit: impl FnMut(&Member) -> Result<()>) -> Result<()> {
    let file = Input::open(path)?;
    let is_archive = file.starts_with(&archive::MAGIC) || file.starts_with(&archive::THIN_MAGIC);
    let whole = Member { member: None, data: &file, file: &file };
    let result = if is_archive { each_member(path, &file, visit) } else { visit(&whole) };
    result.with_context(|| path.display().to_string())
}

fn each_member(path: &Path, archive: &Input, mut visit: impl FnMut(&Member) -> Result<()>) -> Result<()> {
    for member in ArchiveFile::parse(&**archive).map_err(FormatError::from)?.members() {
        let member = member.map_err(FormatError::from)?;
        let mut visit_member = || {
            let outside;
            let (file, data) = if member.is_thin() {
                outside = open_thin_member(&path.with_file_name(OsStr::from_bytes(member.name())))?;
                (&outside, &*outside)
            } else {
                (archive, member.data(&**archive).map_err(FormatError::from)?)
            };
            visit(&Member { member: Some(member.name()), data, file })?;
            file.release_through(data);
            anyhow::Ok(())
        };
        visit_member().with_context(|| format!("member {}", printable(member.name())))?;
    }
    Ok(())
}

fn open_thin_member(path: &Path) -> Result<Input> {
    ensure!(
        path.is_file(),
        "there is no file {}\n  help: a thin archive only names its members; keep them where they were built",
        path.display()
    );
    Input::open(path)
}

pub fn printable(name: &[u8]) -> String {
    String::from_utf8_lossy(name).replace(char::is_control, "?")
}
