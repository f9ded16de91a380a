//! Cuts a program into parts, and writes each as a module of its own.
//!
//! A part has the functions that are wanted of it, all that they reach, and a stub: an empty kernel that
//! comes last. The stub calls what would otherwise have no caller, or no tail call where the whole module
//! has one. It also takes the padding that the last entry of `.eh_frame` gets.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::io::{self, Write};

use bstr::ByteSlice;

use super::portable;
use super::program::{Function, FunctionId, Program};
use crate::formats::llvm::module::{ItemId, ItemKind};

pub const STUB: &str = "hipdrv.stub";
/// No function is aligned to less than this.
pub const INSTRUCTION_SIZE: u64 = 4;
/// The code generator picks one of these for a function, by how often it expects it to run.
pub const CODE_SECTIONS: [&str; 3] = [".text.", ".text.unlikely.", ".text.hot."];

/// Where the finished object has its functions. A part always gives each a section of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sections {
    /// Only a function in a comdat has its own.
    Shared,
    PerFunction,
}

/// A function to generate, and how far into its section it is to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Wanted {
    pub function: FunctionId,
    pub offset: u64,
}

#[derive(Debug, Default)]
pub struct Part {
    pub wanted: Vec<Wanted>,
    /// All that the part holds, in the module's order.
    pub items: Vec<ItemId>,
    /// The size of its functions' text, which stands for their cost.
    pub size: usize,
}

impl Sections {
    pub fn is_shared_by(self, function: &Function) -> bool {
        self == Self::Shared && !function.is_in_comdat
    }
}

impl Wanted {
    /// Asks for every function. One that may follow another closely starts one instruction into its
    /// section, since how far it is then moved shows its alignment.
    pub fn all(program: &Program, sections: Sections) -> Vec<Self> {
        let wanted = program.functions.iter().enumerate().map(|(id, function)| {
            let follows_closely = sections.is_shared_by(function) && !function.is_kernel;
            Self { function: id, offset: if follows_closely { INSTRUCTION_SIZE } else { 0 } }
        });
        wanted.collect()
    }
}

/// Shares `wanted` among at most `count` parts of about one size, and returns the largest first.
pub fn cut(program: &Program, wanted: &[Wanted], count: usize) -> Vec<Part> {
    let item_of = |wanted: &Wanted| program.functions[wanted.function].item;
    let callees = wanted.iter().flat_map(|wanted| &program.functions[wanted.function].callees);
    let called = program.module.closure(callees.map(|&callee| program.functions[callee].item));
    let (mut carried, mut callers): (Vec<Wanted>, Vec<Wanted>) =
        wanted.iter().partition(|wanted| called.binary_search(&item_of(wanted)).is_ok());

    callers.sort_by_key(|wanted| Reverse(program.functions[wanted.function].size));
    let mut groups = vec![Vec::new(); count.max(1).min(callers.len())];
    let mut loads: BinaryHeap<Reverse<(usize, usize)>> =
        (0..groups.len()).map(|group| Reverse((0, group))).collect();
    for wanted in callers {
        let mut lightest = loads.peek_mut().expect("there is a group for the first caller");
        let Reverse((load, group)) = &mut *lightest;
        *load += program.functions[wanted.function].size;
        groups[*group].push(wanted);
    }

    let mut parts: Vec<Part> = groups.into_iter().map(|wanted| Part::new(program, wanted)).collect();
    // A callee is generated with its callers anyway, so the first part that has it gives it.
    for part in &mut parts {
        part.wanted
            .extend(carried.extract_if(.., |wanted| part.items.binary_search(&item_of(wanted)).is_ok()));
    }
    parts.sort_by_key(|part| Reverse(part.size));
    parts
}

impl Part {
    pub fn new(program: &Program, wanted: Vec<Wanted>) -> Self {
        let roots = wanted.iter().map(|wanted| program.functions[wanted.function].item);
        let mut part = Self { items: with_settings(program, roots), wanted, size: 0 };
        part.size = part.functions(program).map(|id| program.functions[id].size).sum();
        part
    }

    pub fn functions(&self, program: &Program) -> impl Iterator<Item = FunctionId> {
        self.items.iter().filter_map(|&id| program.function_at(id))
    }

    pub fn write(&self, program: &Program, out: &mut impl Write) -> io::Result<()> {
        write_items(program, &self.items, out)?;
        program.use_lists.write(&self.items, out)?;
        for wanted in self.wanted.iter().filter(|wanted| wanted.offset > 0) {
            let name = program.functions[wanted.function].name;
            for prefix in CODE_SECTIONS {
                out.write_all(&[b"module asm \".section \\22", prefix.as_bytes(), name].concat())?;
                writeln!(out, "\\22,\\22ax\\22,@progbits\\0A.zero {}\"", wanted.offset)?;
            }
        }
        let calls: Vec<u8> = self.lacking_calls(program).flat_map(|callee| call(program, callee)).collect();
        write_stub(program, "", &calls, out)
    }

    /// Returns the local functions that the part does not call as the whole module does.
    fn lacking_calls<'a>(&self, program: &'a Program) -> impl Iterator<Item = &'a Function<'a>> {
        let (mut called, mut tail_called) = (HashSet::<FunctionId>::new(), HashSet::<FunctionId>::new());
        for caller in self.functions(program).map(|id| &program.functions[id]) {
            called.extend(&caller.callees);
            tail_called.extend(&caller.tail_callees);
        }
        let lacks_call = move |id: &FunctionId| match &program.functions[*id] {
            function if !function.is_local => false,
            function if function.is_tail_called => !tail_called.contains(id),
            _ => !called.contains(id),
        };
        self.functions(program).filter(lacks_call).map(|id| &program.functions[id])
    }
}

/// Returns `roots`, what describes the module as a whole, and all that those reach.
pub fn with_settings(program: &Program, roots: impl Iterator<Item = ItemId>) -> Vec<ItemId> {
    program.module.closure(roots.chain(program.settings.iter().copied()))
}

pub fn write_items(program: &Program, items: &[ItemId], out: &mut impl Write) -> io::Result<()> {
    items.iter().try_for_each(|&id| out.write_all(program.module.items[id].text))
}

fn call(program: &Program, callee: &Function) -> Vec<u8> {
    let arguments = callee.signature.parameters.iter().map(|kind| [kind, &b" zeroinitializer"[..]].concat());
    let opcode: &[u8] = if callee.is_tail_called { b"  tail call " } else { b"  call " };
    let name = program.module.items[callee.item].name;
    [opcode, callee.signature.result, b" ", name, b"(", &bstr::join(", ", arguments), b")\n"].concat()
}

/// The stub gets those attributes of the first function that bear on the module, and none that set limits.
pub fn write_stub(program: &Program, comdat: &str, body: &[u8], out: &mut impl Write) -> io::Result<()> {
    let first = program.module.of_kind(ItemKind::Function).next();
    let attributes =
        first.into_iter().flat_map(|(_, function)| portable::attributes(program.module, function));
    let attributes = attributes.filter(|word| {
        word.starts_with(b"uwtable") || word.starts_with(b"\"target-") || portable::is_float_option(word)
    });
    let attributes = bstr::join(" ", attributes);
    writeln!(
        out,
        "define protected amdgpu_kernel void @{STUB}() nounwind {} {comdat} {{",
        attributes.as_bstr()
    )?;
    out.write_all(body)?;
    writeln!(out, "  ret void\n}}")
}
