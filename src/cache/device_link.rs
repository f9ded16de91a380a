//! One run of lld, whose key is its line and the contents of its inputs.

use std::time::Instant;

use anyhow::Result;

use super::results::Made;
use super::{Cache, Lookup, Served};
use crate::plan::{Action, Bypass, Command};
use crate::run::Task;
use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::process::Exit;

impl Cache<'_> {
    fn link_key(&self, task: &Task, command: &Command) -> Option<Digest> {
        Some(digest_of(&(self.tools.lld, self.digest_of_args(task, &command.args)?)))
    }

    pub(super) fn lookup_link(&self, task: &Task, command: &Command) -> Lookup {
        let made = self.link_key(task, command).and_then(|key| self.store.read::<Made>(&key, "link"));
        if let Some(made) = made.filter(|made| made.restore(&self.store, task).is_some()) {
            return Lookup::Hit(Served::Hit { saved: made.time });
        }
        self.why_missed
            .set(task.index, "this code was not linked before, by this lld with these options".into());
        Lookup::Miss(None)
    }

    pub(super) fn run_link(
        &self,
        task: &Task,
        command: &Command,
        bypass: Option<&Bypass>,
    ) -> Result<(Exit, Result<Served, Bypass>)> {
        let started = Instant::now();
        let exit = task.launch(command).run()?;
        if exit.status.code().is_some_and(|code| code != 0) && self.compile_inputs_plainly(task)? {
            return self.run_link(task, command, bypass);
        }
        let keep = || {
            bypass.cloned().or((!exit.status.success()).then_some(Bypass::Failed)).map_or(Ok(()), Err)?;
            if let Some((made, key)) =
                Made::keep(&self.store, task, started.elapsed())?.zip(self.link_key(task, command))
            {
                self.store.write(&key, "link", &made);
            }
            Ok(Served::Ran)
        };
        Ok((exit, keep()))
    }

    /// Makes anew each input that came of precompiled headers, in case they are why lld failed.
    /// Returns whether there was one.
    fn compile_inputs_plainly(&self, link: &Task) -> Result<bool> {
        let mut any = false;
        for (index, job) in self.plan.jobs.iter().enumerate() {
            if let Action::Compile(compile) = &job.action
                && let Ok(reuse) = &compile.reuse
                && job.side == link.job.side
                && job.outputs.first().is_some_and(|output| link.job.inputs.contains(output))
                && self.reused_headers.get(&index) == Some(true)
            {
                let task = Task { index, job, ..*link };
                if !self.compiling(&task, compile, reuse).run(false)?.0.status.success() {
                    return Ok(false);
                }
                any = true;
            }
        }
        Ok(any)
    }
}
