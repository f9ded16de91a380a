//! The jobs that clang can do for one planned compile: the compile itself, and parts of it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::jobs::{Job, Purpose, Ran, Run};
use super::twins;
use crate::deps::{Reads, Reports, Snapshot};
use crate::diagnostics::{self, Kind};
use crate::exec::Watch;
use crate::formats::llvm::ir::Ir;
use crate::job::{Action, Arg, Bypass, Command, Compile, Reuse, args, for_front_end};
use crate::run::Task;
use crate::sys::disk::Input;

/// The first that can write its IR to a file while it goes on compiling. Clang 19 takes the same
/// options, and prints it among its messages.
const FIRST_WITH_IR_DUMP: u32 = 21;

#[derive(Clone)]
pub struct Clang<'a> {
    pub run: Run<'a>,
    /// Whose compile it is: the running job's, or a twin's.
    pub task: Task<'a>,
    pub compile: &'a Compile,
    pub reuse: &'a Reuse,
}

/// A run of the preprocessor alone.
pub struct Preprocessed {
    pub text: PathBuf,
    pub said: Vec<u8>,
    pub depfile: PathBuf,
    pub reads: Reads,
}

/// What a compile's front end gave.
pub struct FrontEnd {
    pub ir: Ir,
    pub said: Vec<u8>,
    pub ended: SystemTime,
    /// How long it took in a job of its own, which the compile then repeats.
    pub repeated: Duration,
}

pub enum Attempt<T> {
    /// With no reads if it failed, or did not tell.
    Finished {
        ran: Ran,
        reads: Option<Box<Reads>>,
        front_end: Option<Arc<FrontEnd>>,
    },
    Stopped {
        why: T,
        front_end: Arc<FrontEnd>,
    },
}

impl Preprocessed {
    pub fn open(&self) -> Result<Input> {
        Input::open(&self.text)
    }
}

impl Drop for Preprocessed {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.text);
    }
}

/// Reads the file, and removes it.
pub fn take_ir(file: &Path, isa_versions: &[u32]) -> Option<Ir> {
    let ir =
        File::open(file).and_then(|file| Ir::read(BufReader::with_capacity(64 << 10, file), isa_versions));
    let _ = fs::remove_file(file);
    ir.ok()
}

impl<'a> Clang<'a> {
    /// None for a job that is no compile, or whose dependencies cannot be known.
    pub fn of(run: &Run<'a>, task: Task<'a>) -> Option<Self> {
        let Action::Compile(compile) = &task.job.action else { return None };
        Some(Self { run: run.clone(), task, compile, reuse: compile.reuse.as_ref().ok()? })
    }

    pub fn flags(&self) -> Vec<Arg> {
        self.compile.flags.iter().map(Arg::from).collect()
    }

    pub fn lists_system_headers(&self) -> bool {
        self.compile.depfile.is_none_or(|depfile| depfile.lists_system_headers)
    }

    /// The line's, or else one for the cache.
    pub fn depfile(&self) -> PathBuf {
        self.compile
            .depfile
            .map_or_else(|| self.task.private_file("d"), |depfile| self.task.path(depfile.file).to_owned())
    }

    pub fn job(&self, purpose: Purpose, args: Vec<Arg>) -> Job<'a> {
        self.run.job(purpose, &Command { program: self.compile.program.clone(), args, stdin: None })
    }

    /// A job that tells what it reads. Its messages are in colour, which can be taken out and not put back.
    pub fn reporting_job(
        &self,
        purpose: Purpose,
        args: Vec<Arg>,
        depfile: PathBuf,
        lists_system_headers: bool,
    ) -> (Job<'a>, Reports) {
        let reports = Reports { stem: self.run.new_file("read"), depfile, lists_system_headers };
        let mut job = self.job(purpose, [args, args!["-fcolor-diagnostics"], reports.args()].concat());
        job.process.launch.variables.extend(reports.variables(self.reuse));
        (job, reports)
    }

    pub fn reads(&self, ran: &Ran, reports: &Reports) -> Option<Reads> {
        let (build, libraries) = (self.run.build, &self.run.build.toolchain.facts.clang_files);
        let of_toolchain = |path: &Path| libraries.iter().any(|(own, _)| own == path);
        ran.succeeded()
            .then(|| reports.read(self.reuse, &build.env.folders("HIP_DEVICE_LIB_PATH"), of_toolchain))?
    }

    pub fn snapshot(&self, reads: &Reads, known: Option<&Snapshot>) -> Result<Snapshot, Bypass> {
        Snapshot::record(reads, known, &self.run.build.files)
    }

    /// A unit whose dependencies cannot all be known, and so has no `snapshot`, still has the files that it read.
    pub fn files_read(
        &self,
        snapshot: &Result<Snapshot, Bypass>,
        reads: &Reads,
        known: Option<&Snapshot>,
    ) -> Option<Snapshot> {
        snapshot.clone().or_else(|_| Snapshot::of_files(reads, known, &self.run.build.files)).ok()
    }

    /// The job's own words after its flags, with `file` for its output.
    pub fn action_into(&self, file: &Path) -> Vec<Arg> {
        let output = self.task.job.outputs.first().copied();
        self.compile
            .action
            .iter()
            .map(|arg| if arg.file().is_some() && arg.file() == output { file.into() } else { arg.clone() })
            .collect()
    }

    /// The front end gets the compile's own line, with its device libraries. None if it fails.
    pub async fn preprocess(
        &self,
        lists_system_headers: bool,
        extra: Vec<Arg>,
    ) -> Result<Option<Preprocessed>> {
        let text = self.run.new_file("i");
        let args =
            [self.flags(), self.action_into(&text), for_front_end([args!["-E"], extra].concat())].concat();
        self.preprocess_with(args, text, lists_system_headers).await.map(Result::ok)
    }

    /// `args` have it write `text`.
    pub async fn preprocess_with(
        &self,
        args: Vec<Arg>,
        text: PathBuf,
        lists_system_headers: bool,
    ) -> Result<Result<Preprocessed, Ran>> {
        let (job, reports) =
            self.reporting_job(Purpose::Preprocess, args, self.run.new_file("d"), lists_system_headers);
        let ran = self.run.one(job).await?;
        Ok(match self.reads(&ran, &reports) {
            Some(reads) => Ok(Preprocessed { text, said: ran.said(), depfile: reports.depfile, reads }),
            None => Err(ran),
        })
    }

    pub fn shows_ir_for_free(&self) -> bool {
        self.reuse.follows_from_ir && self.run.build.toolchain.facts.major >= FIRST_WITH_IR_DUMP
    }

    /// Runs the compile with `flags`, and ends it after its front end if `stop` gives a reason. An older
    /// clang must run its front end twice to show its IR, which it does only if `needs_ir`.
    pub async fn attempt<T: Send + Sync + Clone + 'a>(
        &self,
        purpose: Purpose,
        flags: Vec<Arg>,
        needs_ir: bool,
        stop: impl FnOnce(&FrontEnd) -> Option<T> + Send + 'a,
    ) -> Result<Attempt<T>> {
        let versions = twins::isa_versions(&self.task.job.side);
        let seen: Arc<OnceLock<(Arc<FrontEnd>, Option<T>)>> = Arc::default();
        let (mut args, folder) =
            ([flags.clone(), self.compile.action.clone()].concat(), self.run.new_file("ir"));
        if self.shows_ir_for_free() {
            let options = [
                "-print-before-pass-number=1".into(),
                "-print-module-scope".into(),
                crate::text::concat_os!("-ir-dump-directory=", folder),
            ];
            args.extend(for_front_end(
                options.iter().flat_map(|option: &OsString| args!["-mllvm", option]).collect(),
            ));
        }
        let (mut job, reports) =
            self.reporting_job(purpose, args, self.depfile(), self.lists_system_headers());
        if self.shows_ir_for_free() {
            let (seen, stderr) = (seen.clone(), job.process.launch.stderr.clone());
            let look = move |file: &Path| {
                let (said, ended) = (fs::read(stderr).unwrap_or_default(), SystemTime::now());
                let Some(ir) = take_ir(file, &versions) else { return false };
                let front_end = Arc::new(FrontEnd { ir, said, ended, repeated: Duration::ZERO });
                seen.get_or_init(|| (front_end.clone(), stop(&front_end))).1.is_some()
            };
            job.process.watch = Some(Watch { folder, stop: Box::new(look) });
        } else if needs_ir
            && self.reuse.follows_from_ir
            && let Some(front_end) = self.front_end(flags, &versions).await?
        {
            match stop(&front_end) {
                Some(why) => return Ok(Attempt::Stopped { why, front_end: front_end.into() }),
                None => _ = seen.set((Arc::new(FrontEnd { ended: SystemTime::now(), ..front_end }), None)),
            }
        }
        let ran = self.run.one(job).await?;
        Ok(match seen.get().cloned() {
            Some((front_end, Some(why))) if ran.finished.was_stopped => Attempt::Stopped { why, front_end },
            seen => Attempt::Finished {
                reads: self.reads(&ran, &reports).map(Box::new),
                ran,
                front_end: seen.map(|seen| seen.0),
            },
        })
    }

    async fn front_end(&self, flags: Vec<Arg>, isa_versions: &[u32]) -> Result<Option<FrontEnd>> {
        let file = self.run.new_file("ll");
        let only_ir = for_front_end(args!["-emit-llvm", "-disable-llvm-passes"]);
        let args = [flags, self.action_into(&file), only_ir, args!["-fcolor-diagnostics"]].concat();
        let ran = self.run.one(self.job(Purpose::FrontEnd, args)).await?;
        let said = ran.said();
        let uncounted = diagnostics::split(&said).into_iter().filter(|one| one.kind != Kind::Count);
        let said = uncounted.flat_map(|one| one.text).copied().collect();
        let ir = ran.succeeded().then(|| take_ir(&file, isa_versions)).flatten();
        Ok(ir.map(|ir| FrontEnd { ir, said, ended: SystemTime::now(), repeated: ran.finished.time }))
    }
}
