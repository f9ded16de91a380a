//! Remembers what tools said. Without a usable cache folder, they are asked each time.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::disk::entry::{self, Digest};
use crate::sys::env::Env;

pub struct Memory {
    folder: Option<PathBuf>,
}

impl Memory {
    pub fn open(env: &Env) -> Self {
        let root = env.cache_folder().and_then(|folder| entry::open_root(&folder).ok());
        Self { folder: root.map(|root| root.join("toolchains")) }
    }

    pub fn is_usable(&self) -> bool {
        self.folder.is_some()
    }

    /// Another release may learn other things, so it has keys of its own.
    fn path(&self, key: &Digest) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(entry::hex(&entry::digest_of(&(env!("CARGO_PKG_VERSION"), key)))))
    }

    pub fn recall<T: DeserializeOwned>(&self, key: &Digest) -> Option<T> {
        entry::read(&self.path(key)?)
    }

    pub fn keep(&self, key: &Digest, value: &impl Serialize) {
        if let Some(path) = self.path(key) {
            let _ = entry::write(&path, value);
        }
    }
}
