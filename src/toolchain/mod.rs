//! Finds one ROCm, and learns what its tools can do.

mod cc1;
mod discover;
mod facts;
mod install;
mod lld_dialect;
mod memory;
mod questions;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

pub use cc1::Cc1;
pub use discover::{Search, discover, is_other_program};
pub use facts::{Facts, Printed};
pub use install::{HipVersion, Install};
#[cfg(test)]
pub use lld_dialect::LldDialect;
use memory::Memory;

use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::env::Env;

/// An install with what is known of it.
pub struct Toolchain {
    pub install: Install,
    pub facts: Facts,
    memory: Memory,
}

impl Toolchain {
    /// `options` are those of the line that choose a host or configuration files.
    pub fn open(install: Install, options: &[OsString], env: &Env) -> Result<Self> {
        let memory = Memory::open(env);
        let variables = ["LD_LIBRARY_PATH", "LD_PRELOAD", "COMPILER_PATH", "CLANG_NO_DEFAULT_CONFIG"];
        let key = digest_of(&(install.clang.as_os_str(), options, variables.map(|name| env.get(name))));
        let facts = match memory.recall::<Facts>(&key).filter(Facts::still_hold) {
            Some(facts) => facts,
            None => {
                let facts = Facts::learn(&install, options)?;
                memory.keep(&key, &facts);
                facts
            }
        };
        Ok(Self { install, facts, memory })
    }

    /// One of LLVM's tools, from this toolchain and no other.
    pub fn tool(&self, name: &str) -> Result<PathBuf> {
        self.install.tool_near(name, Some(self.facts.real_clang.as_ref()))
    }

    /// Changes whenever clang or a library that it loads does.
    pub fn clang_identity(&self) -> Digest {
        digest_of(&self.facts.clang_files)
    }

    pub fn lld_identity(&self) -> Digest {
        digest_of(&self.facts.lld_files)
    }
}
