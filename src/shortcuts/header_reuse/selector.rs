//! Finds the preambles that one compile could use, and counts how often each is met.

use std::path::PathBuf;

use serde::Serialize;

use super::Reason;
use super::preamble::{self, Preamble};
use super::tree::{Reach, SYSTEM_HEADER_SIZE, Tree, folder_of};
use super::usage::{Usage, UsageStats};
use crate::cache::{Cache, Key};
use crate::exec::CompileInvocation;
use crate::formats::text::directives::HeaderName;
use crate::job::HeaderSetting;
use crate::sys::disk::entry::{Digest, digest_of};

/// This is the first clang that keeps each spelling of a folder's path apart.
const FIRST_TO_KEEP_SPELLINGS: u32 = 19;

/// A selector chooses among the preambles of one compile.
pub struct PchSelector<'a> {
    pub(super) clang: CompileInvocation<'a>,
    pub(super) cache: &'a Cache,
    pub(super) setting: &'a HeaderSetting,
    /// The digest of clang, the side and the options that all users of one PCH share.
    pub(super) family: Digest,
    /// The shortest comes first.
    pub(super) preambles: Vec<Preamble>,
    /// Why the longest goes no further.
    pub(super) ending: Reason,
}

fn short_digest(value: &impl Serialize) -> u64 {
    digest_of(value).first_chunk().copied().map_or(0, u64::from_le_bytes)
}

impl<'a> PchSelector<'a> {
    /// Finds and counts the source's preambles. Call it before the compile waits for a slot, so that jobs
    /// that start together know of each other. `compiler` identifies clang and its environment.
    pub fn new(
        clang: &CompileInvocation<'a>,
        cache: &'a Cache,
        compiler: &impl Serialize,
    ) -> Result<Self, Reason> {
        let (policy, session) = (clang.policy, clang.context.session);
        let setting = policy.headers.as_ref().map_err(|why| Reason::Off(why.to_string()))?;
        if setting.warns_of_unused_macros {
            return Err(Reason::WarnsOfUnusedMacros);
        }
        let of_clang = session.toolchain.facts.include_folders.iter().map(PathBuf::from).collect();
        let system =
            [of_clang, setting.system_folders.clone(), session.env.folders("CPLUS_INCLUDE_PATH")].concat();
        let folders = [setting.folders.clone(), session.env.folders("CPATH")].concat();
        let tree = Tree::new(&session.files, setting.quote_folders.clone(), folders, &system);
        let mut reach = Reach::default();
        reach.size = if setting.has_wrapper { 4 * SYSTEM_HEADER_SIZE } else { 0 };
        for name in &setting.forced {
            let header = HeaderName { name: name.as_encoded_bytes().into(), is_quoted: true };
            tree.include(&mut reach, &header, ".".as_ref());
        }
        let keeps_spellings = session.toolchain.facts.major >= FIRST_TO_KEEP_SPELLINGS;
        let (preambles, ending) = preamble::find_all(&policy.source, reach, keeps_spellings, &tree);
        if preambles.is_empty() {
            return Err(Reason::NoPreamble);
        }
        let family = digest_of(&(compiler, &setting.shared_flags));
        let selector = Self { clang: clang.clone(), cache, setting, family, preambles, ending };
        let source = short_digest(&policy.location.current_folder.join(&policy.source).as_os_str());
        selector.update_stats(|stats| {
            for preamble in &selector.preambles {
                stats.add(source, &selector.usage(preamble));
            }
        });
        Ok(selector)
    }

    pub(super) fn usage(&self, preamble: &Preamble) -> Usage {
        let policy = self.clang.policy;
        let folder = preamble
            .needs_folder
            .then(|| (policy.location.current_folder.as_os_str(), folder_of(&policy.source).as_os_str()));
        Usage {
            id: short_digest(&(&preamble.text, folder)),
            headers_hash: short_digest(&preamble.headers_hash),
            size: preamble.size,
            is_minor: self.preambles.iter().any(|other| other.size > 2 * preamble.size),
        }
    }

    pub(super) fn update_stats(&self, change: impl FnOnce(&mut UsageStats)) -> UsageStats {
        let mut stats = UsageStats::default();
        let _ = self.cache.local.update(&Key::new(&self.family), |earlier| {
            stats = earlier.unwrap_or_default();
            change(&mut stats);
            stats.clone()
        });
        stats
    }
}
