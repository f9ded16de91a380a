//! The host link, through clang, and `--emit-static-lib`, through `llvm-ar`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap_lex::OsStrExt as _;

use super::planner::Planner;
use crate::args::{Id, Input, Item, Opt, Route, Trait, merge_quiet};
use crate::inputs::LinkerWord;
use crate::job::step::{Step, Transform};
use crate::job::{Action, Arg, FileId, Job, Place, Side, args};
use crate::text::{as_operand, concat_os};

impl Planner<'_> {
    pub fn host_link(&mut self) -> Result<()> {
        let fat_binary_object = self.fat_binary_object()?;
        let is_library = self.options.has(Id::EmitStaticLib);
        let stand_ins = self.host_parts(is_library)?;
        let links_packages = self.links_packages();
        if is_library && !links_packages {
            let inputs = self.invocation.line.numbered_inputs();
            let members = inputs.map(|(index, input)| self.link_input(index, input, &stand_ins));
            return self.static_library(members.chain(fat_binary_object.map(Arg::from)).collect());
        }
        // Nothing refers to the object that registers packaged code, so it would never be taken from a
        // library as a member of its own.
        let output = if is_library { self.scratch("linked.o") } else { self.output("a.out")? };
        // After `-r`, the device code is in the fat binary, and no later link may find it again.
        let is_partial = is_library || self.host_options.has(Id::PartialLink);
        let is_sealed = is_partial && (self.request.links_objects || links_packages);
        let linked = if is_sealed { self.scratch("partial.o") } else { output };
        self.keep_names_true(linked);

        let (mut args, mut options) = (Vec::new(), Vec::new());
        for (index, item) in self.invocation.line.items.iter().enumerate() {
            let files = match (item, self.replaced(index, &stand_ins)) {
                (Item::Input(input), _) => vec![self.link_input(index, input, &stand_ins)],
                (Item::Opt(opt), _) if !self.is_for_link(opt) => continue,
                (Item::Opt(_), Some(words)) => {
                    words.into_iter().flat_map(|arg| args!["-Xlinker", arg]).collect()
                }
                (Item::Opt(opt), None) => {
                    options.extend(opt.unwrapped());
                    continue;
                }
            };
            args.extend(merge_quiet(options.drain(..)).into_iter().map(Arg::from).chain(files));
        }
        args.extend(merge_quiet(options).into_iter().chain(self.own_args()).map(Arg::from));
        args.extend(fat_binary_object.map(Arg::from));
        // Clang 15 leaves the runtime to the program that loads a shared library.
        let leaves_runtime = self.facts.major == 15 && self.host_options.has(Id::Shared);
        let has_hip = self.request.links_objects || !leaves_runtime && self.invocation.line.has_hip();
        // With no rdc object to act on, all that this option does is add the HIP runtime.
        if links_packages && !is_partial {
            // Here it would also have the linker wrapper link the device code once more.
            let options = self.user_args(&self.host_options.filter(is_for_runtime));
            let runtime = self.tools.runtime_words(&options)?;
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
        let is_quiet = fat_binary_object.is_some() && (self.compiled.is_empty() || links_packages);
        args.extend(is_quiet.then(|| "-Qunused-arguments".into()));
        args.extend(self.colour(None).then(|| "-fcolor-diagnostics".into()));
        args.extend(args!["-o", linked]);
        self.add(Job::new(Side::Host, None, Action::HostLink(self.clang(args)), vec![linked]));
        if is_sealed && links_packages {
            self.seal_partial_link(linked, output)?;
        } else if is_sealed {
            self.step(None, Step::Host(Transform { output: output.into(), file: linked.into() }));
        }
        if is_library { self.static_library(args![output]) } else { Ok(()) }
    }

    fn is_for_link(&self, opt: &Opt) -> bool {
        let is_forwarded = matches!(opt.route, Route::Clang | Route::Host | Route::Link);
        let starts_wrapper = opt.id == Id::NewDriver && self.links_packages();
        (is_forwarded || opt.id == Id::RocmPath) && !starts_wrapper && opt.is_for_host(&self.facts.triple)
    }

    /// The program is linked under a temporary name, which must not end up in other files.
    fn keep_names_true(&mut self, output: FileId) {
        let args: Vec<&OsString> = self.request.link.texts().collect();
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
        for (index, file) in self.request.link.files.iter().enumerate() {
            let holds_linked_code = is_library && file.is_bundled;
            if !file.is_wrapped && !holds_linked_code {
                continue;
            }
            let name = file.path.file_name().unwrap_or_default();
            let mut copy = self.scratch(name);
            let host_part = Transform { output: copy.into(), file: as_operand(&file.path).into() };
            self.step(None, Step::Host(host_part));
            if file.is_archive {
                let unindexed = std::mem::replace(&mut copy, self.scratch(concat_os!("host-", name)));
                self.tool(None, "llvm-ar", args!["--format=gnu", "qcsLD", copy, unindexed], copy)?;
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
            LinkerWord::File(file) if let Some(&copy) = stand_ins.get(file) => copy.into(),
            LinkerWord::File(file) => as_operand(&self.request.link.files[*file].path).into(),
        };
        Some(args.iter().map(arg).collect())
    }

    fn link_input(&self, item: usize, input: &Input, stand_ins: &HashMap<usize, FileId>) -> Arg {
        let compiled = self.compiled.get(&item).and_then(|compiled| compiled.host).map(Arg::from);
        let made = compiled.or_else(|| self.replaced(item, stand_ins)?.pop());
        made.unwrap_or_else(|| as_operand(&input.path).into())
    }

    fn static_library(&mut self, members: Vec<Arg>) -> Result<()> {
        // `llvm-ar` adds to a library that is there already, so it never writes the output itself.
        let (library, output) = (self.scratch("library.a"), self.output("a.out")?);
        self.tool(None, "llvm-ar", [args!["rcsD", library], members].concat(), library)?;
        self.copy(None, library, output);
        Ok(())
    }
}

/// Whether the option bears on how clang links the HIP runtime.
fn is_for_runtime(opt: &Opt) -> bool {
    let is_switch = opt.route == Route::Link && opt.value.is_empty();
    is_switch || matches!(opt.id, Id::RocmPath | Id::HipPath | Id::NoGpuLib | Id::Target | Id::Sysroot)
}
