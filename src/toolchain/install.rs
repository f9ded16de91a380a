//! One ROCm and its clang, as far as the file system shows them.

use std::ffi::OsString;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::text::concat_os;

const VERSION_FILES: [&str; 3] = ["share/hip/version", "bin/.hipVersion", "hip/bin/.hipVersion"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HipVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: String,
    pub build: Option<String>,
}

impl fmt::Display for HipVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl HipVersion {
    pub fn of(root: &Path) -> Option<Self> {
        let text = VERSION_FILES.iter().find_map(|file| fs::read_to_string(root.join(file)).ok())?;
        let field =
            |name: &str| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()));
        Some(Self {
            major: field("HIP_VERSION_MAJOR=")?.parse().ok()?,
            minor: field("HIP_VERSION_MINOR=")?.parse().ok()?,
            patch: field("HIP_VERSION_PATCH=")?,
            build: field("HIP_VERSION_GITHASH=").filter(|hash| !hash.is_empty()),
        })
    }
}

#[derive(Debug, Clone)]
pub struct Install {
    pub clang: PathBuf,
    /// What a wrapper script in clang's place runs, once that is known.
    pub real_clang: Option<PathBuf>,
    /// None where there is a clang but no ROCm, which serves for `-nogpuinc -nogpulib`.
    pub root: Option<PathBuf>,
    /// Why this one was chosen.
    pub chosen_by: String,
    pub hip_version: Option<HipVersion>,
}

impl Install {
    pub fn tool(&self, name: &str) -> Result<PathBuf> {
        let resolved = fs::canonicalize(&self.clang).ok();
        let mut clangs = [Some(&*self.clang), resolved.as_deref(), self.real_clang.as_deref()];
        // A distribution's bin folder has the tools of its default LLVM, whichever clang was named.
        if self.clang.parent().is_some_and(|folder| folder == "/usr/bin" || folder == "/bin") {
            clangs.rotate_left(1);
        }
        let mut candidates: Vec<PathBuf> =
            clangs.iter().flatten().map(|clang| clang.with_file_name(name)).collect();
        candidates.dedup();
        let shown: Vec<String> = candidates.iter().map(|path| path.display().to_string()).collect();
        candidates.into_iter().find(|path| path.is_file()).with_context(|| {
            let help =
                format!("install the {name} of the same LLVM; 'hipdrv doctor' checks the whole toolchain");
            format!("there is no {name} beside clang: looked for {}\n  help: {help}", shown.join(", "))
        })
    }

    /// Returns the same clang with the ROCm in `root`, unless that is its own.
    pub fn with_root(&self, root: &Path) -> Option<Self> {
        let real = root.canonicalize().ok()?;
        let is_own = self.root.as_ref().and_then(|own| own.canonicalize().ok()).as_ref() == Some(&real);
        (!is_own).then(|| Self { hip_version: HipVersion::of(&real), root: Some(real), ..self.clone() })
    }

    /// Calls clang by the relative path `clang`, and names a ROCm in the current folder likewise.
    pub fn spelt_as(self, clang: &Path) -> Self {
        let here = std::env::current_dir().ok();
        let inside = |root: &Path| Some(root.strip_prefix(here.as_ref()?).ok()?.to_owned());
        let relative_root = self.root.as_deref().and_then(inside).filter(|way| way.file_name().is_some());
        let is_that_clang = std::path::absolute(clang).is_ok_and(|absolute| absolute == self.clang);
        if is_that_clang {
            Self { clang: clang.into(), root: relative_root.or(self.root), ..self }
        } else {
            self
        }
    }

    /// Clang's own folder of headers and libraries, found without asking it.
    pub fn resource_folder(&self) -> Option<PathBuf> {
        resource_folder(&self.clang).or_else(|| resource_folder(self.real_clang.as_ref()?))
    }

    pub fn device_libraries(&self) -> Option<PathBuf> {
        let root = self.root.as_ref()?;
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let own = self.resource_folder();
        let places =
            [Some(root.clone()), Some(root.join("lib/llvm")), own.clone(), own.map(|own| own.join("lib"))];
        let places =
            places.into_iter().flatten().chain([&multiarch, "lib64", "lib"].map(|lib| root.join(lib)));
        places.map(|place| place.join("amdgcn/bitcode")).find(|folder| folder.join("ockl.bc").is_file())
    }

    /// Whether this is a distribution's ROCm, spread over `/usr`.
    pub fn is_distribution(&self) -> bool {
        self.root.as_ref().is_none_or(|root| root.ends_with("usr"))
    }

    /// What makes clang use this ROCm and no other. Clang 15 cannot read Debian's layout by itself.
    pub fn flags(&self, with_device_libraries: bool) -> Vec<OsString> {
        let Some(root) = &self.root else { return Vec::new() };
        let mut flags = vec![concat_os!("--rocm-path=", root)];
        if !root.join(VERSION_FILES[1]).is_file() {
            flags.extend(self.hip_version.as_ref().map(|version| format!("--hip-version={version}").into()));
        }
        let elsewhere = self.device_libraries().filter(|folder| *folder != root.join("amdgcn/bitcode"));
        let elsewhere = elsewhere.filter(|_| with_device_libraries);
        flags.extend(elsewhere.map(|folder| concat_os!("--rocm-device-lib-path=", folder)));
        flags
    }

    pub fn has_builtins(&self) -> bool {
        let arch = std::env::consts::ARCH;
        let names = [
            format!("lib/linux/libclang_rt.builtins-{arch}.a"),
            format!("lib/{arch}-unknown-linux-gnu/libclang_rt.builtins.a"),
        ];
        self.resource_folder().is_some_and(|folder| names.iter().any(|name| folder.join(name).is_file()))
    }
}

pub(super) fn resource_folder(clang: &Path) -> Option<PathBuf> {
    let real = fs::canonicalize(clang).ok()?;
    newest_first(&real.parent()?.parent()?.join("lib/clang"), "").into_iter().next().map(|(_, folder)| folder)
}

/// The entries of `folder` named `PREFIX` and a version.
pub(super) fn newest_first(folder: &Path, prefix: &str) -> Vec<(Vec<u32>, PathBuf)> {
    let versioned = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let numbers =
            name.to_str()?.strip_prefix(prefix)?.split(['.', '-']).map_while(|part| part.parse().ok());
        Some((numbers.collect::<Vec<u32>>(), entry.path())).filter(|(version, _)| !version.is_empty())
    };
    let mut found: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(versioned).collect();
    found.sort_by(|a, b| b.cmp(a));
    found
}
