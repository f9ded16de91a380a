//! A cache that the first release wrote, for `LINE` with `VALUE` as 1 in `v.h`, still opens.

use super::*;

fn with_old_cache() -> Project {
    let project = Project::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/first-release-cache");
    project.command("cp", "-r").arg(fixture).arg(project.beside("cache")).ok();
    project.command("chmod", "-R go= ../cache").ok();
    project
}

#[test]
fn its_counts_are_read_and_it_can_be_trimmed_and_cleared() {
    let project = with_old_cache();
    // All files but that of the counters.
    let entries = || files_in(&project.beside("cache/v1")).len() - 1;
    let (before, stats) = (entries(), project.new_stats());
    assert_eq!([&stats["hits"], &stats["misses"], &stats["files"]], [3, 3, before]);
    project.hipdrv("cache trim").env("HIPDRV_CACHE_SIZE", "30k").ok();
    assert!((1..before).contains(&entries()) && project.new_stats()["bytes"].as_u64() <= Some(30_000));
    project.hipdrv("cache clear").ok();
    assert_eq!(files_in(&project.beside("cache")), [project.beside("cache/v1/counters")]);
}

#[test]
#[ignore = "needs clang 21"]
fn a_build_in_it_gets_nothing_stale_and_is_kept() {
    let project = with_old_cache();
    project.new_stats();
    project.write("k.hip", source("#include \"v.h\"")).write("v.h", "#define VALUE 2");
    assert_eq!([(); 2].map(|()| project.checked(LINE).count("hits")), [0, 3]);
}
