//! Remembers that a shortcut wasted work on a job, so that not every edit pays twice.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::{Cache, Key, Record};

#[derive(Serialize, Deserialize)]
pub struct Setback {
    reason: String,
    /// An edit may remove the cause, so the shortcut is tried again after this many runs without it.
    plain_runs_left: u8,
}

impl Record for Setback {
    const NAME: &'static str = "setback";
    const VERSION: u32 = 1;
}

impl Setback {
    pub fn new(reason: &impl Display, plain_runs: u8) -> Self {
        Self { reason: reason.to_string(), plain_runs_left: plain_runs }
    }
}

impl Cache {
    /// Returns the reason of a setback that still holds, and counts this run as a plain one.
    pub fn recent_setback(&self, key: &Key<Setback>) -> Option<String> {
        let mut setback = self.get(key)?;
        setback.plain_runs_left = setback.plain_runs_left.checked_sub(1)?;
        self.put_locally(key, &setback);
        Some(setback.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::LocalStore;
    use crate::sys::env::Env;

    #[test]
    fn a_setback_holds_for_its_number_of_runs() {
        let folder = tempfile::tempdir().unwrap();
        let env = Env::from_iter([("HIPDRV_CACHE_DIR", folder.path().to_str().unwrap())]);
        let (cache, key) = (Cache::without_sharing(LocalStore::open(&env).unwrap(), &env), Key::new(&"job"));
        let setback = Setback::new(&"it failed", 2);
        crate::cache::assert_pinned(&setback);
        cache.put_locally(&key, &setback);
        assert_eq!([(); 3].map(|()| cache.recent_setback(&key).is_some()), [true, true, false]);
    }
}
