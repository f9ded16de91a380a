//! Changes that hipdrv makes to a line before it is planned.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap_lex::OsStrExt as _;

use super::{CommandLine, Effect, Id, Input, Item, Language, Opt, Scope, Trait};
use crate::sys::disk::read_start;
use crate::text::{as_operand, concat_os, os_words, relative_to};

/// Objects, archives, bitcode and bundles start with one of these.
pub const BINARY_MAGICS: [&[u8]; 6] =
    [b"\x7fELF", b"!<arch>", b"!<thin>", b"BC\xc0\xde", b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"];

/// Makes the paths inside `HIPDRV_CACHE_BASE_DIR` relative, so that two checkouts run the same commands.
pub fn make_relative(line: &mut CommandLine, base: &Path, current: &Path) {
    let relative = |path: &Path| -> Option<PathBuf> {
        let way = as_operand(&relative_to(path, current));
        // Behind a link, `..` may lead somewhere else.
        let is_same = || way.canonicalize().ok() == path.canonicalize().ok();
        (path.starts_with(base) && current.starts_with(base) && is_same()).then_some(way)
    };
    for input in line.inputs_mut() {
        input.path = relative(&input.path).unwrap_or(input.path.clone());
    }
    for opt in line.options_mut().filter(|opt| opt.names_header_path()) {
        let Some(path) = relative(opt.path()) else { continue };
        opt.value = path.into();
        match &mut opt.args[..] {
            // An option behind `-Xpreprocessor` stays there.
            [_, _, .., value] => *value = opt.value.clone(),
            _ => opt.args = vec![opt.name.to_string().into(), opt.value.clone()],
        }
    }
}

/// Leaves objects and libraries after `-x hip` to the linker. Build files put that option among the flags
/// of compiles and links alike, and clang would compile them as text.
pub fn link_binaries_after_hip(line: &mut CommandLine) {
    for input in line.inputs_mut().filter(|input| input.language() == Language::Hip) {
        let unnamed = Input { path: input.path.clone(), named_language: None };
        // The name counts too, since a library may be a linker script, or not be there.
        let has_binary_name = ["o", "obj", "a", "so"].contains(&input.extension());
        let has_magic = |start: Vec<u8>| BINARY_MAGICS.iter().any(|magic| start.starts_with(magic));
        if !unnamed.is_source() && (has_binary_name || has_magic(read_start(&input.path, 32))) {
            *input = unnamed;
        }
    }
}

/// Drops the `-isystem /usr/include` that CMake adds for a HIP in `/usr`, since clang searches there anyway.
/// Named, the folder moves ahead of the C++ library, whose `<cmath>` then finds no `<math.h>` after itself,
/// and HIP's wrapper always includes `<cmath>`.
pub fn keep_c_headers_last(line: &mut CommandLine) {
    let options = line.options();
    let names_cxx = |opt: &Opt| matches!(opt.id, Id::IncludeDir | Id::SystemDir) && opt.value.contains("c++");
    let has_own_search =
        options.has_any(&[Id::NoGpuInc, Id::NoHipWrapperInc, Id::Sysroot, Id::HeaderSysroot])
            || options.have(Trait::DropsStandardHeaders)
            || options.iter().any(names_cxx);
    if !has_own_search && line.has_hip() {
        line.remove_options(|opt| opt.id == Id::SystemDir && opt.path() == Path::new("/usr/include"));
    }
}

/// Finds where `-Xclang OPTION -Xclang VALUE` starts, and its value.
fn front_end_option(line: &CommandLine, wanted: Trait) -> Option<(usize, Opt)> {
    let is_plain = |opt: &Opt| opt.id == Id::Xclang && opt.scope == Scope::All;
    line.items.windows(2).enumerate().find_map(|(at, pair)| {
        let [Item::Opt(name), Item::Opt(value)] = pair else { return None };
        (is_plain(name) && is_plain(value) && name.passes_on(wanted)).then(|| (at, value.clone()))
    })
}

/// Has HIP sources include the header of CMake's `target_precompile_headers` itself. CMake precompiles it
/// once, as C++, and no side of a HIP compile can read that.
pub fn include_precompiled_headers(line: &mut CommandLine) -> Result<()> {
    let Some((at, header)) = front_end_option(line, Trait::IncludesHeader) else { return Ok(()) };
    let options = line.options();
    let is_hip_target = options.named(Id::Language).any(|opt| opt.value == "hip") || line.has_hip();
    let makes_it = options.named(Id::Xclang).any(|opt| opt.passes_on(Trait::EmitsPch))
        && line.inputs().all(|input| input.language() == Language::Other);
    if is_hip_target && makes_it {
        // Nothing will read the result, and the header may not be valid C++, so it is left out.
        let entry = concat_os!("-fdepfile-entry=", header.value);
        let args = ["-Qunused-arguments".into(), "-Xclang".into(), entry];
        line.items.splice(at..at + 2, CommandLine::parse(args)?.items);
    } else if is_hip_target && front_end_option(line, Trait::IncludesPch).is_some() {
        // Given a plain `-include`, clang's driver would take the `.pch` file that lies beside the header.
        let mut args = os_words(&["-Xpreprocessor", "-include", "-Xpreprocessor"]);
        args.push(header.value.clone());
        let include =
            Opt { id: Id::Include, name: Id::Include.name().into(), effect: Effect::Headers, args, ..header };
        line.items.splice(at..at + 2, [Item::Opt(include)]);
        if let Some((at, _)) = front_end_option(line, Trait::IncludesPch) {
            line.items.drain(at..at + 2);
        }
    }
    Ok(())
}
