//! The plan under construction: its files, their names, and the order of the whole.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Request;
use super::unit::side_of;
use crate::args::{Gpu, Id, Input, Invocation, Options, Phase, SaveTemps, Sides};
use crate::gpu::TargetId;
use crate::job::step::{JoinDepfiles, Step, Transform};
use crate::job::{Action, Arg, Command, FileId, Job, JobKind, Place, Plan, Side, Unused};
use crate::text::{as_operand, concat_os};
use crate::toolchain::{Facts, NewDriver, Tools, Unmodelled};

const DEVICE_TRIPLE: &str = "amdgcn-amd-amdhsa";

/// The files that a source's compiles leave for the link.
#[derive(Default)]
pub struct LinkParts {
    pub host: Option<FileId>,
    /// Each GPU's code, which is still to be linked.
    pub device: Vec<FileId>,
}

pub struct Planner<'a> {
    pub request: &'a Request<'a>,
    pub invocation: &'a Invocation,
    pub facts: &'a Facts,
    pub tools: &'a dyn Tools,
    pub gpus: &'a [Gpu],
    pub options: Options<'a>,
    pub host_options: Options<'a>,
    pub plan: Plan,
    pub notes: Vec<String>,
    /// What each source was compiled to, by its place on the line.
    pub compiled: HashMap<usize, LinkParts>,
    /// Each depfile that the user gets has its name here, and the step that joins the jobs' own into it.
    pub depfiles: Vec<(PathBuf, JoinDepfiles)>,
    pub placeholder: Option<FileId>,
    pub new_driver: Option<&'a NewDriver>,
    /// The triple of each GPU, if this clang gives each its own.
    triples: HashMap<TargetId, String>,
    scratch_names: HashSet<OsString>,
    /// The job that writes each file.
    writers: HashMap<FileId, usize>,
    /// For each input, by its place on the line, how often the same one stands before it.
    pub repeats: HashMap<usize, usize>,
    has_main_output: bool,
}

/// Makes the plan, and the notes on it that `-v` prints.
pub fn plan(request: &Request) -> Result<(Plan, Vec<String>)> {
    let Request { invocation, facts, tools, gpus, .. } = *request;
    let (options, new_driver) = (invocation.line.options(), facts.new_driver.as_ref());
    let mut triples = HashMap::new();
    if new_driver.is_some_and(|driver| driver.has_triple_for_each_gpu) {
        let names: Vec<String> = gpus.iter().map(|gpu| gpu.id.to_string()).collect();
        triples.extend(gpus.iter().map(|gpu| gpu.id.clone()).zip(tools.device_triples(&names)?));
    }
    if request.links_objects && gpus.iter().any(|gpu| gpu.id.is_spirv()) {
        bail!(Unmodelled("it links relocatable device code for SPIR-V".into()));
    }
    let mut seen: HashMap<&Input, usize> = HashMap::new();
    let repeats = |(index, input)| (index, *seen.entry(input).and_modify(|count| *count += 1).or_default());
    let planner = Planner {
        request,
        invocation,
        facts,
        tools,
        gpus,
        host_options: options.filter(|opt| opt.is_for_host(&facts.triple)),
        options,
        plan: Plan::default(),
        notes: Vec::new(),
        compiled: HashMap::new(),
        depfiles: Vec::new(),
        placeholder: None,
        new_driver,
        triples,
        scratch_names: HashSet::new(),
        writers: HashMap::new(),
        repeats: invocation.line.numbered_inputs().map(repeats).collect(),
        has_main_output: false,
    };
    planner.finish()
}

impl Planner<'_> {
    fn finish(mut self) -> Result<(Plan, Vec<String>)> {
        self.plan.unused = if self.request.is_plain { Unused::AsPrinted } else { self.unused_options() };
        for (index, input) in self.invocation.line.numbered_inputs().filter(|(_, input)| input.is_source()) {
            let compiled = self.source(index, input)?;
            self.compiled.insert(index, compiled);
        }
        if self.invocation.links_host() {
            self.host_link()?;
        } else if self.links_across_inputs() {
            self.device_only_link()?;
        }
        for (_, union) in std::mem::take(&mut self.depfiles) {
            self.step(None, Step::Depfile(union));
        }
        self.compilation_database();
        self.check_outputs()?;
        Ok((self.plan, self.notes))
    }

    /// Works out what clang would make of an unused option. No single job can tell that one is unused.
    fn unused_options(&self) -> Unused {
        let (mut enabled, mut all_errors, mut own_error) = (true, false, None);
        for opt in self.options.iter() {
            match opt.id {
                Id::WarnOfUnused | Id::NoWarnOfUnused => enabled = opt.id == Id::WarnOfUnused,
                Id::FailOnUnused => (enabled, own_error) = (true, Some(true)),
                Id::NoFailOnUnused => own_error = Some(false),
                Id::Werror | Id::NoWerror => all_errors = opt.id == Id::Werror,
                _ => {}
            }
        }
        if !enabled || self.options.has(Id::NoWarnings) || self.options.has(Id::QuietUnused) {
            Unused::Ignore
        } else if own_error.unwrap_or(all_errors) {
            Unused::Fail
        } else {
            Unused::Warn
        }
    }

    fn check_outputs(&self) -> Result<()> {
        let mut seen = HashSet::new();
        for place in &self.plan.files {
            if let Place::Output(path) = place
                && !seen.insert(path)
            {
                let help = "compile them in separate calls, each with its own -o";
                bail!("two inputs would both be written to '{}'\n  help: {help}", path.display());
            }
        }
        Ok(())
    }

    pub fn file(&mut self, place: Place) -> FileId {
        self.plan.files.push(place);
        FileId(self.plan.files.len() - 1)
    }

    fn scratch_name(&mut self, name: &OsStr) -> OsString {
        // Leaves room within the usual limit of 255 bytes, and keeps the end, which tells files apart.
        let bytes = name.as_encoded_bytes();
        let mut name = crate::text::os(&bytes[bytes.len().saturating_sub(200)..]);
        while !self.scratch_names.insert(name.clone()) {
            name = concat_os!(format!("{}-", self.plan.files.len()), name);
        }
        name
    }

    pub fn scratch(&mut self, name: impl AsRef<OsStr>) -> FileId {
        let name = self.scratch_name(name.as_ref());
        self.file(Place::Scratch(name))
    }

    /// Adds a file between two jobs, which `-save-temps` keeps under this name.
    pub fn intermediate(&mut self, name: impl AsRef<OsStr>) -> FileId {
        let folder = match (self.invocation.save_temps, &self.invocation.output) {
            (None, _) => return self.scratch(name),
            (Some(SaveTemps::BesideOutput), Some(output)) => output.with_file_name(""),
            (Some(_), _) => PathBuf::new(),
        };
        self.file(Place::Kept(as_operand(&folder.join(name.as_ref()))))
    }

    /// Adds a result of the line: `-o`, or else `default`, where `-` is standard output.
    pub fn output(&mut self, default: impl AsRef<OsStr>) -> Result<FileId> {
        if self.invocation.output.is_some() && std::mem::replace(&mut self.has_main_output, true) {
            let help = match self.invocation.sides {
                Sides::Device => "add --gpu-bundle-output, name one GPU and one source, or leave out -o",
                _ => "compile one source at a time, or leave out -o",
            };
            bail!("cannot specify -o when generating multiple output files\n  help: {help}");
        }
        let path = self.invocation.output.clone().unwrap_or_else(|| default.as_ref().into());
        let place = match self.destination(path, Place::Output) {
            // Clang and lld name what they save after their output.
            Place::Output(path) if self.invocation.save_temps.is_some() => Place::Direct(path),
            place => place,
        };
        Ok(self.file(place))
    }

    pub fn side_output(&mut self, path: impl Into<PathBuf>) -> FileId {
        let place = self.destination(path.into(), Place::SideOutput);
        self.file(place)
    }

    pub fn destination(&mut self, path: PathBuf, place: fn(PathBuf) -> Place) -> Place {
        let is_stdout = path == Path::new("-");
        if is_stdout { Place::Stdout(self.scratch_name("stdout".as_ref())) } else { place(as_operand(&path)) }
    }

    /// The output's name if the line has no `-o`.
    pub fn default_name(&self, stem: &OsStr, extension: &str) -> OsString {
        if self.invocation.phase <= Phase::Preprocess { "-".into() } else { concat_os!(stem, ".", extension) }
    }

    /// Returns one GPU's triple, or with no GPU the one that stands for all.
    pub fn device_triple(&self, gpu: Option<&TargetId>) -> &str {
        let own = gpu.and_then(|gpu| self.triples.get(gpu));
        own.or(self.new_driver.map(|driver| &driver.triple)).map_or(DEVICE_TRIPLE, String::as_str)
    }

    /// The text that clang starts the names of one GPU's files with.
    pub fn device_stem(&self, stem: &OsStr, gpu: &TargetId) -> OsString {
        concat_os!(stem, format!("-hip-{}-{gpu}", self.device_triple(Some(gpu))))
    }

    /// The name of a file for all GPUs together.
    pub fn bundle_name(&self, stem: &OsStr, extension: &str) -> OsString {
        concat_os!(stem, format!("-hip-{}.{extension}", self.device_triple(None)))
    }

    /// Under the new driver, a device-only line leaves each source's relocatable code unlinked.
    pub fn links_across_inputs(&self) -> bool {
        let leaves_unlinked = self.new_driver.is_some()
            && !self.invocation.links_foreign_code
            && !self.request.links_objects
            && self.invocation.sides == Sides::Device
            && !self.options.has(Id::Genco);
        self.invocation.links_across_inputs() && !leaves_unlinked
    }

    pub fn add(&mut self, mut job: Job) -> &mut Job {
        job.rank = self.plan.jobs.len();
        // Clang has no job for a step, whose work is part of the last job that it waits for.
        let writers = job.inputs.iter().filter_map(|file| self.writers.get(file));
        if job.kind() == JobKind::Step
            && let Some(last) = writers.map(|&index| &self.plan.jobs[index]).max_by_key(|other| other.rank)
        {
            (job.rank, job.runs_after_failure) = (last.rank, last.runs_after_failure);
        }
        self.writers.extend(job.outputs.iter().map(|&file| (file, self.plan.jobs.len())));
        self.plan.jobs.push(job);
        self.plan.jobs.last_mut().expect("one was just added")
    }

    pub fn step(&mut self, source: Option<&Path>, step: Step) -> &mut Job {
        let outputs = step.output().file().into_iter().collect();
        self.add(Job::new(Side::Host, source, Action::Step { step, fallback: None }, outputs))
    }

    pub fn clang(&self, args: Vec<Arg>) -> Command {
        Command::new(&self.request.clang, args)
    }

    /// Adds a call of one of LLVM's tools, for one GPU or for the host.
    pub fn tool(&mut self, gpu: Option<&Gpu>, name: &str, args: Vec<Arg>, output: FileId) -> Result<()> {
        let command = Command::new(self.tools.tool(name)?, args);
        self.add(Job::new(side_of(gpu), None, Action::Tool(command), vec![output]));
        Ok(())
    }

    pub fn copy(&mut self, source: Option<&Path>, from: FileId, to: FileId) {
        self.step(source, Step::Copy(Transform { output: to.into(), file: from.into() }));
    }
}
