//! The host link, through clang, and `--emit-static-lib`, through `llvm-ar`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap_lex::OsStrExt as _;

use super::planner::Planner;
use crate::args::{Id, Input, Item, Opt, Route, Trait, merge_quiet};
use crate::inputs::LinkerWord;
use crate::job::step::Step;
use crate::job::{Action, Arg, Command, FileId, Place, Side, args};
use crate::text::{as_operand, concat_os};

impl Planner<'_> {
    pub fn host_link(&mut self) -> Result<()> {
        let fat_binary_object = self.fat_binary_object()?;
        let is_library = self.options.has(Id::EmitStaticLib);
        let stand_ins = self.host_parts(is_library)?;
        let links_packages = self.links_packages();
        if is_library && !links_packages {
            return self.static_library(self.library_members(&stand_ins, fat_binary_object));
        }
        // Nothing refers to the object that registers packaged code, so it would never be taken from a
        // library as a member of its own.
        let output = if is_library { self.scratch("linked.o") } else { self.output("a.out")? };
        // After `-r`, the device code is in the fat binary, and no later link may find it again.
        let is_partial = is_library || self.host_options.has(Id::PartialLink);
        let linked = if is_partial && (self.request.links_objects || links_packages) {
            self.scratch("partial.o")
        } else {
            output
        };
        self.keep_names_true(linked);

        let mut args = Vec::new();
        let mut options = Vec::new();
        for (index, item) in self.invocation.line.items.iter().enumerate() {
            let replaced = self.replaced(index, &stand_ins);
            match item {
                Item::Opt(opt) if !self.is_for_link(opt) => continue,
                Item::Opt(opt) if replaced.is_none() => {
                    options.extend(opt.unwrapped());
                    continue;
                }
                _ => args.extend(merge_quiet(options.drain(..)).into_iter().map(Arg::from)),
            }
            match item {
                Item::Input(input) => args.push(self.link_input(index, input, &stand_ins)),
                Item::Opt(_) => {
                    args.extend(replaced.into_iter().flatten().flat_map(|arg| ["-Xlinker".into(), arg]))
                }
            }
        }
        args.extend(merge_quiet(options).into_iter().chain(self.own_args()).map(Arg::from));
        args.extend(fat_binary_object.map(Arg::from));
        // Clang 15 leaves the runtime to the program that loads a shared library.
        let leaves_runtime = self.request.facts.major == 15 && self.host_options.has(Id::Shared);
        let has_hip =
            self.request.links_objects || !leaves_runtime && self.invocation.line.inputs().any(Input::is_hip);
        // With no rdc object to act on, all that this option does is add the HIP runtime.
        if links_packages && !is_partial {
            // Here it would also have the linker wrapper link the device code once more.
            let options = self.user_args(self.host_options.iter().filter(|opt| is_for_runtime(opt)));
            let runtime = self.request.tools.runtime_words(&options)?;
            args.extend(runtime.into_iter().flat_map(|arg| args!["-Xlinker", arg]));
        } else if (has_hip || self.options.has(Id::HipLink)) && !is_partial {
            args.push("--hip-link".into());
        }
        args.extend(is_library.then(|| "-r".into()));
        if !is_partial && self.request.link.needs_layout(&self.host_options) {
            let script = self.scratch("layout.ld");
            self.step(None, Step::Layout { output: script.into() });
            args.extend(args!["-T", script]);
        }
        // This call cannot know which options the device links used.
        args.extend(
            (fat_binary_object.is_some() && (self.compiled.is_empty() || links_packages))
                .then(|| "-Qunused-arguments".into()),
        );
        args.extend(self.colour(None).then(|| "-fcolor-diagnostics".into()));
        args.extend(args!["-o", linked]);
        let command = Command { program: self.request.clang.clone(), args, stdin: None };
        self.add(Side::Host, None, Action::HostLink(command), vec![linked]);
        if linked != output && links_packages {
            self.seal_partial_link(linked, output)?;
        } else if linked != output {
            self.step(None, Step::Host { output: output.into(), file: linked.into() });
        }
        if is_library { self.static_library(args![output]) } else { Ok(()) }
    }

    fn is_for_link(&self, opt: &Opt) -> bool {
        let is_forwarded =
            matches!(opt.route, Route::Clang | Route::Host | Route::Link) || opt.id == Id::RocmPath;
        let starts_wrapper = opt.id == Id::NewDriver && self.links_packages();
        is_forwarded && !starts_wrapper && opt.scope.has_host(&self.request.facts.triple)
    }

    /// The program is linked under a temporary name, which must not end up in other files.
    fn keep_names_true(&mut self, output: FileId) {
        let args: Vec<&OsString> =
            self.request.link.words.values().flatten().filter_map(LinkerWord::text).collect();
        if let Some(at) = args.iter().position(|arg| Trait::LinkerDepfile.matches(arg)) {
            self.plan.linker_depfile = match args[at].split_once("=") {
                Some((_, path)) => Some(path.into()),
                None => args.get(at + 1).map(PathBuf::from),
            };
        }
        let has = |id| self.host_options.has(id);
        let lto_reports = has(Id::Lto) && (has(Id::SplitDwarf) || has(Id::OptimizationRecord));
        let names_files = args.iter().any(|arg| Trait::LinkerRecordsOutput.matches(arg));
        if let Place::Output(path) = &self.plan.files[output.0]
            && (lto_reports || names_files)
        {
            self.plan.files[output.0] = Place::Direct(path.clone());
        }
    }

    /// Copies the host's part of each file that the linker cannot read as it is, or that a library must not
    /// hold. Returns the copies by the index of their file.
    fn host_parts(&mut self, is_library: bool) -> Result<HashMap<usize, FileId>> {
        let mut stand_ins = HashMap::new();
        for (index, (file, contents)) in self.request.link.files.iter().enumerate() {
            let holds_linked_code = is_library && contents.is_bundled;
            if !contents.is_wrapped && !holds_linked_code {
                continue;
            }
            let name = file.path.file_name().unwrap_or_default();
            let mut copy = self.scratch(name);
            self.step(None, Step::Host { output: copy.into(), file: as_operand(&file.path).into() });
            if contents.is_archive {
                let unindexed = std::mem::replace(&mut copy, self.scratch(concat_os!("host-", name)));
                self.archive("qcsLD", copy, args![unindexed])?;
            }
            stand_ins.insert(index, copy);
        }
        Ok(stand_ins)
    }

    /// The linker's arguments for an item that names a file with a stand-in.
    fn replaced(&self, item: usize, stand_ins: &HashMap<usize, FileId>) -> Option<Vec<Arg>> {
        let args = self.request.link.words.get(&item)?;
        args.iter().find(|arg| matches!(arg, LinkerWord::File(file) if stand_ins.contains_key(file)))?;
        let arg = |arg: &LinkerWord| match arg {
            LinkerWord::Text(text) => text.into(),
            LinkerWord::File(file) => stand_ins.get(file).map_or_else(
                || as_operand(&self.request.link.files[*file].0.path).into(),
                |&copy| copy.into(),
            ),
        };
        Some(args.iter().map(arg).collect())
    }

    fn link_input(&self, item: usize, input: &Input, stand_ins: &HashMap<usize, FileId>) -> Arg {
        let compiled = self.compiled.get(&item).and_then(|compiled| compiled.host).map(Arg::from);
        compiled
            .or_else(|| self.replaced(item, stand_ins)?.pop())
            .unwrap_or_else(|| as_operand(&input.path).into())
    }

    fn library_members(
        &self,
        stand_ins: &HashMap<usize, FileId>,
        fat_binary_object: Option<FileId>,
    ) -> Vec<Arg> {
        let inputs = self.invocation.line.items.iter().enumerate().filter_map(|(index, item)| match item {
            Item::Input(input) => Some(self.link_input(index, input, stand_ins)),
            Item::Opt(_) => None,
        });
        inputs.chain(fat_binary_object.map(Arg::from)).collect()
    }

    fn static_library(&mut self, members: Vec<Arg>) -> Result<()> {
        // `llvm-ar` adds to a library that is there already, so it never writes the output itself.
        let (library, output) = (self.scratch("library.a"), self.output("a.out")?);
        self.archive("rcsD", library, members)?;
        self.copy(library, output);
        Ok(())
    }

    fn archive(&mut self, operation: &str, output: FileId, members: Vec<Arg>) -> Result<()> {
        let format = (operation != "rcsD").then(|| "--format=gnu".into());
        let args = format.into_iter().chain(args![operation, output]).chain(members).collect();
        self.tool("llvm-ar", args, output).map(drop)
    }
}

/// Whether the option bears on how clang links the HIP runtime.
fn is_for_runtime(opt: &Opt) -> bool {
    let is_switch = opt.route == Route::Link && opt.value.is_empty();
    is_switch || matches!(opt.id, Id::RocmPath | Id::HipPath | Id::NoGpuLib | Id::Target | Id::Sysroot)
}
