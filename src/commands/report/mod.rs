//! `hipdrv report`: where a traced build's time and memory went, and why its jobs ran.

mod causes;
mod critical_path;
mod html;
mod summary;
mod text;
mod timeline;

use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Result, ensure};

use super::json;
use crate::events::trace;
use crate::sys::disk::write_through_links;
use summary::Summary;

/// Show where a traced build's time went, and why its jobs ran
#[derive(clap::Args)]
pub struct Args {
    /// The folder that HIPDRV_TRACE named
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// List the N slowest files and the N costliest causes
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// The cores that the build had [default: this machine's]
    #[arg(long, value_name = "N")]
    cores: Option<NonZero<u32>>,
    /// Also write the report as one web page, with a timeline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Where to write the timeline for Perfetto [default: DIR/timeline.json]
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// Print JSON, with every file and cause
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
    write_through_links(&timeline, |out| timeline::write(out, &records))?;

    let own_cores = || thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let summary = Summary::of(&records, args.cores.map_or_else(own_cores, NonZero::get));
    if let Some(page) = &args.html {
        write_through_links(page, |out| html::write(out, &summary, &records))?;
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.json {
        json::print(&mut out, &summary)?;
    } else {
        text::print(&mut out, &summary, args.top)?;
        writeln!(out, "\nTimeline for ui.perfetto.dev: {}", timeline.display())?;
        args.html.iter().try_for_each(|page| writeln!(out, "Web page: {}", page.display()))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
