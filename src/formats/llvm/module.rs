//! An index of a module's IR text: its items, and which of them each one names. No text is copied.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use bstr::ByteSlice;

use super::syntax;
use crate::formats::FormatError;

/// An item's place in [`Module::items`].
pub type ItemId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ItemKind {
    /// The data layout or the triple.
    Target,
    Type,
    Comdat,
    /// A variable, or an alias.
    Variable,
    Declaration,
    Function,
    Attributes,
    NamedMetadata,
    Metadata,
}

/// One top-level entity.
#[derive(Debug)]
pub struct Item<'a> {
    pub kind: ItemKind,
    /// The name has its sigil and quotes.
    pub name: &'a [u8],
    /// The text is whole lines.
    pub text: &'a [u8],
    /// The other items that the text names, each once, in the order of their first mention.
    pub references: Vec<ItemId>,
}

#[derive(Debug, Default)]
pub struct Module<'a> {
    /// The items are in the order of the text.
    pub items: Vec<Item<'a>>,
    /// What follows `uselistorder` on each such line outside a function.
    pub use_list_orders: Vec<&'a [u8]>,
    by_name: HashMap<&'a [u8], ItemId>,
    has_numbered_types: bool,
}

impl<'a> Item<'a> {
    pub fn first_line(&self) -> &'a [u8] {
        self.text.lines().next().unwrap_or_default()
    }

    /// Returns the name as an object file spells it.
    pub fn bare_name(&self) -> &'a [u8] {
        syntax::bare(self.name)
    }
}

impl<'a> Module<'a> {
    /// Fails on any line of a kind that is not listed here, such as the module's own assembly.
    pub fn read(text: &'a [u8]) -> Result<Self, FormatError> {
        let mut module = Self::default();
        let mut rest = text;
        while !rest.is_empty() {
            let end: &[u8] = if rest.starts_with(b"define ") { b"\n}\n" } else { b"\n" };
            let length = rest.find(end).ok_or_else(|| FormatError::malformed("the IR ends too early"))?;
            let (entity, after) = rest.split_at(length + end.len());
            module.add(entity)?;
            rest = after;
        }
        for id in 0..module.items.len() {
            module.items[id].references = module.references_of(id);
        }
        Ok(module)
    }

    fn add(&mut self, text: &'a [u8]) -> Result<(), FormatError> {
        if let Some(order) = text.strip_prefix(b"uselistorder ") {
            self.use_list_orders.push(order.trim_ascii_end());
            return Ok(());
        }
        let first_name = || syntax::names(text).next();
        let (kind, name) = match text {
            [b'\n' | b';', ..] => return Ok(()),
            _ if text.starts_with(b"source_filename = ") => return Ok(()),
            _ if text.starts_with(b"target ") => (ItemKind::Target, text.find(" = ").map(|end| 0..end)),
            _ if text.starts_with(b"define ") => (ItemKind::Function, syntax::first_global(text)),
            _ if text.starts_with(b"declare ") => (ItemKind::Declaration, syntax::first_global(text)),
            _ if text.starts_with(b"attributes #") => (ItemKind::Attributes, first_name()),
            [b'%', ..] => (ItemKind::Type, first_name()),
            [b'$', ..] => (ItemKind::Comdat, first_name()),
            [b'@', ..] => (ItemKind::Variable, first_name()),
            [b'!', b'0'..=b'9', ..] => (ItemKind::Metadata, first_name()),
            [b'!', ..] => (ItemKind::NamedMetadata, first_name()),
            _ => (ItemKind::Target, None),
        };
        let Some(name) = name.map(|name| &text[name]) else {
            let start = text.trim_ascii_end().get(..24).unwrap_or(text.trim_ascii_end());
            return Err(FormatError::malformed(format!("the IR has a line '{}'", start.as_bstr())));
        };
        self.has_numbered_types |= kind == ItemKind::Type && is_numbered(name);
        self.by_name.insert(name, self.items.len());
        self.items.push(Item { kind, name, text, references: Vec::new() });
        Ok(())
    }

    /// Finds the item that a name in another item's text refers to.
    ///
    /// A local value that is named like a type is taken for that type.
    pub fn resolve(&self, name: &[u8]) -> Option<ItemId> {
        let may_be_item = match name.first()? {
            b'%' => self.has_numbered_types || !is_numbered(name),
            b'!' => is_numbered(name),
            _ => true,
        };
        if may_be_item { self.by_name.get(name).copied() } else { None }
    }

    /// Finds every mention of an item in `text`.
    pub fn mentions(&self, text: &[u8]) -> impl Iterator<Item = (Range<usize>, ItemId)> {
        syntax::names(text).filter_map(move |name| Some((name.clone(), self.resolve(&text[name])?)))
    }

    /// Finds the comdat with the name of a function or variable, which `comdat` alone refers to.
    pub fn own_comdat(&self, id: ItemId) -> Option<ItemId> {
        self.resolve(&[b"$", self.items[id].name.strip_prefix(b"@")?].concat())
    }

    fn references_of(&self, id: ItemId) -> Vec<ItemId> {
        let mut seen = HashSet::from([id]);
        let mentioned = self.mentions(self.items[id].text).map(|(_, other)| other);
        mentioned.chain(self.own_comdat(id)).filter(|&other| seen.insert(other)).collect()
    }

    pub fn of_kind(&self, kind: ItemKind) -> impl Iterator<Item = (ItemId, &Item<'a>)> {
        self.items.iter().enumerate().filter(move |(_, item)| item.kind == kind)
    }

    /// Returns `roots` and all that they refer to, directly or not, in the module's order.
    pub fn closure(&self, roots: impl IntoIterator<Item = ItemId>) -> Vec<ItemId> {
        let mut pending: Vec<ItemId> = roots.into_iter().collect();
        let mut reached = HashSet::new();
        while let Some(id) = pending.pop() {
            if reached.insert(id) {
                pending.extend(&self.items[id].references);
            }
        }
        let mut reached = Vec::from_iter(reached);
        reached.sort_unstable();
        reached
    }
}

/// Tells whether a name is a number, as `@0` is.
pub fn is_numbered(name: &[u8]) -> bool {
    name.get(1).is_some_and(u8::is_ascii_digit)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const SAMPLE: &str = r#"; ModuleID = 'a.hip'
source_filename = "a.hip"
target triple = "amdgcn-amd-amdhsa"

%struct.S = type { i32 }
$k = comdat any
@.str = private constant [3 x i8] c"@g\00"
@g = global ptr getelementptr (i8, ptr @.str, i64 1)

; Function Attrs: nounwind
define void @k(%struct.S %0) #0 comdat {
  call void @llvm.f(ptr @.str), !tbaa !1
  call void @llvm.f(ptr getelementptr (i8, ptr @.str, i64 1))
  ret void
}

declare void @llvm.f(ptr)
uselistorder ptr @llvm.f, { 1, 0 }
attributes #0 = { nounwind }
!llvm.ident = !{!0}
!0 = !{!"clang"}
!1 = distinct !{!1}
"#;

    #[test]
    fn a_closure_has_all_that_an_item_needs_and_no_more() {
        let module = Module::read(SAMPLE.as_bytes()).unwrap();
        let reached = module.closure(module.resolve(b"@k"));
        let names: Vec<_> = reached.iter().map(|&id| module.items[id].name.as_bstr()).collect();
        assert_eq!(names, ["%struct.S", "$k", "@.str", "@k", "@llvm.f", "#0", "!1"]);
        assert_eq!(module.use_list_orders, [b"ptr @llvm.f, { 1, 0 }"]);
    }

    #[test]
    fn unknown_lines_and_cut_text_are_refused() {
        assert!(Module::read(format!("module asm \"nop\"\n{SAMPLE}").as_bytes()).is_err());
        assert!(Module::read(SAMPLE.split("ret void").next().unwrap().as_bytes()).is_err());
    }
}
