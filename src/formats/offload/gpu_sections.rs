//! The sections in which a host's ELF file keeps GPU code.

use object::{Object, ObjectSection};

use super::bundle::{self, Entry};
use super::package;
use crate::formats::FormatError;

pub const FAT_BINARY_SECTION: &[u8] = b".hip_fatbin";

pub enum GpuSection<'a> {
    /// Finished fat binaries, which a linker puts end to end.
    FatBinaries(&'a [u8]),
    /// The new driver's unlinked code for all GPUs.
    Package(&'a [u8]),
    /// The old driver's unlinked code for one GPU, or its placeholder for the host.
    Entry(Entry<'a>),
}

pub fn read<'a>(file: &object::File<'a>) -> Result<Vec<GpuSection<'a>>, FormatError> {
    let mut found = Vec::new();
    for section in file.sections() {
        match section.name_bytes()? {
            FAT_BINARY_SECTION => found.push(GpuSection::FatBinaries(section.data()?)),
            package::SECTION => found.push(GpuSection::Package(section.data()?)),
            name => {
                if let Some(id) = name.strip_prefix(bundle::MAGIC) {
                    found.push(GpuSection::Entry(Entry {
                        id: bundle::id_text(id)?,
                        content: section.data()?,
                    }));
                }
            }
        }
    }
    Ok(found)
}
