//! Tries options out, to learn whether a GPU can take them with this toolchain.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use anyhow::Result;

use super::Toolchain;
use crate::sys::disk::{Stamp, scratch_folder};
use crate::sys::env::Env;
use crate::sys::process::capture;

/// Its kernel has a branch and an access to memory, so that every kind of instrumentation adds something.
const SOURCE: &str = include_str!("trial.hip");

impl Toolchain {
    /// Whether clang's driver accepts `options` for an empty HIP source.
    pub fn accepts(&self, options: &[OsString]) -> bool {
        let ask = || Ok(self.printed(options).is_ok_and(|printed| printed.refusal().is_none()));
        self.remembered(("accepts", self.facts.question_options(), options), ask).unwrap_or(true)
    }

    /// Whether clang builds a small kernel under `options`, as far as its code object.
    pub fn builds_kernel(&self, options: &[OsString], env: &Env) -> Result<bool> {
        // A runtime for GPUs would be installed here.
        let runtimes = self.install.resource_folder().map(|folder| Stamp::of(&folder.join("lib")));
        self.remembered(("builds", self.facts.question_options(), options, SOURCE, runtimes), || {
            let folder = scratch_folder(&env.temporary_folder())?;
            fs::write(folder.join("trial.hip"), SOURCE)?;
            let mut clang = Command::new(&self.install.clang);
            clang
                .args(self.facts.question_options().iter().filter(|word| *word != "-nogpulib"))
                .args(options);
            clang.args(["-w", "-O1", "-fno-crash-diagnostics", "-c"]).arg(folder.join("trial.hip"));
            Ok(capture(clang.arg("-o").arg(folder.join("trial.o")).env("TMPDIR", &folder))?.succeeded)
        })
    }
}
