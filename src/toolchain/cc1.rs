//! One `clang -cc1` line, as `clang -###` prints it.

use std::ffi::{OsStr, OsString};

use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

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
}
