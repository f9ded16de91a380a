//! Has a compile tell what it read.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;

use crate::formats::text::{depfile, quoting};
use crate::job::{Arg, CachePolicy, Depfile, args, for_front_end};
use crate::sys::env::Env;
use crate::sys::time_zone::WatchedZone;
use crate::text::{concat_os, os};
use crate::toolchain::Cc1;

#[derive(Debug, Clone)]
pub struct Dependencies {
    pub cc1: Cc1,
    pub sources: Vec<PathBuf>,
    /// Device libraries and the like, and folders whose list of names counts.
    pub others: Vec<PathBuf>,
    /// Paths of which only being there or not counts.
    pub probed: Vec<PathBuf>,
    /// Header names that were looked up by text that is in no file.
    pub looked_up: Vec<Vec<u8>>,
    /// The header search path, in no order.
    pub folders: Vec<PathBuf>,
    /// Whether `sources` may name a file by only one of the names that it was included by.
    pub may_lack_aliases: bool,
    /// Whether clang expanded `__DATE__` or its kin, where that could be watched.
    pub expanded_time: Option<bool>,
}

/// The files in which one run of clang tells what it read.
#[derive(Debug)]
pub struct Reports {
    /// The others' names are this with another extension.
    stem: PathBuf,
    pub depfile: PathBuf,
    lists_system_headers: bool,
    zone: Option<WatchedZone>,
}

impl Reports {
    pub fn new(stem: PathBuf, depfile: PathBuf, lists_system_headers: bool, env: &Env) -> Self {
        let zone = WatchedZone::new(env, concat_os!(stem, ".zones").as_ref()).ok();
        Self { stem, depfile, lists_system_headers, zone }
    }

    pub fn args(&self) -> Vec<Arg> {
        let mut args = Depfile::args((&self.depfile).into(), self.lists_system_headers);
        if !self.lists_system_headers {
            // A compile writes one depfile, and under `-MMD` that leaves out what the cache must know.
            args.extend(for_front_end(args!["-dependency-dot", self.file("dot")]));
        }
        args
    }

    fn file(&self, extension: &str) -> PathBuf {
        concat_os!(self.stem, ".", extension).into()
    }

    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let mut variables =
            vec![("CC_PRINT_OPTIONS", "1".into()), ("CC_PRINT_OPTIONS_FILE", self.file("cc1").into())];
        variables.extend(self.zone.iter().flat_map(|zone| zone.variables.clone()));
        variables
    }

    /// None if the run did not tell.
    pub fn read(&self, cache_policy: &CachePolicy, library_folders: &[PathBuf]) -> Option<Dependencies> {
        let [cc1] = quoting::printed_commands(&fs::read(self.file("cc1")).ok()?).try_into().ok()?;
        let mut dependencies = Dependencies::of_front_end(Cc1::new(cc1)?);
        let listed = depfile::prerequisites(&fs::read(&self.depfile).ok()?);
        dependencies.sources = listed.iter().map(|name| os(name).into()).collect();
        if !self.lists_system_headers {
            dependencies.add_graph(&fs::read(self.file("dot")).ok()?)?;
        }
        dependencies.others.extend(cache_policy.named_files.iter().cloned());
        dependencies.add_driver_search(&cache_policy.driver_search, library_folders);
        dependencies.expanded_time = self.zone.as_ref().map(WatchedZone::was_read);
        Some(dependencies)
    }
}

impl Dependencies {
    pub fn of_front_end(cc1: Cc1) -> Self {
        Self {
            sources: Vec::new(),
            others: cc1.read_files(),
            probed: Vec::new(),
            looked_up: Vec::new(),
            folders: cc1.search_folders(),
            may_lack_aliases: false,
            expanded_time: None,
            cc1,
        }
    }

    /// The names given to `-include` and `-imacros`.
    pub fn forced(&self) -> impl Iterator<Item = &OsString> {
        self.cc1.forced_includes()
    }

    pub(super) fn add_if_there(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            if path.exists() { self.others.push(path) } else { self.probed.push(path) }
        }
    }

    /// Adds the files of `-dependency-dot`, whose labels lack the sysroot.
    fn add_graph(&mut self, graph: &[u8]) -> Option<()> {
        self.may_lack_aliases = true;
        let labels =
            graph.lines().filter_map(|line| line.split_once_str("label=\"")?.1.strip_suffix(b"\"];"));
        for label in labels {
            let mut bytes = label.iter();
            let unescaped = std::iter::from_fn(|| {
                bytes.next().and_then(|byte| if *byte == b'\\' { bytes.next() } else { Some(byte) })
            });
            let name = os(&unescaped.copied().collect::<Vec<u8>>());
            let possible = [PathBuf::from(concat_os!(self.cc1.sysroot(), name)), name.into()];
            // Header reuse gives its preamble a folder's name.
            if possible.iter().any(|path| path.is_dir()) && !possible.iter().any(|path| path.is_file()) {
                continue;
            }
            let before = self.sources.len();
            self.sources.extend(possible.into_iter().filter(|path| path.is_file()));
            (self.sources.len() > before).then_some(())?;
        }
        // A forced header that includes nothing is not in the graph.
        let forced = self.forced().flat_map(|name| self.folders.iter().map(move |folder| folder.join(name)));
        let forced: Vec<PathBuf> = forced.filter(|path| path.is_file()).collect();
        self.sources.extend(forced);
        Some(())
    }
}
