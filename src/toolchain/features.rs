//! What a clang can do that its version does not settle. AMD's versions name the next release of LLVM, so such a
//! clang may lack what that release has.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::sys::process::capture;

const EMIT_RELOCATABLE: &str = "-fhip-emit-relocatable";
const DUMP_IR: [&str; 2] = ["-print-before-pass-number=1", "-ir-dump-directory=."];
const KEEP_USE_LISTS: &str = "-preserve-ll-uselistorder";
/// No LLVM has this option, so it names all that it lacks and compiles nothing. A name that starts with `h` would
/// ask for help.
const UNKNOWN: &str = "-no-such-option";

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Features {
    pub emits_relocatable: bool,
    /// It can write a compile's IR to a file, and go on compiling.
    pub dumps_ir: bool,
    /// That IR can show the order of each value's uses.
    pub dumps_use_lists: bool,
}

impl Features {
    /// Offers clang all these options at once, and reads which it refuses.
    pub(super) fn ask(clang: &Path, options: &[OsString]) -> Self {
        let mut command = Command::new(clang);
        command.args(options).args(["--cuda-device-only", "-nogpuinc", "-nogpulib", EMIT_RELOCATABLE]);
        for option in DUMP_IR.into_iter().chain([KEEP_USE_LISTS, UNKNOWN]) {
            command.args(["-Xclang", "-mllvm", "-Xclang", option]);
        }
        let said = capture(command.args(["-S", "-x", "hip", "/dev/null", "-o", "/dev/null"]));
        Self::read(&said.map(|output| output.stderr).unwrap_or_default())
    }

    fn read(stderr: &[u8]) -> Self {
        let refuses = |option: &str| stderr.contains_str(format!("argument '{option}'"));
        // The driver's refusal of its own option keeps the question from LLVM.
        let has_answer = refuses(UNKNOWN);
        Self {
            emits_relocatable: !stderr.contains_str(format!("'{EMIT_RELOCATABLE}'")),
            dumps_ir: has_answer && !DUMP_IR.into_iter().any(refuses),
            dumps_use_lists: has_answer && !refuses(KEEP_USE_LISTS),
        }
    }

    /// Leaves out what is known not to work before some version, though the option is there.
    pub(super) fn of_version(self, major: u32) -> Self {
        Self {
            emits_relocatable: self.emits_relocatable && major >= 17,
            dumps_ir: self.dumps_ir && major >= 21,
            ..self
        }
    }
}
