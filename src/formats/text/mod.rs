//! Text that a compiler reads or writes: sources, preprocessed output, depfiles and quoted arguments.

pub mod depfile;
pub mod directives;
pub mod preprocessed;
pub mod quoting;
