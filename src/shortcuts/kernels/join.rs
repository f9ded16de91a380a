//! Joins pieces and a frame into the object that one compile would have made, byte for byte.
//!
//! LLVM's assembler lists sections and symbols in the order in which it first meets them. It meets each
//! function in turn, with what the function refers to and its descriptor, and then all that the frame has.

use std::collections::{HashMap, HashSet};

use object::elf;

use super::frame::{ADDRESS_OFFSET, Frame};
use super::layout::{Placement, TEXT};
use super::part::{INSTRUCTION_SIZE, STUB};
use super::piece::{
    DESCRIPTOR_SIZE, DESCRIPTOR_SUFFIX, DESCRIPTORS, ENTRY_FIELD_AT, Kernel, PRIVATE_PREFIX, Piece,
    R_AMDGPU_REL32, R_AMDGPU_REL64, Target,
};
use super::program::{FunctionId, OWN_PREFIX, Program};
use super::tables::{NOTE, Tables, UNWIND};
use super::whole::Whole;
use crate::formats::elf::relocatable::{
    Group, Place, Relocatable, Relocation, Section, SectionId, Symbol, SymbolId,
};
use crate::formats::llvm::module::ItemId;

const S_NOP: [u8; 4] = 0xbf80_0000_u32.to_le_bytes();
const S_CODE_END: [u8; 4] = 0xbf9f_0000_u32.to_le_bytes();

/// What follows the last function in `.text`, so that fetching ahead finds harmless instructions.
struct CodeEnd {
    instruction: [u8; 4],
    cache_line: usize,
    lines: usize,
}

struct Joiner<'a> {
    program: &'a Program<'a>,
    frame: &'a Frame,
    /// The frame's object, to which sections and symbols are added in any order.
    object: Relocatable,
    /// Sections and symbols as the assembler would meet them, with repeats.
    sections_met: Vec<SectionId>,
    symbols_met: Vec<SymbolId>,
    code_sections: HashMap<Vec<u8>, SectionId>,
    section_symbols: HashMap<SectionId, SymbolId>,
    data_symbols: HashMap<&'a [u8], SymbolId>,
    function_symbols: HashMap<FunctionId, SymbolId>,
    referenced: HashSet<ItemId>,
    descriptors: SectionId,
    kernels_added: u64,
}

/// `pieces` has one piece for each function.
pub fn join(
    program: &Program,
    frame: &Frame,
    pieces: &[Piece],
    placements: &[Placement],
) -> Result<Relocatable, Whole> {
    let tables = Tables::read(&frame.object)?;
    if let Some(odd) = pieces.iter().position(|piece| piece.target != tables.target) {
        return Err(Whole::unexpected(program.functions[odd].name));
    }
    let mut joiner = Joiner::new(program, frame)?;
    let code_end = joiner.remove_stub()?;
    joiner.make_room_for_descriptors()?;
    for placement in placements {
        joiner.add_function(placement, &pieces[placement.function])?;
    }
    if let Some(code_end) = code_end {
        joiner.end_code(&code_end)?;
    }
    let in_order: Vec<_> =
        placements.iter().map(|placement| (placement, &pieces[placement.function])).collect();
    joiner.fill_tables(&tables, &in_order)?;
    joiner.list_significant_addresses()?;
    joiner.finish()
}

fn pad(data: &mut Vec<u8>, length: usize, instruction: [u8; 4]) {
    data.extend(instruction.into_iter().cycle().take(length - data.len()));
}

impl CodeEnd {
    /// Reads what follows the stub. The padding fills the stub's cache line, and then a fixed number of them.
    fn after_stub(text: &[u8], stub_size: usize) -> Option<Self> {
        let instruction = *text.last_chunk()?;
        let lines = match instruction {
            S_CODE_END => 3,
            S_NOP => 16,
            _ => return None,
        };
        let cache_line = text.len() / (lines + 1);
        let mut expected = text.get(..stub_size)?.to_vec();
        pad(&mut expected, text.len(), instruction);
        let is_usual = [64, 128].contains(&cache_line) && stub_size <= cache_line && expected == text;
        (is_usual && text.len() == cache_line * (lines + 1)).then_some(Self {
            instruction,
            cache_line,
            lines,
        })
    }
}

impl<'a> Joiner<'a> {
    fn new(program: &'a Program, frame: &'a Frame) -> Result<Self, Whole> {
        let object = &frame.object;
        let named = |name| object.section_named(name).ok_or_else(|| Whole::unexpected(name));
        let text = named(TEXT)?;
        let symbols = || object.symbols.iter().zip(0..);
        let of_sections = symbols().filter(|(symbol, _)| symbol.kind() == elf::STT_SECTION);
        let mut joiner = Self {
            program,
            frame,
            object: object.clone(),
            sections_met: Vec::new(),
            symbols_met: Vec::new(),
            code_sections: HashMap::from([(TEXT.to_vec(), text)]),
            section_symbols: of_sections.filter_map(|(symbol, id)| Some((symbol.section()?, id))).collect(),
            data_symbols: symbols().map(|(symbol, id)| (&symbol.name[..], id)).collect(),
            function_symbols: HashMap::new(),
            referenced: HashSet::new(),
            descriptors: named(DESCRIPTORS)?,
            kernels_added: 0,
        };
        joiner.meet_section(text);
        Ok(joiner)
    }

    /// Empties `.text` if the stub is there, and returns what ended it.
    fn remove_stub(&mut self) -> Result<Option<CodeEnd>, Whole> {
        let (stub, id) = (&self.frame.object.symbols[self.frame.stub], self.code_sections[TEXT]);
        let mut in_text = self.object.symbols.iter().filter(|symbol| symbol.section() == Some(id));
        if in_text.any(|symbol| symbol != stub && symbol.kind() != elf::STT_SECTION) {
            return Err(Whole::unexpected(TEXT));
        }
        if stub.section() != Some(id) {
            return Ok(None);
        }
        let text = &mut self.object.sections[id];
        let old = std::mem::take(&mut text.data);
        text.alignment = INSTRUCTION_SIZE;
        if old.len() as u64 == stub.size {
            return Ok(None);
        }
        CodeEnd::after_stub(&old, stub.size as usize).map(Some).ok_or_else(|| Whole::unexpected(TEXT))
    }

    /// The descriptors come first in their section, where the frame has only the stub's.
    fn make_room_for_descriptors(&mut self) -> Result<(), Whole> {
        let (id, kernels) = (self.descriptors, self.program.kernel_count() as u64);
        let section = &mut self.object.sections[id];
        let shift = kernels.checked_sub(1).ok_or(Whole::Small)? * DESCRIPTOR_SIZE;
        let starts_with_stub = section
            .relocations
            .first()
            .is_some_and(|first| (first.offset, first.symbol) == (ENTRY_FIELD_AT, self.frame.stub));
        if !starts_with_stub || !shift.is_multiple_of(section.alignment) {
            return Err(Whole::unexpected(DESCRIPTORS));
        }
        section.data.splice(..0, vec![0; shift as usize]);
        section.relocations.remove(0);
        section.relocations.iter_mut().for_each(|relocation| relocation.offset += shift);
        for symbol in &mut self.object.symbols {
            if symbol.section() == Some(id) && symbol.kind() != elf::STT_SECTION {
                symbol.value += shift;
            }
        }
        // This moves the table of addresses too.
        for relocation in self.object.sections.iter_mut().flat_map(|section| &mut section.relocations) {
            if self.section_symbols.get(&id) == Some(&relocation.symbol) {
                relocation.addend += shift as i64;
            }
        }
        Ok(())
    }

    fn add_symbol(&mut self, symbol: Symbol) -> SymbolId {
        self.object.symbols.push(symbol);
        self.symbols_met.push(self.object.symbols.len() - 1);
        self.object.symbols.len() - 1
    }

    fn meet_section(&mut self, section: SectionId) {
        self.sections_met.push(section);
        let symbol = match self.section_symbols.get(&section) {
            Some(&symbol) => symbol,
            None => self.add_symbol(Symbol::for_section(section)),
        };
        self.section_symbols.insert(section, symbol);
        self.symbols_met.push(symbol);
    }

    fn add_function(&mut self, placement: &Placement, piece: &Piece) -> Result<(), Whole> {
        let function = &self.program.functions[placement.function];
        let id = *self.code_sections.entry(placement.section.clone()).or_insert_with(|| {
            let (name, flags) = (placement.section.clone(), piece.section_flags);
            self.object.sections.push(Section { name, kind: elf::SHT_PROGBITS, flags, ..Section::default() });
            self.object.sections.len() - 1
        });
        // A comdat's section is preceded by the symbol that names the comdat.
        if piece.group_flags.is_none() {
            self.meet_section(id);
        }
        let symbol = self.add_symbol(Symbol {
            name: function.name.to_vec(),
            info: piece.symbol.info,
            other: piece.symbol.other,
            place: Place::Section(id),
            value: placement.offset,
            size: piece.code.len() as u64,
        });
        self.meet_section(id);
        self.function_symbols.insert(placement.function, symbol);

        for reference in &piece.references {
            let target = self.meet_target(placement.function, reference.target);
            let (symbol, distance) = target.ok_or_else(|| Whole::unexpected(function.name))?;
            let (offset, addend) = (placement.offset + reference.offset, reference.addend + distance);
            self.object.sections[id].relocations.push(Relocation {
                offset,
                kind: reference.kind,
                symbol,
                addend,
            });
        }
        let section = &mut self.object.sections[id];
        pad(&mut section.data, placement.offset as usize, S_NOP);
        section.data.extend_from_slice(&piece.code);
        section.alignment = section.alignment.max(piece.section_alignment);
        section.group = piece.group_flags.map(|flags| Group { signature: symbol, flags });
        if let Some(kernel) = &piece.kernel {
            self.add_descriptor(function.name, symbol, kernel);
        }
        Ok(())
    }

    /// Returns the symbol that a relocation names for `target`, and the target's distance from it.
    fn meet_target(&mut self, from: FunctionId, target: Target) -> Option<(SymbolId, i64)> {
        let function = &self.program.functions[from];
        match target {
            Target::Callee(nth) => {
                let id = *self.function_symbols.get(function.callees.get(nth)?)?;
                let callee = &self.object.symbols[id];
                if callee.is_local() {
                    Some((self.section_symbols[&callee.section()?], callee.value as i64))
                } else {
                    Some((id, 0))
                }
            }
            Target::Variable(nth) => {
                let variable = *function.variables.get(nth)?;
                let address = self.address_of(variable)?;
                self.referenced.insert(variable);
                let name = self.program.module.items[variable].bare_name();
                let own = self
                    .data_symbols
                    .get(name)
                    .or(self.data_symbols.get(&[PRIVATE_PREFIX, name].concat()[..]));
                self.symbols_met.extend(own);
                Some(address)
            }
        }
    }

    fn address_of(&self, variable: ItemId) -> Option<(SymbolId, i64)> {
        let row = *self.frame.rows.get(&variable)?;
        let relocation = self.object.sections[self.frame.address_table?].relocations[row];
        Some((relocation.symbol, relocation.addend - ADDRESS_OFFSET))
    }

    fn add_descriptor(&mut self, name: &[u8], symbol: SymbolId, kernel: &Kernel) {
        let (nth, id) = (self.kernels_added, self.descriptors);
        let offset = nth * DESCRIPTOR_SIZE;
        self.kernels_added += 1;
        self.meet_section(id);
        self.add_symbol(Symbol {
            name: [name, DESCRIPTOR_SUFFIX].concat(),
            info: kernel.descriptor_symbol.info,
            other: kernel.descriptor_symbol.other,
            place: Place::Section(id),
            value: offset,
            size: DESCRIPTOR_SIZE,
        });
        for (suffix, value) in &kernel.counts {
            let name = [name, suffix].concat();
            self.add_symbol(Symbol {
                name,
                info: 0,
                other: 0,
                place: Place::Absolute,
                value: *value,
                size: 0,
            });
        }
        let section = &mut self.object.sections[id];
        section.data[offset as usize..][..kernel.descriptor.len()].copy_from_slice(&kernel.descriptor);
        let (offset, addend) = (offset + ENTRY_FIELD_AT, ENTRY_FIELD_AT as i64);
        section.relocations.insert(nth as usize, Relocation { offset, kind: R_AMDGPU_REL64, symbol, addend });
    }

    fn end_code(&mut self, end: &CodeEnd) -> Result<(), Whole> {
        let text = &mut self.object.sections[self.code_sections[TEXT]];
        // Every function may have gone to a section for cold code, and only some clangs then pad this one.
        if text.data.is_empty() {
            return Err(Whole::unexpected(TEXT));
        }
        let length = text.data.len().next_multiple_of(end.cache_line) + end.lines * end.cache_line;
        pad(&mut text.data, length, end.instruction);
        text.alignment = text.alignment.max(end.cache_line as u64);
        Ok(())
    }

    fn fill_tables(&mut self, tables: &Tables, functions: &[(&Placement, &Piece)]) -> Result<(), Whole> {
        let kernels = functions.iter().filter_map(|(_, piece)| piece.kernel.as_ref());
        let kernels: Vec<&[u8]> = kernels.map(|kernel| &kernel.metadata[..]).collect();
        let note = self.object.section_named(NOTE).ok_or_else(|| Whole::unexpected(NOTE))?;
        self.object.sections[note].data = tables.note_with(&kernels);

        let Some(unwind) = self.object.section_named(UNWIND) else { return Ok(()) };
        let (placements, entries): (Vec<&Placement>, Vec<&[u8]>) = functions
            .iter()
            .filter_map(|(placement, piece)| Some((*placement, &piece.unwind.as_ref()?[..])))
            .unzip();
        let (data, addresses) = tables.unwinds_with(&entries);
        let relocations = placements.iter().zip(addresses).map(|(placement, offset)| {
            let symbol = self.section_symbols[&self.code_sections[&placement.section]];
            Relocation { offset, kind: R_AMDGPU_REL32, symbol, addend: placement.offset as i64 }
        });
        self.object.sections[unwind].relocations = relocations.collect();
        self.object.sections[unwind].data = data;
        Ok(())
    }

    /// The table lists what is still in use after code generation, unless the IR says that its address
    /// does not matter.
    fn list_significant_addresses(&mut self) -> Result<(), Whole> {
        if self.object.significant.is_none() {
            return Ok(());
        }
        let Program { module, functions, variables, .. } = self.program;
        let named_by = |items: Vec<ItemId>| -> HashSet<ItemId> {
            items.into_iter().flat_map(|id| &module.items[id].references).copied().collect()
        };
        let in_data = named_by(variables.iter().map(|variable| variable.item).collect());
        let in_code = named_by(functions.iter().map(|function| function.item).collect());
        let called = (0..functions.len())
            .filter(|&id| functions[id].is_called && functions[id].is_address_significant);
        let mut significant: Vec<SymbolId> = called.map(|id| self.function_symbols[&id]).collect();
        for variable in
            variables.iter().filter(|variable| variable.is_data && variable.is_address_significant)
        {
            if in_data.contains(&variable.item) || self.referenced.contains(&variable.item) {
                let of_section = self.address_of(variable.item).map(|(symbol, _)| symbol);
                significant.extend(self.data_symbols.get(variable.name).copied().or(of_section));
            } else if in_code.contains(&variable.item) {
                return Err(Whole::unexpected(variable.name));
            }
        }
        self.object.significant = Some(significant);
        Ok(())
    }

    /// Drops what was added to the frame, and puts the rest in order.
    fn finish(self) -> Result<Relocatable, Whole> {
        let Self { object, frame, sections_met, symbols_met, .. } = self;
        let own_section =
            frame.object.symbols[frame.stub].section().filter(|&id| object.sections[id].name != TEXT);
        let sections = in_first_order(sections_met, frame.object.sections.len());
        let sections: Vec<SectionId> =
            sections.filter(|&id| Some(id) != frame.address_table && Some(id) != own_section).collect();

        let kept = || sections.iter().map(|&id| &object.sections[id]);
        let relocated = kept().flat_map(|section| &section.relocations).map(|relocation| relocation.symbol);
        let needed: HashSet<SymbolId> =
            relocated.chain(object.significant.iter().flatten().copied()).collect();
        let is_listed = |id: &SymbolId| match &object.symbols[*id] {
            symbol if symbol.name.is_empty() || symbol.name.starts_with(PRIVATE_PREFIX) => {
                needed.contains(id)
            }
            symbol => !symbol.name.starts_with(OWN_PREFIX.as_bytes()),
        };
        let mut symbols: Vec<SymbolId> =
            in_first_order(symbols_met, frame.object.symbols.len()).filter(is_listed).collect();
        symbols.sort_by_key(|&id| !object.symbols[id].is_local());
        object.keep(&sections, &symbols).ok_or_else(|| Whole::unexpected(STUB))
    }
}

/// Returns each of `met` once, and then the rest of the first `count` ids.
fn in_first_order(met: Vec<usize>, count: usize) -> impl Iterator<Item = usize> {
    let mut seen = HashSet::new();
    met.into_iter().chain(0..count).filter(move |&id| seen.insert(id))
}
