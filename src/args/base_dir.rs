//! `HIPDRV_CACHE_BASE_DIR`: paths inside a checkout become relative, so that two checkouts run the
//! same commands.

use std::path::{Path, PathBuf};

use super::Id;
use super::command_line::{CommandLine, Item};
use crate::text::{as_operand, relative_to};

const PATH_OPTIONS: &[Id] =
    &[Id::IncludeDir, Id::QuoteDir, Id::SystemDir, Id::AfterDir, Id::Include, Id::IncludeMacros];

pub fn make_relative(line: &mut CommandLine, base: &Path, current: &Path) {
    let relative = |path: &Path| -> Option<PathBuf> {
        let way = as_operand(&relative_to(path, current));
        // Behind a link, `..` may lead somewhere else.
        let is_same = || way.canonicalize().ok() == path.canonicalize().ok();
        (path.starts_with(base) && current.starts_with(base) && is_same()).then_some(way)
    };
    for item in &mut line.items {
        match item {
            Item::Input(input) => input.path = relative(&input.path).unwrap_or(input.path.clone()),
            Item::Opt(opt) if PATH_OPTIONS.contains(&opt.id) => {
                if let Some(way) = relative(opt.path()) {
                    opt.value = way.into();
                    opt.args = match &opt.args[..] {
                        [start @ .., _] if start.len() > 1 => {
                            [start, std::slice::from_ref(&opt.value)].concat()
                        }
                        _ => vec![opt.name.to_string().into(), opt.value.clone()],
                    };
                }
            }
            Item::Opt(_) => {}
        }
    }
}
