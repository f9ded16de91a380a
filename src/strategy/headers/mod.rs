//! Header reuse: the directives that sources open with, their *preamble*, are precompiled once for all.
//!
//! Clang's precompiled headers (PCHs) forget some state. These invariants keep that out of the code:
//! - Our reading of a source only proposes a preamble. Clang's preprocessor confirms that it does what the
//!   source's own lines do (`confirm`), and shows that it leaves nothing open (`examine`).
//! - Templates are instantiated at the end of the source, as in a plain compile.
//! - A PCH is kept only if its preamble alone gives the same object with and without it (`precompile`).
//! - Each use is checked in its IR (`ir_checks`) and its messages (`pch`). A compile that fails a check, or
//!   fails by itself, must be run again plainly.
//!
//! A caller makes a [`PchSelector`], has it select a [`Pch`], and compiles with that one's flags.

mod confirm;
mod examine;
mod ir_checks;
mod pch;
mod preamble;
mod preamble_file;
mod precompile;
mod reason;
mod select;
mod tree;
mod usage;

use std::path::PathBuf;

use serde::Serialize;

pub use pch::Pch;
pub use reason::Reason;
pub use select::Selection;

use super::clang::Clang;
use crate::cache::{ActionKey, Cache, Kind};
use crate::formats::text::directives::HeaderName;
use crate::job::HeaderSetting;
use crate::sys::disk::entry::{self, Digest, digest_of};
use preamble::{Preamble, Start};
use tree::{Tree, folder_of};
use usage::{Usage, UsageStats};

/// This is the first clang that keeps each spelling of a folder's path apart.
const FIRST_TO_KEEP_SPELLINGS: u32 = 19;

/// A selector chooses among the preambles of one compile.
pub struct PchSelector<'a> {
    clang: Clang<'a>,
    cache: &'a Cache,
    setting: &'a HeaderSetting,
    /// The digest of clang, the side and the options that all users of one PCH share.
    family: Digest,
    /// The shortest comes first.
    preambles: Vec<Preamble>,
}

fn short_digest(value: &impl Serialize) -> u64 {
    digest_of(value).first_chunk().copied().map_or(0, u64::from_le_bytes)
}

impl<'a> PchSelector<'a> {
    /// Finds and counts the source's preambles. Call it before the compile waits for a slot, so that jobs
    /// that start together know of each other. `compiler` identifies clang and its environment.
    pub fn new(clang: &Clang<'a>, cache: &'a Cache, compiler: &impl Serialize) -> Result<Self, Reason> {
        let (cache_policy, build) = (clang.cache_policy, clang.run.build);
        let setting = cache_policy.headers.as_ref().map_err(|why| Reason::Off(why.to_string()))?;
        if setting.warns_of_unused_macros {
            return Err(Reason::WarnsOfUnusedMacros);
        }
        let of_clang = build.toolchain.facts.include_folders.iter().map(PathBuf::from);
        let system: Vec<PathBuf> = of_clang
            .chain(setting.system_folders.clone())
            .chain(build.env.folders("CPLUS_INCLUDE_PATH"))
            .collect();
        let folders = [setting.folders.clone(), build.env.folders("CPATH")].concat();
        let tree = Tree::new(&build.files, setting.quote_folders.clone(), folders, &system);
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
        let preambles = preamble::find_all(&cache_policy.source, &start, &tree);
        if preambles.is_empty() {
            return Err(Reason::NoPreamble);
        }
        let family = digest_of(&(compiler, &setting.shared_flags));
        let selector = Self { clang: clang.clone(), cache, setting, family, preambles };
        let source =
            short_digest(&cache_policy.location.current_folder.join(&cache_policy.source).as_os_str());
        selector.update_stats(|stats| {
            for preamble in &selector.preambles {
                stats.add(source, &selector.usage(preamble));
            }
        });
        Ok(selector)
    }

    fn usage(&self, preamble: &Preamble) -> Usage {
        let cache_policy = self.clang.cache_policy;
        let folder = preamble.needs_folder.then(|| {
            (cache_policy.location.current_folder.as_os_str(), folder_of(&cache_policy.source).as_os_str())
        });
        Usage {
            id: short_digest(&(&preamble.text, folder)),
            fingerprint: short_digest(&preamble.fingerprint),
            size: preamble.size,
            is_minor: self.preambles.iter().any(|other| other.size > 2 * preamble.size),
        }
    }

    fn update_stats(&self, change: impl FnOnce(&mut UsageStats)) -> UsageStats {
        let key = ActionKey::new(Kind::Sightings, &self.family);
        let (name, mut stats) = (key.name().1, UsageStats::default());
        let _ = self.cache.local.mark(&key).and_then(|(path, _)| {
            entry::update(&path, |old| {
                stats = entry::decode(name.as_ref(), old).unwrap_or_default();
                change(&mut stats);
                entry::encode(name.as_ref(), &stats)
            })
        });
        stats
    }
}
