//! Finds a result by its preprocessed text, where the files that it read cannot prove a hit: it expands the
//! date, embeds a file, or looks for headers in a way that hipdrv does not follow.
//!
//! The text alone would not do, since it shows no columns, comments or macros in pragmas. So every file that
//! the preprocessor read must be the same too.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{manifest, other_checkout};
use crate::cache::{Cache, Key, Mark, Record};
use crate::deps::{DepFingerprint, Origin};
use crate::events::trace::CauseKind;
use crate::events::{Event, Miss};
use crate::exec::{ActionResult, CompileInvocation, outputs};
use crate::formats::text::preprocessed;
use crate::job::{Bypass, args};
use crate::shortcuts::{Chain, CompileRequest, MadeBy, Output};
use crate::sys::disk::Stamp;
use crate::sys::disk::entry::{Digest, digest_of};

#[derive(Serialize, Deserialize)]
struct TextEntry {
    unit: Digest,
    /// These only name the cause of a miss.
    files: DepFingerprint,
    result: ActionResult,
    depfile: Digest,
    origin: Origin,
    made_by: MadeBy,
}

impl Record for TextEntry {
    const NAME: &'static str = "by-text";
    const VERSION: u32 = 1;
    const IS_SHARED: bool = true;
    const MAX_ENTRIES: usize = 4;

    fn contents(&self) -> Vec<Digest> {
        [self.result.contents(), vec![self.depfile]].concat()
    }

    fn replaces(&self, earlier: &Self) -> bool {
        (self.unit, &self.origin) == (earlier.unit, &earlier.origin)
    }
}

/// What the preprocessor shows of a compile at one moment.
struct Unit {
    digest: Digest,
    files: DepFingerprint,
    expanded_time: Option<bool>,
}

pub enum Lookup {
    Hit(Box<Output>),
    /// `unit` is the digest of what the preprocessor showed before the compile.
    Missed {
        unit: Digest,
        miss: Option<Miss>,
    },
    NotTried,
}

impl Unit {
    /// Returns `None` if even the text does not show all that the compile depends on.
    async fn of(clang: &CompileInvocation<'_>) -> Result<Option<Self>> {
        let Some(unit) = clang.preprocess(true, args!["-dD"]).await? else { return Ok(None) };
        let text = unit.open()?;
        let files = DepFingerprint::of_files(&unit.dependencies, None, &clang.context.session.files).ok();
        Ok(files.filter(|_| !preprocessed::assembly_reads_files(&text)).map(|files| {
            let contents: Vec<_> =
                files.files.iter().map(|file| (file.path().as_os_str(), file.digest)).collect();
            let digest = digest_of(&(blake3::hash(&text).as_bytes(), &unit.messages, contents));
            Self { digest, files, expanded_time: unit.dependencies.expanded_time }
        }))
    }
}

/// Marks a source that has expanded a time macro.
fn time_mark(clang: &CompileInvocation) -> Key<Mark> {
    let source = clang.policy.location.current_folder.join(&clang.policy.source);
    Key::new(&("expands the time", source.as_os_str()))
}

/// A result that holds the date is kept only if the text was the same before and after its compile. This guess
/// decides no more than whether to look before.
fn may_expand_time(cache: &Cache, clang: &CompileInvocation) -> bool {
    let (files, source) = (&clang.context.session.files, &clang.policy.source);
    let text = Stamp::of(source).and_then(|stamp| files.scan(source, stamp));
    text.is_some_and(|text| text.lookups.names_time_macro) || cache.get(&time_mark(clang)).is_some()
}

pub async fn look_up(cache: &Cache, request: &CompileRequest<'_>, chain: Chain<'_>) -> Result<Lookup> {
    let (clang, session) = (&request.clang, request.clang.context.session);
    let mut entries = cache.candidates(&Key::<TextEntry>::new(&*request.key)).peekable();
    if !clang.policy.preprocessed_is_complete || entries.peek().is_none() && !may_expand_time(cache, clang) {
        return Ok(Lookup::NotTried);
    }
    clang.context.acquire_slot().await;
    let Some(unit) = Unit::of(clang).await? else { return Ok(Lookup::NotTried) };
    let mut first_miss = None;
    for (entry, tier) in entries {
        if chain.first_barred(&entry.made_by, session).is_none() {
            match restore(cache, request, &entry, &unit) {
                Ok(()) => return Ok(Lookup::Hit(super::hit(tier, &entry.result, entry.made_by).into())),
                Err(miss) => _ = first_miss.get_or_insert(miss),
            }
        }
    }
    Ok(Lookup::Missed { unit: unit.digest, miss: first_miss })
}

fn restore(cache: &Cache, request: &CompileRequest, entry: &TextEntry, unit: &Unit) -> Result<(), Miss> {
    let clang = &request.clang;
    other_checkout::check_origin(request, &entry.origin, &entry.files)?;
    if entry.unit != unit.digest {
        manifest::check(&entry.files, &clang.context.session.files)?;
        let source = &clang.policy.source;
        return Err(Miss::of_file(CauseKind::TextChanged, source, "is preprocessed to another text"));
    }
    cache.restore_file(entry.depfile, &clang.depfile(), 0o600).ok_or_else(manifest::evicted)?;
    entry.result.restore(cache, &clang.task).ok_or_else(manifest::evicted)
}

/// Keeps an output that no manifest could take. `before` is what [`look_up`] saw, if it looked.
pub async fn keep(
    cache: &Cache,
    request: &CompileRequest<'_>,
    output: &Output,
    before: Option<Digest>,
) -> Result<bool> {
    let (clang, session) = (&request.clang, request.clang.context.session);
    let Some(dependencies) = &output.dependencies else { return Ok(false) };
    let may_hold_time = match output.bypass {
        _ if !clang.policy.preprocessed_is_complete => return Ok(false),
        Some(Bypass::TimeMacro) => true,
        Some(Bypass::ComputedLookup | Bypass::EmbeddedFile) => dependencies.expanded_time != Some(false),
        _ => return Ok(false),
    };
    if may_hold_time && before.is_none() {
        cache.put(time_mark(clang), Mark);
        return Ok(false);
    }
    let Some(unit) = Unit::of(clang).await? else { return Ok(false) };
    // The two runs may spell a path differently.
    let read: HashSet<Option<Stamp>> = unit.files.sources().map(|file| Some(file.stamp)).collect();
    let is_as_compiled = dependencies.sources.iter().all(|source| read.contains(&Stamp::of(source)))
        && unit.expanded_time == dependencies.expanded_time
        && (!may_hold_time || before == Some(unit.digest));
    let files: Vec<&Path> = outputs(&clang.task).collect();
    let origin =
        Origin::new(&clang.policy.location, &dependencies.cc1, session.toolchain.facts.major, &files);
    let stored =
        || ActionResult::store(cache, &clang.task, output.time).zip(cache.add_file(&clang.depfile()));
    let Some((result, depfile)) = is_as_compiled.then(stored).flatten() else { return Ok(false) };
    let made_by = output.made_by.clone();
    let entry = TextEntry { unit: unit.digest, files: unit.files, result, depfile, origin, made_by };
    cache.put(Key::new(&*request.key), entry);
    clang.context.log(Event::KeptByText);
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&TextEntry {
            unit: [1; 32],
            files: DepFingerprint::sample(),
            result: ActionResult::sample(),
            depfile: [2; 32],
            origin: Origin::default(),
            made_by: ["twins".to_owned()].into(),
        });
    }
}
