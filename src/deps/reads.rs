//! Has a compile tell what it read.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use clap_lex::OsStrExt as _;

use crate::formats::text::{depfile, quoting};
use crate::job::{Arg, Depfile, Reuse, args, for_front_end};
use crate::text::{concat_os, os, path_of};
use crate::toolchain::Cc1;

/// Front end options whose next word is a folder to search.
const FOLDER_OPTIONS: &str = "-I -iquote -isystem -idirafter -internal-isystem -internal-externc-isystem \
    -c-isystem -cxx-isystem -objc-isystem -objcxx-isystem -isystem-after";
/// Those that name a file which is read, but not as a source. The driver adds some unasked.
const FILE_OPTIONS: [&str; 4] = ["-mlink-builtin-bitcode", "-mlink-bitcode-file", "-include-pch", "-load"];
const JOINED_FILE_OPTIONS: [&str; 5] = [
    "-fdepfile-entry=",
    "-fsanitize-ignorelist=",
    "-fsanitize-system-ignorelist=",
    "-fprofile-instrument-use-path=",
    "-fpass-plugin=",
];

#[derive(Debug, Clone)]
pub struct Reads {
    pub cc1: Cc1,
    pub sources: Vec<PathBuf>,
    /// Device libraries, plugins and the like, and folders whose list of names counts.
    pub others: Vec<PathBuf>,
    /// Paths of which only being there or not counts.
    pub probed: Vec<PathBuf>,
    /// Header names that were looked up by text that is in no file.
    pub looked_up: Vec<Vec<u8>>,
    /// The header search path, in no order.
    pub folders: Vec<PathBuf>,
    /// Whether `sources` may name a file by only one of the names that it was included by.
    pub may_lack_aliases: bool,
}

/// The files in which one run of clang tells what it read.
#[derive(Debug, Clone)]
pub struct Reports {
    /// The others' names are this with another extension.
    pub stem: PathBuf,
    pub depfile: PathBuf,
    pub lists_system_headers: bool,
}

impl Reports {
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

    pub fn variables(&self, reuse: &Reuse) -> Vec<(&'static str, OsString)> {
        let mut variables =
            vec![("CC_PRINT_OPTIONS", "1".into()), ("CC_PRINT_OPTIONS_FILE", self.file("cc1").into())];
        if reuse.loads_plugin {
            variables.extend([("LD_DEBUG", "libs".into()), ("LD_DEBUG_OUTPUT", self.file("loader").into())]);
        }
        variables
    }

    /// None if the run did not tell. `of_toolchain` says which libraries count elsewhere.
    pub fn read(
        &self,
        reuse: &Reuse,
        library_folders: &[PathBuf],
        of_toolchain: impl Fn(&Path) -> bool,
    ) -> Option<Reads> {
        let [cc1] = quoting::printed_commands(&fs::read(self.file("cc1")).ok()?).try_into().ok()?;
        let mut reads = Reads::of_front_end(Cc1::new(cc1)?);
        let listed = depfile::prerequisites(&fs::read(&self.depfile).ok()?);
        reads.sources = listed.iter().map(|name| os(name).into()).collect();
        if !self.lists_system_headers {
            reads.add_graph(&fs::read(self.file("dot")).ok()?)?;
        }
        reads.others.extend(reuse.named_files.iter().cloned());
        reads.add_driver_search(&reuse.driver_search, library_folders);
        if reuse.loads_plugin {
            reads.add_if_there(self.loaded_libraries()?.into_iter().filter(|path| !of_toolchain(path)));
        }
        Some(reads)
    }

    /// Each library that the dynamic loader tried, for a plugin and for whatever that opens in turn.
    fn loaded_libraries(&self) -> Option<Vec<PathBuf>> {
        let start = self.file("loader");
        let logs = fs::read_dir(start.parent()?).ok()?.flatten().map(|entry| entry.path());
        let mut paths = Vec::new();
        for log in logs.filter(|log| log.with_extension("") == start) {
            let text = fs::read(log).ok()?;
            let path = |line| {
                ["trying file=", "calling init: "]
                    .iter()
                    .find_map(|label| <[u8]>::split_once_str(line, label))
            };
            paths.extend(text.lines().filter_map(path).map(|(_, path)| path_of(path).to_owned()));
        }
        paths.retain(|path| path != Path::new(""));
        (!paths.is_empty()).then(|| [paths, vec!["/etc/ld.so.cache".into()]].concat())
    }
}

impl Reads {
    pub fn of_front_end(cc1: Cc1) -> Self {
        let (sources, probed, looked_up, folders) = Default::default();
        let named = FILE_OPTIONS.iter().flat_map(|option| cc1.values(option)).map(|name| &**name);
        let others = named
            .chain(JOINED_FILE_OPTIONS.iter().flat_map(|option| cc1.joined(option)))
            .map(PathBuf::from)
            .collect();
        let mut reads = Self { cc1, sources, others, probed, looked_up, folders, may_lack_aliases: false };
        let named = FOLDER_OPTIONS.split(' ').flat_map(|option| reads.cc1.values(option)).map(|name| &**name);
        let in_sysroot = |folder: &OsStr| -> PathBuf {
            let inside = folder.strip_prefix("=").or(folder.strip_prefix("$SYSROOT"));
            inside.map_or(folder.into(), |inside| concat_os!(reads.sysroot(), inside).into())
        };
        reads.folders =
            named.chain(reads.cc1.joined("-I").filter(|rest| !rest.is_empty())).map(in_sysroot).collect();
        reads.folders.sort();
        reads.folders.dedup();
        reads
    }

    pub(super) fn sysroot(&self) -> &Path {
        self.cc1.values("-isysroot").last().map_or(Path::new("/"), Path::new)
    }

    /// The names given to `-include` and `-imacros`.
    pub fn forced(&self) -> impl Iterator<Item = &OsString> {
        self.cc1.values("-include").chain(self.cc1.values("-imacros"))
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
            // Header reuse gives its list a folder's name.
            if Path::new(&name).is_dir() {
                continue;
            }
            let possible = [PathBuf::from(concat_os!(self.sysroot(), name)), name.into()];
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
