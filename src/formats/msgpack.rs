//! MessagePack, in which code objects and kpack archives describe themselves.

use serde::Deserialize;

use super::FormatError;

/// Real files nest five deep, and each level takes stack.
const MAX_DEPTH: usize = 32;

/// Reads the value at the start of `data`. The error calls it `what`.
pub fn read<'a, T: Deserialize<'a>>(data: &'a [u8], what: &str) -> Result<T, FormatError> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(data);
    reader.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut reader).map_err(|error| malformed(what, error))
}

pub fn malformed(what: &str, cause: impl std::fmt::Display) -> FormatError {
    FormatError::Malformed(format!("cannot read {what}: {cause}"))
}
