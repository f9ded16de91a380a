//! Seeded random edits to a small project, with every shortcut on. Each cached build must equal a fresh one.

use std::collections::BTreeMap;

use super::changes::{self, Change};
use super::known_back_ends::ON_HOST as SLOW_ON_HOST;
use super::*;
use crate::support::clang_major;

const FOLDERS: [&str; 4] = [".", "a", "b", "system"];
const NAMES: [&str; 4] = ["v.h", "sub/w.h", "device.h", "maybe.h"];
const HEAD: &str = "#include \"v.h\"\n#include <sub/w.h>\n#ifdef __HIP_DEVICE_COMPILE__\n#include \"device.h\"\n#else\n#define D 0\n#endif\n\
                    #if __has_include(\"maybe.h\")\n#define M 1000\n#else\n#define M 0\n#endif\n\
                    #define VALUE (V + 10 * W + 100 * D + M + 10000 * HIDDEN)\n";
const MODES: [&str; 5] =
    ["--offload-arch=gfx902", "--offload-arch=gfx902 -g", "--offload-arch=gfx902 -fgpu-rdc", "-MMD", ""];

fn header(name: &str, value: u32) -> String {
    format!("#define {} {value}\n", name.trim_start_matches("sub/")[..1].to_uppercase())
}

fn edit_a_file(project: &Project, rng: &mut fastrand::Rng) {
    let name = rng.choice(NAMES).unwrap();
    let path = project.path(rng.choice(FOLDERS).unwrap()).join(name);
    match rng.u32(..3) {
        0 => _ = std::fs::remove_file(path),
        _ => _ = project.write(path, header(name, rng.u32(1..3))),
    }
}

fn move_lines(project: &Project, rng: &mut fastrand::Rng) {
    let for_one_gpu =
        ["", "#ifdef __gfx902__\n__device__ int own;\n#endif\n"][usize::from(rng.u32(..4) == 0)];
    let head = format!("{HEAD}{}#ifdef SLOW\n{SLOW_ON_HOST}#endif", "\n".repeat(rng.usize(..20)));
    project.write("k.hip", changes::source_with(&head) + for_one_gpu);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn every_cached_build_equals_a_fresh_one() {
    let mut rng = fastrand::Rng::with_seed(11);
    let mut project = changes::project();
    for name in &NAMES[..3] {
        project.write(format!("last/{name}"), header(name, 0));
    }
    let mut steps: Vec<(Change, bool)> =
        changes::ALL.into_iter().flat_map(|change| [(change, false), (change, true)]).collect();
    rng.shuffle(&mut steps);
    let mut counts =
        BTreeMap::from(["hits", "misses", "twins", "stopped_early", "headers_reused"].map(|name| (name, 0)));
    move_lines(&project, &mut rng);
    for (change, is_wrapped) in steps {
        match is_wrapped || change.needs_wrapper() {
            true => project.wrap("clang++", changes::WRAPPER),
            false => _ = project.set("HIP_CLANG_PATH", llvm_tool("clang").parent().unwrap()),
        }
        // These changes leave the host's IR as it is, so its back end could be skipped.
        let is_slow = !is_wrapped && [Change::Pragma, Change::ShadowedLibrary].contains(&change);
        let (mode, is_made) = (if is_slow { "-DSLOW" } else { rng.choice(MODES).unwrap() }, rng.bool());
        let line = format!(
            "-c k.hip -O1 -o k.o --offload-arch=gfx900 -Ia -Ib -isystem system -idirafter last {} {mode}",
            change.options()
        );
        for build in 0..3 {
            match build {
                0 | 1 => change.set(&mut project, is_made == (build == 0)),
                _ if is_slow || rng.u32(..3) == 0 => move_lines(&project, &mut rng),
                _ => edit_a_file(&project, &mut rng),
            }
            let build = project.checked_in_full(&line);
            counts.iter_mut().for_each(|(name, count)| *count += build.count(name));
        }
    }
    // An older clang shows its IR only for a compile that took seconds.
    counts.retain(|&name, _| name != "stopped_early" || clang_major() >= 21);
    assert!(counts.values().all(|&count| count >= 2), "{counts:?}");
}
