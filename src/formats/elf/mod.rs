//! ELF objects, their notes, and archives of them.

pub mod archive;
pub(super) mod elf_edit;
pub mod kernel_metadata;
pub mod relocatable;
pub mod symbol_contents;
pub mod unit_id;
