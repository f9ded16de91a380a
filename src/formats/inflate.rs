//! Expands a stream whose container does not say how it was compressed.

use std::io::Read;

use super::FormatError;

const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// As for a compressed bundle.
const MAX_SIZE: u64 = 16 << 30;

/// Appends what a zstd or zlib `stream` yields. A claimed `size` is checked, and reserves no memory.
pub fn inflate(stream: &[u8], size: Option<u64>, out: &mut Vec<u8>, what: &str) -> Result<(), FormatError> {
    let limit = size.unwrap_or(MAX_SIZE).min(MAX_SIZE);
    let length = if stream.starts_with(ZSTD_MAGIC) {
        zstd::Decoder::with_buffer(stream)
            .and_then(|zstd| zstd.single_frame().take(limit + 1).read_to_end(out))
    } else {
        flate2::bufread::ZlibDecoder::new(stream).take(limit + 1).read_to_end(out)
    };
    let length =
        length.map_err(|error| FormatError::Malformed(format!("cannot expand {what}: {error}")))? as u64;
    if length > limit || size.is_some_and(|size| size != length) {
        return Err(FormatError::Malformed(format!("{what} does not expand to the size that it claims")));
    }
    Ok(())
}
