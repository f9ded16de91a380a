//! Takes a result from another checkout, where it cannot depend on that one's path.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::account::Miss;
use super::compile::{Code, Compiled, Unit};
use super::manifest::{Candidate, evicted};
use crate::cache::outputs;
use crate::deps::{Move, Snapshot};
use crate::formats::text::{depfile, preprocessed};
use crate::sys::disk::Input;
use crate::sys::disk::entry::Digest;
use crate::text::path_of;
use crate::trace::CauseKind;

/// Where a result was made, and what it holds of that place.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    current_folder: OsString,
    checkout: OsString,
    /// Bitcode and assembly name their source as clang opened it, whatever the options.
    is_elf: bool,
    is_free_of_checkout: bool,
}

impl Unit<'_> {
    /// Call once the outputs are in place.
    pub fn origin(&self, code: &Code) -> Origin {
        let (location, is_elf) = (&self.clang.reuse.location, self.is_output_elf());
        let checkout = location.checkout.as_os_str();
        // The IR shows a path that the back end would split up, and the object one that a sanitizer adds.
        let is_ir_free =
            if code.unordered.is_some() { code.is_free_of_checkout } else { location.maps_macro_paths };
        let is_free =
            |path: &Path| Input::open(path).is_ok_and(|data| data.count(checkout.as_encoded_bytes()) == 0);
        Origin {
            current_folder: location.current_folder.clone().into(),
            checkout: checkout.into(),
            is_elf,
            is_free_of_checkout: location.opens_by_checkout
                && is_elf
                && is_ir_free
                && outputs(&self.clang.task).all(is_free),
        }
    }

    /// Whether it came of files that have other paths here.
    pub fn has_moved(&self, candidate: &Candidate) -> bool {
        let location = &self.clang.reuse.location;
        location.opens_by_checkout && location.checkout != candidate.origin.checkout
    }

    pub fn is_bound_elsewhere(&self, candidate: &Candidate) -> bool {
        let (location, origin) = (&self.clang.reuse.location, &candidate.origin);
        // A precompiled header knows its files by their absolute paths.
        let shows_checkout = location.has_debug_info && !location.maps_debug_paths;
        let shows_folder = location.records_folder || shows_checkout && candidate.code.reused_headers;
        shows_folder && location.current_folder != origin.current_folder
            || self.has_moved(candidate) && (shows_checkout || !origin.is_free_of_checkout)
    }

    pub fn other_checkout(&self, candidate: &Candidate) -> Miss {
        let (location, origin) = (&self.clang.reuse.location, &candidate.origin);
        let checkout = location.checkout.display();
        let needs_base = self.has_moved(candidate)
            && (!origin.is_elf || location.maps_macro_paths && !origin.is_free_of_checkout);
        let needs_map = !needs_base || location.has_debug_info && !location.maps_debug_paths;
        let options = [
            needs_map.then(|| format!("-ffile-prefix-map={checkout}=.")),
            needs_base.then(|| format!("HIPDRV_CACHE_BASE_DIR={checkout}")),
        ];
        let options: Vec<String> =
            options.into_iter().flatten().filter(|_| !location.always_records_folder).collect();
        let option = options.join(" with ");
        let advice = if option.is_empty() { String::new() } else { format!(" ({option} would let it hit)") };
        let text = format!("its result from {} holds that path{advice}", origin.current_folder.display());
        Miss::new(CauseKind::OtherCheckout, option, text)
    }

    /// Another checkout's result then has another key, so no miss can tell of it.
    pub fn advise_on_unit_id(&self) {
        let location = &self.clang.reuse.location;
        if location.is_in_unit_id && self.cache.shared.is_some() {
            self.clang.run.note(format!(
                "its unit id holds this checkout's path (-ffile-prefix-map={}=. would let another checkout hit)",
                location.checkout.display()
            ));
        }
    }

    pub async fn restore_moved(&self, candidate: Candidate) -> Result<Result<Compiled, Miss>> {
        let clang = &self.clang;
        let way = Move { from: candidate.origin.checkout.as_ref(), to: &clang.reuse.location.checkout };
        let checked = match self.moved_snapshot(&candidate, way) {
            Some(snapshot) => self.check_by_snapshot(&candidate, snapshot, way)?,
            None => self.check_by_preprocessor(&candidate, way).await?,
        };
        let restored = |snapshot| {
            self.cache.restore(&candidate.result, &clang.task).map(|()| snapshot).ok_or_else(evicted)
        };
        let snapshot = match checked.and_then(restored) {
            Ok(snapshot) => snapshot,
            Err(miss) => return Ok(Err(miss)),
        };
        if candidate.result.messages.is_some() {
            let [old, new] =
                [way.from, way.to].map(|folder| [folder.as_os_str().as_encoded_bytes(), b"/"].concat());
            fs::write(clang.task.stderr(), fs::read(clang.task.stderr())?.replace(old, new))?;
        }
        Ok(Ok(Compiled::new(Ok(snapshot), candidate.code, candidate.result.time)))
    }

    /// None unless `__FILE__` is the same in both checkouts, and nothing here still leads to the old one.
    fn moved_snapshot(&self, candidate: &Candidate, way: Move) -> Option<Snapshot> {
        let (compiler, facts) = (&self.inputs.compiler, &self.clang.run.build.toolchain.facts);
        let variables = compiler.variables.iter().map(|(_, value)| value);
        let mut named = self
            .inputs
            .words
            .iter()
            .chain(variables)
            .chain(&facts.include_folders)
            .chain([&facts.real_clang]);
        let leads_back = compiler.wrapper.is_some()
            || named
                .any(|word| word.as_encoded_bytes().contains_str(way.from.as_os_str().as_encoded_bytes()));
        (self.clang.reuse.location.maps_macro_paths && !leads_back).then(|| candidate.snapshot.moved(way))?
    }

    /// Leaves this checkout's depfile in place.
    fn check_by_snapshot(
        &self,
        candidate: &Candidate,
        mut snapshot: Snapshot,
        way: Move,
    ) -> Result<Result<Snapshot, Miss>> {
        let file = self.clang.depfile();
        let restored = |()| self.cache.restore_file(&candidate.depfile, &file, 0o600).ok_or_else(evicted);
        if let Err(miss) = self.check(&snapshot).and_then(restored) {
            return Ok(Err(miss));
        }
        let names: Vec<BString> =
            depfile::prerequisites(&fs::read(&file)?).iter().map(|name| way.path(name)).collect();
        let (names, mut text): (Vec<&[u8]>, _) =
            (names.iter().map(|name| name.as_slice()).collect(), Vec::new());
        depfile::write(&mut text, depfile::JOB_TARGET.as_bytes(), &names, &[])?;
        fs::write(file, text)?;
        snapshot.renew_stamps(&self.clang.run.build.files);
        Ok(Ok(snapshot))
    }

    /// The same where only the preprocessor can tell whether this checkout gives the same unit, with no
    /// path in it.
    async fn check_by_preprocessor(
        &self,
        candidate: &Candidate,
        way: Move<'_>,
    ) -> Result<Result<Snapshot, Miss>> {
        let clang = &self.clang;
        let listed = |snapshot: &Snapshot, way: Move| {
            let here = |path: &Path| way.path(path.as_os_str().as_encoded_bytes());
            let mut files: Vec<(BString, Digest)> =
                snapshot.files.iter().map(|file| (here(file.path()), file.digest)).collect();
            files.sort();
            files.dedup();
            files
        };
        let wanted = listed(&candidate.snapshot, way);
        let differs = |(path, digest): &&(BString, Digest)| {
            clang.run.build.files.digest(path_of(path)) != Some(*digest)
        };
        if let Some((path, _)) = wanted.iter().find(differs) {
            return Ok(Err(Miss::of_file(CauseKind::HeaderChanged, path_of(path), "changed")));
        }
        let Some(unit) = clang.preprocess(clang.lists_system_headers(), Vec::new()).await? else {
            return Ok(Err(evicted()));
        };
        let Ok(snapshot) = clang.snapshot(&unit.reads, None) else { return Ok(Err(evicted())) };
        if listed(&snapshot, Move { from: way.to, ..way }) != wanted {
            return Ok(Err(Miss::new(
                CauseKind::SearchChanged,
                "",
                "it finds other headers than in the other checkout",
            )));
        }
        let checkout = way.to.as_os_str().as_encoded_bytes();
        if preprocessed::lines(&unit.open()?).any(|line| line.text.contains_str(checkout)) {
            return Ok(Err(self.other_checkout(candidate)));
        }
        fs::rename(&unit.depfile, clang.depfile())?;
        Ok(Ok(snapshot))
    }
}
