//! All that decides a compile's result, but for the files that it reads.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use super::account::Miss;
use super::clang::Clang;
use super::jobs::Purpose;
use crate::cache::{ActionKey, Cache, Kind};
use crate::formats::text::quoting;
use crate::job::{Action, Arg, Plan, args};
use crate::run::Task;
use crate::sys::disk::entry::{Digest, digest_of, hex};
use crate::sys::disk::{self, Stamp};
use crate::text::concat_os;
use crate::toolchain::Toolchain;
use crate::trace::CauseKind;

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
pub struct Inputs {
    pub compiler: Compiler,
    /// The flags and the action, with no path of ours or of the checkout in them.
    pub words: Vec<OsString>,
    pub source: Digest,
}

/// The last run of one side of one source: it says why a job missed, and what it will cost.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastRun {
    pub inputs: Inputs,
    pub time: Duration,
    pub memory: u64,
}

/// Whether something other than the tool itself stands in clang's place, and in lld's.
pub fn wrappers(plan: &Plan, toolchain: &Toolchain) -> (bool, bool) {
    let is_script = |path: &Path| {
        let mut start = [0; 2];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
    };
    let real_clang = Path::new(&toolchain.facts.real_clang);
    let lld = plan.jobs.iter().find_map(|job| {
        if let Action::DeviceLink(command, _) = &job.action { Some(&command.program) } else { None }
    });
    (Stamp::of(&toolchain.install.clang) != Stamp::of(real_clang), lld.is_some_and(|lld| is_script(lld)))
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

impl Clang<'_> {
    /// None if the source is no plain file, or a wrapper does not say what it runs.
    pub async fn inputs(&self, cache: &Cache) -> Result<Option<Inputs>> {
        let (build, location) = (self.run.build, &self.cache_policy.location);
        let mut compiler = Compiler {
            clang: build.toolchain.clang_identity(),
            variables: cache.settings.variables.clone(),
            cpu: if self.cache_policy.uses_own_cpu { own_cpu() } else { Vec::new() },
            wrapper: None,
        };
        if build.is_clang_wrapped {
            let Some(added) = self.ask_wrapper().await? else { return Ok(None) };
            compiler.wrapper = Some(added);
        }
        let inputs = || {
            let action = stable_words(&self.task, &self.compile.action)?;
            let mut words: Vec<OsString> = self
                .compile
                .flags
                .iter()
                .chain(&action)
                .map(|word| location.portable(word).clone())
                .collect();
            words.extend((!self.lists_system_headers()).then(|| "-MMD".into()));
            // With no unit id, clang names symbols after the source's inode.
            let lacks_id = action.iter().any(|word| word == "-fuse-cuid=none");
            if lacks_id {
                let source = fs::metadata(&self.cache_policy.source).ok()?;
                words.push(format!("\0{} {}", source.dev(), source.ino()).into());
            }
            Some(Inputs { compiler, words, source: build.files.digest(&self.cache_policy.source)? })
        };
        Ok(inputs())
    }

    /// A wrapper's flags come from files and variables that only it knows, so it is asked each time.
    pub async fn ask_wrapper(&self) -> Result<Option<Digest>> {
        let mut job = self
            .job(Purpose::AskWrapper, [self.flags(), self.compile.action.clone(), args!["-###"]].concat());
        job.process.launch.variables.push(("TMPDIR", self.task.workspace.scratch().into()));
        let ran = self.run.one(job).await?;
        let Ok([cc1]) = <[Vec<OsString>; 1]>::try_from(quoting::printed_commands(&ran.said())) else {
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
                            == Some(self.cache_policy.location.current_folder.as_os_str()) => {}
                // The line's own macros and folders are in each key that they bear on. Their order is not.
                (_, Some(value))
                    if (own.contains(value) || own.contains(&concat_os!(word, value)))
                        && accounted_for.insert(value) =>
                {
                    kept.push(None);
                    kept.dedup();
                }
                (_, value) => {
                    kept.push(Some((word, value)).filter(|_| Path::new(word) != self.cache_policy.source))
                }
            }
        }
        let is_known = Path::new(&cc1[0]) == Path::new(&self.run.build.toolchain.facts.real_clang);
        Ok(ran.succeeded().then(|| digest_of(&(kept, Stamp::of(cc1[0].as_ref()).filter(|_| !is_known)))))
    }

    pub fn last_run_key(&self) -> ActionKey {
        let source = self.cache_policy.location.current_folder.join(&self.cache_policy.source);
        ActionKey::new(Kind::LastRun, &(source.as_os_str(), self.task.job.side.to_string()))
    }
}

/// An option as it may be shown. Its value may be a secret, as in `-DAPI_KEY=…`.
pub fn without_value(word: &OsStr) -> String {
    let word = word.to_string_lossy().replace('\0', "…");
    word.split_once('=').map_or(word.clone(), |(name, _)| format!("{name}="))
}

impl Inputs {
    /// Why the result of `earlier` does not serve.
    pub fn difference(&self, earlier: &Self, source: &Path) -> Miss {
        let (now, then) = (&self.compiler, &earlier.compiler);
        let only_in = |these: &Self, those: &Self| {
            let others: HashSet<&OsString> = those.words.iter().collect();
            let words = these.words.iter().filter(|word| !others.contains(word));
            // The unit id follows from the other options, so it is named last.
            words.min_by_key(|word| word.starts_with("-cuid=")).map(|word| without_value(word))
        };
        let variable = |these: &Compiler, those: &Compiler| {
            these.variables.iter().find(|one| !those.variables.contains(one)).cloned()
        };
        let option = |name: &str, text: String| Miss::new(CauseKind::OptionChanged, name, text);
        let is_id = |word: &String| word.starts_with("-cuid=");
        if now.clang != then.clang || now.cpu != then.cpu {
            return Miss::new(
                CauseKind::ToolchainChanged,
                "clang",
                if now.cpu == then.cpu { "clang changed" } else { "the CPU changed" },
            );
        }
        if let Some((name, _)) = variable(now, then).or_else(|| variable(then, now)) {
            return Miss::new(CauseKind::VariableChanged, &name, format!("the variable {name} changed"));
        }
        match (only_in(self, earlier), only_in(earlier, self)) {
            (Some(new), Some(old)) if new == old && !is_id(&new) => {
                option(&new, format!("{new} has another value"))
            }
            (Some(new), Some(old)) if !is_id(&new) && !is_id(&old) => {
                option(&new, format!("it has {new} in place of {old}"))
            }
            (Some(new), _) if !is_id(&new) => option(&new, format!("{new} was added")),
            (_, Some(old)) if !is_id(&old) => option(&old, format!("{old} was removed")),
            (Some(_), _) => {
                option("-cuid=", "its unit id changed, with -o or with another side's options".into())
            }
            _ if self.words != earlier.words => option("", "its options are in another order".into()),
            _ if now.wrapper != then.wrapper => {
                Miss::new(CauseKind::ToolchainChanged, "wrapper", "what clang's wrapper runs changed")
            }
            _ if self.source != earlier.source => Miss::of_file(CauseKind::SourceChanged, source, "changed"),
            _ => Miss::new(CauseKind::Evicted, "", "its last result is not in the cache"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::os_words;

    #[test]
    fn a_difference_is_named() {
        let with = |words: &[&str]| Inputs { words: os_words(words), ..Inputs::default() };
        let earlier = with(&["-O2", "-g", "-cuid=a"]);
        let variables = vec![("CPATH".into(), "x".into())];
        let cases = [
            (with(&["-O3", "-g", "-cuid=b"]), "it has -O3 in place of -O2"),
            (with(&["-O2", "-g", "-DX", "-cuid=b"]), "-DX was added"),
            (with(&["-O2", "-cuid=b"]), "-g was removed"),
            (with(&["-g", "-O2", "-cuid=a"]), "its options are in another order"),
            (Inputs { source: [1; 32], ..earlier.clone() }, "k.hip changed"),
            (
                Inputs { compiler: Compiler { variables, ..Compiler::default() }, ..earlier.clone() },
                "the variable CPATH changed",
            ),
        ];
        for (now, text) in cases {
            assert_eq!(now.difference(&earlier, "./k.hip".as_ref()).text, text);
            assert_ne!(ActionKey::new(Kind::Manifest, &now), ActionKey::new(Kind::Manifest, &earlier));
        }
    }
}
