//! The device link: our own lld line, in this clang's dialect.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use clap_lex::OsStrExt as _;

use super::planner::Planner;
use super::side_outputs::optimization_record_format;
use super::unit::{Unit, side_of};
use super::{Action, Arg, Bypass, Command, FileId, args, reuse};
use crate::args::{Gpu, Id, Opt, Options};
use crate::text::concat_os;

/// Rarer options that bear on link-time code generation, each with its `no-` form. What they add to
/// the line differs between versions, so clang is asked.
const ASKED_OF_CLANG: [&str; 14] = [
    "-foffload-lto=thin",
    "-fsplit-machine-functions",
    "-fjmc",
    "-femulated-tls",
    "-fstack-size-section",
    "-fglobal-isel",
    "-fveclib=",
    "-gdwarf-aranges",
    "-fcs-profile-generate",
    "-fprofile-use",
    "-fprofile-instr-use",
    "-fcrash-diagnostics-dir=",
    "-ffat-lto-objects",
    "-fbasic-block-address-map",
];
const VALUES: [(Id, &str); 6] = [
    (Id::LtoJobs, "jobs="),
    (Id::SampleProfile, "sample-profile="),
    (Id::PassRemarks, "-pass-remarks="),
    (Id::MissedRemarks, "-pass-remarks-missed="),
    (Id::AnalysisRemarks, "-pass-remarks-analysis="),
    (Id::OptimizationRecordPasses, "opt-remarks-passes="),
];

fn plugin_opt(word: impl AsRef<OsStr>) -> OsString {
    concat_os!("-plugin-opt=", word)
}

impl<'a> Planner<'a> {
    pub fn device_link(
        &mut self,
        unit: Option<&Unit>,
        gpu: &'a Gpu,
        inputs: Vec<Arg>,
        output: FileId,
    ) -> Result<()> {
        let options = self.options_of(Some(gpu));
        let dialect = &self.request.facts.lld;
        let lto = options.in_force(Id::OffloadLto, Id::NoOffloadLto);
        let generates_code = lto.is_some() || unit.is_none();

        let mut words = dialect.head.clone();
        if let Some(opt) = options.last(Id::LtoPartitions) {
            words.retain(|word| !word.starts_with("--lto-partitions="));
            words.push(concat_os!("--lto-partitions=", opt.value));
        }
        words.push(plugin_opt(format!("mcpu={}", gpu.id.processor)));
        if let Some(level) = level(&options) {
            words.push(plugin_opt(format!("O{level}")));
            words.extend(dialect.codegen_level.then(|| format!("--lto-CGO{level}").into()));
        }
        let reports = self.lld_reports(unit, gpu, &options);
        let writes_reports = generates_code && !reports.is_empty();
        words.extend(reports);
        words.extend(code_generation(&options, dialect.explicit_values));
        words.extend(dialect.extra.iter().cloned());
        let features = features(gpu, &options);
        words.extend((!features.is_empty()).then(|| plugin_opt(format!("-mattr={}", features.join(",")))));
        let rare = rare_options(&options, lto);
        if generates_code && !rare.is_empty() {
            words.extend(self.request.tools.device_link_words(&rare)?);
        }
        let llvm_options = self.llvm_options(gpu, &options)?;
        words.extend(llvm_options.iter().map(plugin_opt));
        words.extend(self.invocation.save_temps.map(|_| "-save-temps".into()));
        if let Some(opt) = options.last(Id::CompressDebug) {
            words.push(concat_os!(
                "--compress-debug-sections=",
                if opt.value.is_empty() { "zlib".as_ref() } else { &*opt.value }
            ));
        }
        // Even where clang has no need of it, our archives of gathered bitcode do.
        let whole_archive = dialect.whole_archive || unit.is_none() && self.request.links_objects;
        words.extend(whole_archive.then(|| "--whole-archive".into()));
        let linker_words = linker_words(&options);
        words.extend(linker_words.iter().cloned());

        let reasons = [
            (self.invocation.save_temps.is_some(), Bypass::SaveTemps),
            (self.options.has(Id::Verbose), Bypass::Verbose),
            (writes_reports, Bypass::SideOutput),
            (generates_code && words.iter().any(|word| word.contains("-profile")), Bypass::HiddenInput),
            (inputs.iter().any(|input| matches!(input, Arg::Text(_))), Bypass::Language),
        ];
        let bypass = reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
        let bypass = bypass.or_else(|| reuse::of_device_link(&llvm_options, &linker_words));
        let mut args: Vec<Arg> =
            words.into_iter().map(Arg::from).chain(args!["-o", output]).chain(inputs).collect();
        args.extend(whole_archive.then(|| "--no-whole-archive".into()));
        let command = Command { program: self.request.tools.tool("ld.lld")?, args, stdin: None };
        self.add(
            side_of(Some(gpu)),
            unit.and_then(Unit::path),
            Action::DeviceLink(command, bypass),
            vec![output],
        );
        Ok(())
    }

    /// What lld writes if it generates code. Clang names these after a temporary file, and loses them.
    fn lld_reports(&self, unit: Option<&Unit>, gpu: &Gpu, options: &Options) -> Vec<OsString> {
        let program = self.invocation.output.clone().unwrap_or("a.out".into()).into();
        let stem = Self::device_stem(&unit.map_or(program, |unit| self.side_stem(unit.input)), &gpu.id);
        let mut words = Vec::new();
        if options.in_force(Id::SplitDwarf, Id::NoSplitDwarf).is_some_and(|opt| opt.value != "single") {
            words.push(plugin_opt(concat_os!("dwo_dir=", stem, "_dwo")));
        }
        if let Some(format) = optimization_record_format(options) {
            words.push(plugin_opt(concat_os!("opt-remarks-filename=", stem, ".opt.ld.", format)));
            words.push(plugin_opt(format!("opt-remarks-format={format}")));
            let shows_hotness = options.any_word(|word| word == "-fdiagnostics-show-hotness");
            words.extend(shows_hotness.then(|| plugin_opt("opt-remarks-with-hotness")));
            let threshold = options
                .iter()
                .rev()
                .find_map(|opt| opt.words[0].strip_prefix("-fdiagnostics-hotness-threshold="));
            words.extend(
                threshold.map(|least| plugin_opt(concat_os!("opt-remarks-hotness-threshold=", least))),
            );
        }
        words
    }

    /// The `-mllvm` options, less those of a plugin that the compiler loads and lld does not.
    fn llvm_options(&mut self, gpu: &Gpu, options: &Options) -> Result<Vec<OsString>> {
        let (mut kept, mut is_known) = (Vec::new(), true);
        for opt in options.named(Id::Mllvm) {
            // A word with no dash is the value of the option before it.
            if options.loads_plugin() && opt.value.starts_with("-") {
                is_known = self.request.tools.lld_knows(&opt.value)?;
            }
            if is_known {
                kept.push(opt.value.clone());
            } else {
                self.notes.push(format!(
                    "{}: '-mllvm {}' is held back from lld, which does not know it",
                    gpu.id,
                    opt.text()
                ));
            }
        }
        Ok(kept)
    }
}

fn rare_options(options: &Options, lto: Option<&Opt>) -> Vec<OsString> {
    let in_force = options.iter().filter(|&opt| opt.id != Id::OffloadLto || lto == Some(opt));
    let is_rare = |word: &&OsString| {
        let positive = word.to_string_lossy().replacen("-fno-", "-f", 1);
        ASKED_OF_CLANG.iter().any(|start| positive.starts_with(start))
    };
    in_force.map(|opt| &opt.words[0]).filter(is_rare).cloned().collect()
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
    let mut words = Vec::new();
    let debugger = options
        .named(Id::Debug)
        .filter_map(|opt| ["gdb", "lldb", "sce", "dbx"].into_iter().find(|name| opt.value.starts_with(name)));
    words.extend(debugger.last().map(|name| format!("-debugger-tune={name}").into()));
    for (name, on, off) in [
        ("function-sections", Id::FunctionSections, Id::NoFunctionSections),
        ("data-sections", Id::DataSections, Id::NoDataSections),
    ] {
        match (options.choice(on, off), is_recent) {
            (Some(on), true) => words.push(format!("-{name}={}", u8::from(on)).into()),
            (Some(true), false) => words.push(format!("-{name}").into()),
            _ => {}
        }
    }
    words.extend(VALUES.iter().filter_map(|(id, word)| Some(concat_os!(word, options.last(*id)?.value))));
    words.into_iter().map(plugin_opt).collect()
}

/// Each feature once, in clang's order.
fn features(gpu: &Gpu, options: &Options) -> Vec<String> {
    let signed = |name: &str, on: bool| format!("{}{name}", if on { '+' } else { '-' });
    let mut features: Vec<String> =
        gpu.id.features().iter().filter_map(|(name, on)| Some(signed(name, (*on)?))).collect();
    // Off is the default for these two, and clang says nothing of it.
    for (name, on, off) in [
        ("wavefrontsize64", Id::Wave64, Id::NoWave64),
        ("precise-memory", Id::PreciseMemory, Id::NoPreciseMemory),
    ] {
        if options.choice(on, off) == Some(true) {
            features.push(signed(name, true));
        }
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
    features
}

fn linker_words(options: &Options) -> Vec<OsString> {
    let for_us = options.named(Id::XoffloadLinker).filter(|opt| {
        opt.words[0] == "-Xoffload-linker" || opt.words[0].starts_with("-Xoffload-linker-amdgcn")
    });
    for_us.map(|opt| opt.value.strip_prefix("-mllvm=").map_or(opt.value.clone(), plugin_opt)).collect()
}
