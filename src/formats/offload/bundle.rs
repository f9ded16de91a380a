//! Clang's offload bundle: one file that holds a host entry and an entry for each GPU.

use std::io::{self, Read, Write};

use crate::formats::cursor::{Cursor, slice};
use crate::formats::error::{FormatError, ensure_sound, malformed};
use crate::gpu::TargetId;

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

const WHAT: &str = "the offload bundle";
/// An entry has an offset, a size and the length of its id.
const ENTRY_FIELDS_SIZE: u64 = 24;
/// Far more than there are GPUs; with the next limit, it bounds what a damaged header can cost.
const MAX_ENTRIES: u64 = 4096;
const MAX_ID_LENGTH: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry<'a> {
    pub id: &'a str,
    pub content: &'a [u8],
}

/// Writes the binary format, with each content at a multiple of `align`. Ids are written as given.
pub fn write(out: &mut impl Write, entries: &[Entry], align: u64) -> io::Result<()> {
    let table_size: u64 = entries.iter().map(|entry| ENTRY_FIELDS_SIZE + entry.id.len() as u64).sum();
    let mut header = [MAGIC, &(entries.len() as u64).to_le_bytes()].concat();
    let mut end = header.len() as u64 + table_size;
    let mut paddings = Vec::new();
    for entry in entries {
        let (offset, size) = (end.next_multiple_of(align.max(1)), entry.content.len() as u64);
        header.extend([offset, size, entry.id.len() as u64].map(u64::to_le_bytes).as_flattened());
        header.extend(entry.id.as_bytes());
        paddings.push(offset - end);
        end = offset + size;
    }
    out.write_all(&header)?;
    for (entry, padding) in entries.iter().zip(paddings) {
        io::copy(&mut io::repeat(0).take(padding), out)?;
        out.write_all(entry.content)?;
    }
    Ok(())
}

/// Writes the text format, whose markers are comments in the language of the contents.
pub fn write_text(out: &mut impl Write, entries: &[Entry], comment: &str) -> io::Result<()> {
    for Entry { id, content } in entries {
        writeln!(out, "\n{comment} __CLANG_OFFLOAD_BUNDLE____START__ {id}")?;
        out.write_all(content)?;
        writeln!(out, "\n{comment} __CLANG_OFFLOAD_BUNDLE____END__ {id}")?;
    }
    Ok(())
}

/// Reads the binary bundle at the start of `data`.
pub fn read(data: &[u8]) -> Result<Vec<Entry<'_>>, FormatError> {
    read_prefix(data).map(|(entries, _)| entries)
}

/// Reads the bundle at the start of `data`, and gives its length, for a linker puts many in one section.
pub fn read_prefix(data: &[u8]) -> Result<(Vec<Entry<'_>>, usize), FormatError> {
    let header = data.strip_prefix(MAGIC).ok_or_else(|| FormatError::malformed("not an offload bundle"))?;
    let mut header = Cursor::new(header, "the offload bundle's header");
    let count = header.number(8)?;
    ensure_sound!(count <= MAX_ENTRIES, "{WHAT} claims {count} entries, and the limit is {MAX_ENTRIES}");
    let mut entries = Vec::new();
    let mut end = 0;
    for _ in 0..count {
        let (offset, size, id_length) = (header.number(8)?, header.number(8)?, header.number(8)?);
        let id = id_text(header.bytes(id_length)?)?;
        let content = slice(data, offset, size)
            .ok_or_else(|| malformed!("{WHAT}'s entry '{id}' lies past the end of the data"))?;
        end = end.max(offset as usize + content.len());
        entries.push(Entry { id, content });
    }
    Ok((entries, end.max(data.len() - header.rest.len())))
}

/// Ids end up in messages and tables, so one that is not a line of text is damage.
pub(super) fn id_text(id: &[u8]) -> Result<&str, FormatError> {
    let is_line = |id: &&str| id.len() <= MAX_ID_LENGTH && !id.contains(char::is_control);
    str::from_utf8(id).ok().filter(is_line).ok_or_else(|| malformed!("an id in {WHAT} is not a line of text"))
}

/// Returns the GPU that an entry is for, or `None` for the host's entry and for other vendors' devices.
pub fn device_target(id: &str) -> Option<TargetId> {
    let (kind, triple_and_target) = id.split_once('-')?;
    let (_, rest) = triple_and_target.split_once("-amd-amdhsa-").filter(|_| kind != "host")?;
    // The triple's fourth field is empty, `unknown`, or from an old clang missing altogether.
    let target = rest.strip_prefix('-').or_else(|| rest.strip_prefix("unknown-")).unwrap_or(rest);
    TargetId::parse(target).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRIES: [Entry; 2] = [
        Entry { id: "host-x86_64-unknown-linux-gnu-", content: b"" },
        Entry { id: "hipv4-amdgcn-amd-amdhsa--gfx906", content: b"abc" },
    ];

    fn bundled(entries: &[Entry], align: u64) -> Vec<u8> {
        let mut data = Vec::new();
        write(&mut data, entries, align).unwrap();
        data
    }

    #[test]
    fn reads_back_what_it_wrote() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let owned: Vec<(String, Vec<u8>)> = (0..rng.usize(..5))
                .map(|index| (format!("id-{index}"), (0..rng.usize(..40)).map(|_| rng.u8(..)).collect()))
                .collect();
            let entries: Vec<_> = owned.iter().map(|(id, content)| Entry { id, content }).collect();
            let mut data = bundled(&entries, rng.choice([1, 3, 8, 4096]).unwrap());
            let length = data.len();
            data.extend(b"next bundle");
            assert_eq!(read_prefix(&data).unwrap(), (entries, length));
        }
    }

    #[test]
    fn contents_are_aligned() {
        assert_eq!(&bundled(&ENTRIES, 4096)[4096..], b"abc");
    }

    #[test]
    fn damage_never_reaches_outside_the_data() {
        let sound = bundled(&ENTRIES, 8);
        assert!((0..sound.len()).all(|length| read_prefix(&sound[..length]).is_err()));
        crate::fuzz::fuzz(vec![sound], &[], |data| {
            let (entries, length) = read_prefix(data)?;
            assert!(length <= data.len());
            Ok(entries.len().to_string())
        });
    }

    #[test]
    fn text_entries_sit_between_comments() {
        let mut text = Vec::new();
        write_text(&mut text, &[Entry { id: "x", content: b"abc" }], ";").unwrap();
        assert_eq!(
            text,
            b"\n; __CLANG_OFFLOAD_BUNDLE____START__ x\nabc\n; __CLANG_OFFLOAD_BUNDLE____END__ x\n"
        );
    }

    #[test]
    fn finds_the_target_in_every_spelling_of_an_id() {
        for (id, target) in [
            ("hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-", Some("gfx90a:xnack-")),
            ("hip-amdgcn-amd-amdhsa-gfx906", Some("gfx906")),
            ("hip-amdgcn-amd-amdhsa-unknown-gfx906", Some("gfx906")),
            ("hip-amdgcn-amd-amdhsa-gfx9-4-generic", Some("gfx9-4-generic")),
            ("hip-spirv64-amd-amdhsa--amdgcnspirv", Some("amdgcnspirv")),
            ("hip-amdgcn-amd-amdhsa--", None),
            ("host-x86_64-unknown-linux--", None),
            ("openmp-nvptx64-nvidia-cuda--sm_80", None),
        ] {
            assert_eq!(device_target(id).map(|target| target.to_string()).as_deref(), target, "{id}");
        }
    }
}
