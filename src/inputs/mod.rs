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

/// A file that the host's linker reads, with the kinds of code that it holds.
#[derive(Debug, Clone, Default)]
pub struct LinkFile {
    pub path: PathBuf,
    /// It is linked under `--whole-archive`.
    pub whole: bool,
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
    pub files: Vec<LinkFile>,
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
        for file in &mut found.files {
            members::each(&file.path.clone(), |part| {
                file.is_archive = part.member.is_some();
                if code_object::is_code_object(part.data) {
                    file.gpu_object = Some(code_object::target(part.data)?);
                }
                rdc_object::with_parts(part.data, |parts| {
                    file.is_wrapped |= parts.is_wrapped;
                    found.fat_binary_bytes += parts.fat_binary_bytes;
                    file.has_other_offloading |= parts.has_other_offloading;
                    file.is_packaged |= parts.is_packaged;
                    if !parts.devices.is_empty() && !parts.is_packaged && !file.is_bundled {
                        file.is_bundled = !select::is_linked_already(&symbols::global(parts.host)?);
                    }
                    file.has_device_code = file.is_packaged || file.is_bundled;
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
        let has_script =
            options.has(Id::LinkerScript) || self.texts().any(|word| Trait::LinkerScript.matches(word));
        self.is_huge() && takes_script && !has_script
    }

    /// Lists the linker's words that name no file.
    pub fn texts(&self) -> impl Iterator<Item = &OsString> {
        let words = self.words.values().flatten();
        words.filter_map(|word| if let LinkerWord::Text(text) = word { Some(text) } else { None })
    }

    pub fn first_with(&self, test: impl Fn(&LinkFile) -> bool) -> Option<&Path> {
        self.files.iter().find(|file| test(file)).map(|file| &*file.path)
    }

    pub fn has(&self, test: impl Fn(&LinkFile) -> bool) -> bool {
        self.files.iter().any(test)
    }

    pub fn select(&self) -> Result<Selection> {
        Selection::of(&self.files, &[], &self.roots)
    }
}
