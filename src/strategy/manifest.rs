//! A manifest holds the results of one source and line, each with the files that it came of.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::account::{Miss, Served};
use super::compile::{Code, Compiled, Unit};
use crate::cache::{ActionKey, ActionResult, Kind, Store};
use crate::deps::{Change, Snapshot};
use crate::formats::preprocessed;
use crate::plan::Bypass;
use crate::sys::disk::entry::Digest;
use crate::trace::CauseKind;

/// They differ in their headers, or in their checkout.
const MAX_CANDIDATES: usize = 6;

#[derive(Serialize, Deserialize)]
pub struct Candidate {
    snapshot: Snapshot,
    result: ActionResult,
    depfile: Digest,
    code: Code,
    current_folder: OsString,
    checkout: OsString,
}

impl Unit<'_> {
    fn manifest_key(&self) -> ActionKey {
        ActionKey::new(Kind::Manifest, &self.inputs)
    }

    fn candidates(&self) -> Vec<Candidate> {
        self.cache.local.read(&self.manifest_key()).unwrap_or_default()
    }

    /// On a hit, the job's files are in place.
    pub async fn look_up(&self) -> Result<Result<Compiled, Option<Miss>>> {
        let mut candidates = self.candidates();
        // One from another checkout costs a job to check.
        candidates.sort_by_key(|candidate| self.has_moved(candidate));
        let mut first_miss = None;
        for candidate in candidates {
            let found = match self.bar(&candidate) {
                Some(miss) => Err(miss),
                None if self.has_moved(&candidate) => self.restore_moved(candidate).await?,
                None => self.restore(candidate),
            };
            match found {
                Ok(compiled) => return Ok(Ok(compiled)),
                Err(miss) => first_miss = first_miss.or(Some(miss)),
            }
        }
        Ok(Err(first_miss))
    }

    fn has_moved(&self, candidate: &Candidate) -> bool {
        let location = &self.clang.reuse.location;
        location.opens_by_checkout && location.checkout != candidate.checkout
    }

    /// Why it cannot serve here, whatever the files hold.
    fn bar(&self, candidate: &Candidate) -> Option<Miss> {
        let (location, code) = (&self.clang.reuse.location, &candidate.code);
        if let Some(why) = self.against_header_reuse().filter(|_| code.reused_headers) {
            return Some(Miss::new(CauseKind::VariableChanged, why, why));
        }
        // A precompiled header knows its files by their absolute paths.
        let shows_checkout = location.has_debug_info && !location.maps_debug_paths;
        let shows_folder = location.records_folder || shows_checkout && code.reused_headers;
        let is_bound = shows_folder && location.current_folder != candidate.current_folder
            || self.has_moved(candidate) && (shows_checkout || !code.is_free_of_checkout);
        is_bound.then(|| self.other_checkout(candidate))
    }

    fn other_checkout(&self, candidate: &Candidate) -> Miss {
        let location = &self.clang.reuse.location;
        let option = match location.checkout.display() {
            _ if location.always_records_folder => String::new(),
            checkout if location.maps_macro_paths => format!("HIPDRV_CACHE_BASE_DIR={checkout}"),
            checkout => format!("-ffile-prefix-map={checkout}=."),
        };
        let advice = if option.is_empty() { String::new() } else { format!(" ({option} would let it hit)") };
        let text = format!("its result from {} holds that path{advice}", candidate.current_folder.display());
        Miss::new(CauseKind::OtherCheckout, option, text)
    }

    fn restore(&self, candidate: Candidate) -> Result<Compiled, Miss> {
        match candidate.snapshot.first_change(&self.clang.run.build.files) {
            Some(Change::Edited(path)) => {
                return Err(Miss::of_file(CauseKind::HeaderChanged, &path, "changed"));
            }
            Some(Change::New(path)) => return Err(Miss::of_file(CauseKind::SearchChanged, &path, "is new")),
            Some(Change::Gone(path)) => {
                return Err(Miss::of_file(CauseKind::SearchChanged, &path, "is gone"));
            }
            None => {}
        }
        let depfile =
            self.clang.compile.depfile.map_or(Some(()), |_| {
                self.cache.restore_file(&candidate.depfile, &self.clang.depfile(), 0o600)
            });
        depfile.and_then(|()| self.cache.restore(&candidate.result, &self.clang.task)).ok_or_else(evicted)?;
        self.clang.run.serve(Served::Hit, candidate.result.time);
        Ok(Compiled {
            is_stored: true,
            ..Compiled::new(Ok(candidate.snapshot), candidate.code, candidate.result.time)
        })
    }

    /// Only the preprocessor can tell whether this checkout gives the same unit, with no path in it.
    async fn restore_moved(&self, candidate: Candidate) -> Result<Result<Compiled, Miss>> {
        let (clang, checkout) = (&self.clang, &self.clang.reuse.location.checkout);
        let here = |path: &Path| {
            path.strip_prefix(&candidate.checkout).map_or(path.to_owned(), |inside| checkout.join(inside))
        };
        let mut wanted: Vec<(PathBuf, Digest)> =
            candidate.snapshot.files.iter().map(|file| (here(file.path()), file.digest)).collect();
        if let Some((path, _)) =
            wanted.iter().find(|(path, digest)| clang.run.build.files.digest(path) != Some(*digest))
        {
            return Ok(Err(Miss::of_file(CauseKind::HeaderChanged, path, "changed")));
        }
        let Some(unit) = clang.preprocess(clang.lists_system_headers(), Vec::new()).await? else {
            return Ok(Err(evicted()));
        };
        let Ok(snapshot) = clang.snapshot(&unit.reads, None) else { return Ok(Err(evicted())) };
        let mut found: Vec<(PathBuf, Digest)> =
            snapshot.files.iter().map(|file| (file.path().to_owned(), file.digest)).collect();
        [&mut found, &mut wanted].into_iter().for_each(|files| (files.sort(), files.dedup()).0);
        let (old, new) = (candidate.checkout.as_encoded_bytes(), checkout.as_os_str().as_encoded_bytes());
        if found != wanted {
            return Ok(Err(Miss::new(
                CauseKind::SearchChanged,
                "",
                "it finds other headers than in the other checkout",
            )));
        }
        if preprocessed::lines(&unit.open()?).any(|line| line.text.contains_str(new)) {
            return Ok(Err(self.other_checkout(&candidate)));
        }
        if self.cache.restore(&candidate.result, &clang.task).is_none() {
            return Ok(Err(evicted()));
        }
        if candidate.result.messages.is_some() {
            fs::write(
                clang.task.stderr(),
                fs::read(clang.task.stderr())?.replace([old, b"/"].concat(), [new, b"/"].concat()),
            )?;
        }
        fs::rename(&unit.depfile, clang.depfile())?;
        clang.run.serve(Served::Hit, candidate.result.time);
        Ok(Ok(Compiled::new(Ok(snapshot), candidate.code, candidate.result.time)))
    }

    /// Adds the job's files to its manifest, if the store can take them.
    pub fn keep(&self, compiled: &Compiled) -> Result<(), Bypass> {
        let (snapshot, location) = (compiled.snapshot.clone()?, &self.clang.reuse.location);
        let result = self.cache.add_result(&self.clang.task, compiled.time)?;
        let Some((result, depfile)) = result.zip(self.cache.add_file(&self.clang.depfile())) else {
            return Ok(());
        };
        let (current_folder, checkout) =
            (location.current_folder.clone().into(), location.checkout.clone().into());
        let mut candidates = self.candidates();
        candidates.insert(
            0,
            Candidate { snapshot, result, depfile, code: compiled.code.clone(), current_folder, checkout },
        );
        candidates.truncate(MAX_CANDIDATES);
        self.cache.local.write(&self.manifest_key(), &candidates);
        Ok(())
    }
}

fn evicted() -> Miss {
    Miss::new(CauseKind::Evicted, "", "its result was trimmed or damaged")
}
