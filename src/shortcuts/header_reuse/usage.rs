//! How often each preamble has been met, which decides whether precompiling it is likely to pay.

use serde::{Deserialize, Serialize};

use crate::cache::Record;

/// Precompiling and proving take about as long as this many plain parses.
const COST_IN_PARSES: u64 = 3;
/// With this many sources, an edited header's new precompiled form pays within one build.
const MANY_SOURCES: usize = 8;
const MAX_TALLIES: usize = 512;

/// One compile's use of one preamble.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// These are digests of its text, and of the project's headers that it leads to.
    pub id: u64,
    pub headers_hash: u64,
    pub size: u64,
    /// The source has a much longer preamble, which may yet prove to be shared.
    pub is_minor: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Tally {
    id: u64,
    headers_hash: u64,
    /// This counts the compiles since its headers last changed, less those that a longer preamble served.
    count: u64,
    sources: Vec<u64>,
    /// How many sources met it before they changed.
    earlier_sources: usize,
    was_precompiled: bool,
}

/// The tallies for one clang, side and set of options. The latest comes last.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UsageStats(Vec<Tally>);

impl Record for UsageStats {
    const NAME: &'static str = "usage";
    const VERSION: u32 = 1;
}

impl UsageStats {
    pub fn add(&mut self, source: u64, &Usage { id, headers_hash, .. }: &Usage) {
        let old = self.0.iter().position(|tally| tally.id == id).map(|at| self.0.remove(at));
        let earlier_sources = old.as_ref().map_or(0, |old| old.sources.len());
        let new = Tally { id, headers_hash, earlier_sources, ..Tally::default() };
        let mut tally = old.filter(|old| old.headers_hash == headers_hash).unwrap_or(new);
        tally.count += 1;
        if tally.sources.len() < MANY_SOURCES && !tally.sources.contains(&source) {
            tally.sources.push(source);
        }
        self.0.push(tally);
        self.0.drain(..self.0.len().saturating_sub(MAX_TALLIES));
    }

    fn tally(&self, usage: &Usage) -> Option<&Tally> {
        self.0.iter().find(|tally| (tally.id, tally.headers_hash) == (usage.id, usage.headers_hash))
    }

    pub fn was_precompiled(&self, usage: &Usage) -> bool {
        self.tally(usage).is_some_and(|tally| tally.was_precompiled)
    }

    pub fn set_precompiled(&mut self, usage: &Usage) {
        self.0.iter_mut().filter(|tally| tally.id == usage.id).for_each(|tally| tally.was_precompiled = true);
    }

    pub fn take_back(&mut self, usage: &Usage) {
        let own = self.0.iter_mut().filter(|tally| tally.id == usage.id && !tally.was_precompiled);
        own.for_each(|tally| tally.count = tally.count.saturating_sub(1));
    }

    /// The parsing that it would have saved so far, if it is worth precompiling where a precompiled header
    /// of `ready_size` is at hand.
    pub fn gain(&self, usage: &Usage, ready_size: u64) -> Option<u64> {
        let tally = self.tally(usage)?;
        let (expected, is_stable) = match tally.earlier_sources {
            MANY_SOURCES.. => (tally.count.max(MANY_SOURCES as u64), true),
            // A header that is being edited must outlast a build of all that include it.
            earlier => (tally.count, tally.count > earlier.max(1) as u64),
        };
        let gain = expected * usage.size.saturating_sub(ready_size);
        let is_eager = ready_size == 0 && !usage.is_minor;
        (is_stable && (is_eager || gain > COST_IN_PARSES * usage.size)).then_some(gain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pays(all: &mut UsageStats, source: u64, usage: &Usage, ready_size: u64) -> bool {
        all.add(source, usage);
        all.gain(usage, ready_size).is_some()
    }

    /// Whether each of the sources, in turn, would precompile.
    fn build(all: &mut UsageStats, sources: u64, headers_hash: u64, ready_size: u64) -> Vec<bool> {
        let usage = Usage { id: 1, headers_hash, size: 100, is_minor: false };
        (0..sources).map(|source| pays(all, source, &usage, ready_size)).collect()
    }

    #[test]
    fn an_edited_header_waits_for_a_build_with_no_edit_unless_many_sources_share_it() {
        let all = &mut UsageStats::default();
        assert_eq!(build(all, 3, 0, 0), [false, true, true]);
        assert!((1..4).all(|edit| build(all, 3, edit, 0) == [false; 3]));
        assert_eq!(build(all, 1, 3, 0), [true]);
        build(all, 8, 4, 0);
        assert_eq!(build(all, 1, 5, 0), [true]);
    }

    #[test]
    fn a_small_part_of_a_preamble_waits_until_it_would_have_paid() {
        let (mut all, minor) =
            (UsageStats::default(), Usage { id: 1, headers_hash: 0, size: 100, is_minor: true });
        let paid = [0, 1, 2, 3].map(|source| pays(&mut all, source, &minor, 0));
        assert_eq!(paid, [false, false, false, true]);
    }

    #[test]
    fn a_longer_preamble_waits_until_it_would_have_paid() {
        let first =
            |ready_size| build(&mut UsageStats::default(), 50, 0, ready_size).iter().position(|&pays| pays);
        assert_eq!([50, 90, 99].map(first), [Some(6), Some(30), None]);
    }
}
