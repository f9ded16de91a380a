//! The small pieces of LLVM IR text: names, lists and types.
//!
//! Only text that LLVM printed is read, so spacing is regular and a string holds no bare quote.

use std::iter;
use std::ops::Range;

use bstr::ByteSlice;

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'$' | b'-')
}

/// Returns the offset after the string whose opening quote is at `start`.
pub fn end_of_string(text: &[u8], start: usize) -> usize {
    text[start + 1..].find_byte(b'"').map_or(text.len(), |length| start + length + 2)
}

/// Returns the offset after the name whose sigil is at `start`.
pub fn end_of_name(text: &[u8], start: usize) -> usize {
    if text.get(start + 1) == Some(&b'"') {
        return end_of_string(text, start + 1);
    }
    start + 1 + text[start + 1..].iter().take_while(|&&byte| is_name_byte(byte)).count()
}

/// Finds each name outside strings and comments, with its sigil: `@f`, `%0`, `#1`, `!2` or `$c`.
pub fn names(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    iter::from_fn(move || {
        while let Some(&byte) = text.get(at) {
            match byte {
                b'"' => at = end_of_string(text, at),
                b';' => at += text[at..].find_byte(b'\n').unwrap_or(text.len() - at),
                b'@' | b'%' | b'#' | b'!' | b'$' => {
                    let start = at;
                    at = end_of_name(text, start);
                    return Some(start..at);
                }
                _ => at += 1,
            }
        }
        None
    })
}

/// Finds the first name of a function or variable.
pub fn first_global(text: &[u8]) -> Option<Range<usize>> {
    names(text).find(|name| text[name.start] == b'@')
}

/// Returns a name without its sigil and quotes.
pub fn bare(name: &[u8]) -> &[u8] {
    let name = name.get(1..).unwrap_or_default();
    name.strip_prefix(b"\"").and_then(|name| name.strip_suffix(b"\"")).unwrap_or(name)
}

/// Splits at each `separator` outside brackets and strings. A bracket that closes none ends the list.
fn split(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = text;
    let pieces = iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (mut at, mut depth) = (0, 0);
        while let Some(&byte) = rest.get(at) {
            match byte {
                b'"' => at = end_of_string(rest, at) - 1,
                b'(' | b'[' | b'{' | b'<' => depth += 1,
                b')' | b']' | b'}' | b'>' if depth == 0 => rest = &rest[..at],
                b')' | b']' | b'}' | b'>' => depth -= 1,
                _ if byte == separator && depth == 0 => break,
                _ => {}
            }
            at += 1;
        }
        let piece = &rest[..at.min(rest.len())];
        rest = rest.get(at + 1..).unwrap_or_default();
        Some(piece.trim_ascii())
    });
    pieces.filter(|piece| !piece.is_empty())
}

/// Splits at spaces. What stands in brackets or quotes stays in one word.
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(text, b' ')
}

/// Returns the type that `text` starts with.
pub fn leading_type(text: &[u8]) -> &[u8] {
    let mut words = words(text);
    let first = words.next().unwrap_or_default();
    match words.next() {
        Some(space) if space.starts_with(b"addrspace(") => &text[..first.len() + 1 + space.len()],
        _ => first,
    }
}

/// The types of a function's result and parameters, as a definition or a call spells them.
#[derive(Debug, PartialEq, Eq)]
pub struct Signature<'a> {
    pub result: &'a [u8],
    pub parameters: Vec<&'a [u8]>,
}

impl<'a> Signature<'a> {
    /// Reads the signature around the function's `name` in `line`.
    pub fn read(line: &'a [u8], name: Range<usize>) -> Option<Self> {
        let before = line[..name.start].trim_ascii_end();
        let last = words(before).last()?;
        let length = if last.starts_with(b"addrspace(") { "ptr ".len() + last.len() } else { last.len() };
        let result = &before[before.len().checked_sub(length)?..];
        let parameters = split(line[name.end..].strip_prefix(b"(")?, b',').map(leading_type).collect();
        Some(Self { result, parameters })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_in_strings_and_comments_do_not_count() {
        let text = b"  %1 = call i8 @\"a $b\"(ptr @.str.1) #2 \"x@y\", !tbaa !3 ; preds = %4\n$c";
        let found: Vec<_> = names(text).map(|name| text[name].as_bstr()).collect();
        assert_eq!(found, ["%1", "@\"a $b\"", "@.str.1", "#2", "!tbaa", "!3", "$c"]);
        assert_eq!(bare(found[1]), b"a $b");
    }

    #[test]
    fn a_call_and_a_definition_give_one_signature() {
        let read = |line: &'static str| {
            Signature::read(line.as_bytes(), first_global(line.as_bytes()).unwrap()).unwrap()
        };
        let defined = read(
            "define internal noundef ptr addrspace(1) @f(<2 x i8> %0, ptr byval(%\"s<a, b>\") %1, \
             { i32, float } %2, ptr addrspace(3) noundef %3) #0 {",
        );
        let called = read(
            "  %5 = tail call ptr addrspace(1) @f(<2 x i8> <i8 1, i8 2>, ptr %1, { i32, float } poison, \
             ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @s, i32 4)) #1, !range !2",
        );
        assert_eq!(defined, called);
        assert_eq!(defined.result, b"ptr addrspace(1)");
        assert_eq!(defined.parameters, [&b"<2 x i8>"[..], b"ptr", b"{ i32, float }", b"ptr addrspace(3)"]);
        assert!(read("define void @f() {").parameters.is_empty());
    }
}
