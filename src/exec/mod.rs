//! The backends that run jobs: this machine, this process, and a cluster.

pub mod cluster;
mod local;

pub use local::{Finished, InProcess, Local, Process, Watch};
