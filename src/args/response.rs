//! `@file` arguments and clang's configuration files.

use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use clap_lex::OsStrExt as _;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::formats::text::quoting::{self, MAX_WORDS};
use crate::text::{concat_os, os};

/// Bounds the work of files that name each other many times over, and of `@/dev/zero`.
const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 256 << 20;

#[derive(Default)]
struct Expansion {
    /// Clang's folders of configuration files, if such a file is being read.
    config_folders: Option<Vec<PathBuf>>,
    open: Vec<PathBuf>,
    files_read: usize,
    bytes_read: u64,
    words_read: usize,
    words: Vec<OsString>,
}

/// Replaces each `@file` by its words. As with clang, one that names no file stays as it is.
pub fn expand(words: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>> {
    let mut expansion = Expansion::default();
    expansion.add_all(words)?;
    Ok(expansion.words)
}

/// A configuration file also has comments, and names other files from its own folder; but a
/// `--config=` with a bare name is looked for in `folders`.
pub fn read_config(path: &Path, folders: &[OsString]) -> Result<Vec<OsString>> {
    let config_folders = Some(folders.iter().map(PathBuf::from).collect());
    let mut expansion = Expansion { config_folders, ..Expansion::default() };
    expansion.add_file(path)?;
    Ok(expansion.words)
}

impl Expansion {
    fn add_all(&mut self, words: impl IntoIterator<Item = OsString>) -> Result<()> {
        let is_missing = |path: &Path| {
            let kinds = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidFilename];
            fs::metadata(path).is_err_and(|error| kinds.contains(&error.kind()))
        };
        for word in words {
            match word.strip_prefix("@").map(Path::new) {
                Some(path) if self.config_folders.is_some() || !is_missing(path) => self.add_file(path)?,
                _ => self.words.push(word),
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let kind = if self.config_folders.is_some() { "configuration file" } else { "response file" };
        let name = format!("{kind} '{}'", path.display());
        let identity = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if self.open.contains(&identity) {
            bail!("{name} includes itself\n  help: remove the '@' argument that leads back to it");
        }
        let text = self.read(path).with_context(|| format!("cannot read {name}"))?;
        let words = match &self.config_folders {
            Some(folders) => config_words(&text, path, folders)?,
            None => quoting::split(&text),
        };
        self.words_read += words.len();
        ensure!(
            self.words_read <= MAX_WORDS,
            "{name} takes this line past the limit of {MAX_WORDS} words\n  help: is it the file that you meant?"
        );
        drop(text);
        self.open.push(identity);
        self.add_all(words)?;
        self.open.pop();
        Ok(())
    }

    fn read(&mut self, path: &Path) -> Result<Vec<u8>> {
        let file = fs::File::open(path)?;
        // Only a device or a pipe has to be read to find that it is too long.
        let (size, room) = (file.metadata()?.len(), MAX_BYTES - self.bytes_read);
        let (mut file, mut text) = (file.take(room + 1), Vec::new());
        if size <= room {
            // Like clang, this decodes UTF-16 that has a byte-order mark, and takes any other bytes as they are.
            let mut decoder = DecodeReaderBytesBuilder::new();
            decoder.utf8_passthru(true).strip_bom(true).build(&mut file).read_to_end(&mut text)?;
        }
        self.files_read += 1;
        self.bytes_read += size.max(room + 1 - file.limit());
        ensure!(
            self.files_read <= MAX_FILES && self.bytes_read <= MAX_BYTES && self.open.len() < 200,
            "the files of this line pass the limit of {MAX_FILES} files, 200 levels or {} MiB",
            MAX_BYTES >> 20
        );
        ensure!(!text.contains(&0), "it holds a NUL byte\n  help: save it as UTF-8 text");
        Ok(text)
    }
}

fn config_words(text: &[u8], path: &Path, folders: &[PathBuf]) -> Result<Vec<OsString>> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let (mut words, mut line) = (Vec::new(), Vec::new());
    for part in text.lines().chain([&b""[..]]) {
        if line.is_empty() && part.trim_ascii_start().starts_with(b"#") {
            continue;
        }
        let continues = part.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        line.extend_from_slice(&part[..part.len() - usize::from(continues)]);
        if words.len() > MAX_WORDS {
            break;
        } else if !continues {
            words.append(&mut quoting::split(&std::mem::take(&mut line)));
        }
    }
    let resolve = |word: OsString| {
        let word = os(&word.as_bytes().replace("<CFGDIR>", folder.as_os_str().as_bytes()));
        let bare_name = word.strip_prefix("--config=").filter(|name| !name.contains("/"));
        let found = bare_name.and_then(|name| folders.iter().find(|folder| folder.join(name).is_file()));
        match word.strip_prefix("@").or(word.strip_prefix("--config=")) {
            Some(other) => concat_os!("@", found.map_or(folder, PathBuf::as_path).join(other)),
            None => word,
        }
    };
    Ok(words.into_iter().map(resolve).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::os_words;

    fn expanded(content: &[u8]) -> Result<Vec<OsString>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a b.rsp");
        fs::write(&path, content.replace("SELF", path.as_os_str().as_bytes())).unwrap();
        expand([concat_os!("@", path), "@missing".into()])
    }

    #[test]
    fn every_way_of_saving_gives_the_same_words() {
        let utf16: Vec<u8> = "\u{feff}-c 'é.hip'\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in ["-c é.hip".as_bytes(), "\u{feff}-c\r\n\r\né.hip\r\n".as_bytes(), &utf16] {
            assert_eq!(expanded(saved).unwrap(), os_words(&["-c", "é.hip", "@missing"]));
        }
    }

    #[test]
    fn bytes_that_are_no_utf8_and_the_shortest_files_stay_as_they_are() {
        for mark in ["", "\u{feff}"] {
            for word in [&b"\xe9.hip"[..], b"a", b"ab", b"\xff"] {
                assert_eq!(
                    expanded(&[mark.as_bytes(), word].concat()).unwrap(),
                    [os(word), "@missing".into()]
                );
            }
        }
        for empty in [&b""[..], b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"] {
            assert_eq!(expanded(empty).unwrap(), ["@missing"]);
        }
    }

    #[test]
    fn a_file_that_includes_itself_is_an_error() {
        assert!(expanded(b"-c '@SELF'").unwrap_err().to_string().contains("includes itself"));
    }

    #[test]
    fn configuration_files_have_comments_and_know_their_folder() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.cfg"), "# it's a comment\r\n-O\\\r\n2 @b.cfg\n").unwrap();
        fs::write(folder.path().join("b.cfg"), "  # another\n-I<CFGDIR>/inc").unwrap();
        let include = concat_os!("-I", folder.path(), "/inc");
        assert_eq!(read_config(&folder.path().join("a.cfg"), &[]).unwrap(), ["-O2".into(), include]);
    }

    #[test]
    fn a_configuration_with_a_bare_name_comes_from_clangs_folders() {
        let [own, clangs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::write(own.path().join("a.cfg"), "--config=b.cfg --config=./b.cfg").unwrap();
        fs::write(own.path().join("b.cfg"), "-DOWN").unwrap();
        fs::write(clangs.path().join("b.cfg"), "-DCLANGS").unwrap();
        let words = read_config(&own.path().join("a.cfg"), &[clangs.path().into()]);
        assert_eq!(words.unwrap(), ["-DCLANGS", "-DOWN"]);
    }
}
