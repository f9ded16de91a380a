//! Bounds-checked reading of little-endian headers.

use super::error::{FormatError, malformed};

pub struct Cursor<'a> {
    /// The bytes that are not read yet.
    pub rest: &'a [u8],
    /// What is being read, for the error.
    what: &'static str,
}

impl<'a> Cursor<'a> {
    pub fn new(data: &'a [u8], what: &'static str) -> Self {
        Self { rest: data, what }
    }

    pub fn at(data: &'a [u8], offset: u64, what: &'static str) -> Result<Self, FormatError> {
        let mut cursor = Self::new(data, what);
        cursor.bytes(offset).map(|_| cursor)
    }

    pub fn bytes(&mut self, count: u64) -> Result<&'a [u8], FormatError> {
        let bytes = slice(self.rest, 0, count).ok_or_else(|| malformed!("{} ends too early", self.what))?;
        self.rest = &self.rest[bytes.len()..];
        Ok(bytes)
    }

    /// An unsigned number of `width` bytes, at most 8.
    pub fn number(&mut self, width: u64) -> Result<u64, FormatError> {
        Ok(self.bytes(width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

/// The part of `data` that an untrusted offset and size name.
pub fn slice(data: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    data.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(size).ok()?)
}

pub fn skip_padding(data: &[u8]) -> &[u8] {
    &data[data.iter().position(|&byte| byte != 0).unwrap_or(data.len())..]
}
