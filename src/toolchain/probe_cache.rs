//! Keeps what tools said, even with the cache off. Without a usable cache folder, they are asked each time.

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cache::{Area, Cache, Key, LocalStore, Record};
use crate::sys::env::Env;

pub struct ProbeCache(pub Option<Cache>);

/// The record of any answer. Its question is in its key, and so says what type it has.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer<T>(pub T);

impl<T: Serialize + DeserializeOwned + Send + 'static> Record for Answer<T> {
    const NAME: &'static str = "answer";
    const VERSION: u32 = 1;
    const AREA: Area = Area::Toolchains;
}

impl ProbeCache {
    pub fn open(env: &Env) -> Self {
        Self(LocalStore::open(env).ok().map(|local| Cache::without_sharing(local, env)))
    }

    pub fn is_usable(&self) -> bool {
        self.0.is_some()
    }

    /// Another release may learn other things, so it has keys of its own.
    pub fn memo<R: Record + Clone>(
        &self,
        question: impl Serialize,
        ask: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let Some(cache) = &self.0 else { return ask() };
        let key = Key::new(&(env!("CARGO_PKG_VERSION"), question));
        pollster::block_on(cache.memo(key, async { ask().map(Some) }))?.context("internal error: no answer")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn records_keep_their_bytes() {
        crate::cache::assert_pinned(&super::Answer(vec!["gfx906".to_owned()]));
        crate::cache::assert_pinned(&crate::toolchain::Facts::default());
    }
}
