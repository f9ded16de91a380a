//! Finds the GPU code in one file, whichever way a compiler packed it.

use anyhow::Result;
use object::{Object, ObjectSection};

use super::bundle::{self, Entry};
use super::{code_object, compressed, kpack, offload_binary, package};
use crate::formats::FormatError;
use crate::formats::cursor::skip_padding;

pub const FAT_BINARY_SECTION: &[u8] = b".hip_fatbin";
const ELF_MAGIC: &[u8] = &object::elf::ELFMAG;

/// The builds of one translation unit (or one `-fgpu-rdc` link), from which the runtime picks one.
pub struct FatBinary<'a> {
    pub entries: &'a [Entry<'a>],
    pub compressed: bool,
    /// The entries' bytes as the file holds them, where they are in one piece.
    pub stored: &'a [u8],
}

/// A host's ELF file keeps GPU code in sections of these kinds.
pub enum GpuSection<'a> {
    /// Finished fat binaries, which a linker puts end to end.
    FatBinaries(&'a [u8]),
    /// The new driver's unlinked code for all GPUs.
    Package(&'a [u8]),
    /// The old driver's unlinked code for one GPU, or its placeholder for the host.
    Entry(Entry<'a>),
}

pub fn gpu_sections<'a>(file: &object::File<'a>) -> Result<Vec<GpuSection<'a>>, FormatError> {
    let mut found = Vec::new();
    for section in file.sections() {
        found.push(match section.name_bytes()? {
            FAT_BINARY_SECTION => GpuSection::FatBinaries(section.data()?),
            package::SECTION => GpuSection::Package(section.data()?),
            name => {
                let Some(id) = name.strip_prefix(bundle::MAGIC) else { continue };
                GpuSection::Entry(Entry { id: bundle::id_text(id)?, content: section.data()? })
            }
        });
    }
    Ok(found)
}

/// Whether `data` is of a kind that [`scan`] reads.
pub fn recognises(data: &[u8]) -> bool {
    let magics = [ELF_MAGIC, bundle::MAGIC, compressed::MAGIC, offload_binary::MAGIC];
    magics.iter().any(|magic| data.starts_with(magic))
}

/// Says where the code of a host binary went, if it was moved into kpack archives.
pub fn kpack_reference(data: &[u8]) -> Result<Option<kpack::Reference<'_>>, FormatError> {
    if !data.starts_with(ELF_MAGIC) || code_object::is_code_object(data) {
        return Ok(None);
    }
    let file = object::File::parse(data)?;
    let section = file.section_by_name(kpack::REFERENCE_SECTION);
    section.map(|section| kpack::Reference::read(section.data()?)).transpose()
}

/// Calls `visit` for each fat binary in turn. Only one is ever expanded at a time.
pub fn scan(data: &[u8], visit: &mut impl FnMut(FatBinary) -> Result<()>) -> Result<()> {
    if data.starts_with(offload_binary::MAGIC) {
        scan_offload_binaries(data, visit)
    } else if data.starts_with(ELF_MAGIC) && !code_object::is_code_object(data) {
        scan_host_elf(data, visit)
    } else {
        scan_loadable(data, visit)
    }
}

fn scan_host_elf(data: &[u8], visit: &mut impl FnMut(FatBinary) -> Result<()>) -> Result<()> {
    let mut rdc_entries = Vec::new();
    for section in gpu_sections(&object::File::parse(data).map_err(FormatError::from)?)? {
        match section {
            GpuSection::FatBinaries(content) => scan_loadable(content, visit)?,
            GpuSection::Package(content) => scan_offload_binaries(content, visit)?,
            GpuSection::Entry(entry) => rdc_entries.push(entry),
        }
    }
    if rdc_entries.is_empty() {
        return Ok(());
    }
    // The host's section is a placeholder: its entry is the object itself.
    rdc_entries.retain(|entry| !entry.id.starts_with("host-"));
    visit(FatBinary { entries: &rdc_entries, compressed: false, stored: data })
}

/// Reads what the runtime can be handed: a lone code object, or bundles that a linker put end to end.
fn scan_loadable(data: &[u8], visit: &mut impl FnMut(FatBinary) -> Result<()>) -> Result<()> {
    if data.starts_with(ELF_MAGIC) {
        let id = format!("hipv4-amdgcn-amd-amdhsa--{}", code_object::target(data)?);
        let entries = &[Entry { id: &id, content: data }];
        return visit(FatBinary { entries, compressed: false, stored: data });
    }
    let mut rest = skip_padding(data);
    while !rest.is_empty() {
        let compressed = rest.starts_with(compressed::MAGIC);
        let expanded;
        let (entries, length) = if compressed {
            expanded = compressed::decompress(rest)?;
            (bundle::read(&expanded.0)?, expanded.1)
        } else {
            bundle::read_prefix(rest)?
        };
        visit(FatBinary { entries: &entries, compressed, stored: &rest[..length] })?;
        rest = skip_padding(&rest[length..]);
    }
    Ok(())
}

fn scan_offload_binaries(data: &[u8], visit: &mut impl FnMut(FatBinary) -> Result<()>) -> Result<()> {
    let binaries = offload_binary::read_all(data)?;
    let images = offload_binary::all_images(&binaries)?;
    let entries: Vec<_> = images.iter().map(|(id, content)| Entry { id, content }).collect();
    let compressed = binaries.iter().any(|binary| binary.is_compressed());
    visit(FatBinary { entries: &entries, compressed, stored: data })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::samples::{code_object, host_object, offload_binary};

    /// Each fat binary's ids, joined by spaces.
    fn ids(data: &[u8]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        scan(data, &mut |fat_binary| {
            found.push(fat_binary.entries.iter().map(|entry| entry.id).collect::<Vec<_>>().join(" "));
            Ok(())
        })?;
        Ok(found)
    }

    fn bundled(id: &str, content: &[u8]) -> Vec<u8> {
        let mut data = Vec::new();
        bundle::write(&mut data, &[Entry { id, content }], 8).unwrap();
        data
    }

    fn object_of_every_kind() -> Vec<u8> {
        let packed = |id, version| {
            compressed::compress(&bundled(id, b"code"), version, compressed::Method::Zstd, Some(1)).unwrap()
        };
        // The first holds the magic, which a search for it would take for the next bundle.
        let fat_binaries = [bundled("a", bundle::MAGIC), vec![0; 9], packed("b", 1), packed("c", 3), vec![0]];
        host_object(&[
            (".hip_fatbin", &fat_binaries.concat()),
            (".llvm.offloading", &offload_binary(b"code")),
            ("__CLANG_OFFLOAD_BUNDLE__d", b"code"),
            ("__CLANG_OFFLOAD_BUNDLE__e", b"code"),
            ("__CLANG_OFFLOAD_BUNDLE__host-x86_64", b"\0"),
        ])
    }

    #[test]
    fn finds_every_packing() {
        assert_eq!(
            ids(&object_of_every_kind()).unwrap(),
            ["a", "b", "c", "hip-amdgcn-amd-amdhsa--gfx906", "d e"]
        );
        assert_eq!(ids(&code_object(1)).unwrap(), ["hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-"]);
        assert!(ids(&host_object(&[(".data", b"CCOB")])).unwrap().is_empty());
    }

    #[test]
    fn damage_invents_no_fat_binaries() {
        crate::fuzz::fuzz(vec![object_of_every_kind()], &[], |data| {
            let count = ids(data)?.iter().filter(|ids| !ids.is_empty()).count();
            assert!(count <= 5);
            Ok(count.to_string())
        });
    }
}
