//! `-E` shows a change on any side, and its output never builds into an object without its kernels.

use crate::support::{BARE, Project, Run, assert_contains, clang_major, section};

const SOURCE: &str = r#"#include "prelude.h"
#ifdef __gfx906__
#include "tuning.h"
#else
#define VALUE 0
#endif
__global__ void kernel(int* p) { *p = VALUE; }
"#;
const GPUS: &str = "--offload-arch=gfx906 --offload-arch=gfx1030";

fn project() -> Project {
    let project = Project::new();
    project.write("k.hip", SOURCE).write("tuning.h", "#define VALUE 1\n");
    project
}

/// The option for each offload driver that this clang has, and whether that is the new one.
fn drivers() -> Vec<(&'static str, bool)> {
    match clang_major() {
        ..22 => vec![("", false)],
        _ => vec![("--no-offload-new-driver", false), ("--offload-new-driver", true)],
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_text_changes_with_one_gpus_header_and_names_it() {
    let project = project();
    for (driver, _) in drivers() {
        // The last goes to clang whole.
        for option in ["", "-P", "-dM", "-fgpu-rdc", "-grecord-command-line"] {
            let [before, after] = [1, 2].map(|value| {
                project.write("tuning.h", format!("#define VALUE {value}\n"));
                project.bare_hipdrv(&format!("{GPUS} {driver} {option} -E k.hip")).ok().stdout
            });
            assert_ne!(before, after, "{driver} {option}");
            assert_eq!(after.contains("tuning.h\""), !["-P", "-dM"].contains(&option), "{driver} {option}");
        }
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn compiled_again_it_keeps_its_kernels_or_is_refused() {
    let project = project();
    for (driver, is_new) in drivers() {
        let line = |words: &str| project.bare_hipdrv(&format!("{GPUS} {driver} -O2 -cuid=u {words}"));
        line("-E k.hip -o k.hipi").ok();
        line("-E k.hip -o host.hipi --cuda-host-only").ok();
        line("-c -x hip-cpp-output k.hipi --cuda-host-only").ok();
        assert_contains(&line("-c -x hip k.hipi").fails().stderr, &["preprocessed"]);
        for words in ["host.hipi", "k.hipi --offload-arch=gfx900"] {
            assert_contains(&line(&format!("-c -x hip-cpp-output {words}")).fails().stderr, &["kernels"]);
        }
        if is_new {
            assert_contains(&line("-c k.hipi").fails().stderr, &["without its kernels", "help: "]);
        } else {
            line("-c -x hip-cpp-output k.hipi -o again.o").ok();
            line("-c k.hip").ok();
            let code = |name| section(&project.code_objects(name)["gfx906"], ".text");
            assert_eq!(code("again.o"), code("k.o"));
        }
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn ccache_in_front_sees_an_edit_to_one_gpus_header() {
    for (mode, counter) in [("CCACHE_DIRECT", "direct"), ("CCACHE_NODIRECT", "preprocessed")] {
        let mut project = project();
        // Otherwise ccache would not trust headers that were written a moment ago.
        project.set(mode, "1").set("CCACHE_SLOPPINESS", "include_file_mtime,include_file_ctime");
        let line = format!("{} {BARE} {GPUS} -c -x hip k.hip", env!("CARGO_BIN_EXE_hipdrv"));
        let [first, edited, restored] = [1, 2, 1].map(|value| {
            project.write("tuning.h", format!("#define VALUE {value}\n")).command("ccache", &line).ok();
            project.code_objects("k.o")
        });
        assert!(first != edited && first == restored, "{mode}");
        let stats = project.command("ccache", "--print-stats").ok().stdout;
        assert_contains(&stats, &[&format!("{counter}_cache_hit\t1\n")]);
    }
}
