//! What a back end said, kept so that a compile that skips it can say the same.
//!
//! The messages are never changed. IR holds no source positions, so the caller must see to it that the files
//! which they name are as they were.

use std::collections::BTreeSet;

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

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackEndMessages {
    text: BString,
    /// Clang leaves out an include stack that is the same as the last, which may be the front end's.
    front_ends_last_file: Option<BString>,
}

/// The option in brackets that a message ends with.
fn group(diagnostic: &Diagnostic) -> Option<BString> {
    without_colour(diagnostic.head).rsplit_once_str(" [-").map(|(_, group)| group.into())
}

/// A message with no group could be either end's.
fn is_from_front_end(diagnostic: &Diagnostic) -> bool {
    matches!(diagnostic.kind, Kind::Warning | Kind::Remark)
        && group(diagnostic).is_some()
        && !is_from_back_end(diagnostic)
}

fn is_from_back_end(diagnostic: &Diagnostic) -> bool {
    group(diagnostic).is_some_and(|group| {
        group.starts_with(b"Rpass") || BACK_END_GROUPS.iter().any(|known| group.contains_str(known))
    })
}

/// The file whose place a line of a message starts with.
fn file_of(line: &[u8]) -> Option<BString> {
    let plain = without_colour(line);
    let rest = plain.strip_prefix(STACK_LINE).unwrap_or(&plain);
    let is_before_number = |&colon: &usize| {
        let number = rest[colon + 1..].split_once_str(":").map(|(number, _)| number);
        number.is_some_and(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit))
    };
    let colon = rest.find_iter(":").find(is_before_number).filter(|_| !rest.starts_with(b" "))?;
    Some(rest[..colon].into())
}

fn last_file(messages: &[Diagnostic]) -> Option<BString> {
    messages.iter().flat_map(|one| one.text.lines()).filter_map(file_of).next_back()
}

/// The front end's messages among what a compile had said by some time after its front end ended. None if they
/// cannot be told from the back end's.
fn of_front_end(text: &[u8]) -> Option<Vec<Diagnostic<'_>>> {
    let mut messages = split(text);
    match messages.iter().position(|one| one.kind == Kind::Count || is_from_back_end(one)) {
        Some(end) => messages.truncate(end),
        None => {
            let plain = without_colour(text);
            let last = plain.lines_with_terminator().next_back();
            if last.is_some_and(|last| !last.ends_with(b"\n") || last.starts_with(STACK_LINE)) {
                return None;
            }
        }
    }
    messages.iter().all(is_from_front_end).then_some(messages)
}

impl BackEndMessages {
    /// Takes them from all that a compile said, of which `early` had come when its IR was read. None if they
    /// could not be said again.
    pub fn of(all: &[u8], early: &[u8]) -> Option<Self> {
        let mut messages = split(all);
        messages.pop_if(|last| last.kind == Kind::Count);
        let (early, late) = messages.split_at_checked(of_front_end(early)?.len())?;
        if !late.iter().all(|one| is_from_back_end(one) && file_of(one.head).is_some()) {
            return None;
        }
        let text = late.iter().flat_map(|one| one.text).copied().collect();
        Some(Self { text, front_ends_last_file: last_file(early) })
    }

    /// The files that the messages name, as they spell them.
    pub fn files(&self) -> BTreeSet<BString> {
        self.text.lines().filter_map(file_of).collect()
    }

    /// All that the compile would say now, given what its front end has said. `side` is clang's name for
    /// what it compiles for, if it uses one.
    pub fn after(&self, front_end: &[u8], side: Option<&str>) -> Option<Vec<u8>> {
        let early = of_front_end(front_end)?;
        if !self.text.is_empty() && last_file(&early) != self.front_ends_last_file {
            return None;
        }
        let mut said: Vec<u8> =
            early.iter().flat_map(|one| one.text).chain(self.text.iter()).copied().collect();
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
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATE: &str = "In file included from k.hip:1:\n\x1b[1mw.h:2:6: \x1b[0mwarning: not unrolled \
                        [-Wpass-failed=transform-warning]\n    2 | void f() {\x1b[0m\n      |      ^\n";

    #[test]
    fn a_message_is_said_again_after_the_front_ends_and_counted_with_them() {
        let said = format!("{LATE}1 warning generated when compiling for gfx906.\n");
        let kept = BackEndMessages::of(said.as_bytes(), b"").unwrap();
        assert_eq!(kept.files(), ["k.hip", "w.h"].map(BString::from).into());
        let again = |early: &str| kept.after(early.as_bytes(), Some("gfx906")).map(BString::from);
        for early in ["", LATE, &said] {
            assert_eq!(again(early), Some(said.clone().into()));
        }
        let early = "warning: early [-Wx]\n";
        let both = format!("{early}{LATE}2 warnings generated when compiling for gfx906.\n");
        assert_eq!(again(early), Some(both.into()));
        for early in ["w.h:1:1: warning: x [-Wx]\n", "warning: cut [-Wx]", "warning: of no group\n"] {
            assert_eq!(again(early), None, "{early}");
        }
    }

    #[test]
    fn a_message_that_could_be_either_ends_is_not_kept() {
        let message = b"w.h:1:1: warning: of no group\n";
        for early in [&b""[..], message] {
            assert_eq!(BackEndMessages::of(message, early), None);
        }
    }

    #[test]
    fn fuzzed_messages_are_kept_or_refused_without_a_panic() {
        let tokens = ["\n", ":", "0", " [-", "\x1b[0m", "w.h:1:"].map(str::as_bytes);
        crate::fuzz::fuzz(vec![LATE.into()], &tokens, |text| {
            Ok(BackEndMessages::of(text, &text[..text.len() / 2])
                .and_then(|kept| kept.after(b"", None))
                .is_some()
                .to_string())
        });
    }
}
