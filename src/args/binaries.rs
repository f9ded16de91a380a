//! Objects and libraries after `-x hip`, which build files put among the flags of compiles and links alike.

use std::fs::File;
use std::io::Read;

use super::{CommandLine, Input, Item, Language};

const MAGICS: [&[u8]; 6] =
    [b"\x7fELF", b"!<arch>", b"!<thin>", b"BC\xc0\xde", b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"];

/// Leaves objects and libraries to the linker. Clang would compile them as text.
pub fn link_binaries_after_hip(line: &mut CommandLine) {
    for item in &mut line.items {
        if let Item::Input(input) = item
            && input.language() == Language::Hip
        {
            let unnamed = Input { path: input.path.clone(), named_language: None };
            if unnamed.language() == Language::Linker && is_binary(&unnamed) {
                *input = unnamed;
            }
        }
    }
}

/// The name counts too, since a library may be a linker script, or not be there.
fn is_binary(input: &Input) -> bool {
    let mut start = Vec::new();
    if input.path.is_file() {
        let _ = File::open(&input.path).and_then(|file| file.take(32).read_to_end(&mut start));
    }
    ["o", "obj", "a", "so"].contains(&input.extension())
        || MAGICS.iter().any(|magic| start.starts_with(magic))
}
