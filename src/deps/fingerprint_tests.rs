use std::fs;
use std::os::unix::fs::symlink;

use super::*;
use crate::toolchain::Cc1;

struct Disk(tempfile::TempDir);

impl Disk {
    fn new(files: &[(&str, &str)]) -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| disk.write(name, text));
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn dependencies(&self, options: &[&str], folders: &[&str], sources: &[&str]) -> Dependencies {
        let folders = folders.iter().flat_map(|folder| ["-I".into(), self.path(folder).into()]);
        let words = ["clang", "-cc1"].iter().chain(options).map(Into::into).chain(folders).collect();
        let sources = sources.iter().map(|name| self.path(name)).collect();
        Dependencies { sources, ..Dependencies::of_front_end(Cc1::new(words).unwrap()) }
    }
}

fn started() -> Files {
    let files = Files::new(None);
    files.clock.wait_for_tick();
    files
}

fn record(dependencies: &Dependencies) -> DepFingerprint {
    DepFingerprint::record(dependencies, None, &started()).unwrap()
}

#[test]
fn content_counts_and_a_touch_does_not() {
    let disk = Disk::new(&[("a.hip", "one")]);
    let fingerprint = record(&disk.dependencies(&[], &[], &["a.hip"]));
    for (text, change) in [("one", None), ("two", Some(Change::Edited(disk.path("a.hip"))))] {
        disk.write("a.hip", text);
        assert_eq!(fingerprint.first_change(&Files::new(None)), change);
    }
}

#[test]
fn a_file_is_noticed_wherever_it_would_be_found_and_nowhere_else() {
    for padding in [0, 40] {
        let source = (0..padding).fold("#include <sub/v.h>\n#include \"q.h\"\n".to_owned(), |text, n| {
            text + &format!("#include <{n}.h>\n")
        });
        let cases = [
            ("early/sub/v.h", true),
            ("src/q.h", true),
            ("src/extra.h", true),
            ("early/other.h", false),
            ("src/sub/v.h", false),
        ];
        for (new, is_seen) in cases {
            let disk = Disk::new(&[
                ("src/a.hip", &source),
                ("late/sub/v.h", ""),
                ("late/q.h", ""),
                ("early/unused.h", ""),
            ]);
            let options = ["-D", "HAVE=__has_include(\"extra.h\")"];
            let fingerprint = record(&disk.dependencies(
                &options,
                &["early", "late"],
                &["src/a.hip", "late/sub/v.h", "late/q.h"],
            ));
            assert_eq!(fingerprint.first_change(&Files::new(None)), None);
            disk.write(new, "");
            assert_eq!(fingerprint.first_change(&Files::new(None)).is_some(), is_seen, "{new}");
        }
    }
}

#[test]
fn its_size_is_not_folders_times_names() {
    let source: String = (0..500).map(|n| format!("#include <{n}.h>\n")).collect();
    let disk = Disk::new(&[("a.hip", &source)]);
    let folders: Vec<String> = (0..500).map(|n| format!("inc{n}")).collect();
    folders.iter().for_each(|folder| fs::create_dir(disk.path(folder)).unwrap());
    let fingerprint =
        record(&disk.dependencies(&[], &folders.iter().map(|name| &**name).collect::<Vec<_>>(), &["a.hip"]));
    assert!(postcard::to_stdvec(&fingerprint).unwrap().len() < 100_000);
}

#[test]
fn a_way_that_changed_after_the_start_is_refused() {
    let changes: [fn(&Disk); 3] = [
        |disk| _ = (fs::remove_file(disk.path("current")), symlink("two", disk.path("current"))),
        |disk| _ = (fs::remove_file(disk.path("middle")), symlink("two", disk.path("middle"))),
        |disk| {
            _ = (
                fs::rename(disk.path("one"), disk.path("old")),
                fs::rename(disk.path("two"), disk.path("one")),
            )
        },
    ];
    for change in changes {
        let disk = Disk::new(&[("a.hip", "#include <v.h>"), ("one/inc/v.h", "1"), ("two/inc/v.h", "2")]);
        symlink("one", disk.path("middle")).and(symlink("middle", disk.path("current"))).unwrap();
        let (dependencies, files) =
            (disk.dependencies(&[], &["current/inc"], &["a.hip", "current/inc/v.h"]), started());
        change(&disk);
        assert!(matches!(
            DepFingerprint::record(&dependencies, None, &files),
            Err(Bypass::EditedMeanwhile(_))
        ));
        assert_eq!(record(&dependencies).first_change(&Files::new(None)), None);
    }
}

#[test]
fn a_name_in_a_macro_is_followed_unless_another_macro_could_change_it() {
    let disk = Disk::new(&[("a.h", "#define HAVE __has_include(<lib/v.h>)"), ("b.h", "#define lib other")]);
    let refusal = |options: &[&str], sources: &[&str], known: Option<&str>| {
        let known = known.map(|name| record(&disk.dependencies(&[], &[], &[name])));
        DepFingerprint::record(&disk.dependencies(options, &["inc"], sources), known.as_ref(), &started())
            .err()
    };
    let refusals = [
        refusal(&[], &["a.h", "b.h"], None),
        refusal(&["-D", "v=w"], &["a.h"], None),
        refusal(&[], &["a.h"], Some("b.h")),
        refusal(&[], &["b.h"], Some("a.h")),
    ];
    assert_eq!(refusals.to_vec(), vec![Some(Bypass::ComputedLookup); 4]);
    let fingerprint = record(&disk.dependencies(&[], &["inc"], &["a.h"]));
    disk.write("inc/lib/v.h", "");
    assert!(fingerprint.first_change(&Files::new(None)).is_some());
}

#[test]
fn a_link_that_gets_its_target_between_the_check_and_the_renewal_is_noticed_next_time() {
    let disk =
        Disk::new(&[("a.hip", "#include <v.h>"), ("early/other.h", ""), ("late/v.h", ""), ("far/x", "")]);
    symlink(disk.path("far/v.h"), disk.path("early/v.h")).unwrap();
    let mut fingerprint = record(&disk.dependencies(&[], &["early", "late"], &["a.hip", "late/v.h"]));
    fingerprint.forget_stamps();
    let files = started();
    assert_eq!(fingerprint.first_change(&files), None);
    disk.write("far/v.h", "");
    assert!(fingerprint.renew_stamps(&files));
    assert_eq!(fingerprint.first_change(&Files::new(None)), Some(Change::New(disk.path("early/v.h"))));
}

#[test]
fn a_link_that_becomes_a_copy_is_a_change_and_so_is_the_reverse() {
    let disk = Disk::new(&[("p.h", "#pragma once"), ("q.h", "#pragma once")]);
    let makers: [fn(PathBuf, PathBuf); 3] = [
        |from, to| _ = fs::copy(from, to),
        |from, to| _ = symlink(from, to),
        |from, to| _ = fs::hard_link(from, to),
    ];
    let remake = |kind: usize| {
        fs::remove_file(disk.path("q.h")).unwrap();
        makers[kind](disk.path("p.h"), disk.path("q.h"));
    };
    for (before, after) in [(0, 0), (0, 1), (0, 2), (1, 0), (2, 0), (1, 2)] {
        remake(before);
        let mut fingerprint = record(&disk.dependencies(&[], &[], &["p.h", "q.h"]));
        fingerprint.forget_stamps();
        remake(after);
        let change = ((before == 0) != (after == 0)).then(|| Change::Relinked(disk.path("q.h")));
        assert_eq!(fingerprint.first_change(&Files::new(None)), change, "{before} {after}");
    }
}

#[test]
fn a_search_folder_that_comes_goes_or_becomes_another_is_a_change() {
    type Edit = fn(&Disk);
    let changes: [(Edit, bool); 4] = [
        (|disk| disk.write("one/unused.h", ""), false),
        (|disk| fs::remove_dir(disk.path("one")).unwrap(), true),
        (|disk| fs::create_dir(disk.path("missing")).unwrap(), true),
        (|disk| fs::remove_dir(disk.path("one")).and(symlink("two", disk.path("one"))).unwrap(), true),
    ];
    for (change, is_seen) in changes {
        let disk = Disk::new(&[("a.hip", ""), ("two/other.h", "")]);
        fs::create_dir(disk.path("one")).unwrap();
        let fingerprint = record(&disk.dependencies(&[], &["one", "two", "missing"], &["a.hip"]));
        change(&disk);
        assert_eq!(fingerprint.first_change(&Files::new(None)).is_some(), is_seen);
    }
}

#[test]
fn a_time_macro_counts_if_clang_expanded_it_and_by_its_name_only_where_that_is_unknown() {
    let disk = Disk::new(&[("named.h", "#define BUILT __DATE__"), ("plain.h", "")]);
    let cases = [
        ("named.h", Some(false), false),
        ("plain.h", Some(true), true),
        ("named.h", None, true),
        ("plain.h", None, false),
    ];
    for (name, expanded_time, is_refused) in cases {
        let dependencies = Dependencies { expanded_time, ..disk.dependencies(&[], &[], &[name]) };
        assert_eq!(
            DepFingerprint::record(&dependencies, None, &started()).err(),
            is_refused.then_some(Bypass::TimeMacro)
        );
    }
}
