//! A made-up ROCm in AMD's layout. Its tools are scripts that answer hipdrv's questions as the real
//! ones do, and on a real job do what the test says.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::write_script;

/// Sets `$out`, `$gpu` and `$side` (`host`, `device` or `link`) for a job, and logs it.
const READ_JOB: &str = r#"
out= gpu= side=link previous=
for word; do
  [ "$previous" = -o ] && out=$word
  case $word in
    --offload-arch=*|-plugin-opt=mcpu=*) gpu=${word##*=} ;;
    --cuda-host-only) side=host ;;
    --cuda-device-only) side=device ;;
  esac
  previous=$word
done
printf '%s\n' "${0##*/} $*" >>"$rocm/jobs/log"
. "$rocm/jobs/$tool"
"#;

/// Enough for device-only lines to run to their end.
const WRITE_OUTPUT: &str = r#"echo "$tool $gpu" >"$out""#;

pub struct FakeRocm {
    pub root: PathBuf,
}

impl FakeRocm {
    /// `major` is 15, 19, or 21 to 24.
    pub fn new(root: &Path, major: u32) -> Self {
        let rocm = Self { root: root.to_owned() };
        let (hip_major, hip_minor) =
            [(5, 2), (6, 4), (7, 0)][usize::from(major > 15) + usize::from(major > 19)];
        let hip =
            format!("HIP_VERSION_MAJOR={hip_major}\nHIP_VERSION_MINOR={hip_minor}\nHIP_VERSION_PATCH=1\n");
        rocm.write("bin/.hipVersion", &hip);
        rocm.write(".info/version", &format!("{hip_major}.{hip_minor}.0\n"));
        for file in ["include/hip/hip_runtime.h", "amdgcn/bitcode/ockl.bc", "lib/libamdhip64.so", "jobs/log"]
        {
            rocm.write(file, "");
        }
        rocm.write(&format!("llvm/lib/clang/{major}/include/stddef.h"), "");
        rocm.tool("clang", &clang_answers(major));
        rocm.tool("ld.lld", LLD_ANSWERS);
        rocm.tool("clang-offload-bundler", &bundler_answers(major));
        rocm.tool("llvm-ar", "");
        rocm.tool("llvm-link", "");
        if major >= 22 {
            rocm.tool("clang-linker-wrapper", &wrapper_answers(major));
            rocm.tool("llvm-offload-binary", &format!("printf 'MAGI\\{}\\0\\0\\0'; exit", major - 21));
            rocm.tool("llvm-offload-wrapper", "");
            rocm.tool("llvm-objcopy", "");
        }
        symlink("clang", rocm.bin("clang++")).unwrap();
        rocm
    }

    pub fn bin(&self, name: &str) -> PathBuf {
        self.root.join("llvm/bin").join(name)
    }

    /// What `tool` (`clang`, `ld.lld`, `llvm-ar`) does on a real job: `sh` text that sees the job's
    /// words, `$out`, `$gpu` and `$side`. By default it writes a line to `$out`.
    pub fn on_job(&self, tool: &str, body: &str) {
        self.write(&format!("jobs/{tool}"), body);
    }

    /// The real jobs started so far, each as the tool's name and its words.
    pub fn jobs(&self) -> Vec<String> {
        fs::read_to_string(self.root.join("jobs/log")).unwrap().lines().map(str::to_owned).collect()
    }

    pub fn write(&self, name: &str, content: &str) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn tool(&self, name: &str, answers: &str) {
        let root = shlex::try_quote(self.root.to_str().unwrap()).unwrap();
        write_script(&self.bin(name), &format!("rocm={root} tool={name}\n{answers}{READ_JOB}"));
        self.on_job(name, WRITE_OUTPUT);
    }
}

/// It knows every option but those with `plugin` in their own name.
const LLD_ANSWERS: &str = r#"
case "$*" in
  -plugin-opt=*plugin*" -shared /dev/null "*) echo "lld: Unknown command line argument" >&2; exit 1 ;;
  *" -shared /dev/null "*) exit 1 ;;
  --version) echo LLD; exit ;;
esac"#;

/// Writes a bundle of one empty entry, or the head of a compressed one.
fn bundler_answers(major: u32) -> String {
    let id = if major > 15 { "host-x86_64-unknown-linux-gnu-" } else { "host-x86_64-unknown-linux-gnu" };
    let numbers =
        [1, 56 + id.len(), 0, id.len()].map(|number| format!("\\{number:o}{}", "\\0".repeat(7))).concat();
    let compressed = if major > 15 {
        format!("printf 'CCOB\\{}\\0\\1\\0'", 2 + u32::from(major > 19))
    } else {
        "false".into()
    };
    format!(
        r#"case "$*" in
  *"-output=- -compress") {compressed}; exit ;;
  *-output=-) printf '__CLANG_OFFLOAD_BUNDLE__{numbers}{id}'; exit ;;
esac"#
    )
}

/// Prints the call that it would make of clang, and that of the bundler.
fn wrapper_answers(major: u32) -> String {
    let (triple, lto) = (device_triple(major), if major == 22 { "-flto" } else { "" });
    format!(
        r#"exec >&2
echo " \"$rocm/llvm/bin/clang\" --no-default-config -o o.img --target={triple} -mcpu=gfx906 {lto} -Wl,--no-undefined probe-1.o"
echo " \"bundler\" -bundle-align=4096 -targets=host-x86_64-unknown-linux-gnu,hip-amdgcn-amd-amdhsa--gfx906"
exit"#
    )
}

fn device_triple(major: u32) -> &'static str {
    if major >= 24 { "amdgpu9.06-amd-amdhsa" } else { "amdgcn-amd-amdhsa" }
}

fn clang_answers(major: u32) -> String {
    let during = |versions: std::ops::Range<u32>, words| if versions.contains(&major) { words } else { "" };
    let since_19 = |words| during(19..99, words);
    let gpu = if major <= 15 { "gfx803" } else { "gfx906" };
    let host = if major <= 19 { "x86_64-unknown-linux" } else { "x86_64-unknown-linux-gnu" };
    let lld = format!(
        "{} --no-undefined -shared {} {} -plugin-opt=mcpu={gpu} $level $marks $added {} $probe -o d.out d.o {}",
        since_19("-m elf64_amdgpu"),
        during(0..24, "-plugin-opt=-amdgpu-internalize-symbols"),
        during(21..23, "$partitions"),
        since_19("--whole-archive"),
        since_19("--no-whole-archive"),
    );
    let (dumpdir, level, explicit) = (since_19("-dumpdir a-"), since_19("--lto-CGO3"), since_19("=1"));
    let (is_new, lto, xnack) =
        (during(23..99, "1"), during(23..99, "-flto=full"), during(0..24, "-plugin-opt=-mattr=+xnack"));
    let (triple, common) = (device_triple(major), if major >= 24 { "amdgpu" } else { "amdgcn" });
    let include = if major >= 24 { "-foffload-include-binary" } else { "-fcuda-include-gpubinary" };
    let triple_of_each = if major >= 24 {
        r#"amdgpu$(echo "${1#gfx}" | sed 's/:.*//; /-generic/!s/..$/.&/; s/-generic//; s/-/./')"#
    } else {
        "amdgcn"
    };
    format!(
        r#"bin=$rocm/llvm/bin
job() {{ printf ' "%s"' "$@"; echo; }}
image() {{ echo "--image=file=d.o,triple={triple_of_each}-amd-amdhsa,arch=$1,kind=hip"; }}
version() {{ printf '%s\n' "AMD clang version {major}.0.0" "Target: x86_64-unknown-linux-gnu" "InstalledDir: $bin"; }}
case "$*" in
  --version) version; exit ;;
  *-no-such-option*) echo "Unknown command line argument '-no-such-option'." >&2; exit 1 ;;
  *"-fsyntax-only -x c /dev/null") exit ;;
  *--print-supported-cpus) printf '\t%s\n' gfx803 gfx900 gfx906 gfx90a gfx1010 gfx1030 gfx11-generic gfx1399; exit ;;
  "-###"*" /dev/null --hip-link") job "$bin/clang-linker-wrapper" --linker-path=ld /dev/null "$rocm/lib/libamdhip64.so" >&2; exit ;;
  "-### -parallel-jobs="*) exit 1 ;;
  "-###"*" -x hip /dev/null" | "-###"*" /dev/null" | "-###"*" /dev/null "*)
    exec >&2
    version
    is_new={is_new} partitions=--lto-partitions=8 level="-plugin-opt=O3 {level}" marks= added= probe= forwarded= images=
    for word; do
      case $word in
        --offload-new-driver) is_new=1 ;;
        --no-offload-new-driver) [ {major} -ge 24 ] || is_new= ;;
        --offload-arch=*) images="$images $(image "${{word#*=}}")" ;;
        -O3) forwarded="$forwarded --device-compiler={triple}=-O3" ;;
        --probe)
          marks="-plugin-opt=-function-sections{explicit} -plugin-opt=-mattr=+cumode" probe="-plugin-opt=-probe --probe"
          forwarded="$forwarded --device-linker=--probe" ;;
        -foffload-lto=thin) added="$added -plugin-opt=thinlto -plugin-opt=-force-import-all" forwarded="$forwarded --device-compiler=$word" ;;
        -flto-partitions=*) partitions=--lto-partitions=${{word#*=}} ;;
        # As in AMD's builds.
        -gline-tables-only) added="$added -plugin-opt=-amdgpu-spill-cfi-saved-regs" forwarded="$forwarded --device-compiler=$word" ;;
      esac
    done
    case "$*" in
      *-Wl,--no-undefined*) job "$bin/ld.lld" --no-undefined -shared -plugin-opt=mcpu=gfx906 $level $added --no-undefined /dev/null $probe {xnack} -o a.out; exit ;;
      *" -x hip /dev/null") ;;
      *) job ld /dev/null; exit ;;
    esac
    case "$*" in *--no-default-config*) ;; *) [ -f "$bin/clang++.cfg" ] && echo "Configuration file: $bin/clang++.cfg" ;; esac
    case "$*" in *--cuda-device-only*) is_new= ;; esac
    if [ "$is_new" ]; then
      job "$bin/clang" -cc1 -emit-llvm-bc {lto} -o d.o
      job "$bin/llvm-offload-binary" ${{images:-$(image gfx906)}}
      job "$bin/clang-linker-wrapper" $forwarded --linker-path=bundler --emit-fatbin-only
    else
      job "$bin/clang" -cc1 -emit-obj -target-cpu {gpu} -mlink-builtin-bitcode "$rocm/amdgcn/bitcode/ockl.bc" -o d.o
      job "$bin/lld" -flavor gnu {lld}
      job "$bin/clang-offload-bundler" -bundle-align=4096 -targets=host-{host},hipv4-amdgcn-amd-amdhsa--{gpu}
    fi
    job "$bin/clang" -cc1 -aux-triple {common}-amd-amdhsa {dumpdir} -internal-isystem "$rocm/llvm/lib/clang/{major}/include" {include} d.hipfb
    job ld -L"$rocm/lib"
    exit ;;
esac"#
    )
}
