//! `HIPDRV_TRACE=DIR`: a record of every job of a build.
//!
//! Each process appends lines of JSON to a file of its own, so that no lock is needed, on a network
//! file system either, and a build that is killed keeps what it had finished.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::Served;
use crate::job::{JobKind, Side};
use crate::sys::env::Env;
use crate::sys::process::Finished;

const SUFFIX: &str = ".jobs.jsonl";

/// Times are in microseconds, `start` and `end` since 1970.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceRecord {
    /// The source, or for a job on several the output, as an absolute path.
    pub source: String,
    pub side: String,
    pub kind: JobKind,
    pub start: u64,
    pub end: u64,
    /// In bytes.
    pub peak_memory: u64,
    pub failed: bool,
    pub served: Served,
    /// The CPU time that was not spent on it, less what its shortcuts cost.
    pub saved: i64,
    // Traces of the first release lack the fields below.
    #[serde(default)]
    pub cpu: u64,
    /// What the job was for, where a shortcut added it: `precompile`, `verify` and the like.
    #[serde(default)]
    pub purpose: Option<String>,
    /// Its number among the jobs of one hipdrv process.
    #[serde(default)]
    pub number: usize,
    /// The numbers of the jobs that it waited for.
    #[serde(default)]
    pub after: Vec<usize>,
    /// Why the cache had no result for it.
    #[serde(default)]
    pub miss: Option<Cause>,
    /// Why shortcuts that were tried did not serve it.
    #[serde(default)]
    pub fallbacks: Vec<Cause>,
    /// How long its front end took, where that is known and no headers were reused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub front_end: Option<u64>,
    /// Where its time went, if its code was generated in processes of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phases: Option<Phases>,
    /// Which hipdrv process wrote it, counted by [`read`]. `number` and `after` are local to that.
    #[serde(skip)]
    pub process: usize,
}

/// Times are in microseconds. A device link has no front end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phases {
    pub front_end: u64,
    pub optimizer: u64,
    pub code_generation: u64,
    /// The costliest kernels' symbols, each with an estimate of its code generation.
    pub kernels: Vec<(String, u64)>,
}

/// A reason for work, in a form that a report can group by.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause {
    pub kind: CauseKind,
    /// The file, option or reason that the kind speaks of. May be empty.
    pub subject: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CauseKind {
    /// The cache has not met this source, for this side, or this code to link.
    FirstBuild,
    SourceChanged,
    HeaderChanged,
    /// A file appeared or went where a header is looked for.
    SearchChanged,
    /// The files are the same, and the preprocessor makes another text of them.
    TextChanged,
    OptionChanged,
    VariableChanged,
    ToolchainChanged,
    /// The result holds the checkout's path. The subject is the option that would remove it.
    OtherCheckout,
    /// The result was trimmed or damaged.
    Evicted,
    NotCacheable,
    NoHeaderReuse,
    NoTwin,
    NoCluster,
    NotByKernel,
}

pub struct Trace {
    file: File,
    current_folder: PathBuf,
}

impl Trace {
    /// None unless a trace is asked for.
    pub fn open(env: &Env) -> Result<Option<Self>> {
        let Some(folder) = env.path("HIPDRV_TRACE") else { return Ok(None) };
        let create = || {
            fs::create_dir_all(&folder)?;
            let mut name = tempfile::Builder::new();
            name.prefix("")
                .rand_bytes(12)
                .suffix(SUFFIX)
                .append(true)
                .permissions(Permissions::from_mode(0o666));
            name.tempfile_in(&folder)?.keep().map_err(|refusal| refusal.error)
        };
        let (file, _) = create().map_err(|error| {
            anyhow::anyhow!(
                "cannot write a trace in {}: {}\n  help: set HIPDRV_TRACE to a folder that you can write in",
                folder.display(),
                error.kind()
            )
        })?;
        Ok(Some(Self { file, current_folder: env.current_folder()? }))
    }

    pub fn record_of(
        &self,
        source: &Path,
        side: &Side,
        kind: JobKind,
        finished: &Finished,
        served: Served,
    ) -> TraceRecord {
        let micros = |time: Duration| time.as_micros() as u64;
        let start = micros(finished.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        let source: PathBuf = self.current_folder.join(source).components().collect();
        TraceRecord {
            source: source.display().to_string(),
            side: side.to_string(),
            kind,
            start,
            end: start + micros(finished.time),
            peak_memory: finished.exit.peak_memory,
            failed: !finished.succeeded(),
            served,
            saved: 0,
            cpu: micros(finished.exit.cpu_time),
            purpose: None,
            number: 0,
            after: Vec::new(),
            miss: None,
            fallbacks: Vec::new(),
            front_end: None,
            phases: None,
            process: 0,
        }
    }

    pub fn add(&self, record: &TraceRecord) {
        // A full disk costs a record, not the build. One write keeps the lines of threads apart.
        if let Ok(line) = serde_json::to_string(record) {
            let _ = (&self.file).write_all((line + "\n").as_bytes());
        }
    }
}

/// The records in `folder` by their start, and the number of lines that are damaged.
pub fn read(folder: &Path) -> Result<(Vec<TraceRecord>, usize)> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let (mut records, mut damaged) = (Vec::new(), 0);
    for (process, entry) in fs::read_dir(folder).with_context(|| cannot_read(folder))?.enumerate() {
        let path = entry?.path();
        if path.as_os_str().as_encoded_bytes().ends_with_str(SUFFIX) && path.is_file() {
            for line in fs::read(&path).with_context(|| cannot_read(&path))?.lines() {
                match serde_json::from_slice::<TraceRecord>(line) {
                    Ok(record) if record.start <= record.end => {
                        records.push(TraceRecord { process, ..record })
                    }
                    _ => damaged += 1,
                }
            }
        }
    }
    records.sort_by(|a, b| (a.start, a.end, &a.source, &a.side).cmp(&(b.start, b.end, &b.source, &b.side)));
    Ok((records, damaged))
}
