//! The steps of a build that hipdrv does in process. Each prints itself as the `hipdrv bundle` command
//! that does the same, for `-###`.

mod create;
mod package;
mod preprocessed;
mod rdc;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

pub use create::{Create, Source};
pub use package::Package;
pub use preprocessed::Preprocessed;
pub use rdc::{Gather, Link, Object, Operand};
pub use text::{Database, Depfile};

use crate::formats::{embed, unit_id};
use crate::plan::{Arg, args};
use crate::sys::disk::{Input, Releasing, write_named};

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

/// Code reaches data by 32-bit distances, and only a 64-bit address refers to a fat binary.
const LAYOUT: &[u8] =
    b"SECTIONS { .hip_fatbin : ALIGN(CONSTANT(MAXPAGESIZE)) { *(.hip_fatbin) } } INSERT AFTER .bss;\n";

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} holds the placeholder outside .hip_fatbin, or another unit id than the stand-in\n  \
     help: compile the host with the real fat binary and unit id"
)]
pub struct CannotEmbed(PathBuf);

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

    /// `paths` are those of the plan's files. Fails with `CannotEmbed` where the job's fallback can do it.
    pub fn run(&self, paths: &[PathBuf]) -> Result<()> {
        let output = self.output().path(paths);
        match self {
            Self::Create(create) => create.run(paths),
            Self::Placeholder { .. } => write_named(&output, |out| out.write_all(embed::PLACEHOLDER)),
            Self::Embed { unit, host_object, fat_binary, .. } => {
                let host_object = host_object.path(paths);
                let inputs @ [host, fat_binary] =
                    &[Input::open(&host_object)?, Input::open(&fat_binary.path(paths))?];
                let places = if unit.is_some() { unit_id::places(host) } else { Some(Vec::new()) };
                let embedding = embed::prepare(host, host.count(embed::PLACEHOLDER), fat_binary);
                let (places, embedding) = places.zip(embedding).ok_or(CannotEmbed(host_object))?;
                write_named(&output, |out| {
                    let id = unit.as_deref().unwrap_or_default();
                    embedding.write(&mut unit_id::Renaming::new(&places, id, Releasing { inputs, out }))
                })
            }
            Self::Layout { .. } => write_named(&output, |out| out.write_all(LAYOUT)),
            Self::Package(package) => package.run(paths),
            Self::Gather(gather) => gather.run(paths),
            Self::Object(object) => object.run(paths),
            Self::Host { file, .. } => rdc::host(&file.path(paths), &output),
            Self::Preprocessed(preprocessed) => preprocessed.run(paths),
            Self::Depfile(depfile) => depfile.run(paths),
            Self::Database(database) => database.run(paths),
            Self::Copy { file, .. } => write_named(&output, |out| {
                io::copy(&mut std::fs::File::open(file.path(paths))?, out).map(drop)
            }),
        }
    }
}
