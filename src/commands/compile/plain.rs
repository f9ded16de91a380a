//! Which compiles of C and C++ go through the cache. Every other line with no HIP in it goes to clang whole.

use std::path::Path;

use clap_lex::OsStrExt as _;

use crate::args::{CommandLine, Id, Item, Language, Opt, Route, Scope};
use crate::job::{Action, Plan};
use crate::sys::env::Env;

/// The folders where CMake and Meson try the compiler out. Such a compile is tiny, and never the same twice.
const PROBE_FOLDERS: [&str; 4] = ["CMakeScratch", "CMakeTmp", "CompilerId", "meson-private"];

/// Whether the line is one `-c` of one such source, of which a plan says and makes just what clang does.
pub fn is_cacheable(line: &CommandLine, env: &Env) -> bool {
    let (options, inputs) = (line.options(), line.inputs().collect::<Vec<_>>());
    let [source] = inputs[..] else { return false };
    let count = |ids: &[Id]| options.iter().filter(|opt| ids.contains(&opt.id)).count();
    let depfiles = count(&[Id::WriteDependencies, Id::WriteUserDependencies]);
    let targets = count(&[Id::DepfileTarget, Id::DepfileQuotedTarget]);
    let is_file = |opt: &Opt| opt.value != "-" && opt.path().metadata().map_or(true, |found| found.is_file());
    let mut after_source = line.items.iter().skip_while(|item| !matches!(item, Item::Input(_)));
    source.language() == Language::CFamily
        && options.has(Id::Compile)
        && options.iter().all(is_planned_exactly)
        && (depfiles == 1 && targets <= 1
            || depfiles + targets + count(&[Id::DepfileName, Id::PhonyTargets]) == 0)
        && !after_source.any(|item| matches!(item, Item::Opt(opt) if opt.id == Id::Language))
        && env.switch("HIPDRV_CACHE", true).unwrap_or(true)
        && !is_probe(&source.path, env)
        && source.path.is_file()
        && options.named(Id::Output).chain(options.named(Id::DepfileName)).all(is_file)
}

/// Clang has something to say of most options that hipdrv acts on, when there is no HIP source.
fn is_planned_exactly(opt: &Opt) -> bool {
    use Id::*;
    opt.scope == Scope::All
        && match (opt.route, opt.id) {
            (Route::Clang | Route::Host | Route::Link, _) => true,
            (_, Compile | Output | Language | Color | NoColor | AutoColor | QuietStart | QuietEnd) => true,
            (_, WriteDependencies | WriteUserDependencies | PhonyTargets) => true,
            (_, DepfileName | DepfileTarget | DepfileQuotedTarget) => true,
            (_, NoDefaultConfig | Config | ConfigUserDir | ConfigSystemDir | RocmPath) => true,
            (_, RecordCommand | RecordCommandInDwarf) => true,
            (_, OffloadArch | HipLink) => opt.quiet,
            _ => false,
        }
}

fn is_probe(source: &Path, env: &Env) -> bool {
    let path = env.current_folder().unwrap_or_default().join(source);
    // Autoconf names its probes so.
    source.file_stem().is_some_and(|stem| stem == "conftest")
        || path.iter().any(|name| PROBE_FOLDERS.iter().any(|start| name.starts_with(start)))
}

/// Says why the plan's compile cannot be cached, if it cannot.
pub fn reason_not_cached(plan: &Plan) -> Option<&'static str> {
    plan.jobs.iter().find_map(|job| match &job.action {
        Action::Compile(compile) => Some(compile.cache_policy.as_ref().err()?.describe().1),
        _ => None,
    })
}
