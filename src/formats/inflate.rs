//! Expands zstd and zlib streams. The buffer grows with what a stream yields, so a false size costs nothing.

use std::io::{self, BufRead, Read};

use super::error::{FormatError, ensure_sound, malformed};

const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// No stream may expand to more than this. Real bundles have passed 4 GiB.
pub const MAX_SIZE: u64 = 16 << 30;

/// Appends what `stream` yields, and stops one byte past `limit`.
pub fn expand(stream: impl BufRead, is_zstd: bool, limit: u64, out: &mut Vec<u8>) -> io::Result<usize> {
    if is_zstd {
        return zstd::Decoder::with_buffer(stream)?.single_frame().take(limit + 1).read_to_end(out);
    }
    flate2::bufread::ZlibDecoder::new(stream).take(limit + 1).read_to_end(out)
}

/// Expands a stream whose container does not say how it was compressed, and checks its claimed `size`.
pub fn inflate(stream: &[u8], size: Option<u64>, out: &mut Vec<u8>, what: &str) -> Result<(), FormatError> {
    let limit = size.unwrap_or(MAX_SIZE).min(MAX_SIZE);
    let length = expand(stream, stream.starts_with(ZSTD_MAGIC), limit, out)
        .map_err(|error| malformed!("cannot expand {what}: {error}"))? as u64;
    let is_as_claimed = length <= limit && size.is_none_or(|size| size == length);
    ensure_sound!(is_as_claimed, "{what} does not expand to the size that it claims");
    Ok(())
}
