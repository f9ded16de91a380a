//! Header reuse: the headers that units open with, their *prefix*, are precompiled once for all of them.
//!
//! Clang's precompiled headers forget some state, so no header is trusted for where it lies. Each prefix is
//! proved once, and each use is checked.

mod choose;
mod find;
mod names;
mod opening;
mod precompile;
mod prefix;
mod remainder;
mod reused;
mod sightings;
mod tree;

use std::path::PathBuf;

use serde::Serialize;

pub use reused::Reused;

use super::compile::Unit;
use super::verify::Shortcut;
use crate::cache::{ActionKey, Kind};
use crate::formats::text::directives::HeaderName;
use crate::job::HeaderSetting;
use crate::sys::disk::entry::{self, Digest, digest_of};
use opening::{Candidate, Start};
use precompile::Precompiled;
use prefix::Prefix;
use sightings::{Sighting, Sightings};
use tree::{Tree, folder_of};

/// The first that keeps each spelling of a folder's path apart.
const FIRST_TO_KEEP_SPELLINGS: u32 = 19;

/// One compile's choice among its candidates.
pub struct Choosing<'u, 'a> {
    unit: &'u Unit<'a>,
    setting: &'a HeaderSetting,
    /// Of clang, the side and the options that all users of one precompiled header share.
    family: Digest,
    tree: Tree<'a>,
    candidates: Vec<Candidate>,
}

fn short_digest(value: &impl Serialize) -> u64 {
    digest_of(value).first_chunk().copied().map_or(0, u64::from_le_bytes)
}

impl<'a> Unit<'a> {
    pub fn against_header_reuse(&self) -> Option<&str> {
        let distrusted = || (!self.trusts(Shortcut::HeaderReuse)).then_some("it once made a difference");
        self.cache.settings.no_header_reuse.or_else(distrusted)
    }

    /// Notes the unit's opening. Call it before the compile's turn, so that jobs that start together know of
    /// each other. The error says why it can reuse no headers.
    pub fn sight_headers(&self) -> Result<Choosing<'_, 'a>, String> {
        self.against_header_reuse().map_or(Ok(()), Err)?;
        let (reuse, build) = (self.clang.reuse, self.clang.run.build);
        let setting = reuse.headers.as_ref().map_err(String::clone)?;
        if setting.warns_of_unused_macros {
            return Err("unused macros are warned of".into());
        }
        let of_clang = build.toolchain.facts.include_folders.iter().map(PathBuf::from);
        let system: Vec<PathBuf> = of_clang
            .chain(setting.system_folders.clone())
            .chain(build.env.folders("CPLUS_INCLUDE_PATH"))
            .collect();
        let tree = Tree::new(
            &build.files,
            setting.quote_folders.clone(),
            [setting.folders.clone(), build.env.folders("CPATH")].concat(),
            &system,
        );
        let forced: Vec<HeaderName> = setting
            .forced
            .iter()
            .map(|name| HeaderName { name: name.as_encoded_bytes().into(), is_quoted: true })
            .collect();
        let start = Start {
            forced: &forced,
            has_wrapper: setting.has_wrapper,
            keeps_spellings: build.toolchain.facts.major >= FIRST_TO_KEEP_SPELLINGS,
        };
        let candidates = opening::candidates(&reuse.source, &start, &tree);
        if candidates.is_empty() {
            return Err("the source does not open with an #include".into());
        }
        let choosing = Choosing {
            unit: self,
            setting,
            family: digest_of(&(&self.inputs.compiler, &setting.shared_flags)),
            tree,
            candidates,
        };
        let source = short_digest(&reuse.location.current_folder.join(&reuse.source).as_os_str());
        choosing.update(|all| {
            choosing.candidates.iter().for_each(|candidate| all.add(source, &choosing.sighting(candidate)))
        });
        Ok(choosing)
    }
}

impl Choosing<'_, '_> {
    fn sighting(&self, candidate: &Candidate) -> Sighting {
        let reuse = self.unit.clang.reuse;
        let folder = candidate
            .needs_folder
            .then(|| (reuse.location.current_folder.as_os_str(), folder_of(&reuse.source).as_os_str()));
        Sighting {
            id: short_digest(&(&candidate.list, folder)),
            fingerprint: short_digest(&candidate.fingerprint),
            size: candidate.size,
            is_minor: self.candidates.iter().any(|other| other.size > 2 * candidate.size),
        }
    }

    fn update(&self, change: impl FnOnce(&mut Sightings)) -> Sightings {
        let key = ActionKey::new(Kind::Sightings, &self.family);
        let (name, mut all) = (key.name().1, Sightings::default());
        let _ = self.unit.cache.local.mark(&key).and_then(|(path, _)| {
            entry::update(&path, |old| {
                all = entry::decode(name.as_ref(), old).unwrap_or_default();
                change(&mut all);
                entry::encode(name.as_ref(), &all)
            })
        });
        all
    }

    fn prefix_key(&self, candidate: &Candidate) -> ActionKey {
        let (clang, Sighting { id, fingerprint, .. }) = (&self.unit.clang, self.sighting(candidate));
        let line = (
            &clang.compile.flags,
            clang.lists_system_headers(),
            clang.reuse.location.current_folder.as_os_str(),
        );
        ActionKey::new(Kind::Prefix, &(self.family, line, &candidate.list, id, fingerprint))
    }

    /// Marks a source that was found to need its templates instantiated late.
    fn late_key(&self, prefix: &Prefix) -> ActionKey {
        ActionKey::new(Kind::Mark, &(prefix.content, self.unit.clang.reuse.source.as_os_str()))
    }
}

fn precompiled_key(prefix: &Prefix, is_early: bool) -> ActionKey {
    ActionKey::new(Kind::Precompiled, &(prefix.content, is_early))
}

fn content_key(precompiled: &Precompiled) -> ActionKey {
    ActionKey { kind: Kind::PrecompiledContent, digest: precompiled.content }
}
