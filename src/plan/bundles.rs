//! The steps that write bundles, with the ids that this toolchain's bundler would give.

use std::path::Path;

use anyhow::Result;

use super::planner::Planner;
use super::unit::TranslationUnit;
use crate::args::Id;
use crate::job::FileId;
use crate::job::step::{BundleEntry, Create, Step};
use crate::toolchain::SpirvBuild;

impl Planner<'_> {
    fn bundle(&self, output: FileId, sources: Vec<BundleEntry>, may_compress: bool) -> Result<Create> {
        let mut create = Create::new(output.into(), sources);
        if may_compress && self.options.choice(Id::Compress, Id::NoCompress) == Some(true) {
            create.compress = Some(self.options.value(Id::CompressionLevel).and_then(|it| it.parse().ok()));
            (create.compress_version, create.compress_method) = self.tools.compression()?;
        }
        Ok(create)
    }

    /// The fat binary, which the runtime reads.
    pub fn bundle_code_objects(
        &mut self,
        source: Option<&Path>,
        code: &[FileId],
        output: FileId,
    ) -> Result<()> {
        let wrapper = self.wrapper();
        let host_id = wrapper.map_or(&self.facts.fat_binary_host_id, |driver| &driver.fat_binary_host_id);
        let mut sources = vec![BundleEntry::new(host_id.clone(), "/dev/null")];
        let mut entries: Vec<_> = self.gpus.iter().zip(code).collect();
        if wrapper.is_some() {
            // The linker wrapper's order: falling by triple, then by name.
            entries.sort_by_key(|(gpu, _)| self.device_triple(Some(&gpu.id)));
            entries.reverse();
        }
        let spirv = entries.extract_if(.., |(gpu, _)| gpu.id.is_spirv()).next();
        for (gpu, file) in entries {
            let version = self.options_of(Some(gpu)).value(Id::CodeObjectVersion);
            let is_old = matches!(version.as_deref(), Some("2" | "3"));
            let kind = if is_old || wrapper.is_some() { "hip" } else { "hipv4" };
            sources.push(BundleEntry::new(format!("{kind}-amdgcn-amd-amdhsa--{}", gpu.id), *file));
        }
        if let Some((gpu, &file)) = spirv {
            let SpirvBuild { id, is_first, .. } = self.spirv_build(gpu)?;
            sources.insert(if is_first { 1 } else { sources.len() }, BundleEntry::new(id, file));
        }
        self.step(source, Step::Create(self.bundle(output, sources, true)?));
        Ok(())
    }

    /// A bundle of what each side's compile made: text, bitcode, or an `-fgpu-rdc` object.
    pub fn bundle_parts(
        &mut self,
        unit: &TranslationUnit,
        device: &[FileId],
        host: Option<FileId>,
        output: FileId,
    ) -> Result<()> {
        let facts = self.facts;
        let ids = self.gpus.iter().map(|gpu| facts.device_id(self.device_triple(Some(&gpu.id)), &gpu.id));
        let host_entry = host.map(|host| (facts.host_id(&facts.triple), host));
        let entries = ids.zip(device.iter().copied()).chain(host_entry);
        let extension = if host.is_some() { self.host_extension() } else { self.device_extension() };
        let comment = match extension {
            "hipi" | "cui" => Some("//"),
            "s" => Some("#"),
            "ll" => Some(";"),
            _ => None,
        };
        let sources = entries.map(|(id, file)| BundleEntry::new(id, file)).collect();
        let mut create = self.bundle(output, sources, comment.is_none())?;
        match comment {
            Some(comment) => create.text = Some(comment.into()),
            None => (create.align, create.object) = (1, extension == "o"),
        }
        self.step(unit.path(), Step::Create(create));
        Ok(())
    }
}
