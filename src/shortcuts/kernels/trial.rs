//! Confirms once, for each clang and set of options, that a small source gives the same bytes when it is split.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::generator::Generator;
use super::split::Splitter;
use super::whole::Whole;
use crate::cache::{Cache, Key, Record};
use crate::events::Purpose;
use crate::exec::JobContext;

const CONFIRM: Purpose = Purpose("confirm-kernels");
const SOURCE: &str = include_str!("trial.hip");
pub const LANGUAGE: [&str; 5] = ["-fcuda-is-device", "-fvisibility=hidden", "-cuid=trial", "-x", "hip"];
/// This gives the source two or three parts.
const PART_SIZE: usize = 1200;

#[derive(Clone, Serialize, Deserialize)]
struct Confirmation {
    is_same: bool,
}

impl Record for Confirmation {
    const NAME: &'static str = "kernels-trial";
    const VERSION: u32 = 1;
}

/// Returns a splitter that takes nothing from the cache.
pub fn splitter<'s, 'a>(context: &'s JobContext<'a>, generator: &'s Generator) -> Splitter<'s, 'a> {
    Splitter { context, generator, purpose: CONFIRM, cache: None, part_size: Some(PART_SIZE) }
}

pub fn write_source(context: &JobContext) -> Result<PathBuf> {
    let file = context.new_file("hip");
    fs::write(&file, SOURCE)?;
    Ok(file)
}

/// Fails with a [`Whole`] unless `compare` holds, or held when it was last run for these `inputs`.
pub async fn confirm(
    cache: &Cache,
    context: &JobContext<'_>,
    inputs: &(impl Serialize + Sync),
    compare: impl Future<Output = Result<bool>>,
) -> Result<()> {
    let key = Key::new(&(context.session.toolchain.clang_identity(), SOURCE, inputs));
    let compute = async {
        match compare.await {
            Ok(is_same) => Ok(Some(Confirmation { is_same })),
            Err(error) => match error.downcast()? {
                Whole::Killed => Ok(None),
                _ => Ok(Some(Confirmation { is_same: false })),
            },
        }
    };
    match cache.memo(key, compute).await? {
        Some(Confirmation { is_same: true }) => Ok(()),
        _ => bail!(Whole::Unconfirmed),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&super::Confirmation { is_same: true });
    }
}
