//! Finds a source's preambles: the directives that it opens with, followed into the project's own headers.
//!
//! They are copied into a text that clang can precompile. Conditions are copied too, so only clang decides
//! them. Each place where the copy could end gives one preamble. A mistake here costs only time, since clang
//! confirms the copy before it is used.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;

use super::reason::Reason;
use super::tree::{Reach, Tree, folder_of};
use crate::diagnostics::STACK_LINE;
use crate::formats::text::directives::{HeaderName, Line, Source, identifier};
use crate::sys::disk::Stamp;
use crate::sys::disk::entry::Digest;
use crate::text::path_of;

const MAX_DEPTH: usize = 16;
const MAX_LINES: usize = 2000;
const MAX_ENTERED_FILES: usize = 5000;
/// Beyond this many, a preamble is kept only if it is the longest, or is clearly larger than the one before.
const MANY_PREAMBLES: usize = 64;
/// This stands for a line that cannot be copied, in a branch that must then not be taken.
const NOT_TAKEN: &str = "#error a branch with code in it is taken";
/// These would have other values in the copy.
const OF_PLACE: [&str; 6] =
    ["__LINE__", "__FILE_", "__BASE_FILE__", "__INCLUDE_LEVEL__", "__COUNTER__", "__has_include_next"];

/// Files and lines, outermost first.
type Stack = Vec<(PathBuf, usize)>;

/// A file whose first lines are in the preamble, less its guard, since the compile must still enter it.
#[derive(Debug, Clone)]
pub struct Entered {
    pub path: PathBuf,
    pub stamp: Stamp,
    pub guard: Option<Vec<u8>>,
}

#[derive(Clone, Default)]
pub struct Preamble {
    pub text: Vec<u8>,
    /// Where each line of the preamble comes from.
    pub stacks: Vec<Arc<Stack>>,
    pub entered: Vec<Entered>,
    /// Whether the preamble names a header by its place beside the source.
    pub needs_folder: bool,
    pub headers_hash: Digest,
    pub size: u64,
}

impl Preamble {
    /// Names the last line that it holds.
    pub fn end(&self) -> String {
        match self.stacks.last().and_then(|stack| stack.last()) {
            Some(last) => place(last),
            None => "the headers before the source".into(),
        }
    }

    /// If its line `number` stands for one that cannot be copied, names that one.
    pub fn left_out_at(&self, number: usize) -> Option<String> {
        let at = number.checked_sub(1)?;
        let is_left_out = self.text.lines().nth(at)? == NOT_TAKEN.as_bytes();
        self.stacks.get(at)?.last().filter(|_| is_left_out).map(place)
    }

    /// Returns the source's include stack for one of its lines, whose number is given as in `12:\n`.
    pub fn stack_lines(&self, number: &[u8]) -> Option<Vec<u8>> {
        let number: usize = number.strip_suffix(b":\n")?.to_str().ok()?.parse().ok()?;
        let stack = self.stacks.get(number.checked_sub(1)?)?;
        Some(stack.iter().flat_map(|(file, line)| stack_line(file, *line)).collect())
    }
}

pub fn stack_line(file: &Path, line: usize) -> Vec<u8> {
    [STACK_LINE, file.as_os_str().as_encoded_bytes(), format!(":{line}:\n").as_bytes()].concat()
}

struct Walk<'a> {
    tree: &'a Tree<'a>,
    source_folder: &'a Path,
    /// Older clang spells a header's folder as it first met it, which cannot be foreseen.
    keeps_spellings: bool,
    stack: Stack,
    open: Preamble,
    reach: Reach,
    entered_files: usize,
    preambles: Vec<Preamble>,
    /// Why the walk ends, if it does at the line in hand.
    ending: Reason,
}

/// Lists the preambles, the shortest first, and says why the longest goes no further. `reach` has the headers
/// that come before the source.
pub fn find_all(source: &Path, reach: Reach, keeps_spellings: bool, tree: &Tree) -> (Vec<Preamble>, Reason) {
    let mut walk = Walk {
        tree,
        source_folder: folder_of(source),
        keeps_spellings,
        stack: Stack::new(),
        open: Preamble::default(),
        reach,
        entered_files: 0,
        preambles: Vec::new(),
        ending: Reason::EndOfSource,
    };
    walk.offer();
    if let Some(stamp) = tree.stamp(source) {
        walk.file(source, stamp);
    }
    let ending = if walk.is_exhausted() { Reason::TooLong } else { walk.ending };
    (walk.preambles, ending)
}

fn place((file, line): &(PathBuf, usize)) -> String {
    format!("{}:{line}", file.strip_prefix(".").unwrap_or(file).display())
}

fn is_once(line: &Line) -> bool {
    line.directive == Some(b"pragma") && line.rest == b"once"
}

/// The number of lines up to the end of the conditional that `lines` starts with, and of its branches.
fn conditional(lines: &[Line]) -> Option<(usize, usize)> {
    let (mut depth, mut branches) = (0, 1);
    let is_end = |line: &Line| {
        match line.directive.unwrap_or_default() {
            b"if" | b"ifdef" | b"ifndef" => depth += 1,
            b"endif" => depth -= 1,
            other => branches += usize::from(depth == 1 && other.starts_with(b"el")),
        }
        depth == 0
    };
    Some((lines.iter().position(is_end)? + 1, branches))
}

/// The guard's name and the lines inside it, if there is one around all of `lines`.
fn guard<'a, 'b>(lines: &'b [Line<'a>]) -> Option<(&'a [u8], &'b [Line<'a>])> {
    let [test, definition, inside @ .., _] = lines else { return None };
    let name = identifier(definition.rest).0;
    let tested: Vec<u8> = test.rest.iter().copied().filter(|byte| !b" \t()".contains(byte)).collect();
    let is_tested = match test.directive? {
        b"ifndef" => tested == name,
        b"if" => tested.strip_prefix(b"!defined") == Some(name),
        _ => false,
    };
    (is_tested && definition.directive == Some(b"define") && conditional(lines)? == (lines.len(), 1))
        .then_some((name, inside))
}

impl Walk<'_> {
    fn offer(&mut self) {
        if self.reach.size == 0 {
            return;
        }
        if let [.., before, last] = &self.preambles[..]
            && self.preambles.len() > MANY_PREAMBLES
            && last.size < before.size + before.size / 8
        {
            self.preambles.pop();
        }
        let (headers_hash, size) = (self.reach.headers_hash, self.reach.size);
        self.preambles.push(Preamble { headers_hash, size, ..self.open.clone() });
    }

    fn is_exhausted(&self) -> bool {
        self.open.stacks.len() > MAX_LINES
            || self.entered_files > MAX_ENTERED_FILES
            || self.tree.is_exhausted()
    }

    fn add(&mut self, text: &[u8]) {
        self.open.text.extend(text.iter().chain(b"\n"));
        self.open.stacks.push(self.stack.clone().into());
    }

    /// Returns whether including the file for a second time may do nothing.
    fn file(&mut self, path: &Path, stamp: Stamp) -> bool {
        self.entered_files += 1;
        let source = Source::new(&self.tree.read(path).unwrap_or_default());
        let mut lines: Vec<Line> = source.lines().collect();
        let has_once = lines.iter().any(is_once);
        lines.drain(..usize::from(lines.first().is_some_and(is_once)));
        let guard = guard(&lines);
        let guard_name = guard.map(|(name, _)| name.to_vec());
        self.open.entered.push(Entered { path: path.to_owned(), stamp, guard: guard_name });
        self.stack.push((path.to_owned(), 0));
        let is_all_copied = self.lines(guard.map_or(&lines, |(_, inside)| inside), folder_of(path)).is_some();
        self.stack.pop();
        is_all_copied || has_once || guard.is_some()
    }

    /// Returns `None` at the first line that ends the preamble.
    fn lines(&mut self, mut lines: &[Line], folder: &Path) -> Option<()> {
        while let Some(line) = lines.first() {
            if self.is_exhausted() {
                return None;
            }
            self.stack.last_mut()?.1 = line.number;
            let here = place(self.stack.last()?);
            self.ending = if line.directive.is_some() { Reason::Directive(here) } else { Reason::Code(here) };
            let mut count = 1;
            match line.directive? {
                b"pragma" if is_once(line) => {}
                b"define" | b"undef" => self.copy(line, folder)?,
                b"include" => self.include(line, folder)?,
                b"if" | b"ifdef" | b"ifndef" => {
                    count = conditional(lines)?.0;
                    self.branches(&lines[..count], folder)?;
                }
                _ => return None,
            }
            lines = &lines[count..];
        }
        self.ending = Reason::EndOfSource;
        Some(())
    }

    fn branches(&mut self, lines: &[Line], folder: &Path) -> Option<()> {
        let size = self.reach.size;
        for line in lines {
            self.stack.last_mut()?.1 = line.number;
            let is_condition =
                line.directive.is_some_and(|name| name.starts_with(b"if") || name.starts_with(b"el"));
            if is_condition
                && (line.rest.contains(&b'"') || OF_PLACE.iter().any(|name| line.rest.contains_str(name)))
            {
                return None;
            }
            if self.copy(line, folder).is_none()
                && !self.open.text.ends_with(format!("{NOT_TAKEN}\n").as_bytes())
            {
                self.add(NOT_TAKEN.as_bytes());
            }
        }
        if self.is_exhausted() {
            return None;
        }
        if self.reach.size > size {
            self.offer();
        }
        Some(())
    }

    fn copy(&mut self, line: &Line, folder: &Path) -> Option<()> {
        match line.directive? {
            b"include" => {
                let header = HeaderName::at_start_of(line.rest)
                    .filter(|header| header.name.len() + 2 == line.rest.len())?;
                let spelt = self.spell(&header, folder)?;
                self.tree.include(&mut self.reach, &header, folder);
                self.add(&[b"#include ", &spelt[..]].concat());
            }
            // A raw string would have lost its line breaks.
            name @ (b"define" | b"undef" | b"if" | b"ifdef" | b"ifndef" | b"elif" | b"elifdef"
            | b"elifndef" | b"else" | b"endif")
                if !line.rest.contains_str("R\"") =>
            {
                self.add(&[b"#", name, b" ", line.rest].concat());
            }
            _ => return None,
        }
        Some(())
    }

    /// Offers the header's own first lines first, and then the whole header.
    fn include(&mut self, line: &Line, folder: &Path) -> Option<()> {
        let found = self.tree.find(&HeaderName::at_start_of(line.rest)?, Some(folder));
        if let Some((path, stamp)) = found.filter(|(_, stamp)| !self.reach.has(stamp)) {
            if self.stack.len() >= MAX_DEPTH || self.open.entered.iter().any(|entered| entered.stamp == stamp)
            {
                return None;
            }
            let before = (self.open.clone(), self.reach.clone());
            if !self.file(&path, stamp) {
                return None;
            }
            (self.open, self.reach) = before;
        }
        self.copy(line, folder)?;
        if self.is_exhausted() {
            return None;
        }
        self.offer();
        Some(())
    }

    /// How the preamble must name a header, for clang to open it by the very path that the source does.
    fn spell(&mut self, header: &HeaderName, folder: &Path) -> Option<Vec<u8>> {
        let between = |open: &[u8], name: &[u8], close: &[u8]| {
            (!name.contains_str(close)).then(|| [open, name, close].concat())
        };
        let is_found_as = |name: &[u8], is_quoted: bool, path: &Path| {
            let found =
                self.tree.find(&HeaderName { name: name.to_vec(), is_quoted }, Some(self.source_folder));
            found.is_some_and(|(found, _)| found.as_os_str() == path.as_os_str())
        };
        let Some((path, stamp)) = self.tree.find(header, Some(folder)) else {
            return between(b"<", &header.name, b">");
        };
        // What `#include_next` finds depends on how its own file was found.
        if self.tree.has_include_next(&path, stamp)? {
            return between(b"<", &header.name, b">").filter(|_| !header.is_quoted);
        }
        // The name depends on the path alone, so that all the ways to include it share one list.
        let whole = path.as_os_str().as_encoded_bytes();
        let inside = |folder: &Path| {
            let rest = whole.strip_prefix(folder.as_os_str().as_encoded_bytes())?;
            Some(rest.trim_start_with(|mark| mark == '/'))
        };
        let in_folders = self.tree.folders.iter().filter_map(|folder| inside(folder));
        let mut names = in_folders
            .filter(|name| path_of(name).is_relative() && (self.keeps_spellings || *name == header.name));
        if path.is_absolute() && self.keeps_spellings {
            return between(b"\"", whole, b"\"");
        } else if let Some(name) = names.find(|name| is_found_as(name, false, &path)) {
            return between(b"<", name, b">");
        }
        if !self.keeps_spellings && folder.as_os_str() != self.source_folder.as_os_str() {
            return None;
        }
        let mut names = inside(self.source_folder).into_iter().chain([&header.name[..]]);
        let name = names.find(|name| is_found_as(name, true, &path))?;
        self.open.needs_folder = true;
        between(b"\"", name, b"\"")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::deps::Files;

    /// Each preamble's text on one line, and its end.
    fn preambles(main: &[u8], header: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.hip"), main).unwrap();
        fs::write(folder.path().join("own.h"), header).unwrap();
        let files = Files::new(None);
        let tree = Tree::new(&files, Vec::new(), Vec::new(), &[]);
        let (found, _) = find_all(&folder.path().join("a.hip"), Reach::default(), true, &tree);
        let shown = |one: &Preamble| {
            format!("{}@{}", one.text.as_bstr(), one.end())
                .replace(&format!("{}/", folder.path().display()), "")
        };
        found.iter().map(|one| shown(one).replace('\n', ";").replace(NOT_TAKEN, "#error")).collect()
    }

    #[test]
    fn a_header_is_offered_in_parts_and_then_whole() {
        let header = "\u{feff}// c\r\n#ifndef OWN\r\n#define OWN\r\n#if W\r\nint w;\r\nint v;\r\n#else\n#include \"a\"\n#endif\nint x;\n#endif";
        assert_eq!(
            preambles(b"#define N 2\n#include \"own.h\"\n#include <b>\nint y;\n#include <c>", header),
            [
                "#define N 2;#if W;#error;#else ;#include <a>;#endif ;@own.h:9",
                "#define N 2;#include \"own.h\";@a.hip:2",
                "#define N 2;#include \"own.h\";#include <b>;@a.hip:3"
            ]
        );
    }

    #[test]
    fn any_other_line_ends_it_in_a_header_with_no_guard() {
        let lines = [
            "#pragma pack(1)",
            "int x;",
            "#include X",
            "#line 9",
            "#include <b> c",
            "#if __LINE__\n#endif",
            "#if __has_include(\"x\")\n#endif",
            "#if 1",
            "#include \"own.h\"",
        ];
        for line in lines {
            let found = preambles(
                b"#include \"own.h\"\n#include <c>",
                &format!("#include <a>\n{line}\n#include <b>"),
            );
            assert_eq!(found, ["#include <a>;@own.h:1"], "{line}");
        }
    }

    #[test]
    fn many_headers_give_few_preambles_and_the_longest_among_them() {
        let includes: String = (0..500).map(|number| format!("#include <h{number}>\n")).collect();
        let found = preambles(includes.as_bytes(), "");
        assert!(found.len() < 2 * MANY_PREAMBLES && found.last().unwrap().ends_with("@a.hip:500"));
    }

    #[test]
    fn a_large_project_with_many_folders_is_followed_to_the_sources_last_include() {
        let root = tempfile::tempdir().unwrap();
        let folders: Vec<PathBuf> = (0..100).map(|number| root.path().join(format!("{number}"))).collect();
        folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let common: String = (0..100).map(|number| format!("#include <system{number}>\n")).collect();
        for level in 0..12 {
            let text = format!("#pragma once\n#include <level{}.h>\n{common}int x;\n", level + 1);
            fs::write(folders[99].join(format!("level{level}.h")), text).unwrap();
        }
        let source = root.path().join("a.hip");
        fs::write(&source, "#include <level0.h>\n#include <last>\nint y;\n").unwrap();
        let files = Files::new(None);
        let tree = Tree::new(&files, Vec::new(), folders, &[]);
        let (found, ending) = find_all(&source, Reach::default(), true, &tree);
        assert_eq!(found.last().unwrap().end(), format!("{}:2", source.display()));
        assert_eq!(ending.to_string(), format!("code starts at {}:3", source.display()));
    }

    #[test]
    fn fuzzed_sources_are_walked_without_a_panic() {
        let sample = "#ifndef G\n#define G\n#if !defined(_WIN32) // c\n#include <vector>\n#else\n#endif\n#include \"own.h\"\n#endif\n";
        let marks = "\n|\r|\\\n|\"|'|/*|R\"|\n#elif |\n#else\n|\n#endif\n|\n#if |\n#include \"a.hip\"\n|\n#pragma once\n|%:|é";
        let marks: Vec<_> = marks.split('|').map(str::as_bytes).collect();
        crate::fuzz::fuzz(vec![sample.into()], &marks, |text| {
            Ok(preambles(text, "#pragma once\n#include <map>\n").len().to_string())
        });
    }
}
