//! `--disassemble`: each code object through `llvm-objdump`.

use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::filter::Filter;
use super::listing::{DeviceCode, Format};
use super::survey::{Survey, is_one_file};

pub fn run(out: &mut impl Write, paths: &[PathBuf], objdump: &Path, filter: &Filter) -> Result<()> {
    let mut any_machine_code = false;
    let survey = Survey::in_turn(paths, filter, |path, code, content| {
        let file = if is_one_file(paths) { String::new() } else { format!(" of {}", path.display()) };
        let member = code.place.member.as_ref().map(|member| format!(" ({member})")).unwrap_or_default();
        let title = format!("{}, bundle {}{file}{member}", code.target, code.place.number);
        if !matches!(code.format, Format::Hsaco | Format::Relocatable) {
            return Ok(writeln!(out, "// {title}: {}, not machine code", code.format.name())?);
        }
        any_machine_code = true;
        writeln!(out, "// {title}")?;
        disassemble(out, command(objdump, code, filter), content)
    })?;
    survey.require_code(filter)?;
    ensure!(
        any_machine_code,
        "{} holds no machine code\n  help: -fgpu-rdc makes it at the link; give the program or library",
        survey.subject
    );
    Ok(())
}

fn command(objdump: &Path, code: &DeviceCode, filter: &Filter) -> Command {
    let mut command = Command::new(objdump);
    if filter.names_kernels() {
        // No --demangle here: it would want the demangled names, and split them at their commas.
        let symbols = code.kernels.iter().flatten().map(|kernel| &kernel.name.symbol);
        command.args(symbols.map(|symbol| format!("--disassemble-symbols={symbol}")));
    } else {
        command.args(["--disassemble", "--demangle"]);
    }
    command.arg("-");
    command
}

fn disassemble(out: &mut impl Write, mut command: Command, content: &[u8]) -> Result<()> {
    // A file with no name cannot be left behind, and unlike a pipe it needs no second thread.
    let input = tempfile::tempfile()
        .and_then(|mut file| file.write_all(content).and_then(|()| file.rewind()).map(|()| file))
        .context("cannot write a temporary file")?;
    let program = command.get_program().display().to_string();
    let mut child = command
        .stdin(input)
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let copied = child.stdout.as_mut().map_or(Ok(0), |listing| io::copy(listing, out));
    if copied.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    copied?;
    ensure!(
        status.success(),
        "{program} failed ({status})\n  help: if it is older than this code's GPU, set ROCM_PATH to a newer ROCm"
    );
    Ok(())
}
