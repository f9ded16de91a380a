//! The preprocessor directives of a C or C++ file, found without running the preprocessor.

use bstr::ByteSlice;
use memchr::{memchr, memmem};

/// A file's text with comments blanked and continued lines joined. Lines keep their numbers.
pub struct Source(Vec<u8>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Line<'a> {
    pub number: usize,
    /// None for a line of code.
    pub directive: Option<&'a [u8]>,
    pub rest: &'a [u8],
}

/// `<name>` or `"name"`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct HeaderName {
    pub name: Vec<u8>,
    pub is_quoted: bool,
}

impl HeaderName {
    pub fn at_start_of(text: &[u8]) -> Option<Self> {
        let (open, rest) = text.trim_ascii_start().split_first()?;
        let close = [(b'<', b'>'), (b'"', b'"')].into_iter().find(|(known, _)| known == open)?.1;
        Some(Self { name: rest[..memchr(close, rest)?].to_vec(), is_quoted: close == b'"' })
    }
}

pub fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || byte >= 0x80
}

/// Splits off the identifier that `text` starts with.
pub fn identifier(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| !is_identifier_byte(byte)).unwrap_or(text.len()))
}

/// The length of a backslash and line break at the start of `text`.
fn splice(text: &[u8]) -> Option<usize> {
    let after = text.strip_prefix(b"\\")?;
    let blanks = after.iter().take_while(|byte| b" \t\r".contains(byte)).count();
    (after.get(blanks) == Some(&b'\n')).then_some(blanks + 2)
}

impl Source {
    pub fn new(text: &[u8]) -> Self {
        let mut text = std::borrow::Cow::Borrowed(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text));
        // For clang, a carriage return ends a line by itself too.
        if memchr(b'\r', &text).is_some() {
            text = text.replace("\r\n", "\n").replace("\r", "\n").into();
        }
        let mut rest = &text[..];
        let mut out = Vec::with_capacity(rest.len());
        // Line breaks inside one logical line, which go after it.
        let mut owed = 0;
        while let Some(at) = rest.iter().position(|byte| matches!(byte, b'/' | b'"' | b'\'' | b'\\' | b'\n'))
        {
            out.extend_from_slice(&rest[..at]);
            rest = &rest[at..];
            let (length, is_kept) = match rest {
                [b'\n', ..] => {
                    out.resize(out.len() + 1 + std::mem::take(&mut owed), b'\n');
                    rest = &rest[1..];
                    continue;
                }
                [b'/', b'*', after @ ..] => {
                    (memmem::find(after, b"*/").map_or(rest.len(), |end| end + 4), false)
                }
                [b'/', b'/', ..] => (line_comment(rest), false),
                [b'"' | b'\'', ..] => (literal(&out, rest), true),
                _ => splice(rest).map_or((1, true), |length| (length, false)),
            };
            let piece = &rest[..length];
            owed += memchr::memchr_iter(b'\n', piece).count();
            if is_kept {
                // Only a literal has line breaks here. All but a raw string's follow a backslash.
                for part in piece.lines_with_terminator() {
                    let continued = part.rfind_byte(b'\\').filter(|&at| splice(&part[at..]).is_some());
                    out.extend(continued.map_or(part.strip_suffix(b"\n").unwrap_or(part), |at| &part[..at]));
                }
            } else if piece[0] == b'/' {
                out.push(b' ');
            }
            rest = &rest[length..];
        }
        out.extend_from_slice(rest);
        Self(out)
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }

    /// The lines that are not blank.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let lines = self.0.lines().map(<[u8]>::trim_ascii).zip(1..).filter(|(text, _)| !text.is_empty());
        lines.map(|(text, number)| match text.strip_prefix(b"#").or(text.strip_prefix(b"%:")) {
            Some(directive) => {
                let (name, rest) = identifier(directive.trim_ascii_start());
                Line { number, directive: Some(name), rest: rest.trim_ascii_start() }
            }
            None => Line { number, directive: None, rest: text },
        })
    }
}

fn line_comment(text: &[u8]) -> usize {
    let is_end = |&end: &usize| !text[..end].trim_end_with(|c| " \t\r".contains(c)).ends_with(b"\\");
    memchr::memchr_iter(b'\n', text).find(is_end).unwrap_or(text.len())
}

/// The length of the string or character literal that `text` starts with. `before` is what came before.
fn literal(before: &[u8], text: &[u8]) -> usize {
    let prefix_start = before.iter().rposition(|&byte| !is_identifier_byte(byte)).map_or(0, |at| at + 1);
    let (prefix, quote) = (&before[prefix_start..], text[0]);
    if quote == b'\'' && prefix.first().is_some_and(u8::is_ascii_digit) {
        // It separates digits. Any other apostrophe opens a literal, even in the text of `#error`.
        return 1;
    }
    if let (b'"', b"R" | b"LR" | b"uR" | b"UR" | b"u8R", Some(open)) =
        (quote, prefix, memchr(b'(', &text[..text.len().min(18)]))
    {
        let close = [b")", &text[1..open], b"\""].concat();
        return memmem::find(text, &close).map_or(text.len(), |at| at + close.len());
    }
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'\\' => at += splice(&text[at..]).unwrap_or(2),
            b'\n' => return at,
            _ if byte == quote => return at + 1,
            _ => at += 1,
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directives(text: &str) -> Vec<String> {
        let source = Source::new(text.as_bytes());
        let shown = |line: Line| {
            Some(format!("{}:{} {}", line.number, line.directive?.as_bstr(), line.rest.as_bstr()))
        };
        source.lines().filter_map(shown).collect()
    }

    #[test]
    fn a_carriage_return_alone_ends_a_line() {
        assert_eq!(directives("// c\r#define X\r\n#include <a.h>\r"), ["2:define X", "3:include <a.h>"]);
    }

    #[test]
    fn comments_strings_and_continued_lines_hide_nothing_and_add_nothing() {
        let text = "\u{feff}# /* a\r\n*/ include \\\r\n<a.h> // \\\n#no\n\"/*\" 1'0 '\"' R\"x(\n#no )\" )x\"\n\
                    #error don't\n/*\n#no\n*/#define X \"//\"";
        assert_eq!(directives(text), ["1:include <a.h>", "7:error don't", "8:define X \"//\""]);
    }

    #[test]
    fn a_literal_goes_on_after_a_backslash_and_hides_a_comment() {
        let text = "#define A \"the \\\nname\"\n#error don't use src/*.hip\n#define B /* b */";
        assert_eq!(
            directives(text),
            ["1:define A \"the name\"", "3:error don't use src/*.hip", "4:define B"]
        );
    }

    #[test]
    fn any_text_keeps_its_number_of_lines() {
        let mut rng = fastrand::Rng::with_seed(7);
        let alphabet = b"/*\"'\\\n\r R()#a1";
        for _ in 0..20_000 {
            let text: Vec<u8> = (0..rng.usize(..24)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let text = [&text[..], b"\n\n#end"].concat();
            let breaks =
                text.iter().filter(|byte| b"\r\n".contains(byte)).count() - text.find_iter("\r\n").count();
            let source = Source::new(&text);
            if let Some(line) = source.lines().find(|line| line.directive == Some(b"end")) {
                assert_eq!(line.number, breaks + 1, "{:?}", text.as_bstr());
            }
        }
    }
}
