//! A scratch folder to build in, with its own cache, home and temporary folder beside it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use assert_cmd::cargo_bin;
use tempfile::TempDir;

use super::tools::toolchain_variables;
use super::{BARE, FakeRocm, KERNEL, PRELUDE, llvm_tool, write_script};

pub struct Project {
    root: TempDir,
    variables: BTreeMap<OsString, OsString>,
}

impl Project {
    /// Uses the real toolchain. Holds `prelude.h` and `k.hip`.
    pub fn new() -> Self {
        let mut project = Self { root: tempfile::tempdir().unwrap(), variables: BTreeMap::new() };
        for (variable, folder) in [("HOME", "home"), ("TMPDIR", "tmp")] {
            fs::create_dir(project.beside(folder)).unwrap();
            project.set(variable, project.beside(folder));
        }
        project.set("HIPDRV_CACHE_DIR", project.beside("cache")).set("PATH", "/usr/bin:/bin");
        project.variables.extend(toolchain_variables());
        project.write("prelude.h", PRELUDE).write("k.hip", KERNEL);
        project
    }

    /// Uses a made-up ROCm that speaks as clang `major` does.
    pub fn with_fake_rocm(major: u32) -> (Self, FakeRocm) {
        let mut project = Self::new();
        let rocm = FakeRocm::new(&project.beside("rocm"), major);
        project.unset("HIP_CLANG_PATH").unset("HIP_DEVICE_LIB_PATH").set("ROCM_PATH", &rocm.root);
        (project, rocm)
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, variable: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.insert(variable.into(), value.as_ref().to_owned());
        self
    }

    pub fn unset(&mut self, variable: &str) -> &mut Self {
        self.variables.remove(OsStr::new(variable));
        self
    }

    /// A path outside the project: `cache`, `tmp`, `home`, or one of the test's own.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn folder(&self) -> PathBuf {
        self.beside("project")
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn script(&self, name: impl AsRef<Path>, body: &str) -> PathBuf {
        let path = self.path(name);
        write_script(&path, body);
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.path(name);
        fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    #[track_caller]
    pub fn text(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// Every file of the project, hidden ones too, sorted.
    pub fn files(&self) -> Vec<String> {
        let (mut files, mut folders) = (Vec::new(), vec![self.folder()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else {
                    files.push(path.strip_prefix(self.folder()).unwrap().display().to_string());
                }
            }
        }
        files.sort();
        files
    }

    /// `program` in the project, with none of this process's variables. `words` are split as by a shell.
    pub fn command(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(shlex::split(words).unwrap()).current_dir(self.folder()).stdin(Stdio::null());
        command.env_clear().envs(&self.variables);
        command
    }

    pub fn hipdrv(&self, words: &str) -> Command {
        self.command(cargo_bin!("hipdrv"), words)
    }

    /// A link to hipdrv by another name, in the folder `bin` beside the project.
    pub fn link_to_hipdrv(&self, name: &str) -> PathBuf {
        let link = self.beside("bin").join(name);
        fs::create_dir_all(self.beside("bin")).unwrap();
        std::os::unix::fs::symlink(cargo_bin!("hipdrv"), &link).unwrap();
        link
    }

    /// Hipdrv without HIP's headers and device libraries, which is 40 times as fast.
    pub fn bare_hipdrv(&self, words: &str) -> Command {
        self.hipdrv(&format!("{BARE} {words}"))
    }

    pub fn clang(&self, words: &str) -> Command {
        self.llvm("clang++", words)
    }

    pub fn bare_clang(&self, words: &str) -> Command {
        self.clang(&format!("{BARE} {words}"))
    }

    pub fn llvm(&self, tool: &str, words: &str) -> Command {
        self.command(llvm_tool(tool), words)
    }
}
