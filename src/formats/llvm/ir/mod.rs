//! Reads LLVM IR text, as a front end made it, for what shortcuts must know of it.

mod isa_tests;
mod summary;

use std::io::{self, BufRead, Read};

use bstr::ByteSlice;

use isa_tests::IsaTests;
pub use summary::{FILE_DIRECTIVES, IrSummary, reads_files};

/// A longer line is data, and is read in pieces.
const MAX_PIECE: u64 = 1 << 20;

#[derive(Debug, Clone, Default)]
pub struct Ir {
    /// Its assembly has the assembler read a file.
    pub includes_files: bool,
    /// Of the ISA versions asked about, those for which it decides as for the first.
    pub same_for_versions: Vec<u32>,
    /// Its strings or its assembly may tell one GPU from another.
    pub names_a_gpu: bool,
}

impl Ir {
    pub fn read(mut text: impl BufRead, isa_versions: &[u32]) -> io::Result<Self> {
        let (mut ir, mut isa) = (Self::default(), IsaTests::new(isa_versions));
        let (mut line, mut continues, mut is_assembly) = (Vec::new(), false, false);
        while text.by_ref().take(MAX_PIECE).read_until(b'\n', &mut line)? > 0 {
            if continues {
                ir.includes_files |= is_assembly;
            } else {
                // From LLVM 23, a module's assembly stands on the lines after its heading.
                is_assembly = line.starts_with(b"module asm")
                    || is_assembly && line.trim_ascii_start().starts_with(b"\"")
                    || line.starts_with(b" ") && line.contains_str(" asm ");
                ir.names_a_gpu |=
                    is_assembly && ["gfx", ".amdgcn."].iter().any(|word| line.contains_str(word));
                ir.includes_files |= is_assembly && reads_files(&line);
                ir.names_a_gpu |=
                    line.starts_with(b"@") && line.contains_str(" c\"") && line.contains_str("gfx");
                isa.add_line(&line);
            }
            continues = !line.ends_with(b"\n");
            line.clear();
        }
        ir.same_for_versions = isa.alike();
        Ok(ir)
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
            Ok(Ir::read(text, &[1, 2])?.same_for_versions.len().to_string())
        });
    }
}
