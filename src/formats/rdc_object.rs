//! The objects of `-fgpu-rdc`: host code with each GPU's bitcode beside it.
//!
//! An ELF host object holds the bitcode in sections of its own. Under `-flto` the host's code is
//! bitcode too, and the file is a plain bundle.

use std::io::{self, Write};

use object::{Object, ObjectKind, ObjectSection};

use super::bundle::{self, Entry};
use super::elf_edit::Edit;
use super::{FormatError, compressed};
use crate::gpu::TargetId;

pub struct Parts<'a> {
    pub host: &'a [u8],
    /// Whether the host's linker can read the file only after `host` is taken out of it.
    pub is_wrapped: bool,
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
    let entries = if is_wrapped { bundle::read(data)? } else { elf_entries(data)? };
    let host = entries.iter().find(|entry| is_wrapped && entry.id.starts_with("host-"));
    let host = host.map_or(if is_wrapped { &[][..] } else { data }, |entry| entry.content);
    let hip_entries = entries.iter().filter(|entry| entry.id.starts_with("hip") && !entry.content.is_empty());
    let devices = hip_entries.filter_map(|entry| Some((bundle::device_target(entry.id)?, entry.content)));
    Ok(visit(Parts { host, is_wrapped, devices: devices.collect() }))
}

fn elf_entries(data: &[u8]) -> Result<Vec<Entry<'_>>, FormatError> {
    let mut entries = Vec::new();
    if data.starts_with(&object::elf::ELFMAG) {
        let file = object::File::parse(data)?;
        for section in file.sections().filter(|_| file.kind() == ObjectKind::Relocatable) {
            if let Some(id) = section.name_bytes()?.strip_prefix(bundle::MAGIC) {
                entries.push(Entry { id: bundle::id_text(id)?, content: section.data()? });
            }
        }
    }
    Ok(entries)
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
    if parts.is_wrapped || parts.devices.is_empty() {
        return out.write_all(parts.host);
    }
    let mut edit = Edit::parse(parts.host).map_err(io::Error::other)?;
    for index in 0..edit.sections.len() {
        if edit.name(index).starts_with(bundle::MAGIC) {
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
