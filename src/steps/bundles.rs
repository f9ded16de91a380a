//! The steps that pack each side's code into one file.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::open_all;
use crate::formats::offload::bundle::{self, Entry};
use crate::formats::offload::package::{self, Image};
use crate::formats::offload::{compressed, rdc_object};
use crate::job::step::{BundleEntry, Create, Package};
use crate::sys::disk::{Releasing, write_named};

pub fn create(step: &Create, paths: &[PathBuf]) -> Result<()> {
    let inputs = open_all(step.sources.iter().map(|source| &source.file), paths)?;
    let host_id = format!("host-{}-unknown-linux-gnu-", std::env::consts::ARCH);
    let mut entries = Vec::new();
    if step.sources.iter().all(|source| source.named_by_gpu) {
        entries.push(Entry { id: &host_id, content: &[] });
    }
    let path = step.output.path(paths);
    let output = fs::canonicalize(&path).ok().filter(|output| output.is_file());
    for (BundleEntry { id, file, .. }, content) in step.sources.iter().zip(&inputs) {
        let file = file.path(paths);
        if entries.iter().any(|entry| entry.id == id) {
            bail!("{id} is given twice\n  help: give each entry once");
        }
        if output.is_some() && fs::canonicalize(&file).ok() == output {
            bail!("{} is both an input and the output\n  help: give -o another name", file.display());
        }
        entries.push(Entry { id, content });
    }
    let is_host_elf =
        |entry: &&Entry| entry.id.starts_with("host-") && entry.content.starts_with(&object::elf::ELFMAG);
    write_named(&path, |out| {
        let out = &mut Releasing { inputs: &inputs, out };
        if let Some(comment) = &step.text {
            return bundle::write_text(out, &entries, comment);
        }
        if let Some(host) = entries.iter().find(is_host_elf).filter(|_| step.object) {
            return rdc_object::write_elf(out, host.content, &entries);
        }
        let Some(level) = step.compress else { return bundle::write(out, &entries, step.align) };
        // Compressed in one piece, as clang does it: a stream would give other bytes.
        let mut plain = Releasing { inputs: &inputs, out: Vec::new() };
        bundle::write(&mut plain, &entries, step.align)?;
        out.write_all(&compressed::compress(&plain.out, step.compress_version, step.compress_method, level)?)
    })
}

pub fn package(step: &Package, paths: &[PathBuf]) -> Result<()> {
    ensure!(
        [step.gpu.len(), step.triple.len(), step.features.len()] == [step.code.len(); 3],
        "the lists differ in length\n  help: give --gpu, --triple and --features once for each file"
    );
    let files: Vec<PathBuf> = step.code.iter().map(|code| code.path(paths)).collect();
    let inputs = open_all(&step.code, paths)?;
    let image = |at: usize| {
        let strings =
            [("arch", &*step.gpu[at]), ("triple", &step.triple[at]), ("feature", &step.features[at])];
        Image {
            extension: files[at].extension().and_then(OsStr::to_str).unwrap_or_default(),
            strings: strings.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
            content: &inputs[at],
        }
    };
    let images: Vec<Image> = (0..files.len()).map(image).collect();
    write_named(&step.output.path(paths), |out| package::write(out, step.format, &images))
}
