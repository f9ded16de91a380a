//! The last run of one side of one source says why a compile missed, and what it will cost.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, Key, Record};
use crate::events::trace::CauseKind;
use crate::events::{Miss, explain_bypass, without_value};
use crate::exec::{CompileKey, Compiler, Estimate};
use crate::shortcuts::{CompileRequest, Output};

/// A compile still goes before steps and links, however quick it was.
const LEAST_TIME: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct LastRun {
    key: CompileKey,
    cost: Estimate,
    /// Why its result was not kept, if it was not.
    not_kept: Option<String>,
}

impl Record for LastRun {
    const NAME: &'static str = "last-run";
    const VERSION: u32 = 2;
}

fn key_of(request: &CompileRequest) -> Key<LastRun> {
    let (policy, side) = (request.clang.policy, &request.clang.task.job.side);
    Key::new(&(policy.location.current_folder.join(&policy.source).as_os_str(), side.to_string()))
}

/// Sets the compile's estimate, and returns why it missed. `miss` is the reason that its manifest gave, if any.
pub fn recall(cache: &Cache, request: &CompileRequest, miss: Option<Miss>) -> Miss {
    let Some(last) = cache.get(&key_of(request)) else {
        return miss.unwrap_or(Miss::new(CauseKind::FirstBuild, "", "it was not compiled before"));
    };
    request.clang.context.set_estimate(last.cost);
    if let Some(why) = last.not_kept.filter(|_| miss.is_none() && *request.key == last.key) {
        return Miss::new(CauseKind::NotCacheable, &why, format!("its last result was not kept: {why}"));
    }
    miss.unwrap_or_else(|| difference(&request.key, &last.key, &request.clang.policy.source))
}

pub fn keep(cache: &Cache, request: &CompileRequest, output: &Output, is_kept: bool) {
    // A shortcut may have spared it the peak that it will have next time.
    let earlier_memory = request.clang.context.estimate().memory / 2;
    let memory = output.process.map_or(0, |process| process.exit.peak_memory).max(earlier_memory);
    let cost =
        Estimate { time: output.process.map_or(output.time, |process| process.time).max(LEAST_TIME), memory };
    let why = || output.bypass.as_ref().map_or("the cache could not take it".into(), explain_bypass);
    let key = CompileKey::clone(&request.key);
    cache.put(key_of(request), LastRun { key, cost, not_kept: (!is_kept).then(why) });
}

/// Why the result of `earlier` does not serve.
fn difference(key: &CompileKey, earlier: &CompileKey, source: &Path) -> Miss {
    let (now, then) = (&key.compiler, &earlier.compiler);
    let only_in = |these: &CompileKey, those: &CompileKey| {
        let others: HashSet<&OsString> = those.words.iter().collect();
        let words = these.words.iter().filter(|word| !others.contains(word));
        // The unit id follows from the other options, so it is named last.
        words.min_by_key(|word| word.starts_with("-cuid=")).map(|word| without_value(word))
    };
    let variable = |these: &Compiler, those: &Compiler| {
        these.variables.iter().find(|one| !those.variables.contains(one)).cloned()
    };
    let option = |name: &str, text: String| Miss::new(CauseKind::OptionChanged, name, text);
    let is_id = |word: &String| word.starts_with("-cuid=");
    if now.clang != then.clang || now.cpu != then.cpu {
        let text = if now.cpu == then.cpu { "clang changed" } else { "the CPU changed" };
        return Miss::new(CauseKind::ToolchainChanged, "clang", text);
    }
    if let Some((name, _)) = variable(now, then).or_else(|| variable(then, now)) {
        return Miss::new(CauseKind::VariableChanged, &name, format!("the variable {name} changed"));
    }
    match (only_in(key, earlier), only_in(earlier, key)) {
        (Some(new), Some(old)) if new == old && !is_id(&new) => {
            option(&new, format!("{new} has another value"))
        }
        (Some(new), Some(old)) if !is_id(&new) && !is_id(&old) => {
            option(&new, format!("it has {new} in place of {old}"))
        }
        (Some(new), _) if !is_id(&new) => option(&new, format!("{new} was added")),
        (_, Some(old)) if !is_id(&old) => option(&old, format!("{old} was removed")),
        (Some(_), _) => {
            option("-cuid=", "its unit id changed, with -o or with another side's options".into())
        }
        _ if key.words != earlier.words => {
            let moved = key.words.iter().zip(&earlier.words).find(|(now, then)| now != then);
            let name = moved.map_or("an option".into(), |(word, _)| without_value(word));
            option(&name, format!("{name} has moved among its options"))
        }
        _ if now.wrapper != then.wrapper => {
            Miss::new(CauseKind::ToolchainChanged, "wrapper", "what clang's wrapper runs changed")
        }
        _ if key.source != earlier.source => Miss::of_file(CauseKind::SourceChanged, source, "changed"),
        _ => Miss::new(CauseKind::Evicted, "", "its last result is not in the cache"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::os_words;

    #[test]
    fn a_difference_is_named() {
        let with = |words: &[&str]| CompileKey { words: os_words(words), ..CompileKey::default() };
        let earlier = with(&["-O2", "-g", "-cuid=a"]);
        let variables = vec![("CPATH".into(), "x".into())];
        let cases = [
            (with(&["-O3", "-g", "-cuid=b"]), "it has -O3 in place of -O2"),
            (with(&["-O2", "-g", "-DX", "-cuid=b"]), "-DX was added"),
            (with(&["-O2", "-g", "-DKEY=secret", "-cuid=b"]), "-DKEY= was added"),
            (with(&["-O2", "-cuid=b"]), "-g was removed"),
            (with(&["-g", "-O2", "-cuid=a"]), "-g has moved among its options"),
            (CompileKey { source: [1; 32], ..earlier.clone() }, "k.hip changed"),
            (
                CompileKey { compiler: Compiler { variables, ..Compiler::default() }, ..earlier.clone() },
                "the variable CPATH changed",
            ),
        ];
        for (now, text) in cases {
            assert_eq!(difference(&now, &earlier, "./k.hip".as_ref()).text, text);
        }
    }

    #[test]
    fn a_record_keeps_its_bytes() {
        let variables = vec![("CPATH".into(), "x".into())];
        let compiler =
            Compiler { clang: [1; 32], variables, cpu: vec!["model".into()], wrapper: Some([2; 32]) };
        let key = CompileKey { compiler, words: os_words(&["-O2"]), source: [3; 32] };
        crate::cache::assert_pinned(&LastRun {
            key,
            cost: Estimate { time: LEAST_TIME, memory: 7 },
            not_kept: Some("why".into()),
        });
    }
}
