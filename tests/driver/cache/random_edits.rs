//! One command, one result: random edits of a small project, built in random order under default settings.
//!
//! Each edit is made in two checkouts. Its sources are then built with a warm, a cold and a shared cache,
//! with one job or many. Every build must give what real clang gives, and the very same object, depfile
//! and messages as each earlier build of that command on those files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use fastrand::Rng;
use serde_json::Value;

use crate::support::{PRELUDE, Project, Run, assert_same_messages, clang_major, differences, seed_from};
use Edit::*;

const CHECKOUTS: [&str; 2] = ["one", "deeper/second"];

/// Each is made at a random time, and one is undone later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edit {
    /// A value changes in the header that two sources include.
    CommonValue,
    /// The source gets a lambda at global scope, with the parameters of one in the header.
    Lambda,
    /// A macro that only a pragma uses gets another value for one of two twin GPUs.
    UnrollForOneTwin,
    HostCode,
    /// A comment moves the code and its warning down.
    Comment,
    SwappedKernels,
    /// Two entries swap in a table that the linker gathers from a section.
    SwappedEntries,
    /// A link to a `#pragma once` header becomes a copy, which clang reads again.
    LinkToCopy,
    /// A new header comes earlier in the search than the one of its name.
    ShadowingHeader,
    /// An include folder that holds nothing goes.
    FolderGoes,
    /// The line gets `-g3`, which puts the checkout's path into the object.
    DebugMacros,
    /// The code no longer holds a hash of the source's absolute path.
    NoHashedPath,
    /// The line maps the checkout's path to a dot.
    PrefixMap,
}

type Edits = BTreeSet<Edit>;

struct Source {
    name: &'static str,
    /// Every edit that can change its result.
    edits: &'static [Edit],
    text: fn(&Edits) -> String,
    /// The source's path and its own options, where `@` stands for the checkout.
    args: fn(&Edits) -> String,
}

static SOURCES: [Source; 4] = [
    Source {
        name: "twins",
        edits: &[CommonValue, Lambda, UnrollForOneTwin, HostCode, Comment],
        text: twins_text,
        args: |_| "twins.hip -Iinclude --offload-arch=gfx1030 --offload-arch=gfx1031".to_owned(),
    },
    Source {
        name: "table",
        edits: &[CommonValue, SwappedKernels, SwappedEntries, LinkToCopy, ShadowingHeader, FolderGoes],
        text: table_text,
        args: |_| {
            "table.hip -Iearly -Iempty -Iinclude -Wmissing-include-dirs --offload-arch=gfx906".to_owned()
        },
    },
    Source {
        name: "debug",
        edits: &[DebugMacros],
        text: |_| "#include <prelude.h>\n__global__ void store(int* p) { *p = 1; }\n".to_owned(),
        args: |made| {
            format!("debug.hip -Iinclude --offload-arch=gfx906 {}", choose(made, DebugMacros, "", "-g3"))
        },
    },
    Source {
        name: "paths",
        edits: &[NoHashedPath, PrefixMap],
        text: paths_text,
        args: |made| {
            let map = choose(made, PrefixMap, "", "-ffile-prefix-map=@=.");
            format!("@/paths.hip -I@/include --offload-arch=gfx906 {map}")
        },
    },
];

fn choose<T>(made: &Edits, edit: Edit, before: T, after: T) -> T {
    if made.contains(&edit) { after } else { before }
}

fn common_header(made: &Edits) -> String {
    let value = choose(made, CommonValue, 3, 5);
    format!(
        "#include <prelude.h>\n#define VALUE {value}\nconstexpr auto twice = [](int x) {{ return 2 * x; }};\n"
    )
}

fn twins_text(made: &Edits) -> String {
    let comment = choose(made, Comment, "", "// A comment\n// of two lines.\n");
    let square = choose(
        made,
        Lambda,
        "constexpr int square(int x) { return x * x; }",
        "constexpr auto square = [](int x) { return x * x; };",
    );
    let (unroll, term) = (choose(made, UnrollForOneTwin, 8, 2), choose(made, HostCode, 1, 2));
    format!(
        "#include <common.h>
{comment}#warning mind this
#ifdef __gfx1031__
#define UNROLL {unroll}
#else
#define UNROLL 8
#endif
{square}
__global__ void fold(int* p, int n) {{
  int sum = twice(p[1]) + square(p[2]);
#pragma unroll UNROLL
  for (int i = 0; i < n; i++) sum = sum * VALUE + p[i];
  *p = sum;
}}
int on_host(int x) {{ return twice(x) * square(x) + {term}; }}
"
    )
}

fn table_text(made: &Edits) -> String {
    let kernels = choose(made, SwappedKernels, "KERNEL(1) KERNEL(2)", "KERNEL(2) KERNEL(1)");
    let entries = choose(made, SwappedEntries, "ENTRY(1) ENTRY(2)", "ENTRY(2) ENTRY(1)");
    format!(
        r#"#include <common.h>
#include <once.h>
#include <alias.h>
#include <tile.h>
#define KERNEL(n) __global__ void kernel##n(int* p) {{ p[n] = VALUE + 10 * TIMES_READ + 100 * TILE; }}
#define ENTRY(n) static const int entry##n __attribute__((used, section("entries"))) = n;
{kernels}
{entries}
"#
    )
}

const ONCE_HEADER: &str = "#pragma once\n#ifdef TIMES_READ\n#undef TIMES_READ\n#define TIMES_READ 2\n#else\n#define TIMES_READ 1\n#endif\n";

fn paths_text(made: &Edits) -> String {
    let hashed = choose(made, NoHashedPath, "__builtin_FILE()", "\"paths\"");
    format!(
        "#include <prelude.h>
#warning this names a path
constexpr long hash(const char* s) {{ long h = 0; while (*s) h = h * 31 % 100003 + *s++; return h; }}
constexpr long id = hash({hashed});
__global__ void store(long* p) {{ *p = id; }}
long on_host() {{ return id; }}
"
    )
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cache {
    /// This cache has seen every earlier edit, and uses the shared store.
    Warm,
    Cold,
    /// This cache stands for another machine, which builds now and then and uses the same store.
    Shared,
}

#[derive(Clone)]
struct Outputs {
    object: Vec<u8>,
    depfile: String,
    messages: String,
}

/// What one command has given on one state of its files.
struct Expected {
    from_clang: Outputs,
    from_hipdrv: Option<Outputs>,
}

struct Trial {
    project: Project,
    rng: Rng,
    made: Edits,
    /// The key is a source, a checkout, and those of the source's edits that are made.
    expected: BTreeMap<(&'static str, &'static str, Edits), Expected>,
    /// How often each shortcut was taken, by its place in `cache stats --json`.
    taken: BTreeMap<&'static str, u64>,
    /// Every edit and build so far, to show on a failure.
    history: String,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut project = Project::new();
        // These sources are too small for a back end that is worth keeping.
        project.set("HIPDRV_BACK_END_MS", "0");
        let mut taken = BTreeMap::from([("/hits", 0), ("/shared/hits", 0), ("/twins", 0)]);
        // An older clang shows its IR only for a compile that took seconds.
        if clang_major() >= 21 {
            taken.insert("/stopped_early", 0);
        }
        let history = format!("seed {seed}\n");
        let trial = Self {
            project,
            rng: Rng::with_seed(seed),
            made: Edits::new(),
            expected: BTreeMap::new(),
            taken,
            history,
        };
        for checkout in CHECKOUTS {
            let path = |name: &str| trial.project.path(checkout).join(name);
            trial.project.write(path("include/prelude.h"), PRELUDE);
            trial.project.write(path("include/once.h"), ONCE_HEADER);
            trial.project.write(path("include/tile.h"), "#define TILE 1\n");
            symlink("once.h", path("include/alias.h")).unwrap();
            fs::create_dir(path("early")).unwrap();
            fs::create_dir(path("empty")).unwrap();
            trial.write_texts(checkout);
        }
        trial
    }

    /// Leaves alone each file whose text is right, as an editor would.
    fn write_texts(&self, checkout: &str) {
        let sources =
            SOURCES.iter().map(|source| (format!("{}.hip", source.name), (source.text)(&self.made)));
        for (name, text) in sources.chain([("include/common.h".to_owned(), common_header(&self.made))]) {
            let path = self.project.path(checkout).join(name);
            if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
                fs::write(path, text).unwrap();
            }
        }
    }

    /// Makes the edit in both checkouts, or undoes it if it is made.
    fn toggle(&mut self, edit: Edit) {
        let undoes = self.made.remove(&edit);
        if !undoes {
            self.made.insert(edit);
        }
        self.history += &format!("{} {edit:?}\n", if undoes { "undo" } else { "make" });
        for checkout in CHECKOUTS {
            let path = |name: &str| self.project.path(checkout).join(name);
            if edit == LinkToCopy {
                fs::remove_file(path("include/alias.h")).unwrap();
            }
            match edit {
                LinkToCopy if undoes => symlink("once.h", path("include/alias.h")).unwrap(),
                LinkToCopy => fs::write(path("include/alias.h"), ONCE_HEADER).unwrap(),
                ShadowingHeader if undoes => fs::remove_file(path("early/tile.h")).unwrap(),
                ShadowingHeader => fs::write(path("early/tile.h"), "#define TILE 2\n").unwrap(),
                FolderGoes if undoes => fs::create_dir(path("empty")).unwrap(),
                FolderGoes => fs::remove_dir(path("empty")).unwrap(),
                _ => self.write_texts(checkout),
            }
        }
    }

    /// Builds the sources that changed, and perhaps one more, in random order.
    fn build_all(&mut self, changed: Vec<&'static Source>) {
        let mut builds = Vec::new();
        for source in changed {
            builds.extend(CHECKOUTS.map(|checkout| (source, checkout, Cache::Warm)));
            // A cold build costs the most, since it also questions the toolchain.
            let cache = if self.rng.u8(..3) == 0 { Cache::Cold } else { Cache::Shared };
            builds.push((source, self.rng.choice(CHECKOUTS).unwrap(), cache));
        }
        if self.rng.u8(..3) == 0 {
            builds.push((
                self.rng.choice(&SOURCES).unwrap(),
                self.rng.choice(CHECKOUTS).unwrap(),
                Cache::Warm,
            ));
        }
        self.rng.shuffle(&mut builds);
        for (source, checkout, cache) in builds {
            self.build(source, checkout, cache);
        }
    }

    fn build(&mut self, source: &'static Source, checkout: &'static str, cache: Cache) {
        let folder = self.project.path(checkout);
        let args = (source.args)(&self.made).replace('@', folder.to_str().unwrap());
        let args = format!("-c -O2 -std=c++17 -cuid={} -MD -o out.o {args}", source.name);
        let jobs = self.rng.choice(["1", "4"]).unwrap();
        self.history += &format!("  build {} in {checkout}: {cache:?} cache, {jobs} jobs\n", source.name);

        let mut hipdrv = self.project.bare_hipdrv(&args);
        self.use_cache(&mut hipdrv, cache);
        let outputs = outputs_of(hipdrv.env("HIPDRV_JOBS", jobs).current_dir(&folder));
        if cache == Cache::Cold {
            self.count_shortcuts(cache);
            fs::remove_dir_all(self.cache_folder(cache)).unwrap();
        }

        let made = source.edits.iter().copied().filter(|edit| self.made.contains(edit)).collect();
        let expected = self.expected.entry((source.name, checkout, made)).or_insert_with(|| Expected {
            from_clang: outputs_of(self.project.bare_clang(&args).current_dir(&folder)),
            from_hipdrv: None,
        });
        expected.check(outputs, &format!("{}{args}", self.history));
    }

    fn cache_folder(&self, cache: Cache) -> PathBuf {
        self.project.beside(&format!("{cache:?}"))
    }

    fn use_cache(&self, hipdrv: &mut Command, cache: Cache) {
        hipdrv.env("HIPDRV_CACHE_DIR", self.cache_folder(cache));
        if cache != Cache::Cold {
            hipdrv.env("HIPDRV_CACHE_URL", format!("file:{}", self.project.beside("store").display()));
        }
    }

    fn count_shortcuts(&mut self, cache: Cache) {
        let mut command = self.project.hipdrv("cache stats --json");
        self.use_cache(&mut command, cache);
        let stats: Value = serde_json::from_str(&command.ok().stdout).unwrap();
        for (pointer, count) in &mut self.taken {
            *count += stats.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        }
    }
}

/// Runs a compile, and takes its files away so that the next must write them again.
fn outputs_of(compile: &mut Command) -> Outputs {
    let messages = compile.ok().stderr;
    let [object, depfile] = ["out.o", "out.d"].map(|name| {
        let path = compile.get_current_dir().unwrap().join(name);
        let content = fs::read(&path).unwrap();
        fs::remove_file(path).unwrap();
        content
    });
    Outputs { object, depfile: String::from_utf8(depfile).unwrap(), messages }
}

impl Expected {
    fn check(&mut self, outputs: Outputs, context: &str) {
        let differ = differences(&outputs.object, &self.from_clang.object, false);
        assert!(differ.is_empty(), "{context}\nThe object differs from clang's in {differ:?}");
        assert_same_messages(&outputs.messages, &self.from_clang.messages, context);
        assert_eq!(names_in(&outputs.depfile), names_in(&self.from_clang.depfile), "{context}");

        let first = self.from_hipdrv.get_or_insert_with(|| outputs.clone());
        assert!(outputs.object == first.object, "{context}\nThe object is not that of the first build");
        assert_eq!((&outputs.depfile, &outputs.messages), (&first.depfile, &first.messages), "{context}");
    }
}

fn names_in(depfile: &str) -> BTreeSet<&str> {
    depfile.split_whitespace().filter(|word| *word != "\\").collect()
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn one_command_has_one_result_and_it_is_clangs() {
    let mut trial = Trial::new(seed_from("EDITS_SEED"));
    let all: Edits = SOURCES.iter().flat_map(|source| source.edits).copied().collect();
    let mut edits = Vec::from_iter(all);
    let undone = trial.rng.choice(edits.clone());
    edits.extend(undone);
    trial.rng.shuffle(&mut edits);

    trial.build_all(SOURCES.iter().collect());
    for edit in edits {
        trial.toggle(edit);
        trial.build_all(SOURCES.iter().filter(|source| source.edits.contains(&edit)).collect());
    }
    trial.count_shortcuts(Cache::Warm);
    trial.count_shortcuts(Cache::Shared);
    assert!(trial.taken.values().all(|&count| count > 0), "a shortcut was never taken: {:?}", trial.taken);
}
