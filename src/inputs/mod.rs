//! Finds what the objects and archives of a link hold.

pub mod members;
mod search;
mod select;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

pub use search::LinkerWord;
pub use select::{Selection, Unit};

use crate::args::Line;
use crate::formats::{code_object, rdc_object, symbols};
use crate::gpu::TargetId;

/// A file that the host's linker reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkFile {
    pub path: PathBuf,
    /// Under `--whole-archive`.
    pub whole: bool,
}

/// What a look at one such file showed.
#[derive(Debug, Clone, Default)]
pub struct Contents {
    /// The item of the line that first names it.
    pub item: usize,
    pub is_archive: bool,
    pub has_device_code: bool,
    /// The host's linker cannot read it as it is.
    pub is_wrapped: bool,
    /// It is a GPU's own object, for this GPU.
    pub gpu_object: Option<TargetId>,
}

#[derive(Debug, Clone, Default)]
pub struct LinkInputs {
    /// Each file once, in the linker's order.
    pub files: Vec<(LinkFile, Contents)>,
    /// What each item of the line gives to the linker.
    pub words: BTreeMap<usize, Vec<LinkerWord>>,
    /// Symbols that the link needs though no object does.
    pub roots: Vec<OsString>,
}

impl LinkInputs {
    pub fn find(line: &Line, default_folders: &[PathBuf]) -> Result<Self> {
        let mut found = search::search(line, default_folders)?;
        for (file, contents) in &mut found.files {
            members::each(&file.path, |part| {
                contents.is_archive = part.member.is_some();
                if code_object::is_code_object(part.data) {
                    contents.gpu_object = Some(code_object::target(part.data)?);
                }
                rdc_object::with_parts(part.data, |parts| {
                    contents.is_wrapped |= parts.is_wrapped;
                    if !parts.devices.is_empty() && !contents.has_device_code {
                        contents.has_device_code = !select::is_linked_already(&symbols::global(parts.host)?);
                    }
                    Ok(())
                })?
            })?;
        }
        Ok(found)
    }

    pub fn has_device_code(&self) -> bool {
        self.files.iter().any(|(_, contents)| contents.has_device_code)
    }

    pub fn select(&self) -> Result<Selection> {
        Selection::of(&self.files.iter().map(|(file, _)| file.clone()).collect::<Vec<_>>(), &[], &self.roots)
    }
}
