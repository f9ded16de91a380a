//! The unit id, which names a source's symbols. Two objects with one id do not link, so it covers the
//! source, the output and every option that changes code. It leaves out the GPUs, so that adding one
//! reuses the other jobs.
//!
//! In a host object without `-fgpu-rdc`, only the names of two host symbols need it. Its compiles get a
//! stand-in, so that their results serve any output in any folder, and the embed step writes the
//! real id.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use clap_lex::OsStrExt as _;

use super::planner::Planner;
use crate::args::{Effect, Id, Input, Opt, Route, Trait};
use crate::formats::elf::unit_id::STAND_IN;
use crate::sys::disk::entry::{digest_of, hex};
use crate::text::{concat_os, os, relative_to};

/// Takes the id out of the option that gives it.
pub fn id_in(arg: &OsStr) -> Option<String> {
    Some(arg.strip_prefix(Id::Cuid.name())?.to_str()?.to_owned())
}

fn shapes_code(opt: &Opt) -> bool {
    match opt.route {
        Route::Clang | Route::Host | Route::Device => {
            opt.effect != Effect::Messages && !opt.is(Trait::NamesOwnFolder)
        }
        Route::Own => matches!(opt.id, Id::Xnack | Id::NoXnack | Id::SramEcc | Id::NoSramEcc),
        _ => matches!(opt.id, Id::Rdc | Id::NoRdc | Id::XoffloadLinker | Id::LtoPartitions),
    }
}

impl Planner<'_> {
    /// The id for a source's jobs that leave finished GPU code, where that may be the stand-in.
    pub fn stand_in_id(&self) -> Option<Vec<OsString>> {
        let is_chosen = self.options.has_any(&[Id::Cuid, Id::UseCuid]);
        // A GPU's profile counters are found by a name with the id in it.
        let is_profiled = self.options.have(Trait::Profiles);
        (!is_chosen && !is_profiled && !self.invocation.rdc && self.invocation.save_temps.is_none())
            .then(|| vec![format!("-cuid={STAND_IN}").into()])
    }

    /// The options that give a source's jobs their id.
    pub fn unit_id(&self, index: usize, input: &Input) -> Vec<OsString> {
        let kind = self.options.last(Id::UseCuid);
        let given = self.options.last(Id::Cuid);
        if given.is_some() || kind.is_some_and(|kind| kind.value == "none") {
            return given.into_iter().chain(kind).flat_map(|opt| opt.args.clone()).collect();
        }
        let maps = self.prefix_maps();
        let options = self.options.iter().filter(|opt| shapes_code(opt)).flat_map(Opt::written);
        let options: Vec<OsString> = options.map(|arg| self.portable_word(arg, &maps)).collect();
        let repeats = self.repeats[&index];
        let seed = kind.filter(|kind| kind.value == "random").map(|_| self.request.seed);
        // With the current folder gone from the id, only their text keeps `x/k.hip` and `y/k.hip` apart
        // under recursive make.
        let hides_folder = self.request.is_reproducible
            || maps.iter().any(|(old, _)| Path::new(old) == self.request.current_folder);
        let text = hides_folder.then(|| self.tools.source_digest(&input.path)).flatten();
        let (source, output) = (self.place(&input.path, &maps), self.output_place(&maps));
        let digest = digest_of(&(source, output, options, repeats, seed, text));
        vec![format!("-cuid={}", &hex(&digest)[..16]).into()]
    }

    /// Whether `id` is made from the checkout's absolute path.
    pub fn holds_checkout(&self, id: &[OsString]) -> bool {
        let is_made = !id.is_empty() && !self.options.has_any(&[Id::Cuid, Id::UseCuid]);
        is_made
            && self.stand_in_id().is_none_or(|stand_in| stand_in != id)
            && self.request.base_folder.is_none()
            && !self.request.is_reproducible
            && self.prefix_maps().is_empty()
    }

    /// Makes an id that tells a partial link from every other that can end up in one program with it.
    pub fn link_id(&self) -> String {
        let maps = self.prefix_maps();
        let hides_folder = self.request.is_reproducible || !maps.is_empty();
        let text = |input: &Input| hides_folder.then(|| self.tools.source_digest(&input.path));
        let input = |input: &Input| (self.place(&input.path, &maps), text(input));
        let inputs: Vec<_> = self.invocation.line.inputs().map(input).collect();
        hex(&digest_of(&(self.output_place(&maps), inputs)))[..16].to_owned()
    }

    /// Lists each `-ffile-prefix-map=OLD=NEW`, with the one that clang prefers first.
    fn prefix_maps(&self) -> Vec<(&OsStr, &OsStr)> {
        let maps = self.options.iter().rev().filter(|opt| opt.id == Id::FilePrefixMap);
        maps.filter_map(|opt| opt.value.split_once("=")).filter(|(old, _)| old.starts_with("/")).collect()
    }

    fn output_place(&self, maps: &[(&OsStr, &OsStr)]) -> OsString {
        self.place(self.invocation.output.as_deref().unwrap_or(Path::new("")), maps)
    }

    /// Names a file, with no more of the checkout's own path than the build allows.
    fn place(&self, path: &Path, maps: &[(&OsStr, &OsStr)]) -> OsString {
        let current = &self.request.current_folder;
        let absolute: PathBuf = current.join(path).components().collect();
        let mapped =
            maps.iter().find_map(|(old, new)| Some(concat_os!(new, "/", absolute.strip_prefix(old).ok()?)));
        let base = self.request.base_folder.as_ref().filter(|base| absolute.starts_with(base));
        let base = base.or(self.request.is_reproducible.then_some(current));
        mapped.unwrap_or_else(|| base.map_or(absolute.clone(), |base| relative_to(&absolute, base)).into())
    }

    /// Takes the checkout's path out of an argument, as far as the build allows.
    fn portable_word(&self, arg: OsString, maps: &[(&OsStr, &OsStr)]) -> OsString {
        let bytes = arg.as_bytes();
        if let Some((old, new)) = maps.iter().find(|(old, _)| bytes.contains_str(old.as_bytes())) {
            return os(&bytes.replace(old.as_bytes(), new.as_bytes()));
        }
        // Nothing tells which part of an absolute path is the checkout's, so only its last name counts.
        let (Some(first), Some(last)) = (bytes.find_byte(b'/'), bytes.rfind_byte(b'/')) else { return arg };
        let (start, path, name) = (&bytes[..first], os(&bytes[first..]), &bytes[last + 1..]);
        let is_absolute =
            matches!(start.last(), None | Some(b'=' | b'"')) || Trait::BeforeHeaderPath.matches(os(start));
        if !self.request.is_reproducible || !is_absolute {
            return arg;
        }
        os(&[start, if self.request.current_folder.starts_with(path) { b"." } else { name }].concat())
    }
}
