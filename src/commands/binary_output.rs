//! Writes the files that `inspect` and `bundle` take out of a binary.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::sys::disk::replace;

/// Leaves room for a suffix within the usual limit of 255 bytes.
const MAX_STEM_LENGTH: usize = 200;

/// A folder of files whose names come from the input, and so cannot be trusted.
pub struct OutputFolder<'a> {
    path: &'a Path,
    uses_of_stem: HashMap<String, usize>,
}

impl<'a> OutputFolder<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, uses_of_stem: HashMap::new() }
    }

    /// Writes a file directly in the folder, and never over one added before. Returns its path.
    pub fn add(&mut self, stem: &str, extension: &str, content: &[u8]) -> Result<PathBuf> {
        let stem = plain_name(stem);
        let uses = *self.uses_of_stem.entry(stem.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        let path =
            self.path.join(if uses == 1 { stem + extension } else { format!("{stem}~{uses}{extension}") });
        fs::create_dir_all(self.path)
            .with_context(|| format!("cannot create the folder {}", self.path.display()))?;
        replace(&path, |sink| sink.write_all(content))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

fn plain_name(stem: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+:".contains(c);
    let name: String =
        stem.chars().take(MAX_STEM_LENGTH).map(|c| if is_plain(c) { c } else { '_' }).collect();
    if name.is_empty() || name.starts_with(['.', '-']) { format!("_{name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_the_folder_or_replaces_another() {
        let scratch = tempfile::tempdir().unwrap();
        let inside = scratch.path().join("inside");
        let mut folder = OutputFolder::new(&inside);
        let stems = ["../x", "/x", "_x", "..", ".", "", "x", "x", "x~2", &"x".repeat(999)];
        let paths = stems.map(|stem| folder.add(stem, "", stem.as_bytes()).unwrap());
        for (stem, path) in stems.iter().zip(paths) {
            assert_eq!(path.parent(), Some(&*inside));
            assert_eq!(fs::read_to_string(path).unwrap(), *stem);
        }
    }
}
