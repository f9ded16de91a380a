//! Plain make, with hipdrv in hipcc's place.

use super::sample::{Build, default_gpu, project_from};

#[test]
#[ignore = "needs clang 15, 21"]
fn built_in_rules_build_the_sample() {
    let mut project = project_from("sample");
    let hipcc = project.link_to_hipdrv("hipcc");
    project.set("CXX", hipcc).set("CXXFLAGS", "-nogpuinc");
    Build { command: ("make", "-f plain.mk -j2"), folder: ".", gpus: &[default_gpu()] }.check(&project);
}
