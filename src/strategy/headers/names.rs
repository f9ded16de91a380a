//! What a prefix declares, by name: enough to tell whether a unit has met what a precompiled header forgets.
//!
//! Clang holds back an error in a host-device function until that function is used on the wrong side, and
//! a precompiled header drops it.

use std::collections::{HashMap, HashSet};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::formats::text::outline::{
    Declaration, Scope, Token, is_among, is_name, may_name_function, outline,
};

/// In a host-device function, these may be errors on the host, and on a GPU.
const NOT_FOR_HOST: &str = "asm __asm __asm__ shared __shared__";
const NOT_FOR_DEVICE: &str = "asm __asm __asm__ throw try thread_local __thread __builtin_va_arg __float128";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is a word in one of the files.
    Mentioned,
    /// It is the end of a file's path.
    Included,
    Macro,
    /// A macro that may stand for a declaration, or for a name that counts in one.
    OpaqueMacro,
    /// A class, or a template that is no function.
    Class,
    /// A template calls it with no qualifier, so a later overload may be chosen.
    Called,
    /// Something of this name may be used on the side that is compiled; and only on the other.
    OwnSide,
    OtherSide,
    /// A host-device function that may hold an error for this side.
    Suspect,
    /// The same, or one that calls it, outside any class.
    SuspectFree,
}

/// Sorted hashes. A collision is as rare as one in 100,000 look-ups.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Names(BString);

#[derive(Default)]
pub struct NameSet(HashSet<[u8; 4]>);

/// FNV-1a: stored, so it must be the same in every release.
fn hash(role: Role, name: &[u8]) -> [u8; 4] {
    let bytes = [role as u8].into_iter().chain(name.iter().copied());
    bytes.fold(0x811c_9dc5u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)).to_le_bytes()
}

fn scoped(scope: &[u8], name: &[u8]) -> Vec<u8> {
    [scope, b"::", name].concat()
}

/// One name for all operators that start with the same mark, or the same two.
fn operator(marks: &[u8]) -> Vec<u8> {
    let marks = match marks {
        [first, second, ..] if first == second && !is_name(marks) => &marks[..2],
        _ if marks.starts_with(b"new") || marks.starts_with(b"delete") => b"new",
        _ if is_name(marks) => b"",
        _ => &marks[..marks.len().min(1)],
    };
    [b"operator ", marks].concat()
}

/// Whether the head has `__attribute__((WORD))` for one of `words`.
fn has_attribute(head: &[Token], words: &str) -> bool {
    let mut depth = None;
    head.iter().any(|&token| {
        depth = match (token, depth) {
            (b"__attribute__", None) => Some(0),
            (b"(", Some(depth)) => Some(depth + 1),
            (b")", Some(depth)) => (depth > 1).then(|| depth - 1),
            _ => depth,
        };
        depth == Some(2) && is_among(token.trim_with(|mark| mark == '_'), words)
    })
}

/// The innermost scope and the name of the function or variable that is declared.
fn name_of<'a>(declaration: &Declaration<'a, '_>) -> Option<(&'a [u8], Vec<u8>)> {
    let outer = declaration.outer();
    let is_type = outer.iter().any(|word| is_among(word, "typedef using namespace static_assert"))
        || declaration.class().is_some();
    let name = declaration
        .function()
        .or(outer.iter().copied().rfind(|word| may_name_function(word)))
        .filter(|_| !is_type)?;
    let enclosing = declaration.scopes.iter().rev().find_map(|scope| match *scope {
        Scope::Namespace(name) => name,
        Scope::Class { name, .. } => Some(name),
    });
    let scope = match outer[..outer.iter().rposition(|word| std::ptr::eq(*word, name))?] {
        [.., scope, b"::"] | [.., scope, b"<", b">", b"::"] if is_name(scope) => scope,
        _ => enclosing.unwrap_or_default(),
    };
    let marks = declaration.head.iter().skip_while(|word| !std::ptr::eq(**word, name)).skip(1).take(2);
    Some((
        scope,
        if name == b"operator" {
            operator(&marks.copied().collect::<Vec<Token>>().concat())
        } else {
            name.to_vec()
        },
    ))
}

/// Whether the `<` that `tokens` start with may open template arguments that a `(` follows.
fn are_arguments_of_call(tokens: &[Token]) -> bool {
    let mut statement = tokens.windows(2).take_while(|pair| pair[0] != b";");
    !matches!(tokens.get(1).copied(), Some(b"<" | b"=")) && statement.any(|pair| pair == [b">", b"("])
}

/// The names before a bracket, each with the token before it.
fn calls<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = (Token<'a>, Token<'a>)> {
    let is_call = |&at: &usize| {
        may_name_function(tokens[at - 1])
            && (tokens[at] == b"(" || tokens[at] == b"<" && are_arguments_of_call(&tokens[at..]))
    };
    (1..tokens.len())
        .filter(is_call)
        .map(|at| (at.checked_sub(2).map_or(&b""[..], |before| tokens[before]), tokens[at - 1]))
}

/// A host-device function that is no template.
struct Shared<'a> {
    scope: &'a [u8],
    name: Vec<u8>,
    is_free: bool,
    has_wrong_word: bool,
    callees: Vec<Token<'a>>,
}

impl NameSet {
    pub fn add(&mut self, role: Role, name: &[u8]) {
        self.0.insert(hash(role, name));
    }

    pub fn has(&self, role: Role, name: &[u8]) -> bool {
        self.0.contains(&hash(role, name))
    }

    /// Returns whether the preprocessed text could be followed.
    pub fn add_declarations<'a>(&mut self, tokens: impl Iterator<Item = Token<'a>>, on_device: bool) -> bool {
        let (wrong_words, wrong_builtins) =
            if on_device { (NOT_FOR_DEVICE, "__builtin_ia32_") } else { (NOT_FOR_HOST, "__builtin_amdgcn_") };
        let mut shared = Vec::new();
        let is_whole = outline(tokens, |declaration| {
            let Declaration { scopes, head, body } = *declaration;
            let is_template = declaration.is_template()
                || scopes.iter().any(|scope| matches!(scope, Scope::Class { is_template: true, .. }));
            let unqualified = calls(head).chain(calls(body)).filter(|(before, name)| {
                is_template
                    && !matches!(*before, b"." | b"->" | b"::")
                    && declaration.function().is_none_or(|own| !std::ptr::eq(own, *name))
            });
            unqualified.for_each(|(_, name)| self.add(Role::Called, name));
            declaration.class().into_iter().for_each(|name| self.add(Role::Class, name));
            let Some((scope, name)) = name_of(declaration).filter(|_| !has_attribute(head, "global")) else {
                return;
            };
            let is_function = declaration.function().is_some();
            if declaration.is_template() && !is_function {
                self.add(Role::Class, &name);
            }
            let (is_device, is_host) =
                (has_attribute(head, "device constant shared managed"), has_attribute(head, "host"));
            let is_both = is_device && (is_host || !is_function && !on_device)
                || !is_device && !is_host && head.contains(&&b"constexpr"[..]);
            let role = if is_both || is_device == on_device { Role::OwnSide } else { Role::OtherSide };
            self.add(role, &name);
            self.add(role, &scoped(scope, &name));
            if is_both && is_function && !is_template {
                shared.push(Shared {
                    scope,
                    name,
                    is_free: scopes.iter().all(|scope| matches!(scope, Scope::Namespace(_))),
                    has_wrong_word: body.iter().any(|word| {
                        is_among(word, wrong_words) || word.starts_with(wrong_builtins.as_bytes())
                    }),
                    callees: calls(body).map(|(_, name)| name).collect(),
                });
            }
        });
        self.add_suspects(&shared);
        is_whole
    }

    fn add_suspects(&mut self, shared: &[Shared]) {
        let mut callers: HashMap<&[u8], Vec<&Shared>> = HashMap::new();
        shared.iter().for_each(|one| {
            one.callees.iter().for_each(|callee| callers.entry(callee).or_default().push(one))
        });
        let is_wrong = |name: &&[u8]| {
            self.has(Role::OtherSide, name) && !self.has(Role::OwnSide, name) && !self.has(Role::Class, name)
        };
        let mut suspects: Vec<&Shared> =
            shared.iter().filter(|one| one.has_wrong_word || one.callees.iter().any(is_wrong)).collect();
        while let Some(one) = suspects.pop() {
            self.add(Role::Suspect, &scoped(one.scope, &one.name));
            if one.is_free {
                self.add(Role::SuspectFree, &one.name);
                suspects.extend(callers.remove(&one.name[..]).into_iter().flatten());
            }
        }
    }

    pub fn finish(self) -> Names {
        let mut sorted: Vec<[u8; 4]> = self.0.into_iter().collect();
        sorted.sort_unstable();
        Names(sorted.into_flattened().into())
    }
}

/// The innermost scope and the name of a symbol. None if it cannot be read.
fn demangle(symbol: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let text = cpp_demangle::Symbol::new(symbol)
        .ok()?
        .demangle_with_options(&options)
        .ok()?
        .replace("(anonymous namespace)::", "");
    let (mut path, mut depth) = (Vec::new(), 0usize);
    for (at, byte) in text.bytes().enumerate() {
        let marks = text.as_bytes()[at..]
            .strip_prefix(b"operator")
            .filter(|_| depth == 0 && (at == 0 || path.ends_with(b":")));
        if let Some(marks) = marks.filter(|marks| !is_name(marks)) {
            path.extend(operator(marks.trim_ascii_start()));
            break;
        }
        depth += usize::from(b"<([".contains(&byte));
        path.extend((depth == 0 && byte != b'~').then_some(byte));
        depth = depth.saturating_sub(b">)]".contains(&byte).into());
    }
    let mut parts = path.rsplit_str("::").map(<[u8]>::to_vec);
    let name = parts.next()?;
    Some((parts.next().unwrap_or_default(), name))
}

impl Names {
    pub fn has(&self, role: Role, name: &[u8]) -> bool {
        self.0.as_chunks::<4>().0.binary_search(&hash(role, name)).is_ok()
    }

    /// Whether a symbol that the IR uses and does not define may be one that its side must not use.
    pub fn is_of_other_side(&self, symbol: &[u8]) -> bool {
        if !symbol.starts_with(b"_Z") {
            return self.has(Role::OtherSide, symbol) && !self.has(Role::OwnSide, symbol);
        }
        demangle(symbol).is_none_or(|(scope, name)| {
            name != b"operator new" && self.has(Role::OtherSide, &scoped(&scope, &name))
        })
    }

    pub fn is_suspect(&self, symbol: &[u8]) -> bool {
        match demangle(symbol) {
            Some((scope, name)) => self.has(Role::Suspect, &scoped(&scope, &name)),
            None => self.has(Role::SuspectFree, symbol),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::text::outline::tokens;

    fn names(on_device: bool) -> Names {
        let text = "void host_only(int device); D int on_gpu(); extern \"C\" { float sinf(float); D float sinf(float); }
            namespace n { struct S { D S(); D bool operator<(S); void operator<<(S); constexpr int bad() { if (0) host_only(1); } }; }
            constexpr int throws(int x) { if (x) throw x; } HD int outer() { return throws(1); } HD int fine(int host_only) { return sinf(host_only << 1); }
            template <class T> int call(T t) { return pick(t) + t.member() + n::qualified(t); }";
        let text =
            text.replace("HD ", "__attribute__((host, device)) ").replace("D ", "__attribute__((device)) ");
        let mut set = NameSet::default();
        assert!(set.add_declarations(tokens(text.as_bytes()), on_device));
        set.finish()
    }

    #[test]
    fn symbols_are_told_by_side() {
        let symbols = [
            "_Z9host_onlyi",
            "_Z6on_gpuv",
            "sinf",
            "_ZN1n1SC2Ev",
            "_ZN1n1SltES0_",
            "_ZN1n1SlsES0_",
            "_Z3ownv",
        ];
        let of_other =
            |names: Names| symbols.map(|symbol| u8::from(names.is_of_other_side(symbol.as_bytes())));
        assert_eq!([true, false].map(names).map(of_other), [[1, 0, 0, 0, 0, 1, 0], [0, 1, 0, 1, 1, 0, 0]]);
    }

    #[test]
    fn functions_that_may_hold_an_error_are_suspect_on_that_side_alone() {
        let symbols = ["_ZN1n1S3badEv", "_Z6throwsi", "_Z5outerv", "_Z4finev"];
        let suspects = |names: Names| symbols.map(|symbol| u8::from(names.is_suspect(symbol.as_bytes())));
        assert_eq!([true, false].map(names).map(suspects), [[1, 1, 1, 0], [0; 4]]);
    }

    #[test]
    fn only_an_unqualified_call_can_find_a_later_overload() {
        assert_eq!(
            ["pick", "member", "qualified", "call", "throws"]
                .map(|name| names(true).has(Role::Called, name.as_bytes())),
            [true, false, false, false, false]
        );
    }
}
