//! Hipcc's options, variables and defaults, as a change to the line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_lex::OsStrExt as _;

use super::{CommandLine, Id, Input, Item, Language, Phase, response};
use crate::sys::env::Env;
use crate::text::{concat_os, os, os_words};

const INLINE_ALL: [&str; 4] =
    ["-mllvm", "-amdgpu-early-inline-all=true", "-mllvm", "-amdgpu-function-calls=false"];

/// The facts about a ROCm that hipcc's defaults depend on.
pub struct Rocm {
    /// The major and the minor version.
    pub hip_version: (u32, u32),
    /// Whether clang has compiler-rt's builtins, which hipcc links for half-precision arithmetic.
    pub has_builtins: bool,
    /// AMD's own hipcc adds a few flags that the distributions' does not.
    pub amd_library_folder: Option<PathBuf>,
    /// The options that point clang at this ROCm.
    pub flags: Vec<OsString>,
}

impl Rocm {
    fn is_perl(&self) -> bool {
        self.hip_version < (6, 0)
    }
}

/// The answers to `--cxxflags` and `--ldflags`.
pub struct Flags {
    pub compile: Vec<OsString>,
    pub link: Vec<OsString>,
}

/// Rewrites a line given to hipcc into the line that it means for `clang++`.
pub fn translate(line: &mut CommandLine, rocm: &Rocm, env: &Env) -> Result<Flags> {
    guess_languages(line, env);
    let (common, cxx) = (common_flags(line, rocm, env), cxx_flags(line, rocm));
    let link = link_flags(line, rocm, env);
    rename_options(line)?;

    let options = line.options();
    let has_work = line.inputs().next().is_some() || options.has(Id::Library);
    let links = has_work && Phase::of(&options) == Phase::Link && !options.has(Id::Genco);
    let compiles = line.sources().next().is_some();
    let gpus: Vec<OsString> = options.named(Id::OffloadArch).flat_map(|opt| opt.args.clone()).collect();
    let place = if rocm.is_perl() { &rocm.flags[..] } else { &[] };
    let flags =
        Flags { compile: [place, &cxx, &common, &gpus].concat(), link: [place, &common, &link].concat() };

    for (name, applies) in [("HIPCC_COMPILE_FLAGS_APPEND", compiles), ("HIPCC_LINK_FLAGS_APPEND", links)] {
        if let Some(text) = env.get(name).filter(|_| applies) {
            let args = shlex::bytes::split(text.as_bytes())
                .with_context(|| format!("{name} has an open quote\n  help: quote its words as for sh"))?;
            let mut added = CommandLine::parse(response::expand(args.iter().map(|arg| os(arg)))?)?;
            rename_options(&mut added)?;
            // Perl's hipcc appends them to its own flags, not to the user's. Libraries must follow objects.
            let is_first = rocm.is_perl() && name.contains("COMPILE");
            if is_first { line.prepend(added) } else { line.items.append(&mut added.items) }
        }
    }
    if has_work {
        let mut defaults = CommandLine::implicit(cxx)?;
        defaults.options_mut().for_each(|opt| opt.cxx_only = true);
        defaults.prepend(CommandLine::implicit(common)?);
        defaults.prepend(CommandLine::implicit(if links { link } else { Vec::new() })?);
        line.prepend(defaults);
    }
    line.options_mut().for_each(|opt| opt.cxx_only |= opt.id == Id::Std && opt.value.contains("++"));
    // Such a line goes to clang whole, which would refuse a C++ standard.
    let is_c = |input: &Input| input.named_language.as_ref().is_some_and(|language| language == "c");
    let has_no_cxx =
        |input: &Input| is_c(input) || matches!(input.language(), Language::Linker | Language::Assembly);
    if line.inputs().any(is_c) && line.inputs().all(has_no_cxx) {
        line.remove_options(|opt| opt.cxx_only);
    }
    Ok(flags)
}

fn common_flags(line: &CommandLine, rocm: &Rocm, env: &Env) -> Vec<OsString> {
    let options = line.options();
    let mut flags = Vec::new();
    flags.extend((!options.has(Id::Optimize)).then(|| "-O3".into()));
    flags.extend((options.has(Id::Dependencies) && line.has_hip()).then(|| "--cuda-host-only".into()));
    flags.extend((options.has(Id::UseFastMath) && rocm.is_perl()).then(|| "-DHIP_FAST_MATH".into()));
    let names_gpus = options.has(Id::OffloadArch) || options.has(Id::AmdgpuTarget);
    if let Some(targets) = env.get("HCC_AMDGPU_TARGET").filter(|_| !names_gpus) {
        flags.extend(gpu_options(targets));
    }
    if let Some(folder) = env.get("DEVICE_LIB_PATH").filter(|_| !options.has(Id::DeviceLibPath)) {
        flags.push(concat_os!("--hip-device-lib-path=", folder));
    }
    flags
}

fn cxx_flags(line: &CommandLine, rocm: &Rocm) -> Vec<OsString> {
    let options = line.options();
    let mut flags = os_words(if rocm.hip_version < (5, 5) { &["-std=c++11"] } else { &[] });
    let inlines_all = options.choice(Id::NoFunctionCalls, Id::FunctionCalls);
    let optimises = options.value(Id::Optimize).is_none_or(|level| level != "0");
    if inlines_all.unwrap_or(rocm.hip_version < (6, 1)) && optimises && line.has_hip() {
        flags.extend(os_words(&INLINE_ALL));
    }
    flags
}

fn link_flags(line: &CommandLine, rocm: &Rocm, env: &Env) -> Vec<OsString> {
    let mut flags = os_words(&["--hip-link"]);
    let folder = env.path("HIP_LIB_PATH").or(rocm.amd_library_folder.clone());
    flags.extend(folder.map(|folder| concat_os!("-L", folder)));
    // A partial link can take no shared library, and leaves the others to the final link.
    if line.options().has(Id::PartialLink) {
        return flags;
    }
    if rocm.is_perl() {
        // There is no static libgcc_s.
        let is_static = line.options().has_any(&[Id::Static, Id::StaticPie]);
        flags.extend((!is_static).then(|| "-lgcc_s".into()));
        flags.extend(os_words(&["-lgcc", "-lpthread", "-lm", "-lrt"]));
        flags.extend(rocm.amd_library_folder.iter().map(|folder| concat_os!("-Wl,-rpath=", folder)));
    }
    if rocm.has_builtins && (rocm.is_perl() || rocm.amd_library_folder.is_some()) {
        flags.extend(os_words(&["--rtlib=compiler-rt", "-unwindlib=libgcc"]));
    }
    flags
}

/// `gfx000` is the CPU, which scripts pass on from `rocm_agent_enumerator`.
fn gpu_options(list: &OsStr) -> Vec<OsString> {
    let gpus = list.split(",").filter(|name| !name.is_empty() && *name != "gfx000");
    gpus.map(|name| concat_os!("--offload-arch=", name)).collect()
}

fn rename_options(line: &mut CommandLine) -> Result<()> {
    for item in std::mem::take(&mut line.items) {
        match if let Item::Opt(opt) = &item { in_clangs_terms(opt) } else { None } {
            Some(renamed) => line.items.append(&mut CommandLine::implicit(renamed)?.items),
            None => line.items.push(item),
        }
    }
    Ok(())
}

/// Returns what clang gets in the place of an option that hipcc reads itself.
fn in_clangs_terms(opt: &super::Opt) -> Option<Vec<OsString>> {
    Some(match opt.id {
        // Hipcc knows no alias of these.
        Id::AmdgpuTarget | Id::OffloadArch if opt.args[0].starts_with(&opt.name) => gpu_options(&opt.value),
        Id::HsaCodeObjectVersion => vec![concat_os!(Id::CodeObjectVersion.name(), opt.value)],
        Id::UseFastMath | Id::UseStaticLib | Id::UseSharedLib => Vec::new(),
        Id::ShortVersion | Id::CxxFlags | Id::LdFlags => Vec::new(),
        Id::FunctionCalls | Id::NoFunctionCalls | Id::HipccVerbose | Id::OtherHipcc => Vec::new(),
        _ => return None,
    })
}

/// Each guess covers one file, so that an object after a source is still an object.
fn guess_languages(line: &mut CommandLine, env: &Env) {
    let cxx_is_hip = env.get("HIP_COMPILE_CXX_AS_HIP").is_none_or(|value| value != "0");
    let offloads_openmp = line.options().has(Id::OpenMpTargets);
    for input in line.inputs_mut().filter(|input| input.named_language.is_none()) {
        input.named_language = match input.extension() {
            "c" => Some("c".into()),
            "cpp" | "cxx" | "cc" | "C" if cxx_is_hip && !offloads_openmp => Some("hip".into()),
            "cu" | "cuh" if cxx_is_hip => Some("hip".into()),
            _ => None,
        };
    }
}
