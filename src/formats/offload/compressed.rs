//! Clang's compressed offload bundle (`--offload-compress`): a header, then one zlib or zstd stream.
//!
//! The header is the magic, a version and a method of 2 bytes each, the total size (from version 2),
//! the uncompressed size, and 8 bytes of the bundle's MD5. Sizes take 4 bytes, or 8 from version 3.

use std::io;
use std::io::Write;

use md5::{Digest, Md5};
use zstd::zstd_safe::CParameter;

use crate::formats::cursor::{Cursor, slice};
use crate::formats::error::{FormatError, ensure_sound, malformed};
use crate::formats::inflate::{MAX_SIZE, expand};

pub const MAGIC: &[u8] = b"CCOB";

/// An LLVM that was built without zstd writes zlib, and its runtime reads nothing else.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
pub enum Method {
    Zlib = 0,
    #[default]
    Zstd = 1,
}

const ZLIB: u16 = Method::Zlib as u16;
const ZSTD: u16 = Method::Zstd as u16;
const HASH_SIZE: usize = 8;

/// The widths of the total size and of the uncompressed size in a header of `version`.
fn size_widths(version: u16) -> Option<(usize, usize)> {
    match version {
        1 => Some((0, 4)),
        2 => Some((4, 4)),
        3 => Some((8, 8)),
        _ => None,
    }
}

/// Reads the version and the method from a compressed bundle's header.
pub fn format_of(data: &[u8]) -> Option<(u16, Method)> {
    let mut header = Cursor::new(data.strip_prefix(MAGIC)?, "the compressed bundle's header");
    let (version, method) = (header.number(2).ok()? as u16, header.number(2).ok()? as u16);
    Some((version, [Method::Zlib, Method::Zstd].into_iter().find(|known| *known as u16 == method)?))
}

/// With no `level`, it takes clang's.
fn stream_of(bundle: &[u8], method: Method, level: Option<i32>) -> io::Result<Vec<u8>> {
    if method == Method::Zlib {
        let level = flate2::Compression::new(level.unwrap_or(6).clamp(0, 9) as u32);
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), level);
        return encoder.write_all(bundle).and_then(|()| encoder.finish());
    }
    let mut compressor = zstd::bulk::Compressor::new(level.unwrap_or(3))?;
    // As in clang: the code objects for different GPUs repeat each other, far apart.
    compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    compressor.compress(bundle)
}

pub fn compress(bundle: &[u8], version: u16, method: Method, level: Option<i32>) -> io::Result<Vec<u8>> {
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidInput, message);
    let (total_width, size_width) = size_widths(version).ok_or_else(|| {
        invalid(format!("there is no compressed bundle version {version}\n  help: use 1, 2 or 3"))
    })?;
    let mut stream = stream_of(bundle, method, level)?;
    let mut header = [MAGIC, &version.to_le_bytes(), &(method as u16).to_le_bytes()].concat();
    let total = header.len() + total_width + size_width + HASH_SIZE + stream.len();
    if size_width == 4 && u32::try_from(total.max(bundle.len())).is_err() {
        let cause = format!("a compressed bundle of version {version} holds less than 4 GiB");
        return Err(invalid(cause + "\n  help: use version 3"));
    }
    header.extend(&(total as u64).to_le_bytes()[..total_width]);
    header.extend(&(bundle.len() as u64).to_le_bytes()[..size_width]);
    header.extend(&Md5::digest(bundle)[..HASH_SIZE]);
    stream.splice(..0, header);
    Ok(stream)
}

/// Expands the bundle at the start of `data`, and gives its stored length, for a linker joins many.
pub fn decompress(data: &[u8]) -> Result<(Vec<u8>, usize), FormatError> {
    const WHAT: &str = "the compressed bundle";
    let header = data.strip_prefix(MAGIC).ok_or_else(|| malformed!("not a compressed bundle"))?;
    let mut header = Cursor::new(header, "the compressed bundle's header");
    let (version, method) = (header.number(2)? as u16, header.number(2)? as u16);
    let (total_width, size_width) = size_widths(version)
        .ok_or_else(|| FormatError::too_new(format!("unknown compressed bundle version {version}")))?;
    let (total, size) = (header.number(total_width as u64)?, header.number(size_width as u64)?);
    let hash = header.bytes(HASH_SIZE as u64)?;
    let limit = MAX_SIZE >> 30;
    ensure_sound!(size <= MAX_SIZE, "{WHAT} claims to hold {size} bytes, and the limit is {limit} GiB");
    // Version 1 has no total size: it ends where its stream does.
    let stored = if version == 1 { Some(data) } else { slice(data, 0, total) };
    let mut stream = stored
        .and_then(|stored| stored.get(data.len() - header.rest.len()..))
        .ok_or_else(|| malformed!("{WHAT} claims to be {total} bytes long, but has {}", data.len()))?;
    if !matches!(method, ZLIB | ZSTD) {
        return Err(FormatError::too_new(format!("unknown compression method {method} in a bundle")));
    }

    let mut bundle = Vec::new();
    let length = expand(&mut stream, method == ZSTD, size, &mut bundle)
        .map_err(|error| malformed!("cannot expand {WHAT}: {error}"))? as u64;
    ensure_sound!(length == size, "{WHAT} does not expand to the {size} bytes that its header claims");
    // Clang's zstd frames have no checksum of their own.
    ensure_sound!(Md5::digest(&bundle)[..HASH_SIZE] == *hash, "{WHAT} does not match its hash");
    Ok((bundle, if version == 1 { data.len() - stream.len() } else { total as usize }))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn sample() -> Vec<u8> {
        b"some bundle, ".repeat(30)
    }

    fn zlib_version_1(bundle: &[u8]) -> Vec<u8> {
        let mut data = compress(bundle, 1, Method::Zstd, None).unwrap();
        data.truncate(20);
        data[6] = ZLIB as u8;
        flate2::read::ZlibEncoder::new(bundle, flate2::Compression::default())
            .read_to_end(&mut data)
            .unwrap();
        data
    }

    fn every_form(bundle: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        (1..=3)
            .map(|version| compress(bundle, version, Method::Zstd, None).unwrap())
            .chain([zlib_version_1(bundle)])
    }

    #[test]
    fn every_form_expands_and_knows_its_end() {
        let mut rng = fastrand::Rng::with_seed(3);
        for size in [0, 1, 1000, 300_000] {
            let bundle: Vec<u8> = (0..size).map(|_| rng.u8(..4)).collect();
            for mut data in every_form(&bundle) {
                let length = data.len();
                data.extend(b"\0\0CCOB");
                assert!(decompress(&data).unwrap() == (bundle.clone(), length));
            }
        }
    }

    #[test]
    fn a_false_size_is_refused() {
        for size in [0, 389, 391, MAX_SIZE, u64::MAX] {
            let mut data = compress(&sample(), 3, Method::Zstd, None).unwrap();
            data[16..24].copy_from_slice(&size.to_le_bytes());
            assert!(decompress(&data).unwrap_err().to_string().contains(&format!("{size} bytes")));
        }
    }

    #[test]
    fn damage_never_gives_other_bytes() {
        crate::fuzz::fuzz(every_form(&sample()).collect(), &[], |data| {
            assert_eq!(decompress(data)?.0, sample());
            Ok(String::new())
        });
    }

    #[test]
    fn refuses_to_write_an_unknown_version() {
        assert!(compress(b"", 4, Method::Zstd, None).unwrap_err().to_string().contains("version 4"));
    }
}
