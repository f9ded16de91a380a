//! Serves a compile in which clang generates the GPU's code.

use std::ffi::OsString;
use std::fs;

use anyhow::{Result, bail};
use clap_lex::OsStrExt as _;
use futures_util::future::try_join;
use serde::{Deserialize, Serialize};

use super::generator::Generator;
use super::history::{self, Size};
use super::split::{GENERATE, Splitter};
use super::whole::Whole;
use super::{Done, first_build, trial};
use crate::cache::{Cache, Key, Record};
use crate::events::Purpose;
use crate::exec::{JobContext, outputs};
use crate::formats::text::quoting;
use crate::job::{Arg, Side, for_front_end};
use crate::shortcuts::{Chain, CompileRequest, Outcome, Output, Request};
use crate::toolchain::Cc1;

const FIRST_CLANG: u32 = 21;
const ASK_CLANG: Purpose = Purpose("ask-clang");
/// Without the order of uses, some kernels come out with other instructions.
pub const EMIT_TEXT: [&str; 2] = ["-emit-llvm", "-emit-llvm-uselists"];

/// What clang's driver makes of a set of options.
#[derive(Clone, Serialize, Deserialize)]
enum Backend {
    /// The compile makes bitcode, assembly or something else that is no object.
    NotRun,
    Run {
        generator: Result<Generator, Whole>,
    },
}

impl Record for Backend {
    const NAME: &'static str = "kernels-options";
    const VERSION: u32 = 1;
}

/// Fails with a [`Whole`] if the compile has to run plainly.
pub async fn serve<'a>(
    cache: &Cache,
    request: CompileRequest<'a>,
    next: Chain<'a>,
    part_size: Option<usize>,
) -> Result<Done> {
    let (clang, context) = (&request.clang, &request.clang.context);
    let facts = &context.session.toolchain.facts;
    // Only the dump of the IR tells an error of the front end from one of the optimizer.
    let is_ours = facts.major >= FIRST_CLANG
        && facts.features.dumps_ir
        && clang.task.job.side != Side::Host
        && clang.policy.follows_from_ir
        && outputs(&clang.task).count() == 1
        && !is_linked_with_code_generation(context);
    if !is_ours {
        return Ok(Done::NotOurs);
    }
    match history::recall(cache, context)? {
        _ if part_size.is_some() => {}
        Some(Size::Small) => return Ok(Done::NotOurs),
        // A source with none of HIP's headers mostly compiles in less time than a second process takes to start.
        None if !clang.policy.has_hip_headers => return Ok(Done::NotOurs),
        None if first_build::is_short_and_self_contained(clang) => {
            if let Some(outcome) = first_build::run_unless_large(&request, next).await? {
                return Ok(Done::Unsplit(outcome));
            }
            history::note_size(cache, context, Size::Large);
        }
        Some(Size::Large) | None => {}
    }
    context.acquire_slot().await;
    let Some(Backend::Run { generator }) = backend(cache, &request).await? else { return Ok(Done::NotOurs) };
    let generator = generator?;
    trial::confirm(cache, context, &generator, compare(context, &generator)).await?;
    let splitter =
        Splitter { context, generator: &generator, purpose: GENERATE, cache: Some(cache), part_size };
    split(&splitter, request.clone(), next)
        .await
        .inspect_err(|error| history::note_new_start(cache, context, error))
}

fn is_linked_with_code_generation(context: &JobContext) -> bool {
    context.tasks.iter().any(|task| task.job.generates_code && task.after.contains(&context.task.index))
}

async fn split<'a>(
    splitter: &Splitter<'_, 'a>,
    mut request: CompileRequest<'a>,
    next: Chain<'a>,
) -> Result<Done> {
    let (context, ir) = (splitter.context, splitter.context.new_file("ll"));
    let file = context.task.job.outputs.first().copied();
    for arg in request.action.iter_mut().filter(|arg| arg.file().is_some() && arg.file() == file) {
        *arg = (&ir).into();
    }
    request.flags.extend(for_front_end(EMIT_TEXT.map(Arg::from).into()));
    let output = match next.run(Request::Compile(request)).await? {
        Outcome::Done(output) if output.exit.status.success() => output,
        // After an error in the optimizer, clang goes on to generate code, and may say more.
        Outcome::Done(output) if output.front_end.is_some() => bail!(Whole::Messages),
        outcome => return Ok(Done::Unsplit(outcome)),
    };
    let ir = tempfile::TempPath::try_from_path(ir)?;
    check_line(splitter.generator, &output)?;
    let generated = splitter.generate(&ir).await?;
    outputs(&context.task).try_for_each(|file| fs::write(file, &generated.object))?;
    Ok(Done::Generated(output, generated))
}

/// The line that clang really ran decides, since its driver also reads files and variables.
fn check_line(generator: &Generator, output: &Output) -> Result<(), Whole> {
    let Some(dependencies) = &output.dependencies else { return Err(Whole::Unconfirmed) };
    let mut words: Vec<OsString> = dependencies.cc1.words()[2..].to_vec();
    words.retain(|word| !EMIT_TEXT.iter().any(|own| word == own));
    if Generator::of_compile(&words)? == *generator { Ok(()) } else { Err(Whole::Unconfirmed) }
}

/// Returns `None` if clang refuses the line, which the compile will then say.
async fn backend(cache: &Cache, request: &CompileRequest<'_>) -> Result<Option<Backend>> {
    let (clang, action) = (&request.clang, &request.action);
    let ask = async {
        let mut process = clang.process(ASK_CLANG, [&request.flags[..], action, &["-###".into()]].concat());
        process.launch.variables.push(("TMPDIR", clang.task.workspace.scratch().into()));
        let ran = clang.context.run(process).await?;
        let commands = <[Vec<OsString>; 1]>::try_from(quoting::printed_commands(&ran.messages()));
        let cc1 = commands.ok().and_then(|[words]| Cc1::new(words)).filter(|_| ran.succeeded());
        Ok(cc1.map(|cc1| match cc1.has("-emit-obj") {
            true => Backend::Run { generator: Generator::of_compile(&cc1.words()[2..]) },
            false => Backend::NotRun,
        }))
    };
    // All sources with these flags share the answer. Should it not suit one, `check_line` finds that out.
    let flags = (&clang.policy.flags_without_macros, request.flags == clang.flags());
    let is_common = |word: &&OsString| word.starts_with("-") && !word.starts_with("-cuid=");
    let action: Vec<&OsString> = action.iter().filter_map(Arg::text).filter(is_common).collect();
    cache.memo(Key::new(&(&request.key.compiler, flags, action)), ask).await
}

async fn compare(context: &JobContext<'_>, generator: &Generator) -> Result<bool> {
    let (splitter, source) = (trial::splitter(context, generator), trial::write_source(context)?);
    let split = async {
        let ir = splitter.clang(&[&EMIT_TEXT[..], &trial::LANGUAGE].concat(), &source).await?;
        splitter.generate(&ir.file).await
    };
    let emit_object = [&["-emit-obj"][..], &trial::LANGUAGE].concat();
    let (generated, plain) = try_join(split, splitter.clang(&emit_object, &source)).await?;
    Ok(generated.whole.is_none() && generated.object == fs::read(&plain.file)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        let generator = Generator::of_compile(&["-O2".into(), "k.hip".into()]);
        crate::cache::assert_pinned(&Backend::Run { generator });
    }
}
