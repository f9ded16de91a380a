//! Arguments and paths are bytes, not UTF-8. These are the string operations that they need.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use clap_lex::OsStrExt as _;

/// Joins strings, paths and arguments into one argument.
macro_rules! concat_os {
    ($($part:expr),+) => {{
        let mut joined = std::ffi::OsString::new();
        $(joined.push(&$part);)+
        joined
    }};
}
pub(crate) use concat_os;

pub fn os(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn os_words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}

/// Takes one word out of `words` for each of `unwanted` that is there.
pub fn remove_each_once(words: &mut Vec<OsString>, unwanted: &[OsString]) {
    for word in unwanted {
        if let Some(at) = words.iter().position(|own| own == word) {
            words.remove(at);
        }
    }
}

/// A path that no tool takes for an option or a response file.
pub fn as_operand(path: &Path) -> PathBuf {
    let name = path.as_os_str();
    let is_ambiguous = name != "-" && (name.starts_with("-") || name.starts_with("@"));
    if is_ambiguous { Path::new(".").join(path) } else { path.into() }
}

/// The way from the absolute folder `from` to the absolute `path`.
pub fn relative_to(path: &Path, from: &Path) -> PathBuf {
    let shared = path.components().zip(from.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let way: PathBuf = up.chain(path.components().skip(shared)).collect();
    if way.as_os_str().is_empty() { ".".into() } else { way }
}

/// Quotes each word, with a blank before it, as `clang -###` does. Backticks are escaped too, so that `sh`
/// reads the same words back.
pub fn command_line<W: AsRef<OsStr>>(words: impl IntoIterator<Item = W>) -> Vec<u8> {
    let mut line = Vec::new();
    for word in words {
        line.extend(b" \"");
        for &byte in word.as_ref().as_bytes() {
            if matches!(byte, b'"' | b'\\' | b'$' | b'`') {
                line.push(b'\\');
            }
            line.push(byte);
        }
        line.push(b'"');
    }
    line
}
