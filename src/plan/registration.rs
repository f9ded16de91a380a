//! The host's part in an `-fgpu-rdc` link of the new driver. There no object registers its own
//! kernels: each lists them in a section, and one more object walks that and registers them all.

use std::ffi::OsString;

use anyhow::Result;

use super::planner::Planner;
use crate::job::{Action, Arg, FileId, Side, args, for_front_end};
use crate::text::concat_os;

const ENTRIES: &str = "llvm_offload_entries";

impl Planner<'_> {
    /// Whether the link's relocatable device code is in the new driver's form.
    pub fn links_packages(&self) -> bool {
        let has_own = self.compiled.values().any(|compiled| !compiled.device.is_empty());
        let has_built = self.request.links_objects && self.request.link.has(|file| file.is_packaged);
        has_built || has_own && self.new_driver.is_some()
    }

    /// The name that the linker wrapper starts the names of its files with.
    pub fn program_name(&self) -> OsString {
        let name = self.invocation.output.as_ref().and_then(|output| output.file_name());
        name.unwrap_or("a.out".as_ref()).into()
    }

    /// The object that holds and registers the fat binary. Its code is the toolchain's own.
    pub fn registration(&mut self, code_objects: &[FileId]) -> Result<FileId> {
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
        self.add(Side::Host, None, Action::Tool(self.clang(args)), vec![object]);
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
