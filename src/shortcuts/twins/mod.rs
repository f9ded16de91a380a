//! Twin GPUs are one instruction set under several names. One of them, the leader, is compiled or linked, and
//! the others get its result under their own name.
//!
//! - Clang must show that both work on the same (`evidence`).
//! - The leader's IR must decide alike under both GPUs' versions (`isa_version`).
//! - This clang's back end must not tell the two apart (`confirm`).
//! - A job follows only one that comes earlier in the plan or has ended, so no two wait for each other.

mod confirm;
mod evidence;
mod family;
mod isa_version;
mod retarget;

use std::fs::{self};
use std::io::Write;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use async_lock::OnceCell;
use bstr::{BString, ByteSlice};
use futures_util::future::BoxFuture;

use super::{Answer, Chain, Info, MadeBy, Outcome, Output, Request, Shortcut, Succeeded, Trust};
use crate::events::Served;
use crate::events::trace::CauseKind;
use crate::exec::{JobContext, Session, output_mode, outputs};
use crate::job::JobKind;
use crate::run::Task;
use crate::sys::disk::create_with_mode;
use evidence::Evidence;
use family::{isa_versions, processor, twins_of};
use retarget::Retarget;

const INFO: Info =
    Info { name: "a twin GPU's result", declines_as: Some(CauseKind::NoTwin), trust: Trust::Exact };

/// Why a job does not follow a twin. Those that name a GPU name the leader.
#[derive(Debug, Clone, thiserror::Error)]
enum Reason {
    #[error("it cannot be preprocessed")]
    NotPreprocessed,
    #[error("its output records the command, or its macros")]
    RecordsCommand,
    #[error("it uses {0}")]
    AsksForGpu(BString),
    #[error("an #ifdef asks for its GPU")]
    IfdefAsksForGpu,
    #[error("its input names its GPU in an unknown place")]
    UnknownInput,
    #[error("its input is not the same as {0}'s")]
    OtherInput(String),
    #[error("this clang compiles otherwise for {0}")]
    OtherBackEnd(String),
    #[error("its code or the device libraries may tell it from {0}")]
    OtherVersion(String),
    #[error("the result for {0} holds more of that GPU than its name")]
    HoldsGpu(String),
}

/// What followers need to know of a job that has succeeded.
struct Leader {
    /// For a compile, the ISA versions under which its code would be the same.
    alike_versions: Vec<u32>,
    made_by: MadeBy,
    time: Duration,
}

/// These have a place for each planned job.
struct Twins {
    evidence: Vec<OnceCell<Result<Evidence, Reason>>>,
    leaders: Vec<OnceLock<Leader>>,
}

pub fn new(session: &Session) -> Box<dyn Shortcut> {
    let jobs = session.plan.jobs.iter();
    Box::new(Twins {
        evidence: jobs.clone().map(|_| OnceCell::new()).collect(),
        leaders: jobs.map(|_| OnceLock::new()).collect(),
    })
}

impl Shortcut for Twins {
    fn info(&self) -> &'static Info {
        &INFO
    }

    fn serve<'a>(&'a self, mut request: Request<'a>, next: Chain<'a>) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let context = request.context().clone();
            let versions = isa_versions(context.task.job);
            let can_tell = match &request {
                Request::Compile(request) => {
                    request.clang.policy.preprocessed_is_complete && request.clang.policy.follows_from_ir
                }
                Request::DeviceLink(..) => true,
            };
            if versions.is_empty() || !can_tell || context.session.cache.is_none() {
                return Ok(Answer::Passed);
            }
            let twins = twins_of(context.tasks, &context.task);
            match self.follow(&context, &twins).await {
                Ok(Some(output)) => return Ok(output.into()),
                Ok(None) => {}
                Err(error) => INFO.decline(&context, &error.downcast::<Reason>()?),
            }
            if let Request::Compile(request) = &mut request {
                request.needs_ir |= !twins.is_empty();
            }
            // This is noted with no twin on the line too, so that one that is added later can follow.
            let mut outcome = next.run(request).await?;
            if let Outcome::Done(output) = &mut outcome
                && let Some(front_end) =
                    output.front_end.clone().filter(|front_end| !front_end.summary.includes_files)
            {
                output.annotate(&INFO, &isa_version::alike_in_file(&front_end.ir_file, &versions)?);
            }
            Ok(Answer::Served(outcome))
        })
    }

    fn keep<'a: 'o, 'o>(&'a self, job: Succeeded<'a, 'o>) -> BoxFuture<'o, Result<()>> {
        let Succeeded { request, output, .. } = job;
        let alike_versions = output.annotation(&INFO).unwrap_or_default();
        let leader = Leader { alike_versions, made_by: output.made_by.clone(), time: output.time };
        let _ = self.leaders[request.context().task.index].set(leader);
        Box::pin(async { Ok(()) })
    }
}

impl Twins {
    /// The first job that asks finds it out, so a leader need not.
    async fn evidence<'a>(
        &self,
        context: &JobContext<'a>,
        task: &Task<'a>,
    ) -> Result<Result<&Evidence, &Reason>> {
        for &earlier in task.after {
            context.node.after(earlier).await;
        }
        let find = || async {
            match evidence::find(context, task).await {
                Ok(evidence) => Ok(Ok(evidence)),
                Err(error) => error.downcast::<Reason>().map(Err),
            }
        };
        Ok(self.evidence[task.index].get_or_try_init(find).await?.as_ref())
    }

    /// Takes the result of one of `twins`. Returns `None` if this job is to lead them, and fails with a [`Reason`]
    /// if none serves.
    async fn follow<'a>(&self, context: &JobContext<'a>, twins: &[Task<'a>]) -> Result<Option<Output>> {
        if twins.is_empty() {
            return Ok(None);
        }
        // By then every twin that the cache has is known to have ended.
        context.acquire_slot().await;
        let may_lead =
            |twin: &&Task| twin.index < context.task.index || self.leaders[twin.index].get().is_some();
        let mut reason = None;
        for twin in twins.iter().filter(may_lead).collect::<Vec<_>>() {
            let own = self.evidence(context, &context.task).await?.map_err(Reason::clone)?;
            if !self.evidence(context, twin).await?.is_ok_and(|other| other.digest == own.digest) {
                reason.get_or_insert(Reason::OtherInput(processor(twin.job).into()));
                continue;
            }
            match self.take_result(context, own, twin).await {
                Ok(output) => return Ok(Some(output)),
                Err(error) => reason = Some(error.downcast::<Reason>()?),
            }
            // Where the leader's code serves no other GPU, waiting for each in turn would gain nothing.
            if self.leaders[twin.index].get().is_none_or(|leader| leader.alike_versions.len() < 2) {
                break;
            }
        }
        reason.map_or(Ok(None), |reason| Err(reason.into()))
    }

    async fn take_result<'a>(
        &self,
        context: &JobContext<'a>,
        own: &Evidence,
        twin: &Task<'a>,
    ) -> Result<Output> {
        let (task, from, to) = (&context.task, processor(twin.job), processor(context.task.job));
        let pair =
            confirm::pair(context, from, to).await?.ok_or_else(|| Reason::OtherBackEnd(from.into()))?;
        context.node.after(twin.index).await;
        let is_alike = |leader: &&Leader| {
            task.job.kind() != JobKind::Compile || leader.alike_versions.contains(&family::isa_version(to))
        };
        let leader = self.leaders[twin.index]
            .get()
            .filter(is_alike)
            .ok_or_else(|| Reason::OtherVersion(from.into()))?;
        let (Some(theirs), Some(file)) = (outputs(twin).next(), outputs(task).next()) else {
            return Err(Reason::HoldsGpu(from.into()).into());
        };
        let mut data = fs::read(theirs)?;
        let messages = fs::read(twin.stderr()).unwrap_or_default();
        let messages =
            messages.replace(format!("when compiling for {from}"), format!("when compiling for {to}"));
        if !pair.handles(&data)
            || (Retarget { from, to, mach: pair.mach }).apply(&mut data).is_none()
            || data.contains_str("__oclc_ISA_version")
            || messages.contains_str(from)
            || messages.contains_str(task.workspace.scratch().as_os_str().as_encoded_bytes())
        {
            return Err(Reason::HoldsGpu(from.into()).into());
        }
        create_with_mode(file, output_mode(task))?.write_all(&data)?;
        fs::write(task.stderr(), messages)?;
        context.note(format!("made from the result for {from}, its twin"));
        let mut output = Output::spared(&INFO, Served::Twin, leader.time, leader.made_by.clone());
        output.annotate(&INFO, &leader.alike_versions);
        output.dependencies = own.adopt(context)?;
        Ok(output)
    }
}
