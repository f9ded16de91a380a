//! `--offload-device-only` and `--genco`: GPU code with no host object around it.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::compile::{Product, source_args};
use super::planner::{LinkParts, Planner};
use super::unit::TranslationUnit;
use crate::args::{Gpu, Id, Input, Language, Phase, Sides};
use crate::job::{Arg, FileId, args};
use crate::text::{as_operand, concat_os};

impl Planner<'_> {
    fn bundle_choice(&self) -> Option<bool> {
        self.options.choice(Id::BundleOutput, Id::NoBundleOutput)
    }

    fn bundles_code_objects(&self) -> bool {
        self.invocation.sides != Sides::Device || self.bundle_choice() != Some(false)
    }

    /// Adds the file that lld writes. It is the line's own output, unless a bundle follows.
    pub fn code_object(&mut self, name: OsString) -> Result<FileId> {
        if self.bundles_code_objects() { Ok(self.intermediate(name)) } else { self.output(name) }
    }

    pub fn device_only(&mut self, unit: &TranslationUnit) -> Result<LinkParts> {
        let (invocation, gpus) = (self.invocation, self.gpus);
        let is_unfinished = invocation.phase < Phase::Object || invocation.emit_llvm || invocation.rdc;
        let mut device = Vec::new();
        if self.links_across_inputs() && !is_unfinished {
            device = gpus.iter().map(|gpu| self.linkable(unit, gpu)).collect();
        } else if invocation.phase == Phase::Syntax || self.links_across_inputs() {
            device = self.device_parts(unit);
        } else if is_unfinished && self.bundle_choice() == Some(true) {
            let parts = self.device_parts(unit);
            self.bundle_unfinished(unit, &parts)?;
        } else if is_unfinished || invocation.relocatable {
            for gpu in gpus {
                let name = self.default_name(&self.gpu_file(unit, gpu, ""), self.device_extension());
                let output = self.output(name)?;
                if is_unfinished {
                    self.compile(unit, Some(gpu), Product::AsAsked, Some(output), None);
                } else {
                    self.device_object(unit, gpu, output);
                }
            }
        } else {
            let code_objects = self.code_objects(unit)?;
            self.bundle_as_output(unit.path(), unit.input, &code_objects)?;
        }
        Ok(LinkParts { host: None, device })
    }

    /// Makes the fat binary the line's output, unless the code objects are.
    fn bundle_as_output(&mut self, source: Option<&Path>, input: &Input, code: &[FileId]) -> Result<()> {
        if !self.bundles_code_objects() {
            return Ok(());
        }
        let output = self.output(self.fat_binary_name(input))?;
        self.bundle_code_objects(source, code, output)
    }

    fn bundle_unfinished(&mut self, unit: &TranslationUnit, parts: &[FileId]) -> Result<()> {
        if self.new_driver.is_none() {
            let stem = concat_os!(unit.input.stem(), "-hip-", self.device_triple(None));
            let output = self.output(self.default_name(&stem, self.device_extension()))?;
            self.bundle_parts(unit, parts, None, output)
        } else if self.invocation.rdc && self.invocation.phase > Phase::Preprocess {
            let output = self.output(self.package_name(unit))?;
            self.package(unit, parts, output)
        } else {
            self.bundle_as_output(unit.path(), unit.input, parts)
        }
    }

    /// Turns another compiler's IR or assembly into a device object for each GPU.
    pub fn foreign_code(&mut self, unit: &TranslationUnit) -> Result<LinkParts> {
        let language = unit.input.language();
        ensure!(
            language != Language::CFamily,
            "--genco cannot tell what GPU code '{}' holds\n  help: if it is HIP, put '-x hip' before it",
            unit.input.path.display()
        );
        let mut device = Vec::new();
        for gpu in self.gpus {
            let object = self.intermediate(self.gpu_file(unit, gpu, ".o"));
            let links_itself =
                self.facts.major >= 17 || self.options.in_force(Id::NoGpuLib, Id::GpuLib).is_some();
            let input = if language == Language::Ir && !links_itself {
                args!["-nogpulib", "-x", "ir", self.with_device_libraries(unit, gpu)?]
            } else {
                source_args(unit.input)
            };
            self.for_gpu_directly(unit, gpu, input, object);
            device.push(object);
        }
        Ok(LinkParts { host: None, device })
    }

    /// Older clang links the device libraries into sources only, not into IR.
    fn with_device_libraries(&mut self, unit: &TranslationUnit, gpu: &Gpu) -> Result<FileId> {
        let mut options = self.user_args(&self.forwarded(unit.input, Some(gpu)));
        options.push(format!("--offload-arch={}", gpu.id).into());
        let linked = self.intermediate(self.gpu_file(unit, gpu, ".linked.bc"));
        let mut args = args!["--only-needed", "--internalize", "--suppress-warnings"];
        args.extend(args!["-o", linked, as_operand(&unit.input.path)]);
        args.extend(self.tools.device_libraries(&options)?.into_iter().map(Arg::from));
        self.tool(Some(gpu), "llvm-link", args, linked)?;
        Ok(linked)
    }

    /// The device code of all inputs, linked for each GPU.
    pub fn device_only_link(&mut self) -> Result<()> {
        let first = self.invocation.line.inputs().next().context("no input files")?;
        if self.invocation.emit_llvm {
            for (position, gpu) in self.gpus.iter().enumerate() {
                let output = self.output(concat_os!(self.device_stem(first.stem(), &gpu.id), ".bc"))?;
                let args = [args!["-o", output], self.device_inputs(position)?].concat();
                self.tool(Some(gpu), "llvm-link", args, output)?;
            }
            return Ok(());
        }
        let code_objects = self.link_all_device_code()?;
        self.bundle_as_output(None, first, &code_objects)
    }
}
