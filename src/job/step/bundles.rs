//! The steps that pack each side's code into one file.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap_lex::OsStrExt as _;

use crate::formats::offload::compressed::Method;
use crate::formats::offload::package;
use crate::gpu::{TargetId, nearest, processor, processor_names};
use crate::job::{Arg, args};

const PAGE: u64 = 4096;

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Create {
    /// The bundle to write
    #[arg(short, long, value_name = "FILE")]
    pub output: Arg,
    /// Start each entry at a multiple of N bytes
    #[arg(long, value_name = "N", default_value_t = PAGE, value_parser = clap::value_parser!(u64).range(1..=1 << 24))]
    pub align: u64,
    /// Compress [default level: 3 for zstd, 6 for zlib]
    #[arg(long, value_name = "LEVEL", require_equals = true)]
    pub compress: Option<Option<i32>>,
    /// The version of the compressed bundle's header
    #[arg(long, value_name = "N", default_value_t = 2, requires = "compress")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=3))]
    pub compress_version: u16,
    /// How to compress
    #[arg(long, value_name = "METHOD", value_enum, default_value_t, requires = "compress")]
    pub compress_method: Method,
    /// Write a text bundle, whose markers are comments that start with COMMENT
    #[arg(long, value_name = "COMMENT", conflicts_with_all = ["compress", "object"])]
    pub text: Option<String>,
    /// If the host's entry is an ELF object, write that object with the other entries in it
    #[arg(long)]
    pub object: bool,
    /// GPU=FILE, or ID=FILE with an entry's whole id. If only GPUs are named, an empty host entry is added
    #[arg(value_name = "ENTRY", required = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(BundleEntry::parse))]
    pub sources: Vec<BundleEntry>,
}

/// One entry as the command line names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BundleEntry {
    pub id: String,
    pub named_by_gpu: bool,
    pub file: Arg,
}

impl BundleEntry {
    pub fn new(id: String, file: impl Into<Arg>) -> Self {
        Self { id, named_by_gpu: false, file: file.into() }
    }

    fn parse(argument: OsString) -> Result<Self> {
        let help = "help: write GPU=FILE, as in gfx90a=kernels.hsaco";
        let (name, file) = argument.split_once("=").with_context(|| format!("it names no file\n  {help}"))?;
        let (name, file) = (name.as_bytes().to_str()?, Arg::from(file));
        // An id is an offload kind and a triple; a GPU's name has at most two dashes.
        let dashes = name.split(':').next().unwrap_or_default().matches('-').count();
        if dashes > 2 || name.starts_with("host-") {
            return Ok(Self::new(name.to_owned(), file));
        }
        let target = TargetId::parse(name)?;
        let id = format!("hipv4-amdgcn-amd-amdhsa--{target}");
        if processor(&target.processor).is_none() {
            let meant = nearest(&target.processor, processor_names());
            let guess = meant.map(|meant| format!("did you mean {meant}? Or, ")).unwrap_or_default();
            let help = format!("{guess}for a GPU newer than hipdrv, give whole ids, as in {id}");
            bail!("unknown GPU '{}'\n  help: {help}", target.processor);
        }
        Ok(Self { id, named_by_gpu: true, file })
    }
}

impl Create {
    /// A plain fat binary.
    pub fn new(output: Arg, sources: Vec<BundleEntry>) -> Self {
        Self {
            output,
            align: PAGE,
            compress: None,
            compress_version: 2,
            compress_method: Method::Zstd,
            text: None,
            object: false,
            sources,
        }
    }

    pub(super) fn args(&self) -> Vec<Arg> {
        let mut options: Vec<String> = self.text.iter().map(|comment| format!("--text={comment}")).collect();
        options.extend(self.object.then(|| "--object".into()));
        options.extend((self.align != PAGE).then(|| format!("--align={}", self.align)));
        if let Some(level) = self.compress {
            options.push(level.map_or("--compress".into(), |level| format!("--compress={level}")));
            options.push(format!("--compress-version={}", self.compress_version));
            options.extend((self.compress_method == Method::Zlib).then(|| "--compress-method=zlib".into()));
        }
        let entry = |source: &BundleEntry| source.file.clone().with_prefix(&format!("{}=", source.id));
        options.into_iter().map(Arg::from).chain(self.sources.iter().map(entry)).collect()
    }
}

/// Each list has one item for each GPU.
#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Package {
    #[arg(short, long)]
    pub output: Arg,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=package::NEWEST_VERSION.into()))]
    pub format: u32,
    #[arg(long)]
    pub gpu: Vec<String>,
    #[arg(long)]
    pub triple: Vec<String>,
    #[arg(long)]
    pub features: Vec<String>,
    pub code: Vec<Arg>,
}

impl Package {
    pub(super) fn args(&self) -> Vec<Arg> {
        let mut args = args![format!("--format={}", self.format)];
        for (at, code) in self.code.iter().enumerate() {
            let values = [("gpu", &self.gpu), ("triple", &self.triple), ("features", &self.features)];
            args.extend(values.map(|(name, list)| format!("--{name}={}", list[at]).into()));
            args.push(code.clone());
        }
        args
    }
}
