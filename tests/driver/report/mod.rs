//! `HIPDRV_TRACE` and `hipdrv report`.

mod causes;
mod html;

use serde_json::{Value, json};

use crate::support::*;

const MIB: u64 = 1 << 20;

fn report(project: &Project) -> Value {
    serde_json::from_str(&project.hipdrv("report trace --json").ok().stdout).unwrap()
}

fn timeline(project: &Project) -> Vec<Value> {
    let timeline: Value = serde_json::from_str(&project.text("trace/timeline.json")).unwrap();
    timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").cloned().collect()
}

/// A record with only the fields that every trace has. Times are in seconds.
fn record(source: &str, side: &str, [start, end, saved]: [u64; 3], mib: u64) -> String {
    let served = if saved > 0 { "hit" } else { "ran" };
    let [start, end, saved] = [start, end, saved].map(|time| time * 1_000_000);
    let record = json!({"source": source, "side": side, "kind": "compile", "start": start, "end": end,
        "peak_memory": mib * MIB, "failed": false, "served": served, "saved": saved});
    format!("{record}\n")
}

/// A job that used the CPU for half of its time, with `more` fields. Times are in seconds.
fn job(source: &str, side: &str, [start, end]: [u64; 2], more: Value) -> String {
    let mut job: Value = serde_json::from_str(&record(source, side, [start, end, 0], 1)).unwrap();
    job["cpu"] = json!((end - start) * 500_000);
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    format!("{job}\n")
}

fn cause(kind: &str, subject: &str) -> Value {
    json!({"kind": kind, "subject": subject})
}

fn pick(list: &Value, fields: &[&str]) -> Value {
    let row = |item: &Value| fields.iter().map(|field| item[field].clone()).collect::<Value>();
    list.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn the_figures_add_up() {
    let project = Project::new();
    project.write(
        "trace/1.jobs.jsonl",
        record("/a.hip", "host", [10, 12, 0], 100) + &record("/a.hip", "gfx90a", [10, 11, 7], 5),
    );
    project.write("trace/2.jobs.jsonl", record("/b.hip", "gfx90a", [11, 17, 0], 300) + r#"{"source":"/cut"#);
    let shown = project.hipdrv("report trace --top 1 --cores 2").ok();
    let expected = "\
Jobs:           3 (0 failed)
Time:           7.00 s from first to last, 9.00 s in jobs
Critical path:  6.00 s
Idle cores:     0.7 of 2 on average
Peak memory:    300 MiB in one job, at most 400 MiB at once
Cache saved:    7.00 s
Advice:         the critical path sets the build's time, so speed up or split its slowest file

Critical path
  TIME  CPU  JOB      SIDE    FILE
6.00 s    -  compile  gfx90a  /b.hip

Slowest files
  TIME  CPU   SAVED  JOBS   MEMORY  FILE
6.00 s    -  0.00 s     1  300 MiB  /b.hip

Host and GPUs
  TIME  CPU   SAVED  JOBS   MEMORY  SIDE
7.00 s    -  7.00 s     2  300 MiB  gfx90a
2.00 s    -  0.00 s     1  100 MiB  host

How jobs were served
  TIME  CPU   SAVED  JOBS   MEMORY  SERVED
8.00 s    -  0.00 s     2  300 MiB  ran
1.00 s    -  7.00 s     1    5 MiB  hit

Timeline for ui.perfetto.dev: trace/timeline.json
";
    assert_eq!(shown.stdout, expected);
    assert_contains(&shown.stderr, &["damaged records were left out: 1"]);
    let a = json!({"name": "/a.hip", "jobs": 2, "failed": 0, "seconds": 3.0, "cpu_seconds": 0.0,
        "saved_seconds": 7.0, "peak_memory": 100 * MIB});
    assert_eq!(report(&project)["files"][1], a);
}

#[test]
fn the_critical_path_follows_waits_and_not_the_order_of_a_full_machine() {
    let project = Project::new();
    let jobs = [
        job("/a.hip", "host", [0, 4], json!({"number": 0})),
        job("/a.hip", "gfx90a", [4, 6], json!({"number": 7, "purpose": "precompile"})),
        job("/a.hip", "gfx90a", [6, 9], json!({"number": 1, "after": [7]})),
        job("/a.hip", "gfx90a", [9, 10], json!({"number": 2, "after": [1, 2, 99], "kind": "device-link"})),
        job("/a.hip", "host", [10, 11], json!({"number": 3, "after": [0, 2], "kind": "step"})),
    ];
    project.write("trace/a.jobs.jsonl", jobs.concat());
    // Its numbers are its own, and it keeps no core here busy.
    project
        .write("trace/b.jobs.jsonl", job("/b.hip", "host", [0, 5], json!({"number": 7, "served": "remote"})));
    project.write("trace/c.jobs.jsonl", job("/app", "host", [12, 14], json!({"kind": "host-link"})));
    let report: Value =
        serde_json::from_str(&project.hipdrv("report trace --json --cores 2").ok().stdout).unwrap();
    let expected =
        json!([["compile", 2.0], ["compile", 3.0], ["device-link", 1.0], ["step", 1.0], ["host-link", 2.0]]);
    assert_eq!(pick(&report["critical_path"], &["kind", "seconds"]), expected);
    let figures = ["critical_path_seconds", "seconds", "cpu_seconds", "idle_core_seconds"];
    assert_eq!(figures.map(|figure| report[figure].as_f64().unwrap()), [9.0, 18.0, 9.0, 15.0]);
    assert_contains(
        &project.hipdrv("report trace --cores 2").ok().stdout,
        &["9.00 s of CPU", "raise the build's -j"],
    );
}

#[test]
fn a_step_is_listed_under_its_source() {
    let (mut project, _rocm) = Project::with_fake_rocm(19);
    project.set("HIPDRV_TRACE", "trace").bare_hipdrv("--offload-arch=gfx906 -c k.hip -o other.o").ok();
    assert_eq!(pick(&report(&project)["files"], &["name"]), json!([[project.path("k.hip")]]));
    assert!(timeline(&project).iter().any(|event| event["cat"] == "step"));
}

#[test]
fn a_file_that_took_no_time_is_left_out_of_the_table() {
    let project = Project::new();
    let compile = |source, time| job(source, "gfx90a", time, json!({}));
    project.write("trace/1.jobs.jsonl", compile("/a.hip", [0, 2]) + &compile("/instant.hip", [1, 1]));
    assert_eq!(pick(&report(&project)["files"], &["name"]), json!([["/a.hip"], ["/instant.hip"]]));
    let shown = project.hipdrv("report trace").ok().stdout;
    assert!(shown.contains("/a.hip") && !shown.contains("instant"), "{shown}");
}

#[test]
fn traces_of_earlier_releases_open() {
    let traces = [(include_str!("40bc531.jobs.jsonl"), 8, 0), (include_str!("98a6060.jobs.jsonl"), 8, 1)];
    for (trace, jobs, kinds_of_miss) in traces {
        let project = Project::new();
        project.write("trace/1.jobs.jsonl", trace);
        let shown = project.hipdrv("report trace --html page.html").ok();
        assert_eq!(shown.stderr, "");
        assert_contains(&shown.stdout, &["/src/d.hip", "gfx90a"]);
        let report = report(&project);
        assert_eq!(report["jobs"], jobs);
        assert_eq!(report["misses"].as_array().unwrap().len(), kinds_of_miss);
    }
}

#[test]
fn no_two_jobs_overlap_in_a_lane_and_no_record_is_too_odd() {
    let (project, mut random) = (Project::new(), fastrand::Rng::with_seed(7));
    let job = |_| {
        let start = random.u64(..100);
        record("/a.hip", "host", [start, start + random.u64(..20), 0], 1)
    };
    let huge = record("/z", "host", [0, 0, u64::MAX / 2_000_000], u64::MAX / MIB).repeat(2);
    project.write(
        "trace/1.jobs.jsonl",
        (0..300).map(job).collect::<String>() + &huge + &record("/backwards", "host", [2, 1, 0], 1),
    );
    assert_eq!(report(&project)["jobs"], 302);
    assert_contains(&project.hipdrv("report trace --html page.html").ok().stdout, &["Web page: page.html"]);
    let mut spans: Vec<_> = timeline(&project)
        .iter()
        .map(|event| ["tid", "ts", "dur"].map(|key| event[key].as_u64().unwrap()))
        .collect();
    spans.sort();
    assert_eq!(spans.len(), 302);
    assert!(spans.windows(2).all(|pair| pair[0][0] != pair[1][0] || pair[0][1] + pair[0][2] <= pair[1][1]));
}

#[test]
fn processes_record_at_once_and_failures_too() {
    let (mut project, rocm) = Project::with_fake_rocm(19);
    project.set("HIPDRV_TRACE", "trace").set("HIPDRV_CACHE", "off");
    let line = |name| format!("--cuda-device-only --offload-arch=gfx906,gfx90a -c k.hip -o {name}.o");
    let builds: Vec<_> = (0..6).map(|name| project.bare_hipdrv(&line(name)).spawn().unwrap()).collect();
    builds.into_iter().for_each(|mut build| assert!(build.wait().unwrap().success()));
    rocm.on_job("clang", "exit 1");
    project.bare_hipdrv("--cuda-device-only --offload-arch=gfx900 -c k.hip").fails();

    assert_eq!(report(&project)["failed"], 1);
    let events = timeline(&project);
    let count = |name: &str, kind: &str| {
        events.iter().filter(|event| event["name"] == name && event["cat"] == kind).count()
    };
    assert_eq!(
        [
            count("k.hip gfx906", "compile"),
            count("k.hip gfx90a", "device-link"),
            count("k.hip gfx900", "compile")
        ],
        [6, 6, 1]
    );
    assert_eq!(events[0]["args"]["source"], json!(project.path("k.hip")));
    assert!(events[0]["args"]["peak_memory"].as_u64().unwrap() > 0);
}

#[test]
fn a_line_that_goes_to_clang_whole_is_recorded_and_ends_as_clang_does() {
    let (mut project, rocm) = Project::with_fake_rocm(19);
    project.set("HIPDRV_TRACE", "trace").write("a.cpp", "");
    rocm.on_job("clang", "echo out; echo said >&2; exit 7");
    let outcome = project.hipdrv("-S a.cpp").exits(7);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("out\n", "said\n"));
    rocm.on_job("clang", "kill -TERM $$");
    assert_eq!(project.hipdrv("-S a.cpp").outcome().code, None);
    let files = &report(&project)["files"];
    assert_eq!((&files[0]["name"], &files[0]["failed"]), (&json!(project.path("a.cpp")), &json!(2)));
}

#[test]
fn a_recorded_clang_does_not_outlive_a_killed_hipdrv() {
    let (mut project, rocm) = Project::with_fake_rocm(19);
    project.set("HIPDRV_TRACE", "trace").write("a.cpp", "");
    rocm.on_job("clang", "kill -KILL $PPID; for _ in $(seq 300); do sleep 0.1; done; echo outlived");
    let outcome = project.hipdrv("-S a.cpp").outcome();
    assert_eq!((outcome.code, &*outcome.stdout), (None, ""));
}

#[test]
fn a_wrong_folder_is_a_clear_error() {
    let (mut project, rocm) = Project::with_fake_rocm(19);
    assert_contains(&project.hipdrv("report .").fails().stderr, &["holds no trace", "help:"]);
    assert_contains(&project.hipdrv("report nowhere").fails().stderr, &["cannot read nowhere"]);
    project.set("HIPDRV_TRACE", "k.hip/trace");
    assert_contains(
        &project.bare_hipdrv("-c k.hip").fails().stderr,
        &["cannot write a trace in k.hip/trace", "help:"],
    );
    assert_eq!(rocm.jobs(), [""; 0]);
}

#[test]
#[ignore = "needs clang 21"]
fn a_rebuild_shows_what_the_cache_saved() {
    let mut project = Project::new();
    project.bare_hipdrv("-c k.hip").ok();
    project.set("HIPDRV_TRACE", "trace").bare_hipdrv("-c k.hip").ok();
    assert!(report(&project)["saved_seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(pick(&report(&project)["files"], &["name"]), json!([[project.path("k.hip")]]));
    let compiles = timeline(&project).into_iter().filter(|event| event["cat"] == "compile");
    assert_eq!(compiles.map(|event| event["args"]["served"].clone()).collect::<Vec<_>>(), ["hit"; 2]);
}
