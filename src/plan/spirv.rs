//! `amdgcnspirv`, which stands among the GPUs but is portable code that the runtime compiles. It holds the
//! line of its own compile, so clang's own commands take the place of both the compile and the device link.

use anyhow::{Result, bail};

use super::compile::Product;
use super::lld::may_shape_link;
use super::planner::Planner;
use super::unit::{TranslationUnit, side_of};
use crate::args::{Gpu, Id};
use crate::job::{Action, Arg, Command, FileId, Job};
use crate::text::concat_os;
use crate::toolchain::{SpirvBuild, SpirvCommand, SpirvWord, Unmodelled};

impl<'a> Planner<'a> {
    pub fn spirv_build(&self, gpu: &Gpu) -> Result<SpirvBuild> {
        let options = self.options_of(Some(gpu));
        let asked =
            options.filter(|opt| may_shape_link(opt) || matches!(opt.id, Id::Mllvm | Id::XoffloadLinker));
        self.tools.spirv_build(&asked.iter().flat_map(|opt| opt.unwrapped()).collect::<Vec<_>>())
    }

    pub fn spirv_bitcode(&mut self, unit: &TranslationUnit, gpu: &'a Gpu) -> Result<FileId> {
        let recorded = self.recorded_line(unit.input, Some(gpu)).filter(|_| !unit.input.is_stdin());
        let Some(command) = recorded.and_then(|line| line.spirv_compile.clone()) else {
            bail!(Unmodelled("it asks for SPIR-V, which only clang's whole line can build here".into()));
        };
        let bitcode = self.add_spirv_command(unit, gpu, command, None);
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
        let commands = self.spirv_build(gpu)?.commands.into_iter();
        Ok(commands.fold(bitcode, |input, command| self.add_spirv_command(unit, gpu, command, Some(input))))
    }

    /// Returns the command's output.
    fn add_spirv_command(
        &mut self,
        unit: &TranslationUnit,
        gpu: &Gpu,
        command: SpirvCommand,
        input: Option<FileId>,
    ) -> FileId {
        let output = self.scratch(concat_os!(self.gpu_file(unit, gpu, "."), command.output_extension));
        let arg = |word: SpirvWord| match word {
            SpirvWord::Text(text) => Some(Arg::Text(text)),
            SpirvWord::Input => input.map(Arg::from),
            SpirvWord::Output => Some(output.into()),
        };
        let command = Command::new(command.program, command.words.into_iter().filter_map(arg).collect());
        self.add(Job::new(side_of(Some(gpu)), unit.path(), Action::Tool(command), vec![output]));
        output
    }
}
