//! Depfiles and the other files that a compile writes beside its output.

use serde_json::Value;

use crate::support::{KERNEL, Project, Run, assert_contains, clang_major};

const COMPILE: &str = "--offload-arch=gfx900 --offload-arch=gfx906 k.hip";

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn a_depfile_lists_the_headers_of_every_side_once() {
    let project = Project::new();
    let sides = "#if defined(__gfx900__)\n#include \"for 900.h\"\n#elif defined(__gfx906__)\n#include <system.h>\n\
                 #else\n#include \"host.h\"\n#endif\n";
    project
        .write("k.hip", [sides, KERNEL].concat())
        .write("for 900.h", "")
        .write("sys/system.h", "")
        .write("host.h", "");
    let kinds = [
        ("-c -MD", true),
        ("-c -MMD", false),
        ("-c -MD -save-temps", true),
        ("-c -fgpu-rdc -Wp,-MD,k.d", true),
        ("-M -MF k.d", true),
        ("-MM -MF k.d", false),
    ];
    for (kind, has_system) in kinds {
        project.bare_hipdrv(&format!("{COMPILE} -isystem sys {kind}")).ok();
        let text = project.text("k.d").replace("\\\n", " ");
        std::fs::remove_file(project.path("k.d")).unwrap();
        let mut listed = shlex::split(&text.replace("./", "")).unwrap();
        listed[2..].sort();
        let expected = ["k.o:", "k.hip", "for 900.h", "host.h", "prelude.h", "sys/system.h"];
        assert_eq!(listed, expected[..5 + usize::from(has_system)], "{kind}");
    }
    project.bare_hipdrv(&format!("{COMPILE} -isystem sys -c -MD -MP -MQ 'a$b.o' -MF other.d")).ok();
    let one_side = project.bare_hipdrv("k.hip --offload-arch=gfx900 --cuda-device-only -M").ok();
    assert!(one_side.stdout.contains("900.h") && one_side.stderr.is_empty(), "{one_side:?}");
    assert_contains(&project.text("other.d"), &["a$$b.o: k.hip", "for\\ 900.h:\n"]);
    assert_contains(
        &project.bare_hipdrv(&format!("{COMPILE} -isystem sys -M")).ok().stdout,
        &["host.h", "900.h", "system.h"],
    );
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn each_side_writes_its_own_report_beside_the_output() {
    let reports = [
        ("-ftime-trace", "json"),
        ("-O2 -fsave-optimization-record", "opt.yaml"),
        ("-fstack-usage", "su"),
        ("--serialize-diagnostics out/named.dia", "dia"),
    ];
    for (option, extension) in reports {
        let project = Project::new();
        project.write("out/named.o", "").bare_hipdrv(&format!("{COMPILE} -c -o out/named.o {option}")).ok();
        let sides = match clang_major() {
            ..24 => ["-hip-amdgcn-amd-amdhsa-gfx900", "-hip-amdgcn-amd-amdhsa-gfx906", ""],
            _ => ["-hip-amdgpu9.00-amd-amdhsa-gfx900", "-hip-amdgpu9.06-amd-amdhsa-gfx906", ""],
        };
        let mut expected = sides.map(|side| format!("out/named{side}.{extension}")).to_vec();
        // Under the new driver the links run the back end, and lld reports no stack usage.
        expected.drain(..if clang_major() >= 23 && extension == "su" { 2 } else { 0 });
        assert!(expected.iter().all(|name| !project.read(name).is_empty()), "{option}");
        let of_links = sides[..2].iter().map(|side| format!("out/named{side}.opt.ld.yaml"));
        expected.extend(of_links.filter(|_| clang_major() >= 23 && extension == "opt.yaml"));
        expected.extend(["k.hip", "prelude.h", "out/named.o"].map(str::to_owned));
        expected.sort();
        assert_eq!(project.files(), expected, "{option}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn no_temporary_name_gets_into_an_output() {
    let modes =
        ["-c -o out/k.o", "-c -fgpu-rdc", "-S", "-shared -fPIC -o out/libk.so", "-shared -fPIC -fgpu-rdc"];
    for mode in modes {
        let project = Project::new();
        let options = "-g -gsplit-dwarf -ftest-coverage -MD";
        // Clang 23 links gcov's runtime whatever it is told, and the tests do not install it.
        let counts = match mode.contains("-shared") {
            true if clang_major() >= 23 => "",
            true => "-fprofile-arcs -noprofilelib",
            false => "-fprofile-arcs",
        };
        project.write("out/.keep", "").bare_hipdrv(&format!("{COMPILE} {options} {mode} {counts}")).ok();
        for name in project.files() {
            let text = String::from_utf8_lossy(&project.read(&name)).into_owned();
            assert!(
                !text.contains("hipdrv-") && !text.contains(project.beside("tmp").to_str().unwrap()),
                "{mode}: {name}"
            );
        }
        assert!(project.files().iter().any(|name| name.ends_with("k.gcno")), "{mode}");
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_compilation_database_has_one_entry_with_the_users_line() {
    let project = Project::new();
    project.bare_hipdrv(&format!("{COMPILE} -c -DNAME=1 -MJ k.json -o named.o")).ok();
    let entry: Value =
        serde_json::from_str(project.text("k.json").trim_end().strip_suffix(',').unwrap()).unwrap();
    assert_eq!([&entry["file"], &entry["output"]], ["k.hip", "named.o"]);
    assert_eq!(entry["directory"], project.folder().to_str().unwrap());
    let words: Vec<&str> =
        entry["arguments"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect();
    assert!(words.contains(&"-DNAME=1") && !words.contains(&"-MJ"), "{words:?}");
    std::fs::remove_file(project.path("named.o")).unwrap();
    project.command(words[0], "").args(&words[1..]).ok();
    assert_eq!(project.code_objects("named.o").len(), 2);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn listing_dependencies_prints_one_rule_for_each_source() {
    let project = Project::new();
    project.write("k.hip", "#ifdef __gfx900__\n#include \"gpu.h\"\n#endif\n#include \"prelude.h\"");
    project.write("gpu.h", "").write("plain.cpp", "");
    for kind in ["-M", "-MM", "-MM --cuda-device-only", "-MM -fgpu-rdc"] {
        let printed = project.bare_hipdrv(&format!("{COMPILE} plain.cpp {kind}")).ok().stdout;
        let words = shlex::split(&printed.replace("\\\n", " ").replace("./", "")).unwrap();
        assert_eq!(words, ["k.o:", "k.hip", "prelude.h", "gpu.h", "plain.o:", "plain.cpp"], "{kind}");
    }
}
