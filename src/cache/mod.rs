//! Keeps records and files, on this machine and in a shared store. A broken cache costs time, never the build.

mod breaker;
pub mod counters;
mod local;
mod memo;
mod record;
mod setback;
mod shared;
mod size;
mod store;

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::Result;

pub use breaker::{Backoff, CircuitBreaker, Failure};
pub use local::LocalStore;
pub use memo::{Tier, Turn};
#[cfg(test)]
pub use record::assert_pinned;
pub use record::{Area, EntryName, Key, Mark, Record};
pub use setback::Setback;
pub use shared::SharedStore;
pub use size::max_size;
pub use store::Store;

use crate::sys::env::Env;
use crate::sys::threads::lock;

pub struct Cache {
    pub local: LocalStore,
    /// The shared store is asked for what the local one lacks.
    pub shared: Option<Arc<SharedStore>>,
    /// A hipdrv that another one runs must not wait for a record, since that one may be computing it.
    may_wait: bool,
    uploads: Mutex<Vec<JoinHandle<io::Result<()>>>>,
}

/// What became of this process's requests to the shared store.
#[derive(Default)]
pub struct Traffic {
    pub uploads: u64,
    pub errors: u64,
}

impl Cache {
    pub fn without_sharing(local: LocalStore, env: &Env) -> Self {
        Self { local, shared: None, may_wait: env.get("HIPDRV_DEPTH").is_none(), uploads: Mutex::default() }
    }

    /// Adds the shared store that the variables name, if they name one.
    pub fn new(local: LocalStore, env: &Env) -> Result<Self> {
        let shared = SharedStore::open(env, &local)?.map(Arc::new);
        Ok(Self { shared, ..Self::without_sharing(local, env) })
    }

    /// Waits for the uploads, since a CI machine may be gone as soon as the build ends.
    pub fn finish_uploads(&self) -> Traffic {
        let Some(shared) = &self.shared else { return Traffic::default() };
        let uploads = std::mem::take(&mut *lock(&self.uploads));
        let done = uploads.into_iter().filter_map(|upload| upload.join().ok()?.ok()).count();
        Traffic { uploads: done as u64, errors: shared.errors.load(Ordering::Relaxed) }
    }
}
