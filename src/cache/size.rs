//! `HIPDRV_CACHE_SIZE`, the cap on the local store.

use anyhow::{Context, Result};

use crate::sys::env::Env;

const DEFAULT_SIZE: u64 = 5_000_000_000;

pub fn max_size(env: &Env) -> Result<u64> {
    let Some(text) = env.text("HIPDRV_CACHE_SIZE") else { return Ok(DEFAULT_SIZE) };
    parse_size(&text)
        .with_context(|| format!("HIPDRV_CACHE_SIZE is '{text}'\n  help: give a size such as 500M or 20G"))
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
