//! `hipdrv bundle`: creates, lists and unpacks offload bundles.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::binary_input::{BundleOrigin, walk};
use super::binary_output::OutputFolder;
use super::table;
use crate::formats::offload::bundle::Entry;
use crate::job::step::Step;
use crate::steps;

/// Create, list and unpack offload bundles
#[derive(clap::Subcommand)]
pub enum BundleCommand {
    #[command(flatten)]
    Step(Step),
    /// List the entries of a bundle, or of every bundle in an object, archive, library or program
    List {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write each entry to a file named after its id
    Unpack {
        file: PathBuf,
        /// The folder to write into
        #[arg(short, long, value_name = "DIR", default_value = ".")]
        output: PathBuf,
    },
}

pub fn run(command: BundleCommand) -> Result<()> {
    match command {
        BundleCommand::List { file, json } => list(&file, json),
        BundleCommand::Unpack { file, output } => unpack(&file, &output),
        BundleCommand::Step(step) => steps::run(&step, &[]),
    }
}

#[derive(Serialize)]
struct ListedEntry {
    #[serde(flatten)]
    place: BundleOrigin,
    compressed: bool,
    id: String,
    size: usize,
}

fn list(file: &Path, json: bool) -> Result<()> {
    let mut listed = Vec::new();
    walk(file, |place, fat_binary| {
        listed.extend(fat_binary.entries.iter().map(|entry| ListedEntry {
            place: place.clone(),
            compressed: fat_binary.compressed,
            id: entry.id.to_owned(),
            size: entry.content.len(),
        }));
        Ok(())
    })?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    if json {
        super::json::print(&mut out, &listed)?;
    } else {
        let in_archive = listed.iter().any(|entry| entry.place.member.is_some());
        let row = |ListedEntry { place, id, size, .. }: ListedEntry| {
            [place.number.to_string(), size.to_string(), id].into_iter().chain(place.member).collect()
        };
        let header = &["BUNDLE", "BYTES", "ID", "MEMBER"][..3 + usize::from(in_archive)];
        table::print(&mut out, header, &listed.into_iter().map(row).collect::<Vec<_>>())?;
    }
    Ok(out.flush()?)
}

fn unpack(file: &Path, output: &Path) -> Result<()> {
    let mut folder = OutputFolder::new(output);
    let mut paths = Vec::new();
    walk(file, |place, fat_binary| {
        let suffix = if place.number == 1 { String::new() } else { format!(".{}", place.number) };
        for Entry { id, content } in fat_binary.entries {
            paths.push(folder.add(&format!("{id}{suffix}"), "", content)?);
        }
        Ok(())
    })?;
    ensure!(!paths.is_empty(), "{} holds no bundle\n  help: was it compiled as HIP?", file.display());
    Ok(paths.iter().try_for_each(|path| writeln!(io::stdout(), "{}", path.display()))?)
}
