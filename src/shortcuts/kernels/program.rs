//! A module's functions and variables, once it is known that its code can be generated piece by piece.
//!
//! In a [`Program`], a function's code depends only on its own text, on what that text reaches, on the
//! module's flags, and on whether any call of it is a tail call. `docs/kernels.md` lists what else the
//! code generator lets cross from one function to another; a module with any of that is refused here.

use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;

use super::whole::Whole;
use crate::formats::llvm::module::{Item, ItemId, ItemKind, Module, is_numbered};
use crate::formats::llvm::syntax::{self, Signature};
use crate::formats::llvm::use_lists::UseLists;

/// What this shortcut adds to a module has a name that starts so.
pub const OWN_PREFIX: &str = "hipdrv.";
const SHARED_MEMORY: &[u8] = b"addrspace(3)";
const ADDRESS_SPACES: [&[u8]; 3] = [b"addrspace(1)", SHARED_MEMORY, b"addrspace(4)"];
/// The scheduler keeps what it learns for this one in static variables.
const STATEFUL_INTRINSIC: &[u8] = b"llvm.amdgcn.iglp.opt";

/// A function's place in [`Program::functions`].
pub type FunctionId = usize;

pub struct Program<'a> {
    pub module: &'a Module<'a>,
    pub use_lists: UseLists<'a>,
    /// The items that describe the module as a whole, such as its flags.
    pub settings: Vec<ItemId>,
    /// The defined functions are in the module's order.
    pub functions: Vec<Function<'a>>,
    /// So are the variables.
    pub variables: Vec<Variable<'a>>,
    /// The functions that code generation starts from, in its order.
    pub roots: Vec<Root>,
}

pub struct Function<'a> {
    pub item: ItemId,
    pub name: &'a [u8],
    pub signature: Signature<'a>,
    pub size: usize,
    pub is_kernel: bool,
    pub is_local: bool,
    pub is_in_comdat: bool,
    pub is_address_significant: bool,
    pub is_called: bool,
    /// A local function that no one tail-calls saves no registers, so its code depends on this.
    pub is_tail_called: bool,
    /// The callees are in the order of the text.
    pub callees: Vec<FunctionId>,
    pub tail_callees: HashSet<FunctionId>,
    /// The variables that it names, and then those that their initializers name.
    pub variables: Vec<ItemId>,
}

pub struct Variable<'a> {
    pub item: ItemId,
    pub name: &'a [u8],
    pub address_space: &'a [u8],
    /// It has bytes in the object, unlike shared memory and LLVM's lists.
    pub is_data: bool,
    pub is_address_significant: bool,
}

pub struct Root {
    pub function: FunctionId,
    /// What it reaches and no earlier root does, each function after its callees.
    pub introduces: Vec<FunctionId>,
}

impl<'a> Program<'a> {
    pub fn new(module: &'a Module<'a>) -> Result<Self, Whole> {
        module.items.iter().try_for_each(|item| check_item(module, item))?;
        let variables = module.of_kind(ItemKind::Variable).map(|(id, _)| Variable::new(module, id));
        let variables: Vec<Variable> = variables.collect::<Result<_, _>>()?;
        let functions = module.of_kind(ItemKind::Function).map(|(id, _)| Function::new(module, id));
        let mut functions: Vec<Function> = functions.collect::<Result<_, _>>()?;
        read_calls(module, &mut functions)?;
        check_shared_memory(module, &functions, &variables)?;
        let roots = find_roots(&functions)?;
        let settings = module.of_kind(ItemKind::Target).chain(module.of_kind(ItemKind::NamedMetadata));
        let settings = settings.map(|(id, _)| id).collect();
        Ok(Self { module, use_lists: UseLists::read(module)?, settings, functions, variables, roots })
    }

    /// Returns the function that is the item `id`.
    pub fn function_at(&self, id: ItemId) -> Option<FunctionId> {
        self.functions.binary_search_by_key(&id, |function| function.item).ok()
    }

    /// Returns what `function` introduces, if it is a root and those functions could come in several orders.
    pub fn unordered_callees(&self, function: FunctionId) -> &[FunctionId] {
        match self.roots.binary_search_by_key(&function, |root| root.function) {
            Ok(root) if self.roots[root].introduces.len() > 1 => &self.roots[root].introduces,
            _ => &[],
        }
    }

    pub fn kernel_count(&self) -> usize {
        self.functions.iter().filter(|function| function.is_kernel).count()
    }
}

fn check_item(module: &Module, item: &Item) -> Result<(), Whole> {
    let name = item.bare_name();
    let referred = || item.references.iter().map(|&id| &module.items[id]);
    match item.kind {
        ItemKind::Declaration if name == STATEFUL_INTRINSIC => Err(Whole::Intrinsic(name.into())),
        ItemKind::Declaration if !name.starts_with(b"llvm.") => Err(Whole::Undefined(name.into())),
        // The symbol of an unnamed global is numbered as the code generator meets it.
        ItemKind::Function | ItemKind::Variable
            if is_numbered(item.name) || name.contains(&b'\\') || name.starts_with(OWN_PREFIX.as_bytes()) =>
        {
            Err(Whole::UnusualSymbol(name.into()))
        }
        ItemKind::Variable => {
            // A variable that is in a function's comdat counts as naming that function.
            let comdats = referred().filter(|other| other.kind == ItemKind::Comdat);
            let owners = comdats.filter_map(|comdat| module.resolve(&[b"@", &comdat.name[1..]].concat()));
            let mut named = referred().chain(owners.map(|id| &module.items[id]));
            match named.find(|other| other.kind == ItemKind::Function) {
                Some(function) => Err(Whole::AddressTaken(function.bare_name().into())),
                None => Ok(()),
            }
        }
        ItemKind::Metadata if referred().any(|other| other.name.starts_with(b"@")) => {
            Err(Whole::Metadata(item.name.into()))
        }
        _ => Ok(()),
    }
}

impl<'a> Variable<'a> {
    fn new(module: &Module<'a>, id: ItemId) -> Result<Self, Whole> {
        let (item, name) = (&module.items[id], module.items[id].bare_name());
        let unusual = || Whole::UnusualSymbol(name.into());
        let mut words = syntax::words(item.text).skip(2);
        let qualifiers: Vec<&[u8]> =
            words.by_ref().take_while(|word| !matches!(*word, b"global" | b"constant" | b"alias")).collect();
        // An alias has no address space here, and a named barrier gets its number across the module.
        let address_space =
            *qualifiers.iter().find(|word| ADDRESS_SPACES.contains(word)).ok_or_else(unusual)?;
        let is_list = matches!(name, b"llvm.used" | b"llvm.compiler.used");
        let is_llvms = name.starts_with(b"llvm.");
        let is_data = address_space != SHARED_MEMORY && !is_list;
        let has_target_type = |id: ItemId| module.items[id].text.contains_str(" target(\"");
        if is_llvms && !is_list && !name.starts_with(b"llvm.amdgcn.")
            || address_space == SHARED_MEMORY && module.closure([id]).into_iter().any(has_target_type)
        {
            return Err(unusual());
        }
        if is_data && qualifiers.iter().any(|word| word.starts_with(b"extern_") || *word == b"external") {
            return Err(Whole::Undefined(name.into()));
        }
        let is_address_significant =
            !is_llvms && !qualifiers.iter().any(|word| word.ends_with(b"unnamed_addr"));
        Ok(Self { item: id, name, address_space, is_data, is_address_significant })
    }
}

impl<'a> Function<'a> {
    fn new(module: &Module<'a>, id: ItemId) -> Result<Self, Whole> {
        let item = &module.items[id];
        let (name, line) = (item.bare_name(), item.first_line());
        let unusual = || Whole::UnusualSymbol(name.into());
        let signature = syntax::first_global(line).and_then(|name| Signature::read(line, name));
        let signature = signature.filter(|own| !own.parameters.contains(&&b"..."[..])).ok_or_else(unusual)?;
        let words: Vec<&[u8]> = syntax::words(line).collect();
        let has = |word: &str| words.contains(&word.as_bytes());
        if ["section", "prefix", "prologue", "personality", "gc"].into_iter().any(has)
            || words.iter().any(|word| word.starts_with(b"comdat("))
        {
            return Err(unusual());
        }
        Ok(Self {
            item: id,
            name,
            signature,
            size: item.text.len(),
            is_kernel: has("amdgpu_kernel"),
            is_local: has("internal") || has("private"),
            is_in_comdat: has("comdat"),
            is_address_significant: !has("unnamed_addr") && !has("local_unnamed_addr"),
            is_called: false,
            is_tail_called: false,
            callees: Vec::new(),
            tail_callees: HashSet::new(),
            variables: variables_reached(module, id),
        })
    }
}

fn variables_reached(module: &Module, function: ItemId) -> Vec<ItemId> {
    let (mut reached, mut seen) = (vec![function], HashSet::new());
    let mut next = 0;
    while let Some(&id) = reached.get(next) {
        let referred = module.items[id].references.iter().copied();
        reached.extend(referred.filter(|&id| module.items[id].kind == ItemKind::Variable && seen.insert(id)));
        next += 1;
    }
    reached.split_off(1)
}

/// Returns the word that says what an instruction does, or `tail` and the like for such a call.
fn opcode(line: &[u8]) -> &[u8] {
    let instruction = line.trim_ascii_start();
    let start =
        if instruction.starts_with(b"%") { syntax::end_of_name(instruction, 0) + " = ".len() } else { 0 };
    instruction.get(start..).unwrap_or_default().split(|&byte| byte == b' ').next().unwrap_or_default()
}

/// Finds each function's callees. A function may be named only as the callee of a call of its own type.
fn read_calls(module: &Module, functions: &mut [Function]) -> Result<(), Whole> {
    let ids: HashMap<ItemId, FunctionId> = functions.iter().map(|function| function.item).zip(0..).collect();
    for caller in 0..functions.len() {
        let mut seen = HashSet::new();
        for line in module.items[functions[caller].item].text.lines().skip(1) {
            let opcode = opcode(line);
            let is_tail_call = matches!(opcode, b"tail" | b"musttail");
            let is_call = is_tail_call || matches!(opcode, b"call" | b"notail" | b"invoke" | b"callbr");
            if !is_call && !line.contains(&b'@') {
                continue;
            }
            let mut has_callee = false;
            for (name, id) in module.mentions(line).filter(|(name, _)| line[name.start] == b'@') {
                let is_callee =
                    line.get(name.end) == Some(&b'(') && module.items[id].kind != ItemKind::Variable;
                has_callee |= is_callee;
                let Some(&callee) = ids.get(&id) else { continue };
                let function = &mut functions[callee];
                if function.is_kernel || Signature::read(line, name).as_ref() != Some(&function.signature) {
                    return Err(Whole::AddressTaken(function.name.into()));
                }
                function.is_called = true;
                function.is_tail_called |= is_tail_call;
                if is_tail_call {
                    functions[caller].tail_callees.insert(callee);
                }
                if seen.insert(callee) {
                    functions[caller].callees.push(callee);
                }
            }
            if is_call && !has_callee && !syntax::words(line).any(|word| word == b"asm") {
                return Err(Whole::IndirectCall(functions[caller].name.into()));
            }
        }
    }
    Ok(())
}

/// Shared memory that anything but a kernel names is laid out for the module as a whole. That does no
/// harm where the optimizer has already done it, as it has in lld.
fn check_shared_memory(module: &Module, functions: &[Function], variables: &[Variable]) -> Result<(), Whole> {
    let others = functions.iter().filter(|function| !function.is_kernel).map(|function| function.item);
    let others = others.chain(variables.iter().map(|variable| variable.item));
    let used_elsewhere: HashSet<ItemId> =
        others.flat_map(|id| &module.items[id].references).copied().collect();
    let shared = || variables.iter().filter(|variable| variable.address_space == SHARED_MEMORY);
    let has_address =
        |variable: &Variable| module.items[variable.item].text.contains_str(" !absolute_symbol ");
    let is_laid_out = shared().any(has_address);
    for variable in shared().filter(|variable| !has_address(variable)) {
        let is_sized_at_launch = module.items[variable.item].text.contains_str(" global [0 x ");
        if used_elsewhere.contains(&variable.item) || is_laid_out && !is_sized_at_launch {
            return Err(Whole::SharedMemory(variable.name.into()));
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    Begun,
    Done,
}

/// Walks the call graph as the code generator does: from each function that is not local, in order.
fn find_roots(functions: &[Function]) -> Result<Vec<Root>, Whole> {
    let mut visits = vec![Visit::NotYet; functions.len()];
    let mut roots = Vec::new();
    for root in 0..functions.len() {
        if functions[root].is_local || visits[root] == Visit::Done {
            continue;
        }
        let mut introduces = Vec::new();
        let mut path = vec![(root, functions[root].callees.iter())];
        visits[root] = Visit::Begun;
        while let Some((function, callees)) = path.last_mut() {
            match callees.next().map(|&callee| (callee, visits[callee])) {
                Some((_, Visit::Done)) => {}
                Some((callee, Visit::Begun)) => return Err(Whole::Recursion(functions[callee].name.into())),
                Some((callee, Visit::NotYet)) => {
                    visits[callee] = Visit::Begun;
                    path.push((callee, functions[callee].callees.iter()));
                }
                None => {
                    visits[*function] = Visit::Done;
                    introduces.push(*function);
                    path.pop();
                }
            }
        }
        introduces.pop();
        roots.push(Root { function: root, introduces });
    }
    match visits.iter().position(|&visit| visit == Visit::NotYet) {
        Some(unused) => Err(Whole::UnusualSymbol(functions[unused].name.into())),
        None => Ok(roots),
    }
}
