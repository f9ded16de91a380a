//! What one file's text shows that no depfile does: the names it looks up, found or not, and
//! whatever makes its result depend on more than its headers.
//!
//! Only plain forms are followed. Any other is a reason to compile.

use bstr::ByteSlice;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::diagnostics::BACK_END_GROUPS;
use crate::formats::text::directives::{HeaderName, Line, Source, identifier, is_identifier_byte};
use crate::job::Bypass;
use crate::toolchain::Cc1;

/// Macros that clang may define, and whose names are not reserved.
const REPLACED_ANYWAY: &str = "linux unix i386";

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookups {
    /// In every branch, taken or not.
    pub names: Vec<HeaderName>,
    /// Those that a macro tests for, which is done beside the file that uses it.
    pub names_in_macros: Vec<Vec<u8>>,
    /// The macros without parameters that it defines, in order.
    macros: Vec<Box<[u8]>>,
    /// It has an `#include` of a macro.
    pub has_computed_include: bool,
    pub has_asm: bool,
    /// It names `__DATE__` or its kin, which may never be expanded.
    pub names_time_macro: bool,
    pub steers_back_end: bool,
    pub is_system_header: bool,
    #[serde(skip)]
    pub bypass: Option<Bypass>,
}

fn is_among(word: &[u8], words: &str) -> bool {
    words.split(' ').any(|known| known.as_bytes() == word)
}

impl Lookups {
    pub fn of(text: &[u8]) -> Self {
        let source = Source::new(text);
        let mentions =
            |words: &[&str]| words.iter().any(|word| memmem::find(source.text(), word.as_bytes()).is_some());
        let mut found = Self {
            has_asm: mentions(&["asm"]),
            steers_back_end: mentions(&["diagnostic", "-W"]) && mentions(&BACK_END_GROUPS)
                || mentions(&BACK_END_GROUPS[..3]),
            is_system_header: mentions(&["system_header"]),
            names_time_macro: mentions(&["__TIME__", "__DATE__", "__TIMESTAMP__"]),
            ..Self::default()
        };
        for line in source.lines() {
            match line.directive.unwrap_or_default() {
                b"include" | b"include_next" | b"import" => match HeaderName::at_start_of(line.rest) {
                    Some(name) => found.names.push(name),
                    None => found.has_computed_include = true,
                },
                b"embed" => found.bypass = Some(Bypass::EmbeddedFile),
                b"pragma" if line.rest.contains_str("dependency") => {
                    found.bypass = Some(Bypass::HiddenInput("#pragma GCC dependency".into()))
                }
                b"if" | b"elif" | b"define" => found.add_tests(&line),
                _ => {}
            }
        }
        found.macros.sort_unstable();
        found
    }

    /// Whether one of its macros would change `name`, were that between angle brackets in a macro.
    pub fn may_rewrite(&self, name: &[u8]) -> bool {
        words(name).any(|word| self.macros.binary_search_by(|known| (**known).cmp(word)).is_ok())
    }

    /// The front end's `-D` options, as the lines of a file.
    pub fn of_options(cc1: &Cc1) -> Self {
        let definitions = cc1.values("-D").map(|word| &**word).chain(cc1.joined("-D"));
        let line = |word: &std::ffi::OsStr| {
            [b"#define ", &word.as_encoded_bytes().replacen("=", " ", 1)[..], b"\n"].concat()
        };
        Self::of(&definitions.flat_map(line).collect::<Vec<u8>>())
    }

    /// `__has_include`, and the macros that libraries wrap it in, such as `FMT_HAS_INCLUDE`.
    fn add_tests(&mut self, line: &Line) {
        let is_define = line.directive == Some(b"define");
        let (name, body) = if is_define { identifier(line.rest) } else { (&[][..], line.rest) };
        let parameters =
            body.strip_prefix(b"(").filter(|_| is_define).and_then(|rest| rest.split_once_str(")"));
        self.macros.extend((is_define && parameters.is_none()).then(|| name.into()));
        let is_replaced = |word: &[u8]| {
            is_among(word, REPLACED_ANYWAY)
                || word.starts_with(b"__")
                || parameters.is_some_and(|(list, _)| words(list).any(|parameter| parameter == word))
        };
        let mut rest = body;
        let mut last_word = &[][..];
        while let Some(at) = rest.iter().position(|&byte| is_identifier_byte(byte)) {
            let word;
            (word, rest) = identifier(&rest[at..]);
            let is_only_named = is_among(std::mem::replace(&mut last_word, word), "defined struct class");
            let is_piece_of = |whole: &str, least: usize| {
                word.len() >= least && whole.len() > word.len() && whole.as_bytes().starts_with(word)
            };
            match word {
                _ if is_only_named => {}
                b"__has_embed" => self.bypass = Some(Bypass::EmbeddedFile),
                _ if is_test(word) => {
                    let argument = rest.trim_ascii_start().strip_prefix(b"(").unwrap_or_default();
                    match HeaderName::at_start_of(argument) {
                        Some(header) if !is_define => self.names.push(header),
                        // Between angle brackets, a macro's words are expanded.
                        Some(header) if header.is_quoted || !words(&header.name).any(is_replaced) => {
                            self.names_in_macros.push(header.name)
                        }
                        None if is_test(name) && only_passes_on(body, argument) => {}
                        _ => self.bypass = Some(Bypass::ComputedLookup),
                    }
                }
                // Pieces to be pasted together.
                _ if is_piece_of("__has_include", 5) => self.bypass = Some(Bypass::ComputedLookup),
                _ => {}
            }
        }
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| !is_identifier_byte(byte)).filter(|word| !word.is_empty())
}

fn is_test(word: &[u8]) -> bool {
    let word = word.trim_end_with(|letter| letter == '_');
    let ends_with =
        |end: &[u8]| word.len() >= end.len() && word[word.len() - end.len()..].eq_ignore_ascii_case(end);
    ends_with(b"has_include") || ends_with(b"has_include_next")
}

/// Whether a macro with the parameters that `body` starts with gives its one parameter as `argument`.
fn only_passes_on(body: &[u8], argument: &[u8]) -> bool {
    let inside = |text: &[u8]| Some(text.split_once_str(")")?.0.trim_ascii().replace("__VA_ARGS__", "..."));
    body.strip_prefix(b"(").and_then(inside).is_some_and(|parameter| inside(argument) == Some(parameter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_literal_name_is_found() {
        let text = "#define MY_HAS_INCLUDE(x) __has_include(x)\n#if defined(__has_include) && MY_HAS_INCLUDE(<A.h>)\n\
                    #include \"b.h\"\n#elif __has_include_next ( \"c/d.h\" )\n#include NAME\n#endif // __TIME__\n\
                    #define HAVE __has_include(\"e.h\")\n#define __has_include(x) 0\n";
        let found = Lookups::of(text.as_bytes());
        let names: Vec<_> =
            found.names.iter().map(|name| (name.name.to_str().unwrap(), name.is_quoted)).collect();
        assert_eq!(names, [("A.h", false), ("b.h", true), ("c/d.h", true)]);
        assert_eq!(
            (found.names_in_macros, found.has_computed_include, found.bypass),
            (vec![b"e.h".to_vec()], true, None)
        );
    }

    #[test]
    fn the_forms_of_the_standard_library_are_followed() {
        let found = Lookups::of(
            b"#define HAS_TBB __has_include(<tbb/tbb.h>)\n#define TRAIT(x) struct __has_##x {};\n",
        );
        assert_eq!((found.names_in_macros, found.bypass), (vec![b"tbb/tbb.h".to_vec()], None));
    }

    #[test]
    fn what_cannot_be_followed_is_named() {
        let computed = [
            "#if __has_include(NAME)",
            "#define FOUND(x) __has_include(<x>)",
            "#define FOUND(x) __has_include(x)",
            "#define MY_HAS_INCLUDE(x) __has_include(#x)",
            "#define MY_HAS_INCLUDE(x) __has_include(<x.h>)",
            "#define FOUND __has_include(<linux/x.h>)",
            "#define ASK __has_include",
            "#if APPLY(__has_include, \"x.h\")",
            "#if CAT(__has_, include)(\"x.h\")",
            "#define ASK _ ## _has_include",
        ];
        let others = [("char d[] = {\n# embed \"f\"\n};", Bypass::EmbeddedFile)];
        for (text, reason) in computed.map(|text| (text, Bypass::ComputedLookup)).into_iter().chain(others) {
            assert_eq!(Lookups::of(text.as_bytes()).bypass, Some(reason), "{text}");
        }
    }
}
