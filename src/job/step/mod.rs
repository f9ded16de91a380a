//! A step is work that hipdrv does in process. Each prints itself as the `hipdrv bundle` command that
//! does the same, for `-###`, and is parsed from that command.

mod bundles;
mod rdc;

use std::ffi::OsString;
use std::path::PathBuf;

pub use bundles::{BundleEntry, Create, Package};
pub use rdc::{Gather, LinkOperand, Object, RdcLink};

use super::{Arg, args};
use crate::formats::elf::unit_id;
use crate::text::concat_os;

#[derive(Debug, Clone, PartialEq, Eq, clap::Subcommand)]
pub enum Step {
    /// Pack code objects into a bundle
    Create(Create),
    /// Write what a host compile embeds while the fat binary is still being built
    #[command(hide = true)]
    Placeholder {
        #[arg(short, long)]
        output: Arg,
    },
    /// Put a fat binary in the place of a host object's placeholder
    #[command(hide = true)]
    Embed {
        #[arg(short, long)]
        output: Arg,
        /// The unit id to write in the place of its stand-in
        #[arg(long, value_parser = unit_id::parse)]
        unit: Option<String>,
        host_object: Arg,
        fat_binary: Arg,
    },
    /// Pack each GPU's code for an -fgpu-rdc object of the new offload driver
    #[command(hide = true)]
    Package(Package),
    /// Put one GPU's code from the files of an -fgpu-rdc link into an archive
    #[command(hide = true)]
    Gather(Gather),
    /// Write the host object that holds the fat binary of an -fgpu-rdc link
    #[command(hide = true)]
    Object(Object),
    /// Copy an object or archive without its relocatable device code
    #[command(hide = true)]
    Host(Transform),
    /// Write the host's preprocessed text, and after it digests of the GPUs' texts
    #[command(hide = true)]
    Preprocessed(JoinPreprocessed),
    /// Join the depfiles of a source's jobs
    #[command(hide = true)]
    Depfile(JoinDepfiles),
    /// Write the compilation database entries of -MJ
    #[command(hide = true)]
    Database(Database),
    /// Write the linker script that puts fat binaries after a program's code and data
    #[command(hide = true)]
    Layout {
        #[arg(short, long)]
        output: Arg,
    },
    /// Copy a file
    #[command(hide = true)]
    Copy(Transform),
}

/// A step that makes one file from another.
#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Transform {
    #[arg(short, long)]
    pub output: Arg,
    pub file: Arg,
}

impl Step {
    pub fn output(&self) -> &Arg {
        match self {
            Self::Create(Create { output, .. })
            | Self::Package(Package { output, .. })
            | Self::Preprocessed(JoinPreprocessed { output, .. })
            | Self::Placeholder { output }
            | Self::Layout { output }
            | Self::Embed { output, .. }
            | Self::Gather(Gather { link: RdcLink { output, .. }, .. })
            | Self::Object(Object { link: RdcLink { output, .. }, .. })
            | Self::Depfile(JoinDepfiles { output, .. })
            | Self::Database(Database { output, .. }) => output,
            Self::Host(step) | Self::Copy(step) => &step.output,
        }
    }

    /// Whether it is work enough to need a job slot.
    pub fn is_heavy(&self) -> bool {
        let compresses = matches!(self, Self::Create(Create { compress: Some(_), .. }));
        compresses || matches!(self, Self::Gather(_) | Self::Object(_) | Self::Host(_))
    }

    /// Returns the arguments that follow `hipdrv bundle`.
    pub fn args(&self) -> Vec<Arg> {
        let (name, args) = match self {
            Self::Create(create) => ("create", create.args()),
            Self::Placeholder { .. } => ("placeholder", Vec::new()),
            Self::Embed { unit, host_object, fat_binary, .. } => {
                let unit = unit.iter().map(|id| format!("--unit={id}").into());
                ("embed", unit.chain([host_object.clone(), fat_binary.clone()]).collect())
            }
            Self::Layout { .. } => ("layout", Vec::new()),
            Self::Package(package) => ("package", package.args()),
            Self::Gather(step) => {
                ("gather", [args![format!("--gpu={}", step.gpu)], step.link.args()].concat())
            }
            Self::Object(object) => ("object", object.args()),
            Self::Host(step) => ("host", vec![step.file.clone()]),
            Self::Preprocessed(step) => {
                ("preprocessed", [std::slice::from_ref(&step.host), &step.device].concat())
            }
            Self::Depfile(depfile) => ("depfile", depfile.args()),
            Self::Database(database) => ("database", database.args()),
            Self::Copy(step) => ("copy", vec![step.file.clone()]),
        };
        [args![name, self.output().clone().with_prefix("--output=")], args].concat()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct JoinDepfiles {
    #[arg(short, long)]
    pub output: Arg,
    /// Quoted for make
    #[arg(long)]
    pub target: OsString,
    /// Add an empty rule for each file but the sources
    #[arg(long)]
    pub phony: bool,
    /// Put a blank line before each, as clang 15 does
    #[arg(long)]
    pub spaced: bool,
    #[arg(long)]
    pub source: Vec<OsString>,
    pub parts: Vec<Arg>,
}

impl JoinDepfiles {
    fn args(&self) -> Vec<Arg> {
        let mut args = args![concat_os!("--target=", self.target)];
        args.extend(self.phony.then(|| "--phony".into()));
        args.extend(self.spaced.then(|| "--spaced".into()));
        args.extend(self.source.iter().map(|source| concat_os!("--source=", source).into()));
        [args, self.parts.clone()].concat()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Database {
    #[arg(short, long)]
    pub output: Arg,
    #[arg(long)]
    pub directory: PathBuf,
    #[arg(long)]
    pub file: Vec<PathBuf>,
    /// What each file is compiled to
    #[arg(long)]
    pub result: Vec<PathBuf>,
    pub arguments: Vec<OsString>,
}

impl Database {
    fn args(&self) -> Vec<Arg> {
        let mut args = args![concat_os!("--directory=", self.directory)];
        for (file, result) in self.file.iter().zip(&self.result) {
            args.extend(args![concat_os!("--file=", file), concat_os!("--result=", result)]);
        }
        args.push("--".into());
        args.extend(self.arguments.iter().map(Arg::from));
        args
    }
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct JoinPreprocessed {
    #[arg(short, long)]
    pub output: Arg,
    pub host: Arg,
    pub device: Vec<Arg>,
}
