//! Why jobs ran, from traces that the tests write.

use super::*;

#[test]
fn a_changed_header_is_named_with_all_that_it_cost() {
    let project = Project::new();
    let path = |name: &str| project.path(name).display().to_string();
    let miss = cause("header-changed", &path("common.cuh"));
    let open = cause("no-header-reuse", "Kokkos_Macros.hpp:36 leaves #pragma push_macro open");
    for name in ["a.hip", "b.hip"] {
        let jobs = [
            job(&path(name), "gfx90a", [0, 2], json!({"purpose": "precompile", "miss": miss})),
            job(&path(name), "gfx90a", [2, 10], json!({"purpose": "verify", "miss": miss})),
            job(&path(name), "gfx90a", [10, 10], json!({"miss": miss, "fallbacks": [open, open]})),
            job(&path(name), "host", [0, 4], json!({"miss": miss})),
            job(&path(name), "gfx90a", [10, 11], json!({"kind": "device-link", "served": "hit"})),
        ];
        project.write(format!("trace/{name}.jobs.jsonl"), jobs.concat());
    }
    let others = [
        job("/c.hip", "host", [0, 2], json!({"miss": cause("option-changed", "-DDATE")})),
        job("/d.hip", "host", [0, 1], json!({"miss": cause("source-changed", "/d.hip")})),
        job("/e.hip", "host", [0, 0], json!({"served": "shared-hit"})),
    ];
    project.write("trace/others.jobs.jsonl", others.concat());
    let expected = "
Why jobs ran
  4 jobs, 28.00 s (14.00 s of CPU): common.cuh changed
    help: move what changes often into a header that fewer files include
  1 job, 2.00 s (1.00 s of CPU): the option -DDATE changed
    help: give an option that changes, such as a version or a date, only to the files that need it
  1 more cause, 1.00 s: raise --top to see them

Shortcuts that did not apply
  2 jobs, 20.00 s (10.00 s of CPU): 2 of 6 compiles reused no headers: Kokkos_Macros.hpp:36 leaves #pragma push_macro open
    help: ";
    assert_contains(&project.hipdrv("report trace --top 2").ok().stdout, &[expected, "1 MiB  precompile\n"]);
    let fields = ["kind", "subject", "jobs", "files", "seconds", "cpu_seconds"];
    let first = json!(["header-changed", path("common.cuh"), 4, 2, 28.0, 14.0]);
    assert_eq!(pick(&report(&project)["misses"], &fields)[0], first);
}

#[test]
fn every_kind_of_cause_names_its_subject_and_has_advice_of_its_own() {
    let project = Project::new();
    let kinds = "first-build source-changed header-changed search-changed option-changed variable-changed \
        toolchain-changed other-checkout evicted not-cacheable no-header-reuse no-twin no-cluster";
    let miss = |kind| job("/a.hip", "host", [0, 1], json!({"miss": cause(kind, "SUBJECT\x1b[2J\n")}));
    project.write("trace/1.jobs.jsonl", kinds.split(' ').map(miss).collect::<String>());
    let shown = project.hipdrv("report trace --top 99").ok().stdout;
    let count = kinds.split(' ').count();
    let advice: std::collections::BTreeSet<&str> =
        shown.lines().filter(|line| line.contains("help: ")).collect();
    assert_eq!([shown.matches("SUBJECT?[2J?").count(), advice.len()], [count; 2], "{shown}");
}

#[test]
#[ignore = "needs clang 21"]
fn a_real_rebuild_names_the_header_that_was_edited() {
    let project = Project::new();
    for name in ["a", "b", "alone"] {
        let include = if name == "alone" { "#define VALUE 0" } else { "#include \"common.h\"" };
        let kernel = format!("__global__ void {name}(int* p) {{ *p = VALUE; }}");
        project.write(format!("{name}.hip"), format!("#include \"prelude.h\"\n{include}\n{kernel}\n"));
    }
    for (value, trace) in [(1, "first"), (2, "trace")] {
        project.write("common.h", format!("#define VALUE {value}"));
        let line = "--offload-arch=gfx906 -c a.hip b.hip alone.hip";
        project.bare_hipdrv(line).env("HIPDRV_TRACE", project.path(trace)).ok();
    }
    let report = report(&project);
    let fields = ["kind", "subject", "jobs", "files"];
    assert_eq!(pick(&report["misses"], &fields), json!([["header-changed", "common.h", 6, 2]]));
    let cost = &report["misses"][0];
    assert!(
        cost["cpu_seconds"].as_f64() > Some(0.0) && cost["cpu_seconds"] == report["cpu_seconds"],
        "{report}"
    );
    assert!(pick(&report["served"], &["name", "jobs"]).as_array().unwrap().contains(&json!(["hit", 3])));
    assert_contains(&project.hipdrv("report trace").ok().stdout, &["6 jobs", "common.h changed\n    help: "]);
}

#[test]
fn added_jobs_count_towards_the_cause_that_their_job_ended_with() {
    let project = Project::new();
    let jobs = [
        job("/a.hip", "host", [0, 1], json!({"purpose": "preprocess", "miss": cause("evicted", "")})),
        job("/a.hip", "host", [1, 3], json!({"miss": cause("not-cacheable", "why"), "saved": -500_000})),
        job("/b.hip", "host", [0, 0], json!({"served": "hit", "saved": 2_000_000})),
    ];
    project.write("trace/1.jobs.jsonl", jobs.concat());
    let report = report(&project);
    assert_eq!(
        pick(&report["misses"], &["text", "jobs", "seconds"]),
        json!([["cannot be cached: why, in /a.hip", 1, 3.0]])
    );
    assert_eq!(report["saved_seconds"], 1.5);
}

#[test]
fn an_edit_that_is_mostly_parsing_is_told_of_header_reuse() {
    for (front_end, is_told) in [(8_000_000, true), (2_000_000, false)] {
        let project = Project::new();
        let more = json!({"miss": cause("source-changed", "/a.hip"), "front_end": front_end});
        project.write("trace/1.jobs.jsonl", job("/a.hip", "host", [0, 10], more));
        assert_eq!(
            project.hipdrv("report trace").ok().stdout.contains("80% of that; at a desk, HIPDRV_PCH=on"),
            is_told
        );
    }
}

#[test]
#[ignore = "needs clang 21"]
fn a_hit_saves_the_cpu_time_of_its_compile_however_long_that_waited() {
    let mut project = Project::new();
    let slow =
        format!("case $* in *-###*) ;; *) sleep 1 ;; esac; exec '{}' \"$@\"", llvm_tool("clang++").display());
    write_script(&project.beside("slow/clang++"), &slow);
    let (tools, trace) = (project.beside("slow"), project.path("trace"));
    project.set("HIP_CLANG_PATH", tools).set("HIPDRV_TRACE", trace);
    let [first, second] = [(); 2].map(|()| {
        let _ = std::fs::remove_dir_all(project.path("trace"));
        project.bare_hipdrv("-c k.hip --cuda-host-only").ok();
        report(&project)
    });
    let seconds = |report: &Value, field: &str| report[field].as_f64().unwrap();
    let compile = seconds(&first, "cpu_seconds") - seconds(&first["purposes"][0], "cpu_seconds");
    assert!(
        (seconds(&second, "saved_seconds") + seconds(&second, "cpu_seconds") - compile).abs() < 0.001,
        "{first}\n{second}"
    );
}
