//! Adds to an ELF object without moving anything in it: new contents and a new section table go at
//! the end. Indices stay as they are, so symbols, relocations and groups need no change.

use std::io::{self, Read, Write};

use object::elf::{FileHeader64, SectionHeader64};
use object::pod::{bytes_of, bytes_of_slice};
use object::read::elf::{FileHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, pod};

use crate::formats::error::{FormatError, malformed};

/// The file header keeps the number of sections at this offset, unless it reaches the limit below.
const COUNT_AT: usize = 60;
const MANY_SECTIONS: usize = 0xff00;
const MAX_ALIGN: u64 = 1 << 24;

pub struct Edit<'a> {
    data: &'a [u8],
    header: FileHeader64<LE>,
    table: SectionTable<'a, FileHeader64<LE>>,
    pub sections: Vec<SectionHeader64<LE>>,
    /// A section's index, and the pieces of its new content.
    moved: Vec<(usize, Vec<&'a [u8]>)>,
    new_names: Vec<u8>,
}

impl<'a> Edit<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, FormatError> {
        let header = FileHeader64::<LE>::parse(data)?;
        let table = header.sections(header.endian()?, data)?;
        let sections: Vec<_> = table.iter().copied().collect();
        let edit = Self { data, header: *header, table, sections, moved: Vec::new(), new_names: Vec::new() };
        edit.names()?;
        Ok(edit)
    }

    pub fn name(&self, index: usize) -> &'a [u8] {
        self.table.section_name(LE, &self.sections[index]).unwrap_or_default()
    }

    pub fn content(&self, index: usize) -> Result<&'a [u8], FormatError> {
        Ok(self.sections[index].data(LE, self.data)?)
    }

    pub fn replace(&mut self, index: usize, pieces: Vec<&'a [u8]>) {
        self.moved.push((index, pieces));
    }

    /// Adds a section that linkers leave out of their output.
    pub fn add_excluded(&mut self, name: &[u8], content: &'a [u8]) -> Result<(), FormatError> {
        let zeros = [0; size_of::<SectionHeader64<LE>>()];
        let mut section: SectionHeader64<LE> = *pod::from_bytes(&zeros).expect("it is the type's size").0;
        section.sh_name.set(LE, (self.names()?.1.len() + self.new_names.len()) as u32);
        section.sh_type.set(LE, object::elf::SHT_PROGBITS);
        section.sh_flags.set(LE, object::elf::SHF_EXCLUDE);
        section.sh_addralign.set(LE, 1);
        self.new_names.extend(name.iter().chain(&[0]));
        self.moved.push((self.sections.len(), vec![content]));
        self.sections.push(section);
        Ok(())
    }

    /// Leaves a nameless, empty section in its place, since symbols may name it.
    pub fn empty(&mut self, index: usize) {
        self.sections[index].sh_name.set(LE, 0);
        self.sections[index].sh_size.set(LE, 0);
    }

    fn names(&self) -> Result<(usize, &'a [u8]), FormatError> {
        let index = self.header.shstrndx(LE, self.data)? as usize;
        let section =
            self.sections.get(index).ok_or_else(|| malformed!("the ELF section names are missing"))?;
        Ok((index, section.data(LE, self.data)?))
    }

    /// An object that was not edited keeps its very bytes.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.moved.is_empty() && self.table.iter().map(bytes_of).eq(self.sections.iter().map(bytes_of)) {
            return out.write_all(self.data);
        }
        let (mut header, mut sections, mut moved) = (self.header, self.sections.clone(), self.moved.clone());
        if !self.new_names.is_empty() {
            let (index, names) = self.names().map_err(io::Error::other)?;
            moved.push((index, vec![names, &self.new_names]));
        }
        let old_table = header.e_shoff.get(LE) as usize;
        let table_is_last =
            old_table + self.table.len() * size_of::<SectionHeader64<LE>>() == self.data.len();
        let kept = if table_is_last { old_table.max(size_of_val(&header)) } else { self.data.len() };

        let mut end = kept as u64;
        let mut appended: Vec<(u64, &[u8])> = Vec::new();
        for (index, pieces) in &moved {
            let start = end.next_multiple_of(sections[*index].sh_addralign.get(LE).clamp(1, MAX_ALIGN));
            appended.push((start - end, &[]));
            appended.extend(pieces.iter().map(|piece| (0, *piece)));
            end = start + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
            sections[*index].sh_offset.set(LE, start);
            sections[*index].sh_size.set(LE, end - start);
        }
        header.e_shoff.set(LE, end.next_multiple_of(8));
        let count = sections.len();
        sections[0].sh_size.set(LE, if count < MANY_SECTIONS { 0 } else { count as u64 });
        appended.push((end.next_multiple_of(8) - end, bytes_of_slice(&sections)));

        let mut head = bytes_of(&header).to_vec();
        head[COUNT_AT..][..2]
            .copy_from_slice(&(if count < MANY_SECTIONS { count as u16 } else { 0 }).to_le_bytes());
        out.write_all(&head)?;
        out.write_all(&self.data[head.len()..kept])?;
        for (padding, piece) in appended {
            io::copy(&mut io::repeat(0).take(padding), out)?;
            out.write_all(piece)?;
        }
        Ok(())
    }
}
