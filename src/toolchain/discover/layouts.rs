//! Which install a folder or a program belongs to.

use std::fs;
use std::path::{Path, PathBuf};

use super::wheels;
use crate::toolchain::install::{Install, newest_first};

/// Any of these makes a folder a ROCm.
pub const MARKS: [&str; 8] = [
    "share/hip/version",
    "bin/.hipVersion",
    ".info/version",
    "include/hip",
    "amdgcn/bitcode",
    "lib/amdgcn/bitcode",
    "lib/llvm/amdgcn/bitcode",
    "lib/llvm/bin/amdclang",
];
/// Where AMD's and Fedora's installs keep clang.
pub const CLANG_FOLDERS: [&str; 3] = ["llvm/bin", "lib/llvm/bin", "lib64/rocm/llvm/bin"];

pub fn is_rocm(folder: &Path) -> bool {
    MARKS.iter().any(|mark| folder.join(mark).exists())
}

/// Spack's clang lies in a folder that has the device libraries, and nothing else of a ROCm.
pub fn has_only_device_libraries(folder: &Path) -> bool {
    MARKS.iter().all(|mark| mark.ends_with("amdgcn/bitcode") || !folder.join(mark).exists())
}

/// The installs `core-X.Y` in `folder`. First comes `core`, the link to the system's choice.
pub fn cores_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let versioned = newest_first(folder, "core-").into_iter().map(|(_, core)| core);
    [folder.join("core")].into_iter().chain(versioned).filter(|core| is_rocm(core))
}

/// The core to use in the place of a folder that only holds cores and links into them. Each such
/// link is switched on its own, so together they may lead to several.
pub fn core_for(folder: &Path) -> Option<PathBuf> {
    let has_own_files =
        || is_rocm(folder) && fs::symlink_metadata(folder.join("lib")).is_ok_and(|lib| lib.is_dir());
    if has_own_files() { None } else { cores_in(folder).next() }
}

impl Install {
    /// The ROCm that a clang, `hipcc` or `hipconfig` is part of.
    pub fn root_of(program: &Path) -> Option<PathBuf> {
        if wheels::is_launcher(program) {
            return wheels::behind(program).map(|wheel| wheel.root);
        }
        let (by_name, real) =
            (holder(program), fs::canonicalize(program).ok().and_then(|real| holder(&real)));
        // AMD's packages put links to their programs into `/usr/bin` and `/opt/rocm`.
        let is_shared =
            by_name.as_ref().is_some_and(|root| root.ends_with("usr") || core_for(root).is_some());
        if is_shared { real.or(by_name) } else { by_name.or(real) }
    }
}

fn holder(program: &Path) -> Option<PathBuf> {
    let folder = program.parent()?;
    // `lib/llvm` holds the device libraries, and so looks like a ROCm itself.
    let place = CLANG_FOLDERS.iter().rev().find(|place| folder.ends_with(place));
    let expected = place.and_then(|place| folder.ancestors().nth(Path::new(place).iter().count()));
    expected.into_iter().chain(folder.ancestors().take(5)).find(|root| is_rocm(root)).map(Path::to_owned)
}
