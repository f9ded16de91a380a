//! `HIPDRV_VERIFY` runs a job that took a shortcut plainly as well, and compares the files that the two made.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use crate::cache::Mark;
use crate::diagnostics::without_colour;
use crate::events::{Counter, Event, Purpose};
use crate::exec::{CompileInvocation, JobContext, outputs};
use crate::formats::elf::symbol_contents;
use crate::formats::text::depfile;
use crate::job::{FileId, Side, args};
use crate::shortcuts::{Chain, CommandOutput, Info, Output, Request, Trust, distrust_key};
use crate::sys::disk::entry::Digest;
use crate::sys::disk::{Input, digest};
use crate::sys::env::Env;
use crate::sys::streams::eprint;
use crate::text::concat_os;
use crate::toolchain::Cc1;

const STORED_COMMAND: Info = Info { name: "a cached result", declines_as: None, trust: Trust::Stored };

pub struct Verifier {
    /// This share of the jobs is verified, from 0 to 1.
    share: f64,
}

/// What a job left in its files.
struct Observed {
    outputs: Vec<Option<Digest>>,
    messages: Vec<u8>,
    dependencies: Vec<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
enum Difference {
    #[error("exit status")]
    ExitStatus,
    #[error("code")]
    Code,
    #[error("messages")]
    Messages,
    #[error("depfile")]
    Depfile,
}

impl Observed {
    fn of(request: &Request, is_exact: bool) -> Self {
        let (task, read) = (&request.context().task, |path: PathBuf| fs::read(path).unwrap_or_default());
        let mut dependencies = match request {
            Request::Compile(request) if request.clang.compile.depfile.is_some() => {
                depfile::prerequisites(&read(request.clang.depfile()))
            }
            _ => Vec::new(),
        };
        if !is_exact {
            dependencies.sort();
        }
        let messages = without_colour(&read(task.stderr())).into_owned();
        Self { outputs: outputs(task).map(|path| digest(path).ok()).collect(), messages, dependencies }
    }
}

impl Verifier {
    pub fn new(env: &Env) -> Result<Self> {
        let text = env.text("HIPDRV_VERIFY").unwrap_or_default();
        let share = env.switch("HIPDRV_VERIFY", false).ok().map(f64::from).or(text.parse().ok());
        let share = share.filter(|share| (0.0..=1.0).contains(share)).with_context(|| {
            format!(
                "HIPDRV_VERIFY is '{text}'\n  help: give 1 to check every shortcut, or a share such as 0.02"
            )
        })?;
        Ok(Self { share })
    }

    /// Decides at random whether the next output is verified.
    pub fn draw(&self) -> bool {
        self.share > 0.0 && RandomState::new().hash_one(0) as f64 <= self.share * u64::MAX as f64
    }

    /// Returns the output that stands, with its files in place: `quick` unless the plain one differs from it.
    pub async fn verify(&self, request: &Request<'_>, quick: Output, chain: Chain<'_>) -> Result<Output> {
        if quick.made_by.is_empty() || !quick.exit.status.success() || !self.draw() {
            return Ok(quick);
        }
        let (context, is_exact) = (request.context(), chain.is_exact(&quick.made_by));
        let (of_quick, quick_file) = (Observed::of(request, is_exact), context.new_file("quick"));
        let file = outputs(&context.task).next().context("internal error: a job has no output")?;
        if !is_exact {
            fs::copy(file, &quick_file)?;
        }
        let plain = request.clone().run_plainly(Purpose::VERIFY).await?.into_output()?;
        let of_plain = Observed::of(request, is_exact);
        let is_same = of_plain.outputs == of_quick.outputs;
        let is_reordered = match (request, &plain.dependencies) {
            (Request::Compile(request), Some(dependencies)) if !is_same && !is_exact => {
                has_same_symbols(&request.clang, [&quick_file, file], &dependencies.cc1).await?
            }
            _ => false,
        };
        context.log(Event::Counted(Counter::Verified));
        let differences = [
            (!plain.exit.status.success(), Difference::ExitStatus),
            (!is_same && !is_reordered, Difference::Code),
            (of_plain.messages != of_quick.messages, Difference::Messages),
            (of_plain.dependencies != of_quick.dependencies, Difference::Depfile),
        ];
        if let Some((_, difference)) = differences.into_iter().find(|(differs, _)| *differs) {
            self.report(context, &chain.infos(&quick.made_by).collect::<Vec<_>>(), difference)?;
            return Ok(plain);
        }
        let sameness = if is_same { "bytes" } else { "code, in another order" };
        context.note(format!("verified: the same {sameness}"));
        if is_reordered {
            fs::copy(quick_file, file)?;
        }
        Ok(quick)
    }

    /// Compares the files that a job wrote with those that a shortcut had for the whole command.
    pub fn verify_command(&self, context: &JobContext, expected: &CommandOutput) -> Result<()> {
        let task = &context.task;
        let mut own = expected.files.iter().filter(|stored| task.job.outputs.contains(&FileId(stored.file)));
        if own.any(|stored| digest(task.path(FileId(stored.file))).ok() != Some(stored.content)) {
            self.report(context, &[&STORED_COMMAND], Difference::Code)?;
        }
        Ok(())
    }

    /// Fails if every job is verified, and otherwise warns and turns the shortcuts off.
    fn report(&self, context: &JobContext, taken: &[&Info], difference: Difference) -> Result<()> {
        context.log(Event::Counted(Counter::Differed));
        let (job, names) =
            (context.task.job, taken.iter().map(|info| info.name).collect::<Vec<_>>().join(" and "));
        let what = format!("{job} differs in its {difference} from a plain one, after {names}");
        if self.share >= 1.0 {
            bail!("{what}\n  help: build with HIPDRV_CACHE=off, and report this as a fault of hipdrv");
        }
        let mut outcome = "it replaces the cached one";
        for info in taken.iter().filter(|info| info.trust != Trust::Stored) {
            let session = context.session;
            session.cache.iter().for_each(|cache| cache.put(distrust_key(session, info.name), Mark));
            outcome = "that shortcut is off until 'hipdrv cache clear'";
        }
        eprint(format!("hipdrv: warning: {what}\n  note: the plain result is used, and {outcome}\n"));
        Ok(())
    }
}

/// Whether two outputs of the compile `cc1` give each symbol the same bytes and relocations.
async fn has_same_symbols(clang: &CompileInvocation<'_>, files: [&Path; 2], cc1: &Cc1) -> Result<bool> {
    let [one, other] = [as_object(clang, files[0], cc1).await?, as_object(clang, files[1], cc1).await?];
    let difference = symbol_contents::first_difference(&Input::open(&one)?, &Input::open(&other)?)?;
    if let Some(symbol) = &difference {
        clang.context.note(format!("{symbol} differs"));
    }
    Ok(difference.is_none())
}

/// Makes an object of an output that is IR or assembly, without optimizing it.
async fn as_object(clang: &CompileInvocation<'_>, file: &Path, cc1: &Cc1) -> Result<PathBuf> {
    if Input::open(file)?.starts_with(&object::elf::ELFMAG) {
        return Ok(file.into());
    }
    let object = clang.context.new_file("o");
    let mut args = args!["-c", "-w", "-O1", "-fno-lto", "-nogpulib", "-Xclang", "-disable-llvm-passes"];
    args.extend(cc1.values("-triple").map(|triple| concat_os!("--target=", triple).into()));
    if let Side::Device(gpu) = &clang.task.job.side {
        args.push(format!("-mcpu={gpu}").into());
    }
    let language = if cc1.has("-S") && !cc1.has("-emit-llvm") { "assembler" } else { "ir" };
    args.extend(args!["-x", language, file, "-o", &object]);
    let ran = clang.context.run(clang.process(Purpose::VERIFY, args)).await?;
    ensure!(ran.succeeded(), "cannot verify {}: {}", clang.task.job, ran.messages().as_bstr());
    Ok(object)
}
