//! Results serve another output, build folder, checkout and machine, wherever they cannot depend on those.

use std::fs;

use super::*;
use crate::support::{PRELUDE, assert_contains, clang_major};

/// One build of a checkout's `src/k.hip`, from its folder `build`. `@` stands for the checkout.
struct InCheckout {
    compile_hits: u64,
    explained: String,
}

impl Project {
    fn write_checkout(&self, name: &str, head: &str) {
        self.write(format!("{name}/src/k.hip"), source(&format!("#include <v.h>\n{head}")));
        self.write(format!("{name}/inc/v.h"), "#warning mind this\n#define VALUE 1");
        self.write(format!("{name}/inc/prelude.h"), PRELUDE);
        self.write(format!("{name}/early/.keep"), "").write(format!("{name}/build/.keep"), "");
    }

    /// Checks the object, the depfile and the messages against a build with no cache.
    #[track_caller]
    fn build_checkout(&self, name: &str, options: &str) -> InCheckout {
        let (checkout, build) = (self.path(name), self.path(name).join("build"));
        let line = format!("-c @/src/k.hip --offload-arch=gfx906 -I@/early -I@/inc -MD -o k.o {options}");
        let line = line.replace('@', checkout.to_str().unwrap());
        let run = |variable: &str, value: &str| {
            let said = self.bare_hipdrv(&line).current_dir(&build).env(variable, value).ok().stderr;
            (said, ["k.o", "k.d"].map(|name| self.read(build.join(name))))
        };
        let ((explained, files), (said, wanted)) = (run("HIPDRV_EXPLAIN", "1"), run("HIPDRV_CACHE", "off"));
        assert!(files == wanted, "{line}\n{explained}");
        assert_eq!(of_jobs(&explained), of_jobs(&said));
        let hits = &self.new_stats()["hits_by_job"];
        let compile_hits = ["host_compile", "device_compile"].map(|kind| hits[kind].as_u64().unwrap_or(0));
        InCheckout { compile_hits: compile_hits.iter().sum(), explained }
    }
}

/// The new offload driver's GPU compiles give bitcode, which names its source.
fn movable_compiles() -> u64 {
    if clang_major() >= 23 { 1 } else { 2 }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn another_output_or_folder_hits_and_the_objects_link_together() {
    let project = Project::new();
    let only_static = "#include \"prelude.h\"\nstatic __global__ void k() {}\n\
        __attribute__((used)) static void* used = (void*)k;";
    for (folder, output, hits) in [("x", "k.o", 0), ("x", "other.o", 3), ("y", "k.o", 3)] {
        project.write(format!("{folder}/k.hip"), only_static).write(format!("{folder}/prelude.h"), PRELUDE);
        let objects = ["on", "off"].map(|cache| {
            let mut command = project.bare_hipdrv(&format!("-c -O1 k.hip --offload-arch=gfx906 -o {output}"));
            command.current_dir(project.path(folder)).env("HIPDRV_CACHE", cache).ok();
            project.read(format!("{folder}/{output}"))
        });
        assert!(objects[0] == objects[1]);
        assert_eq!(project.new_stats()["hits"], hits);
    }
    project.llvm("ld.lld", "-r x/k.o x/other.o y/k.o -o all.o").ok();
}

#[test]
#[ignore = "needs clang 21, 23"]
fn objects_whose_host_compile_needs_the_real_id_link_together_too() {
    let project = Project::new();
    project.write(
        "k.hip",
        "#include \"prelude.h\"\nstatic __global__ void k() {}\nstatic void* volatile p = (void*)k;",
    );
    for option in ["-Xarch_host -fsanitize=address", "-flto", "-Xarch_host -fprofile-instr-generate"] {
        for output in ["a.o", "b.o"] {
            project.bare_hipdrv(&format!("-c k.hip --offload-arch=gfx906 -o {output} {option}")).ok();
        }
        project.llvm("ld.lld", "-r a.o b.o -o all.o").ok();
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_mapped_checkout_hits_with_no_job_and_its_own_paths() {
    let project = Project::new();
    for options in ["-ffile-prefix-map=@=.", "-g -ffile-prefix-map=@=."] {
        let [_, second] = ["one", "deeper/second"].map(|name| {
            project.write_checkout(name, "const char* file = __FILE__;");
            project.build_checkout(name, options)
        });
        assert_eq!(second.compile_hits, movable_compiles(), "{}", second.explained);
        assert!(!second.explained.contains("added jobs"), "{}", second.explained);
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_checkout_with_other_headers_misses() {
    let project = Project::new();
    for (index, options) in ["", "-ffile-prefix-map=@=."].into_iter().enumerate() {
        project.write_checkout("one", "");
        project.build_checkout("one", options);
        for header in ["inc/v.h", "early/v.h"] {
            let name = format!("{index}-{}", &header[..3]);
            project.write_checkout(&name, "");
            project.write(format!("{name}/{header}"), format!("#define VALUE {}", header.len()));
            assert_eq!(project.build_checkout(&name, options).compile_hits, 0, "{header} {options}");
        }
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_header_that_is_named_in_the_old_checkout_is_checked_there() {
    let mut project = Project::new();
    let by_name = format!("#include \"{}\"", project.path("one/far/w.h").display());
    for (head, variable) in [(&*by_name, "UNUSED"), ("#include <w.h>", "CPATH")] {
        project.set(variable, project.path("one/far"));
        for name in ["one", "two"] {
            project.write_checkout(name, head);
            project.write(format!("{name}/far/w.h"), "int w = 1;");
        }
        project.build_checkout("one", "-ffile-prefix-map=@=.");
        project.write("one/far/w.h", "int w = 2;");
        assert_eq!(project.build_checkout("two", "-ffile-prefix-map=@=.").compile_hits, 0);
    }
}

#[test]
#[ignore = "needs clang 21"]
fn where_a_path_may_have_reached_the_code_it_misses_and_says_what_to_do() {
    let hashed = "constexpr int hash(const char* s) { return *s ? *s + hash(s + 1) : 0; }\nint id = hash(__builtin_FILE());";
    let (map, base) = ("-ffile-prefix-map=@=. would", "BASE_DIR=@ would");
    let cases = [
        (hashed, "", 0, map),
        (hashed, "-ffile-prefix-map=@=.", 2, ""),
        (hashed, "-fdebug-prefix-map=@=.", 0, map),
        (hashed, "-ffile-prefix-map=@/inc=.", 0, map),
        (hashed, "-ffile-prefix-map=@=. -ffile-prefix-map=/tmp=/t", 0, ""),
        ("", "-g -fmacro-prefix-map=@=.", 0, "-ffile-prefix-map=@=."),
        ("int global;", "-ffile-prefix-map=@=. -Xarch_host -fsanitize=address", 1, base),
        (
            "static int f() { return 1; } auto p = f;",
            "-ffile-prefix-map=@=. -Xarch_host -funique-internal-linkage-names",
            1,
            base,
        ),
    ];
    for (head, options, hits, advice) in cases {
        let mut project = Project::new();
        project.set("HIPDRV_BACK_END_MS", "0");
        let [_, second] = ["one", "second"].map(|name| {
            project.write_checkout(name, head);
            project.build_checkout(name, options)
        });
        assert_eq!(second.compile_hits, hits, "{head} {options}\n{}", second.explained);
        assert_contains(&second.explained, &[&advice.replace('@', project.path("second").to_str().unwrap())]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn every_spelling_of_debug_information_keeps_a_result_in_its_folder() {
    let spellings = [
        "-g3",
        "-ggdb3",
        "-ggdb1",
        "-gmlt",
        "-gdwarf-4",
        "-Xclang -debug-info-kind=limited -Xclang -dwarf-version=5",
        "-g3 -gz",
    ];
    for (option, hits) in spellings.map(|option| (option, 0)).into_iter().chain([("-g -g0", 1)]) {
        let mut project = Project::new();
        project.set("HIPDRV_BACK_END_MS", "0");
        for name in ["one", "two"] {
            project.write(format!("{name}/k.hip"), "int on_host() { return 1; }").new_stats();
            let objects = ["on", "off"].map(|cache| {
                let mut command = project.bare_hipdrv(&format!("{LINE} --cuda-host-only -cuid=u {option}"));
                command.current_dir(project.path(name)).env("HIPDRV_CACHE", cache).ok();
                project.read(format!("{name}/k.o"))
            });
            assert!(objects[0] == objects[1], "{option}");
        }
        assert_eq!(project.new_stats()["hits"], hits, "{option}");
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn relocatable_code_hits_in_a_mapped_checkout_and_else_says_why_not() {
    let mut project = Project::new();
    project.set("HIPDRV_CACHE_URL", format!("file:{}", project.beside("store").display()));
    for (option, hits) in [("", 0), ("-ffile-prefix-map=@=.", 2)] {
        let [_, said] = ["one", "two"].map(|name| {
            project
                .write(format!("{name}/k.hip"), project.read("k.hip"))
                .write(format!("{name}/prelude.h"), PRELUDE);
            project.new_stats();
            let line =
                format!("{LINE} -fgpu-rdc {}", option.replace('@', project.path(name).to_str().unwrap()));
            project.bare_hipdrv(&line).current_dir(project.path(name)).env("HIPDRV_EXPLAIN", "1").ok().stderr
        });
        assert_eq!(project.new_stats()["hits"], hits, "{said}");
        assert_eq!(said.contains("its unit id holds this checkout's path"), hits == 0, "{said}");
    }
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_reinstalled_toolchain_and_a_copied_cache_hit_and_another_toolchain_does_not() {
    let mut project = Project::new();
    // The loader finds this copy of a library that clang and lld both use.
    let listed = project.command("ldd", "").arg(llvm_tool("clang++")).ok().stdout;
    let library = listed.split_whitespace().find(|word| word.contains("/libz.so")).unwrap().to_owned();
    let copy = format!("lib/{}", library.rsplit('/').next().unwrap());
    project.set("LD_LIBRARY_PATH", project.path("lib"));
    let (content, script) = (fs::read(library).unwrap(), "exec $real \"$@\"");
    let mut install = |library: &[u8], script: &str| {
        let _ = fs::remove_dir_all(project.path("lib"));
        project.write(&copy, library);
        project.wrap("clang++", script);
        project.checked(LINE).count("hits")
    };
    assert_eq!([install(&content, script), install(&content, script)], [0, 3]);
    assert_eq!(install(&[&content[..], b"x"].concat(), script), 0);
    assert_eq!(install(&content, "exec  $real \"$@\""), 1);
    project.command("cp", "-r ../cache ../restored").ok();
    project.write("k.hip", project.read("k.hip")).write("prelude.h", PRELUDE);
    assert_eq!(project.set("HIPDRV_CACHE_DIR", project.beside("restored")).checked(LINE).count("hits"), 3);
}

#[test]
#[ignore = "needs clang 21, 23"]
fn a_reproducible_build_hits_at_any_epoch_and_has_one_set_of_bytes() {
    let mut project = Project::new();
    let builds = [("one", "1700000000", "1"), ("two", "1800000000", "4")].map(|(name, epoch, jobs)| {
        project.set("SOURCE_DATE_EPOCH", epoch).set("HIPDRV_JOBS", jobs);
        project
            .write(format!("{name}/k.hip"), project.read("k.hip"))
            .write(format!("{name}/prelude.h"), PRELUDE);
        project.bare_hipdrv(LINE).current_dir(project.path(name)).ok();
        (project.new_stats()["hits"].clone(), project.read(format!("{name}/k.o")))
    });
    assert_eq!([&builds[0].0, &builds[1].0], [0, 3]);
    assert!(builds[0].1 == builds[1].1 && builds[1].1 == project.uncached(LINE).1);
    project.set("SOURCE_DATE_EPOCH", "soon");
    assert_eq!(project.bare_hipdrv(LINE).outcome().code, project.bare_clang(LINE).outcome().code);
}
