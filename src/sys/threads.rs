//! Helpers for sharing values and work between threads.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;

/// Locks a mutex even if its last holder panicked, so that cleaning up still works.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives a timeout to a call that has none. Its thread is left behind, and drops a result that comes late.
pub fn within<T: Send + 'static>(
    timeout: Duration,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, outcome) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(call())))?;
    outcome.recv_timeout(timeout).map_err(|_| timed_out(timeout))?
}

pub fn timed_out(timeout: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("it takes over {} s to answer", timeout.as_secs_f64()))
}

/// A map whose values are computed once, by the first thread that asks for each.
pub struct OnceMap<K, V>(Mutex<HashMap<K, Arc<OnceLock<V>>>>);

impl<K, V> Default for OnceMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> OnceMap<K, V> {
    /// Other threads that ask for `key` meanwhile wait, so `compute` must not ask for it again.
    pub fn get_or_init(&self, key: K, compute: impl FnOnce() -> V) -> V {
        let cell = lock(&self.0).entry(key).or_default().clone();
        cell.get_or_init(compute).clone()
    }
}
