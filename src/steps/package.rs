//! The step that packs each GPU's unlinked code for an `-fgpu-rdc` object of the new driver.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::formats::offload::package::{self, Image};
use crate::job::step::Package;
use crate::sys::disk::{Input, write_named};

pub fn run(step: &Package, paths: &[PathBuf]) -> Result<()> {
    ensure!(
        [step.gpu.len(), step.triple.len(), step.features.len()] == [step.code.len(); 3],
        "the lists differ in length\n  help: give --gpu, --triple and --features once for each file"
    );
    let files: Vec<PathBuf> = step.code.iter().map(|code| code.path(paths)).collect();
    let inputs: Vec<Input> = files.iter().map(|file| Input::open(file)).collect::<Result<_>>()?;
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
