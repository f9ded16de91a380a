//! Each job has its own result, with its messages and depfile.

use super::*;
use crate::support::{KERNEL, assert_contains, clang_major};

/// The new offload driver leaves it to the link, which is not cached if it writes other files.
fn back_end_in_compile() -> &'static str {
    if clang_major() >= 23 { "--no-offload-new-driver" } else { "" }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn an_added_gpu_is_all_that_is_compiled() {
    let project = Project::new();
    assert_eq!(project.warm(LINE).count("hits"), 3);
    let build = project.checked(&format!("{LINE} --offload-arch=gfx1030"));
    assert_eq!(build.stats["misses_by_job"], serde_json::json!({"device_compile": 1, "device_link": 1}));
    assert_contains(
        &build.said,
        &["k.hip: gfx906, gfx906 link, host: cached", "gfx1030: it was not compiled before"],
    );
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn warnings_come_back_in_colour_or_not_as_asked() {
    let project = Project::new();
    project.write("k.hip", format!("{KERNEL}\n#warning mind this\n"));
    project.warm(LINE);
    for (option, is_coloured) in [("", false), ("-fcolor-diagnostics", true)] {
        let line = format!("{LINE} {option}");
        let said = project.bare_hipdrv(&line).ok().stderr;
        assert_eq!(project.new_stats()["hits"], 3);
        assert_eq!(said, project.uncached(&line).0.stderr);
        assert_eq!((said.contains("mind this"), said.contains('\x1b')), (true, is_coloured));
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn depfiles_and_split_debug_information_come_back() {
    let project = Project::new();
    project.write(
        "k.hip",
        source("#include <system.h>\n#ifdef __HIP_DEVICE_COMPILE__\n#include \"a b.h\"\n#endif"),
    );
    project.write("system/system.h", "#define VALUE 1").write("a b.h", "");
    for (option, lists_system) in [("-MD", true), ("-MMD -MP", false)] {
        let line = format!("{LINE} -isystem system -g -gsplit-dwarf {option} {}", back_end_in_compile());
        project.warm(&line);
        let files = ["k.d", "k.dwo", "k_gfx906.dwo"];
        let fresh = files.map(|name| project.read(name));
        files.iter().for_each(|name| std::fs::remove_file(project.path(name)).unwrap());
        project.bare_hipdrv(&line).ok();
        assert_eq!(project.new_stats()["hits"], 3);
        assert!(files.map(|name| project.read(name)) == fresh);
        assert_eq!(
            (project.text("k.d").contains("a\\ b.h"), project.text("k.d").contains("system.h")),
            (true, lists_system)
        );
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn the_device_link_of_relocatable_code_is_cached() {
    let project = Project::new();
    project.bare_hipdrv("-c -fgpu-rdc -fPIC k.hip --offload-arch=gfx906,gfx1030 -o part.o").ok();
    assert_eq!(project.warm("-r part.o -o k.o").stats["hits_by_job"], serde_json::json!({"device_link": 2}));
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn what_cannot_be_cached_is_counted_with_its_reason() {
    let project = Project::new();
    let cases = [
        ("-mllvm -info-output-file=./times", "unknown_option"),
        ("-fproc-stat-report=times", "side_output"),
        ("-fno-integrated-as -fintegrated-as", "hidden_input"),
        ("-save-temps", "save_temps"),
    ];
    for (options, reason) in cases {
        let build = project.checked(&format!("{LINE} {options}"));
        assert!(build.count(&format!("bypassed/{reason}")) >= 2, "{options}: {}", build.said);
    }
    project.warm(&format!("{LINE} -Wshadow -fno-builtin -ftemplate-depth=99 -mllvm -inline-threshold=9"));
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn two_checkouts_share_results_under_a_base_folder() {
    let mut project = Project::new();
    let mut build_in = |checkout: &str, options: &str| {
        let base = project.path(checkout);
        project.write(base.join("src/k.hip"), source("#include <v.h>\nconst char* file = __FILE__;"));
        project
            .write(base.join("inc/v.h"), "#define VALUE 1")
            .write(base.join("inc/prelude.h"), crate::support::PRELUDE);
        project.write(base.join("build/.keep"), "");
        project.set("HIPDRV_CACHE_BASE_DIR", &base);
        let line = format!("-c BASE/src/k.hip -IBASE/inc -MD -o k.o {options}")
            .replace("BASE", base.to_str().unwrap());
        let mut files = Vec::new();
        for cache in ["on", "off"] {
            project.bare_hipdrv(&line).current_dir(base.join("build")).env("HIPDRV_CACHE", cache).ok();
            files.push(["k.o", "k.d"].map(|name| project.read(base.join("build").join(name))));
        }
        assert!(files[0] == files[1], "{checkout} {options}");
        project.new_stats()["hits"].as_u64().unwrap()
    };
    for (options, hits) in [("", 3), ("-g", 0), ("-g -ffile-prefix-map=BASE=.", 3)] {
        build_in("one", options);
        assert_eq!(build_in("other", options), hits, "{options}");
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn a_relink_after_an_edit_to_host_code_runs_no_device_link() {
    let project = Project::new();
    let [first, edited] = ["", "int added() { return 3; }"].map(|more| {
        project.write("k.hip", format!("{KERNEL}{more}"));
        project.bare_hipdrv("-c -O1 -fgpu-rdc -fPIC k.hip --offload-arch=gfx906,gfx1030 -o part.o").ok();
        project.new_stats();
        project.checked("-r part.o -o k.o")
    });
    assert!(first.object != edited.object);
    assert_eq!([&first, &edited].map(|build| (build.count("misses"), build.count("hits"))), [(2, 0), (0, 2)]);
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn each_gpus_remarks_stay_whole_and_in_order() {
    let project = Project::new();
    project.write("k.hip", format!("{KERNEL}__global__ void other(int* p) {{ *p = 1; }}\n"));
    let line = "-c k.hip -O1 -o k.o --offload-arch=gfx906,gfx90a -Rpass-analysis=kernel-resource-usage";
    let remarks = |said: &str| -> Vec<String> {
        said.lines().filter_map(|line| Some(line.split_once("remark: ")?.1.to_owned())).collect()
    };
    let line = format!("{line} {}", back_end_in_compile());
    let of_gpu = |gpu| remarks(&project.bare_clang(&line.replace("gfx906,gfx90a", gpu)).ok().stderr);
    let wanted = ["gfx906", "gfx90a"].map(of_gpu).concat();
    assert_eq!(wanted.iter().filter(|remark| remark.contains("Function Name")).count(), 4);
    let [cold, warm] = [(); 2].map(|()| project.checked(&line));
    assert_eq!([remarks(&cold.messages), remarks(&warm.messages)], [wanted.clone(), wanted]);
    assert_eq!(warm.compile_hits(), [2, 1]);
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn a_hit_replaces_the_old_output_in_one_step() {
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    let project = Project::new();
    project.warm(LINE);
    // With a trace, each job's own result is used; without, that of the whole line.
    for trace in [project.beside("trace"), PathBuf::new()] {
        let watch = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        let changes = WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::CREATE | WatchFlags::MODIFY;
        inotify::add_watch(&watch, project.folder(), changes).unwrap();
        project.bare_hipdrv(LINE).env("HIPDRV_TRACE", trace).ok();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let (mut events, mut of_output) = (inotify::Reader::new(&watch, &mut buffer), Vec::new());
        while let Ok(event) = events.next() {
            of_output.extend((event.file_name() == Some(c"k.o")).then(|| event.events()));
        }
        assert_eq!((of_output, &project.new_stats()["hits"]), (vec![ReadFlags::MOVED_TO], &3.into()));
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn every_added_job_is_traced_and_holds_a_slot() {
    let mut project = Project::new();
    let alone = "mkdir running || echo overlap >>log\necho job >>log\n$real \"$@\"\nstatus=$?\nrmdir running";
    project.wrap("clang++", &format!("[ -e log ] || exec $real \"$@\"\n{alone}\nexit $status"));
    // This asks the toolchain its questions, which are no jobs.
    let line = "-c k.hip -O1 --offload-arch=gfx1030,gfx1031 -o k.o";
    project.bare_hipdrv(&format!("{line} -###")).ok();
    project.set("HIPDRV_JOBS", "1").set("HIPDRV_VERIFY", "1").write("log", "");
    project.bare_hipdrv(line).env("HIPDRV_TRACE", project.beside("trace")).ok();
    let records = project.traced();
    let is_clang = |record: &&Value| {
        record["peak_memory"] != 0 && (record["kind"] == "compile" || record["purpose"] == "confirm-twins")
    };
    // One of the twins' probes calls the front end itself, past the wrapper.
    let through_wrapper = records.iter().filter(is_clang).count() - 1;
    assert_eq!(project.text("log"), "job\n".repeat(through_wrapper), "{records:?}");
    for purpose in ["ask-wrapper", "preprocess", "confirm-twins", "verify"] {
        assert!(records.iter().any(|record| record["purpose"] == purpose), "no {purpose} in {records:?}");
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn a_source_with_hips_and_the_standard_headers_is_cached() {
    let project = Project::new();
    let includes =
        ["hip/hip_runtime.h", "algorithm", "memory", "vector"].map(|name| format!("#include <{name}>\n"));
    project.write("k.hip", includes.concat() + "__global__ void k(float* p) { *p = sinf(*p); }");
    let said = [(); 2].map(|()| project.hipdrv(LINE).env("HIPDRV_EXPLAIN", "1").ok().stderr);
    assert_eq!(project.new_stats()["hits"], 3, "{said:?}");
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_front_end_that_a_shortcut_adds_waits_for_its_memory() {
    let mut project = Project::new();
    let grow = "if [ -e grows ]; then head -c 600M /dev/zero | tail >/dev/null; fi";
    let alone = "mkdir running || touch overlap; sleep 0.3; rmdir running";
    let by_kind =
        format!("case \"$*\" in *-disable-llvm-passes*) {alone};; *-dependency-file*) {grow};; esac");
    project.wrap("clang++", &format!("{by_kind}\nexec $real \"$@\""));
    project.set("XDG_RUNTIME_DIR", project.beside("home")).set("HIPDRV_JOBS", "2").set("HIPDRV_EXPLAIN", "1");
    project.set("HIPDRV_BACK_END_MS", "1").write("meminfo", "MemTotal: 1048576 kB\n");
    let script = format!(
        "mount --bind meminfo /proc/meminfo; touch grows; \"$0\" {BARE} {LINE} 2>/dev/null; \
         rm -f grows overlap; \"$0\" {BARE} {LINE} -DEDIT"
    );
    let mut on_a_small_machine = project.command("unshare", "--map-root-user --mount sh -ec");
    let said = on_a_small_machine.arg(script).arg(assert_cmd::cargo_bin!("hipdrv")).ok().stderr;
    assert!(said.contains("front-end") && !project.path("overlap").exists(), "{said}");
}
