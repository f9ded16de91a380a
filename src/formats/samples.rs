//! Small sound files for the parsers' tests to read and to damage.

use object::write::Object;
use object::{Architecture, BinaryFormat, Endianness, SectionKind};
use rmpv::Value;

pub use crate::formats::llvm::bitcode::tests::sample as bitcode;

fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Map(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

/// Describes `count` kernels, of which the n-th uses n VGPRs.
pub fn metadata_note(count: u32) -> Vec<u8> {
    let kernel = |index: u32| map([(".name", format!("k{index}").into()), (".vgpr_count", index.into())]);
    let metadata = map([
        ("amdhsa.kernels", (0..count).map(kernel).collect()),
        ("amdhsa.target", "amdgcn-amd-amdhsa--gfx90a:xnack-".into()),
    ]);
    let mut note = Vec::new();
    rmpv::encode::write_value(&mut note, &metadata).unwrap();
    note
}

fn elf(kind: SectionKind, sections: &[(&str, &[u8])]) -> Vec<u8> {
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    for (name, content) in sections {
        let section = object.add_section(Vec::new(), name.as_bytes().to_vec(), kind);
        object.append_section_data(section, content, 4);
    }
    object.write().unwrap()
}

pub fn host_object(sections: &[(&str, &[u8])]) -> Vec<u8> {
    elf(SectionKind::ReadOnlyData, sections)
}

/// A version 5 code object for `gfx90a:xnack-`, with the kernels of [`metadata_note`].
pub fn code_object(count: u32) -> Vec<u8> {
    let metadata = metadata_note(count);
    let note_header = [7, metadata.len() as u32, 32].map(u32::to_le_bytes);
    let mut note = [note_header.as_flattened(), b"AMDGPU\0\0", &metadata].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    let mut data = elf(SectionKind::Note, &[(".note", &note)]);
    // The `object` crate cannot write AMDGPU: set the OS ABI, its version, the machine and the flags.
    for (at, byte) in [(7, 64), (8, 3), (18, 224), (48, 0x3f), (49, 0x06)] {
        data[at] = byte;
    }
    data
}

/// HIP code for gfx906.
pub fn offload_binary(content: &[u8]) -> Vec<u8> {
    let strings = b"triple\0amdgcn-amd-amdhsa\0arch\0gfx906\0";
    let (entry_at, table_at, strings_at) = (32, 72, 104);
    let (content_at, size) = (strings_at + strings.len() as u64, content.len() as u64);
    let header = [content_at + size, entry_at, table_at - entry_at];
    let entry = [3 << 16 | 2, table_at, 2, content_at, size];
    let table = [0, 7, 25, 30].map(|offset| strings_at + offset);
    let numbers: Vec<u8> =
        [&header[..], &entry, &table].concat().into_iter().flat_map(u64::to_le_bytes).collect();
    [crate::formats::offload::offload_binary::MAGIC, &[1, 0, 0, 0], &numbers, strings, content].concat()
}
