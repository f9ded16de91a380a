//! From the arguments of a command line to what they ask for.

mod command_line;
mod gpus;
pub mod hipcc;
mod invocation;
mod lookup;
mod parse;
pub mod response;
mod rewrites;
mod table;

pub use command_line::{
    CommandLine, Input, Item, Language, Opt, Options, QUIET_END, QUIET_START, Scope, merge_quiet,
};
pub use gpus::{Gpu, GpuQueries, finish_gpus, wanted_gpus};
pub use invocation::{Invocation, Phase, SaveTemps, Sides, reason_for_clang};
pub use lookup::value_of;
pub use rewrites::{
    BINARY_MAGICS, include_precompiled_headers, keep_c_headers_last, link_binaries_after_hip, make_relative,
};
pub use table::{Effect, Id, Route, Tool, Trait};
