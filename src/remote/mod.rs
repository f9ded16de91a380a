//! Runs compiles on a Remote Execution cluster. A broken cluster costs time, never the build.

mod action;
mod client;
mod front_end;
mod outage;
mod overlay;
mod settings;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use crate::cache::{Cache, Scan, Scanner, Served};
use crate::formats::depfile;
use crate::plan::{self, Arg, Compile};
use crate::run::{Task, say};
use crate::sys::disk::entry::digest_of;
use crate::sys::env::Env;
use crate::sys::process::{Exit, supervisor};
use crate::text::os;
use crate::toolchain::Toolchain;
use action::{Action, Inputs};
use client::{Client, Reply};
use outage::Outage;
use settings::Settings;

enum State {
    Prepared(Box<(Scan, Action)>),
    FellBack,
}

pub struct Cluster<'a> {
    client: Client,
    toolchain: &'a Toolchain,
    outage: Outage,
    scanner: Scanner,
    explains: bool,
    /// By job.
    states: Mutex<HashMap<usize, State>>,
}

fn compile_of<'a>(task: &Task<'a>) -> Option<&'a Compile> {
    if let plan::Action::Compile(compile) = &task.job.action { Some(compile) } else { None }
}

impl<'a> Cluster<'a> {
    /// None unless one is named. Makes no connection.
    pub fn open(toolchain: &'a Toolchain, env: &Env) -> Result<Option<Self>> {
        let Some(settings) = Settings::read(env)? else { return Ok(None) };
        let name = digest_of(&(&settings.address, &settings.options, toolchain.clang_identity()));
        Ok(Some(Self {
            client: Client::new(settings, env)?,
            toolchain,
            outage: Outage::open(env, &name),
            scanner: Scanner::new(),
            explains: env.switch("HIPDRV_EXPLAIN", false)?,
            states: Mutex::default(),
        }))
    }

    /// How many jobs this user may have on it at once.
    pub fn jobs(&self) -> usize {
        self.client.settings.jobs
    }

    fn states(&self) -> MutexGuard<'_, HashMap<usize, State>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wants(task: &Task) -> bool {
        compile_of(task).is_some_and(|compile| compile.reuse.is_ok())
    }

    /// Whether the job was meant for the cluster, which did not do it.
    pub fn fell_back(&self, task: &Task) -> bool {
        matches!(self.states().get(&task.index), Some(State::FellBack))
    }

    /// Preprocesses the job to learn what it reads. Returns false if it has to run here.
    pub fn prepare(&self, task: &Task, cache: Option<&Cache>) -> bool {
        if self.is_paused(task) {
            return false;
        }
        let prepared = self.stage(task, cache).inspect_err(|why| self.explain(task, &format!("{why:#}")));
        prepared.map(|prepared| self.states().insert(task.index, State::Prepared(prepared.into()))).is_ok()
    }

    fn stage(&self, task: &Task, cache: Option<&Cache>) -> Result<(Scan, Action)> {
        let compile = compile_of(task).context("it is no compile")?;
        let reuse = compile.reuse.as_ref().ok().context("it is not cached")?;
        if let Some(file) = reuse.named_files.first() {
            bail!("an option names {}", file.display());
        }
        ensure!(task.job.outputs.len() == 1 + usize::from(compile.depfile.is_some()), "it has a side output");
        let scan = self.scanner.scan(task, compile, cache)?;
        let (reads, mut inputs) = (&scan.reads, Inputs::default());
        let mut line = front_end::line(&reads.cc1)?;
        for (path, content) in scan.files().filter(|(path, _)| !path.is_dir()) {
            inputs.add(path, Some(content))?;
        }
        // A folder may serve only as the start of a name such as `../a.h`.
        for folder in
            reads.folders.iter().filter(|folder| reads.sources.iter().any(|path| path.starts_with(folder)))
        {
            inputs.add_folder(folder)?;
        }
        for arg in &compile.action {
            if let Arg::File(_, file) = arg
                && !task.job.outputs.contains(file)
            {
                let path = task.workspace.path(*file);
                let word =
                    line.iter_mut().find(|word| Path::new(word) == path).context("clang dropped an input")?;
                *word = inputs.add_temporary(path)?;
            }
        }
        let scratch = task.workspace.scratch().to_string_lossy();
        ensure!(!line.iter().any(|word| word.contains(&*scratch)), "an option names a temporary file");
        let base =
            self.client.settings.base_folder.as_ref().filter(|_| Path::new(&reuse.folder).is_relative());
        let line = base.and_then(|base| front_end::without_base(&line, &reads.sources, base)).unwrap_or(line);
        let action = inputs.stage(
            task.private_file("remote"),
            line,
            lists_own_headers(compile),
            &self.toolchain.facts,
        )?;
        Ok((scan, action))
    }

    /// Runs a prepared job, and puts its files in place. None if it has to run here after all.
    pub fn run(&self, task: &Task, cache: Option<&Cache>) -> Option<(Exit, Served)> {
        let State::Prepared(prepared) = self.states().insert(task.index, State::FellBack)? else {
            return None;
        };
        let (scan, action) = *prepared;
        if self.is_paused(task) {
            return None;
        }
        let started = Instant::now();
        let reply =
            self.client.run(&action, cache.is_some()).inspect_err(|why| self.give_up(task, why)).ok()?;
        let depfile = deliver(task, &scan, &action, &reply)
            .inspect_err(|why| self.explain(task, &format!("{why:#}")))
            .ok()?;
        self.states().remove(&task.index);
        let exit = Exit {
            status: ExitStatus::from_raw(reply.code << 8),
            peak_memory: reply.peak_memory,
            ..Exit::default()
        };
        let served = if reply.is_cached { Served::RemoteHit } else { Served::Remote };
        scan.finish(task, cache, &depfile, exit, served, started.elapsed());
        Some((exit, served))
    }

    fn is_paused(&self, task: &Task) -> bool {
        let is_paused = self.outage.is_on();
        if is_paused {
            self.states().insert(task.index, State::FellBack);
            self.explain(task, "the cluster failed a short while ago");
        }
        is_paused
    }

    fn give_up(&self, task: &Task, why: &anyhow::Error) {
        // A client that we ended ourselves says nothing about the cluster.
        if supervisor::is_stopping() {
            return;
        }
        let why = format!("{why:#}");
        self.explain(task, &why);
        if self.outage.begin(&why) {
            let (address, minutes) = (&self.client.settings.address, outage::PAUSE.as_secs() / 60);
            say(format!(
                "hipdrv: warning: cannot use the cluster at {address}: {why}\n  \
                 help: jobs run here for {minutes} minutes, or until 'hipdrv doctor' finds it sound\n"
            ));
        }
    }

    fn explain(&self, task: &Task, why: &str) {
        if self.explains {
            let source = task.job.source.as_deref().unwrap_or("".as_ref()).display();
            say(format!("hipdrv: {source}: {}: runs here, not on the cluster: {why}\n", task.job.side));
        }
    }

    /// Has a worker compile an empty file, in the empty `folder`. Success ends an outage.
    pub fn check(&self, folder: PathBuf) -> Result<()> {
        let (facts, source, mut inputs) = (&self.toolchain.facts, folder.join("empty"), Inputs::default());
        fs::write(&source, "")?;
        let line = [
            &*facts.real_clang.to_string_lossy(),
            "-cc1",
            "-emit-llvm",
            "-x",
            "c",
            &inputs.add_temporary(&source)?,
        ];
        let action = inputs.stage(folder, line.map(String::from).into(), false, facts)?;
        let trial = self.client.run(&action, false).and_then(|reply| {
            let messages = fs::read(action.folder.join("stderr")).unwrap_or_default();
            ensure!(
                reply.code == 0 && action.output("product").is_file(),
                "its trial job failed: {}",
                messages.trim().as_bstr()
            );
            Ok(())
        });
        trial.map(|()| self.outage.end()).map_err(|why| {
            anyhow::anyhow!(
                "cannot use the cluster at {}: {why:#}\n  help: check HIPDRV_REMOTE and HIPDRV_REMOTE_OPTIONS, and that every worker has this very {}",
                self.client.settings.address,
                facts.real_clang.display()
            )
        })
    }
}

/// Whether the user's depfile leaves out the system's headers.
fn lists_own_headers(compile: &Compile) -> bool {
    compile.depfile.is_some_and(|depfile| !depfile.lists_system_headers)
}

/// Checks that the worker saw what we saw, and moves its results to the task's files. Returns the
/// depfile that came back.
fn deliver(task: &Task, scan: &Scan, action: &Action, reply: &Reply) -> Result<PathBuf> {
    // A crash or a kill may be the worker's fault, and only a local run shows how to repeat it.
    ensure!([0, 1].contains(&reply.code), "it ended with status {} on the worker", reply.code);
    let compile = compile_of(task).context("it is no compile")?;
    let listed = fs::read(action.output("all.d")).context("the worker lacked a file")?;
    let read: Vec<PathBuf> = depfile::prerequisites(&listed).iter().map(|name| os(name).into()).collect();
    let messages = fs::read(action.folder.join("stderr")).unwrap_or_default();
    let agrees = if reply.code == 0 {
        read == scan.reads.sources
    } else {
        // Clang reads no further after a fatal error.
        let sources: BTreeSet<&PathBuf> = scan.reads.sources.iter().collect();
        let is_workers_fault = ["file not found", "unable to open output", "IO failure"]
            .iter()
            .any(|text| messages.contains_str(text));
        read.iter().all(|path| sources.contains(path)) && !messages.is_empty() && !is_workers_fault
    };
    ensure!(agrees, "the worker did not find the same files");

    let depfile = action.output(if lists_own_headers(compile) { "own.d" } else { "all.d" });
    let put = |from: &Path, to: &Path| -> Result<()> {
        // Not `fs::copy`, which would bring the worker's permissions along.
        let mut content =
            fs::File::open(from).with_context(|| format!("the worker left no {}", to.display()))?;
        Ok(std::io::copy(&mut content, &mut fs::File::create(to)?).map(drop)?)
    };
    for &file in task.job.outputs.iter().filter(|_| reply.code == 0) {
        let is_depfile = compile.depfile.is_some_and(|depfile| depfile.file == file);
        put(&if is_depfile { depfile.clone() } else { action.output("product") }, task.workspace.path(file))?;
    }
    fs::write(task.stdout(), fs::read(action.folder.join("stdout")).unwrap_or_default())?;
    fs::write(task.stderr(), [&scan.driver_messages[..], &messages].concat())?;
    Ok(depfile)
}
