//! Hashes what a back end's result and messages depend on beside its IR.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use blake3::Hasher;
use bstr::ByteSlice;

use crate::deps::DepFingerprint;
use crate::diagnostics::{BACK_END_GROUPS, BackEndMessages};
use crate::formats::text::preprocessed;
use crate::sys::disk::entry::{Digest, digest_of};
use crate::text::path_of;

/// `unit` is the preprocessed source. It is needed only if there are messages, or the fingerprint steers a back end.
pub fn hash(fingerprint: &DepFingerprint, messages: &BackEndMessages, unit: &[u8]) -> Option<Digest> {
    let others = fingerprint.files.iter().filter(|file| !file.is_source && !file.stamp.is_folder);
    let digests: BTreeSet<&Digest> =
        others.map(|file| &file.digest).chain(&fingerprint.system_headers).collect();
    Some(digest_of(&(digests, hash_steered_text(unit), hash_named_files(messages, fingerprint, unit)?)))
}

/// Hashes all text from a pragma that names a back end's warning, up to the pop that ends its force.
fn hash_steered_text(unit: &[u8]) -> Digest {
    let (mut hasher, mut depth, mut since) = (Hasher::new(), 0usize, None);
    for line in preprocessed::lines(unit) {
        let setting = line.pragma().and_then(|pragma| pragma.split_once_str(" diagnostic "));
        match setting.map(|(_, rest)| rest.trim()) {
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
            hasher.update(line.text).update(b"\n");
        }
        since = since.filter(|&since| depth >= since);
    }
    hasher.finalize().into()
}

/// Hashes the files that `messages` name: their content, what the preprocessor made of them, and where they were
/// included from. Returns `None` if one is no source of the unit, as after `#line`.
fn hash_named_files(messages: &BackEndMessages, fingerprint: &DepFingerprint, unit: &[u8]) -> Option<Digest> {
    let (named, mut hasher) = (messages.files(), Hasher::new());
    if named.is_empty() {
        return Some(Digest::default());
    }
    // Clang drops a leading `./` from the files that it lists.
    let from_here = |path: &Path| Path::new(".").join(path);
    let sources: BTreeMap<PathBuf, &Digest> =
        fingerprint.sources().map(|file| (from_here(file.path()), &file.digest)).collect();
    for name in &named {
        hasher.update(*sources.get(&from_here(path_of(name)))?);
    }
    let (mut is_inside, mut entered) = (false, BTreeSet::new());
    for line in unit.lines_with_terminator() {
        let was_inside = is_inside;
        if let Some(file) = preprocessed::marked_file(line) {
            is_inside = named.contains(file.as_bstr());
            entered.extend(is_inside.then_some(file));
        }
        if was_inside || is_inside {
            hasher.update(line);
        }
    }
    (entered.len() == named.len()).then(|| hasher.finalize().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_under_a_back_ends_pragma_counts() {
        let unit = "before\n#pragma clang diagnostic push\n#pragma clang diagnostic ignored \"-Wpass-failed\"\n\
                    #pragma GCC diagnostic push\n#pragma GCC diagnostic pop\ninside\n#pragma clang diagnostic pop\nafter\n";
        let digest = |text: &str| hash_steered_text(text.as_bytes());
        for (old, new, counts) in
            [("before", "", false), ("after", "", false), ("inside", "", true), ("ignored", "error", true)]
        {
            assert_eq!(digest(unit) != digest(&unit.replace(old, new)), counts, "{old}");
        }
        assert_eq!(digest(&unit.replace("pass-failed", "unused")), digest(""));
    }

    #[test]
    fn a_file_that_a_message_names_counts_with_the_place_that_includes_it() {
        let messages = BackEndMessages::of(b"./w.h:1:1: warning: x [-Wpass-failed]\n", b"").unwrap();
        let unit = "# 1 \"k.hip\"\nother\n# 1 \"./w.h\" 1\nnamed\n# 3 \"k.hip\" 2\n";
        let digest = |text: &str| hash(&DepFingerprint::sample(), &messages, text.as_bytes());
        for (old, new, counts) in [("other", "x", false), ("named", "x", true), ("# 3", "# 4", true)] {
            assert_eq!(digest(unit).unwrap() != digest(&unit.replace(old, new)).unwrap(), counts, "{old}");
        }
        assert_eq!(hash(&DepFingerprint::default(), &messages, unit.as_bytes()), None);
    }
}
