//! Where a plan's files are while it runs, and how outputs reach their place: whole, or not at all.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::job::{Command, FileId, Job, Place, Plan};
use crate::sys::disk::{Destination, scratch_folder, temporary_folder, write_named, write_through_links};
use crate::sys::process::supervisor;
use crate::sys::streams::print_file;

/// What becomes of a file once its job has succeeded.
enum Delivery {
    None,
    Rename(PathBuf),
    Copy(PathBuf),
    /// It is copied into a file that cannot be replaced.
    Overwrite(PathBuf),
    Print,
    /// It is in its place, and is no longer to be removed.
    Keep,
}

pub struct Workspace {
    scratch: PathBuf,
    paths: Vec<PathBuf>,
    deliveries: Vec<Delivery>,
}

impl Workspace {
    pub fn create(plan: &Plan, parent: &Path) -> Result<Self> {
        Self::prepare(plan, parent).inspect_err(|_| {
            plan.files.iter().filter(|place| !matches!(place, Place::SideOutput(_))).for_each(remove_older);
        })
    }

    fn prepare(plan: &Plan, parent: &Path) -> Result<Self> {
        let scratch = scratch_folder(parent)?;
        let mut workspace = Self { scratch, paths: Vec::new(), deliveries: Vec::new() };
        let mut staging = Staging::default();
        for place in &plan.files {
            let (path, delivery) = match place {
                Place::Scratch(name) => (workspace.scratch.join(name), Delivery::None),
                Place::Stdout(name) => (workspace.scratch.join(name), Delivery::Print),
                Place::Kept(path) => (path.clone(), Delivery::None),
                Place::Output(named) | Place::SideOutput(named) | Place::Direct(named) => workspace
                    .place_output(place, named, &mut staging)
                    .with_context(|| format!("cannot write {}", named.display()))?,
            };
            workspace.paths.push(path);
            workspace.deliveries.push(delivery);
        }
        if let Some(file) = plan.stdin {
            let copy = File::create(workspace.path(file))
                .and_then(|mut file| io::copy(&mut io::stdin().lock(), &mut file));
            copy.context("cannot keep a copy of standard input")?;
        }
        Ok(workspace)
    }

    fn place_output(
        &self,
        place: &Place,
        named: &Path,
        staging: &mut Staging,
    ) -> Result<(PathBuf, Delivery)> {
        let destination = place.destination().context("it is no output")?;
        let replaces_link = named.is_symlink() && !matches!(place, Place::SideOutput(_));
        // A name that cannot be looked up cannot be written either; better to say so before the work.
        let found = match fs::metadata(named) {
            Err(error) if error.kind() != ErrorKind::NotFound && !replaces_link => return Err(error.into()),
            found => found.ok(),
        };
        ensure!(!found.as_ref().is_some_and(fs::Metadata::is_dir), "it is a folder\n  help: name a file");
        let aside = self.scratch.join(format!("output{}", self.paths.len()));
        Ok(match destination {
            Destination::Stream(stream) => (aside, Delivery::Copy(stream)),
            Destination::File(_) if matches!(place, Place::Direct(_)) => {
                // Some tools would write through the link.
                if replaces_link {
                    fs::remove_file(named)?;
                }
                supervisor::temporary(named, || Ok((named.to_owned(), Delivery::Keep)))?
            }
            Destination::File(file) => match staging.place(&file, named) {
                // As with clang, a file that can be written may lie in a folder that cannot.
                Err(error) if error.kind() == ErrorKind::PermissionDenied && found.is_some() => {
                    (aside, Delivery::Overwrite(file))
                }
                staged => (staged?, Delivery::Rename(file)),
            },
        })
    }

    pub fn scratch(&self) -> &Path {
        &self.scratch
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    pub fn path(&self, file: FileId) -> &Path {
        &self.paths[file.0]
    }

    /// Delivers the files that are `made`. Of the others, no older version stays to pass for new.
    pub fn deliver(&self, plan: &Plan, made: impl Fn(FileId) -> bool) -> Result<()> {
        let is_side_output = |file: &FileId| matches!(plan.files[file.0], Place::SideOutput(_));
        let mut files: Vec<FileId> = (0..self.paths.len()).map(FileId).collect();
        // A new object must never stand beside an old depfile.
        files.sort_by_key(|file| !is_side_output(file));
        let mut result = Ok(());
        for file in files {
            let is_made =
                result.is_ok() && made(file) && (!is_side_output(&file) || self.path(file).exists());
            if is_made {
                result = self.deliver_one(file);
            }
            if (!is_made || result.is_err()) && matches!(self.deliveries[file.0], Delivery::Rename(_)) {
                remove_older(&plan.files[file.0]);
            }
        }
        result
    }

    fn deliver_one(&self, file: FileId) -> Result<()> {
        let path = self.path(file);
        let cannot_write = |to: &Path| format!("cannot write {}", to.display());
        let copy_into = |out: &mut dyn io::Write| io::copy(&mut File::open(path)?, out).map(drop);
        match &self.deliveries[file.0] {
            Delivery::None => {}
            Delivery::Keep => supervisor::keep(path),
            Delivery::Print => {
                print_file(File::open(path).with_context(|| format!("no job wrote {}", path.display()))?)?
            }
            // A linker that was only asked for its version writes nothing.
            _ if !path.exists() => {}
            Delivery::Rename(to) => fs::rename(path, to).with_context(|| cannot_write(to))?,
            Delivery::Copy(to) => write_named(to, |out| copy_into(out))?,
            Delivery::Overwrite(to) => {
                File::create(to).and_then(|mut out| copy_into(&mut out)).with_context(|| cannot_write(to))?
            }
        }
        Ok(())
    }

    /// Whether there is no room left for temporary files, and so for a job's messages.
    pub fn is_full(&self) -> bool {
        rustix::fs::statvfs(&self.scratch).is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail == 0)
    }

    /// Returns paths with which a job can run again when this workspace is gone. What it writes is thrown
    /// away, and the temporary files that it reads are copied to a folder that stays.
    pub fn paths_for_repeat(&self, job: &Job, command: &Command) -> io::Result<Vec<PathBuf>> {
        let mut paths = self.paths.clone();
        job.outputs.iter().for_each(|file| paths[file.0] = "/dev/null".into());
        let is_temporary = |file: &&FileId| self.path(**file).starts_with(&self.scratch);
        let read: HashSet<&FileId> = job.inputs.iter().chain(&command.stdin).filter(is_temporary).collect();
        if !read.is_empty() {
            let folder = temporary_folder(&self.scratch.with_file_name(""), "hipdrv-crash-")?;
            for file in read {
                paths[file.0] = folder.join(self.path(*file).file_name().unwrap_or_default());
                fs::copy(self.path(*file), &paths[file.0])?;
            }
            supervisor::keep(&folder);
        }
        Ok(paths)
    }

    /// Makes a linker's depfile name the real output, and none of our temporary files.
    pub fn mend_linker_depfile(&self, depfile: &Path) -> Result<()> {
        let Ok(mut text) = fs::read(depfile) else { return Ok(()) };
        let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
        let quoted = |path: &Path| crate::formats::text::depfile::quote(&bytes(path));
        for (path, delivery) in self.paths.iter().zip(&self.deliveries) {
            if let Delivery::Rename(real) = delivery {
                text = text.replace(quoted(path), quoted(real)).replace(bytes(path), quoted(real));
            }
        }
        let mut kept: Vec<u8> = Vec::new();
        for line in text.lines_with_terminator() {
            if !line.contains_str(bytes(&self.scratch)) && !line.contains_str(quoted(&self.scratch)) {
                kept.extend(line);
            } else if kept.ends_with(b" \\\n") && !line.ends_with(b"\\\n") {
                kept.splice(kept.len() - 3.., *b"\n");
            }
        }
        write_through_links(depfile, |out| io::Write::write_all(out, &kept))
    }
}

/// Removes an output's older version. The file behind a symbolic link is never removed.
fn remove_older(place: &Place) {
    if let Place::Output(named) | Place::SideOutput(named) | Place::Direct(named) = place
        && place.destination() == Some(Destination::File(named.clone()))
    {
        let _ = fs::remove_file(named);
    }
}

/// Removes a file that a discarded job may or may not have written in place.
pub fn remove_kept(place: &Place) {
    if let Place::Kept(path) = place
        && path.symlink_metadata().is_ok_and(|found| found.is_file())
    {
        let _ = fs::remove_file(path);
    }
}

/// The temporary folders beside the outputs.
#[derive(Default)]
struct Staging {
    folders: HashMap<PathBuf, PathBuf>,
    taken: HashSet<PathBuf>,
}

impl Staging {
    /// A place on the output's own file system, under the name that the user gave, which linkers record.
    fn place(&mut self, file: &Path, named: &Path) -> io::Result<PathBuf> {
        let (parent, name) = (file.with_file_name(""), named.file_name().unwrap_or_default());
        if self.folders.get(&parent).is_none_or(|folder| self.taken.contains(&folder.join(name))) {
            // Lld takes each % in its output's path for a random letter, so the current folder is left out.
            let folder = temporary_folder(&parent, ".hipdrv-")?;
            self.folders.insert(parent.clone(), parent.join(folder.file_name().unwrap_or_default()));
        }
        let path = self.folders[&parent].join(name);
        self.taken.insert(path.clone());
        Ok(path)
    }
}
