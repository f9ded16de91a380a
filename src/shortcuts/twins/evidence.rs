//! Digests of what a job works on, which leave out the GPU's name and nothing else.

use std::path::PathBuf;

use anyhow::Result;
use bstr::{BString, ByteSlice};

use super::Reason;
use super::family::processor;
use super::retarget::Retarget;
use crate::deps::Dependencies;
use crate::exec::{CompileInvocation, JobContext};
use crate::formats::text::directives::{Line, Source};
use crate::inputs::members;
use crate::job::{Action, Arg, args};
use crate::run::Task;
use crate::sys::disk::entry::{Digest, digest_of};
use crate::toolchain::Cc1;

/// These ask which GPU it is, and the preprocessor leaves them as they are.
const ASKS_FOR_GPU: [&str; 3] = ["processor_is", "__builtin_cpu_is", "arch=gfx"];

pub struct Evidence {
    pub digest: Digest,
    /// What a compile reads, and the depfile that it would write.
    dependencies: Option<(Dependencies, PathBuf)>,
}

impl Evidence {
    /// Puts a compile's depfile in place, and returns what it reads.
    pub fn adopt(&self, context: &JobContext) -> Result<Option<Dependencies>> {
        let (Some(clang), Some((dependencies, depfile))) =
            (CompileInvocation::of(context, context.task), &self.dependencies)
        else {
            return Ok(None);
        };
        clang.adopt_depfile(depfile)?;
        Ok(Some(dependencies.clone()))
    }
}

/// Fails with a [`Reason`] if the job can have no twin.
pub async fn find<'a>(context: &JobContext<'a>, task: &Task<'a>) -> Result<Evidence> {
    match CompileInvocation::of(context, *task) {
        Some(clang) => of_compile(&clang).await,
        None => Ok(Evidence { digest: of_link(task).ok_or(Reason::UnknownInput)?, dependencies: None }),
    }
}

/// Hashes the preprocessor's output less the macros that clang itself defines with the GPU's name, and returns
/// their names too. The unit must not mention those, since a pragma may expand them where `-E` does not.
fn hash_without_gpu_macros(text: &[u8], gpu: &str) -> Result<(Digest, Vec<BString>), Reason> {
    if let Some(word) = ASKS_FOR_GPU.iter().find(|word| text.contains_str(word)) {
        return Err(Reason::AsksForGpu((*word).into()));
    }
    // Clang's own definitions stand before those of the command line.
    let (predefined, rest) = text.split_at(text.find("\"<command line>\"").unwrap_or(0));
    let (mut hasher, mut names) = (blake3::Hasher::new(), Vec::new());
    for line in predefined.lines_with_terminator() {
        let definition = line.strip_prefix(b"#define ").filter(|_| line.contains_str(gpu));
        match definition.and_then(|rest| rest.fields().next()) {
            Some(name) if rest.contains_str(name) => return Err(Reason::AsksForGpu(name.into())),
            Some(name) => names.push(name.into()),
            None => _ = hasher.update(line),
        }
    }
    Ok((hasher.update(rest).finalize().into(), names))
}

/// Whether an `#ifdef` or its kin asks for one of `macros`. Clang shows how each `#if` fell, but not these.
fn asks_if_defined(text: &[u8], macros: &[BString]) -> bool {
    let names_one = |text: &[u8]| macros.iter().any(|name| text.contains_str(name));
    let asks = |line: Line| line.directive.is_some_and(|name| name.ends_with(b"def")) && names_one(line.rest);
    names_one(text) && Source::new(text).lines().any(asks)
}

/// Hashes a front end's line, less its GPU and our temporary files.
fn hash_line(cc1: &Cc1, gpu: &str, scratch: &[u8]) -> Digest {
    let own_library = format!("isa_version_{}", gpu.trim_start_matches("gfx"));
    let mut kept = Vec::new();
    let mut previous = &b""[..];
    for word in cc1.words().iter().map(|word| word.as_encoded_bytes()) {
        let names_gpu = previous == b"-triple" || previous == b"-target-cpu" && word == gpu.as_bytes();
        if !names_gpu && !word.contains_str(scratch) {
            kept.push(word.replace(&own_library, ""));
        }
        previous = word;
    }
    digest_of(&kept)
}

/// Two runs of the preprocessor show the unit. One gives its tokens and every macro's definition. The other gives
/// its text as written, with how each `#if` fell, and so the pragmas that the first obeys without printing them.
async fn of_compile(clang: &CompileInvocation<'_>) -> Result<Evidence> {
    let gpu = processor(clang.task.job);
    let unit =
        clang.preprocess(clang.lists_system_headers(), args!["-dD"]).await?.ok_or(Reason::NotPreprocessed)?;
    if unit.dependencies.cc1.records_command() {
        return Err(Reason::RecordsCommand.into());
    }
    let (tokens, gpu_macros) = hash_without_gpu_macros(&unit.open()?, gpu)?;
    let written =
        clang.preprocess(true, args!["-frewrite-includes", "-w"]).await?.ok_or(Reason::NotPreprocessed)?;
    let written = written.open()?;
    if asks_if_defined(&written, &gpu_macros) {
        return Err(Reason::IfdefAsksForGpu.into());
    }
    let line =
        hash_line(&unit.dependencies.cc1, gpu, clang.task.workspace.scratch().as_os_str().as_encoded_bytes());
    let messages = unit.messages.replace(format!("when compiling for {gpu}"), "");
    let digest = digest_of(&(line, messages, tokens, blake3::hash(&written).as_bytes()));
    Ok(Evidence { digest, dependencies: Some((unit.dependencies, unit.depfile)) })
}

/// Returns `None` if an input names its GPU in a place that is not understood.
fn of_link(task: &Task) -> Option<Digest> {
    let Action::DeviceLink(command, None) = &task.job.action else { return None };
    let name = processor(task.job);
    let to_neutral = Retarget { from: name, to: &"x".repeat(name.len()), mach: 0 };
    let mut all = Vec::new();
    for arg in &command.args {
        match arg {
            Arg::Text(text) => {
                all.push(digest_of(&text.as_encoded_bytes().replace(format!("mcpu={name}"), "")))
            }
            Arg::File(_, file) if task.job.outputs.contains(file) => {}
            Arg::File(_, file) => {
                let add = |part: &members::Member| {
                    let mut data = part.data.to_vec();
                    anyhow::ensure!(to_neutral.apply(&mut data).is_some());
                    all.push(blake3::hash(&data).into());
                    Ok(())
                };
                members::each(task.path(*file), add).ok()?;
            }
        }
    }
    Some(digest_of(&all))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(gpu: &str, rest: &str) -> Result<Digest, String> {
        let text = format!(
            "#define __{gpu}__ 1\n#define __amdgcn_processor__ \"{gpu}\"\n# 1 \"<command line>\" 1\n{rest}"
        );
        hash_without_gpu_macros(text.as_bytes(), gpu).map(|(digest, _)| digest).map_err(|why| why.to_string())
    }

    #[test]
    fn only_clangs_own_macros_for_the_gpu_are_left_out_and_only_while_unused() {
        assert_eq!(hash("gfx1030", "#define N 2\n").unwrap(), hash("gfx1031", "#define N 2\n").unwrap());
        assert_ne!(hash("gfx1030", "#define N 2\n").unwrap(), hash("gfx1031", "#define N 8\n").unwrap());
        assert_ne!(
            hash("gfx1030", "#define N gfx1030\n").unwrap(),
            hash("gfx1031", "#define N gfx1031\n").unwrap()
        );
        assert_eq!(hash("gfx1030", "#pragma unroll __gfx1030__\n"), Err("it uses __gfx1030__".into()));
    }

    #[test]
    fn an_ifdef_for_the_gpu_is_seen_and_an_if_or_a_comment_is_not() {
        let cases = [
            ("#ifdef __g__", true),
            ("# ifndef \\\n__g__", true),
            ("#elifdef __g__", true),
            ("#if __g__", false),
            ("#ifdef A // __g__", false),
        ];
        for (text, asks) in cases {
            assert_eq!(asks_if_defined(text.as_bytes(), &["__g__".into()]), asks, "{text}");
        }
    }
}
