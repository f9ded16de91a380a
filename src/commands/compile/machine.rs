//! Answers the questions of the parser and the planner from the real toolchain.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::args::{CommandLine, GpuQueries, Id};
use crate::plan::Tools;
use crate::sys::disk::Input;
use crate::sys::disk::entry::Digest;
use crate::sys::env::Env;
use crate::toolchain::{NewDriver, Toolchain};

pub struct Machine<'a> {
    pub toolchain: &'a Toolchain,
    pub env: &'a Env,
    pub line: &'a CommandLine,
}

impl GpuQueries for Machine<'_> {
    fn native(&self) -> Result<Vec<String>> {
        self.toolchain.native_gpus(self.line.options().last(Id::OffloadArchTool).map(|opt| opt.path()))
    }

    fn known_to_clang(&self) -> Result<Vec<String>> {
        self.toolchain.known_gpus()
    }
}

impl Tools for Machine<'_> {
    fn tool(&self, name: &str) -> Result<PathBuf> {
        self.toolchain.tool(name)
    }

    fn lld_knows(&self, option: &OsStr) -> Result<bool> {
        self.toolchain.lld_knows(option)
    }

    fn device_link_words(&self, options: &[OsString], is_wrapped: bool) -> Option<Vec<OsString>> {
        self.toolchain.device_link_words(options, is_wrapped)
    }

    fn device_triples(&self, gpus: &[String]) -> Result<Vec<String>> {
        self.toolchain.device_triples(gpus)
    }

    fn package_version(&self, driver: &NewDriver) -> Result<u32> {
        self.toolchain.package_version(driver)
    }

    fn runtime_words(&self, options: &[OsString]) -> Result<Vec<OsString>> {
        self.toolchain.runtime_words(options)
    }

    fn source_digest(&self, path: &Path) -> Option<Digest> {
        let text = path.is_file().then(|| Input::open(path).ok()).flatten()?;
        Some(blake3::hash(&text).into())
    }

    fn compression_version(&self) -> Result<u16> {
        self.toolchain.compression_version(self.env)
    }

    fn device_libraries(&self, options: &[OsString]) -> Result<Vec<OsString>> {
        self.toolchain.device_libraries(options)
    }
}
