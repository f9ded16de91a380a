//! Child processes, and the promise that neither they nor a temporary file outlive the driver.

mod launch;
pub mod supervisor;
pub mod watchdog;

pub use launch::{Exit, Finished, Launch, capture, replace_with, run_in_our_place};
