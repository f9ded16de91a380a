//! Runs a command to its end and checks how it ended.

use std::process::{Command, Output};

use assert_cmd::assert::OutputAssertExt;

#[derive(Debug)]
pub struct Outcome {
    /// None after a death by signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

impl From<&Output> for Outcome {
    fn from(output: &Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Self { code: output.status.code(), stdout, stderr, stdout_bytes: output.stdout.clone() }
    }
}

pub trait Run {
    fn outcome(&mut self) -> Outcome;
    fn exits(&mut self, code: i32) -> Outcome;

    #[track_caller]
    fn ok(&mut self) -> Outcome {
        self.exits(0)
    }

    #[track_caller]
    fn fails(&mut self) -> Outcome {
        self.exits(1)
    }
}

impl Run for Command {
    #[track_caller]
    fn outcome(&mut self) -> Outcome {
        self.assert().get_output().into()
    }

    #[track_caller]
    fn exits(&mut self, code: i32) -> Outcome {
        self.assert().code(code).get_output().into()
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// For `pre_exec`: a test run in the background inherits SIGINT as ignored, and hipdrv leaves it so.
pub fn restore_signals() -> std::io::Result<()> {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGTSTP] {
        // SAFETY: restores a default, which is allowed between fork and exec.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ok(())
}
