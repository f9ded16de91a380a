//! Why jobs ran, grouped by cause, each with its cost and a line of advice.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::summary::{self, Figures};
use super::text::{count, short_path};
use crate::events::Served;
use crate::events::trace::{Cause, CauseKind, TraceRecord};
use crate::job::JobKind;

#[derive(Serialize)]
pub struct ExplainedCause<'a> {
    #[serde(flatten)]
    pub cause: &'a Cause,
    /// Planned jobs. Those that a shortcut added count only towards the times.
    pub jobs: usize,
    pub files: usize,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub text: String,
    pub advice: String,
}

pub fn misses(records: &[TraceRecord]) -> Vec<ExplainedCause<'_>> {
    explain(by_cause(records, |record| record.miss.as_slice()), records)
}

pub fn fallbacks(records: &[TraceRecord]) -> Vec<ExplainedCause<'_>> {
    explain(by_cause(records, |record| &record.fallbacks), records)
}

/// Charges each cause of a planned job with all that the job took, the jobs that were added for it included.
fn by_cause<'a>(
    records: &'a [TraceRecord],
    causes: fn(&TraceRecord) -> &[Cause],
) -> BTreeMap<&'a Cause, Vec<&'a TraceRecord>> {
    let job_of = |record: &'a TraceRecord| (record.process, record.number, &record.source, &record.side);
    let mut added: HashMap<_, Vec<&TraceRecord>> = HashMap::new();
    for record in records.iter().filter(|record| record.purpose.is_some()) {
        added.entry(job_of(record)).or_default().push(record);
    }
    let mut groups: BTreeMap<&Cause, Vec<&TraceRecord>> = BTreeMap::new();
    for record in records.iter().filter(|record| record.purpose.is_none() && !causes(record).is_empty()) {
        let added = added.remove(&job_of(record)).unwrap_or_default();
        for cause in BTreeSet::from_iter(causes(record)) {
            groups.entry(cause).or_default().extend(added.iter().copied().chain([record]));
        }
    }
    groups
}

fn explain<'a>(
    groups: BTreeMap<&'a Cause, Vec<&TraceRecord>>,
    records: &[TraceRecord],
) -> Vec<ExplainedCause<'a>> {
    let was_compiled = |record: &&TraceRecord| {
        let was_spared =
            record.served.is_hit() || matches!(record.served, Served::RemoteHit | Served::Bypassed);
        record.kind == JobKind::Compile && record.purpose.is_none() && !was_spared
    };
    let compiles = records.iter().filter(was_compiled).count();
    let explained = groups.into_iter().map(|(cause, own)| {
        let Figures { seconds, cpu_seconds, .. } = Figures::of(&own);
        let jobs = own.iter().filter(|record| record.purpose.is_none()).count();
        let sources: BTreeSet<&str> = own.iter().map(|record| &*record.source).collect();
        let (files, text) =
            (sources.len(), describe(cause, jobs, compiles.max(jobs)) + &place(cause, &sources));
        let advice = header_advice(cause, &own, seconds).unwrap_or_else(|| advice(cause));
        ExplainedCause { cause, jobs, files, seconds, cpu_seconds, text, advice }
    });
    let mut explained: Vec<ExplainedCause> = explained.collect();
    explained.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    explained
}

/// Names the sources of a cause whose own text may name no file.
fn place(cause: &Cause, sources: &BTreeSet<&str>) -> String {
    use CauseKind::*;
    match sources
        .first()
        .filter(|_| matches!(cause.kind, FirstBuild | OtherCheckout | Evicted | NotCacheable))
    {
        Some(first) if sources.len() == 1 => format!(", in {}", short_path(first)),
        Some(first) => format!(", in {} and {}", short_path(first), count(sources.len() - 1, "more file")),
        None => String::new(),
    }
}

/// Suggests header reuse for an edit whose jobs spent most of their time in the front end.
fn header_advice(cause: &Cause, records: &[&TraceRecord], seconds: f64) -> Option<String> {
    let was_tried =
        |record: &TraceRecord| record.fallbacks.iter().any(|own| own.kind == CauseKind::NoHeaderReuse);
    let parsed = records.iter().filter(|record| !was_tried(record)).filter_map(|record| record.front_end);
    let percent = (100.0 * summary::seconds(parsed) / seconds).min(100.0);
    (cause.kind == CauseKind::SourceChanged && seconds > 0.0 && percent > 50.0).then(|| {
        format!("parsing took {percent:.0}% of that; at a desk, HIPDRV_PCH=on spares the parsing of headers")
    })
}

fn describe(Cause { kind, subject }: &Cause, jobs: usize, compiles: usize) -> String {
    let changed = |prefix: &str, unnamed: &str| match &**subject {
        "" => format!("{unnamed} changed"),
        _ => format!("{prefix}{} changed", short_path(subject)),
    };
    let because = |what: &str| match &**subject {
        "" => what.to_owned(),
        _ => format!("{what}: {}", short_path(subject)),
    };
    match kind {
        CauseKind::FirstBuild => because("not built before"),
        CauseKind::SourceChanged => changed("", "the source"),
        CauseKind::HeaderChanged => changed("", "a header"),
        CauseKind::SearchChanged => because("a file came or went where headers are looked for"),
        CauseKind::TextChanged => because("the same files gave another preprocessed text"),
        CauseKind::OptionChanged => changed("the option ", "an option"),
        CauseKind::VariableChanged => changed("the variable ", "a variable"),
        CauseKind::ToolchainChanged => because("the toolchain changed"),
        CauseKind::OtherCheckout => "the cached result holds another checkout's path".to_owned(),
        CauseKind::Evicted => because("the cached result was trimmed or damaged"),
        CauseKind::NotCacheable => because("cannot be cached"),
        CauseKind::NoHeaderReuse => {
            because(&format!("{jobs} of {} reused no headers", count(compiles, "compile")))
        }
        CauseKind::NoTwin => because("could not share a compile with another GPU"),
        CauseKind::NoCluster => because("ran here and not on the cluster"),
        CauseKind::NotByKernel => because("generated all kernels in one process"),
    }
}

fn advice(Cause { kind, subject }: &Cause) -> String {
    match kind {
        CauseKind::FirstBuild => {
            "keep the cache folder from build to build, in CI too, and the next one skips these"
        }
        CauseKind::SourceChanged => "if you edit it often, move its slowest kernels into files of their own",
        CauseKind::HeaderChanged => "move what changes often into a header that fewer files include",
        CauseKind::SearchChanged => "keep files that come and go out of the folders on the include path",
        CauseKind::TextChanged => "keep __DATE__ and __TIME__ in one small file",
        CauseKind::OptionChanged => {
            "give an option that changes, such as a version or a date, only to the files that need it"
        }
        CauseKind::VariableChanged => "give it the same value in every build",
        CauseKind::ToolchainChanged => {
            "expected once after an upgrade; if it recurs, set ROCM_PATH to one install"
        }
        CauseKind::OtherCheckout if subject.is_empty() => {
            "set HIPDRV_CACHE_BASE_DIR to the top of each checkout"
        }
        CauseKind::OtherCheckout => return format!("add {subject} to share results between checkouts"),
        CauseKind::Evicted => "raise HIPDRV_CACHE_SIZE until a full build fits",
        CauseKind::NotCacheable => "leave that out of everyday builds, or keep it to the files that need it",
        CauseKind::NoHeaderReuse => {
            "mend that place, or include it after the large headers, so that they can be precompiled"
        }
        CauseKind::NoTwin => {
            "keep tests of one GPU's name out of common headers, or build for a generic target"
        }
        CauseKind::NoCluster => "check that HIPDRV_REMOTE answers, and that its workers have this toolchain",
        CauseKind::NotByKernel => {
            "move what it names into a file of its own, so that the other kernels are cached"
        }
    }
    .to_owned()
}
