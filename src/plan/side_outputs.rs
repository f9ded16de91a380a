//! Files that a compile writes beside its output. Clang names them after `-o`, which is temporary
//! here, and lets all sides write the same one; so each is named outright.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::compile::SideCompile;
use super::planner::Planner;
use super::unit::TranslationUnit;
use crate::args::{Id, Input, Language, Opt, Options, Phase, Route, Trait};
use crate::job::step::{self, Step};
use crate::job::{Arg, FileId, Place, args, for_front_end};
use crate::text::{as_operand, concat_os};

#[derive(Default)]
pub struct SideOutputs {
    pub args: Vec<Arg>,
    pub files: Vec<FileId>,
    /// Files that clang names itself, and where they belong.
    pub copies: Vec<(FileId, FileId)>,
}

impl Planner<'_> {
    /// The text that clang starts the names of a source's side files with.
    pub fn side_stem(&self, input: &Input) -> OsString {
        let output = self.invocation.output.as_ref().filter(|output| *output != Path::new("-"));
        match (self.options.last(Id::DumpDir), self.invocation.phase, output) {
            (Some(prefix), ..) => concat_os!(prefix.value, input.stem()),
            (_, Phase::Object, Some(output)) => output.with_extension("").into(),
            (_, Phase::Link, _) if self.facts.prefixes_side_files => {
                concat_os!(output.map_or(OsStr::new("a"), |output| output.as_os_str()), "-", input.stem())
            }
            _ => input.stem().into(),
        }
    }

    pub fn side_outputs(&mut self, compile: &SideCompile) -> SideOutputs {
        let SideCompile { unit, gpu, options, output } = *compile;
        let mut found = SideOutputs::default();
        let stem = self.side_stem(unit.input);
        // Reports follow `-o` under `-S` too.
        let report_stem = match (&self.invocation.output, self.invocation.phase) {
            (Some(named), Phase::Assembly) if named != Path::new("-") => named.with_extension("").into(),
            _ => stem.clone(),
        };
        let side = gpu.map(|gpu| self.device_stem("".as_ref(), &gpu.id)).unwrap_or_default();
        let of_side = |stem: &OsStr, extension: &str| -> PathBuf { concat_os!(stem, side, extension).into() };
        let named_for_side = |path: &Path| {
            let extension = path.extension().map(|end| format!(".{}", end.display())).unwrap_or_default();
            if gpu.is_some() { of_side(path.with_extension("").as_os_str(), &extension) } else { path.into() }
        };
        if let Some(opt) = self.options.last(Id::SerializeDiagnostics) {
            // Wanted most when the compile fails.
            let file = self.file(Place::Kept(as_operand(&self.unshared(named_for_side(opt.path()), unit))));
            found.add(args!["--serialize-diagnostics", file], file);
        }
        let has_front_end = unit.input.language() != Language::Assembly;
        if self.invocation.phase < Phase::Assembly || !has_front_end {
            return found;
        }
        self.split_dwarf(&mut found, &stem, compile);
        self.coverage(&mut found, &report_stem, options);
        if options.has(Id::StackUsage) {
            let file = self.side_output(of_side(&report_stem, ".su"));
            found.add(for_front_end(args!["-stack-usage-file", file]), file);
        }
        if let Some(format) = optimization_record_format(options) {
            let default_stem =
                if self.invocation.phase == Phase::Link { unit.input.stem() } else { &report_stem };
            let path = match options.last(Id::OptimizationRecordFile) {
                Some(opt) => self.unshared(named_for_side(opt.path()), unit),
                None => of_side(default_stem, &format!(".opt.{format}")),
            };
            let file = self.side_output(path);
            found.add(vec![Arg::from(file).with_prefix("-foptimization-record-file=")], file);
        }
        if let Some(opt) = options.last(Id::TimeTrace) {
            let default = of_side(&report_stem, ".json");
            let path = match opt.path() {
                _ if opt.value.is_empty() => default,
                folder if self.request.named_folders.contains(&folder) => {
                    folder.join(default.file_name().unwrap_or_default())
                }
                named => self.unshared(named_for_side(named), unit),
            };
            self.time_trace(&mut found, path, output);
        }
        found
    }

    /// Where several sources would write `path`, puts the source's name before it for all but the last.
    fn unshared(&self, path: PathBuf, unit: &TranslationUnit) -> PathBuf {
        if self.invocation.line.sources().next_back().is_some_and(|last| std::ptr::eq(last, unit.input)) {
            return path;
        }
        path.with_file_name(concat_os!(unit.input.stem(), "-", path.file_name().unwrap_or_default()))
    }

    fn split_dwarf(&mut self, found: &mut SideOutputs, stem: &OsStr, compile: &SideCompile) {
        let SideCompile { gpu, options, output, .. } = *compile;
        let Some(split) = options.in_force(Id::SplitDwarf, Id::NoSplitDwarf) else { return };
        let level = options.named(Id::Debug).filter(|opt| opt.is(Trait::SetsDebugLevel)).last();
        if level.is_none_or(|level| level.is(Trait::LeavesNoDwarfToSplit)) {
            return;
        }
        let suffix = gpu.map(|gpu| format!("_{}", gpu.id)).unwrap_or_default();
        let is_single = split.value == "single";
        let name = match &self.invocation.output {
            Some(output) if is_single && self.invocation.phase == Phase::Object => output.into(),
            _ => concat_os!(stem, suffix, if is_single { ".o" } else { ".dwo" }),
        };
        found.args.extend(for_front_end(args!["-split-dwarf-file", &name]));
        match output.map(|output| &self.plan.files[output.0]) {
            _ if is_single => {}
            // Under `-save-temps` the assembler writes it, which `-Xclang` does not reach.
            Some(Place::Kept(object) | Place::Direct(object)) if object.extension() == Some("o".as_ref()) => {
                let written = PathBuf::from(concat_os!(object.with_extension(""), suffix, ".dwo"));
                if written != name {
                    let written = self.file(Place::Kept(written));
                    found.files.push(written);
                    found.copies.push((written, self.side_output(name)));
                }
            }
            _ => {
                let file = self.side_output(name);
                found.add(for_front_end(args!["-split-dwarf-output", file]), file);
            }
        }
    }

    fn coverage(&mut self, found: &mut SideOutputs, stem: &OsStr, options: &Options) {
        let both = options.has(Id::Coverage);
        let notes = both || options.choice(Id::TestCoverage, Id::NoTestCoverage) == Some(true);
        let counts = both || options.choice(Id::ProfileArcs, Id::NoProfileArcs) == Some(true);
        let is_joined = (notes || counts)
            && self.facts.major >= 17
            && self.tools.front_end_knows("-coverage-data-file=x");
        let option = |name: &str, value: Arg| match is_joined {
            true => for_front_end(vec![value.with_prefix(&format!("{name}="))]),
            false => for_front_end(args![name, value]),
        };
        if notes {
            let file = self.side_output(concat_os!(stem, ".gcno"));
            found.add(option("-coverage-notes-file", file.into()), file);
        }
        if counts {
            let folder = options.last(Id::ProfileDir).map_or(&*self.request.current_folder, |opt| opt.path());
            found.args.extend(option("-coverage-data-file", folder.join(concat_os!(stem, ".gcda")).into()));
        }
    }

    fn time_trace(&mut self, found: &mut SideOutputs, path: PathBuf, output: Option<FileId>) {
        if self.facts.major >= 16 && self.tools.front_end_knows("-ftime-trace=/dev/null") {
            let file = self.side_output(path);
            let option = vec![Arg::from(file).with_prefix("-ftime-trace=")];
            // A device-only driver drops the option.
            found.add([option.clone(), for_front_end(option)].concat(), file);
            return;
        }
        match output.map(|output| &self.plan.files[output.0]) {
            Some(Place::Scratch(name)) => {
                let written = self.scratch(Path::new(name).with_extension("json"));
                found.files.push(written);
                found.copies.push((written, self.side_output(path)));
            }
            // Outputs of one folder are prepared side by side, so the name that clang derives is this one.
            Some(Place::Output(named)) => found.files.push(self.side_output(named.with_extension("json"))),
            _ => {}
        }
    }

    /// Plans `-MJ`. Each source gets an entry with the line as it was given, which is what clangd needs.
    pub fn compilation_database(&mut self) {
        let Some(opt) = self.options.last(Id::CompilationDatabase) else { return };
        // Unlike its other side outputs, clang replaces this one if it is a symbolic link.
        let place = self.destination(opt.path().to_owned(), Place::Output);
        let output = self.file(place).into();
        let (mut file, mut result) = (Vec::new(), Vec::new());
        for input in self.invocation.line.sources() {
            let default = || self.default_name(input.stem(), self.host_extension()).into();
            file.push(input.path.clone());
            result.push(self.invocation.output.clone().unwrap_or_else(default));
        }
        let mut line = self.request.args.to_vec();
        let is_ours =
            |opt: &&Opt| opt.route == Route::Own || matches!(opt.id, Id::CompilationDatabase | Id::PrintJobs);
        for written in self.options.iter().filter(is_ours).map(Opt::written) {
            if let Some(at) = line.windows(written.len()).position(|found| *found == written) {
                line.drain(at..at + written.len());
            }
        }
        line.insert(0, self.request.clang.clone().into());
        let directory = self.request.current_folder.clone();
        let database = step::Database { output, directory, file, result, arguments: line };
        // Clang writes it before it runs any job.
        self.step(None, Step::Database(database)).runs_after_failure = true;
    }
}

impl SideOutputs {
    fn add(&mut self, args: Vec<Arg>, file: FileId) {
        self.args.extend(args);
        self.files.push(file);
    }
}

pub fn optimization_record_format(options: &Options) -> Option<String> {
    let asks = [Id::OptimizationRecord, Id::OptimizationRecordFile, Id::OptimizationRecordPasses];
    let last = options.last_of(&[&asks[..], &[Id::NoOptimizationRecord]].concat())?;
    let named = options.value(Id::OptimizationRecord).filter(|format| !format.is_empty());
    (last.id != Id::NoOptimizationRecord).then(|| named.as_deref().unwrap_or("yaml").into())
}
