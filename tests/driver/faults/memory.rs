//! A build that fits under clang does not die because its sides ran at once.

use super::running::{Running, wait_until};
use super::stage::{COMPILE, Stage};
use crate::support::{Run, assert_contains};

/// The machine has memory for one job: one that starts beside another is killed.
const MEMORY_FOR_ONE: &str = r#"
mkdir "$MARKS/../memory" 2>/dev/null || { mark "killed-$name" ""; kill -9 $$; }
[ "$name" != gfx900 ] || [ -e "$MARKS/killed-gfx900" ] || await killed-gfx906
[ "$name" != gfx906 ] || [ -e "$MARKS/killed-gfx906" ] || await killed-gfx900
compile
rmdir "$MARKS/../memory""#;

#[test]
fn a_job_that_was_killed_beside_others_runs_again_alone() {
    let stage = Stage::with_cache();
    stage.clang_does(MEMORY_FOR_ONE);
    let line = "--genco --offload-arch=gfx900,gfx906 k.hip -o k.co";
    let said = stage.hipdrv(line).env("HIPDRV_EXPLAIN", "1").ok().stderr;
    assert_contains(&said, &["it was killed, and ran again alone"]);
    assert_eq!(stage.compiles(), 3);
    assert!(!said.contains("not cached: it failed"), "{said}");
}

#[test]
fn a_job_that_is_killed_alone_too_fails_the_build() {
    let stage = Stage::new();
    stage.clang_does("[ $name != gfx906 ] || kill -9 $$; compile");
    assert_contains(&stage.hipdrv(COMPILE).exits(137).stderr, &["gfx906 compile", "SIGKILL", "memory"]);
    assert_eq!(stage.rocm.jobs().iter().filter(|job| job.contains("--offload-arch=gfx906")).count(), 2);
}

#[test]
fn a_build_that_is_stopped_gives_its_slots_back() {
    let mut stage = Stage::new();
    let runtime = stage.beside("home");
    // A make that has closed its jobserver has a pool in which every job needs a slot.
    stage.unset("HIPDRV_JOBS").set("XDG_RUNTIME_DIR", runtime).set("MAKEFLAGS", "-j1 --jobserver-auth=98,99");
    stage.clang_does("[ $name != gfx900 ] || hang; compile");
    let script = "\"$0\" --genco --offload-arch=gfx900 k.hip -o 1.co & until [ -e ../marks/gfx900 ]; do sleep 0.02; done
        kill -TSTP $!; \"$0\" --genco --offload-arch=gfx906 k.hip -o 2.co; kill -KILL $!";
    let _running = Running::start(&mut stage.shell(script));
    wait_until("the second build ends", || stage.path("2.co").exists());
}
