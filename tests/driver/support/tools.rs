//! The programs under test, and the real toolchain that `HIP_CLANG_PATH` names.
#![expect(clippy::disallowed_methods, reason = "the tests' own door to the environment")]

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::Run;

/// The second is for a clang that brings no device libraries of its own.
pub(super) fn toolchain_variables() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| name == "HIP_CLANG_PATH" || name == "HIP_DEVICE_LIB_PATH")
}

fn clang_folder() -> Option<OsString> {
    std::env::var_os("HIP_CLANG_PATH")
}

pub fn llvm_tool(name: &str) -> PathBuf {
    let tool = PathBuf::from(clang_folder().expect("set HIP_CLANG_PATH")).join(name);
    assert!(tool.exists(), "{} is missing", tool.display());
    tool
}

pub fn clang_major() -> u32 {
    static MAJOR: LazyLock<u32> = LazyLock::new(|| {
        let version = Command::new(llvm_tool("clang")).arg("-dumpversion").ok().stdout;
        version.split('.').next().unwrap().parse().unwrap()
    });
    *MAJOR
}

/// What real clang must be told to find Debian's HIP headers and device libraries. Newer ones find the
/// headers, and take the libraries from their own folder or from `HIP_DEVICE_LIB_PATH`.
pub fn rocm_flags() -> &'static str {
    match clang_major() {
        21 => return "",
        22.. => return "--rocm-path=/usr",
        _ => {}
    }
    "--rocm-path=/usr --hip-version=5.2.21153 --hip-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"
}

pub fn hipdrv() -> Command {
    let mut command = Command::new(assert_cmd::cargo_bin!("hipdrv"));
    if let Some(folder) = clang_folder() {
        command.env("PATH", folder);
    }
    command
}

/// The seed that a variable gives, or else the one that CI uses.
pub fn seed_from(variable: &str) -> u64 {
    std::env::var(variable).map_or(1, |seed| seed.parse().expect("a seed is a whole number"))
}

/// Writes an executable `sh` script.
pub fn write_script(path: &Path, body: &str) {
    let draft = tempfile::NamedTempFile::new().unwrap();
    fs::write(&draft, format!("#!/bin/sh\n{body}\n")).unwrap();
    // A child writes it: were it open here while another thread forks, running it would fail with ETXTBSY.
    Command::new("install").args(["-D", "-m755"]).arg(draft.path()).arg(path).ok();
}
