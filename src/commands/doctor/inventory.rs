//! What this machine has: ROCm installs, tools and GPUs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;
use serde::Serialize;

use crate::args::{CommandLine, GpuQueries, Id, Trait};
use crate::sys::env::Env;
use crate::sys::process::capture;
use crate::toolchain::{HipVersion, Search, Toolchain};

const LLVM_TOOLS: [&str; 4] = ["ld.lld", "clang-offload-bundler", "llvm-ar", "llvm-objdump"];

#[derive(Serialize)]
pub struct Inventory {
    /// The chosen one first.
    pub installs: Vec<FoundRocm>,
    pub tools: Vec<FoundTool>,
    pub gpus: Vec<String>,
}

#[derive(Serialize)]
pub struct FoundRocm {
    pub root: String,
    pub hip_version: Option<String>,
    pub found_by: String,
    pub chosen: bool,
}

#[derive(Serialize)]
pub struct FoundTool {
    pub name: &'static str,
    pub version: Option<String>,
    /// None if it is missing.
    pub path: Option<String>,
}

impl Inventory {
    pub fn of(search: &Search, toolchain: Option<&Toolchain>, flags: &[OsString]) -> Self {
        Self {
            installs: installs(search, toolchain),
            tools: toolchain.map(|toolchain| tools(toolchain, flags, search.env)).unwrap_or_default(),
            gpus: toolchain.and_then(|toolchain| toolchain.native_gpus(None).ok()).unwrap_or_default(),
        }
    }

    pub fn gcc_major(&self) -> Option<&str> {
        self.tools.iter().find(|tool| tool.name == "GCC")?.version.as_ref()?.split('.').next()
    }
}

fn installs(search: &Search, toolchain: Option<&Toolchain>) -> Vec<FoundRocm> {
    let install = toolchain.map(|toolchain| &toolchain.install);
    let chosen = install.and_then(|install| Some((install.chosen_by.clone(), install.root.clone()?)));
    let has_chosen = chosen.is_some();
    let named = ["ROCM_PATH", "HIP_PATH"].into_iter().filter_map(|name| Some((name, search.env.path(name)?)));
    let mut seen = Vec::new();
    let mut installs = Vec::new();
    let others = named.chain(search.unnamed_roots()).map(|(why, root)| (why.to_owned(), root));
    for (found_by, root) in chosen.into_iter().chain(others) {
        // `/opt/rocm` is mostly a link to `/opt/rocm-X.Y.Z`.
        let real = fs::canonicalize(&root).unwrap_or(root.clone());
        if !seen.contains(&real) {
            seen.push(real);
            installs.push(FoundRocm {
                hip_version: HipVersion::of(&root).map(|version| version.to_string()),
                root: root.display().to_string(),
                found_by,
                chosen: has_chosen && installs.is_empty(),
            });
        }
    }
    installs
}

fn tools(toolchain: &Toolchain, flags: &[OsString], env: &Env) -> Vec<FoundTool> {
    let Toolchain { install, facts, .. } = toolchain;
    let mut tools = Vec::new();
    let mut add = |name, version, path: Option<PathBuf>| {
        tools.push(FoundTool { name, version, path: path.map(|path| path.display().to_string()) });
    };
    add("clang", version_in(facts.version.as_bytes()), Some(install.clang.clone()));
    facts.config_files.iter().for_each(|file| add("clang's configuration", None, Some(file.into())));
    for name in LLVM_TOOLS {
        let path = toolchain.install.tool(name).ok();
        let answer = path.as_ref().and_then(|path| capture(Command::new(path).arg("--version")).ok());
        add(name, answer.and_then(|answer| version_in(&answer.stdout)), path);
    }
    let gcc = selected_gcc(&install.clang, flags);
    add("GCC", gcc.as_ref().and_then(|gcc| Some(gcc.file_name()?.to_str()?.to_owned())), gcc);
    let line = CommandLine::parse(flags.to_vec()).unwrap_or_default();
    let named = line.options().last(Id::DeviceLibPath).map(|opt| opt.path().to_owned());
    let libraries = named.or(env.path("HIP_DEVICE_LIB_PATH")).or_else(|| install.device_libraries());
    add("device libraries", None, libraries);
    tools
}

/// The first word of the form `15.0.6`.
fn version_in(text: &[u8]) -> Option<String> {
    let is_version = |word: &&[u8]| word[0].is_ascii_digit() && word.contains(&b'.');
    text.fields().find(is_version).map(|word| word.to_str_lossy().into_owned())
}

/// Clang takes the C++ library of the newest GCC that it finds, whether or not that has one.
fn selected_gcc(clang: &Path, flags: &[OsString]) -> Option<PathBuf> {
    let chooses_gcc = |flag: &&OsString| Trait::ChoosesGcc.matches(flag);
    let answer = capture(Command::new(clang).arg("-v").args(flags.iter().filter(chooses_gcc))).ok()?;
    let folder = answer.stderr.lines().find_map(|line| line.strip_prefix(b"Selected GCC installation: "))?;
    fs::canonicalize(folder.to_path().ok()?).ok()
}
