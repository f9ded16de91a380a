//! LLVM's bitstream, the container of bitcode: nested blocks of records, each a code and some numbers.

use std::collections::HashMap;
use std::rc::Rc;

use crate::formats::error::{FormatError, malformed};

const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const UNABBREVIATED: u64 = 3;
/// This block defines abbreviations for other blocks, which its one kind of record selects.
const BLOCK_INFO: u64 = 0;
/// LLVM's blocks nest three deep.
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub struct BitcodeRecord<'a> {
    /// The id of the block that holds it.
    pub block: u64,
    pub code: u64,
    /// Its numbers, as text. Those that are no byte read as 255.
    pub text: Vec<u8>,
    /// The bit at which each number starts. It is empty unless the record is unabbreviated.
    pub positions: Vec<usize>,
    pub blob: &'a [u8],
}

/// One part of an abbreviation, which is a layout for records.
#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u64),
    Variable(u64),
    Array,
    Blob,
}

type Abbreviations = Vec<Vec<Operand>>;

struct BitReader<'a, 'v> {
    data: &'a [u8],
    /// In bits.
    at: usize,
    /// The abbreviations that each kind of block starts with.
    inherited: HashMap<u64, Rc<Abbreviations>>,
    enters: &'v dyn Fn(u64) -> bool,
    visit: &'v mut dyn FnMut(&BitcodeRecord<'a>),
}

/// Visits each record in the blocks whose id `enters` accepts. Other blocks are skipped unread, with all
/// that they hold.
pub fn walk<'a>(
    data: &'a [u8],
    enters: impl Fn(u64) -> bool,
    mut visit: impl FnMut(&BitcodeRecord<'a>),
) -> Result<(), FormatError> {
    let mut reader =
        BitReader { data, at: 32, inherited: HashMap::new(), enters: &enters, visit: &mut visit };
    // Padding may follow the last block.
    while reader.at / 8 + 8 <= data.len() && reader.bits(2) == Some(ENTER_BLOCK) {
        reader.block(0).ok_or_else(|| malformed!("the LLVM bitcode's records do not fit the file"))?;
    }
    Ok(())
}

impl<'a> BitReader<'a, '_> {
    fn bits(&mut self, width: u64) -> Option<u64> {
        let end = self.at + usize::try_from(width).ok().filter(|&width| width <= 32)?;
        let bytes = self.data.get(self.at / 8..end.div_ceil(8))?;
        let value = bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)) >> (self.at % 8);
        self.at = end;
        Some(value & ((1 << width) - 1))
    }

    /// Reads a number in pieces, whose top bit says that another follows.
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

    /// Reads bytes that start and end on a boundary of 32 bits.
    fn aligned_bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        let start = self.at.next_multiple_of(32) / 8;
        let bytes = crate::formats::cursor::slice(self.data, start as u64, count)?;
        self.at = ((start + bytes.len()) * 8).next_multiple_of(32);
        Some(bytes)
    }

    fn block(&mut self, depth: usize) -> Option<()> {
        let (id, width) = (self.variable(8)?, self.variable(4)?);
        self.aligned_bytes(0)?;
        let length = self.bits(32)? * 4;
        if id != BLOCK_INFO && !(self.enters)(id) {
            return self.aligned_bytes(length).map(drop);
        }
        let (inherited, mut own) = (self.inherited.get(&id).cloned().unwrap_or_default(), Vec::new());
        let mut record = BitcodeRecord { block: id, ..BitcodeRecord::default() };
        loop {
            match self.bits(width)? {
                END_BLOCK => return self.aligned_bytes(0).map(drop),
                ENTER_BLOCK if depth == MAX_DEPTH => return None,
                ENTER_BLOCK => self.block(depth + 1)?,
                DEFINE_ABBREVIATION if id == BLOCK_INFO => {
                    let (selected, abbreviation) = (*record.text.first()?, self.abbreviation()?);
                    Rc::make_mut(self.inherited.entry(selected.into()).or_default()).push(abbreviation);
                }
                DEFINE_ABBREVIATION => own.push(self.abbreviation()?),
                number => {
                    record.text.clear();
                    record.positions.clear();
                    record.blob = &[];
                    if number == UNABBREVIATED {
                        self.unabbreviated(&mut record)?;
                    } else {
                        let abbreviation = inherited.iter().chain(&own).nth(number as usize - 4)?;
                        self.abbreviated(abbreviation, &mut record)?;
                    }
                    (self.visit)(&record);
                }
            }
        }
    }

    fn abbreviation(&mut self) -> Option<Vec<Operand>> {
        let count = self.variable(5)?;
        let operand = |_| match self.bits(1)? {
            1 => self.variable(8).map(Operand::Literal),
            _ => match self.bits(3)? {
                1 => self.variable(5).map(Operand::Fixed),
                2 => self.variable(5).map(Operand::Variable),
                3 => Some(Operand::Array),
                4 => Some(Operand::Fixed(6)),
                5 => Some(Operand::Blob),
                _ => None,
            },
        };
        (0..count).map(operand).collect()
    }

    fn scalar(&mut self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Literal(value) => Some(value),
            Operand::Fixed(width) => self.bits(width),
            Operand::Variable(width) => self.variable(width),
            Operand::Array | Operand::Blob => None,
        }
    }

    fn byte(&mut self, operand: Operand) -> Option<u8> {
        Some(self.scalar(operand)?.try_into().unwrap_or(u8::MAX))
    }

    fn unabbreviated(&mut self, record: &mut BitcodeRecord) -> Option<()> {
        record.code = self.variable(6)?;
        for _ in 0..self.variable(6)? {
            record.positions.push(self.at);
            record.text.push(self.byte(Operand::Variable(6))?);
        }
        Some(())
    }

    fn abbreviated(&mut self, abbreviation: &[Operand], record: &mut BitcodeRecord<'a>) -> Option<()> {
        let mut operands = abbreviation.iter().copied();
        record.code = self.scalar(operands.next()?)?;
        while let Some(operand) = operands.next() {
            match operand {
                Operand::Array => {
                    // An element of no bits could repeat without end.
                    let takes_bits =
                        |next: &Operand| !matches!(next, Operand::Literal(_) | Operand::Fixed(0));
                    let element = operands.next().filter(takes_bits)?;
                    for _ in 0..self.variable(6)? {
                        record.text.push(self.byte(element)?);
                    }
                }
                Operand::Blob => {
                    record.blob = self.variable(6).and_then(|length| self.aligned_bytes(length))?
                }
                _ => record.text.push(self.byte(operand)?),
            }
        }
        Some(())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// This writes the bitcode of tests. Abbreviation ids are four bits wide in every block.
    #[derive(Default)]
    pub struct BitWriter {
        bits: Vec<bool>,
        is_in_block: bool,
    }

    impl BitWriter {
        fn fixed(&mut self, fields: &[(u64, usize)]) -> &mut Self {
            for &(value, width) in fields {
                self.bits.extend((0..width).map(|bit| value >> bit & 1 == 1));
            }
            self
        }

        fn variable(&mut self, value: u64) -> &mut Self {
            if value < 32 {
                self.fixed(&[(value, 6)])
            } else {
                self.fixed(&[(value | 32, 6)]).variable(value >> 5)
            }
        }

        fn align(&mut self) -> &mut Self {
            self.bits.resize(self.bits.len().next_multiple_of(32), false);
            self
        }

        fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
            bytes.iter().fold(self, |writer, &byte| writer.fixed(&[(byte.into(), 8)]))
        }

        pub fn block(&mut self, id: u64, content: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
            let mut inner = Self { bits: Vec::new(), is_in_block: true };
            content(&mut inner).fixed(&[(END_BLOCK, 4)]).align();
            self.fixed(&[(ENTER_BLOCK, if self.is_in_block { 4 } else { 2 }), (id, 8), (4, 4)]).align();
            self.fixed(&[(inner.bits.len() as u64 / 32, 32)]).bits.extend(inner.bits);
            self
        }

        pub fn record(&mut self, code: u64, text: &[u8]) -> &mut Self {
            self.fixed(&[(UNABBREVIATED, 4)]).variable(code).variable(text.len() as u64);
            text.iter().fold(self, |writer, &byte| writer.variable(byte.into()))
        }

        /// Defines an abbreviation for records of `code` that are an array of bytes.
        pub fn define_array(&mut self, code: u64) -> &mut Self {
            self.fixed(&[
                (DEFINE_ABBREVIATION, 4),
                (3, 5),
                (1, 1),
                (code, 8),
                (3 << 1, 4),
                (1 << 1, 4),
                (8, 5),
            ])
        }

        /// Uses the block's first abbreviation.
        pub fn array(&mut self, text: &[u8]) -> &mut Self {
            self.fixed(&[(4, 4)]).variable(text.len() as u64).bytes(text)
        }

        /// Writes the one record of a block.
        pub fn blob(&mut self, blob: &[u8]) -> &mut Self {
            self.fixed(&[(DEFINE_ABBREVIATION, 4), (2, 5), (1, 1), (1, 8), (5 << 1, 4), (4, 4)]);
            self.variable(blob.len() as u64).align().bytes(blob).align()
        }

        pub fn finish(&self) -> Vec<u8> {
            let pack = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
            crate::formats::llvm::bitcode::MAGIC
                .iter()
                .copied()
                .chain(self.bits.chunks(8).map(pack))
                .collect()
        }
    }
}
