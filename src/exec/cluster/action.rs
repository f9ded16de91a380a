//! One job as the cluster sees it: a command, and a folder with all that the command may read.
//!
//! The cluster's key is the digest of just these, so nothing that a result rests on is outside it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap_lex::OsStrExt as _;

use super::overlay::Overlay;
use crate::sys::disk::create_folders_within;
use crate::sys::disk::entry::Digest;
use crate::toolchain::Facts;

/// The exit status of `worker.sh` on a worker with another clang.
pub const OTHER_CLANG: i32 = 97;
const PAGE_SIZE: u64 = 4096;

pub struct Action {
    /// Ours. The tree to send is `root` in it, and what comes back lands beside that.
    pub folder: PathBuf,
    /// From the root.
    pub working_folder: String,
    pub command: Vec<String>,
}

/// The files of an action, as they are gathered.
#[derive(Default)]
pub struct Inputs {
    overlay: Overlay,
    /// By device and inode: the name that it is sent under, and the one that clang opens.
    sent: HashMap<(u64, u64), (PathBuf, String, String)>,
    contents: HashSet<Digest>,
    /// The user's depfile leaves out the system's headers.
    pub lists_own_headers: bool,
}

impl Inputs {
    /// Sends a file that clang is to find under the same path.
    pub fn add(&mut self, path: &Path, content: Option<Digest>) -> Result<()> {
        let opened = self.send(path, content)?;
        self.overlay.add_file(text(path)?, &opened)
    }

    /// Sends a file of ours, and returns the name to give clang. Old clang opens it past the overlay.
    pub fn add_temporary(&mut self, path: &Path) -> Result<String> {
        let opened = self.send(path, None)?;
        self.overlay.add_file(&opened, &opened).map(|()| opened)
    }

    pub fn add_folder(&mut self, path: &Path) -> Result<()> {
        text(path).map(|path| self.overlay.add_folder(path))
    }

    fn send(&mut self, path: &Path, content: Option<Digest>) -> Result<String> {
        let found = fs::metadata(path).ok().filter(|found| found.is_file());
        let found = found.with_context(|| format!("{} is no plain file", path.display()))?;
        let (number, source) = (self.sent.len(), std::path::absolute(path)?);
        let (.., opened) = self.sent.entry((found.dev(), found.ino())).or_insert_with(|| {
            let is_twin = content.is_some_and(|content| !self.contents.insert(content));
            let (sent, opened) = if is_twin { ("twins", "copies") } else { ("inputs", "inputs") };
            (source, format!("{sent}/{number}"), format!("{opened}/{number}"))
        });
        Ok(opened.clone())
    }

    /// Lays the action out in `folder`. `line` is clang's, less its outputs.
    pub fn stage(self, folder: PathBuf, line: Vec<String>, clang: &Facts) -> Result<Action> {
        // Trexe would take what follows a colon for the remote name.
        ensure!(!text(&folder)?.contains(':'), "the name of the temporary folder has a colon");
        let steps = self.overlay.working_folder();
        let working_folder = steps.join("/");
        let here = folder.join("root").join(&working_folder);
        for (source, sent, _) in self.sent.values() {
            let link = here.join(sent);
            symlink(source, &link).or_else(|_| {
                create_folders_within(folder.parent().unwrap_or(&folder), &link)?;
                symlink(source, &link)
            })?;
        }
        let (head, tail) = self.overlay.text();
        let (files, pages) = first_pages(clang)?;
        let version = format!("clang version {}\n", clang.version);
        let texts = [
            ("worker.sh", &include_bytes!("worker.sh")[..]),
            ("overlay.head", head.as_bytes()),
            ("overlay.tail", tail.as_bytes()),
            ("clang.files", files.as_bytes()),
            ("clang.pages", &pages),
            ("clang.version", version.as_bytes()),
        ];
        texts.iter().try_for_each(|(name, text)| fs::write(here.join(name), text))?;
        if self.lists_own_headers {
            fs::write(here.join("lists-own-headers"), "")?;
        }
        let script = ["/bin/sh".to_owned(), "worker.sh".into(), "../".repeat(steps.len())];
        Ok(Action { folder, working_folder, command: script.into_iter().chain(line).collect() })
    }
}

impl Action {
    /// One of the files that `worker.sh` leaves.
    pub fn output(&self, name: &str) -> PathBuf {
        self.folder.join("out").join(name)
    }

    /// Reads a file that trexe leaves. One that is missing is empty.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.folder.join(name)).unwrap_or_default()
    }
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))
}

/// The list of the files that hold clang's code, and the start of each. Whole, they are too large
/// for a worker to hash for every job.
fn first_pages(clang: &Facts) -> Result<(String, Vec<u8>)> {
    let is_llvm = |path: &&Path| {
        path.file_name().is_some_and(|name| name.starts_with("libclang") || name.starts_with("libLLVM"))
    };
    let libraries = clang.clang_files.iter().map(|(path, _)| Path::new(path)).filter(is_llvm);
    let (mut list, mut pages) = (String::new(), Vec::new());
    for path in [Path::new(&clang.real_clang)].into_iter().chain(libraries) {
        File::open(path)?.take(PAGE_SIZE).read_to_end(&mut pages)?;
        list.extend([text(path)?, "\n"]);
    }
    Ok((list, pages))
}
