//! Keeps what jobs made, by key. A broken cache costs time, never the build.

pub mod counters;
mod key;
mod lists;
mod local;
mod result;
mod settings;
mod shared;
mod store;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::Result;

pub use key::{ActionKey, Kind};
pub use lists::Listed;
pub use local::LocalStore;
pub use result::{ActionResult, output_mode, outputs};
pub use settings::Settings;
pub use shared::SharedStore;
pub use store::Store;

use crate::sys::env::Env;
use counters::Counters;

pub struct Cache {
    pub settings: Settings,
    pub local: LocalStore,
    /// Asked for what the local store lacks.
    pub shared: Option<Arc<SharedStore>>,
    uploads: Mutex<Vec<JoinHandle<io::Result<()>>>>,
    counted: Mutex<Counters>,
}

impl Cache {
    /// The inner error says why there is none.
    pub fn open(env: &Env) -> Result<Result<Self, String>> {
        let settings = Settings::read(env)?;
        let local = match env.cache_folder() {
            _ if !env.switch("HIPDRV_CACHE", true)? => Err("HIPDRV_CACHE is off".to_owned()),
            // These would make clang write or read more than its arguments show.
            _ if env.get("CC_PRINT_OPTIONS").or(env.get("CC_PRINT_HEADERS")).is_some() => {
                Err("clang is told to log".into())
            }
            Some(folder) => {
                LocalStore::open(&folder).map_err(|error| format!("{}: {error}", folder.display()))
            }
            None => Err("neither HIPDRV_CACHE_DIR nor HOME is set".into()),
        };
        let shared = local.as_ref().map_or(Ok(None), |local| SharedStore::open(env, local))?.map(Arc::new);
        Ok(local.map(|local| Self {
            settings,
            local,
            shared,
            uploads: Mutex::default(),
            counted: Mutex::default(),
        }))
    }

    pub fn count(&self, name: &str, amount: u64) {
        *self.counted.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_default() +=
            amount;
    }

    /// Adds this process's counts, and trims the store if it has outgrown its size. Outputs are in
    /// place by now, and no other process waits for the trim.
    pub fn finish(self) {
        self.finish_sharing();
        let (counted, added) =
            (self.counted.into_inner().unwrap_or_else(PoisonError::into_inner), self.local.added());
        if counted.is_empty() {
            return;
        }
        let mut must_trim = false;
        let _ = counters::update(&self.local.root, |all| {
            // With the counters lost, so is the size.
            must_trim = !all.contains_key(counters::BYTES);
            for (name, amount) in counted.into_iter().chain([(counters::BYTES.to_owned(), added)]) {
                let counter = all.entry(name).or_default();
                *counter = counter.saturating_add(amount);
            }
            must_trim |= all[counters::BYTES] > self.settings.max_size;
        });
        if must_trim {
            trim(&self.local, self.settings.max_size);
        }
    }
}

/// Makes some room below `max_size`, unless another process is doing so.
pub fn trim(store: &LocalStore, max_size: u64) -> Option<local::Usage> {
    let turn = std::fs::File::open(&store.root).ok()?;
    turn.try_lock().ok()?;
    let before = counters::read(&store.root).get(counters::BYTES).copied().unwrap_or(0);
    let usage = store.trim(max_size / 10 * 9);
    let _ = counters::update(&store.root, |all| {
        let added_meanwhile = all.get(counters::BYTES).map_or(0, |now| now.saturating_sub(before));
        all.insert(counters::BYTES.into(), usage.bytes + added_meanwhile);
    });
    Some(usage)
}
