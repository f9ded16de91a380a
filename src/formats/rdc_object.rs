//! The objects of `-fgpu-rdc`: host code with each GPU's bitcode beside it.
//!
//! An ELF host object holds the bitcode in sections of its own. Under `-flto` the host's code is
//! bitcode too, and the file is a plain bundle. The new offload driver instead embeds one package
//! of all GPUs' code, in an ELF object or in bitcode.

use std::io::{self, Write};

use object::{Object, ObjectKind, ObjectSection};

use super::bundle::{self, Entry};
use super::elf_edit::Edit;
use super::offload_binary::{self, OffloadBinary};
use super::{FormatError, bitcode, bitstream, compressed, package};
use crate::gpu::TargetId;

pub struct Parts<'a> {
    pub host: &'a [u8],
    /// Whether the host's linker can read the file only after `host` is taken out of it.
    pub is_wrapped: bool,
    /// Whether the new driver made it.
    pub is_packaged: bool,
    /// Whether it has GPU code of OpenMP, CUDA or SYCL.
    pub has_other_offloading: bool,
    /// The size of the finished fat binary that an object holds.
    pub fat_binary_bytes: u64,
    pub devices: Vec<(TargetId, &'a [u8])>,
}

impl<'a> Parts<'a> {
    pub fn code_for(&self, gpu: &TargetId) -> Option<&'a [u8]> {
        let exact = self.devices.iter().find(|(id, _)| id == gpu);
        exact.or_else(|| self.devices.iter().find(|(id, _)| id.serves(gpu))).map(|(_, code)| *code)
    }
}

/// Splits any linker input; one without relocatable device code is all host.
pub fn with_parts<T>(data: &[u8], visit: impl FnOnce(Parts) -> T) -> Result<T, FormatError> {
    let expanded = data.starts_with(compressed::MAGIC).then(|| compressed::decompress(data)).transpose()?;
    let data = expanded.as_deref().unwrap_or(data);
    let is_wrapped = data.starts_with(bundle::MAGIC);
    let Sections { mut entries, mut packages, fat_binary_bytes } = if is_wrapped {
        Sections { entries: bundle::read(data)?, ..Sections::default() }
    } else {
        elf_sections(data)?
    };
    let constants = embedded_in_bitcode(data)?;
    packages
        .extend(constants.iter().map(Vec::as_slice).filter(|text| text.starts_with(offload_binary::MAGIC)));
    let binaries = offload_binaries(&packages)?;
    let images = binaries.iter().map(OffloadBinary::images).collect::<Result<Vec<_>, _>>()?;
    let images: Vec<_> = images.into_iter().flatten().collect();
    let is_hip = |id: &str| id.starts_with("hip-") && bundle::device_target(id).is_some();
    let is_packaged = images.iter().any(|image| is_hip(&image.id));
    let has_other_offloading = images.iter().any(|image| !is_hip(&image.id));
    entries.extend(images.iter().map(|image| Entry { id: &image.id, content: image.content }));
    let host = entries.iter().find(|entry| is_wrapped && entry.id.starts_with("host-"));
    let host = host.map_or(if is_wrapped { &[][..] } else { data }, |entry| entry.content);
    let hip_entries = entries.iter().filter(|entry| entry.id.starts_with("hip") && !entry.content.is_empty());
    let devices = hip_entries.filter_map(|entry| Some((bundle::device_target(entry.id)?, entry.content)));
    Ok(visit(Parts {
        host,
        is_wrapped,
        is_packaged,
        has_other_offloading,
        fat_binary_bytes,
        devices: devices.collect(),
    }))
}

fn embedded_in_bitcode(data: &[u8]) -> Result<Vec<Vec<u8>>, FormatError> {
    let embeds =
        data.starts_with(bitcode::MAGIC) && memchr::memmem::find(data, b"llvm.embedded.object").is_some();
    if embeds { bitstream::global_strings(data) } else { Ok(Vec::new()) }
}

/// A partial link joins packages, with zeros between them.
fn offload_binaries<'a>(packages: &[&'a [u8]]) -> Result<Vec<OffloadBinary<'a>>, FormatError> {
    let mut binaries = Vec::new();
    for mut rest in packages.iter().copied() {
        while let Some(start) = rest.iter().position(|&byte| byte != 0) {
            let binary = offload_binary::read_prefix(&rest[start..])?;
            rest = &rest[start + binary.length..];
            binaries.push(binary);
        }
    }
    Ok(binaries)
}

#[derive(Default)]
struct Sections<'a> {
    /// Of the old driver.
    entries: Vec<Entry<'a>>,
    /// Of the new one.
    packages: Vec<&'a [u8]>,
    fat_binary_bytes: u64,
}

fn elf_sections(data: &[u8]) -> Result<Sections<'_>, FormatError> {
    let mut found = Sections::default();
    if data.starts_with(&object::elf::ELFMAG) {
        let file = object::File::parse(data)?;
        for section in file.sections().filter(|_| file.kind() == ObjectKind::Relocatable) {
            if let Some(id) = section.name_bytes()?.strip_prefix(bundle::MAGIC) {
                found.entries.push(Entry { id: bundle::id_text(id)?, content: section.data()? });
            } else if section.name_bytes()? == package::SECTION {
                found.packages.push(section.data()?);
            } else if section.name_bytes()? == b".hip_fatbin" {
                found.fat_binary_bytes = section.data()?.len() as u64;
            }
        }
    }
    Ok(found)
}

/// Writes the ELF object `host` with a section for each entry. The host's own entry is one NUL.
pub fn write_elf(out: &mut impl Write, host: &[u8], entries: &[Entry]) -> io::Result<()> {
    let mut edit = Edit::parse(host).map_err(io::Error::other)?;
    for Entry { id, content } in entries {
        let content = if id.starts_with("host-") { &[0] } else { *content };
        edit.add_excluded(&[bundle::MAGIC, id.as_bytes()].concat(), content).map_err(io::Error::other)?;
    }
    edit.write(out)
}

/// Writes what the host's linker needs of `parts`, with no device code left for a later link to find.
pub fn write_host(out: &mut impl Write, parts: &Parts) -> io::Result<()> {
    if parts.is_wrapped || parts.devices.is_empty() || parts.host.starts_with(bitcode::MAGIC) {
        return out.write_all(parts.host);
    }
    let mut edit = Edit::parse(parts.host).map_err(io::Error::other)?;
    for index in 0..edit.sections.len() {
        if edit.name(index).starts_with(bundle::MAGIC) || edit.name(index) == package::SECTION {
            edit.empty(index);
        }
    }
    edit.write(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::embed::tests::host_with;

    fn sample(host: &[u8]) -> Vec<u8> {
        let entries = [
            Entry { id: "hip-amdgcn-amd-amdhsa--gfx90a", content: b"any" },
            Entry { id: "hip-amdgcn-amd-amdhsa-gfx906:xnack+", content: b"on" },
            Entry { id: "host-x86_64-pc-linux-gnu-", content: host },
        ];
        let mut out = Vec::new();
        write_elf(&mut out, host, &entries).unwrap();
        out
    }

    fn code(data: &[u8], gpu: &str) -> Option<Vec<u8>> {
        with_parts(data, |parts| parts.code_for(&TargetId::parse(gpu).unwrap()).map(<[u8]>::to_vec)).unwrap()
    }

    #[test]
    fn each_gpu_finds_the_code_that_serves_it() {
        let object = sample(&host_with(&[(".text", b"code")]));
        assert_eq!(code(&object, "gfx90a:xnack+").unwrap(), b"any");
        assert_eq!(code(&object, "gfx906:xnack+").unwrap(), b"on");
        assert_eq!(code(&object, "gfx906"), None);
        let mut host = Vec::new();
        with_parts(&object, |parts| write_host(&mut host, &parts)).unwrap().unwrap();
        assert_eq!(code(&host, "gfx90a"), None);
    }

    #[test]
    fn the_count_of_sections_may_outgrow_the_header() {
        let object = sample(&host_with(&vec![(".s", &b"x"[..]); 0xff00 - 5]));
        assert_eq!(code(&object, "gfx90a").unwrap(), b"any");
    }

    #[test]
    fn damage_is_no_panic() {
        let object = sample(&host_with(&[(".text", b"code")]));
        let refused = crate::formats::mutation::damaged(&object, 3000)
            .filter(|data| with_parts(data, |parts| write_host(&mut io::sink(), &parts)).is_err());
        assert!(refused.count() > 100);
    }
}
