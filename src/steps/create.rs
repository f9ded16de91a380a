//! The step that writes an offload bundle.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::formats::offload::bundle::{self, Entry};
use crate::formats::offload::{compressed, rdc_object};
use crate::job::step::{BundleEntry, Create};
use crate::sys::disk::{Input, Releasing, write_named};

pub fn run(step: &Create, paths: &[PathBuf]) -> Result<()> {
    let inputs: Vec<Input> =
        step.sources.iter().map(|source| Input::open(&source.file.path(paths))).collect::<Result<_>>()?;
    let host_id = format!("host-{}-unknown-linux-gnu-", std::env::consts::ARCH);
    let mut entries = Vec::new();
    if step.sources.iter().all(|source| source.named_by_gpu) {
        entries.push(Entry { id: &host_id, content: &[] });
    }
    let path = step.output.path(paths);
    let output = fs::canonicalize(&path).ok().filter(|output| output.is_file());
    for (BundleEntry { id, file, .. }, content) in step.sources.iter().zip(&inputs) {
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
        let level = level.unwrap_or(compressed::DEFAULT_LEVEL);
        out.write_all(&compressed::compress(&plain.out, step.compress_version, level)?)
    })
}
