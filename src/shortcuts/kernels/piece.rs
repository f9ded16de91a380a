//! Takes functions out of a part's object.
//!
//! Every section, symbol and relocation that concerns a function must be of a kind listed here. A piece
//! says nothing of the part that it came from: it names callees and variables by their place in its own
//! function's lists.

use std::collections::{HashMap, HashSet};

use bstr::{BString, ByteSlice};
use object::elf;
use serde::{Deserialize, Serialize};

use super::part::{CODE_SECTIONS, INSTRUCTION_SIZE, Part, STUB, Wanted};
use super::program::{Function, Program};
use super::tables::{NOTE, Tables, UNWIND, UNWIND_ADDRESS_AT};
use super::whole::Whole;
use crate::formats::elf::relocatable::{
    Place, Relocatable, Relocation, Section, SectionId, Symbol, SymbolId,
};
use crate::sys::disk::entry::Digest;

pub const DESCRIPTORS: &[u8] = b".rodata";
pub const DESCRIPTOR_SUFFIX: &[u8] = b".kd";
pub const DESCRIPTOR_SIZE: u64 = 64;
/// A descriptor holds the distance to its kernel, in a field at this offset.
pub const ENTRY_FIELD_AT: u64 = 16;
pub const KERNEL_ALIGNMENT: u64 = 256;
/// The assembler keeps a symbol that starts so only if a relocation needs it.
pub const PRIVATE_PREFIX: &[u8] = b".L";

pub const R_AMDGPU_REL32: u32 = 4;
pub const R_AMDGPU_REL64: u32 = 5;
/// These give an address, or that of its slot in the global offset table, as a distance from the code.
const CODE_RELOCATIONS: [u32; 6] = [7, 8, 9, 10, 11, R_AMDGPU_REL64];
const SECTION_FAMILIES: [&[u8]; 4] = [b".text", b".rodata", b".data", b".bss"];
const FIXED_SECTIONS: [&[u8]; 5] = [NOTE, UNWIND, b".comment", b".note.GNU-stack", b".AMDGPU.gpr_maximums"];

/// All that one function adds to an object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// The name of its section, without the function's own.
    pub section_prefix: BString,
    pub section_flags: u64,
    pub group_flags: Option<u32>,
    /// Where this is more than the function's own alignment, the code has padding that suits `offset`.
    pub section_alignment: u64,
    pub alignment: u64,
    pub offset: u64,
    pub symbol: Linkage,
    pub code: BString,
    pub references: Vec<Reference>,
    pub kernel: Option<Kernel>,
    /// Its entry in `.eh_frame`, from the address on.
    pub unwind: Option<BString>,
    /// The order in which the functions of [`Program::unordered_callees`] came, by their places there.
    pub callee_order: Vec<usize>,
    pub target: Digest,
}

/// A symbol's binding, type and visibility.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Linkage {
    pub info: u8,
    pub other: u8,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub descriptor: BString,
    pub descriptor_symbol: Linkage,
    /// The symbols for its use of registers and memory, each by what follows the kernel's name.
    pub counts: Vec<(BString, u64)>,
    pub metadata: BString,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub offset: u64,
    pub kind: u32,
    pub target: Target,
    /// The addend counts from the start of the target.
    pub addend: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Callee(usize),
    Variable(usize),
}

/// A part's object, with its contents found by name.
struct PartObject<'a> {
    program: &'a Program<'a>,
    object: &'a Relocatable,
    target: Digest,
    by_name: HashMap<&'a [u8], SymbolId>,
    /// The named symbols that each section defines.
    by_section: HashMap<SectionId, Vec<&'a Symbol>>,
    counts: HashMap<&'a [u8], Vec<(BString, u64)>>,
    /// Each kernel's entry in the note, and the relocation in its descriptor.
    kernels: HashMap<SymbolId, (&'a [u8], &'a Relocation)>,
    /// The entry of the function in each section, and how far into the section it starts.
    unwinds: HashMap<SectionId, (&'a [u8], i64)>,
}

impl Linkage {
    fn of(symbol: &Symbol) -> Self {
        Self { info: symbol.info, other: symbol.other }
    }
}

/// Returns the pieces that are wanted of `part`, in the order of its list.
pub fn take_pieces(program: &Program, part: &Part, object: &[u8]) -> Result<Vec<Piece>, Whole> {
    let object = Relocatable::read(object)?;
    check_contents(program, part, &object)?;
    let object = PartObject::new(program, &object)?;
    let take = |&wanted: &Wanted| {
        object.piece(wanted).ok_or_else(|| Whole::unexpected(program.functions[wanted.function].name))
    };
    part.wanted.iter().map(take).collect()
}

fn without_private_prefix(name: &[u8]) -> &[u8] {
    name.strip_prefix(PRIVATE_PREFIX).unwrap_or(name)
}

/// Refuses any section or symbol that the part's text does not account for.
fn check_contents(program: &Program, part: &Part, object: &Relocatable) -> Result<(), Whole> {
    for Section { name, .. } in &object.sections {
        let is_of = |family: &&[u8]| matches!(name.strip_prefix(*family), Some([] | [b'.', ..]));
        if !FIXED_SECTIONS.contains(&&name[..]) && !SECTION_FAMILIES.iter().any(is_of) {
            return Err(Whole::unexpected(name));
        }
    }
    let globals = part.items.iter().map(|&id| &program.module.items[id]).filter(|item| item.name[0] == b'@');
    let globals: HashSet<&[u8]> = globals.map(|item| item.bare_name()).chain([STUB.as_bytes()]).collect();
    let kernels =
        part.functions(program).map(|id| &program.functions[id]).filter(|function| function.is_kernel);
    let kernels: HashSet<&[u8]> = kernels.map(|kernel| kernel.name).chain([STUB.as_bytes()]).collect();
    for symbol in &object.symbols {
        let (owner, suffix) = split_suffix(&symbol.name);
        let is_known = match (symbol.kind(), symbol.place) {
            (elf::STT_SECTION, _) => true,
            (elf::STT_NOTYPE, Place::Absolute) => {
                kernels.contains(owner) && (symbol.info, symbol.other, symbol.size) == (0, 0, 0)
            }
            (elf::STT_OBJECT | elf::STT_FUNC, Place::Section(_)) => {
                globals.contains(without_private_prefix(&symbol.name))
                    || suffix == DESCRIPTOR_SUFFIX && kernels.contains(owner)
            }
            _ => false,
        };
        if !is_known {
            return Err(Whole::unexpected(&symbol.name));
        }
    }
    Ok(())
}

/// Splits a name before its last dot.
fn split_suffix(name: &[u8]) -> (&[u8], &[u8]) {
    name.split_at(name.rfind_byte(b'.').unwrap_or(name.len()))
}

impl<'a> PartObject<'a> {
    fn new(program: &'a Program, object: &'a Relocatable) -> Result<Self, Whole> {
        let tables = Tables::read(object)?;
        let relocations =
            |name| object.section_named(name).map_or(&[][..], |id| &object.sections[id].relocations);
        let mut this = Self {
            program,
            object,
            target: tables.target,
            by_name: HashMap::new(),
            by_section: HashMap::new(),
            counts: HashMap::new(),
            kernels: HashMap::new(),
            unwinds: HashMap::new(),
        };
        for (id, symbol) in object.symbols.iter().enumerate().filter(|(_, symbol)| !symbol.name.is_empty()) {
            this.by_name.insert(&symbol.name, id);
            match symbol.section() {
                Some(section) => this.by_section.entry(section).or_default().push(symbol),
                None => {
                    let (kernel, suffix) = split_suffix(&symbol.name);
                    this.counts.entry(kernel).or_default().push((suffix.into(), symbol.value));
                }
            }
        }

        // The note and the descriptors both list the kernels as they were generated.
        if tables.kernels.len() != relocations(DESCRIPTORS).len() {
            return Err(Whole::unexpected(DESCRIPTORS));
        }
        for (&metadata, relocation) in tables.kernels.iter().zip(relocations(DESCRIPTORS)) {
            this.kernels.insert(relocation.symbol, (metadata, relocation));
        }

        if tables.unwinds.len() != relocations(UNWIND).len() {
            return Err(Whole::unexpected(UNWIND));
        }
        let mut last = None;
        for (&(offset, entry), relocation) in tables.unwinds.iter().zip(relocations(UNWIND)) {
            let symbol = &object.symbols[relocation.symbol];
            let is_usual = (relocation.offset, relocation.kind, symbol.kind())
                == ((offset + UNWIND_ADDRESS_AT) as u64, R_AMDGPU_REL32, elf::STT_SECTION);
            let section = symbol.section().filter(|_| is_usual).ok_or_else(|| Whole::unexpected(UNWIND))?;
            this.unwinds.insert(section, (&entry[UNWIND_ADDRESS_AT..], relocation.addend));
            last = Some(section);
        }
        if last.is_some() && last != this.symbol(STUB.as_bytes()).and_then(Symbol::section) {
            return Err(Whole::unexpected(UNWIND));
        }
        Ok(this)
    }

    fn symbol(&self, name: &[u8]) -> Option<&'a Symbol> {
        self.by_name.get(name).map(|&id| &self.object.symbols[id])
    }

    fn piece(&self, wanted: Wanted) -> Option<Piece> {
        let function = &self.program.functions[wanted.function];
        let symbol = self.symbol(function.name)?;
        let section_id = symbol.section()?;
        let section = &self.object.sections[section_id];
        let section_prefix = section.name.strip_suffix(function.name)?;
        let code = section.data.get(symbol.value as usize..)?;
        let alignment = match wanted.offset {
            0 => section.alignment,
            asked if asked == symbol.value => INSTRUCTION_SIZE,
            _ => symbol.value,
        };
        let unwind = self.unwinds.get(&section_id);
        let signature = section.group.map(|group| &self.object.symbols[group.signature].name[..]);
        let is_usual = CODE_SECTIONS.iter().any(|known| known.as_bytes() == section_prefix)
            && self.by_section[&section_id].len() == 1
            && code.len() as u64 == symbol.size
            && alignment.is_power_of_two()
            && symbol.value == wanted.offset.next_multiple_of(alignment)
            && (1..=KERNEL_ALIGNMENT).contains(&section.alignment)
            && symbol.is_local() == function.is_local
            && signature == function.is_in_comdat.then_some(function.name)
            && unwind.is_none_or(|&(_, start)| start as u64 == symbol.value);
        if !is_usual {
            return None;
        }
        Some(Piece {
            section_prefix: section_prefix.into(),
            section_flags: section.flags,
            group_flags: section.group.map(|group| group.flags),
            section_alignment: section.alignment,
            alignment,
            offset: symbol.value,
            symbol: Linkage::of(symbol),
            code: code.into(),
            references: self.references(function, section, symbol.value)?,
            kernel: if function.is_kernel { Some(self.kernel(function.name)?) } else { None },
            unwind: unwind.map(|&(entry, _)| entry.into()),
            callee_order: self.callee_order(wanted)?,
            target: self.target,
        })
    }

    fn references(&self, function: &Function, section: &Section, start: u64) -> Option<Vec<Reference>> {
        let callees = function.callees.iter().map(|&id| self.program.functions[id].name);
        let variables = function.variables.iter().map(|&id| self.program.module.items[id].bare_name());
        let targets: HashMap<&[u8], Target> = callees
            .zip((0..).map(Target::Callee))
            .chain(variables.zip((0..).map(Target::Variable)))
            .collect();
        let mut references = Vec::new();
        for relocation in &section.relocations {
            let (name, base) = self.referent(&self.object.symbols[relocation.symbol])?;
            references.push(Reference {
                offset: relocation.offset.checked_sub(start)?,
                kind: *CODE_RELOCATIONS.iter().find(|&&kind| kind == relocation.kind)?,
                target: *targets.get(without_private_prefix(name))?,
                addend: relocation.addend.checked_sub_unsigned(base)?,
            });
        }
        // A call that the code generator removed or inlined would change the order of functions.
        let reached: HashSet<Target> = references.iter().map(|reference| reference.target).collect();
        (0..function.callees.len()).all(|nth| reached.contains(&Target::Callee(nth))).then_some(references)
    }

    /// Returns the name of what a relocation's symbol stands for, and how far after the symbol that starts.
    fn referent(&self, symbol: &'a Symbol) -> Option<(&'a [u8], u64)> {
        let section_id = symbol.section()?;
        let section = &self.object.sections[section_id];
        let is_merged = section.flags & elf::SHF_MERGE.0 != 0;
        // A local symbol is replaced by its section's, unless the linker merges that section.
        match (symbol.kind() == elf::STT_SECTION, symbol.is_local() && !is_merged) {
            (false, false) => Some((&symbol.name, 0)),
            (true, true) => match self.by_section.get(&section_id).map(Vec::as_slice) {
                Some([only]) if only.is_local() && section.name.ends_with(&only.name) => {
                    Some((&only.name, only.value))
                }
                None => Some((&section.name[section.name.find(PRIVATE_PREFIX)?..], 0)),
                Some(_) => None,
            },
            _ => None,
        }
    }

    fn kernel(&self, name: &[u8]) -> Option<Kernel> {
        let &(metadata, relocation) = self.kernels.get(self.by_name.get(name)?)?;
        let descriptor_name = [name, DESCRIPTOR_SUFFIX].concat();
        let symbol = self.symbol(&descriptor_name)?;
        let section = &self.object.sections[symbol.section()?];
        let is_usual = section.name == DESCRIPTORS
            && symbol.size == DESCRIPTOR_SIZE
            && relocation.offset.checked_sub(symbol.value) == Some(ENTRY_FIELD_AT)
            && (relocation.kind, relocation.addend) == (R_AMDGPU_REL64, ENTRY_FIELD_AT as i64)
            && metadata.contains_str(&descriptor_name);
        if !is_usual {
            return None;
        }
        Some(Kernel {
            descriptor: section.data.get(symbol.value as usize..)?.get(..DESCRIPTOR_SIZE as usize)?.into(),
            descriptor_symbol: Linkage::of(symbol),
            counts: self.counts.get(name).cloned().unwrap_or_default(),
            metadata: metadata.into(),
        })
    }

    /// Passes may reorder calls before the call graph is built, so the order is observed and not foretold.
    /// A part has no root that the whole module lacks, so none of these functions came earlier in it.
    fn callee_order(&self, wanted: Wanted) -> Option<Vec<usize>> {
        let names =
            self.program.unordered_callees(wanted.function).iter().map(|&id| self.program.functions[id].name);
        let ids: Vec<SymbolId> = names.map(|name| self.by_name.get(name).copied()).collect::<Option<_>>()?;
        let symbols = || ids.iter().map(|&id| &self.object.symbols[id]);
        let mut order: Vec<usize> = (0..ids.len()).collect();
        // Symbols come in that order but for the local ones being first, and sections but for those padded.
        if symbols().all(Symbol::is_local) {
            order.sort_by_key(|&nth| ids[nth]);
        } else if symbols().all(|symbol| symbol.value == 0) {
            order.sort_by_key(|&nth| self.object.symbols[ids[nth]].section());
        } else {
            return None;
        }
        Some(order)
    }
}
