//! A relocatable ELF object as data, written exactly as LLVM writes one.
//!
//! Reading writes the object again and compares the bytes, so an object that this model cannot hold is
//! refused and never changed.

use std::collections::HashMap;

use object::elf::{self, FileHeader64, SectionType, SymbolType};
use object::read::elf::{FileHeader as _, Rela as _, SectionHeader as _, SectionTable, Sym as _};
use object::{LittleEndian as Le, SectionIndex};

use crate::formats::FormatError;

const HEADER_SIZE: usize = 64;
const SECTION_HEADER_SIZE: u16 = 64;
/// A symbol and a relocation both have this size.
const ROW_SIZE: u64 = 24;
const SHT_LLVM_ADDRSIG: SectionType = SectionType(0x6fff_4c03);

/// A section's place in [`Relocatable::sections`].
pub type SectionId = usize;
/// A symbol's place in [`Relocatable::symbols`].
pub type SymbolId = usize;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Relocatable {
    /// The header's first bytes, which name the ABI and the machine.
    pub identity: [u8; 24],
    pub flags: u32,
    /// The sections with contents. The tables that describe them are made when the object is written.
    pub sections: Vec<Section>,
    /// The local symbols come first. The null symbol is left out.
    pub symbols: Vec<Symbol>,
    /// The symbols whose address is significant, if the object has that table.
    pub significant: Option<Vec<SymbolId>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Section {
    pub name: Vec<u8>,
    pub kind: SectionType,
    pub flags: u64,
    pub alignment: u64,
    pub entry_size: u64,
    pub data: Vec<u8>,
    /// The size of a section that takes no room in the file.
    pub reserved: u64,
    pub group: Option<Group>,
    pub relocations: Vec<Relocation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Group {
    pub signature: SymbolId,
    pub flags: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Relocation {
    pub offset: u64,
    pub kind: u32,
    pub symbol: SymbolId,
    pub addend: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Symbol {
    pub name: Vec<u8>,
    /// The binding and the type.
    pub info: u8,
    /// The visibility.
    pub other: u8,
    pub place: Place,
    pub value: u64,
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Undefined,
    Absolute,
    Section(SectionId),
}

impl Symbol {
    pub fn for_section(section: SectionId) -> Self {
        let place = Place::Section(section);
        Self { name: Vec::new(), info: elf::STT_SECTION.0, other: 0, place, value: 0, size: 0 }
    }

    pub fn kind(&self) -> SymbolType {
        SymbolType(self.info & 0xf)
    }

    pub fn is_local(&self) -> bool {
        self.info >> 4 == elf::STB_LOCAL.0
    }

    pub fn section(&self) -> Option<SectionId> {
        match self.place {
            Place::Section(section) => Some(section),
            Place::Undefined | Place::Absolute => None,
        }
    }
}

fn unusual() -> FormatError {
    FormatError::malformed("the object is not laid out as LLVM lays out a plain one")
}

impl Relocatable {
    pub fn read(data: &[u8]) -> Result<Self, FormatError> {
        let header = FileHeader64::<Le>::parse(data)?;
        let table = header.sections(Le, data)?;
        let identity = *data.first_chunk().ok_or_else(unusual)?;
        let mut object = Self { identity, flags: header.e_flags(Le).0, ..Self::default() };
        let ids = object.read_sections(&table, data)?;
        let id_of = |index: u32| ids.get(&(index as usize)).copied().ok_or_else(unusual);

        let symbols = table.symbols(Le, data, elf::SHT_SYMTAB)?;
        for symbol in symbols.iter().skip(1) {
            let place = match symbol.st_shndx(Le) {
                elf::SHN_UNDEF => Place::Undefined,
                elf::SHN_ABS => Place::Absolute,
                index => Place::Section(id_of(index.0.into())?),
            };
            let name = symbols.symbol_name(Le, symbol)?.to_vec();
            let (value, size) = (symbol.st_value(Le), symbol.st_size(Le));
            object.symbols.push(Symbol {
                name,
                info: symbol.st_info().0,
                other: symbol.st_other().0,
                place,
                value,
                size,
            });
        }
        let symbol_of = |index: u32| match index as usize {
            index if (1..symbols.len()).contains(&index) => Ok(index - 1),
            _ => Err(unusual()),
        };

        for section in table.iter() {
            if let Some((rows, _)) = section.rela(Le, data)? {
                let relocations = &mut object.sections[id_of(section.sh_info(Le))?].relocations;
                for row in rows {
                    let (offset, kind, addend) =
                        (row.r_offset(Le), row.r_type(Le, false).0, row.r_addend(Le));
                    relocations.push(Relocation {
                        offset,
                        kind,
                        symbol: symbol_of(row.r_sym(Le, false))?,
                        addend,
                    });
                }
            } else if let Some((flags, members)) = section.group(Le, data)? {
                let group = Group { signature: symbol_of(section.sh_info(Le))?, flags: flags.0 };
                for id in members.iter().filter_map(|member| id_of(member.get(Le)).ok()) {
                    object.sections[id].group = Some(group);
                }
            } else if section.sh_type(Le) == SHT_LLVM_ADDRSIG {
                let numbers = section.data(Le, data)?.split_inclusive(|&byte| byte < 0x80);
                let from_leb128 =
                    |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 7 | u32::from(byte & 0x7f));
                object.significant = Some(numbers.map(from_leb128).map(symbol_of).collect::<Result<_, _>>()?);
            }
        }
        if object.write()? == data { Ok(object) } else { Err(unusual()) }
    }

    /// Returns the id of each section with contents, by its index in the file.
    fn read_sections(
        &mut self,
        table: &SectionTable<FileHeader64<Le>>,
        data: &[u8],
    ) -> Result<HashMap<usize, SectionId>, FormatError> {
        let (mut ids, mut end) = (HashMap::new(), HEADER_SIZE as u64);
        for (SectionIndex(index), section) in table.enumerate() {
            let (kind, alignment) = (section.sh_type(Le), section.sh_addralign(Le));
            if ![elf::SHT_PROGBITS, elf::SHT_NOBITS, elf::SHT_NOTE].contains(&kind) {
                continue;
            }
            // Checking the place now keeps a damaged header from asking for much memory.
            let contents = section.data(Le, data)?;
            let start = end.checked_next_multiple_of(alignment).filter(|&start| start <= data.len() as u64);
            end = start.filter(|&start| start == section.sh_offset(Le)).ok_or_else(unusual)?
                + contents.len() as u64;
            ids.insert(index, self.sections.len());
            self.sections.push(Section {
                name: table.section_name(Le, section)?.to_vec(),
                kind,
                flags: section.sh_flags(Le).0,
                alignment,
                entry_size: section.sh_entsize(Le),
                data: contents.to_vec(),
                reserved: if kind == elf::SHT_NOBITS { section.sh_size(Le) } else { 0 },
                ..Section::default()
            });
        }
        Ok(ids)
    }

    pub fn section_named(&self, name: &[u8]) -> Option<SectionId> {
        self.sections.iter().position(|section| section.name == name)
    }

    /// Keeps only these sections and symbols, in this order. Fails if one of them refers to any other.
    pub fn keep(mut self, sections: &[SectionId], symbols: &[SymbolId]) -> Option<Self> {
        let new_ids = |ids: &[usize]| -> HashMap<usize, usize> { ids.iter().copied().zip(0..).collect() };
        let (section_ids, symbol_ids) = (new_ids(sections), new_ids(symbols));
        self.sections = sections.iter().map(|&id| std::mem::take(&mut self.sections[id])).collect();
        self.symbols = symbols.iter().map(|&id| self.symbols[id].clone()).collect();
        for symbol in &mut self.symbols {
            if let Place::Section(id) = &mut symbol.place {
                *id = *section_ids.get(id)?;
            }
        }
        let named_by_sections = self.sections.iter_mut().flat_map(|section| {
            let relocated = section.relocations.iter_mut().map(|relocation| &mut relocation.symbol);
            relocated.chain(section.group.as_mut().map(|group| &mut group.signature))
        });
        for id in named_by_sections.chain(self.significant.iter_mut().flatten()) {
            *id = *symbol_ids.get(id)?;
        }
        Some(self)
    }

    /// Fails if there are more sections than the header can count.
    pub fn write(&self) -> Result<Vec<u8>, FormatError> {
        let mut writer = Writer { out: vec![0; HEADER_SIZE], headers: vec![Header::default()] };
        let strings = writer.add(b".strtab", elf::SHT_STRTAB, 1);
        let mut groups: Vec<(usize, Group, Vec<usize>)> = Vec::new();
        let mut group_of_signature = HashMap::new();
        let (mut indices, mut relocated) = (Vec::new(), Vec::new());
        for section in &self.sections {
            let group = section.group.map(|group| {
                *group_of_signature.entry(group.signature).or_insert_with(|| {
                    groups.push((writer.add(b".group", elf::SHT_GROUP, 4), group, Vec::new()));
                    groups.len() - 1
                })
            });
            let index = writer.add_contents(section);
            indices.push(index);
            if !section.relocations.is_empty() {
                let table = writer.add(&[b".rela", &section.name[..]].concat(), elf::SHT_RELA, 8);
                let flags = if group.is_some() { elf::SHF_GROUP } else { elf::SHF_INFO_LINK };
                (writer.headers[table].flags, writer.headers[table].info) = (flags.0, index as u32);
                relocated.push((table, &section.relocations));
            }
            if let Some(group) = group {
                groups[group].2.extend(index..writer.headers.len());
            }
        }
        let significant =
            self.significant.as_ref().map(|_| writer.add(b".llvm_addrsig", SHT_LLVM_ADDRSIG, 1));
        let symbols = writer.add(b".symtab", elf::SHT_SYMTAB, 8);
        if symbols >= usize::from(elf::SHN_LORESERVE) - 1 {
            return Err(FormatError::malformed("the object has too many sections"));
        }

        let section_names: Vec<Vec<u8>> = writer.headers.iter().map(|header| header.name.clone()).collect();
        let names = section_names.iter().chain(self.symbols.iter().map(|symbol| &symbol.name));
        let names = StringTable::new(names.map(Vec::as_slice));
        for (index, group, members) in groups {
            let words = [group.flags].into_iter().chain(members.into_iter().map(|member| member as u32));
            writer.fill(index, words.flat_map(u32::to_le_bytes)).link(symbols, 4).info =
                group.signature as u32 + 1;
        }
        let rows = self.symbols.iter().flat_map(|symbol| symbol_row(symbol, &names, &indices));
        let locals = self.symbols.iter().filter(|symbol| symbol.is_local()).count();
        writer.fill(symbols, [0; ROW_SIZE as usize].into_iter().chain(rows)).link(strings, ROW_SIZE).info =
            locals as u32 + 1;
        for (index, relocations) in relocated {
            writer.fill(index, relocations.iter().flat_map(relocation_row)).link(symbols, ROW_SIZE);
        }
        if let Some(index) = significant {
            let numbers = self.significant.iter().flatten().flat_map(|symbol| leb128(symbol + 1));
            writer.fill(index, numbers).link(symbols, 0).flags = elf::SHF_EXCLUDE.0;
        }
        writer.fill(strings, names.bytes.iter().copied());
        Ok(writer.finish(self, &names))
    }
}

#[derive(Default)]
struct Header {
    name: Vec<u8>,
    kind: SectionType,
    flags: u64,
    offset: u64,
    size: u64,
    link: u32,
    info: u32,
    alignment: u64,
    entry_size: u64,
}

impl Header {
    fn link(&mut self, section: usize, entry_size: u64) -> &mut Self {
        (self.link, self.entry_size) = (section as u32, entry_size);
        self
    }
}

/// LLVM numbers sections in one order and writes their contents in another.
struct Writer {
    out: Vec<u8>,
    headers: Vec<Header>,
}

impl Writer {
    fn add(&mut self, name: &[u8], kind: SectionType, alignment: u64) -> usize {
        self.headers.push(Header { name: name.to_vec(), kind, alignment, ..Header::default() });
        self.headers.len() - 1
    }

    fn add_contents(&mut self, section: &Section) -> usize {
        let index = self.add(&section.name, section.kind, section.alignment);
        let header = self.fill(index, section.data.iter().copied());
        (header.flags, header.entry_size) = (section.flags, section.entry_size);
        header.size += section.reserved;
        index
    }

    fn fill(&mut self, index: usize, contents: impl Iterator<Item = u8>) -> &mut Header {
        let header = &mut self.headers[index];
        header.offset = (self.out.len() as u64).next_multiple_of(header.alignment);
        self.out.resize(header.offset as usize, 0);
        self.out.extend(contents);
        header.size = self.out.len() as u64 - header.offset;
        header
    }

    fn finish(mut self, object: &Relocatable, names: &StringTable) -> Vec<u8> {
        let table = self.out.len().next_multiple_of(8);
        self.out.resize(table, 0);
        for header in &self.headers {
            self.out.extend([names.offsets[&header.name[..]], header.kind.0].map(u32::to_le_bytes).concat());
            self.out.extend([header.flags, 0, header.offset, header.size].map(u64::to_le_bytes).concat());
            self.out.extend([header.link, header.info].map(u32::to_le_bytes).concat());
            self.out.extend([header.alignment, header.entry_size].map(u64::to_le_bytes).concat());
        }
        let sizes = [HEADER_SIZE as u16, 0, 0, SECTION_HEADER_SIZE, self.headers.len() as u16, 1];
        let header = [
            &object.identity[..],
            &[0, 0, table as u64].map(u64::to_le_bytes).concat(),
            &object.flags.to_le_bytes(),
            &sizes.map(u16::to_le_bytes).concat(),
        ];
        self.out[..HEADER_SIZE].copy_from_slice(&header.concat());
        self.out
    }
}

fn symbol_row(symbol: &Symbol, names: &StringTable, indices: &[usize]) -> Vec<u8> {
    let section = match symbol.place {
        Place::Undefined => elf::SHN_UNDEF.0,
        Place::Absolute => elf::SHN_ABS.0,
        Place::Section(id) => indices[id] as u16,
    };
    let name = names.offsets[&symbol.name[..]].to_le_bytes();
    let extent = [symbol.value, symbol.size].map(u64::to_le_bytes).concat();
    [&name[..], &[symbol.info, symbol.other], &section.to_le_bytes(), &extent].concat()
}

fn relocation_row(relocation: &Relocation) -> Vec<u8> {
    let info = (relocation.symbol as u64 + 1) << 32 | u64::from(relocation.kind);
    [relocation.offset, info, relocation.addend as u64].map(u64::to_le_bytes).concat()
}

fn leb128(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// The names, sorted by their ends so that one can be stored as the end of another.
struct StringTable<'a> {
    bytes: Vec<u8>,
    offsets: HashMap<&'a [u8], u32>,
}

impl<'a> StringTable<'a> {
    fn new(names: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut names: Vec<&[u8]> = names.filter(|name| !name.is_empty()).collect();
        names.sort_unstable_by(|one, other| other.iter().rev().cmp(one.iter().rev()));
        let mut table = Self { bytes: vec![0], offsets: HashMap::from([(&b""[..], 0)]) };
        let mut previous: &[u8] = b"";
        for name in names {
            if !previous.ends_with(name) {
                table.bytes.extend([name, b"\0"].concat());
                previous = name;
            }
            table.offsets.insert(name, (table.bytes.len() - name.len() - 1) as u32);
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use object::{Object as _, ObjectSection as _, ObjectSymbol as _};

    use super::*;

    const IDENTITY: &[u8; 24] = b"\x7fELF\x02\x01\x01\x40\x04\0\0\0\0\0\0\0\x01\0\xe0\0\x01\0\0\0";

    fn any_object(rng: &mut fastrand::Rng) -> Relocatable {
        let name = |rng: &mut fastrand::Rng| (0..rng.usize(1..5)).map(|_| rng.u8(b'a'..b'd')).collect();
        let (sections, symbols) = (rng.usize(1..6), rng.usize(1..200));
        let relocation = |rng: &mut fastrand::Rng| Relocation {
            offset: rng.u64(..),
            kind: rng.u32(..),
            symbol: rng.usize(..symbols),
            addend: rng.i64(..),
        };
        let section = |rng: &mut fastrand::Rng| Section {
            name: name(rng),
            kind: elf::SHT_PROGBITS,
            alignment: 1 << rng.u32(..9),
            data: vec![rng.u8(..); rng.usize(..40)],
            group: rng.choice([None, Some(Group { signature: 0, flags: elf::GRP_COMDAT.0 })]).unwrap(),
            relocations: (0..rng.usize(..3)).map(|_| relocation(rng)).collect(),
            ..Section::default()
        };
        let symbol = |rng: &mut fastrand::Rng| Symbol {
            name: name(rng),
            info: elf::STT_OBJECT.0,
            value: rng.u64(..),
            ..Symbol::for_section(rng.usize(..sections))
        };
        Relocatable {
            identity: *IDENTITY,
            flags: rng.u32(..),
            sections: (0..sections).map(|_| section(rng)).collect(),
            symbols: (0..symbols).map(|_| symbol(rng)).collect(),
            significant: rng.choice([None, Some(vec![symbols - 1, 0])]).unwrap(),
        }
    }

    #[test]
    fn what_is_written_reads_back_here_and_in_another_reader() {
        let mut rng = fastrand::Rng::with_seed(11);
        for _ in 0..100 {
            let object = any_object(&mut rng);
            let data = object.write().unwrap();
            assert_eq!(Relocatable::read(&data).unwrap(), object);
            let file = object::File::parse(&*data).unwrap();
            for (theirs, ours) in file.symbols().zip(&object.symbols) {
                let section = file.section_by_index(theirs.section_index().unwrap()).unwrap();
                assert_eq!(theirs.name_bytes().unwrap(), ours.name);
                assert_eq!(section.data().unwrap(), object.sections[ours.section().unwrap()].data);
            }
        }
    }

    #[test]
    fn a_changed_byte_is_kept_or_refused() {
        let data = any_object(&mut fastrand::Rng::with_seed(2)).write().unwrap();
        let mut refused = 0;
        for at in (0..data.len()).step_by(3) {
            let mut changed = data.clone();
            changed[at] ^= 0x41;
            match Relocatable::read(&changed) {
                Ok(object) => assert_eq!(object.write().unwrap(), changed),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 100);
    }
}
