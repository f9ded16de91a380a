//! What one `clang -###` and one bundle show of a toolchain.

use std::ffi::{OsStr, OsString};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use super::features::Features;
use super::identity::{ProgramFile, identity};
use super::lld_dialect::{LldDialect, PROBE_OPTIONS};
use super::new_driver::{self, NewDriver};
use super::printed::{Printed, joined};
use super::probe_cache::ProbeCache;
use super::{Cc1, Install, SharedAnswers};
use crate::cache::{Area, Record};
use crate::sys::disk::Stamp;
use crate::sys::disk::entry::Digest;
use crate::sys::process::capture;
use crate::text::os_words;

/// Older clang lacks options that every job needs.
const OLDEST_CLANG: u32 = 15;

const OTHER_WAY: &str = "it builds the fat binary in another way";

type Watched = Vec<(OsString, Option<Stamp>)>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Why hipdrv cannot stand in for this clang's driver. The fields below it may then be empty.
    pub unmodelled: Option<String>,
    pub version: String,
    pub major: u32,
    pub triple: String,
    pub real_clang: OsString,
    pub config_files: Vec<OsString>,
    /// Where clang looks for one by its name, in order.
    pub config_folders: Vec<OsString>,
    pub default_gpu: String,
    pub features: Features,
    pub lld: LldDialect,
    pub fat_binary_host_id: String,
    /// None for the old offload driver.
    pub new_driver: Option<NewDriver>,
    /// The `-cc1` option that gives the host its fat binary.
    pub include_fat_binary: String,
    /// Whether the bundler gives every triple four parts and every id a last dash.
    pads_ids: bool,
    /// Whether side files of a compile and link start with the program's name.
    pub prefixes_side_files: bool,
    pub include_folders: Vec<OsString>,
    pub library_folders: Vec<OsString>,
    pub clang_files: Watched,
    lld_files: Watched,
    /// Of the content of those files.
    pub(super) clang_identity: Digest,
    pub(super) lld_identity: Digest,
    /// Where a new configuration file or tool would appear.
    folders: Watched,
}

/// Picks an offload driver, on a clang that may default to either.
fn driver_option(major: u32, is_new: bool) -> Option<OsString> {
    let old = (major >= new_driver::OLDEST_CLANG).then_some("--no-offload-new-driver");
    if is_new { Some("--offload-new-driver") } else { old }.map(Into::into)
}

/// A compile and link of an empty HIP source.
fn probe_line(options: &[OsString]) -> Vec<OsString> {
    let line = os_words(&["-nogpuinc", "-nogpulib", "-x", "hip", "/dev/null"]);
    [options, &os_words(&PROBE_OPTIONS), &line].concat()
}

impl Record for Facts {
    const NAME: &'static str = "facts";
    const VERSION: u32 = 4;
    const AREA: Area = Area::Toolchains;

    fn still_holds(&self) -> bool {
        let mut all = self.clang_files.iter().chain(&self.lld_files).chain(&self.folders);
        all.all(|(path, stamp)| Stamp::of(path.as_ref()) == *stamp)
    }
}

impl Facts {
    pub(super) fn learn(
        install: &Install,
        options: &[OsString],
        probes: &ProbeCache,
        shared: &SharedAnswers,
    ) -> Result<Self> {
        let ask_tools =
            || side_by_side(|| Features::ask(&install.clang, options), || bundler_pads_ids(install));
        let (printed, of_tools) = std::thread::scope(|scope| {
            // With a shared store, another machine has most likely asked already.
            let of_tools = shared.store.is_none().then(|| scope.spawn(ask_tools));
            // Programs with no build id are hashed while clang answers. `watch` recalls the digests.
            for program in [Some(install.clang.clone()), install.tool("ld.lld").ok()].into_iter().flatten() {
                scope.spawn(move || ProgramFile::of(&program, probes));
            }
            let printed = Printed::of(&install.clang, &probe_line(options));
            (printed, of_tools.and_then(|thread| thread.join().ok()))
        });
        let mut printed = printed?;
        let config_files: Vec<OsString> = printed.field("Configuration file: ").collect();
        let labels = ["User configuration file directory: ", "System configuration file directory: "];
        let labels = labels.iter().chain(&["InstalledDir: "]);
        let config_folders: Vec<OsString> = labels.flat_map(|label| printed.field(label)).collect();
        let version = printed.text_field("clang version ");
        let major = version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0);
        let (of_line, mut options) = (options, options.to_vec());
        if !config_files.is_empty() {
            // Hipdrv applies their options itself, so what it must know is clang without them.
            options.retain(|word| word.starts_with("--target="));
            options.extend((major > OLDEST_CLANG).then(|| "--no-default-config".into()));
            options.extend(driver_option(major, new_driver::is_used_by(&printed)));
            printed = Printed::of(&install.clang, &probe_line(&options))?;
        }
        let real_clang =
            printed.front_ends().next().map_or(install.clang.clone().into(), |cc1| cc1.words()[0].clone());
        let mut facts = Self {
            triple: printed.text_field("Target: "),
            version,
            major,
            real_clang,
            config_files,
            config_folders,
            ..Self::default()
        };
        facts.watch(install, probes);
        let question = ("features", facts.clang_identity, of_line, &facts.config_files);
        let (features, pads_ids) = match of_tools {
            Some(answers) => answers,
            None if facts.is_behind_wrapper(install) => ask_tools(),
            None => shared.get_or_ask(question, || Ok(ask_tools()))?,
        };
        (facts.features, facts.pads_ids) = (features.of_version(major), pads_ids.unwrap_or(major >= 17));
        options.push("--cuda-device-only".into());
        let device_only = || Printed::of(&install.clang, &probe_line(&options));
        facts.unmodelled = facts.read_commands(&printed, device_only).err().map(|error| format!("{error:#}"));
        Ok(facts)
    }

    pub(super) fn is_behind_wrapper(&self, install: &Install) -> bool {
        Stamp::of(&install.clang) != Stamp::of(self.real_clang.as_ref())
    }

    /// Fails, with the reason, where hipdrv cannot stand in for this clang.
    fn read_commands(
        &mut self,
        printed: &Printed,
        device_only: impl Fn() -> Result<Printed> + Sync,
    ) -> Result<()> {
        ensure!(self.major >= OLDEST_CLANG, "it is not clang {OLDEST_CLANG} or later");
        let front_ends: Vec<Cc1> = printed.front_ends().collect();
        let ([_, _, _, _, link], [device, host]) = (&printed.commands[..], &front_ends[..]) else {
            bail!("its jobs are not a device compile, lld, the bundler, a host compile and a link");
        };
        let options = ["-fcuda-include-gpubinary", "-foffload-include-binary"];
        self.include_fat_binary =
            options.into_iter().find(|option| host.has(option)).context(OTHER_WAY)?.into();
        if !new_driver::is_used_by(printed) {
            self.read_device_commands(printed)?;
        } else {
            let oldest = new_driver::OLDEST_CLANG;
            ensure!(self.major >= oldest, "hipdrv plans --offload-new-driver only from clang {oldest} on");
            let (driver, device_only) =
                side_by_side(|| NewDriver::learn(printed, device, host), &device_only);
            let mut driver = driver?;
            driver.fat_binary_host_id = self.host_id(driver.fat_binary_host_id.trim_start_matches("host-"));
            self.new_driver = Some(driver);
            self.default_gpu = new_driver::images(printed).swap_remove(0).0;
            self.read_device_commands(&device_only.ok().context("it cannot compile for the device alone")?)?;
        }
        self.prefixes_side_files = host.has("-dumpdir");
        let includes = host.values("-internal-isystem").chain(host.values("-internal-externc-isystem"));
        self.include_folders = includes.cloned().collect();
        self.library_folders =
            link.iter().filter_map(|word| word.strip_prefix("-L")).map(OsStr::to_owned).collect();
        Ok(())
    }

    /// The compile, lld and the bundler, which under the new driver only a device-only line has.
    fn read_device_commands(&mut self, printed: &Printed) -> Result<()> {
        let device = printed.front_ends().next().filter(|device| device.has("-emit-obj"));
        let lld = device.and(printed.lld_words()).context(OTHER_WAY)?;
        let bundler = printed.command_with("-bundle-align=4096").context(OTHER_WAY)?;
        let of_new_driver = self.new_driver.as_ref().map(|_| self.default_gpu.clone());
        self.default_gpu = joined(&lld, "-plugin-opt=mcpu=").or(of_new_driver).context(OTHER_WAY)?;
        self.lld = LldDialect::learn(lld, &self.default_gpu)?;
        let ids = joined(bundler, "-targets=").unwrap_or_default();
        let host = ids.strip_suffix(&format!(",hipv4-amdgcn-amd-amdhsa--{}", self.default_gpu));
        let host = host.with_context(|| format!("its bundle has the ids {ids}"))?;
        self.fat_binary_host_id = self.host_id(host.trim_start_matches("host-"));
        Ok(())
    }

    /// What makes a question's clang work as the probed one does, whatever its configuration files say.
    pub(super) fn question_options(&self) -> Vec<OsString> {
        let mut options = os_words(&["-nogpuinc", "-nogpulib", &format!("--target={}", self.triple)]);
        options.extend((self.major > OLDEST_CLANG).then(|| "--no-default-config".into()));
        options.extend(driver_option(self.major, self.new_driver.is_some()));
        options
    }

    fn watch(&mut self, install: &Install, probes: &ProbeCache) {
        let real_clang = PathBuf::from(&self.real_clang);
        // A script in a tool's place most likely runs the tool beside the real clang.
        let real_lld = real_clang.with_file_name("ld.lld");
        let install = Install { real_clang: Some(real_clang.clone()), ..install.clone() };
        let lld = install.tool("ld.lld").unwrap_or(real_lld.clone());
        let examine = |called: &Path, real: &Path| -> (Digest, Watched) {
            let programs = [called, real].map(|path| ProgramFile::of(path, probes));
            let libraries = ProgramFile::libraries_of(real, probes);
            let files = programs.iter().chain(&libraries).map(|file| (file.path.clone().into(), file.stamp));
            (identity(&programs, &libraries), files.collect())
        };
        ((self.clang_identity, self.clang_files), (self.lld_identity, self.lld_files)) =
            side_by_side(|| examine(&install.clang, &real_clang), || examine(&lld, &real_lld));
        let own = [&install.clang, &real_clang].map(|clang| clang.with_file_name(""));
        let folders = own.into_iter().chain(self.config_folders.iter().map(PathBuf::from));
        self.folders = folders.map(|path| (path.clone().into(), Stamp::of(&path))).collect();
    }

    /// The id of the host's entry in a bundle.
    pub fn host_id(&self, triple: &str) -> String {
        let missing = 4usize.saturating_sub(triple.matches('-').count());
        format!("host-{triple}{}", "-".repeat(if self.pads_ids { missing } else { 0 }))
    }

    /// The id of a GPU's entry in a bundle of anything but code objects.
    pub fn device_id(&self, triple: &str, gpu: &impl std::fmt::Display) -> String {
        format!("hip-{triple}-{}{gpu}", if self.pads_ids { "-" } else { "" })
    }

    /// From clang 23 the old driver gives a GPU's early stages LTO, but only in a call for both sides.
    pub fn shows_stages_with_lto(&self) -> bool {
        self.major >= 23 && self.new_driver.is_none()
    }

    pub fn preprocessed_extension(&self) -> &'static str {
        if self.major >= 16 { "hipi" } else { "cui" }
    }
}

fn side_by_side<A, B: Send>(one: impl FnOnce() -> A, other: impl FnOnce() -> B + Send) -> (A, B) {
    std::thread::scope(|scope| {
        let other = scope.spawn(other);
        (one(), other.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// Has the toolchain's bundler write a bundle of nothing.
pub(super) fn empty_bundle(bundler: &Path, options: &[&str]) -> Option<Vec<u8>> {
    let targets = "-targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx906";
    let args = ["-type=bc", targets, "-input=/dev/null", "-input=/dev/null", "-output=-"];
    let output = capture(Command::new(bundler).args(args).args(options)).ok()?;
    output.succeeded.then_some(output.stdout)
}

fn bundler_pads_ids(install: &Install) -> Option<bool> {
    let bundle = empty_bundle(&install.tool("clang-offload-bundler").ok()?, &[])?;
    Some(crate::formats::offload::bundle::read(&bundle).ok()?.first()?.id.ends_with('-'))
}
