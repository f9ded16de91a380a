//! Finds one ROCm, and learns what its tools can do.

mod cc1;
mod discover;
mod facts;
mod identity;
mod install;
mod lld_dialect;
mod memory;
mod new_driver;
mod printed;
mod questions;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

pub use cc1::Cc1;
pub use discover::{Search, discover, is_other_program};
pub use facts::Facts;
pub use install::{HipVersion, Install};
pub use lld_dialect::LldDialect;
use memory::Memory;
pub use new_driver::NewDriver;
pub use printed::Printed;

use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::env::Env;

/// Changes with the fields of `Facts`, which are stored.
const FACTS_FORMAT: u32 = 3;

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
        let key = digest_of(&(
            FACTS_FORMAT,
            install.clang.as_os_str(),
            options,
            variables.map(|name| env.get(name)),
        ));
        let facts = match memory.recall::<Facts>(&key).filter(Facts::still_hold) {
            Some(facts) => facts,
            None => {
                let facts = Facts::learn(&install, options, &memory)?;
                memory.keep(&key, &facts);
                facts
            }
        };
        let install = Install { real_clang: Some(facts.real_clang.clone().into()), ..install };
        Ok(Self { install, facts, memory })
    }

    /// Why every line is handed to this clang, with no cache and no parallel jobs, if it is.
    pub fn reason_off_fast_path(&self) -> Option<String> {
        let why = self.facts.unmodelled.as_ref()?;
        Some(format!("hipdrv cannot stand in for {}: {why}", self.install.clang.display()))
    }

    /// True only the first time that it is asked of this toolchain and `subject`, and never without a
    /// cache folder to note that in.
    pub fn is_first_time(&self, subject: &str) -> bool {
        let key = digest_of(&("said", self.clang_identity(), subject));
        if self.memory.recall::<bool>(&key).is_some() {
            return false;
        }
        self.memory.keep(&key, &true);
        self.memory.recall::<bool>(&key).is_some()
    }

    /// One of LLVM's tools, from this toolchain and no other.
    pub fn tool(&self, name: &str) -> Result<PathBuf> {
        self.install.tool(name)
    }

    /// Changes whenever clang or a library that it loads does, and is the same on every machine.
    pub fn clang_identity(&self) -> Digest {
        self.facts.clang_identity
    }

    pub fn lld_identity(&self) -> Digest {
        self.facts.lld_identity
    }
}
