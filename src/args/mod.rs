//! From the words of a command line to what they ask for.

mod base_dir;
mod binaries;
mod c_headers;
mod gpus;
pub mod hipcc;
mod invocation;
mod line;
mod lookup;
mod parse;
mod precompiled;
pub mod response;
mod table;

pub use base_dir::make_relative;
pub use binaries::link_binaries_after_hip;
pub use c_headers::keep_c_headers_last;
pub use gpus::{Gpu, Wanted, finish_gpus, wanted_gpus};
pub use invocation::{Invocation, Phase, SaveTemps, Sides, reason_for_clang};
pub use line::{Input, Item, Language, Line, Opt, Options, QUIET_END, QUIET_START, Scope, merge_quiet};
pub use precompiled::include_precompiled_headers;
pub use table::{Effect, Id, Route, Tool, Trait};
