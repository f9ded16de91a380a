//! Which compiles share a precompiled header, and when one is made.

use std::thread::sleep;
use std::time::Duration;

use super::*;

fn counts(build: &Build) -> (u64, u64) {
    (build.count("headers_built"), build.count("headers_reused"))
}

#[test]
#[ignore = "needs clang 21"]
fn sources_share_the_header_that_their_own_headers_open_with() {
    let project = project_with("");
    let builds = [1, 2, 3].map(|value| {
        let header = format!(
            "#ifndef K{value}\n#define K{value}\n#include \"own.h\"\nenum {{ VALUE = {value} }};\n#endif\n"
        );
        project
            .write(format!("k{value}.h"), header)
            .write("k.hip", format!("#include \"k{value}.h\"\n{USES_VALUE}"));
        project.as_clang(SIDES[0], "")
    });
    assert_eq!(builds.each_ref().map(counts), [(0, 0), (1, 1), (0, 1)]);
    assert_reused(&builds[2..], "k3.h:3");
}

#[test]
#[ignore = "needs clang 21"]
fn targets_share_it_unless_it_looks_at_their_difference() {
    let project = project_with("#ifdef SEEN\n#define VALUE 2\n#else\n#define VALUE 1\n#endif");
    let source = using_own(&format!("#ifdef Foo_EXPORTS\n__device__ int foo;\n#endif\n{USES_VALUE}"));
    project.write("other/unused.h", "").built_again(&source, "-DFoo_EXPORTS");
    for (options, reused) in [("-DBar_EXPORTS", 1), ("-DFoo_EXPORTS=2", 1), ("-Iother", 1), ("-DSEEN", 0)] {
        assert_eq!(counts(&project.as_clang(SIDES[0], options)), (0, reused), "{options}");
    }
}

#[test]
#[ignore = "needs clang 21"]
fn a_header_that_is_being_edited_is_not_precompiled_at_each_build() {
    let project = project_with(&"// Large enough to be worth precompiling by itself.\n".repeat(100));
    project.write("k.hip", using_own(&format!("#include \"edited.h\"\n{USES_VALUE}")));
    let builds = [1, 2, 3, 4, 5].map(|value| {
        project
            .write("edited.h", format!("#pragma once\nenum {{ VALUE = {value} }};\n"))
            .as_clang(SIDES[0], "")
    });
    assert_eq!(builds.each_ref().map(counts), [(0, 0), (1, 1), (0, 1), (0, 1), (0, 1)]);
    assert_reused(&builds[1..], "k.hip:1");
}

#[test]
#[ignore = "needs clang 21"]
fn a_wave_of_jobs_precompiles_once() {
    let mut project = project_with("#define VALUE 1");
    let gate = "case \"$*\" in *-emit-pch*) touch building; for _ in $(seq 600); do [ -e go ] && break; sleep 0.1; done;; esac";
    project.wrap(
        "clang++",
        &format!("case \"$*\" in *'-###'*) exec $real \"$@\";; esac\n{gate}\nexec $real \"$@\""),
    );
    let start = |name: String| {
        project.write(format!("{name}.hip"), using_own(USES_VALUE));
        let line = format!("{} {}", LINE.replace("k.", &format!("{name}.")), SIDES[0]);
        project.bare_hipdrv(&line).env("HIPDRV_JOBS", "2").spawn().unwrap()
    };
    assert!(start("first".into()).wait().unwrap().success());
    let mut jobs = vec![start("second".into())];
    for _ in (0..6000).take_while(|_| !project.path("building").exists()) {
        sleep(Duration::from_millis(10));
    }
    jobs.extend((0..3).map(|number| start(format!("wave{number}"))));
    project.write("go", "");
    assert!(jobs.iter_mut().all(|job| job.wait().unwrap().success()));
    let stats = project.new_stats();
    assert_eq!(stats["headers_built"], 1);
    assert_eq!(stats["headers_reused"], 4);
}

#[test]
#[ignore = "needs clang 21"]
fn twin_gpus_need_one_between_them() {
    let project = project_with("#define VALUE 1");
    let line = "-c k.hip --offload-arch=gfx1030,gfx1031,gfx1032 -O1 -o k.o";
    let builds =
        ["", "\n", "\n\n"].map(|tail| project.write("k.hip", using_own(USES_VALUE) + tail).checked(line));
    assert_eq!(builds.iter().map(|build| build.count("headers_built")).sum::<u64>(), 2, "{}", builds[1].said);
    assert_eq!(builds[2].count("headers_reused"), 2, "{}", builds[2].said);
}
