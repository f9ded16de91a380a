//! The global symbols of whatever a linker can be given.

use object::{Object, ObjectKind, ObjectSymbol};

use super::FormatError;
use crate::formats::llvm::bitcode;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub defined: bool,
    pub weak: bool,
    /// The visibility has ELF's number.
    pub visibility: u8,
}

/// Of a shared library, only what it needs: what it defines keeps no archive member out.
pub fn global(data: &[u8]) -> Result<Vec<Symbol<'_>>, FormatError> {
    if data.starts_with(bitcode::MAGIC) {
        return bitcode::symbols(data);
    }
    if !data.starts_with(&object::elf::ELFMAG) {
        return Ok(Vec::new());
    }
    let file = object::File::parse(data)?;
    let is_shared = file.kind() == ObjectKind::Dynamic;
    let table = if is_shared { file.dynamic_symbols() } else { file.symbols() };
    let wanted = table.filter(|symbol| symbol.is_global() && (!is_shared || symbol.is_undefined()));
    wanted
        .map(|symbol| {
            let weak = symbol.is_weak() || symbol.is_common();
            let visibility = symbol.flags().elf_visibility().map_or(0, |visibility| visibility.0);
            Ok(Symbol { name: symbol.name_bytes()?, defined: !symbol.is_undefined(), weak, visibility })
        })
        .collect()
}
