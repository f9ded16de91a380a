//! ROCm's kernel packs. AMD's packaging moves a library's code objects into a `.kpack` archive for each
//! GPU, and leaves a section in the library that says where to look.
//!
//! An archive is the magic, a version of 4 bytes, and in 8 bytes the place of a MessagePack table of contents.

use std::borrow::Cow;

use super::FormatError;
use super::cursor::{Cursor, slice};
use super::inflate::inflate;
use super::msgpack::Reader;

pub const MAGIC: &[u8] = b"KPAK";
pub const REFERENCE_SECTION: &str = ".rocm_kpack_ref";
/// In a search path, stands for a target ID.
pub const ANY_GPU: &str = "@GFXARCH@";

const WHAT: &str = "the kpack archive";

/// What a library keeps in place of its code.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reference<'a> {
    /// The library's name in the archives.
    pub binary: &'a str,
    /// From the library's own folder.
    pub search_paths: Vec<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn read(section: &'a [u8]) -> Result<Self, FormatError> {
        let mut reference = Self::default();
        Reader::new(section, "the reference to kpack archives").map(|key, value| match key {
            "kernel_name" => line(value).map(|name| reference.binary = name),
            "kpack_search_paths" => {
                value.list(|path| line(path).map(|path| reference.search_paths.push(path)))
            }
            _ => value.value().map(drop),
        })?;
        Ok(reference)
    }
}

fn line<'a>(value: &mut Reader<'a>) -> Result<&'a str, FormatError> {
    let text = value.text()?.filter(|text| !text.contains(char::is_control));
    text.ok_or_else(|| value.malformed("a name is not a line of text"))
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
    FormatError::Malformed(format!("{WHAT} points past its end"))
}

pub fn read(data: &[u8]) -> Result<Vec<Packed<'_>>, FormatError> {
    let mut header = Cursor::new(data, WHAT);
    if header.bytes(4)? != MAGIC {
        return Err(FormatError::malformed("not a kpack archive"));
    }
    let version = header.number(4)?;
    if version != 1 {
        return Err(FormatError::too_new(format!("unknown kpack archive version {version}")));
    }
    let contents =
        usize::try_from(header.number(8)?).ok().and_then(|at| data.get(at..)).ok_or_else(outside)?;
    let (mut scheme, mut frames_at, mut blobs, mut table) = ("none", None, Vec::new(), None);
    Reader::new(contents, WHAT).map(|key, value| match key {
        "compression_scheme" => line(value).map(|name| scheme = name),
        "zstd_offset" => value.number().map(|offset| frames_at = offset),
        "blobs" => value.list(|blob| {
            let [offset, size] = numbers(blob, ["offset", "size"])?;
            blobs.push(offset.zip(size).and_then(|(at, size)| slice(data, at, size)).ok_or_else(outside)?);
            Ok(())
        }),
        _ => {
            table = table.or((key == "toc").then_some(*value));
            value.value().map(drop)
        }
    })?;
    let compressed = match scheme {
        "none" => false,
        "zstd-per-kernel" => true,
        _ => return Err(FormatError::too_new(format!("unknown compression '{scheme}' in {WHAT}"))),
    };
    if compressed {
        blobs = frames(data, frames_at.ok_or_else(outside)?)?;
    }

    let mut all = Vec::new();
    let mut table =
        table.ok_or_else(|| FormatError::Malformed(format!("{WHAT} has no table of contents")))?;
    table.map(|key, targets| {
        let numbered = key.rsplit_once('#').and_then(|(binary, bundle)| Some((binary, bundle.parse().ok()?)));
        let (binary, bundle) = numbered.unwrap_or((key, 0));
        targets.map(|target, fields| {
            if key.contains(char::is_control) || target.contains(char::is_control) {
                return Err(fields.malformed("a name is not a line of text"));
            }
            let [ordinal, size] = numbers(fields, ["ordinal", "original_size"])?;
            let stored = ordinal.and_then(|ordinal| blobs.get(usize::try_from(ordinal).ok()?));
            all.push(Packed {
                binary,
                bundle,
                target,
                compressed,
                stored: stored.ok_or_else(outside)?,
                size,
            });
            Ok(())
        })
    })?;
    Ok(all)
}

fn numbers(map: &mut Reader, keys: [&str; 2]) -> Result<[Option<u64>; 2], FormatError> {
    let mut found = [None; 2];
    map.map(|key, value| {
        let number = value.number()?;
        keys.iter().position(|wanted| *wanted == key).inspect(|&index| found[index] = number);
        Ok(())
    })?;
    Ok(found)
}

/// A count, then each frame after its length.
fn frames(data: &[u8], offset: u64) -> Result<Vec<&[u8]>, FormatError> {
    let mut cursor = Cursor::new(data, WHAT);
    cursor.bytes(offset)?;
    (0..cursor.number(4)?).map(|_| cursor.number(4).and_then(|length| cursor.bytes(length))).collect()
}

#[cfg(test)]
mod tests {
    use rmpv::Value;

    use super::*;
    use crate::formats::mutation::damaged;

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
            for data in damaged(&sound, 3000) {
                assert!(
                    read(&data).unwrap_or_default().iter().filter_map(|code| code.content().ok()).count()
                        <= 1
                );
            }
        }
    }
}
