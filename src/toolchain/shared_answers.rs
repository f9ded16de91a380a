//! Takes what clang said on another machine from the shared store, so that a fresh machine asks it less.
//!
//! Only answers that follow from the programs alone go there. What clang finds on this machine, such as its
//! configuration files and GCC, is always asked here.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cache::{Key, LocalStore, Record, SharedStore, Store};
use crate::sys::env::Env;
use crate::sys::threads::lock;

/// It holds any answer, encoded. Its question is in its key, and so says what type it has.
#[derive(Serialize, Deserialize)]
struct SharedAnswer(Vec<u8>);

impl Record for SharedAnswer {
    const NAME: &'static str = "shared-answer";
    const VERSION: u32 = 1;
}

/// The default has no store, and always asks.
#[derive(Default)]
pub struct SharedAnswers {
    pub store: Option<Arc<SharedStore>>,
    unsent: Mutex<Vec<(Key<SharedAnswer>, SharedAnswer)>>,
}

impl SharedAnswers {
    /// A bad setting is reported later, by the command that needs the cache.
    pub fn open(env: &Env) -> Self {
        let is_on = env.switch("HIPDRV_CACHE", true).unwrap_or(false);
        let open = || SharedStore::open(env, &LocalStore::open(env).ok()?).ok()?.map(Arc::new);
        Self { store: is_on.then(open).flatten(), ..Self::default() }
    }

    /// `question` must name the programs by their content.
    pub(super) fn get_or_ask<T: Serialize + DeserializeOwned>(
        &self,
        question: impl Serialize,
        ask: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(store) = &self.store else { return ask() };
        let key = Key::new(&(env!("CARGO_PKG_VERSION"), question));
        let decode = |SharedAnswer(bytes)| postcard::from_bytes(&bytes).ok();
        if let Some(answer) = store.records(&key).pop().and_then(decode) {
            return Ok(answer);
        }
        let answer = ask()?;
        lock(&self.unsent).push((key, SharedAnswer(postcard::to_stdvec(&answer)?)));
        Ok(answer)
    }

    /// Uploads the new answers. Call it when no job waits for it.
    pub fn send(&self) {
        let Some(store) = &self.store else { return };
        for (key, answer) in lock(&self.unsent).drain(..) {
            let _ = store.add(&key, &answer);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&super::SharedAnswer(vec![1, 2]));
    }
}
