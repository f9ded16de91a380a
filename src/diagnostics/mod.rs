//! Clang's messages: reads them, merges those of several sides, and replays stored ones.

mod merge;
mod replay;

use std::borrow::Cow;

use bstr::ByteSlice;

pub use merge::merge;
pub use replay::{BACK_END_GROUPS, BackEndMessages};

pub const STACK_LINE: &[u8] = b"In file included from ";
const RESET: &[u8] = b"\x1b[0m";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Error,
    Warning,
    Remark,
    /// "2 warnings generated when compiling for gfx906."
    Count,
    /// Text that is none of these, before the first that is.
    Other,
}

/// One message, with its include stack, source lines and notes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Diagnostic<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    /// The line that says what it is.
    pub head: &'a [u8],
}

pub fn without_colour(text: &[u8]) -> Cow<'_, [u8]> {
    let mut pieces = text.split(|&byte| byte == 0x1b);
    let mut plain = Cow::Borrowed(pieces.next().unwrap_or_default());
    for piece in pieces {
        let end = piece.iter().position(|&byte| byte == b'm').filter(|_| piece.starts_with(b"["));
        plain.to_mut().extend(&piece[end.map_or(0, |end| end + 1)..]);
    }
    plain
}

fn kind_of(plain: &[u8]) -> Option<Kind> {
    let is_count = plain.contains_str(" generated when ") || plain.ends_with(b" generated.\n");
    if is_count && plain.first().is_some_and(u8::is_ascii_digit) {
        return Some(Kind::Count);
    }
    let labels = [
        ("warning: ", Some(Kind::Warning)),
        ("error: ", Some(Kind::Error)),
        ("fatal error: ", Some(Kind::Error)),
        ("remark: ", Some(Kind::Remark)),
        ("note: ", None),
    ];
    let mut starts = [0].into_iter().chain(plain.find_iter(": ").map(|at| at + 2));
    let label =
        starts.find_map(|at| labels.iter().find(|(label, _)| plain[at..].starts_with(label.as_bytes())));
    label.filter(|_| !plain.starts_with(b" "))?.1
}

/// The pieces, joined, are `text`.
pub fn split(text: &[u8]) -> Vec<Diagnostic<'_>> {
    let (mut starts, mut stack_start, mut at) = (vec![(0, Kind::Other, &text[..0])], None, 0);
    for line in text.lines_with_terminator() {
        let plain = without_colour(line);
        if plain.starts_with(STACK_LINE) {
            stack_start.get_or_insert(at);
        } else if let (start, Some(kind)) = (stack_start.take().unwrap_or(at), kind_of(&plain)) {
            // Clang resets the colour after a line's end; that belongs to the line before.
            let reset = if start > 0 && text[start..].starts_with(RESET) { RESET.len() } else { 0 };
            starts.push((start + reset, kind, line));
        }
        at += line.len();
    }
    let ends = starts.iter().skip(1).map(|(start, ..)| *start).chain([text.len()]);
    let piece = |(&(start, kind, head), end)| Diagnostic { kind, text: &text[start..end], head };
    starts.iter().zip(ends).map(piece).filter(|piece| !piece.text.is_empty()).collect()
}

/// The messages as clang gives them for the same files in the folder `to`. None if they name the folder `from`
/// anywhere but in the place that a line starts with, where it might have been the source's own text.
pub fn with_moved_places(messages: &[u8], from: &[u8], to: &[u8]) -> Option<Vec<u8>> {
    let mut moved = Vec::new();
    for line in messages.lines_with_terminator() {
        let Some((before, after)) = line.split_once_str(from) else {
            moved.extend(line);
            continue;
        };
        let is_place = [&b""[..], STACK_LINE].contains(&&*without_colour(before)) && after.starts_with(b"/");
        if !is_place || after.contains_str(from) {
            return None;
        }
        moved.extend([before, to, after].concat());
    }
    Some(moved)
}

/// Whether the line is clang's warning that an option or an input went unused.
pub fn is_unused_option(line: &[u8]) -> bool {
    let plain = without_colour(line);
    let message = plain.split_once_str(": warning: ").map_or(&[][..], |(_, message)| message);
    message.starts_with(b"argument unused during compilation: ") || message.contains_str("' input unused")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_messages_split_without_losing_a_byte() {
        let sample = "In file included from k.hip:1:\n\x1b[1mw.h:2:9: \x1b[0m\x1b[0;1;35mwarning: \x1b[0mold\n  int a;\n  ^\n\
                      \x1b[0mw.h:1:1: note: here\nerror: other\n1 warning generated when compiling for host.\n";
        let tokens =
            ["\n", "\x1b", "\x1b[0m", "\nIn file included from ", ": error: ", "\n2 errors generated.\n"];
        crate::fuzz::fuzz(vec![sample.into()], &tokens.map(str::as_bytes), |text| {
            let pieces = split(text);
            assert_eq!(pieces.iter().flat_map(|piece| piece.text).copied().collect::<Vec<u8>>(), text);
            Ok(pieces.len().to_string())
        });
    }

    #[test]
    fn only_places_move_to_another_checkout() {
        let moved = |text: &str| with_moved_places(text.as_bytes(), b"/one", b"/two");
        let usual =
            "In file included from /one/k.hip:1:\n\x1b[1m/one/w.h:2:9: warning: old\n/usr/a.h:1:1: note: x\n";
        assert_eq!(moved(usual), Some(usual.replace("/one", "/two").into()));
        for other in
            ["/one/w.h:1:1: warning: see /one/docs", "    1 | // /one/w.h:1", "/ones/w.h:1:1: warning: x"]
        {
            assert_eq!(moved(other), None, "{other}");
        }
    }

    #[test]
    fn a_note_stays_with_its_message_whatever_it_quotes() {
        let text = b"a.h:1:1: warning: x: error: y\na.h:2:1: note: z: warning: w\na.h:3:1: remark: r\n";
        assert_eq!(split(text).iter().map(|one| one.kind).collect::<Vec<_>>(), [Kind::Warning, Kind::Remark]);
    }
}
