//! Finds all that a new output depends on, or why it must not be kept.

use std::ffi::OsString;

use anyhow::{Result, ensure};

use crate::deps::DepFingerprint;
use crate::exec::CompileInvocation;
use crate::formats::llvm::bitcode;
use crate::formats::llvm::ir::FILE_DIRECTIVES;
use crate::formats::text::preprocessed;
use crate::inputs::members;
use crate::job::Bypass;
use crate::run::Task;
use crate::shortcuts::{CompileRequest, Output, Request};
use crate::sys::disk::{Input, has_text};

/// Completes the output's fingerprint, or returns why the output must not be kept.
pub async fn complete(request: &Request<'_>, output: &mut Output) -> Result<Option<Bypass>> {
    let task = &request.context().task;
    let scratch = task.workspace.scratch().as_os_str().as_encoded_bytes();
    if !output.exit.status.success() {
        return Ok(Some(Bypass::Failed));
    }
    if has_text(&task.stdout()) {
        return Ok(Some(Bypass::PrintsOutput));
    }
    if Input::open(&task.stderr()).is_ok_and(|messages| messages.count(scratch) > 0) {
        return Ok(Some(Bypass::SideOutput(OsString::new())));
    }
    match request {
        Request::Compile(request) => complete_compile(request, output).await,
        Request::DeviceLink(..) => Ok(link_includes_files(task).then_some(Bypass::EmbeddedFile)),
    }
}

async fn complete_compile(request: &CompileRequest<'_>, output: &mut Output) -> Result<Option<Bypass>> {
    let (clang, wrapper) = (&request.clang, request.key.compiler.wrapper);
    if wrapper.is_some() && clang.ask_wrapper().await? != wrapper {
        return Ok(Some(Bypass::EditedMeanwhile(clang.compile.program.clone().into())));
    }
    let Some(dependencies) = &output.dependencies else {
        return Ok(Some(Bypass::HiddenInput(OsString::new())));
    };
    let fingerprint = match clang.fingerprint(dependencies, output.fingerprint.as_ref()) {
        Ok(fingerprint) => fingerprint,
        Err(reason) => return Ok(Some(reason)),
    };
    let includes_files = match output.includes_files {
        Some(known) => known,
        None if !may_have_own_assembly(clang, &fingerprint) => false,
        None => match clang.preprocess(true, Vec::new()).await? {
            Some(unit) => preprocessed::assembly_reads_files(&unit.open()?),
            None => true,
        },
    };
    output.fingerprint = Some(fingerprint);
    Ok(includes_files.then_some(Bypass::EmbeddedFile))
}

fn may_have_own_assembly(clang: &CompileInvocation, fingerprint: &DepFingerprint) -> bool {
    let session = clang.context.session;
    let of_clang = &session.toolchain.facts.include_folders;
    let mut own =
        fingerprint.sources().filter(|file| !of_clang.iter().any(|folder| file.path().starts_with(folder)));
    own.any(|file| session.files.scan(file.path(), file.stamp).is_none_or(|text| text.lookups.has_asm))
        || clang.compile.flags.iter().any(|flag| flag.to_string_lossy().contains("asm"))
}

/// The assembly in bitcode is assembled by the link, and what it includes is in no key.
fn link_includes_files(task: &Task) -> bool {
    let check = |part: &members::Member| {
        ensure!(!part.data.starts_with(bitcode::MAGIC) || !bitcode::has_word(part.data, &FILE_DIRECTIVES));
        Ok(())
    };
    task.job.generates_code
        && task.job.inputs.iter().any(|&file| members::each(task.path(file), check).is_err())
}
