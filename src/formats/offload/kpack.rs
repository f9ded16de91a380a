//! ROCm's kernel packs. AMD's packaging moves a library's code objects into a `.kpack` archive for each
//! GPU, and leaves a section in the library that says where to look.
//!
//! An archive is the magic, a version of 4 bytes, and in 8 bytes the place of a MessagePack table of contents.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;

use crate::formats::cursor::{Cursor, slice};
use crate::formats::error::{FormatError, ensure_sound, malformed};
use crate::formats::inflate::inflate;
use crate::formats::msgpack;

pub const MAGIC: &[u8] = b"KPAK";
pub const REFERENCE_SECTION: &str = ".rocm_kpack_ref";
/// In a search path, this stands for a target ID.
pub const ANY_GPU: &str = "@GFXARCH@";

const WHAT: &str = "the kpack archive";

/// A library keeps this in place of its code.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Reference<'a> {
    /// The library's name in the archives.
    #[serde(rename = "kernel_name")]
    pub binary: &'a str,
    /// They start from the library's own folder.
    #[serde(rename = "kpack_search_paths")]
    pub search_paths: Vec<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn read(section: &'a [u8]) -> Result<Self, FormatError> {
        let what = "the reference to kpack archives";
        let reference: Self = msgpack::read(section, what)?;
        check_names(&[&reference.search_paths[..], &[reference.binary]].concat(), what)?;
        Ok(reference)
    }
}

fn check_names(names: &[&str], what: &str) -> Result<(), FormatError> {
    let are_lines = !names.iter().any(|name| name.contains(char::is_control));
    ensure_sound!(are_lines, "cannot read {what}: a name is not a line of text");
    Ok(())
}

#[derive(Deserialize)]
struct TableOfContents<'a> {
    compression_scheme: Option<&'a str>,
    zstd_offset: Option<u64>,
    #[serde(default)]
    blobs: Vec<BlobRange>,
    /// The keys are a library's name, and then a target ID.
    toc: BTreeMap<&'a str, BTreeMap<&'a str, TocEntry>>,
}

#[derive(Deserialize)]
struct BlobRange {
    offset: u64,
    size: u64,
}

#[derive(Deserialize)]
struct TocEntry {
    ordinal: usize,
    original_size: Option<u64>,
}

/// One code object of an archive.
#[derive(Debug)]
pub struct Packed<'a> {
    /// The library that it was taken from.
    pub binary: &'a str,
    /// Which of that library's fat binaries held it.
    pub bundle: u64,
    pub target: &'a str,
    pub compressed: bool,
    stored: &'a [u8],
    size: Option<u64>,
}

impl<'a> Packed<'a> {
    pub fn content(&self) -> Result<Cow<'a, [u8]>, FormatError> {
        if !self.compressed {
            return Ok(Cow::Borrowed(self.stored));
        }
        let mut content = Vec::new();
        inflate(self.stored, self.size, &mut content, "a code object in the kpack archive")?;
        Ok(Cow::Owned(content))
    }
}

fn outside() -> FormatError {
    malformed!("{WHAT} points past its end")
}

pub fn read(data: &[u8]) -> Result<Vec<Packed<'_>>, FormatError> {
    let mut header = Cursor::new(data, WHAT);
    ensure_sound!(header.bytes(4)? == MAGIC, "not a kpack archive");
    let version = header.number(4)?;
    if version != 1 {
        return Err(FormatError::too_new(format!("unknown kpack archive version {version}")));
    }
    let contents = data.get(header.number(8)? as usize..).ok_or_else(outside)?;
    let TableOfContents { compression_scheme, zstd_offset, blobs, toc } = msgpack::read(contents, WHAT)?;
    let blob = |blob: &BlobRange| slice(data, blob.offset, blob.size).ok_or_else(outside);
    let (compressed, blobs) = match compression_scheme.unwrap_or("none") {
        "none" => (false, blobs.iter().map(blob).collect::<Result<_, _>>()?),
        "zstd-per-kernel" => (true, frames(data, zstd_offset.ok_or_else(outside)?)?),
        other => {
            let other = other.escape_debug();
            return Err(FormatError::too_new(format!("unknown compression '{other}' in {WHAT}")));
        }
    };

    let mut all = Vec::new();
    for (key, targets) in toc {
        let numbered = key.rsplit_once('#').and_then(|(binary, bundle)| Some((binary, bundle.parse().ok()?)));
        let (binary, bundle) = numbered.unwrap_or((key, 0));
        let mut targets = Vec::from_iter(targets);
        targets.sort_by_key(|(_, entry)| entry.ordinal);
        for (target, entry) in targets {
            check_names(&[key, target], WHAT)?;
            let stored = blobs.get(entry.ordinal).ok_or_else(outside)?;
            all.push(Packed { binary, bundle, target, compressed, stored, size: entry.original_size });
        }
    }
    Ok(all)
}

/// Reads a count, and then each frame after its length.
fn frames(data: &[u8], offset: u64) -> Result<Vec<&[u8]>, FormatError> {
    let mut cursor = Cursor::at(data, offset, WHAT)?;
    (0..cursor.number(4)?).map(|_| cursor.number(4).and_then(|length| cursor.bytes(length))).collect()
}

#[cfg(test)]
mod tests {
    use rmpv::Value;

    use super::*;

    fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
        Value::Map(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    fn archive(compressed: bool) -> Vec<u8> {
        let frame = zstd::bulk::compress(b"code", 1).unwrap();
        let (scheme, blob) = if compressed {
            (
                "zstd-per-kernel",
                [&1_u32.to_le_bytes()[..], &(frame.len() as u32).to_le_bytes(), &frame].concat(),
            )
        } else {
            ("none", b"code".to_vec())
        };
        let entry = map([("type", "hsaco".into()), ("ordinal", 0.into()), ("original_size", 4.into())]);
        let contents = map([
            ("toc", map([("lib/a#b.so#12", map([("gfx90a:xnack+", entry)]))])),
            ("compression_scheme", scheme.into()),
            ("zstd_offset", 16.into()),
            ("blobs", vec![map([("offset", 16.into()), ("size", 4.into())])].into()),
        ]);
        let mut data = [MAGIC, &1_u32.to_le_bytes(), &(16 + blob.len() as u64).to_le_bytes(), &blob].concat();
        rmpv::encode::write_value(&mut data, &contents).unwrap();
        data
    }

    #[test]
    fn reads_both_schemes_and_damage_invents_no_code() {
        for sound in [archive(false), archive(true)] {
            let [packed] = &read(&sound).unwrap()[..] else { panic!() };
            assert_eq!((packed.binary, packed.bundle, packed.target), ("lib/a#b.so", 12, "gfx90a:xnack+"));
            assert_eq!(&*packed.content().unwrap(), b"code");
            crate::fuzz::fuzz(vec![sound], &[], |data| {
                let count = read(data)?.iter().filter(|code| code.content().is_ok()).count();
                assert!(count <= 1);
                Ok(count.to_string())
            });
        }
    }
}
