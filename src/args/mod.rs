//! From the arguments of a command line to what they ask for.

mod base_dir;
mod binaries;
mod c_headers;
mod command_line;
mod gpus;
pub mod hipcc;
mod invocation;
mod lookup;
mod parse;
mod precompiled;
pub mod response;
mod table;

pub use base_dir::make_relative;
pub use binaries::link_binaries_after_hip;
pub use c_headers::keep_c_headers_last;
pub use command_line::{
    CommandLine, Input, Item, Language, Opt, Options, QUIET_END, QUIET_START, Scope, merge_quiet,
};
pub use gpus::{Gpu, GpuQueries, finish_gpus, wanted_gpus};
pub use invocation::{Invocation, Phase, SaveTemps, Sides, reason_for_clang};
pub use precompiled::include_precompiled_headers;
pub use table::{Effect, Id, Route, Tool, Trait};
