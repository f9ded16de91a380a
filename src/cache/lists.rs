//! The records that are shared. Each is a short list of results, the newest first.

use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ActionKey, Cache, Store};
use crate::sys::disk::entry::{self, Digest};

pub trait Listed: Serialize + DeserializeOwned + Send + 'static {
    /// The longest that a list gets.
    const MOST: usize;

    /// The files that it needs.
    fn contents(&self) -> Vec<Digest>;

    fn replaces(&self, _earlier: &Self) -> bool {
        false
    }
}

/// Two writers at once may lose one's item, which costs a miss.
fn add<T: Listed>(store: &impl Store, key: &ActionKey, item: &T) -> std::io::Result<()> {
    let earlier: Vec<T> = if T::MOST > 1 { store.read(key).unwrap_or_default() } else { Vec::new() };
    let kept = earlier.iter().filter(|earlier| !item.replaces(earlier));
    let list: Vec<&T> = [item].into_iter().chain(kept).take(T::MOST).collect();
    store.put(key, &mut &entry::encode(key.name().1.as_ref(), &list)?[..])
}

impl Cache {
    pub fn local_list<T: Listed>(&self, key: &ActionKey) -> Vec<T> {
        self.local.read(key).unwrap_or_default()
    }

    pub fn shared_list<T: Listed>(&self, key: &ActionKey) -> Vec<T> {
        let list: Vec<T> = self.shared.as_ref().and_then(|shared| shared.read(key)).unwrap_or_default();
        list.into_iter().take(T::MOST).collect()
    }

    pub fn add_locally<T: Listed>(&self, key: &ActionKey, item: &T) {
        let _ = add(&self.local, key, item);
    }

    /// Uploads on a thread of its own, so that the job's slot goes to the next.
    pub fn add_everywhere<T: Listed>(&self, key: &ActionKey, item: T) {
        self.add_locally(key, &item);
        let Some(shared) = self.shared.clone().filter(|shared| shared.takes_uploads()) else { return };
        let (key, contents) = (*key, item.contents());
        let files: Vec<_> =
            contents.iter().map(ActionKey::of_content).map(|key| (key, self.local.path(&key))).collect();
        let upload = move || {
            // The list goes last, so that nobody finds a result whose files are not there yet.
            files.iter().try_for_each(|(key, path)| shared.put_once(key, path))?;
            add(&*shared, &key, &item)
        };
        self.uploads
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(std::thread::Builder::new().spawn(upload));
    }

    /// Waits for the uploads, since a CI machine may be gone as soon as the build ends.
    pub(super) fn finish_sharing(&self) {
        let Some(shared) = &self.shared else { return };
        let uploads = std::mem::take(&mut *self.uploads.lock().unwrap_or_else(PoisonError::into_inner));
        let done = uploads.into_iter().filter_map(|upload| upload.join().ok()?.ok()).count();
        self.count("shared.uploads", done as u64);
        self.count("shared.errors", shared.errors.load(Ordering::Relaxed));
    }
}
