//! Relocatable device code: one lld for each GPU over the code of every input, and the host object that
//! brings the result into the program.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};

use super::planner::Planner;
use super::unit_id::id_in;
use crate::args::{Id, Language};
use crate::formats::offload::fatbin_object;
use crate::job::step::{Gather, LinkOperand, Object, RdcLink, Step};
use crate::job::{Action, Arg, FileId, Job, Side, args, for_front_end};
use crate::text::{as_operand, concat_os};

/// Under the new driver, each object lists its kernels in this section, and one more object registers them all.
const ENTRIES: &str = "llvm_offload_entries";

impl Planner<'_> {
    /// The link's files as the steps take them, in the line's order. With `position`, each source's
    /// code for that GPU is among them.
    fn link_operands(&self, position: Option<usize>, output: FileId) -> RdcLink {
        let link = self.request.link;
        // What the sources' host code needs matters only to which archive members are used.
        let wants_hosts = position.is_none() || link.has(|file| file.is_archive && file.has_device_code);
        let mut operands: Vec<(usize, LinkOperand)> = Vec::new();
        for (&item, compiled) in &self.compiled {
            let host = compiled.host.filter(|_| wants_hosts);
            operands.extend(host.map(|host| (item, LinkOperand::File(host.into()))));
            let code = position.and_then(|position| compiled.device.get(position));
            operands.extend(code.map(|code| (item, LinkOperand::Code((*code).into()))));
        }
        for file in link.files.iter().filter(|_| self.request.links_objects) {
            let kind = if file.whole && file.is_archive { LinkOperand::Whole } else { LinkOperand::File };
            operands.push((file.item, kind(Arg::from(&file.path))));
        }
        operands.sort_by_key(|(item, _)| *item);
        let operands = operands.into_iter().map(|(_, operand)| operand).collect();
        RdcLink { output: output.into(), root: link.roots.clone(), operands }
    }

    /// Returns the inputs that lld gets for the GPU at `position`.
    pub fn device_inputs(&mut self, position: usize) -> Result<Vec<Arg>> {
        let gpu = &self.gpus[position].id;
        let mut inputs = Vec::new();
        for (index, input) in self.invocation.line.numbered_inputs() {
            let mut files = self.request.link.files.iter();
            let file = files.find(|file| file.item == index && !file.has_device_code);
            if let Some(compiled) = self.compiled.get(&index).filter(|_| !self.request.links_objects) {
                inputs.extend(compiled.device.get(position).map(|&code| Arg::from(code)));
            } else if let Some(file) = file.filter(|_| self.invocation.links_foreign_code) {
                let name = input.path.display();
                let built_for = file.gpu_object.as_ref().with_context(|| {
                    format!("'{name}' is not a GPU object\n  help: --genco takes HIP, LLVM IR, and AMDGPU assembly and objects")
                })?;
                if built_for != gpu {
                    let help = format!("give --offload-arch={built_for} alone");
                    bail!("'{name}' holds code for {built_for}, not {gpu}\n  help: {help}");
                }
                inputs.push(as_operand(&input.path).into());
            }
        }
        if self.request.links_objects {
            let gathered = self.scratch(format!("{gpu}.a"));
            let gather = Gather { gpu: gpu.clone(), link: self.link_operands(Some(position), gathered) };
            self.step(None, Step::Gather(gather)).side = Side::Device(gpu.clone());
            inputs.push(gathered.into());
        }
        Ok(inputs)
    }

    pub fn link_all_device_code(&mut self) -> Result<Vec<FileId>> {
        let mut code_objects = Vec::new();
        for (position, gpu) in self.gpus.iter().enumerate() {
            let inputs = self.device_inputs(position)?;
            let output = self.code_object(if self.is_wrapped() {
                self.image_name(&self.program_name(), gpu)
            } else {
                self.device_stem("a.out".as_ref(), &gpu.id)
            })?;
            self.device_link(None, gpu, inputs, output)?;
            code_objects.push(output);
        }
        Ok(code_objects)
    }

    /// From version 20, clang names the fat binary for every source of the line, HIP or not.
    fn ids_of_plain_sources(&self) -> Vec<String> {
        let makes_ids = self.facts.major >= 20 && self.invocation.rdc && !self.options.has(Id::Cuid);
        let inputs = self.invocation.line.numbered_inputs();
        let plain = inputs.filter(|(_, input)| makes_ids && input.language() == Language::CFamily);
        plain.flat_map(|(index, input)| self.unit_id(index, input)).filter_map(|arg| id_in(&arg)).collect()
    }

    /// The host object that brings the linked device code into the program, if there is any.
    pub fn fat_binary_object(&mut self) -> Result<Option<FileId>> {
        if !self.request.links_objects && self.compiled.values().all(|compiled| compiled.device.is_empty()) {
            return Ok(None);
        }
        let (triple, links_packages) = (&self.facts.triple, self.links_packages());
        if !links_packages && !fatbin_object::knows_host(triple) {
            bail!("hipdrv cannot link -fgpu-rdc code for {triple}\n  help: link with clang");
        }
        let code_objects = self.link_all_device_code()?;
        if links_packages {
            return self.registration(&code_objects).map(Some);
        }
        let first = self.invocation.line.inputs().next().map_or("a".as_ref(), |input| input.stem());
        let fat_binary = self.intermediate(self.bundle_name(first, "hipfb"));
        self.bundle_code_objects(None, &code_objects, fat_binary)?;
        let object = self.intermediate(self.bundle_name(first, "o"));
        let step = Object {
            host: triple.clone(),
            fat_binary: fat_binary.into(),
            gpu: self.gpus.iter().map(|gpu| gpu.id.clone()).collect(),
            unit: self.ids_of_plain_sources(),
            link: self.link_operands(None, object),
        };
        self.step(None, Step::Object(step));
        Ok(Some(object))
    }

    /// Whether the link's relocatable device code is in the new driver's form.
    pub fn links_packages(&self) -> bool {
        let has_own = self.compiled.values().any(|compiled| !compiled.device.is_empty());
        let has_built = self.request.links_objects && self.request.link.has(|file| file.is_packaged);
        has_built || has_own && self.new_driver.is_some()
    }

    /// The name that the linker wrapper starts the names of its files with.
    fn program_name(&self) -> OsString {
        let name = self.invocation.output.as_ref().and_then(|output| output.file_name());
        name.unwrap_or("a.out".as_ref()).into()
    }

    /// The object that holds and registers the fat binary. Its code is the toolchain's own.
    fn registration(&mut self, code_objects: &[FileId]) -> Result<FileId> {
        let (name, triple) = (self.program_name(), &self.facts.triple);
        let fat_binary = self.intermediate(concat_os!(name, ".hipfb"));
        self.bundle_code_objects(None, code_objects, fat_binary)?;
        let [bitcode, object] =
            ["bc", "o"].map(|end| self.intermediate(concat_os!(name, ".hip.image.wrapper.", end)));
        let args = args!["--kind=hip", format!("--triple={triple}"), "-o", bitcode, fat_binary];
        self.tool(None, "llvm-offload-wrapper", args, bitcode)?;

        let mut args =
            args!["--no-default-config", format!("--target={triple}"), "-c", "-fPIC", "-o", object];
        if triple.starts_with("x86_64") {
            // One object without the marks of `-fcf-protection` takes them from the whole program, and
            // clang sets them only on a module that it makes from source.
            args.extend(for_front_end(args!["-mlink-bitcode-file", bitcode]));
            args.extend(args!["-fcf-protection", "-w", "-x", "c", "/dev/null"]);
        } else {
            args.push(bitcode.into());
        }
        self.add(Job::new(Side::Host, None, Action::Tool(self.clang(args)), vec![object]));
        Ok(object)
    }

    /// After `-r`, gives the list of kernels a name of its own, so that no later link registers them again.
    pub fn seal_partial_link(&mut self, linked: FileId, output: FileId) -> Result<()> {
        let own = format!("{ENTRIES}_{}", self.link_id());
        let symbol = |end| Arg::from(format!("--redefine-sym=__{end}_{ENTRIES}=__{end}_{own}"));
        let mut args =
            args!["--remove-section=.llvm.offloading", format!("--rename-section={ENTRIES}={own}")];
        args.extend([symbol("start"), symbol("stop"), linked.into(), output.into()]);
        self.tool(None, "llvm-objcopy", args, output)
    }
}
