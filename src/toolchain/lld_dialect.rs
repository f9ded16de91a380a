//! How one clang writes its device link, read from its own `-###`.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

/// Options that each leave a known mark on the lld line.
pub const PROBE_OPTIONS: [&str; 7] =
    ["-O3", "-mcumode", "-ffunction-sections", "-mllvm", "-probe", "-Xoffload-linker", "--probe"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LldDialect {
    /// Everything before the GPU's name.
    pub head: Vec<OsString>,
    /// `--lto-CGO3` beside `-plugin-opt=O3`.
    pub codegen_level: bool,
    /// `-function-sections=1`, and the other spellings that came with it.
    pub explicit_values: bool,
    pub whole_archive: bool,
    /// Words that we have no rule for, and pass as clang does.
    pub extra: Vec<OsString>,
}

fn take(words: &mut Vec<OsString>, wanted: &str) -> Result<OsString> {
    let at = words.iter().position(|word| word == wanted);
    Ok(words.remove(at.with_context(|| format!("its device link lacks {wanted}"))?))
}

impl LldDialect {
    /// From the probe's lld line. Fails, with the reason, where our own could not be clang's.
    pub fn learn(mut words: Vec<OsString>, gpu: &str) -> Result<Self> {
        take(&mut words, "-plugin-opt=-mattr=+cumode")?;
        let explicit_values = take(&mut words, "-plugin-opt=-function-sections=1").is_ok();
        if !explicit_values {
            take(&mut words, "-plugin-opt=-function-sections")?;
        }
        Self { explicit_values, ..Self::learn_wrapped(words, gpu)? }.without_any_of(&["/"])
    }

    /// The same for a link that the new driver's linker wrapper starts, which hears of fewer options.
    pub fn learn_wrapped(mut words: Vec<OsString>, gpu: &str) -> Result<Self> {
        // A clang whose triple names the GPU may not name it again.
        words.retain(|word| *word != *format!("-plugin-opt=mcpu={gpu}"));
        let level = words.iter().position(|word| word == "-plugin-opt=O3");
        let head: Vec<OsString> = words.drain(..level.unwrap_or(0)).collect();
        for wanted in ["-plugin-opt=O3", "-plugin-opt=-probe", "--probe"] {
            take(&mut words, wanted)?;
        }
        take(&mut head.clone(), "-shared")?;
        let codegen_level = take(&mut words, "--lto-CGO3").is_ok();
        let whole_archive =
            take(&mut words, "--whole-archive").is_ok() && take(&mut words, "--no-whole-archive").is_ok();
        let dialect = Self { head, codegen_level, explicit_values: true, whole_archive, extra: words };
        // A word that names the GPU, the level or another of the probe's options would not hold for other lines.
        dialect.without_any_of(&[gpu, "O3", "probe", "cumode", "function-sections"])
    }

    fn without_any_of(self, marks: &[&str]) -> Result<Self> {
        match self.head.iter().chain(&self.extra).find(|word| marks.iter().any(|mark| word.contains(mark))) {
            Some(word) => bail!("its device link has {}, which hipdrv has no rule for", word.display()),
            None => Ok(self),
        }
    }
}
