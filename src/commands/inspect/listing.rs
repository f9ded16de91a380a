//! What is known of each code object in a file. Every mode of `inspect` starts from this.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};

use super::filter::Filter;
use super::names::{self, Name, Names};
use crate::commands::binary_input::{Place, walk};
use crate::formats::bitcode;
use crate::formats::bundle::device_target;
use crate::formats::code_object::CodeObject;
use crate::formats::kernel_metadata;
use crate::gpu::{Limit, Occupancy, TargetId};

/// One GPU's entry in a fat binary.
#[derive(Debug, Serialize)]
pub struct Code {
    #[serde(flatten)]
    pub place: Place,
    pub compressed: bool,
    pub id: String,
    /// The GPU in the entry's id, by which the runtime picks it.
    #[serde(serialize_with = "as_text")]
    pub target: TargetId,
    /// The GPU in the ELF header, which the loader then checks.
    #[serde(skip)]
    pub built_for: Option<TargetId>,
    pub format: Format,
    pub version: Option<u32>,
    pub size: usize,
    /// `None` where we cannot tell.
    pub kernels: Option<Vec<Kernel>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Hsaco,
    Relocatable,
    Bitcode,
    Spirv,
    Unknown,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hsaco => "hsaco",
            Self::Relocatable => "relocatable",
            Self::Bitcode => "bitcode",
            Self::Spirv => "spirv",
            Self::Unknown => "unknown",
        }
    }
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Kernel {
    #[serde(flatten, serialize_with = "names::serialize")]
    pub name: Rc<Name>,
    #[serde(flatten)]
    pub resources: Resources,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Resources {
    pub vgprs: u32,
    pub agprs: u32,
    pub sgprs: u32,
    pub lds: u32,
    pub scratch: u32,
    pub dynamic_stack: bool,
    pub vgpr_spills: u32,
    pub sgpr_spills: u32,
    pub wave_size: u32,
    pub max_workgroup_size: u32,
    pub occupancy: Option<u32>,
    pub limited_by: Option<Limit>,
}

impl Resources {
    pub const COLUMNS: [&str; 11] =
        ["VGPR", "AGPR", "SGPR", "LDS", "SCRATCH", "VSPILL", "SSPILL", "WAVE", "GROUP", "OCC", "LIMIT"];

    fn new(kernel: &kernel_metadata::Kernel, occupancy: Option<Occupancy>) -> Self {
        Self {
            vgprs: kernel.vgprs,
            agprs: kernel.agprs,
            sgprs: kernel.sgprs,
            lds: kernel.lds,
            scratch: kernel.scratch,
            dynamic_stack: kernel.dynamic_stack,
            vgpr_spills: kernel.vgpr_spills,
            sgpr_spills: kernel.sgpr_spills,
            wave_size: kernel.wave_size,
            max_workgroup_size: kernel.max_workgroup_size,
            occupancy: occupancy.map(|occupancy| occupancy.waves),
            limited_by: occupancy.and_then(|occupancy| occupancy.limit),
        }
    }

    pub fn cells(&self) -> [String; 11] {
        let limit = match self.limited_by {
            None if self.occupancy.is_none() => "-",
            None => "none",
            Some(Limit::Vgprs) => "vgpr",
            Some(Limit::Sgprs) => "sgpr",
            Some(Limit::WorkgroupSize) => "group",
            Some(Limit::Lds) => "lds",
            Some(Limit::ReservedVgprs) => "reserved",
        };
        [
            self.vgprs.to_string(),
            self.agprs.to_string(),
            self.sgprs.to_string(),
            self.lds.to_string(),
            format!("{}{}", self.scratch, if self.dynamic_stack { "+" } else { "" }),
            self.vgpr_spills.to_string(),
            self.sgpr_spills.to_string(),
            self.wave_size.to_string(),
            self.max_workgroup_size.to_string(),
            or_dash(self.occupancy),
            limit.to_owned(),
        ]
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn as_text<S: Serializer>(target: &TargetId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(target)
}

/// Reads files through a filter, and remembers enough to say why nothing passed it.
pub struct Reader<'a> {
    filter: &'a Filter,
    names: Names,
    targets_seen: BTreeSet<TargetId>,
    matched: bool,
    /// The archives that hold the last file's code, if it only refers to it.
    pub kpacks: Vec<PathBuf>,
}

impl<'a> Reader<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self {
            filter,
            names: Names::default(),
            targets_seen: BTreeSet::new(),
            matched: false,
            kpacks: Vec::new(),
        }
    }

    /// Calls `visit` with each code object that passes, and its bytes.
    pub fn visit(&mut self, path: &Path, mut visit: impl FnMut(Code, &[u8]) -> Result<()>) -> Result<()> {
        self.kpacks = walk(path, |place, fat_binary| {
            for entry in fat_binary.entries {
                let context = || format!("bundle {}, {}", place.number, entry.id);
                let (format, object) = identify(entry.content).with_context(context)?;
                let built_for = object.as_ref().map(|object| object.target.clone());
                let Some(target) = device_target(entry.id).or_else(|| built_for.clone()) else { continue };
                self.targets_seen.insert(target.clone());
                if !self.filter.takes_target(&target) {
                    continue;
                }
                let kernels = object.as_ref().and_then(|object| self.kernels(object));
                if self.filter.names_kernels() && kernels.as_ref().is_none_or(Vec::is_empty) {
                    continue;
                }
                self.matched = true;
                let code = Code {
                    place: place.clone(),
                    compressed: fat_binary.compressed,
                    id: entry.id.to_owned(),
                    target,
                    built_for,
                    format,
                    version: object.and_then(|object| object.version),
                    size: entry.content.len(),
                    kernels,
                };
                visit(code, entry.content)?;
            }
            Ok(())
        })?;
        Ok(())
    }

    pub fn collect(&mut self, path: &Path) -> Result<Vec<Code>> {
        let mut codes = Vec::new();
        self.visit(path, |code, _| {
            codes.push(code);
            Ok(())
        })?;
        Ok(codes)
    }

    /// Whether there was any GPU code. It is an error if there was and the filter passed none.
    pub fn finish(self, path: &Path) -> Result<bool> {
        if !self.matched {
            self.filter.explain_no_match(&self.targets_seen).with_context(|| path.display().to_string())?;
        }
        Ok(self.matched)
    }

    /// Like [`Self::finish`], for a mode that has nothing to do without GPU code.
    pub fn finish_with_code(self, path: &Path) -> Result<()> {
        anyhow::ensure!(
            self.finish(path)?,
            "{} holds no GPU code\n  help: was it compiled as HIP?",
            path.display()
        );
        Ok(())
    }

    fn kernels(&mut self, object: &CodeObject) -> Option<Vec<Kernel>> {
        let chosen = object.kernels.as_ref()?.iter().filter_map(|kernel| {
            let name = self.names.of(kernel.symbol);
            let passes = self.filter.takes_kernel(&name);
            passes.then(|| Kernel { name, resources: Resources::new(kernel, object.occupancy(kernel)) })
        });
        Some(chosen.collect())
    }
}

fn identify(content: &[u8]) -> Result<(Format, Option<CodeObject<'_>>)> {
    const SPIRV_MAGIC: &[u8] = b"\x03\x02\x23\x07";
    Ok(if crate::formats::code_object::is_code_object(content) {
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
