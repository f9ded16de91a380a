//! One small project that every build system builds: a static, a shared and an rdc library, and a program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use bstr::ByteSlice;

use crate::support::{Project, Run, section};

pub const HIPDRV: &str = env!("CARGO_BIN_EXE_hipdrv");

/// A project with a copy of `fixtures/projects/NAME`.
pub fn project_from(name: &str) -> Project {
    let project = Project::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/projects").join(name);
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        project.write(file.file_name(), fs::read(file.path()).unwrap());
    }
    project
}

pub struct Build<'a> {
    /// The program that builds, and its words.
    pub command: (&'a str, &'a str),
    /// Where `app` is made.
    pub folder: &'a str,
    pub gpus: &'a [&'a str],
}

impl Build<'_> {
    /// Builds the sample and runs it; then edits a header that only `scale.cpp`'s device code reads.
    #[track_caller]
    pub fn check(&self, project: &Project) {
        self.run(project, "first-tuning");
        let built = objects(project);
        self.run(project, "first-tuning");
        assert_eq!(objects(project), built, "a build with no edit compiled something");

        edit_device_header(project);
        self.run(project, "other-tuning");
        let changed = objects(project).into_iter().filter(|(name, time)| built.get(name) != Some(time));
        let changed: Vec<String> = changed.map(|(name, _)| name).collect();
        assert!(changed.len() == 1 && changed[0].contains("scale."), "rebuilt {changed:?}");
    }

    #[track_caller]
    fn run(&self, project: &Project, tuning: &str) {
        let log = project.command(self.command.0, self.command.1).outcome();
        let text = log.stdout + &log.stderr;
        // Clang too calls -nogpuinc unused on a link.
        let warns = text.lines().any(|line| line.contains("warning:") && !line.contains("'-nogpuinc'"));
        assert!(log.code == Some(0) && !warns, "{text}");
        let folder = project.path(self.folder);
        assert_eq!(project.command(folder.join("app"), "").ok().stdout, "42\n");

        // Libtool leaves a script in the program's place.
        let folder = Some(folder.join(".libs")).filter(|real| real.exists()).unwrap_or(folder);
        for (file, wanted) in [
            ("app", &["scale_kernel.kd", "caller_kernel.kd", tuning][..]),
            ("libshift.so", &["shift_kernel.kd"]),
        ] {
            let code = section(&project.read(folder.join(file)), ".hip_fatbin");
            for text in wanted {
                assert!(code.contains_str(text), "{file} lacks {text}");
            }
            assert_eq!(gpus_in(&code), self.gpus.iter().copied().collect(), "{file}");
        }
    }
}

fn edit_device_header(project: &Project) {
    project.write("tuning.h", project.text("tuning.h").replace("first", "other"));
}

/// What clang builds for when no GPU is named and the machine has none.
pub fn default_gpu() -> &'static str {
    if crate::support::clang_major() == 15 { "gfx803" } else { "gfx906" }
}

/// The GPUs of all the fat binaries in a section.
fn gpus_in(code: &[u8]) -> BTreeSet<&str> {
    let after_ids = ["hipv4", "hip"].map(|kind| format!("{kind}-amdgcn-amd-amdhsa--"));
    let after_ids =
        after_ids.iter().flat_map(|start| code.find_iter(start).map(|at| &code[at + start.len()..]));
    after_ids.map(|rest| rest[..rest.find_not_byteset("gfx0123456789a").unwrap()].to_str().unwrap()).collect()
}

fn objects(project: &Project) -> BTreeMap<String, SystemTime> {
    let with_time = |name: String| {
        let time = fs::metadata(project.path(&name)).unwrap().modified().unwrap();
        (name, time)
    };
    project.files().into_iter().filter(|name| name.ends_with(".o")).map(with_time).collect()
}
