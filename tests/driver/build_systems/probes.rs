//! What build systems ask a compiler before they use it.

use std::fs::File;

use crate::support::{Outcome, Project, Run, assert_contains, rocm_flags};

fn project() -> Project {
    let project = Project::new();
    project.write("plain.cpp", "int main() {}\n").write("plain.c", "int main(void) { return 0; }\n");
    project
}

#[test]
#[ignore = "needs clang 15, 21"]
fn probes_and_plain_lines_answer_as_clang_does() {
    let project = project();
    let lines = [
        "--version",
        "-dumpmachine",
        "-dumpversion",
        "-qversion",
        "-vV",
        "-print-resource-dir",
        "-print-prog-name=ld",
        "-print-libgcc-file-name --rtlib=compiler-rt -unwindlib=libgcc",
        "plain.cpp -o plain.o -c --print-search-dirs",
        "-Wl,--version",
        "-x c++ -E -dM -",
        "-x c++-header -E prelude.h -o -",
        "plain.cpp -E -P",
        "-Werror -c plain.cpp -o -",
        "-Werror -x c -S plain.c -o -",
        "-c plain.c -o plain.o",
        "-Werror plain.cpp -o plain",
        "-Werror=unused-command-line-argument -c plain.cpp -lm",
        "-Werror=unused-command-line-argument -c plain.cpp --offload-arch=gfx90a",
        "-c plain.cpp -fno-such-option",
        "-c missing.cpp",
        "",
    ];
    for line in lines {
        let input = || File::open(project.path("plain.cpp")).unwrap();
        let [ours, clangs] = [project.hipdrv(line), project.clang(line)].map(|mut command| {
            let Outcome { code, stdout_bytes, stderr, .. } = command.stdin(input()).outcome();
            (code, stdout_bytes, stderr)
        });
        assert_eq!(ours, clangs, "{line}");
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn verbose_probes_name_the_rocm_in_use() {
    let project = project();
    for line in ["-v", "-v -print-targets"] {
        let (ours, clangs) =
            (project.hipdrv(line).ok(), project.clang(&format!("{} {line}", rocm_flags())).ok());
        assert_contains(&ours.stderr, &["Found HIP installation: /usr,"]);
        let clangs_lines = clangs.stderr.lines().filter(|line| !line.contains("warning:"));
        assert_eq!(ours.stderr.lines().collect::<Vec<_>>(), clangs_lines.collect::<Vec<_>>(), "{line}");
        assert_eq!(ours.stdout, clangs.stdout, "{line}");
    }
}

#[test]
fn a_probe_runs_clang_once_and_nothing_else() {
    let (project, rocm) = Project::with_fake_rocm(21);
    crate::support::write_script(&rocm.bin("clang"), r#"echo "$PPID $*" >>calls"#);
    let tried =
        ["conftest.c", "CMakeFiles/CMakeScratch/TryCompile-1/src.cxx", "meson-private/tmp1/testfile.cpp"];
    tried.iter().for_each(|source| _ = project.write(source, ""));
    let compiles = tried.map(|source| format!("-c {source}"));
    let questions = ["--version", "-dumpmachine", "-print-search-dirs", "-x c++ -E -dM -"];
    for line in questions.into_iter().chain(compiles.iter().map(String::as_str)) {
        project.write("calls", "").hipdrv(line).ok();
        let calls = project.text("calls");
        assert_eq!(calls.lines().count(), 1, "{line}: {calls}");
        // Clang has taken hipdrv's place, so its parent is this test.
        assert!(calls.starts_with(&format!("{} ", std::process::id())), "{line}: {calls}");
        assert!(calls.trim_end().ends_with(line), "{line}: {calls}");
    }
}
