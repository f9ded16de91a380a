//! Where clang's new offload driver differs from the old one. Its device compiles stop at bitcode, and
//! the links that its linker wrapper starts run the back end. We start those links ourselves.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result};

use super::compile::Product;
use super::lld::features;
use super::planner::{LinkParts, Planner};
use super::unit::TranslationUnit;
use crate::args::{Gpu, Id, Options, Phase, Sides};
use crate::job::step::{JoinPreprocessed, Package, Step};
use crate::job::{Action, Arg, FileId, Job, Side, args};
use crate::text::concat_os;
use crate::toolchain::NewDriver;

impl<'a> Planner<'a> {
    /// Returns the new driver if it would leave the device links to its linker wrapper. Device-only lines
    /// keep the old ones.
    pub fn wrapper(&self) -> Option<&'a NewDriver> {
        self.new_driver.filter(|_| self.invocation.sides != Sides::Device)
    }

    pub fn is_wrapped(&self) -> bool {
        self.wrapper().is_some()
    }

    pub fn defaults_to_lto(&self) -> bool {
        self.new_driver.is_some_and(|driver| driver.defaults_to_lto)
    }

    /// Plans both sides of a HIP source.
    pub fn with_new_driver(&mut self, unit: &TranslationUnit) -> Result<LinkParts> {
        // With LTO by default, `-S` bundles every side's text, even beside `-E`.
        let bundles_text = self.options.has(Id::Assemble) && self.defaults_to_lto() && !self.invocation.rdc;
        match self.invocation.phase {
            Phase::Dependencies | Phase::Syntax => self.both_sides_unfinished(unit),
            _ if bundles_text => self.both_sides_unfinished(unit),
            Phase::Preprocess => self.preprocessed(unit),
            _ if !self.invocation.rdc => self.fat_object(unit),
            _ => self.packaged(unit),
        }
    }

    /// `-E` shows the host's text, and then what tells a compiler cache of the GPUs' texts.
    fn preprocessed(&mut self, unit: &TranslationUnit) -> Result<LinkParts> {
        let device = self.device_parts(unit).into_iter().map(Arg::from).collect();
        let host = self.scratch(concat_os!(self.host_stem(unit), ".", self.host_extension()));
        self.compile(unit, None, Product::AsAsked, Some(host), None);
        if let Some(output) = self.host_output(unit)? {
            let step = JoinPreprocessed { output: output.into(), host: host.into(), device };
            self.step(unit.path(), Step::Preprocessed(step));
        }
        Ok(LinkParts::default())
    }

    /// Plans `-fgpu-rdc`, where the host's result holds every GPU's unlinked code.
    fn packaged(&mut self, unit: &TranslationUnit) -> Result<LinkParts> {
        let device: Vec<FileId> = self.gpus.iter().map(|gpu| self.wrapped_input(unit, gpu)).collect();
        let is_linked_now = self.invocation.phase == Phase::Link;
        if is_linked_now && (self.invocation.save_temps.is_none() || self.request.links_objects) {
            return Ok(LinkParts { host: self.part(unit, None), device });
        }
        let package = self.intermediate(self.package_name(unit));
        self.package(unit, &device, package)?;
        let host = match self.invocation.save_temps {
            Some(_) => self.host_in_stages(unit, package)?,
            None => self.host_around(unit, package)?,
        };
        let device = if is_linked_now { self.saved_copies(&self.host_stem(unit), device) } else { device };
        Ok(LinkParts { host, device })
    }

    /// One call with `-save-temps` would embed the package at each of its stages.
    fn host_in_stages(&mut self, unit: &TranslationUnit, package: FileId) -> Result<Option<FileId>> {
        let [text, bitcode] =
            [".hipi", ".bc"].map(|end| self.intermediate(concat_os!(self.host_stem(unit), end)));
        self.compile(unit, None, Product::Preprocessed, Some(text), None);
        self.compile(unit, None, Product::Unoptimized, Some(bitcode), Some(package));
        let Some(output) = self.host_output(unit)? else { return Ok(None) };
        let options = self.forwarded(unit.input, None);
        let mut args: Vec<Arg> = self.user_args(&options).into_iter().map(Arg::from).collect();
        args.extend(self.product_args(Product::AsAsked, &options).into_iter().map(Arg::from));
        args.extend(args!["-Qunused-arguments", "-o", output, "-x", "ir", bitcode]);
        self.add(Job::new(Side::Host, unit.path(), Action::Tool(self.clang(args)), vec![output]));
        Ok(Some(output))
    }

    pub fn package_name(&self, unit: &TranslationUnit) -> OsString {
        concat_os!(unit.input.stem(), "-hip-", self.facts.triple, ".out")
    }

    pub fn wrapped_input(&mut self, unit: &TranslationUnit, gpu: &'a Gpu) -> FileId {
        let extension = if self.defaults_to_lto() { self.host_extension() } else { "bc" };
        let file = self.intermediate(self.gpu_file(unit, gpu, &format!(".{extension}")));
        self.compile(unit, Some(gpu), Product::ForWrapper, Some(file), None);
        file
    }

    /// The options that make a device-only call run the `-cc1` line that a call for both sides would.
    pub fn wrapped_product_args(&self, options: &Options) -> Vec<&'static str> {
        let invocation = self.invocation;
        let choice = options.choice(Id::OffloadLto, Id::NoOffloadLto);
        let unlinked = if invocation.rdc { &["-c"][..] } else { &["-c", "-fhip-emit-relocatable"] };
        if !self.defaults_to_lto() {
            let args = if choice == Some(true) { unlinked } else { &["-c", "-emit-llvm"] };
            let order = &["-Xclang", "-emit-llvm-uselists"][..if choice == Some(true) { 2 } else { 0 }];
            // That version's saved bitcode is the front end's, and is linked as it is.
            let passes = invocation.save_temps.map_or(&[][..], |_| &["-Xclang", "-disable-llvm-passes"]);
            return [args, order, passes].concat();
        }
        let args = match invocation.phase {
            Phase::Assembly if choice == Some(false) && !invocation.emit_llvm => &["-S"],
            Phase::Assembly => &["-S", "-emit-llvm"][..],
            _ if invocation.emit_llvm => &["-c", "-emit-llvm"],
            _ => unlinked,
        };
        [args, choice.map_or(&["-foffload-lto"], |_| &[])].concat()
    }

    pub fn package(&mut self, unit: &TranslationUnit, code: &[FileId], output: FileId) -> Result<()> {
        let driver = self.new_driver.context("only the new offload driver has packages")?;
        let gpus = self.gpus;
        let features_of = |gpu: &Gpu| {
            let (mut of_id, own) = features(gpu, &self.options_of(Some(gpu)));
            of_id.retain(|_| driver.links_with_features);
            of_id.reverse();
            if driver.defaults_to_lto { [own, of_id].concat().join(",") } else { String::new() }
        };
        let package = Package {
            output: output.into(),
            format: self.tools.package_version(driver)?,
            gpu: gpus.iter().map(|gpu| gpu.id.to_string()).collect(),
            triple: gpus.iter().map(|gpu| self.device_triple(Some(&gpu.id)).to_owned()).collect(),
            features: gpus.iter().map(features_of).collect(),
            code: code.iter().copied().map(Arg::from).collect(),
        };
        self.step(unit.path(), Step::Package(package));
        Ok(())
    }

    /// Clang packs the links' inputs only for its wrapper to unpack them. `-save-temps` keeps both.
    pub fn unpacked(&mut self, unit: &TranslationUnit, code: Vec<FileId>) -> Result<Vec<FileId>> {
        if !self.is_wrapped() || self.invocation.save_temps.is_none() {
            return Ok(code);
        }
        let package = self.intermediate(self.bundle_name(unit.input.stem(), "out"));
        self.package(unit, &code, package)?;
        Ok(self.saved_copies(&concat_os!(unit.input.stem(), "-hip-", self.device_triple(None)), code))
    }

    fn saved_copies(&mut self, stem: &OsStr, code: Vec<FileId>) -> Vec<FileId> {
        let gpus = self.gpus;
        let copy = |(gpu, file): (&Gpu, FileId)| {
            let end = format!("-{}-{}.o", self.device_triple(Some(&gpu.id)), gpu.id);
            let copy = self.intermediate(concat_os!(stem, end));
            self.copy(None, file, copy);
            copy
        };
        gpus.iter().zip(code).map(copy).collect()
    }

    /// The name that the wrapper gives a code object on its way into `result`.
    pub fn image_name(&self, result: &OsStr, gpu: &Gpu) -> OsString {
        let architecture = self.device_triple(Some(&gpu.id)).split('-').next().unwrap_or_default();
        concat_os!(result, format!(".{architecture}.{}.img", gpu.id))
    }
}
