//! Finds an argument in the option table.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::LazyLock;

use clap_lex::OsStrExt as _;

use super::table::Shape::*;
use super::table::{Effect, Id, OPEN_ROWS, ROWS, Row, Tool, Trait, Values};

/// One way to write an option.
#[derive(Clone, Copy)]
pub struct Spelling {
    pub text: &'static str,
    pub name: &'static str,
    pub id: Id,
    pub row: &'static Row,
}

/// Every spelling, sorted by its text.
static SPELLINGS: LazyLock<Vec<Spelling>> = LazyLock::new(|| {
    let ids: &HashMap<&str, Id> = &ROWS.iter().flat_map(|row| row.ids).map(|&id| (id.name(), id)).collect();
    let of_row = |row: &'static Row| {
        row.ids.iter().map(|id| id.name()).chain(row.names.split_ascii_whitespace()).map(move |entry| {
            let (text, name) = entry.split_once('>').unwrap_or((entry, entry));
            Spelling { text, name, id: ids.get(name).copied().unwrap_or(Id::Other), row }
        })
    };
    let mut all: Vec<Spelling> = ROWS.iter().flat_map(of_row).collect();
    all.sort_unstable_by_key(|spelling| spelling.text);
    all
});

/// Finds the longest spelling that fits `argument`, as in clang.
pub fn find(arg: &OsStr) -> Option<Spelling> {
    let end = SPELLINGS.partition_point(|spelling| OsStr::new(spelling.text) <= arg);
    let family = arg.as_encoded_bytes().get(..2)?;
    let nearby = SPELLINGS[..end].iter().rev().take_while(|near| near.text.as_bytes().starts_with(family));
    nearby.copied().find(|spelling| match spelling.row.shape {
        Flag | Next | Several(_) => arg == spelling.text,
        Joined | JoinedOrNext | JoinedAndNext => arg.starts_with(spelling.text),
    })
}

impl Trait {
    pub fn matches(self, arg: impl AsRef<OsStr>) -> bool {
        matches(self.patterns(), arg.as_ref())
    }
}

impl Tool {
    /// The effect of one of this tool's arguments that has no row of its own.
    pub fn effect_of(self, arg: &OsStr) -> Effect {
        let is_word = is_word(value_of(arg)) && !Trait::NamesFile.matches(arg);
        let fitting = OPEN_ROWS.iter().find(|(tools, values, _, patterns)| {
            let has_such_value = *values == Values::Any || names_no_file(arg) || is_word;
            tools.contains(&self) && matches(patterns, arg) && has_such_value
        });
        match fitting {
            None => Effect::Unknown,
            Some((_, _, Effect::Inner(tool), _)) => tool.effect_of(value_of(arg)),
            Some((_, Values::NoFile, ..)) if !names_no_file(arg) => Effect::Word,
            Some((_, _, effect, _)) => *effect,
        }
    }
}

/// Returns what follows an argument's `=`, or else all of it.
pub fn value_of(arg: &OsStr) -> &OsStr {
    arg.split_once("=").map_or(arg, |(_, value)| value)
}

fn is_word(value: &OsStr) -> bool {
    let bytes = value.as_encoded_bytes();
    bytes.first().is_some_and(u8::is_ascii_alphabetic)
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-+,".contains(byte))
}

fn names_no_file(arg: &OsStr) -> bool {
    match arg.split_once("=") {
        Some((_, value)) => is_number_or_boolean(value),
        None => arg.starts_with("-") && !arg.contains("/") && !arg.contains(".") || is_number_or_boolean(arg),
    }
}

fn is_number_or_boolean(value: &OsStr) -> bool {
    let text = value.to_string_lossy().to_ascii_lowercase();
    text.parse::<f64>().is_ok() || ["true", "false", "on", "off"].contains(&&*text)
}

/// Whether `argument` fits one of the patterns, and none of those that rule out.
fn matches(patterns: &str, arg: &OsStr) -> bool {
    let patterns = patterns.split_ascii_whitespace();
    patterns.clone().any(|pattern| !pattern.starts_with('!') && fits(pattern, arg))
        && !patterns.filter_map(|pattern| pattern.strip_prefix('!')).any(|ruled_out| fits(ruled_out, arg))
}

fn fits(pattern: &str, arg: &OsStr) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return arg == pattern };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut left) = arg.strip_prefix(start) else { return false };
    for part in middle.split('*').filter(|part| !part.is_empty()) {
        let Some((_, after)) = left.split_once(part) else { return false };
        left = after;
    }
    left.as_encoded_bytes().ends_with(end.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_listed_once_and_finds_itself() {
        for pair in SPELLINGS.windows(2) {
            assert_ne!(pair[0].text, pair[1].text);
        }
        for spelling in SPELLINGS.iter() {
            assert_eq!(find(spelling.text.as_ref()).unwrap().text, spelling.text);
        }
    }

    #[test]
    fn an_alias_acts_as_the_option_that_it_stands_for() {
        for alias in SPELLINGS.iter() {
            let original = find(alias.name.as_ref()).unwrap();
            assert_eq!(original.name, alias.name);
            assert_eq!((original.row.route, original.row.effect), (alias.row.route, alias.row.effect));
        }
    }

    #[test]
    fn other_tools_options_are_judged_by_the_first_row_that_fits() {
        for (tool, args, effect) in [
            (Tool::ClangDriver, "-fnew -mnew=2 --new=true", Effect::Text),
            (Tool::ClangDriver, "-fnew=a.txt -fnew-file=a --new -fnew.x", Effect::Unknown),
            (Tool::ClangDriver, "-fnew=all -mnew=one,two", Effect::Word),
            (Tool::FrontEnd, "-DPATH=/a -disable-O0-optnone -Wall -fnew -new=1", Effect::Text),
            (Tool::FrontEnd, "-load -fpass-plugin=p.so -plugin", Effect::Plugin),
            (Tool::Preprocessor, "-disable-O0-optnone -include load", Effect::Unknown),
            (Tool::Llvm, "-amdgpu-load-store-vectorizer=0 -switch 12", Effect::Text),
            (Tool::Llvm, "-stats -time-passes -list=a/b -info-output-file", Effect::Unknown),
            (Tool::Llvm, "-amdgpu-sched-strategy=max-ilp DPP", Effect::Word),
            (Tool::Lld, "-s --lto-O2 -plugin-opt=-switch=1", Effect::Text),
            (Tool::Lld, "--lto-emit-asm -plugin-opt=-stats -plugin-opt=jobs=2 a.o", Effect::Unknown),
            (Tool::Lld, "--load-pass-plugin -load-pass-plugin=p.so", Effect::Plugin),
            (Tool::Lld, "-plugin-opt=-load=p.so --plugin-opt=--load=p.so", Effect::Plugin),
        ] {
            for arg in args.split(' ') {
                assert_eq!(tool.effect_of(arg.as_ref()), effect, "{tool:?} {arg}");
            }
        }
    }

    #[test]
    fn a_star_stands_for_any_text() {
        fn slowly(pattern: &[u8], arg: &[u8]) -> bool {
            match pattern.split_first() {
                None => arg.is_empty(),
                Some((b'*', rest)) => (0..=arg.len()).any(|at| slowly(rest, &arg[at..])),
                Some((byte, rest)) => arg.first() == Some(byte) && slowly(rest, &arg[1..]),
            }
        }
        let mut rng = fastrand::Rng::with_seed(20);
        let mut random = |letters: &[char]| -> String {
            (0..rng.usize(..7)).map(|_| letters[rng.usize(..letters.len())]).collect()
        };
        for _ in 0..20_000 {
            let (pattern, arg) = (random(&['a', 'b', '*']), random(&['a', 'b']));
            let expected = slowly(pattern.as_bytes(), arg.as_bytes());
            assert_eq!(fits(&pattern, arg.as_ref()), expected, "{pattern} {arg}");
        }
    }

    #[test]
    fn the_longest_spelling_wins() {
        let cases = [("-include-pch", "-include-pch"), ("-includex.h", "-include"), ("-Wl,-z", "-Wl,")];
        let more = [("-Wall", "-W"), ("-undef", "-undef"), ("-umain", "-u"), ("-gz=zlib", "-gz=")];
        for (arg, name) in cases.into_iter().chain(more) {
            assert_eq!(find(arg.as_ref()).unwrap().name, name);
        }
        assert!(find("-cx".as_ref()).is_none());
    }
}
