//! Speaks to the cluster, through BuildBox's `trexe`.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::action::{Action, OTHER_CLANG};
use super::settings::Settings;
use crate::sys::process::{Exit, Launch};

/// Trexe's own would retry for 9 s on a server that is down, and wait 20 s for one that hangs.
const DEFAULT_OPTIONS: [[&str; 2]; 3] =
    [["--retry-limit=", "1"], ["--retry-delay=", "200"], ["--request-timeout=", "10"]];
const FATAL: &str = "Error in trexe: ";

/// Has a worker with our clang run the action to its end, and also returns whether the cluster's cache had
/// the result. An error is the cluster's fault, not the job's.
pub fn run(settings: &Settings, action: &Action, may_be_cached: bool) -> Result<(Exit, bool)> {
    let (exit, is_cached) = ask(settings, action, may_be_cached)?;
    match exit.status.code() {
        Some(0) => Ok((exit, is_cached)),
        // Some servers keep failures, even those of a worker that has been mended since.
        _ if is_cached && may_be_cached => run(settings, action, false),
        Some(OTHER_CLANG) => bail!("a worker has another clang"),
        _ => Ok((exit, is_cached)),
    }
}

fn ask(settings: &Settings, action: &Action, may_be_cached: bool) -> Result<(Exit, bool)> {
    let Settings { address, options, timeout, .. } = settings;
    let (folder, ours) = (&action.folder, action.folder.display());
    let _ = fs::remove_file(folder.join("reply"));
    let _ = fs::remove_dir_all(action.output(""));
    let mut args = vec![
        format!("--remote={address}"),
        format!("--input-path={ours}/root"),
        format!("--working-dir={}", action.working_folder),
        format!("--d={ours}"),
        format!("--stdout-file={ours}/stdout"),
        format!("--stderr-file={ours}/stderr"),
        format!("--result-metadata-file={ours}/reply"),
    ];
    args.extend(
        ["--output-path=out", "--env=PATH=/usr/bin:/bin", "--num-digest-threads=1"].map(String::from),
    );
    args.extend((!may_be_cached).then(|| "--skip-cache-lookup".into()));
    let is_given = |name: &str| options.iter().any(|own| own.starts_with(name));
    args.extend(DEFAULT_OPTIONS.iter().filter(|[name, _]| !is_given(name)).map(|option| option.concat()));
    args.extend([&options[..], &["--".into()], &action.command].concat());
    let launch = Launch {
        program: settings.trexe.clone(),
        args: args.into_iter().map(Into::into).collect(),
        stdout: folder.join("trexe.stdout"),
        stderr: folder.join("trexe.stderr"),
        ..Launch::default()
    };
    let too_slow = || format!("a job took over {} s (HIPDRV_REMOTE_TIMEOUT)", timeout.as_secs());
    let Exit { status, peak_memory, .. } = launch.run_within(*timeout)?.with_context(too_slow)?;

    // Trexe's status is the job's, unless trexe itself fails, which it may do while it downloads.
    let reply: Value = serde_json::from_slice(&action.read("reply")).unwrap_or_default();
    let result = &reply["actionResultMetadata"];
    let log = String::from_utf8_lossy(&action.read("trexe.stderr")).into_owned();
    let code = result["exitCode"].as_i64().map(|code| code as i32 & 0xff);
    if let Some(code) = code.filter(|&code| status.code() == Some(code) && !log.contains(FATAL)) {
        let exit = Exit { status: ExitStatus::from_raw(code << 8), peak_memory, ..Exit::default() };
        return Ok((exit, result["cachedResult"] == true));
    }
    let said = reply["error"]["message"].as_str().filter(|text| !text.is_empty()).or_else(|| cause(&log));
    let said = said.map_or(format!("trexe failed ({status})"), |text| settings.without_tokens(text));
    bail!(said.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'"))
}

/// The line of trexe's log that says what went wrong, less the place in trexe's source.
fn cause(log: &str) -> Option<&str> {
    let line = [FATAL, "parse error: "].iter().find_map(|label| log.split_once(label))?.1.lines().next()?;
    Some(line.split_once("errMsg = ").map_or(line, |(_, message)| message.trim_matches('"')))
}
