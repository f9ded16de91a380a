//! The command line that `-grecord-command-line` and `-frecord-command-line` put into each side's object.
//! Clang spells it anew for each side, so it is asked what it would record for the user's whole line. SPIR-V always
//! holds its front end's line, from which the runtime takes the options to compile it with.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::{Cc1, Printed, SpirvCommand, Toolchain};
use crate::gpu::{SPIRV, TargetId};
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
    /// Only this very command gives clang's bitcode for SPIR-V.
    pub spirv_compile: Option<SpirvCommand>,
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
        let without_question = |value: &OsString| os(&value.as_bytes().replacen(" -###", "", 1));
        let with_value = |option: &str| Some([option.into(), without_question(cc1.values(option).next()?)]);
        let is_spirv = cc1.values("-triple").any(|triple| triple.as_bytes().starts_with(b"spirv"));
        // Older clang has this compile write the user's depfile.
        let is_separable = is_spirv && !cc1.has("-dependency-file");
        let line: Vec<OsString> = cc1.words().iter().map(without_question).collect();
        let compile = is_separable.then(|| SpirvCommand::read(&line, |_| false).ok()).flatten();
        Self {
            source: cc1.words().last().cloned().unwrap_or_default(),
            gpu: if is_spirv { TargetId::parse(SPIRV).ok() } else { gpu_of(cc1) },
            words: OPTIONS.into_iter().filter_map(with_value).flatten().collect(),
            spirv_compile: compile.map(|(command, _)| command),
        }
    }
}

impl Toolchain {
    /// `configured` is the same line with what response files and configuration files add to it.
    pub fn recorded_lines(&self, args: &[OsString], configured: &[OsString]) -> Result<Vec<RecordedLine>> {
        let ask = || {
            let printed = Printed::of(&self.install.clang, args)?;
            ensure!(printed.refusal().is_none(), "clang refuses the line");
            Ok(printed.front_ends().map(|cc1| RecordedLine::of(&cc1)).collect())
        };
        // A whole command also depends on the current folder, on variables and on what is installed.
        let has_spirv = configured.iter().any(|word| word.as_bytes().contains_str(SPIRV));
        if has_spirv { ask() } else { self.remembered(("recorded lines", args, configured), ask) }
    }
}
