//! The jobs of one source, by phase and side.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::compile::Product;
use super::planner::{Compiled, DEVICE_PART, Planner};
use super::{Action, Arg, FileId, Side, args};
use crate::args::{Effect, Gpu, Id, Input, Phase, Route, Scope, Sides};
use crate::steps::Step;
use crate::sys::disk::entry::{digest_of, hex};
use crate::text::{concat_os, relative_to};

pub struct Unit<'a> {
    pub input: &'a Input,
    /// The options that give all of the source's jobs one unit id.
    pub id: Vec<OsString>,
}

impl Unit<'_> {
    pub fn path(&self) -> Option<&Path> {
        Some(&self.input.path)
    }
}

impl<'a> Planner<'a> {
    pub fn source(&mut self, index: usize, input: &'a Input) -> Result<Compiled> {
        let unit = Unit { input, id: if input.is_hip() { self.unit_id(index, input) } else { Vec::new() } };
        let invocation = self.invocation;
        match invocation.sides {
            Sides::Device if invocation.links_foreign_code && !input.is_hip() => self.foreign_code(&unit),
            Sides::Device if input.is_hip() => self.device_only(&unit),
            Sides::Device if invocation.phase == Phase::Link => Ok(Compiled::default()),
            Sides::Both if input.is_hip() && (invocation.phase < Phase::Object || invocation.emit_llvm) => {
                self.both_sides_unfinished(&unit)
            }
            Sides::Both if input.is_hip() && invocation.rdc => self.relocatable(&unit),
            Sides::Both if input.is_hip() => self.fat_object(&unit),
            _ => {
                let output = self.host_output(&unit)?;
                self.compile(&unit, None, Product::AsAsked, output, None);
                Ok(Compiled { host: output, device: Vec::new() })
            }
        }
    }

    /// Two objects with one id do not link, so it covers the source and the output. It leaves out
    /// the GPUs, so that adding one reuses the other jobs.
    pub fn unit_id(&self, index: usize, input: &Input) -> Vec<OsString> {
        let kind = self.options.last(Id::UseCuid);
        let given = self.options.last(Id::Cuid);
        if given.is_some() || kind.is_some_and(|kind| kind.value == "none") {
            return given.into_iter().chain(kind).flat_map(|opt| opt.words.clone()).collect();
        }
        let place = |path: &Path| -> OsString {
            let absolute: PathBuf = self.request.current_folder.join(path).components().collect();
            let base = self.request.base_folder.as_ref().filter(|base| absolute.starts_with(base));
            base.map_or(absolute.clone(), |base| relative_to(&absolute, base)).into()
        };
        let output = self.invocation.output.as_deref().unwrap_or(Path::new(""));
        let shapes_code = self.options.iter().filter(|opt| {
            // An option with the checkout's own path in it would keep two checkouts from sharing.
            let names_folder = opt.is_prefix_map()
                || matches!(
                    opt.id,
                    Id::DebugCompilationDir | Id::FileCompilationDir | Id::CoverageCompilationDir
                );
            opt.route == Route::Clang
                && opt.scope == Scope::All
                && opt.effect != Effect::Messages
                && !names_folder
        });
        let options: Vec<&Vec<OsString>> = shapes_code.map(|opt| &opt.words).collect();
        let is_twin =
            |item: &&crate::args::Item| matches!(item, crate::args::Item::Input(other) if other == input);
        let repeats = self.invocation.line.items[..index].iter().filter(is_twin).count();
        let seed = kind.filter(|kind| kind.value == "random").map(|_| self.request.seed);
        let digest = digest_of(&(place(&input.path), place(output), options, repeats, seed));
        vec![format!("-cuid={}", &hex(&digest)[..16]).into()]
    }

    pub fn host_stem(&self, unit: &Unit) -> OsString {
        let stem = unit.input.stem();
        if unit.input.is_hip() { concat_os!(stem, "-host-", self.request.facts.triple) } else { stem.into() }
    }

    /// What the phase makes of the host's side.
    pub fn host_extension(&self) -> &'static str {
        match (self.invocation.phase, self.invocation.emit_llvm) {
            (Phase::Dependencies, _) => "d",
            (Phase::Preprocess | Phase::Syntax, _) => self.request.facts.preprocessed_extension(),
            (Phase::Assembly, true) => "ll",
            (Phase::Assembly, false) => "s",
            (Phase::Object | Phase::Link, true) => "bc",
            (Phase::Object | Phase::Link, false) => "o",
        }
    }

    pub fn device_extension(&self) -> &'static str {
        match self.host_extension() {
            "s" if self.invocation.rdc => "ll",
            "o" if self.invocation.rdc => "bc",
            same => same,
        }
    }

    /// The finished result of a source: an output, or an object for the link.
    fn host_output(&mut self, unit: &Unit) -> Result<Option<FileId>> {
        Ok(match self.invocation.phase {
            Phase::Syntax => None,
            Phase::Link => Some(self.intermediate(concat_os!(self.host_stem(unit), ".o"))),
            _ => Some(self.output(self.default_name(unit.input.stem(), self.host_extension()))?),
        })
    }

    /// One side's part of a bundle.
    pub fn part(&mut self, unit: &Unit, gpu: Option<&'a Gpu>) -> Option<FileId> {
        let name = match gpu {
            Some(gpu) => {
                concat_os!(Self::device_stem(unit.input.stem(), &gpu.id), ".", self.device_extension())
            }
            None => concat_os!(self.host_stem(unit), ".", self.host_extension()),
        };
        let file = (self.invocation.phase != Phase::Syntax).then(|| self.intermediate(name));
        self.compile(unit, gpu, Product::AsAsked, file, None);
        file
    }

    pub fn device_parts(&mut self, unit: &Unit) -> Vec<FileId> {
        self.request.gpus.iter().filter_map(|gpu| self.part(unit, Some(gpu))).collect()
    }

    /// `-E`, `-M`, `-S`, `-emit-llvm` and `-fsyntax-only`: every side's text or bitcode, in one bundle.
    fn both_sides_unfinished(&mut self, unit: &Unit) -> Result<Compiled> {
        let device = self.device_parts(unit);
        let host = self.part(unit, None);
        if let Some(output) = self.host_output(unit)? {
            self.bundle_parts(unit, &device, host, output)?;
        }
        Ok(Compiled::default())
    }

    fn relocatable(&mut self, unit: &Unit) -> Result<Compiled> {
        let device = self.device_parts(unit);
        let host = self.part(unit, None);
        if self.invocation.phase == Phase::Object
            && let Some(output) = self.host_output(unit)?
        {
            self.bundle_parts(unit, &device, host, output)?;
        }
        Ok(Compiled { host, device })
    }

    /// A device object, or under `-foffload-lto` bitcode, for lld.
    pub fn linkable(&mut self, unit: &Unit, gpu: &'a Gpu) -> FileId {
        let stem = Self::device_stem(unit.input.stem(), &gpu.id);
        if self.invocation.line.device_options(gpu).in_force(Id::OffloadLto, Id::NoOffloadLto).is_some() {
            let bitcode = self.intermediate(concat_os!(stem, ".bc"));
            self.compile(unit, Some(gpu), Product::Bitcode, Some(bitcode), None);
            return bitcode;
        }
        let object = self.intermediate(concat_os!(stem, ".o"));
        self.device_object(unit, gpu, object);
        object
    }

    pub fn device_object(&mut self, unit: &Unit, gpu: &'a Gpu, object: FileId) {
        if self.request.facts.emits_relocatable() || self.invocation.save_temps.is_none() {
            return drop(self.compile(unit, Some(gpu), Product::DeviceObject, Some(object), None));
        }
        // Older clang's only way to an object would turn each saved stage into one.
        let assembly = self.intermediate(concat_os!(Self::device_stem(unit.input.stem(), &gpu.id), ".s"));
        self.compile(unit, Some(gpu), Product::Assembly, Some(assembly), None);
        self.for_gpu_directly(unit, gpu, args!["-x", "assembler", assembly], object);
    }

    pub fn code_objects(&mut self, unit: &Unit) -> Result<Vec<FileId>> {
        let objects: Vec<FileId> = self.request.gpus.iter().map(|gpu| self.linkable(unit, gpu)).collect();
        let mut linked = Vec::new();
        for (gpu, object) in self.request.gpus.iter().zip(objects) {
            let output =
                self.code_object(concat_os!(Self::device_stem(unit.input.stem(), &gpu.id), ".out"))?;
            self.device_link(Some(unit), gpu, args![object], output)?;
            linked.push(output);
        }
        Ok(linked)
    }

    pub fn fat_binary_name(input: &Input) -> OsString {
        concat_os!(input.path.file_name().unwrap_or_default(), DEVICE_PART, ".hipfb")
    }

    /// The usual case: a host object with the fat binary in it.
    fn fat_object(&mut self, unit: &Unit) -> Result<Compiled> {
        let code_objects = self.code_objects(unit)?;
        let fat_binary = self.intermediate(Self::fat_binary_name(unit.input));
        self.bundle_code_objects(unit.path(), &code_objects, fat_binary)?;
        let output = self.host_output(unit)?;
        let is_plain_elf = self.invocation.save_temps.is_none()
            && self.host_options.in_force(Id::Lto, Id::NoLto).is_none()
            && !self.host_options.any_word(|word| word.as_encoded_bytes().starts_with(b"-fembed-bitcode"));
        let (Some(object), true) = (output, is_plain_elf) else {
            self.compile(unit, None, Product::AsAsked, output, Some(fat_binary));
            return Ok(Compiled { host: output, device: Vec::new() });
        };
        // The host compiles beside the GPUs, and gets its fat binary afterwards.
        let placeholder = self.placeholder();
        let bare = self.scratch(concat_os!(self.host_stem(unit), ".bare.o"));
        let mut again = self.compile(unit, None, Product::AsAsked, Some(bare), Some(placeholder));
        for arg in &mut again.args {
            match arg {
                Arg::File(_, file) if *file == placeholder => *file = fat_binary,
                Arg::File(_, file) if *file == bare => *file = object,
                _ => {}
            }
        }
        let embed =
            Step::Embed { output: object.into(), host_object: bare.into(), fat_binary: fat_binary.into() };
        if let Action::Step { fallback, .. } = &mut self.step(unit.path(), embed).action {
            *fallback = Some(again);
        }
        Ok(Compiled { host: output, device: Vec::new() })
    }

    fn placeholder(&mut self) -> FileId {
        self.placeholder.unwrap_or_else(|| {
            let file = self.scratch("placeholder.hipfb");
            self.step(None, Step::Placeholder { output: file.into() });
            *self.placeholder.insert(file)
        })
    }
}

pub fn side_of(gpu: Option<&Gpu>) -> Side {
    gpu.map_or(Side::Host, |gpu| Side::Device(gpu.id.clone()))
}
