//! A manifest holds the results of one source and line, each with the files that it came of.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::account::{Miss, Served};
use super::compile::{Code, Compiled, Unit};
use crate::cache::{ActionKey, ActionResult, Kind, Listed};
use crate::deps::{Change, Origin, Snapshot};
use crate::job::Bypass;
use crate::sys::disk::entry::Digest;
use crate::trace::CauseKind;

#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub snapshot: Snapshot,
    pub result: ActionResult,
    pub depfile: Digest,
    pub code: Code,
    pub origin: Origin,
}

impl Listed for Candidate {
    /// They differ in their headers, or in their checkout.
    const MOST: usize = 8;

    fn contents(&self) -> Vec<Digest> {
        [self.result.contents(), vec![self.depfile]].concat()
    }

    fn replaces(&self, earlier: &Self) -> bool {
        let digests = |one: &Self| one.snapshot.files.iter().map(|file| file.digest).collect::<Vec<_>>();
        (&self.origin, self.contents(), self.code.reused_headers)
            == (&earlier.origin, earlier.contents(), earlier.code.reused_headers)
            && digests(self) == digests(earlier)
    }
}

impl Unit<'_> {
    pub fn manifest_key(&self) -> ActionKey {
        ActionKey::new(Kind::Manifest, &self.inputs)
    }

    /// On a hit, the job's files are in place.
    pub fn look_up(&self) -> Result<Compiled, Option<Miss>> {
        let (key, mut first_miss) = (self.manifest_key(), None);
        for served in [Served::Hit, Served::SharedHit] {
            let candidates: Vec<Candidate> = if served == Served::Hit {
                self.cache.local_list(&key)
            } else {
                self.cache.shared_list(&key)
            };
            for mut candidate in candidates {
                if served == Served::SharedHit {
                    candidate.snapshot.forget_stamps();
                }
                match self.restore(candidate, &key) {
                    Ok(compiled) => {
                        self.clang.run.serve(served, compiled.time);
                        return Ok(compiled);
                    }
                    Err(miss) => first_miss = first_miss.or(Some(miss)),
                }
            }
        }
        self.advise_on_unit_id();
        Err(first_miss)
    }

    pub fn check(&self, snapshot: &Snapshot) -> Result<(), Miss> {
        Err(match snapshot.first_change(&self.clang.run.build.files) {
            Some(Change::Edited(path)) => Miss::of_file(CauseKind::HeaderChanged, &path, "changed"),
            Some(Change::New(path)) => Miss::of_file(CauseKind::SearchChanged, &path, "is new"),
            Some(Change::Gone(path)) => Miss::of_file(CauseKind::SearchChanged, &path, "is gone"),
            Some(Change::Relinked(path)) => {
                Miss::of_file(CauseKind::HeaderChanged, &path, "became a link or a copy")
            }
            None => return Ok(()),
        })
    }

    fn restore(&self, mut candidate: Candidate, key: &ActionKey) -> Result<Compiled, Miss> {
        if let Some(why) = self.against_header_reuse().filter(|_| candidate.code.reused_headers) {
            return Err(Miss::new(CauseKind::VariableChanged, why, why));
        }
        self.check_origin(&candidate)?;
        if let Some(map) = candidate.origin.moved_to(&self.clang.cache_policy.location) {
            return self.restore_moved(&candidate, map);
        }
        self.check(&candidate.snapshot)?;
        let depfile =
            self.clang.compile.depfile.map_or(Some(()), |_| {
                self.cache.restore_file(&candidate.depfile, &self.clang.depfile(), 0o600)
            });
        depfile.and_then(|()| self.cache.restore(&candidate.result, &self.clang.task)).ok_or_else(evicted)?;
        if candidate.snapshot.renew_stamps(&self.clang.run.build.files) {
            self.cache.add_locally(key, &candidate);
        }
        Ok(Compiled {
            is_stored: true,
            ..Compiled::new(Ok(candidate.snapshot), None, candidate.code, candidate.result.time)
        })
    }

    /// Adds the job's files to its manifest, if the store can take them.
    pub fn keep(&self, compiled: &Compiled) -> Result<(), Bypass> {
        let snapshot = compiled.snapshot.clone()?;
        let result = self.cache.add_result(&self.clang.task, compiled.time)?;
        let Some((result, depfile)) = result.zip(self.cache.add_file(&self.clang.depfile())) else {
            return Ok(());
        };
        let (clang, cc1) = (&self.clang, compiled.cc1.as_ref().ok_or(Bypass::HiddenInput)?);
        let outputs: Vec<_> = crate::cache::outputs(&clang.task).collect();
        let origin =
            Origin::new(&clang.cache_policy.location, cc1, clang.run.build.toolchain.facts.major, &outputs);
        // A precompiled header knows its files by their absolute paths.
        let origin = if compiled.code.reused_headers { origin.pinned() } else { origin };
        let code = compiled.code.clone();
        let candidate = Candidate { snapshot, result, depfile, code, origin };
        self.cache.add_everywhere(&self.manifest_key(), candidate);
        Ok(())
    }
}

pub fn evicted() -> Miss {
    Miss::new(CauseKind::Evicted, "", "its result was trimmed or damaged")
}
