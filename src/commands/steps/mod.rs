//! The steps of a build that hipdrv does in process. `-###` prints each as `hipdrv bundle STEP`,
//! and the driver runs the very same words, so the two cannot differ.

mod rdc;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::formats::embed;
use crate::sys::disk::{Input, Releasing, write_named};

#[derive(clap::Subcommand)]
pub enum Step {
    /// Write what a host compile embeds while the fat binary is still being built
    Placeholder {
        #[arg(short, long)]
        output: PathBuf,
    },
    /// Put a fat binary in the place of a host object's placeholder
    Embed {
        #[arg(short, long)]
        output: PathBuf,
        host_object: PathBuf,
        fat_binary: PathBuf,
    },
    /// Put one GPU's code from the files of an -fgpu-rdc link into an archive
    Gather(rdc::Gather),
    /// Write the host object that holds the fat binary of an -fgpu-rdc link
    Object(rdc::Object),
    /// Copy an object or archive without its relocatable device code
    Host {
        #[arg(short, long)]
        output: PathBuf,
        file: PathBuf,
    },
    /// Join the depfiles of a source's jobs
    Depfile(text::Depfile),
    /// Write the compilation database entries of -MJ
    Database(text::Database),
    /// Copy a file
    Copy {
        #[arg(short, long)]
        output: PathBuf,
        file: PathBuf,
    },
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} does not hold the placeholder in .hip_fatbin alone\n  help: compile the host with the real fat binary"
)]
pub struct CannotEmbed(PathBuf);

pub fn run(step: Step) -> Result<()> {
    match step {
        Step::Placeholder { output } => write_named(&output, |out| out.write_all(embed::PLACEHOLDER)),
        Step::Embed { output, host_object, fat_binary } => {
            let inputs @ [host, fat_binary] = &[Input::open(&host_object)?, Input::open(&fat_binary)?];
            let placeholders = host.count(embed::PLACEHOLDER);
            let embedding = embed::prepare(host, placeholders, fat_binary).ok_or(CannotEmbed(host_object))?;
            write_named(&output, |out| embedding.write(&mut Releasing { inputs, out }))
        }
        Step::Gather(gather) => gather.run(),
        Step::Object(object) => object.run(),
        Step::Host { output, file } => rdc::host(&file, &output),
        Step::Depfile(depfile) => depfile.run(),
        Step::Database(database) => database.run(),
        Step::Copy { output, file } => {
            write_named(&output, |out| io::copy(&mut std::fs::File::open(file)?, out).map(drop))
        }
    }
}
