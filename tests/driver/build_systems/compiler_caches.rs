//! Ccache and sccache in front of hipdrv.

use std::process::{Child, Stdio};
use std::time::Duration;

use super::sample::{Build, HIPDRV, project_from};
use crate::support::{Project, Run, assert_contains};

/// Builds the sample with the cache in front, then from clean, which compiles four HIP files.
fn build_twice(project: &Project, cache: &str) {
    let options = "-GNinja -DCMAKE_HIP_FLAGS=-nogpuinc -DCMAKE_HIP_ARCHITECTURES=gfx90a;gfx1030";
    let tools = format!("-DCMAKE_HIP_COMPILER={HIPDRV} -DCMAKE_HIP_COMPILER_LAUNCHER={cache}");
    project.command("cmake", &format!("-S . -B build {options} {tools}")).ok();
    let (folder, gpus) = ("build", &["gfx1030", "gfx90a"]);
    Build { command: ("ninja", "-j2 -C build"), folder, gpus }.check(project);
    let built = project.read("build/app");
    project.command(cache, "--zero-stats").ok();
    project.command("cmake", "--build build --clean-first -j2").ok();
    assert!(project.read("build/app") == built, "the program from the cache differs");
}

#[test]
#[ignore = "needs clang 21"]
fn ccache_hits_and_is_never_stale() {
    for mode in ["CCACHE_DIRECT", "CCACHE_NODIRECT", "CCACHE_DEPEND"] {
        let mut project = project_from("sample");
        project.set(mode, "1");
        build_twice(&project, "ccache");
        let stats = project.command("ccache", "--print-stats").ok().stdout;
        let hits = stats.lines().filter(|line| {
            line.starts_with("direct_cache_hit") || line.starts_with("preprocessed_cache_hit")
        });
        let hits: u32 = hits.map(|line| line.split_once('\t').unwrap().1.parse::<u32>().unwrap()).sum();
        assert_eq!(hits, 4, "{mode}: {stats}");
    }
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs clang 21"]
fn sccache_hits_and_is_never_stale() {
    let mut project = project_from("sample");
    let socket = project.beside("sccache.socket");
    project.set("SCCACHE_SERVER_UDS", &socket);
    let mut server = project.command("sccache", "");
    server.env("SCCACHE_START_SERVER", "1").env("SCCACHE_NO_DAEMON", "1").stderr(Stdio::null());
    let _server = Server(server.spawn().unwrap());
    let is_up = |_| socket.exists() || (std::thread::sleep(Duration::from_millis(50)), false).1;
    assert!((0..1200).any(is_up), "sccache did not start");

    build_twice(&project, "sccache");
    let stats = project.command("sccache", "--show-stats --stats-format=json").ok().stdout;
    assert_contains(&stats, &[r#""cache_hits":{"counts":{"HIP":4}"#]);
}
