//! `hipdrv inspect` and `hipdrv bundle`, checked against clang and LLVM's own tools.

mod bundle;
mod figures;
mod files;
mod gate;
mod kpack;
mod trees;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::support::{clang_major, hipdrv, llvm_tool};

/// What clang needs of HIP's headers to compile a kernel's host stub.
const PRELUDE: &str = r#"
#define __global__ __attribute__((global))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
"#;

const FILL: &str = r#"
template <class T> __global__ void fill(T* p) { *p = 1; }
template __global__ void fill<float>(float*);
extern "C" __global__ void plain(int* p) { *p = 2; }
"#;

/// A scratch folder in which commands run. Their arguments are given as words.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn run(&self, mut command: Command, words: &str, status: i32) -> Output {
        let output = command.current_dir(&self.0).args(words.split_whitespace()).output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "{command:?}\n{}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        output
    }

    fn llvm(&self, tool: &str, words: &str) -> String {
        text(&self.run(Command::new(llvm_tool(tool)), words, 0).stdout)
    }

    /// Returns what clang said.
    fn compile(&self, source: &str, output: &str, options: &str) -> String {
        self.write(&format!("{output}.hip"), [PRELUDE, source].concat());
        let words = format!("-nogpuinc -nogpulib -O2 -fPIC -c {output}.hip -o {output} {options}");
        text(&self.run(Command::new(llvm_tool("clang")), &words, 0).stderr)
    }

    fn hipdrv(&self, words: &str) -> String {
        text(&self.run(hipdrv(), words, 0).stdout)
    }

    fn error(&self, words: &str) -> String {
        text(&self.run(hipdrv(), words, 1).stderr)
    }

    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.hipdrv(&format!("{words} --json"))).unwrap()
    }

    /// The given fields of each code object that `inspect` lists.
    fn listed(&self, words: &str, fields: &[&str]) -> Value {
        let mut codes = self.json(&format!("inspect {words}"))["code_objects"].take();
        // Each of clang's drivers has its own order of GPUs.
        codes
            .as_array_mut()
            .unwrap()
            .sort_by_key(|code| (code["bundle"].as_u64(), code["target"].to_string()));
        pick(&codes, fields)
    }

    /// Extracts every code object, and compares its kernels' figures with `llvm-readelf`'s.
    fn kernels_checked_by_readelf(&self, file: &str) -> Vec<Value> {
        const KEYS: [(&str, &str); 9] = [
            ("vgprs", "vgpr_count"),
            ("agprs", "agpr_count"),
            ("sgprs", "sgpr_count"),
            ("lds", "group_segment_fixed_size"),
            ("scratch", "private_segment_fixed_size"),
            ("vgpr_spills", "vgpr_spill_count"),
            ("sgpr_spills", "sgpr_spill_count"),
            ("wave_size", "wavefront_size"),
            ("max_workgroup_size", "max_flat_workgroup_size"),
        ];
        let mut all = Vec::new();
        for code in items(&self.json(&format!("inspect {file} --extract out"))) {
            let notes = self.llvm("llvm-readelf", &format!("--notes {}", code["path"].as_str().unwrap()));
            let (ours, theirs) = (items(&code["kernels"]), kernels_in_notes(&notes));
            assert_eq!(ours.len(), theirs.len());
            for (ours, theirs) in ours.iter().zip(theirs) {
                assert_eq!(ours["symbol"], theirs["name"]);
                for (our_key, their_key) in KEYS {
                    assert_eq!(
                        ours[our_key].to_string(),
                        *theirs.get(their_key).unwrap_or(&"0"),
                        "{our_key} of {ours}"
                    );
                }
            }
            all.extend_from_slice(ours);
        }
        all
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn pick(list: &Value, fields: &[&str]) -> Value {
    items(list).iter().map(|item| fields.iter().map(|field| item[field].clone()).collect::<Value>()).collect()
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in:\n{text}");
}

/// The scalar fields of each kernel in `llvm-readelf`'s YAML.
fn kernels_in_notes(notes: &str) -> Vec<BTreeMap<&str, &str>> {
    fn field(line: &str) -> Option<(&str, &str)> {
        line.strip_prefix("    .").unwrap_or(line).split_once(':').map(|(key, value)| (key, value.trim()))
    }
    notes.split("\n  - .").skip(1).map(|kernel| kernel.lines().filter_map(field).collect()).collect()
}

/// A kernel that holds `values` numbers at once in 24 registers, and so spills from about twenty on.
fn holding(name: &str, values: u32) -> String {
    format!(
        r#"__global__ __attribute__((amdgpu_num_vgpr(24))) void {name}(volatile int* in) {{
  int live[{values}];
  _Pragma("unroll") for (int i = 0; i < {values}; ++i) live[i] = in[i];
  _Pragma("unroll") for (int i = 0; i < {values}; ++i) in[i] = live[i];
}}
"#
    )
}
