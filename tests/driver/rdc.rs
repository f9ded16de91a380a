//! Relocatable device code: separate links, libraries, and every way to name their inputs.

use std::collections::BTreeMap;

use crate::support::{BARE, PRINTING_RUNTIME, Project, Run, assert_contains, bundle_entries, clang_major};

const RDC: &str = "-fgpu-rdc -fPIC --offload-arch=gfx900 --offload-arch=gfx906";
const CALLER: &str = "#include \"prelude.h\"
__device__ int callee(int);
__global__ void caller(int* p) { *p = callee(*p); }
int main() {}";
const CALLEE: &str = "#include \"prelude.h\"
__device__ int callee_count;
__device__ int callee(int x) { return x + callee_count; }";

/// Has `caller.o`, whose kernel needs device code from `callee.o`, and that in `lib/libcallee.a`.
fn project(flags: &str) -> Project {
    let project = Project::new();
    project.write("caller.hip", CALLER).write("callee.hip", CALLEE).write("runtime.cpp", PRINTING_RUNTIME);
    project.bare_hipdrv(&format!("{flags} -c caller.hip callee.hip runtime.cpp")).ok();
    project.write("lib/.keep", "").llvm("llvm-ar", "rc lib/libcallee.a callee.o").ok();
    project
}

/// Runs `a.out`, which must register one fat binary, with the caller's kernel for each of `gpus`.
#[track_caller]
fn assert_registers(project: &Project, gpus: &[&str], context: &str) {
    let printed = project.command(project.path("a.out"), "").ok().stdout_bytes;
    assert_eq!(memchr::memmem::find_iter(&printed, "__CLANG_OFFLOAD_BUNDLE__").count(), 1, "{context}");
    let entries = bundle_entries(&printed).into_iter();
    let code: BTreeMap<_, _> =
        entries.filter_map(|(id, code)| Some((id[id.find("gfx")?..].to_owned(), code))).collect();
    assert_eq!(code.keys().collect::<Vec<_>>(), gpus, "{context}");
    for code in code.values() {
        assert_contains(&String::from_utf8_lossy(code), &["_Z6callerPi.kd", "callee_count"]);
    }
}

#[track_caller]
fn assert_links(project: &Project, words: &str) {
    let bare = if words.contains(".hip") { BARE } else { "" };
    assert_eq!(project.hipdrv(&format!("{bare} {words} runtime.o")).ok().stderr, "", "{words}");
    assert_registers(project, &["gfx900", "gfx906"], words);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn our_objects_link_with_clang_and_clangs_with_us() {
    let project = project(RDC);
    let link = format!("{RDC} --hip-link caller.o callee.o");
    project.bare_clang(&format!("{link} runtime.o")).ok();
    assert_registers(&project, &["gfx900", "gfx906"], "linked by clang");
    let by_clang = project.code_objects("a.out");
    assert_links(&project, &link);
    assert!(project.code_objects("a.out") == by_clang);
    project.bare_clang(&format!("{RDC} -c callee.hip")).ok();
    assert_links(&project, &link);
    assert_links(&project, &format!("{RDC} caller.hip callee.o"));
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_device_link_sees_each_input_however_it_is_spelt_and_needs_no_flag() {
    let project = project(RDC);
    project
        .write("driver.rsp", "-Llib\n-lcallee")
        .write("linker.rsp", "-L lib --whole-archive -lcallee --no-whole-archive");
    project
        .write("lib/libscript.a", "INPUT(-lcallee)")
        .write("plain.c", "int plain;")
        .write("notes.txt", "no object");
    project.clang("-c -x c plain.c").ok();
    project.write("other/callee.o", project.read("plain.o"));
    let archives = [
        "rcT thin.a callee.o",
        "rc mixed.a plain.o notes.txt callee.o",
        "qc twins.a other/callee.o callee.o",
    ];
    for words in archives {
        project.llvm("llvm-ar", words).ok();
    }
    let spellings = [
        "callee.o",
        "lib/libcallee.a",
        "-Llib -lcallee",
        "-l callee -L lib",
        "-Llib -l:libcallee.a",
        "-Wl,--whole-archive,lib/libcallee.a,--no-whole-archive",
        "-Xlinker -L -Xlinker lib -Wl,-Bstatic,-lcallee,-Bdynamic",
        "-Wl,callee.o",
        "@driver.rsp",
        "-Wl,@linker.rsp",
        "-Llib -lscript",
        "thin.a",
        "mixed.a",
        "twins.a",
        "lib/libcallee.a -Llib -lcallee",
        "-fuse-ld=lld lib/libcallee.a",
    ];
    for spelling in spellings {
        assert_links(&project, &format!("caller.o {spelling}"));
    }
    project.bare_hipdrv("caller.o -lcallee runtime.o").env("LIBRARY_PATH", project.path("lib")).ok();
    assert_registers(&project, &["gfx900", "gfx906"], "LIBRARY_PATH");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn shared_and_static_libraries_and_partial_links_hold_linked_code() {
    let project = project(RDC);
    let libraries = [
        ("-shared -o liball.so", "-Wl,--no-as-needed ./liball.so"),
        ("-r -o all.o", "all.o"),
        ("--emit-static-lib -o liball.a", "liball.a"),
    ];
    for (kind, used) in libraries {
        for inputs in ["caller.o callee.o", &format!("{RDC} caller.hip callee.hip")] {
            project.bare_hipdrv(&format!("{kind} {inputs}")).ok();
            // Clang is told nothing of HIP, so the device code must be finished.
            project.clang(&format!("runtime.o {used}")).ok();
            assert_registers(&project, &["gfx900", "gfx906"], kind);
            assert_links(&project, used);
        }
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_gpu_that_a_linked_object_lacks_is_an_error() {
    let project = project("-fgpu-rdc --offload-arch=gfx90a --offload-arch=gfx906");
    project.bare_hipdrv("-fgpu-rdc --offload-arch=gfx90a -c callee.hip -o narrow.o").ok();
    project.bare_hipdrv("-fgpu-rdc --offload-arch=gfx803 -c k.hip -o unused.o").ok();
    project.llvm("llvm-ar", "rc libnarrow.a narrow.o unused.o").ok();
    for (input, named) in [("narrow.o", "narrow.o"), ("libnarrow.a", "libnarrow.a(narrow.o)")] {
        let link = format!("-fgpu-rdc --hip-link caller.o {input} runtime.o");
        let error = project.bare_hipdrv(&format!("{link} --offload-arch=gfx906 -o never")).fails().stderr;
        assert_contains(&error, &[named, "gfx906", "help:"]);
        assert!(!project.path("never").exists());
        project.bare_hipdrv(&format!("{link} --offload-arch=gfx90a:xnack+")).ok();
        assert_registers(&project, &["gfx90a:xnack+"], input);
    }
    let error = project.bare_hipdrv("-fgpu-rdc --offload-arch=gfx906 caller.hip libnarrow.a").fails().stderr;
    assert_contains(&error, &["libnarrow.a(narrow.o)", "gfx906"]);
    let warning = project.bare_hipdrv("caller.o narrow.o runtime.o").ok().stderr;
    assert_contains(&warning, &["warning", "narrow.o", "without gfx906"]);
    assert_registers(&project, &["gfx90a"], "the GPUs that all objects have");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn an_unused_member_brings_its_device_code_unless_that_would_clash() {
    let project = project(RDC);
    project.write("again.hip", CALLEE).bare_hipdrv(&format!("{RDC} -c again.hip k.hip")).ok();
    project.llvm("llvm-ar", "rc libmore.a again.o k.o").ok();
    assert_links(&project, "caller.o callee.o libmore.a");
    assert_contains(&String::from_utf8_lossy(&project.code_objects("a.out")["gfx906"]), &["_Z6kernelPfi.kd"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn link_time_optimised_objects_and_archives_link() {
    let compress = if clang_major() >= 19 { "--offload-compress" } else { "" };
    for (lto, more) in [("-flto", ""), ("-flto=thin -O2", compress)] {
        let project = project(&format!("{RDC} {lto} {more}"));
        for inputs in
            ["caller.o callee.o", "caller.o -Llib -lcallee", &format!("{RDC} caller.hip -Wl,lib/libcallee.a")]
        {
            assert_links(&project, &format!("{lto} -fuse-ld=lld {inputs}"));
        }
        project.llvm("llvm-ar", "rc libboth.a caller.o callee.o").ok();
        assert_links(&project, &format!("{lto} libboth.a"));
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn an_undefined_device_symbol_asks_for_the_flag_only_where_it_is_missing() {
    let project = project(RDC);
    let without = project.bare_hipdrv("--offload-arch=gfx906 -c caller.hip -o plain.o").fails().stderr;
    assert_contains(&without, &["callee(int)", "-fgpu-rdc"]);
    let with = project.bare_hipdrv("caller.o runtime.o").fails().stderr;
    assert!(with.contains("callee(int)") && !with.contains("-fgpu-rdc"), "{with}");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn no_object_makes_the_stack_executable() {
    let project = project(RDC);
    for words in ["caller.o callee.o", "k.hip -shared -fPIC"] {
        project.bare_hipdrv(&format!("-fuse-ld=bfd -Wl,--fatal-warnings {words} runtime.o")).ok();
        let segments = project.llvm("llvm-readelf", "-l a.out").ok().stdout;
        assert_contains(segments.lines().find(|line| line.contains("GNU_STACK")).unwrap(), &[" RW  "]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_library_keeps_the_control_flow_marks_of_its_objects() {
    let project = project(&format!("{RDC} -fcf-protection"));
    project.bare_hipdrv("-shared -nostdlib -no-hip-rt caller.o callee.o").ok();
    assert_contains(&project.llvm("llvm-readelf", "-n a.out").ok().stdout, &["IBT, SHSTK"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_partial_links_kernels_are_registered_once_beside_those_of_a_later_link() {
    let project = project(RDC);
    project.bare_hipdrv("-r caller.o callee.o -o part.o").ok();
    project.write(
        "runtime.cpp",
        PRINTING_RUNTIME.replace(
            "void __hipRegisterFunction() {}",
            r#"void __hipRegisterFunction() { write(2, "x", 1); }"#,
        ),
    );
    // Before clang 18, a program can have only one fat binary of -fgpu-rdc code.
    let rdc = if clang_major() >= 18 { RDC } else { "" };
    project.bare_hipdrv(&format!("{rdc} k.hip part.o runtime.cpp")).ok();
    assert_eq!(project.command(project.path("a.out"), "").ok().stderr, "xx");
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn objects_say_which_offload_driver_links_them() {
    let mut drivers = vec!["--no-offload-new-driver"; usize::from(clang_major() < 24)];
    drivers.extend((clang_major() >= 22).then_some("--offload-new-driver"));
    let projects: Vec<Project> = drivers.iter().map(|driver| project(&format!("{RDC} {driver}"))).collect();
    projects.iter().for_each(|project| assert_links(project, "caller.o lib/libcallee.a"));
    if let [old, new] = &projects[..] {
        let error = old.write("new.o", new.read("callee.o")).bare_hipdrv("caller.o new.o").fails().stderr;
        assert_contains(&error, &["new.o", "caller.o", "offload-new-driver"]);
    }
}
