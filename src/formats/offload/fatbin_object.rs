//! The host object that holds the fat binary of an `-fgpu-rdc` link.

use std::collections::BTreeSet;
use std::io::{self, Write};

use object::elf;
use object::write::{Object, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope};

/// Each host object refers to these, with its unit id after them on clang 18 and later.
pub const FAT_BINARY_SYMBOL: &[u8] = b"__hip_fatbin";
pub const HANDLE_SYMBOL: &[u8] = b"__hip_gpubin_handle";

fn architecture(triple: &str) -> Option<Architecture> {
    match triple.split('-').next()? {
        "x86_64" => Some(Architecture::X86_64),
        "aarch64" => Some(Architecture::Aarch64),
        "powerpc64le" | "ppc64le" => Some(Architecture::PowerPc64),
        _ => None,
    }
}

pub fn knows_host(triple: &str) -> bool {
    architecture(triple).is_some()
}

/// Defines `wanted`: all names for the fat binary at one place, and all for its handle at another.
pub fn write(
    out: &mut impl Write,
    triple: &str,
    fat_binary: &[u8],
    wanted: &BTreeSet<Vec<u8>>,
) -> io::Result<()> {
    let architecture =
        architecture(triple).ok_or_else(|| io::Error::other(format!("unknown host {triple}")))?;
    let mut file = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    let contents = [
        (HANDLE_SYMBOL, ".hip_gpubin_handle", SectionKind::Data, &[0; 8][..], 8),
        (FAT_BINARY_SYMBOL, ".hip_fatbin", SectionKind::ReadOnlyData, fat_binary, 4096),
    ];
    for (prefix, name, kind, content, align) in contents {
        let names: Vec<&Vec<u8>> = wanted.iter().filter(|symbol| symbol.starts_with(prefix)).collect();
        if names.is_empty() {
            continue;
        }
        let section = file.add_section(Vec::new(), name.into(), kind);
        file.set_section_data(section, content, align);
        for name in names {
            let st_info = elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_OBJECT);
            // Protected, so that each shared library registers its own fat binary.
            let flags = SymbolFlags::Elf { st_info, st_other: elf::STV_PROTECTED.into() };
            file.add_symbol(Symbol {
                name: name.clone(),
                value: 0,
                size: 0,
                kind: SymbolKind::Data,
                scope: SymbolScope::Dynamic,
                weak: false,
                section: SymbolSection::Section(section),
                flags,
            });
        }
    }
    // Without this section, GNU ld makes the program's stack executable.
    file.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
    // One object without these marks takes them from the whole program, and one with no code meets them all.
    match architecture {
        // Indirect branch tracking and the shadow stack.
        Architecture::X86_64 => file.add_elf_gnu_property_u32(elf::GNU_PROPERTY_X86_FEATURE_1_AND, 0b11),
        // Branch targets, signed return addresses and the guarded control stack.
        Architecture::Aarch64 => {
            file.add_elf_gnu_property_u32(elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND, 0b111)
        }
        _ => {}
    }
    file.write_stream(out).map_err(|error| io::Error::other(error.to_string()))
}
