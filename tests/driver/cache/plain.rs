//! C and C++ compiles go through the cache, and stay just what clang's are.

use std::fs;

use super::*;

type NamedFile = (String, Vec<u8>);

fn project() -> Project {
    let project = Project::new();
    let text = "#include <stddef.h>\n#include \"a header with a long name and blanks in it.h\"\n\
        int f(int x) { int unused; return x * VALUE; }\nconst char* file = __FILE__;\n";
    project.write("src/p.cpp", text).write("src/p.c", text).write("broken.cpp", "int f() { return g(); }");
    project
        .write("src/a header with a long name and blanks in it.h", "#define VALUE 3")
        .write("out/.keep", "");
    project
}

/// The status, the messages, and every file that the command leaves.
fn result_of(
    project: &Project,
    command: &mut std::process::Command,
) -> (Option<i32>, String, Vec<NamedFile>) {
    let before = project.files();
    let Outcome { code, stderr, stdout, .. } = command.outcome();
    let mut files = Vec::new();
    for name in project.files().into_iter().filter(|name| !before.contains(name)) {
        files.push((name.clone(), project.read(&name)));
        fs::remove_file(project.path(name)).unwrap();
    }
    (code, stdout + &stderr, files)
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_miss_and_a_hit_are_both_clangs_own() {
    let project = project();
    let cases = [
        ("-c src/p.cpp", 1),
        ("-c src/p.c -O2 -Wall -o out/p.o -MD", 1),
        ("-x c -c ./src/p.c -g -MMD -MP -MT a_target -MF out/deps -o out/p.o", 1),
        ("-c src/p.cpp -O1 -g -gsplit-dwarf -MD -MQ 'a $b' -o out/p.o", 1),
        ("-c src/p.cpp -flto=thin -fstack-protector-strong -Wall -fcolor-diagnostics", 1),
        ("-c src/p.cpp -Wall -lm -Wl,-z,now -mcumode", 0),
        ("-c src/p.cpp -Wall -lm -Wl,-z,now", 1),
        ("-c src/p.cpp -Werror -lm", 0),
        ("-c src/p.cpp -Wall -Werror", 0),
        ("-c broken.cpp -lm", 0),
        ("-c src/p.cpp --offload-arch=gfx906", 0),
        ("-c src/p.cpp -MF deps", 0),
        ("-c src/p.cpp -x c", 0),
        ("-c src/p.cpp -fstack-usage", 1),
        ("-c src/p.cpp -o /dev/null", 0),
    ];
    for (line, hits) in cases {
        let wanted = result_of(&project, &mut project.clang(line));
        for _ in 0..2 {
            let got = result_of(&project, &mut project.hipdrv(line));
            assert!(got == wanted, "{line}: {:?} {}, not {:?} {}", got.0, got.1, wanted.0, wanted.1);
        }
        assert_eq!(project.new_stats()["hits"], hits, "{line}");
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn an_edit_misses_and_another_output_hits() {
    let project = project();
    let hits = |output: &str| {
        let line = format!("-c src/p.cpp -MD -o {output}");
        assert!(
            result_of(&project, &mut project.hipdrv(&line)) == result_of(&project, &mut project.clang(&line))
        );
        project.new_stats()["hits"].clone()
    };
    assert_eq!([hits("a.o"), hits("out/b.o")], [0, 1]);
    project.write("src/a header with a long name and blanks in it.h", "#define VALUE 4");
    assert_eq!(hits("a.o"), 0);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn hipccs_c_sources_are_cached() {
    let project = project();
    let line = "hipcc -c src/p.c -MD -Wall";
    let wanted = result_of(&project, project.hipdrv(line).env("HIPDRV_CACHE", "off"));
    assert!((0..2).all(|_| result_of(&project, &mut project.hipdrv(line)) == wanted));
    assert_eq!((wanted.0, &project.new_stats()["hits"]), (Some(0), &1.into()));
}
