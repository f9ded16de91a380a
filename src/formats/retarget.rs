//! Changes which GPU a code object or a bitcode file says it is for, and nothing else.

use bstr::ByteSlice;
use object::{Object, ObjectSection};

use super::bitcode;
use super::bitcode_text::{bits_of, has_word};
use super::ir::FILE_DIRECTIVES;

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

    /// Attributes are records of six-bit groups, at any bit of the stream.
    fn in_bitcode(&self, data: &mut [u8]) -> Option<()> {
        let [from, to] = [self.from, self.to].map(|name| bits_of(format!("target-cpu\0{name}\0").as_bytes()));
        let bit = |data: &[u8], at: usize| data.get(at / 8).map(|byte| byte >> (at % 8) & 1 == 1);
        for skipped in 0..8 {
            let pack = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
            let whole_bytes: Vec<u8> = from[skipped..].chunks_exact(8).map(pack).collect();
            let starts: Vec<usize> =
                data.find_iter(&whole_bytes).filter_map(|at| (at * 8).checked_sub(skipped)).collect();
            for start in starts {
                if from.iter().zip(start..).all(|(&wanted, at)| bit(data, at) == Some(wanted)) {
                    let changed = from.iter().zip(&to).zip(start..).filter(|((old, new), _)| old != new);
                    changed.for_each(|(_, at)| data[at / 8] ^= 1 << (at % 8));
                }
            }
        }
        // Assembly can ask which GPU it is for, and so can a file that it includes.
        let asks = has_word(data, &[&FILE_DIRECTIVES[..], &[".amdgcn.", ".amdgcn_", self.from]].concat());
        (from.len() == to.len() && !asks).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TO_90C: Retarget = Retarget { from: "gfx900", to: "gfx90c", mach: 0x32 };

    #[test]
    fn an_attribute_is_found_at_every_bit() {
        let mut rng = fastrand::Rng::with_seed(4);
        for offset in 0..64 {
            let noise: Vec<bool> = (0..offset).map(|_| rng.bool()).collect();
            let [mut data, wanted] = ["gfx900", "gfx90c"].map(|name| {
                let bits =
                    [&noise[..], &bits_of(format!("target-cpu\0{name}\0").as_bytes()), &noise].concat();
                let bytes =
                    bits.chunks(8).map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit)));
                bitcode::MAGIC.iter().copied().chain(bytes).collect::<Vec<u8>>()
            });
            assert_eq!((TO_90C.apply(&mut data), data), (Some(()), wanted));
        }
    }

    #[test]
    fn the_name_in_any_other_place_is_refused() {
        assert_eq!(TO_90C.apply(&mut [bitcode::MAGIC, b"kernel_gfx900"].concat()), None);
        assert_eq!(TO_90C.apply(&mut b"\x7fELF".to_vec()), None);
    }
}
