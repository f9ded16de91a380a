//! A project with a stand-in compiler whose jobs can be made to misbehave.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::{Deref, DerefMut};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::running::{state_of, wait_until};
use crate::support::{FakeRocm, Project, Run, hipdrv};

/// Three compiles that can run at once: two GPUs and the host.
pub const COMPILE: &str = "--offload-arch=gfx900 --offload-arch=gfx906 -c k.hip";
pub const NOBODY: u32 = 65534;

/// What a job's script can call. `$name` is its GPU, `host` or `link`.
const VERBS: &str = r#"
name=${gpu:-$side} depfile= source= second_last= last=
[ "$side" = host ] && name=host
for word; do
  [ "$second_last" = -dependency-file ] && depfile=$word
  [ "$second_last $last" = "-x hip" ] && source=$word
  second_last=$last last=$word
done
compile() {
  [ -z "$depfile" ] || echo "job: $source" >"$depfile"
  [ -z "$CC_PRINT_OPTIONS_FILE" ] || echo ' "clang" "-cc1"' >"$CC_PRINT_OPTIONS_FILE"
  { echo "$name"; [ "$side" = link ] || cat "$source"; } >"${out:-/dev/stdout}"
}
mark() { echo "$2" >"$MARKS/.$1.$$" && mv "$MARKS/.$1.$$" "$MARKS/$1"; }
await() { for each; do until [ -e "$MARKS/$each" ]; do sleep 0.02; done; done; }
hang() { echo partial >"$out"; sleep 300 & mark "$name" "$$ $!"; wait; }
"#;

pub struct Stage {
    project: Project,
    pub rocm: FakeRocm,
}

impl Stage {
    pub fn new() -> Self {
        let (mut project, rocm) = Project::with_fake_rocm(19);
        let marks = project.beside("marks");
        fs::create_dir(&marks).unwrap();
        project.set("MARKS", marks).set("HIPDRV_JOBS", "8").set("HIPDRV_CACHE", "off");
        let stage = Self { project, rocm };
        stage.clang_does("compile");
        stage
    }

    pub fn with_cache() -> Self {
        let mut stage = Self::new();
        stage.unset("HIPDRV_CACHE").set("HIPDRV_PCH", "off");
        stage
    }

    pub fn clang_does(&self, script: &str) {
        self.tool_does("clang", script);
    }

    pub fn tool_does(&self, tool: &str, script: &str) {
        for mark in names_in(&self.beside("marks")) {
            fs::remove_file(self.mark(&mark)).unwrap();
        }
        self.rocm.on_job(tool, &format!("{VERBS}{script}\n"));
    }

    /// The compiles started so far. Links never hit, since the stand-in for lld is a script.
    pub fn compiles(&self) -> usize {
        self.rocm.jobs().iter().filter(|job| job.starts_with("clang")).count()
    }

    pub fn mark(&self, name: &str) -> PathBuf {
        self.beside("marks").join(name)
    }

    /// Waits until the jobs with these names hang, and gives their processes and their children.
    #[track_caller]
    pub fn hanging(&self, names: &[&str]) -> Vec<u32> {
        wait_until("the jobs hang", || names.iter().all(|name| self.mark(name).exists()));
        let ids: String = names.iter().map(|name| fs::read_to_string(self.mark(name)).unwrap()).collect();
        ids.split_whitespace().map(|id| id.parse().unwrap()).collect()
    }

    /// The project's files but the two that it starts with, and whatever is in `TMPDIR`.
    pub fn traces(&self) -> Vec<String> {
        let mut traces = [names_in(&self.folder()), names_in(&self.beside("tmp"))].concat();
        traces.retain(|name| name != "k.hip" && name != "prelude.h");
        traces
    }

    #[track_caller]
    pub fn assert_leaves(&self, expected: &[&str]) {
        assert_eq!(self.traces(), expected);
    }

    /// Hipdrv as a user whom permissions bind, and who could not replace a file in `/dev`.
    pub fn unprivileged(&self, words: &str) -> Command {
        if !rustix::process::geteuid().is_root() {
            return self.hipdrv(words);
        }
        let copy = self.beside("hipdrv");
        if !copy.exists() {
            Command::new("cp").arg(hipdrv().get_program()).arg(&copy).ok();
        }
        Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(self.beside("")).ok();
        let mut command = self.command(copy, words);
        command.uid(NOBODY).gid(NOBODY);
        command
    }

    /// `sh` text in which `"$0"` is hipdrv.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh", "-c");
        command.arg(script).arg(hipdrv().get_program());
        command
    }

    /// Acts as make's jobserver, in its fifo form, for every later command.
    pub fn serve_jobs(&mut self, tokens: &[u8]) -> Jobserver {
        let path = self.beside("jobserver");
        make_fifo(&path);
        let mut fifo = File::options().read(true).write(true).open(&path).unwrap();
        fifo.write_all(tokens).unwrap();
        self.unset("HIPDRV_JOBS").set("MAKEFLAGS", format!("-j --jobserver-auth=fifo:{}", path.display()));
        Jobserver(fifo)
    }
}

impl Deref for Stage {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl DerefMut for Stage {
    fn deref_mut(&mut self) -> &mut Project {
        &mut self.project
    }
}

pub struct Jobserver(pub File);

impl Jobserver {
    pub fn refill(&mut self, all: &[u8]) {
        let free = self.free_tokens();
        self.0
            .write_all(&all.iter().copied().filter(|token| !free.contains(token)).collect::<Vec<_>>())
            .unwrap();
    }

    /// The tokens that nobody holds, sorted.
    pub fn free_tokens(&mut self) -> Vec<u8> {
        let mut tokens = vec![0; rustix::io::ioctl_fionread(&self.0).unwrap() as usize];
        self.0.read_exact(&mut tokens).and_then(|()| self.0.write_all(&tokens)).unwrap();
        tokens.sort_unstable();
        tokens
    }
}

pub fn make_fifo(path: &Path) {
    mkfifoat(CWD, path, Mode::from(0o666)).unwrap();
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<String> = names.map(|name| name.to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

#[track_caller]
pub fn assert_all_end(processes: &[u32]) {
    wait_until("the children end", || processes.iter().all(|&process| state_of(process).is_none()));
}
