//! How a compile depends on where its checkout and its build folder are.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use clap_lex::OsStrExt as _;

use crate::args::{Id, Input, Options};
use crate::text::{concat_os, relative_to};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub current_folder: PathBuf,
    /// A folder that holds both the source and the current one: the one that is named, or else the nearest.
    pub checkout: PathBuf,
    /// The arguments that name a path in the checkout, each with a form that is the same for every checkout.
    pub portable_words: Vec<(OsString, OsString)>,
    /// Whether clang opens files by the checkout's absolute path.
    pub opens_by_checkout: bool,
    /// Whether the compile gets a unit id that another checkout's would not.
    pub is_in_unit_id: bool,
}

impl Location {
    pub fn of(current: &Path, base: Option<&Path>, input: &Input, options: &Options) -> Self {
        let base = base.map(Path::to_owned).filter(|base| current.starts_with(base));
        let shared = shared_folder(current, &input.path);
        let mapped =
            options.named(Id::FilePrefixMap).filter_map(|opt| Some(Path::new(opt.value.split_once("=")?.0)));
        let mapped = mapped
            .filter(|old| old.is_absolute() && old.parent().is_some() && shared.starts_with(old))
            .last();
        let checkout = base.or(mapped.map(|old| old.components().collect())).unwrap_or(shared);
        let is_inside = |path: &Path| checkout.parent().is_some() && path.starts_with(&checkout);
        let mut portable_words = BTreeMap::new();
        let mut add = |arg: &OsString| {
            let (before, after) = arg.split_once(checkout.to_str()?)?;
            portable_words.insert(arg.clone(), concat_os!(before, "\0", after))
        };
        let mut opens_by_checkout = is_inside(&input.path);
        if opens_by_checkout {
            add(&input.path.clone().into());
        }
        for opt in options.iter() {
            let opens = matches!(
                opt.id,
                Id::IncludeDir
                    | Id::QuoteDir
                    | Id::SystemDir
                    | Id::AfterDir
                    | Id::Include
                    | Id::IncludeMacros
            );
            let old =
                opt.value.split_once("=").filter(|_| opt.is_prefix_map()).map(|(old, _)| Path::new(old));
            if opens && is_inside(opt.path()) || old.is_some_and(is_inside) {
                opens_by_checkout |= opens;
                opt.args.last().and_then(&mut add);
            }
        }
        Self {
            current_folder: current.to_owned(),
            portable_words: portable_words.into_iter().collect(),
            opens_by_checkout,
            is_in_unit_id: false,
            checkout,
        }
    }

    pub fn portable<'a>(&'a self, arg: &'a OsString) -> &'a OsString {
        let at = self.portable_words.binary_search_by_key(&arg, |(own, _)| own);
        at.map_or(arg, |at| &self.portable_words[at].1)
    }
}

fn shared_folder(current: &Path, source: &Path) -> PathBuf {
    let ups = relative_to(&current.join(source), current)
        .components()
        .take_while(|step| *step == Component::ParentDir)
        .count();
    current.ancestors().nth(ups).unwrap_or(Path::new("/")).to_owned()
}
