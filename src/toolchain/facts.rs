//! What one `clang -###` and one bundle show of a toolchain.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use super::lld_dialect::{LldDialect, PROBE_OPTIONS};
use super::{Cc1, Install};
use crate::formats::quoting;
use crate::sys::disk::{Stamp, scratch_folder};
use crate::sys::env::Env;
use crate::sys::process::capture;
use crate::text::{os, os_words};

/// Older clang lacks options that every job needs.
const OLDEST_CLANG: u32 = 15;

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
    pub lld: LldDialect,
    pub fat_binary_host_id: String,
    /// Whether the bundler gives every triple four parts and every id a last dash.
    pads_ids: bool,
    /// Whether a device job writes a depfile when asked in the usual way.
    pub device_depfiles: bool,
    /// Whether side files of a compile and link start with the program's name.
    pub prefixes_side_files: bool,
    pub include_folders: Vec<OsString>,
    pub library_folders: Vec<OsString>,
    pub clang_files: Watched,
    pub lld_files: Watched,
    /// Where a new configuration file or tool would appear.
    folders: Watched,
}

/// What `clang -###` printed.
pub struct Printed {
    pub text: Vec<u8>,
    pub commands: Vec<Vec<OsString>>,
}

impl Printed {
    pub fn of(clang: &Path, args: &[OsString]) -> Result<Self> {
        // Even under `-###` clang makes its temporary files, and clang 15 leaves their folders behind.
        let scratch = scratch_folder(&Env::of_process().temporary_folder())?;
        let mut command = Command::new(clang);
        let output =
            capture(command.arg("-###").args(args).env_remove("LIBRARY_PATH").env("TMPDIR", scratch))?;
        let text = output.stderr;
        ensure!(output.succeeded, "{} does not work here:\n{}", clang.display(), text.trim_end().as_bstr());
        Ok(Self { commands: quoting::printed_commands(&text), text })
    }

    fn field(&self, label: &str) -> impl Iterator<Item = OsString> {
        self.text.lines().filter_map(move |line| line.split_once_str(label)).map(|(_, value)| os(value))
    }

    pub fn front_ends(&self) -> impl Iterator<Item = Cc1> {
        self.commands.iter().cloned().filter_map(Cc1::new)
    }

    pub fn command_with(&self, word: &str) -> Option<&[OsString]> {
        self.commands
            .iter()
            .find(|command| command.iter().any(|own| own.starts_with(word)))
            .map(Vec::as_slice)
    }
}

/// A compile and link of an empty HIP source.
pub fn probe_line(options: &[OsString]) -> Vec<OsString> {
    let line = os_words(&["-nogpuinc", "-nogpulib", "-MD", "-x", "hip", "/dev/null"]);
    [options, &os_words(&PROBE_OPTIONS), &line].concat()
}

impl Facts {
    pub fn still_hold(&self) -> bool {
        let mut all = self.clang_files.iter().chain(&self.lld_files).chain(&self.folders);
        all.all(|(path, stamp)| Stamp::of(path.as_ref()) == *stamp)
    }

    pub(super) fn learn(install: &Install, options: &[OsString]) -> Result<Self> {
        let (printed, pads_ids) = std::thread::scope(|scope| {
            let pads_ids = scope.spawn(|| bundler_pads_ids(install));
            (Printed::of(&install.clang, &probe_line(options)), pads_ids.join().ok().flatten())
        });
        let mut printed = printed?;
        let config_files: Vec<OsString> = printed.field("Configuration file: ").collect();
        let labels = [
            "User configuration file directory: ",
            "System configuration file directory: ",
            "InstalledDir: ",
        ];
        let config_folders: Vec<OsString> = labels.iter().flat_map(|label| printed.field(label)).collect();
        let version =
            printed.field("clang version ").next().unwrap_or_default().to_string_lossy().into_owned();
        let major = version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0);
        if !config_files.is_empty() {
            // Hipdrv applies their options itself, so what it must know is clang without them.
            let mut bare: Vec<OsString> =
                options.iter().filter(|word| word.starts_with("--target=")).cloned().collect();
            bare.extend((major > OLDEST_CLANG).then(|| "--no-default-config".into()));
            printed = Printed::of(&install.clang, &probe_line(&bare))?;
        }
        let real_clang =
            printed.front_ends().next().map_or(install.clang.clone().into(), |cc1| cc1.words()[0].clone());
        let mut facts = Self {
            triple: printed.field("Target: ").next().unwrap_or_default().to_string_lossy().into_owned(),
            pads_ids: pads_ids.unwrap_or(major >= 17),
            version,
            major,
            real_clang,
            config_files,
            config_folders: config_folders.clone(),
            ..Self::default()
        };
        facts.unmodelled = facts.read_commands(&printed).err();
        facts.watch(install, config_folders);
        Ok(facts)
    }

    fn read_commands(&mut self, printed: &Printed) -> Result<(), String> {
        if self.major < OLDEST_CLANG {
            return Err(format!("it is not clang {OLDEST_CLANG} or later"));
        }
        let text = |word: &OsStr| word.to_string_lossy().into_owned();
        let front_ends: Vec<Cc1> = printed.front_ends().collect();
        let ([_, lld, bundler, _, link], [device, host]) = (&printed.commands[..], &front_ends[..]) else {
            return Err(
                "its jobs are not a device compile, lld, the bundler, a host compile and a link".into()
            );
        };
        let (Some(gpu), Some(object)) = (device.values("-target-cpu").next(), device.values("-o").next())
        else {
            return Err("its first job is no device compile".into());
        };
        if !device.has("-emit-obj")
            || !host.has("-fcuda-include-gpubinary")
            || !bundler.contains(&"-bundle-align=4096".into())
        {
            return Err("it builds the fat binary in another way".into());
        }
        self.default_gpu = text(gpu);
        self.lld = LldDialect::learn(lld, &self.default_gpu, object)?;
        let ids =
            bundler.iter().find_map(|word| word.strip_prefix("-targets=")).map(text).unwrap_or_default();
        match ids.split_once(',') {
            Some((host, device)) if device == format!("hipv4-amdgcn-amd-amdhsa--{}", self.default_gpu) => {
                self.fat_binary_host_id = self.host_id(host.trim_start_matches("host-"));
            }
            _ => return Err(format!("its bundle has the ids {ids}")),
        }
        self.device_depfiles = device.has("-dependency-file");
        self.prefixes_side_files = host.has("-dumpdir");
        let includes = host.values("-internal-isystem").chain(host.values("-internal-externc-isystem"));
        self.include_folders = includes.cloned().collect();
        self.library_folders =
            link.iter().filter_map(|word| word.strip_prefix("-L")).map(OsStr::to_owned).collect();
        Ok(())
    }

    fn watch(&mut self, install: &Install, config_folders: Vec<OsString>) {
        let stamped = |paths: Vec<PathBuf>| {
            paths.into_iter().map(|path| (path.clone().into(), Stamp::of(&path))).collect()
        };
        let real_clang = PathBuf::from(&self.real_clang);
        // A script in a tool's place most likely runs the tool beside the real clang.
        let real_lld = real_clang.with_file_name("ld.lld");
        let lld = install.tool_near("ld.lld", Some(&real_clang)).unwrap_or(real_lld.clone());
        self.clang_files =
            stamped([vec![install.clang.clone(), real_clang.clone()], libraries_of(&real_clang)].concat());
        self.lld_files = stamped([vec![lld, real_lld.clone()], libraries_of(&real_lld)].concat());
        let own = [&install.clang, &real_clang].map(|clang| clang.with_file_name(""));
        self.folders =
            stamped(own.into_iter().chain(config_folders.into_iter().map(PathBuf::from)).collect());
    }

    /// The id of the host's entry in a bundle.
    pub fn host_id(&self, triple: &str) -> String {
        let missing = 4usize.saturating_sub(triple.matches('-').count());
        format!("host-{triple}{}", "-".repeat(if self.pads_ids { missing } else { 0 }))
    }

    /// The id of a GPU's entry in a bundle of anything but code objects.
    pub fn device_id(&self, gpu: &impl std::fmt::Display) -> String {
        format!("hip-amdgcn-amd-amdhsa-{}{gpu}", if self.pads_ids { "-" } else { "" })
    }

    pub fn emits_relocatable(&self) -> bool {
        self.major >= 17
    }

    pub fn preprocessed_extension(&self) -> &'static str {
        if self.major >= 16 { "hipi" } else { "cui" }
    }
}

/// Has the toolchain's bundler write a bundle of nothing.
pub(super) fn empty_bundle(bundler: &Path, options: &[&str]) -> Option<Vec<u8>> {
    let targets = "-targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx906";
    let args = ["-type=bc", targets, "-input=/dev/null", "-input=/dev/null", "-output=-"];
    capture(Command::new(bundler).args(args).args(options))
        .ok()
        .filter(|output| output.succeeded)
        .map(|output| output.stdout)
}

fn bundler_pads_ids(install: &Install) -> Option<bool> {
    let bundle = empty_bundle(&install.tool("clang-offload-bundler").ok()?, &[])?;
    Some(crate::formats::bundle::read(&bundle).ok()?.first()?.id.ends_with('-'))
}

/// Most of a distribution's clang is in shared libraries. The loader lists them and runs nothing.
fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let listed = capture(Command::new(program).arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1"));
    let library = |line: &[u8]| Some(os(line.split_once_str(" => ")?.1.rsplit_once_str(" (")?.0).into());
    listed.map(|output| output.stdout.lines().filter_map(library).collect()).unwrap_or_default()
}
