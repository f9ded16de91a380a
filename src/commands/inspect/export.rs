//! `--extract` and `--disassemble`: each code object into a file of its own, or through `llvm-objdump`.

use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::filter::Filter;
use super::listing::{DeviceCode, Format};
use super::printer::Printer;
use super::survey::{Survey, is_one_file};
use crate::commands::binary_output::OutputFolder;

#[derive(serde::Serialize)]
struct Extracted {
    path: String,
    #[serde(flatten)]
    code: DeviceCode,
}

pub fn extract(printer: &mut Printer, paths: &[PathBuf], folder: &Path, filter: &Filter) -> Result<()> {
    let mut folder = OutputFolder::new(folder);
    let mut extracted = Vec::new();
    Survey::in_turn(paths, filter, |path, code, content| {
        let source = code.place.member.as_ref().map_or(path, Path::new).file_name().unwrap_or_default();
        let stem = format!("{}.{}.{}", source.display(), code.place.number, code.target);
        let path = folder.add(&stem, extension(code.format), content)?;
        extracted.push(Extracted { path: path.display().to_string(), code: code.clone() });
        Ok(())
    })?;
    if printer.wants_json {
        return Ok(printer.json(&extracted)?);
    }
    Ok(extracted.iter().try_for_each(|file| printer.line(&file.path))?)
}

fn extension(format: Format) -> &'static str {
    match format {
        Format::Hsaco => ".hsaco",
        Format::Relocatable => ".o",
        Format::Bitcode => ".bc",
        Format::Spirv => ".spv",
        Format::Unknown => ".bin",
    }
}

pub fn disassemble(out: &mut impl Write, paths: &[PathBuf], objdump: &Path, filter: &Filter) -> Result<()> {
    let mut any_machine_code = false;
    let survey = Survey::in_turn(paths, filter, |path, code, content| {
        let file = if is_one_file(paths) { String::new() } else { format!(" of {}", path.display()) };
        let member = code.place.member.as_ref().map(|member| format!(" ({member})")).unwrap_or_default();
        let title = format!("{}, bundle {}{file}{member}", code.target, code.place.number);
        if !matches!(code.format, Format::Hsaco | Format::Relocatable) {
            return Ok(writeln!(out, "// {title}: {}, not machine code", code.format)?);
        }
        any_machine_code = true;
        writeln!(out, "// {title}")?;
        run_objdump(out, command(objdump, code, filter), content)
    })?;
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

fn run_objdump(out: &mut impl Write, mut command: Command, content: &[u8]) -> Result<()> {
    // A file with no name cannot be left behind, and unlike a pipe it needs no second thread.
    let input = tempfile::tempfile()
        .and_then(|mut file| file.write_all(content).and_then(|()| file.rewind()).map(|()| file))
        .context("cannot write a temporary file")?;
    let program = command.get_program().display().to_string();
    command.stdin(input).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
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
