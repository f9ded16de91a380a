//! The command line that `-grecord-command-line` and `-frecord-command-line` put into each side's object.
//! Clang spells it anew for each side, so it is asked what it would record for the user's whole line.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::{Cc1, Printed, Toolchain};
use crate::gpu::TargetId;
use crate::text::os;

const OPTIONS: [&str; 2] = ["-dwarf-debug-flags", "-record-command-line"];

/// What one side of one source records.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordedLine {
    pub source: OsString,
    /// The host has none.
    pub gpu: Option<TargetId>,
    /// These are words for the front end.
    pub words: Vec<OsString>,
}

fn gpu_of(cc1: &Cc1) -> Option<TargetId> {
    let setting = |feature: &str| {
        let signs =
            cc1.values("-target-feature").filter_map(|word| word.as_bytes().strip_suffix(feature.as_bytes()));
        signs.last().map(|sign| sign == b"+")
    };
    let processor = cc1.values("-target-cpu").next()?.to_string_lossy().into_owned();
    cc1.has("-fcuda-is-device").then(|| TargetId {
        processor,
        sramecc: setting("sramecc"),
        xnack: setting("xnack"),
    })
}

impl RecordedLine {
    fn of(cc1: &Cc1) -> Self {
        // Our question's own `-###` is among the options.
        let with_value = |option: &str| {
            let value = cc1.values(option).next()?;
            Some([option.into(), os(&value.as_bytes().replacen(" -###", "", 1))])
        };
        let words = OPTIONS.into_iter().filter_map(with_value).flatten().collect();
        Self { source: cc1.words().last().cloned().unwrap_or_default(), gpu: gpu_of(cc1), words }
    }
}

impl Toolchain {
    /// `configured` is the same line with what response files and configuration files add to it.
    pub fn recorded_lines(&self, args: &[OsString], configured: &[OsString]) -> Result<Vec<RecordedLine>> {
        self.remembered(("recorded", args, configured), || {
            let printed = Printed::of(&self.install.clang, args)?;
            ensure!(printed.refusal().is_none(), "clang refuses the line");
            Ok(printed.front_ends().map(|cc1| RecordedLine::of(&cc1)).collect())
        })
    }
}
