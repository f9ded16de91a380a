//! The step that packs each GPU's unlinked code for an `-fgpu-rdc` object of the new driver.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::formats::package::{self, Image};
use crate::plan::{Arg, args};
use crate::sys::disk::{Input, write_named};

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
    pub(super) fn words(&self) -> Vec<Arg> {
        let mut words = args![format!("--format={}", self.format)];
        for (((gpu, triple), features), code) in
            self.gpu.iter().zip(&self.triple).zip(&self.features).zip(&self.code)
        {
            words.extend(args![
                format!("--gpu={gpu}"),
                format!("--triple={triple}"),
                format!("--features={features}")
            ]);
            words.push(code.clone());
        }
        words
    }

    pub fn run(&self, paths: &[PathBuf]) -> Result<()> {
        ensure!(
            [self.gpu.len(), self.triple.len(), self.features.len()] == [self.code.len(); 3],
            "the lists differ in length\n  help: give --gpu, --triple and --features once for each file"
        );
        let files: Vec<PathBuf> = self.code.iter().map(|code| code.path(paths)).collect();
        let inputs: Vec<Input> = files.iter().map(|file| Input::open(file)).collect::<Result<_>>()?;
        let image = |at: usize| {
            let strings =
                [("arch", &*self.gpu[at]), ("triple", &self.triple[at]), ("feature", &self.features[at])];
            Image {
                extension: files[at].extension().and_then(OsStr::to_str).unwrap_or_default(),
                strings: strings.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
                content: &inputs[at],
            }
        };
        let images: Vec<Image> = (0..files.len()).map(image).collect();
        write_named(&self.output.path(paths), |out| package::write(out, self.format, &images))
    }
}
