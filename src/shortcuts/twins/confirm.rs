//! Asks the toolchain in use, once for each pair of GPUs, whether its back end tells them apart.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::retarget::{Retarget, mach_of};
use crate::cache::{Key, Record};
use crate::events::Purpose;
use crate::exec::{JobContext, Process, SelfContained};
use crate::formats::llvm::bitcode;
use crate::job::{Arg, Command, args};

const CONFIRM: Purpose = Purpose("confirm-twins");
const PROBE: &str = include_str!("probe.cl");

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Pair {
    /// The second GPU's number in ELF flags.
    pub mach: u8,
    /// Whether their bitcode differs in the name alone too.
    bitcode: bool,
}

/// Two GPUs that this clang tells apart have no pair.
#[derive(Clone, Serialize, Deserialize)]
struct Confirmation(Option<Pair>);

impl Record for Confirmation {
    const NAME: &'static str = "twins";
    const VERSION: u32 = 2;
}

impl Pair {
    pub fn handles(&self, output: &[u8]) -> bool {
        self.bitcode || !output.starts_with(bitcode::MAGIC)
    }
}

/// LLVM inlines a function only into one whose GPU has all its features.
fn calls_both_ways(one: &str, other: &str) -> String {
    let pair = |(caller, callee): (&str, &str)| {
        format!(
            "define internal i32 @in_{callee}(i32 %x) \"target-cpu\"=\"{callee}\" {{\n  %y = mul i32 %x, %x\n  ret i32 %y\n}}\n\
             define i32 @from_{caller}(i32 %x) \"target-cpu\"=\"{caller}\" {{\n  %y = call i32 @in_{callee}(i32 %x)\n  ret i32 %y\n}}\n"
        )
    };
    [(one, other), (other, one)].map(pair).concat()
}

/// Returns `None` unless both have the same features, and a probe for `from` becomes that for `to`, byte for byte.
pub async fn pair(context: &JobContext<'_>, from: &str, to: &str) -> Result<Option<Pair>> {
    let Some(cache) = &context.session.cache else { return Ok(None) };
    let key = Key::new(&(context.session.toolchain.clang_identity(), from, to, PROBE));
    Ok(cache.memo(key, confirm(context, from, to)).await?.and_then(|Confirmation(pair)| pair))
}

/// Returns `None` if a process was killed, which says nothing of the pair.
async fn confirm(context: &JobContext<'_>, from: &str, to: &str) -> Result<Option<Confirmation>> {
    let toolchain = context.session.toolchain;
    let (probe, calls) = (context.new_file("cl"), context.new_file("ll"));
    fs::write(&probe, PROBE)?;
    fs::write(&calls, calls_both_ways(from, to))?;
    let outputs = [(); 5].map(|()| context.new_file("out"));
    let process = |program: &Path, args: Vec<Arg>| context.process(CONFIRM, &Command::new(program, args));
    let compile = |gpu: &str, product: &str, output: &Path| {
        let mut args = args!["--target=amdgcn-amd-amdhsa", format!("-mcpu={gpu}"), "-nogpulib"];
        args.extend(args!["-cl-no-stdinc", "-c", product, "-O2", "-w", &probe, "-o", output]);
        process(&toolchain.install.clang, args)
    };
    let mut inline = args!["-cc1", "-triple", "amdgcn-amd-amdhsa", "-O2", "-w", "-emit-llvm"];
    inline.extend(args!["-o", &outputs[4], "-x", "ir", &calls]);
    let processes = [
        compile(from, "-fno-lto", &outputs[0]),
        compile(to, "-fno-lto", &outputs[1]),
        compile(from, "-emit-llvm", &outputs[2]),
        compile(to, "-emit-llvm", &outputs[3]),
        Process {
            self_contained: Some(SelfContained { inputs: vec![calls], output: outputs[4].clone() }),
            ..process(toolchain.facts.real_clang.as_ref(), inline)
        },
    ];
    let ran = try_join_all(processes.map(|process| context.run(process))).await?;
    if ran.iter().any(|ran| ran.finished.exit.status.code().is_none()) {
        return Ok(None);
    }
    let [mut object, wanted_object, mut as_bitcode, wanted_bitcode, inlined] =
        outputs.map(|file| fs::read(file).unwrap_or_default());
    let retarget = Retarget { from, to, mach: mach_of(&wanted_object).unwrap_or(0) };
    let is_same = ran.iter().all(|ran| ran.succeeded())
        && !inlined.contains_str("call ")
        && retarget.apply(&mut object).is_some()
        && object == wanted_object;
    let bitcode = retarget.apply(&mut as_bitcode).is_some() && as_bitcode == wanted_bitcode;
    Ok(Some(Confirmation(is_same.then_some(Pair { mach: retarget.mach, bitcode }))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&Confirmation(Some(Pair { mach: 0x37, bitcode: true })));
    }
}
