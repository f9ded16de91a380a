//! Reads LLVM IR text, as a front end made it, for what shortcuts must know of it.

mod digest;
mod isa_tests;
mod summary;

use std::io::{self, BufRead, Read};

use bstr::{BString, ByteSlice};

use crate::sys::disk::entry::Digest;
use digest::Digests;
use isa_tests::IsaTests;
pub use summary::{FILE_DIRECTIVES, IrSummary, reads_files};

/// A longer line is data, and is read in pieces.
const MAX_PIECE: u64 = 1 << 20;
const MAX_STRING: usize = 16 << 10;

#[derive(Debug, Clone, Default)]
pub struct Ir {
    /// Leaves out only the source's path, and the places that assembly's messages would name.
    pub exact: Digest,
    /// Those two, which bitcode keeps.
    pub places: Digest,
    /// Also leaves out debug information, the GPU's name, and the order, which a precompiled header can change.
    pub unordered: Digest,
    /// The order of the kernels and the other definitions that are there whether used or not.
    pub order_of_roots: Digest,
    pub has_debug_info: bool,
    /// Functions and variables that it uses and does not define, less intrinsics.
    pub declared: Vec<BString>,
    pub defined_functions: Vec<BString>,
    /// Its string constants, one a line.
    pub strings: BString,
    /// Its assembly has the assembler read a file.
    pub includes_files: bool,
    /// It has what only a host can run: exceptions, arrays of variable length, wide floating point.
    pub needs_host: bool,
    pub needs_gpu: bool,
    /// Of the ISA versions asked about, those for which it decides as for the first.
    pub same_for_versions: Vec<u32>,
    /// Its strings or its assembly may tell one GPU from another.
    pub names_a_gpu: bool,
}

/// The name after the first `@`.
fn global_name(line: &[u8]) -> &[u8] {
    digest::name_at(&line[line.find_byte(b'@').map_or(line.len(), |at| at + 1)..])
        .trim_with(|letter| letter == '"')
}

impl Ir {
    pub fn read(mut text: impl BufRead, isa_versions: &[u32]) -> io::Result<Self> {
        let (mut ir, mut digests, mut isa) =
            (Self::default(), Digests::default(), IsaTests::new(isa_versions));
        let (mut line, mut continues, mut is_assembly) = (Vec::new(), false, false);
        while text.by_ref().take(MAX_PIECE).read_until(b'\n', &mut line)? > 0 {
            if continues {
                ir.includes_files |= is_assembly;
                digests.add_piece(&line);
            } else {
                // From LLVM 23, a module's assembly stands on the lines after its heading.
                is_assembly = line.starts_with(b"module asm")
                    || is_assembly && line.trim_ascii_start().starts_with(b"\"")
                    || line.starts_with(b" ") && line.contains_str(" asm ");
                ir.names_a_gpu |=
                    is_assembly && ["gfx", ".amdgcn."].iter().any(|word| line.contains_str(word));
                ir.includes_files |= is_assembly && reads_files(&line);
                ir.note(&line);
                isa.add_line(&line);
                digests.add_line(&line);
            }
            continues = !line.ends_with(b"\n");
            line.clear();
        }
        ir.same_for_versions = isa.alike();
        (ir.exact, ir.places, ir.unordered, ir.order_of_roots) = digests.finish();
        Ok(ir)
    }

    fn note(&mut self, line: &[u8]) {
        let has = |words: &[&str]| words.iter().any(|word| line.contains_str(word));
        match line[0] {
            b' ' => {
                let is_variable_array = line
                    .split_once_str(" = alloca ")
                    .is_some_and(|(_, rest)| rest.contains_str(", i64 %") || rest.contains_str(", i32 %"));
                self.needs_host |= is_variable_array || has(&["fp128", "x86_fp80"]);
            }
            b'd' if line.starts_with(b"define ") => {
                self.needs_host |= has(&[" personality "]);
                self.defined_functions.push(global_name(line).into());
            }
            b'd' if !global_name(line).starts_with(b"llvm.") => self.declared.push(global_name(line).into()),
            b'd' if has(&["@llvm.amdgcn."]) => self.needs_gpu = true,
            b'd' => self.needs_host |= has(&["@llvm.x86.", "@llvm.aarch64.", "@llvm.eh.", "@llvm.stacksave"]),
            b'@' if has(&[" c\""]) => {
                self.strings.extend(line.iter().take(MAX_STRING).chain(b"\n"));
                self.names_a_gpu |= has(&["gfx"]);
            }
            // Shared memory of a size that the launch gives is declared too.
            b'@' if has(&[" = external ", " = extern_weak "]) && !has(&["addrspace(3)"]) => {
                self.declared.push(global_name(line).into())
            }
            b'!' => self.has_debug_info |= line.starts_with(b"!llvm.dbg.cu "),
            _ => {}
        }
    }

    /// Whether a string constant holds `text`.
    pub fn has_string(&self, text: &[u8]) -> bool {
        let escape = |&byte: &u8| match byte {
            b'\\' => b"\\\\".to_vec(),
            b' '..=b'~' if byte != b'"' => vec![byte],
            _ => format!("\\{byte:02X}").into_bytes(),
        };
        self.strings.contains_str(text.iter().flat_map(escape).collect::<Vec<u8>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "; ModuleID = 'a'\nsource_filename = \"dir/a.hip\"\n%struct.S.3 = type { i32 }\n";
    const ONE: &str = "@.str = private constant [2 x i8] c\"\\C3@\"\ndefine linkonce_odr void @one(%struct.S.3 %0) #0 {\n  \
                       call void asm \"nop\", \"\"(ptr @.str), !srcloc !0\n}\n";
    const TWO: &str = "@.str.1 = private constant [2 x i8] c\"b\\00\"\ndefine internal void @two() #1 {\n  \
                       call void @far(ptr @.str.1, i32 7), !tbaa !1\n}\ndeclare void @far(ptr, i32)\n";
    const TAIL: &str =
        "attributes #0 = { cold }\nattributes #1 = { hot }\n!0 = !{i64 12}\n!1 = !{!\"int\"}\n";

    fn read(text: &str) -> Ir {
        Ir::read(text.as_bytes(), &[9000, 9002, 9009]).unwrap()
    }

    #[test]
    fn order_and_numbering_change_only_the_exact_digest() {
        let usual = read(&[HEAD, ONE, TWO, TAIL].concat());
        let renumbered = [HEAD, TWO, ONE, TAIL]
            .concat()
            .replace("#0", "#5")
            .replace("!1", "!8")
            .replace("S.3", "S")
            .replace(".str.1", ".str.4");
        assert_eq!(read(&renumbered).unordered, usual.unordered);
        assert_ne!(read(&renumbered).exact, usual.exact);
        let moved =
            read(&[HEAD, ONE, TWO, TAIL].concat().replace("i64 12", "i64 99").replace("dir/", "other/"));
        assert_eq!((moved.exact, moved.unordered), (usual.exact, usual.unordered));
        assert_ne!(moved.places, usual.places);
        assert!(
            usual.has_string(b"\xc3@")
                && usual.declared == ["far"]
                && usual.defined_functions == ["one", "two"]
        );
    }

    #[test]
    fn the_order_of_registrations_does_not_count() {
        let registering = |names: [&str; 2]| {
            let calls =
                names.map(|name| format!("  call void @__hipRegisterVar(ptr %0, ptr @{name})\n")).concat();
            read(&format!("define internal void @all(ptr %0) {{\n{calls}  ret void\n}}\n")).unordered
        };
        assert_eq!(registering(["a", "b"]), registering(["b", "a"]));
        assert_ne!(registering(["a", "b"]), registering(["a", "c"]));
    }

    #[test]
    fn static_initializers_may_swap_only_if_neither_can_tell() {
        let in_order = |[first, second]: [&str; 2], more: &str| {
            let body = |name: &str| {
                format!("  store i32 1, ptr @{name}\n{}}}\n", if name == "b" { more } else { "" })
            };
            let start = "define internal void @__cxx_global_var_init";
            let text = format!(
                "@a = internal global i32 0\n@b = internal global i32 0\ndeclare void @far()\n{start}() {{\n{}{start}.1() {{\n{}\
                 define internal void @_GLOBAL__sub_I_k() {{\n  call void @__cxx_global_var_init()\n  call void @__cxx_global_var_init.1()\n}}\n",
                body(first),
                body(second)
            );
            read(&text).unordered
        };
        for more in ["", "  %1 = load i32, ptr @a\n", "  call void @far()\n", "  call void %1()\n"] {
            assert_eq!(in_order(["a", "b"], more) == in_order(["b", "a"], more), more.is_empty(), "{more}");
        }
    }

    #[test]
    fn every_other_change_shows_in_both() {
        let text = [HEAD, ONE, TWO, TAIL].concat();
        let changes = [
            ("i32 7", "i32 8"),
            ("cold", "warm"),
            ("\"int\"", "\"long\""),
            ("{ i32 }", "{ i64 }"),
            ("b\\00", "c\\00"),
            ("ptr @.str.1", "ptr @.str"),
            ("() #1", "() #0"),
            ("@two", "@three"),
            ("a.hip", "b.hip"),
        ];
        for (old, new) in changes {
            let (before, after) = (read(&text), read(&text.replace(old, new)));
            assert!(before.exact != after.exact && before.unordered != after.unordered, "{old}");
        }
    }

    #[test]
    fn isa_versions_are_alike_only_on_one_side_of_each_threshold() {
        let using = |uses: &str| {
            read(&format!(
                "define void @f() {{\n  %1 = load i32, ptr addrspace(4) @__oclc_ISA_version, align 4\n{uses}\n}}\n"
            ))
        };
        assert_eq!(using("  %2 = icmp samesign ult i32 %1, 10000").same_for_versions, [9000, 9002, 9009]);
        assert_eq!(
            using("  %2 = freeze i32 %1\n  %3 = icmp sgt i32 %2, 9005").same_for_versions,
            [9000, 9002]
        );
        assert_eq!(
            using("  %2 = add nsw i32 %1, -9002\n  %3 = icmp ult i32 %2, 3").same_for_versions,
            [9000, 9009]
        );
        let switch = "  switch i32 %1, label %9 [\n    i32 8001, label %8\n    i32 9002, label %8\n  ]";
        assert_eq!(using(switch).same_for_versions, [9000, 9009]);
        assert_eq!(using("  store i32 %1, ptr %0").same_for_versions, [9000]);
    }

    #[test]
    fn assembly_that_reads_a_file_is_seen() {
        for line in [
            "module asm \".INCBIN\\09\\22f\\22\"",
            "module asm(target_cpu: \"x86-64\")\n    \"nop\"\n    \".include \\22f\\22\"",
            "  call void asm sideeffect \"nop; .include \\22f\\22\", \"\"()",
        ] {
            assert!(read(line).includes_files, "{line}");
        }
        assert!(!read("@s = constant [9 x i8] c\".include\\00\"").includes_files);
    }

    #[test]
    fn fuzzed_text_is_read_without_a_panic() {
        let tokens = ["\n", "@", "%", "#", "!", "\"", " = ", "}", "@__oclc_ISA_version", "!srcloc "]
            .map(str::as_bytes);
        crate::fuzz::fuzz(vec![[HEAD, ONE, TWO, TAIL].concat().into()], &tokens, |text| {
            Ok(Ir::read(text, &[1, 2])?.declared.len().to_string())
        });
    }
}
