//! Changes that neither the line nor a depfile shows, and one project that is open to them all.

use std::fs;
use std::os::unix::fs::symlink;

use super::known_back_ends::FAILED_PASS;
use super::*;

const HEAD: &str = r#"#include "lib/tests.h"
#include <linked.h>
#include <first.h>
#include <alias.h>
#include <release>
#include "pragma.h"
#ifndef WRAPPED
#define WRAPPED 0
#endif
#if BY_OPTION
#define FOUND 1
#else
#define FOUND 0
#endif
#if BY_MACRO
#define FOUND_TOO 1
#else
#define FOUND_TOO 0
#endif
extern "C" __device__ int tuned();
__global__ void uses_library(int* p) { *p = tuned(); }
#if defined WITH_ASSEMBLY && !defined __HIP_DEVICE_COMPILE__
asm(".include\t\"part.s\"");
#endif
#define HIDDEN (WRAPPED + 2 * FOUND + 4 * FOUND_TOO + 8 * LINKED + 16 * ALIASED + 32 * RELEASE)
"#;
const OPTIONS: &str = "-nogpuinc '-DBY_OPTION=__has_include(\"option.h\")' -Icurrent -isystem aliases --gcc-toolchain=gcc \
                       --hip-device-lib-path=early --hip-device-lib-path=late --hip-device-lib=tuned.bc";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    WrapperFile,
    WrapperVariable,
    TestInOption,
    TestInMacro,
    FolderLink,
    HeaderLink,
    NewGcc,
    ShadowedLibrary,
    AssemblyFile,
    Pragma,
}

use Change::*;

pub const ALL: [Change; 10] = [
    WrapperFile,
    WrapperVariable,
    TestInOption,
    TestInMacro,
    FolderLink,
    HeaderLink,
    NewGcc,
    ShadowedLibrary,
    AssemblyFile,
    Pragma,
];

/// `definitions` define `VALUE`, by way of `HIDDEN`.
pub fn source_with(definitions: &str) -> String {
    source(&format!("{HEAD}{definitions}")) + FAILED_PASS
}

pub fn project() -> Project {
    let mut project = Project::new();
    project.write("k.hip", source_with("#define VALUE HIDDEN"));
    project.write("lib/tests.h", "#define BY_MACRO __has_include(\"macro.h\")");
    for (value, name) in ["first", "second"].into_iter().enumerate() {
        project.write(format!("{name}/linked.h"), format!("#define LINKED {value}"));
        project.write(format!("aliases/{name}.h"), format!("#undef ALIASED\n#define ALIASED {value}"));
        project.write("tuned.cl", format!("int tuned() {{ return {value}; }}"));
        let options = "--target=amdgcn-amd-amdhsa -nogpulib -cl-no-stdinc -O1 -c -emit-llvm";
        project.llvm("clang", &format!("{options} tuned.cl -o {name}.bc")).ok();
    }
    project.write("late/tuned.bc", project.read("first.bc")).write("early/other", "");
    project.write("gcc/lib/gcc/x86_64-linux-gnu/12/crtbegin.o", "");
    project.write("gcc/include/c++/12/release", "#define RELEASE 0");
    project.write("gcc/include/c++/13/release", "#define RELEASE 1");
    ALL.into_iter().for_each(|change| change.set(&mut project, false));
    project
}

impl Change {
    /// What a line needs for the change to show.
    pub fn options(self) -> String {
        let own = match self {
            HeaderLink => "-MMD",
            AssemblyFile => "-DWITH_ASSEMBLY",
            _ => "",
        };
        format!("{OPTIONS} {own}")
    }

    pub fn needs_wrapper(self) -> bool {
        matches!(self, WrapperFile | WrapperVariable)
    }

    /// Makes the change, or undoes it.
    pub fn set(self, project: &mut Project, is_made: bool) {
        let choose = |before: &'static str, after: &'static str| if is_made { after } else { before };
        let link = |name: &str, target: &str| {
            let _ = fs::remove_file(project.path(name));
            symlink(target, project.path(name)).unwrap();
        };
        let toggle = |name: &str, content: &[u8]| match is_made {
            true => _ = project.write(name, content),
            false => _ = fs::remove_file(project.path(name)),
        };
        match self {
            WrapperFile => _ = project.write("flags", choose("", "-DWRAPPED=1")),
            WrapperVariable => _ = project.set("WRAPPER_FLAGS", choose("", "-ffunction-sections")),
            TestInOption => toggle("option.h", b""),
            TestInMacro => toggle("macro.h", b""),
            FolderLink => link("current", choose("first", "second")),
            HeaderLink => link("aliases/alias.h", choose("first.h", "second.h")),
            NewGcc if is_made => _ = project.write("gcc/lib/gcc/x86_64-pc-linux-gnu/13/crtbegin.o", ""),
            NewGcc => _ = fs::remove_dir_all(project.path("gcc/lib/gcc/x86_64-pc-linux-gnu")),
            ShadowedLibrary => toggle("early/tuned.bc", &project.read("second.bc")),
            AssemblyFile => _ = project.write("part.s", choose("old:\n", "new:\n")),
            Pragma => {
                let level = choose("ignored", "warning");
                project.write("pragma.h", format!("#pragma clang diagnostic {level} \"-Wpass-failed\"\n"));
            }
        }
    }
}

/// It takes flags from a file and a variable, as under Nix and Spack.
pub const WRAPPER: &str = "$real $(cat flags) $WRAPPER_FLAGS \"$@\"";

/// Each change shows in the next build, and the older results serve again once it is undone.
#[track_caller]
fn assert_seen(changes: &[Change]) {
    let mut project = project();
    for change in changes {
        if change.needs_wrapper() {
            project.wrap("clang++", WRAPPER);
        }
        let line = format!("{LINE} {}", change.options());
        let [before, after, undone] = [false, true, false].map(|is_made| {
            change.set(&mut project, is_made);
            project.checked_in_full(&line)
        });
        assert!((&before.object, &before.messages) != (&after.object, &after.messages), "{change:?}");
        let host_hits = u64::from(*change != AssemblyFile);
        assert_eq!(undone.compile_hits(), [1, host_hits], "{change:?}: {}", undone.said);
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn flags_that_a_wrapper_takes_from_a_file_or_a_variable() {
    assert_seen(&[WrapperFile, WrapperVariable]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn has_include_in_an_option_or_in_another_folders_macro() {
    assert_seen(&[TestInOption, TestInMacro]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_retargeted_link_to_a_folder_or_under_mmd_to_a_system_header() {
    assert_seen(&[FolderLink, HeaderLink]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn a_newer_gcc_or_a_device_library_that_shadows_another() {
    assert_seen(&[NewGcc, ShadowedLibrary]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn an_assembly_file_or_a_pragma() {
    assert_seen(&[AssemblyFile, Pragma]);
}
