//! How clang turns the bitcode for `amdgcnspirv` into its entry of a fat binary. That differs from version to
//! version, so its commands are taken from its `-###`.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use super::new_driver;
use super::printed::{Printed, joined};
use crate::gpu::SPIRV;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SpirvBuild {
    /// Each reads what the one before it wrote.
    pub commands: Vec<SpirvCommand>,
    pub id: String,
    /// Whether its entry stands before those of the GPUs, and not after them.
    pub is_first: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SpirvCommand {
    pub program: OsString,
    pub words: Vec<SpirvWord>,
    /// Clang knows its inputs by their extensions.
    pub output_extension: OsString,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum SpirvWord {
    Text(OsString),
    Input,
    Output,
}

impl SpirvCommand {
    /// Returns the command, and the file that it writes.
    pub(super) fn read(line: &[OsString], is_input: impl Fn(&OsString) -> bool) -> Result<(Self, OsString)> {
        let (mut rest, mut words, mut output) = (line[1..].iter(), Vec::new(), None);
        while let Some(word) = rest.next() {
            if word == "-o" {
                output = rest.next().cloned();
                words.extend([SpirvWord::Text(word.clone()), SpirvWord::Output]);
            } else if word == "-dumpdir" && line[1] != "-cc1" {
                rest.next();
            } else {
                words.push(if is_input(word) { SpirvWord::Input } else { SpirvWord::Text(word.clone()) });
            }
        }
        let output = output.context("one of its commands for SPIR-V names no output")?;
        let output_extension = std::path::Path::new(&output).extension().unwrap_or_default().into();
        Ok((Self { program: line[0].clone(), words, output_extension }, output))
    }
}

impl SpirvBuild {
    /// Reads the commands for SPIR-V and one GPU.
    pub(super) fn read(printed: &Printed) -> Result<Self> {
        let is_spirv = |triple: &OsString| triple.starts_with("spirv");
        let compile = printed.front_ends().find(|cc1| cc1.values("-triple").any(is_spirv));
        let compile =
            compile.filter(|cc1| cc1.has("-emit-llvm-bc")).context("it makes no bitcode for SPIR-V")?;
        let (mut commands, mut lines) = (Vec::new(), printed.commands.clone());
        if new_driver::is_used_by(printed) {
            lines = new_driver::wrapper_commands(printed)?;
            let link = lines.iter().find(|line| line.iter().any(|word| word.starts_with("--target=spirv")));
            let link =
                link.filter(|_| lines.len() == 3).context("its linker wrapper runs other jobs for SPIR-V")?;
            commands.push(SpirvCommand::read(link, |word| word.contains("probe-"))?.0);
        } else {
            let mut file = compile.values("-o").next().cloned().unwrap_or_default();
            for line in lines.iter().filter(|line| *line != compile.words()) {
                if line.contains(&file) {
                    let (command, output) = SpirvCommand::read(line, |word| *word == file)?;
                    commands.push(command);
                    file = output;
                }
            }
        }
        let ids = lines.iter().find_map(|line| joined(line, "-targets=")).unwrap_or_default();
        let (id, is_first) = match ids.split(',').collect::<Vec<_>>()[..] {
            [_, id, _] if id.ends_with(SPIRV) => (id.to_owned(), true),
            [_, _, id] if id.ends_with(SPIRV) => (id.to_owned(), false),
            _ => bail!("its bundle has the ids {ids}"),
        };
        Ok(Self { commands, id, is_first })
    }
}
