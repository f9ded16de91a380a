//! Finds what the objects and archives of a link hold.

pub mod members;
mod search;
mod select;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use search::LinkerWord;
pub use select::{LinkObject, Selection};

use crate::args::{CommandLine, Id, Options, Trait};
use crate::formats::offload::{code_object, rdc_object};
use crate::formats::symbols;
use crate::gpu::TargetId;

/// A file that the host's linker reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkFile {
    pub path: PathBuf,
    /// It is linked under `--whole-archive`.
    pub whole: bool,
}

/// The kinds of code that a [`LinkFile`] holds.
#[derive(Debug, Clone, Default)]
pub struct Contents {
    /// The item of the line that first names it.
    pub item: usize,
    pub is_archive: bool,
    pub has_device_code: bool,
    /// Its device code is in the new driver's form.
    pub is_packaged: bool,
    /// Its device code is in the old driver's form. An archive may have both.
    pub is_bundled: bool,
    pub has_other_offloading: bool,
    /// The host's linker cannot read it as it is.
    pub is_wrapped: bool,
    /// It is a GPU's own object, for this GPU.
    pub gpu_object: Option<TargetId>,
}

#[derive(Debug, Clone, Default)]
pub struct LinkInputs {
    /// Each file is here once, in the linker's order.
    pub files: Vec<(LinkFile, Contents)>,
    /// Each item of the line gives these words to the linker.
    pub words: BTreeMap<usize, Vec<LinkerWord>>,
    /// Symbols that the link needs though no object does.
    pub roots: Vec<OsString>,
    /// This is the sum over all objects, and over archives' members whether used or not.
    fat_binary_bytes: u64,
}

impl LinkInputs {
    pub fn find(line: &CommandLine, default_folders: &[PathBuf]) -> Result<Self> {
        let mut found = search::search(line, default_folders)?;
        for (file, contents) in &mut found.files {
            members::each(&file.path, |part| {
                contents.is_archive = part.member.is_some();
                if code_object::is_code_object(part.data) {
                    contents.gpu_object = Some(code_object::target(part.data)?);
                }
                rdc_object::with_parts(part.data, |parts| {
                    contents.is_wrapped |= parts.is_wrapped;
                    found.fat_binary_bytes += parts.fat_binary_bytes;
                    contents.has_other_offloading |= parts.has_other_offloading;
                    contents.is_packaged |= parts.is_packaged;
                    if !parts.devices.is_empty() && !parts.is_packaged && !contents.is_bundled {
                        contents.is_bundled = !select::is_linked_already(&symbols::global(parts.host)?);
                    }
                    contents.has_device_code = contents.is_packaged || contents.is_bundled;
                    Ok(())
                })?
            })?;
        }
        Ok(found)
    }

    /// Says whether the fat binaries may push the program's code and data more than 2 GiB apart.
    pub fn is_huge(&self) -> bool {
        self.fat_binary_bytes > 1 << 30
    }

    /// Says whether the linker then takes a script that moves them out of the way, as gold and mold do not.
    pub fn needs_layout(&self, options: &Options) -> bool {
        let linker = options.last_of(&[Id::UseLinker, Id::LinkerPath]).map(|opt| opt.text());
        let takes_script = linker.is_none_or(|name| {
            name.ends_with("ld") && !name.ends_with("old") || name.ends_with("bfd") || name.contains("lld")
        });
        let is_script = |word: &OsString| Trait::LinkerScript.matches(word);
        let has_script = options.has(Id::LinkerScript)
            || self.words.values().flatten().filter_map(LinkerWord::text).any(is_script);
        self.is_huge() && takes_script && !has_script
    }

    pub fn first_with(&self, test: impl Fn(&Contents) -> bool) -> Option<&Path> {
        self.files.iter().find(|(_, contents)| test(contents)).map(|(file, _)| &*file.path)
    }

    pub fn has_device_code(&self) -> bool {
        self.files.iter().any(|(_, contents)| contents.has_device_code)
    }

    pub fn select(&self) -> Result<Selection> {
        Selection::of(&self.files.iter().map(|(file, _)| file.clone()).collect::<Vec<_>>(), &[], &self.roots)
    }
}
