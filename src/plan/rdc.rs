//! Relocatable device code: one lld for each GPU over the code of every input.

use anyhow::{Context, Result, ensure};

use super::planner::Planner;
use super::unit_id::id_in;
use crate::args::{Id, Item, Language};
use crate::formats::offload::fatbin_object;
use crate::job::step::{Gather, LinkOperand, Object, RdcLink, Step};
use crate::job::{Arg, FileId, Side};
use crate::text::as_operand;

impl Planner<'_> {
    /// The link's files as the steps take them, in the line's order. With `position`, each source's
    /// code for that GPU is among them.
    fn link_operands(&self, position: Option<usize>, output: FileId) -> RdcLink {
        let link = self.request.link;
        // What the sources' host code needs matters only to which archive members are used.
        let wants_hosts = position.is_none()
            || link.files.iter().any(|(_, contents)| contents.is_archive && contents.has_device_code);
        let mut operands: Vec<(usize, LinkOperand)> = Vec::new();
        for (&item, compiled) in &self.compiled {
            operands.extend(
                compiled.host.filter(|_| wants_hosts).map(|host| (item, LinkOperand::File(host.into()))),
            );
            let code = position.and_then(|position| compiled.device.get(position));
            operands.extend(code.map(|code| (item, LinkOperand::Code((*code).into()))));
        }
        for (file, contents) in link.files.iter().filter(|_| self.request.links_objects) {
            let kind = if file.whole && contents.is_archive { LinkOperand::Whole } else { LinkOperand::File };
            operands.push((contents.item, kind(Arg::from(&file.path))));
        }
        operands.sort_by_key(|(item, _)| *item);
        let operands = operands.into_iter().map(|(_, operand)| operand).collect();
        RdcLink { output: output.into(), root: link.roots.clone(), operands }
    }

    /// Returns the inputs that lld gets for the GPU at `position`.
    pub fn device_inputs(&mut self, position: usize) -> Result<Vec<Arg>> {
        let gpu = &self.request.gpus[position].id;
        let mut inputs = Vec::new();
        for (index, item) in self.invocation.line.items.iter().enumerate() {
            match (item, self.compiled.get(&index)) {
                (_, Some(compiled)) if !self.request.links_objects => {
                    inputs.extend(compiled.device.get(position).map(|&code| Arg::from(code)))
                }
                (Item::Input(input), _)
                    if self.invocation.links_foreign_code && input.language() == Language::Linker =>
                {
                    let found = self.request.link.files.iter().find(|(_, contents)| contents.item == index);
                    let Some((_, contents)) = found.filter(|(_, contents)| !contents.has_device_code) else {
                        continue;
                    };
                    let built_for = contents.gpu_object.as_ref().with_context(|| {
                        format!("'{}' is not a GPU object\n  help: --genco takes HIP, LLVM IR, and AMDGPU assembly and objects", input.path.display())
                    })?;
                    ensure!(
                        built_for == gpu,
                        "'{}' holds code for {built_for}, not {gpu}\n  help: give --offload-arch={built_for} alone",
                        input.path.display()
                    );
                    inputs.push(as_operand(&input.path).into());
                }
                _ => {}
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
        for (position, gpu) in self.request.gpus.iter().enumerate() {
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
        let makes_ids = self.request.facts.major >= 20 && self.invocation.rdc && !self.options.has(Id::Cuid);
        let ids = self.invocation.line.items.iter().enumerate().flat_map(|(index, item)| match item {
            Item::Input(input) if makes_ids && input.language() == Language::CFamily => {
                self.unit_id(index, input)
            }
            _ => Vec::new(),
        });
        ids.filter_map(|arg| id_in(&arg)).collect()
    }

    /// The host object that brings the linked device code into the program, if there is any.
    pub fn fat_binary_object(&mut self) -> Result<Option<FileId>> {
        if !self.request.links_objects && self.compiled.values().all(|compiled| compiled.device.is_empty()) {
            return Ok(None);
        }
        if self.links_packages() {
            let code_objects = self.link_all_device_code()?;
            return self.registration(&code_objects).map(Some);
        }
        let triple = &self.request.facts.triple;
        ensure!(
            fatbin_object::knows_host(triple),
            "hipdrv cannot link -fgpu-rdc code for {triple}\n  help: link with clang"
        );
        let code_objects = self.link_all_device_code()?;
        let first = self.invocation.line.inputs().next().map_or("a".as_ref(), |input| input.stem());
        let fat_binary = self.intermediate(self.bundle_name(first, "hipfb"));
        self.bundle_code_objects(None, &code_objects, fat_binary)?;
        let object = self.intermediate(self.bundle_name(first, "o"));
        let step = Object {
            host: triple.clone(),
            fat_binary: fat_binary.into(),
            gpu: self.request.gpus.iter().map(|gpu| gpu.id.clone()).collect(),
            unit: self.ids_of_plain_sources(),
            link: self.link_operands(None, object),
        };
        self.step(None, Step::Object(step));
        Ok(Some(object))
    }
}
