//! Checks that a module's text alone gives its code.
//!
//! The text is compiled by another process, with none of the source's language options or search paths.
//! Nothing may be generated from a module that fails here, not even the whole module at once.

use std::collections::HashSet;

use bstr::ByteSlice;

use super::whole::Whole;
use crate::formats::llvm::module::{Item, ItemId, ItemKind, Module};
use crate::formats::llvm::syntax;

/// Debug information and the table of printf formats are among those left out.
const NAMED_METADATA: [&[u8]; 4] =
    [b"llvm.module.flags", b"llvm.ident", b"opencl.ocl.version", b"llvm.errno.tbaa"];
/// LLVM copies these from a function into options that all functions share, and not before every pass.
const FLOAT_OPTIONS: [&str; 5] = [
    "\"unsafe-fp-math\"",
    "\"no-infs-fp-math\"",
    "\"no-nans-fp-math\"",
    "\"no-signed-zeros-fp-math\"",
    "\"approx-func-fp-math\"",
];

pub fn check(module: &Module) -> Result<(), Whole> {
    for (_, item) in module.of_kind(ItemKind::NamedMetadata) {
        if !NAMED_METADATA.contains(&item.bare_name()) {
            return Err(Whole::Metadata(item.bare_name().into()));
        }
    }
    let mut first_options = None;
    for (_, function) in module.of_kind(ItemKind::Function) {
        let options: Vec<_> = attributes(module, function).filter(|word| is_float_option(word)).collect();
        if *first_options.get_or_insert_with(|| options.clone()) != options {
            return Err(Whole::MixedFloatOptions);
        }
        let after_each_keyword = function.text.find_iter(" asm ").map(|at| &function.text[at..]);
        if !after_each_keyword.map(first_string).all(is_plain_assembly) {
            return Err(Whole::Assembly(function.bare_name().into()));
        }
    }
    Ok(())
}

/// An object lists each symbol that has a use and whose address counts. Inside clang a leftover constant is such a
/// use, and the text does not show it. A linked code object has no such list.
pub fn check_uses(module: &Module) -> Result<(), Whole> {
    let used: HashSet<ItemId> = module.items.iter().flat_map(|item| &item.references).copied().collect();
    let is_in_doubt = |&(id, item): &(ItemId, &Item)| {
        matches!(item.kind, ItemKind::Variable | ItemKind::Declaration | ItemKind::Function)
            && !used.contains(&id)
            && !item.bare_name().starts_with(b"llvm.")
            && !syntax::words(item.first_line()).any(|word| word.ends_with(b"unnamed_addr"))
    };
    let in_doubt = module.items.iter().enumerate().find(is_in_doubt);
    in_doubt.map_or(Ok(()), |(_, item)| Err(Whole::HiddenUse(item.bare_name().into())))
}

pub fn is_float_option(attribute: &[u8]) -> bool {
    FLOAT_OPTIONS.iter().any(|option| attribute.starts_with(option.as_bytes()))
}

/// Returns the words of a function's attribute group.
pub fn attributes<'a>(module: &Module<'a>, function: &Item) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let mut mentioned = module.mentions(function.first_line()).map(|(_, id)| &module.items[id]);
    let group = mentioned.find(|item| item.kind == ItemKind::Attributes).map(|group| group.text);
    syntax::words(group.and_then(|text| text.split_once_str("{ ")).map_or(b"", |(_, words)| words))
}

fn first_string(text: &[u8]) -> &[u8] {
    text.splitn(3, |&byte| byte == b'"').nth(1).unwrap_or_default()
}

/// Labels, directives and symbols are state of the assembler, which one function can leave to the next.
fn is_plain_assembly(escaped: &[u8]) -> bool {
    let is_instruction = |line: &[u8]| {
        let line = line.replace("\\09", " ");
        let code = line.split_str(";").next().and_then(|code| code.split_str("//").next());
        let code = code.unwrap_or_default().trim_ascii();
        let operands = code.trim_start_with(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let has_mnemonic = operands.len() < code.len() && operands.first().is_none_or(|&next| next == b' ');
        // A dot may stand in a number, or before the one letter that picks half of a register.
        let names_symbol = |text: &[u8]| text[0] == b'.' && text[1..].iter().all(u8::is_ascii_alphabetic);
        code.is_empty()
            || has_mnemonic
                && !matches!(operands.trim_ascii_start().first(), Some(b':' | b'='))
                && !operands.windows(3).any(names_symbol)
                && !["\\", "${:", "/*"].iter().any(|mark| operands.contains_str(mark))
    };
    escaped.split_str("\\0A").all(is_instruction) && !escaped.contains_str("\\0D")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_instructions_are_plain_assembly() {
        let plain = [
            "",
            "s_nop 1",
            r"v_add_f32 $0, 1.0, v1.l row_shr:1\0A\09s_waitcnt vmcnt(0) ; a: .b\0A",
            "; comment",
            "s_barrier",
        ];
        let others = [
            ".p2align 6",
            r"s_nop 0\0Aagain: s_nop 0",
            "again :",
            "1: s_branch 1b",
            "count = 1",
            "s_branch next${:uid}",
            "s_mov_b32 s0, other.num_vgpr",
            r"s_nop 0 ; a\0D.text",
        ];
        for text in plain.iter().chain(&others) {
            assert_eq!(is_plain_assembly(text.as_bytes()), plain.contains(text), "{text}");
        }
    }
}
