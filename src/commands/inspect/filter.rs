//! `--arch` and `--kernel`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::listing::DeviceCode;
use super::names::KernelName;
use crate::gpu::TargetId;

#[derive(clap::Args, Default)]
pub struct Filter {
    /// Only these GPUs; gfx90a also picks gfx90a:xnack+
    #[arg(long, value_name = "GPU", value_delimiter = ',', value_parser = TargetId::parse)]
    arch: Vec<TargetId>,
    /// Only kernels with TEXT in their name, mangled or not
    #[arg(long, value_name = "TEXT")]
    kernel: Vec<String>,
}

impl Filter {
    /// Says whether code for `target` passes: it has the features that were named, or works either way.
    pub fn takes_target(&self, target: &TargetId) -> bool {
        let agree = |a: Option<bool>, b: Option<bool>| a.zip(b).is_none_or(|(a, b)| a == b);
        let picks = |arch: &TargetId| {
            arch.processor == target.processor
                && agree(arch.sramecc, target.sramecc)
                && agree(arch.xnack, target.xnack)
        };
        self.arch.is_empty() || self.arch.iter().any(picks)
    }

    /// Drops the kernels that were not asked for, and says whether `code` is still wanted.
    pub fn narrow(&self, code: &mut DeviceCode) -> bool {
        if !self.takes_target(&code.target) {
            return false;
        }
        if !self.names_kernels() {
            return true;
        }
        let takes = |name: &KernelName| {
            self.kernel.iter().any(|text| name.symbol.contains(text) || name.text().contains(text))
        };
        code.kernels.as_mut().is_some_and(|kernels| {
            kernels.retain(|kernel| takes(&kernel.name));
            !kernels.is_empty()
        })
    }

    pub fn names_kernels(&self) -> bool {
        !self.kernel.is_empty()
    }

    /// Says why nothing passed, given the targets that were there. A file with none needs no excuse.
    pub fn explain_no_match(&self, targets: &BTreeSet<TargetId>) -> Result<()> {
        ensure!(
            targets.is_empty() || targets.iter().any(|target| self.takes_target(target)),
            "there is no code for {}\n  help: there is code for {}",
            list(&self.arch),
            list(targets)
        );
        ensure!(
            targets.is_empty(),
            "no kernel's name contains '{}'\n  help: leave out --kernel to see them all",
            self.kernel.join("' or '")
        );
        Ok(())
    }
}

pub fn list<'a>(targets: impl IntoIterator<Item = &'a TargetId>) -> String {
    targets.into_iter().map(TargetId::to_string).collect::<Vec<_>>().join(", ")
}
