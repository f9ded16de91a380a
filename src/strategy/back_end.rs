//! Skips a known back end. An edit to a common header, or to the other side's code, leaves most IR as
//! it was, and so its object.
//!
//! The real compile is watched, and ended if its IR is known. Compiling the IR in a job of its own
//! would change the code under some options, and lose the places of warnings.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::account::Served;
use super::clang::{FIRST_TO_DUMP_USE_LISTS, FrontEnd};
use super::compile::{Compiled, Unit};
use super::headers::Pch;
use super::key::stable_words;
use super::verify::Shortcut;
use crate::cache::{ActionKey, ActionResult, Kind, Listed, outputs};
use crate::deps::Snapshot;
use crate::diagnostics::{BACK_END_GROUPS, BackEndMessages};
use crate::exec::Finished;
use crate::formats::llvm::ir::IrSummary;
use crate::formats::text::preprocessed;
use crate::job::Side;
use crate::sys::disk::Input;
use crate::sys::disk::entry::{Digest, digest_of};
use crate::text::path_of;
use crate::toolchain::Cc1;

/// The run of the preprocessor that ends a skip takes about this long.
const PREPROCESS_TIME: Duration = Duration::from_millis(300);

/// All but the IR's text that an earlier back end's result depends on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Conditions {
    /// Set if the output holds the places of `asm` statements.
    srcloc_hash: Option<Digest>,
    /// Set if the output may hold the current folder.
    folder: Option<BString>,
    /// Whether the IR came of a precompiled header.
    reused_headers: bool,
    /// Of the files that are no sources, and of what decides which warnings show, and where.
    context: Digest,
    messages: BackEndMessages,
}

type Entry = (Conditions, ActionResult);

impl Listed for Entry {
    /// They differ in their pragmas, or in their messages.
    const MOST: usize = 4;

    fn contents(&self) -> Vec<Digest> {
        self.1.contents()
    }
}

/// A back end that has just run, and is worth keeping.
pub struct Learnt {
    key: ActionKey,
    conditions: Conditions,
}

/// A back end that need not run, if its context is as it was.
pub struct Known {
    /// With all that the compile would say.
    entries: Vec<(Conditions, ActionResult, Vec<u8>)>,
}

/// Hashes the files that `messages` name: their content, what the preprocessor made of them, and where they
/// were included from. None if one is no source of the unit, as after `#line`.
fn hash_named_files(messages: &BackEndMessages, snapshot: &Snapshot, unit: &[u8]) -> Option<Digest> {
    let (named, mut hasher) = (messages.files(), blake3::Hasher::new());
    let without_dot = |name: &'_ [u8]| Path::new(".").join(path_of(name));
    let wanted: BTreeSet<_> = named.iter().map(|name| without_dot(name)).collect();
    let found = snapshot.sources().filter(|file| wanted.contains(&Path::new(".").join(file.path())));
    let digests: std::collections::BTreeMap<_, _> =
        found.map(|file| (Path::new(".").join(file.path()), file.digest)).collect();
    digests.values().for_each(|digest| _ = hasher.update(digest));
    let (mut is_inside, mut entered) = (false, BTreeSet::new());
    for line in unit.lines_with_terminator().filter(|_| !named.is_empty()) {
        let was_inside = is_inside;
        if let Some(file) = preprocessed::marked_file(line) {
            is_inside = named.contains(file.as_bstr());
            entered.extend(is_inside.then_some(file));
        }
        if was_inside || is_inside {
            hasher.update(line);
        }
    }
    (digests.len() == wanted.len() && entered.len() == named.len()).then(|| hasher.finalize().into())
}

/// `unit` is the preprocessed source, which is needed only if there are messages or the snapshot steers a back end.
fn context(snapshot: &Snapshot, messages: &BackEndMessages, unit: &[u8]) -> Option<Digest> {
    let others =
        snapshot.files.iter().filter(|file| !file.is_source && !file.stamp.is_folder).map(|file| file.digest);
    let mut digests: Vec<Digest> = others.chain(snapshot.system_headers.iter().copied()).collect();
    digests.sort_unstable();
    digests.dedup();
    // All text from a pragma that names a back end's warning, up to the pop that ends its force.
    let (mut steered, mut depth, mut since) = (blake3::Hasher::new(), 0usize, None);
    for line in preprocessed::lines(unit) {
        match line
            .pragma()
            .and_then(|pragma| pragma.split_once_str(" diagnostic "))
            .map(|(_, rest)| rest.trim())
        {
            Some(b"push") => depth += 1,
            Some(b"pop") => depth = depth.saturating_sub(1),
            Some(rest)
                if rest.contains_str("\"-R")
                    || BACK_END_GROUPS.iter().any(|group| rest.contains_str(group)) =>
            {
                since = since.or(Some(depth))
            }
            _ => {}
        }
        if since.is_some() {
            steered.update(line.text).update(b"\n");
        }
        since = since.filter(|&since| depth >= since);
    }
    Some(digest_of(&(digests, steered.finalize().as_bytes(), hash_named_files(messages, snapshot, unit)?)))
}

impl Unit<'_> {
    /// None where the back end depends on more than can be seen.
    fn back_end_key(&self, ir: &IrSummary) -> Option<ActionKey> {
        let (clang, location) = (&self.clang, &self.clang.cache_policy.location);
        if ir.includes_files || !self.trusts(Shortcut::KnownBackEnd) {
            return None;
        }
        let action = stable_words(&clang.task, &clang.compile.action)?;
        let words: Vec<_> = clang
            .cache_policy
            .flags_without_macros
            .iter()
            .chain(&action)
            .map(|word| location.portable(word))
            .collect();
        Some(ActionKey::new(Kind::BackEnd, &(&self.inputs.compiler, words, ir.text_hash)))
    }

    fn current_folder(&self) -> BString {
        self.clang.cache_policy.location.current_folder.as_os_str().as_encoded_bytes().into()
    }

    pub fn known_back_end(&self, front_end: &FrontEnd, headers: Option<&Pch>) -> Option<Known> {
        let ir = &front_end.summary;
        let key = self.back_end_key(ir)?;
        let said = headers
            .map_or(Some(front_end.said.clone()), |headers| headers.restore_messages(&front_end.said))?;
        let is_hip = self
            .clang
            .compile
            .flags
            .first()
            .is_some_and(|flag| flag == "--cuda-host-only" || flag == "--cuda-device-only");
        let side = match &self.clang.task.job.side {
            Side::Device(gpu) => Some(&*gpu.processor),
            Side::Host => is_hip.then_some("host"),
        };
        let serves = |(conditions, result): Entry| {
            if conditions.reused_headers && self.against_header_reuse().is_some()
                || conditions.srcloc_hash.is_some_and(|hash| hash != ir.srcloc_hash)
                || conditions.folder.as_ref().is_some_and(|folder| *folder != self.current_folder())
            {
                return None;
            }
            let said = conditions.messages.after(&said, side)?;
            Some((conditions, result, said))
        };
        let among = |entries: Vec<Entry>| {
            Some(Known { entries: entries.into_iter().filter_map(serves).collect() })
                .filter(|known| !known.entries.is_empty())
        };
        among(self.cache.local_list(&key)).or_else(|| among(self.cache.shared_list(&key)))
    }

    /// None if the compile has to run after all.
    pub async fn skip_back_end(
        &self,
        known: &Known,
        front_end: &FrontEnd,
        headers: Option<&Pch>,
    ) -> Result<Option<Compiled>> {
        let (clang, run) = (&self.clang, &self.clang.run);
        // What is left is short, so longer jobs go first and this one fills a gap at the end.
        run.node.acquire_slot(PREPROCESS_TIME).await;
        let Some(unit) = clang.preprocess(clang.lists_system_headers(), Vec::new()).await? else {
            return Ok(None);
        };
        let snapshot = clang.snapshot(&unit.reads, None);
        let Some(read) = clang
            .files_read(&snapshot, &unit.reads, None)
            .filter(|_| headers.is_none_or(|headers| headers.check_reads(&unit.reads).is_ok()))
        else {
            return Ok(None);
        };
        let text = unit.open()?;
        let mut serving = known.entries.iter().filter(|(conditions, ..)| {
            context(&read, &conditions.messages, &text) == Some(conditions.context)
        });
        let Some((conditions, result, said)) =
            serving.find(|(_, result, _)| self.cache.restore_outputs(&result.outputs, &clang.task).is_some())
        else {
            return Ok(None);
        };
        self.adopt_instead(said, &unit.depfile)?;
        let spent = run.story().own.map_or(front_end.repeated, |own| own.time);
        run.serve(Served::StoppedEarly, result.time.saturating_sub(spent));
        run.note("its IR is as before, so the back end was skipped");
        let code = self.code(Some(front_end), headers.is_some() || conditions.reused_headers);
        Ok(Some(Compiled::new(snapshot, Some(&unit.reads.cc1), code, result.time)))
    }

    /// None if the back end that has just run is not worth keeping, or its messages cannot be.
    pub async fn learn_back_end(
        &self,
        read: &Snapshot,
        cc1: &Cc1,
        front_end: &FrontEnd,
        finished: &Finished,
        headers: Option<&Pch>,
    ) -> Result<Option<Learnt>> {
        let ir = &front_end.summary;
        let time = (finished.started + finished.time)
            .duration_since(front_end.ended.max(finished.started))
            .unwrap_or_default();
        // On a crowded machine, most of that was spent waiting for a core.
        let time = time.saturating_sub(front_end.repeated);
        let cpu_time = time.mul_f64(finished.exit.cpu_time.div_duration_f64(finished.time).min(1.0));
        let Some(key) =
            (cpu_time >= self.cache.settings.least_back_end_time).then(|| self.back_end_key(ir)).flatten()
        else {
            return Ok(None);
        };
        let early =
            headers.map_or(Some(front_end.said.clone()), |headers| headers.restore_messages(&front_end.said));
        let said = fs::read(self.clang.task.stderr())?;
        let Some(messages) = early.and_then(|early| BackEndMessages::of(&said, &early)) else {
            return Ok(None);
        };
        let holds = |text: &[u8]| {
            outputs(&self.clang.task)
                .any(|path| !Input::open(path).is_ok_and(|output| output.count(text) == 0))
        };
        // The clones of a function are numbered by the order of its uses, which this clang's IR did not show.
        let hides_use_lists = self.clang.shows_ir_for_free()
            && self.clang.run.build.toolchain.facts.major < FIRST_TO_DUMP_USE_LISTS;
        if hides_use_lists && holds(b".specialized.") {
            return Ok(None);
        }
        let holds_folder = holds(&self.current_folder());
        let has_messages = !messages.files().is_empty();
        let context = match read.steers_back_end || has_messages {
            false => context(read, &messages, b""),
            true if !self.clang.cache_policy.preprocessed_is_complete => None,
            true => match self.clang.preprocess(true, Vec::new()).await? {
                Some(unit) if read.is_untouched() => context(read, &messages, &unit.open()?),
                _ => None,
            },
        };
        let Some(context) = context else { return Ok(None) };
        let conditions = Conditions {
            srcloc_hash: (!self.is_output_elf()).then_some(ir.srcloc_hash),
            folder: (cc1.records_folder() || holds_folder).then(|| self.current_folder()),
            reused_headers: headers.is_some(),
            context,
            messages,
        };
        Ok(Some(Learnt { key, conditions }))
    }

    pub fn keep_back_end(&self, learnt: &Learnt, time: Duration) -> Option<()> {
        let result = self.cache.add_result(&self.clang.task, time).ok()??;
        self.cache.add_everywhere(
            &learnt.key,
            (learnt.conditions.clone(), ActionResult { messages: None, ..result }),
        );
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_under_a_back_ends_pragma_counts() {
        let unit = "before\n#pragma clang diagnostic push\n#pragma clang diagnostic ignored \"-Wpass-failed\"\n\
                    #pragma GCC diagnostic push\n#pragma GCC diagnostic pop\ninside\n#pragma clang diagnostic pop\nafter\n";
        let digest = |text: &str| context(&Snapshot::default(), &BackEndMessages::default(), text.as_bytes());
        for (old, new, counts) in
            [("before", "", false), ("after", "", false), ("inside", "", true), ("ignored", "error", true)]
        {
            assert_eq!(digest(unit) != digest(&unit.replace(old, new)), counts, "{old}");
        }
        assert_eq!(digest(&unit.replace("pass-failed", "unused")), digest(""));
    }
}
