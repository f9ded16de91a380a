//! Sends a compile to the cluster: a job here learns what it reads, and one there compiles it.

use anyhow::Result;

use super::account::Served;
use super::clang::Clang;
use super::compile::{Code, Compiled};
use super::jobs::Purpose;
use super::verify::Shortcut;
use crate::exec::cluster::Scan;
use crate::formats::text::preprocessed;
use crate::job::{Bypass, args};
use crate::trace::CauseKind;

/// None if it has to run here. The job's files are in place otherwise.
pub async fn compile(clang: &Clang<'_>) -> Result<Option<Compiled>> {
    let (run, build) = (&clang.run, clang.run.build);
    let Some(cluster) = &build.cluster else { return Ok(None) };
    let stay = |why: &dyn std::fmt::Display, is_clusters_fault: bool| {
        run.fall_back(CauseKind::NoCluster, format!("{why:#}"));
        if is_clusters_fault {
            run.fall_back_from_cluster();
        }
        Ok(None)
    };
    if let Err(why) = cluster.is_ready() {
        return stay(&why, true);
    }
    if !build.trusts(Shortcut::Cluster) {
        return stay(&"it once made a difference", false);
    }
    if let Some(file) = clang.cache_policy.named_files.first() {
        return stay(&format!("an option names {}", file.display()), false);
    }
    if crate::cache::outputs(&clang.task).count() > 1 {
        return stay(&"it has a side output", false);
    }
    // Only the full list has the headers that `__has_include` found.
    let Some(unit) = clang.preprocess(true, args!["-w"]).await? else {
        return stay(&"it cannot be preprocessed", false);
    };
    let includes_files = preprocessed::assembly_reads_files(&unit.open()?);
    let snapshot = match clang.snapshot(&unit.reads, None) {
        Ok(_) if includes_files => return stay(&Bypass::EmbeddedFile.describe().1, false),
        Ok(snapshot) => snapshot,
        Err(reason) => return stay(&reason.describe().1, false),
    };
    let scan = Scan {
        task: clang.task,
        compile: clang.compile,
        reads: &unit.reads,
        snapshot: &snapshot,
        driver_messages: &unit.said,
    };
    let action = match cluster.stage(&scan, build.cache.is_some()) {
        Ok(action) => action,
        Err(why) => return stay(&why, false),
    };
    let reply = run.node.run(cluster, [action]).await?.remove(0);
    let reply = match reply.and_then(|reply| reply.deliver(&scan, &clang.depfile()).map(|()| reply)) {
        Ok(reply) => reply,
        Err(why) => return stay(&why, true),
    };
    run.ran(Purpose::Own, reply.finished);
    run.serve(if reply.is_cached { Served::RemoteHit } else { Served::Remote }, Default::default());
    run.note(if reply.is_cached { "the cluster had it" } else { "the cluster ran it" });
    build
        .cache
        .iter()
        .for_each(|cache| cache.count(if reply.is_cached { "remote.hits" } else { "remote.runs" }, 1));
    // This looks at the files anew, so one that was edited while it was sent is noticed.
    let snapshot = clang.snapshot(&unit.reads, None);
    Ok(Some(Compiled {
        exit: reply.finished.exit,
        ..Compiled::new(snapshot, Some(&unit.reads.cc1), Code::default(), reply.finished.time)
    }))
}
