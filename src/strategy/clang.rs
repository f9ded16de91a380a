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
use crate::formats::llvm::ir::{Ir, IrSummary};
use crate::job::{Action, Arg, Bypass, CachePolicy, Command, Compile, args, for_front_end};
use crate::run::Task;
use crate::sys::disk::Input;

/// The first that can write its IR to a file while it goes on compiling. Clang 19 takes the same
/// options, and prints it among its messages.
const FIRST_WITH_IR_DUMP: u32 = 21;

/// The first that can print the order of each value's uses with it.
pub const FIRST_TO_DUMP_USE_LISTS: u32 = 22;

#[derive(Clone)]
pub struct Clang<'a> {
    pub run: Run<'a>,
    /// Whose compile it is: the running job's, or a twin's.
    pub task: Task<'a>,
    pub compile: &'a Compile,
    pub cache_policy: &'a CachePolicy,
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
    pub summary: IrSummary,
    /// The IR's text, which stays until the line's jobs end.
    pub ir_file: PathBuf,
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

impl FrontEnd {
    fn read(file: &Path, said: Vec<u8>, isa_versions: &[u32]) -> Option<Self> {
        let ended = SystemTime::now();
        let open = || File::open(file).map(|file| BufReader::with_capacity(64 << 10, file));
        let summary = open().and_then(IrSummary::read).ok()?;
        let ir = open().and_then(|text| Ir::read(text, isa_versions)).ok()?;
        Some(Self { ir, summary, ir_file: file.to_owned(), said, ended, repeated: Duration::ZERO })
    }
}

impl Drop for Preprocessed {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.text);
    }
}

impl<'a> Clang<'a> {
    /// None for a job that is no compile, or whose dependencies cannot be known.
    pub fn of(run: &Run<'a>, task: Task<'a>) -> Option<Self> {
        let Action::Compile(compile) = &task.job.action else { return None };
        Some(Self { run: run.clone(), task, compile, cache_policy: compile.cache_policy.as_ref().ok()? })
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
        let reports =
            Reports::new(self.run.new_file("read"), depfile, lists_system_headers, self.run.build.env);
        let mut job = self.job(purpose, [args, args!["-fcolor-diagnostics"], reports.args()].concat());
        job.process.launch.variables.extend(reports.variables());
        (job, reports)
    }

    pub fn reads(&self, ran: &Ran, reports: &Reports) -> Option<Reads> {
        if !ran.succeeded() {
            return None;
        }
        reports.read(self.cache_policy, &self.run.build.env.folders("HIP_DEVICE_LIB_PATH"))
    }

    pub fn snapshot(&self, reads: &Reads, known: Option<&Snapshot>) -> Result<Snapshot, Bypass> {
        let build = self.run.build;
        let snapshot = Snapshot::record(reads, known, &build.files)?;
        if snapshot.names_time_macro && !build.toolchain.reads_zone_for_time_macros(build.env) {
            return Err(Bypass::TimeMacro);
        }
        Ok(snapshot)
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
        self.cache_policy.follows_from_ir && self.run.build.toolchain.facts.major >= FIRST_WITH_IR_DUMP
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
            let mut options = vec![
                "-print-before-pass-number=1".into(),
                "-print-module-scope".into(),
                crate::text::concat_os!("-ir-dump-directory=", folder),
            ];
            if self.run.build.toolchain.facts.major >= FIRST_TO_DUMP_USE_LISTS {
                options.push("-preserve-ll-uselistorder".into());
            }
            args.extend(for_front_end(
                options.iter().flat_map(|option: &OsString| args!["-mllvm", option]).collect(),
            ));
        }
        let (mut job, reports) =
            self.reporting_job(purpose, args, self.depfile(), self.lists_system_headers());
        if self.shows_ir_for_free() {
            let (seen, stderr) = (seen.clone(), job.process.launch.stderr.clone());
            let look = move |file: &Path| {
                let said = fs::read(stderr).unwrap_or_default();
                let Some(front_end) = FrontEnd::read(file, said, &versions).map(Arc::new) else {
                    return false;
                };
                seen.get_or_init(|| (front_end.clone(), stop(&front_end))).1.is_some()
            };
            job.process.watch = Some(Watch { folder, stop: Box::new(look) });
        } else if needs_ir
            && self.cache_policy.follows_from_ir
            && let Some(front_end) = self.front_end(flags, &versions).await?
        {
            match stop(&front_end) {
                Some(why) => return Ok(Attempt::Stopped { why, front_end: front_end.into() }),
                None => _ = seen.set((Arc::new(FrontEnd { ended: SystemTime::now(), ..front_end }), None)),
            }
        }
        let ran = self.run.one(job).await?;
        Ok(match seen.get().cloned() {
            Some((front_end, Some(why))) => Attempt::Stopped { why, front_end },
            seen => Attempt::Finished {
                reads: self.reads(&ran, &reports).map(Box::new),
                ran,
                front_end: seen.map(|seen| seen.0),
            },
        })
    }

    async fn front_end(&self, flags: Vec<Arg>, isa_versions: &[u32]) -> Result<Option<FrontEnd>> {
        let file = self.run.new_file("ll");
        let only_ir = for_front_end(args!["-emit-llvm", "-emit-llvm-uselists", "-disable-llvm-passes"]);
        let args = [flags, self.action_into(&file), only_ir, args!["-fcolor-diagnostics"]].concat();
        let ran = self.run.one(self.job(Purpose::FrontEnd, args)).await?;
        let said = ran.said();
        let uncounted = diagnostics::split(&said).into_iter().filter(|one| one.kind != Kind::Count);
        let said = uncounted.flat_map(|one| one.text).copied().collect();
        let front_end = FrontEnd::read(&file, said, isa_versions).filter(|_| ran.succeeded());
        Ok(front_end.map(|front_end| FrontEnd { repeated: ran.finished.time, ..front_end }))
    }
}
