//! The GPU that `--runs-on` asks about. For one that is newer than our table, the toolchain is asked.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::gpu::{TargetId, nearest, processor, processor_names};
use crate::sys::process::capture;

pub struct AskedGpu {
    pub id: TargetId,
    /// The generic target whose code it also runs.
    pub generic: Option<String>,
    /// For an unknown name, this is the one that it most likely misspells.
    pub meant: Option<String>,
}

impl AskedGpu {
    pub fn new(id: TargetId, find_clang: impl FnOnce() -> Option<PathBuf>) -> Self {
        if let Some(known) = processor(&id.processor) {
            return Self { id, generic: known.generic.map(str::to_owned), meant: None };
        }
        let clang = find_clang();
        let names = clang.as_deref().and_then(known_to).unwrap_or_default();
        if let Some(clang) = clang.filter(|_| names.contains(&id.processor)) {
            let generic = names.into_iter().find(|name| stands_for(&clang, name, &id.processor));
            return Self { id, generic, meant: None };
        }
        let names: Vec<String> = processor_names().map(str::to_owned).chain(names).collect();
        let meant = nearest(&id.processor, names.iter().map(String::as_str)).map(str::to_owned);
        Self { id, generic: None, meant }
    }
}

fn known_to(clang: &Path) -> Option<Vec<String>> {
    let args = ["--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"];
    let output = capture(Command::new(clang).args(args)).ok()?;
    let text = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&text);
    Some(text.lines().map(str::trim).filter(|name| name.starts_with("gfx")).map(str::to_owned).collect())
}

/// From clang 24 each generic target has a triple, which takes only the GPUs that run its code.
fn stands_for(clang: &Path, generic: &str, gpu: &str) -> bool {
    let Some(family) = generic.strip_prefix("gfx").and_then(|name| name.strip_suffix("-generic")) else {
        return false;
    };
    let (target, cpu) =
        (format!("--target=amdgpu{}-amd-amdhsa", family.replace('-', ".")), format!("-mcpu={gpu}"));
    let args = [&target, &cpu, "-nogpulib", "-fsyntax-only", "-x", "c", "/dev/null"];
    capture(Command::new(clang).args(args)).is_ok_and(|output| output.succeeded)
}
