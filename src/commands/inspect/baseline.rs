//! Reads back what `inspect --json` printed, so that a project can commit it and compare with it.

use anyhow::{Result, anyhow};
use serde::Deserialize;

use super::filter::Filter;
use super::listing::{Binary, DeviceCode, ListedKernel};
use super::names::KernelNames;
use super::resources::Resources;
use crate::commands::binary_input::BundleOrigin;
use crate::gpu::TargetId;

/// The listing of one file, or of several.
#[derive(Deserialize)]
struct Saved {
    #[serde(default)]
    file: String,
    code_objects: Option<Vec<SavedCode>>,
    files: Option<Vec<Saved>>,
}

#[derive(Deserialize)]
struct SavedCode {
    #[serde(flatten)]
    place: BundleOrigin,
    target: String,
    kernels: Option<Vec<SavedKernel>>,
}

#[derive(Deserialize)]
struct SavedKernel {
    symbol: String,
    #[serde(flatten)]
    resources: Resources,
}

/// Reads a saved listing. Returns `None` if `data` is not JSON at all.
pub fn read(data: &[u8], filter: &Filter) -> Result<Option<Vec<Binary>>> {
    let data = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
    if !matches!(data.trim_ascii_start().first(), Some(b'{' | b'[')) {
        return Ok(None);
    }
    let refuse = |cause: &dyn std::fmt::Display| {
        anyhow!("this is no saved listing: {cause}\n  help: write one with hipdrv inspect FILE --json")
    };
    let mut saved: Saved = serde_json::from_slice(data).map_err(|error| refuse(&error))?;
    let (mut names, mut binaries) = (KernelNames::default(), Vec::new());
    for Saved { file, code_objects, .. } in saved.files.take().unwrap_or_else(|| vec![saved]) {
        let mut binary = Binary { file, ..Binary::default() };
        for saved in code_objects.ok_or_else(|| refuse(&"it has no code_objects"))? {
            let target = TargetId::parse(&saved.target)?;
            binary.targets.insert(target.clone());
            let kernel = |SavedKernel { symbol, resources }| ListedKernel {
                name: names.of(&symbol),
                resources,
                bytes: 0,
            };
            let kernels = saved.kernels.map(|kernels| kernels.into_iter().map(kernel).collect());
            let mut code = DeviceCode { place: saved.place, target, kernels, ..DeviceCode::default() };
            if filter.narrow(&mut code) {
                binary.codes.push(code);
            }
        }
        binaries.push(binary);
    }
    Ok(Some(binaries))
}
