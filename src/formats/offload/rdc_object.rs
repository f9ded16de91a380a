//! The objects of `-fgpu-rdc`: host code with each GPU's bitcode beside it.
//!
//! An ELF host object holds the bitcode in sections of its own. Under `-flto` the host's code is
//! bitcode too, and the file is a plain bundle. The new offload driver instead embeds one package
//! of all GPUs' code, in an ELF object or in bitcode.

use std::io::{self, Write};

use object::{Object, ObjectKind};

use super::bundle::{self, Entry};
use super::scan::{GpuSection, gpu_sections};
use super::{compressed, offload_binary, package};
use crate::formats::FormatError;
use crate::formats::elf::elf_edit::Edit;
use crate::formats::llvm::bitcode;
use crate::gpu::TargetId;

pub struct Parts<'a> {
    pub host: &'a [u8],
    /// The host's linker can read the file only after `host` is taken out of it.
    pub is_wrapped: bool,
    /// The new driver made it.
    pub is_packaged: bool,
    /// It has GPU code of OpenMP, CUDA or SYCL.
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
    let data = expanded.as_ref().map_or(data, |(bundle, _)| bundle);
    let is_wrapped = data.starts_with(bundle::MAGIC);
    let mut entries = if is_wrapped { bundle::read(data)? } else { Vec::new() };
    let (mut binaries, mut fat_binary_bytes) = (Vec::new(), 0);
    for section in sections_of_relocatable(data)? {
        match section {
            GpuSection::FatBinaries(content) => fat_binary_bytes = content.len() as u64,
            GpuSection::Package(content) => binaries.extend(offload_binary::read_all(content)?),
            GpuSection::Entry(entry) => entries.push(entry),
        }
    }
    let constants = embedded_in_bitcode(data)?;
    for package in constants.iter().filter(|text| text.starts_with(offload_binary::MAGIC)) {
        binaries.extend(offload_binary::read_all(package)?);
    }
    let images = offload_binary::all_images(&binaries)?;
    let is_hip = |id: &str| id.starts_with("hip-") && bundle::device_target(id).is_some();
    let is_packaged = images.iter().any(|(id, _)| is_hip(id));
    let has_other_offloading = images.iter().any(|(id, _)| !is_hip(id));
    entries.extend(images.iter().map(|(id, content)| Entry { id, content }));
    let host = entries.iter().find(|entry| is_wrapped && entry.id.starts_with("host-"));
    let host = host.map_or(if is_wrapped { &[][..] } else { data }, |entry| entry.content);
    let hip_entries = entries.iter().filter(|entry| entry.id.starts_with("hip") && !entry.content.is_empty());
    let devices = hip_entries.filter_map(|entry| Some((bundle::device_target(entry.id)?, entry.content)));
    let devices = devices.collect();
    Ok(visit(Parts { host, is_wrapped, is_packaged, has_other_offloading, fat_binary_bytes, devices }))
}

fn embedded_in_bitcode(data: &[u8]) -> Result<Vec<Vec<u8>>, FormatError> {
    let embeds =
        data.starts_with(bitcode::MAGIC) && memchr::memmem::find(data, b"llvm.embedded.object").is_some();
    if embeds { bitcode::global_strings(data) } else { Ok(Vec::new()) }
}

fn sections_of_relocatable(data: &[u8]) -> Result<Vec<GpuSection<'_>>, FormatError> {
    if !data.starts_with(&object::elf::ELFMAG) {
        return Ok(Vec::new());
    }
    let file = object::File::parse(data)?;
    if file.kind() == ObjectKind::Relocatable { gpu_sections(&file) } else { Ok(Vec::new()) }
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
    use crate::formats::offload::embed::tests::host_with;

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
}
