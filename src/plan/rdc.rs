//! Relocatable device code: one lld for each GPU over the code of every input.

use anyhow::{Context, Result, bail, ensure};

use super::planner::Planner;
use super::unit_id::id_in;
use crate::args::{Id, Language};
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
            let file =
                self.request.link.files.iter().find(|file| file.item == index && !file.has_device_code);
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
        if self.links_packages() {
            let code_objects = self.link_all_device_code()?;
            return self.registration(&code_objects).map(Some);
        }
        let triple = &self.facts.triple;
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
            gpu: self.gpus.iter().map(|gpu| gpu.id.clone()).collect(),
            unit: self.ids_of_plain_sources(),
            link: self.link_operands(None, object),
        };
        self.step(None, Step::Object(step));
        Ok(Some(object))
    }
}
