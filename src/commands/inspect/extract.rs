//! `--extract`: each code object as a file of its own.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::filter::Filter;
use super::listing::{DeviceCode, Format};
use super::survey::Survey;
use crate::commands::binary_output::OutputFolder;
use crate::commands::json;

#[derive(Serialize)]
struct Extracted {
    path: String,
    #[serde(flatten)]
    code: DeviceCode,
}

pub fn run(
    out: &mut impl Write,
    paths: &[PathBuf],
    folder: &Path,
    filter: &Filter,
    as_json: bool,
) -> Result<()> {
    let mut folder = OutputFolder::new(folder);
    let mut extracted = Vec::new();
    let survey = Survey::in_turn(paths, filter, |path, code, content| {
        let source = code.place.member.as_ref().map_or(path, Path::new).file_name().unwrap_or_default();
        let stem = format!("{}.{}.{}", source.display(), code.place.number, code.target);
        let path = folder.add(&stem, extension(code.format), content)?;
        extracted.push(Extracted { path: path.display().to_string(), code: code.clone() });
        Ok(())
    })?;
    survey.require_code(filter)?;
    if as_json {
        return Ok(json::print(out, &extracted)?);
    }
    Ok(extracted.iter().try_for_each(|file| writeln!(out, "{}", file.path))?)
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
