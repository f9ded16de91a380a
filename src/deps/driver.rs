//! The files that clang's driver chooses among before the front end starts. No depfile lists them.

use std::fs;
use std::path::{Path, PathBuf};

use super::dependencies::Dependencies;
use crate::job::DriverSearch;

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Dependencies {
    pub(super) fn add_driver_search(&mut self, search: &DriverSearch, library_folders: &[PathBuf]) {
        self.add_gccs(search);
        let resources = self.cc1.values("-resource-dir").map(PathBuf::from);
        let in_resources =
            resources.flat_map(|folder| ["amdgcn/bitcode", "lib/amdgcn/bitcode"].map(|way| folder.join(way)));
        let folders: Vec<PathBuf> =
            search.library_folders.iter().chain(library_folders).cloned().chain(in_resources).collect();
        let libraries =
            ["-mlink-builtin-bitcode", "-mlink-bitcode-file"].map(|option| self.cc1.values(option));
        let linked = libraries.into_iter().flatten().filter_map(|library| Path::new(library).file_name());
        let names: Vec<&Path> =
            linked.map(Path::new).chain(search.library_names.iter().map(|name| &**name)).collect();
        self.probed.extend(folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))));
        self.add_if_there(search.version_files.iter().cloned());
    }

    /// Clang takes the C++ library of the newest GCC that it finds, under any of many triples.
    fn add_gccs(&mut self, search: &DriverSearch) {
        let sysroot = self.cc1.sysroot().to_owned();
        let beside_clang = Path::new(&self.cc1.words()[0]).ancestors().nth(2).map(Path::to_owned);
        let red_hat = sysroot.join("opt/rh");
        let toolsets = entries(&red_hat).map(|toolset| toolset.join("root/usr"));
        let prefixes = search.gcc_prefixes.iter().cloned().chain(beside_clang).chain(toolsets);
        let mut listed = vec![red_hat.clone(), sysroot.join("etc/env.d/gcc")];
        for prefix in prefixes.chain([sysroot.join("usr"), sysroot.clone()]) {
            listed.push(prefix.join("include/c++"));
            for folder in ["lib/gcc", "lib64/gcc", "lib/gcc-cross"].map(|way| prefix.join(way)) {
                for triple in entries(&folder).filter(|triple| triple.is_dir()) {
                    self.probed.extend(entries(&triple).map(|version| version.join("crtbegin.o")));
                    listed.push(triple);
                }
                listed.push(folder);
            }
        }
        self.add_if_there(listed);
    }
}
