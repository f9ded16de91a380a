//! The warnings that a preamble's headers give, which a compile with its PCH would not print again.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::preamble::Preamble;
use super::preamble_file::is_about_options;
use super::reason::Reason;
use crate::diagnostics::{Diagnostic, Kind, STACK_LINE, split, without_colour};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Warnings {
    /// Clang's messages, whose include stacks start in the preamble's file.
    text: BString,
    preamble_name: BString,
    count: usize,
    /// What follows the number and its noun in clang's count of warnings, if it printed one.
    count_ending: Option<BString>,
}

fn is_about_code(message: &Diagnostic) -> bool {
    !matches!(message.kind, Kind::Count | Kind::Other) && !is_about_options(&without_colour(message.head))
}

fn number_in(count: &Diagnostic) -> Option<usize> {
    without_colour(count.head).fields().next()?.to_str().ok()?.parse().ok()
}

impl Warnings {
    /// Reads what clang said of the preamble in the file `name`. Fails at a message that cannot be said again.
    pub fn of(stderr: &[u8], name: &[u8]) -> Result<Self, Reason> {
        let (messages, place) = (split(stderr), [name, b":"].concat());
        let mut warnings = Self { preamble_name: name.into(), ..Self::default() };
        for message in messages.iter().filter(|message| is_about_code(message)) {
            let (text, head) = (without_colour(message.text), without_colour(message.head));
            // The preamble's own lines are copies, so what is said of them would quote the wrong text.
            let quotes_copy = text.lines().any(|line| line.starts_with(&place));
            if message.kind != Kind::Warning || quotes_copy {
                let in_copy = head.strip_prefix(&place[..]).and_then(|rest| rest.split_once_str(": "));
                return Err(Reason::Diagnostic(in_copy.map_or(&head[..], |(_, said)| said).trim().into()));
            }
            warnings.text.extend(message.text);
            warnings.count += 1;
        }
        let count = messages.iter().find(|message| message.kind == Kind::Count);
        warnings.count_ending =
            count.and_then(|count| Some(count.head[count.head.find(" generated")?..].into()));
        Ok(warnings)
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Puts these warnings before a compile's own messages, with the source's include stacks.
    pub fn before(&self, own: &[u8], preamble: &Preamble) -> Option<Vec<u8>> {
        if self.count == 0 {
            return Some(own.to_vec());
        }
        let mut rest = split(own);
        let own_count =
            rest.pop_if(|last| last.kind == Kind::Count).map_or(Some(0), |count| number_in(&count))?;
        let about_options = rest.iter().take_while(|message| !is_about_code(message)).count();
        let mut all: Vec<u8> =
            rest.drain(..about_options).flat_map(|message| message.text).copied().collect();
        let of_preamble = [STACK_LINE, &self.preamble_name, b":"].concat();
        for line in self.text.lines_with_terminator() {
            match line.split_once_str(&of_preamble) {
                Some((colour, number)) => all.extend([colour, &preamble.stack_lines(number)?].concat()),
                None => all.extend(line),
            }
        }
        all.extend(rest.iter().flat_map(|message| message.text));
        if let Some(ending) = &self.count_ending {
            let count = self.count + own_count;
            all.extend(format!("{count} warning{}{ending}", if count == 1 { "" } else { "s" }).bytes());
        }
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OF_HEADER: &str = "In file included from ./..:1:\n./h.h:2:1: warning: old [-Wold]\n";

    #[test]
    fn warnings_come_first_with_the_sources_stack_and_are_counted() {
        let option = "clang++: warning: argument unused during compilation: '-x'\n";
        let said = format!("{option}{OF_HEADER}1 warning generated when compiling for host.\n");
        let warnings = Warnings::of(said.as_bytes(), b"./..").unwrap();
        let preamble = Preamble { stacks: vec![vec![("k.hip".into(), 7)].into()], ..Preamble::default() };
        let own = "k.hip:9:1: warning: new [-Wnew]\n";
        let said = format!("{option}{own}1 warning generated when compiling for host.\n");
        assert_eq!(
            warnings.before(said.as_bytes(), &preamble).unwrap().as_bstr(),
            format!(
                "{option}{}{own}2 warnings generated when compiling for host.\n",
                OF_HEADER.replace("./..:1", "k.hip:7")
            )
        );
    }

    #[test]
    fn an_error_or_a_message_about_a_copied_line_is_refused() {
        let about_copy = format!("{OF_HEADER}./..:3:9: note: previous definition is here\n");
        for said in [&*OF_HEADER.replace("warning", "error"), "./..:3:9: warning: redefined\n", &about_copy] {
            assert!(Warnings::of(said.as_bytes(), b"./..").is_err(), "{said}");
        }
    }
}
