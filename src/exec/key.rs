//! All that decides a compile's result, but for the files that it reads.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use super::{CompileInvocation, Session};
use crate::events::Purpose;
use crate::formats::text::quoting;
use crate::job::{Arg, args};
use crate::run::Task;
use crate::sys::disk::entry::{Digest, digest_of, hex};
use crate::sys::disk::{self, Stamp};
use crate::text::concat_os;

const ASK_WRAPPER: Purpose = Purpose("ask-wrapper");
/// Clang reads these variables.
const CLANG_VARIABLES: &str = "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH OBJC_INCLUDE_PATH OBJCPLUS_INCLUDE_PATH \
    SOURCE_DATE_EPOCH HIP_DEVICE_LIB_PATH ROCM_PATH HIP_PATH COMPILER_PATH RC_DEBUG_OPTIONS RC_DEBUG_PREFIX_MAP \
    CLANG_NO_DEFAULT_CONFIG LLVM_OVERRIDE_PRODUCER";
/// Words of a `-cc1` line that differ between the units of one target. Each but the joined ones has a value.
const OF_ONE_UNIT: &str = "-o -main-file-name -fcuda-include-gpubinary -split-dwarf-file -split-dwarf-output -dumpdir \
    -cuid= -object-file-name= -fdebug-compilation-dir= -fcoverage-compilation-dir=";

/// What all of a compile's keys start from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compiler {
    pub clang: Digest,
    pub variables: Vec<(String, OsString)>,
    /// What `-march=native` stands for.
    pub cpu: Vec<String>,
    /// What a wrapper adds to the front end's line, with the program that it runs.
    pub wrapper: Option<Digest>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompileKey {
    pub compiler: Compiler,
    /// The flags and the action, with no path of ours or of the checkout in them.
    pub words: Vec<OsString>,
    pub source: Digest,
}

pub fn own_cpu() -> Vec<String> {
    let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let first = text.lines().take_while(|line| !line.is_empty());
    let names = ["model", "cpu family", "flags", "Features", "CPU "];
    first.filter(|line| names.iter().any(|name| line.starts_with(name))).map(str::to_owned).collect()
}

/// Arguments with no path of ours in them: an input counts by its content, an output by its place.
pub fn stable_words(task: &Task, args: &[Arg]) -> Option<Vec<OsString>> {
    let stable = |arg: &Arg| match arg {
        Arg::Text(text) => Some(text.clone()),
        Arg::File(prefix, file) => Some(match task.job.outputs.iter().position(|output| output == file) {
            Some(position) => concat_os!(prefix, format!("\0output {position}")),
            None => concat_os!(prefix, "\0", hex(&disk::digest(task.path(*file)).ok()?)),
        }),
    };
    args.iter().map(stable).collect()
}

/// Clang shows a valid epoch only in the time macros, whose users are not cached. Many builds set it to the
/// time of the last commit, and would never hit.
fn is_valid_epoch(value: &OsString) -> bool {
    const END_OF_YEAR_9999: u64 = 253_402_300_799;
    let digits = value.to_str().filter(|text| !text.starts_with('+'));
    digits.and_then(|text| text.parse().ok()).is_some_and(|seconds: u64| seconds <= END_OF_YEAR_9999)
}

impl Compiler {
    /// Describes clang as it is for every compile of the session.
    pub fn of(session: &Session) -> Self {
        let set = CLANG_VARIABLES
            .split_ascii_whitespace()
            .filter_map(|name| Some((name.into(), session.env.get(name)?.into())));
        let variables =
            set.filter(|(name, value)| name != "SOURCE_DATE_EPOCH" || !is_valid_epoch(value)).collect();
        Self { clang: session.toolchain.clang_identity(), variables, ..Self::default() }
    }
}

impl CompileInvocation<'_> {
    /// Returns `None` if the source is no plain file, or a wrapper does not say what it runs.
    pub async fn key(&self) -> Result<Option<CompileKey>> {
        let mut compiler = Compiler::of(self.context.session);
        if self.policy.uses_own_cpu {
            compiler.cpu = own_cpu();
        }
        if self.context.session.is_clang_wrapped {
            let Some(added) = self.ask_wrapper().await? else { return Ok(None) };
            compiler.wrapper = Some(added);
        }
        let source = self.context.session.files.digest(&self.policy.source);
        Ok(source.zip(self.key_words()).map(|(source, words)| CompileKey { compiler, words, source }))
    }

    /// Returns `flags` and the action, with no path of ours or of the checkout in them.
    pub fn portable_words(&self, flags: &[OsString]) -> Option<Vec<OsString>> {
        let action = stable_words(&self.task, &self.compile.action)?;
        Some(flags.iter().chain(&action).map(|word| self.policy.location.portable(word).clone()).collect())
    }

    fn key_words(&self) -> Option<Vec<OsString>> {
        let mut words = self.portable_words(&self.compile.flags)?;
        words.extend((!self.lists_system_headers()).then(|| "-MMD".into()));
        if self.policy.lacks_unit_id {
            let source = fs::metadata(&self.policy.source).ok()?;
            words.push(format!("\0{} {}", source.dev(), source.ino()).into());
        }
        Some(words)
    }

    /// A wrapper's flags come from files and variables that only it knows, so it is asked each time.
    pub async fn ask_wrapper(&self) -> Result<Option<Digest>> {
        let mut process =
            self.process(ASK_WRAPPER, [self.flags(), self.compile.action.clone(), args!["-###"]].concat());
        process.launch.variables.push(("TMPDIR", self.task.workspace.scratch().into()));
        let ran = self.context.run(process).await?;
        let Ok([cc1]) = <[Vec<OsString>; 1]>::try_from(quoting::printed_commands(&ran.messages())) else {
            return Ok(None);
        };
        let own: HashSet<&OsString> = self.compile.flags.iter().collect();
        let (mut words, mut kept) = (cc1.iter(), Vec::new());
        let mut accounted_for = HashSet::new();
        while let Some(word) = words.next() {
            let of_unit = OF_ONE_UNIT
                .split_ascii_whitespace()
                .find(|known| word == known || known.ends_with('=') && word.starts_with(known));
            let has_value = ["-D", "-U", "-I", "-isystem", "-iquote"].iter().any(|known| word == known);
            match (of_unit, has_value.then(|| words.next()).flatten()) {
                (Some(known), _) if !known.ends_with('=') => _ = words.next(),
                (Some(known), _)
                    if !known.contains("-dir=")
                        || word.strip_prefix(known)
                            == Some(self.policy.location.current_folder.as_os_str()) => {}
                // The line's own macros and folders are in each key that they bear on. Their order is not.
                (_, Some(value))
                    if (own.contains(value) || own.contains(&concat_os!(word, value)))
                        && accounted_for.insert(value) =>
                {
                    kept.push(None);
                    kept.dedup();
                }
                (_, value) => {
                    kept.push(Some((word, value)).filter(|_| Path::new(word) != self.policy.source))
                }
            }
        }
        let is_known = Path::new(&cc1[0]) == Path::new(&self.context.session.toolchain.facts.real_clang);
        Ok(ran.succeeded().then(|| digest_of(&(kept, Stamp::of(cc1[0].as_ref()).filter(|_| !is_known)))))
    }
}
