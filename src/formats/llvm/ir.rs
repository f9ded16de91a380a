//! What identifies a module's IR text, and what its assembly does beyond that text.

use std::collections::HashSet;
use std::io::{self, BufRead, Read};

use blake3::Hasher;
use bstr::ByteSlice;
use memchr::memmem::Finder;

use crate::sys::disk::entry::Digest;

/// A longer line is data, and is read in pieces.
const MAX_PIECE: u64 = 1 << 20;
/// With these the assembler reads a file. Its macros can make any directive, so they count too.
pub const FILE_DIRECTIVES: [&str; 4] = [".incbin", ".include", ".macro", ".irp"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IrSummary {
    /// The hash of all the text but its `!srcloc` values, which say where each `asm` statement stands.
    pub text_hash: Digest,
    /// The hash of those values. Only messages and bitcode hold them.
    pub srcloc_hash: Digest,
    /// Whether its assembly may have the assembler read a file.
    pub includes_files: bool,
}

pub fn reads_files(assembly: &[u8]) -> bool {
    let lower = assembly.to_ascii_lowercase();
    FILE_DIRECTIVES.iter().any(|directive| lower.contains_str(directive))
}

/// One line of IR, or one piece of a very long one.
pub struct IrLine<'a> {
    pub text: &'a [u8],
    /// Whether it holds inline or module-level assembly.
    pub is_assembly: bool,
    /// Whether it goes on from the piece before.
    pub is_rest: bool,
}

pub fn for_each_line(mut ir: impl BufRead, mut visit: impl FnMut(IrLine)) -> io::Result<()> {
    let (mut text, mut is_assembly, mut is_rest) = (Vec::new(), false, false);
    let inline_assembly = Finder::new(" asm ");
    while ir.by_ref().take(MAX_PIECE).read_until(b'\n', &mut text)? > 0 {
        if !is_rest {
            // From LLVM 23, a module's assembly stands on the lines after its heading.
            is_assembly = text.starts_with(b"module asm")
                || is_assembly && text.trim_ascii_start().starts_with(b"\"")
                || text.starts_with(b" ") && inline_assembly.find(&text).is_some();
        }
        visit(IrLine { text: &text, is_assembly, is_rest });
        is_rest = !text.ends_with(b"\n");
        text.clear();
    }
    Ok(())
}

/// The number that `text` starts with.
fn digits(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|byte| byte.is_ascii_digit()).count()]
}

impl IrSummary {
    pub fn read(ir: impl BufRead) -> io::Result<Self> {
        // BLAKE3 is several times as fast on large pieces as on lines.
        let (mut text, mut srclocs) = (io::BufWriter::with_capacity(64 << 10, Hasher::new()), Hasher::new());
        let (mut srcloc_nodes, mut includes_files) = (HashSet::<Vec<u8>>::new(), false);
        for_each_line(ir, |line| {
            if line.is_assembly {
                includes_files |= line.is_rest || reads_files(line.text);
                let node = line.text.rsplit_once_str(", !srcloc !").map(|(_, rest)| digits(rest).to_vec());
                srcloc_nodes.extend(node);
            }
            match line.text.strip_prefix(b"!") {
                Some(node) if !line.is_rest && srcloc_nodes.contains(digits(node)) => {
                    srclocs.update(line.text);
                }
                _ => _ = io::Write::write_all(&mut text, line.text),
            }
        })?;
        let text_hash = text.into_inner().map_err(io::Error::from)?.finalize().into();
        Ok(Self { text_hash, srcloc_hash: srclocs.finalize().into(), includes_files })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "; ModuleID = 'dir/a.hip'\nsource_filename = \"dir/a.hip\"\n\
        @a = global i32 1, section \"s\"\n@b = global i32 2, section \"s\"\n\
        define void @f() {\n  call void asm \"nop\", \"\"(), !srcloc !0\n  ret void, !tag !1\n}\n\
        !0 = !{i64 12}\n!1 = !{i64 7}\n";

    fn read(text: &str) -> IrSummary {
        IrSummary::read(text.as_bytes()).unwrap()
    }

    #[test]
    fn every_byte_counts_and_only_srclocs_count_apart() {
        let whole = read(MODULE);
        let srcloc = MODULE.find("!{i64 12}").unwrap()..MODULE.find("\n!1").unwrap();
        for at in (0..MODULE.len()).filter(|&at| MODULE.as_bytes()[at].is_ascii_alphanumeric()) {
            let changed = read(&format!("{}_{}", &MODULE[..at], &MODULE[at + 1..]));
            assert_ne!(changed, whole, "{at}");
            assert_eq!(changed.text_hash == whole.text_hash, srcloc.contains(&at), "{at}");
        }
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
        let tokens = ["\n", "!", "\"", " asm ", "module asm", ", !srcloc !"].map(str::as_bytes);
        crate::fuzz::fuzz(vec![MODULE.into()], &tokens, |text| {
            Ok(IrSummary::read(text)?.srcloc_hash[0].to_string())
        });
    }
}
