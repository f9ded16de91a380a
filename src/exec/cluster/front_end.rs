//! Makes the `-cc1` line of a local compile fit to run elsewhere.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// These record the command line or the real folder, or use files that the overlay does not govern.
const LOCAL_OPTIONS: &str = "-dwarf-debug-flags -record-command-line -fembed-bitcode -gcodeview \
    -fdiagnostics-absolute-paths -fcoverage-mapping -coverage- -split-dwarf- -opt-record-file -stack-usage-file \
    -include-pch -load -fpass-plugin= -fprofile-instrument-use -fprofile-sample-use -ivfsoverlay -working-directory";
/// The worker's script gives its own.
const REPLACED_OPTIONS: [&str; 3] = ["-o", "-dependency-file", "-MT"];
const COMPILATION_FOLDER: &str = "-fdebug-compilation-dir=";
const DEBUG_MAP: &str = "-fdebug-prefix-map=";
const NEUTRAL_BASE: &str = "/hipdrv-base";
/// Half of what Linux lets a command have.
const MAX_LINE_SIZE: usize = 1 << 20;

/// `scanned` is the line that only preprocessed. The result names no output.
pub fn line(scanned: &[OsString]) -> Result<Vec<String>> {
    let text = |word: &OsString| word.to_str().map(str::to_owned).context("an argument is not UTF-8");
    let mut words = scanned.iter().map(text).collect::<Result<Vec<_>>>()?.into_iter();
    let mut line = Vec::new();
    while let Some(word) = words.next() {
        match &*word {
            // The scan's `-w` follows its `-E`.
            option if option == "-E" || REPLACED_OPTIONS.contains(&option) => drop(words.next()),
            // Only CodeView records the object's name.
            option if option == "-sys-header-deps" || option.starts_with("-object-file-name=") => {}
            option if LOCAL_OPTIONS.split(' ').any(|local| option.starts_with(local)) => {
                bail!("clang's {option} ties it to this machine")
            }
            _ => line.push(word),
        }
    }
    let has = |start: &str| line.iter().any(|word| word.starts_with(start));
    if has("-aux-triple") && !has("-cuid=") {
        bail!("with no unit id, clang names symbols after the source's inode");
    }
    if line.iter().map(String::len).sum::<usize>() > MAX_LINE_SIZE {
        bail!("its command is too long");
    }
    Ok(line)
}

/// The same line with no trace of the checkout at `base`, if that changes nothing in the result.
pub fn without_base(line: &[String], sources: &[PathBuf], base: &Path) -> Option<Vec<String>> {
    let base = base.to_str()?;
    let values = |option: &'static str| line.iter().filter_map(move |word| word.strip_prefix(option));
    let mapped = || values(DEBUG_MAP).filter_map(|map| Some(map.split_once('=')?.0));
    let shows = |folder: &str| folder.starts_with(base) && !mapped().any(|old| folder.starts_with(old));
    let records_base = values("-debug-info-kind=").next().is_some() && values(COMPILATION_FOLDER).any(shows);
    let maps_parent =
        mapped().any(|old| old != base && (base.starts_with(old) || NEUTRAL_BASE.starts_with(old)));
    let neutral = |word: &String| {
        let (option, value) = word.split_once('=')?;
        let names_folder = option.ends_with("-compilation-dir") || option.ends_with("-prefix-map");
        let rest = value.strip_prefix(base).filter(|rest| rest.is_empty() || rest.starts_with(['/', '=']))?;
        (option.starts_with("-f") && names_folder).then(|| format!("{option}={NEUTRAL_BASE}{rest}"))
    };
    let line: Vec<String> = line.iter().map(|word| neutral(word).unwrap_or_else(|| word.clone())).collect();
    let is_named = line.iter().any(|word| word.contains(base))
        || sources.iter().any(|source| source.to_string_lossy().starts_with(base));
    (!records_base && !maps_parent && !is_named).then_some(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_base_goes_only_where_it_leaves_no_trace() {
        let cases = [
            ("", "k.hip", true),
            ("", "/u/p/k.hip", false),
            ("-DROOT=/u/p", "k.hip", false),
            ("-debug-info-kind=limited", "k.hip", false),
            ("-debug-info-kind=limited -fdebug-prefix-map=/u/p=.", "k.hip", true),
            ("-debug-info-kind=limited -fdebug-prefix-map=/u/p/src=.", "k.hip", false),
            ("-debug-info-kind=limited -fdebug-prefix-map=/u=.", "k.hip", false),
            ("-debug-info-kind=limited -fdebug-prefix-map=/u/p=/u/p/x", "k.hip", false),
        ];
        for (options, source, goes) in cases {
            let text = format!("-fdebug-compilation-dir=/u/p/build {options}");
            let line: Vec<String> = text.split(' ').map(str::to_owned).collect();
            let neutral = without_base(&line, &[source.into()], "/u/p".as_ref());
            assert_eq!(
                neutral.map(|line| line.join(" ")),
                goes.then(|| text.replace("/u/p", NEUTRAL_BASE)),
                "{text}"
            );
        }
    }
}
