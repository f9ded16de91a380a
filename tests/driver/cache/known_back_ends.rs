//! A back end whose IR was seen before is skipped.

use super::*;
use crate::support::{assert_contains, clang_major};

/// Each keeps its side's back end busy for about a second.
const SLOW_KERNEL: &str = "__global__ void slow(float* p, float* q) {\n#pragma unroll\n  \
                           for (int i = 0; i < 400; i++) p[i * 7 % 1009] = q[i] / (p[i] + i);\n}\n";
pub const SLOW_ON_HOST: &str = "void slow(float* p, float* q) {\n#pragma unroll\n  \
                            for (int i = 0; i < (__clang_major__ < 22 ? 1000 : 2000); i++) p[i * 7 % 1009] = q[i] / (p[i] + i);\n}\n";
/// The back end warns that it cannot do as the pragma asks.
pub const FAILED_PASS: &str =
    "void walk(int* p) {\n#pragma clang loop vectorize(enable)\n  while (*p) p += *p, p[1] = 0;\n}\n";

/// Builds the first version of `k.hip`.
fn built(code: &str, line: &str) -> Project {
    let mut project = Project::new();
    write(&project, code);
    if clang_major() < 21 {
        // It shows its IR only in a job of its own, which a compile gets once it has taken three seconds.
        let quick = "*-###*|*-disable-llvm-passes*|*' -E '*";
        let side = if code.contains(SLOW_KERNEL) { "device" } else { "host" };
        let wait = format!("case \"$*\" in {quick}) ;; *--cuda-{side}-only*k.hip*) sleep 3;; esac");
        project.wrap("clang++", &format!("[ \"$HIPDRV_CACHE\" = off ] || {wait}\nexec $real \"$@\""));
        write(&project, &format!("{code}// An earlier version.")).bare_hipdrv(line).ok();
    }
    write(&project, code).bare_hipdrv(line).ok();
    assert_eq!(project.new_stats()["stopped_early"], 0);
    project
}

fn write<'a>(project: &'a Project, code: &str) -> &'a Project {
    project.write("k.hip", format!("#include \"prelude.h\"\n{code}"))
}

/// Under the new offload driver a GPU's back end runs in its link, and is skipped when that hits.
fn skipped_for_gpu() -> u64 {
    (clang_major() < 23).into()
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn an_edit_to_host_code_skips_the_gpus_back_end_and_link() {
    let line = format!("{LINE} -MD");
    let project = built(SLOW_KERNEL, &line);
    for value in [1, 2] {
        let header = format!("new{value}.h");
        project.write(&header, format!("int on_host() {{ return {value}; }}\n#warning mind this\n"));
        let build = write(&project, &format!("#include \"{header}\"\n{SLOW_KERNEL}")).checked(&line);
        let counts = (build.count("stopped_early"), build.count("hits_by_job/device_link"));
        assert_eq!(counts, (skipped_for_gpu(), 1), "{}", build.said);
        assert_contains(&build.messages, &["warning: mind this", "from gfx906, host"]);
    }
    let depfile = project.text("k.d");
    project.bare_hipdrv(&line).ok();
    assert_eq!((project.text("k.d"), &project.new_stats()["hits"]), (depfile, &3.into()));
    let build = write(&project, &SLOW_KERNEL.replace("1009", "1013")).checked(&line);
    assert_eq!((build.count("stopped_early"), build.count("hits")), (0, 0));
}

#[test]
#[ignore = "needs clang 21"]
fn the_short_job_that_ends_a_skip_waits_for_longer_ones() {
    let line = format!("{LINE} --offload-arch=gfx1030");
    let mut project = built(SLOW_KERNEL, &line);
    project.set("HIPDRV_JOBS", "1").set("HIPDRV_PCH", "off");
    write(&project, &format!("{SLOW_KERNEL}// A comment."));
    project.bare_hipdrv(&line).env("HIPDRV_TRACE", project.beside("trace")).ok();
    let mut records = project.traced();
    records.retain(|record| record["kind"] == "compile" && record["side"] != "host");
    records.sort_by_key(|record| record["start"].as_u64());
    let is_short: Vec<bool> = records.iter().map(|record| record["purpose"] == "preprocess").collect();
    assert!(is_short.contains(&true) && is_short.is_sorted(), "{is_short:?} of {records:?}");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_hosts_is_skipped_too_and_its_warning_follows_its_line() {
    let project = built(&format!("{SLOW_ON_HOST}{FAILED_PASS}"), LINE);
    let build = write(&project, &format!("\n\n\n\n{SLOW_ON_HOST}\n{FAILED_PASS}")).checked(LINE);
    assert_contains(&build.said, &["host: k.hip changed; its IR is as before", "k.hip:11:", "-Wpass-failed"]);
    assert_eq!(build.count("stopped_early"), 1);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_gpus_warning_follows_its_line() {
    let code = format!("{SLOW_KERNEL}__global__ {FAILED_PASS}");
    let build = write(&built(&code, LINE), &format!("\n\n{code}")).checked(LINE);
    let counts = (build.count("stopped_early"), build.count("hits_by_job/device_link"));
    assert_eq!(counts, (skipped_for_gpu(), 1), "{}", build.said);
    assert_contains(&build.messages, &["loop not vectorized"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_pragma_that_makes_its_warning_an_error_fails_the_build() {
    let code = |level: &str| {
        format!("#pragma clang diagnostic {level} \"-Wpass-failed\"\n{SLOW_ON_HOST}{FAILED_PASS}")
    };
    let project = built(&code("ignored"), LINE);
    let build = write(&project, &format!("// A comment.\n{}", code("ignored"))).checked(LINE);
    assert_eq!((build.count("stopped_early"), &*build.messages), (1, ""), "{}", build.said);
    write(&project, &code("error"));
    for mut build in [project.bare_clang(LINE), project.bare_hipdrv(LINE), project.bare_hipdrv(LINE)] {
        assert_contains(&build.fails().stderr, &["error: loop not vectorized"]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn with_debug_information_it_is_skipped_only_while_no_line_moves() {
    // DWARF 5 holds a checksum of each source, which every edit changes.
    let line = format!("{LINE} -gdwarf-4");
    let project = built(SLOW_ON_HOST, &line);
    for (code, skipped) in [(format!("{SLOW_ON_HOST}// A comment."), 1), (format!("\n{SLOW_ON_HOST}"), 0)] {
        let build = write(&project, &code).checked(&line);
        assert_eq!(build.count("stopped_early"), skipped, "{}", build.said);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_sampled_check_turns_it_off_after_a_difference() {
    let mut project = built(SLOW_ON_HOST, LINE);
    project.lengthen_objects();
    project.set("HIPDRV_VERIFY", verify::NEARLY_ALL);
    let said = write(&project, &format!("{SLOW_ON_HOST}// One.")).bare_hipdrv(LINE).ok().stderr;
    assert_contains(&said, &["warning: the host compile of k.hip differs in its code", "a known back end"]);
    project.unset("HIPDRV_VERIFY").new_stats();
    assert_eq!(write(&project, &format!("{SLOW_ON_HOST}// Two.")).checked(LINE).count("stopped_early"), 0);
}
