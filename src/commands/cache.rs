//! `hipdrv cache`: looks at the cache, and makes room in it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{json, table};
use crate::cache::counters::{self, Counters};
use crate::cache::{self, LocalStore, Settings};
use crate::sys::env::Env;

/// Show, trim or clear the cache
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show hits, misses, what was not cached and why, and the size
    Stats {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Then set the counters to zero
        #[arg(long)]
        zero: bool,
    },
    /// Remove every entry, and set the counters to zero
    Clear,
    /// Remove the least recently used entries, down to nine tenths of HIPDRV_CACHE_SIZE
    Trim,
    /// Print the cache's folder
    Path,
}

#[derive(Serialize)]
struct Stats {
    path: String,
    hits: u64,
    misses: u64,
    stopped_early: u64,
    twins: u64,
    verified: u64,
    differed: u64,
    hits_by_job: Counters,
    misses_by_job: Counters,
    bypassed: Counters,
    /// Runs, hits and fallbacks.
    remote: Counters,
    headers_built: u64,
    headers_reused: u64,
    seconds_saved: f64,
    files: u64,
    bytes: u64,
    max_bytes: u64,
}

pub fn run(args: Args, env: &Env) -> Result<ExitCode> {
    let folder =
        env.cache_folder().context("there is no cache folder\n  help: set HIPDRV_CACHE_DIR or HOME")?;
    let open =
        || LocalStore::open(&folder).with_context(|| format!("cannot use the cache in {}", folder.display()));
    let out = &mut io::stdout().lock();
    match args.action {
        Action::Path => out.write_all(&[folder.as_os_str().as_encoded_bytes(), b"\n"].concat())?,
        Action::Clear => {
            let store = open()?;
            let cleared = store.clear().and_then(|()| counters::update(&store.root, BTreeMap::clear));
            cleared.with_context(|| format!("cannot clear {}", folder.display()))?;
        }
        Action::Trim => {
            let usage = cache::trim(&open()?, Settings::read(env)?.max_size)
                .context("another process is trimming the cache")?;
            writeln!(out, "{} in {} files remain", megabytes(usage.bytes), usage.files)?;
        }
        Action::Stats { json, zero } => {
            let store = open()?;
            let stats = Stats::of(&store, folder.display().to_string(), Settings::read(env)?.max_size);
            if json { json::print(out, &stats) } else { stats.print(out) }?;
            if zero {
                counters::update(&store.root, |all| all.retain(|name, _| name == counters::BYTES))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

impl Stats {
    fn of(store: &LocalStore, path: String, max_bytes: u64) -> Self {
        let all = counters::update(&store.root, |_| {}).unwrap_or_else(|_| counters::read(&store.root));
        let one = |name: &str| all.get(name).copied().unwrap_or(0);
        let group = |prefix: &str| -> Counters {
            all.iter()
                .filter_map(|(name, count)| Some((name.strip_prefix(prefix)?.to_owned(), *count)))
                .collect()
        };
        let (hits_by_job, misses_by_job, usage) = (group("hits."), group("misses."), store.trim(u64::MAX));
        Self {
            path,
            hits: hits_by_job.values().sum(),
            misses: misses_by_job.values().sum(),
            stopped_early: one("stopped_early"),
            twins: one("twins"),
            verified: one("verified"),
            differed: one("differed"),
            hits_by_job,
            misses_by_job,
            bypassed: group("bypassed."),
            remote: ["runs", "hits", "fallbacks"]
                .map(|name| (name.into(), one(&format!("remote.{name}"))))
                .into(),
            headers_built: one("headers_built"),
            headers_reused: one("headers_reused"),
            seconds_saved: one("milliseconds_saved") as f64 / 1000.0,
            files: usage.files,
            bytes: usage.bytes,
            max_bytes,
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "{}: {} of {}, in {} files\n",
            self.path,
            megabytes(self.bytes),
            megabytes(self.max_bytes),
            self.files
        )?;
        let mut rows = Vec::new();
        let mut add = |name: &str, total: u64, parts: &Counters| {
            rows.push(vec![name.to_owned(), total.to_string()]);
            rows.extend(
                parts
                    .iter()
                    .map(|(part, count)| vec![format!("  {}", part.replace('_', " ")), count.to_string()]),
            );
        };
        let none = Counters::new();
        add("hits", self.hits, &self.hits_by_job);
        add("misses", self.misses, &self.misses_by_job);
        add("back ends skipped", self.stopped_early, &none);
        add("made from a twin GPU's", self.twins, &none);
        add("not cached", self.bypassed.values().sum(), &self.bypassed);
        if self.remote.values().any(|&count| count > 0) {
            add("meant for a cluster", self.remote.values().sum(), &self.remote);
        }
        add("headers precompiled", self.headers_built, &none);
        add("compiles that reused headers", self.headers_reused, &none);
        if self.verified > 0 {
            add("shortcuts verified", self.verified, &[("differed".into(), self.differed)].into());
        }
        add("seconds of jobs saved", self.seconds_saved as u64, &none);
        table::print(out, &["WHAT", "COUNT"], &rows)
    }
}
