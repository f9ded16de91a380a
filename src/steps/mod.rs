//! Does the steps of a build that need no other program.

mod bundles;
mod preprocessed;
mod rdc;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::formats::elf::unit_id;
use crate::formats::offload::embed;
use crate::job::Arg;
use crate::job::step::Step;
use crate::sys::disk::{Input, Releasing, write_named};

/// Code reaches data by 32-bit distances, and only a 64-bit address refers to a fat binary.
const LAYOUT: &[u8] =
    b"SECTIONS { .hip_fatbin : ALIGN(CONSTANT(MAXPAGESIZE)) { *(.hip_fatbin) } } INSERT AFTER .bss;\n";

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} holds the placeholder outside .hip_fatbin, or another unit id than the stand-in\n  \
     help: compile the host with the real fat binary and unit id"
)]
pub struct CannotEmbed(PathBuf);

/// Does a step, with the paths of the plan's files. It fails with `CannotEmbed` where the job's fallback can
/// do the work.
pub fn run(step: &Step, paths: &[PathBuf]) -> Result<()> {
    let output = step.output().path(paths);
    match step {
        Step::Create(create) => bundles::create(create, paths),
        Step::Placeholder { .. } => write_named(&output, |out| out.write_all(embed::PLACEHOLDER)),
        Step::Embed { unit, host_object, fat_binary, .. } => {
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
        Step::Layout { .. } => write_named(&output, |out| out.write_all(LAYOUT)),
        Step::Package(package) => bundles::package(package, paths),
        Step::Gather(gather) => rdc::gather(gather, paths),
        Step::Object(object) => rdc::object(object, paths),
        Step::Host(step) => rdc::host(&step.file.path(paths), &output),
        Step::Preprocessed(preprocessed) => preprocessed::run(preprocessed, paths),
        Step::Depfile(depfile) => text::depfile(depfile, paths),
        Step::Database(database) => text::database(database, paths),
        Step::Copy(step) => write_named(&output, |out| {
            io::copy(&mut std::fs::File::open(step.file.path(paths))?, out).map(drop)
        }),
    }
}

fn open_all<'a>(files: impl IntoIterator<Item = &'a Arg>, paths: &[PathBuf]) -> Result<Vec<Input>> {
    files.into_iter().map(|file| Input::open(&file.path(paths))).collect()
}
