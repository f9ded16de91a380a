//! The variables that name a cluster. No error repeats a value that could hold a token.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::sys::env::Env;

const DEFAULT_JOBS: u32 = 64;
const DEFAULT_SECONDS: u64 = 900;

pub struct Settings {
    pub address: String,
    pub trexe: PathBuf,
    /// These are for `trexe`.
    pub options: Vec<String>,
    pub jobs: usize,
    pub timeout: Duration,
    pub base_folder: Option<PathBuf>,
}

impl Settings {
    /// None unless a cluster is named.
    pub fn read(env: &Env) -> Result<Option<Self>> {
        let Some(address) = env.text("HIPDRV_REMOTE") else { return Ok(None) };
        let is_socket = address.starts_with("unix:");
        ensure!(
            is_socket
                || ["http://", "https://", "grpc://", "grpcs://"].iter().any(|s| address.starts_with(s)),
            "HIPDRV_REMOTE is no address\n  help: give unix:PATH, http://HOST:PORT or https://HOST:PORT"
        );
        ensure!(
            is_socket || !address.contains(['@', '?']),
            "HIPDRV_REMOTE holds more than a host and a port\n  help: to give a token, put --access-token=FILE in HIPDRV_REMOTE_OPTIONS"
        );
        let options = shlex::split(&env.text("HIPDRV_REMOTE_OPTIONS").unwrap_or_default())
            .filter(|words| words.iter().all(|word| word.starts_with("--") && word != "--"))
            .context("HIPDRV_REMOTE_OPTIONS is no list of options\n  help: write each as --NAME=VALUE, and close every quote")?;
        ensure!(
            !options.iter().any(|word| word.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))),
            "an address in HIPDRV_REMOTE_OPTIONS holds a user or a password\n  help: to give a token, use --access-token=FILE"
        );
        ensure!(
            token_files(&options).all(Path::is_file),
            "--access-token= in HIPDRV_REMOTE_OPTIONS names no file\n  help: put the token in a file, and give that file's path"
        );
        let number = |name| env.parsed(name, "a whole number, 1 or more", |&number: &u32| number > 0);
        Ok(Some(Self {
            address,
            options,
            jobs: number("HIPDRV_REMOTE_JOBS")?.unwrap_or(DEFAULT_JOBS) as usize,
            timeout: Duration::from_secs(number("HIPDRV_REMOTE_TIMEOUT")?.map_or(DEFAULT_SECONDS, u64::from)),
            base_folder: env.base_folder(&env.current_folder()?),
            trexe: which::which_in("trexe", env.get("PATH"), ".").ok().context(
                "HIPDRV_REMOTE is set, but trexe is not on PATH\n  help: install BuildBox, or unset HIPDRV_REMOTE",
            )?,
        }))
    }

    /// A server may quote a token when it refuses one.
    pub fn without_tokens(&self, text: &str) -> String {
        let tokens = token_files(&self.options).filter_map(|file| std::fs::read_to_string(file).ok());
        let tokens = tokens.filter(|token| !token.trim().is_empty());
        tokens.fold(text.to_owned(), |text, token| text.replace(token.trim(), "(token)"))
    }
}

fn token_files(options: &[String]) -> impl Iterator<Item = &Path> {
    let pairs = options.iter().filter_map(|word| word.split_once('='));
    pairs.filter(|(name, _)| name.ends_with("-access-token")).map(|(_, file)| Path::new(file))
}
