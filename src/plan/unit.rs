//! The jobs of one source, by phase and side.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::compile::Product;
use super::planner::{LinkParts, Planner};
use super::unit_id::id_in;
use crate::args::{Gpu, Id, Input, Phase, Sides, Trait};
use crate::job::step::Step;
use crate::job::{Action, Arg, FileId, Side, args};
use crate::text::concat_os;
use crate::toolchain::Unmodelled;

/// A source, with its unit id.
pub struct TranslationUnit<'a> {
    pub input: &'a Input,
    /// The options that give all of the source's jobs one unit id.
    pub id: Vec<OsString>,
}

impl TranslationUnit<'_> {
    pub fn path(&self) -> Option<&Path> {
        Some(&self.input.path)
    }

    fn with_id(&self, id: Option<Vec<OsString>>) -> Self {
        Self { input: self.input, id: id.unwrap_or_else(|| self.id.clone()) }
    }
}

impl<'a> Planner<'a> {
    pub fn source(&mut self, index: usize, input: &'a Input) -> Result<LinkParts> {
        let id = if input.is_hip() { self.unit_id(index, input) } else { Vec::new() };
        let (unit, invocation) = (TranslationUnit { input, id }, self.invocation);
        let is_unfinished = invocation.phase < Phase::Object || invocation.emit_llvm;
        self.check_recorded_lines(input)?;
        match (invocation.sides, input.is_hip()) {
            _ if invocation.phase == Phase::Dependencies => self.list_dependencies(&unit),
            (Sides::Device, true) => self.device_only(&unit),
            (Sides::Device, false) if invocation.links_foreign_code => self.foreign_code(&unit),
            (Sides::Device, false) if invocation.phase == Phase::Link => Ok(LinkParts::default()),
            (Sides::Both, true) if self.new_driver.is_some() => self.with_new_driver(&unit),
            (Sides::Both, true) if is_unfinished || invocation.rdc => self.both_sides_unfinished(&unit),
            (Sides::Both, true) => self.fat_object(&unit),
            _ => {
                let (output, first) = (self.host_output(&unit)?, self.plan.jobs.len());
                self.compile(&unit, None, Product::AsAsked, output, None);
                // After a failure clang skips what offloads. For its new driver that is all of a line with HIP.
                let has_hip = invocation.line.inputs().any(|input| input.is_hip());
                let offloads = input.is_hip() || has_hip && self.new_driver.is_some();
                self.plan.jobs[first..].iter_mut().for_each(|job| job.runs_after_failure = !offloads);
                Ok(LinkParts { host: output, device: Vec::new() })
            }
        }
    }

    /// Clang may build for other GPUs than we do, and has then not said what ours record.
    fn check_recorded_lines(&self, input: &Input) -> Result<(), Unmodelled> {
        let sides = self.invocation.sides;
        let gpus = self.gpus.iter().filter(|_| input.is_hip() && sides != Sides::Host).map(Some);
        let mut all = gpus.chain((sides != Sides::Device).then_some(None));
        if self.request.recorded.is_empty() || all.all(|gpu| self.recorded_line(input, gpu).is_some()) {
            return Ok(());
        }
        Err(Unmodelled("it records clang's own command line in the output".into()))
    }

    /// Names a file of one source for one GPU, as clang does.
    pub fn gpu_file(&self, unit: &TranslationUnit, gpu: &Gpu, end: &str) -> OsString {
        concat_os!(self.device_stem(unit.input.stem(), &gpu.id), end)
    }

    pub fn host_stem(&self, unit: &TranslationUnit) -> OsString {
        let stem = unit.input.stem();
        if unit.input.is_hip() { concat_os!(stem, "-host-", self.facts.triple) } else { stem.into() }
    }

    /// The suffix of the file that the line's phase makes of the host's side.
    pub fn host_extension(&self) -> &'static str {
        match (self.invocation.phase, self.invocation.emit_llvm) {
            (Phase::Dependencies, _) => "d",
            (Phase::Preprocess | Phase::Syntax, _) => self.facts.preprocessed_extension(),
            (Phase::Assembly, true) => "ll",
            (Phase::Assembly, false) => "s",
            (Phase::Object | Phase::Link, true) => "bc",
            (Phase::Object | Phase::Link, false) => "o",
        }
    }

    pub fn device_extension(&self) -> &'static str {
        match self.host_extension() {
            same if self.defaults_to_lto() => same,
            "s" if self.invocation.rdc => "ll",
            "o" if self.invocation.rdc => "bc",
            same => same,
        }
    }

    /// The finished result of a source: an output, or an object for the link.
    pub fn host_output(&mut self, unit: &TranslationUnit) -> Result<Option<FileId>> {
        Ok(match self.invocation.phase {
            Phase::Syntax => None,
            Phase::Link => Some(self.intermediate(concat_os!(self.host_stem(unit), ".o"))),
            _ => Some(self.output(self.default_name(unit.input.stem(), self.host_extension()))?),
        })
    }

    /// Compiles one side's part of a bundle.
    pub fn part(&mut self, unit: &TranslationUnit, gpu: Option<&'a Gpu>) -> Option<FileId> {
        let name = match gpu {
            Some(gpu) => self.gpu_file(unit, gpu, &format!(".{}", self.device_extension())),
            None => concat_os!(self.host_stem(unit), ".", self.host_extension()),
        };
        let file = (self.invocation.phase != Phase::Syntax).then(|| self.intermediate(name));
        let product = if gpu.is_some() && self.is_wrapped() { Product::ForWrapper } else { Product::AsAsked };
        self.compile(unit, gpu, product, file, None);
        file
    }

    pub fn device_parts(&mut self, unit: &TranslationUnit) -> Vec<FileId> {
        self.gpus.iter().filter_map(|gpu| self.part(unit, Some(gpu))).collect()
    }

    /// Plans `-E`, `-S`, `-emit-llvm`, `-fsyntax-only` and the old driver's `-fgpu-rdc`. Every side's result
    /// goes into one bundle, or else to the link.
    pub fn both_sides_unfinished(&mut self, unit: &TranslationUnit) -> Result<LinkParts> {
        let device = self.device_parts(unit);
        let host = self.part(unit, None);
        if self.invocation.phase != Phase::Link
            && let Some(output) = self.host_output(unit)?
        {
            self.bundle_parts(unit, &device, host, output)?;
        }
        Ok(LinkParts { host, device })
    }

    /// Compiles a device object, or under `-foffload-lto` bitcode, for lld.
    pub fn linkable(&mut self, unit: &TranslationUnit, gpu: &'a Gpu) -> FileId {
        if self.is_wrapped() {
            return self.wrapped_input(unit, gpu);
        }
        if self.options.for_gpu(gpu).in_force(Id::OffloadLto, Id::NoOffloadLto).is_some() {
            let bitcode = self.intermediate(self.gpu_file(unit, gpu, ".bc"));
            let product = if self.new_driver.is_some() { Product::DeviceObject } else { Product::Bitcode };
            self.compile(unit, Some(gpu), product, Some(bitcode), None);
            return bitcode;
        }
        let object = self.intermediate(self.gpu_file(unit, gpu, ".o"));
        self.device_object(unit, gpu, object);
        object
    }

    pub fn device_object(&mut self, unit: &TranslationUnit, gpu: &'a Gpu, object: FileId) {
        if self.facts.features.emits_relocatable || self.invocation.save_temps.is_none() {
            self.compile(unit, Some(gpu), Product::DeviceObject, Some(object), None);
            return;
        }
        // Older clang's only way to an object would turn each saved stage into one.
        let assembly = self.intermediate(self.gpu_file(unit, gpu, ".s"));
        self.compile(unit, Some(gpu), Product::Assembly, Some(assembly), None);
        self.for_gpu_directly(unit, gpu, args!["-x", "assembler", assembly], object);
    }

    pub fn code_objects(&mut self, unit: &TranslationUnit) -> Result<Vec<FileId>> {
        // The HIP runtime gives each fat binary's code object an HSA executable of its own. A program that
        // loads code objects itself may put several in one, where no two can define the same symbol.
        let stand_in = self.stand_in_id().filter(|_| self.invocation.sides != Sides::Device);
        let (unit, gpus) = (&unit.with_id(stand_in), self.gpus);
        let compile = |gpu: &'a Gpu| {
            if gpu.id.is_spirv() { self.spirv_bitcode(unit, gpu) } else { Ok(self.linkable(unit, gpu)) }
        };
        let objects = gpus.iter().map(compile).collect::<Result<_>>()?;
        let objects = self.unpacked(unit, objects)?;
        let mut linked = Vec::new();
        for (gpu, object) in gpus.iter().zip(objects) {
            if gpu.id.is_spirv() {
                linked.push(self.translate_to_spirv(unit, gpu, object)?);
                continue;
            }
            let output = self.code_object(if self.is_wrapped() {
                self.image_name(&self.fat_binary_name(unit.input), gpu)
            } else {
                self.gpu_file(unit, gpu, ".out")
            })?;
            self.device_link(Some(unit), gpu, args![object], output)?;
            // Clang links each GPU's code before it compiles the next, unless its wrapper links them all.
            if !self.is_wrapped()
                && let [earlier @ .., link] = &mut self.plan.jobs[..]
                && let Some(compile) = earlier.iter().rfind(|job| job.outputs.contains(&object))
            {
                link.rank = compile.rank;
            }
            linked.push(output);
        }
        Ok(linked)
    }

    pub fn fat_binary_name(&self, input: &Input) -> OsString {
        self.bundle_name(input.path.file_name().unwrap_or_default(), "hipfb")
    }

    /// Plans the usual case, which is a host object with the fat binary in it.
    pub fn fat_object(&mut self, unit: &TranslationUnit) -> Result<LinkParts> {
        let code_objects = self.code_objects(unit)?;
        let fat_binary = self.intermediate(self.fat_binary_name(unit.input));
        self.bundle_code_objects(unit.path(), &code_objects, fat_binary)?;
        if self.is_wrapped() && self.invocation.save_temps.is_some() {
            let twin = self.intermediate(concat_os!(self.fat_binary_name(unit.input), ".hipfb"));
            self.copy(None, fat_binary, twin);
        }
        Ok(LinkParts { host: self.host_around(unit, fat_binary)?, device: Vec::new() })
    }

    /// Compiles the host with a fat binary in it, or with a package under the new driver's `-fgpu-rdc`.
    pub fn host_around(&mut self, unit: &TranslationUnit, fat_binary: FileId) -> Result<Option<FileId>> {
        let output = self.host_output(unit)?;
        let is_plain_elf = self.host_extension() == "o"
            && self.invocation.save_temps.is_none()
            && self.host_options.in_force(Id::Lto, Id::NoLto).is_none()
            && !self.host_options.have(Trait::EmbedsBitcode);
        let (Some(object), true) = (output, is_plain_elf) else {
            self.compile(unit, None, Product::AsAsked, output, Some(fat_binary));
            return Ok(output);
        };
        // The host compiles beside the GPUs, and gets its fat binary afterwards.
        let placeholder = self.placeholder();
        let bare = self.scratch(concat_os!(self.host_stem(unit), ".bare.o"));
        // Sanitizers name sections after a hash of the object's symbols, the id among them.
        let stand_in = self.stand_in_id().filter(|_| !self.host_options.have(Trait::Sanitizes));
        let compiled = unit.with_id(stand_in.clone());
        let mut again = self.compile(&compiled, None, Product::AsAsked, Some(bare), Some(placeholder));
        for arg in &mut again.args {
            match arg {
                Arg::File(_, file) if *file == placeholder => *file = fat_binary,
                Arg::File(_, file) if *file == bare => *file = object,
                Arg::Text(arg) if stand_in.is_some() && *arg == compiled.id[0] => *arg = unit.id[0].clone(),
                _ => {}
            }
        }
        let embed = Step::Embed {
            output: object.into(),
            unit: stand_in.and_then(|_| id_in(&unit.id[0])),
            host_object: bare.into(),
            fat_binary: fat_binary.into(),
        };
        if let Action::Step { fallback, .. } = &mut self.step(unit.path(), embed).action {
            *fallback = Some(again);
        }
        Ok(output)
    }

    fn placeholder(&mut self) -> FileId {
        if let Some(file) = self.placeholder {
            return file;
        }
        let file = self.scratch("placeholder.hipfb");
        self.step(None, Step::Placeholder { output: file.into() });
        self.placeholder = Some(file);
        file
    }
}

pub fn side_of(gpu: Option<&Gpu>) -> Side {
    gpu.map_or(Side::Host, |gpu| Side::Device(gpu.id.clone()))
}
