//! Which GPUs a line asks for.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};

use super::{CommandLine, Id, Opt};
use crate::gpu::{self, TargetId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    pub id: TargetId,
    /// The ID before `-mxnack` and its kin added to it.
    named: TargetId,
}

impl Gpu {
    /// Whether `-Xarch_NAME` means this GPU. As in clang, `gfx90a` does not mean `gfx90a:xnack+`.
    pub fn answers_to(&self, name: &str) -> bool {
        let architectures = if self.id.is_spirv() { &["spirv64"][..] } else { &["amdgcn", "amdgpu"] };
        architectures.contains(&name)
            || TargetId::parse(name).is_ok_and(|id| id == self.id || id == self.named)
    }
}

/// The questions about GPUs that only the machine can answer.
pub trait GpuQueries {
    /// Lists the GPUs of this machine, with the tool that the line names, if any.
    fn native_gpus(&self, named_tool: Option<&Path>) -> Result<Vec<String>>;
    /// Lists every processor that the clang in use knows.
    fn known_gpus(&self) -> Result<Vec<String>>;
}

/// The GPUs that `--offload-arch=` and `--no-offload-arch=` leave; none means the default.
pub fn wanted_gpus(line: &CommandLine, machine: &impl GpuQueries) -> Result<Vec<TargetId>> {
    let (options, mut wanted) = (line.options(), Vec::new());
    for opt in options.iter().filter(|opt| matches!(opt.id, Id::OffloadArch | Id::NoOffloadArch)) {
        let adds = opt.id == Id::OffloadArch;
        for name in opt.text().split(',') {
            let names = match name {
                "all" if !adds => {
                    wanted.clear();
                    continue;
                }
                "native" => machine.native_gpus(options.last(Id::OffloadArchTool).map(Opt::path))?,
                _ => vec![name.to_owned()],
            };
            for name in names {
                let id = checked(&name, machine)?;
                wanted.retain(|other| *other != id);
                wanted.extend(adds.then_some(id));
            }
        }
    }
    Ok(wanted)
}

fn checked(name: &str, machine: &impl GpuQueries) -> Result<TargetId> {
    let processor = name.split(':').next().unwrap_or_default();
    let parsed = TargetId::parse(name);
    let is_in_table = |name: &str| gpu::processor(name).is_some() || name == gpu::SPIRV;
    if is_in_table(processor) || parsed.as_ref().is_ok_and(|id| is_in_table(&id.processor)) {
        return Ok(parsed?);
    }
    let known = machine.known_gpus()?;
    if known.iter().any(|known| known == processor) {
        return Ok(parsed?);
    }
    let feature_without_colon = ["xnack", "sramecc"].iter().find_map(|feature| processor.find(feature));
    let help = match (feature_without_colon, gpu::nearest(processor, known.iter().map(String::as_str))) {
        _ if processor.starts_with("sm_") => "that is an NVIDIA GPU; AMD's have names such as gfx906".into(),
        (Some(at), _) if at > 0 => format!("did you mean '{}:{}'?", &name[..at], &name[at..]),
        (_, Some(meant)) => format!("did you mean '{meant}'?"),
        _ => format!("this clang knows {}", known.join(", ")),
    };
    bail!("unknown GPU '{name}'\n  help: {help}")
}

/// Applies `-m[no-]xnack` and `-m[no-]sram-ecc`, and puts the GPUs in clang's order.
pub fn finish_gpus(line: &CommandLine, ids: Vec<TargetId>, warnings: &mut Vec<String>) -> Result<Vec<Gpu>> {
    let mut gpus = BTreeMap::new();
    for mut gpu in ids.into_iter().map(|id| Gpu { named: id.clone(), id }) {
        let options = line.options().for_gpu(&gpu);
        let TargetId { processor, xnack, sramecc } = &mut gpu.id;
        let (row, is_gpu) = (gpu::processor(processor), processor != gpu::SPIRV);
        let features = [
            ("xnack", xnack, row.map_or(is_gpu, |row| row.xnack), [Id::Xnack, Id::NoXnack]),
            ("sramecc", sramecc, row.map_or(is_gpu, |row| row.sramecc), [Id::SramEcc, Id::NoSramEcc]),
        ];
        for (feature, setting, exists, flags) in features {
            let Some(opt) = options.last_of(&flags) else { continue };
            if exists {
                setting.get_or_insert(opt.id == flags[0]);
            } else {
                warnings.push(format!("ignoring '{}' for {processor}, which has no {feature}", opt.name));
            }
        }
        gpus.insert(gpu.id.to_string(), gpu);
    }
    let ids: Vec<TargetId> = gpus.values().map(|gpu| gpu.id.clone()).collect();
    if let Some((one, other)) = gpu::conflict(&ids) {
        bail!(
            "'{one}' and '{other}' cannot be built together: the runtime could not choose between them\n  \
             help: name the same features, each with + or -, in every target ID of one GPU"
        );
    }
    Ok(gpus.into_values().collect())
}
