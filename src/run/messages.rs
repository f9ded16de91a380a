//! Prints the jobs' messages: never interleaved, and once where several sides give the same.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use super::Task;
use crate::diagnostics::{self, without_colour};
use crate::job::{Job, JobKind, Plan, Unused};
use crate::sys::streams::{eprint, eprint_all, print_file};

/// Beyond this, a job's messages are passed on as they are, with no search for repeats.
const MAX_COMPARED: u64 = 16 << 20;

struct HeldMessages<'a> {
    job: &'a Job,
    text: Vec<u8>,
}

pub struct Messages<'a> {
    plan: &'a Plan,
    verbose: bool,
    /// The index of each source's last job.
    last_jobs: HashMap<&'a Path, usize>,
    /// The index of the last job that can call an option unused.
    last_of_clang: Option<usize>,
    held: Vec<HeldMessages<'a>>,
    /// The warnings of unused options that every job so far has given.
    unused: Option<Vec<Vec<u8>>>,
}

fn is_call_of_clang(job: &Job) -> bool {
    matches!(job.kind(), JobKind::Compile | JobKind::HostLink)
}

impl<'a> Messages<'a> {
    pub fn new(plan: &'a Plan, verbose: bool) -> Self {
        let jobs = plan.jobs.iter().enumerate();
        let last_jobs = jobs.filter_map(|(index, job)| Some((job.source.as_deref()?, index))).collect();
        let last_of_clang = plan.jobs.iter().rposition(is_call_of_clang);
        Self { plan, verbose, last_jobs, last_of_clang, held: Vec::new(), unused: None }
    }

    /// Takes a job's messages. Those of a source are printed together, after its last job.
    pub fn finished(&mut self, task: Task<'a>) -> Result<()> {
        let mut text = Vec::new();
        let mut rest = File::open(task.stderr()).ok();
        if let Some(file) = &mut rest {
            file.take(MAX_COMPARED).read_to_end(&mut text)?;
        }
        let is_long = text.len() as u64 == MAX_COMPARED;
        if is_call_of_clang(task.job) && self.plan.unused != Unused::AsPrinted {
            text = self.take_unused(&text);
        }
        // Clang says this first, so it goes before all that is still held back.
        if self.last_of_clang == Some(task.index) && self.plan.unused == Unused::Warn {
            self.report_unused();
        }
        match rest {
            Some(rest) if is_long || self.verbose => eprint_all(text.chain(rest)),
            _ => self.held.push(HeldMessages { job: task.job, text }),
        }
        if task.job.source.as_deref().is_some_and(|source| self.last_jobs[source] == task.index) {
            self.flush();
        }
        File::open(task.stdout()).map_or(Ok(()), print_file)
    }

    /// Each call of clang sees one side, so an option is unused only if all of them say so.
    fn take_unused(&mut self, text: &[u8]) -> Vec<u8> {
        let (unused, kept): (Vec<&[u8]>, Vec<&[u8]>) =
            text.lines_with_terminator().partition(|line| diagnostics::is_unused_option(line));
        let own: HashSet<Cow<[u8]>> = unused.iter().map(|line| without_colour(line)).collect();
        let so_far = self.unused.get_or_insert_with(|| unused.iter().map(|line| line.to_vec()).collect());
        so_far.retain(|line| own.contains(&without_colour(line)));
        so_far.dedup();
        kept.concat()
    }

    /// Prints what is held back. The jobs of one source and kind go together.
    pub fn flush(&mut self) {
        while let Some(first) = self.held.first().map(|one| one.job) {
            let is_alike =
                |one: &mut HeldMessages| one.job.source == first.source && one.job.kind() == first.kind();
            let group: Vec<HeldMessages> = self.held.extract_if(.., is_alike).collect();
            let by_side: Vec<_> = group.iter().map(|one| (one.job.side.to_string(), &one.text[..])).collect();
            let merged = diagnostics::merge(&by_side, group.len() > 1 || first.kind() == JobKind::DeviceLink);
            if !merged.is_empty() {
                eprint(merged);
            }
        }
    }

    /// Returns whether unused options fail the build.
    pub fn report_unused(&mut self) -> bool {
        let lines = self.unused.take().unwrap_or_default();
        for line in &lines {
            match self.plan.unused {
                Unused::Ignore => {}
                Unused::Warn | Unused::AsPrinted => eprint(line),
                Unused::Fail => eprint(
                    without_colour(line).replacen("warning: ", "error: ", 1).replace("[-W", "[-Werror,-W"),
                ),
            }
        }
        self.plan.unused == Unused::Fail && !lines.is_empty()
    }
}
