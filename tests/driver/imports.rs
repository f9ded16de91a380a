//! The source's folders form layers: none imports another in a cycle, and no shortcut imports another.
//!
//! An import is any path that starts with `crate`, `super` or `self`: in a `use`, in code or in a macro.
//! Code under `#[cfg(test)]` may close a cycle, since the fuzzer and the parsers' tests use each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use crate::support::Project;

/// It stands for the items of `main.rs`, which imports every module by declaring it.
const MAIN: &str = "main";

struct Import {
    file: PathBuf,
    /// The importing module. Both paths start at the crate's root.
    from: Vec<String>,
    to: Vec<String>,
    is_for_tests: bool,
}

/// Where some tokens stand.
#[derive(Clone)]
struct Scope {
    file: PathBuf,
    module: Vec<String>,
    is_for_tests: bool,
}

struct Crate {
    src: PathBuf,
    modules: BTreeSet<Vec<String>>,
    imports: Vec<Import>,
}

impl Crate {
    fn read(src: &Path) -> Self {
        let mut source = Self { src: src.to_owned(), modules: BTreeSet::new(), imports: Vec::new() };
        source.read_file(&Scope { file: "main.rs".into(), module: Vec::new(), is_for_tests: false });
        source
    }

    fn read_file(&mut self, scope: &Scope) {
        let text = fs::read_to_string(self.src.join(&scope.file));
        let text = text.unwrap_or_else(|error| panic!("{}: {error}", scope.file.display()));
        self.read_tokens(text.parse().unwrap(), scope);
    }

    fn read_tokens(&mut self, tokens: TokenStream, outer: &Scope) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        // An attribute changes these two until its item ends.
        let (mut scope, mut named_file) = (outer.clone(), None);
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let (length, ends_item) = match rest {
                [hash, TokenTree::Group(attribute), ..] if is(hash, "#") => {
                    let text = attribute.stream().to_string().replace([' ', '"'], "");
                    scope.is_for_tests |= text == "cfg(test)";
                    if let Some(name) = text.strip_prefix("path=") {
                        named_file = Some(scope.file.with_file_name(name));
                    }
                    self.read_tokens(attribute.stream(), &scope);
                    (2, false)
                }
                [keyword, name, body, ..] if is(keyword, "mod") => {
                    self.read_module(name.to_string(), body, named_file.take(), scope.clone());
                    (3, true)
                }
                [TokenTree::Group(group), ..] => {
                    self.read_tokens(group.stream(), &scope);
                    (1, group.delimiter() == Delimiter::Brace)
                }
                [first, after @ ..] if is_relative(first) && after_colons(after).is_some() => {
                    let unread = self.read_path(rest, scope.module.clone(), &scope);
                    (rest.len() - unread.len(), false)
                }
                _ => (1, is(&rest[0], ";")),
            };
            rest = &rest[length..];
            if ends_item {
                scope.is_for_tests = outer.is_for_tests;
            }
        }
    }

    fn read_module(&mut self, name: String, body: &TokenTree, named_file: Option<PathBuf>, mut scope: Scope) {
        scope.module.push(name);
        self.modules.insert(scope.module.clone());
        if let TokenTree::Group(body) = body {
            return self.read_tokens(body.stream(), &scope);
        }
        let stem: PathBuf = scope.module.iter().collect();
        scope.file = match named_file {
            Some(file) => file,
            None if self.src.join(&stem).join("mod.rs").exists() => stem.join("mod.rs"),
            None => stem.with_extension("rs"),
        };
        self.read_file(&scope);
    }

    /// Reads the path or `use` tree that `tokens` start with, from the module `path`. Returns what follows it.
    fn read_path<'a>(
        &mut self,
        mut tokens: &'a [TokenTree],
        mut path: Vec<String>,
        scope: &Scope,
    ) -> &'a [TokenTree] {
        while let [segment, after @ ..] = tokens {
            match segment {
                TokenTree::Group(branches) => {
                    self.read_branches(branches, &path, scope);
                    return after;
                }
                _ if is(segment, "crate") => path.clear(),
                _ if is(segment, "super") => _ = path.pop(),
                TokenTree::Ident(name) if name != "self" => path.push(name.to_string()),
                _ => {}
            }
            match after_colons(after) {
                Some(more) => tokens = more,
                None => {
                    tokens = after;
                    break;
                }
            }
        }
        let Scope { file, module, is_for_tests } = scope.clone();
        self.imports.push(Import { file, from: module, to: path, is_for_tests });
        tokens
    }

    fn read_branches(&mut self, branches: &Group, path: &[String], scope: &Scope) {
        let tokens: Vec<TokenTree> = branches.stream().into_iter().collect();
        for branch in tokens.split(|token| is(token, ",")).filter(|branch| !branch.is_empty()) {
            self.read_path(branch, path.to_vec(), scope);
        }
    }

    /// The top-level folder or file that a path leads into.
    fn top_level<'a>(&self, path: &'a [String]) -> &'a str {
        match path.first() {
            Some(name) if self.modules.contains(&path[..1]) => name,
            _ => MAIN,
        }
    }

    /// Each cycle is a line such as "a > b > a", followed by a file that has each of those imports.
    fn cycles(&self) -> Vec<String> {
        let mut edges: BTreeMap<(&str, &str), &Path> = BTreeMap::new();
        for module in &self.modules {
            edges.insert((MAIN, &module[0]), Path::new("main.rs"));
        }
        for import in self.imports.iter().filter(|import| !import.is_for_tests) {
            edges.entry((self.top_level(&import.from), self.top_level(&import.to))).or_insert(&import.file);
        }
        edges.retain(|(from, to), _| from != to);
        let mut cycles = Vec::new();
        find_cycles(&edges, &mut vec![MAIN], &mut BTreeSet::new(), &mut cycles);
        cycles
    }

    /// The folder of `shortcuts/` that a path leads into.
    fn shortcut<'a>(&self, path: &'a [String]) -> Option<&'a str> {
        match path {
            [top, name, ..] if top == "shortcuts" && self.src.join(top).join(name).is_dir() => Some(name),
            _ => None,
        }
    }

    /// To import `shortcuts` itself, or all that it has, counts too: any shortcut can then be named unseen.
    fn imports_between_shortcuts(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for Import { file, from, to, .. } in &self.imports {
            let Some(own) = self.shortcut(from) else { continue };
            if *to == ["shortcuts"] || self.shortcut(to).is_some_and(|other| other != own) {
                faults.push(format!("{} imports {}", file.display(), to.join("::")));
            }
        }
        faults
    }
}

/// Searches depth first from the end of `trail`.
fn find_cycles<'a>(
    edges: &BTreeMap<(&'a str, &'a str), &Path>,
    trail: &mut Vec<&'a str>,
    visited: &mut BTreeSet<&'a str>,
    cycles: &mut Vec<String>,
) {
    let here = *trail.last().unwrap();
    for &(_, next) in edges.keys().filter(|(from, _)| *from == here) {
        let earlier = trail.iter().position(|name| *name == next);
        trail.push(next);
        if let Some(start) = earlier {
            let cycle = &trail[start..];
            let files: Vec<_> =
                cycle.windows(2).map(|pair| edges[&(pair[0], pair[1])].to_string_lossy()).collect();
            cycles.push(format!("{} ({})", cycle.join(" > "), files.join(", ")));
        } else if visited.insert(next) {
            find_cycles(edges, trail, visited, cycles);
        }
        trail.pop();
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    match token {
        TokenTree::Ident(name) => name == text,
        TokenTree::Punct(mark) => text.chars().eq([mark.as_char()]),
        _ => false,
    }
}

fn is_relative(token: &TokenTree) -> bool {
    ["crate", "super", "self"].iter().any(|start| is(token, start))
}

/// What follows the `::` that `tokens` start with.
fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [first, second, after @ ..] if is(first, ":") && is(second, ":") => Some(after),
        _ => None,
    }
}

fn hipdrv_itself() -> Crate {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

#[test]
fn no_folders_import_each_other_in_a_cycle() {
    let cycles = hipdrv_itself().cycles();
    assert!(cycles.is_empty(), "{}", cycles.join("\n"));
}

#[test]
fn no_shortcut_imports_another() {
    let hipdrv = hipdrv_itself();
    let shortcuts: BTreeSet<&str> =
        hipdrv.modules.iter().filter_map(|module| hipdrv.shortcut(module)).collect();
    assert!(shortcuts.len() > 1, "src/shortcuts/ has only the folders {shortcuts:?}");
    let faults = hipdrv.imports_between_shortcuts();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// In this made-up crate `top` imports `middle`, which imports `low`. `file` has `text` at its end.
fn made_up_crate(file: &str, text: &str) -> Project {
    let project = Project::new();
    for (name, start) in [
        ("main.rs", "mod low; mod middle; mod shortcuts; mod top; struct Own; fn main() { top::run() }"),
        ("top.rs", "use crate::middle::Item;"),
        ("middle/mod.rs", "use crate::low::Item;"),
        ("low/mod.rs", "mod inner; #[path = \"named.rs\"] mod other;"),
        ("low/inner.rs", ""),
        ("low/named.rs", ""),
        ("shortcuts/mod.rs", "mod contract; mod one; mod two; use self::{one::A, two::B};"),
        ("shortcuts/contract.rs", ""),
        ("shortcuts/one/mod.rs", "mod inner;"),
        ("shortcuts/one/inner.rs", ""),
        ("shortcuts/two/mod.rs", ""),
    ] {
        project.write(name, format!("{start}\n{}", if name == file { text } else { "" }));
    }
    project
}

#[test]
fn a_cycle_is_found_however_its_import_is_written() {
    let cycles = |file, text| Crate::read(&made_up_crate(file, text).folder()).cycles();
    for (file, text) in [
        ("low/mod.rs", "use crate::top::Item;"),
        ("low/mod.rs", "pub use super::top as other;"),
        ("low/inner.rs", "use super::{Item, super::{low::Other, top::{self, *}},};"),
        ("low/inner.rs", "fn f() -> Vec<u8> { vec![crate::top::make::<u8>()] }"),
        ("low/inner.rs", "macro_rules! m { () => { $crate::top::run() } }"),
        ("low/inner.rs", "mod deeper { use super::super::super::top::Item; }"),
        ("low/inner.rs", "#[cfg(test)] mod tests {} #[cfg(test)] use a::{b}; use crate::top;"),
        ("low/named.rs", "#[arg(value_parser = crate::top::parse)] struct Item;"),
    ] {
        assert_eq!(cycles(file, text), [format!("low > top > middle > low ({file}, top.rs, middle/mod.rs)")]);
    }
    for text in ["use crate::Own;", "use super::*;"] {
        assert_eq!(cycles("top.rs", text), ["main > top > main (main.rs, top.rs)"]);
    }
    for harmless in [
        "use super::{Item, other::top}; use crate::low::Other; pub(crate) fn f(self: Item) {}",
        "// crate::top\n/// [`crate::top`]\nconst TEXT: &str = \"crate::top\";",
        "#[cfg(test)] #[allow(unused)] mod tests { use super::*; use crate::top; }",
    ] {
        assert_eq!(cycles("low/inner.rs", harmless), [""; 0], "{harmless}");
    }
}

#[test]
fn an_import_of_another_shortcut_is_found_however_it_is_written() {
    let faults = |file, text| Crate::read(&made_up_crate(file, text).folder()).imports_between_shortcuts();
    for (file, text, imported) in [
        ("shortcuts/one/mod.rs", "use super::two::B;", "shortcuts::two::B"),
        ("shortcuts/one/mod.rs", "use super::*;", "shortcuts"),
        ("shortcuts/one/inner.rs", "use crate::{low, shortcuts::{one::A, two}};", "shortcuts::two"),
        ("shortcuts/one/inner.rs", "fn f() { super::super::two::g() }", "shortcuts::two::g"),
        ("shortcuts/two/mod.rs", "#[cfg(test)] mod tests { use crate::shortcuts::one; }", "shortcuts::one"),
    ] {
        assert_eq!(faults(file, text), [format!("{file} imports {imported}")]);
    }
    let harmless = "use super::{Item, contract::Request, one::inner}; mod tests { use super::*; }";
    assert_eq!(faults("shortcuts/one/mod.rs", harmless), [""; 0]);
}
