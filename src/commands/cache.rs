//! `hipdrv cache`: looks at the cache, and makes room in it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{default_search, json, table};
use crate::cache::counters::{self, Counters};
use crate::cache::{self, LocalStore, SharedStore};
use crate::events::Counter;
use crate::sys::env::Env;
use crate::toolchain::{Toolchain, discover};

/// Show, trim or clear the cache
#[derive(clap::Subcommand)]
pub enum CacheCommand {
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
    shared: SharedStats,
    /// Why the toolchain in use gets no help from the cache, if it does not.
    off_fast_path: Option<String>,
    headers_built: u64,
    headers_reused: u64,
    seconds_saved: f64,
    files: u64,
    bytes: u64,
    max_bytes: u64,
}

#[derive(Serialize)]
struct SharedStats {
    url: Option<String>,
    read_only: bool,
    hits: u64,
    misses: u64,
    errors: u64,
    uploads: u64,
    seconds_saved: f64,
}

pub fn run(command: CacheCommand, env: &Env) -> Result<()> {
    let folder =
        env.cache_folder().context("there is no cache folder\n  help: set HIPDRV_CACHE_DIR or HOME")?;
    let open = || LocalStore::open(env).map_err(|error| anyhow::anyhow!("cannot use the cache in {error:#}"));
    let out = &mut io::stdout().lock();
    match command {
        CacheCommand::Path => out.write_all(&[folder.as_os_str().as_encoded_bytes(), b"\n"].concat())?,
        CacheCommand::Clear => {
            let store = open()?;
            let cleared = store.clear().and_then(|()| counters::update(&store.root, BTreeMap::clear));
            cleared.with_context(|| format!("cannot clear {}", folder.display()))?;
        }
        CacheCommand::Trim => {
            let usage =
                open()?.make_room(cache::max_size(env)?).context("another process is trimming the cache")?;
            writeln!(out, "{} in {} files remain", megabytes(usage.bytes), usage.files)?;
        }
        CacheCommand::Stats { json, zero } => {
            let store = open()?;
            let stats = Stats::of(&store, folder.display().to_string(), env)?;
            if json { json::print(out, &stats) } else { stats.print(out) }?;
            if zero {
                counters::update(&store.root, |all| all.retain(|name, _| name == counters::BYTES))?;
            }
        }
    }
    Ok(())
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

impl Stats {
    fn of(store: &LocalStore, path: String, env: &Env) -> Result<Self> {
        let (max_bytes, shared) = (cache::max_size(env)?, SharedStore::open(env, store)?);
        let all = counters::update(&store.root, |_| {}).unwrap_or_else(|_| counters::read(&store.root));
        let one = |counter: Counter| all.get(&counter.name()).copied().unwrap_or(0);
        let group = |group: Counter| -> Counters {
            let part = |name: &str| Some(name.strip_prefix(&group.name())?.to_owned());
            all.iter().filter_map(|(name, count)| Some((part(name)?, *count))).collect()
        };
        let (hits_by_job, misses_by_job, usage) =
            (group(Counter::Hits("")), group(Counter::Misses("")), store.trim(u64::MAX));
        let remote = [
            ("runs", Counter::RemoteRuns),
            ("hits", Counter::RemoteHits),
            ("fallbacks", Counter::RemoteFallbacks),
        ];
        let toolchain = discover(&default_search(env)).and_then(|install| Toolchain::open(install, &[], env));
        Ok(Self {
            path,
            hits: hits_by_job.values().sum(),
            misses: misses_by_job.values().sum(),
            stopped_early: one(Counter::StoppedEarly),
            twins: one(Counter::Twins),
            verified: one(Counter::Verified),
            differed: one(Counter::Differed),
            hits_by_job,
            misses_by_job,
            bypassed: group(Counter::Bypassed("")),
            remote: remote.map(|(name, counter)| (name.into(), one(counter))).into(),
            shared: SharedStats {
                url: shared.as_ref().map(SharedStore::shown),
                read_only: shared.is_some_and(|shared| shared.is_read_only),
                hits: one(Counter::SharedHits),
                misses: one(Counter::SharedMisses),
                errors: one(Counter::SharedErrors),
                uploads: one(Counter::SharedUploads),
                seconds_saved: one(Counter::SharedMillisecondsSaved) as f64 / 1000.0,
            },
            off_fast_path: toolchain.ok().and_then(|toolchain| toolchain.reason_off_fast_path()),
            headers_built: one(Counter::HeadersBuilt),
            headers_reused: one(Counter::HeadersReused),
            seconds_saved: (one(Counter::MillisecondsSaved) as f64 - one(Counter::MillisecondsLost) as f64)
                / 1000.0,
            files: usage.files,
            bytes: usage.bytes,
            max_bytes,
        })
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { path, bytes, max_bytes, files, shared, .. } = self;
        writeln!(out, "{path}: {} of {}, in {files} files", megabytes(*bytes), megabytes(*max_bytes))?;
        if let Some(url) = &shared.url {
            writeln!(out, "shared: {url}{}", if shared.read_only { ", read-only" } else { "" })?;
        }
        if let Some(reason) = &self.off_fast_path {
            writeln!(out, "nothing is cached, since {reason}")?;
        }
        writeln!(out)?;
        let mut rows = Vec::new();
        let mut add = |name: &str, total: u64, parts: &Counters| {
            rows.push(vec![name.to_owned(), total.to_string()]);
            for (part, count) in parts {
                rows.push(vec![format!("  {}", part.replace('_', " ")), count.to_string()]);
            }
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
        if shared.url.is_some() || shared.hits + shared.misses + shared.errors > 0 {
            add("shared hits", shared.hits, &none);
            add("shared misses", shared.misses, &none);
            add("shared errors", shared.errors, &none);
            add("shared uploads", shared.uploads, &none);
            add("seconds saved by shared hits", shared.seconds_saved as u64, &none);
        }
        table::print(out, &["WHAT", "COUNT"], &rows)
    }
}
