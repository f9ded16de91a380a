//! What hipdrv adds when a job fails: which one it was, and what to do about it.

use std::os::unix::process::ExitStatusExt;

use bstr::ByteSlice;

use super::print::own_path;
use crate::args::{Invocation, Language};
use crate::commands::doctor;
use crate::job::JobKind;
use crate::run::Task;
use crate::sys::disk::read_start;
use crate::sys::process::Exit;
use crate::text::command_line;

const MAX_MESSAGES: u64 = 1 << 20;
const OUT_OF_MEMORY: &str =
    "  help: it most likely ran out of memory; free some, lower the build's -j, or split the source\n";
const TOO_LARGE: &str = "hipdrv: note: code and data must lie within 2 GiB, and the fat binaries count toward that\n  \
    help: compile with --offload-compress, or for fewer GPUs\n";

/// Clang runs a lone compile in its own process, and there takes a fatal error of the back end for a
/// crash. With several compiles, as the user's line has, it prints the error alone.
fn without_stack_dump(messages: &[u8]) -> Option<Vec<u8>> {
    let error = messages.find("error in backend: ")?;
    let start = error + messages[error..].find("PLEASE submit a bug report")?;
    let end = start + messages[start..].find("frontend command failed with exit code")?;
    let last_line = messages[..end].rfind_byte(b'\n')? + 1;
    Some([&messages[..start], &messages[last_line.max(start)..]].concat())
}

/// Returns what to add to a failed job's messages. It may correct those, so call it before they are shown.
pub fn explain(task: &Task, exit: &Exit, invocation: &Invocation) -> Option<Vec<u8>> {
    let job = task.job;
    let is_plain = !invocation.links_host()
        && invocation.line.inputs().all(|input| input.language() == Language::CFamily);
    if is_plain && exit.status.code().is_some() {
        return None;
    }
    let messages = read_start(&task.stderr(), MAX_MESSAGES);
    if let Some(plain) = without_stack_dump(&messages).filter(|_| messages.len() < MAX_MESSAGES as usize) {
        let _ = std::fs::write(task.stderr(), plain);
        return None;
    }
    let has_crashed =
        messages.contains_str("PLEASE submit a bug report") || messages.contains_str("failed due to signal");
    let from_shell = exit.status.code().map(|code| code - 128).filter(|signal| (1..32).contains(signal));
    let signal = exit.status.signal().or(from_shell);
    if signal.is_some() || has_crashed {
        return Some(describe_crash(task, signal));
    }
    if let Some(pointer) = doctor::pointer(&messages) {
        return Some(pointer.into_bytes());
    }
    let overflows =
        ["relocation truncated to fit", "out of range", "relocation overflow", "PC-relative offset overflow"];
    if job.kind() == JobKind::HostLink && overflows.iter().any(|text| messages.contains_str(text)) {
        return Some(TOO_LARGE.into());
    }
    if job.kind() != JobKind::DeviceLink {
        let silent = format!("hipdrv: error: {job} failed ({})\n", exit.status);
        return messages.is_empty().then(|| silent.into_bytes());
    }
    let undefined = messages.lines().filter(|line| line.contains_str("error: undefined"));
    let names: Vec<&[u8]> = undefined.filter_map(|line| Some(line.split_once_str("symbol: ")?.1)).collect();
    // Only the compiler and its runtimes have names that start so.
    let help = if !names.is_empty() && names.iter().all(|name| name.starts_with(b"__")) {
        "  help: no GPU library defines that; if an option asks for it, put -Xarch_host before the option\n"
    } else if !names.is_empty() && job.source.is_some() && !invocation.rdc {
        "  help: device code can use what another source defines only with -fgpu-rdc; add it to each compile\n"
    } else {
        ""
    };
    Some(format!("hipdrv: error: {job} failed\n{help}").into_bytes())
}

/// Says how a job ended, and gives the command that repeats it.
fn describe_crash(task: &Task, signal: Option<i32>) -> Vec<u8> {
    let (job, workspace) = (task.job, task.workspace);
    let what = match signal.map(|number| (number, signal_hook::low_level::signal_name(number))) {
        Some((_, Some(name))) => format!("was ended by {name}"),
        Some((number, None)) => format!("was ended by signal {number}"),
        None => "crashed".into(),
    };
    let help = if signal == Some(libc::SIGKILL) { OUT_OF_MEMORY } else { "" };
    let command = job.command(&own_path());
    let paths = workspace.paths_for_repeat(job, &command).unwrap_or_else(|_| workspace.paths().to_vec());
    let stdin = command.stdin.map(|file| [&b" <"[..], &command_line([&paths[file.0]])].concat());
    let heading = format!("hipdrv: error: {job} {what}\n{help}  note: this command repeats it:\n");
    [heading.into(), command_line(command.words(&paths)), stdin.unwrap_or_default(), b"\n".into()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_back_end_error_loses_its_stack_dump() {
        let dump = "PLEASE submit a bug report\nStack dump:\n0. cc1\n";
        let (error, end) = (
            "fatal error: error in backend: Cannot select\n",
            "clang: error: clang frontend command failed with exit code 70\n",
        );
        assert_eq!(
            without_stack_dump([error, dump, end].concat().as_bytes()),
            Some([error, end].concat().into())
        );
        assert_eq!(without_stack_dump([dump, end].concat().as_bytes()), None);
    }
}
