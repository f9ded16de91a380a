//! Keeps preprocessed HIP from losing its kernels.
//!
//! Clang compiles such a file with no complaint even if it has no text for a GPU, and its new offload
//! driver never compiles one for a GPU at all. The object then fails only when the program runs.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::args::{CommandLine, Id, Input, Language, Phase, Sides};
use crate::sys::disk;
use crate::toolchain::Printed;

const BUNDLE_START: &str = "// __CLANG_OFFLOAD_BUNDLE____START__ ";

fn makes_gpu_code(line: &CommandLine) -> bool {
    let options = line.options();
    Phase::of(&options) >= Phase::Assembly && Sides::of(&options) != Sides::Host
}

/// Refuses a bundle of every side's text that is given as a HIP source. Each side would compile all of it.
pub fn refuse_bundle_as_source(line: &CommandLine) -> Result<()> {
    let is_source = |input: &&Input| input.language() == Language::Hip;
    for input in line.inputs().filter(is_source).filter(|_| makes_gpu_code(line)) {
        ensure!(
            !disk::read_start(&input.path, 64).trim_ascii_start().starts_with_str(BUNDLE_START),
            "'{}' is preprocessed HIP, with a text for each side\n  help: put '-x hip-cpp-output' before it",
            input.path.display()
        );
    }
    Ok(())
}

/// Refuses a preprocessed input from which clang, given `args`, would not get each GPU's text.
pub fn refuse_to_lose_kernels(line: &CommandLine, clang: &Path, args: &[OsString]) -> Result<()> {
    let inputs: Vec<_> =
        line.inputs().filter(|input| input.language() == Language::PreprocessedHip).collect();
    if inputs.is_empty() || !makes_gpu_code(line) || line.options().has(Id::PrintJobs) {
        return Ok(());
    }
    // Clang explains a line that it refuses.
    let Some(printed) = Printed::of(clang, args).ok().filter(|printed| printed.refusal().is_none()) else {
        return Ok(());
    };
    for input in inputs {
        let shown = input.path.display();
        let wanted = printed.unbundled_ids(&input.path).with_context(|| {
            format!(
                "clang's new offload driver would compile the preprocessed '{shown}' without its kernels\n  \
                 help: compile the source, or give --no-offload-new-driver both with -E and here"
            )
        })?;
        ensure!(
            input.path.is_file(),
            "cannot tell whether the preprocessed '{shown}' holds its kernels\n  help: give it as a plain file"
        );
        let text = disk::Input::open(&input.path)?;
        let ids = text.lines().filter_map(|line| line.strip_prefix(BUNDLE_START.as_bytes())?.to_str().ok());
        let held: Vec<&str> = ids.filter_map(gpu_of).collect();
        for gpu in wanted.split(',').filter_map(gpu_of) {
            // A text that names no feature serves the processor with any features.
            let serves = |held: &&str| *held == gpu || gpu.split(':').next() == Some(held);
            ensure!(
                held.iter().any(serves),
                "the preprocessed '{shown}' has no text for {gpu}, so its kernels would be missing\n  \
                 help: compile the source, or preprocess it with the same GPUs and offload driver"
            );
        }
    }
    Ok(())
}

/// The target ID in a bundle entry's id, whose triple each clang spells in its own way.
fn gpu_of(id: &str) -> Option<&str> {
    id.find("gfx").or_else(|| id.find("amdgcnspirv")).map(|at| &id[at..])
}

/// Whether clang, given `args`, would answer `-E` with the host's text alone.
pub fn hides_device_text(line: &CommandLine, clang: &Path, args: &[OsString]) -> bool {
    let options = line.options();
    Phase::of(&options) == Phase::Preprocess
        && Sides::of(&options) == Sides::Both
        && line.inputs().any(|input| input.language() == Language::Hip)
        && Printed::of(clang, args).is_ok_and(|printed| printed.command_with(Id::NewDriver.name()).is_some())
}
