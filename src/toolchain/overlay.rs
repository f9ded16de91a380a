//! An *overlay* is a folder that looks like a ROCm, in which the compilers are hipdrv and all else is a link to
//! the real one's. It serves builds that test the compiler's name, or call `$ROCM_HOME/bin/hipcc` outright.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use super::Install;
use super::discover::CLANG_FOLDERS;

/// These two links lead to the real ROCm, and to the folder of its clang.
const REAL_ROOT: &str = ".hipdrv-rocm";
const REAL_CLANGS: &str = ".hipdrv-clangs";
const CLANGS: [&str; 4] = ["clang", "clang++", "amdclang", "amdclang++"];
/// A compiler lies at most this many levels inside an overlay.
const MAX_DEPTH: usize = 5;

pub struct Overlay {
    pub folder: PathBuf,
    pub real_root: PathBuf,
    pub real_clangs: PathBuf,
}

impl Overlay {
    /// Finds the overlay that `path` is, or lies in.
    pub fn around(path: &Path) -> Option<Self> {
        std::path::absolute(path).ok()?.ancestors().take(MAX_DEPTH + 1).find_map(Self::at)
    }

    fn at(folder: &Path) -> Option<Self> {
        let real = |name: &str| fs::read_link(folder.join(name)).ok();
        Some(Self { folder: folder.into(), real_root: real(REAL_ROOT)?, real_clangs: real(REAL_CLANGS)? })
    }

    /// Makes an overlay of `install` in a new or empty folder, or in the place of an earlier overlay.
    pub fn make(folder: &Path, install: &Install, hipdrv: &Path) -> Result<Self> {
        let real_root = install.root.clone().context("found no ROCm\n  help: set ROCM_PATH")?;
        let real_clang = install.clang.canonicalize()?;
        // A distribution's `clang++-21` has its plain name only in the folder of its LLVM.
        let named = if install.clang.ends_with("clang++") { &install.clang } else { &real_clang };
        let overlay =
            Self { folder: std::path::absolute(folder)?, real_root, real_clangs: named.with_file_name("") };
        let is_empty = fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none());
        ensure!(
            is_empty || folder.join(REAL_ROOT).is_symlink(),
            "{} is not empty\n  help: name a new folder",
            folder.display()
        );
        overlay.link_all(hipdrv).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(overlay)
    }

    pub fn clang_folder(&self) -> PathBuf {
        self.folder.join(CLANG_FOLDERS[0])
    }

    fn link_all(&self, hipdrv: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // This link goes last and comes first, so that an interrupted run can be repeated.
        remove_links(&self.folder, REAL_ROOT.as_ref())?;
        replace_link(&self.real_root, &self.folder.join(REAL_ROOT))?;
        symlink(&self.real_clangs, self.folder.join(REAL_CLANGS))?;
        let own = CLANG_FOLDERS[1..].iter().filter(|way| self.real_root.join(way).is_dir());
        let ways: Vec<&Path> = own.chain(&["bin"]).map(Path::new).collect();
        mirror(&self.real_root, &self.folder, &ways)?;
        // Every overlay has AMD's `llvm/bin`, whatever the layout of the real ROCm.
        let llvm = self.folder.join("llvm");
        let _ = fs::remove_file(&llvm);
        mirror(self.real_clangs.parent().unwrap_or(&self.real_clangs), &llvm, &[])?;
        let _ = fs::remove_file(self.clang_folder());
        mirror(&self.real_clangs, &self.clang_folder(), &[])?;
        for folder in ways.iter().map(|way| self.folder.join(way)).chain([self.clang_folder()]) {
            fs::create_dir_all(&folder)?;
            CLANGS.iter().try_for_each(|name| replace_link(hipdrv, &folder.join(name)))?;
        }
        replace_link(hipdrv, &self.folder.join("bin/hipcc"))
    }
}

/// Links each entry of `from` into `to`. The folders on one of `ways` become real ones, filled likewise.
fn mirror(from: &Path, to: &Path, ways: &[&Path]) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let rests: Vec<&Path> = ways.iter().filter_map(|way| way.strip_prefix(&name).ok()).collect();
        if !rests.is_empty() {
            mirror(&from.join(&name), &to.join(&name), &rests)?;
        } else if !to.join(&name).exists() {
            symlink(from.join(&name), to.join(&name))?;
        }
    }
    Ok(())
}

/// Fails on anything but a link, which may be the user's.
fn replace_link(target: &Path, link: &Path) -> io::Result<()> {
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    symlink(target, link)
}

/// Removes the links of an earlier overlay and the folders that this empties, and nothing else.
fn remove_links(folder: &Path, spared: &OsStr) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_links(&entry.path(), spared)?;
            let _ = fs::remove_dir(entry.path());
        } else if entry.file_type()?.is_symlink() && entry.file_name() != spared {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
