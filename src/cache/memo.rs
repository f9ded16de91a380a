//! The one way to find and keep a record: look here, look in the shared store, let one process at a time
//! compute, and keep what it computed.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::{Area, Cache, EntryName, Key, Record, Store};
use crate::sys::disk::create_with_mode;
use crate::sys::disk::entry::{self, Digest};
use crate::sys::lock::Claim;
use crate::sys::threads::lock;

/// The process that computes a record may hang, so others wait no longer than this.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// Many records go to or come from a shared store over this many connections.
const MAX_REQUESTS: usize = 16;

/// The store in which a record was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Local,
    Shared,
}

/// The outcome of asking for the right to compute a record.
pub enum Turn {
    /// The right lasts until this is dropped. A cache that cannot be written gives no claim.
    Ours {
        _claim: Option<Claim>,
    },
    /// Another process had it, and has finished.
    AfterAnother {
        _claim: Claim,
    },
    Busy,
}

impl Cache {
    /// Returns the record under `key`, and computes it if no store has it. If `compute` gives `None`, nothing
    /// is kept.
    pub async fn memo<R: Record + Clone>(
        &self,
        key: Key<R>,
        compute: impl Future<Output = Result<Option<R>>>,
    ) -> Result<Option<R>> {
        if let Some(record) = self.get(&key) {
            return Ok(Some(record));
        }
        let _turn = self.take_turn(&key, self.may_wait).await;
        if let Some(record) = self.local.records(&key).into_iter().next() {
            return Ok(Some(record));
        }
        let record = compute.await?;
        if let Some(record) = &record {
            self.put(key, record.clone());
        }
        Ok(record)
    }

    /// Lists the records under `key`. The shared store is asked only once the local ones are used up.
    pub fn candidates<R: Record>(&self, key: &Key<R>) -> impl Iterator<Item = (R, Tier)> + use<'_, R> {
        let own_key = key.clone();
        let shared =
            self.shared.iter().filter(|_| R::IS_SHARED).flat_map(move |shared| shared.records(&own_key));
        let local = self.local.records(key).into_iter().map(|record| (record, Tier::Local));
        local.chain(shared.map(|record| (record, Tier::Shared)))
    }

    /// Returns the newest record under `key`.
    pub fn get<R: Record>(&self, key: &Key<R>) -> Option<R> {
        let (record, tier) = self.candidates(key).next()?;
        if tier == Tier::Shared {
            self.put_locally(key, &record);
        }
        Some(record)
    }

    /// Returns the newest record under each key. A shared store is asked for several at once.
    pub fn get_all<R: Record>(&self, keys: &[Key<R>]) -> Vec<Option<R>> {
        let get_each = |keys: &[Key<R>]| keys.iter().map(|key| self.get(key)).collect::<Vec<_>>();
        if self.shared.is_none() || keys.is_empty() {
            return get_each(keys);
        }
        std::thread::scope(|scope| {
            let shares = keys.chunks(keys.len().div_ceil(MAX_REQUESTS));
            let threads: Vec<_> = shares.map(|keys| scope.spawn(move || get_each(keys))).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("a lookup does not panic")).collect()
        })
    }

    /// Takes the right to compute the record under `key`, or if `may_wait` waits for the process that has it.
    pub async fn take_turn<R: Record>(&self, key: &Key<R>, may_wait: bool) -> Turn {
        let path = self.local.path(&key.name).with_extension("claim");
        let _ = path.parent().map(entry::private_folder);
        match Claim::try_take(&path) {
            Ok(None) if may_wait => match Claim::wait(&path, MAX_WAIT).await {
                Some(claim) => Turn::AfterAnother { _claim: claim },
                None => Turn::Busy,
            },
            Ok(None) => Turn::Busy,
            taken => Turn::Ours { _claim: taken.ok().flatten() },
        }
    }

    /// A failure to store costs time later, and nothing now.
    pub fn put_locally<R: Record>(&self, key: &Key<R>, record: &R) {
        let _ = self.local.add(key, record);
    }

    pub fn put<R: Record>(&self, key: Key<R>, record: R) {
        self.put_all(vec![(key, record)]);
    }

    /// Keeps records, and uploads shared ones on threads of their own, so that the job's slot goes to the next.
    pub fn put_all<R: Record>(&self, mut records: Vec<(Key<R>, R)>) {
        records.iter().for_each(|(key, record)| self.put_locally(key, record));
        let Some(shared) = self.shared.as_ref().filter(|shared| R::IS_SHARED && shared.takes_uploads())
        else {
            return;
        };
        let share = records.len().div_ceil(MAX_REQUESTS);
        while !records.is_empty() {
            let own = records.split_off(records.len().saturating_sub(share));
            let (shared, local) = (shared.clone(), self.local.clone());
            let upload = std::thread::Builder::new().spawn(move || {
                own.into_iter().try_for_each(|(key, record)| {
                    // The record goes last, so that nobody finds one whose files are not there yet.
                    for digest in record.contents() {
                        let name = EntryName::of_content(Area::Entries, digest);
                        shared.put_once(&name, &local.path(&name))?;
                    }
                    shared.add(&key, &record)
                })
            });
            lock(&self.uploads).extend(upload);
        }
    }

    pub fn add_file(&self, file: &Path) -> Option<Digest> {
        self.local.add_content(Area::Entries, file).ok()
    }

    /// Writes the content with `digest` to a file. What comes from the shared store stays in the local one.
    pub fn restore_file(&self, digest: Digest, to: &Path, mode: u32) -> Option<()> {
        let name = EntryName::of_content(Area::Entries, digest);
        let create = || create_with_mode(to, mode).ok();
        if self.local.copy_content(&name, &mut create()?).is_some() {
            return Some(());
        }
        if self.shared.as_ref().and_then(|shared| shared.copy_content(&name, &mut create()?)).is_none() {
            let _ = fs::remove_file(to);
            return None;
        }
        let _ = File::open(to).and_then(|mut file| self.local.put(&name, &mut file));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::cache::LocalStore;
    use crate::sys::env::Env;

    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Number(u32);

    impl Record for Number {
        const NAME: &'static str = "number";
        const VERSION: u32 = 1;
        const IS_SHARED: bool = true;
    }

    #[test]
    fn a_record_is_computed_once_for_all_threads_and_machines() {
        let folder = tempfile::tempdir().unwrap();
        let (store, computed) = (format!("file:{}/store", folder.path().display()), AtomicU32::new(0));
        let ask = |machine: &str| {
            let own = folder.path().join(machine);
            let env =
                Env::from_iter([("HIPDRV_CACHE_DIR", own.to_str().unwrap()), ("HIPDRV_CACHE_URL", &store)]);
            let cache = Cache::new(LocalStore::open(&env).unwrap(), &env).unwrap();
            let compute = async { Ok(Some(Number(computed.fetch_add(1, Ordering::Relaxed)))) };
            let number = pollster::block_on(cache.memo(Key::new(&"key"), compute)).unwrap();
            cache.finish_uploads();
            assert_eq!(number, Some(Number(0)));
        };
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| ask("one"))));
        ask("two");
    }
}
