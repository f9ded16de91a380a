//! Which tool hipdrv stands in for: by its own name, `HIPDRV_AS`, or a compiler as its first argument.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::as_hipcc;
use crate::gpu::TargetId;
use crate::sys::env::Env;
use crate::sys::process::replace_with;
use crate::toolchain::{HipVersion, Install, Overlay, is_other_program};

/// Counts the hipdrv processes above this one. A linker's wrapper may call the compiler, so a few are fine.
const DEPTH: &str = "HIPDRV_DEPTH";
const MAX_DEPTH: u32 = 4;
/// The programs that a launcher is put in front of, alone or after a prefix such as `x86_64-linux-gnu-`.
const COMPILERS: [&str; 11] =
    ["clang", "clang++", "amdclang", "amdclang++", "hipcc", "hipdrv", "gcc", "g++", "cc", "c++", "nvcc"];

pub struct Persona {
    /// `clang++` or `clang`.
    pub driver: &'static str,
    /// The clang that a launcher was handed.
    pub clang: Option<PathBuf>,
    /// The ROCm of the hipcc that a launcher was handed, or the overlay that hipdrv was called through.
    pub rocm: Option<PathBuf>,
    pub is_hipcc: bool,
}

const CLANG_CXX: Persona = Persona { driver: "clang++", clang: None, rocm: None, is_hipcc: false };

impl Persona {
    /// Returns the arguments that remain. Call before any thread starts.
    pub fn of(mut args: Vec<OsString>, env: &Env) -> Result<(Self, Vec<OsString>)> {
        refuse_endless_calls(env)?;
        let own_name = if args.is_empty() { OsString::new() } else { args.remove(0) };
        let mut persona = match env.get("HIPDRV_AS") {
            Some(name) => Self::named(name).with_context(|| {
                format!("HIPDRV_AS is '{}'\n  help: set it to hipcc, clang or clang++", name.display())
            })?,
            None => Self::named(&own_name).unwrap_or(CLANG_CXX),
        };
        let (mut handed, mut called) = (None, which::which_in(&own_name, env.get("PATH"), ".").ok());
        if let Some(compiler) = args.first().and_then(|arg| compiler_named(arg, env)) {
            args.remove(0);
            let named = Self::named(compiler.as_os_str());
            called = Some(compiler.clone());
            handed = Some(compiler).filter(|path| is_other_program(path));
            persona = match (named, &handed) {
                (Some(named), Some(hipcc)) if named.is_hipcc => Self { rocm: rocm_of(hipcc, env), ..named },
                (Some(named), _) => Self { clang: handed.clone(), ..named },
                (None, Some(other)) => return Err(replace_with(other, &args)),
                (None, None) => persona,
            };
        }
        if handed.is_none() && !names_rocm(env) {
            persona.rocm = called.and_then(|path| Overlay::around(&path)).map(|overlay| overlay.folder);
        }
        if persona.is_hipcc
            && let Some(real) = as_hipcc::for_another_platform(handed, env)?
        {
            return Err(replace_with(&real, &args));
        }
        Ok((persona, args))
    }

    pub fn named(program: &OsStr) -> Option<Self> {
        match name_without_version(program)? {
            "hipcc" => Some(Self { is_hipcc: true, ..CLANG_CXX }),
            "clang++" | "amdclang++" => Some(CLANG_CXX),
            "clang" | "amdclang" => Some(Self { driver: "clang", ..CLANG_CXX }),
            _ => None,
        }
    }

    /// The GPUs to build for when the line names none. With none here either, clang's default holds.
    pub fn default_gpus(&self, install: &Install) -> Vec<TargetId> {
        if self.is_hipcc { as_hipcc::gpus_of_this_machine(install) } else { Vec::new() }
    }
}

/// A script or a copy in clang's place can be hipdrv, and nothing shows that until it runs.
fn refuse_endless_calls(env: &Env) -> Result<()> {
    let depth: u32 = env.text(DEPTH).and_then(|depth| depth.parse().ok()).unwrap_or(0);
    ensure!(
        depth < MAX_DEPTH,
        "the compiler that hipdrv runs in turn runs hipdrv, without end\n  \
         help: set HIP_CLANG_PATH to the folder of the real clang"
    );
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var(DEPTH, (depth + 1).to_string()) };
    Ok(())
}

fn name_without_version(program: &OsStr) -> Option<&str> {
    let name = Path::new(program).file_name()?.to_str()?;
    let is_version = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '.');
    Some(name.rsplit_once('-').filter(|(_, end)| is_version(end)).map_or(name, |(start, _)| start))
}

/// The program that a launcher's first argument names, if it is a compiler and no input.
fn compiler_named(arg: &OsStr, env: &Env) -> Option<PathBuf> {
    let name = name_without_version(arg).filter(|name| !name.starts_with('-'))?;
    COMPILERS.iter().find(|known| name.rsplit('-').next() == Some(known))?;
    // `hipdrv hipcc` needs no real hipcc.
    let stands_alone = || (arg == "hipcc").then(|| arg.into());
    let found = which::which_in(arg, env.get("PATH"), ".").ok();
    // A path stays as it is written, since clang may record it so.
    found
        .map(|found| if arg.as_encoded_bytes().contains(&b'/') { arg.into() } else { found })
        .or_else(stands_alone)
}

/// As in hipcc itself, its own place counts for less than the variables.
fn rocm_of(hipcc: &Path, env: &Env) -> Option<PathBuf> {
    let root = Install::root_of(&hipcc.canonicalize().ok()?)?;
    (!names_rocm(env) && HipVersion::of(&root).is_some()).then_some(root)
}

fn names_rocm(env: &Env) -> bool {
    env.get("ROCM_PATH").or(env.get("HIP_PATH")).is_some()
}
