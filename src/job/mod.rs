//! Jobs are data: they can be printed, compared and hashed without running anything.

mod arg;
mod cache_policy;
mod location;
pub mod step;

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) use arg::args;
pub use arg::{Arg, for_front_end};
pub use cache_policy::{Bypass, CachePolicy, DriverSearch, HeaderSetting};
pub use location::Location;
use step::Step;

use crate::formats::text::depfile::JOB_TARGET;
use crate::gpu::TargetId;
use crate::sys::disk::Destination;

/// An index into the plan's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(pub usize);

/// Where one of the plan's files lies, and what becomes of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// A temporary file, by a name that no other in the plan has.
    Scratch(OsString),
    /// An output, which is written elsewhere and moved here when the run ends.
    Output(PathBuf),
    /// A depfile or a report, which is moved here too, and which its job may leave unwritten.
    SideOutput(PathBuf),
    /// A file that is written in place, and stays even if the build fails, as under `-save-temps`.
    Kept(PathBuf),
    /// An output that is written in place, because the tool names other files after it. A failure removes it.
    Direct(PathBuf),
    /// A temporary file that is printed when the run ends.
    Stdout(OsString),
}

impl Place {
    /// Finds where a file that the user named is delivered. Other files have no such place.
    pub fn destination(&self) -> Option<Destination> {
        match self {
            Self::Output(named) | Self::Direct(named) => Some(Destination::of(named)),
            Self::SideOutput(named) => Some(Destination::behind_links(named)),
            Self::Scratch(_) | Self::Kept(_) | Self::Stdout(_) => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Side {
    Host,
    Device(TargetId),
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Device(gpu) => gpu.fmt(f),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobKind {
    Compile,
    DeviceLink,
    HostLink,
    /// Another of the toolchain's tools.
    Tool,
    /// Work that hipdrv does in process.
    Step,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<Arg>,
    pub stdin: Option<FileId>,
}

impl Command {
    pub fn new(program: impl Into<PathBuf>, args: Vec<Arg>) -> Self {
        Self { program: program.into(), args, stdin: None }
    }

    /// Returns the program and its arguments, with the paths of the plan's files.
    pub fn words(&self, paths: &[PathBuf]) -> Vec<OsString> {
        let args = self.args.iter().map(|arg| arg.resolve(paths));
        std::iter::once(self.program.clone().into()).chain(args).collect()
    }
}

/// The list that one compile writes of the files that it read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Depfile {
    pub file: FileId,
    pub lists_system_headers: bool,
}

impl Depfile {
    /// Returns the options that make a compile write a depfile. `-MD` would not do, since newer clang drops
    /// it from a device compile, and `-Xclang` would also reach the later stages of `-save-temps`.
    pub fn args(file: Arg, lists_system_headers: bool) -> Vec<Arg> {
        let mut args = args!["-dependency-file", file, "-MT", JOB_TARGET];
        args.extend(lists_system_headers.then(|| "-sys-header-deps".into()));
        args.into_iter().flat_map(|arg| ["-Xpreprocessor".into(), arg]).collect()
    }
}

/// One call of clang on one source, in the parts that the cache tells apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Compile {
    pub program: PathBuf,
    /// The side and the user's options.
    pub flags: Vec<OsString>,
    /// The unit id, what to make, where to put it, and last the source.
    pub action: Vec<Arg>,
    pub depfile: Option<Depfile>,
    pub colour: bool,
    pub stdin: Option<FileId>,
    pub cache_policy: Result<CachePolicy, Bypass>,
}

impl Compile {
    pub fn command(&self) -> Command {
        let mut args: Vec<Arg> = self.flags.iter().map(Arg::from).collect();
        args.extend(self.colour.then(|| "-fcolor-diagnostics".into()));
        if let Some(Depfile { file, lists_system_headers }) = self.depfile {
            args.extend(Depfile::args(file.into(), lists_system_headers));
        }
        args.extend(self.action.iter().cloned());
        Command { program: self.program.clone(), args, stdin: self.stdin }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Compile(Box<Compile>),
    /// A call of lld, with the reason why its result cannot be kept, if there is one.
    DeviceLink(Command, Option<Bypass>),
    HostLink(Command),
    Tool(Command),
    /// Work that hipdrv does in process.
    Step {
        step: Step,
        /// What to run if the step finds that it cannot do the job.
        fallback: Option<Command>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    pub side: Side,
    /// The source that it works on, if there is just one.
    pub source: Option<PathBuf>,
    pub action: Action,
    /// Whether it is a link that runs the back end, and so is as heavy as a compile.
    pub generates_code: bool,
    /// Its place in the order in which clang would run the jobs. Those of one rank keep the plan's order.
    pub rank: usize,
    /// Whether clang would still run it after an earlier job has failed.
    pub runs_after_failure: bool,
    /// The job is ready once every job that writes one of these has finished.
    pub inputs: Vec<FileId>,
    pub outputs: Vec<FileId>,
}

impl Job {
    /// Makes a job that reads every file that it names and does not write.
    pub fn new(side: Side, source: Option<&Path>, action: Action, outputs: Vec<FileId>) -> Self {
        let source = source.map(Path::to_owned);
        let mut job = Self {
            side,
            source,
            action,
            generates_code: false,
            rank: 0,
            runs_after_failure: false,
            inputs: Vec::new(),
            outputs,
        };
        let args = job.command(Path::new("")).args;
        job.inputs = args.iter().filter_map(Arg::file).filter(|file| !job.outputs.contains(file)).collect();
        job
    }

    pub fn kind(&self) -> JobKind {
        match self.action {
            Action::Compile(_) => JobKind::Compile,
            Action::DeviceLink(..) => JobKind::DeviceLink,
            Action::HostLink(_) => JobKind::HostLink,
            Action::Tool(_) => JobKind::Tool,
            Action::Step { .. } => JobKind::Step,
        }
    }

    /// Returns the command that runs, or for a step the command that does the same.
    pub fn command(&self, hipdrv: &Path) -> Command {
        match &self.action {
            Action::Compile(compile) => compile.command(),
            Action::DeviceLink(call, _) | Action::HostLink(call) | Action::Tool(call) => call.clone(),
            Action::Step { step, .. } => Command::new(hipdrv, [args!["bundle"], step.args()].concat()),
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind() {
            JobKind::Compile => write!(f, "the {} compile", self.side),
            JobKind::DeviceLink | JobKind::HostLink => write!(f, "the {} link", self.side),
            JobKind::Tool | JobKind::Step => write!(f, "a {} step", self.side),
        }?;
        self.source.iter().try_for_each(|source| write!(f, " of {}", source.display()))
    }
}

/// What to say of an option that every job calls unused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Unused {
    Ignore,
    #[default]
    Warn,
    Fail,
    /// There is one job, so its message is passed on as it is.
    AsPrinted,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub files: Vec<Place>,
    /// The jobs, in an order in which they can run.
    pub jobs: Vec<Job>,
    /// The copy of our standard input, which each side reads anew.
    pub stdin: Option<FileId>,
    pub unused: Unused,
    /// A depfile that the host's linker writes, and so fills with temporary names.
    pub linker_depfile: Option<PathBuf>,
}
