//! One call of clang for one side of one source.

use std::ffi::OsString;

use clap_lex::OsStrExt as _;

use super::planner::Planner;
use super::unit::{TranslationUnit, side_of};
use crate::args::{
    Gpu, Id, Input, Language, Opt, Options, Phase, QUIET_END, QUIET_START, Route, SaveTemps, Scope, Sides,
    Trait, merge_quiet,
};
use crate::formats::text::depfile::JOB_TARGET;
use crate::job::{Action, Arg, Command, Compile, FileId, Job, Unused, args, for_front_end};
use crate::text::{as_operand, os_words};
use crate::toolchain::RecordedLine;

/// What a compile makes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    /// What the line's phase makes; an object when linking.
    AsAsked,
    DeviceObject,
    Bitcode,
    /// Preprocessed text with no warnings, made for its depfile alone.
    QuietText,
    /// The first two stages of `-save-temps`, each on its own.
    Preprocessed,
    Unoptimized,
    /// What the new driver hands to its linker wrapper.
    ForWrapper,
    Assembly,
}

/// One side of one source, with the user's options that its compile gets.
pub struct SideCompile<'a> {
    pub unit: &'a TranslationUnit<'a>,
    pub gpu: Option<&'a Gpu>,
    pub options: &'a Options<'a>,
    pub output: Option<FileId>,
}

impl<'a> Planner<'a> {
    /// Adds the compile of one side of a source, and returns its command.
    pub fn compile(
        &mut self,
        unit: &TranslationUnit,
        gpu: Option<&'a Gpu>,
        product: Product,
        output: Option<FileId>,
        fat_binary: Option<FileId>,
    ) -> Command {
        let options = self.forwarded(unit.input, gpu);
        let flags = self.flags(unit.input, gpu, &options);
        let mut action: Vec<Arg> = unit.id.iter().map(Arg::from).collect();
        if gpu.is_none() && self.invocation.sides == Sides::Both {
            // Before clang 20, the driver gives a host-only compile no id.
            let id = unit.id.iter().filter(|arg| arg.starts_with(Id::Cuid.name()));
            action.extend(for_front_end(id.map(Arg::from).collect()));
        }
        action.extend(self.product_args(product, &options).into_iter().map(Arg::from));
        let recorded = self.recorded_line(unit.input, gpu).into_iter().flat_map(|line| &line.words);
        action.extend(for_front_end(recorded.map(Arg::from).collect()));
        let depfile = self.depfile(unit, gpu);
        if let Some(depfile) = depfile.filter(|_| self.invocation.phase == Phase::Dependencies) {
            action.extend(args![QUIET_START, "-MF", depfile.file, "-MT", JOB_TARGET, QUIET_END]);
        } else if let Some(output) = output {
            action.extend(args!["-o", output]);
        }
        if let Some(fat_binary) = fat_binary {
            action.extend(for_front_end(if self.invocation.rdc {
                vec![Arg::from(fat_binary).with_prefix("-fembed-offload-object=")]
            } else {
                args![&self.facts.include_fat_binary, fat_binary]
            }));
        }
        let side = SideCompile { unit, gpu, options: &options, output };
        let side_outputs = self.side_outputs(&side);
        action.extend(side_outputs.args.into_iter().chain(source_args(unit.input)));
        let outputs = output.into_iter().chain(side_outputs.files).chain(depfile.map(|it| it.file)).collect();
        let cache_policy = self.cache_policy(&side);
        let (program, colour, stdin) = (self.request.clang.clone(), self.colour(gpu), self.stdin(unit.input));
        let compile = Compile { program, flags, action, depfile, colour, stdin, cache_policy };
        let command = compile.command();
        self.add(Job::new(side_of(gpu), unit.path(), Action::Compile(Box::new(compile)), outputs));
        for (from, to) in side_outputs.copies {
            self.copy(unit.path(), from, to);
        }
        command
    }

    pub fn recorded_line(&self, input: &Input, gpu: Option<&Gpu>) -> Option<&'a RecordedLine> {
        let is_own =
            |line: &&RecordedLine| line.source == input.path && line.gpu.as_ref() == gpu.map(|gpu| &gpu.id);
        self.request.recorded.iter().find(is_own)
    }

    /// Returns the copy of standard input, if that is the source.
    fn stdin(&mut self, input: &Input) -> Option<FileId> {
        if input.is_stdin() && self.plan.stdin.is_none() {
            self.plan.stdin = Some(self.scratch("stdin"));
        }
        self.plan.stdin.filter(|_| input.is_stdin())
    }

    pub fn options_of(&self, gpu: Option<&Gpu>) -> Options<'a> {
        gpu.map_or_else(|| self.host_options.clone(), |gpu| self.options.for_gpu(gpu))
    }

    /// The user's options that one compile gets.
    pub fn forwarded(&self, input: &Input, gpu: Option<&Gpu>) -> Options<'a> {
        let is_c = input.named_language.as_ref().is_some_and(|language| language == "c");
        self.options_of(gpu).filter(|opt| match opt.route {
            _ if opt.cxx_only && is_c => false,
            // No GPU has gcov's runtime. Older clang knows that; from version 20 its device link fails.
            _ if matches!(opt.id, Id::Coverage | Id::TestCoverage | Id::ProfileArcs) => gpu.is_none(),
            Route::Clang => true,
            Route::Host => gpu.is_none() || opt.scope != Scope::All,
            Route::Device => gpu.is_some(),
            Route::Link => self.invocation.phase < Phase::Link && !opt.quiet,
            Route::Driver | Route::Own | Route::Whole(_) => opt.id == Id::RocmPath,
        })
    }

    pub fn flags(&self, input: &Input, gpu: Option<&Gpu>, options: &Options) -> Vec<OsString> {
        let mut flags = match gpu {
            Some(gpu) => os_words(&["--cuda-device-only", &format!("--offload-arch={}", gpu.id)]),
            None => os_words(if input.is_hip() { &["--cuda-host-only"] } else { &[] }),
        };
        flags.extend((input.is_hip() && self.invocation.rdc).then(|| "-fgpu-rdc".into()));
        // A HIP call has both toolchains. The GPU's takes the host's CPU and its macros from these,
        // and would warn of the host's sanitizers.
        let stays_wrapped = |opt: &Opt| input.is_hip() && opt.scope == Scope::Host && opt.id == Id::Sanitize;
        let wrapped = |opt: &Opt| opt.for_clang(opt.written());
        let own = options.iter().map(|opt| if stays_wrapped(opt) { wrapped(opt) } else { opt.unwrapped() });
        let of_host_cpu = self.host_options.iter().filter(|opt| {
            let is_plain = opt.route == Route::Clang && opt.args.len() == 1 && opt.id != Id::Mllvm;
            gpu.is_some() && opt.scope == Scope::Host && opt.is(Trait::Machine) && is_plain
        });
        flags.extend(merge_quiet(own.chain(of_host_cpu.map(wrapped)).flatten()));
        flags.extend(self.own_args());
        flags
    }

    /// Spells the user's options as every clang call gets them.
    pub fn user_args(&self, options: &Options) -> Vec<OsString> {
        [merge_quiet(options.iter().flat_map(Opt::unwrapped)), self.own_args()].concat()
    }

    pub fn own_args(&self) -> Vec<OsString> {
        let args = [
            // The options of configuration files are on the line already.
            (self.options.has(Id::NoDefaultConfig), "--no-default-config"),
            // One side cannot know whether another uses an option.
            (self.plan.unused == Unused::Fail, Id::NoFailOnUnused.name()),
            (self.options.has(Id::Verbose), "-v"),
        ];
        args.into_iter().filter(|(applies, _)| *applies).map(|(_, arg)| arg.into()).collect()
    }

    pub fn colour(&self, gpu: Option<&Gpu>) -> bool {
        match self.options_of(gpu).last_of(&[Id::Color, Id::NoColor, Id::AutoColor]) {
            Some(opt) if opt.id != Id::AutoColor => opt.id == Id::Color,
            _ => self.request.stderr_is_terminal,
        }
    }

    pub fn product_args(&self, product: Product, options: &Options) -> Vec<&'static str> {
        let invocation = self.invocation;
        let mut args = match (product, invocation.phase) {
            (Product::Preprocessed, _) => return vec!["-E"],
            (Product::Unoptimized, _) => return vec!["-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes"],
            (Product::ForWrapper, phase) if phase >= Phase::Assembly => self.wrapped_product_args(options),
            (Product::DeviceObject, _) if self.facts.features.emits_relocatable => {
                vec!["-c", "-fhip-emit-relocatable"]
            }
            (Product::DeviceObject, _) if relaxes_all(options) => {
                vec!["-S", "-Xclang", "-emit-obj", "-Xclang", "-mrelax-all"]
            }
            (Product::DeviceObject, _) => vec!["-S", "-Xclang", "-emit-obj"],
            // The order of uses can steer code generation, and clang keeps it for its own link.
            (Product::Bitcode, _) => vec!["-c", "-emit-llvm", "-Xclang", "-emit-llvm-uselists"],
            (Product::QuietText, _) => vec!["-E", "-Xclang", "-w"],
            (Product::Assembly, _) | (_, Phase::Assembly) => vec!["-S"],
            (_, Phase::Dependencies) => vec![if self.lists_system_headers() { "-M" } else { "-MM" }],
            (_, Phase::Preprocess) => vec!["-E"],
            (_, Phase::Syntax) => vec!["-fsyntax-only"],
            (_, Phase::Object | Phase::Link) => vec!["-c"],
        };
        if product == Product::AsAsked && invocation.emit_llvm && invocation.phase >= Phase::Assembly {
            args.push("-emit-llvm");
        }
        args.extend(invocation.save_temps.map(|place| match place {
            SaveTemps::BesideOutput if invocation.output.is_some() => "-save-temps=obj",
            _ => "-save-temps=cwd",
        }));
        args
    }

    /// Compiles IR or assembly with the GPU as clang's own target. `input` names it and its language.
    pub fn for_gpu_directly(&mut self, unit: &TranslationUnit, gpu: &Gpu, input: Vec<Arg>, object: FileId) {
        let options = self.forwarded(unit.input, Some(gpu));
        let options = options.filter(|opt| !matches!(opt.id, Id::Target | Id::Arch | Id::Cpu | Id::Tune));
        let mut args = args!["--target=amdgcn-amd-amdhsa", format!("-mcpu={}", gpu.id), "-Qunused-arguments"];
        args.extend(self.user_args(&options).into_iter().map(Arg::from));
        args.extend(args!["-c", "-o", object].into_iter().chain(input));
        let command = Command { stdin: self.stdin(unit.input), ..self.clang(args) };
        self.add(Job::new(side_of(Some(gpu)), unit.path(), Action::Tool(command), vec![object]));
    }
}

/// Whether older clang would give `-mrelax-all` for an object. It leaves that out under `-S`.
fn relaxes_all(options: &Options) -> bool {
    let is_unoptimised = options.last(Id::Optimize).is_none_or(|opt| opt.value == "0");
    options.choice(Id::RelaxAll, Id::NoRelaxAll).unwrap_or(is_unoptimised)
}

pub fn source_args(input: &Input) -> Vec<Arg> {
    let implied = (input.language() == Language::Hip).then(|| "hip".into());
    let named = input.named_language.clone().or(implied).map(|language| args!["-x", language]);
    [named.unwrap_or_default(), args![as_operand(&input.path)]].concat()
}
