//! Reads all the files and folders that a command names.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::baseline;
use super::filter::Filter;
use super::listing::{self, Binary, DeviceCode, Located};
use super::names::KernelNames;
use crate::commands::binary_input::refuse;
use crate::commands::table::printable;
use crate::formats::offload::code_object;
use crate::sys::streams::eprint;

/// Workers get as much stack as the main thread, for the demangler recurses deeply.
const STACK_SIZE: usize = 8 << 20;

#[derive(Default)]
pub struct Survey {
    /// Messages call the files by this name.
    pub subject: String,
    pub is_one_file: bool,
    /// They are in the order of the command line, and within a folder by path.
    pub binaries: Vec<Binary>,
    /// The files that could not be read. With only one file that is an error at once.
    pub errors: Vec<anyhow::Error>,
    /// The number of code objects that [`Self::drop_copies`] took out.
    pub copies: usize,
    /// The files that were found in folders, and not named.
    found: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Figures,
    Digests,
    /// Figures, which may also come from a saved listing.
    SavedFigures,
}

struct SurveyedFile {
    path: PathBuf,
    is_named: bool,
    size: u64,
}

pub fn is_one_file(paths: &[PathBuf]) -> bool {
    matches!(paths, [path] if !path.is_dir())
}

impl Survey {
    /// Reads the files side by side.
    pub fn read(paths: &[PathBuf], filter: &Filter, detail: Detail) -> Result<Self> {
        let files = list_files(paths)?;
        let mut largest_first: Vec<usize> = (0..files.len()).collect();
        largest_first.sort_by_key(|&index| Reverse(files[index].size));
        let (next, results) = (AtomicUsize::new(0), Vec::from_iter(files.iter().map(|_| OnceLock::new())));
        let work = || {
            let mut names = KernelNames::default();
            while let Some(&index) = largest_first.get(next.fetch_add(1, Ordering::Relaxed)) {
                results[index].get_or_init(|| files[index].read(filter, detail, &mut names));
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, NonZero::get).min(files.len()) {
                // Where no thread can be started, this one does it all.
                _ = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, work);
            }
            work();
        });
        let mut survey = Self::new(paths);
        for (file, result) in files.iter().zip(results.into_iter().filter_map(OnceLock::into_inner)) {
            match result {
                Ok(binaries) => binaries.into_iter().for_each(|binary| survey.add(file, binary)),
                Err(error) if survey.is_one_file => return Err(error),
                Err(error) => survey.errors.push(error),
            }
        }
        // A saved listing may be of many files.
        survey.is_one_file &= survey.binaries.len() == 1;
        Ok(survey)
    }

    /// Reads one file after another, and calls `visit` with each code object and its bytes. There must be one.
    pub fn in_turn(
        paths: &[PathBuf],
        filter: &Filter,
        mut visit: impl FnMut(&Path, &DeviceCode, &[u8]) -> Result<()>,
    ) -> Result<Self> {
        let (mut survey, mut names) = (Self::new(paths), KernelNames::default());
        for file in list_files(paths)? {
            let visit = |code: &mut DeviceCode, content: &[u8]| visit(&file.path, code, content);
            let binary = listing::read(&file.path, filter, &mut names, visit, |data| file.pass_over(data))?;
            survey.add(&file, binary);
        }
        survey.require_code(filter)?;
        Ok(survey)
    }

    fn new(paths: &[PathBuf]) -> Self {
        let subject = match paths {
            [path] => path.display().to_string(),
            _ => format!("this list of {} paths", paths.len()),
        };
        Self { subject, is_one_file: is_one_file(paths), ..Self::default() }
    }

    /// Among several files, one with no GPU code is of no interest.
    fn add(&mut self, file: &SurveyedFile, binary: Binary) {
        if self.is_one_file || !binary.targets.is_empty() {
            self.found.extend((!file.is_named).then(|| binary.file.clone()));
            self.binaries.push(binary);
        }
    }

    /// A build folder holds each kernel in its object, and again in every library and program that the
    /// object went into. This keeps the object's, which tells the source. Named files keep all their code.
    pub fn drop_copies(&mut self) {
        let stage = |binary: &Binary| match Path::new(&binary.file).extension().and_then(|end| end.to_str()) {
            _ if !self.found.contains(&binary.file) => 0,
            Some("o" | "obj") => 0,
            Some("a") => 1,
            _ => 2,
        };
        let mut in_order: Vec<_> = self.binaries.iter_mut().map(|binary| (stage(binary), binary)).collect();
        in_order.sort_by_key(|(stage, _)| *stage);
        let mut seen = HashSet::new();
        for (stage, binary) in in_order {
            let key = |code: &DeviceCode| (code.target.clone(), code.fingerprint);
            let before = binary.codes.len();
            binary.codes.retain(|code| stage == 0 || !seen.contains(&key(code)));
            self.copies += before - binary.codes.len();
            seen.extend(binary.codes.iter().map(key));
        }
    }

    pub fn codes(&self) -> impl Iterator<Item = &DeviceCode> {
        self.binaries.iter().flat_map(|binary| &binary.codes)
    }

    pub fn kernels(&self) -> impl Iterator<Item = Located<'_>> {
        self.binaries.iter().flat_map(|binary| {
            binary.codes.iter().flat_map(move |code| {
                code.kernels.iter().flatten().map(move |kernel| Located { binary, code, kernel })
            })
        })
    }

    pub fn has_code(&self) -> bool {
        self.codes().next().is_some()
    }

    /// The heading of the column that says where a kernel is, if that is not obvious.
    pub fn origin_column(&self) -> Option<&'static str> {
        let in_archive = || self.codes().any(|code| code.place.member.is_some());
        if self.is_one_file { in_archive().then_some("MEMBER") } else { Some("FILE") }
    }

    pub fn origin_cell(&self, kernel: &Located) -> String {
        if self.is_one_file { kernel.code.place.member.clone().unwrap_or_default() } else { kernel.origin() }
    }

    /// It is an error if there is GPU code and the filter passed none.
    pub fn check_filter(&self, filter: &Filter) -> Result<()> {
        if self.has_code() {
            return Ok(());
        }
        let targets: BTreeSet<_> = self.binaries.iter().flat_map(|binary| &binary.targets).cloned().collect();
        filter.explain_no_match(&targets).with_context(|| self.subject.clone())
    }

    /// Fails if there is no GPU code, for a mode that has nothing to do without it.
    pub fn require_code(&self, filter: &Filter) -> Result<()> {
        self.check_filter(filter)?;
        ensure!(self.has_code(), "{} holds no GPU code\n  help: was it compiled as HIP?", self.subject);
        Ok(())
    }

    /// Refuses code whose kernels we cannot see, for "none spills" or "nothing changed" would be a guess.
    pub fn require_figures(&self) -> Result<()> {
        ensure!(
            !self.has_code() || self.codes().any(|code| code.kernels.is_some()),
            "{} holds no code with kernel metadata\n  help: -fgpu-rdc makes it at the link; give the program or library",
            self.subject
        );
        Ok(())
    }
}

impl SurveyedFile {
    fn read(&self, filter: &Filter, detail: Detail, names: &mut KernelNames) -> Result<Vec<Binary>> {
        let digest = |code: &mut DeviceCode, content: &[u8]| {
            if detail == Detail::Digests && code.kernels.as_ref().is_some_and(|kernels| !kernels.is_empty()) {
                code.digest = Some(code_object::code_digest(content)?);
            }
            Ok(())
        };
        let mut saved = None;
        let otherwise = |data: &[u8]| {
            if detail == Detail::SavedFigures && self.is_named {
                saved = baseline::read(data, filter)?;
            }
            if saved.is_some() { Ok(()) } else { self.pass_over(data) }
        };
        let binary = listing::read(&self.path, filter, names, digest, otherwise)?;
        Ok(saved.unwrap_or_else(|| vec![binary]))
    }

    /// A folder may hold anything, but a file of another kind that was named is a mistake.
    fn pass_over(&self, data: &[u8]) -> Result<()> {
        if self.is_named { refuse(data) } else { Ok(()) }
    }
}

/// Lists each file once. Links within a folder are not followed: they lead to copies, or out of it.
fn list_files(paths: &[PathBuf]) -> Result<Vec<SurveyedFile>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            let size = fs::metadata(path).map_or(0, |found| found.len());
            files.push(SurveyedFile { path: path.clone(), is_named: true, size });
            continue;
        }
        let (start, mut folders) = (files.len(), vec![path.clone()]);
        while let Some(folder) = folders.pop() {
            let cannot_read = || format!("cannot read the folder {}", folder.display());
            let entries = match fs::read_dir(&folder) {
                Err(error) if folder != *path => {
                    eprint(format!("hipdrv: warning: {}: {error}\n", printable(&cannot_read())));
                    continue;
                }
                entries => entries.with_context(cannot_read)?,
            };
            for entry in entries {
                let entry = entry.with_context(cannot_read)?;
                // A build that is still running removes files.
                let Ok(found) = entry.metadata() else { continue };
                if found.is_dir() && entry.file_name() != ".git" {
                    folders.push(entry.path());
                } else if found.is_file() && found.len() > 0 {
                    let path = entry.path();
                    let path = path.strip_prefix(".").map_or_else(|_| path.clone(), Path::to_owned);
                    files.push(SurveyedFile { path, is_named: false, size: found.len() });
                }
            }
        }
        files[start..].sort_by(|a, b| a.path.cmp(&b.path));
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.path.clone()));
    Ok(files)
}
