//! `hipdrv report`: where a traced build's time and memory went.

mod summary;
mod timeline;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{json, table};
use crate::sys::disk::write_named;
use crate::trace;
use summary::{Group, Summary};

/// Show where the time and memory of a traced build went
#[derive(clap::Args)]
pub struct Args {
    /// The folder that HIPDRV_TRACE named
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// List the N slowest files
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Where to write the timeline for Perfetto [default: DIR/timeline.json]
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// Print JSON, with every file
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (records, damaged) = trace::read(&args.folder)?;
    if damaged > 0 {
        writeln!(io::stderr(), "hipdrv: warning: damaged records were left out: {damaged}")?;
    }
    ensure!(
        !records.is_empty(),
        "{} holds no trace\n  help: build with HIPDRV_TRACE set to its absolute path",
        args.folder.display()
    );
    let timeline = args.timeline.unwrap_or_else(|| args.folder.join("timeline.json"));
    write_named(&timeline, |out| timeline::write(out, &records))?;

    let summary = Summary::of(&records);
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.json {
        json::print(&mut out, &summary)?;
    } else {
        print(&mut out, &summary, args.top)?;
        writeln!(out, "\nTimeline for ui.perfetto.dev: {}", timeline.display())?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn print(out: &mut impl Write, summary: &Summary, top: usize) -> io::Result<()> {
    let mib = |bytes: u64| format!("{} MiB", bytes.div_ceil(1 << 20));
    let Summary { total, wall_seconds, .. } = summary;
    writeln!(out, "Jobs:         {} ({} failed)", total.jobs, total.failed)?;
    writeln!(out, "Time:         {wall_seconds:.2} s from first to last, {:.2} s in jobs", total.seconds)?;
    writeln!(
        out,
        "Peak memory:  {} in one job, at most {} at once",
        mib(total.peak_memory),
        mib(summary.peak_memory_at_once)
    )?;
    writeln!(out, "Cache saved:  {:.2} s", total.saved_seconds)?;
    let files = &summary.files[..top.min(summary.files.len())];
    for (heading, groups) in [("FILE", files), ("SIDE", &summary.sides), ("SERVED", &summary.served)] {
        let row = |Group { name, figures }: &Group| {
            let [seconds, saved] =
                [figures.seconds, figures.saved_seconds].map(|time| format!("{time:.2} s"));
            vec![seconds, saved, figures.jobs.to_string(), mib(figures.peak_memory), name.clone()]
        };
        writeln!(out)?;
        table::print(
            out,
            &["TIME", "SAVED", "JOBS", "MEMORY", heading],
            &groups.iter().map(row).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}
