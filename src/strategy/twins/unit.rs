//! Digests of what a job works on, which leave out the GPU's name and nothing else.

use std::ffi::OsString;

use anyhow::Result;
use bstr::{BString, ByteSlice};

use super::super::clang::{Clang, Preprocessed};
use super::processor;
use crate::formats::offload::retarget::Retarget;
use crate::formats::text::directives::{Line, Source};
use crate::inputs::members;
use crate::job::{Action, Arg, args};
use crate::run::Task;
use crate::sys::disk::entry::{Digest, digest_of};

/// These ask which GPU it is, and the preprocessor leaves them as they are.
const ASKS_FOR_GPU: [&str; 3] = ["processor_is", "__builtin_cpu_is", "arch=gfx"];

/// Hashes the preprocessor's output less the macros that clang itself defines with the GPU's name, and returns
/// their names too. The error is one of those that the unit goes on to mention, which a pragma may expand where
/// `-E` does not.
fn hash_without_gpu_macros(text: &[u8], gpu: &str) -> Result<(Digest, Vec<BString>), BString> {
    // Clang's own definitions stand before those of the command line.
    let (predefined, rest) = text.split_at(text.find("\"<command line>\"").unwrap_or(0));
    let (mut hasher, mut names) = (blake3::Hasher::new(), Vec::new());
    for line in predefined.lines_with_terminator() {
        match line
            .strip_prefix(b"#define ")
            .filter(|_| line.contains_str(gpu))
            .and_then(|rest| rest.fields().next())
        {
            Some(name) if rest.contains_str(name) => return Err(name.into()),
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

/// Two runs of the preprocessor show the unit. One gives its tokens and every macro's definition. The other gives
/// its text as written, with how each `#if` fell, and so the pragmas that the first obeys without printing them.
///
/// The inner error says why the unit can have no twin.
pub async fn of_compile(clang: &Clang<'_>) -> Result<Result<(Digest, Preprocessed), String>> {
    let Some(unit) = clang.preprocess(clang.lists_system_headers(), args!["-dD"]).await? else {
        return Ok(Err("it cannot be preprocessed".into()));
    };
    if unit.reads.cc1.records_command() {
        return Ok(Err("its output records the command, or its macros".into()));
    }
    let name = processor(clang.task.job);
    let (tokens, gpu_macros) = {
        let text = unit.open()?;
        if let Some(word) = ASKS_FOR_GPU.iter().find(|word| text.contains_str(word)) {
            return Ok(Err(format!("it uses {word}")));
        }
        match hash_without_gpu_macros(&text, name) {
            Ok(found) => found,
            Err(name) => return Ok(Err(format!("a macro or a pragma uses {name}"))),
        }
    };
    let Some(branches) = clang.preprocess(true, args!["-frewrite-includes", "-w"]).await? else {
        return Ok(Err("it cannot be preprocessed".into()));
    };
    if asks_if_defined(&branches.open()?, &gpu_macros) {
        return Ok(Err("an #ifdef asks for its GPU".into()));
    }
    let (own_library, scratch) = (format!("isa_version_{}", &name[3..]), clang.task.workspace.scratch());
    let words = unit.reads.cc1.words();
    let is_alike = |(at, word): &(usize, &OsString)| {
        !word.as_encoded_bytes().contains_str(scratch.as_os_str().as_encoded_bytes())
            && words[at.saturating_sub(1)] != "-triple"
    };
    let nameless = |text: &[u8]| text.replace(&own_library, "");
    let of_word =
        |(at, word): (usize, &OsString)| match words[at.saturating_sub(1)] == "-target-cpu" && word == name {
            true => Vec::new(),
            false => nameless(word.as_encoded_bytes()),
        };
    let line: Vec<Vec<u8>> = words.iter().enumerate().filter(is_alike).map(of_word).collect();
    let said = unit.said.replace(format!("when compiling for {name}"), "");
    let digest = digest_of(&(line, said, tokens, crate::sys::disk::digest(&branches.text)?));
    Ok(Ok((digest, unit)))
}

/// None if an input names its GPU in a place that is not understood.
pub fn of_link(task: &Task) -> Option<Digest> {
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
