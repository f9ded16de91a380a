//! Opens what `inspect` and `bundle` read, and walks the fat binaries in it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::formats::llvm::bitcode;
use crate::formats::offload::bundle::Entry;
use crate::formats::offload::kpack;
use crate::formats::offload::scan::{self, FatBinary};
use crate::inputs::members;
use crate::sys::disk::Input;

/// The place in a file where a fat binary was found.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct BundleOrigin {
    /// Bundles count from 1 over the whole file.
    #[serde(rename = "bundle")]
    pub number: usize,
    /// The archive member that holds it.
    pub member: Option<String>,
}

/// Calls `visit` for each fat binary in the file at `path`. Errors name the file and the member.
/// Returns the kpack archives that the code came from, if the file only refers to it.
pub fn walk(path: &Path, visit: impl FnMut(&BundleOrigin, &FatBinary) -> Result<()>) -> Result<Vec<PathBuf>> {
    walk_or_else(path, visit, refuse)
}

/// Does as [`walk`], and hands a file of another kind to `otherwise`, for a pipe can be read only once.
pub fn walk_or_else(
    path: &Path,
    mut visit: impl FnMut(&BundleOrigin, &FatBinary) -> Result<()>,
    mut otherwise: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Vec<PathBuf>> {
    let (mut number, mut kpacks) = (0, Vec::new());
    let mut visit = |member: Option<String>, fat_binary: &FatBinary| {
        number += 1;
        visit(&BundleOrigin { number, member }, fat_binary)
    };
    members::each(path, |part| {
        let member = part.member.map(members::printable);
        if part.data.starts_with(kpack::MAGIC) {
            return each_packed(kpack::read(part.data)?, |binary, code| visit(Some(binary.into()), code));
        }
        if !scan::recognises(part.data) {
            let Some(name) = member else { return otherwise(part.data) };
            if part.data.starts_with(bitcode::MAGIC) {
                let path = path.display();
                eprintln!("hipdrv: warning: {path}: skipped member {name}, which is LLVM bitcode");
            }
            // Archives may hold anything, and linkers pass over what they do not know.
            return Ok(());
        }
        if let Some(reference) = scan::kpack_reference(part.data)? {
            kpacks = follow(path, &reference, |code| visit(member.clone(), code))?;
            return Ok(());
        }
        scan::scan(part.data, &mut |fat_binary| {
            visit(member.clone(), &fat_binary)?;
            part.file.release_through(fat_binary.stored);
            Ok(())
        })
    })?;
    Ok(kpacks)
}

/// Puts packed code objects back together as the fat binaries that they were taken from.
fn each_packed(all: Vec<kpack::Packed>, mut visit: impl FnMut(&str, &FatBinary) -> Result<()>) -> Result<()> {
    let mut bundles: BTreeMap<_, Vec<_>> = BTreeMap::new();
    all.into_iter().for_each(|code| bundles.entry((code.binary, code.bundle)).or_default().push(code));
    for ((binary, _), codes) in bundles {
        let mut expanded = Vec::new();
        for code in &codes {
            expanded.push((format!("hipv4-amdgcn-amd-amdhsa--{}", code.target), code.content()?));
        }
        let entries: Vec<_> = expanded.iter().map(|(id, content)| Entry { id, content }).collect();
        let compressed = codes.iter().any(|code| code.compressed);
        visit(binary, &FatBinary { entries: &entries, compressed, stored: &[] })?;
    }
    Ok(())
}

/// Visits the code of the library at `path` in the archives that it names, and returns those that hold any.
fn follow(
    path: &Path,
    reference: &kpack::Reference,
    mut visit: impl FnMut(&FatBinary) -> Result<()>,
) -> Result<Vec<PathBuf>> {
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let patterns = Vec::from_iter(reference.search_paths.iter().map(|pattern| real.with_file_name(pattern)));
    let (mut archives, mut seen) = (Vec::new(), HashSet::new());
    for path in patterns.iter().flat_map(|pattern| files_like(pattern)) {
        if seen.insert(path.clone()) {
            archives.push((Input::open(&path)?, path));
        }
    }
    let (mut own, mut used) = (Vec::new(), Vec::new());
    for (archive, path) in &archives {
        let mut packed = kpack::read(archive).with_context(|| path.display().to_string())?;
        packed.retain(|code| code.binary == reference.binary);
        used.extend((!packed.is_empty()).then(|| path.clone()));
        own.extend(packed);
    }
    ensure!(
        !own.is_empty(),
        "its GPU code was moved to a kpack archive, and none that holds it is at {}\n  \
         help: install the device package for your GPU, or give the .kpack file itself",
        patterns.iter().map(|pattern| pattern.display().to_string()).collect::<Vec<_>>().join(" or ")
    );
    each_packed(own, |_, fat_binary| visit(fat_binary))?;
    Ok(used)
}

/// The files that a search path names for any GPU.
fn files_like(pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for part in pattern {
        let Some((before, after)) = part.to_str().and_then(|part| part.split_once(kpack::ANY_GPU)) else {
            found.iter_mut().for_each(|path| path.push(part));
            continue;
        };
        let fits = |name: &str| name.strip_prefix(before).is_some_and(|rest| rest.ends_with(after));
        let entries = found.iter().flat_map(fs::read_dir).flatten().flatten();
        let fitting = entries.filter(|entry| entry.file_name().to_str().is_some_and(fits));
        found = fitting.map(|entry| entry.path()).collect();
    }
    found.sort();
    found.iter().filter(|path| path.is_file()).flat_map(fs::canonicalize).collect()
}

pub fn refuse(data: &[u8]) -> Result<()> {
    if data.starts_with(bitcode::MAGIC) {
        bail!("this is LLVM bitcode, which hipdrv does not look into\n  help: link it, and give the result");
    }
    let cause = if data.is_empty() { "the file is empty" } else { "this kind of file holds no GPU code" };
    bail!("{cause}\n  help: give an object, archive, shared library, program, offload bundle or code object")
}
