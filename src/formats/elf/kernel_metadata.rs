//! The MessagePack note in which a code object (version 3 and later) describes its kernels.

use serde::Deserialize;

use crate::formats::{FormatError, msgpack};

pub const WHAT: &str = "the kernel metadata";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Kernel<'a> {
    /// The mangled name.
    #[serde(rename = ".name")]
    pub symbol: &'a str,
    #[serde(rename = ".symbol")]
    pub descriptor_symbol: &'a str,
    #[serde(rename = ".vgpr_count")]
    pub vgprs: u32,
    #[serde(rename = ".agpr_count")]
    pub agprs: u32,
    #[serde(rename = ".sgpr_count")]
    pub sgprs: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    pub lds: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    pub scratch: u32,
    /// The kernel needs more than `scratch`, by an amount known only when it runs.
    #[serde(rename = ".uses_dynamic_stack")]
    pub dynamic_stack: bool,
    #[serde(rename = ".vgpr_spill_count")]
    pub vgpr_spills: u32,
    #[serde(rename = ".sgpr_spill_count")]
    pub sgpr_spills: u32,
    #[serde(rename = ".wavefront_size")]
    pub wave_size: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_workgroup_size: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    required_workgroup_sides: Option<[u32; 3]>,
}

impl Kernel<'_> {
    pub fn required_workgroup_size(&self) -> Option<u32> {
        self.required_workgroup_sides?.into_iter().try_fold(1, u32::checked_mul)
    }
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Metadata<'a> {
    /// A triple and a target ID, from version 4.
    #[serde(rename = "amdhsa.target", borrow)]
    pub target: Option<&'a str>,
    #[serde(rename = "amdhsa.kernels")]
    pub kernels: Vec<Kernel<'a>>,
}

impl<'a> Metadata<'a> {
    /// Adds what one note says. A code object that was linked from several has a note for each.
    pub fn add_note(&mut self, note: &'a [u8]) -> Result<(), FormatError> {
        let Metadata { target, kernels } = msgpack::read(note, WHAT)?;
        if kernels.iter().any(|kernel| kernel.symbol.is_empty() || kernel.symbol.contains(char::is_control)) {
            return Err(msgpack::malformed(WHAT, "a kernel has no readable name"));
        }
        self.target = target.or(self.target);
        self.kernels.extend(kernels);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
    fn a_note_that_is_cut_short_is_an_error() {
        let sound = metadata_note(2);
        assert!((0..sound.len()).all(|length| read(&sound[..length]).is_err()));
    }

    #[test]
    fn endless_nesting_and_false_lengths_are_errors() {
        assert!(read(&b"\x81\xa1x".repeat(100_000)).is_err());
        assert!(read(b"\x81\xa1x\xdd\xff\xff\xff\xff").is_err());
        assert!(read(b"\x81\xaeamdhsa.kernels\xdd\xff\xff\xff\xff").is_err());
    }
}
