//! Chooses the ROCm and the clang to use. Starts no process.

mod layouts;
mod wheels;

pub(super) use layouts::CLANG_FOLDERS;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Overlay;
use super::install::{HipVersion, Install, newest_first, resource_folder};
use crate::sys::env::Env;
use layouts::{MARKS, core_for, cores_in, has_only_device_libraries, is_rocm};

/// The LLVM that each HIP release came with, newest first. A much newer one fails on its headers.
const LLVM_OF_HIP: [((u32, u32), u32); 6] =
    [((7, 0), 20), ((6, 4), 19), ((6, 2), 18), ((5, 7), 17), ((5, 5), 16), ((5, 2), 15)];

pub struct Search<'a> {
    pub env: &'a Env,
    /// `clang++` or `clang`.
    pub driver: &'static str,
    /// `--rocm-path=`.
    pub rocm_path: Option<&'a Path>,
    /// The compiler that a launcher was handed.
    pub clang: Option<&'a Path>,
    /// Where `opt` and `usr` are.
    pub system: &'a Path,
}

pub fn discover(search: &Search) -> Result<Install> {
    let named_clang = search.named_clang()?;
    let install = |clang: PathBuf, root: Option<PathBuf>, chosen_by: &str| {
        let hip_version = root.as_deref().and_then(HipVersion::of);
        Ok(Install { clang, real_clang: None, root, chosen_by: chosen_by.to_owned(), hip_version })
    };
    if let Some((name, folder)) = search.named_root() {
        if let Some(overlay) = Overlay::around(&folder) {
            let clang = named_clang.unwrap_or(overlay.real_clangs.join(search.driver));
            return install(clang, Some(overlay.real_root), name);
        }
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        // Before ROCm 5.2, HIP had a folder of its own in the install.
        let outer =
            folder.parent().filter(|outer| name == "HIP_PATH" && folder.ends_with("hip") && is_rocm(outer));
        let root = outer.unwrap_or(&folder).to_owned();
        // The option stays on the line, so clang must find the ROCm in that very folder.
        let root = core_for(&root).filter(|_| search.rocm_path.is_none()).unwrap_or(root);
        if !is_rocm(&root) {
            if let Some(core) = core_for(&root) {
                let (root, core) = (root.display(), core.display());
                bail!("{name} names '{root}', which only holds ROCms\n  help: name '{core}'");
            }
            return search.wrong(name, &root, "is not a ROCm", MARKS.map(|mark| root.join(mark)).to_vec());
        }
        return match named_clang.or_else(|| search.clang_of(&root)) {
            Some(clang) => install(clang, Some(root), name),
            None => search.wrong(name, &root, "has no clang", search.clang_candidates(&root)),
        };
    }
    if let Some(clang) = named_clang {
        // Only a clang that is part of no ROCm borrows one. A launcher that is left knows its own.
        let borrowed = || search.unnamed_roots().next().map(|(_, root)| root);
        let is_launcher = wheels::is_launcher(&clang);
        let root = if is_launcher { None } else { Install::root_of(&clang).or_else(borrowed) };
        // Such a clang finds HIP by itself, and any ROCm that we named would hide its device libraries.
        let root = root.filter(|root| !(clang.starts_with(root) && has_only_device_libraries(root)));
        let why = if search.clang.is_some() { "the launcher's compiler" } else { "HIP_CLANG_PATH" };
        return install(clang, root, why);
    }
    for (why, root) in search.unnamed_roots() {
        if let Some(clang) = search.clang_of(&root) {
            return install(clang, Some(root), why);
        }
    }
    let on_path = search.env.folders("PATH").into_iter().map(|folder| folder.join(search.driver));
    let mut candidates = on_path.chain(search.clang_candidates(&search.system.join("usr")));
    let clang = candidates.find(|path| is_other_program(path));
    let clang = clang.context(
        "found no ROCm and no clang: looked at hipconfig on PATH, /opt/rocm, /opt/rocm-* and /usr\n  \
         help: install ROCm (on Debian and Ubuntu: apt install hipcc), or set ROCM_PATH",
    )?;
    install(
        clang.clone(),
        Install::root_of(&clang).filter(|root| !has_only_device_libraries(root)),
        "the only clang found",
    )
}

impl Search<'_> {
    fn named_root(&self) -> Option<(&'static str, PathBuf)> {
        let named = self.rocm_path.map(|path| ("--rocm-path", path.to_owned()));
        let variable = |name| Some((name, self.env.path(name)?));
        named.or_else(|| variable("ROCM_PATH")).or_else(|| variable("HIP_PATH"))
    }

    fn named_clang(&self) -> Result<Option<PathBuf>> {
        if let Some(clang) = self.clang {
            return Ok(Some(self.past_launcher(std::path::absolute(clang)?)));
        }
        let Some(folder) = self.env.path("HIP_CLANG_PATH") else { return Ok(None) };
        let folder = Overlay::around(&folder).map_or(folder, |overlay| overlay.real_clangs);
        let plain = std::path::absolute(folder.join(self.driver))?;
        if is_other_program(&plain) {
            return Ok(Some(plain));
        }
        let launcher = plain.with_file_name(format!("amd{}", self.driver));
        if wheels::is_launcher(&launcher) {
            return Ok(Some(self.past_launcher(launcher)));
        }
        // Debian's hipconfig names /usr/bin, where each clang has a version in its name.
        let usr = self.system.join("usr");
        match (folder == usr.join("bin")).then(|| self.clang_of(&usr)).flatten() {
            Some(clang) => Ok(Some(clang)),
            None => self.wrong("HIP_CLANG_PATH", &folder, "has no clang", vec![plain]),
        }
    }

    /// A launcher costs a process for each job, and hides what really runs.
    fn past_launcher(&self, clang: PathBuf) -> PathBuf {
        // AMD's `amdclang++` is a link to this program, which runs the clang beside it and adds nothing.
        let launcher = clang.canonicalize().ok().filter(|real| real.ends_with("amdllvm"));
        if let Some(real) =
            launcher.map(|own| own.with_file_name(self.driver)).filter(|real| is_other_program(real))
        {
            return real;
        }
        let wheel = wheels::behind(&clang).filter(|wheel| !wheel.is_packed);
        wheel.and_then(|wheel| self.clang_of(&wheel.root)).unwrap_or(clang)
    }

    /// The installs that no option or variable names, strongest first.
    pub fn unnamed_roots(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let usr = self.system.join("usr");
        let on_path = self.env.folders("PATH").into_iter().find_map(|folder| {
            if let Ok(hipconfig) = folder.join("hipconfig").canonicalize() {
                return Some(("hipconfig on PATH", Install::root_of(&hipconfig)));
            }
            let prefix = folder.parent().filter(|prefix| prefix.join("conda-meta").is_dir())?;
            HipVersion::of(prefix)
                .map(|_| ("the conda environment on PATH", std::path::absolute(prefix).ok()))
        });
        let usual = self.system.join("opt/rocm");
        let versioned = newest_first(&self.system.join("opt"), "rocm-").into_iter();
        (on_path.and_then(|(why, root)| Some((why, root.filter(|root| *root != usr)?))).into_iter())
            .chain(core_for(&usual).is_none().then(|| ("the usual place", usual.clone())))
            .chain(cores_in(&usual).map(|root| ("a core in /opt/rocm", root)))
            .chain(versioned.map(|(_, root)| ("the newest in /opt", root)))
            .chain([("the distribution's", usr)])
            .filter(|(_, root)| is_rocm(root))
    }

    fn clang_of(&self, root: &Path) -> Option<PathBuf> {
        self.clang_candidates(root).into_iter().find(|path| is_other_program(path))
    }

    fn clang_candidates(&self, root: &Path) -> Vec<PathBuf> {
        let hip = HipVersion::of(root).map(|version| (version.major, version.minor));
        let wanted = LLVM_OF_HIP.iter().find(|(since, _)| Some(*since) <= hip).map(|(_, llvm)| *llvm);
        let clang_in = |folder: &Path| folder.join("bin").join(self.driver);
        let mut packaged = newest_first(&root.join("lib"), "llvm-");
        // First one that has the device libraries; else the nearest that is no older than HIP's own.
        packaged.sort_by_cached_key(|(version, folder)| {
            let has_libraries =
                resource_folder(&clang_in(folder)).is_some_and(|own| own.join("amdgcn").is_dir());
            let distance =
                wanted.and_then(|wanted| version[0].checked_sub(wanted)).filter(|_| !has_libraries);
            (!has_libraries, distance.unwrap_or(u32::MAX))
        });
        let own = CLANG_FOLDERS.iter().map(|folder| root.join(folder).join(self.driver));
        own.chain(packaged.iter().map(|(_, folder)| clang_in(folder))).chain([clang_in(root)]).collect()
    }

    fn wrong<T>(&self, name: &str, folder: &Path, problem: &str, looked_for: Vec<PathBuf>) -> Result<T> {
        let list: String = looked_for.iter().map(|path| format!("\n    {}", path.display())).collect();
        bail!(
            "{name} names '{}', which {problem}. Looked for:{list}\n  \
             help: correct {name}, or leave it out and hipdrv finds a ROCm itself",
            folder.display()
        )
    }
}

/// An executable that is not hipdrv under another name.
pub fn is_other_program(path: &Path) -> bool {
    let identity = |found: &fs::Metadata| (found.dev(), found.ino());
    fs::metadata(path).is_ok_and(|found| {
        let is_ours = fs::metadata("/proc/self/exe").is_ok_and(|own| identity(&own) == identity(&found));
        found.is_file() && found.permissions().mode() & 0o111 != 0 && !is_ours
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(files: &[&str]) -> String {
        let system = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| system.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, "HIP_VERSION_MAJOR=5\nHIP_VERSION_MINOR=2\nHIP_VERSION_PATCH=1\n").unwrap();
            fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let search = Search {
            env: &Env::default(),
            driver: "clang++",
            rocm_path: None,
            clang: None,
            system: system.path(),
        };
        discover(&search).unwrap().clang.strip_prefix(system.path()).unwrap().display().to_string()
    }

    #[test]
    fn opt_rocm_comes_first_then_its_cores_then_the_newest_version_then_the_distribution() {
        let files = [
            ["opt/rocm/.info/version", "opt/rocm/lib/llvm/bin/clang++"],
            ["opt/rocm/core/.info/version", "opt/rocm/core/lib/llvm/bin/clang++"],
            ["opt/rocm/core-10.0/.info/version", "opt/rocm/core-10.0/lib/llvm/bin/clang++"],
            ["opt/rocm/core-7.14/.info/version", "opt/rocm/core-7.14/lib/llvm/bin/clang++"],
            ["opt/rocm-6.10.0/.info/version", "opt/rocm-6.10.0/lib/llvm/bin/clang++"],
            ["opt/rocm-6.9.1/.info/version", "opt/rocm-6.9.1/llvm/bin/clang++"],
            ["usr/share/hip/version", "usr/lib/llvm-15/bin/clang++"],
        ];
        for first in 0..files.len() {
            assert_eq!(chosen(&files[first..].concat()), files[first][1]);
        }
    }

    #[test]
    fn a_distribution_gets_the_clang_that_fits_its_hip() {
        let clangs = [14, 15, 19].map(|version| format!("usr/lib/llvm-{version}/bin/clang++"));
        let mut files = vec!["usr/share/hip/version", &clangs[0], &clangs[1], &clangs[2]];
        assert_eq!(chosen(&files), clangs[1]);
        files.push("usr/lib/llvm-19/lib/clang/19/amdgcn/bitcode/ockl.bc");
        assert_eq!(chosen(&files), clangs[2]);
    }
}
