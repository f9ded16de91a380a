//! A digest of all that a function's code depends on.
//!
//! An edit elsewhere renumbers attribute groups, metadata, types and `.str.N`. So each of those counts
//! by its text, and is known by the order in which this function comes to mention it. Two functions with
//! one digest are the same up to such a renaming, and list their callees and variables in the same order.

use std::collections::HashMap;

use blake3::Hasher;
use bstr::ByteSlice;

use super::part::Wanted;
use super::program::{FunctionId, Program};
use crate::formats::llvm::module::{ItemId, ItemKind, Module};
use crate::sys::disk::entry::{Digest, digest_of};

/// These name a place in the source and a hash of a name. It counts only which of them are the same.
const OPAQUE_ATTACHMENTS: [&[u8]; 2] = [b"!srcloc ", b"!guid "];

pub struct Keys<'a> {
    program: &'a Program<'a>,
    functions: Vec<Digest>,
}

/// An item's text with a number in place of each name.
struct Shape {
    digest: Digest,
    /// The items that the numbers stand for.
    mentions: Vec<Mention>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Mention {
    item: ItemId,
    is_opaque: bool,
}

struct Digester<'a> {
    module: &'a Module<'a>,
    /// Many functions reach one large table, whose text is read only once.
    shapes: HashMap<ItemId, Shape>,
    /// The digests of the functions done so far.
    functions: HashMap<ItemId, Digest>,
}

impl<'a> Keys<'a> {
    pub fn new(program: &'a Program<'a>) -> Self {
        let module = program.module;
        let mut digester = Digester { module, shapes: HashMap::new(), functions: HashMap::new() };
        let settings: Vec<Digest> =
            program.settings.iter().map(|&id| digester.with_all_it_reaches(id)).collect();
        let callees_first =
            program.roots.iter().flat_map(|root| root.introduces.iter().chain([&root.function]));
        for function in callees_first.map(|&id| &program.functions[id]) {
            let text = digester.with_all_it_reaches(function.item);
            let uses = program.use_lists.order_within(function.item);
            let digest = digest_of(&(&settings, text, uses, function.is_tail_called));
            digester.functions.insert(function.item, digest);
        }
        let functions = program.functions.iter().map(|function| digester.functions[&function.item]).collect();
        Self { program, functions }
    }

    /// Returns the key of one piece. A piece tells the order of what its function introduces.
    pub fn of(&self, wanted: Wanted) -> Digest {
        let name = |&id: &FunctionId| self.program.functions[id].name;
        let introduced: Vec<&[u8]> =
            self.program.unordered_callees(wanted.function).iter().map(name).collect();
        digest_of(&(self.functions[wanted.function], wanted.offset, introduced))
    }
}

impl Digester<'_> {
    fn with_all_it_reaches(&mut self, start: ItemId) -> Digest {
        let mut hasher = Hasher::new();
        let mut reached = vec![Mention { item: start, is_opaque: false }];
        let mut numbers = HashMap::from([(reached[0], 0)]);
        let mut next = 0;
        while let Some(&Mention { item, is_opaque }) = reached.get(next) {
            next += 1;
            if is_opaque {
                continue;
            }
            if let Some(callee) = self.functions.get(&item) {
                hasher.update(callee);
                continue;
            }
            let shape = self.shapes.entry(item).or_insert_with(|| Shape::of(self.module, item));
            hasher.update(&shape.digest);
            for &mention in &shape.mentions {
                let number = *numbers.entry(mention).or_insert_with(|| {
                    reached.push(mention);
                    reached.len() as u32 - 1
                });
                hasher.update(&number.to_le_bytes());
            }
        }
        hasher.finalize().into()
    }
}

impl Shape {
    fn of(module: &Module, id: ItemId) -> Self {
        let text = module.items[id].text;
        let mut blanked = [lasting_name(module, id), b"\0"].concat();
        let (mut mentions, mut numbers) = (Vec::new(), HashMap::new());
        let mut end = 0;
        for (name, item) in module.mentions(text) {
            let before = &text[end..name.start];
            let is_opaque = OPAQUE_ATTACHMENTS.iter().any(|kind| before.ends_with(kind));
            let mention = Mention { item, is_opaque };
            let number = *numbers.entry(mention).or_insert_with(|| {
                mentions.push(mention);
                mentions.len() as u32
            });
            // No IR text holds a zero byte.
            blanked.extend_from_slice(before);
            blanked.push(0);
            blanked.extend(number.to_le_bytes());
            end = name.end;
        }
        blanked.extend_from_slice(&text[end..]);
        mentions.extend(module.own_comdat(id).map(|item| Mention { item, is_opaque: false }));
        Self { digest: blake3::hash(&blanked).into(), mentions }
    }
}

/// Returns as much of an item's name as can show in a function's code.
fn lasting_name<'a>(module: &Module<'a>, id: ItemId) -> &'a [u8] {
    let item = &module.items[id];
    let name = item.bare_name();
    let stem = name.trim_end_with(|letter| letter.is_ascii_digit()).strip_suffix(b".").unwrap_or(name);
    match item.kind {
        ItemKind::Attributes | ItemKind::Metadata => b"",
        ItemKind::Type => stem,
        // Shared memory is laid out in the order of its names.
        ItemKind::Variable if !item.text.contains_str(" addrspace(3) ") => stem,
        _ => name,
    }
}
