//! AMDGPU code objects: the ELF files that hold one GPU's kernels.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};

use super::bundle::device_target;
use crate::formats::FormatError;
use crate::formats::cursor::slice;
use crate::formats::elf::kernel_metadata::{Kernel, Metadata};
use crate::gpu::{Demand, Occupancy, TargetId, processor, processor_with_mach};

type ElfHeader = FileHeader64<LE>;
type Sections<'a> = SectionTable<'a, ElfHeader>;

const OSABI_HSA: u8 = 64;
const NOTE_METADATA: u32 = 32;
/// The first version whose metadata is MessagePack; version 2 has YAML.
const FIRST_READABLE_VERSION: u32 = 3;

const DESCRIPTOR_SIZE: u64 = 64;
/// The place of `COMPUTE_PGM_RSRC1` in a kernel descriptor, and two of its fields.
const RSRC1_OFFSET: usize = 48;
const RSRC1_VGPR_BLOCKS: u32 = 0x3f;
const RSRC1_WGP_MODE: u32 = 1 << 29;

#[derive(Debug)]
pub struct CodeObject<'a> {
    pub target: TargetId,
    /// This is `None` for another runtime than HSA.
    pub version: Option<u32>,
    /// It is not linked yet, so it cannot be loaded.
    pub relocatable: bool,
    /// This is `None` where the metadata is of a kind that we do not read.
    pub kernels: Option<Vec<Kernel<'a>>>,
    function_sizes: HashMap<&'a [u8], u64>,
    /// This has `COMPUTE_PGM_RSRC1` by the name of each kernel descriptor.
    rsrc1: HashMap<&'a [u8], u32>,
}

pub fn is_code_object(data: &[u8]) -> bool {
    header(data).is_ok()
}

/// The GPU that the ELF header names. The metadata is read only for one that our table lacks.
pub fn target(data: &[u8]) -> Result<TargetId, FormatError> {
    let target = target_in_flags(header(data)?);
    if processor(&target.processor).is_some() {
        return Ok(target);
    }
    Ok(CodeObject::read(data).map_or(target, |code| code.target))
}

/// A hash of the instructions and constants. It leaves out the header and notes, which name the GPU.
pub fn code_digest(data: &[u8]) -> Result<blake3::Hash, FormatError> {
    let mut hasher = blake3::Hasher::new();
    for section in header(data)?.sections(LE, data)?.iter() {
        if section.sh_type(LE) == elf::SHT_PROGBITS && section.sh_flags(LE).contains(elf::SHF_ALLOC) {
            hasher.update(&section.sh_size(LE).to_le_bytes()).update(section.data(LE, data)?);
        }
    }
    Ok(hasher.finalize())
}

impl<'a> CodeObject<'a> {
    pub fn read(data: &'a [u8]) -> Result<Self, FormatError> {
        let header = header(data)?;
        let sections = header.sections(LE, data)?;
        let version = version(header);
        let readable = version >= Some(FIRST_READABLE_VERSION);
        let metadata = if readable { metadata(data, &sections)? } else { Metadata::default() };
        let mut target = target_in_flags(header);
        if processor(&target.processor).is_none() {
            target = metadata.target.and_then(|text| device_target(&format!("hip-{text}"))).unwrap_or(target);
        }
        let (relocatable, kernels) = (header.e_type(LE) == elf::ET_REL, readable.then_some(metadata.kernels));
        let (function_sizes, rsrc1) = Default::default();
        let mut object = Self { target, version, relocatable, kernels, function_sizes, rsrc1 };
        object.read_symbols(&sections, data)?;
        Ok(object)
    }

    fn read_symbols(&mut self, sections: &Sections<'a>, data: &'a [u8]) -> Result<(), FormatError> {
        let mut symbols = sections.symbols(LE, data, elf::SHT_DYNSYM)?;
        if symbols.is_empty() {
            symbols = sections.symbols(LE, data, elf::SHT_SYMTAB)?;
        }
        for (index, symbol) in symbols.enumerate() {
            let Ok(name) = symbols.symbol_name(LE, symbol) else { continue };
            let rsrc1 = || {
                let section = sections.section(symbols.symbol_section(LE, symbol, index).ok()??).ok()?;
                let offset = symbol.st_value(LE).checked_sub(section.sh_addr(LE))?;
                let descriptor = slice(section.data(LE, data).ok()?, offset, DESCRIPTOR_SIZE)?;
                descriptor[RSRC1_OFFSET..].first_chunk().copied().map(u32::from_le_bytes)
            };
            if symbol.st_type() == elf::STT_FUNC {
                self.function_sizes.insert(name, symbol.st_size(LE));
            } else if symbol.st_size(LE) == DESCRIPTOR_SIZE {
                self.rsrc1.extend(rsrc1().map(|rsrc1| (name, rsrc1)));
            }
        }
        Ok(())
    }

    /// The bytes of a kernel's own instructions; 0 if its symbol is gone.
    pub fn code_size(&self, kernel: &Kernel) -> u64 {
        self.function_sizes.get(kernel.symbol.as_bytes()).copied().unwrap_or(0)
    }

    /// Returns `None` for a GPU that our table lacks.
    pub fn occupancy(&self, kernel: &Kernel) -> Option<Occupancy> {
        let hardware = processor(&self.target.processor)?.hardware;
        let rsrc1 = self.rsrc1.get(kernel.descriptor_symbol.as_bytes());
        let blocks = rsrc1.map_or(0, |rsrc1| (rsrc1 & RSRC1_VGPR_BLOCKS) + 1);
        Some(hardware.occupancy(&Demand {
            vgprs: kernel.vgprs,
            reserved_vgprs: hardware.vgprs_in_descriptor(blocks, kernel.wave_size),
            sgprs: kernel.sgprs,
            lds: kernel.lds,
            wave_size: kernel.wave_size,
            min_workgroup_size: kernel.required_workgroup_size().unwrap_or(1),
            max_workgroup_size: kernel.required_workgroup_size().unwrap_or(kernel.max_workgroup_size),
            cu_mode: rsrc1.is_some_and(|rsrc1| rsrc1 & RSRC1_WGP_MODE == 0),
        }))
    }
}

fn header(data: &[u8]) -> Result<&ElfHeader, FormatError> {
    Some(ElfHeader::parse(data)?)
        .filter(|header| header.is_little_endian() && header.e_machine(LE) == elf::EM_AMDGPU)
        .ok_or_else(|| FormatError::malformed("not an AMDGPU code object"))
}

fn version(header: &ElfHeader) -> Option<u32> {
    (header.e_ident.os_abi.0 == OSABI_HSA).then(|| u32::from(header.e_ident.abi_version) + 2)
}

fn target_in_flags(header: &ElfHeader) -> TargetId {
    let [mach, features, ..] = header.e_flags(LE).0.to_le_bytes();
    let known = processor_with_mach(mach);
    let has = known.map(|known| (known.xnack, known.sramecc));
    let (xnack, sramecc) = if version(header) >= Some(4) {
        // Two bits each: unsupported, any, off, on. A feature that is always on is no part of a target ID.
        let setting = |exists: bool, bits: u8| (exists && bits & 2 != 0).then_some(bits & 1 != 0);
        let has = has.unwrap_or((true, true));
        (setting(has.0, features), setting(has.1, features >> 2))
    } else {
        // One bit each, with no way to say "any".
        let has = has.unwrap_or_default();
        (has.0.then_some(features & 1 != 0), has.1.then_some(features & 2 != 0))
    };
    let processor = known.map_or_else(|| format!("unknown-{mach:#04x}"), |known| known.name.to_owned());
    TargetId { processor, sramecc, xnack }
}

fn metadata<'a>(data: &'a [u8], sections: &Sections<'a>) -> Result<Metadata<'a>, FormatError> {
    let note_lists: Vec<_> = if sections.is_empty() {
        header(data)?.program_headers(LE, data)?.iter().map(|segment| segment.notes(LE, data)).collect()
    } else {
        sections.iter().map(|section| section.notes(LE, data)).collect()
    };
    let mut metadata = Metadata::default();
    for notes in note_lists {
        let Some(mut notes) = notes? else { continue };
        while let Some(note) = notes.next()? {
            if note.name() == b"AMDGPU" && note.n_type(LE).0 == NOTE_METADATA {
                metadata.add_note(note.desc())?;
            }
        }
    }
    Ok(metadata)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::samples::code_object;

    const ABI_VERSION_AT: usize = 8;
    const FLAGS_AT: usize = 48;

    #[test]
    fn reads_the_target_as_each_version_encodes_it() {
        for (version, flags, expected) in [
            (5, 0x53f_u32, "gfx90a"),
            (4, 0xe3f, "gfx90a:sramecc+:xnack-"),
            (3, 0x12f, "gfx906:sramecc-:xnack+"),
            (3, 0x036, "gfx1030"),
            (6, 0x0100_0054, "gfx11-generic"),
            (6, 0x0fe, "unknown-0xfe"),
        ] {
            let mut data = code_object(1);
            data[ABI_VERSION_AT] = version - 2;
            data[FLAGS_AT..][..4].copy_from_slice(&flags.to_le_bytes());
            assert_eq!(target_in_flags(header(&data).unwrap()).to_string(), expected);
            assert_eq!(CodeObject::read(&data).unwrap().version, Some(version.into()));
        }
    }

    #[test]
    fn the_metadata_names_a_gpu_that_the_table_lacks() {
        let mut data = code_object(1);
        data[FLAGS_AT] = 0xfe;
        assert_eq!(target(&data).unwrap().to_string(), "gfx90a:xnack-");
    }

    #[test]
    fn damage_invents_no_kernels() {
        let sound = code_object(2);
        assert_eq!(CodeObject::read(&sound).unwrap().kernels.unwrap().len(), 2);
        crate::fuzz::fuzz(vec![sound], &[], |data| {
            let code = CodeObject::read(data)?;
            let kernels = code.kernels.as_deref().unwrap_or_default();
            assert!(kernels.len() <= 2);
            assert!(kernels.iter().filter_map(|kernel| code.occupancy(kernel)).all(|found| found.waves > 0));
            Ok(kernels.len().to_string())
        });
    }
}
