//! Serves a device link in which lld generates the code: under the new offload driver, and `-fgpu-rdc`.
//!
//! Lld runs twice, once to optimize the bitcode and once to link the finished object. In between, clang
//! generates the code with the settings that lld would have used.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bstr::ByteSlice;
use futures_util::future::try_join;

use super::compile::EMIT_TEXT;
use super::generator::Generator;
use super::history::{self, Size};
use super::split::{GENERATE, Generated, Splitter};
use super::whole::Whole;
use super::{Done, trial};
use crate::cache::Cache;
use crate::events::Purpose;
use crate::exec::{JobContext, Process, ProcessOutput, outputs};
use crate::formats::elf::relocatable::{Place, Relocatable};
use crate::formats::llvm::bitcode;
use crate::inputs::members;
use crate::job::{Arg, Command, args};
use crate::shortcuts::Output;

/// This is the first lld that can write bitcode with the order of uses.
const FIRST_LLD: u32 = 22;
const EMIT_BITCODE: [&str; 3] = ["--lto-emit-llvm", "-mllvm", "-preserve-bc-uselistorder"];
const LEAST_BITCODE_SIZE: u64 = 100 << 10;
const LINK: Purpose = Purpose("link-kernels");

/// One line of lld, with its inputs and its output left open.
struct Linker<'a> {
    program: &'a Path,
    options: Vec<OsString>,
}

/// What lld learns of a global symbol from its bitcode, and cannot learn from the finished object.
struct Mention {
    rank: usize,
    visibility: u8,
}

/// Fails with a [`Whole`] if the link has to run plainly.
pub async fn serve<'a>(
    cache: &Cache,
    context: &JobContext<'a>,
    command: &Command,
    part_size: Option<usize>,
) -> Result<Done> {
    let (task, toolchain) = (&context.task, context.session.toolchain);
    let named = command.args.iter().filter_map(Arg::file).filter(|file| !task.job.outputs.contains(file));
    let inputs: Vec<PathBuf> = named.map(|file| task.path(file).into()).collect();
    let size: u64 = inputs.iter().filter_map(|input| input.metadata().ok()).map(|found| found.len()).sum();
    let is_large = part_size.is_some() || size >= LEAST_BITCODE_SIZE;
    let output =
        outputs(task).next().filter(|_| task.job.generates_code && toolchain.facts.major >= FIRST_LLD);
    let Some(file) = output.filter(|_| is_large) else { return Ok(Done::NotOurs) };
    if history::recall(cache, context)? == Some(Size::Small) && part_size.is_none() {
        return Ok(Done::NotOurs);
    }
    let linker = Linker::of(command);
    let generator = Generator::of_link(&linker.options)?;
    context.acquire_slot().await;
    let mentions = linker.mentions(&inputs)?;
    let confirmed_for = (toolchain.lld_identity(), &linker.options);
    trial::confirm(cache, context, &confirmed_for, compare(context, &generator, &linker)).await?;

    let splitter =
        Splitter { context, generator: &generator, purpose: GENERATE, cache: Some(cache), part_size };
    let linked = linker.link_by_kernel(&splitter, [Purpose::OWN, LINK], &inputs, &mentions, file).await;
    let (ran, generated) = linked.inspect_err(|error| history::note_new_start(cache, context, error))?;
    context.adopt(&ran)?;
    Ok(Done::Generated(Output::of_process(ran.finished).into(), generated))
}

impl<'a> Linker<'a> {
    fn of(command: &'a Command) -> Self {
        // The second of these follows the inputs, which now come last.
        let is_option = |word: &&OsString| *word != "-o" && *word != "--no-whole-archive";
        let options = command.args.iter().filter_map(Arg::text).filter(is_option).cloned().collect();
        Self { program: &command.program, options }
    }

    fn process<'c>(&self, context: &JobContext<'c>, purpose: Purpose, rest: Vec<Arg>) -> Process<'c> {
        let args = self.options.iter().map(Arg::from).chain(rest).collect();
        context.process(purpose, &Command { program: self.program.into(), args, stdin: None })
    }

    /// Reads the inputs' global symbols in the order in which lld does: a file's definitions, then its needs.
    fn mentions(&self, inputs: &[PathBuf]) -> Result<HashMap<Vec<u8>, Mention>> {
        let takes_all_members = self.options.iter().any(|word| word == "--whole-archive");
        let (mut mentions, mut refusal) = (HashMap::new(), None);
        let mut read = |member: &members::Member| {
            let is_bitcode = member.data.starts_with(bitcode::MAGIC);
            let mut symbols =
                if is_bitcode { bitcode::symbols(member.data).unwrap_or_default() } else { Vec::new() };
            // Bitcode with a hash is for ThinLTO, which makes an object of each file.
            if symbols.is_empty()
                || bitcode::has_module_hash(member.data)
                || member.member.is_some() && !takes_all_members
            {
                refusal = Some(Whole::Inputs);
            } else if member.data.contains_str("Debug Info Version") {
                refusal = Some(Whole::Metadata("llvm.dbg.cu".into()));
            }
            symbols.sort_by_key(|symbol| !symbol.defined);
            for symbol in symbols {
                let first = Mention { rank: mentions.len(), visibility: symbol.visibility };
                let mention: &mut Mention = mentions.entry(symbol.name.to_vec()).or_insert(first);
                mention.visibility = stricter(mention.visibility, symbol.visibility);
            }
            Ok(())
        };
        if inputs.iter().any(|input| members::each(input, &mut read).is_err()) {
            bail!(Whole::Inputs);
        }
        refusal.map_or(Ok(mentions), |reason| Err(reason.into()))
    }

    /// Returns the process that optimized, whose messages are the link's. `purposes` are those of lld's two runs.
    async fn link_by_kernel(
        &self,
        splitter: &Splitter<'_, '_>,
        purposes: [Purpose; 2],
        inputs: &[PathBuf],
        mentions: &HashMap<Vec<u8>, Mention>,
        output: &Path,
    ) -> Result<(ProcessOutput, Generated)> {
        let context = splitter.context;
        let optimized = tempfile::TempPath::try_from_path(context.new_file("bc"))?;
        let mut args = args!["-o", &optimized];
        args.extend(EMIT_BITCODE.into_iter().map(Arg::from).chain(inputs.iter().map(Arg::from)));
        let process =
            Process { memory: context.estimate().memory, ..self.process(context, purposes[0], args) };
        let ran = context.run(process).await?;
        if !ran.succeeded() {
            bail!(Whole::Messages);
        }
        let ir = splitter
            .clang(&[&EMIT_TEXT[..], &["-disable-llvm-passes", "-x", "ir"]].concat(), &optimized)
            .await?;
        let mut generated = splitter.generate(&ir.file).await?;
        generated.add_cost(&ir.finished);

        let (object, linked) = (context.new_file("o"), context.new_file("out"));
        fs::write(&object, as_lld_knows_it(&generated.object, mentions)?)?;
        let process = self.process(context, purposes[1], args!["-o", &linked, &object]);
        let linked = splitter.silently(process, linked).await?;
        generated.add_cost(&linked.finished);
        fs::copy(&linked.file, output)?;
        Ok((ran, generated))
    }
}

/// In ELF, 0 is the default visibility, and of the others a lower one is stricter.
fn stricter(one: u8, other: u8) -> u8 {
    if one == 0 || other == 0 { one.max(other) } else { one.min(other) }
}

/// Gives the global symbols the order and the visibility that they would have had from the bitcode.
fn as_lld_knows_it(object: &[u8], mentions: &HashMap<Vec<u8>, Mention>) -> Result<Vec<u8>, Whole> {
    let mut object = Relocatable::read(object)?;
    for symbol in object.symbols.iter_mut().filter(|symbol| !symbol.is_local()) {
        if symbol.place == Place::Undefined {
            return Err(Whole::Undefined(symbol.name.clone().into()));
        }
        symbol.other =
            mentions.get(&symbol.name).map_or(symbol.other, |own| stricter(own.visibility, symbol.other));
    }
    let sections: Vec<usize> = (0..object.sections.len()).collect();
    let mut symbols: Vec<usize> = (0..object.symbols.len()).collect();
    symbols.sort_by_key(|&id| match &object.symbols[id] {
        symbol if symbol.is_local() => None,
        symbol => Some(mentions.get(&symbol.name).map_or(usize::MAX, |own| own.rank)),
    });
    Ok(object.keep(&sections, &symbols).expect("nothing is dropped").write()?)
}

async fn compare(context: &JobContext<'_>, generator: &Generator, linker: &Linker<'_>) -> Result<bool> {
    let (splitter, source) = (trial::splitter(context, generator), trial::write_source(context)?);
    let bitcode =
        splitter.clang(&[&["-emit-llvm-bc", "-flto=full"][..], &trial::LANGUAGE].concat(), &source).await?;
    let (inputs, split, plain) =
        ([bitcode.file.to_path_buf()], context.new_file("out"), context.new_file("out"));
    let mentions = linker.mentions(&inputs)?;
    let process = linker.process(context, splitter.purpose, args!["-o", &plain, &inputs[0]]);
    let by_kernel = linker.link_by_kernel(&splitter, [splitter.purpose; 2], &inputs, &mentions, &split);
    let ((_, generated), plain) = try_join(by_kernel, splitter.silently(process, plain)).await?;
    Ok(generated.whole.is_none() && fs::read(split)? == fs::read(&plain.file)?)
}
