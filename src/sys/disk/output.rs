//! Writes a file whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use bstr::io::BufReadExt;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use crate::sys::process::supervisor;

/// The kernel gives up on a chain of links at this length.
const MAX_LINKS: usize = 40;

pub type Sink<'a> = BufWriter<&'a File>;

/// What an output's name turns out to be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Destination {
    /// A name that a rename replaces, whether or not it is there.
    File(PathBuf),
    /// A pipe, a device or an open descriptor, which is written into.
    Stream(PathBuf),
}

impl Destination {
    /// Finds where an output goes. As with clang and ld, a symbolic link is itself replaced, and the file
    /// behind it is left alone. A link to a stream, such as `/dev/stdout`, is that stream.
    pub fn of(named: &Path) -> Self {
        match Self::behind_links(named) {
            Self::File(_) => Self::File(named.to_owned()),
            stream => stream,
        }
    }

    /// Finds where a depfile or a report goes. Clang writes those through a symbolic link.
    pub fn behind_links(named: &Path) -> Self {
        let mut path = named.to_owned();
        for _ in 0..MAX_LINKS {
            // A link to a descriptor may lead to a plain file that its opener still holds.
            if path.starts_with("/dev/fd") || path.starts_with("/proc") {
                return Self::Stream(named.to_owned());
            }
            match fs::read_link(&path) {
                Ok(target) => path = path.parent().unwrap_or(&path).join(target),
                Err(_) if fs::metadata(&path).is_ok_and(|found| !found.is_file()) => {
                    return Self::Stream(named.to_owned());
                }
                Err(_) => return Self::File(path),
            }
        }
        Self::File(named.to_owned())
    }

    fn write(&self, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
        match self {
            Self::File(file) => replace(file, write),
            Self::Stream(stream) => fill(&File::options().append(true).open(stream)?, write),
        }
    }
}

/// Writes the output that the user named, which may be a pipe or a device. A symbolic link is replaced.
pub fn write_named(path: &Path, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    Destination::of(path).write(write).with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a depfile or a report. A symbolic link stays, and the file behind it is replaced.
pub fn write_through_links(path: &Path, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    Destination::behind_links(path).write(write).with_context(|| format!("cannot write {}", path.display()))
}

pub fn replace(path: &Path, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_file_name(unique_name(".hipdrv-"));
    let file = supervisor::temporary(&draft, || File::create_new(&draft))?;
    let result = fill(&file, write).and_then(|()| fs::rename(&draft, path));
    if result.is_err() {
        let _ = fs::remove_file(&draft);
    }
    supervisor::keep(&draft);
    result
}

/// Replaces a file with no supervisor to start, since the new one has no name until it is whole.
pub fn replace_unsupervised(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut File) -> Option<()>,
) -> Option<()> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let folder = Path::new(".").join(path.parent()?);
    let mut nameless = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok()?);
    write(&mut nameless)?;
    let handle = format!("/proc/self/fd/{}", nameless.as_raw_fd());
    let draft = path.with_file_name(unique_name(".hipdrv-"));
    rustix::fs::linkat(CWD, handle, CWD, &draft, AtFlags::SYMLINK_FOLLOW).ok()?;
    fs::rename(&draft, path).inspect_err(|_| _ = fs::remove_file(&draft)).ok()
}

pub fn create_with_mode(path: &Path, mode: u32) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(mode).open(path)
}

pub fn rewrite_lines(
    path: &Path,
    mut rewrite: impl FnMut(&[u8], &mut Sink) -> io::Result<()>,
) -> io::Result<()> {
    let mut text = BufReader::new(File::open(path)?);
    replace(path, |out| text.for_byte_line_with_terminator(|line| rewrite(line, out).map(|()| true)))
}

/// Makes a new folder that only this user can enter, and that goes when this process ends.
pub fn temporary_folder(parent: &Path, prefix: &str) -> io::Result<PathBuf> {
    let folder = std::path::absolute(parent.join(unique_name(prefix)))?;
    supervisor::temporary(&folder, || DirBuilder::new().mode(0o700).create(&folder))?;
    Ok(folder)
}

/// A [`temporary_folder`] in the system's.
pub fn scratch_folder(system: &Path) -> Result<PathBuf> {
    temporary_folder(system, "hipdrv-").map_err(|error| {
        let help = "help: set TMPDIR to a folder that you can write to";
        anyhow!("cannot make temporary files in {}: {error}\n  {help}", system.display())
    })
}

/// Makes the folders that lead from `root` to `file`. It never makes `root` itself, since a signal may have had
/// that temporary folder removed while this thread went on.
pub fn create_folders_within(root: &Path, file: &Path) -> io::Result<()> {
    let folders: Vec<&Path> = file.ancestors().skip(1).take_while(|folder| *folder != root).collect();
    folders.into_iter().rev().try_for_each(|folder| match fs::create_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    })
}

/// The hasher's keys come from the system, so no other user can foresee the name.
fn unique_name(prefix: &str) -> String {
    format!("{prefix}{:016x}", RandomState::new().hash_one(0))
}

fn fill(file: &File, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
    let mut sink = BufWriter::new(file);
    write(&mut sink)?;
    sink.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_changes_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("out");
        fs::write(&path, "old").unwrap();
        let fail_midway =
            |sink: &mut Sink| sink.write_all(&[1; 100_000]).and(Err(io::ErrorKind::StorageFull.into()));
        assert!(write_named(&path, fail_midway).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_link_is_written_through_only_on_request_and_with_the_usual_mode() {
        let scratch = tempfile::tempdir().unwrap();
        let (real, link) = (scratch.path().join("real"), scratch.path().join("link"));
        fs::write(&real, "old").unwrap();
        let usual = fs::metadata(&real).unwrap().permissions();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        write_through_links(&link, |sink| sink.write_all(b"new")).unwrap();
        write_named(&link, |sink| sink.write_all(b"newer")).unwrap();
        assert_eq!(fs::read_to_string(&link).unwrap(), "newer");
        assert_eq!(fs::read_to_string(&real).unwrap(), "new");
        assert_eq!(fs::metadata(&real).unwrap().permissions(), usual);
    }
}
