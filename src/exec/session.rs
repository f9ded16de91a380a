//! What all the jobs of one command share.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::cluster::Cluster;
use crate::cache::{self, Cache, LocalStore};
use crate::deps::Files;
use crate::events::{Counter, EventLog};
use crate::job::{Action, Plan};
use crate::sys::disk::read_start;
use crate::sys::env::Env;
use crate::toolchain::Toolchain;

pub struct Session<'a> {
    pub plan: &'a Plan,
    pub toolchain: &'a Toolchain,
    pub env: &'a Env,
    pub log: EventLog<'a>,
    pub cache: Option<Cache>,
    pub max_cache_size: u64,
    pub cluster: Option<Cluster<'a>>,
    pub files: Files,
    /// Whether a script or a launcher stands in clang's place, and in lld's.
    pub is_clang_wrapped: bool,
    pub is_lld_wrapped: bool,
    /// This program's path, if each job is to be shown as it starts.
    pub(super) announces_as: Option<PathBuf>,
}

fn open_cache(toolchain: &Toolchain, env: &Env, log: &EventLog) -> Result<Option<Cache>> {
    let why = if !env.switch("HIPDRV_CACHE", true)? {
        "HIPDRV_CACHE is off".to_owned()
    } else if env.get("CC_PRINT_OPTIONS").or(env.get("CC_PRINT_HEADERS")).is_some() {
        // These make clang write more than its arguments show.
        "clang is told to log".to_owned()
    } else {
        match LocalStore::open(env) {
            Ok(local) => {
                let mut cache = Cache::new(local, env)?;
                // One store has one set of connections, and one count of errors.
                cache.shared = toolchain.shared_answers.store.clone().or(cache.shared);
                return Ok(Some(cache));
            }
            Err(error) => format!("{error:#}"),
        }
    };
    log.explain_command(&format!("every job runs, with no cache: {why}"));
    Ok(None)
}

impl<'a> Session<'a> {
    /// Jobs with no source of their own are traced under `subject`.
    pub fn open(
        plan: &'a Plan,
        toolchain: &'a Toolchain,
        env: &'a Env,
        subject: &'a Path,
        announces_as: Option<PathBuf>,
    ) -> Result<Self> {
        let (cluster, log) = (Cluster::open(toolchain, env)?, EventLog::open(plan, subject, env)?);
        let lld = plan.jobs.iter().find_map(|job| match &job.action {
            Action::DeviceLink(command, _) => Some(&command.program),
            _ => None,
        });
        let cache = open_cache(toolchain, env, &log)?;
        Ok(Self {
            max_cache_size: cache::max_size(env)?,
            files: Files::new(cache.as_ref().map(|cache| cache.local.clone())),
            cache,
            is_clang_wrapped: toolchain.is_clang_wrapped(),
            is_lld_wrapped: lld.is_some_and(|lld| read_start(lld, 2) == b"#!"),
            plan,
            toolchain,
            env,
            log,
            cluster,
            announces_as,
        })
    }

    /// Explains and counts the jobs, and trims the cache. Outputs are in place by now, so no build waits for that.
    pub fn finish(self) {
        self.log.explain();
        let Some(cache) = self.cache else { return };
        self.files.save();
        self.toolchain.shared_answers.send();
        let traffic = cache.finish_uploads();
        let mut counts = self.log.counts(cache.shared.is_some());
        counts.extend([(Counter::SharedUploads, traffic.uploads), (Counter::SharedErrors, traffic.errors)]);
        let counts = counts.into_iter().filter(|(_, amount)| *amount > 0);
        cache.local.add_counts(counts.map(|(counter, amount)| (counter.name(), amount)), self.max_cache_size);
    }
}
