//! Finds one ROCm, and learns what its tools can do.

mod cc1;
mod discover;
mod facts;
mod features;
mod identity;
mod install;
mod lld_dialect;
mod new_driver;
mod overlay;
mod printed;
mod probe_cache;
mod questions;
mod recorded;
mod shared_answers;
mod spirv;
mod trials;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use cc1::Cc1;
pub use discover::{Search, discover, is_other_program};
pub use facts::Facts;
pub use install::{HipVersion, Install};
pub use lld_dialect::LldDialect;
pub use new_driver::NewDriver;
pub use overlay::Overlay;
pub use printed::Printed;
use probe_cache::ProbeCache;
pub use questions::Tools;
pub use recorded::RecordedLine;
pub use shared_answers::SharedAnswers;
pub use spirv::{SpirvBuild, SpirvCommand, SpirvWord};

use crate::cache::Cache;
use crate::sys::disk::Stamp;
use crate::sys::disk::entry::Digest;
use crate::sys::env::Env;
use crate::text::concat_os;

/// Why hipdrv cannot plan this line for this clang, which must then get it whole.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unmodelled(pub String);

/// An install with what is known of it.
pub struct Toolchain {
    pub install: Install,
    pub facts: Facts,
    probes: ProbeCache,
    pub shared_answers: SharedAnswers,
    /// The value of `COMPRESSED_BUNDLE_FORMAT_VERSION`, which the bundler reads.
    asked_compression: Option<OsString>,
    search_path: Option<OsString>,
}

impl Toolchain {
    /// `options` are those of the line that choose a host or configuration files.
    pub fn open(install: Install, options: &[OsString], env: &Env) -> Result<Self> {
        Self::open_with(install, options, SharedAnswers::default(), env)
    }

    pub fn open_with(
        install: Install,
        options: &[OsString],
        shared_answers: SharedAnswers,
        env: &Env,
    ) -> Result<Self> {
        let probes = ProbeCache::open(env);
        let variables = ["LD_LIBRARY_PATH", "LD_PRELOAD", "COMPILER_PATH", "CLANG_NO_DEFAULT_CONFIG"];
        let question = (install.clang.as_os_str(), options, variables.map(|name| env.get(name)));
        let facts = probes.memo(question, || Facts::learn(&install, options, &probes, &shared_answers))?;
        let install = Install { real_clang: Some(facts.real_clang.clone().into()), ..install };
        let asked_compression = env.get("COMPRESSED_BUNDLE_FORMAT_VERSION").map(OsString::from);
        Ok(Self {
            install,
            facts,
            probes,
            shared_answers,
            asked_compression,
            search_path: env.get("PATH").map(OsString::from),
        })
    }

    /// Why every line is handed to this clang, with no cache and no parallel jobs, if it is.
    pub fn reason_off_fast_path(&self) -> Option<String> {
        let why = self.facts.unmodelled.as_ref()?;
        Some(format!("hipdrv cannot stand in for {}: {why}", self.install.clang.display()))
    }

    /// Whether a script or a launcher stands in clang's place.
    pub fn is_clang_wrapped(&self) -> bool {
        self.facts.is_behind_wrapper(&self.install)
    }

    /// Returns an lld that clang would find behind one of the `prefixes` of `-B` or in `COMPILER_PATH`, unless
    /// that is the toolchain's own.
    pub fn other_lld<'p>(&self, prefixes: impl Iterator<Item = &'p Path>, env: &Env) -> Option<PathBuf> {
        let behind = |prefix: &Path| match prefix.is_dir() {
            true => prefix.join("lld"),
            false => concat_os!(prefix, "lld").into(),
        };
        let folders = env.folders("COMPILER_PATH");
        // The new driver's wrapper hears nothing of `-B`, and calls lld by its other name.
        let of_wrapper = folders.iter().filter(|_| self.facts.new_driver.is_some());
        let of_clang = prefixes.map(behind).chain(folders.iter().map(|folder| behind(folder)));
        let found =
            of_clang.chain(of_wrapper.map(|folder| folder.join("ld.lld"))).find(|lld| lld.is_file())?;
        let own = self.install.tool("ld.lld").ok().and_then(|own| Stamp::of(&own));
        (Stamp::of(&found) != own).then_some(found)
    }

    /// True only the first time that it is asked of this toolchain and `subject`, and never without a
    /// cache folder to note that in.
    pub fn is_first_time(&self, subject: &str) -> bool {
        let is_new = || {
            let mut was_asked = false;
            let _ = self.remembered(("said", subject), || {
                was_asked = true;
                Ok(())
            });
            was_asked
        };
        is_new() && !is_new()
    }

    /// Returns the local store, which keeps what is known of this machine even with the cache off.
    pub fn cache(&self) -> Option<&Cache> {
        self.probes.0.as_ref()
    }

    /// Changes whenever clang or a library that it loads does, and is the same on every machine.
    pub fn clang_identity(&self) -> Digest {
        self.facts.clang_identity
    }

    pub fn lld_identity(&self) -> Digest {
        self.facts.lld_identity
    }
}
