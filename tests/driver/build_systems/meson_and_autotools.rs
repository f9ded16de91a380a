//! Meson and autotools, which know hipdrv only as a C++ compiler in hipcc's place.

use super::sample::{Build, HIPDRV, project_from};
use crate::support::{Project, Run};

fn project() -> Project {
    let mut project = project_from("sample");
    project.set("CXX", format!("{HIPDRV} hipcc")).set("CXXFLAGS", "-nogpuinc --offload-arch=gfx90a");
    project
}

#[test]
#[ignore = "needs clang 21"]
fn meson_builds_the_sample() {
    let project = project();
    project.command("meson", "setup build").ok();
    Build { command: ("ninja", "-j2 -C build"), folder: "build", gpus: &["gfx90a"] }.check(&project);
}

#[test]
#[ignore = "needs clang 21"]
fn autotools_and_libtool_build_the_sample() {
    let project = project();
    project.command("autoreconf", "--install").ok();
    project.command("sh", "configure").ok();
    Build { command: ("make", "-j2"), folder: ".", gpus: &["gfx90a"] }.check(&project);
}
