//! `amdgcnspirv`, which stands among the GPUs but is portable code that the runtime compiles. Its compile is a
//! job like any GPU's, and clang's own commands then take the place of the device link.

use anyhow::Result;

use super::compile::Product;
use super::lld::may_shape_link;
use super::planner::Planner;
use super::unit::{TranslationUnit, side_of};
use crate::args::{Gpu, Id};
use crate::job::{Action, Arg, Command, FileId, Job};
use crate::text::concat_os;
use crate::toolchain::{SpirvBuild, SpirvWord};

impl<'a> Planner<'a> {
    pub fn spirv_build(&self, gpu: &Gpu) -> Result<SpirvBuild> {
        let options = self.options_of(Some(gpu));
        let asked =
            options.filter(|opt| may_shape_link(opt) || matches!(opt.id, Id::Mllvm | Id::XoffloadLinker));
        self.tools.spirv_build(&asked.iter().flat_map(|opt| opt.unwrapped()).collect::<Vec<_>>())
    }

    pub fn spirv_bitcode(&mut self, unit: &TranslationUnit, gpu: &'a Gpu) -> Result<FileId> {
        if self.is_wrapped() {
            return Ok(self.wrapped_input(unit, gpu));
        }
        let product =
            if self.spirv_build(gpu)?.keeps_use_lists { Product::Bitcode } else { Product::BareBitcode };
        let bitcode = self.scratch(self.gpu_file(unit, gpu, ".bc"));
        self.compile(unit, Some(gpu), product, Some(bitcode), None);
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
