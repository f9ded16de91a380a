//! What the cache has for a candidate, and whether one unit may use that.

use std::collections::HashSet;
use std::path::PathBuf;

use super::names::Role;
use super::opening::{self, Candidate};
use super::precompile::Precompiled;
use super::prefix::{Prefix, Verdict};
use super::remainder::Remainder;
use super::reused::Target;
use super::tree::{Reach, folder_of};
use super::{Choosing, Reused, content_key, precompiled_key};
use crate::cache::Store;
use crate::deps::Snapshot;
use crate::formats::text::directives::{HeaderName, Source};
use crate::job::Side;
use crate::sys::disk::Stamp;

/// A prefix that this unit may use.
pub struct Usable {
    snapshot: Snapshot,
    pub prefix: Prefix,
    /// The unit's files, if it is fine with templates that were instantiated early.
    early: Option<HashSet<Stamp>>,
}

pub enum Found {
    Unexamined,
    /// With the line of its list from which longer and shorter candidates are refused too.
    Refused(String, Option<usize>),
    /// It failed its proof, which is slow and blames no line.
    Disproved(String),
    /// With whether the precompiled header that it lacks is one with templates instantiated early.
    Missing(Box<Usable>, bool),
    Ready(Box<Reused>),
}

impl Choosing<'_, '_> {
    pub fn find(&self, candidate: &Candidate, verdict: Option<Verdict>) -> Found {
        let (store, files) = (&self.unit.cache.local, &self.unit.clang.run.build.files);
        let usable = match verdict.filter(|verdict| verdict.snapshot.first_change(files).is_none()) {
            None => return Found::Unexamined,
            Some(Verdict { prefix: Err(refusal), .. }) => return Found::Refused(refusal.why, refusal.line),
            Some(Verdict { snapshot, prefix: Ok(prefix) }) => match self.fit(candidate, snapshot, prefix) {
                Ok(usable) => usable,
                Err(why) => return Found::Refused(why, None),
            },
        };
        let (mut missing, mut refusal) = (None, String::new());
        for is_early in [true, false].into_iter().filter(|&is_early| !is_early || usable.early.is_some()) {
            match store.read::<Result<Precompiled, String>>(&precompiled_key(&usable.prefix, is_early)) {
                Some(Ok(precompiled)) if store.has_content(&content_key(&precompiled)) => {
                    return Found::Ready(self.reused(candidate, usable, precompiled, is_early));
                }
                Some(Err(why)) => refusal = why,
                _ => missing = missing.or(Some(is_early)),
            }
        }
        // Only a complaint can be due to early instantiation alone.
        match missing.filter(|_| refusal.is_empty() || refusal.starts_with("clang says")) {
            Some(is_early) => Found::Missing(usable.into(), is_early),
            None => Found::Disproved(refusal),
        }
    }

    /// The checks that depend on the unit's own files.
    fn fit(&self, candidate: &Candidate, snapshot: Snapshot, prefix: Prefix) -> Result<Usable, String> {
        let (clang, names) = (&self.unit.clang, &prefix.names);
        let in_prefix: HashSet<Stamp> =
            snapshot.sources().filter_map(|file| clang.run.build.files.stamp(file.path())).collect();
        let is_met = |entered: &&opening::Entered| {
            in_prefix.contains(&entered.stamp)
                || entered.guard.as_ref().is_some_and(|guard| names.has(Role::Mentioned, guard))
        };
        if let Some(entered) = candidate.entered.iter().find(is_met) {
            return Err(format!("they depend on {} being included", entered.path.display()));
        }
        let (mut reach, source) = (Reach::default(), &clang.reuse.source);
        let name = source.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
        self.tree.include(&mut reach, &HeaderName { name, is_quoted: true }, folder_of(source));
        let own: Vec<&(PathBuf, Stamp)> =
            reach.own.iter().filter(|(_, stamp)| !in_prefix.contains(stamp)).collect();
        let sources: Vec<Source> =
            own.iter().map(|(path, _)| Source::new(&self.tree.read(path).unwrap_or_default())).collect();
        let options: Vec<&[u8]> =
            self.setting.macros.values().flatten().map(|text| text.as_encoded_bytes()).collect();
        let remainder = Remainder::of(&sources, &options, names);
        if let Some(name) = remainder.suspect {
            return Err(format!("it names {name}, which may not compile for this side"));
        }
        if remainder.pops_diagnostics && prefix.has_pushed_diagnostics {
            return Err("it pops a diagnostic pragma that they pushed".into());
        }
        let includes = own.iter().flat_map(|(path, _)| self.tree.system_includes(path));
        let is_early = !remainder.may_extend_templates
            && includes.into_iter().all(|name| names.has(Role::Included, &name) || !self.may_exist(&name))
            && self.unit.cache.local.get(&self.late_key(&prefix)).is_none();
        let early =
            is_early.then(|| in_prefix.into_iter().chain(own.iter().map(|(_, stamp)| *stamp)).collect());
        Ok(Usable { snapshot, prefix, early })
    }

    /// Whether a system folder has this header. One that is missing is in a branch that is not taken.
    fn may_exist(&self, name: &[u8]) -> bool {
        let of_clang = self.unit.clang.run.build.toolchain.facts.include_folders.iter().map(PathBuf::from);
        of_clang
            .chain(self.setting.system_folders.iter().cloned())
            .any(|folder| folder.join(crate::text::path_of(name)).exists())
    }

    pub fn reused(
        &self,
        candidate: &Candidate,
        usable: Usable,
        precompiled: Precompiled,
        is_early: bool,
    ) -> Box<Reused> {
        let clang = &self.unit.clang;
        let file = self.unit.cache.local.path(&content_key(&precompiled));
        let target = match clang.task.job.side {
            Side::Host => Target::Host,
            _ if clang.compile.command().args.contains(&"-fgpu-rdc".into()) => Target::RelocatableDevice,
            _ => Target::Device,
        };
        Box::new(Reused {
            candidate: candidate.clone(),
            flags: self.flags_to_use(&usable.prefix, &precompiled, &file),
            early: usable.early.filter(|_| is_early).map(|files| (files, self.late_key(&usable.prefix))),
            prefix: usable.prefix,
            snapshot: usable.snapshot,
            file,
            list: precompiled.list,
            left_pushed: precompiled.left_pushed,
            source: clang.reuse.source.clone(),
            current_folder: clang.reuse.location.current_folder.clone(),
            target,
        })
    }
}
