//! The `stable` form: what differs between machines and runs is replaced by its role.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap_lex::OsStrExt as _;

use crate::args::{CommandLine, Id, Trait};
use crate::text::{concat_os, os};
use crate::toolchain::Install;

/// What stands around a path inside an argument, as in `-Wl,-rpath,A:B` or `-DDATA="A"`.
const SEPARATORS: &[u8] = b"=,:\"'";
/// The options of clang and of the embed step whose value is a unit id.
const UNIT_ID_OPTIONS: [&str; 2] = [Id::Cuid.name(), "--unit="];

pub struct Roles {
    /// Each folder with its role, the longest first.
    folders: Vec<(PathBuf, &'static str)>,
    hides_unit_id: bool,
}

impl Roles {
    pub fn new(install: &Install, scratch: &Path, current_folder: &Path, line: &CommandLine) -> Self {
        let tools = |clang: &Path| clang.parent().map(Path::to_owned);
        let folders = [
            (Some(scratch.to_owned()), "<tmp>"),
            (Some(current_folder.to_owned()), "<cwd>"),
            (tools(&install.clang), "<llvm>"),
            (install.clang.canonicalize().ok().and_then(|real| tools(&real)), "<llvm>"),
            (install.resource_folder(), "<clang-resources>"),
            (install.device_libraries(), "<device-libs>"),
            (install.root.clone(), "<rocm>"),
        ];
        let mut folders: Vec<_> =
            folders.into_iter().filter_map(|(folder, role)| Some((folder?, role))).collect();
        folders.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.as_os_str().len()));
        Self { folders, hides_unit_id: !line.options().has(Id::Cuid) }
    }

    pub fn hide(&self, arg: &OsStr) -> OsString {
        let unit_id_option = UNIT_ID_OPTIONS.iter().find(|option| arg.starts_with(option));
        if let Some(option) = unit_id_option.filter(|_| self.hides_unit_id) {
            return format!("{option}<id>").into();
        }
        // A partial link's own name for its list of kernels, which ends the argument.
        if let Some((start, _)) = arg.split_once("llvm_offload_entries_") {
            return concat_os!(start, "llvm_offload_entries_<id>");
        }
        let (arg, mut at, mut hidden) = (arg.as_bytes(), 0, Vec::new());
        while at < arg.len() {
            let (length, text) = self.folder_at(arg, at).unwrap_or((1, &arg[at..=at]));
            hidden.extend(text);
            at += length;
        }
        os(&hidden)
    }

    /// The length and role of the folder that a path starts with, if one starts at `at`.
    fn folder_at(&self, arg: &[u8], at: usize) -> Option<(usize, &[u8])> {
        let (before, rest) = arg.split_at(at);
        let starts_path = before.last().is_none_or(|byte| SEPARATORS.contains(byte))
            || Trait::BeforeHeaderPath.matches(OsStr::from_bytes(before))
            || Trait::BeforeLibraryPath.matches(OsStr::from_bytes(before));
        self.folders.iter().filter(|_| starts_path).find_map(|(folder, role)| {
            let folder = folder.as_os_str().as_bytes();
            let next = rest.strip_prefix(folder)?.first();
            next.is_none_or(|byte| *byte == b'/' || SEPARATORS.contains(byte))
                .then_some((folder.len(), role.as_bytes()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_folders_at_the_start_of_a_path_are_hidden() {
        let roles = Roles {
            folders: vec![("/usr/src".into(), "<cwd>"), ("/usr".into(), "<rocm>")],
            hides_unit_id: true,
        };
        for (arg, expected) in [
            ("-I/usr/src/x", "-I<cwd>/x"),
            ("-ffile-prefix-map=/usr/src=.", "-ffile-prefix-map=<cwd>=."),
            ("-Wl,-rpath,/usr/lib:/usr/src", "-Wl,-rpath,<rocm>/lib:<cwd>"),
            ("-DDATA=\"/usr/src\"", "-DDATA=\"<cwd>\""),
            ("/usr/src2", "<rocm>/src2"),
            ("-Isys/usr/include", "-Isys/usr/include"),
            ("/usrx", "/usrx"),
        ] {
            assert_eq!(roles.hide(arg.as_ref()), expected);
        }
    }
}
