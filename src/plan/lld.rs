//! The device link: our own lld line, in this clang's dialect.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use clap_lex::OsStrExt as _;

use super::cache_policy::first_that_applies;
use super::planner::Planner;
use super::side_outputs::optimization_record_format;
use super::unit::{TranslationUnit, side_of};
use crate::args::{Effect, Gpu, Id, Opt, Options, Route, Tool, Trait};
use crate::job::{Action, Arg, Bypass, Command, FileId, Job, Place, args};
use crate::text::{concat_os, remove_each_once};
use crate::toolchain::LldDialect;

/// The options whose values lld gets, each with its name there.
const VALUES: [(Id, &str); 6] = [
    (Id::LtoJobs, "jobs="),
    (Id::SampleProfile, "sample-profile="),
    (Id::PassRemarks, "-pass-remarks="),
    (Id::MissedRemarks, "-pass-remarks-missed="),
    (Id::AnalysisRemarks, "-pass-remarks-analysis="),
    (Id::OptimizationRecordPasses, "opt-remarks-passes="),
];

const SAVE_TEMPS: &str = "-save-temps";

fn plugin_opt(arg: impl AsRef<OsStr>) -> OsString {
    concat_os!("-plugin-opt=", arg)
}

impl<'a> Planner<'a> {
    pub fn device_link(
        &mut self,
        unit: Option<&TranslationUnit>,
        gpu: &'a Gpu,
        inputs: Vec<Arg>,
        output: FileId,
    ) -> Result<()> {
        let options = self.options_of(Some(gpu));
        let wrapper = self.wrapper();
        let dialect = self.lld_dialect();
        let lto = options.choice(Id::OffloadLto, Id::NoOffloadLto);
        let generates_code = unit.is_none()
            || wrapper.map_or(lto == Some(true), |driver| lto != Some(false) || !driver.defaults_to_lto);
        // The wrapper has one set of options for all GPUs.
        let shared = options.filter(|opt| wrapper.is_none() || !opt.scope.names_gpu());

        let mut args = dialect.head.clone();
        let partitions = options.last(Id::LtoPartitions);
        let is_kept = |arg: &OsString| partitions.is_none() || !Trait::LldPartitions.matches(arg);
        args.retain(is_kept);
        args.extend(partitions.map(|opt| concat_os!("--lto-partitions=", opt.value)));
        args.push(plugin_opt(format!("mcpu={}", gpu.id.processor)));
        if let Some(level) = level(&shared) {
            args.push(plugin_opt(format!("O{level}")));
            args.extend(dialect.codegen_level.then(|| format!("--lto-CGO{level}").into()));
        }
        let reports = self.lld_reports(unit, gpu, &options);
        let report = reports.first().filter(|_| generates_code).cloned();
        args.extend(reports);
        if wrapper.is_none() {
            args.extend(code_generation(&options, dialect.explicit_values));
        }
        args.extend(dialect.extra.iter().filter(|&word| is_kept(word)).cloned());
        let (mut of_id, mut own) = features(gpu, &options);
        of_id.retain(|_| self.new_driver.is_none_or(|driver| driver.links_with_features));
        own.retain(|_| wrapper.is_none());
        let features = [of_id, own].concat();
        args.extend((!features.is_empty()).then(|| plugin_opt(format!("-mattr={}", features.join(",")))));
        if let Some(opt) = options.last(Id::CompressDebug).filter(|_| wrapper.is_none()) {
            let method = if opt.value.is_empty() { "zlib".as_ref() } else { &*opt.value };
            args.push(concat_os!("--compress-debug-sections=", method));
        }
        let added = self.check_against_clang(&mut args, &shared)?;
        let llvm_options = self.llvm_options(gpu, &options)?;
        args.extend(llvm_options.iter().map(plugin_opt));
        args.extend(self.invocation.save_temps.map(|_| SAVE_TEMPS.into()));
        // Even where clang has no need of it, our archives of gathered bitcode do.
        let whole_archive = dialect.whole_archive || unit.is_none() && self.request.links_objects;
        args.extend(whole_archive.then(|| "--whole-archive".into()));
        let linker_args = linker_args(&options);
        args.extend(linker_args.iter().cloned());

        let profile = args.iter().find(|arg| generates_code && Trait::LldReadsProfile.matches(arg));
        let is_file = |arg: &&OsString| Trait::LldInput.matches(arg) || Trait::LldReadsLibrary.matches(arg);
        let plugin = added.iter().find(|arg| Tool::Lld.effect_of(arg) == Effect::Plugin);
        let bypass = first_that_applies([
            (self.invocation.save_temps.is_some(), Bypass::SaveTemps),
            (self.options.has(Id::Verbose), Bypass::Verbose),
            (inputs.iter().any(|input| matches!(input, Arg::Text(_))), Bypass::Language),
        ]);
        let bypass = (bypass.or(plugin.cloned().map(Bypass::Plugin)))
            .or(report.map(Bypass::SideOutput))
            .or(profile.or(added.iter().find(is_file)).cloned().map(Bypass::HiddenInput))
            .or_else(|| self.device_link_bypass(&llvm_options, &linker_args));

        let mut args: Vec<Arg> = args.into_iter().map(Arg::from).collect();
        args.extend(args!["-o", output].into_iter().chain(inputs));
        args.extend(whole_archive.then(|| "--no-whole-archive".into()));
        let command = Command::new(self.tools.tool("ld.lld")?, args);
        let (side, source) = (side_of(Some(gpu)), unit.and_then(TranslationUnit::path));
        let link = |command| Action::DeviceLink(command, bypass.clone());
        if wrapper.is_some()
            && generates_code
            && self.facts.major >= 24
            && let Place::Kept(image) = &self.plan.files[output.0]
        {
            // Lld stops at the assembly, and names it after its output.
            let (image, mut command) = (image.clone(), command.clone());
            let assembly = self.file(Place::Kept(concat_os!(image, ".lto.s").into()));
            command.args.retain(|arg| *arg != SAVE_TEMPS.into());
            for arg in command.args.iter_mut().filter(|arg| arg.file() == Some(output)) {
                *arg = (&image).into();
            }
            command.args.push("--lto-emit-asm".into());
            self.add(Job::new(side.clone(), source, link(command), vec![assembly])).generates_code = true;
        }
        self.add(Job::new(side, source, link(command), vec![output])).generates_code = generates_code;
        Ok(())
    }

    fn lld_dialect(&self) -> &'a LldDialect {
        self.wrapper().map_or(&self.facts.lld, |driver| &driver.lld)
    }

    /// Clang is asked once for each set of options, since versions and vendors differ in what these add.
    /// Arguments that we have no rule for are then as in its line. Returns those that were added.
    fn check_against_clang(&self, args: &mut Vec<OsString>, options: &Options) -> Result<Vec<OsString>> {
        let asked: Vec<_> = options.filter(may_shape_link).iter().map(|opt| opt.args[0].clone()).collect();
        // That much is known from first meeting this clang.
        if asked == ["-O3"] {
            return Ok(Vec::new());
        }
        let Some(mut theirs) = self.tools.device_link_words(&asked, self.is_wrapped())? else {
            return Ok(Vec::new());
        };
        let LldDialect { head, extra, .. } = self.lld_dialect();
        args.retain(|arg| theirs.contains(arg) || !head.contains(arg) && !extra.contains(arg));
        remove_each_once(&mut theirs, args);
        theirs.retain(|arg| !Trait::LldWrittenByHipdrv.matches(arg));
        args.extend(theirs.iter().cloned());
        Ok(theirs)
    }

    /// Names the reports that lld writes if it generates code. Clang names these after a temporary file, and loses them.
    fn lld_reports(&self, unit: Option<&TranslationUnit>, gpu: &Gpu, options: &Options) -> Vec<OsString> {
        let program = self.invocation.output.clone().unwrap_or("a.out".into()).into();
        let stem = self.device_stem(&unit.map_or(program, |unit| self.side_stem(unit.input)), &gpu.id);
        let mut args = Vec::new();
        if options.in_force(Id::SplitDwarf, Id::NoSplitDwarf).is_some_and(|opt| opt.value != "single") {
            args.push(concat_os!("dwo_dir=", stem, "_dwo"));
        }
        if let Some(format) = optimization_record_format(options) {
            args.push(concat_os!("opt-remarks-filename=", stem, ".opt.ld.", format));
            args.push(concat_os!("opt-remarks-format=", format));
            args.extend(options.has(Id::ShowHotness).then(|| "opt-remarks-with-hotness".into()));
            let threshold = options.last(Id::HotnessThreshold);
            args.extend(threshold.map(|opt| concat_os!("opt-remarks-hotness-threshold=", opt.value)));
        }
        args.into_iter().map(plugin_opt).collect()
    }

    /// The `-mllvm` options, less those of a plugin that the compiler loads and lld does not.
    fn llvm_options(&mut self, gpu: &Gpu, options: &Options) -> Result<Vec<OsString>> {
        let (mut kept, mut is_known) = (Vec::new(), true);
        let loads_plugin = options.loads_plugin();
        for opt in options.named(Id::Mllvm) {
            // An argument with no dash is the value of the option before it.
            if loads_plugin && opt.value.starts_with("-") {
                is_known = self.tools.lld_knows(&opt.value)?;
            }
            if is_known {
                kept.push(opt.value.clone());
            } else {
                let note = format!("'-mllvm {}' is held back from lld, which does not know it", opt.text());
                self.notes.push(format!("{}: {note}", gpu.id));
            }
        }
        Ok(kept)
    }
}

/// Whether an option may change clang's device link. Those that differ for each source must not count,
/// or clang would be asked for each.
pub fn may_shape_link(opt: &Opt) -> bool {
    let is_plain = matches!(opt.effect, Effect::Text | Effect::Unknown | Effect::File) && opt.args.len() == 1;
    let is_left_out = opt.is(Trait::NamesOwnFolder) || matches!(opt.id, Id::SplitDwarf | Id::RandomSeed);
    opt.is(Trait::MayShapeDeviceLink) && opt.route == Route::Clang && is_plain && !is_left_out
        || opt.id == Id::LtoPartitions
}

fn level(options: &Options) -> Option<u32> {
    Some(match &*options.last(Id::Optimize)?.text() {
        "" | "g" => 1,
        "s" | "z" => 2,
        "fast" => 3,
        number => number.parse::<u32>().ok()?.min(3),
    })
}

fn code_generation(options: &Options, is_recent: bool) -> Vec<OsString> {
    let mut args = Vec::new();
    let debugger = options
        .named(Id::Debug)
        .filter_map(|opt| ["gdb", "lldb", "sce", "dbx"].into_iter().find(|name| opt.value.starts_with(name)));
    args.extend(debugger.last().map(|name| format!("-debugger-tune={name}").into()));
    for (name, on, off) in [
        ("function-sections", Id::FunctionSections, Id::NoFunctionSections),
        ("data-sections", Id::DataSections, Id::NoDataSections),
    ] {
        match (options.choice(on, off), is_recent) {
            (Some(on), true) => args.push(format!("-{name}={}", u8::from(on)).into()),
            (Some(true), false) => args.push(format!("-{name}").into()),
            _ => {}
        }
    }
    args.extend(VALUES.iter().filter_map(|(id, arg)| Some(concat_os!(arg, options.last(*id)?.value))));
    args.into_iter().map(plugin_opt).collect()
}

/// Returns the features that the target ID sets, and those that options set. Each is there once, in
/// clang's order.
pub fn features(gpu: &Gpu, options: &Options) -> (Vec<String>, Vec<String>) {
    let signed = |name: &str, on: bool| format!("{}{name}", if on { '+' } else { '-' });
    let of_id = gpu.id.features().iter().filter_map(|(name, on)| Some(signed(name, (*on)?))).collect();
    let mut features: Vec<String> = Vec::new();
    // Off is the default for these two, and clang says nothing of it.
    for (name, on, off) in [
        ("wavefrontsize64", Id::Wave64, Id::NoWave64),
        ("precise-memory", Id::PreciseMemory, Id::NoPreciseMemory),
    ] {
        features.extend(options.in_force(on, off).map(|_| signed(name, true)));
    }
    for opt in options.iter() {
        let (name, on) = match opt.id {
            Id::CuMode | Id::NoCuMode => ("cumode", opt.id == Id::CuMode),
            Id::TgSplit | Id::NoTgSplit => ("tgsplit", opt.id == Id::TgSplit),
            _ => continue,
        };
        features.retain(|feature| &feature[1..] != name);
        features.push(signed(name, on));
    }
    (of_id, features)
}

fn linker_args(options: &Options) -> Vec<OsString> {
    let for_lld = options.named(Id::XoffloadLinker).filter(|opt| opt.is(Trait::ForGpuLinker));
    let in_llds_terms = |opt: &Opt| match opt.value.split_once("=") {
        Some((_, for_llvm)) if Trait::LldLlvmOption.matches(&opt.value) => plugin_opt(for_llvm),
        _ => opt.value.clone(),
    };
    for_lld.map(in_llds_terms).collect()
}
