//! What hipdrv adds when a job fails: which one it was, and what to do about it.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;

use bstr::ByteSlice;

use super::print::own_path;
use crate::args::Invocation;
use crate::commands::doctor;
use crate::formats::quoting::command_line;
use crate::plan::Kind;
use crate::run::Task;
use crate::sys::process::Exit;

pub fn explain(task: &Task, exit: &Exit, invocation: &Invocation) -> Option<Vec<u8>> {
    let job = task.job;
    let mut messages = Vec::new();
    let _ = File::open(task.stderr()).and_then(|file| file.take(1 << 20).read_to_end(&mut messages));
    let has_crashed =
        messages.contains_str("PLEASE submit a bug report") || messages.contains_str("failed due to signal");
    let signal = exit.status.signal().or(exit
        .status
        .code()
        .map(|code| code - 128)
        .filter(|signal| (1..32).contains(signal)));
    if signal.is_some() || has_crashed {
        let name = signal.map(|signal| {
            signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned)
        });
        let what = name.map_or("crashed".into(), |name| format!("was ended by {name}"));
        let help = match signal {
            Some(libc::SIGKILL) => {
                "  help: it most likely ran out of memory; run fewer jobs at once, as with HIPDRV_JOBS=1\n"
            }
            _ => "",
        };
        let command = job.command(&own_path());
        let paths = task
            .workspace
            .paths_for_repeat(job, &command)
            .unwrap_or_else(|_| task.workspace.paths().to_vec());
        let stdin = command.stdin.map(|file| [&b" <"[..], &command_line([&paths[file.0]])].concat());
        let command = [command_line(command.words(&paths)), stdin.unwrap_or_default()].concat();
        return Some(
            [
                format!("hipdrv: error: {job} {what}\n{help}  note: this command repeats it:\n").as_bytes(),
                &command,
                b"\n",
            ]
            .concat(),
        );
    }
    if let Some(pointer) = doctor::pointer(&messages) {
        return Some(pointer.into_bytes());
    }
    if job.kind() != Kind::DeviceLink {
        return messages
            .is_empty()
            .then(|| format!("hipdrv: error: {job} failed ({})\n", exit.status).into_bytes());
    }
    let lacks_symbol =
        messages.lines().any(|line| line.contains_str("error: undefined") && line.contains_str("symbol"));
    let help = if lacks_symbol && job.source.is_some() && !invocation.rdc {
        "  help: device code can use what another source defines only with -fgpu-rdc; add it to each compile\n"
    } else {
        ""
    };
    Some(format!("hipdrv: error: {job} failed\n{help}").into_bytes())
}
