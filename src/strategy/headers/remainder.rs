//! What the rest of a unit, after its prefix, means for that prefix's precompiled header.
//!
//! Clang instantiates templates at the end of a unit. Doing those that the prefix uses ahead of time halves
//! a small file's compile, but is right only if the rest adds nothing that they would have found.

use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;

use super::names::{Names, Role};
use crate::formats::text::directives::{Source, identifier};
use crate::formats::text::outline::{Declaration, Scope, Token, is_among, is_name, outline, tokens};

/// Each macro's name, with the tokens of all its definitions.
pub type Macros<'a> = HashMap<&'a [u8], Vec<Token<'a>>>;

pub fn add_macro<'a>(macros: &mut Macros<'a>, definition: &'a [u8]) {
    let (name, rest) = identifier(definition);
    macros.entry(name).or_default().extend(tokens(rest));
}

/// Those that may stand for a declaration, or that hold a word that `counts`.
pub fn opaque<'a>(macros: &Macros<'a>, counts: impl Fn(Token) -> bool) -> HashSet<&'a [u8]> {
    let mut users: HashMap<Token, Vec<&[u8]>> = HashMap::new();
    let mut pending = Vec::new();
    for (&name, body) in macros {
        body.iter()
            .filter(|word| macros.contains_key(*word))
            .for_each(|word| users.entry(word).or_default().push(name));
        let declares =
            |word: &Token| is_among(word, "; { } ## operator using template class struct union enum");
        pending
            .extend(body.iter().any(|word| declares(word) || is_name(word) && counts(word)).then_some(name));
    }
    let mut found = HashSet::new();
    while let Some(name) = pending.pop() {
        found.insert(name);
        pending.extend(users.remove(name).into_iter().flatten());
    }
    found
}

pub struct Remainder {
    /// A function of the prefix that it names, and that may hold an error.
    pub suspect: Option<String>,
    /// Whether it may add an overload or a specialization to the prefix's templates, or complete a type.
    pub may_extend_templates: bool,
    /// One of its files has a `diagnostic pop` with no push before it.
    pub pops_diagnostics: bool,
}

fn pops_diagnostics(source: &Source) -> bool {
    let pragmas = source
        .lines()
        .filter(|line| line.directive != Some(b"define"))
        .filter_map(|line| line.rest.split_once_str("diagnostic "));
    let step = |depth: usize, (_, rest): (_, &[u8])| match identifier(rest.trim_ascii_start()).0 {
        b"push" => Some(depth + 1),
        b"pop" => depth.checked_sub(1),
        _ => Some(depth),
    };
    pragmas.into_iter().try_fold(0, step).is_none()
}

impl Remainder {
    /// `options` are the line's macros, as `-D` takes them.
    pub fn of(sources: &[Source], options: &[&[u8]], names: &Names) -> Self {
        let mut macros = Macros::new();
        options.iter().for_each(|definition| add_macro(&mut macros, definition));
        let definitions =
            sources.iter().flat_map(Source::lines).filter(|line| line.directive == Some(b"define"));
        definitions.for_each(|line| add_macro(&mut macros, line.rest));
        let is_called = |word: Token| names.has(Role::Called, word) && !names.has(Role::Class, word);
        let opaque = opaque(&macros, |word| is_called(word) || names.has(Role::OpaqueMacro, word));
        let is_macro = |word: Token| macros.contains_key(word) || names.has(Role::Macro, word);
        let words = || sources.iter().flat_map(Source::lines).flat_map(|line| tokens(line.rest));
        let has_inline_namespace = words()
            .zip(words().skip(1))
            .any(|(first, second)| second == b"namespace" && (first == b"inline" || is_macro(first)));
        let extends = |declaration: &Declaration| {
            // No type of the prefix leads a call into a namespace that it has never heard of.
            if let [Scope::Namespace(Some(name)), ..] = declaration.scopes
                && !(has_inline_namespace || names.has(Role::Mentioned, name) || is_macro(name))
            {
                return false;
            }
            let (outer, head) = (declaration.outer(), declaration.head);
            let is_member = declaration.scopes.iter().any(|scope| matches!(scope, Scope::Class { .. }));
            // A macro's argument may become the name that is declared.
            let mut after_macros = head
                .iter()
                .enumerate()
                .filter(|(at, word)| is_macro(word) && head.get(at + 1) == Some(&&b"("[..]));
            let hides_name = after_macros.any(|(at, _)| {
                head[at..].iter().skip(1).take_while(|word| **word != b")").any(|word| is_called(word))
            });
            let declared = match declaration.function() {
                _ if declaration
                    .class()
                    .is_some_and(|name| names.has(Role::Class, name) || is_macro(name)) =>
                {
                    return !is_member;
                }
                Some(_) => outer.windows(2).any(|pair| matches!(pair[1], b"(" | b"<") && is_called(pair[0])),
                None if outer.first() == Some(&&b"using"[..]) => {
                    outer.last().is_some_and(|name| is_called(name))
                }
                None => {
                    declaration.is_template()
                        && outer.windows(3).any(|three| {
                            three[0] != b"template" && three[1] == b"<" && names.has(Role::Class, three[0])
                        })
                }
            };
            let is_hidden = outer.iter().any(|word| {
                *word == b"operator" || opaque.contains(word) || names.has(Role::OpaqueMacro, word)
            });
            !is_member && (declared || hides_name || is_hidden)
        };
        let mut may_extend_templates = false;
        for source in sources {
            let code =
                source.lines().filter(|line| line.directive.is_none()).flat_map(|line| tokens(line.rest));
            let is_whole = outline(code, |declaration| may_extend_templates |= extends(declaration));
            may_extend_templates |= !is_whole;
        }
        let suspect =
            words().find(|word| names.has(Role::SuspectFree, word)).map(|word| word.as_bstr().to_string());
        Self { suspect, may_extend_templates, pops_diagnostics: sources.iter().any(pops_diagnostics) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::names::NameSet;
    use super::*;

    fn extends(text: &str) -> bool {
        let mut set = NameSet::default();
        let prefix = "struct Later; template <class T> struct Trait {}; template <class T> int limit = 1;
                      template <class T> int call(T t) { return pick(t) + Trait<T>().size; }";
        set.add_declarations(tokens(prefix.as_bytes()), true);
        set.add(Role::Macro, b"BOUNDS");
        set.add(Role::Mentioned, b"n");
        Remainder::of(&[Source::new(text.as_bytes())], &[b"NAME=pick"], &set.finish()).may_extend_templates
    }

    #[test]
    fn whatever_an_earlier_template_could_find_is_seen() {
        let texts = [
            "int pick(Tag);",
            "namespace n { template <class T> BOUNDS(4) int pick(T*) { return 2; } }",
            "inline namespace own { int pick(Tag); }",
            "bool operator==(Tag, Tag);",
            "using other::pick;",
            "template <class T> struct Trait<T*> {};",
            "template <class T> int limit<T*> = 2;",
            "struct Later { int x; };",
            "int NAME(Tag);",
            "#define SAME(x) x\nint SAME(pick)(Tag);",
            "#define JOIN(a, b) a##b\n#define MAKE JOIN(pi, ck)\nint MAKE(Tag);",
            "#if A\nvoid f() {\n#else\nvoid g() {\n#endif\n}",
        ];
        assert_eq!(texts.into_iter().find(|text| !extends(text)), None);
    }

    #[test]
    fn an_ordinary_kernel_is_not() {
        let text = "#define SIZE 4\nstruct Own { int pick(); bool operator<(Own); };
                    template <int N = SIZE> static BOUNDS(SIZE) void kernel(Trait<int> t) { pick(t); } int x = pick(1);
                    template <class T> using Call = void (*)(T); namespace own { struct Later {}; int pick(Later); }";
        assert!(!extends(text));
    }
}
