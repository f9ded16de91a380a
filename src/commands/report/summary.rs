//! Adds a trace's records up.

use std::collections::BTreeMap;

use serde::Serialize;

use super::causes::{self, ExplainedCause};
use super::critical_path;
use crate::events::Served;
use crate::events::trace::{Phases, TraceRecord};
use crate::job::JobKind;

#[derive(Serialize)]
pub struct Summary<'a> {
    #[serde(flatten)]
    pub total: Figures,
    pub wall_seconds: f64,
    /// An upper bound: as if every job held its peak from its start to its end.
    pub peak_memory_at_once: u64,
    pub cores: u32,
    /// This adds up the time of the cores that had no job.
    pub idle_core_seconds: f64,
    pub critical_path_seconds: f64,
    pub critical_path: Vec<CriticalJob<'a>>,
    pub misses: Vec<ExplainedCause<'a>>,
    pub fallbacks: Vec<ExplainedCause<'a>>,
    pub files: Vec<Group<'a>>,
    pub sides: Vec<Group<'a>>,
    pub served: Vec<Group<'a>>,
    pub purposes: Vec<Group<'a>>,
    pub phases: Vec<JobPhases<'a>>,
    pub kernels: Vec<KernelTime<'a>>,
}

/// Where the time went of a job whose code was generated in processes of their own.
#[derive(Serialize)]
pub struct JobPhases<'a> {
    pub source: &'a str,
    pub side: &'a str,
    pub front_end_seconds: f64,
    pub optimizer_seconds: f64,
    pub code_generation_seconds: f64,
}

/// An estimate of what one kernel's code generation takes.
#[derive(Serialize)]
pub struct KernelTime<'a> {
    pub source: &'a str,
    pub side: &'a str,
    pub symbol: &'a str,
    pub seconds: f64,
}

/// One job of the critical path.
#[derive(Serialize)]
pub struct CriticalJob<'a> {
    /// Its index among the records.
    #[serde(skip)]
    pub index: usize,
    pub source: &'a str,
    pub side: &'a str,
    pub kind: JobKind,
    pub purpose: Option<&'a str>,
    pub seconds: f64,
    pub cpu_seconds: f64,
}

#[derive(Serialize)]
pub struct Group<'a> {
    pub name: &'a str,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct Figures {
    pub jobs: usize,
    pub failed: usize,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub saved_seconds: f64,
    pub peak_memory: u64,
}

impl<'a> Summary<'a> {
    pub fn of(records: &'a [TraceRecord], cores: u32) -> Self {
        let first = records.iter().map(|record| record.start).min().unwrap_or(0);
        let last = records.iter().map(|record| record.end).max().unwrap_or(0);
        let path = critical_path::find(records);
        let link = |&index: &usize| {
            let record = &records[index];
            let TraceRecord { source, side, kind, purpose, cpu, .. } = record;
            let (seconds, cpu_seconds) = (seconds([duration(record)]), seconds([*cpu]));
            let (kind, purpose) = (*kind, purpose.as_deref());
            CriticalJob { index, source, side, kind, purpose, seconds, cpu_seconds }
        };
        Self {
            total: Figures::of(&records.iter().collect::<Vec<_>>()),
            wall_seconds: seconds([last - first]),
            peak_memory_at_once: peak_memory_at_once(records),
            cores,
            idle_core_seconds: idle_core_seconds(records, cores),
            critical_path_seconds: seconds(path.iter().map(|&index| duration(&records[index]))),
            critical_path: path.iter().map(link).collect(),
            misses: causes::misses(records),
            fallbacks: causes::fallbacks(records),
            files: slowest_first(records, |record| Some(&record.source)),
            sides: slowest_first(records, |record| Some(&record.side)),
            served: slowest_first(records, |record| Some(record.served.name())),
            purposes: slowest_first(records, |record| record.purpose.as_deref()),
            phases: slowest_phases(records),
            kernels: costliest_kernels(records),
        }
    }

    /// A build that started no process has none.
    pub fn has_cpu_time(&self) -> bool {
        self.total.cpu_seconds > 0.0
    }
}

impl Figures {
    pub fn of(records: &[&TraceRecord]) -> Self {
        Self {
            jobs: records.len(),
            failed: records.iter().filter(|record| record.failed).count(),
            seconds: seconds(records.iter().map(|record| duration(record))),
            cpu_seconds: seconds(records.iter().map(|record| record.cpu)),
            saved_seconds: records.iter().fold(0.0, |sum, record| sum + record.saved as f64) / 1e6,
            peak_memory: records.iter().map(|record| record.peak_memory).max().unwrap_or(0),
        }
    }
}

pub fn duration(record: &TraceRecord) -> u64 {
    record.end - record.start
}

pub fn seconds(microseconds: impl IntoIterator<Item = u64>) -> f64 {
    microseconds.into_iter().fold(0, u64::saturating_add) as f64 / 1e6
}

fn slowest_first(records: &[TraceRecord], name: impl Fn(&TraceRecord) -> Option<&str>) -> Vec<Group<'_>> {
    let mut by_name: BTreeMap<&str, Vec<&TraceRecord>> = BTreeMap::new();
    for (name, record) in records.iter().filter_map(|record| Some((name(record)?, record))) {
        by_name.entry(name).or_default().push(record);
    }
    let mut groups: Vec<Group> =
        by_name.into_iter().map(|(name, own)| Group { name, figures: Figures::of(&own) }).collect();
    groups.sort_by(|a, b| b.figures.seconds.total_cmp(&a.figures.seconds));
    groups
}

fn slowest_phases(records: &[TraceRecord]) -> Vec<JobPhases<'_>> {
    let mut known: Vec<_> =
        records.iter().filter_map(|record| Some((record, record.phases.as_ref()?))).collect();
    let total = |own: &Phases| seconds([own.front_end, own.optimizer, own.code_generation]);
    known.sort_by(|a, b| total(b.1).total_cmp(&total(a.1)));
    let rows = known.into_iter().map(|(record, phases)| JobPhases {
        source: &record.source,
        side: &record.side,
        front_end_seconds: seconds([phases.front_end]),
        optimizer_seconds: seconds([phases.optimizer]),
        code_generation_seconds: seconds([phases.code_generation]),
    });
    rows.collect()
}

fn costliest_kernels(records: &[TraceRecord]) -> Vec<KernelTime<'_>> {
    let mut kernels = Vec::new();
    for TraceRecord { source, side, phases, .. } in records {
        let own = phases.iter().flat_map(|phases| &phases.kernels);
        kernels.extend(own.map(|(symbol, time)| KernelTime {
            source,
            side,
            symbol,
            seconds: seconds([*time]),
        }));
    }
    kernels.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    kernels
}

/// Returns each time at which a job starts or ends, and what the running jobs hold of something from then on.
fn levels(records: &[TraceRecord], amount: impl Fn(&TraceRecord) -> u64) -> Vec<(u64, i128)> {
    let changes = |record: &TraceRecord| {
        [(record.start, i128::from(amount(record))), (record.end, -i128::from(amount(record)))]
    };
    let mut changes: Vec<(u64, i128)> = records.iter().flat_map(changes).collect();
    // At one instant, ends sort before starts.
    changes.sort();
    let mut held = 0;
    for (_, change) in &mut changes {
        held += *change;
        *change = held;
    }
    changes
}

fn peak_memory_at_once(records: &[TraceRecord]) -> u64 {
    let peak = levels(records, |record| record.peak_memory).into_iter().map(|(_, held)| held).max();
    peak.unwrap_or(0).try_into().unwrap_or(u64::MAX)
}

fn idle_core_seconds(records: &[TraceRecord], cores: u32) -> f64 {
    let running =
        levels(records, |record| (!matches!(record.served, Served::Remote | Served::RemoteHit)).into());
    let idle = |span: &[(u64, i128)]| {
        seconds([span[1].0 - span[0].0]) * (i128::from(cores) - span[0].1).max(0) as f64
    };
    running.windows(2).map(idle).sum()
}
