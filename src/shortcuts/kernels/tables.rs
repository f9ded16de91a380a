//! The two sections that have an entry for each function: the metadata note and `.eh_frame`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::whole::Whole;
use crate::formats::elf::relocatable::Relocatable;
use crate::sys::disk::entry::{Digest, digest_of};

pub const NOTE: &[u8] = b".note";
pub const UNWIND: &[u8] = b".eh_frame";
/// An unwind entry starts with its length and its distance from the common entry. Its address follows.
pub const UNWIND_ADDRESS_AT: usize = 8;
const NOTE_OWNER: &[u8; 8] = b"AMDGPU\0\0";
const NT_AMDGPU_METADATA: u32 = 32;
const KERNELS_KEY: &[u8] = b"\xaeamdhsa.kernels";

/// The contents of both sections, taken apart.
pub struct Tables<'a> {
    /// The note's MessagePack before the list of kernels.
    note_start: &'a [u8],
    pub kernels: Vec<&'a [u8]>,
    note_end: &'a [u8],
    /// The unwind entry that the others refer to. It is empty if the object has none.
    common_unwind: &'a [u8],
    /// Each of the others, with its offset.
    pub unwinds: Vec<(usize, &'a [u8])>,
    /// Stands for all that the object says of its GPU, which every part must say alike.
    pub target: Digest,
}

fn word_at(data: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*data.get(offset..)?.first_chunk()?) as usize)
}

fn as_note(contents: &[u8]) -> Vec<u8> {
    let header = [7, contents.len() as u32, NT_AMDGPU_METADATA].map(u32::to_le_bytes);
    let mut note = [header.as_flattened(), NOTE_OWNER, contents].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

impl<'a> Tables<'a> {
    pub fn read(object: &'a Relocatable) -> Result<Self, Whole> {
        let contents = |name| object.section_named(name).map_or(&[][..], |id| &object.sections[id].data);
        let mut tables = Self::of_note(contents(NOTE)).ok_or_else(|| Whole::unexpected(NOTE))?;
        tables.read_unwinds(contents(UNWIND)).ok_or_else(|| Whole::unexpected(UNWIND))?;
        let shared = [tables.note_start, tables.note_end, tables.common_unwind];
        tables.target = digest_of(&(object.identity, object.flags, shared));
        Ok(tables)
    }

    fn of_note(note: &'a [u8]) -> Option<Self> {
        let contents = note.get(12 + NOTE_OWNER.len()..)?.get(..word_at(note, 4)?)?;
        // The keys are sorted, so the list comes right after the byte that starts the map.
        let (note_start, mut rest) = contents.split_at_checked(1 + KERNELS_KEY.len())?;
        if !note_start.ends_with(KERNELS_KEY) || as_note(contents) != note {
            return None;
        }
        let mut kernels = Vec::new();
        for _ in 0..rmp::decode::read_array_len(&mut rest).ok()? {
            let start = rest;
            IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut rest)).ok()?;
            kernels.push(&start[..start.len() - rest.len()]);
        }
        Some(Self {
            note_start,
            kernels,
            note_end: rest,
            common_unwind: &[],
            unwinds: Vec::new(),
            target: [0; 32],
        })
    }

    fn read_unwinds(&mut self, section: &'a [u8]) -> Option<()> {
        let mut offset = 0;
        while offset < section.len() {
            let entry = section[offset..].get(..4 + word_at(section, offset)?)?;
            match (offset, word_at(entry, 4)?) {
                (0, 0) => self.common_unwind = entry,
                (1.., distance) if distance == offset + 4 => self.unwinds.push((offset, entry)),
                _ => return None,
            }
            offset += entry.len();
        }
        Some(())
    }

    /// Returns the note as it is with these kernels.
    pub fn note_with(&self, kernels: &[&[u8]]) -> Vec<u8> {
        let mut contents = self.note_start.to_vec();
        rmp::encode::write_array_len(&mut contents, kernels.len() as u32).expect("a vector takes any bytes");
        as_note(&[&contents[..], &kernels.concat(), self.note_end].concat())
    }

    /// Returns `.eh_frame` as it is with these entries, each given from its address on, and where each
    /// entry's address is.
    pub fn unwinds_with(&self, entries: &[&[u8]]) -> (Vec<u8>, Vec<u64>) {
        let (mut section, mut addresses) = (self.common_unwind.to_vec(), Vec::new());
        for (nth, entry) in entries.iter().enumerate() {
            let start = section.len();
            let mut end = start + UNWIND_ADDRESS_AT + entry.len();
            if nth + 1 == entries.len() {
                end = end.next_multiple_of(8);
            }
            section.extend([end - start - 4, start + 4].map(|word| (word as u32).to_le_bytes()).concat());
            addresses.push(section.len() as u64);
            section.extend_from_slice(entry);
            section.resize(end, 0);
        }
        (section, addresses)
    }
}
