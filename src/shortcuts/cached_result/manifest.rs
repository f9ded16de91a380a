//! A manifest holds the results of one source and command, each with the files that it came of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::other_checkout;
use crate::cache::{Cache, Key, Record, Tier};
use crate::deps::{Change, DepFingerprint, Files, Origin};
use crate::events::Miss;
use crate::events::trace::CauseKind;
use crate::exec::{ActionResult, outputs};
use crate::shortcuts::{Chain, CompileRequest, MadeBy, Output};
use crate::sys::disk::entry::Digest;

#[derive(Serialize, Deserialize)]
pub struct ManifestEntry {
    pub fingerprint: DepFingerprint,
    pub result: ActionResult,
    pub depfile: Digest,
    pub origin: Origin,
    made_by: MadeBy,
    annotations: BTreeMap<String, Vec<u8>>,
}

impl Record for ManifestEntry {
    const NAME: &'static str = "manifest";
    const VERSION: u32 = 2;
    const IS_SHARED: bool = true;
    /// They differ in their headers, or in their checkout.
    const MAX_ENTRIES: usize = 8;

    fn contents(&self) -> Vec<Digest> {
        [self.result.contents(), vec![self.depfile]].concat()
    }

    fn replaces(&self, earlier: &Self) -> bool {
        let digests =
            |entry: &Self| entry.fingerprint.files.iter().map(|file| file.digest).collect::<Vec<_>>();
        (&self.origin, &self.made_by, self.contents())
            == (&earlier.origin, &earlier.made_by, earlier.contents())
            && digests(self) == digests(earlier)
    }
}

/// Puts the job's files in place. The error says why the newest entry did not serve, if there was one.
pub fn look_up(cache: &Cache, request: &CompileRequest, chain: Chain) -> Result<Output, Option<Miss>> {
    let (key, mut first_miss) = (Key::<ManifestEntry>::new(&*request.key), None);
    let session = request.clang.context.session;
    for (mut entry, tier) in cache.candidates(&key) {
        if tier == Tier::Shared {
            entry.fingerprint.forget_stamps();
        }
        let restored = match chain.first_barred(&entry.made_by, session) {
            Some(name) => Err(barred(name)),
            None => restore(cache, request, &mut entry),
        };
        if let Err(miss) = restored {
            // It may have failed halfway.
            let _ = std::fs::remove_file(request.clang.task.stderr());
            first_miss.get_or_insert(miss);
            continue;
        }
        if entry.fingerprint.renew_stamps(&session.files) {
            cache.put_locally(&key, &entry);
        }
        let output = super::hit(tier, &entry.result, entry.made_by);
        return Ok(Output { fingerprint: Some(entry.fingerprint), annotations: entry.annotations, ..output });
    }
    other_checkout::advise_on_unit_id(cache, request);
    Err(first_miss)
}

/// An entry from another checkout becomes this one's.
fn restore(cache: &Cache, request: &CompileRequest, entry: &mut ManifestEntry) -> Result<(), Miss> {
    let clang = &request.clang;
    other_checkout::check_origin(request, &entry.origin, &entry.fingerprint)?;
    if entry.origin.moved_to(&clang.policy.location).is_some() {
        return other_checkout::restore(cache, request, entry);
    }
    check(&entry.fingerprint, &clang.context.session.files)?;
    if clang.compile.depfile.is_some() {
        cache.restore_file(entry.depfile, &clang.depfile(), 0o600).ok_or_else(evicted)?;
    }
    entry.result.restore(cache, &clang.task).ok_or_else(evicted)
}

pub fn check(fingerprint: &DepFingerprint, files: &Files) -> Result<(), Miss> {
    Err(match fingerprint.first_change(files) {
        Some(Change::Edited(path)) => Miss::of_file(CauseKind::HeaderChanged, &path, "changed"),
        Some(Change::Relinked(path)) => {
            Miss::of_file(CauseKind::HeaderChanged, &path, "became a link or a copy")
        }
        Some(Change::New(path)) => Miss::of_file(CauseKind::SearchChanged, &path, "is new"),
        Some(Change::Gone(path)) => Miss::of_file(CauseKind::SearchChanged, &path, "is gone"),
        None => return Ok(()),
    })
}

fn barred(shortcut: &str) -> Miss {
    Miss::new(CauseKind::VariableChanged, shortcut, format!("it was made with {shortcut}, which is off"))
}

pub fn evicted() -> Miss {
    Miss::new(CauseKind::Evicted, "", "its result was trimmed or damaged")
}

/// Adds the job's files to its manifest, if they may be kept and the store can take them.
pub fn keep(cache: &Cache, request: &CompileRequest, output: &Output, chain: Chain) -> Option<()> {
    let (clang, dependencies) =
        (&request.clang, output.dependencies.as_ref().filter(|_| output.bypass.is_none())?);
    let (files, major) =
        (outputs(&clang.task).collect::<Vec<_>>(), clang.context.session.toolchain.facts.major);
    let origin = Origin::new(&clang.policy.location, &dependencies.cc1, major, &files);
    let entry = ManifestEntry {
        fingerprint: output.fingerprint.clone()?,
        result: ActionResult::store(cache, &clang.task, output.time)?,
        depfile: cache.add_file(&clang.depfile())?,
        // A precompiled header knows its files by their absolute paths.
        origin: if chain.is_exact(&output.made_by) { origin } else { origin.pinned() },
        made_by: output.made_by.clone(),
        annotations: output.annotations.clone(),
    };
    cache.put(Key::new(&*request.key), entry);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> ManifestEntry {
        ManifestEntry {
            fingerprint: DepFingerprint::sample(),
            result: ActionResult::sample(),
            depfile: [4; 32],
            origin: Origin::default().pinned(),
            made_by: ["a".to_owned()].into(),
            annotations: [("a".to_owned(), vec![5])].into(),
        }
    }

    #[test]
    fn an_entry_replaces_only_one_that_it_can_stand_for() {
        crate::cache::assert_pinned(&sample());
        assert!(sample().replaces(&sample()));
        let others = [
            ManifestEntry { made_by: MadeBy::new(), ..sample() },
            ManifestEntry { origin: Origin::default(), ..sample() },
            ManifestEntry { fingerprint: DepFingerprint::default(), ..sample() },
        ];
        assert!(others.iter().all(|other| !sample().replaces(other)));
    }
}
