//! A pure function from a line and what is known of the machine to a graph of jobs.

mod bundles;
mod cache_policy;
mod compile;
mod depfiles;
mod device_only;
mod host_link;
mod lld;
mod new_driver;
mod planner;
mod rdc;
mod side_outputs;
mod spirv;
mod unit;
mod unit_id;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use planner::plan;

use crate::args::{Gpu, Invocation};
use crate::inputs::LinkInputs;
use crate::toolchain::{Facts, RecordedLine, Tools};

pub struct Request<'a> {
    pub invocation: &'a Invocation,
    pub gpus: &'a [Gpu],
    pub link: &'a LinkInputs,
    /// Whether objects that are already built bring device code to link.
    pub links_objects: bool,
    /// Whether the line is one compile of C or C++.
    pub is_plain: bool,
    pub clang: PathBuf,
    pub facts: &'a Facts,
    pub tools: &'a dyn Tools,
    pub current_folder: PathBuf,
    /// The folder that unit ids are relative to, if any.
    pub base_folder: Option<PathBuf>,
    /// Whether `SOURCE_DATE_EPOCH` asks for bytes that do not depend on the folder.
    pub is_reproducible: bool,
    /// The values of `-ftime-trace=` that are folders.
    pub named_folders: Vec<&'a Path>,
    /// Whether messages go to a terminal that shows colour, and whose user wants it.
    pub stderr_is_terminal: bool,
    /// The random number for `-fuse-cuid=random`.
    pub seed: u64,
    /// The line as the user gave it, for `-MJ`.
    pub args: &'a [OsString],
    /// What each compile records of that line, if it asks for that.
    pub recorded: &'a [RecordedLine],
}
