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
use crate::job::{JobKind, Plan, Unused};
use crate::sys::streams::{eprint, eprint_all, print_file};

/// Beyond this, a job's messages are passed on as they are, with no search for repeats.
const MAX_COMPARED: u64 = 16 << 20;

struct HeldMessages<'a> {
    task: Task<'a>,
    text: Vec<u8>,
}

pub struct Messages<'a> {
    plan: &'a Plan,
    verbose: bool,
    /// Each source and kind has a count of unfinished jobs, and the messages of the finished ones.
    groups: HashMap<GroupKey<'a>, (usize, Vec<HeldMessages<'a>>)>,
    /// The warnings of unused options that every job so far has given.
    unused: Option<Vec<Vec<u8>>>,
}

type GroupKey<'a> = (Option<&'a Path>, u8);

fn group_of(job: &crate::job::Job) -> GroupKey<'_> {
    (job.source.as_deref(), job.kind() as u8)
}

impl<'a> Messages<'a> {
    pub fn new(plan: &'a Plan, verbose: bool) -> Self {
        let mut groups: HashMap<_, (usize, Vec<HeldMessages>)> = HashMap::new();
        plan.jobs.iter().for_each(|job| groups.entry(group_of(job)).or_default().0 += 1);
        Self { plan, verbose, groups, unused: None }
    }

    pub fn finished(&mut self, task: Task<'a>) -> Result<()> {
        let mut text = Vec::new();
        let mut rest = File::open(task.stderr()).ok();
        if let Some(file) = &mut rest {
            file.take(MAX_COMPARED).read_to_end(&mut text)?;
        }
        let is_long = text.len() as u64 == MAX_COMPARED;
        if matches!(task.job.kind(), JobKind::Compile | JobKind::HostLink)
            && self.plan.unused != Unused::AsPrinted
        {
            text = self.take_unused(&text);
        }
        let (remaining, held) = self.groups.entry(group_of(task.job)).or_default();
        *remaining -= 1;
        match rest {
            Some(rest) if is_long || self.verbose => eprint_all(text.chain(rest)),
            _ => held.push(HeldMessages { task, text }),
        }
        if *remaining == 0 {
            print_together(std::mem::take(held));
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

    /// Prints what is still held back, after a failure.
    pub fn flush(&mut self) {
        let mut groups: Vec<Vec<HeldMessages>> =
            self.groups.values_mut().map(|(_, held)| std::mem::take(held)).collect();
        groups.sort_by_key(|held| held.first().map(|first| first.task.index));
        groups.into_iter().for_each(print_together);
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

fn print_together(mut held: Vec<HeldMessages>) {
    held.sort_by_key(|one| one.task.index);
    let names_sides = held.len() > 1 || held.iter().any(|one| one.task.job.kind() == JobKind::DeviceLink);
    let by_side: Vec<(String, &[u8])> =
        held.iter().map(|one| (one.task.job.side.to_string(), &one.text[..])).collect();
    let merged = diagnostics::merge(&by_side, names_sides);
    if !merged.is_empty() {
        eprint(merged);
    }
}
