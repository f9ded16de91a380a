//! `--html`: the report as one page that loads nothing else.
//!
//! All that comes from a trace passes through [`Escaped`], and none of it goes into a script or a style.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::{self, Write};

use super::causes::ExplainedCause;
use super::summary::{Summary, duration, seconds};
use super::text::{self, Cell, FALLBACKS, MISSES, Table, job_name, short_path};
use super::timeline::slots;
use crate::events::Served;
use crate::events::trace::TraceRecord;
use crate::job::JobKind;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
/// Each colour's class in the style sheet, and what it stands for.
const LEGEND: [(&str, &str); 8] = [
    ("gpu", "GPU compile"),
    ("host", "host compile"),
    ("link", "link or step"),
    ("added", "added by a shortcut"),
    ("cached", "from the cache"),
    ("remote", "on the cluster"),
    ("failed", "failed"),
    ("critical", "on the critical path"),
];

/// This shows a text in a form that is safe in an element's content and in a quoted attribute.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ if c.is_control() && c != '\n' => f.write_str("?"),
            _ => write!(f, "{c}"),
        })
    }
}

pub fn write(out: &mut impl Write, summary: &Summary, records: &[TraceRecord]) -> io::Result<()> {
    writeln!(out, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
    writeln!(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">")?;
    writeln!(out, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
    writeln!(out, "<title>Build report</title>\n<style>\n{}</style>", include_str!("page.css"))?;
    writeln!(out, "<h1>Build report</h1>\n<dl>")?;
    for (label, text) in text::totals(summary) {
        writeln!(out, "<dt>{label}</dt><dd>{}</dd>", Escaped(&text))?;
    }
    writeln!(out, "</dl>")?;
    write_timeline(out, summary, records)?;
    let causes = [causes(MISSES, &summary.misses), causes(FALLBACKS, &summary.fallbacks)];
    let tables = causes.into_iter().chain(text::tables(summary, usize::MAX));
    for table in tables.filter(|table| !table.rows.is_empty()) {
        write_table(out, &table)?;
    }
    writeln!(out, "<script>\n{}</script>\n</html>", include_str!("page.js"))
}

fn causes(title: &'static str, causes: &[ExplainedCause]) -> Table {
    let row = |cause: &ExplainedCause| {
        vec![
            Cell::time(cause.seconds),
            Cell::time(cause.cpu_seconds),
            Cell::number(cause.jobs),
            Cell::number(cause.files),
            Cell::words(&cause.text),
            Cell::words(&cause.advice),
        ]
    };
    let header = vec!["TIME", "CPU", "JOBS", "FILES", "CAUSE", "ADVICE"];
    Table { title, header, rows: causes.iter().map(row).collect() }
}

fn write_table(out: &mut impl Write, Table { title, header, rows }: &Table) -> io::Result<()> {
    write!(out, "<h2>{title}</h2>\n<table>\n<thead><tr>")?;
    for (heading, first) in header.iter().zip(&rows[0]) {
        let class = if first.value.is_some() { " class=\"figure\"" } else { "" };
        write!(out, "<th{class}><button>{heading}</button></th>")?;
    }
    writeln!(out, "</tr></thead>\n<tbody>")?;
    for row in rows {
        write!(out, "<tr>")?;
        for Cell { text, value } in row {
            let value = value.map(|value| format!(" data-value=\"{value}\"")).unwrap_or_default();
            write!(out, "<td{value}>{}</td>", Escaped(text))?;
        }
        writeln!(out, "</tr>")?;
    }
    writeln!(out, "</tbody>\n</table>")
}

fn write_timeline(out: &mut impl Write, summary: &Summary, records: &[TraceRecord]) -> io::Result<()> {
    let origin = records.first().map_or(0, |record| record.start);
    let percent = |time: f64| 100.0 * time / summary.wall_seconds.max(1e-6);
    let critical: HashSet<usize> = summary.critical_path.iter().map(|link| link.index).collect();
    write!(out, "<h2>Timeline</h2>\n<p>Each row is a job slot. Point at a job for its details. ")?;
    let zoom = r#"<input id="zoom" type="range" min="0" max="7" step="any" value="0">"#;
    write!(out, "<label>Zoom {zoom}</label></p>\n<p class=\"legend\">")?;
    for (class, meaning) in LEGEND {
        write!(out, "<span><i class=\"{class}\"></i>{meaning}</span> ")?;
    }
    let length = summary.wall_seconds;
    writeln!(out, "</p>\n<div id=\"window\"><div id=\"timeline\" data-seconds=\"{length}\">")?;
    writeln!(out, "<div id=\"axis\"></div>")?;
    for slot in slots(records) {
        writeln!(out, "<div class=\"slot\">")?;
        for index in slot {
            let record = &records[index];
            let (left, width) =
                (percent(seconds([record.start - origin])), percent(seconds([duration(record)])));
            writeln!(
                out,
                "<div class=\"job {}{}\" style=\"left:{left:.4}%;width:{width:.4}%\" title=\"{}\">{} {}</div>",
                colour(record),
                if critical.contains(&index) { " critical" } else { "" },
                Escaped(&details(record, summary.has_cpu_time())),
                Escaped(record.source.rsplit('/').next().unwrap_or_default()),
                Escaped(&record.side),
            )?;
        }
        writeln!(out, "</div>")?;
    }
    writeln!(out, "</div></div>")
}

fn colour(record: &TraceRecord) -> &'static str {
    match record.served {
        _ if record.failed => "failed",
        _ if record.purpose.is_some() => "added",
        Served::Hit | Served::SharedHit | Served::RemoteHit | Served::StoppedEarly | Served::Twin => "cached",
        Served::Remote => "remote",
        _ if record.kind != JobKind::Compile => "link",
        _ if record.side == "host" => "host",
        _ => "gpu",
    }
}

fn details(record: &TraceRecord, has_cpu_time: bool) -> String {
    let TraceRecord { source, side, kind, purpose, served, .. } = record;
    let (job, time) = (job_name(*kind, purpose.as_deref()), seconds([duration(record)]));
    let cpu = if has_cpu_time { format!(", {:.2} s of CPU", seconds([record.cpu])) } else { String::new() };
    format!("{}\n{side} {job}, {}\n{time:.2} s{cpu}", short_path(source), served.name())
}
