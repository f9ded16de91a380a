//! The `clang -cc1` line that generates code from IR text, as a compile or a device link would have.
//!
//! Every word of the original line must be listed here, either as one that the code generator may need
//! or as one that it does not. The result names no file, so it is the same in every checkout.

use std::ffi::{OsStr, OsString};

use bstr::ByteSlice;
use clap_lex::OsStrExt as _;
use serde::{Deserialize, Serialize};

use super::part::Sections;
use super::whole::Whole;
use crate::events::without_value;
use crate::text::{concat_os, os_words};

// In these lists, a name that ends in `*` stands for all that start so.

/// These and their values go to the code generator.
const KEPT_WITH_VALUE: &str = "-triple -aux-triple -target-cpu -target-feature -mrelocation-model -pic-level \
    -stack-protector -stack-protector-buffer-size";
/// So do these. Most act only on a source, and are kept so that the trial sees them.
const KEPT: &str = "-O* -disable-free -disable-llvm-verifier -discard-value-names -mframe-pointer=* \
    -mconstructor-aliases -mcode-object-version=* -mrelax-all -faddrsig -ffunction-sections -fdata-sections \
    -funwind-tables=* -fdwarf2-cfi-asm -debugger-tuning=* -fcuda-is-device -fhalf-no-semantic-interposition \
    -fvisibility* -fapply-global-visibility-to-externs -vectorize-loops -vectorize-slp -funroll-loops \
    -fno-unroll-loops -fno-inline -fno-builtin* -fno-plt -fno-jump-tables -fcf-protection=* -relaxed-aliasing \
    -fwrapv* -fno-delete-null-pointer-checks -fno-rounding-math -fmath-errno -fdenormal-fp-math* \
    -ffp-contract=on -ffp-contract=off -ffp-contract=fast-honor-pragmas -ffast-math -ffinite-math-only \
    -funsafe-math-optimizations -fapprox-func -freciprocal-math -fno-signed-zeros -mreassociate \
    -menable-no-infs -menable-no-nans -munsafe-fp-atomics -fatomic-* -mamdgpu-ieee -mno-amdgpu-ieee";
/// These and their values act only on the front end, on its messages or on names of files.
const DROPPED_WITH_VALUE: &str = "-o -x -main-file-name -resource-dir -mlink-builtin-bitcode -D -U -I -include \
    -imacros -include-pch -isystem -iquote -idirafter -isysroot -internal-isystem -internal-externc-isystem \
    -c-isystem -cxx-isystem -dependency-file -dependency-dot -MT -aux-target-cpu -aux-target-feature -ferror-limit \
    -fbracket-depth -ftabstop -source-date-epoch -dumpdir";
/// So do these. Without the warning options, the code generator prints every warning that a pragma could
/// have turned on.
const DROPPED: &str = "-D* -U* -I* -W* -w -pedantic* -MP -sys-header-deps -std=* -stdlib=* -cuid=* -pthread \
    -nostdsysteminc -nostdinc++ -nobuiltininc --no-offloadlib -clear-ast-before-backend -complex-range=* \
    -fdebug-compilation-dir=* -fcoverage-compilation-dir=* -fdebug-prefix-map=* -fmacro-prefix-map=* \
    -fcoverage-prefix-map=* -ffile-reproducible -fno-validate-pch -fcolor-diagnostics -fansi-escape-codes \
    -fdiagnostics-color=* -fmessage-length=* -fno-caret-diagnostics -fno-show-column -fno-diagnostics-* \
    -fmacro-backtrace-limit=* -ftemplate-* -fconstexpr-* -fbracket-depth=* -fgnuc-version=* -fdeprecated-macro \
    -fno-autolink -fexceptions -fcxx-exceptions -fno-rtti -fno-threadsafe-statics -fsized-deallocation \
    -fno-sized-deallocation -fno-implicit-modules -fskip-odr-check-in-gmf -fms-extensions \
    -fms-anonymous-structs -fdeclspec -fno-signed-char -fchar8_t -fno-char8_t -frandom-seed=* \
    -fcuda-allow-variadic-functions -fhip-new-launch-api -fhip-kernel-arg-name -fgpu-default-stream=* \
    -fgpu-defer-diag -fgpu-exclude-wrong-side-overloads -fgpu-approx-transcendentals \
    -fno-offload-uniform-block -foffload-uniform-block --gpu-max-threads-per-block=* --offload-new-driver \
    -fno-hip-fp32-correctly-rounded-divide-sqrt";
/// LLVM's own options that act on the optimizer, or on one function at a time.
const LLVM_OPTIONS: &str = "amdgpu-internalize-symbols amdhsa-code-object-version amdgpu-early-inline-all \
    amdgpu-function-calls amdgpu-kernarg-preload-count amdgpu-coerce-illegal-types amdgpu-spill-vgpr-to-agpr \
    amdgpu-mfma-vgpr-form amdgpu-use-amdgpu-trackers enable-post-misched lsr-drop-solution \
    greedy-reverse-local-assignment inline-threshold unroll-* pragma-unroll-* amdgpu-unroll-*";
/// These show the front end's IR to the stages above.
const SHOW_IR: &str =
    "-print-before-pass-number=1 -print-module-scope -ir-dump-directory=* -preserve-ll-uselistorder";
/// These words of a device link leave its code generator alone.
const LINK_ONLY: &str = "-shared --no-undefined --whole-archive --lto-partitions=1 \
    -plugin-opt=-function-sections* -plugin-opt=-data-sections* -plugin-opt=-debugger-tune=*";
/// With these, clang sets up its code generator as lld does.
const AS_IN_LLD: &[&str] = &[
    "-triple",
    "amdgcn-amd-amdhsa",
    "-mrelocation-model",
    "pic",
    "-pic-level",
    "2",
    "-ffunction-sections",
    "-fdata-sections",
    "-faddrsig",
    "-disable-free",
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generator {
    /// The words after `-cc1`, with no action, input or output.
    options: Vec<OsString>,
}

fn is_in(list: &str, word: &OsStr) -> bool {
    list.split_ascii_whitespace().any(|name| match name.strip_suffix('*') {
        Some(start) => word.starts_with(start),
        None => word == name,
    })
}

fn refused(word: &OsStr) -> Whole {
    Whole::Option(without_value(word).into())
}

fn llvm_option(word: &OsStr) -> Result<[OsString; 2], Whole> {
    let name = word.as_encoded_bytes().trim_start_with(|letter| letter == '-').split_str("=").next();
    match name.and_then(|name| name.to_os_str().ok()) {
        Some(name) if is_in(LLVM_OPTIONS, name) => Ok(["-mllvm".into(), word.into()]),
        _ => Err(refused(word)),
    }
}

impl Generator {
    /// Reads a compile's words after `-cc1`, the last of which is its source.
    pub fn of_compile(words: &[OsString]) -> Result<Self, Whole> {
        let mut rest = words[..words.len().saturating_sub(1)].iter();
        let mut options = Vec::new();
        while let Some(word) = rest.next() {
            let mut value = || rest.next().ok_or_else(|| refused(word));
            if word == "-mllvm" {
                let option = value()?;
                if !is_in(SHOW_IR, option) {
                    options.extend(llvm_option(option)?);
                }
            } else if is_in(KEPT_WITH_VALUE, word) {
                options.extend([word.clone(), value()?.clone()]);
            } else if is_in(DROPPED_WITH_VALUE, word) {
                value()?;
            } else if is_in(KEPT, word) {
                options.push(word.clone());
            } else if word != "-emit-obj" && !is_in(DROPPED, word) {
                return Err(refused(word));
            }
        }
        // Such a module nearly always fails `portable::check_uses`, and its code generation is quick.
        if options.iter().rfind(|word| word.starts_with("-O")).is_none_or(|level| level == "-O0") {
            return Err(Whole::Unoptimized);
        }
        Ok(Self { options })
    }

    /// Reads a device link's words, less its inputs and its output.
    pub fn of_link(words: &[OsString]) -> Result<Self, Whole> {
        let mut options = os_words(AS_IN_LLD);
        let (mut optimizer_level, mut level) = (OsStr::new("2"), None);
        for word in words.iter().filter(|word| *word != "-m" && *word != "elf64_amdgpu") {
            if let Some(gpu) = word.strip_prefix("-plugin-opt=mcpu=") {
                options.extend(["-target-cpu".into(), gpu.into()]);
            } else if let Some(features) = word.strip_prefix("-plugin-opt=-mattr=") {
                options.extend(
                    features.split(",").flat_map(|feature| ["-target-feature".into(), feature.into()]),
                );
            } else if let Some(digit) = word.strip_prefix("-plugin-opt=O") {
                optimizer_level = digit;
            } else if let Some(digit) = word.strip_prefix("--lto-CGO") {
                level = Some(digit);
            } else if !is_in(LINK_ONLY, word) {
                options.extend(llvm_option(word.strip_prefix("-plugin-opt=").ok_or_else(|| refused(word))?)?);
            }
        }
        // Unless told otherwise, lld generates code at level 2 or more.
        options.push(concat_os!("-O", level.unwrap_or(optimizer_level.max(OsStr::new("2")))));
        Ok(Self { options })
    }

    pub fn sections(&self) -> Sections {
        let is_per_function = self.options.iter().any(|word| word == "-ffunction-sections");
        if is_per_function { Sections::PerFunction } else { Sections::Shared }
    }

    /// Returns the arguments of clang for `action`, which still need an input and an output.
    pub fn line(&self, action: &[&str]) -> Vec<OsString> {
        [vec!["-cc1".into()], self.options.clone(), os_words(action)].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_compile_keeps_nothing_of_its_checkout() {
        let line = "-triple t -O3 -emit-obj -I /a -Wall -w -target-feature -xnack -D -O1 \
                    -mllvm --inline-threshold=9 -fdebug-compilation-dir=/a -o a.o -x hip a.hip";
        let generator = Generator::of_compile(&words(line)).unwrap();
        assert_eq!(
            generator.options,
            words("-triple t -O3 -target-feature -xnack -mllvm --inline-threshold=9")
        );
        for unknown in
            ["-ffp-contract=fast", "-debug-info-kind=constructor", "-Rpass=inline", "-mllvm -enable-x"]
        {
            let word = unknown.rsplit(' ').next().unwrap();
            assert_eq!(
                Generator::of_compile(&words(&format!("{unknown} {line}"))),
                Err(refused(word.as_ref()))
            );
        }
    }

    #[test]
    fn a_link_gives_its_gpu_and_its_level() {
        let added =
            |line: &str| Generator::of_link(&words(line)).map(|own| own.options[AS_IN_LLD.len()..].to_vec());
        assert_eq!(
            added("-shared -plugin-opt=mcpu=gfx90a -plugin-opt=O1 --lto-CGO1 -plugin-opt=-mattr=+a,-b"),
            Ok(words("-target-cpu gfx90a -target-feature +a -target-feature -b -O1"))
        );
        assert_eq!((added("-plugin-opt=O1"), added("-plugin-opt=O3")), (Ok(words("-O2")), Ok(words("-O3"))));
        assert_eq!(added("--lto-partitions=8"), Err(Whole::Option("--lto-partitions=".into())));
    }
}
