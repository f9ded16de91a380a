//! `-###`: the plan as a script that `sh` can run, or as JSON.

mod stable;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use serde_json::{Value, json};

use crate::args::{CommandLine, Id};
use crate::commands::json::{self, word};
use crate::job::{FileId, Job, JobKind, Place, Plan};
use crate::sys::disk::temporary_folder;
use crate::sys::env::Env;
use crate::sys::streams::eprint;
use crate::text::{command_line, os};
use crate::toolchain::{Install, Printed};
use stable::Roles;

#[derive(Default, PartialEq, Eq)]
pub struct PrintForm {
    json: bool,
    stable: bool,
    cc1: bool,
}

impl PrintForm {
    pub fn asked(line: &CommandLine, env: &Env) -> Result<Self> {
        let option = line.options().value(Id::PrintForm).map(String::from);
        let mut form = Self::default();
        for arg in option.or(env.text("HIPDRV_PRINT")).iter().flat_map(|list| list.split_terminator(',')) {
            match arg {
                "json" => form.json = true,
                "stable" => form.stable = true,
                "cc1" => form.cc1 = true,
                _ => {
                    bail!("'{arg}' is no form of -###\n  help: give any of json, stable and cc1, with commas")
                }
            }
        }
        Ok(form)
    }
}

/// This program, as a command that works from any folder.
pub fn own_path() -> PathBuf {
    std::env::current_exe().unwrap_or("hipdrv".into())
}

/// A plan with its arguments and paths as they are to be shown.
struct PrintedPlan<'a> {
    plan: &'a Plan,
    scratch: PathBuf,
    paths: Vec<PathBuf>,
    /// The commands of each job.
    commands: Vec<Vec<Vec<OsString>>>,
}

pub fn plan(plan: &Plan, line: &CommandLine, install: &Install, env: &Env) -> Result<()> {
    let (current_folder, form) = (env.current_folder()?, PrintForm::asked(line, env)?);
    let scratch = env.temporary_folder().join(format!("hipdrv-{:016x}", RandomState::new().hash_one(0)));
    let path_of = |place: &Place| match place {
        Place::Scratch(name) | Place::Stdout(name) => scratch.join(name),
        Place::Output(path) | Place::SideOutput(path) | Place::Kept(path) | Place::Direct(path) => {
            path.into()
        }
    };
    let paths: Vec<PathBuf> = plan.files.iter().map(path_of).collect();
    let roles = form.stable.then(|| Roles::new(install, &scratch, &current_folder, line));
    let shown = |arg: OsString| roles.as_ref().map_or(arg.clone(), |roles| roles.hide(&arg));
    let hipdrv = if form.stable { "hipdrv".into() } else { own_path() };

    let commands_of = |job: &Job| {
        let expanded = if form.cc1 { front_end_commands(job, &paths, install, env)? } else { None };
        let commands = expanded.unwrap_or_else(|| vec![job.command(&hipdrv).words(&paths)]);
        Ok(commands.into_iter().map(|args| args.into_iter().map(shown).collect()).collect())
    };
    let listing = PrintedPlan {
        plan,
        commands: plan.jobs.iter().map(commands_of).collect::<Result<_>>()?,
        paths: paths.iter().map(|path| shown(path.into()).into()).collect(),
        scratch: shown(scratch.clone().into()).into(),
    };
    if form.json {
        json::print(&mut io::stdout().lock(), &listing.json(shown))?;
    } else {
        eprint(listing.script());
    }
    Ok(())
}

/// Gives the `cc1` form, by asking clang's driver which commands it would run for a job, if that job is a compile.
fn front_end_commands(
    job: &Job,
    paths: &[PathBuf],
    install: &Install,
    env: &Env,
) -> Result<Option<Vec<Vec<OsString>>>> {
    let command = job.command("hipdrv".as_ref());
    if command.program != install.clang || job.kind() == JobKind::HostLink {
        return Ok(None);
    }
    // Clang refuses inputs that are not there, so empty files stand in for those of earlier jobs.
    let mut stand_ins = paths.to_vec();
    for input in &job.inputs {
        let place = env.temporary_folder();
        let folder = temporary_folder(&place, "hipdrv-")
            .with_context(|| format!("cannot make temporary files in {}", place.display()))?;
        stand_ins[input.0] = folder.join(paths[input.0].file_name().unwrap_or_default());
        fs::write(&stand_ins[input.0], "")?;
    }
    let printed = Printed::of(&install.clang, &command.words(&stand_ins)[1..])?;
    let refusal = printed.refusal();
    ensure!(refusal.is_none(), "clang refuses {job}:\n{}", refusal.unwrap_or_default().as_bstr());

    let real = |arg: &OsString| {
        let restore = |arg: Vec<u8>, at: usize| {
            arg.replace(stand_ins[at].as_os_str().as_bytes(), paths[at].as_os_str().as_bytes())
        };
        os(&job.inputs.iter().map(|input| input.0).fold(arg.as_bytes().to_vec(), restore))
    };
    Ok(Some(printed.commands.iter().map(|args| args.iter().map(real).collect()).collect()))
}

impl PrintedPlan<'_> {
    fn stdin_of(&self, job: &Job) -> Option<&PathBuf> {
        job.command(Path::new("")).stdin.map(|file| &self.paths[file.0])
    }

    fn printed_files(&self) -> impl Iterator<Item = &PathBuf> {
        let files = self.plan.files.iter().zip(&self.paths);
        files.filter_map(|(place, path)| matches!(place, Place::Stdout(_)).then_some(path))
    }

    fn script(&self) -> Vec<u8> {
        let mut script = Vec::new();
        let mut add = |args: &[OsString], redirection: Option<(&str, &PathBuf)>| {
            script.extend(command_line(args));
            if let Some((sign, file)) = redirection {
                script.extend([sign.as_bytes(), &command_line([file])].concat());
            }
            script.push(b'\n');
        };
        add(&["mkdir".into(), "-m".into(), "700".into(), self.scratch.clone().into()], None);
        self.plan.stdin.iter().for_each(|file| add(&["cat".into()], Some((" >", &self.paths[file.0]))));
        for (job, commands) in self.plan.jobs.iter().zip(&self.commands) {
            commands.iter().for_each(|args| add(args, self.stdin_of(job).map(|file| (" <", file))));
        }
        self.printed_files().for_each(|path| add(&["cat".into(), path.into()], None));
        add(&["rm".into(), "-r".into(), self.scratch.clone().into()], None);
        script
    }

    fn json(&self, shown: impl Fn(OsString) -> OsString) -> Value {
        fn texts(args: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Vec<Value> {
            args.into_iter().map(word).collect()
        }
        let jobs = &self.plan.jobs;
        let files = |files: &[FileId]| texts(files.iter().map(|file| &self.paths[file.0]));
        let job = |(job, commands): (&Job, &Vec<Vec<OsString>>)| {
            let feeds_it = |&other: &usize| jobs[other].outputs.iter().any(|file| job.inputs.contains(file));
            json!({
                "kind": job.kind(),
                "side": job.side.to_string(),
                "source": texts(job.source.as_ref().map(|source| shown(source.into()))).pop(),
                "commands": commands.iter().map(texts).collect::<Vec<_>>(),
                "stdin": texts(self.stdin_of(job)).pop(),
                "inputs": files(&job.inputs),
                "outputs": files(&job.outputs),
                "after": (0..jobs.len()).filter(feeds_it).collect::<Vec<_>>(),
            })
        };
        json!({
            "temporary_folder": word(&self.scratch),
            "jobs": jobs.iter().zip(&self.commands).map(job).collect::<Vec<_>>(),
            "stdout": texts(self.printed_files()),
        })
    }
}
