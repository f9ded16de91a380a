//! The store that a team shares. Each entry is one zstd frame, under a name that any server takes.
//!
//! Whatever goes wrong with it is a miss, a count and at most one warning.

mod address;
mod folder;
mod http;
mod proxy;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Backoff, CircuitBreaker, EntryName, Failure, LocalStore, Store};
use crate::sys::disk::entry::{self, Digest, digest_of, hex};
use crate::sys::env::Env;
use crate::sys::streams::eprint;
use crate::sys::threads::{OnceMap, timed_out, within};
use address::Address;

/// Changes with how entries are framed.
const FORMAT: u32 = 1;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff { first_pause: 30, longest_pause: 600, quiet_time: 3600 };
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;
/// An answer is slow if it takes one part in this many of the timeout, with an entry too small to excuse that.
const SLOW_SHARE: u32 = 5;
const SMALL_SIZE: usize = 256 << 10;
const MAX_CONTENT_SIZE: u64 = 256 << 20;
const MAX_RECORD_SIZE: u64 = 32 << 20;

pub struct SharedStore {
    address: Address,
    client: http::Client,
    timeout: Duration,
    breaker: CircuitBreaker,
    /// Whether each content was taken. A result and its known back end have the same object.
    sent: OnceMap<Digest, bool>,
    pub is_read_only: bool,
    pub errors: AtomicU64,
    /// When its first slow answer came.
    first_slow_answer: OnceLock<Instant>,
}

fn too_large() -> io::Error {
    io::Error::other("it serves an entry larger than any that hipdrv stores")
}

fn size_limit(key: &EntryName) -> u64 {
    if key.is_content() { MAX_CONTENT_SIZE } else { MAX_RECORD_SIZE }
}

/// None if it is not what belongs under `key`.
fn unpack(key: &EntryName, packed: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    zstd::Decoder::with_buffer(packed).ok()?.take(size_limit(key)).read_to_end(&mut bytes).ok()?;
    let is_sound = if key.is_content() {
        blake3::hash(&bytes) == key.digest
    } else {
        entry::decode::<()>(key.parts().1.as_ref(), &bytes[..]).is_some()
    };
    is_sound.then_some(bytes)
}

impl SharedStore {
    /// None if no variable names one. Reaches for no server yet.
    pub fn open(env: &Env, local: &LocalStore) -> Result<Option<Self>> {
        let Some(address) = Address::read(env)? else { return Ok(None) };
        let timeout =
            env.parsed("HIPDRV_CACHE_TIMEOUT", "a number of seconds, such as 10 or 0.5", |seconds| {
                (0.001..=MAX_TIMEOUT_SECONDS).contains(seconds)
            })?;
        let timeout = timeout.map_or(DEFAULT_TIMEOUT, Duration::from_secs_f64);
        let proxy = address.server().and_then(|url| proxy::for_url(url, env));
        let settings = (address.shown(), address.access(), timeout, &proxy);
        let breaker = CircuitBreaker::new(Some(local.clone()), &settings, BACKOFF);
        Ok(Some(Self {
            client: http::Client::new(timeout, proxy),
            address,
            timeout,
            breaker,
            sent: OnceMap::default(),
            // What comes of reused headers, down to the links of it, stays on this machine.
            is_read_only: env.switch("HIPDRV_CACHE_READ_ONLY", false)? | env.switch("HIPDRV_PCH", false)?,
            errors: AtomicU64::new(0),
            first_slow_answer: OnceLock::new(),
        }))
    }

    /// Its URL, with no secret in it.
    pub fn shown(&self) -> String {
        self.address.shown()
    }

    pub fn takes_uploads(&self) -> bool {
        !self.is_read_only && !self.breaker.pauses(Failure::CannotWrite)
    }

    pub fn put_once(&self, key: &EntryName, file: &Path) -> io::Result<()> {
        let put = || File::open(file).and_then(|mut file| self.put(key, &mut file)).is_ok();
        if self.sent.get_or_init(key.digest, put) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
    }

    fn name(&self, key: &EntryName) -> String {
        let mut name = hex(&digest_of(&(FORMAT, key.parts())));
        if !self.address.is_flat() {
            name.insert(2, '/');
        }
        name
    }

    /// Leaves the store alone from its second slow answer on, since a command waits for several in a row. Requests
    /// that one stall held up together count once.
    fn note_answer(&self, started: Instant, size: usize, failure: Failure) {
        let most = self.timeout / SLOW_SHARE;
        if size <= SMALL_SIZE
            && started.elapsed() > most
            && *self.first_slow_answer.get_or_init(Instant::now) <= started
        {
            self.report(failure, &timed_out(most));
        }
    }

    fn report(&self, failure: Failure, why: &dyn std::fmt::Display) {
        self.errors.fetch_add(1, Ordering::Relaxed);
        let (verb, next) = match failure {
            Failure::Damaged => ("use an entry of", "note: that job runs here"),
            Failure::CannotWrite => ("write to", "help: to only read from it, set HIPDRV_CACHE_READ_ONLY=1"),
            Failure::CannotRead => ("read from", "note: builds go on without it, and try it again later"),
        };
        if self.breaker.trip(failure) {
            eprint(format!(
                "hipdrv: warning: cannot {verb} the shared cache {}: {why}\n  {next}\n",
                self.shown()
            ));
        }
    }
}

impl Store for SharedStore {
    fn get(&self, key: &EntryName) -> Option<Box<dyn Read>> {
        if self.breaker.pauses(Failure::CannotRead) {
            return None;
        }
        let (name, limit) =
            (self.name(key), zstd::zstd_safe::compress_bound(size_limit(key) as usize) as u64);
        let started = Instant::now();
        let packed = match self.address.clone() {
            // A call to a file server that is gone never returns.
            Address::Folder(root) => within(self.timeout, move || folder::get(&root.join(name), limit)),
            address => self.client.get(&address, &name, limit),
        };
        let packed = packed.inspect_err(|error| self.report(Failure::CannotRead, error)).ok()?;
        self.note_answer(started, packed.as_ref().map_or(0, Vec::len), Failure::CannotRead);
        let packed = packed?;
        let Some(bytes) = unpack(key, &packed) else {
            self.report(Failure::Damaged, &"it is damaged, or too large");
            return None;
        };
        Some(Box::new(Cursor::new(bytes)))
    }

    fn put(&self, key: &EntryName, content: &mut dyn Read) -> io::Result<()> {
        if !self.takes_uploads() {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        let mut limited = content.take(size_limit(key) + 1);
        let packed = zstd::encode_all(&mut limited, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        if limited.limit() == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let (name, size, started) = (self.name(key), packed.len(), Instant::now());
        match self.address.clone() {
            Address::Folder(root) => within(self.timeout, move || folder::put(&root, &name, &packed)),
            address => self.client.put(&address, &name, &packed),
        }
        .inspect(|()| self.note_answer(started, size, Failure::CannotWrite))
        .inspect_err(|error| self.report(Failure::CannotWrite, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_entry_reads_as_nothing_or_as_itself() {
        let text = b"some content, some content".repeat(9);
        let record = crate::cache::Key::<crate::cache::Mark>::new(&1).name;
        let entries = [
            (EntryName::of_content(crate::cache::Area::Entries, blake3::hash(&text).into()), text.clone()),
            (record, entry::encode(record.parts().1.as_ref(), &text).unwrap()),
        ];
        for (key, bytes) in entries {
            let packed = zstd::encode_all(&bytes[..], 3).unwrap();
            assert_eq!(unpack(&key, &packed), Some(bytes.clone()));
            assert_eq!(unpack(&EntryName { digest: [0; 32], ..key }, &packed), None);
            crate::fuzz::fuzz(vec![packed], &[], |damaged| {
                let read = unpack(&key, damaged);
                assert!(read.as_ref().is_none_or(|read| *read == bytes));
                Ok(read.is_some().to_string())
            });
        }
    }
}
