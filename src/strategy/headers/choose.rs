//! Chooses the candidate that saves most, and precompiles it when that is likely to pay.

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use bstr::ByteSlice;

use super::find::{Found, Usable};
use super::opening::Candidate;
use super::sightings::{Sighting, Sightings};
use super::{Choosing, Reused, precompiled_key};
use crate::cache::{ActionKey, Kind, Store};
use crate::run::{Lease, Pool, cores};
use crate::trace::CauseKind;

/// One compile runs the preprocessor on no more candidates than this.
const MAX_EXAMINED: usize = 3;
const POLL: Duration = Duration::from_millis(20);
/// The job that precompiles may have been stopped with Ctrl-Z.
const MAX_WAIT: Duration = Duration::from_secs(30);

enum Choice {
    Ready(Box<Reused>),
    Plain(String),
    /// Another job has been precompiling what this one needs for this long.
    Wait(Duration),
}

/// Takes out the refused candidates, and others that would most likely fail for the same reason.
fn drop_refused(open: &mut Vec<(&Candidate, Found)>, reasons: &mut Vec<String>) {
    let mut to_skip = 0;
    let is_refused = |(_, found): &(_, Found)| matches!(found, Found::Refused(..) | Found::Disproved(_));
    while let Some(at) = open.iter().position(is_refused) {
        let (refused, found) = open.remove(at);
        let why = match found {
            Found::Refused(why, Some(line)) => {
                let blamed: Vec<u8> =
                    refused.list.lines_with_terminator().take(line).flatten().copied().collect();
                open.retain(|(other, _)| blamed.is_empty() || !other.list.starts_with(&blamed));
                why
            }
            Found::Refused(why, None) => why,
            Found::Disproved(why) => {
                // Each step back is twice as long, so that a long list costs few proofs.
                open.drain(at..open.len().saturating_sub(1).clamp(at, at + to_skip));
                to_skip = 2 * to_skip + 1;
                why
            }
            _ => continue,
        };
        reasons.push(format!("up to {}, {why}", refused.end()));
    }
}

impl Choosing<'_, '_> {
    /// The precompiled header to use, if any; and a lock to hold while the headers are parsed without.
    pub async fn choose(&self) -> Result<(Option<Arc<Reused>>, Option<Lease>)> {
        let (run, started) = (&self.unit.clang.run, Instant::now());
        // While one job precompiles, half of the cores go on with plain compiles, and other jobs wait.
        let parsers = Pool::in_file(self.unit.cache.local.root.join("parsers"), cores().div_ceil(2));
        let mut has_let_others_go = false;
        let (why, lock) = loop {
            match self.try_to_choose().await? {
                Choice::Ready(reused) => {
                    let shorter =
                        self.candidates.iter().take_while(|other| other.list != reused.candidate.list);
                    self.update(|all| shorter.for_each(|other| all.take_back(&self.sighting(other))));
                    return Ok((Some(reused.into()), None));
                }
                Choice::Plain(why) => break (why, None),
                // Precompiling and proving take under three plain compiles, so the rest is soon done.
                Choice::Wait(so_far)
                    if so_far > 3 * run.story().expected / 2 && started.elapsed() < MAX_WAIT => {}
                Choice::Wait(_) => match has_let_others_go.then(|| parsers.try_take(1, u64::MAX)) {
                    None | Some(Ok(None)) if started.elapsed() < MAX_WAIT => {}
                    lock => {
                        break ("another job is precompiling them".into(), lock.and_then(|lock| lock.ok()?));
                    }
                },
            }
            // This line's other jobs may have headers of their own to precompile meanwhile.
            run.node.pause(if has_let_others_go { 5 * POLL } else { POLL }).await;
            let expected = run.story().expected;
            run.node.acquire_slot(expected).await;
            has_let_others_go = true;
        };
        run.fall_back(CauseKind::NoHeaderReuse, why);
        Ok((None, lock))
    }

    async fn try_to_choose(&self) -> Result<Choice> {
        let store = &self.unit.cache.local;
        let sightings: Sightings = self.update(|_| {});
        let (mut open, mut ready, mut reasons) = (Vec::new(), None, Vec::new());
        for candidate in self.candidates.iter().rev() {
            match self.find(candidate, store.read(&self.prefix_key(candidate))) {
                Found::Ready(reused) => ready = Some(reused),
                found => open.push((candidate, found)),
            }
            if ready.is_some() {
                break;
            }
        }
        let (ready_size, mut examined) = (ready.as_ref().map_or(0, |reused| reused.candidate.size), 0);
        loop {
            drop_refused(&mut open, &mut reasons);
            // Another line's precompiled header may serve, which takes only the preprocessor to learn.
            let gain = |(candidate, found): &(&Candidate, Found)| {
                let is_cheap = matches!(found, Found::Unexamined)
                    && sightings.was_precompiled(&self.sighting(candidate))
                    && candidate.size > ready_size / 4 * 5;
                let sighting = self.sighting(candidate);
                if is_cheap {
                    return sightings.gain(&Sighting { is_minor: false, ..sighting }, 0);
                }
                sightings.gain(&sighting, ready_size)
            };
            let best = (0..open.len())
                .rev()
                .filter_map(|at| Some((gain(&open[at])?, at)))
                .max_by_key(|(gain, _)| *gain);
            let Some((candidate, found)) = best.map(|(_, at)| open.remove(at)) else { break };
            let sighting = self.sighting(candidate);
            let is_needed = !sightings.was_precompiled(&sighting) || !matches!(found, Found::Unexamined);
            let turn = match self.lock(&sighting, is_needed) {
                Ok(turn) => turn,
                Err(so_far) => return Ok(ready.map_or(Choice::Wait(so_far), Choice::Ready)),
            };
            let mut found = self.find(candidate, store.read(&self.prefix_key(candidate)));
            if matches!(found, Found::Unexamined) && examined < MAX_EXAMINED {
                examined += 1;
                let Some(verdict) = self.examine(candidate).await? else { break };
                store.write(&self.prefix_key(candidate), &verdict);
                found = self.find(candidate, Some(verdict));
            }
            match found {
                Found::Ready(reused) => return Ok(Choice::Ready(reused)),
                Found::Refused(..) | Found::Disproved(_) => open.insert(0, (candidate, found)),
                Found::Missing(usable, is_early) if sightings.gain(&sighting, ready_size).is_some() => {
                    let key = precompiled_key(&usable.prefix, is_early);
                    // Options that the headers look at could otherwise have each unit precompile for itself.
                    let is_first_of_its_kind = || {
                        store
                            .mark(&ActionKey::new(Kind::Mark, &key.digest))
                            .is_ok_and(|(_, was_there)| !was_there)
                    };
                    if sightings.was_precompiled(&sighting) && is_first_of_its_kind() {
                        break;
                    }
                    let _turn = match self.lock(&sighting, turn.is_none()) {
                        Ok(turn) => turn,
                        Err(so_far) => return Ok(ready.map_or(Choice::Wait(so_far), Choice::Ready)),
                    };
                    match self.make(candidate, *usable, is_early).await? {
                        Ok(reused) => return Ok(Choice::Ready(reused)),
                        Err(why) => break reasons.push(format!("up to {}, {why}", candidate.end())),
                    }
                }
                _ => {}
            }
        }
        let why = reasons.into_iter().next();
        why.iter()
            .filter(|_| ready.is_some())
            .for_each(|why| self.unit.clang.run.note(format!("fewer headers reused: {why}")));
        Ok(ready.map_or_else(
            || Choice::Plain(why.unwrap_or("its headers are new, or were just edited".into())),
            Choice::Ready,
        ))
    }

    /// The turn to work on a candidate. The error says how long another job has had it.
    fn lock(&self, sighting: &Sighting, is_needed: bool) -> Result<Option<File>, Duration> {
        let key = ActionKey::new(Kind::Mark, &(self.family, sighting.id));
        let open = || self.unit.cache.local.mark(&key).and_then(|(path, _)| File::open(path)).ok();
        let Some(file) = is_needed.then(open).flatten() else { return Ok(None) };
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            let since = file.metadata().and_then(|found| found.modified()).ok();
            return Err(since.and_then(|since| since.elapsed().ok()).unwrap_or_default());
        }
        let _ = file.set_modified(SystemTime::now());
        Ok(Some(file))
    }

    async fn make(
        &self,
        candidate: &Candidate,
        usable: Usable,
        is_early: bool,
    ) -> Result<Result<Box<Reused>, String>> {
        let cache = self.unit.cache;
        if !cache.local.make_room_for_headers(cache.settings.max_size) {
            return Ok(Err("the cache has no room for more precompiled headers".into()));
        }
        let Some(made) = self.precompile(candidate, &usable.prefix, is_early).await? else {
            return Ok(Err("they could not be precompiled".into()));
        };
        cache.local.write(&precompiled_key(&usable.prefix, is_early), &made);
        if made.is_ok() {
            cache.count("headers_built", 1);
            self.update(|all| all.set_precompiled(&self.sighting(candidate)));
        }
        Ok(made.map(|precompiled| self.reused(candidate, usable, precompiled, is_early)))
    }
}
