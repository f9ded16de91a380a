//! Digests of what a job works on, which leave out the GPU's name and nothing else.

use std::ffi::OsString;

use anyhow::Result;
use bstr::ByteSlice;

use super::super::clang::{Clang, Preprocessed};
use super::processor;
use crate::formats::offload::retarget::Retarget;
use crate::inputs::members;
use crate::job::{Action, Arg};
use crate::run::Task;
use crate::sys::disk::entry::{Digest, digest_of};

/// These ask which GPU it is, and the preprocessor leaves them as they are.
const ASKS_FOR_GPU: [&str; 3] = ["processor_is", "__builtin_cpu_is", "arch=gfx"];

/// The inner error says why the unit can have no twin.
pub async fn of_compile(clang: &Clang<'_>) -> Result<Result<(Digest, Preprocessed), String>> {
    let Some(unit) = clang.preprocess(clang.lists_system_headers(), Vec::new()).await? else {
        return Ok(Err("it cannot be preprocessed".into()));
    };
    let (name, text) = (processor(clang.task.job), unit.open()?);
    if let Some(word) = ASKS_FOR_GPU.iter().find(|word| text.count(word.as_bytes()) > 0) {
        return Ok(Err(format!("it uses {word}")));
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
    let digest = digest_of(&(line, said, crate::deps::digest(&unit.text)?));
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
