//! What clang's new offload driver does in ways of its own. Its device links hide two levels down:
//! `clang-linker-wrapper` calls clang again for each GPU, and that call runs lld.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use super::lld_dialect::LldDialect;
use super::printed::{Printed, joined};
use super::{Cc1, Unmodelled};
use crate::formats::offload::package::{self, Image};
use crate::sys::process::capture;
use crate::text::{os, os_words};

/// Before this version, the new driver was not yet meant for HIP.
pub const OLDEST_CLANG: u32 = 22;
const WRAPPER_MARK: &str = "--emit-fatbin-only";
/// Hipdrv knows what the wrapper does with the options that start so.
const KNOWN_TO_WRAPPER: [&str; 6] = [
    WRAPPER_MARK,
    "--should-extract=",
    "--device-compiler=",
    "--device-linker=",
    "--host-triple=",
    "--linker-path=",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NewDriver {
    /// Of the links that the wrapper starts. A device-only line has the old driver's.
    pub lld: LldDialect,
    pub fat_binary_host_id: String,
    /// Whether device compiles get `-flto` unasked.
    pub defaults_to_lto: bool,
    /// Whether lld is told of `xnack` and `sramecc`, which later versions keep in the code.
    pub links_with_features: bool,
    /// The triple for all GPUs together.
    pub triple: String,
    /// Whether each GPU has another, such as `amdgpu9.06-amd-amdhsa`.
    pub has_triple_for_each_gpu: bool,
    pub packager: OsString,
    /// The wrapper's call of clang, before what the line adds.
    link_call: Vec<OsString>,
}

pub fn is_used_by(printed: &Printed) -> bool {
    printed.command_with("--linker-path=").is_some()
}

/// The GPU and triple of each image that the packager is given.
pub fn images(printed: &Printed) -> Vec<(String, String)> {
    let words = printed.command_with("--image=").unwrap_or_default();
    let image = |word: &OsString| {
        let fields: Vec<OsString> = word.strip_prefix("--image=")?.split(",").map(Into::into).collect();
        Some((joined(&fields, "arch=")?, joined(&fields, "triple=")?))
    };
    words.iter().filter_map(image).collect()
}

impl NewDriver {
    /// Fails, with the reason, where our plan for the probe could not be clang's.
    pub(super) fn learn(printed: &Printed, device: &Cc1, host: &Cc1) -> Result<Self> {
        let ([_, packager, wrapper, _, _], [(gpu, triple)]) = (&printed.commands[..], &images(printed)[..])
        else {
            bail!(
                "its jobs are not a device compile, the packager, the linker wrapper, a host compile and a link"
            );
        };
        let is_known = device.has("-emit-llvm-bc") && wrapper.contains(&WRAPPER_MARK.into());
        ensure!(is_known && gpu.starts_with("gfx"), "it builds the fat binary in another way");
        let [link, bundler] = &dry_run(printed, &[])?[..] else {
            bail!("its linker wrapper runs other jobs than a link and the bundler");
        };
        let ids = joined(bundler, "-targets=").unwrap_or_default();
        let host_id = ids.strip_suffix(&format!(",hip-amdgcn-amd-amdhsa--{gpu}"));
        let host_id = host_id.filter(|_| bundler.contains(&"-bundle-align=4096".into()));
        let common_triple =
            host.values("-aux-triple").next().map_or(triple.into(), |own| own.to_string_lossy());
        let mut driver = Self {
            fat_binary_host_id: host_id.with_context(|| format!("its bundle has the ids {ids}"))?.to_owned(),
            defaults_to_lto: device.joined("-flto=").next().is_some(),
            has_triple_for_each_gpu: common_triple != *triple,
            triple: common_triple.into(),
            packager: packager[0].clone(),
            link_call: without_files(link, gpu),
            ..Self::default()
        };
        let mut words = driver.lld_words(printed)?;
        let features = words.iter().position(|word| word == "-plugin-opt=-mattr=+xnack");
        driver.links_with_features = features.map(|at| words.remove(at)).is_some();
        driver.lld = LldDialect::learn_wrapped(words, gpu)?;
        Ok(driver)
    }

    /// The arguments that lld would get from the wrapper's call in `printed`.
    pub(super) fn lld_words(&self, printed: &Printed) -> Result<Vec<OsString>> {
        let wrapper = printed.command_with(WRAPPER_MARK).context("clang runs no linker wrapper")?;
        let without_triple = |value: &std::ffi::OsStr| match value.split_once("=") {
            Some((triple, rest)) if triple.starts_with("amdg") => rest.to_owned(),
            _ => value.to_owned(),
        };
        let values =
            |option| wrapper.iter().filter_map(move |word| word.strip_prefix(option)).map(without_triple);
        let link_call = self.link_call_for(printed, wrapper)?;
        let mut call = link_call[1..].to_vec();
        call.extend(values("--device-linker=").flat_map(|word| ["-Xlinker".into(), word]));
        call.extend(values("--device-compiler="));
        let link = Printed::of(link_call[0].as_ref(), &call)?;
        link.lld_words().context("its device link does not run lld")
    }

    /// Asks the wrapper itself about any option of its line that hipdrv does not know.
    fn link_call_for(&self, printed: &Printed, wrapper: &[OsString]) -> Result<Vec<OsString>> {
        let is_unknown = |word: &OsString| !KNOWN_TO_WRAPPER.iter().any(|known| word.starts_with(known));
        let unknown: Vec<OsString> = options_of(wrapper, printed).filter(is_unknown).collect();
        let (Some(first), Some((gpu, _))) = (unknown.first(), images(printed).pop()) else {
            return Ok(self.link_call.clone());
        };
        let settings = |bundler: &[OsString]| -> Vec<OsString> {
            bundler.iter().filter(|word| !word.contains("put=")).cloned().collect()
        };
        match (&dry_run(printed, &unknown)?[..], &dry_run(printed, &[])?[..]) {
            ([link, bundler], [_, usual]) if settings(bundler) == settings(usual) => {
                Ok(without_files(link, &gpu))
            }
            _ => bail!(Unmodelled(format!("its linker wrapper runs other jobs under {}", first.display()))),
        }
    }
}

/// Lists the words of the wrapper's line, less its output and its input.
fn options_of(wrapper: &[OsString], printed: &Printed) -> impl Iterator<Item = OsString> {
    let scratch = printed.scratch.to_string_lossy().into_owned();
    wrapper[1..].iter().filter(move |word| *word != "-o" && !word.contains(&scratch)).cloned()
}

/// Returns the commands that the wrapper's own line in `printed` would run.
pub(super) fn wrapper_commands(printed: &Printed) -> Result<Vec<Vec<OsString>>> {
    let wrapper = printed.command_with(WRAPPER_MARK).context("clang runs no linker wrapper")?;
    dry_run(printed, &options_of(wrapper, printed).collect::<Vec<_>>())
}

/// Returns the commands that the wrapper would run for the images of `printed`, under `options`. It prints them
/// with blanks unquoted, so every file gets a relative name.
fn dry_run(printed: &Printed, options: &[OsString]) -> Result<Vec<Vec<OsString>>> {
    let wrapper = printed.command_with(WRAPPER_MARK).context("clang runs no linker wrapper")?;
    let (targets, scratch) = (images(printed), &printed.scratch);
    let images = targets.iter().map(|(gpu, triple)| Image {
        extension: "o",
        strings: vec![("arch", gpu), ("triple", triple)],
        content: b"none",
    });
    package::write(&mut std::fs::File::create(scratch.join("probe"))?, 1, &images.collect::<Vec<_>>())?;
    let is_kept = |word: &&OsString| word.starts_with("--host-triple=") || word.starts_with("--linker-path=");
    let mut command = Command::new(&wrapper[0]);
    command.args(wrapper.iter().filter(is_kept)).args(options);
    command.args([WRAPPER_MARK, "--dry-run", "-o", "out", "probe"]);
    let output = capture(command.current_dir(scratch).env("TMPDIR", "."))?;
    let call = |line: &[u8]| {
        let (program, rest) = line.strip_prefix(b" \"")?.split_once_str("\" ")?;
        Some([program].into_iter().chain(rest.fields()).map(os).collect())
    };
    Ok(output.stderr.lines().filter_map(call).collect())
}

/// The call with no input or output of its own, and with a feature that shows whether lld gets it.
fn without_files(call: &[OsString], gpu: &str) -> Vec<OsString> {
    let (mut words, mut rest) = (vec![call[0].clone()], call[1..].iter());
    while let Some(word) = rest.next() {
        match word.to_str() {
            Some("-o" | "-dumpdir") => drop(rest.next()),
            _ if word.contains("probe-") => {}
            _ if word.starts_with("-mcpu=") && crate::gpu::processor(gpu).is_some_and(|row| row.xnack) => {
                words.push(format!("-mcpu={gpu}:xnack+").into());
            }
            _ => words.push(word.clone()),
        }
    }
    [words, os_words(&["/dev/null"])].concat()
}
