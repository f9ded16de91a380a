//! The order of the uses of globals and constant expressions, carried from a module to a part of it.
//!
//! LLVM keeps a list of each value's uses, and some passes work through it in order. Reading text gives
//! every list a fixed order, and a `uselistorder` line then permutes it into the order that it had. Such a
//! line inside a function is copied with the function. One outside counts the uses in the whole module, so
//! a part needs a line of its own.
//!
//! Defined functions, and constants that hold no global, are left out: no pass of the code generator
//! depends on the order of their uses.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use bstr::ByteSlice;

use super::module::{ItemId, ItemKind, Module};
use super::syntax;
use crate::formats::FormatError;

/// The words that may stand between a constant expression's opcode and its operands.
const FLAGS: [&[u8]; 4] = [b"inbounds", b"nusw", b"nuw", b"nsw"];

/// A global or a constant that holds one. Values are numbered by their text.
type ValueId = u32;

/// One operand in the module.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    /// It belongs to a variable or to an instruction. The number counts through the item.
    OfItem(u32, u32),
    /// It belongs to a constant, which exists once however often the text spells it.
    OfConstant(ValueId, u32),
}

#[derive(Default)]
pub struct UseLists<'a> {
    values: HashMap<&'a [u8], ValueId>,
    /// Each item's uses, in the order in which reading its text makes them.
    uses: HashMap<ItemId, Vec<(ValueId, Operand)>>,
    /// Where each function is declared. A use before that place is a forward reference.
    declarations: HashMap<ValueId, ItemId>,
    /// Each operand's true place in its value's list.
    ranks: HashMap<Operand, u32>,
    /// The values that have a `uselistorder` line, with their type and text.
    permuted: Vec<(ValueId, &'a [u8])>,
}

/// An open bracket, and the values found inside it so far.
struct Bracket {
    /// Where the constant starts that the bracket belongs to, if it belongs to one.
    constant: Option<usize>,
    operands: Vec<ValueId>,
}

impl<'a> UseLists<'a> {
    /// Fails if a line counts other uses than this reader finds.
    pub fn read(module: &Module<'a>) -> Result<Self, FormatError> {
        let mut lists = Self::default();
        for (id, item) in module.items.iter().enumerate() {
            match item.kind {
                ItemKind::Declaration => {
                    let value = lists.value(item.name);
                    lists.declarations.insert(value, id);
                }
                ItemKind::Variable => lists.read_line(module, id, &item.text[item.name.len()..]),
                ItemKind::Function => {
                    for line in item.text.lines().skip(1).filter(|line| line.contains(&b'@')) {
                        lists.read_line(module, id, line);
                    }
                }
                _ => {}
            }
        }
        let as_read = lists.as_read(0..module.items.len());
        lists.ranks = as_read.values().flat_map(|operands| operands.iter().copied().zip(0..)).collect();
        for line in &module.use_list_orders {
            lists.permute(module, line, &as_read).ok_or_else(|| {
                FormatError::malformed("a use-list order does not fit the uses of its value")
            })?;
        }
        Ok(lists)
    }

    fn value(&mut self, text: &'a [u8]) -> ValueId {
        let next = self.values.len() as ValueId;
        *self.values.entry(text).or_insert(next)
    }

    fn read_line(&mut self, module: &Module, id: ItemId, line: &'a [u8]) {
        let mut uses = self.uses.remove(&id).unwrap_or_default();
        let (mut open, mut own) = (Vec::<Bracket>::new(), Vec::new());
        let mut at = 0;
        while let Some(&byte) = line.get(at) {
            let start = at;
            at += 1;
            let mut found = Vec::new();
            match byte {
                b'"' => at = syntax::end_of_string(line, start),
                b'@' => {
                    at = syntax::end_of_name(line, start);
                    if !is_defined_function(module, &line[start..at]) {
                        found.push(self.value(&line[start..at]));
                    }
                }
                b'(' | b'[' | b'{' | b'<' => {
                    open.push(Bracket { constant: start_of_constant(line, start), operands: Vec::new() })
                }
                b')' | b']' | b'}' | b'>' => match open.pop() {
                    Some(Bracket { constant: Some(first), operands }) if !operands.is_empty() => {
                        let constant = self.value(&line[first..at]);
                        let numbered = operands.into_iter().zip(0..);
                        uses.extend(numbered.map(|(value, nth)| (value, Operand::OfConstant(constant, nth))));
                        found.push(constant);
                    }
                    Some(bracket) => found = bracket.operands,
                    None => {}
                },
                _ => continue,
            }
            open.last_mut().map_or(&mut own, |bracket| &mut bracket.operands).extend(found);
        }
        // An instruction is made after the constants among its operands.
        for value in own {
            uses.push((value, Operand::OfItem(id as u32, uses.len() as u32)));
        }
        self.uses.insert(id, uses);
    }

    /// Returns each value's list as it is after LLVM has read the text of `items`.
    fn as_read(&self, items: impl Iterator<Item = ItemId>) -> HashMap<ValueId, Vec<Operand>> {
        let mut seen = HashSet::new();
        let mut lists: HashMap<ValueId, (Vec<Operand>, Vec<Operand>)> = HashMap::new();
        for id in items {
            for &(value, operand) in self.uses.get(&id).into_iter().flatten() {
                if matches!(operand, Operand::OfConstant(..)) && !seen.insert(operand) {
                    continue;
                }
                let (forward, others) = lists.entry(value).or_default();
                match self.declarations.get(&value) {
                    Some(&declaration) if id < declaration => forward.push(operand),
                    _ => others.push(operand),
                }
            }
        }
        // A new use goes to the front. Resolving forward references reverses those once more.
        let in_order =
            |(forward, others): (Vec<_>, Vec<_>)| others.into_iter().rev().chain(forward).collect();
        lists.into_iter().map(|(value, uses)| (value, in_order(uses))).collect()
    }

    fn permute(
        &mut self,
        module: &Module,
        line: &'a [u8],
        as_read: &HashMap<ValueId, Vec<Operand>>,
    ) -> Option<()> {
        let (typed_value, ranks) = line.strip_suffix(b" }")?.rsplit_once_str(", { ")?;
        let text = typed_value.get(syntax::leading_type(typed_value).len() + 1..)?;
        if syntax::first_global(text).is_none() || is_defined_function(module, text) {
            return Some(());
        }
        let value = *self.values.get(text)?;
        let ranks: Vec<u32> =
            ranks.split_str(", ").map(|rank| rank.to_str().ok()?.parse().ok()).collect::<Option<_>>()?;
        let operands = as_read.get(&value).filter(|operands| operands.len() == ranks.len())?;
        self.ranks.extend(operands.iter().copied().zip(ranks));
        self.permuted.push((value, typed_value));
        Some(())
    }

    /// Numbers a function's uses in the order of its text, and returns the numbers in the true order,
    /// value by value. Nothing outside the function shows in them.
    pub fn order_within(&self, function: ItemId) -> Vec<u32> {
        let mut first_uses = HashMap::new();
        let mut uses = Vec::new();
        for (&(value, operand), nth) in self.uses.get(&function).into_iter().flatten().zip(0..) {
            if matches!(operand, Operand::OfItem(..)) {
                uses.push((*first_uses.entry(value).or_insert(nth), self.ranks[&operand], nth));
            }
        }
        uses.sort_unstable();
        uses.into_iter().map(|(_, _, nth)| nth).collect()
    }

    /// Writes the lines that a module of only `items` needs.
    pub fn write(&self, items: &[ItemId], out: &mut impl Write) -> io::Result<()> {
        let as_read = self.as_read(items.iter().copied());
        for (value, typed_value) in &self.permuted {
            let operands = as_read.get(value).map_or(&[][..], Vec::as_slice);
            let ranks: Vec<u32> = operands.iter().map(|operand| self.ranks[operand]).collect();
            // LLVM refuses a line that changes nothing.
            if ranks.is_sorted() {
                continue;
            }
            let mut sorted = ranks.clone();
            sorted.sort_unstable();
            let places: Vec<String> =
                ranks.iter().map(|rank| sorted.partition_point(|other| other < rank).to_string()).collect();
            out.write_all(&[b"uselistorder ", *typed_value].concat())?;
            writeln!(out, ", {{ {} }}", places.join(", "))?;
        }
        Ok(())
    }
}

fn is_defined_function(module: &Module, name: &[u8]) -> bool {
    module.resolve(name).is_some_and(|id| module.items[id].kind == ItemKind::Function)
}

/// Returns where the constant starts whose operands follow the bracket at `at`.
fn start_of_constant(line: &[u8], at: usize) -> Option<usize> {
    match (line[at], line[..at].last(), line.get(at + 1)) {
        (b'(', Some(b' '), _) => {
            let mut start = at;
            for word in line[..at - 1].rsplit(|&byte| byte == b' ') {
                start -= word.len() + 1;
                if !FLAGS.contains(&word) {
                    break;
                }
            }
            Some(start)
        }
        // These hold a call's arguments, a phi's pair or an operand bundle, and a packed structure's fields.
        (b'(', ..) | (b'[', _, Some(b' ')) | (b'{', Some(b'<'), _) => None,
        _ => Some(at),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes functions that use a variable, an expression of it and a declaration, which stands among them.
    fn any_items(rng: &mut fastrand::Rng) -> Vec<String> {
        let operands = ["@v", "getelementptr inbounds nuw (i8, ptr @v, i64 4)", "null"];
        let mut items: Vec<String> = (0..rng.usize(2..6))
            .map(|nth| {
                let calls = (0..rng.usize(2..6))
                    .map(|_| format!("  call void @llvm.f(ptr {})\n", rng.choice(operands).unwrap()));
                format!("define void @f{nth}() {{\n{}}}\n", calls.collect::<String>())
            })
            .collect();
        items.insert(rng.usize(..=items.len()), "declare void @llvm.f(ptr)\n".into());
        items.insert(0, "@v = global i64 0\n".into());
        items
    }

    #[test]
    fn a_part_keeps_the_order_within_each_function() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut lines_written = 0;
        for _ in 0..200 {
            let items = any_items(&mut rng);
            let mut text = items.concat();
            let plain = Module::read(text.as_bytes()).unwrap();
            let plain = UseLists::read(&plain).unwrap();
            let counts = plain.as_read(0..items.len());
            let mut values: Vec<_> = plain.values.iter().collect();
            values.sort();
            let mut orders = String::new();
            for (value, id) in values {
                let mut ranks: Vec<_> = (0..counts[id].len()).map(|rank| rank.to_string()).collect();
                rng.shuffle(&mut ranks);
                orders += &format!("uselistorder ptr {}, {{ {} }}\n", value.as_bstr(), ranks.join(", "));
            }
            text += &orders;
            let whole = UseLists::read(&Module::read(text.as_bytes()).unwrap()).unwrap();

            let kept: Vec<ItemId> =
                (0..items.len()).filter(|&id| !items[id].starts_with("define") || rng.bool()).collect();
            let mut part: Vec<u8> = kept.iter().flat_map(|&id| items[id].bytes()).collect();
            whole.write(&kept, &mut part).unwrap();
            let module = Module::read(&part).unwrap();
            lines_written += module.use_list_orders.len();
            let lists = UseLists::read(&module).unwrap();
            for (in_part, &in_whole) in kept.iter().enumerate() {
                assert_eq!(lists.order_within(in_part), whole.order_within(in_whole), "{text}");
            }
        }
        assert!(lines_written > 100);
    }

    #[test]
    fn uses_before_a_declaration_come_last_and_in_order() {
        let calls = "  call void @llvm.f()\n  call void @llvm.f()\n}\n";
        let text =
            format!("define void @a() {{\n{calls}declare void @llvm.f()\ndefine void @b() {{\n{calls}");
        let lists = UseLists::read(&Module::read(text.as_bytes()).unwrap()).unwrap();
        assert_eq!((lists.order_within(0), lists.order_within(2)), (vec![0, 1], vec![1, 0]));
    }

    #[test]
    fn a_line_that_counts_other_uses_is_refused() {
        let text = super::super::module::tests::SAMPLE;
        let read = |text: &str| UseLists::read(&Module::read(text.as_bytes()).unwrap()).is_ok();
        assert!(read(&format!("{text}uselistorder ptr @.str, {{ 1, 0 }}\n")));
        assert!(!read(&format!("{text}uselistorder ptr @.str, {{ 1, 0, 2 }}\n")));
    }
}
