//! `--fail-on`: the kernels that should stop a build in CI.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::listing::Located;
use super::resources::Resources;
use super::survey::Survey;
use crate::commands::table::printable;

/// More would bury the message in a CI log.
const KERNELS_NAMED: usize = 50;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum KernelFault {
    /// A kernel spills registers
    Spills,
    /// A kernel uses scratch memory
    Scratch,
    /// With --diff: a kernel spills more than it did, or its occupancy fell
    Regression,
}

pub struct Gate<'a> {
    faults: &'a [KernelFault],
    named: Vec<String>,
    count: usize,
}

impl<'a> Gate<'a> {
    pub fn new(faults: &'a [KernelFault]) -> Self {
        Self { faults, named: Vec::new(), count: 0 }
    }

    pub fn check_kernels(&mut self, survey: &Survey) -> Result<()> {
        if self.faults.is_empty() {
            return Ok(());
        }
        survey.require_figures()?;
        // A wrong path must not pass for a clean build.
        ensure!(
            survey.kernels().next().is_some() || !survey.errors.is_empty(),
            "{} holds no kernels, so --fail-on has nothing to check\n  help: build first, and give the build's folder or library",
            survey.subject
        );
        for found in survey.kernels() {
            let resources = &found.kernel.resources;
            if self.faults.contains(&KernelFault::Spills) && resources.spills() > 0 {
                let Resources { vgpr_spills, sgpr_spills, .. } = resources;
                self.add(&found, &format!("spills {vgpr_spills} VGPRs and {sgpr_spills} SGPRs"));
            } else if self.faults.contains(&KernelFault::Scratch) && resources.uses_scratch() {
                let more = if resources.dynamic_stack { " or more" } else { "" };
                self.add(&found, &format!("uses {}{more} bytes of scratch memory", resources.scratch));
            }
        }
        Ok(())
    }

    pub fn check_change(&mut self, old: Option<&Resources>, new: &Located) {
        if self.faults.contains(&KernelFault::Regression)
            && let Some(reason) = regression(old, &new.kernel.resources)
        {
            self.add(new, &reason);
        }
    }

    fn add(&mut self, found: &Located, reason: &str) {
        self.count += 1;
        if self.named.len() < KERNELS_NAMED {
            let (name, gpu) = (found.kernel.name.text(), &found.code.target);
            self.named.push(format!("{name} on {gpu} in {}: {reason}", found.origin()));
        }
    }

    /// Names the kernels at fault, and says whether there were none.
    pub fn report(&self, out: &mut impl Write) -> io::Result<bool> {
        if self.count > 0 {
            let faults = if self.count == 1 { "fault" } else { "faults" };
            writeln!(out, "hipdrv: error: --fail-on found {} {faults}", self.count)?;
            self.named.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
        }
        if self.count > self.named.len() {
            writeln!(out, "  and {} more", self.count - self.named.len())?;
        }
        Ok(self.count == 0)
    }
}

/// Says how a kernel got worse, if it did. A new kernel is measured against one that does not spill.
pub fn regression(old: Option<&Resources>, new: &Resources) -> Option<String> {
    let before = old.copied().unwrap_or_default();
    let spills =
        [("VGPR", before.vgpr_spills, new.vgpr_spills), ("SGPR", before.sgpr_spills, new.sgpr_spills)];
    let mut reasons = Vec::new();
    for (kind, was, is) in spills.into_iter().filter(|(_, was, is)| is > was) {
        reasons.push(match old {
            Some(_) => format!("{kind} spills rose from {was} to {is}"),
            None => format!("is new and spills {is} {kind}s"),
        });
    }
    if let Some((was, is)) = before.occupancy.zip(new.occupancy).filter(|(was, is)| is < was) {
        reasons.push(format!("occupancy fell from {was} to {is}"));
    }
    (!reasons.is_empty()).then(|| reasons.join(", "))
}
