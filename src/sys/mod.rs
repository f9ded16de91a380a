//! The operating system: processes, files and the environment.

pub mod disk;
pub mod env;
pub mod process;
