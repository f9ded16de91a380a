//! Reads MessagePack in place. Most of a code object's metadata is skipped, so no tree is built.

use super::FormatError;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    rest: &'a [u8],
    /// What is being read, for the error.
    what: &'static str,
}

/// A value, or for a map or list the number of its items, which follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    Number(u64),
    Boolean(bool),
    Text(&'a [u8]),
    List(u64),
    Map(u64),
    Other,
}

impl<'a> Reader<'a> {
    pub fn new(data: &'a [u8], what: &'static str) -> Self {
        Self { rest: data, what }
    }

    #[cold]
    pub fn malformed(&self, cause: impl std::fmt::Display) -> FormatError {
        FormatError::Malformed(format!("cannot read {}: {cause}", self.what))
    }

    /// Passes over one value, with all that it holds, and returns its first token.
    pub fn value(&mut self) -> Result<Token<'a>, FormatError> {
        self.try_value().ok_or_else(|| self.malformed("it ends too early"))
    }

    /// Passes over one value, and returns its bytes.
    pub fn encoded(&mut self) -> Result<&'a [u8], FormatError> {
        let before = self.rest;
        self.value()?;
        Ok(&before[..before.len() - self.rest.len()])
    }

    pub fn text(&mut self) -> Result<Option<&'a str>, FormatError> {
        Ok(if let Token::Text(bytes) = self.value()? { str::from_utf8(bytes).ok() } else { None })
    }

    pub fn number(&mut self) -> Result<Option<u64>, FormatError> {
        Ok(if let Token::Number(number) = self.value()? { Some(number) } else { None })
    }

    /// Calls `read` for each item of a list. It must take one value.
    pub fn list(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<(), FormatError>,
    ) -> Result<(), FormatError> {
        let Some(Token::List(count)) = self.token() else { return Err(self.malformed("a list is missing")) };
        (0..count).try_for_each(|_| read(self))
    }

    /// Calls `read` with each key of a map. It must take one value.
    pub fn map(
        &mut self,
        mut read: impl FnMut(&'a str, &mut Self) -> Result<(), FormatError>,
    ) -> Result<(), FormatError> {
        let Some(Token::Map(count)) = self.token() else { return Err(self.malformed("a map is missing")) };
        (0..count).try_for_each(|_| read(self.text()?.unwrap_or_default(), self))
    }

    fn try_value(&mut self) -> Option<Token<'a>> {
        let items = |token| match token {
            Token::List(count) => count,
            Token::Map(count) => 2 * count,
            _ => 0,
        };
        let first = self.token()?;
        let mut pending = items(first);
        while pending > 0 {
            pending = (pending - 1).saturating_add(items(self.token()?));
        }
        Some(first)
    }

    #[inline]
    fn token(&mut self) -> Option<Token<'a>> {
        let marker = *self.rest.split_off_first()?;
        // Markers come in runs, whose field doubles in width from one to the next.
        let width = |first: u8| 1 << (marker - first);
        Some(match marker {
            0x00..=0x7f => Token::Number(marker.into()),
            0x80..=0x8f => Token::Map((marker & 0x0f).into()),
            0x90..=0x9f => Token::List((marker & 0x0f).into()),
            0xa0..=0xbf => Token::Text(self.bytes((marker & 0x1f).into())?),
            0xc2 | 0xc3 => Token::Boolean(marker == 0xc3),
            0xcc..=0xcf => Token::Number(self.field(width(0xcc))?),
            0xd9..=0xdb => Token::Text(self.field(width(0xd9)).and_then(|length| self.bytes(length))?),
            0xdc | 0xdd => Token::List(self.field(2 * width(0xdc))?),
            0xde | 0xdf => Token::Map(self.field(2 * width(0xde))?),
            0xd0..=0xd3 => {
                let bits = self.field(width(0xd0))?;
                if bits >> (8 * width(0xd0) - 1) == 0 { Token::Number(bits) } else { Token::Other }
            }
            _ => {
                let length = match marker {
                    0xc4..=0xc6 => self.field(width(0xc4))?,
                    0xc7..=0xc9 => self.field(width(0xc7))? + 1,
                    0xca | 0xcb => 4 * width(0xca),
                    0xd4..=0xd8 => width(0xd4) + 1,
                    _ => 0,
                };
                self.bytes(length).map(|_| Token::Other)?
            }
        })
    }

    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(count).ok()?)
    }

    fn field(&mut self, width: u64) -> Option<u64> {
        Some(self.bytes(width)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

#[cfg(test)]
mod tests {
    use rmpv::Value;

    use super::*;

    fn any_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let length = *rng.choice(&[0, 1, 2, 4, 8, 15, 16, 31, 32, 255, 256, 65536]).unwrap();
        match rng.u8(..if depth == 0 { 9 } else { 11 }) {
            0 => Value::Nil,
            1 => rng.bool().into(),
            2 => (rng.u64(..) >> rng.u32(..64)).into(),
            3 => (rng.i64(..0) >> rng.u32(..64)).into(),
            4 => rng.f32().into(),
            5 => rng.f64().into(),
            6 => "x".repeat(length).into(),
            7 => Value::Binary(vec![0xdd; length]),
            8 => Value::Ext(1, vec![0xdd; length]),
            9 => (0..length.min(17)).map(|_| any_value(rng, depth - 1)).collect(),
            _ => Value::Map((0..length.min(17)).map(|key| (key.into(), any_value(rng, depth - 1))).collect()),
        }
    }

    #[test]
    fn takes_exactly_one_value_of_any_kind() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let (value, mut data) = (any_value(&mut rng, 2), Vec::new());
            rmpv::encode::write_value(&mut data, &value).unwrap();
            let reader = Reader::new(&data, "it");
            assert_eq!({ reader }.number().unwrap(), value.as_u64());
            assert_eq!({ reader }.text().unwrap(), value.as_str());
            assert!(Reader::new(&data[..data.len() - 1], "it").value().is_err());
        }
    }
}
