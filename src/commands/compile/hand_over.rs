//! Lines that go to clang whole. Hipdrv becomes clang, so they cost and answer what clang does.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, ensure};

use super::persona::Persona;
use super::print::{self, PrintForm};
use super::{configuration, preprocessed};
use crate::args::{CommandLine, Id, Language, Opt, Phase, QUIET_END, QUIET_START, Route};
use crate::events::Served;
use crate::events::trace::Trace;
use crate::job::{Action, Arg, Command, Job, JobKind, Plan, Side};
use crate::sys::env::Env;
use crate::sys::process::Finished;
use crate::sys::process::{replace_with, run_in_our_place, supervisor};
use crate::sys::streams::eprint;
use crate::text::{concat_os, os_words};
use crate::toolchain::{Install, Printed, RecordedLine, Toolchain};

pub struct HandOver<'a> {
    pub persona: &'a Persona,
    pub install: &'a Install,
    pub line: &'a CommandLine,
    /// The user's own arguments, if they still say all that `line` does.
    pub unchanged: Option<&'a Vec<OsString>>,
    pub env: &'a Env,
}

/// Returns the options that point clang at the chosen ROCm, where the line does not.
pub fn install_flags(install: &Install, line: &CommandLine, env: &Env) -> Vec<OsString> {
    let options = line.options();
    let names_libraries = options.has(Id::DeviceLibPath)
        || options.in_force(Id::NoGpuLib, Id::GpuLib).is_some()
        || env.get("HIP_DEVICE_LIB_PATH").is_some();
    // A configuration file, as AMD's is, may name another ROCm than the one that was found.
    let named =
        options.last(Id::RocmPath).filter(|opt| opt.quiet).and_then(|opt| install.with_root(opt.path()));
    let flags = CommandLine::parse(named.as_ref().unwrap_or(install).flags(!names_libraries))
        .expect("each flag has its value joined");
    let is_missing = |flag: &&Opt| !options.iter().any(|opt| opt.name == flag.name);
    flags.options().iter().filter(is_missing).flat_map(Opt::written).collect()
}

/// Tells, once, of a toolchain that none of hipdrv's speed reaches.
pub fn note_slow_path_once(toolchain: &Toolchain, line: &CommandLine, reason: &str) {
    // With `--offload-new-driver`, it is only this line that falls off.
    let is_quiet = line.options().has_any(&[Id::NoWarnings, Id::PrintJobs, Id::NewDriver]);
    if !is_quiet && line.has_hip() && toolchain.is_first_time(reason) {
        eprint(format!(
            "hipdrv: note: {reason}\n  note: every line is handed to clang, with no cache and no parallel jobs; \
             this is said once, and 'hipdrv doctor' repeats it\n"
        ));
    }
}

/// The line's number of jobs, in a spelling that this clang knows.
fn job_count_args(install: &Install, line: &CommandLine) -> Vec<OsString> {
    let options = line.options();
    let has_gpu_jobs = line.inputs().any(|input| input.is_hip() || input.language() == Language::Cuda)
        || options.has_any(&[Id::Rdc, Id::HipLink, Id::OffloadArch, Id::OpenMpTargets, Id::NewDriver]);
    let Some(opt) = options.last(Id::ParallelJobs).filter(|_| has_gpu_jobs) else { return Vec::new() };
    let is_known = |arg: &OsString| {
        let question = [vec![arg.clone()], os_words(&["-c", "-x", "c", "/dev/null"])].concat();
        Printed::of(&install.clang, &question).is_ok_and(|printed| printed.refusal().is_none())
    };
    // The second is AMD's.
    let spellings = ["--offload-jobs=", "-parallel-jobs="].map(|name| concat_os!(name, opt.value));
    let known = opt.args.iter().chain(&spellings).find(|arg| is_known(arg)).cloned();
    known.map(|arg| vec![QUIET_START.into(), arg, QUIET_END.into()]).unwrap_or_default()
}

impl HandOver<'_> {
    /// Spells the line for clang, with nothing added.
    fn own_args(&self) -> Vec<OsString> {
        let (line, options) = (self.line, self.line.options());
        let unchanged = self.unchanged.filter(|_| options.iter().all(|opt| opt.route != Route::Own));
        let for_host = line.as_host_link().map(|link| link.for_clang());
        for_host.or_else(|| unchanged.cloned()).unwrap_or_else(|| line.for_clang())
    }

    /// Asks clang what each side would record of the line. It is told of our ROCm only if it finds none itself.
    pub fn recorded_lines(
        &self,
        toolchain: &Toolchain,
        configured: &CommandLine,
    ) -> Option<Vec<RecordedLine>> {
        let ask = |mut args: Vec<OsString>| {
            args.retain(|arg| arg != Id::PrintJobs.name());
            toolchain.recorded_lines(&[self.gpu_args().ok()?, args].concat(), &configured.for_clang()).ok()
        };
        ask(self.own_args()).or_else(|| ask(self.line_args().ok()?))
    }

    /// Spells the line for clang, with the ROCm that it is to use.
    fn line_args(&self) -> Result<Vec<OsString>> {
        let (line, options, mut args) = (self.line, self.line.options(), self.own_args());
        // Build tools read the ROCm's place from `-v`.
        let needs_rocm =
            line.has_hip() || options.has_any(&[Id::Verbose, Id::HipLink, Id::OffloadArch, Id::Target]);
        if needs_rocm && !options.has(Id::Cc1) {
            let flags = install_flags(self.install, &self.configured_line()?, self.env);
            args.splice(..0, CommandLine::implicit(flags)?.for_clang());
        }
        Ok(args)
    }

    /// Returns the line with what clang's configuration files add, which our own options must not override.
    fn configured_line(&self) -> Result<CommandLine> {
        let mut line = self.line.clone();
        let options = configuration::probe_options(&line, &self.env.current_folder()?);
        // Clang itself explains a line or a file that it cannot read.
        if let Ok(toolchain) = Toolchain::open(self.install.clone(), &options, self.env) {
            let _ = configuration::add_configuration(&mut line, &toolchain);
        }
        Ok(line)
    }

    pub fn to_clang(&self, reason: &str) -> Result<ExitCode> {
        let (line, clang) = (self.line, &self.install.clang);
        if line.inputs().next().is_some() && line.options().has(Id::Verbose) {
            eprint(format!("hipdrv: this line goes to clang whole: {reason}\n"));
        }
        let mut args = [self.gpu_args()?, job_count_args(self.install, line), self.line_args()?].concat();
        self.refuse_mixed_offloading(&args)?;
        preprocessed::refuse_to_lose_kernels(line, clang, &args)?;
        if preprocessed::hides_device_text(line, clang, &args) {
            // The old driver prints every side's text, which a compiler cache in front of us must see.
            let end = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
            args.insert(end, Id::NoNewDriver.name().into());
        }
        if self.line.options().has(Id::PrintJobs) {
            if PrintForm::asked(line, self.env)? != PrintForm::default() {
                return self.print(&args);
            }
        } else if let Some(source) = self.subject()
            && let Some(trace) = Trace::open(self.env)?
        {
            let started = SystemTime::now();
            // What cannot be started in this way is left to `replace_with`, which knows more ways.
            if let Ok(exit) = run_in_our_place(clang, &args) {
                let finished = Finished::since(started, exit);
                trace.add(&trace.record_of(source, &Side::Host, self.kind(), &finished, Served::Bypassed));
                if let Some(signal) = exit.status.signal() {
                    supervisor::die_by(signal);
                }
                return Ok(ExitCode::from(exit.status.code().unwrap_or(1) as u8));
            }
        }
        Err(replace_with(clang, &args))
    }

    /// From version 21, clang's own refusal names another option, or none.
    fn refuse_mixed_offloading(&self, args: &[OsString]) -> Result<()> {
        let is_refused = || {
            let refusals = ["'--offload-targets=' for language mode", "mixed HIP and OPENMP"];
            Printed::of(&self.install.clang, args)
                .is_err_and(|error| refusals.iter().any(|refusal| error.to_string().contains(refusal)))
        };
        let has_both = self.line.options().has(Id::OpenMpTargets) && self.line.has_hip();
        ensure!(
            !(has_both && is_refused()),
            "this clang cannot compile HIP sources with '-fopenmp-targets='\n  help: compile the HIP sources on a line without it"
        );
        Ok(())
    }

    /// The GPUs that a plan would have chosen and clang would not.
    fn gpu_args(&self) -> Result<Vec<OsString>> {
        let options = self.line.options();
        let has_hip = self.line.has_hip();
        let features = [Id::Xnack, Id::NoXnack, Id::SramEcc, Id::NoSramEcc];
        if let Some(opt) = options.last_of(&features).filter(|_| has_hip && !options.has(Id::NoWarnings)) {
            let warning = format!("ignoring '{}' on a line that goes to clang whole", opt.name);
            let help = "help: put the feature in the target ID, as in gfx90a:xnack+";
            eprint(format!("hipdrv: warning: {warning}\n  {help}\n"));
        }
        let needs_gpus = (has_hip || options.has(Id::Rdc)) && !options.has(Id::OffloadArch);
        let gpus = if needs_gpus { self.persona.default_gpus(self.install) } else { Vec::new() };
        let args = gpus.iter().map(|gpu| format!("--offload-arch={gpu}").into());
        Ok(CommandLine::implicit(args)?.for_clang())
    }

    fn kind(&self) -> JobKind {
        if Phase::of(&self.line.options()) == Phase::Link { JobKind::HostLink } else { JobKind::Compile }
    }

    /// The one source, or else the output. None for a line with no input.
    fn subject(&self) -> Option<&Path> {
        self.line.inputs().next()?;
        Some(match self.line.sources().collect::<Vec<_>>()[..] {
            [source] => &source.path,
            _ => self.line.options().last(Id::Output).map_or("a.out".as_ref(), |opt| opt.path()),
        })
    }

    /// Clang has none of our forms of `-###`, so the line is shown as a plan of one job.
    fn print(&self, args: &[OsString]) -> Result<ExitCode> {
        let args = args.iter().filter(|arg| *arg != Id::PrintJobs.name()).map(Arg::from).collect();
        let command = Command::new(&self.install.clang, args);
        let job = match self.kind() {
            JobKind::HostLink => Job::new(Side::Host, None, Action::HostLink(command), Vec::new()),
            _ => Job::new(Side::Host, self.subject(), Action::Tool(command), Vec::new()),
        };
        print::plan(&Plan { jobs: vec![job], ..Plan::default() }, self.line, self.install, self.env)?;
        Ok(ExitCode::SUCCESS)
    }
}
