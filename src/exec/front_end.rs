//! Runs a compile so that its IR can be looked at before its back end has got far.
//!
//! The real compile is watched, and may be ended there. Compiling the IR in a process of its own would change
//! the code under some options, and lose the places of warnings.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;

use super::local::Watch;
use super::{CompileInvocation, ProcessOutput};
use crate::deps::Dependencies;
use crate::events::Purpose;
use crate::formats::llvm::ir::IrSummary;
use crate::job::{Arg, args, for_front_end};
use crate::text::concat_os;

const FRONT_END: Purpose = Purpose("front-end");

/// What a compile's front end gave.
pub struct FrontEnd {
    pub summary: IrSummary,
    /// The IR's text, which is removed when this is dropped.
    pub ir_file: PathBuf,
    /// Whether that text shows the order of each value's uses, which some passes go by.
    pub shows_use_lists: bool,
    /// What the compile had printed when the IR was read.
    pub messages: Vec<u8>,
    pub time: Duration,
}

/// An inspector looks at a front end's result, and says whether to end the compile there.
pub type Inspector<'a> = Arc<dyn Fn(&FrontEnd) -> bool + Send + Sync + 'a>;

pub enum Attempt {
    /// It has no reads if it failed, or did not tell.
    Finished {
        ran: ProcessOutput,
        dependencies: Option<Box<Dependencies>>,
        front_end: Option<Arc<FrontEnd>>,
    },
    Stopped(Arc<FrontEnd>),
}

impl FrontEnd {
    fn read(file: &Path, messages: Vec<u8>, shows_use_lists: bool, time: Duration) -> Option<Arc<Self>> {
        let summary = IrSummary::read(BufReader::with_capacity(64 << 10, File::open(file).ok()?)).ok()?;
        Some(Arc::new(Self { summary, ir_file: file.to_owned(), shows_use_lists, messages, time }))
    }
}

impl Drop for FrontEnd {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.ir_file);
    }
}

impl<'a> CompileInvocation<'a> {
    /// Runs the compile with `flags` and `action`, and ends it after its front end if an inspector says so. An
    /// older clang must run its front end twice to show its IR, which it does only if `needs_ir`.
    pub async fn attempt(
        &self,
        purpose: Purpose,
        (flags, action): (&[Arg], &[Arg]),
        inspectors: Vec<Inspector<'a>>,
        needs_ir: bool,
    ) -> Result<Attempt> {
        let features = self.context.session.toolchain.facts.features;
        let is_watched = self.policy.follows_from_ir && features.dumps_ir;
        let seen: Arc<OnceLock<(Arc<FrontEnd>, bool)>> = Arc::default();
        let shared = seen.clone();
        let inspect = move |front_end: Arc<FrontEnd>| {
            let stops = inspectors.iter().any(|stops| stops(&front_end));
            shared.get_or_init(|| (front_end, stops)).1
        };
        let (mut args, folder) = ([flags, action].concat(), self.context.new_file("ir"));
        let shows_use_lists = features.dumps_use_lists;
        if is_watched {
            let mut options = args!["-print-before-pass-number=1", "-print-module-scope"];
            options.push(concat_os!("-ir-dump-directory=", folder).into());
            options.extend(shows_use_lists.then(|| "-preserve-ll-uselistorder".into()));
            args.extend(for_front_end(
                options.into_iter().flat_map(|option| ["-mllvm".into(), option]).collect(),
            ));
        }
        let (mut process, reports) =
            self.reporting_process(purpose, args, self.depfile(), self.lists_system_headers());
        process.memory = self.context.estimate().memory;
        if is_watched {
            let stderr = process.launch.stderr.clone();
            let stop = move |file: &Path, time: Duration| {
                let messages = fs::read(stderr).unwrap_or_default();
                FrontEnd::read(file, messages, shows_use_lists, time).is_some_and(inspect)
            };
            process.watch = Some(Watch { folder, stop: Box::new(stop) });
        } else if needs_ir
            && self.policy.follows_from_ir
            && let Some(front_end) = self.run_front_end(flags).await?
            && inspect(front_end.clone())
        {
            return Ok(Attempt::Stopped(front_end));
        }
        let ran = self.context.run(process).await?;
        // A compile that ended before it could be stopped counts as stopped, so that speed decides nothing.
        Ok(match seen.get().cloned() {
            Some((front_end, true)) => Attempt::Stopped(front_end),
            seen => {
                let (dependencies, front_end) =
                    (self.dependencies(&ran, &reports), seen.map(|(front_end, _)| front_end));
                Attempt::Finished { ran, dependencies: dependencies.map(Box::new), front_end }
            }
        })
    }

    async fn run_front_end(&self, flags: &[Arg]) -> Result<Option<Arc<FrontEnd>>> {
        let file = self.context.new_file("ll");
        let only_ir = for_front_end(args!["-emit-llvm", "-emit-llvm-uselists", "-disable-llvm-passes"]);
        let args = [flags, &self.action_into(&file), &only_ir, &["-fcolor-diagnostics".into()]].concat();
        let ran = self.context.run(self.parsing_process(FRONT_END, args)).await?;
        Ok(FrontEnd::read(&file, ran.messages(), true, ran.finished.time).filter(|_| ran.succeeded()))
    }
}
