//! Compiles and links a small program with hipdrv itself. The program is never run.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::faults::{Fault, recognise};
use super::inventory::Inventory;
use super::{Check, POINTER, Problem};
use crate::args::{CommandLine, Id};
use crate::sys::disk::temporary_folder;
use crate::sys::env::Env;
use crate::sys::process::capture;
use crate::text::concat_os;

/// The trial is of this machine's toolchain, and is no part of a build that is being traced.
const IGNORED_VARIABLES: [&str; 4] = ["HIPDRV_REMOTE", "HIPDRV_TRACE", "HIPDRV_PRINT", "HIPDRV_EXPLAIN"];
/// How clang's driver turns down an option.
const REFUSALS: [&str; 5] =
    ["unknown argument", "unsupported option", "unsupported argument", "invalid value", "invalid target ID"];
const MESSAGE_LINES: usize = 12;

pub fn check(env: &Env, clang_major: u32, inventory: &Inventory, flags: &[OsString]) -> Result<Check> {
    let place = env.temporary_folder();
    let folder = temporary_folder(&place, "hipdrv-").with_context(|| {
        format!("cannot write in {}\n  help: set TMPDIR to a folder that you can write in", place.display())
    })?;
    let source = folder.join("trial.hip");
    fs::write(&source, include_str!("trial.hip"))?;

    let mut flags = flags.to_vec();
    if !CommandLine::parse(flags.clone())?.options().has(Id::OffloadArch) {
        flags.extend(inventory.gpus.iter().map(|gpu| concat_os!("--offload-arch=", gpu)));
    }
    let build = |phase: &[&str]| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(phase).arg(&source).args(&flags).arg("-o").arg(folder.join("trial"));
        for name in IGNORED_VARIABLES {
            command.env_remove(name);
        }
        capture(command.env("HIPDRV_CACHE", "off"))
    };
    let whole = build(&[])?;
    if whole.succeeded {
        return Ok(Check { name: "compile and link", problems: Vec::new(), messages: String::new() });
    }

    // A build stops at its first failure, and the other side may have a fault of its own.
    let sides = [build(&["-c", "--cuda-host-only"])?.stderr, build(&["-c", "--cuda-device-only"])?.stderr];
    let faults = recognise(&[&whole.stderr[..], &sides.concat()].concat());
    let problem = |fault: Fault| {
        let fix = fault.fix(clang_major, inventory.gcc_major());
        Problem { fault: Some(fault), cause: fault.to_string(), fix }
    };
    let mut problems: Vec<Problem> = faults.into_iter().map(problem).collect();
    let mut messages = &whole.stderr[..];
    if problems.is_empty() {
        let (problem, rest) = explain(messages);
        problems.push(problem);
        messages = rest;
    }
    let lines = messages.lines().take_while(|line| !line.starts_with_str(POINTER));
    let lines = lines.filter(|line| !line.starts_with_str("In file included from")).take(MESSAGE_LINES);
    let messages = lines.map(|line| line.to_str_lossy() + "\n").collect();
    Ok(Check { name: "compile and link", problems, messages })
}

/// The problem of a trial that shows no broken set-up, and the messages that it does not repeat.
fn explain(messages: &[u8]) -> (Problem, &[u8]) {
    if let Some((before, error)) = messages.split_once_str("hipdrv: error: ") {
        // A note with the command that repeats a job would name the trial's folder, which is removed.
        let error = error.split_once_str("\n  note: ").map_or(error, |(error, _)| error);
        return (Problem::of_own_error(&error.to_str_lossy()), before);
    }
    let (cause, fix) = if REFUSALS.iter().any(|refusal| messages.contains_str(refusal)) {
        ("clang refuses an option", "correct the option that its message names")
    } else {
        ("the trial fails in a way that hipdrv does not know", "see the messages")
    };
    (Problem { fault: None, cause: cause.into(), fix: fix.into() }, messages)
}
