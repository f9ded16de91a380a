//! AMD's `rocm-sdk` Python wheels. Their `hipcc`, `hipconfig` and `amdclang++` are launcher scripts
//! in the environment's `bin`, and the ROCm that they start lies in its `site-packages`.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::layouts::is_rocm;
use crate::sys::disk::read_start;

/// Pip's launchers are a few hundred bytes long.
const LAUNCHER_BYTES: u64 = 4096;

pub struct Wheel {
    pub root: PathBuf,
    /// Whether `rocm[devel]` is installed but still packed. A launcher unpacks it when it first runs.
    pub is_packed: bool,
}

pub fn is_launcher(program: &Path) -> bool {
    launcher_text(program).is_some()
}

/// What `launcher` would start, if the layout leaves no doubt.
pub fn behind(launcher: &Path) -> Option<Wheel> {
    let text = launcher_text(launcher)?;
    let real = fs::canonicalize(launcher).ok()?;
    let pythons = entries(&real.parent()?.parent()?.join("lib"), "python3");
    let mut places: Vec<PathBuf> = (pythons.iter())
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
        // Conda links python3.1 to the real folder.
        .filter_map(|place| fs::canonicalize(place).ok())
        .filter(|place| package(place, "_rocm_sdk_core").is_some())
        .collect();
    places.sort();
    places.dedup();
    if places.len() > 1 {
        let interpreter = fs::canonicalize(text[2..].fields().next()?.to_path().ok()?).ok()?;
        places.retain(|place| place.parent().and_then(Path::file_name) == interpreter.file_name());
    }
    let [place] = &places[..] else { return None };
    let devel = package(place, "_rocm_sdk_devel");
    let is_packed = devel.is_none() && place.join("rocm_sdk_devel").is_dir();
    Some(Wheel { root: devel.or_else(|| package(place, "_rocm_sdk_core"))?, is_packed })
}

fn launcher_text(program: &Path) -> Option<Vec<u8>> {
    fs::metadata(program).ok().filter(|found| found.is_file() && found.len() <= LAUNCHER_BYTES)?;
    let text = read_start(program, LAUNCHER_BYTES);
    (text.starts_with(b"#!") && text.contains_str("rocm_sdk_core._cli")).then_some(text)
}

/// A build of the wheels may add a suffix to the package's name.
fn package(place: &Path, name: &str) -> Option<PathBuf> {
    entries(place, name).into_iter().find(|root| is_rocm(root))
}

fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = all.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let mut paths: Vec<PathBuf> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
