//! hipdrv: a drop-in compiler driver for HIP. The command line is the whole contract.

mod args;
mod cache;
mod commands;
mod deps;
mod diagnostics;
mod events;
mod exec;
mod formats;
#[cfg(test)]
mod fuzz;
mod gpu;
mod inputs;
mod job;
mod pipeline;
mod plan;
mod run;
mod shortcuts;
mod steps;
mod sys;
mod text;
mod toolchain;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use sys::process::{supervisor, watchdog};

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    if words.first().is_some_and(|name| name == watchdog::NAME) {
        watchdog::watch();
        return ExitCode::SUCCESS;
    }
    let status = commands::dispatch(words, &sys::env::Env::of_process()).unwrap_or_else(|error| {
        let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
        if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            supervisor::die_by(libc::SIGPIPE);
        }
        sys::streams::eprint(format!("hipdrv: error: {error:#}\n"));
        ExitCode::FAILURE
    });
    supervisor::finish();
    status
}
