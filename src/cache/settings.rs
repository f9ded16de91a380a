//! The variables that set the cache, and those that change what clang makes.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::sys::env::Env;

const DEFAULT_SIZE: u64 = 5_000_000_000;
const DEFAULT_BACK_END_MS: u64 = 300;
/// A smaller cache would trim its precompiled headers as fast as it built them.
const LEAST_SIZE_FOR_HEADERS: u64 = 64_000_000;

const CLANG_VARIABLES: &str = "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH OBJC_INCLUDE_PATH OBJCPLUS_INCLUDE_PATH \
    SOURCE_DATE_EPOCH HIP_DEVICE_LIB_PATH ROCM_PATH HIP_PATH COMPILER_PATH RC_DEBUG_OPTIONS RC_DEBUG_PREFIX_MAP \
    CLANG_NO_DEFAULT_CONFIG LLVM_OVERRIDE_PRODUCER";

pub struct Settings {
    pub max_size: u64,
    /// The share of shortcuts that are checked against a plain job, from 0 to 1.
    pub verified_share: f64,
    /// A back end is kept only if it took this much CPU time, since a skip costs a run of the preprocessor.
    pub least_back_end_time: Duration,
    pub asks_for_header_reuse: bool,
    /// Why headers are not reused, if they are not.
    pub no_header_reuse: Option<&'static str>,
    /// Those that are set of the variables that clang reads.
    pub variables: Vec<(String, OsString)>,
}

impl Settings {
    pub fn read(env: &Env) -> Result<Self> {
        let max_size = env.text("HIPDRV_CACHE_SIZE").map_or(Ok(DEFAULT_SIZE), |text| {
            parse_size(&text).with_context(|| {
                format!("HIPDRV_CACHE_SIZE is '{text}'\n  help: give a size such as 500M or 20G")
            })
        })?;
        let reasons = [
            (!env.switch("HIPDRV_PCH", false)?, "HIPDRV_PCH is off"),
            // Reuse keeps the code, but not always its order in the file.
            (env.get("SOURCE_DATE_EPOCH").is_some(), "SOURCE_DATE_EPOCH is set"),
            (max_size < LEAST_SIZE_FOR_HEADERS, "the cache is too small"),
        ];
        let milliseconds = env.text("HIPDRV_BACK_END_MS").map_or(Ok(DEFAULT_BACK_END_MS), |text| {
            text.parse()
                .ok()
                .with_context(|| format!("HIPDRV_BACK_END_MS is '{text}'\n  help: give a whole number"))
        })?;
        Ok(Self {
            least_back_end_time: Duration::from_millis(milliseconds),
            asks_for_header_reuse: env.switch("HIPDRV_PCH", false)?,
            max_size,
            verified_share: verified_share(env)?,
            no_header_reuse: reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason)),
            variables: CLANG_VARIABLES
                .split_ascii_whitespace()
                .filter_map(|name| Some((name.into(), env.get(name)?.into())))
                .filter(|(name, value)| name != "SOURCE_DATE_EPOCH" || !is_valid_epoch(value))
                .collect(),
        })
    }
}

/// Clang then shows it only in the time macros, whose users are not cached. Many builds set it to the
/// time of the last commit, and would never hit.
fn is_valid_epoch(value: &OsString) -> bool {
    const END_OF_YEAR_9999: u64 = 253_402_300_799;
    let digits = value.to_str().filter(|text| !text.starts_with('+'));
    digits.and_then(|text| text.parse().ok()).is_some_and(|seconds: u64| seconds <= END_OF_YEAR_9999)
}

fn verified_share(env: &Env) -> Result<f64> {
    let text = env.text("HIPDRV_VERIFY").unwrap_or_default();
    let share = env.switch("HIPDRV_VERIFY", false).ok().map(f64::from).or(text.parse().ok());
    share.filter(|share| (0.0..=1.0).contains(share)).with_context(|| {
        format!("HIPDRV_VERIFY is '{text}'\n  help: give 1 to check every shortcut, or a share such as 0.02")
    })
}

/// Bytes, with k, M, G or T for powers of 1000, and Ki, Mi, Gi or Ti for those of 1024.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (unit, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |unit| (unit, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    let size = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
    (size >= 1.0).then_some(size as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_have_units() {
        let sizes = ["4096", "1.5G", "2 MiB", "10kb", "0", "-1G", "G", "5X"].map(super::parse_size);
        assert_eq!(
            sizes,
            [Some(4096), Some(1_500_000_000), Some(2 << 20), Some(10_000), None, None, None, None]
        );
    }
}
