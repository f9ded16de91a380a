//! A rough outline of C++ text: its declarations in namespaces and classes, found by brackets alone.
//!
//! It is no parser. Its users ask only questions where a wrong answer costs time.

use super::directives::{identifier, is_identifier_byte};

pub type Token<'a> = &'a [u8];

/// Words that a bracket follows, and that name no function.
const NOT_FUNCTIONS: &str = "__attribute__ __attribute __declspec alignas alignof __alignof__ decltype __decltype \
    typeof __typeof__ __typeof noexcept throw requires explicit sizeof static_assert _Static_assert asm __asm __asm__ \
    _Pragma if for while switch return catch constexpr void bool char short int long float double signed unsigned";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope<'a> {
    /// With no name for `extern "C"`, and for an unnamed namespace.
    Namespace(Option<Token<'a>>),
    Class {
        name: Token<'a>,
        is_template: bool,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct Declaration<'a, 'b> {
    pub scopes: &'b [Scope<'a>],
    /// Up to its `;` or its first `{`.
    pub head: &'b [Token<'a>],
    /// Of a function or an initializer. A class's members come as declarations of their own.
    pub body: &'b [Token<'a>],
}

pub fn is_name(token: Token) -> bool {
    token.first().is_some_and(|&byte| is_identifier_byte(byte) && !byte.is_ascii_digit())
}

pub fn is_among(token: Token, words: &str) -> bool {
    words.as_bytes().split(|&byte| byte == b' ').any(|word| word == token)
}

/// Whether a bracket after this word is a call or a function's parameters.
pub fn may_name_function(token: Token) -> bool {
    is_name(token) && !is_among(token, NOT_FUNCTIONS)
}

/// Words, literals and single marks. The line has no comments.
pub fn tokens(mut line: &[u8]) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        line = line.trim_ascii_start();
        let length = match *line {
            [] => return None,
            [quote @ (b'"' | b'\''), ..] => {
                let mut is_escaped = false;
                let closes = |&byte: &u8| {
                    !std::mem::replace(&mut is_escaped, false)
                        && (is_escaped = byte == b'\\', byte == quote).1
                };
                line[1..].iter().position(closes).map_or(line.len(), |at| at + 2)
            }
            [b'0'..=b'9', ..] => {
                line.iter().take_while(|&&byte| is_identifier_byte(byte) || b".'".contains(&byte)).count()
            }
            [b':', b':', ..] | [b'-', b'>', ..] | [b'#', b'#', ..] => 2,
            _ => identifier(line).0.len().max(1),
        };
        line.split_off(..length)
    })
}

impl<'a> Declaration<'a, '_> {
    /// The head's tokens outside all brackets, with the brackets, up to an initializer.
    pub fn outer(&self) -> Vec<Token<'a>> {
        let (mut outer, mut round, mut angle) = (Vec::new(), 0usize, 0usize);
        for &token in self.head {
            let was_outside = round + angle == 0;
            match token {
                b"(" | b"[" => round += 1,
                b")" | b"]" => round = round.saturating_sub(1),
                b"<" if round == 0 => angle += 1,
                b">" if round == 0 => angle = angle.saturating_sub(1),
                _ => {}
            }
            outer.extend((was_outside || round + angle == 0).then_some(token));
            if was_outside && (token == b"=" || token == b"operator") {
                break;
            }
        }
        outer
    }

    /// An explicit specialization is none.
    pub fn is_template(&self) -> bool {
        self.head.windows(3).any(|three| three[..2] == [&b"template"[..], b"<"] && three[2] != b">")
    }

    /// The name of the function that it declares, or `operator`.
    pub fn function(&self) -> Option<Token<'a>> {
        let outer = self.outer();
        (0..outer.len()).find_map(|at| match outer[at..] {
            [name @ b"operator", ..] => Some(name),
            [name, b"(", ..] | [name, b"<", b">", b"(", ..] if may_name_function(name) => Some(name),
            _ => None,
        })
    }

    /// The name of the class or enumeration that it is the head of, if it is one's.
    pub fn class(&self) -> Option<Token<'a>> {
        let outer = self.outer();
        let key = outer.iter().position(|token| is_among(token, "class struct union enum"))?;
        let words = outer[key..].iter().take_while(|&&token| token != b":");
        let name = words.filter(|token| may_name_function(token) && **token != b"final").last();
        name.copied().filter(|_| self.function().is_none() && outer.last() != Some(&&b"="[..]))
    }
}

/// Shows `visit` each declaration. Returns whether the braces matched.
pub fn outline<'a>(
    tokens: impl Iterator<Item = Token<'a>>,
    mut visit: impl FnMut(&Declaration<'a, '_>),
) -> bool {
    let (mut tokens, mut scopes, mut head, mut body) =
        (tokens.peekable(), Vec::new(), Vec::new(), Vec::new());
    let mut round = 0usize;
    while let Some(token) = tokens.next() {
        match token {
            b"{" if round == 0 => {
                let declaration = Declaration { scopes: &scopes, head: &head, body: &[] };
                let scope = match declaration.outer()[..] {
                    _ if !body.is_empty() => None,
                    [b"namespace", .., b"::", name]
                    | [b"namespace", name, ..]
                    | [b"inline", b"namespace", name, ..]
                        if may_name_function(name) =>
                    {
                        Some(Scope::Namespace(Some(name)))
                    }
                    [b"namespace", ..] | [b"inline", b"namespace", ..] | [b"extern", [b'"', ..]] => {
                        Some(Scope::Namespace(None))
                    }
                    _ => declaration
                        .class()
                        .map(|name| Scope::Class { name, is_template: declaration.is_template() }),
                };
                if let Some(scope) = scope {
                    visit(&declaration);
                    scopes.push(scope);
                    head.clear();
                    continue;
                }
                let mut depth = 1;
                while depth > 0 {
                    let Some(token) = tokens.next() else { return false };
                    depth += i32::from(token == b"{") - i32::from(token == b"}");
                    body.push(token);
                }
                // A constructor's initializers come before its body.
                if tokens.peek().is_some_and(|next| *next == b"," || *next == b"{") {
                    continue;
                }
            }
            b"}" if round == 0 && scopes.pop().is_none() => return false,
            b";" | b"}" if round == 0 => {}
            _ => {
                round = (round + usize::from(token == b"(")).saturating_sub(usize::from(token == b")"));
                head.push(token);
                continue;
            }
        }
        if !head.is_empty() {
            visit(&Declaration { scopes: &scopes, head: &head, body: &body });
        }
        head.clear();
        body.clear();
    }
    // A macro may stand for a whole declaration, its semicolon too.
    visit(&Declaration { scopes: &scopes, head: &head, body: &body });
    scopes.is_empty() && round == 0
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;

    use super::*;

    const SAMPLE: &str = r#"namespace n { extern "C" { int plain(char c = '}'); }
        template <class T, int N = (1 > 2)> struct __attribute__((packed)) Box<T*> final : Base<T> {
          Box() : a{1}, b{2} { call("\"{"); }
          bool operator<(Box) const;
        };
        template <> __attribute__((device)) decltype(x) special<int>(int) { return 1'000; }
        struct Box table[] = { {1}, {2} }; }"#;

    #[test]
    fn functions_and_classes_are_named_with_their_depth() {
        let mut found = Vec::new();
        assert!(outline(tokens(SAMPLE.as_bytes()), |one| {
            let name = one.function().or(one.class());
            found.extend(name.map(|name| {
                format!("{} {} {}", name.as_bstr(), one.scopes.len(), one.body.contains(&&b"call"[..]))
            }));
        }));
        assert_eq!(
            found,
            ["plain 2 false", "Box 1 false", "Box 2 true", "operator 2 false", "special 1 false"]
        );
    }

    #[test]
    fn fuzzed_text_is_outlined_without_a_panic() {
        let marks = ["{", "}", "(", ")", "<", ">", "\"", "'", "\\", ";", " struct ", " namespace "]
            .map(str::as_bytes);
        crate::fuzz::fuzz(vec![SAMPLE.into()], &marks, |text| {
            Ok(outline(tokens(text), |one| _ = (one.function(), one.class())).to_string())
        });
    }
}
