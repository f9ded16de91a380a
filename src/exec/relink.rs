//! Runs a device link, and links again where clang's own line for `-fgpu-rdc` lets its users down.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use anyhow::Result;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

use super::{JobContext, Process, outputs};
use crate::events::Purpose;
use crate::job::{Arg, Command, args};
use crate::sys::disk::{Input, read_start};
use crate::sys::process::Finished;

const FIND_UNUSED: Purpose = Purpose("find-unused");
/// Clang lists here what only the host's code names, so that its definition is kept. No GPU code reads the list.
const HOST_USES: &str = "__clang_gpu_used_external";
const PRINTF_TABLE: &[u8] = b"amdhsa.printf";
const ONE_PARTITION: &str = "--lto-partitions=1";
const MAX_MESSAGES: u64 = 1 << 20;
const TWO_TABLES: &str = "hipdrv: warning: the GPU's code has several tables of printf formats, and the HIP runtime \
    loads only one\n  help: link without ThinLTO, or compile with -mprintf-kind=hostcall\n";

fn with_args(command: &Command, more: Vec<Arg>) -> Command {
    Command { args: [command.args.clone(), more].concat(), ..command.clone() }
}

impl JobContext<'_> {
    /// Runs `command` as the planned device link, or for `purpose` in its place.
    pub async fn run_device_link(&self, purpose: Purpose, command: &Command) -> Result<Finished> {
        let (mut command, is_relocatable) = (command.clone(), self.task.job.source.is_none());
        let mut finished = self.run_plainly(purpose, &command).await?;
        if is_relocatable
            && !finished.succeeded()
            && let Some(script) = self.define_what_only_hosts_name(&command).await?
        {
            self.note("linked again without what only the host's code names");
            command = with_args(&command, vec![script]);
            finished = self.run_plainly(purpose, &command).await?;
        }
        if finished.succeeded() && self.task.job.generates_code && self.has_several_printf_tables() {
            self.note("linked again as one partition, for one table of printf formats");
            finished = self.run_plainly(purpose, &with_args(&command, args![ONE_PARTITION])).await?;
            if self.has_several_printf_tables() {
                let said = fs::read(self.task.stderr())?;
                fs::write(self.task.stderr(), [&said, TWO_TABLES.as_bytes()].concat())?;
            }
        }
        Ok(finished)
    }

    /// Each partition of a link writes a note of its own, and each note the whole table.
    fn has_several_printf_tables(&self) -> bool {
        let count = |code: Input| {
            let notes = object::File::parse(&*code).ok()?.section_by_name(".note")?.data().ok()?;
            Some(memchr::memmem::find_iter(notes, PRINTF_TABLE).count())
        };
        outputs(&self.task)
            .next()
            .and_then(|file| count(Input::open(file).ok()?))
            .is_some_and(|count| count > 1)
    }

    /// A partial link or a shared library may lack a variable or a kernel that its host code takes from elsewhere.
    /// Returns a linker script that satisfies clang's list of those, if that is all that refers to them.
    async fn define_what_only_hosts_name(&self, command: &Command) -> Result<Option<Arg>> {
        let is_listed =
            memchr::memmem::find(&read_start(&self.task.stderr(), MAX_MESSAGES), HOST_USES.as_bytes());
        if is_listed.is_none() || self.task.job.inputs.is_empty() {
            return Ok(None);
        }
        let (object, script) = (self.new_file("o"), self.new_file("ld"));
        let keep_object = args![ONE_PARTITION, crate::text::concat_os!("--lto-obj-path=", object)];
        let link = self.process(FIND_UNUSED, &with_args(command, keep_object));
        self.run(Process { memory: self.estimate().memory, ..link }).await?;
        let names = Input::open(&object).ok().and_then(|object| only_listed(&object)).unwrap_or_default();
        let definitions = names.iter().map(|name| [b"HIDDEN(\"", &name[..], b"\" = 0);\n"].concat());
        fs::write(&script, definitions.flatten().collect::<Vec<u8>>())?;
        Ok((!names.is_empty()).then(|| script.into()))
    }
}

/// Lists an object's undefined symbols to which nothing refers but clang's list.
fn only_listed(object: &[u8]) -> Option<BTreeSet<Vec<u8>>> {
    let file = object::File::parse(object).ok()?;
    let is_list = |symbol: &object::Symbol| symbol.name().is_ok_and(|name| name.starts_with(HOST_USES));
    let lists: Vec<_> = file.symbols().filter(is_list).collect();
    let (mut listed, mut used) = (BTreeSet::new(), HashSet::new());
    for section in file.sections() {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let holds = |list: &object::Symbol| {
                list.section_index() == Some(section.index())
                    && (list.address()..list.address() + list.size()).contains(&offset)
            };
            let symbol = file.symbol_by_index(index).ok()?;
            if symbol.is_undefined() && lists.iter().any(holds) {
                listed.insert(symbol.name_bytes().ok()?.to_vec());
            } else if symbol.is_undefined() {
                used.insert(symbol.name_bytes().ok()?);
            }
        }
    }
    listed.retain(|name| !used.contains(&name[..]));
    Some(listed)
}
