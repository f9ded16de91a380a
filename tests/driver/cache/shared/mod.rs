//! The shared store: what goes there, and what comes back.

mod faults;
mod manners;
mod mock;
mod real_servers;

use std::fs;
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::support::assert_contains;
use mock::{Answer, Mock};

/// How long a test waits for what must come.
const PATIENCE: Duration = Duration::from_secs(30);

impl Build {
    /// Hits, misses and errors.
    fn shared(&self) -> [u64; 3] {
        ["hits", "misses", "errors"].map(|name| self.count(&format!("shared/{name}")))
    }
}

impl Project {
    fn on_a_fresh_machine(&self) -> &Self {
        fs::remove_dir_all(self.beside("cache")).unwrap();
        self
    }

    fn with_shared_folder() -> Self {
        let mut project = Self::new();
        project.set("HIPDRV_CACHE_URL", format!("file:{}", project.beside("store").display()));
        project
    }

    /// One machine fills the store, and the next compiles nothing.
    #[track_caller]
    fn check_round_trip(&self) {
        self.write("k.hip", source("#warning mind this\n#define VALUE 1"));
        let line = format!("{LINE} -MD");
        let first = self.checked(&line);
        assert_eq!((first.shared(), first.count("shared/uploads")), ([0, 3, 0], 3), "{}", first.said);
        let depfile = self.read("k.d");
        fs::remove_file(self.path("k.d")).unwrap();
        let said = self.on_a_fresh_machine().bare_hipdrv(&line).ok().stderr;
        assert_eq!(self.new_stats()["shared"]["hits"], 3, "{said}");
        assert!((self.read("k.o"), self.read("k.d")) == (first.object, depfile));
        assert_eq!(said, self.uncached(&line).0.stderr);
    }
}

#[test]
#[ignore = "needs clang 21"]
fn a_folder_serves_a_fresh_machine_which_then_needs_it_no_more() {
    let project = Project::with_shared_folder();
    project.check_round_trip();
    fs::remove_dir_all(project.beside("store")).unwrap();
    let again = project.checked(&format!("{LINE} -MD"));
    assert_eq!((again.count("hits"), again.shared()), (3, [0; 3]));
}

#[test]
#[ignore = "needs clang 21"]
fn a_fresh_machine_starts_clang_only_to_ask_how_it_is_set_up() {
    let mut project = Project::with_shared_folder();
    // The loader writes a file for each program that it starts.
    project.set("LD_DEBUG_OUTPUT", project.beside("loaded/by")).set("LD_DEBUG", "libs");
    let count_starts = || {
        fs::create_dir(project.beside("loaded")).unwrap();
        project.bare_hipdrv(LINE).ok();
        let logs =
            files_in(&project.beside("loaded")).into_iter().map(|log| fs::read_to_string(log).unwrap());
        let count = logs.filter(|log| log.contains("transferring control: /usr/lib/llvm")).count();
        fs::remove_dir_all(project.beside("loaded")).unwrap();
        count
    };
    assert!(count_starts() >= 6);
    project.on_a_fresh_machine();
    assert_eq!(count_starts(), 1);
}

#[test]
#[ignore = "needs clang 21"]
fn hits_are_traced_counted_and_explained_and_an_added_gpu_is_all_that_runs() {
    let mut project = Project::with_shared_folder();
    project.bare_hipdrv(LINE).ok();
    project.set("HIPDRV_TRACE", project.beside("trace")).on_a_fresh_machine();
    project.bare_hipdrv(LINE).ok();
    let trace: String =
        files_in(&project.beside("trace")).iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    assert_eq!(trace.matches(r#""served":"shared-hit""#).count(), 3, "{trace}");
    let stats = project.hipdrv("cache stats").ok().stdout;
    assert_contains(
        &stats,
        &["shared: file:/", "shared hits", "shared misses", "shared errors", "by shared hits"],
    );
    assert!(project.new_stats()["shared"]["seconds_saved"].as_f64() > Some(0.0));
    let build = project.on_a_fresh_machine().checked(&format!("{LINE} --offload-arch=gfx1030"));
    assert_eq!(build.shared(), [3, 2, 0]);
    assert_contains(&build.said, &["gfx906, gfx906 link, host: from the shared cache"]);
}

#[test]
#[ignore = "needs clang 21"]
fn each_state_of_the_headers_has_its_own_result() {
    let project = Project::with_shared_folder();
    project.write("k.hip", source("#include <v.h>")).write("first/.keep", "");
    let line = format!("{LINE} -Ifirst -Isecond");
    let build_with = |header: &str, value: u32| {
        project.write(header, format!("#define VALUE {value}"));
        let build = project.checked(&line);
        project.on_a_fresh_machine();
        build.shared()[0]
    };
    assert_eq!([1, 2, 1, 2].map(|value| build_with("second/v.h", value)), [0, 0, 3, 3]);
    assert_eq!(build_with("first/v.h", 3), 0);
}

#[test]
#[ignore = "needs clang 21"]
fn a_read_only_user_takes_and_never_gives() {
    let mut project = Project::with_shared_folder();
    project.bare_hipdrv(LINE).ok();
    let before = files_in(&project.beside("store"));
    project.set("HIPDRV_CACHE_READ_ONLY", "1").on_a_fresh_machine();
    let build = project.checked(&format!("{LINE} --offload-arch=gfx1030"));
    assert_eq!((build.shared(), &build.stats["shared"]["read_only"]), ([3, 2, 0], &json!(true)));
    assert_eq!(files_in(&project.beside("store")), before);
}

#[test]
#[ignore = "needs clang 21"]
fn a_known_back_end_is_shared() {
    let project = Project::with_shared_folder();
    let slow = "#include \"prelude.h\"\n__global__ void slow(float* p) {\n#pragma unroll\n\
                for (int i = 0; i < 1500; i++) p[i] = p[i + 1] / p[i * 7 % 1000];\n}\n";
    project.write("k.hip", slow).bare_hipdrv(LINE).ok();
    let build = project.write("k.hip", format!("{slow}int added();")).on_a_fresh_machine().checked(LINE);
    assert_eq!(build.count("stopped_early"), 1, "{}", build.said);
}

#[test]
#[ignore = "needs clang 21"]
fn look_ups_go_side_by_side_and_uploads_hold_no_slot() {
    let server = Mock::start(|request, server| {
        let met = match (&*request.method, request.number) {
            // Each of the three compiles asks for its manifest before any is answered.
            ("GET", ..3) => server.waits_for(|requests| requests.len() >= 3),
            // The host and one GPU have each sent a file, with one slot between them.
            ("PUT", _) => {
                server.waits_for(|requests| requests.iter().filter(|one| one.method == "PUT").count() > 1)
            }
            _ => true,
        };
        if met { Answer::AsAStore } else { Answer::Status(400) }
    });
    let mut project = Project::new();
    project.set("HIPDRV_CACHE_URL", server.url()).set("HIPDRV_JOBS", "1").set("HIPDRV_CACHE_TIMEOUT", "60");
    // This has hipdrv meet clang, which would otherwise take the first requests.
    project.bare_hipdrv(&format!("{LINE} -###")).ok();
    assert!(server.requests().is_empty());
    let build = project.checked(&format!("{LINE} --offload-arch=gfx1030"));
    assert_eq!((build.shared(), build.count("shared/uploads")), ([0, 5, 0], 5), "{}", build.said);
}

#[test]
#[ignore = "needs clang 21"]
fn a_local_hit_asks_no_server_and_bazels_layout_is_flat() {
    let server = Mock::start(|_, _| Answer::AsAStore);
    let mut project = Project::new();
    project.set("HIPDRV_CACHE_URL", format!("{}/ac", server.url())).check_round_trip();
    let requests = server.requests();
    let is_digest = |name: &str| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    assert!(requests.iter().all(|request| request.path.strip_prefix("/ac/").is_some_and(is_digest)));
    assert_eq!(project.checked(&format!("{LINE} -MD")).count("hits"), 3);
    assert_eq!(server.requests().len(), requests.len());
}

#[test]
fn a_wrong_setting_is_named_and_its_secret_is_not() {
    let (project, _rocm) = Project::with_fake_rocm(21);
    let (url, near) = ("HIPDRV_CACHE_URL", "http://127.0.0.1:1");
    let cases = [
        (url, "secret", url),
        (url, "redis://me:secret@127.0.0.1", url),
        (url, "http://me:secret@127.0.0.1:port", url),
        (url, "http://127.0.0.1/cache|bearer-token=secret", url),
        (url, "http://127.0.0.1/?token=secret", url),
        (url, "file:relative/secret", "absolute"),
        (url, "s3:///secret", "bucket"),
        ("HIPDRV_CACHE_TOKEN", "Bearer secret", "token"),
        ("HIPDRV_CACHE_TOKEN_FILE", "secret", "HIPDRV_CACHE_TOKEN_FILE"),
        ("HIPDRV_CACHE_TIMEOUT", "-1", "HIPDRV_CACHE_TIMEOUT"),
        ("HIPDRV_CACHE_READ_ONLY", "perhaps", "HIPDRV_CACHE_READ_ONLY"),
        ("AWS_SECRET_ACCESS_KEY", "secret", "AWS_ACCESS_KEY_ID"),
        ("AWS_ENDPOINT_URL", "secret", "AWS_ENDPOINT_URL"),
    ];
    for (variable, value, named) in cases {
        let store = if variable.starts_with("AWS") { "s3://bucket" } else { near };
        let mut command = project.hipdrv(LINE);
        let said = command.env(url, store).env("AWS_ENDPOINT_URL", near).env(variable, value).fails().stderr;
        assert_contains(&said, &[named, "help:"]);
        assert!(!said.contains("secret"), "{said}");
    }
}

#[test]
fn the_stats_say_why_a_toolchain_gets_no_help() {
    for (major, is_off) in [(14, true), (21, false)] {
        let (project, _rocm) = Project::with_fake_rocm(major);
        assert_eq!(project.hipdrv("cache stats").ok().stdout.contains("not clang 15 or later"), is_off);
        assert_eq!(project.new_stats()["off_fast_path"].is_string(), is_off);
    }
}
