//! Changes which GPU a code object or a bitcode file says it is for, and nothing else.

use bstr::ByteSlice;
use object::{Object, ObjectSection};

use crate::formats::llvm::bitcode;
use crate::formats::llvm::ir::FILE_DIRECTIVES;

/// Where the low byte of `e_flags`, which names the GPU, lies in a 64-bit ELF header.
const MACH_OFFSET: usize = 48;

/// The two names are equally long.
#[derive(Debug, Clone, Copy)]
pub struct Retarget<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub mach: u8,
}

pub fn mach_of(code_object: &[u8]) -> Option<u8> {
    code_object.get(MACH_OFFSET).copied()
}

impl Retarget<'_> {
    /// None, with `data` spoilt, if it names its GPU anywhere but in the usual places.
    pub fn apply(&self, data: &mut [u8]) -> Option<()> {
        (self.from.len() == self.to.len()).then_some(())?;
        if data.starts_with(bitcode::MAGIC) { self.in_bitcode(data) } else { self.in_elf(data) }?;
        (!data.contains_str(self.from)).then_some(())
    }

    fn in_elf(&self, data: &mut [u8]) -> Option<()> {
        let file = object::File::parse(&*data).ok()?;
        // It is a hash of what is changed here.
        file.section_by_name(".note.gnu.build-id").is_none().then_some(())?;
        let (start, size) = file.section_by_name(".note")?.file_range()?;
        let note = data.get_mut(start as usize..start.checked_add(size)? as usize)?;
        let key = note.find("amdhsa.target")?;
        let at = key + note[key..].find(self.from)?;
        note[at..][..self.to.len()].copy_from_slice(self.to.as_bytes());
        data.get_mut(MACH_OFFSET).map(|mach| *mach = self.mach)
    }

    fn in_bitcode(&self, data: &mut [u8]) -> Option<()> {
        // It is a hash of what is changed here.
        if bitcode::has_module_hash(data) {
            return None;
        }
        bitcode::replace_attribute(data, "target-cpu", self.from, self.to).ok()?;
        // Assembly can ask which GPU it is for, and so can a file that it includes.
        let words = [&FILE_DIRECTIVES[..], &[".amdgcn.", ".amdgcn_", self.from]].concat();
        if bitcode::has_word(data, &words) { None } else { Some(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TO_90C: Retarget = Retarget { from: "gfx900", to: "gfx90c", mach: 0x32 };

    #[test]
    fn bitcode_is_changed_unless_its_assembly_may_ask_for_the_gpu() {
        let module = |gpu, assembly| bitcode::tests::module(gpu, assembly, 0);
        let mut data = module("gfx900", "s_nop 0");
        assert_eq!((TO_90C.apply(&mut data), data), (Some(()), module("gfx90c", "s_nop 0")));
        assert_eq!(TO_90C.apply(&mut module("gfx900", ".if .amdgcn.gfx_generation_stepping")), None);
    }

    #[test]
    fn the_name_in_any_other_place_is_refused() {
        assert_eq!(TO_90C.apply(&mut [bitcode::MAGIC, b"kernel_gfx900"].concat()), None);
        assert_eq!(TO_90C.apply(&mut b"\x7fELF".to_vec()), None);
    }
}
