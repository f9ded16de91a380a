//! `HIPDRV_VERIFY`, with caches that were changed so that no checksum shows it.

use std::fs;

use bstr::ByteSlice;

use super::*;
use crate::support::{KERNEL, assert_contains};

/// A share, though one that leaves out no job in practice.
pub const NEARLY_ALL: &str = "0.999999999999";
const TWINS: &str = "-c k.hip --offload-arch=gfx1030,gfx1031 -O1 -MD -o k.o";

impl Project {
    fn entries(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let all = files_in(&self.beside("cache/v1/entries")).into_iter();
        all.filter(|file| is_wanted(file.extension().unwrap().to_str().unwrap())).collect()
    }

    pub(super) fn remove_records(&self, kind: &str) {
        self.entries(|own| own == kind).iter().for_each(|file| fs::remove_file(file).unwrap());
    }

    fn edit_records(&self, is_wanted: impl Fn(&str) -> bool, edit: impl Fn(&[u8]) -> Vec<u8>) {
        for file in self.entries(is_wanted) {
            let payload = edit(&fs::read(&file).unwrap()[32..]);
            let checksum = blake3::hash(&[file.file_name().unwrap().as_encoded_bytes(), &payload].concat());
            fs::write(file, [checksum.as_bytes(), &payload[..]].concat()).unwrap();
        }
    }

    /// Makes each record name what `edit` makes of the content that it names now.
    fn edit_contents(&self, edit: impl Fn(&[u8]) -> Vec<u8>) {
        for file in self.entries(|kind| kind == "content") {
            let old = fs::read(file).unwrap();
            let new = edit(&old);
            let [from, to] = [&old, &new].map(|content| blake3::hash(content));
            let name = to.to_hex();
            self.write(self.beside(&format!("cache/v1/entries/{}/{}.content", &name[..2], &name[2..])), new);
            let is_record = |kind: &str| kind != "content" && kind != "mark";
            self.edit_records(is_record, |record| record.replace(from.as_bytes(), to.as_bytes()));
        }
    }

    /// Adds a byte to each ELF file in the cache.
    pub(super) fn lengthen_objects(&self) {
        self.edit_contents(|old| [old, if old.starts_with(b"\x7fELF") { b"\0" } else { b"" }].concat());
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn twins_and_hits_agree_with_plain_jobs() {
    let mut project = Project::new();
    project.set("HIPDRV_VERIFY", "1").write("k.hip", format!("{KERNEL}#warning mind this\n"));
    for (shortcut, count) in [("twins", 2), ("hits", 5)] {
        let build = project.checked(TWINS);
        let counts = [shortcut, "verified", "differed"].map(|name| build.count(name));
        assert_eq!(counts, [count, count, 0], "{}", build.said);
        assert_contains(&build.said, &["verified: the same bytes"]);
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn a_difference_fails_the_build_and_is_named() {
    type Damage = fn(&Project);
    let cases: [(&str, Damage); 3] = [
        ("code", Project::lengthen_objects),
        ("messages", |project| project.edit_contents(|old| old.replace("mind this", "mind that"))),
        ("depfile", |project| project.edit_contents(|old| old.replace("prelude.h", "another.h"))),
    ];
    for (what, damage) in cases {
        let project = Project::new();
        let line = format!("{LINE} -MD");
        project.write("k.hip", format!("{KERNEL}#warning mind this\n")).bare_hipdrv(&line).ok();
        damage(&project);
        let said = project.bare_hipdrv(&line).env("HIPDRV_VERIFY", "1").fails().stderr;
        assert_contains(
            &said,
            &[&format!("k.hip differs in its {what} from a plain one, after a cached result")],
        );
        assert!(!project.path("k.o").exists());
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn with_a_share_a_wrong_result_is_replaced() {
    let project = Project::new();
    let object = project.warm(LINE).object;
    project.lengthen_objects();
    let said = project.bare_hipdrv(LINE).env("HIPDRV_VERIFY", NEARLY_ALL).ok().stderr;
    assert_contains(&said, &["hipdrv: warning: the host compile of k.hip differs in its code"]);
    assert!(project.read("k.o") == object && project.new_stats()["differed"] != 0);
    assert_eq!(project.checked(LINE).count("hits"), 3);
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn with_a_share_a_wrong_shortcut_is_off_until_the_cache_is_cleared() {
    let mut project = Project::new();
    let twins_with = |project: &Project, value: u32| {
        let build = project.write("k.hip", source("")).checked(&format!("{TWINS} -DVALUE={value}"));
        build.count("twins")
    };
    assert_eq!(twins_with(project.set("HIPDRV_JOBS", "1"), 1), 2);
    // The pair now has gfx1032's number for its second GPU.
    project.edit_records(|kind| kind == "twins", |pair| vec![pair[0], pair[1], 0x38, pair[3]]);
    let line = format!("{TWINS} -DVALUE=2");
    let said = project.bare_hipdrv(&line).env("HIPDRV_VERIFY", NEARLY_ALL).ok().stderr;
    assert_contains(&said, &["hipdrv: warning: ", "after a twin GPU's result", "that shortcut is off"]);
    assert!(project.read("k.o") == project.uncached(&line).1);
    project.new_stats();
    assert_eq!(twins_with(&project, 3), 0);
    project.hipdrv("cache clear").ok();
    assert_eq!(twins_with(&project, 4), 2);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn the_kept_outputs_of_an_unchanged_line_are_checked_too() {
    let project = Project::new();
    let object = project.warm(LINE).object;
    project.edit_contents(|old| [old, if old == object { b"\0" } else { b"" }].concat());
    project.bare_hipdrv(LINE).ok();
    assert!(project.read("k.o") != object, "the line's own record is not what was damaged");
    let said = project.bare_hipdrv(LINE).env("HIPDRV_VERIFY", "1").fails().stderr;
    assert_contains(&said, &["k.hip differs in its code from a plain one"]);
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn with_header_reuse_sound_code_passes_and_a_changed_constant_does_not() {
    for options in ["", "-O2 -g", "-fgpu-rdc"] {
        let mut project = Project::new();
        project.set("HIPDRV_PCH", "on").set("HIPDRV_VERIFY", "1");
        let header = "#pragma once\n#include \"prelude.h\"\nnamespace lib { int f(int); }\nusing lib::f;\n\
                      template <class T> const char* name() { return \"number\"; }\n\
                      inline const char* of_int() { return name<int>(); }\n";
        let code = "#include \"p.h\"\nvoid show(const char*);\ninline const char* unit() { return \"metres\"; }\n\
                    void g() { show(name<int>()), show(unit()); }\n__global__ void k(int* p) { *p = 1; }\n";
        project.write("p.h", header);
        let line = format!("{TWINS} {options}");
        for edit in 0..4 {
            project.new_stats();
            project.write("k.hip", format!("{code}int pad{edit};")).bare_hipdrv(&line).ok();
        }
        let stats = project.new_stats();
        // The host, the leader and its twin.
        assert!(stats["headers_reused"] == 2 && stats["verified"].as_u64() >= Some(3), "{options}: {stats}");
        project.unset("HIPDRV_VERIFY").write("k.hip", format!("{code}int last;")).bare_hipdrv(&line).ok();
        project.edit_contents(|old| {
            if old.starts_with(b"\x7fELF") { old.replace("metres", "inches") } else { old.into() }
        });
        let said = project.bare_hipdrv(&line).env("HIPDRV_VERIFY", "1").fails().stderr;
        assert_contains(&said, &["the host compile of k.hip differs in its code"]);
    }
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn what_came_of_reused_headers_stays_here_and_serves_only_builds_that_ask() {
    let mut project = Project::new();
    project.set("HIPDRV_PCH", "on").set("HIPDRV_BACK_END_MS", "0");
    project.set("HIPDRV_CACHE_URL", format!("file:{}", project.beside("store").display()));
    for edit in 0..4 {
        project.write("k.hip", format!("{KERNEL}__device__ int pad{edit};")).bare_hipdrv(LINE).ok();
    }
    assert!(project.new_stats()["headers_reused"] != 0 && !project.beside("store").exists());
    assert_eq!(project.warm(LINE).compile_hits(), [1, 1]);
    let by_default = project.unset("HIPDRV_PCH").checked(LINE);
    assert_eq!(
        (by_default.compile_hits(), by_default.count("stopped_early")),
        ([0, 0], 0),
        "{}",
        by_default.said
    );
}
