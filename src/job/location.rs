//! How a compile depends on where its checkout and its build folder are.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use clap_lex::OsStrExt as _;

use crate::args::{Id, Input, Options, Trait};
use crate::text::{concat_os, relative_to};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub current_folder: PathBuf,
    /// A folder that holds both the source and the current one: the one that is named, or else the nearest.
    pub checkout: PathBuf,
    /// The arguments that name a path in the checkout, each with a form that is the same for every checkout.
    pub portable_words: BTreeMap<OsString, OsString>,
    /// Whether clang opens files by the checkout's absolute path.
    pub opens_by_checkout: bool,
    /// Whether the compile gets a unit id that another checkout's would not.
    pub is_in_unit_id: bool,
}

impl Location {
    pub fn of(current: &Path, base: Option<&Path>, input: &Input, options: &Options) -> Self {
        let base = base.map(Path::to_owned).filter(|base| current.starts_with(base));
        let shared = shared_folder(current, &input.path);
        let maps = options.named(Id::FilePrefixMap).filter_map(|opt| opt.value.split_once("="));
        let holds_both = |old: &&Path| old.is_absolute() && old.parent().is_some() && shared.starts_with(old);
        let mapped = maps.map(|(old, _)| Path::new(old)).filter(holds_both).last();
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
            let opens = opt.names_header_path();
            let map = opt.value.split_once("=").filter(|_| opt.is(Trait::MapsPaths));
            if opens && is_inside(opt.path()) || map.is_some_and(|(old, _)| is_inside(old.as_ref())) {
                opens_by_checkout |= opens;
                opt.args.last().and_then(&mut add);
            }
        }
        Self {
            current_folder: current.into(),
            checkout,
            portable_words,
            opens_by_checkout,
            is_in_unit_id: false,
        }
    }

    pub fn portable<'a>(&'a self, arg: &'a OsString) -> &'a OsString {
        self.portable_words.get(arg).unwrap_or(arg)
    }
}

fn shared_folder(current: &Path, source: &Path) -> PathBuf {
    let relative = relative_to(&current.join(source), current);
    let ups = relative.components().take_while(|step| *step == Component::ParentDir).count();
    current.ancestors().nth(ups).unwrap_or(Path::new("/")).to_owned()
}
