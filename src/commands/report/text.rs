//! The report in words and tables. The terminal prints them, and the web page shows the same.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::causes::ExplainedCause;
use super::summary::{CriticalJob, Group, JobPhases, KernelTime, Summary};
use crate::commands::inspect::names::KernelNames;
use crate::commands::table::{self, printable};
use crate::job::JobKind;

/// Less than this prints as 0.00 s.
const NOTICEABLE_SECONDS: f64 = 0.005;
/// The share of the cores' time that may go unused without a word of advice.
const TOLERATED_IDLE_SHARE: f64 = 0.25;

pub const MISSES: &str = "Why jobs ran";
pub const FALLBACKS: &str = "Shortcuts that did not apply";

pub struct Table {
    pub title: &'static str,
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
}

pub struct Cell {
    pub text: String,
    /// A figure sorts by this number.
    pub value: Option<f64>,
}

impl Cell {
    pub fn words(text: impl Into<String>) -> Self {
        Self { text: text.into(), value: None }
    }

    pub fn time(seconds: f64) -> Self {
        Self { text: format!("{seconds:.2} s"), value: Some(seconds) }
    }

    pub fn number(number: usize) -> Self {
        Self { text: number.to_string(), value: Some(number as f64) }
    }

    fn memory(bytes: u64) -> Self {
        Self { text: mebibytes(bytes), value: Some(bytes as f64) }
    }
}

fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Shortens a path within the current folder to one that starts there.
pub fn short_path(path: &str) -> &str {
    static HERE: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::current_dir().ok().filter(|folder| folder.parent().is_some()));
    let within = HERE.as_ref().and_then(|here| Path::new(path).strip_prefix(here).ok()?.to_str());
    within.filter(|within| !within.is_empty()).unwrap_or(path)
}

pub fn job_name(kind: JobKind, purpose: Option<&str>) -> &str {
    purpose.unwrap_or(match kind {
        JobKind::Compile => "compile",
        JobKind::DeviceLink => "device-link",
        JobKind::HostLink => "host-link",
        JobKind::Tool => "tool",
        JobKind::Step => "step",
    })
}

pub fn totals(summary: &Summary) -> Vec<(&'static str, String)> {
    let Summary { total, wall_seconds, cores, idle_core_seconds, critical_path_seconds, .. } = summary;
    let cpu =
        if summary.has_cpu_time() { format!(", {:.2} s of CPU", total.cpu_seconds) } else { String::new() };
    let idle_cores = if *wall_seconds > 0.0 { idle_core_seconds / wall_seconds } else { 0.0 };
    let [in_one_job, at_once] = [total.peak_memory, summary.peak_memory_at_once].map(mebibytes);
    let mut lines = vec![
        ("Jobs", format!("{} ({} failed)", total.jobs, total.failed)),
        ("Time", format!("{wall_seconds:.2} s from first to last, {:.2} s in jobs{cpu}", total.seconds)),
        ("Critical path", format!("{critical_path_seconds:.2} s")),
        ("Idle cores", format!("{idle_cores:.1} of {cores} on average")),
        ("Peak memory", format!("{in_one_job} in one job, at most {at_once} at once")),
        ("Cache saved", format!("{:.2} s", total.saved_seconds)),
    ];
    if idle_cores > TOLERATED_IDLE_SHARE * f64::from(*cores) {
        let advice = if *critical_path_seconds > (1.0 - TOLERATED_IDLE_SHARE) * wall_seconds {
            "the critical path sets the build's time, so speed up or split its slowest file"
        } else {
            "cores had no job, so raise the build's -j, or start its slowest files first"
        };
        lines.push(("Advice", advice.to_owned()));
    }
    lines
}

/// Returns the tables that have rows. At most `top` files are listed, and none that took no time.
pub fn tables(summary: &Summary, top: usize) -> Vec<Table> {
    let cpu = |seconds| if summary.has_cpu_time() { Cell::time(seconds) } else { Cell::words("-") };
    let groups = |title, heading, groups: &[Group]| {
        let row = |Group { name, figures }: &Group| {
            vec![
                Cell::time(figures.seconds),
                cpu(figures.cpu_seconds),
                Cell::time(figures.saved_seconds),
                Cell::number(figures.jobs),
                Cell::memory(figures.peak_memory),
                Cell::words(short_path(name)),
            ]
        };
        let header = vec!["TIME", "CPU", "SAVED", "JOBS", "MEMORY", heading];
        Table { title, header, rows: groups.iter().map(row).collect() }
    };
    let link = |link: &CriticalJob| {
        let words = [job_name(link.kind, link.purpose), link.side, short_path(link.source)].map(Cell::words);
        [Cell::time(link.seconds), cpu(link.cpu_seconds)].into_iter().chain(words).collect()
    };
    let phases = |job: &JobPhases| {
        let times =
            [job.front_end_seconds, job.optimizer_seconds, job.code_generation_seconds].map(Cell::time);
        times.into_iter().chain([job.side, short_path(job.source)].map(Cell::words)).collect()
    };
    let kernel = |kernel: &KernelTime| {
        let name = KernelNames::default().of(kernel.symbol);
        let words = [kernel.side, short_path(kernel.source), name.text()].map(Cell::words);
        [Cell::time(kernel.seconds)].into_iter().chain(words).collect()
    };
    let path = summary.critical_path.iter().filter(|link| link.seconds >= NOTICEABLE_SECONDS);
    let files = summary.files.iter().take(top).take_while(|file| file.figures.seconds >= NOTICEABLE_SECONDS);
    let header = vec!["TIME", "CPU", "JOB", "SIDE", "FILE"];
    let mut tables = vec![
        Table { title: "Critical path", header, rows: path.map(link).collect() },
        groups("Slowest files", "FILE", &summary.files[..files.count()]),
        Table {
            title: "Where the GPUs' time went",
            header: vec!["FRONT END", "OPTIMIZER", "CODE", "SIDE", "FILE"],
            rows: summary.phases.iter().take(top).map(phases).collect(),
        },
        Table {
            title: "Costliest kernels",
            header: vec!["CODE", "SIDE", "FILE", "KERNEL"],
            rows: summary.kernels.iter().take(top).map(kernel).collect(),
        },
        groups("Host and GPUs", "SIDE", &summary.sides),
        groups("How jobs were served", "SERVED", &summary.served),
        groups("Jobs that shortcuts added", "PURPOSE", &summary.purposes),
    ];
    tables.retain(|table| !table.rows.is_empty());
    tables
}

pub fn print(out: &mut impl Write, summary: &Summary, top: usize) -> io::Result<()> {
    for (label, text) in totals(summary) {
        writeln!(out, "{:<16}{text}", format!("{label}:"))?;
    }
    print_causes(out, MISSES, &summary.misses, top)?;
    print_causes(out, FALLBACKS, &summary.fallbacks, top)?;
    for Table { title, header, rows } in tables(summary, top) {
        writeln!(out, "\n{title}")?;
        let rows: Vec<Vec<String>> =
            rows.into_iter().map(|row| row.into_iter().map(|cell| cell.text).collect()).collect();
        table::print(out, &header, &rows)?;
    }
    Ok(())
}

fn print_causes(out: &mut impl Write, title: &str, causes: &[ExplainedCause], top: usize) -> io::Result<()> {
    if causes.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{title}")?;
    let (shown, rest) = causes.split_at(top.min(causes.len()));
    let mut given = HashSet::new();
    for ExplainedCause { jobs, seconds, cpu_seconds, text, advice, .. } in shown {
        let (jobs, text) = (count(*jobs, "job"), printable(text));
        writeln!(out, "  {jobs}, {seconds:.2} s ({cpu_seconds:.2} s of CPU): {text}")?;
        if given.insert(advice) {
            writeln!(out, "    help: {}", printable(advice))?;
        }
    }
    if !rest.is_empty() {
        let seconds: f64 = rest.iter().map(|cause| cause.seconds).sum();
        writeln!(out, "  {}, {seconds:.2} s: raise --top to see them", count(rest.len(), "more cause"))?;
    }
    Ok(())
}
