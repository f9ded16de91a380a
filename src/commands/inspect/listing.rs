//! Describes each code object in a file. Every mode of `inspect` starts from this.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};

use super::filter::Filter;
use super::names::{self, KernelName, KernelNames};
use super::resources::Resources;
use crate::commands::binary_input::{BundleOrigin, walk_or_else};
use crate::formats::llvm::bitcode;
use crate::formats::offload::bundle::device_target;
use crate::formats::offload::code_object::{CodeObject, is_code_object};
use crate::formats::offload::scan::FatBinary;
use crate::gpu::TargetId;

/// One file, and the code in it that passed the filter.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Binary {
    pub file: String,
    /// The archives that hold the code, where the file only refers to it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kpacks: Vec<String>,
    #[serde(rename = "code_objects")]
    pub codes: Vec<DeviceCode>,
    /// It has code for all these GPUs, whatever the filter.
    #[serde(skip)]
    pub targets: BTreeSet<TargetId>,
}

/// One GPU's entry in a fat binary.
#[derive(Debug, Clone, Default, Serialize)]
pub struct DeviceCode {
    #[serde(flatten)]
    pub place: BundleOrigin,
    pub compressed: bool,
    pub id: String,
    /// The GPU in the entry's id, by which the runtime picks it.
    #[serde(serialize_with = "as_text")]
    pub target: TargetId,
    /// The GPU in the ELF header, which the loader then checks.
    #[serde(skip)]
    pub built_for: Option<TargetId>,
    #[serde(serialize_with = "as_text")]
    pub format: Format,
    pub version: Option<u32>,
    pub size: usize,
    /// This is `None` where we cannot tell.
    pub kernels: Option<Vec<ListedKernel>>,
    /// It is equal for an object's code and for its copy in a library.
    #[serde(skip)]
    pub fingerprint: u64,
    /// This hashes the instructions and constants. Only `--sizes` pays for it.
    #[serde(skip)]
    pub digest: Option<blake3::Hash>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Hsaco,
    Relocatable,
    Bitcode,
    Spirv,
    #[default]
    Unknown,
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct ListedKernel {
    #[serde(flatten, serialize_with = "names::serialize")]
    pub name: Arc<KernelName>,
    #[serde(flatten)]
    pub resources: Resources,
    /// The size of its instructions, without the functions that it calls.
    #[serde(skip)]
    pub bytes: u64,
}

/// A kernel on one GPU, with where it was found.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub binary: &'a Binary,
    pub code: &'a DeviceCode,
    pub kernel: &'a ListedKernel,
}

impl Located<'_> {
    /// The file, and in brackets the archive member.
    pub fn origin(&self) -> String {
        let file = &self.binary.file;
        self.code.place.member.as_ref().map_or_else(|| file.clone(), |member| format!("{file}({member})"))
    }
}

pub fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

/// Reads the file at `path`, and calls `visit` with each code object that passes and its bytes. A file of
/// another kind goes to `otherwise`.
pub fn read(
    path: &Path,
    filter: &Filter,
    names: &mut KernelNames,
    mut visit: impl FnMut(&mut DeviceCode, &[u8]) -> Result<()>,
    otherwise: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Binary> {
    let mut binary = Binary { file: path.display().to_string(), ..Binary::default() };
    let read_entries = |place: &BundleOrigin, fat_binary: &FatBinary| {
        for entry in fat_binary.entries {
            let named = device_target(entry.id);
            if let Some(unwanted) = named.as_ref().filter(|target| !filter.takes_target(target)) {
                binary.targets.insert(unwanted.clone());
                continue;
            }
            let context = || format!("bundle {}, {}", place.number, entry.id);
            let (format, object) = identify(entry.content).with_context(context)?;
            let built_for = object.as_ref().map(|object| object.target.clone());
            let Some(target) = named.or_else(|| built_for.clone()) else { continue };
            binary.targets.insert(target.clone());
            let mut code = DeviceCode {
                place: place.clone(),
                target,
                format,
                compressed: fat_binary.compressed,
                id: entry.id.to_owned(),
                built_for,
                version: object.as_ref().and_then(|object| object.version),
                size: entry.content.len(),
                kernels: object.as_ref().and_then(|object| kernels(object, names)),
                fingerprint: fingerprint(object.as_ref(), entry.content),
                digest: None,
            };
            if filter.narrow(&mut code) {
                visit(&mut code, entry.content)?;
                binary.codes.push(code);
            }
        }
        Ok(())
    };
    let kpacks = walk_or_else(path, read_entries, otherwise)?;
    binary.kpacks = kpacks.iter().map(|path| path.display().to_string()).collect();
    Ok(binary)
}

fn kernels(object: &CodeObject, names: &mut KernelNames) -> Option<Vec<ListedKernel>> {
    let kernels = object.kernels.as_ref()?.iter().map(|kernel| ListedKernel {
        name: names.of(kernel.symbol),
        resources: Resources::new(kernel, object.occupancy(kernel)),
        bytes: object.code_size(kernel),
    });
    Some(kernels.collect())
}

/// Kernels stand for the content where there are any, so that most of a file is never read.
fn fingerprint(object: Option<&CodeObject>, content: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    match object.and_then(|object| object.kernels.as_ref()).filter(|kernels| !kernels.is_empty()) {
        Some(kernels) => (kernels, content.len()).hash(&mut hasher),
        None => content.hash(&mut hasher),
    }
    hasher.finish()
}

fn identify(content: &[u8]) -> Result<(Format, Option<CodeObject<'_>>)> {
    const SPIRV_MAGIC: &[u8] = b"\x03\x02\x23\x07";
    Ok(if is_code_object(content) {
        let object = CodeObject::read(content)?;
        (if object.relocatable { Format::Relocatable } else { Format::Hsaco }, Some(object))
    } else if content.starts_with(bitcode::MAGIC) {
        (Format::Bitcode, None)
    } else if content.starts_with(SPIRV_MAGIC) {
        (Format::Spirv, None)
    } else {
        (Format::Unknown, None)
    })
}
