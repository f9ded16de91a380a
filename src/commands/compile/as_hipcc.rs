//! What hipcc does besides changing the line: its questions, its reports, and its look at the machine.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::args::{CommandLine, Id, hipcc};
use crate::gpu::TargetId;
use crate::sys::env::Env;
use crate::sys::process::capture;
use crate::text::command_line;
use crate::toolchain::{Install, is_other_program};

/// The bits of `HIPCC_VERBOSE`.
const SHOW_COMMAND: u32 = 1;
const SHOW_PATHS: u32 = 2;
const SHOW_ARGUMENTS: u32 = 4;

/// Gives the line hipcc's defaults. Returns whether it only asked what is now answered.
pub fn apply(line: &mut CommandLine, args: &[OsString], install: &Install, env: &Env) -> Result<bool> {
    let asked = line.clone();
    let (options, shown) = (asked.options(), verbosity(&asked, env)?);
    let amd_root = install.root.as_ref().filter(|_| !install.is_distribution());
    let defaults = hipcc::Rocm {
        hip_version: install.hip_version.as_ref().map_or((u32::MAX, 0), |hip| (hip.major, hip.minor)),
        has_builtins: install.has_builtins(),
        amd_library_folder: amd_root.map(|root| root.join("lib")),
        flags: install.flags(false),
    };
    let flags = hipcc::translate(line, &defaults, env)?;

    let mut out = io::stdout().lock();
    if shown & SHOW_PATHS != 0 {
        out.write_all(paths(install).as_bytes())?;
    }
    if shown & SHOW_ARGUMENTS != 0 {
        out.write_all(&[b"hipcc-args:", &spaced(args)[..], b"\n"].concat())?;
    }
    if shown & SHOW_COMMAND != 0 {
        let args = [vec![install.clang.clone().into()], line.for_clang()].concat();
        out.write_all(&[b"hipcc-cmd:", &command_line(args)[..], b"\n"].concat())?;
    }
    if options.has(Id::ShortVersion) {
        let version =
            version(install).context("found no HIP version\n  help: install HIP, or set ROCM_PATH")?;
        writeln!(out, "{version}")?;
    } else if let Some(version) = version(install).filter(|_| options.has(Id::Version)) {
        writeln!(out, "HIP version: {version}")?;
    }
    for (question, answer) in [(Id::CxxFlags, flags.compile), (Id::LdFlags, flags.link)] {
        if options.has(question) {
            out.write_all(&spaced(&answer))?;
        }
    }
    out.flush()?;
    Ok(options.has_any(&[Id::ShortVersion, Id::CxxFlags, Id::LdFlags]))
}

fn verbosity(line: &CommandLine, env: &Env) -> Result<u32> {
    let from_option = line.options().value(Id::HipccVerbose).map(String::from);
    let Some(text) = from_option.or(env.text("HIPCC_VERBOSE")) else { return Ok(0) };
    text.parse().ok().with_context(|| {
        format!("HIPCC_VERBOSE or --hipcc-verbose is '{text}'\n  help: add up 1 (the command), 2 (paths) and 4 (arguments)")
    })
}

fn spaced(args: &[OsString]) -> Vec<u8> {
    args.iter().flat_map(|arg| [b" ", arg.as_bytes()].concat()).collect()
}

fn version(install: &Install) -> Option<String> {
    let hip = install.hip_version.as_ref()?;
    // What the Perl and the C++ hipcc print for a HIP that names no commit.
    let unknown = if hip.major < 6 { "0" } else { "9999" };
    Some(format!("{hip}-{}", hip.build.as_deref().unwrap_or(unknown)))
}

fn paths(install: &Install) -> String {
    let shown = |path: Option<&Path>| path.unwrap_or(Path::new("")).display().to_string();
    let root = shown(install.root.as_deref());
    format!(
        "HIP_PATH={root}\nHIP_PLATFORM=amd\nHIP_COMPILER=clang\nHIP_RUNTIME=rocclr\nROCM_PATH={root}\n\
         HIP_CLANG_PATH={}\nHIP_INCLUDE_PATH={root}/include\nDEVICE_LIB_PATH={}\n",
        shown(install.clang.parent()),
        shown(install.device_libraries().as_deref())
    )
}

/// The real hipcc, if `HIP_PLATFORM` is not AMD's. `handed` is the one that a launcher was given.
pub fn for_another_platform(handed: Option<PathBuf>, env: &Env) -> Result<Option<PathBuf>> {
    let Some(platform) = env.text("HIP_PLATFORM").filter(|name| name != "amd" && name != "hcc") else {
        return Ok(None);
    };
    let roots = ["HIP_PATH", "ROCM_PATH"].iter().filter_map(|name| Some(env.path(name)?.join("bin")));
    let folders = roots.chain(env.folders("PATH")).chain(["/opt/rocm/bin".into()]);
    let mut candidates = handed.into_iter().chain(folders.map(|folder| folder.join("hipcc")));
    candidates.find(|path| is_other_program(path)).map(Some).with_context(|| {
        format!("HIP_PLATFORM={platform} needs the real hipcc, which is not on PATH\n  help: install it, or unset HIP_PLATFORM")
    })
}

/// With no GPU named, hipcc builds for this machine's.
pub fn gpus_of_this_machine(install: &Install) -> Vec<TargetId> {
    let tool = install.root.as_ref().map(|root| root.join("bin/rocm_agent_enumerator"));
    let listed = tool.and_then(|tool| capture(Command::new(tool).args(["-t", "GPU"])).ok());
    let text = String::from_utf8_lossy(listed.as_ref().map_or(&[][..], |output| &output.stdout));
    let gpus = text.lines().filter(|name| name.starts_with("gfx") && *name != "gfx000");
    gpus.filter_map(|name| TargetId::parse(name).ok()).collect()
}
