//! Clang's compressed offload bundle (`--offload-compress`): a header, then one zlib or zstd stream.
//!
//! The header is the magic, a version and a method of 2 bytes each, the total size (from version 2),
//! the uncompressed size, and 8 bytes of the bundle's MD5. Sizes take 4 bytes, or 8 from version 3.

use std::io::{self, Read};

use md5::{Digest, Md5};
use zstd::zstd_safe::CParameter;

use crate::formats::FormatError;
use crate::formats::cursor::{Cursor, slice};

pub const MAGIC: &[u8] = b"CCOB";
/// Clang's level when none is given.
pub const DEFAULT_LEVEL: i32 = 3;

const ZLIB: u16 = 0;
const ZSTD: u16 = 1;
const HASH_SIZE: usize = 8;
/// The most that one bundle may expand to. Version 3 exists because real ones passed 4 GiB.
const MAX_SIZE: u64 = 16 << 30;

/// The widths of the total size and of the uncompressed size in a header of `version`.
fn size_widths(version: u16) -> Option<(usize, usize)> {
    match version {
        1 => Some((0, 4)),
        2 => Some((4, 4)),
        3 => Some((8, 8)),
        _ => None,
    }
}

pub fn compress(bundle: &[u8], version: u16, level: i32) -> io::Result<Vec<u8>> {
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidInput, message);
    let (total_width, size_width) = size_widths(version).ok_or_else(|| {
        invalid(format!("there is no compressed bundle version {version}\n  help: use 1, 2 or 3"))
    })?;
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    // As in clang: the code objects for different GPUs repeat each other, far apart.
    compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    let mut stream = compressor.compress(bundle)?;

    let mut header = [MAGIC, &version.to_le_bytes(), &ZSTD.to_le_bytes()].concat();
    let total = header.len() + total_width + size_width + HASH_SIZE + stream.len();
    if size_width == 4 && u32::try_from(total.max(bundle.len())).is_err() {
        return Err(invalid(format!(
            "a compressed bundle of version {version} holds less than 4 GiB\n  help: use version 3"
        )));
    }
    header.extend(&(total as u64).to_le_bytes()[..total_width]);
    header.extend(&(bundle.len() as u64).to_le_bytes()[..size_width]);
    header.extend(&Md5::digest(bundle)[..HASH_SIZE]);
    stream.splice(..0, header);
    Ok(stream)
}

/// Expands the compressed bundle at the start of `data`.
pub fn decompress(data: &[u8]) -> Result<Vec<u8>, FormatError> {
    decompress_prefix(data).map(|(bundle, _)| bundle)
}

/// Does as [`decompress`], and also gives the compressed length, for a linker puts many in one section.
pub fn decompress_prefix(data: &[u8]) -> Result<(Vec<u8>, usize), FormatError> {
    let header = CompressedHeader::read(data)?;
    let mut stream = header.stream;
    // The buffer grows with what the stream really yields, so a false size costs nothing.
    let mut bundle = Vec::new();
    let limit = header.size + 1;
    match header.method {
        ZLIB => flate2::bufread::ZlibDecoder::new(&mut stream).take(limit).read_to_end(&mut bundle),
        ZSTD => zstd::Decoder::with_buffer(&mut stream)
            .and_then(|decoder| decoder.single_frame().take(limit).read_to_end(&mut bundle)),
        method => {
            return Err(FormatError::too_new(format!("unknown compression method {method} in a bundle")));
        }
    }
    .map_err(|error| FormatError::Malformed(format!("cannot expand the compressed bundle: {error}")))?;

    if bundle.len() as u64 != header.size {
        return Err(FormatError::Malformed(format!(
            "the compressed bundle does not expand to the {} bytes that its header claims",
            header.size
        )));
    }
    // Clang's zstd frames have no checksum of their own.
    if Md5::digest(&bundle)[..HASH_SIZE] != *header.hash {
        return Err(FormatError::malformed("the compressed bundle does not match its hash"));
    }
    Ok((bundle, header.total.unwrap_or(data.len() - stream.len())))
}

struct CompressedHeader<'a> {
    method: u16,
    /// Version 1 has none: it ends where its stream does.
    total: Option<usize>,
    size: u64,
    hash: &'a [u8],
    stream: &'a [u8],
}

impl<'a> CompressedHeader<'a> {
    fn read(data: &'a [u8]) -> Result<Self, FormatError> {
        let fields =
            data.strip_prefix(MAGIC).ok_or_else(|| FormatError::malformed("not a compressed bundle"))?;
        let mut fields = Cursor::new(fields, "the compressed bundle's header");
        let (version, method) = (fields.number(2)? as u16, fields.number(2)? as u16);
        let (total_width, size_width) = size_widths(version)
            .ok_or_else(|| FormatError::too_new(format!("unknown compressed bundle version {version}")))?;
        let (total, size) = (fields.number(total_width as u64)?, fields.number(size_width as u64)?);
        let hash = fields.bytes(HASH_SIZE as u64)?;
        if size > MAX_SIZE {
            return Err(FormatError::Malformed(format!(
                "the compressed bundle claims to hold {size} bytes, and the limit is {} GiB",
                MAX_SIZE >> 30
            )));
        }
        if total_width == 0 {
            return Ok(Self { method, total: None, size, hash, stream: fields.rest() });
        }
        let header_size = data.len() - fields.rest().len();
        let stream = slice(data, 0, total).and_then(|whole| whole.get(header_size..)).ok_or_else(|| {
            FormatError::Malformed(format!(
                "the compressed bundle claims to be {total} bytes long, but has {}",
                data.len()
            ))
        })?;
        Ok(Self { method, total: Some(total as usize), size, hash, stream })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        b"some bundle, ".repeat(30)
    }

    fn zlib_version_1(bundle: &[u8]) -> Vec<u8> {
        let mut data = compress(bundle, 1, DEFAULT_LEVEL).unwrap();
        data.truncate(20);
        data[6] = ZLIB as u8;
        flate2::read::ZlibEncoder::new(bundle, flate2::Compression::default())
            .read_to_end(&mut data)
            .unwrap();
        data
    }

    fn every_form(bundle: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        (1..=3)
            .map(|version| compress(bundle, version, DEFAULT_LEVEL).unwrap())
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
                assert!(decompress_prefix(&data).unwrap() == (bundle.clone(), length));
            }
        }
    }

    #[test]
    fn a_false_size_is_refused() {
        for size in [0, 389, 391, MAX_SIZE, u64::MAX] {
            let mut data = compress(&sample(), 3, DEFAULT_LEVEL).unwrap();
            data[16..24].copy_from_slice(&size.to_le_bytes());
            assert!(decompress(&data).unwrap_err().to_string().contains(&format!("{size} bytes")));
        }
    }

    #[test]
    fn damage_never_gives_other_bytes() {
        crate::fuzz::fuzz(every_form(&sample()).collect(), &[], |data| {
            assert_eq!(decompress(data)?, sample());
            Ok(String::new())
        });
    }

    #[test]
    fn refuses_to_write_an_unknown_version() {
        assert!(compress(b"", 4, DEFAULT_LEVEL).unwrap_err().to_string().contains("version 4"));
    }
}
