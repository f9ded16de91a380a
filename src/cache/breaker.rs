//! A circuit breaker tells all of a user's hipdrv processes that a server has failed, so that one of them warns
//! and the others do not wait for it.

use crate::sys::threads::lock;
use std::sync::Mutex;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Key, LocalStore, Record, Store};

/// How long a server is left alone, in seconds.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    /// The pause doubles from the first to the longest, for as long as the failures go on.
    pub first_pause: u64,
    pub longest_pause: u64,
    /// A failure this soon after the last is no news.
    pub quiet_time: u64,
}

/// A failure pauses requests of its own kind, and of the kinds above it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Failure {
    /// The next upload replaces the entry, so nothing pauses.
    Damaged,
    CannotWrite,
    CannotRead,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Outage {
    failure: Failure,
    since: u64,
    pause: u64,
}

impl Record for Outage {
    const NAME: &'static str = "outage";
    const VERSION: u32 = 1;
}

pub struct CircuitBreaker {
    store: Option<LocalStore>,
    key: Key<Outage>,
    backoff: Backoff,
    /// This serves where the store cannot be written.
    own: Mutex<Option<Outage>>,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Outage {
    fn pauses(&self, request: Failure, now: u64) -> bool {
        self.failure >= request && now.abs_diff(self.since) < self.pause
    }

    /// Returns the outage after `failure`, and whether that is news.
    fn after(earlier: Option<Self>, failure: Failure, backoff: Backoff, now: u64) -> (Self, bool) {
        let earlier = earlier.filter(|earlier| now.abs_diff(earlier.since) < backoff.quiet_time);
        let outage = match earlier {
            Some(earlier) if earlier.pauses(failure, now) => earlier,
            Some(earlier) if earlier.failure == failure => Self {
                failure,
                since: now,
                pause: earlier.pause.saturating_mul(2).min(backoff.longest_pause),
            },
            _ => Self { failure, since: now, pause: backoff.first_pause },
        };
        (outage, earlier.is_none())
    }
}

impl CircuitBreaker {
    /// `server` holds all the settings of the connection, so that a corrected one is tried at once.
    pub fn new(store: Option<LocalStore>, server: &impl Serialize, backoff: Backoff) -> Self {
        Self { store, key: Key::new(server), backoff, own: Mutex::default() }
    }

    /// Whether a request that could meet this failure is to be left out for now.
    pub fn pauses(&self, request: Failure) -> bool {
        let (own, of_all) = (*lock(&self.own), self.store.iter().flat_map(|store| store.records(&self.key)));
        own.into_iter().chain(of_all).any(|outage| outage.pauses(request, now()))
    }

    /// Notes a failure, and returns whether it is news.
    pub fn trip(&self, failure: Failure) -> bool {
        let mut own = lock(&self.own);
        let (mut outage, mut is_news) = Outage::after(*own, failure, self.backoff, now());
        if let Some(store) = &self.store {
            let _ = store.update(&self.key, |earlier| {
                (outage, is_news) = Outage::after(earlier.or(*own), failure, self.backoff, now());
                outage
            });
        }
        *own = Some(outage);
        is_news
    }

    pub fn reset(&self) {
        *lock(&self.own) = None;
        if let Some(store) = &self.store {
            let _ = std::fs::remove_file(store.path(&self.key.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Failure::*;
    use super::*;

    const BACKOFF: Backoff = Backoff { first_pause: 30, longest_pause: 600, quiet_time: 3600 };

    #[test]
    fn a_lasting_failure_is_news_once_and_doubles_the_pause() {
        let mut outage = None;
        let seen = [1000, 1001, 1030, 1090, 1300, 1600, 2100, 2800, 9000].map(|now| {
            let (next, is_news) = Outage::after(outage, CannotRead, BACKOFF, now);
            outage = Some(next);
            (next.pause, is_news)
        });
        assert_eq!(seen.map(|(pause, _)| pause), [30, 30, 60, 120, 240, 480, 600, 600, 30]);
        assert_eq!(seen.iter().filter(|(_, is_news)| *is_news).count(), 2);
    }

    #[test]
    fn only_what_would_fail_pauses() {
        let first = |failure| Outage::after(None, failure, BACKOFF, 5).0;
        let pauses = |failure| [CannotRead, CannotWrite].map(|request| first(failure).pauses(request, 6));
        assert_eq!(
            [Damaged, CannotWrite, CannotRead].map(pauses),
            [[false, false], [false, true], [true, true]]
        );
        assert_eq!(Outage::after(Some(first(CannotRead)), Damaged, BACKOFF, 6), (first(CannotRead), false));
        crate::cache::assert_pinned(&first(CannotRead));
    }
}
