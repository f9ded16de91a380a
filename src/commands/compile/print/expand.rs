//! The `cc1` form: what clang's driver makes of each compile.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::job::{Job, JobKind};
use crate::sys::disk::temporary_folder;
use crate::sys::env::Env;
use crate::text::os;
use crate::toolchain::{Install, Printed};

/// Asks clang's driver which commands it would run for a job, if that job is a compile.
pub fn front_end_commands(
    job: &Job,
    paths: &[PathBuf],
    install: &Install,
    env: &Env,
) -> Result<Option<Vec<Vec<OsString>>>> {
    let command = job.command("hipdrv".as_ref());
    if command.program != install.clang || job.kind() == JobKind::HostLink {
        return Ok(None);
    }
    // Clang refuses inputs that are not there, so empty files stand in for those of earlier jobs.
    let mut stand_ins = paths.to_vec();
    for input in &job.inputs {
        let place = env.temporary_folder();
        let folder = temporary_folder(&place, "hipdrv-")
            .with_context(|| format!("cannot make temporary files in {}", place.display()))?;
        stand_ins[input.0] = folder.join(paths[input.0].file_name().unwrap_or_default());
        fs::write(&stand_ins[input.0], "")?;
    }
    let printed = Printed::of(&install.clang, &command.words(&stand_ins)[1..])?;
    let refusal = printed.refusal();
    ensure!(refusal.is_none(), "clang refuses {job}:\n{}", refusal.unwrap_or_default().as_bstr());

    let real = |arg: &OsString| {
        let restore = |arg: Vec<u8>, at: usize| {
            arg.replace(stand_ins[at].as_os_str().as_bytes(), paths[at].as_os_str().as_bytes())
        };
        os(&job.inputs.iter().map(|input| input.0).fold(arg.as_bytes().to_vec(), restore))
    };
    Ok(Some(printed.commands.iter().map(|args| args.iter().map(real).collect()).collect()))
}
