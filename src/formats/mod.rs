//! File formats: bytes in, bytes out.

mod cursor;
pub mod elf;
mod error;
mod inflate;
pub mod llvm;
mod msgpack;
pub mod offload;
#[cfg(test)]
pub mod samples;
pub mod symbols;
pub mod text;

pub use error::FormatError;
