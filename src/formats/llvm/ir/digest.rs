//! Digests of IR: one of its text, and one that does not depend on the order of its parts.
//!
//! LLVM numbers types, attributes, metadata and string constants as it meets them. For the second digest
//! each of those goes by its content, refined over several rounds by the content of what it refers to.

use std::collections::{HashMap, HashSet};

use blake3::Hasher;
use bstr::ByteSlice;

use crate::sys::disk::entry::Digest;

/// Type-based alias information nests about this deep.
const ROUNDS: usize = 8;
/// Functions that clang numbers in the order in which it makes them.
const NUMBERED: [&str; 3] = ["@__cxx_global_", "@__dtor_", "@.omp"];
/// The host tells the runtime of kernels and device variables in the order in which clang met them.
const REGISTRATIONS: [&str; 2] = [" @__hipRegisterVar(", " @__hipRegisterFunction("];
/// What a static initializer may use with no effect on another.
const HARMLESS: [&str; 10] = [
    "@__cxa_atexit",
    "@__dso_handle",
    "@_ZdlPv",
    "@llvm.lifetime.",
    "@llvm.mem",
    "@llvm.is.constant.",
    "@llvm.assume",
    "@__gxx_personality_",
    "@__clang_call_terminate",
    "@llvm.trap",
];

/// A type, global, function, attribute group or metadata node.
#[derive(Default)]
struct Part {
    name: Vec<u8>,
    is_numbered: bool,
    is_set: bool,
    is_variable: bool,
    /// It is defined elsewhere, or runs code that its text does not name.
    is_opaque: bool,
    /// Of its text with references blanked. None if it is only referred to, or is debug information.
    content: Option<Digest>,
    references: Vec<usize>,
}

#[derive(Default)]
pub struct Digests {
    exact: Hasher,
    places: Hasher,
    roots: Hasher,
    parts: Vec<Part>,
    by_name: HashMap<Vec<u8>, usize>,
    source_places: HashSet<Vec<u8>>,
    /// The part being read, and its text so far.
    open: Option<usize>,
    text: Hasher,
    blanked: Vec<u8>,
}

/// The name that `text` starts with, quotes and all.
pub fn name_at(text: &[u8]) -> &[u8] {
    let end = match text.strip_prefix(b"\"") {
        Some(inside) => inside.find_byte(b'"').map(|at| at + 2),
        None => text.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"._$-".contains(byte)),
    };
    &text[..end.unwrap_or(text.len())]
}

/// The sigil that `text` starts with, and the name after it.
fn reference_at(text: &[u8]) -> &[u8] {
    &text[..text.len().min(1 + name_at(text.get(1..).unwrap_or_default()).len())]
}

fn without_number(name: &[u8]) -> &[u8] {
    let name = name.trim_end_with(|letter| letter == '"');
    let stem = name.trim_end_with(|letter| letter.is_ascii_digit());
    stem.strip_suffix(b".").unwrap_or(if stem.len() == 1 { stem } else { name })
}

impl Digests {
    fn part(&mut self, name: &[u8]) -> usize {
        self.by_name.get(name).copied().unwrap_or_else(|| {
            let is_numbered = name.starts_with(b"!") || name.starts_with(b"#");
            self.parts.push(Part { name: name.to_vec(), is_numbered, ..Part::default() });
            self.by_name.insert(name.to_vec(), self.parts.len() - 1);
            self.parts.len() - 1
        })
    }

    fn close(&mut self) {
        if let Some(open) = self.open.take() {
            self.parts[open].content = Some(self.text.finalize().into());
            self.text.reset();
        }
    }

    /// More of a line that was too long.
    pub fn add_piece(&mut self, piece: &[u8]) {
        self.exact.update(piece);
        self.text.update(piece);
    }

    pub fn add_line(&mut self, mut line: &[u8]) {
        let own = reference_at(line);
        if let Some(path) = line.strip_prefix(b"source_filename = ") {
            self.places.update(line);
            line = path.rsplit_str("/").next().unwrap_or(path).trim_start_with(|letter| letter == '"');
            self.close();
            self.open = Some(self.part(b"source_filename"));
            return self.add_piece(line);
        } else if self.source_places.contains(own) {
            self.places.update(line);
            return;
        } else if line.starts_with(b";") {
            return;
        }
        self.exact.update(line);
        let name = match line[0] {
            b'!' if line.contains_str("!DI") || own == b"!llvm.dbg.cu" => return,
            // Twin GPUs differ in these.
            b'@' if own == b"@__oclc_ISA_version" => return,
            b't' if line.starts_with(b"target triple") => return,
            b'%' | b'@' | b'!' | b'$' => own,
            b'd' if line.starts_with(b"define ") || line.starts_with(b"declare ") => {
                reference_at(&line[line.find_byte(b'@').unwrap_or(0)..])
            }
            b'a' if line.starts_with(b"attributes #") => reference_at(&line[11..]),
            b'm' if line.starts_with(b"module asm") => b"module asm",
            b't' if line.starts_with(b"target ") => &line[..line.find_byte(b'=').unwrap_or(0)],
            b'\n' => return,
            b' ' if REGISTRATIONS.iter().any(|call| line.contains_str(call)) => {
                return self.add_unordered(line);
            }
            _ => b"",
        };
        let index = (!name.is_empty()).then(|| self.part(name));
        if let Some(index) = index.filter(|_| index != self.open) {
            self.close();
            self.open = Some(index);
            let start = &line[..line.len().min(name.len() + 40)];
            let part = &mut self.parts[index];
            part.is_numbered |= line[0] == b'%'
                || start.contains_str(" = private ")
                || NUMBERED.iter().any(|known| name.starts_with(known.as_bytes()));
            part.is_set = name == b"@llvm.used" || name == b"@llvm.compiler.used";
            part.is_variable = line[0] == b'@' && !line.contains_str(" constant ");
            part.is_opaque = line.starts_with(b"declare ") || start.contains_str(" = extern");
            let is_discardable = || {
                ["internal ", "linkonce", "weak ", "private ", "available_"]
                    .iter()
                    .any(|word| start.contains_str(word))
            };
            if line.starts_with(b"define ") && (line.contains_str("amdgpu_kernel") || !is_discardable())
                || line[0] == b'@' && !is_discardable() && !start.contains_str(" = external ")
            {
                self.roots.update(name);
            }
        }
        self.add_text(line);
    }

    /// An instruction whose place in its function does not count.
    fn add_unordered(&mut self, line: &[u8]) {
        let function = (self.open.take(), std::mem::take(&mut self.text));
        self.open = Some(self.part(format!("!call.{}", self.parts.len()).as_bytes()));
        self.add_text(&line[line.find("call ").unwrap_or(0)..]);
        self.close();
        (self.open, self.text) = function;
    }

    fn add_text(&mut self, line: &[u8]) {
        let Some(open) = self.open else { return };
        let mut blanked = std::mem::take(&mut self.blanked);
        let mut rest = line;
        self.parts[open].is_opaque |= line.starts_with(b" ") && line.contains_str(" asm ");
        while let Some(at) = rest.find_byteset("\"@%#!$;") {
            blanked.extend(&rest[..at]);
            let word = if rest[at] == b'"' { name_at(&rest[at..]) } else { reference_at(&rest[at..]) };
            let is_number = word.get(1).is_some_and(u8::is_ascii_digit);
            match word[0] {
                b';' => {
                    rest = b"";
                    break;
                }
                b'!' if is_number && blanked.ends_with(b"!srcloc ") => {
                    _ = self.source_places.insert(word.to_vec())
                }
                b'@' | b'#' | b'%' | b'!' if word[0] == b'@' || is_number != (word[0] == b'%') => {
                    let part = self.part(word);
                    self.parts[open].references.push(part);
                    blanked.push(0);
                }
                b'%' if rest[at + word.len()..].starts_with(b"(") => {
                    self.parts[open].is_opaque = true;
                    blanked.extend(word);
                }
                b'"' if blanked.ends_with(b"\"target-cpu\"=") && word.starts_with(b"\"gfx") => {}
                _ => blanked.extend(word),
            }
            rest = &rest[at + word.len()..];
        }
        blanked.extend(rest);
        self.text.update(&blanked);
        blanked.clear();
        self.blanked = blanked;
    }

    /// The one variable that a static initializer and its destructor can touch, if there is just one.
    fn only_variable_of(&self, initializer: usize) -> Option<usize> {
        let (mut seen, mut pending, mut variables) =
            (HashSet::from([initializer]), vec![initializer], Vec::new());
        while let Some(index) = pending.pop() {
            let part = &self.parts[index];
            if !HARMLESS.iter().any(|known| part.name.starts_with(known.as_bytes())) {
                (!part.is_opaque).then_some(())?;
                variables.extend(part.is_variable.then_some(index));
                pending.extend(part.references.iter().filter(|&&other| seen.insert(other)));
            }
        }
        variables.pop().filter(|_| variables.is_empty())
    }

    /// A precompiled header can swap static initializers. Sorts each run of those that cannot tell.
    fn sort_independent_initializers(&mut self) {
        let Some(all) = self.parts.iter().position(|part| part.name.starts_with(b"@_GLOBAL__sub_I_")) else {
            return;
        };
        let is_initializer = |index: usize| self.parts[index].name.starts_with(b"@__cxx_global_var_init");
        let with_variable =
            |&index: &usize| (is_initializer(index).then(|| self.only_variable_of(index)).flatten(), index);
        let mut calls: Vec<(Option<usize>, usize)> =
            self.parts[all].references.iter().map(with_variable).collect();
        for run in calls.chunk_by_mut(|one, next| one.0.is_some() && next.0.is_some()) {
            // Stable, so that two of one variable keep their order.
            run.sort_by_key(|(variable, _)| variable.map(|variable| &self.parts[variable].name));
        }
        self.parts[all].references = calls.into_iter().map(|(_, index)| index).collect();
    }

    /// The exact digest, that of places, the unordered one, and that of the order of roots.
    pub fn finish(mut self) -> (Digest, Digest, Digest, Digest) {
        self.close();
        self.sort_independent_initializers();
        let first_label = |part: &Part| -> Digest {
            let name = if part.is_numbered { without_number(&part.name) } else { &part.name };
            Hasher::new()
                .update(name)
                .update(&part.content.filter(|_| part.is_numbered).unwrap_or_default())
                .finalize()
                .into()
        };
        let first: Vec<Digest> = self.parts.iter().map(first_label).collect();
        let refined = |index: usize, labels: &[Digest]| -> Digest {
            let part = &self.parts[index];
            let mut referred: Vec<Digest> = part.references.iter().map(|&other| labels[other]).collect();
            if part.is_set {
                referred.sort_unstable();
            }
            let own = [first[index], part.content.unwrap_or_default()];
            Hasher::new().update(own.as_flattened()).update(referred.as_flattened()).finalize().into()
        };
        let mut labels = first.clone();
        for _ in 0..ROUNDS {
            let next = |(index, part): (usize, &Part)| {
                if part.is_numbered && part.content.is_some() {
                    refined(index, &labels)
                } else {
                    first[index]
                }
            };
            labels = self.parts.iter().enumerate().map(next).collect();
        }
        let defined = (0..self.parts.len()).filter(|&index| self.parts[index].content.is_some());
        let mut all: Vec<Digest> = defined.map(|index| refined(index, &labels)).collect();
        all.sort_unstable();
        all.dedup();
        let done = |hasher: &Hasher| hasher.finalize().into();
        (done(&self.exact), done(&self.places), blake3::hash(all.as_flattened()).into(), done(&self.roots))
    }
}
