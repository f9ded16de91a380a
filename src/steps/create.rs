//! The step that writes an offload bundle.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::formats::bundle::{self, Entry};
use crate::formats::{compressed, rdc_object};
use crate::gpu::{TargetId, nearest, processor, processor_names};
use crate::plan::Arg;
use crate::sys::disk::{Input, Releasing, write_named};

const PAGE: u64 = 4096;

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Create {
    /// The bundle to write
    #[arg(short, long, value_name = "FILE")]
    pub output: Arg,
    /// Start each entry at a multiple of N bytes
    #[arg(long, value_name = "N", default_value_t = PAGE, value_parser = clap::value_parser!(u64).range(1..=1 << 24))]
    pub align: u64,
    /// Compress with zstd [default level: 3]
    #[arg(long, value_name = "LEVEL", require_equals = true)]
    pub compress: Option<Option<i32>>,
    /// The version of the compressed bundle's header
    #[arg(long, value_name = "N", default_value_t = 2, requires = "compress")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=3))]
    pub compress_version: u16,
    /// Write a text bundle, whose markers are comments that start with COMMENT
    #[arg(long, value_name = "COMMENT", conflicts_with_all = ["compress", "object"])]
    pub text: Option<String>,
    /// If the host's entry is an ELF object, write that object with the other entries in it
    #[arg(long)]
    pub object: bool,
    /// GPU=FILE, or ID=FILE with an entry's whole id. If only GPUs are named, an empty host entry is added
    #[arg(value_name = "ENTRY", required = true, value_parser = OsStringValueParser::new().try_map(Source::parse))]
    pub sources: Vec<Source>,
}

/// One entry as the command line names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub id: String,
    pub named_by_gpu: bool,
    pub file: Arg,
}

impl Source {
    pub fn new(id: String, file: impl Into<Arg>) -> Self {
        Self { id, named_by_gpu: false, file: file.into() }
    }

    fn parse(argument: OsString) -> Result<Self> {
        let (name, file) = argument
            .as_bytes()
            .split_once_str("=")
            .context("it names no file\n  help: write GPU=FILE, as in gfx90a=kernels.hsaco")?;
        let (name, file) = (name.to_str()?, Arg::from(OsStr::from_bytes(file)));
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

impl Create {
    /// A plain fat binary.
    pub fn new(output: Arg, sources: Vec<Source>) -> Self {
        Self { output, align: PAGE, compress: None, compress_version: 2, text: None, object: false, sources }
    }

    pub(super) fn words(&self) -> Vec<Arg> {
        let mut options: Vec<String> = self.text.iter().map(|comment| format!("--text={comment}")).collect();
        options.extend(self.object.then(|| "--object".into()));
        options.extend((self.align != PAGE).then(|| format!("--align={}", self.align)));
        if let Some(level) = self.compress {
            options.push(level.map_or("--compress".into(), |level| format!("--compress={level}")));
            options.push(format!("--compress-version={}", self.compress_version));
        }
        let entries =
            self.sources.iter().map(|source| source.file.clone().with_prefix(&format!("{}=", source.id)));
        options.into_iter().map(Arg::from).chain(entries).collect()
    }

    pub fn run(&self, paths: &[PathBuf]) -> Result<()> {
        let inputs: Vec<Input> =
            self.sources.iter().map(|source| Input::open(&source.file.path(paths))).collect::<Result<_>>()?;
        let host_id = format!("host-{}-unknown-linux-gnu-", std::env::consts::ARCH);
        let mut entries = Vec::new();
        if self.sources.iter().all(|source| source.named_by_gpu) {
            entries.push(Entry { id: &host_id, content: &[] });
        }
        let path = self.output.path(paths);
        let output = fs::canonicalize(&path).ok().filter(|output| output.is_file());
        for (Source { id, file, .. }, content) in self.sources.iter().zip(&inputs) {
            let file = file.path(paths);
            ensure!(
                entries.iter().all(|entry| entry.id != id),
                "{id} is given twice\n  help: give each entry once"
            );
            ensure!(
                output.is_none() || fs::canonicalize(&file).ok() != output,
                "{} is both an input and the output\n  help: give -o another name",
                file.display()
            );
            entries.push(Entry { id, content });
        }
        let is_host_elf =
            |entry: &&Entry| entry.id.starts_with("host-") && entry.content.starts_with(&object::elf::ELFMAG);
        write_named(&path, |out| {
            let out = &mut Releasing { inputs: &inputs, out };
            if let Some(comment) = &self.text {
                return bundle::write_text(out, &entries, comment);
            }
            if let Some(host) = entries.iter().find(is_host_elf).filter(|_| self.object) {
                return rdc_object::write_elf(out, host.content, &entries);
            }
            let Some(level) = self.compress else { return bundle::write(out, &entries, self.align) };
            // Compressed in one piece, as clang does it: a stream would give other bytes.
            let mut plain = Releasing { inputs: &inputs, out: Vec::new() };
            bundle::write(&mut plain, &entries, self.align)?;
            let level = level.unwrap_or(compressed::DEFAULT_LEVEL);
            out.write_all(&compressed::compress(&plain.out, self.compress_version, level)?)
        })
    }
}
