//! The cache, with real tools. Every result is held against a build with the cache off.

mod by_text;
mod changes;
mod first_release;
mod headers;
mod jobs;
mod kernels;
mod known_back_ends;
mod plain;
mod portable;
mod random_edits;
mod shared;
mod stale;
mod store;
mod twins;
mod verify;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{BARE, Outcome, Project, Run, llvm_tool, write_script};

const LINE: &str = "-c k.hip --offload-arch=gfx906 -O1 -o k.o";

/// Both sides use `VALUE`, so a stale result shows in the object.
const USES_VALUE: &str = "__global__ void kernel(int* p) { *p = VALUE; }\nint on_host() { return VALUE; }\n";

fn source(head: &str) -> String {
    format!("#include \"prelude.h\"\n{head}\n{USES_VALUE}")
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Leaves out what hipdrv says of its own work.
fn of_jobs(said: &str) -> String {
    let is_own = |line: &&str| line.starts_with("hipdrv: ") && !line.starts_with("hipdrv: note: the ");
    said.split_inclusive('\n').filter(|line| !is_own(line)).collect()
}

/// One build through the cache.
struct Build {
    stats: Value,
    /// What `HIPDRV_EXPLAIN` and the jobs said.
    said: String,
    /// What the jobs said.
    messages: String,
    object: Vec<u8>,
}

impl Build {
    fn count(&self, pointer: &str) -> u64 {
        self.stats.pointer(&format!("/{pointer}")).map_or(0, |count| count.as_u64().unwrap())
    }

    /// Device and host compiles that hit.
    fn compile_hits(&self) -> [u64; 2] {
        ["device", "host"].map(|side| self.count(&format!("hits_by_job/{side}_compile")))
    }
}

impl Project {
    /// The counts since the last call.
    fn new_stats(&self) -> Value {
        serde_json::from_str(&self.hipdrv("cache stats --json --zero").ok().stdout).unwrap()
    }

    /// The records in the folder `trace` beside the project.
    fn traced(&self) -> Vec<Value> {
        let files = files_in(&self.beside("trace")).into_iter();
        let text: String = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn uncached(&self, line: &str) -> (Outcome, Vec<u8>) {
        (self.bare_hipdrv(line).env("HIPDRV_CACHE", "off").ok(), self.read("k.o"))
    }

    /// Builds `k.o` with the cache, and checks that a build without gives the same object and messages.
    #[track_caller]
    fn checked(&self, line: &str) -> Build {
        self.checked_in_full(&format!("{BARE} {line}"))
    }

    /// The same for a line that may use HIP's headers or device libraries.
    #[track_caller]
    fn checked_in_full(&self, line: &str) -> Build {
        let said = self.hipdrv(line).env("HIPDRV_EXPLAIN", "1").ok().stderr;
        let (object, messages) = (self.read("k.o"), of_jobs(&said));
        let plain = self.hipdrv(line).env("HIPDRV_CACHE", "off").ok().stderr;
        assert!(object == self.read("k.o"), "stale object from {line}\n{said}");
        assert_eq!(messages, of_jobs(&plain), "{line}\n{said}");
        Build { stats: self.new_stats(), said, messages, object }
    }

    /// Builds until every job hits, and returns that build.
    #[track_caller]
    fn warm(&self, line: &str) -> Build {
        self.bare_hipdrv(line).ok();
        self.new_stats();
        let build = self.checked(line);
        assert_eq!(
            (build.count("misses"), &build.stats["bypassed"]),
            (0, &serde_json::json!({})),
            "{}",
            build.said
        );
        build
    }

    /// Puts a script in a tool's place. `$real` is the tool itself.
    fn wrap(&mut self, tool: &str, body: &str) {
        let folder: PathBuf = self.beside("wrappers");
        for (name, body) in [("clang++", "exec $real \"$@\""), (tool, body)] {
            if name == tool || !folder.join(name).exists() {
                write_script(&folder.join(name), &format!("real='{}'\n{body}", llvm_tool(name).display()));
            }
        }
        self.set("HIP_CLANG_PATH", folder);
    }
}
