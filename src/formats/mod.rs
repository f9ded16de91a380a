//! File formats: bytes in, bytes out.

pub mod archive;
pub mod bitcode;
mod bitstream;
pub mod bundle;
pub mod code_object;
pub mod compressed;
mod cursor;
pub mod depfile;
pub mod directives;
mod elf_edit;
pub mod embed;
mod error;
pub mod fatbin_object;
mod gpu_sections;
mod inflate;
pub mod ir;
pub mod kernel_metadata;
pub mod kpack;
mod msgpack;
mod offload_binary;
pub mod outline;
pub mod package;
pub mod preprocessed;
pub mod quoting;
pub mod rdc_object;
pub mod retarget;
#[cfg(test)]
pub mod samples;
pub mod scan;
pub mod symbol_contents;
pub mod symbols;
pub mod unit_id;

pub use error::FormatError;
