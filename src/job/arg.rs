//! A job's arguments, in which the plan's files stay symbolic.

use std::ffi::OsString;
use std::path::PathBuf;

use super::FileId;
use crate::text::concat_os;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Arg {
    Text(OsString),
    /// Text, then a file's path, which is known only when the plan is run or printed.
    File(OsString, FileId),
}

impl<T: AsRef<std::ffi::OsStr>> From<T> for Arg {
    fn from(text: T) -> Self {
        Self::Text(text.as_ref().to_owned())
    }
}

impl From<FileId> for Arg {
    fn from(file: FileId) -> Self {
        Self::File(OsString::new(), file)
    }
}

impl Arg {
    pub fn with_prefix(self, prefix: &str) -> Self {
        match self {
            Self::Text(text) => Self::Text(concat_os!(prefix, text)),
            Self::File(text, file) => Self::File(concat_os!(prefix, text), file),
        }
    }

    pub fn file(&self) -> Option<FileId> {
        if let Self::File(_, file) = self { Some(*file) } else { None }
    }

    pub fn text(&self) -> Option<&OsString> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn path(&self, paths: &[PathBuf]) -> PathBuf {
        self.resolve(paths).into()
    }

    pub fn resolve(&self, paths: &[PathBuf]) -> OsString {
        match self {
            Self::Text(text) => text.clone(),
            Self::File(prefix, file) => concat_os!(prefix, paths[file.0]),
        }
    }
}

/// A list of arguments from strings, paths and files.
macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$($crate::job::Arg::from($arg)),*] };
}
pub(crate) use args;

/// Puts each argument behind its own `-Xclang`.
pub fn for_front_end(args: Vec<Arg>) -> Vec<Arg> {
    args.into_iter().flat_map(|arg| ["-Xclang".into(), arg]).collect()
}
