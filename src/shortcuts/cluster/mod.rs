//! Sends a compile to the cluster: a run of the preprocessor here learns what it reads, and a worker compiles it.

use std::path::PathBuf;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::{Answer, Chain, Info, Output, Request, Shortcut, Trust};
use crate::events::trace::CauseKind;
use crate::events::{Counter, Event, Purpose, Served};
use crate::exec::cluster::{Cluster, Scan};
use crate::exec::{CompileInvocation, outputs};
use crate::formats::text::preprocessed;
use crate::job::{Bypass, args};

const INFO: Info = Info { name: "the cluster", declines_as: Some(CauseKind::NoCluster), trust: Trust::Exact };

/// Why a compile runs here.
#[derive(Debug, thiserror::Error)]
enum Reason {
    #[error("an option names {}", .0.display())]
    NamedFile(PathBuf),
    #[error("it has a side output")]
    SideOutput,
    #[error("it cannot be preprocessed")]
    NotPreprocessed,
    #[error("{}", .0.describe().1)]
    Uncacheable(Bypass),
    #[error("{0:#}")]
    CannotBeSent(anyhow::Error),
    #[error("{0:#}")]
    ClusterFailed(anyhow::Error),
}

struct Remote;

pub fn new() -> Box<dyn Shortcut> {
    Box::new(Remote)
}

impl Shortcut for Remote {
    fn info(&self) -> &'static Info {
        &INFO
    }

    fn serve<'a>(&'a self, request: Request<'a>, _next: Chain<'a>) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let (Some(cluster), Request::Compile(request)) = (&request.context().session.cluster, &request)
            else {
                return Ok(Answer::Passed);
            };
            let error = match compile(cluster, &request.clang).await {
                Ok(output) => return Ok(output.into()),
                Err(error) => error,
            };
            if let Some(Reason::ClusterFailed(_)) = error.downcast_ref() {
                request.clang.context.log(Event::ClusterFailed);
            }
            Answer::declined_if::<Reason>(error)
        })
    }
}

/// A worker gets only the files that the preprocessor reads, and gives back only one.
fn check_files(named: &[PathBuf], outputs: usize) -> Result<(), Reason> {
    match named.first() {
        Some(file) => Err(Reason::NamedFile(file.clone())),
        None if outputs > 1 => Err(Reason::SideOutput),
        None => Ok(()),
    }
}

/// Fails with a [`Reason`] if the compile has to run here.
async fn compile<'a>(cluster: &'a Cluster<'a>, clang: &CompileInvocation<'a>) -> Result<Output> {
    let context = &clang.context;
    context.acquire_slot().await;
    cluster.is_ready().map_err(Reason::ClusterFailed)?;
    check_files(&clang.policy.named_files, outputs(&clang.task).count())?;
    // Only the full list has the headers that `__has_include` found.
    let unit = clang.preprocess(true, args!["-w"]).await?.ok_or(Reason::NotPreprocessed)?;
    let fingerprint = clang.fingerprint(&unit.dependencies, None).map_err(Reason::Uncacheable)?;
    if preprocessed::assembly_reads_files(&unit.open()?) {
        return Err(Reason::Uncacheable(Bypass::EmbeddedFile).into());
    }
    let (task, compile, dependencies) = (clang.task, clang.compile, &unit.dependencies);
    let scan =
        Scan { task, compile, dependencies, fingerprint: &fingerprint, driver_messages: &unit.messages };
    let action = cluster.stage(&scan, context.session.cache.is_some()).map_err(Reason::CannotBeSent)?;
    let reply = context.node.run(cluster, [action]).await?.remove(0).map_err(Reason::ClusterFailed)?;
    reply.deliver(&scan, &clang.depfile()).map_err(Reason::ClusterFailed)?;
    let (served, counter, note) = if reply.is_cached {
        (Served::RemoteHit, Counter::RemoteHits, "the cluster had it")
    } else {
        (Served::Remote, Counter::RemoteRuns, "the cluster ran it")
    };
    context.log(Event::Ran(Purpose::OWN, reply.finished));
    context.log(Event::Counted(counter));
    context.note(note);
    // The pipeline looks at the files anew, so one that was edited while it was sent is noticed.
    Ok(Output {
        served,
        made_by: [INFO.name.to_owned()].into(),
        dependencies: Some(unit.dependencies),
        includes_files: Some(false),
        // The CPU time that is known is only the client's.
        time: reply.finished.time,
        ..Output::of_process(reply.finished)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compile_with_other_files_stays_here_and_any_other_error_fails_the_build() {
        let reason = |named: &[PathBuf], outputs| {
            let error = check_files(named, outputs).err()?;
            let Ok(Answer::Declined(why)) = Answer::declined_if::<Reason>(error.into()) else { panic!() };
            Some(why.to_string())
        };
        assert_eq!(reason(&[], 1), None);
        assert_eq!(reason(&[], 2).unwrap(), "it has a side output");
        assert_eq!(reason(&["list".into()], 1).unwrap(), "an option names list");
        assert!(Answer::declined_if::<Reason>(anyhow::anyhow!("no space left")).is_err());
    }
}
