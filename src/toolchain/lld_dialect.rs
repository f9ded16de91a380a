//! How one clang writes its device link, read from its own `-###`.

use std::ffi::OsString;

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

impl LldDialect {
    /// Fails, with the reason, where our own line for the probe could not be clang's.
    pub fn learn(line: &[OsString], gpu: &str, object: &OsString) -> Result<Self, String> {
        let args =
            if line.get(1).is_some_and(|word| word == "-flavor") { line.get(3..) } else { line.get(1..) };
        let mut words = args.unwrap_or_default().to_vec();
        let position = |words: &[OsString], wanted: &str| {
            words
                .iter()
                .position(|word| word == wanted)
                .ok_or_else(|| format!("its device link lacks {wanted}"))
        };
        let output = position(&words, "-o")?;
        words.drain(output..words.len().min(output + 2));
        let head: Vec<OsString> =
            words.drain(..position(&words, &format!("-plugin-opt=mcpu={gpu}"))?).collect();
        position(&head, "-shared")?;
        words.remove(0);
        words.retain(|word| word != object);
        let mut take = |wanted: &str| position(&words, wanted).map(|at| drop(words.remove(at)));
        for wanted in ["-plugin-opt=O3", "-plugin-opt=-mattr=+cumode", "-plugin-opt=-probe", "--probe"] {
            take(wanted)?;
        }
        let explicit_values = take("-plugin-opt=-function-sections=1").is_ok();
        if !explicit_values {
            take("-plugin-opt=-function-sections")?;
        }
        let codegen_level = take("--lto-CGO3").is_ok();
        let whole_archive = take("--whole-archive").is_ok() && take("--no-whole-archive").is_ok();
        // A word that names a file, the GPU or the level would not hold for other lines.
        let varies = |word: &&OsString| {
            word.contains("/") || word.contains(gpu) || word.contains("O3") || word.contains("probe")
        };
        match head.iter().chain(&words).find(varies) {
            Some(word) => {
                Err(format!("its device link has {}, which hipdrv has no rule for", word.display()))
            }
            None => Ok(Self { head, codegen_level, explicit_values, whole_archive, extra: words }),
        }
    }
}
