//! Finds the byte strings among a bitcode module's constants. Under `-flto`, the new driver's
//! `-fgpu-rdc` objects keep their GPU code in one.

use super::FormatError;

const BLOCK_INFO: u64 = 0;
const MODULE: u64 = 8;
const CONSTANTS: u64 = 11;
const SELECT_BLOCK: u64 = 1;
const STRING: u64 = 8;

/// One part of an abbreviation, which is a form for records.
#[derive(Clone, Copy)]
enum Field {
    Literal(u64),
    Fixed(u64),
    Variable(u64),
    Array,
    Blob,
}

struct Reader<'a> {
    data: &'a [u8],
    /// In bits.
    at: usize,
    /// The abbreviations that every block of constants starts with.
    of_constants: Vec<Vec<Field>>,
    strings: Vec<Vec<u8>>,
}

pub fn global_strings(data: &[u8]) -> Result<Vec<Vec<u8>>, FormatError> {
    let mut reader = Reader { data, at: 32, of_constants: Vec::new(), strings: Vec::new() };
    reader
        .module()
        .ok_or_else(|| FormatError::malformed("the LLVM bitcode's records do not fit the file"))?;
    Ok(reader.strings)
}

impl Reader<'_> {
    fn bits(&mut self, width: u64) -> Option<u64> {
        let end = self.at + usize::try_from(width).ok().filter(|&width| width <= 32)?;
        let bytes = self.data.get(self.at / 8..end.div_ceil(8))?;
        let value = bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)) >> (self.at % 8);
        self.at = end;
        Some(value & ((1 << width) - 1))
    }

    /// A number in pieces whose top bit says that another follows.
    fn variable(&mut self, width: u64) -> Option<u64> {
        let (mut value, payload) = (0, width.checked_sub(1).filter(|&bits| bits > 0)?);
        for shift in (0..64).step_by(payload as usize) {
            let piece = self.bits(width)?;
            value |= (piece & ((1 << payload) - 1)) << shift;
            if piece >> payload == 0 {
                return Some(value);
            }
        }
        None
    }

    fn skip_bytes(&mut self, count: u64) -> Option<()> {
        let count = usize::try_from(count).ok().filter(|&count| count <= self.data.len())?;
        self.at = (self.at.next_multiple_of(32) + count * 8).next_multiple_of(32);
        Some(())
    }

    /// A block's id, the width of its records' ids, and its length in bytes.
    fn block_head(&mut self) -> Option<(u64, u64, u64)> {
        let (id, width) = (self.variable(8)?, self.variable(4)?);
        self.skip_bytes(0)?;
        Some((id, width, self.bits(32)? * 4))
    }

    fn module(&mut self) -> Option<()> {
        loop {
            self.bits(2).filter(|&kind| kind == 1)?;
            match self.block_head()? {
                (MODULE, width, _) => return self.block(MODULE, width),
                (_, _, length) => self.skip_bytes(length)?,
            }
        }
    }

    fn block(&mut self, id: u64, width: u64) -> Option<()> {
        let mut forms = if id == CONSTANTS { self.of_constants.clone() } else { Vec::new() };
        let mut selected = None;
        loop {
            let (code, values) = match self.bits(width)? {
                0 => return self.skip_bytes(0),
                1 => {
                    match self.block_head()? {
                        (inner @ (BLOCK_INFO | CONSTANTS), width, _) if id == MODULE => {
                            self.block(inner, width)?
                        }
                        (_, _, length) => self.skip_bytes(length)?,
                    }
                    continue;
                }
                2 => {
                    let form = self.abbreviation()?;
                    if selected == Some(CONSTANTS as u8) { &mut self.of_constants } else { &mut forms }
                        .push(form);
                    continue;
                }
                3 => self.record(&[Field::Variable(6), Field::Array, Field::Variable(6)])?,
                number => self.record(forms.get(number as usize - 4)?)?,
            };
            match (id, code) {
                (BLOCK_INFO, SELECT_BLOCK) => selected = values.first().copied(),
                (CONSTANTS, STRING) => self.strings.push(values),
                _ => {}
            }
        }
    }

    fn abbreviation(&mut self) -> Option<Vec<Field>> {
        let count = self.variable(5)?;
        let field = |_| match self.bits(1)? {
            1 => self.variable(8).map(Field::Literal),
            _ => match self.bits(3)? {
                1 => self.variable(5).map(Field::Fixed),
                2 => self.variable(5).map(Field::Variable),
                3 => Some(Field::Array),
                4 => Some(Field::Fixed(6)),
                5 => Some(Field::Blob),
                _ => None,
            },
        };
        (0..count).map(field).collect()
    }

    fn scalar(&mut self, field: Field) -> Option<u64> {
        match field {
            Field::Literal(value) => Some(value),
            Field::Fixed(width) => self.bits(width),
            Field::Variable(width) => self.variable(width),
            Field::Array | Field::Blob => None,
        }
    }

    /// A record's code, and the low byte of each value.
    fn record(&mut self, form: &[Field]) -> Option<(u64, Vec<u8>)> {
        let mut fields = form.iter().copied();
        let (code, mut values) = (self.scalar(fields.next()?)?, Vec::new());
        while let Some(field) = fields.next() {
            match field {
                Field::Array => {
                    // An element of no bits could repeat without end.
                    let element =
                        fields.next().filter(|next| !matches!(next, Field::Literal(_) | Field::Fixed(0)))?;
                    for _ in 0..self.variable(6)? {
                        values.push(self.scalar(element)? as u8);
                    }
                }
                Field::Blob => self.variable(6).and_then(|length| self.skip_bytes(length))?,
                _ => values.push(self.scalar(field)? as u8),
            }
        }
        Some((code, values))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A module whose constants hold `text` twice: in a plain record, and in an abbreviated one.
    fn module_with(text: &[u8; 3]) -> Vec<u8> {
        let mut bits: Vec<bool> = Vec::new();
        let mut put = |fields: &[(u64, usize)]| {
            for &(value, width) in fields {
                bits.extend((0..width).map(|bit| value >> bit & 1 == 1));
            }
            bits.resize(bits.len().next_multiple_of(32), false);
        };
        put(&[(0xdec0_4342, 32), (1, 2), (MODULE, 8), (3, 4)]);
        put(&[(0, 32), (1, 3), (CONSTANTS, 8), (4, 4)]);
        let plain = text.iter().flat_map(|&byte| [(u64::from(byte & 31 | 32), 6), (u64::from(byte >> 5), 6)]);
        let mut fields = vec![(0, 32), (3, 4), (STRING, 6), (3, 6)];
        fields.extend(plain);
        fields.extend([
            (2, 4),
            (3, 5),
            (1, 1),
            (STRING, 8),
            (0, 1),
            (3, 3),
            (0, 1),
            (1, 3),
            (8, 5),
            (4, 4),
            (3, 6),
        ]);
        fields.extend(text.iter().map(|&byte| (u64::from(byte), 8)).chain([(0, 4)]));
        put(&fields);
        put(&[(0, 3)]);
        bits.chunks(8)
            .map(|byte| byte.iter().rev().fold(0, |value, &bit| value << 1 | u8::from(bit)))
            .collect()
    }

    #[test]
    fn strings_are_found_in_both_forms_and_damage_is_no_panic() {
        let module = module_with(b"\x10\xff\0");
        assert_eq!(global_strings(&module).unwrap(), [b"\x10\xff\0"; 2]);
        let damaged = crate::formats::mutation::damaged(&module, 5000);
        assert!(damaged.filter(|data| global_strings(data).is_err()).count() > 100);
    }
}
