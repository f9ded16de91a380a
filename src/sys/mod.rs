//! The operating system: processes, files, locks and the environment.

pub mod disk;
pub mod env;
pub mod lock;
pub mod process;
pub mod streams;
pub mod threads;
pub mod time_zone;
