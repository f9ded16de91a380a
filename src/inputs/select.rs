//! Works out which archive members a link uses, as a linker would.
//!
//! As with clang, the device link takes the code of every member, used or not, so a wrong guess here
//! never drops a kernel. Use decides only which members must have code for each GPU.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::{LinkFile, members};
use crate::formats::offload::fatbin_object::{FAT_BINARY_SYMBOL, HANDLE_SYMBOL};
use crate::formats::offload::rdc_object;
use crate::formats::symbols::{self, Symbol};
use crate::gpu::TargetId;
use crate::sys::disk::Input;

/// Symbols are compared by a hash of their side and name, to keep large links small.
type SymbolId = u64;

/// An object, or an archive's member.
#[derive(Debug, Default)]
pub struct LinkObject {
    pub name: String,
    /// The item of its file.
    pub item: usize,
    pub is_member: bool,
    pub gpus: Vec<TargetId>,
    pub used: bool,
    /// It is unused, and defines what another object does, so linking its device code would fail.
    clashes: bool,
    /// The names by which it refers to the fat binary and its handle.
    pub wants: Vec<Vec<u8>>,
    strong: Vec<SymbolId>,
    weak: Vec<SymbolId>,
    needs: Vec<SymbolId>,
}

/// A selection holds every object of every file, in order.
pub struct Selection(pub Vec<LinkObject>);

/// The output of `-r` may still hold the bitcode that went into its fat binary.
pub fn is_linked_already(host: &[Symbol]) -> bool {
    host.iter().any(|symbol| symbol.defined && symbol.name.starts_with(FAT_BINARY_SYMBOL))
}

fn id(on_device: bool, name: &[u8]) -> SymbolId {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((on_device, name))
}

impl LinkObject {
    fn read(&mut self, parts: &rdc_object::Parts) -> Result<()> {
        let host = symbols::global(parts.host)?;
        let mut device = Vec::new();
        if let Some((_, code)) = parts.devices.first().filter(|_| !is_linked_already(&host)) {
            self.gpus = parts.devices.iter().map(|(gpu, _)| gpu.clone()).collect();
            device = symbols::global(code)?;
        }
        self.add(false, &host);
        self.add(true, &device);
        Ok(())
    }

    fn add(&mut self, on_device: bool, symbols: &[Symbol]) {
        for symbol in symbols {
            let is_ours =
                symbol.name.starts_with(FAT_BINARY_SYMBOL) || symbol.name.starts_with(HANDLE_SYMBOL);
            match (symbol.defined, symbol.weak) {
                (false, _) if is_ours => self.wants.push(symbol.name.to_vec()),
                (false, false) => self.needs.push(id(on_device, symbol.name)),
                (false, true) => {}
                (true, false) => self.strong.push(id(on_device, symbol.name)),
                (true, true) => self.weak.push(id(on_device, symbol.name)),
            }
        }
    }

    fn defines(&self) -> impl Iterator<Item = SymbolId> {
        self.strong.iter().chain(&self.weak).copied()
    }

    fn serves(&self, gpu: &TargetId) -> bool {
        self.gpus.iter().any(|own| own.serves(gpu))
    }

    pub fn is_linked_for(&self, gpu: &TargetId) -> bool {
        self.serves(gpu) && !self.clashes
    }
}

impl Selection {
    /// `code` is the device code of sources on the same line, which may need members too.
    pub fn of(files: &[LinkFile], code: &[PathBuf], roots: &[OsString]) -> Result<Self> {
        let mut objects = Vec::new();
        for file in files {
            members::each(&file.path, |part| {
                let member = part.member.map(|name| format!("({})", members::printable(name)));
                let mut object = LinkObject {
                    name: format!("{}{}", file.path.display(), member.unwrap_or_default()),
                    item: file.item,
                    is_member: part.member.is_some(),
                    used: part.member.is_none() || file.whole,
                    ..LinkObject::default()
                };
                rdc_object::with_parts(part.data, |parts| object.read(&parts))??;
                objects.push(object);
                Ok(())
            })?;
        }
        let from_files = objects.len();
        for path in code {
            let mut object = LinkObject { used: true, ..LinkObject::default() };
            object.add(true, &symbols::global(&Input::open(path)?)?);
            objects.push(object);
        }
        resolve(&mut objects, roots);
        objects.truncate(from_files);
        Ok(Self(objects))
    }

    fn with_device_code(&self) -> impl Iterator<Item = &LinkObject> + Clone {
        self.0.iter().filter(|object| !object.gpus.is_empty())
    }

    pub fn uses_device_code(&self) -> bool {
        self.with_device_code().any(|object| object.used)
    }

    pub fn require(&self, gpu: &TargetId) -> Result<()> {
        if let Some(object) = self.with_device_code().find(|object| object.used && !object.serves(gpu)) {
            let help = format!("compile it with --offload-arch={gpu}, or link without that GPU");
            bail!(
                "{} has no device code for {gpu}, only for {}\n  help: {help}",
                object.name,
                list(&object.gpus)
            );
        }
        Ok(())
    }

    /// The GPUs that the objects were built for, for a link that names none.
    pub fn common_gpus(&self, warnings: &mut Vec<String>) -> Result<Vec<TargetId>> {
        let any_used = self.uses_device_code();
        let objects = self.with_device_code().filter(|object| object.used || !any_used);
        let named: BTreeSet<&TargetId> = objects.clone().flat_map(|object| &object.gpus).collect();
        let lacking = |gpu: &TargetId| objects.clone().find(|object| object.used && !object.serves(gpu));
        let mut common: Vec<TargetId> =
            named.iter().filter(|gpu| lacking(gpu).is_none()).map(|&gpu| gpu.clone()).collect();
        // Unused members may name one GPU both with and without a feature.
        while let Some(second) = crate::gpu::conflict(&common).map(|(_, second)| second.clone()) {
            common.retain(|gpu| *gpu != second);
        }
        for gpu in named {
            let serving = objects.clone().find(|object| object.serves(gpu));
            let (Some(without), Some(with)) = (lacking(gpu), serving) else { continue };
            let only = format!("{} only for {}", without.name, list(&without.gpus));
            let problem = format!("{} has device code for {gpu}, but {only}", with.name);
            ensure!(
                !common.is_empty(),
                "{problem}, and no GPU is common to all objects\n  help: give them the same --offload-arch"
            );
            // A library built for more GPUs than its user is nothing to warn of.
            if !with.is_member && common.iter().all(|kept| kept.processor != gpu.processor) {
                warnings.push(format!("{problem}; linking without {gpu}"));
            }
        }
        Ok(common)
    }
}

fn list(gpus: &[TargetId]) -> String {
    gpus.iter().map(TargetId::to_string).collect::<Vec<_>>().join(", ")
}

fn resolve(objects: &mut [LinkObject], roots: &[OsString]) {
    let mut provider: HashMap<SymbolId, usize> = HashMap::new();
    let mut defined: HashSet<SymbolId> = HashSet::new();
    let mut needed: Vec<SymbolId> = roots.iter().map(|root| id(false, root.as_bytes())).collect();
    for (index, object) in objects.iter().enumerate() {
        if object.used {
            defined.extend(object.defines());
            needed.extend(&object.needs);
        } else {
            object.defines().for_each(|symbol| _ = provider.entry(symbol).or_insert(index));
        }
    }
    while let Some(symbol) = needed.pop() {
        if let Some(&index) = provider.get(&symbol).filter(|_| !defined.contains(&symbol)) {
            objects[index].used = true;
            defined.extend(objects[index].defines());
            needed.extend(&objects[index].needs);
        }
    }
    let mut taken: HashSet<SymbolId> =
        objects.iter().filter(|object| object.used).flat_map(|object| object.strong.clone()).collect();
    for object in objects.iter_mut().filter(|object| !object.used && !object.gpus.is_empty()) {
        object.clashes = object.strong.iter().any(|symbol| taken.contains(symbol));
        if !object.clashes {
            taken.extend(&object.strong);
        }
    }
}
