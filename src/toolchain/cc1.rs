//! One `clang -cc1` line, as clang's driver prints it, and what its options mean for reusing its result.
//!
//! The driver has many spellings for one setting, such as `-g3` and `-ggdb`. This line has one, so the cache
//! reads it and not the user's.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use crate::text::concat_os;

/// The word after each of these is a folder in which headers are looked for.
const SEARCH_FOLDERS: &str = "-I -iquote -isystem -idirafter -internal-isystem -internal-externc-isystem \
    -c-isystem -cxx-isystem -objc-isystem -objcxx-isystem -isystem-after";
/// These name a file that is read, but not as a source. The driver adds some unasked.
const READ_FILES: &str = "-mlink-builtin-bitcode -mlink-bitcode-file -include-pch -fdepfile-entry= \
    -fsanitize-ignorelist= -fsanitize-system-ignorelist= -fprofile-instrument-use-path=";
/// Options that start like this put the command itself, or its macros, into the output.
const RECORD_COMMAND: &str =
    "-dwarf-debug-flags -record-command-line -fembed-bitcode -gcodeview -debug-info-macro";
/// Options that start like this put the current folder into the output or the messages, whatever is mapped.
const RECORD_FOLDER: &str = "-dwarf-debug-flags -record-command-line -fembed-bitcode -gcodeview \
    -fcoverage-mapping -coverage- -fdiagnostics-absolute-paths -fprofile-";
/// Options that start like this let a source's unmapped path reach the code, as text or as a hash.
const RECORD_PATHS: &str = "-fsanitize -funique-internal -fpseudo-probe -fxray -fopenmp -fmemory-profile \
    -fwhole-program-vtables -ffat-lto-objects";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cc1(Vec<OsString>);

impl Cc1 {
    /// None for any other command.
    pub fn new(words: Vec<OsString>) -> Option<Self> {
        (words.get(1)? == "-cc1").then_some(Self(words))
    }

    /// The program first.
    pub fn words(&self) -> &[OsString] {
        &self.0
    }

    pub fn has(&self, option: &str) -> bool {
        self.0.iter().any(|word| word == option)
    }

    /// The word after each `option`.
    pub fn values(&self, option: &str) -> impl Iterator<Item = &OsString> {
        self.0.windows(2).filter(move |pair| pair[0] == option).map(|pair| &pair[1])
    }

    /// The rest of each word that starts with `option`.
    pub fn joined(&self, option: &str) -> impl Iterator<Item = &OsStr> {
        self.0.iter().filter_map(move |word| word.strip_prefix(option))
    }

    fn has_any(&self, starts: &str) -> bool {
        starts.split(' ').any(|start| self.joined(start).next().is_some())
    }

    pub fn sysroot(&self) -> &Path {
        self.values("-isysroot").last().map_or(Path::new("/"), Path::new)
    }

    /// The header search path, sorted.
    pub fn search_folders(&self) -> Vec<PathBuf> {
        let separate = SEARCH_FOLDERS.split(' ').flat_map(|option| self.values(option)).map(|name| &**name);
        let joined = self.joined("-I").filter(|rest| !rest.is_empty());
        let resolve = |folder: &OsStr| match folder.strip_prefix("=").or(folder.strip_prefix("$SYSROOT")) {
            Some(inside) => PathBuf::from(concat_os!(self.sysroot(), inside)),
            None => PathBuf::from(folder),
        };
        let mut folders: Vec<PathBuf> = separate.chain(joined).map(resolve).collect();
        folders.sort();
        folders.dedup();
        folders
    }

    /// The files that it reads and that are no sources, such as device libraries.
    pub fn read_files(&self) -> Vec<PathBuf> {
        let joined = READ_FILES.split(' ').filter(|option| option.ends_with('='));
        let separate = READ_FILES.split(' ').filter(|option| !option.ends_with('='));
        let files = separate.flat_map(|option| self.values(option)).map(PathBuf::from);
        files.chain(joined.flat_map(|option| self.joined(option)).map(PathBuf::from)).collect()
    }

    /// The names given to `-include` and `-imacros`.
    pub fn forced_includes(&self) -> impl Iterator<Item = &OsString> {
        self.values("-include").chain(self.values("-imacros"))
    }

    pub fn has_debug_info(&self) -> bool {
        self.has_any("-debug-info-kind=")
    }

    /// The folder that debug information names as the current one, before it is mapped.
    pub fn debug_folder(&self) -> Option<&OsStr> {
        self.joined("-fdebug-compilation-dir=").last()
    }

    /// The start of each path that is replaced in debug information.
    pub fn mapped_in_debug_info(&self) -> impl Iterator<Item = &OsStr> {
        self.joined("-fdebug-prefix-map=").filter_map(|map| Some(map.split_once("=")?.0))
    }

    /// The start of each path that is replaced in `__FILE__` and its kin.
    pub fn mapped_in_macros(&self) -> impl Iterator<Item = &OsStr> {
        self.joined("-fmacro-prefix-map=").filter_map(|map| Some(map.split_once("=")?.0))
    }

    pub fn records_command(&self) -> bool {
        self.has_any(RECORD_COMMAND)
    }

    pub fn records_folder(&self) -> bool {
        self.has_any(RECORD_FOLDER)
    }

    pub fn records_paths(&self) -> bool {
        self.records_folder() || self.has_any(RECORD_PATHS)
    }
}
