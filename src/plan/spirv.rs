//! `amdgcnspirv`, which stands among the GPUs but is portable code that the runtime compiles. It holds the
//! line of its own compile, so clang's own commands take the place of both the compile and the device link.

use anyhow::{Context, Result, bail};

use super::compile::Product;
use super::lld::may_shape_link;
use super::planner::Planner;
use super::unit::{TranslationUnit, side_of};
use crate::args::{Gpu, Id};
use crate::job::{Action, Arg, Command, FileId, Job};
use crate::text::concat_os;
use crate::toolchain::{SpirvBuild, SpirvWord, Unmodelled};

impl<'a> Planner<'a> {
    pub fn spirv_build(&self, gpu: &Gpu) -> Result<SpirvBuild> {
        let options = self.options_of(Some(gpu));
        let asked =
            options.filter(|opt| may_shape_link(opt) || matches!(opt.id, Id::Mllvm | Id::XoffloadLinker));
        self.tools.spirv_build(&asked.iter().flat_map(|opt| opt.unwrapped()).collect::<Vec<_>>())
    }

    pub fn spirv_bitcode(&mut self, unit: &TranslationUnit, gpu: &'a Gpu) -> Result<FileId> {
        let recorded = self.recorded_line(unit.input, Some(gpu)).filter(|_| !unit.input.is_stdin());
        // Older clang has this compile write the user's depfile.
        let words = recorded.and_then(|line| line.spirv_command.as_ref());
        let words = words.filter(|words| !words.iter().any(|word| word == "-dependency-file"));
        let Some((program, words)) = words.and_then(|words| words.split_first()) else {
            bail!(Unmodelled("it asks for SPIR-V, which only clang's whole line can build here".into()));
        };
        let extension = if self.is_wrapped() { ".o" } else { ".bc" };
        let bitcode = self.scratch(self.gpu_file(unit, gpu, extension));
        let mut args: Vec<Arg> = words.iter().map(Arg::from).collect();
        let output = words.iter().rposition(|word| word == "-o").and_then(|at| args.get_mut(at + 1));
        *output.context("clang's compile for SPIR-V names no output")? = bitcode.into();
        let action = Action::Tool(Command::new(program, args));
        self.add(Job::new(side_of(Some(gpu)), unit.path(), action, vec![bitcode]));
        if self.options.has_any(&[Id::WriteDependencies, Id::WriteUserDependencies]) {
            let text = self.scratch(self.gpu_file(unit, gpu, ".i"));
            self.compile(unit, Some(gpu), Product::QuietText, Some(text), None);
        }
        Ok(bitcode)
    }

    /// Adds the commands that turn `bitcode` into the fat binary's entry, and returns that.
    pub fn translate_to_spirv(
        &mut self,
        unit: &TranslationUnit,
        gpu: &Gpu,
        bitcode: FileId,
    ) -> Result<FileId> {
        let mut input = bitcode;
        for command in self.spirv_build(gpu)?.commands {
            let output = self.scratch(concat_os!(self.gpu_file(unit, gpu, "."), command.output_extension));
            let arg = |word: SpirvWord| match word {
                SpirvWord::Text(text) => Arg::Text(text),
                SpirvWord::Input => input.into(),
                SpirvWord::Output => output.into(),
            };
            let command = Command::new(command.program, command.words.into_iter().map(arg).collect());
            self.add(Job::new(side_of(Some(gpu)), unit.path(), Action::Tool(command), vec![output]));
            input = output;
        }
        Ok(input)
    }
}
