//! The calls of clang that can be made for one planned compile, and what they tell of the files that they read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{JobContext, Process, ProcessOutput};
use crate::deps::{DepFingerprint, Dependencies, Reports};
use crate::events::Purpose;
use crate::job::{Action, Arg, Bypass, CachePolicy, Command, Compile, args, for_front_end};
use crate::run::Task;
use crate::sys::disk::Input;
use crate::text::concat_os;

#[derive(Clone)]
pub struct CompileInvocation<'a> {
    pub context: JobContext<'a>,
    /// The compile's task, which need not be that of the context.
    pub task: Task<'a>,
    pub compile: &'a Compile,
    pub policy: &'a CachePolicy,
}

/// A run of the preprocessor alone. Its text is removed when this is dropped.
pub struct Preprocessed {
    text: tempfile::TempPath,
    pub messages: Vec<u8>,
    pub depfile: PathBuf,
    pub dependencies: Dependencies,
}

impl Preprocessed {
    pub const PURPOSE: Purpose = Purpose("preprocess");

    pub fn open(&self) -> Result<Input> {
        Input::open(&self.text)
    }
}

impl<'a> CompileInvocation<'a> {
    /// Returns `None` for a job that is no compile, or whose dependencies cannot be known.
    pub fn of(context: &JobContext<'a>, task: Task<'a>) -> Option<Self> {
        let Action::Compile(compile) = &task.job.action else { return None };
        Some(Self { context: context.clone(), task, compile, policy: compile.cache_policy.as_ref().ok()? })
    }

    pub fn flags(&self) -> Vec<Arg> {
        self.compile.flags.iter().map(Arg::from).collect()
    }

    /// Returns the words after the job's flags, with `file` for its output and the job's reports beside that.
    pub fn action_into(&self, file: &Path) -> Vec<Arg> {
        let outputs = &self.task.job.outputs;
        let redirect = |arg: &Arg| match arg {
            Arg::File(_, own) if outputs.first() == Some(own) => file.into(),
            Arg::File(prefix, own) if outputs.contains(own) => {
                concat_os!(prefix, file, format!(".{}", own.0)).into()
            }
            _ => arg.clone(),
        };
        self.compile.action.iter().map(redirect).collect()
    }

    pub fn lists_system_headers(&self) -> bool {
        self.compile.depfile.is_none_or(|depfile| depfile.lists_system_headers)
    }

    /// Returns the line's depfile, or else one for the cache.
    pub fn depfile(&self) -> PathBuf {
        match self.compile.depfile {
            Some(depfile) => self.task.path(depfile.file).to_owned(),
            None => self.task.private_file("d"),
        }
    }

    pub fn process(&self, purpose: Purpose, args: Vec<Arg>) -> Process<'a> {
        self.context.process(purpose, &Command { program: self.compile.program.clone(), args, stdin: None })
    }

    /// Makes a process that parses the unit or its headers, and so may take as much memory as the compile.
    pub fn parsing_process(&self, purpose: Purpose, args: Vec<Arg>) -> Process<'a> {
        Process { memory: self.context.estimate().memory, ..self.process(purpose, args) }
    }

    /// Makes a process that tells what it reads. Its messages are in colour, which can be taken out and not put back.
    pub fn reporting_process(
        &self,
        purpose: Purpose,
        args: Vec<Arg>,
        depfile: PathBuf,
        lists_system_headers: bool,
    ) -> (Process<'a>, Reports) {
        let (stem, env) = (self.context.new_file("read"), self.context.session.env);
        let reports = Reports::new(stem, depfile, lists_system_headers, env);
        let mut process =
            self.process(purpose, [args, args!["-fcolor-diagnostics"], reports.args()].concat());
        process.launch.variables.extend(reports.variables());
        (process, reports)
    }

    /// Returns `None` if the process failed, or did not tell.
    pub fn dependencies(&self, ran: &ProcessOutput, reports: &Reports) -> Option<Dependencies> {
        if !ran.succeeded() {
            return None;
        }
        reports.read(self.policy, &self.context.session.env.folders("HIP_DEVICE_LIB_PATH"))
    }

    /// Records the state of all that `dependencies` depends on, beyond what `known` holds.
    pub fn fingerprint(
        &self,
        dependencies: &Dependencies,
        known: Option<&DepFingerprint>,
    ) -> Result<DepFingerprint, Bypass> {
        let session = self.context.session;
        let fingerprint = DepFingerprint::record(dependencies, known, &session.files)?;
        if fingerprint.names_time_macro && !session.toolchain.reads_zone_for_time_macros(session.env) {
            return Err(Bypass::TimeMacro);
        }
        if self.policy.has_hidden_search { Err(Bypass::ComputedLookup) } else { Ok(fingerprint) }
    }

    /// Runs the preprocessor with the compile's own line, and `extra` words for the front end. Returns `None` if
    /// it fails.
    pub async fn preprocess(
        &self,
        lists_system_headers: bool,
        extra: Vec<Arg>,
    ) -> Result<Option<Preprocessed>> {
        let text = self.context.new_file("i");
        let args =
            [self.flags(), self.action_into(&text), for_front_end([args!["-E"], extra].concat())].concat();
        Ok(self.preprocess_with(args, text, lists_system_headers).await?.0)
    }

    /// Runs clang with `args`, which have it write preprocessed `text`.
    pub async fn preprocess_with(
        &self,
        args: Vec<Arg>,
        text: PathBuf,
        lists_system_headers: bool,
    ) -> Result<(Option<Preprocessed>, ProcessOutput)> {
        let (depfile, text) = (self.context.new_file("d"), tempfile::TempPath::try_from_path(text)?);
        let (process, reports) =
            self.reporting_process(Preprocessed::PURPOSE, args, depfile, lists_system_headers);
        let ran = self.context.run(process).await?;
        let dependencies = self.dependencies(&ran, &reports);
        let unit = dependencies.map(|dependencies| Preprocessed {
            text,
            messages: ran.messages(),
            depfile: reports.depfile,
            dependencies,
        });
        Ok((unit, ran))
    }

    /// Makes the depfile of a run of the preprocessor the compile's own.
    pub fn adopt_depfile(&self, depfile: &Path) -> Result<()> {
        Ok(fs::rename(depfile, self.depfile())?)
    }
}
