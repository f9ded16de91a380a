//! The steps that write text for build tools.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::job::{Arg, args};
use crate::text::concat_os;

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct JoinDepfiles {
    #[arg(short, long)]
    pub output: Arg,
    /// Quoted for make
    #[arg(long)]
    pub target: OsString,
    /// Add an empty rule for each file but the sources
    #[arg(long)]
    pub phony: bool,
    /// Put a blank line before each, as clang 15 does
    #[arg(long)]
    pub spaced: bool,
    #[arg(long)]
    pub source: Vec<OsString>,
    pub parts: Vec<Arg>,
}

impl JoinDepfiles {
    pub(super) fn args(&self) -> Vec<Arg> {
        let mut args = args![concat_os!("--target=", self.target)];
        args.extend(self.phony.then(|| "--phony".into()));
        args.extend(self.spaced.then(|| "--spaced".into()));
        args.extend(self.source.iter().map(|source| concat_os!("--source=", source).into()));
        [args, self.parts.clone()].concat()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Database {
    #[arg(short, long)]
    pub output: Arg,
    #[arg(long)]
    pub directory: PathBuf,
    #[arg(long)]
    pub file: Vec<PathBuf>,
    /// What each file is compiled to
    #[arg(long)]
    pub result: Vec<PathBuf>,
    pub arguments: Vec<OsString>,
}

impl Database {
    pub(super) fn args(&self) -> Vec<Arg> {
        let mut args = args![concat_os!("--directory=", self.directory)];
        for (file, result) in self.file.iter().zip(&self.result) {
            args.extend(args![concat_os!("--file=", file), concat_os!("--result=", result)]);
        }
        args.push("--".into());
        args.extend(self.arguments.iter().map(Arg::from));
        args
    }
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct JoinPreprocessed {
    #[arg(short, long)]
    pub output: Arg,
    pub host: Arg,
    pub device: Vec<Arg>,
}
