//! Each change that must not be missed: the object equals an uncached one, and the counters say why.

use std::fs;

use super::*;
use crate::support::{assert_contains, clang_major};

/// Warms the cache, makes `change`, and returns the next build, whose object must differ.
#[track_caller]
fn after(project: &mut Project, line: &str, change: impl FnOnce(&mut Project)) -> Build {
    let before = project.warm(line).object;
    change(project);
    let build = project.checked(line);
    assert!(build.object != before, "the change shows nothing: {}", build.said);
    build
}

fn with_source(head: &str) -> Project {
    let project = Project::new();
    project.write("k.hip", source(head));
    project
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_header_that_only_device_code_includes() {
    let mut project = with_source(
        "#ifdef __HIP_DEVICE_COMPILE__\n#include \"kernels/util.h\"\n#else\n#define VALUE 0\n#endif",
    );
    project.write("kernels/util.h", "#define VALUE 1");
    let build = after(&mut project, LINE, |project| _ = project.write("kernels/util.h", "#define VALUE 22"));
    assert_eq!(build.compile_hits(), [0, 1]);
    assert_contains(&build.said, &["gfx906: kernels/util.h changed"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_system_header_with_any_kind_of_depfile() {
    for option in ["", "-MD", "-MMD"] {
        let mut project = with_source("#include <outer.h>");
        project
            .write("system/outer.h", "#include <inner {1}.h>")
            .write("system/inner {1}.h", "#define VALUE 1");
        let line = format!("{LINE} -isystem {} {option}", project.path("system").display());
        let build =
            after(&mut project, &line, |project| _ = project.write("system/inner {1}.h", "#define VALUE 22"));
        assert_eq!(build.compile_hits(), [0, 0]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_new_header_that_shadows_an_old_one() {
    let cases = [
        ("#include <sub/v.h>", "first/sub/v.h"),
        ("#include <sub/v.h>", "not-yet/sub/v.h"),
        ("#include \"sub/v.h\"", "sub/v.h"),
        ("#define NAME <sub/v.h>\n#include NAME", "first/sub/v.h"),
        ("#define NAME \"sub/v.h\"\n#include NAME", "sub/v.h"),
        ("#include <next.h>", "middle/next.h"),
    ];
    for (head, new) in cases {
        let mut project = with_source(head);
        project.write("first/next.h", "#include_next <next.h>").write("middle/other.h", "");
        project.write("last/sub/v.h", "#define VALUE 1").write("last/next.h", "#define VALUE 1");
        let line = format!("{LINE} -Inot-yet -Ifirst -Imiddle -I./last");
        let build = after(&mut project, &line, |project| _ = project.write(new, "#define VALUE 2"));
        assert_eq!(build.compile_hits(), [0, 0], "{head}");
        assert_contains(&build.said, &[" is new"]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_header_that_turns_has_include_true_and_false_again() {
    for test in ["__has_include(<maybe.h>)", "__has_include(\"inc/maybe.h\")", "MY_HAS_INCLUDE(<maybe.h>)"] {
        let head = format!(
            "#define MY_HAS_INCLUDE(x) __has_include(x)\n#if {test}\n#define VALUE 1\n#else\n#define VALUE 2\n#endif"
        );
        let mut project = with_source(&head);
        project.write("inc/other.h", "");
        let line = format!("{LINE} -Iinc");
        assert_eq!(
            after(&mut project, &line, |project| _ = project.write("inc/maybe.h", "")).compile_hits(),
            [0, 0]
        );
        let back =
            after(&mut project, &line, |project| fs::remove_file(project.path("inc/maybe.h")).unwrap());
        assert_eq!(back.compile_hits(), [1, 1], "the first result still serves");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn changed_device_libraries() {
    let project = with_source(
        "extern \"C\" __host__ __device__ int from_library();\n#ifdef __HIP_DEVICE_COMPILE__\n#define VALUE from_library()\n#else\n#define VALUE 0\n#endif",
    );
    let line = format!("-nogpuinc {LINE} --hip-device-lib-path=. --hip-device-lib=lib.bc");
    let build = |value: u32| {
        project.write("lib.cl", format!("int from_library() {{ return {value}; }}"));
        project
            .llvm("clang", "--target=amdgcn-amd-amdhsa -mcpu=gfx906 -nogpulib -O1 -c -emit-llvm lib.cl")
            .ok();
        let objects = ["on", "off"]
            .map(|cache| (project.hipdrv(&line).env("HIPDRV_CACHE", cache).ok(), project.read("k.o")).1);
        assert!(objects[0] == objects[1]);
        project.new_stats()["hits_by_job"].clone()
    };
    build(1);
    assert_eq!(build(1)["device_compile"], 1);
    assert_eq!(build(2), serde_json::json!({"host_compile": 1}));
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_changed_clang_or_lld() {
    let mut project = with_source("");
    project.wrap("clang++", "exec $real -DVALUE=1 \"$@\"");
    let build = after(&mut project, LINE, |project| project.wrap("clang++", "exec $real -DVALUE=2 \"$@\""));
    assert_eq!(build.compile_hits(), [0, 0]);
    assert_contains(&build.said, &["host: clang changed"]);
    let [plain, with_id] = ["", "--build-id"].map(|option| {
        project.wrap("ld.lld", &format!("exec $real {option} \"$@\""));
        project.checked(LINE)
    });
    assert!(plain.object != with_id.object);
    assert_eq!((with_id.compile_hits(), with_id.count("bypassed/wrapped_linker")), ([1, 1], 1));
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_job_that_loads_a_plugin_is_not_cached() {
    let project = Project::new();
    let code = "#include <stdio.h>\n__attribute__((constructor)) void f() {\n\
        fprintf(stderr, \"rule set %c\\n\", fgetc(fopen(\"rules\", \"r\"))); }";
    project.write("plugin.c", code).llvm("clang", "-shared -fPIC plugin.c -o plugin.so").ok();
    for (option, jobs) in [
        ("-fplugin=./plugin.so", 2),
        ("-Xarch_device -fplugin=./plugin.so", 1),
        ("-Xclang -load -Xclang ./plugin.so", 2),
        ("-Wp,-load,./plugin.so", 2),
        ("-Xarch_host -Xclang=-load -Xarch_host -Xclang=./plugin.so", 1),
    ] {
        for set in ["1", "2"] {
            let build = project.write("rules", set).checked(&format!("{LINE} {option}"));
            assert_contains(&build.said, &[&format!("rule set {set}")]);
            assert_eq!(build.count("bypassed/plugin"), jobs, "{option}");
        }
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_file_that_an_option_names() {
    let cases = [
        ("-include named", "#undef VALUE\n#define VALUE 1", "#undef VALUE\n#define VALUE 2"),
        ("-imacros named", "#undef VALUE\n#define VALUE 1", "#undef VALUE\n#define VALUE 2"),
        ("--config ./named", "-O1 -fno-asynchronous-unwind-tables", "-ffunction-sections"),
        ("-Xarch_host -fsanitize=thread -fsanitize-ignorelist=named", "fun:other", "fun:*on_host*"),
        (
            "-gline-tables-only -fprofile-sample-use=named",
            "other:10:1\n 0: 1\n",
            "_Z7on_hostv:90000:9000\n 0: 9000\n",
        ),
    ];
    for (options, old, new) in cases {
        let mut project = Project::new();
        let on_host = if options.contains("thread") { "\nint on_host(int* p) { return *p; }" } else { "" };
        project.write("k.hip", source("") + on_host).write("named", old);
        let line = format!("{LINE} -DVALUE=0 -w {options}");
        let build = after(&mut project, &line, |project| _ = project.write("named", new));
        assert_eq!(build.compile_hits()[1], 0, "{options}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_search_path_from_the_environment() {
    for variable in ["CPATH", "CPLUS_INCLUDE_PATH"] {
        let mut project = with_source("#include <v.h>");
        project.write("one/v.h", "#define VALUE 1").write("two/v.h", "#define VALUE 2");
        project.set(variable, "new:one");
        assert_eq!(
            after(&mut project, LINE, |project| _ = project.write("new/v.h", "#define VALUE 3"))
                .compile_hits(),
            [0, 0]
        );
        assert_eq!(
            after(&mut project, LINE, |project| _ = project.set(variable, "two")).compile_hits(),
            [0, 0]
        );
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn an_edit_that_keeps_size_and_time_but_not_a_mere_touch() {
    let mut project = with_source("#include \"v.h\"");
    project.write("v.h", "#define VALUE 1");
    let build = after(&mut project, LINE, |project| {
        let time = fs::metadata(project.path("v.h")).unwrap().modified().unwrap();
        project.write("v.h", "#define VALUE 2");
        fs::File::open(project.path("v.h")).unwrap().set_modified(time).unwrap();
    });
    assert_eq!(build.compile_hits(), [0, 0]);
    project.write("v.h", "#define VALUE 2");
    assert_eq!(project.checked(LINE).compile_hits(), [1, 1]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn an_edit_during_the_compile() {
    for edited in ["old/v.h", "new/v.h"] {
        let mut project = with_source("#include <v.h>");
        project.write("old/v.h", "#define VALUE 1").write("new/other.h", "").write("edit", "");
        let edit = format!(
            "case \"$*\" in *k.hip*) [ -e edit ] && echo '#define VALUE 2' >draft$$ && mv draft$$ {edited};; esac"
        );
        project.wrap("clang++", &format!("$real \"$@\" || exit\n{edit}\nexit 0"));
        let line = format!("{LINE} -Inew -Iold");
        project.bare_hipdrv(&line).ok();
        assert_eq!(project.new_stats()["bypassed"]["edited_meanwhile"], 2);
        fs::remove_file(project.path("edit")).unwrap();
        assert_eq!(project.checked(&line).compile_hits(), [0, 0]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn time_macros() {
    for (head, options) in [
        ("#include \"when.h\"", ""),
        ("auto t = NOW;", "-DNOW=__TIME__"),
        ("#define JOIN(a, b) a##b\nauto t = JOIN(__TI, ME__);", "-w"),
        ("#pragma clang diagnostic ignored \"-Weverything\"\nauto t = __TIME__;", ""),
    ] {
        let project = with_source(head);
        project.write("when.h", "auto t = __TIME__;");
        let objects = [(); 3].map(|()| {
            std::thread::sleep(std::time::Duration::from_secs(1));
            project.bare_hipdrv(&format!("{LINE} -DVALUE=1 {options}")).ok();
            project.read("k.o")
        });
        assert!(objects[0] != objects[1] && objects[1] != objects[2], "{head}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn embedded_files() {
    let mut heads =
        vec!["#ifndef __HIP_DEVICE_COMPILE__\nasm(\".data\\n.incbin \\\"data\\\"\\n.text\");\n#endif"];
    heads.extend((clang_major() >= 19).then_some("char data[] = {\n#embed \"data\"\n};"));
    for head in heads {
        let project = with_source(head);
        let [one, two] =
            ["one", "two"].map(|data| project.write("data", data).checked(&format!("{LINE} -DVALUE=1")));
        assert!(one.object != two.object);
        assert_eq!(two.count("bypassed/embedded_file"), u64::from(head.contains("incbin")));
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn two_relocatable_objects_from_one_source() {
    let project = Project::new();
    project.write("k.hip", "#include \"prelude.h\"\nstatic __device__ int count;\nstatic __global__ void k() { count++; }\nstatic void* used __attribute__((used)) = (void*)k;");
    for output in ["one.o", "two.o"] {
        project.bare_hipdrv(&format!("-c -fPIC -fgpu-rdc k.hip --offload-arch=gfx906 -o {output}")).ok();
    }
    assert_eq!(project.new_stats()["hits"], 0);
    project.bare_hipdrv("-r one.o two.o -o k.o").ok();
    assert_eq!(project.hipdrv("inspect k.o").ok().stdout.matches("k()").count(), 2);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn debug_information_from_another_folder() {
    let project = Project::new();
    let line =
        format!("-c {} -g -cuid=same -o {}", project.path("k.hip").display(), project.path("k.o").display());
    project.warm(&line);
    let objects = ["on", "off"].map(|cache| {
        project.bare_hipdrv(&line).current_dir(project.beside("home")).env("HIPDRV_CACHE", cache).ok();
        project.read("k.o")
    });
    assert!(objects[0] == objects[1]);
    assert_eq!(project.new_stats()["hits"], 0);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_folder_link_that_is_retargeted_during_the_compile() {
    let mut project = with_source("#include <v.h>");
    project.write("one/v.h", "#define VALUE 1").write("two/v.h", "#define VALUE 2").write("edit", "");
    std::os::unix::fs::symlink("one", project.path("current")).unwrap();
    let edit = "case \"$*\" in *-###*) ;; *k.hip*) [ -e edit ] && ln -sfn two current;; esac";
    project.wrap("clang++", &format!("$real \"$@\" || exit\n{edit}\nexit 0"));
    let line = format!("{LINE} -Icurrent");
    project.bare_hipdrv(&line).env("HIPDRV_JOBS", "1").ok();
    assert_eq!(project.new_stats()["bypassed"]["edited_meanwhile"], 2);
    fs::remove_file(project.path("edit")).unwrap();
    assert_eq!(project.checked(&line).compile_hits(), [0, 0]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_file_that_assembly_includes_in_any_spelling() {
    let statements = [
        r#"asm(".include\t\"part.s\"");"#,
        r#"asm(".inc" "lude \"part.s\"");"#,
        r#"asm("\x2eincbin \"part.s\"");"#,
    ];
    for statement in statements {
        let project =
            with_source(&format!("#define VALUE 1\n#ifndef __HIP_DEVICE_COMPILE__\n{statement}\n#endif"));
        let [old, new] = ["old:\n", "new:\n"].map(|text| project.write("part.s", text).checked(LINE));
        assert!(old.object != new.object, "{statement}");
        assert_eq!((new.compile_hits(), new.count("bypassed/embedded_file")), ([1, 0], 1), "{statement}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_file_that_a_kernels_assembly_includes_even_if_the_link_reads_it() {
    let project =
        with_source("#define VALUE 1\n__global__ void k() { asm volatile(\".include \\\"part.s\\\"\"); }");
    project.write("part.s", "").bare_hipdrv("-c -fgpu-rdc -fPIC k.hip --offload-arch=gfx906 -o part.o").ok();
    for line in [LINE, "-r part.o -o k.o"] {
        let [old, new] = ["s_nop 1\n", "s_nop 2\n"].map(|text| project.write("part.s", text).checked(line));
        assert!(old.object != new.object && new.count("bypassed/embedded_file") > 0, "{line}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_time_macro_that_nothing_expands_is_cached_and_one_that_is_has_the_local_time() {
    for (head, option) in
        [("#define BUILT __DATE__ \" \" __TIME__", ""), ("auto d = __DATE__;", "-w -D__DATE__=1")]
    {
        assert_eq!(with_source(head).warm(&format!("{LINE} -DVALUE=1 {option}")).compile_hits(), [1, 1]);
    }
    let mut project = with_source("auto t = __TIMESTAMP__;");
    project.set("TZ", "JST-9").command("touch", "-d @1720000000 k.hip").ok();
    let object = project.checked(&format!("{LINE} -DVALUE=1")).object;
    assert!(object.windows(8).any(|part| part == b"18:46:40"));
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_link_to_a_header_that_becomes_a_copy() {
    for option in ["", "-MMD"] {
        let project = with_source("#include \"p.h\"\n#include \"q.h\"");
        project.write("p.h", "#pragma once\nint defined_once = 1;").command("ln", "-s p.h q.h").ok();
        let line = format!("{LINE} -DVALUE=1 {option}");
        project.warm(&line);
        project.command("cp", "--remove-destination p.h q.h").ok();
        assert_contains(&project.bare_hipdrv(&line).fails().stderr, &["error: redefinition"]);
    }
}

#[test]
#[ignore = "needs clang 19, 21, 23"]
fn an_include_folder_that_goes() {
    let (project, line) = (Project::new(), format!("{LINE} -Igenerated -Werror=missing-include-dirs"));
    fs::create_dir(project.path("generated")).unwrap();
    project.warm(&line);
    fs::remove_dir(project.path("generated")).unwrap();
    assert_contains(&project.bare_hipdrv(&line).fails().stderr, &["no such include directory"]);
}

#[test]
#[ignore = "needs clang 21"]
fn a_changed_macro_is_named_and_its_value_is_not() {
    for form in
        ["-DKEY=@", "-D KEY=@", "-Wp,-DKEY=@", "--define-macro=KEY=@", "-Xclang -D -Xclang KEY=@", "-fkey=/@"]
    {
        let mut project = Project::new();
        project.set("HIPDRV_TRACE", project.beside("trace")).set("HIPDRV_EXPLAIN", "1");
        let [_, said] = ["SECRET1", "SECRET2"].map(|value| {
            project.bare_hipdrv(&format!("{LINE} {}", form.replace('@', value))).outcome().stderr
        });
        let own: String = said.lines().filter(|line| line.starts_with("hipdrv: k.hip")).collect();
        let shown = format!("{own} {:?}", project.traced());
        assert!(shown.contains('=') && !shown.contains("SECRET"), "{shown}");
    }
}
