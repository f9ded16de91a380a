//! LLVM's IR, as bitcode and as text.

pub mod bitcode;
mod bitstream;
pub mod ir;
