//! Compares two ELF objects symbol by symbol, whatever the order of their symbols.
//!
//! Sections are cut into *pieces*: a symbol's bytes, or the bytes between symbols. A piece refers to a named
//! piece by its name, and to an unnamed one by its contents. Order counts wherever a program can walk a
//! section, as in `.init_array`. An address that is not recognised stays in the bytes, and so differs.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result};
use object::read::elf::{ElfFile64, ElfSection64, SectionHeader};
use object::{
    Architecture, LittleEndian as LE, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable,
    RelocationKind, RelocationTarget, SectionKind, SymbolKind, SymbolSection,
};

use super::kernel_metadata;
use crate::formats::msgpack;

/// The compiler fills these sections in an order of its own choice.
const POOLS: [&str; 11] = [
    ".text",
    ".text.startup",
    ".text.unlikely.",
    ".rodata",
    ".data",
    ".data.rel.ro",
    ".bss",
    ".tdata",
    ".tbss",
    ".got",
    ".gcc_except_table",
];
/// Sections whose names start so hold debug information, or indexes that follow from the rest.
const LEFT_OUT: [&str; 7] =
    [".debug", ".zdebug", ".gnu.hash", ".llvm_addrsig", ".eh_frame_hdr", ".relro_padding", ".note.gnu.build"];
/// These functions register the host's kernels and device variables, whose order means nothing to the runtime.
const REGISTERING: [&[u8]; 2] = [b"__hip_module_ctor", b"__hip_register_globals"];
/// A kernel's descriptor holds the distance to the kernel's code here.
const ENTRY_OFFSET: u64 = 16;

type Elf<'a> = ElfFile64<'a, LE>;
/// A section's index and an offset in it.
type Location = (usize, u64);
/// What to call each thing that is compared, and the hashes of all things with that name.
type Contents = BTreeMap<String, Vec<u64>>;

/// Names the first symbol, section or kernel that the two objects do not have alike.
pub fn first_difference(a: &[u8], b: &[u8]) -> Result<Option<String>> {
    let (a, b) = (contents(a)?, contents(b)?);
    let differing = a.keys().chain(b.keys()).filter(|name| a.get(*name) != b.get(*name));
    // Only a symbol's name has no space, and it says more than the name of its section.
    Ok(differing.min_by_key(|name| (name.contains(' '), *name)).cloned())
}

enum Referent<'a> {
    Name(&'a [u8], i64),
    Location(Location),
}

#[derive(Default)]
struct Piece<'a> {
    /// The symbols that start here, each with its size and attributes.
    names: BTreeSet<(&'a [u8], u64)>,
    /// The end of the symbol that starts here, if it has a size.
    end: Option<u64>,
}

struct Section<'a> {
    name: &'a str,
    kind: SectionKind,
    address: u64,
    size: u64,
    bytes: Vec<u8>,
    pieces: BTreeMap<u64, Piece<'a>>,
    /// The kind and target of each address that it holds, by offset.
    references: BTreeMap<u64, (u64, Referent<'a>)>,
}

type Sections<'a> = BTreeMap<usize, Section<'a>>;

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn sorted<T: Ord>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut all: Vec<T> = all.into_iter().collect();
    all.sort_unstable();
    all
}

fn word(bytes: &[u8], at: u64) -> Option<u32> {
    bytes.get(usize::try_from(at).ok()?..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn contents(data: &[u8]) -> Result<Contents> {
    let file = Elf::parse(data).context("cannot read an object")?;
    let (mut contents, mut sections) = (Contents::new(), Sections::new());
    let header = file.elf_header();
    contents.insert("the header".into(), vec![hash((file.architecture(), header.e_flags.get(LE).0))]);
    for section in file.sections() {
        let (name, kind) = (section.name()?, section.kind());
        // A linked file's unwind table has addresses without relocations.
        let is_linked_unwind = name == ".eh_frame" && file.kind() != ObjectKind::Relocatable;
        let is_left_out = LEFT_OUT.iter().any(|start| name.starts_with(start));
        if kind == SectionKind::Metadata || is_left_out || is_linked_unwind {
            continue;
        }
        if kind == SectionKind::Note {
            add_notes(&section, data, &mut contents)?;
            continue;
        }
        let (address, size, bytes) = (section.address(), section.size(), section.data()?.to_vec());
        let (pieces, references) = (BTreeMap::from([(0, Piece::default())]), BTreeMap::new());
        sections.insert(section.index().0, Section { name, kind, address, size, bytes, pieces, references });
    }
    add_symbols(&file, &mut sections, &mut contents)?;
    add_relocations(&file, &mut sections)?;
    add_resolved_addresses(&file, &mut sections);
    cut_unnamed_pieces(&mut sections);
    add_pieces(&sections, &mut contents);
    contents.values_mut().for_each(|hashes| hashes.sort_unstable());
    Ok(contents)
}

fn add_notes(section: &ElfSection64<LE>, data: &[u8], contents: &mut Contents) -> Result<()> {
    let Some(mut notes) = section.elf_section_header().notes(LE, data)? else { return Ok(()) };
    let mut add = |name: String, bytes: &[u8]| contents.entry(name).or_default().push(hash(bytes));
    while let Some(note) = notes.next()? {
        if note.name() != b"AMDGPU" {
            add("a note".into(), note.desc());
            continue;
        }
        let metadata: BTreeMap<&str, serde_json::Value> = msgpack::read(note.desc(), kernel_metadata::WHAT)?;
        for (key, value) in metadata {
            let Some(kernels) = value.as_array().filter(|_| key == "amdhsa.kernels") else {
                add(format!("the metadata {key}"), value.to_string().as_bytes());
                continue;
            };
            for kernel in kernels {
                let name = kernel[".name"].as_str().unwrap_or_default();
                add(format!("the metadata of {name}"), kernel.to_string().as_bytes());
            }
        }
    }
    Ok(())
}

/// Whether the compiler made up a local name from a counter, so that it depends on order.
fn is_numbered(name: &[u8]) -> bool {
    let stem = &name[..name.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |at| at + 1)];
    name.starts_with(b".L")
        || stem.ends_with(b".")
        || matches!(stem, b"" | b"GCC_except_table" | b"__unnamed_")
}

fn add_symbols<'a>(file: &Elf<'a>, sections: &mut Sections<'a>, contents: &mut Contents) -> Result<()> {
    let symbols = if file.symbol_table().is_some() { file.symbols() } else { file.dynamic_symbols() };
    for symbol in symbols.filter(|symbol| !matches!(symbol.kind(), SymbolKind::Section | SymbolKind::File)) {
        let (name, raw) = (symbol.name_bytes()?, symbol.elf_symbol());
        let attributes = hash((symbol.size(), raw.st_info, raw.st_other));
        let SymbolSection::Section(index) = symbol.section() else {
            let name = String::from_utf8_lossy(name).into_owned();
            contents.entry(name).or_default().push(hash((attributes, symbol.address())));
            continue;
        };
        let Some(section) = sections.get_mut(&index.0) else { continue };
        let start = symbol.address().wrapping_sub(section.address);
        let piece = section.pieces.entry(start).or_default();
        if !(symbol.is_local() && is_numbered(name)) {
            piece.names.insert((name, attributes));
        }
        if symbol.size() > 0 {
            let end = start.saturating_add(symbol.size());
            piece.end = piece.end.max(Some(end));
            section.pieces.entry(end).or_default();
        }
    }
    Ok(())
}

fn place_of(sections: &Sections, address: u64) -> Option<Location> {
    let mut loaded = sections.iter().filter(|(_, section)| section.address > 0);
    let (index, section) =
        loaded.find(|(_, section)| address.wrapping_sub(section.address) < section.size)?;
    Some((*index, address - section.address))
}

/// The place that a relative address at `at` in code counts from.
fn program_counter(machine: Architecture, code: &[u8], at: u64) -> Option<u64> {
    if machine != Architecture::X86_64 {
        let is_get_pc = |word: u32| matches!(word & 0xff80_ff00, 0xbe80_1c00 | 0xbe80_1f00 | 0xbe80_4700);
        let mut before = (2..8).filter_map(|words| at.checked_sub(4 * words));
        return before.find(|&at| word(code, at).is_some_and(is_get_pc)).map(|at| at + 4);
    }
    // It is the instruction's end, and a constant may follow the address.
    let constant = match code.get(..usize::try_from(at).ok()?)? {
        [.., mode] if mode & 0xc7 != 5 => 0,
        [.., 0x66, 0xc7 | 0x81, _] => 2,
        [.., 0xc7 | 0x81 | 0x69, _] | [.., 0xf7, 5] => 4,
        [.., 0xc6 | 0x80 | 0x83 | 0x6b, _] | [.., 0xf6, 5] => 1,
        _ => 0,
    };
    Some(at + 4 + constant)
}

fn add_relocations<'a>(file: &Elf<'a>, sections: &mut Sections<'a>) -> Result<()> {
    let mut all = Vec::new();
    let table = if file.kind() == ObjectKind::Relocatable {
        for section in file.sections() {
            all.extend(section.relocations().map(|(at, relocation)| ((section.index().0, at), relocation)));
        }
        file.symbol_table()
    } else {
        let dynamic = file.dynamic_relocations().into_iter().flatten();
        all.extend(dynamic.filter_map(|(at, relocation)| Some((place_of(sections, at)?, relocation))));
        file.dynamic_symbol_table()
    };
    for ((index, at), relocation) in all {
        let Some(section) = sections.get(&index) else { continue };
        let addend = relocation.addend();
        let target = if let RelocationTarget::Symbol(symbol) = relocation.target() {
            let symbol = table.context("an object has no symbols")?.symbol_by_index(symbol)?;
            let name = symbol.name_bytes()?;
            let is_unnamed = symbol.is_local() && (symbol.kind() == SymbolKind::Section || is_numbered(name));
            match symbol.section_index() {
                Some(home) if is_unnamed => {
                    let is_relative =
                        section.kind == SectionKind::Text && relocation.kind() != RelocationKind::Absolute;
                    let origin =
                        program_counter(file.architecture(), &section.bytes, at).filter(|_| is_relative);
                    let offset = symbol.address().wrapping_add_signed(addend);
                    Referent::Location((home.0, offset.wrapping_add(origin.unwrap_or(at)).wrapping_sub(at)))
                }
                _ => Referent::Name(name, addend),
            }
        } else {
            place_of(sections, addend.cast_unsigned()).map_or(Referent::Name(b"", addend), Referent::Location)
        };
        if let Some(section) = sections.get_mut(&index) {
            section.references.insert(at, (hash(relocation.flags()), target));
        }
    }
    Ok(())
}

/// Turns the relative addresses that the assembler or the linker filled in back into references.
fn add_resolved_addresses(file: &Elf, sections: &mut Sections) {
    let (machine, is_linked) = (file.architecture(), file.kind() != ObjectKind::Relocatable);
    // Each has its place, its target, and the offset of its upper half, if it has one.
    let mut found: Vec<(Location, Location, Option<u64>)> = Vec::new();
    for (&index, section) in sections.iter() {
        let code = &section.bytes[..];
        let target = |at: u64, origin: u64| {
            let offset = origin.wrapping_add_signed(word(code, at)?.cast_signed().into());
            let address = section.address.wrapping_add(offset);
            if is_linked { place_of(sections, address) } else { Some((index, offset)) }
        };
        for (&start, piece) in &section.pieces {
            if piece.names.iter().any(|(name, _)| name.ends_with(b".kd")) {
                let at = start.saturating_add(ENTRY_OFFSET);
                found.extend(target(at, start).map(|target| ((index, at), target, Some(at + 4))));
            }
        }
        for at in (2..code.len() as u64).filter(|_| section.kind == SectionKind::Text) {
            let (is_address, upper) = if machine == Architecture::X86_64 {
                let before = &code[..at as usize];
                (matches!(before, [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f] | [.., 0x8d, _]), None)
            } else {
                // `s_add_u32` and `s_addc_u32` add the two halves to the program counter.
                let is =
                    |opcode: u32, at: u64| word(code, at).is_some_and(|word| word & 0xff80_ff00 == opcode);
                let upper = [at + 4, at + 8].into_iter().find(|&at| is(0x8200_ff00, at)).map(|at| at + 4);
                (at.is_multiple_of(4) && is(0x8000_ff00, at - 4) && upper.is_some(), upper)
            };
            if !is_address {
                continue;
            }
            let Some(origin) = program_counter(machine, code, at) else { continue };
            let Some(target) = target(at, origin) else { continue };
            // x86 code is not decoded, so only the very start of a function counts as an address.
            let is_function =
                || sections[&target.0].pieces.get(&target.1).is_some_and(|piece| piece.end.is_some());
            if upper.is_some() || is_function() {
                found.push(((index, at), target, upper));
            }
        }
    }
    for ((index, at), target, upper) in found {
        let Some(section) = sections.get_mut(&index) else { continue };
        if section.references.contains_key(&at) {
            continue;
        }
        section.references.insert(at, (0, Referent::Location(target)));
        for half in [at].into_iter().chain(upper) {
            section.bytes.iter_mut().skip(half as usize).take(4).for_each(|byte| *byte = 0);
        }
    }
}

/// Starts a piece wherever a reference leads outside all symbols, and at each record of the unwind table.
fn cut_unnamed_pieces(sections: &mut Sections) {
    let targets = sections.values().flat_map(|section| section.references.values());
    let places: Vec<Location> = targets
        .filter_map(|(_, target)| if let Referent::Location(place) = target { Some(*place) } else { None })
        .collect();
    for (index, at) in places {
        let Some(section) = sections.get_mut(&index) else { continue };
        if section.pieces.range(..=at).next_back().is_some_and(|(_, piece)| piece.end.is_none()) {
            section.pieces.entry(at).or_default();
        }
    }
    for section in sections.values_mut().filter(|section| section.name == ".eh_frame") {
        let mut at = 0;
        while let Some(length) = word(&section.bytes, at) {
            section.pieces.entry(at).or_default();
            // A record's length counts its padding, and its next field is a distance to another record.
            section.bytes.iter_mut().skip(at as usize).take(8).for_each(|byte| *byte = 0);
            at += 4 + u64::from(length);
        }
    }
}

/// Hashes each piece, given the hashes so far of the unnamed pieces that it refers to.
fn hash_pieces(sections: &Sections, so_far: &BTreeMap<Location, u64>) -> BTreeMap<Location, u64> {
    let describe = |target: &Referent| match *target {
        Referent::Name(name, addend) => hash((name, addend)),
        Referent::Location((index, at)) => {
            let piece = sections.get(&index).and_then(|section| section.pieces.range(..=at).next_back());
            piece.map_or(at, |(&start, piece)| match piece.names.first() {
                Some((name, _)) => hash((name, at - start)),
                None => hash((so_far.get(&(index, start)), at - start)),
            })
        }
    };
    let mut hashes = BTreeMap::new();
    for (&index, section) in sections {
        let ends = section.pieces.keys().skip(1).copied().chain([section.size]);
        for ((&start, piece), end) in section.pieces.iter().zip(ends) {
            let bytes = section.bytes.get(start as usize..end as usize).unwrap_or_default();
            // Zeros at the end may be padding. A symbol's size is compared with its attributes.
            let bytes = &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1)];
            let references: Vec<_> = section
                .references
                .range(start..end.max(start))
                .map(|(at, (kind, target))| (at - start, kind, describe(target)))
                .collect();
            let is_between_functions = section.kind == SectionKind::Text && piece.end.is_none();
            let is_padding = references.is_empty() && (bytes.is_empty() || is_between_functions);
            if piece.names.iter().any(|(name, _)| REGISTERING.contains(name)) {
                let targets = references.iter().map(|&(_, kind, target)| (kind, target));
                hashes.insert((index, start), hash((sorted(bytes), sorted(targets))));
            } else if !is_padding || !piece.names.is_empty() {
                hashes.insert((index, start), hash((bytes, references, section.kind)));
            }
        }
    }
    hashes
}

fn add_pieces(sections: &Sections, contents: &mut Contents) {
    // Every piece is compared itself, so a few rounds are enough to tell who refers to which.
    let hashes = (0..4).fold(BTreeMap::new(), |so_far, _| hash_pieces(sections, &so_far));
    let mut in_order: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    for (&(index, start), &piece) in &hashes {
        let section = &sections[&index];
        let names = &section.pieces[&start].names;
        for (name, attributes) in names {
            contents.entry(String::from_utf8_lossy(name).into()).or_default().push(hash((piece, attributes)));
        }
        if names.is_empty() {
            contents.entry("unnamed data".into()).or_default().push(piece);
        }
        // `.rodata.str1.1` and `.text.f` are the compiler's too, but a user may fill `.data.table`.
        let is_in_pool = POOLS.iter().any(|pool| section.name.starts_with(pool));
        let is_pooled = POOLS.contains(&section.name) || is_in_pool && names.is_empty();
        if !is_pooled && section.name != ".eh_frame" {
            in_order.entry(section.name).or_default().push(hash((piece, names)));
        }
    }
    for (name, pieces) in in_order {
        contents.insert(format!("the section {name}"), vec![hash(pieces)]);
    }
}

#[cfg(test)]
mod tests {
    use object::write::{self, Relocation, Symbol};
    use object::{BinaryFormat, Endianness, RelocationEncoding, RelocationFlags, SymbolFlags, SymbolScope};

    use super::*;
    use crate::formats::samples::code_object;

    /// An object whose variables lie in `section` in the given order, and point to unnamed strings.
    fn object(section: &str, variables: &[(&str, &str)]) -> Vec<u8> {
        let mut object = write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        let data = object.add_section(Vec::new(), section.into(), SectionKind::Data);
        let strings = object.add_section(Vec::new(), ".rodata".into(), SectionKind::ReadOnlyData);
        for (name, text) in variables {
            let addend = object.append_section_data(strings, format!("{text}\0").as_bytes(), 4) as i64;
            let offset = object.append_section_data(data, &[0; 8], 8);
            object.add_symbol(Symbol {
                name: name.as_bytes().into(),
                value: offset,
                size: 8,
                kind: SymbolKind::Data,
                scope: SymbolScope::Dynamic,
                weak: false,
                section: write::SymbolSection::Section(data),
                flags: SymbolFlags::None,
            });
            let (kind, encoding) = (RelocationKind::Absolute, RelocationEncoding::Generic);
            let flags = RelocationFlags::Generic { kind, encoding, size: 64 };
            let symbol = object.section_symbol(strings);
            object.add_relocation(data, Relocation { offset, symbol, addend, flags }).unwrap();
        }
        object.write().unwrap()
    }

    #[test]
    fn order_counts_only_where_a_program_can_see_it() {
        let (a, b) = (("a", "one"), ("b", "and two"));
        let swapped =
            |section| first_difference(&object(section, &[a, b]), &object(section, &[b, a])).unwrap();
        assert_eq!(swapped(".data"), None);
        for section in ["table", ".init_array", ".data.table"] {
            assert_eq!(swapped(section), Some(format!("the section {section}")));
        }
    }

    #[test]
    fn names_a_symbol_that_is_missing_or_points_elsewhere() {
        let sound = object(".data", &[("a", "x"), ("b", "y")]);
        let differs = |variables| first_difference(&sound, &object(".data", variables)).unwrap().unwrap();
        assert_eq!(differs(&[("a", "x")]), "b");
        assert_eq!(differs(&[("a", "x"), ("b", "z")]), "b");
        assert_eq!(differs(&[("a", "y"), ("b", "x")]), "a");
    }

    #[test]
    fn compares_each_kernels_metadata() {
        assert_eq!(first_difference(&code_object(2), &code_object(2)).unwrap(), None);
        assert_eq!(
            first_difference(&code_object(2), &code_object(1)).unwrap().unwrap(),
            "the metadata of k1"
        );
    }

    #[test]
    fn a_damaged_object_equals_itself_or_is_an_error() {
        let samples = vec![object(".eh_frame", &[("a.kd", "x"), ("b", "y")]), code_object(2)];
        crate::fuzz::fuzz(samples, &[], |data| {
            assert_eq!(first_difference(data, data)?, None);
            Ok(String::new())
        });
    }
}
