//! The frame: an object with a module's data and fixed sections, into which its functions are put.
//!
//! It is generated from the variables and the stub. The stub holds the functions' place in each section.
//! A table of every variable's address shows how a relocation must name that variable.

use std::collections::HashMap;
use std::io::{self, Write};

use bstr::ByteSlice;

use super::part::{self, STUB, Sections};
use super::program::{OWN_PREFIX, Program, Variable};
use super::whole::Whole;
use crate::formats::elf::relocatable::{Relocatable, SectionId, SymbolId};
use crate::formats::llvm::module::ItemId;

const ADDRESS_TABLE: &str = "hipdrv.addresses";
/// The table points this far into each variable. Code does too, and a first byte can be named otherwise.
pub const ADDRESS_OFFSET: i64 = 1;

pub struct Frame {
    pub object: Relocatable,
    pub address_table: Option<SectionId>,
    /// The number of each variable's relocation in that table.
    pub rows: HashMap<ItemId, usize>,
    pub stub: SymbolId,
}

fn data<'a>(program: &'a Program) -> impl Iterator<Item = &'a Variable<'a>> {
    program.variables.iter().filter(|variable| variable.is_data)
}

/// Writes the module that the frame is generated from.
pub fn write(program: &Program, sections: Sections, out: &mut impl Write) -> io::Result<()> {
    let items = part::with_settings(program, program.variables.iter().map(|variable| variable.item));
    part::write_items(program, &items, out)?;
    for (nth, variable) in data(program).enumerate() {
        let pointer = format!("ptr {}", variable.address_space.as_bstr());
        write!(out, "@{OWN_PREFIX}{nth} = addrspace(1) global {pointer} getelementptr (i8, {pointer} ")?;
        out.write_all(program.module.items[variable.item].name)?;
        writeln!(out, ", i64 {ADDRESS_OFFSET}), section \"{ADDRESS_TABLE}\"")?;
    }
    // `.text` is padded at its end only if it has code, so the stub is there only if a function will be.
    if program.functions.iter().any(|function| sections.is_shared_by(function)) {
        part::write_stub(program, "", b"", out)
    } else {
        writeln!(out, "${STUB} = comdat any")?;
        part::write_stub(program, "comdat", b"", out)
    }
}

impl Frame {
    pub fn read(program: &Program, object: &[u8]) -> Result<Self, Whole> {
        let object = Relocatable::read(object)?;
        let address_table = object.section_named(ADDRESS_TABLE.as_bytes());
        let relocations = address_table.map_or(&[][..], |id| &object.sections[id].relocations);
        if relocations.len() != data(program).count() {
            return Err(Whole::unexpected(ADDRESS_TABLE));
        }
        let rows = data(program).map(|variable| variable.item).zip(0..).collect();
        let stub = object.symbols.iter().position(|symbol| symbol.name == STUB.as_bytes());
        Ok(Self { stub: stub.ok_or_else(|| Whole::unexpected(STUB))?, object, address_table, rows })
    }
}
