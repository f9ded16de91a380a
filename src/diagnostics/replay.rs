//! What a back end said, kept so that it can be said again after the sources were edited.
//!
//! IR holds no source positions, so equal IR may come from lines that have moved. Each line that a
//! message names is found again by its text.

use std::ops::Range;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::{Diagnostic, Kind, STACK_LINE, split, without_colour};

/// The warnings that a back end can give, by the names of their groups.
pub const BACK_END_GROUPS: [&str; 9] = [
    "pass-failed",
    "frame-larger-than",
    "attribute-warning",
    "inline-asm",
    "backend-plugin",
    "source-mgr",
    "misexpect",
    "profile-instr",
    "-Weverything",
];

/// A line of a source: which of the lines with this text it is, and how many of those there are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Anchor {
    file: BString,
    number: usize,
    text: BString,
    ordinal: usize,
    alike: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackEndMessages {
    text: BString,
    anchors: Vec<Anchor>,
    /// Clang leaves out an include stack that is the same as the last, which may be the front end's.
    front_ends_last_file: Option<BString>,
}

fn is_from_back_end(diagnostic: &Diagnostic) -> bool {
    let head = without_colour(diagnostic.head);
    let tag = head.rsplit_once_str(" [-").map_or(&[][..], |(_, tag)| tag);
    tag.starts_with(b"Rpass") || BACK_END_GROUPS.iter().any(|group| tag.contains_str(group))
}

/// The file that a line of a message starts with, the line's number there, and where that stands.
fn place(line: &[u8]) -> Option<(BString, usize, Range<usize>)> {
    let plain = without_colour(line);
    let rest = plain.strip_prefix(STACK_LINE).unwrap_or(&plain);
    rest.find_iter(":").filter(|_| !rest.starts_with(b" ")).find_map(|colon| {
        let digits = rest[colon + 1..].split_once_str(":")?.0;
        let number = digits.to_str().ok()?.parse().ok()?;
        let start = line.find(&rest[..=colon + digits.len()])? + colon + 1;
        Some((rest[..colon].into(), number, start..start + digits.len()))
    })
}

/// The number in the margin of a quoted source line, and where it stands with its blanks.
fn margin(line: &[u8]) -> Option<(usize, Range<usize>)> {
    let end = line.find(" | ")?;
    let start = line[..end].rfind_not_byteset("0123456789 ").map_or(0, |at| at + 1);
    without_colour(&line[..start]).is_empty().then_some(())?;
    Some((line[start..end].trim().to_str().ok()?.parse().ok()?, start..end))
}

fn last_file(messages: &[Diagnostic]) -> Option<BString> {
    messages.iter().flat_map(|one| one.text.lines()).filter_map(place).next_back().map(|(file, ..)| file)
}

fn numbers_of(text: &[u8], source: &[u8]) -> Vec<usize> {
    source.lines().zip(1..).filter(|(line, _)| *line == text).map(|(_, number)| number).collect()
}

/// The messages of a front end, if `text` holds those alone and whole.
fn of_front_end(text: &[u8]) -> Option<Vec<Diagnostic<'_>>> {
    let plain = without_colour(text);
    let is_whole = plain
        .lines_with_terminator()
        .next_back()
        .is_none_or(|last| last.ends_with(b"\n") && !last.starts_with(STACK_LINE));
    let is_own =
        |one: &Diagnostic| matches!(one.kind, Kind::Warning | Kind::Remark) && !is_from_back_end(one);
    Some(split(text)).filter(|messages| is_whole && messages.iter().all(is_own))
}

impl BackEndMessages {
    /// From all that a compile said, whose first `front_end` bytes came before its back end had got far.
    /// None if they could not be said again.
    pub fn of(said: &[u8], front_end: usize, read: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<Self> {
        let mut messages = split(said);
        messages.pop_if(|last| last.kind == Kind::Count);
        let (early, late) =
            messages.split_at(messages.iter().position(is_from_back_end).unwrap_or(messages.len()));
        if early.iter().map(|one| one.text.len()).sum::<usize>() > front_end
            || !late.iter().all(is_from_back_end)
        {
            return None;
        }
        let text: BString = late.iter().flat_map(|one| one.text).copied().collect();
        late.iter().try_for_each(|one| place(one.head).map(drop))?;
        let mut places: Vec<(BString, usize)> =
            text.lines().filter_map(place).map(|(file, number, _)| (file, number)).collect();
        places.sort();
        places.dedup();
        let mut anchors = Vec::new();
        for places in places.chunk_by(|one, other| one.0 == other.0) {
            let source = read(&places[0].0).filter(|source| !source.contains_str("#line"))?;
            for (file, number) in places.iter().cloned() {
                let text = source.lines().nth(number.checked_sub(1)?)?;
                let alike = numbers_of(text, &source);
                let ordinal = alike.binary_search(&number).ok()?;
                anchors.push(Anchor { file, number, text: text.into(), ordinal, alike: alike.len() });
            }
        }
        Some(Self { text, anchors, front_ends_last_file: last_file(early) })
    }

    /// All that the compile would say now, given what its front end has said. `side` is clang's name for
    /// what it compiles for, if it uses one.
    pub fn after(
        &self,
        front_end: &[u8],
        side: Option<&str>,
        read: impl Fn(&[u8]) -> Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let early = of_front_end(front_end)?;
        if !self.text.is_empty() && last_file(&early) != self.front_ends_last_file {
            return None;
        }
        let mut said = [front_end, &self.moved(read)?].concat();
        // The driver's own warnings are not counted.
        let is_counted = |one: &&Diagnostic| {
            let head = without_colour(one.head);
            let is_drivers = head
                .split_once_str(": warning: ")
                .is_some_and(|(who, _)| !who.contains(&b':') && who.contains_str("clang"));
            one.kind == Kind::Warning && !is_drivers
        };
        let count = split(&said).iter().filter(is_counted).count();
        if count > 0 {
            let (plural, side) =
                (if count == 1 { "" } else { "s" }, side.map(|side| format!(" when compiling for {side}")));
            said.extend(format!("{count} warning{plural} generated{}.\n", side.unwrap_or_default()).bytes());
        }
        Some(said)
    }

    fn moved(&self, read: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        let mut numbers = Vec::new();
        for anchors in self.anchors.chunk_by(|one, other| one.file == other.file) {
            let source = read(&anchors[0].file).filter(|source| !source.contains_str("#line"))?;
            for anchor in anchors {
                let alike =
                    Some(numbers_of(&anchor.text, &source)).filter(|alike| alike.len() == anchor.alike)?;
                numbers.push(*alike.get(anchor.ordinal)?);
            }
        }
        let (mut out, mut last) = (Vec::new(), (0, 0));
        for line in self.text.lines_with_terminator() {
            let mut line = line.to_vec();
            if let Some((file, number, at)) = place(&line) {
                last = (
                    number,
                    numbers[self.anchors.iter().position(|one| one.file == file && one.number == number)?],
                );
                line.splice(at, last.1.to_string().bytes());
            } else if let Some((number, at)) = margin(&line) {
                // Other quoted lines may have changed, and a fifth digit widens the margin.
                (number == last.0 && (last.0 == last.1 || last.0.max(last.1) < 10_000)).then_some(())?;
                line.splice(at.clone(), format!("{:1$}", last.1, at.len()).bytes());
            }
            out.extend(line);
        }
        Some(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn late(line: usize) -> String {
        format!(
            "In file included from k.hip:1:\n\x1b[1mw.h:{line}:6: \x1b[0mwarning: not unrolled [-Wpass-failed=transform-warning]\n\
             {line:5} | void f() {{\x1b[0m\n      |      ^\n"
        )
    }

    fn files(header: String) -> impl Fn(&[u8]) -> Option<Vec<u8>> {
        move |name| Some(if name == b"w.h" { header.clone().into() } else { b"#include \"w.h\"".to_vec() })
    }

    #[test]
    fn a_message_follows_its_line_and_is_counted() {
        let said = late(2) + "1 warning generated when compiling for gfx906.\n";
        let kept = BackEndMessages::of(said.as_bytes(), 0, files("\nvoid f() {".into())).unwrap();
        let again = |early: &str, header: String| {
            kept.after(early.as_bytes(), Some("gfx906"), files(header))
                .map(|text| String::from_utf8(text).unwrap())
        };
        assert_eq!(again("", "\nvoid f() {".into()), Some(said));
        let early = "warning: early\n";
        let moved = format!("{early}{}2 warnings generated when compiling for gfx906.\n", late(12));
        assert_eq!(again(early, "\n".repeat(11) + "void f() {"), Some(moved));
        for (early, header) in [
            ("", "void g() {"),
            ("", "void f() {\nvoid f() {"),
            ("w.h:1:1: warning: x\n", "\nvoid f() {"),
            ("warning: cut", "\nvoid f() {"),
        ] {
            assert_eq!(again(early, header.into()), None, "{early} {header}");
        }
    }

    #[test]
    fn an_unknown_late_message_is_not_kept() {
        assert_eq!(BackEndMessages::of(b"warning: from a plugin\n", 0, files(String::new())), None);
    }

    #[test]
    fn fuzzed_messages_are_kept_or_refused_without_a_panic() {
        let tokens = ["\n", ":", "0", "99999999999999999999", " | ", "\x1b[0m", "w.h:1:"].map(str::as_bytes);
        crate::fuzz::fuzz(vec![late(2).into()], &tokens, |text| {
            let kept = BackEndMessages::of(text, 9, files("\nvoid f() {".into()));
            Ok(format!(
                "{}",
                kept.and_then(|kept| kept.after(b"", None, files("void f() {".into()))).is_some()
            ))
        });
    }
}
