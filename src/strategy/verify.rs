//! `HIPDRV_VERIFY`: runs a job that took a shortcut plainly as well, and compares.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use bstr::ByteSlice;

use super::Build;
use super::account::Served;
use super::clang::Attempt;
use super::compile::{Compiled, Unit};
use super::jobs::{Purpose, Run};
use crate::cache::{self, ActionKey, Cache, Kind, Store};
use crate::diagnostics::without_colour;
use crate::formats::elf::symbol_contents;
use crate::formats::text::depfile;
use crate::job::{Side, args};
use crate::run::say;
use crate::sys::disk::entry::Digest;
use crate::sys::disk::{Input, digest};
use crate::text::concat_os;
use crate::toolchain::Cc1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortcut {
    Cache,
    HeaderReuse,
    KnownBackEnd,
    Twin,
    Cluster,
}

impl Shortcut {
    fn name(self) -> &'static str {
        match self {
            Self::Cache => "a cached result",
            Self::HeaderReuse => "header reuse",
            Self::KnownBackEnd => "skipping a known back end",
            Self::Twin => "a twin GPU's result",
            Self::Cluster => "the cluster",
        }
    }
}

/// What a job made, to be compared.
pub struct Made {
    outputs: Vec<Option<Digest>>,
    said: Vec<u8>,
    listed: Vec<Vec<u8>>,
}

pub fn is_drawn(cache: &Cache) -> bool {
    let share = cache.settings.verified_share;
    share > 0.0 && RandomState::new().hash_one(0) as f64 <= share * u64::MAX as f64
}

impl Build<'_> {
    fn distrust_key(&self, shortcut: Shortcut) -> ActionKey {
        ActionKey::new(Kind::Mark, &("distrusted", shortcut.name(), self.toolchain.clang_identity()))
    }

    /// False once the shortcut has made a difference with this clang.
    pub(super) fn trusts(&self, shortcut: Shortcut) -> bool {
        self.cache.as_ref().is_none_or(|cache| cache.local.get(&self.distrust_key(shortcut)).is_none())
    }
}

impl Run<'_> {
    /// The shortcuts that the job took, if it is among those to verify.
    pub fn shortcuts_to_verify(&self, cache: &Cache, reused_headers: bool) -> Option<Vec<Shortcut>> {
        let of_result = match self.story().served {
            Served::Hit | Served::SharedHit => Some(Shortcut::Cache),
            Served::StoppedEarly => Some(Shortcut::KnownBackEnd),
            Served::Twin => Some(Shortcut::Twin),
            Served::Remote | Served::RemoteHit => Some(Shortcut::Cluster),
            _ => None,
        };
        let taken: Vec<Shortcut> =
            of_result.into_iter().chain(reused_headers.then_some(Shortcut::HeaderReuse)).collect();
        (is_drawn(cache) && !taken.is_empty()).then_some(taken)
    }

    pub fn made(&self, depfile: Option<PathBuf>) -> Made {
        let listed =
            depfile::prerequisites(&depfile.and_then(|file| fs::read(file).ok()).unwrap_or_default());
        let said = without_colour(&fs::read(self.task.stderr()).unwrap_or_default()).into_owned();
        Made { outputs: cache::outputs(&self.task).map(|path| digest(path).ok()).collect(), said, listed }
    }

    /// Returns whether the two agree. `is_reordered` says that their code does, but for its order.
    pub fn judge(
        &self,
        cache: &Cache,
        taken: &[Shortcut],
        quick: &Made,
        plain: Option<&Made>,
        is_reordered: bool,
    ) -> Result<bool> {
        let difference = match plain {
            None => Some("exit status"),
            Some(plain) if plain.outputs != quick.outputs && !is_reordered => Some("code"),
            Some(plain) if plain.said != quick.said => Some("messages"),
            Some(plain) if plain.listed != quick.listed => Some("depfile"),
            Some(_) => None,
        };
        cache.count("verified", 1);
        let Some(difference) = difference else {
            let is_same = plain.is_some_and(|plain| plain.outputs == quick.outputs);
            self.note(if is_same {
                "verified: the same bytes"
            } else {
                "verified: the same code, in another order"
            });
            return Ok(true);
        };
        self.report_difference(cache, taken, difference)?;
        Ok(false)
    }

    pub fn report_difference(&self, cache: &Cache, taken: &[Shortcut], difference: &str) -> Result<()> {
        cache.count("differed", 1);
        let names: Vec<&str> = taken.iter().map(|shortcut| shortcut.name()).collect();
        let what = format!(
            "{} differs in its {difference} from a plain one, after {}",
            self.task.job,
            names.join(" and ")
        );
        if cache.settings.verified_share >= 1.0 {
            bail!("{what}\n  help: build with HIPDRV_CACHE=off, and report this as a fault of hipdrv");
        }
        let mut outcome = "it replaces the cached one";
        for &shortcut in taken.iter().filter(|&&shortcut| shortcut != Shortcut::Cache) {
            let _ = cache.local.mark(&self.build.distrust_key(shortcut));
            outcome = "that shortcut is off until 'hipdrv cache clear'";
        }
        say(format!("hipdrv: warning: {what}\n  note: the plain result is used, and {outcome}\n"));
        self.serve(Served::Ran, Default::default());
        Ok(())
    }
}

impl Unit<'_> {
    pub fn trusts(&self, shortcut: Shortcut) -> bool {
        self.clang.run.build.trusts(shortcut)
    }

    /// Makes an object of a compile's output that is IR or assembly, with no optimization.
    async fn as_object(&self, output: &Path, cc1: &Cc1) -> Result<PathBuf> {
        if Input::open(output)?.starts_with(&object::elf::ELFMAG) {
            return Ok(output.into());
        }
        let object = self.clang.run.new_file("o");
        let language = if cc1.has("-S") && !cc1.has("-emit-llvm") { "assembler" } else { "ir" };
        let mut args = args!["-c", "-w", "-O1", "-fno-lto", "-nogpulib", "-Xclang", "-disable-llvm-passes"];
        args.extend(cc1.values("-triple").map(|triple| concat_os!("--target=", triple).into()));
        if let Side::Device(gpu) = &self.clang.task.job.side {
            args.push(format!("-mcpu={gpu}").into());
        }
        args.extend(args!["-x", language, output, "-o", &object]);
        let ran = self.clang.run.one(self.clang.job(Purpose::Verify, args)).await?;
        ensure!(ran.succeeded(), "cannot verify {}: {}", self.clang.task.job, ran.said().as_bstr());
        Ok(object)
    }

    /// Leaves the plain compile's files in place, if there was one.
    pub async fn verify(&self, quick: Compiled) -> Result<Compiled> {
        let (clang, run) = (&self.clang, &self.clang.run);
        let taken = run.shortcuts_to_verify(self.cache, quick.code.reused_headers);
        let Some(taken) = taken.filter(|_| quick.exit.status.success()) else { return Ok(quick) };
        let depfile = clang.compile.depfile.map(|_| clang.depfile());
        let mut made = run.made(depfile.clone());
        let (output, quick_output) = (cache::outputs(&clang.task).next(), run.new_file("quick"));
        if let Some(output) = output.filter(|_| quick.code.reused_headers) {
            fs::copy(output, &quick_output)?;
        }
        let attempt = clang
            .attempt(Purpose::Verify, clang.flags(), !quick.code.same_for_versions.is_empty(), |_| None::<()>)
            .await?;
        let Attempt::Finished { ran, reads, front_end } = attempt else {
            bail!("internal error: a plain compile was stopped")
        };
        let plain = self.finish(ran, reads, front_end.as_deref(), None).await?.map_err(|why| anyhow!(why))?;
        let mut of_plain = plain.exit.status.success().then(|| run.made(depfile));
        let mut is_reordered = false;
        if let (Some(of_plain), Some(output), Some(cc1), true) =
            (&mut of_plain, output, &plain.cc1, quick.code.reused_headers)
        {
            made.listed.sort();
            of_plain.listed.sort();
            if made.outputs != of_plain.outputs {
                let [quick, plain] =
                    [self.as_object(&quick_output, cc1).await?, self.as_object(output, cc1).await?];
                let difference =
                    symbol_contents::first_difference(&Input::open(&quick)?, &Input::open(&plain)?)?;
                difference.iter().for_each(|symbol| run.note(format!("{symbol} differs")));
                is_reordered = difference.is_none();
            }
        }
        let agree = run.judge(self.cache, &taken, &made, of_plain.as_ref(), is_reordered)?;
        Ok(Compiled { is_stored: agree && quick.is_stored, ..plain })
    }
}
