//! Puts the fat binary into a host object that was compiled with a placeholder for it.

use super::package;
use super::scan::FAT_BINARY_SECTION;
use crate::formats::elf::elf_edit::Edit;

/// The text is unique, so that a second copy in the object can be found.
pub const PLACEHOLDER: &[u8] = b"hipdrv: the fat binary goes here <7c1e9a52-d04b-4f6e-b3a8>\n";

/// Returns `None` if the placeholder, which `host` holds `copies` times, is not simply the content of
/// `.hip_fatbin` or `.llvm.offloading`, and there alone.
pub fn prepare<'a>(host: &'a [u8], copies: usize, fat_binary: &'a [u8]) -> Option<Edit<'a>> {
    let mut edit = Edit::parse(host).ok()?;
    let indices = || 0..edit.sections.len();
    // Bitcode holds a copy too, but not on byte boundaries.
    if indices().any(|index| matches!(edit.name(index), b".llvmbc" | b".llvm.lto")) {
        return None;
    }
    let holds_code = |&index: &usize| matches!(edit.name(index), FAT_BINARY_SECTION | package::SECTION);
    let sections: Vec<usize> = indices().filter(holds_code).collect();
    match (&sections[..], copies) {
        // The host saw no device symbol, so clang embedded nothing.
        ([], 0) => Some(edit),
        (&[index], 1) => {
            // Older clang ends the section with a NUL.
            let end =
                edit.content(index).ok()?.strip_prefix(PLACEHOLDER).filter(|end| matches!(end, [] | [0]))?;
            edit.replace(index, vec![fat_binary, end]);
            Some(edit)
        }
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use object::{Object, ObjectSection};

    use super::*;

    pub fn prepare<'a>(host: &'a [u8], fat_binary: &'a [u8]) -> Option<Edit<'a>> {
        super::prepare(host, crate::sys::disk::Input::Read(host.to_vec()).count(PLACEHOLDER), fat_binary)
    }

    pub fn host_with(sections: &[(&str, &[u8])]) -> Vec<u8> {
        use object::{Architecture, BinaryFormat, Endianness, SectionKind};
        let mut file =
            object::write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        for (name, content) in sections {
            let id = file.add_section(Vec::new(), name.as_bytes().to_vec(), SectionKind::ReadOnlyData);
            file.append_section_data(id, content, if *name == ".hip_fatbin" { 4096 } else { 1 });
        }
        file.write().unwrap()
    }

    #[test]
    fn the_section_gets_the_fat_binary_and_keeps_its_end() {
        let mut rng = fastrand::Rng::with_seed(5);
        for end in [&b""[..], b"\0"].repeat(20) {
            let fat_binary = vec![rng.u8(..); rng.usize(..9000)];
            let host = host_with(&[(".hip_fatbin", &[PLACEHOLDER, end].concat()), (".other", b"kept")]);
            let mut out = Vec::new();
            prepare(&host, &fat_binary).unwrap().write(&mut out).unwrap();
            let file = object::File::parse(&*out).unwrap();
            let section = file.section_by_name(".hip_fatbin").unwrap();
            assert_eq!(section.data().unwrap(), [&fat_binary, end].concat());
            assert_eq!(section.file_range().unwrap().0 % 4096, 0);
            assert_eq!(file.section_by_name(".other").unwrap().data().unwrap(), b"kept");
        }
    }

    #[test]
    fn a_placeholder_anywhere_else_is_refused() {
        let padded = [PLACEHOLDER, &[0; 32]].concat();
        assert!(
            prepare(&host_with(&[(".hip_fatbin", PLACEHOLDER), (".rodata", PLACEHOLDER)]), b"").is_none()
        );
        assert!(prepare(&host_with(&[(".rodata", PLACEHOLDER)]), b"").is_none());
        assert!(prepare(&host_with(&[(".hip_fatbin", &padded)]), b"").is_none());
        assert!(prepare(&host_with(&[(".hip_fatbin", PLACEHOLDER), (".llvmbc", b"BC")]), b"").is_none());
    }
}
