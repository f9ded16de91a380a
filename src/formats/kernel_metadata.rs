//! The MessagePack note in which a code object (version 3 and later) describes its kernels.

use super::FormatError;
use super::msgpack::{Reader, Token};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Kernel<'a> {
    /// The mangled name.
    pub symbol: &'a str,
    pub descriptor_symbol: &'a str,
    pub vgprs: u32,
    pub agprs: u32,
    pub sgprs: u32,
    pub lds: u32,
    pub scratch: u32,
    /// The kernel needs more than `scratch`, by an amount known only when it runs.
    pub dynamic_stack: bool,
    pub vgpr_spills: u32,
    pub sgpr_spills: u32,
    pub wave_size: u32,
    pub max_workgroup_size: u32,
    pub required_workgroup_size: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Metadata<'a> {
    /// A triple and a target ID, from version 4.
    pub target: Option<&'a str>,
    pub kernels: Vec<Kernel<'a>>,
}

impl<'a> Metadata<'a> {
    /// Adds what one note says. A code object that was linked from several has a note for each.
    pub fn add_note(&mut self, note: &'a [u8]) -> Result<(), FormatError> {
        Reader::new(note, "the kernel metadata").map(|key, value| match key {
            "amdhsa.kernels" => value.list(|fields| kernel(fields).map(|kernel| self.kernels.push(kernel))),
            "amdhsa.target" => value.text().map(|target| self.target = target),
            _ => value.value().map(drop),
        })
    }
}

fn kernel<'a>(fields: &mut Reader<'a>) -> Result<Kernel<'a>, FormatError> {
    let mut kernel = Kernel::default();
    fields.map(|key, value| {
        match key {
            ".name" => kernel.symbol = value.text()?.unwrap_or_default(),
            ".symbol" => kernel.descriptor_symbol = value.text()?.unwrap_or_default(),
            ".vgpr_count" => kernel.vgprs = figure(key, value)?,
            ".agpr_count" => kernel.agprs = figure(key, value)?,
            ".sgpr_count" => kernel.sgprs = figure(key, value)?,
            ".group_segment_fixed_size" => kernel.lds = figure(key, value)?,
            ".private_segment_fixed_size" => kernel.scratch = figure(key, value)?,
            ".uses_dynamic_stack" => kernel.dynamic_stack = value.value()? == Token::Boolean(true),
            ".vgpr_spill_count" => kernel.vgpr_spills = figure(key, value)?,
            ".sgpr_spill_count" => kernel.sgpr_spills = figure(key, value)?,
            ".wavefront_size" => kernel.wave_size = figure(key, value)?,
            ".max_flat_workgroup_size" => kernel.max_workgroup_size = figure(key, value)?,
            ".reqd_workgroup_size" => {
                let mut size = Some(1_u32);
                value.list(|side| {
                    figure(key, side).map(|side| size = size.and_then(|size| size.checked_mul(side)))
                })?;
                kernel.required_workgroup_size = size;
            }
            _ => _ = value.value()?,
        }
        Ok(())
    })?;
    if kernel.symbol.is_empty() || kernel.symbol.contains(char::is_control) {
        return Err(fields.malformed("a kernel has no readable name"));
    }
    Ok(kernel)
}

fn figure(key: &str, value: &mut Reader) -> Result<u32, FormatError> {
    let number = value.number()?.and_then(|number| number.try_into().ok());
    number.ok_or_else(|| value.malformed(format_args!("{key} is not a 32-bit number")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::mutation::damaged;
    use crate::formats::samples::metadata_note;

    fn read(note: &[u8]) -> Result<Metadata<'_>, FormatError> {
        let mut metadata = Metadata::default();
        metadata.add_note(note).map(|()| metadata)
    }

    #[test]
    fn reads_lists_of_each_length_encoding() {
        for count in [0, 15, 16, 65536] {
            let note = metadata_note(count);
            let metadata = read(&note).unwrap();
            assert_eq!(metadata.target, Some("amdgcn-amd-amdhsa--gfx90a:xnack-"));
            assert!(metadata.kernels.iter().map(|kernel| kernel.vgprs).eq(0..count));
        }
    }

    #[test]
    fn damage_invents_no_kernels() {
        let sound = metadata_note(2);
        for note in damaged(&sound, 5000) {
            if let Ok(metadata) = read(&note) {
                assert!(note.len() == sound.len() && metadata.kernels.len() <= 2);
            }
        }
    }

    #[test]
    fn endless_nesting_and_false_lengths_are_errors() {
        assert!(read(&[0x81; 100_000]).is_err());
        assert!(read(b"\x81\xa1x\xdd\xff\xff\xff\xff").is_err());
        assert!(read(b"\x81\xaeamdhsa.kernels\xdd\xff\xff\xff\xff").is_err());
    }
}
