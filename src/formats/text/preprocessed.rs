//! The output of `clang -E`.

use bstr::ByteSlice;

use super::directives::{identifier, is_identifier_byte};
use crate::formats::llvm::ir::reads_files;

#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    pub file: &'a [u8],
    pub number: usize,
    pub text: &'a [u8],
}

impl Line<'_> {
    pub fn place(&self) -> String {
        format!("{}:{}", self.file.strip_prefix(b"./").unwrap_or(self.file).as_bstr(), self.number)
    }

    /// Whether it comes from clang's predefined macros or from the command line.
    pub fn is_clangs_own(&self) -> bool {
        self.file.starts_with(b"<")
    }

    /// What follows `#pragma`.
    pub fn pragma(&self) -> Option<&[u8]> {
        self.text.strip_prefix(b"#pragma ")
    }
}

/// The lines that are neither blank nor markers of a place.
pub fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let (mut file, mut number) = (&text[..0], 0usize);
    text.lines().filter_map(move |text| {
        let marker = || {
            let (digits, rest) = text.strip_prefix(b"# ")?.split_once_str(" \"")?;
            let next_number: usize = digits.to_str().ok()?.parse().ok()?;
            Some((rest.rsplit_once_str("\"")?.0, next_number.wrapping_sub(1)))
        };
        if let Some(place) = marker() {
            (file, number) = place;
            return None;
        }
        number = number.wrapping_add(1);
        Some(Line { file, number, text }).filter(|_| !text.trim_ascii().is_empty())
    })
}

/// The file that a line marker names, as it is escaped there.
pub fn marked_file(line: &[u8]) -> Option<&[u8]> {
    Some(line.strip_prefix(b"# ")?.split_once_str(" \"")?.1.rsplit_once_str("\"")?.0)
}

/// Splits a line that has no comments into words, literals and single marks.
pub fn tokens(mut line: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        line = line.trim_ascii_start();
        let length = match *line {
            [] => return None,
            [quote @ (b'"' | b'\''), ..] => {
                let mut at = 1;
                while line.get(at).is_some_and(|&byte| byte != quote) {
                    at += if line[at] == b'\\' { 2 } else { 1 };
                }
                line.len().min(at + 1)
            }
            [b'0'..=b'9', ..] => {
                line.iter().take_while(|&&byte| is_identifier_byte(byte) || b".'".contains(&byte)).count()
            }
            _ => identifier(line).0.len().max(1),
        };
        line.split_off(..length)
    })
}

/// The files that are entered as system headers.
pub fn system_headers(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let markers = text.lines().filter_map(|line| line.strip_prefix(b"# 1 \"")?.rsplit_once_str("\""));
    markers.filter(|(_, flags)| flags.starts_with(b" 1 3")).map(|(file, _)| file)
}

/// Whether an `asm` statement may have the assembler read a file.
pub fn assembly_reads_files(text: &[u8]) -> bool {
    let mut all = lines(text).flat_map(|line| tokens(line.text));
    while all.any(|token| matches!(token, b"asm" | b"__asm" | b"__asm__")) {
        let (mut joined, mut is_raw) = (Vec::new(), false);
        for token in all.by_ref().take_while(|&token| token != b";") {
            is_raw |= token == b"R";
            let literal = token.strip_prefix(b"\"").and_then(|inside| inside.strip_suffix(b"\""));
            joined.extend(literal.unwrap_or_default());
        }
        let has_number_escape =
            joined.windows(2).any(|pair| pair[0] == b'\\' && b"xuUN01234567".contains(&pair[1]));
        if is_raw || has_number_escape || reads_files(&joined) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_know_their_place() {
        let text = b"# 1 \"./a.hip\"\n\nint a;\n# 7 \"b \\\"c\\\".h\" 1 3\n#pragma once\n";
        assert_eq!(lines(text).map(|line| line.place()).collect::<Vec<_>>(), ["a.hip:2", "b \\\"c\\\".h:7"]);
    }

    #[test]
    fn an_included_file_is_seen_in_any_spelling() {
        for text in [
            r#"asm(".inc" "lude\t\"f\"");"#,
            "__asm__ volatile(\n\".INCBIN f\");",
            r#"asm("\x2einclude");"#,
            "asm(R\"(\n.include)\");",
        ] {
            assert!(assembly_reads_files(text.as_bytes()), "{text}");
        }
        assert!(!assembly_reads_files(br#"int f() asm("" "g"); auto s = ".include";"#));
    }
}
