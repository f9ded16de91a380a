//! LLVM's IR, as bitcode and as text.

pub mod bitcode;
mod bitstream;
pub mod ir;
pub mod module;
pub mod syntax;
pub mod use_lists;
