//! Knows a program by its content, so that a copy on another machine, or a reinstall, is the same one.

use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;
use object::Object;

use super::probe_cache::{Answer, ProbeCache};
use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::disk::{Input, Stamp};
use crate::sys::process::capture;
use crate::text::os;

/// That of lld's `--build-id=fast`. A shorter one was typed by someone, and is no hash.
const SHORTEST_BUILD_ID: usize = 8;

pub struct ProgramFile {
    pub path: PathBuf,
    /// Taken before the content was read.
    pub stamp: Option<Stamp>,
    pub content: Option<Digest>,
}

impl ProgramFile {
    pub fn of(path: &Path, probes: &ProbeCache) -> Self {
        let stamp = Stamp::of(path);
        let content = stamp.and_then(|stamp| build_id(path, stamp).or_else(|| hash(path, stamp, probes)));
        Self { path: path.to_owned(), stamp, content }
    }

    /// Most of a distribution's clang is in shared libraries. The loader lists them and runs nothing.
    pub fn libraries_of(program: &Path, probes: &ProbeCache) -> Vec<Self> {
        let listed = capture(Command::new(program).arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1"));
        let library = |line: &[u8]| {
            Some(Self::of(os(line.split_once_str(" => ")?.1.rsplit_once_str(" (")?.0).as_ref(), probes))
        };
        listed.map(|output| output.stdout.lines().filter_map(library).collect()).unwrap_or_default()
    }
}

/// `programs` count by their paths too, since a compiler finds its headers from its own place.
pub fn identity(programs: &[ProgramFile], libraries: &[ProgramFile]) -> Digest {
    let places: Vec<_> = programs.iter().map(|file| file.path.as_os_str()).collect();
    // What cannot be read is known by its stamp.
    let content = |file: &ProgramFile| file.content.ok_or(file.stamp);
    digest_of(&(places, programs.iter().chain(libraries).map(content).collect::<Vec<_>>()))
}

/// With the size, since tools that rewrite a linked program keep its build id.
fn build_id(path: &Path, stamp: Stamp) -> Option<Digest> {
    let data = path.is_file().then(|| Input::open(path).ok())??;
    let id = object::File::parse(&*data).ok()?.build_id().ok()??;
    (id.len() >= SHORTEST_BUILD_ID).then(|| digest_of(&("build id", id, stamp.size)))
}

/// Made once for each machine. With nowhere to remember it there is no cache either, and so no need.
fn hash(path: &Path, stamp: Stamp, probes: &ProbeCache) -> Option<Digest> {
    let real = path.canonicalize().ok().filter(|_| probes.is_usable() && path.is_file())?;
    let ask = || Ok(Answer(crate::sys::disk::digest(path)?));
    probes.memo(("content", real.as_os_str(), stamp), ask).ok().map(|Answer(digest)| digest)
}
