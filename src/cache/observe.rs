//! Runs a compile so that it tells what it read.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use bstr::ByteSlice;
use clap_lex::OsStrExt as _;

use crate::formats::{depfile, quoting};
use crate::plan::{Arg, Command, Depfile, args, for_front_end};
use crate::run::Task;
use crate::sys::process::Exit;
use crate::text::os;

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

#[derive(Debug, Default)]
pub struct Reads {
    /// The front end's own command line.
    pub cc1: Vec<OsString>,
    pub sources: Vec<PathBuf>,
    /// Device libraries, plugins and the like, and folders whose list of names counts.
    pub others: Vec<PathBuf>,
    /// The header search path, in no order.
    pub folders: Vec<PathBuf>,
    /// The names given to `-include` and `-imacros`.
    pub forced: Vec<OsString>,
}

/// One run of clang, for a task. Its messages, always in colour, go to the task's files.
pub struct Observation<'a> {
    pub task: &'a Task<'a>,
    pub program: &'a Path,
    pub args: Vec<Arg>,
    pub depfile: &'a Path,
    pub lists_system_headers: bool,
}

pub struct Observed {
    pub exit: Exit,
    pub time: Duration,
    /// None if it failed, or did not tell.
    pub reads: Option<Reads>,
}

impl Observation<'_> {
    pub fn run(self) -> Result<Observed> {
        let (log, graph) = (self.task.private_file("cc1"), self.task.private_file("dot"));
        // Clang appends to the log.
        let _ = fs::remove_file(&log);
        let mut args =
            [args!["-fcolor-diagnostics"], Depfile::args(self.depfile.into(), self.lists_system_headers)]
                .concat();
        if !self.lists_system_headers {
            // A compile writes one depfile, and under `-MMD` that leaves out what the cache must know.
            args.extend(for_front_end(args!["-dependency-dot", &graph]));
        }
        args.splice(..0, self.args);
        let mut launch = self.task.launch(&Command { program: self.program.to_owned(), args, stdin: None });
        launch.variables =
            vec![("CC_PRINT_OPTIONS", "1".into()), ("CC_PRINT_OPTIONS_FILE", log.clone().into())];
        let started = Instant::now();
        let exit = launch.run()?;
        let time = started.elapsed();
        let read = || {
            let [cc1] = quoting::printed_commands(&fs::read(&log).ok()?).try_into().ok()?;
            let mut reads = Reads::of_front_end(cc1);
            reads.sources = depfile::prerequisites(&fs::read(self.depfile).ok()?)
                .iter()
                .map(|name| os(name).into())
                .collect();
            if !self.lists_system_headers {
                reads.add_graph(&fs::read(&graph).ok()?)?;
            }
            Some(reads)
        };
        Ok(Observed { exit, time, reads: exit.status.success().then(read).flatten() })
    }
}

impl Reads {
    fn of_front_end(cc1: Vec<OsString>) -> Self {
        let mut reads = Self::default();
        let sysroot = sysroot(&cc1);
        for pair in cc1.windows(2) {
            let (option, next) = (&pair[0], &pair[1]);
            let joined_folder = option.strip_prefix("-I").filter(|folder| !folder.is_empty());
            if let Some(folder) =
                joined_folder.or(FOLDER_OPTIONS.split(' ').any(|known| option == known).then_some(next))
            {
                let in_sysroot =
                    folder.strip_prefix("=").map(|inside| crate::text::concat_os!(sysroot, inside));
                reads.folders.push(in_sysroot.unwrap_or(folder.to_owned()).into());
            } else if FILE_OPTIONS.iter().any(|known| option == known) {
                reads.others.push(next.into());
            } else if option == "-include" || option == "-imacros" {
                reads.forced.push(next.clone());
            }
            reads.others.extend(
                JOINED_FILE_OPTIONS.iter().find_map(|known| option.strip_prefix(known)).map(PathBuf::from),
            );
        }
        reads.folders.sort();
        reads.folders.dedup();
        // Clang takes the C++ library of the newest GCC that it finds, so a new one changes the search path.
        let gcc_versions = |folder: &PathBuf| {
            folder
                .ancestors()
                .find(|up| up.parent().is_some_and(|parent| parent.ends_with("gcc")))
                .map(Path::to_owned)
        };
        reads.others.extend(reads.folders.iter().filter_map(gcc_versions).filter(|folder| folder.is_dir()));
        Self { cc1, ..reads }
    }

    /// Adds the files of `-dependency-dot`, whose labels lack the sysroot.
    fn add_graph(&mut self, graph: &[u8]) -> Option<()> {
        let sysroot = sysroot(&self.cc1);
        let labels =
            graph.lines().filter_map(|line| line.split_once_str("label=\"")?.1.strip_suffix(b"\"];"));
        for label in labels {
            let mut bytes = label.iter();
            let unescaped = std::iter::from_fn(|| {
                bytes.next().and_then(|byte| if *byte == b'\\' { bytes.next() } else { Some(byte) })
            });
            let name = os(&unescaped.copied().collect::<Vec<u8>>());
            let possible = [PathBuf::from(crate::text::concat_os!(sysroot, name)), name.into()];
            let before = self.sources.len();
            self.sources.extend(possible.into_iter().filter(|path| path.is_file()));
            (self.sources.len() > before).then_some(())?;
        }
        // A forced header that includes nothing is not in the graph.
        let forced =
            self.forced.iter().flat_map(|name| self.folders.iter().map(move |folder| folder.join(name)));
        self.sources.extend(forced.filter(|path| path.is_file()));
        Some(())
    }

    /// Drops `path`, which is ours and not the user's.
    pub fn forget(&mut self, path: &Path) {
        self.sources.retain(|other| other != path);
        self.others.retain(|other| other != path);
    }
}

fn sysroot(cc1: &[OsString]) -> OsString {
    cc1.windows(2).rfind(|pair| pair[0] == "-isysroot").map_or("/".into(), |pair| pair[1].clone())
}
