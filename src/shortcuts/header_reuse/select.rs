//! Selects the preamble that saves most, and precompiles it when that is likely to pay.

use anyhow::Result;
use bstr::ByteSlice;

use super::examine::{Examination, Examined, Refusal};
use super::preamble::Preamble;
use super::precompile::Proof;
use super::usage::{Usage, UsageStats};
use super::{Pch, PchSelector, Reason};
use crate::cache::{Key, Mark, Store, Turn};
use crate::events::{Counter, Event};

/// One compile examines no more preambles than this, and tries to confirm no more.
const MAX_TRIES: usize = 3;

/// What the cache knows of a preamble.
enum State {
    Unexamined,
    Refused(Refusal),
    /// It failed its proof, which is slow and blames no line.
    Disproved(Reason),
    /// It may be used, and has no PCH yet.
    Examined(Box<Examined>),
    Ready(Box<Pch>),
}

type Open<'p> = Vec<(&'p Preamble, State)>;

fn up_to(preamble: &Preamble, reason: Reason) -> Reason {
    match reason {
        Reason::Code(_) => reason,
        _ => Reason::UpTo { end: preamble.end(), reason: reason.into() },
    }
}

/// Takes out the refused preambles, and others that would most likely fail for the same reason.
fn drop_refused(open: &mut Open, reasons: &mut Vec<Reason>) {
    let mut disproofs = 0;
    let is_refused = |(_, state): &(_, State)| matches!(state, State::Refused(_) | State::Disproved(_));
    while let Some(at) = open.iter().position(is_refused) {
        match open.remove(at) {
            (refused, State::Refused(Refusal { reason, line })) => {
                let lines = refused.text.lines_with_terminator().take(line.unwrap_or(0));
                let blamed: Vec<u8> = lines.flatten().copied().collect();
                open.retain(|(other, _)| blamed.is_empty() || !other.text.starts_with(&blamed));
                reasons.push(up_to(refused, reason));
            }
            (refused, State::Disproved(reason)) => {
                // Of those that are nearly as large, only the shortest is worth a proof. Each step back is longer.
                let least_size = (refused.size / 4 * 3).unbounded_shr(2 * disproofs);
                let alike = open[at..].iter().take_while(|(other, _)| other.size >= least_size).count();
                open.drain(at..at + alike.saturating_sub(1));
                disproofs += 1;
                reasons.push(up_to(refused, reason));
            }
            _ => {}
        }
    }
}

impl PchSelector<'_> {
    /// Finds or makes the PCH for this compile. It may run clang, and wait for another job that does.
    /// It fails with a [`Reason`] if there is none.
    pub async fn select(&self) -> Result<Box<Pch>> {
        let mut tries = 0;
        while tries < MAX_TRIES {
            let Some(pch) = self.select_unconfirmed().await? else { continue };
            if self.confirm(&pch.preamble, &pch.examined.info).await? {
                let shorter = self.preambles.iter().take_while(|other| other.text != pch.preamble.text);
                self.update_stats(|stats| shorter.for_each(|one| stats.take_back(&self.usage(one))));
                return Ok(pch);
            }
            tries += 1;
        }
        Err(Reason::NotConfirmed.into())
    }

    /// Returns `None` after waiting for another job, since the cache then knows more.
    async fn select_unconfirmed(&self) -> Result<Option<Box<Pch>>> {
        let stats = self.update_stats(|_| {});
        let (mut open, mut ready, mut reasons) = (Open::new(), None, Vec::new());
        for preamble in self.preambles.iter().rev() {
            match self.look_up(preamble) {
                State::Ready(pch) => {
                    ready = Some(pch);
                    break;
                }
                state => open.push((preamble, state)),
            }
        }
        let ready_size = ready.as_ref().map_or(0, |pch| pch.preamble.size);
        for _ in 0..MAX_TRIES {
            drop_refused(&mut open, &mut reasons);
            let Some(best) = self.most_gainful(&open, &stats, ready_size) else { break };
            let (preamble, mut state) = open.remove(best);
            let usage = self.usage(preamble);
            // Another line's PCH may serve, which takes only the preprocessor to learn.
            if stats.was_precompiled(&usage) && matches!(state, State::Unexamined) {
                state = self.examine_and_keep(preamble).await?;
                // If options reach the headers, each source might otherwise precompile for itself.
                if let State::Examined(examined) = &state
                    && (stats.gain(&usage, ready_size).is_none() || self.is_first_to_want(examined))
                {
                    break;
                }
            }
            if matches!(state, State::Unexamined | State::Examined(_)) {
                let claimed = Key::<Mark>::new(&(self.family, usage.id));
                match self.cache.take_turn(&claimed, ready.is_none()).await {
                    Turn::Ours { _claim } => state = self.make(preamble).await?,
                    Turn::AfterAnother { .. } => return Ok(None),
                    Turn::Busy => {
                        reasons.push(Reason::Busy);
                        break;
                    }
                }
            }
            match state {
                State::Ready(pch) => return Ok(Some(self.with_ending(pch, reasons.into_iter().next()))),
                State::Refused(_) => open.insert(best, (preamble, state)),
                // A compile pays for one proof at most.
                State::Disproved(reason) => {
                    reasons.push(up_to(preamble, reason));
                    break;
                }
                State::Unexamined | State::Examined(_) => break,
            }
        }
        drop_refused(&mut open, &mut reasons);
        let reason = reasons.into_iter().next();
        let Some(pch) = ready else { return Err(reason.unwrap_or(Reason::NotWorthIt).into()) };
        Ok(Some(self.with_ending(pch, reason)))
    }

    /// Notes why no longer preamble is used. `refusal` is the reason against one that was tried.
    fn with_ending(&self, mut pch: Box<Pch>, refusal: Option<Reason>) -> Box<Pch> {
        let is_longest = self.preambles.last().is_some_and(|longest| longest.text == pch.preamble.text);
        pch.ending = if is_longest { self.ending.clone() } else { refusal.unwrap_or(Reason::RestNotWorthIt) };
        pch
    }

    /// Returns the index of the preamble that gains most over a ready one of `ready_size`, if any pays.
    fn most_gainful(&self, open: &Open, stats: &UsageStats, ready_size: u64) -> Option<usize> {
        let gain = |(preamble, state): &(&Preamble, State)| {
            let usage = self.usage(preamble);
            let may_be_shared = matches!(state, State::Unexamined) && stats.was_precompiled(&usage);
            if may_be_shared && preamble.size > ready_size / 4 * 5 {
                stats.gain(&Usage { is_minor: false, ..usage }, 0)
            } else {
                stats.gain(&usage, ready_size)
            }
        };
        let gains = open.iter().enumerate().rev().filter_map(|(at, one)| Some((at, gain(one)?)));
        gains.max_by_key(|(_, gain)| *gain).map(|(at, _)| at)
    }

    fn is_first_to_want(&self, examined: &Examined) -> bool {
        let key = Key::new(&examined.info.key);
        let is_first = self.cache.get(&key).is_none();
        self.cache.put(key, Mark);
        is_first
    }

    fn examination_key(&self, preamble: &Preamble) -> Key<Examination> {
        let clang = &self.clang;
        let folder = clang.policy.location.current_folder.as_os_str();
        let line = (&clang.compile.flags, clang.lists_system_headers(), folder);
        let preamble = (&preamble.text, self.usage(preamble).id, preamble.headers_hash);
        Key::new(&(self.family, line, preamble))
    }

    fn look_up(&self, preamble: &Preamble) -> State {
        let files = &self.clang.context.session.files;
        match self.cache.get(&self.examination_key(preamble)) {
            Some(stored) if stored.fingerprint.first_change(files).is_none() => {
                self.state_after(preamble, stored)
            }
            _ => State::Unexamined,
        }
    }

    fn state_after(&self, preamble: &Preamble, examination: Examination) -> State {
        let examined = match examination.outcome {
            Ok(info) => Examined { fingerprint: examination.fingerprint, info },
            Err(refusal) => return State::Refused(refusal),
        };
        if self.is_known_to_differ(preamble, &examined.info) {
            return State::Disproved(Reason::NotConfirmed);
        }
        match self.cache.get(&examined.info.proof_key()) {
            Some(Proof(Ok(precompiled))) if self.cache.local.has_content(&precompiled.content_name()) => {
                State::Ready(self.pch(preamble, examined, precompiled).into())
            }
            Some(Proof(Err(Reason::FullDisk(size)))) if self.cache.local.free_bytes() / 2 > size => {
                State::Examined(examined.into())
            }
            Some(Proof(Err(reason))) => State::Disproved(reason),
            _ => State::Examined(examined.into()),
        }
    }

    async fn examine_and_keep(&self, preamble: &Preamble) -> Result<State> {
        let Some(examination) = self.examine(preamble).await? else {
            return Ok(State::Disproved(Reason::PrecompileFailed));
        };
        self.cache.put_locally(&self.examination_key(preamble), &examination);
        Ok(self.state_after(preamble, examination))
    }

    /// Does whatever is still missing for the preamble to be ready or refused.
    async fn make(&self, preamble: &Preamble) -> Result<State> {
        let state = match self.look_up(preamble) {
            State::Unexamined => self.examine_and_keep(preamble).await?,
            state => state,
        };
        let State::Examined(examined) = state else { return Ok(state) };
        if !self.cache.local.make_room_for_headers(self.clang.context.session.max_cache_size) {
            return Ok(State::Disproved(Reason::NoRoom));
        }
        let Some(outcome) = self.precompile(preamble, &examined.info).await? else {
            return Ok(State::Disproved(Reason::PrecompileFailed));
        };
        self.cache.put_locally(&examined.info.proof_key(), &outcome);
        Ok(match outcome.0 {
            Ok(precompiled) => {
                self.clang.context.log(Event::Counted(Counter::HeadersBuilt));
                self.update_stats(|stats| stats.set_precompiled(&self.usage(preamble)));
                State::Ready(self.pch(preamble, *examined, precompiled).into())
            }
            Err(reason) => State::Disproved(reason),
        })
    }
}
