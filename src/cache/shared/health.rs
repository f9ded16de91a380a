//! Tells all of a user's hipdrv processes of trouble with the shared store, so that one of them warns
//! and the others do not wait for it.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::sys::disk::entry;

/// In seconds. The pause doubles for as long as the trouble lasts.
const FIRST_PAUSE: u64 = 30;
const LONGEST_PAUSE: u64 = 600;
/// Trouble this soon after the last is the same trouble.
const SPELL: u64 = 3600;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trouble {
    /// The next upload replaces the entry, so nothing pauses.
    Damaged,
    CannotWrite,
    /// Uploads pause too.
    CannotRead,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    trouble: Trouble,
    since: u64,
    pause: u64,
}

pub struct Health {
    file: PathBuf,
    /// For when the file cannot be written.
    own: Mutex<Option<Record>>,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Record {
    fn pauses(&self, what: Trouble, now: u64) -> bool {
        self.trouble >= what && now.abs_diff(self.since) < self.pause
    }

    /// The new record, and whether `trouble` is news.
    fn after(earlier: Option<Self>, trouble: Trouble, now: u64) -> (Self, bool) {
        let earlier = earlier.filter(|earlier| now.abs_diff(earlier.since) < SPELL);
        let record = match earlier {
            Some(earlier) if earlier.pauses(trouble, now) => earlier,
            Some(earlier) if earlier.trouble == trouble => {
                Self { trouble, since: now, pause: earlier.pause.saturating_mul(2).min(LONGEST_PAUSE) }
            }
            _ => Self { trouble, since: now, pause: FIRST_PAUSE },
        };
        (record, earlier.is_none())
    }
}

impl Health {
    pub fn in_file(file: PathBuf) -> Self {
        Self { file, own: Mutex::default() }
    }

    /// Whether what would meet this trouble is to be left out for now.
    pub fn pauses(&self, what: Trouble) -> bool {
        let own = *self.own.lock().unwrap_or_else(PoisonError::into_inner);
        let of_all =
            std::fs::read(&self.file).ok().and_then(|text| serde_json::from_slice::<Record>(&text).ok());
        own.into_iter().chain(of_all).any(|record| record.pauses(what, now()))
    }

    /// Returns whether this is news.
    pub fn note(&self, trouble: Trouble) -> bool {
        let mut own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut record, mut is_news) = Record::after(*own, trouble, now());
        let _ = self.file.parent().map(entry::private_folder);
        let _ = entry::update(&self.file, |text| {
            (record, is_news) = Record::after(serde_json::from_slice(text).ok().or(*own), trouble, now());
            Ok(serde_json::to_vec(&record)?)
        });
        *own = Some(record);
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::Trouble::*;
    use super::*;

    #[test]
    fn lasting_trouble_is_news_once_and_doubles_the_pause() {
        let (mut record, mut seen) = (None, Vec::new());
        for now in [1000, 1001, 1030, 1090, 1300, 1600, 2100, 2800, 9000] {
            let (next, is_news) = Record::after(record, CannotRead, now);
            record = Some(next);
            seen.push((next.pause, is_news));
        }
        assert_eq!(
            seen.iter().map(|one| one.0).collect::<Vec<_>>(),
            [30, 30, 60, 120, 240, 480, 600, 600, 30]
        );
        assert_eq!(seen.iter().filter(|one| one.1).count(), 2);
    }

    #[test]
    fn only_what_would_fail_pauses() {
        let pauses =
            |trouble| [CannotRead, CannotWrite].map(|what| Record::after(None, trouble, 5).0.pauses(what, 6));
        assert_eq!(
            [Damaged, CannotWrite, CannotRead].map(pauses),
            [[false, false], [false, true], [true, true]]
        );
        let down = Record::after(None, CannotRead, 5).0;
        assert_eq!(Record::after(Some(down), Damaged, 6), (down, false));
    }
}
