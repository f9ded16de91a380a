//! The one door to the environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};

#[derive(Debug, Clone, Default)]
pub struct Env {
    variables: BTreeMap<OsString, OsString>,
}

impl Env {
    #[expect(clippy::disallowed_methods, reason = "this is the one place")]
    pub fn of_process() -> Self {
        Self { variables: std::env::vars_os().collect() }
    }

    /// A variable's value; an empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.get_even_if_empty(name).filter(|value| !value.is_empty())
    }

    pub fn get_even_if_empty(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from)
    }

    /// The folders of a list such as `PATH`. An empty element means the current folder.
    pub fn folders(&self, name: &str) -> Vec<PathBuf> {
        let or_current = |folder: PathBuf| if folder.as_os_str().is_empty() { ".".into() } else { folder };
        self.get(name).map(|list| std::env::split_paths(list).map(or_current).collect()).unwrap_or_default()
    }

    pub fn switch(&self, name: &str, default: bool) -> Result<bool> {
        match self.text(name).map(|value| value.to_ascii_lowercase()).as_deref() {
            None => Ok(default),
            Some("1" | "on" | "true" | "yes") => Ok(true),
            Some("0" | "off" | "false" | "no") => Ok(false),
            Some(other) => bail!("{name} is '{other}'\n  help: set it to on or off"),
        }
    }

    /// Reads a number. The error for one that is not valid asks for `wanted`.
    pub fn parsed<T: FromStr>(
        &self,
        name: &str,
        wanted: &str,
        is_valid: fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let number = text.parse().ok().filter(is_valid);
        number.map(Some).with_context(|| format!("{name} is '{text}'\n  help: give {wanted}"))
    }

    /// The current folder as clang records it: `PWD`, links and all, where that is the same folder.
    pub fn current_folder(&self) -> Result<PathBuf> {
        let identity = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
        match self.path("PWD") {
            Some(named) if named.is_absolute() && identity(&named) == identity(Path::new(".")) => Ok(named),
            _ => std::env::current_dir().context("the current folder is gone"),
        }
    }

    /// Where results and what is known of toolchains are kept, if there is such a place.
    pub fn cache_folder(&self) -> Option<PathBuf> {
        let shared = self.path("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
        let shared = shared.or_else(|| Some(self.path("HOME")?.join(".cache")));
        std::path::absolute(self.path("HIPDRV_CACHE_DIR").or_else(|| Some(shared?.join("hipdrv")))?).ok()
    }

    /// The checkout whose paths are made relative, so that another can share its results.
    pub fn base_folder(&self, current_folder: &Path) -> Option<PathBuf> {
        Some(current_folder.join(self.path("HIPDRV_CACHE_BASE_DIR")?).components().collect())
    }

    pub fn temporary_folder(&self) -> PathBuf {
        let named = ["TMPDIR", "TMP", "TEMP", "TEMPDIR"].iter().find_map(|name| self.path(name));
        named.and_then(|folder| std::path::absolute(folder).ok()).unwrap_or_else(|| "/tmp".into())
    }
}

#[cfg(test)]
impl<'a> FromIterator<(&'a str, &'a str)> for Env {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        Self { variables: pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect() }
    }
}
