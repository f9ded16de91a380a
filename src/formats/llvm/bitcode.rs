//! What hipdrv needs to know of an LLVM bitcode file, and the one edit that it makes to one.

use bstr::ByteSlice;

use super::bitstream::{BitcodeRecord, walk};
use crate::formats::FormatError;
use crate::formats::cursor::slice;
use crate::formats::symbols::Symbol;

pub const MAGIC: &[u8] = b"BC\xc0\xde";

const MODULE_BLOCK: u64 = 8;
const ATTRIBUTE_GROUP_BLOCK: u64 = 10;
const CONSTANTS_BLOCK: u64 = 11;
const STRING_TABLE_BLOCK: u64 = 23;
const SYMBOL_TABLE_BLOCK: u64 = 25;
const MODULE_HASH: (u64, u64) = (MODULE_BLOCK, 17);
const STRING_CONSTANT: (u64, u64) = (CONSTANTS_BLOCK, 8);

/// The symbol table's header gives the place and the number of its symbols here, in 32-bit words.
const SYMBOL_RANGE_AT: u64 = 7;
const WORDS_IN_A_SYMBOL: u64 = 6;
/// A symbol's lowest two bits say default, hidden or protected.
const ELF_VISIBILITIES: [u8; 4] = [0, 2, 3, 0];
const UNDEFINED: u32 = 1 << 3;
const WEAK_OR_COMMON: u32 = 1 << 4 | 1 << 5;
const GLOBAL: u32 = 1 << 10;
/// This flag marks `llvm.compiler.used` and its kin, which any number of files may define.
const LLVM_OWN: u32 = 1 << 11;

/// Returns the global symbols in the table that LLVM stores for linkers. A file may have no table.
pub fn symbols(data: &[u8]) -> Result<Vec<Symbol<'_>>, FormatError> {
    let (mut strings, mut table) = (None, None);
    let is_table = |block| matches!(block, STRING_TABLE_BLOCK | SYMBOL_TABLE_BLOCK);
    walk(data, is_table, |record| match record.block {
        STRING_TABLE_BLOCK => strings = Some(record.blob),
        SYMBOL_TABLE_BLOCK => table = Some(record.blob),
        _ => {}
    })?;
    let (Some(strings), Some(table)) = (strings, table) else { return Ok(Vec::new()) };
    global_symbols(table, strings)
        .ok_or_else(|| FormatError::malformed("the LLVM bitcode's symbols do not fit the file"))
}

fn global_symbols<'a>(table: &[u8], strings: &'a [u8]) -> Option<Vec<Symbol<'a>>> {
    let word =
        |data: &[u8], index: u64| Some(u32::from_le_bytes(slice(data, index * 4, 4)?.try_into().ok()?));
    let (start, count) = (word(table, SYMBOL_RANGE_AT)?, word(table, SYMBOL_RANGE_AT + 1)?);
    let rows = slice(table, start.into(), u64::from(count) * WORDS_IN_A_SYMBOL * 4)?;
    let mut symbols = Vec::new();
    for row in rows.chunks_exact(WORDS_IN_A_SYMBOL as usize * 4) {
        let (name, flags) = (slice(strings, word(row, 0)?.into(), word(row, 1)?.into())?, word(row, 5)?);
        if flags & (GLOBAL | LLVM_OWN) == GLOBAL {
            let (defined, weak) = (flags & UNDEFINED == 0, flags & WEAK_OR_COMMON != 0);
            symbols.push(Symbol { name, defined, weak, visibility: ELF_VISIBILITIES[flags as usize & 3] });
        }
    }
    Some(symbols)
}

/// Returns the byte strings among the module's constants. Under `-flto`, the new driver's `-fgpu-rdc`
/// objects keep their GPU code in one.
pub fn global_strings(data: &[u8]) -> Result<Vec<Vec<u8>>, FormatError> {
    let mut strings = Vec::new();
    let keep_string = |record: &BitcodeRecord| {
        if (record.block, record.code) == STRING_CONSTANT {
            strings.push(record.text.clone());
        }
    };
    walk(data, |block| matches!(block, MODULE_BLOCK | CONSTANTS_BLOCK), keep_string)?;
    Ok(strings)
}

/// Says whether the module holds a hash of its own bytes, as for ThinLTO. A damaged file may, so it counts.
pub fn has_module_hash(data: &[u8]) -> bool {
    may_have(data, |block| block == MODULE_BLOCK, |record| (record.block, record.code) == MODULE_HASH)
}

/// Says whether assembly, an attribute or another unabbreviated record holds one of `words`, which are in
/// lower case and match in either. A damaged file may, so it counts.
pub fn has_word(data: &[u8], words: &[&str]) -> bool {
    // Most records are instructions, whose numbers are too small to be letters.
    let is_text = |record: &BitcodeRecord| {
        !record.positions.is_empty() && record.text.iter().any(u8::is_ascii_alphabetic)
    };
    let has_word = |text: Vec<u8>| words.iter().any(|word| text.contains_str(word));
    may_have(data, |_| true, |record| is_text(record) && has_word(record.text.to_ascii_lowercase()))
}

fn may_have(data: &[u8], enters: fn(u64) -> bool, is_wanted: impl Fn(&BitcodeRecord) -> bool) -> bool {
    let mut found = false;
    let walked = walk(data, enters, |record| found |= is_wanted(record));
    found || walked.is_err()
}

/// Changes the value of the attribute `key` wherever it is `from`. Both values are printable ASCII, and
/// equally long, so nothing moves.
pub fn replace_attribute(data: &mut [u8], key: &str, from: &str, to: &str) -> Result<(), FormatError> {
    let (attribute, mut characters) = (format!("{key}\0{from}\0"), Vec::new());
    let find = |record: &BitcodeRecord| {
        if record.block == ATTRIBUTE_GROUP_BLOCK {
            for start in record.text.find_iter(&attribute) {
                let positions = record.positions.iter().skip(start + key.len() + 1).copied();
                characters.extend(positions.zip(from.bytes().zip(to.bytes())));
            }
        }
    };
    walk(data, |block| matches!(block, MODULE_BLOCK | ATTRIBUTE_GROUP_BLOCK), find)?;
    for (start, (old, new)) in characters {
        // A printable character takes five bits, a bit that says that more follow, and then the rest.
        for bit in (0..7).filter(|bit| (old ^ new) >> bit & 1 == 1) {
            let at = start + bit + usize::from(bit >= 5);
            data[at / 8] ^= 1 << (at % 8);
        }
    }
    Ok(())
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::formats::llvm::bitstream::tests::BitWriter;

    const FUNCTION_BLOCK: u64 = 12;

    /// The file defines `f`, needs `gh`, and has a local symbol.
    pub fn sample() -> Vec<u8> {
        let rows = [
            [0, 1, 0, 0, 0, GLOBAL],
            [1, 2, 0, 0, 0, GLOBAL | UNDEFINED],
            [3, 1, 0, 0, 0, 0],
            [3, 1, 0, 0, 0, GLOBAL | LLVM_OWN],
        ];
        let table = [0, 0, 0, 0, 0, 0, 0, 36, 4].into_iter().chain(rows.concat()).flat_map(u32::to_le_bytes);
        BitWriter::default()
            .block(SYMBOL_TABLE_BLOCK, |block| block.blob(&table.collect::<Vec<_>>()))
            .block(STRING_TABLE_BLOCK, |block| block.blob(b"fghl"))
            .finish()
    }

    /// The module is for `gpu`, and has a function with `assembly`. Each `shift` moves its attributes.
    pub fn module(gpu: &str, assembly: &str, shift: usize) -> Vec<u8> {
        let attributes = [vec![1; shift], format!("target-cpu\0{gpu}\0").into()].concat();
        let (_, string) = STRING_CONSTANT;
        let mut file = BitWriter::default();
        file.block(MODULE_BLOCK, |module| {
            module
                .block(0, |info| info.record(1, &[CONSTANTS_BLOCK as u8]).define_array(string))
                .block(ATTRIBUTE_GROUP_BLOCK, |groups| groups.record(3, &attributes))
                .block(CONSTANTS_BLOCK, |constants| {
                    constants.array(b".include\xff").record(string, b"\x10\0")
                })
                .block(FUNCTION_BLOCK, |function| {
                    function.block(CONSTANTS_BLOCK, |constants| constants.record(30, assembly.as_bytes()))
                })
        });
        file.finish()
    }

    #[test]
    fn global_symbols_are_read() {
        let data = sample();
        let found: Vec<_> =
            symbols(&data).unwrap().iter().map(|symbol| (symbol.name, symbol.defined)).collect();
        assert_eq!(found, [(&b"f"[..], true), (b"gh", false)]);
    }

    #[test]
    fn strings_are_found_in_records_of_both_forms() {
        assert_eq!(global_strings(&module("gfx900", "", 0)).unwrap(), [&b".include\xff"[..], b"\x10\0"]);
    }

    #[test]
    fn a_word_is_found_in_assembly_in_either_case_and_not_in_data() {
        for (text, is_there) in
            [(".include", true), (".InClUdE", true), (".includ", false), ("include", false)]
        {
            let data = module("gfx900", &format!("\n{text} "), 0);
            assert_eq!(has_word(&data, &["gfx1030", ".include"]), is_there, "{text}");
            assert!(has_word(&data[..data.len() - 4], &["gfx1030"]));
        }
    }

    #[test]
    fn an_attribute_is_replaced_at_every_bit() {
        for shift in 0..16 {
            let mut data = module("gfx900", "", shift);
            replace_attribute(&mut data, "target-cpu", "gfx900", "gfx90c").unwrap();
            assert_eq!(data, module("gfx90c", "", shift));
        }
    }

    #[test]
    fn only_the_modules_own_record_is_its_hash() {
        let with_record_in = |id| {
            let mut file = BitWriter::default();
            file.block(id, |block| block.record(MODULE_HASH.1, &[1; 5])).finish()
        };
        assert!(has_module_hash(&with_record_in(MODULE_BLOCK)));
        assert!(!has_module_hash(&with_record_in(CONSTANTS_BLOCK)));
        assert!(!has_module_hash(&module("gfx900", "", 0)));
    }

    #[test]
    fn damage_is_no_panic() {
        crate::fuzz::fuzz(vec![module("gfx900", "s_nop", 0)], &[], |data| {
            replace_attribute(&mut data.to_vec(), "target-cpu", "gfx900", "gfx90c")?;
            Ok(format!("{} {}", global_strings(data)?.len(), has_word(data, &["s_nop"])))
        });
    }
}
