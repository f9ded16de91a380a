//! Which device code a line builds, and for which GPUs.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::persona::Persona;
use crate::args::{self, Gpu, Invocation, Phase, Sides};
use crate::gpu::TargetId;
use crate::inputs::LinkInputs;
use crate::sys::env::Env;
use crate::toolchain::Toolchain;

pub fn link_inputs(invocation: &Invocation, toolchain: &Toolchain, env: &Env) -> Result<LinkInputs> {
    if invocation.phase != Phase::Link && !invocation.links_foreign_code {
        return Ok(LinkInputs::default());
    }
    let of_clang = toolchain.facts.library_folders.iter().map(PathBuf::from);
    LinkInputs::find(&invocation.line, &of_clang.chain(env.folders("LIBRARY_PATH")).collect::<Vec<_>>())
}

/// Whether device code from objects and archives is to be linked.
pub fn links_objects(invocation: &Invocation, link: &LinkInputs) -> Result<bool> {
    let links_nothing = invocation.sides == Sides::Device && !invocation.links_across_inputs();
    if links_nothing || !link.has(|file| file.has_device_code) {
        return Ok(false);
    }
    let is_certain = invocation.rdc
        || invocation.line.sources().next().is_some()
        || link.has(|file| file.is_wrapped || file.has_device_code && !file.is_archive);
    // A plain program may take only plain members from an archive that has others.
    Ok(is_certain || link.select()?.uses_device_code())
}

/// The two offload drivers register device code in ways that cannot share one fat binary.
pub fn refuse_mixed_drivers(invocation: &Invocation, link: &LinkInputs, toolchain: &Toolchain) -> Result<()> {
    let source =
        invocation.line.inputs().find(|input| input.is_hip() && invocation.rdc).map(|input| &*input.path);
    let is_new = toolchain.facts.new_driver.is_some();
    let new = link.first_with(|file| file.is_packaged).or(source.filter(|_| is_new));
    let old = link.first_with(|file| file.is_bundled).or(source.filter(|_| !is_new));
    let (Some(new), Some(old)) = (new, old) else { return Ok(()) };
    bail!(
        "'{}' is for clang's new offload driver and '{}' for the old one, so their -fgpu-rdc code cannot be linked\n  \
         help: compile both with the same clang, and with the same one of --[no-]offload-new-driver",
        new.display(),
        old.display()
    )
}

pub fn choose_gpus(
    invocation: &Invocation,
    toolchain: &Toolchain,
    persona: &Persona,
    link: &LinkInputs,
    links_objects: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<Gpu>> {
    let line = &invocation.line;
    let mut ids = args::wanted_gpus(line, toolchain)?;
    if ids.is_empty() && links_objects {
        ids = link.select()?.common_gpus(warnings)?;
    }
    if ids.is_empty() && invocation.links_foreign_code {
        ids.extend(link.files.iter().find_map(|file| file.gpu_object.clone()));
    }
    if ids.is_empty() && invocation.sides != Sides::Host {
        ids = persona.default_gpus(&toolchain.install);
    }
    if ids.is_empty() {
        ids.push(TargetId::parse(&toolchain.facts.default_gpu)?);
    }
    args::finish_gpus(line, ids, warnings)
}
