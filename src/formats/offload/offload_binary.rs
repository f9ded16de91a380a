//! LLVM's offload binary, in which clang's new offload driver keeps GPU code until the link.
//!
//! Version 1 holds one image. Version 2 holds several, and gives each string's length. Version 3 may
//! compress all that follows its header.

use std::borrow::Cow;

use crate::formats::cursor::{Cursor, skip_padding, slice};
use crate::formats::error::{FormatError, ensure_sound, malformed};
use crate::formats::inflate::inflate;

pub const MAGIC: &[u8] = b"\x10\xff\x10\xad";

const WHAT: &str = "the offload binary";
const MAX_IMAGES: u64 = 4096;
const MAX_STRINGS: u64 = 256;
const MAX_STRING_LENGTH: usize = 4096;
/// The flag of an entry that has strings and no image.
const ONLY_METADATA: u64 = 1;

pub struct OffloadBinary<'a> {
    /// Expanded, header and all, for offsets count from the header's start.
    data: Cow<'a, [u8]>,
    version: u64,
    entries_at: u64,
    entry_count: u64,
    /// The bytes that it takes in the file.
    length: usize,
}

/// An image is the id that its code would have in an offload bundle, and that code.
pub type StoredImage<'a> = (String, &'a [u8]);

fn outside() -> FormatError {
    malformed!("{WHAT} points past its end")
}

/// Reads all the offload binaries in `data`. A partial link joins them, with zeros between.
pub fn read_all(data: &[u8]) -> Result<Vec<OffloadBinary<'_>>, FormatError> {
    let (mut binaries, mut rest) = (Vec::new(), skip_padding(data));
    while !rest.is_empty() {
        let binary = read_prefix(rest)?;
        rest = skip_padding(&rest[binary.length..]);
        binaries.push(binary);
    }
    Ok(binaries)
}

pub fn all_images<'a>(binaries: &'a [OffloadBinary]) -> Result<Vec<StoredImage<'a>>, FormatError> {
    let images = binaries.iter().map(OffloadBinary::images).collect::<Result<Vec<_>, _>>()?;
    Ok(images.into_iter().flatten().collect())
}

/// Reads the offload binary at the start of `data`.
fn read_prefix(data: &[u8]) -> Result<OffloadBinary<'_>, FormatError> {
    let mut header = Cursor::new(data, WHAT);
    ensure_sound!(header.bytes(4)? == MAGIC, "not an offload binary");
    let version = header.number(4)?;
    if !(1..=3).contains(&version) {
        return Err(FormatError::too_new(format!("unknown offload binary version {version}")));
    }
    let stored = slice(data, 0, header.number(8)?).ok_or_else(outside)?;
    let (entries_at, count_or_size) = (header.number(8)?, header.number(8)?);
    let count = if version == 1 { 1 } else { count_or_size };
    ensure_sound!(count <= MAX_IMAGES, "{WHAT} claims {count} images, and the limit is {MAX_IMAGES}");
    let expanded_size = if version >= 3 { header.number(8)? } else { 0 };
    let (header, body) = stored.split_at_checked(data.len() - header.rest.len()).ok_or_else(outside)?;
    let mut data = Cow::Borrowed(stored);
    if expanded_size != 0 {
        data = Cow::Owned(header.to_vec());
        let body_size = expanded_size.checked_sub(header.len() as u64).ok_or_else(outside)?;
        inflate(body, Some(body_size), data.to_mut(), WHAT)?;
    }
    Ok(OffloadBinary { data, version, entries_at, entry_count: count, length: stored.len() })
}

impl OffloadBinary<'_> {
    pub fn is_compressed(&self) -> bool {
        matches!(self.data, Cow::Owned(_))
    }

    fn images(&self) -> Result<Vec<StoredImage<'_>>, FormatError> {
        let mut entry = Cursor::at(&self.data, self.entries_at, WHAT)?;
        let mut images = Vec::new();
        for _ in 0..self.entry_count {
            let (_image_kind, offload_kind, flags) = (entry.number(2)?, entry.number(2)?, entry.number(4)?);
            let (strings_at, string_count) = (entry.number(8)?, entry.number(8)?);
            let content = slice(&self.data, entry.number(8)?, entry.number(8)?).ok_or_else(outside)?;
            if self.version == 1 || flags & ONLY_METADATA == 0 {
                images.push((self.id(offload_kind, strings_at, string_count)?, content));
            }
        }
        Ok(images)
    }

    fn id(&self, offload_kind: u64, strings_at: u64, string_count: u64) -> Result<String, FormatError> {
        let mut strings = Cursor::at(&self.data, strings_at, WHAT)?;
        let (mut triple, mut arch) = ("", "");
        for _ in 0..string_count.min(MAX_STRINGS) {
            let (key, value_at) = (self.string(strings.number(8)?, None)?, strings.number(8)?);
            let length = if self.version >= 2 { Some(strings.number(8)?) } else { None };
            match key {
                "triple" => triple = self.string(value_at, length)?,
                "arch" => arch = self.string(value_at, length)?,
                _ => {}
            }
        }
        let kind = match offload_kind {
            1 => "openmp",
            2 => "cuda",
            // LLVM 21 turned these numbers into bits.
            3 | 4 => "hip",
            8 => "sycl",
            _ => "unknown",
        };
        // An id has all four fields of the triple.
        let padding = if triple.split('-').count() < 4 { "-" } else { "" };
        Ok(format!("{kind}-{triple}{padding}-{arch}"))
    }

    fn string(&self, offset: u64, length: Option<u64>) -> Result<&str, FormatError> {
        let rest = Cursor::at(&self.data, offset, WHAT)?.rest;
        let rest = &rest[..rest.len().min(MAX_STRING_LENGTH)];
        length
            .or_else(|| memchr::memchr(0, rest).map(|end| end as u64))
            .and_then(|length| str::from_utf8(slice(rest, 0, length)?).ok())
            .filter(|text| !text.contains(char::is_control))
            .ok_or_else(|| malformed!("a name in {WHAT} is not a line of text"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::samples::offload_binary;

    /// Two images, and between them an entry with none.
    fn several(version: u64, compressed: bool) -> Vec<u8> {
        let entries_at = if version == 2 { 32 } else { 40 };
        let (table_at, text_at) = (entries_at + 3 * 40, entries_at + 3 * 40 + 2 * 24);
        let text = b"triple\0arch\0amdgpu9.06-amd-amdhsagfx906onetwo";
        let entry = |flags: u64, at| [flags << 32 | 4 << 16 | 2, table_at, 2, text_at + at, 3];
        let table = [text_at, text_at + 12, 21, text_at + 7, text_at + 33, 6];
        let numbers = [&entry(0, 39)[..], &entry(ONLY_METADATA, 0), &entry(0, 42), &table].concat();
        let mut body: Vec<u8> = numbers.into_iter().flat_map(u64::to_le_bytes).chain(*text).collect();
        let expanded_size = if compressed { entries_at + body.len() as u64 } else { 0 };
        if compressed {
            body = zstd::bulk::compress(&body, 1).unwrap();
        }
        let header =
            [version << 32 | 0xad10_ff10, entries_at + body.len() as u64, entries_at, 3, expanded_size];
        header.into_iter().flat_map(u64::to_le_bytes).take(entries_at as usize).chain(body).collect()
    }

    fn images(data: &[u8]) -> Result<Vec<(String, Vec<u8>)>, FormatError> {
        let binary = read_prefix(data)?;
        assert!((1..=data.len()).contains(&binary.length));
        Ok(binary.images()?.into_iter().map(|(id, content)| (id, content.to_vec())).collect())
    }

    #[test]
    fn names_the_images_of_each_version_as_a_bundle_would() {
        let only = ("hip-amdgcn-amd-amdhsa--gfx906".to_owned(), b"code".to_vec());
        assert_eq!(images(&offload_binary(b"code")).unwrap(), [only]);
        let both =
            [b"one", b"two"].map(|code| ("hip-amdgpu9.06-amd-amdhsa--gfx906".to_owned(), code.to_vec()));
        for (version, compressed) in [(2, false), (3, false), (3, true)] {
            let data = several(version, compressed);
            assert_eq!(images(&data).unwrap(), both);
            assert_eq!(read_prefix(&data).unwrap().is_compressed(), compressed);
        }
        assert!(images(&several(4, false)).unwrap_err().to_string().contains("newer hipdrv"));
    }

    #[test]
    fn damage_never_gives_a_length_that_stalls_or_overruns_a_reader() {
        let samples = vec![offload_binary(b"code"), several(2, false), several(3, true)];
        crate::fuzz::fuzz(samples, &[], |data| Ok(images(data)?.len().to_string()));
    }
}
