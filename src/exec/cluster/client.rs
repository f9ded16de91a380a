//! Speaks to the cluster, through BuildBox's `trexe`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use super::action::{Action, OTHER_CLANG};
use super::settings::Settings;
use crate::sys::env::Env;
use crate::sys::process::Launch;

/// Trexe's own would retry for 9 s on a server that is down, and wait 20 s for one that hangs.
const DEFAULT_OPTIONS: [(&str, &str); 3] =
    [("--retry-limit=", "1"), ("--retry-delay=", "200"), ("--request-timeout=", "10")];

pub struct Client {
    pub settings: Settings,
    trexe: PathBuf,
}

/// A worker with our clang has run the action to its end, now or earlier.
pub struct Answer {
    pub code: i32,
    pub is_cached: bool,
    /// The client's own.
    pub peak_memory: u64,
}

impl Client {
    pub fn new(settings: Settings, env: &Env) -> Result<Self> {
        let trexe = which::which_in("trexe", env.get("PATH"), ".").ok().context(
            "HIPDRV_REMOTE is set, but trexe is not on PATH\n  help: install BuildBox, or unset HIPDRV_REMOTE",
        )?;
        Ok(Self { settings, trexe })
    }

    /// An error is the cluster's fault, not the job's.
    pub fn run(&self, action: &Action, may_be_cached: bool) -> Result<Answer> {
        let reply = self.ask(action, may_be_cached)?;
        match reply.code {
            0 => Ok(reply),
            // Some servers keep failures, even those of a worker that has been mended since.
            _ if reply.is_cached && may_be_cached => self.run(action, false),
            OTHER_CLANG => bail!("a worker has another clang"),
            _ => Ok(reply),
        }
    }

    fn ask(&self, action: &Action, may_be_cached: bool) -> Result<Answer> {
        let Settings { address, options, timeout, .. } = &self.settings;
        let (folder, ours) = (&action.folder, action.folder.display());
        let _ = (fs::remove_file(folder.join("reply")), fs::remove_dir_all(action.output("")));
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
        let defaults =
            DEFAULT_OPTIONS.iter().filter(|(name, _)| !options.iter().any(|own| own.starts_with(name)));
        args.extend(defaults.map(|(name, value)| format!("{name}{value}")));
        args.extend([&options[..], &["--".into()], &action.command].concat());
        let launch = Launch {
            program: self.trexe.clone(),
            args: args.into_iter().map(Into::into).collect(),
            variables: Vec::new(),
            stdin: None,
            stdout: folder.join("trexe.stdout"),
            stderr: folder.join("trexe.stderr"),
        };
        let exit = launch.run_within(*timeout)?;
        let exit =
            exit.with_context(|| format!("a job took over {} s (HIPDRV_REMOTE_TIMEOUT)", timeout.as_secs()))?;

        // Trexe's status is the job's, unless trexe itself fails, which it may do while it downloads.
        let reply: Value =
            serde_json::from_slice(&fs::read(folder.join("reply")).unwrap_or_default()).unwrap_or_default();
        let result = &reply["actionResultMetadata"];
        let log = String::from_utf8_lossy(&fs::read(&launch.stderr).unwrap_or_default()).into_owned();
        match result["exitCode"].as_i64().map(|code| code as i32) {
            Some(code) if exit.status.code() == Some(code & 0xff) && !log.contains(FATAL) => {
                Ok(Answer { code, is_cached: result["cachedResult"] == true, peak_memory: exit.peak_memory })
            }
            _ => {
                let said = reply["error"]["message"]
                    .as_str()
                    .filter(|text| !text.is_empty())
                    .or_else(|| cause(&log));
                let said = said.map_or(format!("trexe failed ({})", exit.status), |text| {
                    self.settings.without_tokens(text)
                });
                Err(anyhow!(said.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'")))
            }
        }
    }
}

const FATAL: &str = "Error in trexe: ";

/// The line of trexe's log that says what went wrong, less the place in trexe's source.
fn cause(log: &str) -> Option<&str> {
    let line = [FATAL, "parse error: "].iter().find_map(|label| log.split_once(label))?.1.lines().next()?;
    Some(line.split_once("errMsg = ").map_or(line, |(_, message)| message.trim_matches('"')))
}
