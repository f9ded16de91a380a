//! What a line asks for, as a whole.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{CommandLine, Id, Language, Options, Route, Trait};
use crate::gpu::SPIRV;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// `-M` and `-MM`.
    Dependencies,
    Preprocess,
    Syntax,
    Assembly,
    Object,
    Link,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sides {
    Both,
    Host,
    Device,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SaveTemps {
    InCurrentFolder,
    BesideOutput,
}

#[derive(Debug, Clone)]
pub struct Invocation {
    pub line: CommandLine,
    pub phase: Phase,
    pub sides: Sides,
    pub output: Option<PathBuf>,
    pub emit_llvm: bool,
    pub rdc: bool,
    /// Whether `-fhip-emit-relocatable` is in force.
    pub relocatable: bool,
    pub save_temps: Option<SaveTemps>,
    /// Whether `--genco` has inputs that are not HIP sources.
    pub links_foreign_code: bool,
}

impl Phase {
    pub fn of(options: &Options) -> Self {
        let asked = |id| match id {
            Id::Dependencies | Id::UserDependencies => Some(Self::Dependencies),
            Id::Preprocess => Some(Self::Preprocess),
            Id::SyntaxOnly => Some(Self::Syntax),
            Id::Assemble => Some(Self::Assembly),
            Id::Compile => Some(Self::Object),
            _ => None,
        };
        options.iter().filter_map(|opt| asked(opt.id)).min().unwrap_or(Self::Link)
    }
}

impl Sides {
    pub fn of(options: &Options) -> Self {
        let last = options.last_of(&[Id::HostOnly, Id::DeviceOnly, Id::HostAndDevice, Id::Genco]);
        match last.map(|opt| opt.id) {
            Some(Id::HostOnly) => Self::Host,
            Some(Id::DeviceOnly | Id::Genco) => Self::Device,
            _ => Self::Both,
        }
    }
}

impl Invocation {
    pub fn new(line: CommandLine) -> Result<Self> {
        let options = line.options();
        let phase = Phase::of(&options);
        let is_foreign = |language| matches!(language, Language::Ir | Language::Assembly | Language::Linker);
        let save_place =
            |name| if name == "obj" { SaveTemps::BesideOutput } else { SaveTemps::InCurrentFolder };
        let invocation = Self {
            phase,
            sides: Sides::of(&options),
            output: options.last(Id::Output).map(|opt| opt.path().to_owned()),
            emit_llvm: options.has(Id::EmitLlvm),
            rdc: options.choice(Id::Rdc, Id::NoRdc) == Some(true),
            relocatable: options.choice(Id::EmitRelocatable, Id::NoEmitRelocatable) == Some(true),
            save_temps: options.value(Id::SaveTemps).map(save_place),
            links_foreign_code: options.has(Id::Genco)
                && phase >= Phase::Object
                && line.inputs().any(|input| is_foreign(input.language())),
            line,
        };
        invocation.check()?;
        Ok(invocation)
    }

    fn check(&self) -> Result<()> {
        let options = self.line.options();
        if self.relocatable && self.rdc {
            bail!("-fhip-emit-relocatable cannot be used with -fgpu-rdc\n  help: remove one of them");
        }
        if self.relocatable && self.sides != Sides::Device {
            bail!("-fhip-emit-relocatable is for device-only compiles\n  help: add --offload-device-only");
        }
        let links_bitcode = self.sides == Sides::Device && options.has(Id::HipLink);
        if self.emit_llvm && self.phase == Phase::Link && !links_bitcode {
            bail!("-emit-llvm cannot be used when linking\n  help: add -c or -S");
        }
        if let Some(output) = self.output.as_ref().filter(|output| output.file_name().is_none()) {
            bail!("'-o {}' names no file\n  help: give the output's name", output.display());
        }
        for opt in options.iter() {
            let is_at_least = |least: i32| opt.text().parse().is_ok_and(|number: i32| number >= least);
            let expected = match opt.id {
                Id::OffloadLto if !["", "full", "thin"].contains(&&*opt.text()) => "full or thin",
                Id::UseCuid if !["hash", "random", "none"].contains(&&*opt.text()) => "hash, random or none",
                Id::LtoPartitions if !is_at_least(1) => "a number, 1 or more",
                Id::CompressionLevel if !is_at_least(i32::MIN) => "a number",
                _ => continue,
            };
            bail!("invalid value '{}' in '{}'\n  help: give {expected}", opt.text(), opt.args[0].display());
        }
        Ok(())
    }

    pub fn links_host(&self) -> bool {
        self.phase == Phase::Link && self.sides != Sides::Device
    }

    /// Whether the device code of all inputs is linked into one code object for each GPU.
    pub fn links_across_inputs(&self) -> bool {
        self.links_foreign_code || self.phase == Phase::Link && self.rdc && self.sides != Sides::Host
    }
}

/// SPIR-V is planned where it goes into a host object's fat binary, which is how libraries ask for it.
fn may_plan_spirv(options: &Options, gpus: &str) -> bool {
    gpus.split(',').all(|gpu| gpu == SPIRV || !gpu.contains("spirv"))
        && Phase::of(options) >= Phase::Object
        && Sides::of(options) != Sides::Device
        && !options.has_any(&[Id::Rdc, Id::EmitLlvm, Id::SaveTemps, Id::OffloadLto, Id::NoOffloadLto])
}

/// Says why the line goes to clang whole, if it does. `is_plain` means one cacheable compile of C or C++.
pub fn reason_for_clang(line: &CommandLine, is_plain: bool) -> Option<String> {
    let options = line.options();
    for opt in options.iter() {
        let value = opt.text();
        let reason = match (opt.route, opt.id) {
            (Route::Whole(reason), _) => reason,
            (_, Id::OffloadArch) if value.contains("spirv") && !may_plan_spirv(&options, &value) => {
                "it asks for SPIR-V"
            }
            (_, Id::Offload) if !matches!(&*value, "amdgcn-amd-amdhsa" | "amdgpu-amd-amdhsa") => {
                "it asks for SPIR-V or another vendor's GPU"
            }
            (_, Id::Target) if value.starts_with("amdg") => "it compiles for the GPU directly",
            (_, Id::Target) if !value.contains("linux") => "the host is not Linux",
            (_, Id::DriverMode) if value != "g++" && value != "gcc" => "it asks for another kind of driver",
            (_, Id::Xclang) if opt.passes_on(Trait::BringsGpuCode) => "it brings its own GPU code",
            _ => continue,
        };
        return Some(format!("{reason} ({})", opt.args.join(" ".as_ref()).display()));
    }
    let phase = Phase::of(&options);
    let genco = options.has(Id::Genco);
    let links_rdc = phase == Phase::Link && options.has(Id::Rdc) && !genco;
    for input in line.inputs() {
        let reason = match input.language() {
            Language::Cuda => "it has a CUDA source",
            Language::PreprocessedHip => "clang cannot compile preprocessed HIP one side at a time",
            Language::Other => "it has an input that is not HIP, C, C++, assembly or IR",
            Language::Ir if links_rdc => "it links IR that may hold both sides",
            _ => continue,
        };
        return Some(format!("{reason} ({})", input.path.display()));
    }
    if !genco && phase != Phase::Link && !line.has_hip() && !is_plain {
        return Some("it has no HIP source".into());
    }
    let mut sources: Vec<_> = line.sources().collect();
    sources.sort_by_key(|source| source.stem());
    let shares_a_name = sources.windows(2).any(|pair| pair[0].stem() == pair[1].stem());
    (shares_a_name && options.has(Id::SaveTemps))
        .then(|| "two sources would save the same temporary files".into())
}
