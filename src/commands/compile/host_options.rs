//! Gives the host alone those of its options that a GPU cannot take.

use std::ffi::OsString;

use anyhow::Result;

use crate::args::{CommandLine, Effect, Gpu, Id, Opt, Route, Scope, Trait};
use crate::sys::env::Env;
use crate::toolchain::Toolchain;

/// The options of each family work only together.
const FAMILIES: [Trait; 3] = [Trait::CountsRuns, Trait::HooksEdges, Trait::Sanitizes];

pub fn keep_from_gpus(line: &mut CommandLine, gpu: &Gpu, toolchain: &Toolchain, env: &Env) -> Result<()> {
    let refused =
        [refused_alone(line, gpu, toolchain), breaking_the_gpu(line, gpu, toolchain, env)?].concat();
    for opt in line.options_mut().filter(|opt| refused.contains(opt)) {
        // The host's call has a GPU's toolchain too, which must not see a sanitizer.
        if opt.id == Id::Sanitize {
            opt.scope = Scope::Host;
        } else {
            opt.route = Route::Host;
        }
    }
    Ok(())
}

fn words<'a>(start: &[OsString], options: impl IntoIterator<Item = &'a Opt>) -> Vec<OsString> {
    start.iter().cloned().chain(options.into_iter().flat_map(Opt::written)).collect()
}

fn arch_option(gpu: &Gpu) -> OsString {
    format!("{}{}", Id::OffloadArch.name(), gpu.id).into()
}

/// Finds the host processor's options that clang accepts on a whole line, and refuses in a call for a GPU alone.
fn refused_alone(line: &CommandLine, gpu: &Gpu, toolchain: &Toolchain) -> Vec<Opt> {
    let is_unlisted =
        |opt: &Opt| opt.is(Trait::Machine) && opt.effect == Effect::Unknown && opt.args.len() == 1;
    let unlisted =
        line.options().filter(|opt| is_unlisted(opt) && matches!(opt.scope, Scope::All | Scope::Host));
    // Our calls stop before the device link, which takes some of these.
    let alone = [arch_option(gpu), Id::DeviceOnly.name().into(), "-S".into()];
    let whole = [arch_option(gpu)];
    if unlisted.0.is_empty() || toolchain.accepts(&words(&alone, unlisted.iter())) {
        return Vec::new();
    }
    let is_refused =
        |opt: &&Opt| !toolchain.accepts(&words(&alone, [*opt])) && toolchain.accepts(&words(&whole, [*opt]));
    unlisted.iter().filter(is_refused).cloned().collect()
}

/// Finds the options that add hooks, counters or checks, and under which clang cannot build a GPU's code.
fn breaking_the_gpu(line: &CommandLine, gpu: &Gpu, toolchain: &Toolchain, env: &Env) -> Result<Vec<Opt>> {
    let options = line.options().filter(|opt| opt.scope == Scope::All && opt.route == Route::Clang);
    // AMD's GPUs have this sanitizer, and clang itself says when it leaves that out.
    let checks_addresses = options.have(Trait::ChecksAddresses);
    let family_of = |opt: &Opt| FAMILIES.into_iter().find(|&family| opt.is(family));
    let mut groups: Vec<Vec<&Opt>> = Vec::new();
    for family in FAMILIES.into_iter().filter(|&family| family != Trait::Sanitizes || !checks_addresses) {
        groups.push(options.iter().filter(|opt| family_of(opt) == Some(family)).collect());
    }
    groups.extend(options.iter().filter(|opt| opt.is(Trait::NeedsHostRuntime)).map(|opt| vec![opt]));
    groups.retain(|group| !group.is_empty());

    let setting = line.options().filter(|opt| opt.is(Trait::ChoosesGpuLibraries) || opt.id == Id::NoGpuLib);
    let mut taken = words(&[arch_option(gpu)], setting.iter());
    let builds = |words: &[OsString]| toolchain.builds_kernel(words, env);
    // If even the bare line fails, the trial can tell nothing.
    if groups.is_empty() || builds(&words(&taken, groups.concat()))? || !builds(&taken)? {
        return Ok(Vec::new());
    }
    let mut refused = Vec::new();
    for group in groups {
        let tried = words(&taken, group.iter().copied());
        if builds(&tried)? {
            taken = tried;
        } else {
            refused.extend(group.into_iter().cloned());
        }
    }
    Ok(refused)
}
