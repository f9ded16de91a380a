//! What only some lines need to know of a toolchain. Each answer is asked for once, and remembered.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use clap_lex::OsStrExt as _;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::facts::empty_bundle;
use super::printed::joined;
use super::probe_cache::Answer;
use super::{NewDriver, Printed, SpirvBuild, Toolchain, Unmodelled, new_driver};
use crate::args::{Gpu, GpuQueries};
use crate::formats::offload::{compressed, package};
use crate::gpu::SPIRV;
use crate::sys::disk::entry::Digest;
use crate::sys::disk::scratch_folder;
use crate::sys::env::Env;
use crate::sys::process::capture;
use crate::sys::time_zone::WatchedZone;
use crate::text::{concat_os, os_words, remove_each_once};

/// From this version on, the old offload driver no longer sorts GPUs by name.
const FIRST_WITH_OWN_ORDER: u32 = 23;

/// What the planner may ask of a toolchain. Most answers are remembered, so asking starts no process after
/// the first time.
pub trait Tools {
    /// Finds one of LLVM's tools, from this toolchain and no other.
    fn tool(&self, name: &str) -> Result<PathBuf>;
    /// Says whether lld has an LLVM option, which may instead be a compiler plugin's.
    fn lld_knows(&self, option: &OsStr) -> Result<bool>;
    /// Returns the arguments of clang's own device link, unless clang refuses `options`.
    fn device_link_words(&self, options: &[OsString], is_wrapped: bool) -> Result<Option<Vec<OsString>>>;
    /// Returns how clang builds `amdgcnspirv` under `options`.
    fn spirv_build(&self, options: &[OsString]) -> Result<SpirvBuild>;
    /// Says whether the front end has an option that a snapshot of its version may still lack.
    fn front_end_knows(&self, option: &str) -> bool;
    /// Returns the triple that the new driver gives each GPU.
    fn device_triples(&self, gpus: &[String]) -> Result<Vec<String>>;
    /// Returns the version of offload binary that the new driver writes, or the newest that we can.
    fn package_version(&self, driver: &NewDriver) -> Result<u32>;
    /// Returns what `--hip-link` adds to the host linker's words.
    fn runtime_words(&self, options: &[OsString]) -> Result<Vec<OsString>>;
    fn exists(&self, path: &Path) -> bool;
    /// Hashes a source's content. Only a plain file has a digest.
    fn source_digest(&self, path: &Path) -> Option<Digest>;
    /// Returns the bundler's method of compression, and its version of the header if the HIP runtime reads that.
    fn compression(&self) -> Result<(u16, compressed::Method)>;
    /// Lists the device libraries that clang links into HIP code.
    fn device_libraries(&self, options: &[OsString]) -> Result<Vec<OsString>>;
}

impl Toolchain {
    /// Puts GPUs, which come sorted by name, into the order in which clang builds and bundles them.
    pub fn order_gpus(&self, gpus: &mut [Gpu]) {
        if gpus.len() < 2 || self.facts.new_driver.is_some() || self.facts.major < FIRST_WITH_OWN_ORDER {
            return;
        }
        let names: Vec<String> = gpus.iter().map(|gpu| gpu.id.to_string()).collect();
        let ask = || Ok(self.printed_for(&names)?.commands.iter().find_map(|line| joined(line, "-targets=")));
        // If clang refuses a GPU, its compile says so.
        let ids = self.remembered(("order", self.facts.question_options(), &names), ask).ok().flatten();
        let ids: Vec<&str> = ids.iter().flat_map(|ids| ids.split(',')).collect();
        gpus.sort_by_cached_key(|gpu| ids.iter().position(|id| id.ends_with(&format!("-{}", gpu.id))));
    }

    pub fn remembered<T>(&self, question: impl Serialize, ask: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Clone + Send + 'static,
    {
        let question = (self.clang_identity(), self.lld_identity(), question);
        self.probes.memo(question, || ask().map(Answer)).map(|Answer(answer)| answer)
    }

    /// Remembers an answer that is the same on every machine. What a wrapper adds may not be.
    fn remembered_everywhere<T>(&self, question: impl Serialize, ask: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Clone + Send + 'static,
    {
        let of_programs = (self.clang_identity(), self.lld_identity(), &question);
        self.remembered(&question, || match self.is_clang_wrapped() {
            true => ask(),
            false => self.shared_answers.get_or_ask(of_programs, ask),
        })
    }

    /// Whether this clang reads the time zone when it expands a time macro, as every known one does.
    pub fn reads_zone_for_time_macros(&self, env: &Env) -> bool {
        let ask = || {
            let folder = scratch_folder(&env.temporary_folder())?;
            for (number, name) in ["__DATE__", "__TIME__", "__TIMESTAMP__"].into_iter().enumerate() {
                let (source, zones) = (folder.join("time.c"), folder.join(number.to_string()));
                std::fs::write(&source, name)?;
                let zone = WatchedZone::new(env, &zones)?;
                let mut clang = Command::new(&self.install.clang);
                capture(clang.arg("-E").arg(source).envs(zone.variables.clone()))?;
                if !zone.was_read() {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        self.remembered(("reads zone", env.get("SOURCE_DATE_EPOCH").is_some()), ask).unwrap_or(false)
    }

    /// What clang makes of an empty HIP source under `options`.
    pub(super) fn printed(&self, options: &[OsString]) -> Result<Printed> {
        let line = [&self.facts.question_options(), options, &os_words(&["-c", "-x", "hip", "/dev/null"])];
        Printed::of(&self.install.clang, &line.concat())
    }

    fn printed_for(&self, gpus: &[String]) -> Result<Printed> {
        self.printed(&gpus.iter().map(|gpu| concat_os!("--offload-arch=", gpu)).collect::<Vec<_>>())
    }
}

/// Picks the names of GPUs out of a tool's list.
fn gpu_names(text: &[u8]) -> Vec<String> {
    let names = text.lines().map(|line| line.trim().to_str_lossy().into_owned());
    names.filter(|name| name.starts_with("gfx") && name != "gfx000").collect()
}

impl GpuQueries for Toolchain {
    fn known_gpus(&self) -> Result<Vec<String>> {
        self.remembered("processors", || {
            let args = ["--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"];
            let output = capture(Command::new(&self.install.clang).args(args))?;
            Ok(gpu_names(&[output.stdout, output.stderr].concat()))
        })
    }

    fn native_gpus(&self, named_tool: Option<&Path>) -> Result<Vec<String>> {
        let in_rocm = |name: &str| {
            Some(self.install.root.as_ref()?.join("bin").join(name)).filter(|path| path.is_file())
        };
        let tool = named_tool.map(Path::to_owned).or_else(|| {
            let beside_clang = ["amdgpu-arch", "offload-arch"].iter().find_map(|name| self.tool(name).ok());
            beside_clang.or_else(|| in_rocm("offload-arch")).or_else(|| in_rocm("rocm_agent_enumerator"))
        });
        let help = "help: name the GPU, as in --offload-arch=gfx90a";
        let tool = tool.with_context(|| {
            format!("--offload-arch=native needs amdgpu-arch, which this toolchain lacks\n  {help}")
        })?;
        let output = capture(&mut Command::new(&tool))?;
        let gpus = gpu_names(&output.stdout);
        ensure!(
            output.succeeded && !gpus.is_empty(),
            "--offload-arch=native: {} finds no AMD GPU on this machine\n  {help}",
            tool.display()
        );
        Ok(gpus)
    }
}

impl Tools for Toolchain {
    fn tool(&self, name: &str) -> Result<PathBuf> {
        self.install.tool(name)
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn source_digest(&self, path: &Path) -> Option<Digest> {
        if path.is_file() { crate::sys::disk::digest(path).ok() } else { None }
    }

    fn device_link_words(&self, options: &[OsString], is_wrapped: bool) -> Result<Option<Vec<OsString>>> {
        let ask = || match &self.facts.new_driver {
            Some(driver) if is_wrapped => driver.lld_words(&self.printed(options)?),
            _ => {
                let printed = self.printed(&[options, &os_words(&["--cuda-device-only"])].concat())?;
                printed.lld_words().context("clang runs no device link")
            }
        };
        match self
            .remembered_everywhere(("lld words", self.facts.question_options(), options, is_wrapped), ask)
        {
            Err(error) if error.is::<Unmodelled>() => Err(error),
            words => Ok(words.ok()),
        }
    }

    fn spirv_build(&self, options: &[OsString]) -> Result<SpirvBuild> {
        let gpus = [SPIRV, &self.facts.default_gpu].map(|gpu| concat_os!("--offload-arch=", gpu));
        let ask = || SpirvBuild::read(&self.printed(&[options, &gpus].concat())?);
        // Clang looks for the translator to SPIR-V on the search path.
        let built =
            self.remembered(("spirv build", self.facts.question_options(), options, &self.search_path), ask);
        built.map_err(|error| Unmodelled(format!("it asks for SPIR-V, and {error:#}")).into())
    }

    fn front_end_knows(&self, option: &str) -> bool {
        let ask = || {
            let mut clang = Command::new(&self.install.clang);
            let output = capture(clang.args(["-Xclang", option, "-fsyntax-only", "-x", "c", "/dev/null"]))?;
            Ok(!output.stderr.contains_str("unknown argument"))
        };
        self.remembered(("front end option", option), ask).unwrap_or(true)
    }

    fn device_triples(&self, gpus: &[String]) -> Result<Vec<String>> {
        self.remembered_everywhere(("triples", self.facts.question_options(), gpus), || {
            let images: HashMap<_, _> = new_driver::images(&self.printed_for(gpus)?).into_iter().collect();
            let triple =
                |gpu| images.get(gpu).cloned().with_context(|| format!("clang builds nothing for {gpu}"));
            gpus.iter().map(triple).collect()
        })
    }

    fn package_version(&self, driver: &NewDriver) -> Result<u32> {
        self.remembered_everywhere("package version", || {
            let args = ["-o", "-", "--image=file=/dev/null,triple=amdgcn-amd-amdhsa,kind=hip"];
            let output = capture(Command::new(&driver.packager).args(args))?;
            let version = output.stdout.get(4..).and_then(<[u8]>::first_chunk);
            let version =
                version.with_context(|| format!("{} does not work here", driver.packager.display()))?;
            Ok(u32::from_le_bytes(*version).clamp(1, package::NEWEST_VERSION))
        })
    }

    /// This is never remembered, as it depends on where the runtime is installed.
    fn runtime_words(&self, options: &[OsString]) -> Result<Vec<OsString>> {
        let link = |more: &[&str]| -> Result<Vec<OsString>> {
            let printed = Printed::of(&self.install.clang, &[options, &os_words(more)].concat())?;
            let words = printed.commands.last().cloned().unwrap_or_default();
            // The linker wrapper's own options come first.
            let start = words.iter().position(|word| word.starts_with("--linker-path=")).unwrap_or(0);
            Ok(words.into_iter().skip(start + 1).collect())
        };
        let mut added = link(&["/dev/null", "--hip-link"])?;
        remove_each_once(&mut added, &link(&["/dev/null"])?);
        Ok(added)
    }

    fn lld_knows(&self, word: &OsStr) -> Result<bool> {
        let name = word.split_once("=").map_or(word, |(name, _)| name);
        self.remembered(("lld option", name), || {
            let mut lld = Command::new(self.tool("ld.lld")?);
            lld.arg(concat_os!("-plugin-opt=", name)).args(["-shared", "/dev/null", "-o/dev/null"]);
            let output = capture(&mut lld)?;
            Ok(!output.stderr.contains_str("Unknown command line argument"))
        })
    }

    fn compression(&self) -> Result<(u16, compressed::Method)> {
        let (asked, major) = (&self.asked_compression, self.facts.major);
        let (version, method) = self.remembered(("compression", asked), || {
            let bundle = empty_bundle(&self.tool("clang-offload-bundler")?, &["-compress"]).unwrap_or_default();
            compressed::format_of(&bundle).with_context(|| {
                format!("--offload-compress is newer than clang {major}\n  help: remove it, or use ROCm 6.2 or later")
            })
        })?;
        let reads_version_3 = self.install.hip_version.as_ref().is_none_or(|hip| hip.major >= 7);
        Ok((if asked.is_some() || reads_version_3 { version } else { version.min(2) }, method))
    }

    fn device_libraries(&self, options: &[OsString]) -> Result<Vec<OsString>> {
        self.remembered(("device libraries", options), || {
            let compile = os_words(&["--cuda-device-only", "-nogpuinc", "-S", "-x", "hip", "/dev/null"]);
            let printed = Printed::of(&self.install.clang, &[options, &compile].concat())?;
            let cc1 = printed.front_ends().next().context("clang runs no device compile")?;
            Ok(cc1.values("-mlink-builtin-bitcode").cloned().collect())
        })
    }
}
