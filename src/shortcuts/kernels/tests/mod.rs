//! Tests of the engine that need no clang.

mod hazards;
mod keys;
mod objects;

use super::portable;
use super::program::Program;
use super::whole::Whole;
use crate::formats::llvm::module::Module;

fn with_program<T>(text: &str, then: impl FnOnce(&Program) -> T) -> Result<T, Whole> {
    let module = Module::read(text.as_bytes())?;
    portable::check(&module)?;
    Ok(then(&Program::new(&module)?))
}
