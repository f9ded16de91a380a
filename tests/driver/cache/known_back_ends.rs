//! A back end whose IR was seen before is skipped.

use super::*;
use crate::support::assert_contains;

const KERNEL: &str = "__global__ void scale(float* p, float* q) { *p = *q / 1009; }\n";
pub const ON_HOST: &str = "void scale(float* p, float* q) { *p = *q / 1009; }\n";
/// The back end warns that it cannot do as the pragma asks.
pub const FAILED_PASS: &str =
    "void walk(int* p) {\n#pragma clang loop vectorize(enable)\n  while (*p) p += *p, p[1] = 0;\n}\n";

/// Builds the first version of `k.hip`.
fn built(code: &str, line: &str) -> Project {
    let mut project = Project::new();
    project.set("HIPDRV_BACK_END_MS", "0");
    write(&project, code).bare_hipdrv(line).ok();
    assert_eq!(project.new_stats()["stopped_early"], 0);
    project
}

fn write<'a>(project: &'a Project, code: &str) -> &'a Project {
    project.write("k.hip", format!("#include \"prelude.h\"\n{code}"))
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn an_edit_to_host_code_skips_the_gpus_back_end_and_link() {
    let line = format!("{LINE} -MD");
    let project = built(KERNEL, &line);
    for value in [1, 2] {
        let header = format!("new{value}.h");
        project.write(&header, format!("int on_host() {{ return {value}; }}\n#warning mind this\n"));
        let build = write(&project, &format!("#include \"{header}\"\n{KERNEL}")).checked(&line);
        let counts = (build.count("stopped_early"), build.count("hits_by_job/device_link"));
        assert_eq!(counts, (1, 1), "{}", build.said);
        assert_contains(&build.messages, &["warning: mind this", "from gfx906, host"]);
    }
    let depfile = project.text("k.d");
    project.bare_hipdrv(&line).ok();
    assert_eq!((project.text("k.d"), &project.new_stats()["hits"]), (depfile, &3.into()));
}

#[test]
#[ignore = "needs clang 21"]
fn the_short_job_that_ends_a_skip_waits_for_longer_ones() {
    let line = format!("{LINE} --offload-arch=gfx1030");
    let mut project = built(KERNEL, &line);
    project.set("HIPDRV_JOBS", "1");
    // A source with no last run is expected to take longer than the preprocessor.
    project.remove_records("last-run");
    write(&project, &format!("{KERNEL}// A comment."));
    project.bare_hipdrv(&line).env("HIPDRV_TRACE", project.beside("trace")).ok();
    let mut records = project.traced();
    records.retain(|record| record["kind"] == "compile" && record["side"] != "host");
    records.sort_by_key(|record| record["start"].as_u64());
    let is_short: Vec<bool> = records.iter().map(|record| record["purpose"] == "preprocess").collect();
    assert_eq!(is_short, [false, false, true, true], "{records:?}");
}

/// Builds the host's side after `before`, and returns how many back ends are skipped for `after`.
#[track_caller]
fn skipped_on_host(before: &str, after: &str, options: &str) -> u64 {
    let line = format!("{LINE} --cuda-host-only {options}");
    write(&built(before, &line), after).checked(&line).count("stopped_early")
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn any_other_order_of_the_same_definitions_is_compiled() {
    let step =
        |n: u32| format!("static const int step{n} __attribute__((used, section(\"steps\"))) = {n};\n");
    assert_eq!(skipped_on_host(&(step(1) + &step(2)), &(step(1) + "\n" + &step(2)), ""), 1);
    assert_eq!(skipped_on_host(&(step(1) + &step(2)), &(step(2) + &step(1)), ""), 0);
    // These two differ only in the order of the uses of `apply`, by which its clones are numbered.
    let head = "#define TEN(x) x x x x x x x x x x\n\
                __attribute__((noinline)) static int apply(int (*f)(int), int* p, int n) {\n\
                int s = 0; for (int i = 0; i < n; i++) { TEN(TEN(s += f(p[i]) * f(s);)) } return s; }\n\
                static int one(int x) { return x + 1; } static int two(int x) { return x * 7; }\n\
                int a(int*, int), b(int*, int);\n\
                int top(int* p, int n) { return one(n) + two(n) + a(p, n) + b(p, n) + apply((int (*)(int))p, p, n); }\n";
    let [a, b] = [("a", "one"), ("b", "two")]
        .map(|(name, f)| format!("int {name}(int* p, int n) {{ return apply({f}, p, n); }}\n"));
    assert_eq!(skipped_on_host(&format!("{head}{a}{b}"), &format!("{head}{b}{a}"), "-O3"), 0);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_warning_is_said_again_while_the_files_that_it_names_are_as_they_were() {
    let twice = format!("#include \"v.h\"\n#if FIRST\n{FAILED_PASS}#else\n{FAILED_PASS}#endif\n");
    let line = format!("{LINE} --cuda-host-only");
    let mut project = Project::new();
    project.set("HIPDRV_BACK_END_MS", "0");
    let edits = [
        ("", "#define FIRST 1", 0),
        ("", "#define FIRST 1\nint unused();", 1),
        ("", "#define FIRST 0", 0),
        ("\n", "#define FIRST 0", 0),
    ];
    for (head, header, skipped) in edits {
        let build = write(project.write("v.h", header), &format!("{head}{twice}")).checked(&line);
        assert_contains(&build.messages, &["loop not vectorized"]);
        assert_eq!(build.count("stopped_early"), skipped, "{header}\n{}", build.said);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_pragma_that_makes_its_warning_an_error_fails_the_build() {
    let code = |level: &str| format!("#pragma clang diagnostic {level} \"-Wpass-failed\"\n{FAILED_PASS}");
    let line = format!("{LINE} --cuda-host-only");
    let project = built(&code("ignored"), &line);
    let build = write(&project, &format!("// A comment.\n{}", code("ignored"))).checked(&line);
    assert_eq!((build.count("stopped_early"), &*build.messages), (1, ""), "{}", build.said);
    write(&project, &code("error"));
    for mut build in [project.bare_clang(&line), project.bare_hipdrv(&line), project.bare_hipdrv(&line)] {
        assert_contains(&build.fails().stderr, &["error: loop not vectorized"]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn with_debug_information_it_is_skipped_only_while_no_line_moves() {
    // DWARF 5 holds a checksum of each source, which every edit changes.
    assert_eq!(skipped_on_host(ON_HOST, &format!("{ON_HOST}// A comment."), "-gdwarf-4"), 1);
    assert_eq!(skipped_on_host(ON_HOST, &format!("\n{ON_HOST}"), "-gdwarf-4"), 0);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_back_end_that_is_quicker_than_the_threshold_is_not_kept() {
    let (mut project, line) = (Project::new(), format!("{LINE} --cuda-host-only"));
    project.set("HIPDRV_BACK_END_MS", "3600000");
    write(&project, ON_HOST).checked(&line);
    assert_eq!(write(&project, &format!("\n{ON_HOST}")).checked(&line).count("stopped_early"), 0);
    let said = project.bare_hipdrv(&line).env("HIPDRV_BACK_END_MS", "soon").fails().stderr;
    assert_contains(&said, &["HIPDRV_BACK_END_MS is 'soon'"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_sampled_check_turns_it_off_after_a_difference() {
    let line = format!("{LINE} --cuda-host-only");
    let mut project = built(ON_HOST, &line);
    project.lengthen_objects();
    project.set("HIPDRV_VERIFY", verify::NEARLY_ALL);
    let said = write(&project, &format!("{ON_HOST}// One.")).bare_hipdrv(&line).ok().stderr;
    assert_contains(&said, &["warning: the host compile of k.hip differs in its code", "a known back end"]);
    project.unset("HIPDRV_VERIFY").new_stats();
    assert_eq!(write(&project, &format!("{ON_HOST}// Two.")).checked(&line).count("stopped_early"), 0);
}
