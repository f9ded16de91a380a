//! Asks the toolchain in use, once for each pair of GPUs, whether its back end tells them apart.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::super::jobs::{Job, Purpose, Run};
use crate::cache::{ActionKey, Cache, Kind, Store};
use crate::formats::llvm::bitcode;
use crate::formats::offload::retarget::{Retarget, mach_of};
use crate::job::{Arg, Command, args};

const PROBE: &str = include_str!("probe.cl");
/// The process that is finding out may have been stopped, so the wait for it is bounded.
const MAX_POLLS: usize = 2000;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Pair {
    /// The second GPU's number in ELF flags.
    pub mach: u8,
    /// Whether their bitcode differs in the name alone too.
    bitcode: bool,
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

/// None unless both have the same features, and a probe for `from` becomes that for `to`, byte for byte.
pub async fn pair<'a>(run: &Run<'a>, cache: &Cache, from: &str, to: &str) -> Result<Option<Pair>> {
    let key = ActionKey::new(Kind::Twins, &(run.build.toolchain.clang_identity(), from, to, PROBE));
    let mut claim = None;
    // Under `make -j` many processes want to know at once, and one finds out for all.
    for _ in 0..MAX_POLLS {
        if let Some(known) = cache.local.read(&key) {
            return Ok(known);
        }
        if claim.is_some() {
            break;
        }
        let mark = cache.local.mark(&ActionKey::new(Kind::Mark, &key.digest));
        let Ok(file) = mark.and_then(|(path, _)| File::open(path)) else { break };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => run.node.pause(super::POLL).await,
            _ => claim = Some(file),
        }
    }
    let (probe, calls) = (run.new_file("cl"), run.new_file("ll"));
    fs::write(&probe, PROBE)?;
    fs::write(&calls, calls_both_ways(from, to))?;
    let outputs = [(); 5].map(|()| run.new_file("out"));
    let job = |gpu: &str, product: Vec<Arg>, source: &Path, output: &Path| -> Job<'a> {
        let args = args![
            "--target=amdgcn-amd-amdhsa",
            format!("-mcpu={gpu}"),
            "-nogpulib",
            "-O2",
            "-w",
            source,
            "-o",
            output
        ];
        let program = run.build.toolchain.install.clang.clone();
        run.job(Purpose::ConfirmTwins, &Command { program, args: [product, args].concat(), stdin: None })
    };
    let (object, as_bitcode) =
        (args!["-c", "-cl-no-stdinc", "-fno-lto"], args!["-c", "-cl-no-stdinc", "-emit-llvm"]);
    let jobs = [
        job(from, object.clone(), &probe, &outputs[0]),
        job(to, object, &probe, &outputs[1]),
        job(from, as_bitcode.clone(), &probe, &outputs[2]),
        job(to, as_bitcode, &probe, &outputs[3]),
        job(from, args!["-S", "-emit-llvm"], &calls, &outputs[4]),
    ];
    let ran = run.all(jobs).await?;
    let [mut object, wanted_object, mut as_bitcode, wanted_bitcode, inlined] =
        outputs.map(|file| fs::read(file).unwrap_or_default());
    let retarget = Retarget { from, to, mach: mach_of(&wanted_object).unwrap_or(0) };
    let is_same = ran.iter().all(|ran| ran.succeeded())
        && !inlined.contains_str("call ")
        && retarget.apply(&mut object).is_some()
        && object == wanted_object;
    let bitcode = retarget.apply(&mut as_bitcode).is_some() && as_bitcode == wanted_bitcode;
    let pair = is_same.then_some(Pair { mach: retarget.mach, bitcode });
    // A job that was killed says nothing of the pair.
    if ran.iter().all(|ran| ran.finished.exit.status.code().is_some()) {
        cache.local.write(&key, &pair);
    }
    Ok(pair)
}
