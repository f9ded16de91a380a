//! `hipdrv bundle`: creates, lists and unpacks offload bundles.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use clap::builder::{OsStringValueParser, TypedValueParser};
use serde::Serialize;

use super::binary_input::{Place, walk};
use super::binary_output::Folder;
use super::{steps, table};
use crate::formats::bundle::{self, Entry};
use crate::formats::{compressed, rdc_object};
use crate::gpu::{TargetId, nearest, processor, processor_names};
use crate::sys::disk::{Input, Releasing, write_named};

/// Create, list and unpack offload bundles
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Pack code objects into a bundle
    Create(Create),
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
    #[command(flatten)]
    Step(steps::Step),
}

#[derive(clap::Args)]
struct Create {
    /// The bundle to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Start each entry at a multiple of N bytes
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u64).range(1..=1 << 24))]
    align: u64,
    /// Compress with zstd [default level: 3]
    #[arg(long, value_name = "LEVEL", require_equals = true)]
    compress: Option<Option<i32>>,
    /// The version of the compressed bundle's header
    #[arg(long, value_name = "N", default_value_t = 2, requires = "compress")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=3))]
    compress_version: u16,
    /// Write a text bundle, whose markers are comments that start with COMMENT
    #[arg(long, value_name = "COMMENT", conflicts_with_all = ["compress", "object"])]
    text: Option<String>,
    /// If the host's entry is an ELF object, write that object with the other entries in it
    #[arg(long)]
    object: bool,
    /// GPU=FILE, or ID=FILE with an entry's whole id. If only GPUs are named, an empty host entry is added
    #[arg(value_name = "ENTRY", required = true, value_parser = OsStringValueParser::new().try_map(Source::parse))]
    sources: Vec<Source>,
}

/// One entry as the command line names it.
#[derive(Clone)]
struct Source {
    id: String,
    named_by_gpu: bool,
    file: PathBuf,
}

impl Source {
    fn parse(argument: OsString) -> Result<Self> {
        let (name, file) = argument
            .as_bytes()
            .split_once_str("=")
            .context("it names no file\n  help: write GPU=FILE, as in gfx90a=kernels.hsaco")?;
        let (name, file) = (name.to_str()?, PathBuf::from(OsStr::from_bytes(file)));
        // An id is an offload kind and a triple; a GPU's name has at most two dashes.
        let dashes = name.split(':').next().unwrap_or_default().matches('-').count();
        if dashes > 2 || name.starts_with("host-") {
            return Ok(Self { id: name.to_owned(), named_by_gpu: false, file });
        }
        let target = TargetId::parse(name)?;
        let id = format!("hipv4-amdgcn-amd-amdhsa--{target}");
        ensure!(
            processor(&target.processor).is_some(),
            "unknown GPU '{}'\n  help: {}for a GPU newer than hipdrv, give whole ids, as in {id}",
            target.processor,
            nearest(&target.processor, processor_names())
                .map(|meant| format!("did you mean {meant}? Or, "))
                .unwrap_or_default()
        );
        Ok(Self { id, named_by_gpu: true, file })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Create(options) => create(&options),
        Action::List { file, json } => list(&file, json),
        Action::Unpack { file, output } => unpack(&file, &output),
        Action::Step(step) => steps::run(step),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn create(options: &Create) -> Result<()> {
    let inputs: Vec<Input> =
        options.sources.iter().map(|source| Input::open(&source.file)).collect::<Result<_>>()?;
    let host_id = format!("host-{}-unknown-linux-gnu-", std::env::consts::ARCH);
    let mut entries = Vec::new();
    if options.sources.iter().all(|source| source.named_by_gpu) {
        entries.push(Entry { id: &host_id, content: &[] });
    }
    let output = fs::canonicalize(&options.output).ok().filter(|output| output.is_file());
    for (Source { id, file, .. }, content) in options.sources.iter().zip(&inputs) {
        ensure!(
            entries.iter().all(|entry| entry.id != id),
            "{id} is given twice\n  help: give each entry once"
        );
        ensure!(
            output.is_none() || fs::canonicalize(file).ok() != output,
            "{} is both an input and the output\n  help: give -o another name",
            file.display()
        );
        entries.push(Entry { id, content });
    }
    let is_host_elf =
        |entry: &&Entry| entry.id.starts_with("host-") && entry.content.starts_with(&object::elf::ELFMAG);
    write_named(&options.output, |out| {
        let out = &mut Releasing { inputs: &inputs, out };
        if let Some(comment) = &options.text {
            return bundle::write_text(out, &entries, comment);
        }
        if let Some(host) = entries.iter().find(is_host_elf).filter(|_| options.object) {
            return rdc_object::write_elf(out, host.content, &entries);
        }
        let Some(level) = options.compress else { return bundle::write(out, &entries, options.align) };
        // Compressed in one piece, as clang does it: a stream would give other bytes.
        let mut plain = Releasing { inputs: &inputs, out: Vec::new() };
        bundle::write(&mut plain, &entries, options.align)?;
        let level = level.unwrap_or(compressed::DEFAULT_LEVEL);
        out.write_all(&compressed::compress(&plain.out, options.compress_version, level)?)
    })
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    place: Place,
    compressed: bool,
    id: String,
    size: usize,
}

fn list(file: &Path, json: bool) -> Result<()> {
    let mut listed = Vec::new();
    walk(file, |place, fat_binary| {
        listed.extend(fat_binary.entries.iter().map(|entry| Listed {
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
        let row = |Listed { place, id, size, .. }: Listed| {
            [place.number.to_string(), size.to_string(), id].into_iter().chain(place.member).collect()
        };
        let header = &["BUNDLE", "BYTES", "ID", "MEMBER"][..3 + usize::from(in_archive)];
        table::print(&mut out, header, &listed.into_iter().map(row).collect::<Vec<_>>())?;
    }
    Ok(out.flush()?)
}

fn unpack(file: &Path, output: &Path) -> Result<()> {
    let mut folder = Folder::new(output);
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
