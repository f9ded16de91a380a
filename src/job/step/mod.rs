//! A step is work that hipdrv does in process. Each prints itself as the `hipdrv bundle` command that
//! does the same, for `-###`, and is parsed from that command.

mod bundles;
mod rdc;
mod text;

pub use bundles::{Create, Package, Source};
pub use rdc::{Gather, Link, Object, Operand};
pub use text::{Database, Depfile, Preprocessed};

use super::{Arg, args};
use crate::formats::elf::unit_id;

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
    Host {
        #[arg(short, long)]
        output: Arg,
        file: Arg,
    },
    /// Write the host's preprocessed text, and after it digests of the GPUs' texts
    #[command(hide = true)]
    Preprocessed(Preprocessed),
    /// Join the depfiles of a source's jobs
    #[command(hide = true)]
    Depfile(Depfile),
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
    Copy {
        #[arg(short, long)]
        output: Arg,
        file: Arg,
    },
}

impl Step {
    pub fn output(&self) -> &Arg {
        match self {
            Self::Create(Create { output, .. })
            | Self::Package(Package { output, .. })
            | Self::Preprocessed(Preprocessed { output, .. })
            | Self::Placeholder { output }
            | Self::Layout { output }
            | Self::Embed { output, .. }
            | Self::Gather(Gather { link: Link { output, .. }, .. })
            | Self::Object(Object { link: Link { output, .. }, .. })
            | Self::Host { output, .. }
            | Self::Depfile(Depfile { output, .. })
            | Self::Database(Database { output, .. })
            | Self::Copy { output, .. } => output,
        }
    }

    /// Whether it is work enough to need a job slot.
    pub fn is_heavy(&self) -> bool {
        matches!(
            self,
            Self::Gather(_)
                | Self::Object(_)
                | Self::Host { .. }
                | Self::Create(Create { compress: Some(_), .. })
        )
    }

    /// What follows `hipdrv bundle`.
    pub fn words(&self) -> Vec<Arg> {
        let (name, words) = match self {
            Self::Create(create) => ("create", create.words()),
            Self::Placeholder { .. } => ("placeholder", Vec::new()),
            Self::Embed { unit, host_object, fat_binary, .. } => {
                let unit = unit.iter().map(|id| format!("--unit={id}").into());
                ("embed", unit.chain([host_object.clone(), fat_binary.clone()]).collect())
            }
            Self::Layout { .. } => ("layout", Vec::new()),
            Self::Package(package) => ("package", package.words()),
            Self::Gather(gather) => ("gather", gather.words()),
            Self::Object(object) => ("object", object.words()),
            Self::Host { file, .. } => ("host", vec![file.clone()]),
            Self::Preprocessed(Preprocessed { host, device, .. }) => {
                ("preprocessed", std::iter::once(host).chain(device).cloned().collect())
            }
            Self::Depfile(depfile) => ("depfile", depfile.words()),
            Self::Database(database) => ("database", database.words()),
            Self::Copy { file, .. } => ("copy", vec![file.clone()]),
        };
        [args![name, self.output().clone().with_prefix("--output=")], words].concat()
    }
}
