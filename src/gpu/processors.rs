//! The table of AMDGPU processors.

/// One GPU, or a generic target that stands for several.
#[derive(Debug, PartialEq, Eq)]
pub struct Processor {
    pub name: &'static str,
    /// `EF_AMDGPU_MACH`, the low byte of a code object's ELF flags.
    pub mach: u8,
    pub xnack: bool,
    pub sramecc: bool,
    /// The generic target whose code this processor also runs.
    pub generic: Option<&'static str>,
    pub hardware: &'static Hardware,
    /// Clang still takes these chip names in place of `name`.
    aliases: &'static [&'static str],
}

/// What the waves on a compute unit share, and so what bounds occupancy.
#[derive(Debug, PartialEq, Eq)]
pub struct Hardware {
    /// Wave slots in one SIMD.
    pub max_waves: u32,
    /// Vector registers in one SIMD, counted for 64 lanes; 32-lane waves get twice as many.
    pub vgprs: u32,
    /// Vector registers are handed out in blocks of this many, counted the same way.
    pub vgpr_block: u32,
    /// The block in which a kernel descriptor counts them.
    pub descriptor_vgpr_block: u32,
    /// Scalar registers in one SIMD, and the block in which they are handed out. `None` where each wave
    /// has a full set of its own.
    pub sgprs: Option<(u32, u32)>,
    /// Bytes of LDS in one compute unit.
    pub lds: u32,
    /// LDS is handed out in blocks of this many bytes.
    pub lds_block: u32,
    /// Whether compute units have two SIMDs and pair up as work-group processors; if not they have four.
    pub paired_units: bool,
}

const GCN: Hardware = Hardware {
    max_waves: 10,
    vgprs: 256,
    vgpr_block: 4,
    descriptor_vgpr_block: 4,
    sgprs: Some((800, 16)),
    lds: 64 << 10,
    lds_block: 512,
    paired_units: false,
};
const GFX7: Hardware = Hardware { sgprs: Some((512, 8)), ..GCN };
const GFX6: Hardware = Hardware { lds_block: 256, ..GFX7 };
const CDNA2: Hardware = Hardware { max_waves: 8, vgprs: 512, vgpr_block: 8, descriptor_vgpr_block: 8, ..GCN };
const CDNA4: Hardware = Hardware { lds: 160 << 10, lds_block: 1280, ..CDNA2 };
const RDNA1: Hardware = Hardware { max_waves: 20, vgprs: 512, sgprs: None, paired_units: true, ..GCN };
/// Also the smaller RDNA 3 parts, which kept this register file.
const RDNA2: Hardware = Hardware { max_waves: 16, vgpr_block: 8, lds_block: 1024, ..RDNA1 };
const RDNA3: Hardware = Hardware { vgprs: 768, vgpr_block: 12, ..RDNA2 };
const GFX125: Hardware =
    Hardware { descriptor_vgpr_block: 8, lds: 320 << 10, lds_block: 2048, paired_units: false, ..RDNA2 };
const GFX13: Hardware = Hardware { lds: 96 << 10, ..RDNA2 };

const fn gpu(name: &'static str, mach: u8, hardware: &'static Hardware) -> Processor {
    Processor { name, mach, xnack: false, sramecc: false, generic: None, hardware, aliases: &[] }
}

impl Processor {
    const fn with_xnack(self) -> Self {
        Self { xnack: true, ..self }
    }

    const fn with_sramecc(self) -> Self {
        Self { sramecc: true, ..self }
    }

    const fn known_as(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    const fn under(self, generic: &'static str) -> Self {
        Self { generic: Some(generic), ..self }
    }
}

static PROCESSORS: &[Processor] = &[
    gpu("gfx600", 0x20, &GFX6).known_as(&["tahiti"]),
    gpu("gfx601", 0x21, &GFX6).known_as(&["pitcairn", "verde"]),
    gpu("gfx602", 0x3a, &GFX6).known_as(&["hainan", "oland"]),
    gpu("gfx700", 0x22, &GFX7).known_as(&["kaveri"]),
    gpu("gfx701", 0x23, &GFX7).known_as(&["hawaii"]),
    gpu("gfx702", 0x24, &GFX7),
    gpu("gfx703", 0x25, &GFX7).known_as(&["kabini", "mullins"]),
    gpu("gfx704", 0x26, &GFX7).known_as(&["bonaire"]),
    gpu("gfx705", 0x3b, &GFX7),
    gpu("gfx801", 0x28, &GCN).with_xnack().known_as(&["carrizo"]),
    gpu("gfx802", 0x29, &GCN).known_as(&["iceland", "tonga"]),
    gpu("gfx803", 0x2a, &GCN).known_as(&["fiji", "polaris10", "polaris11"]),
    gpu("gfx805", 0x3c, &GCN).known_as(&["tongapro"]),
    gpu("gfx810", 0x2b, &GCN).with_xnack().known_as(&["stoney"]),
    gpu("gfx900", 0x2c, &GCN).with_xnack().under("gfx9-generic"),
    gpu("gfx902", 0x2d, &GCN).with_xnack().under("gfx9-generic"),
    gpu("gfx904", 0x2e, &GCN).with_xnack().under("gfx9-generic"),
    gpu("gfx906", 0x2f, &GCN).with_xnack().with_sramecc().under("gfx9-generic"),
    gpu("gfx908", 0x30, &GCN).with_xnack().with_sramecc(),
    gpu("gfx909", 0x31, &GCN).with_xnack().under("gfx9-generic"),
    gpu("gfx90a", 0x3f, &CDNA2).with_xnack().with_sramecc(),
    gpu("gfx90c", 0x32, &GCN).with_xnack().under("gfx9-generic"),
    gpu("gfx940", 0x40, &CDNA2).with_xnack().with_sramecc(),
    gpu("gfx941", 0x4b, &CDNA2).with_xnack().with_sramecc(),
    gpu("gfx942", 0x4c, &CDNA2).with_xnack().with_sramecc().under("gfx9-4-generic"),
    gpu("gfx950", 0x4f, &CDNA4).with_xnack().with_sramecc().under("gfx9-4-generic"),
    gpu("gfx1010", 0x33, &RDNA1).with_xnack().under("gfx10-1-generic"),
    gpu("gfx1011", 0x34, &RDNA1).with_xnack().under("gfx10-1-generic"),
    gpu("gfx1012", 0x35, &RDNA1).with_xnack().under("gfx10-1-generic"),
    gpu("gfx1013", 0x42, &RDNA1).with_xnack().under("gfx10-1-generic"),
    gpu("gfx1030", 0x36, &RDNA2).under("gfx10-3-generic"),
    gpu("gfx1031", 0x37, &RDNA2).under("gfx10-3-generic"),
    gpu("gfx1032", 0x38, &RDNA2).under("gfx10-3-generic"),
    gpu("gfx1033", 0x39, &RDNA2).under("gfx10-3-generic"),
    gpu("gfx1034", 0x3e, &RDNA2).under("gfx10-3-generic"),
    gpu("gfx1035", 0x3d, &RDNA2).under("gfx10-3-generic"),
    gpu("gfx1036", 0x45, &RDNA2).under("gfx10-3-generic"),
    gpu("gfx1100", 0x41, &RDNA3).under("gfx11-generic"),
    gpu("gfx1101", 0x46, &RDNA3).under("gfx11-generic"),
    gpu("gfx1102", 0x47, &RDNA2).under("gfx11-generic"),
    gpu("gfx1103", 0x44, &RDNA2).under("gfx11-generic"),
    gpu("gfx1150", 0x43, &RDNA2).under("gfx11-generic"),
    gpu("gfx1151", 0x4a, &RDNA3).under("gfx11-generic"),
    gpu("gfx1152", 0x55, &RDNA2).under("gfx11-generic"),
    gpu("gfx1153", 0x58, &RDNA2).under("gfx11-generic"),
    gpu("gfx1154", 0x57, &RDNA2).under("gfx11-generic"),
    gpu("gfx1170", 0x5d, &RDNA2).under("gfx11-7-generic"),
    gpu("gfx1171", 0x5e, &RDNA2).under("gfx11-7-generic"),
    gpu("gfx1172", 0x5c, &RDNA2).under("gfx11-7-generic"),
    gpu("gfx1200", 0x48, &RDNA3).under("gfx12-generic"),
    gpu("gfx1201", 0x4e, &RDNA3).under("gfx12-generic"),
    // Clang 23 lets a target ID set sramecc for these two, and clang 24 xnack.
    gpu("gfx1250", 0x49, &GFX125).with_xnack().with_sramecc().under("gfx12-5-generic"),
    gpu("gfx1251", 0x5a, &GFX125).with_xnack().with_sramecc().under("gfx12-5-generic"),
    gpu("gfx1250-strict", 0xeb, &GFX125).with_xnack(),
    gpu("gfx1310", 0x50, &GFX13).under("gfx13-generic"),
    gpu("gfx9-generic", 0x51, &GCN).with_xnack(),
    gpu("gfx9-4-generic", 0x5f, &CDNA2).with_xnack().with_sramecc(),
    gpu("gfx10-1-generic", 0x52, &RDNA1).with_xnack(),
    gpu("gfx10-3-generic", 0x53, &RDNA2),
    gpu("gfx11-generic", 0x54, &RDNA2),
    gpu("gfx11-7-generic", 0x62, &RDNA2),
    gpu("gfx12-generic", 0x59, &RDNA3),
    gpu("gfx12-5-generic", 0x5b, &GFX125),
    gpu("gfx13-generic", 0x63, &GFX13),
];

/// Looks a processor up by its `gfx` name or an old chip name.
pub fn processor(name: &str) -> Option<&'static Processor> {
    PROCESSORS.iter().find(|processor| processor.name == name || processor.aliases.contains(&name))
}

pub fn processor_with_mach(mach: u8) -> Option<&'static Processor> {
    PROCESSORS.iter().find(|processor| processor.mach == mach)
}

pub fn processor_names() -> impl Iterator<Item = &'static str> {
    PROCESSORS.iter().map(|processor| processor.name)
}

/// The known name that `name` most likely misspells, if any is close.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_ascii_lowercase();
    let tolerance = (name.len() / 3).max(1);
    let shared_prefix = |other: &str| name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    known
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&name, candidate), candidate))
        .filter(|&(distance, _)| distance <= tolerance)
        // The first digits name the family, so among equals a slip near the end is likelier.
        .min_by_key(|&(distance, candidate)| (distance, std::cmp::Reverse(shared_prefix(candidate))))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_are_unique() {
        for row in PROCESSORS {
            assert_eq!(processor(row.name), Some(row));
            assert_eq!(processor_with_mach(row.mach), Some(row));
        }
    }

    #[test]
    fn aliases_and_generic_targets_name_rows() {
        for Processor { name, aliases, .. } in PROCESSORS {
            assert!(aliases.iter().all(|alias| processor(alias).unwrap().name == *name));
        }
        for generic in PROCESSORS.iter().filter_map(|row| row.generic) {
            assert_eq!(processor(generic).unwrap().generic, None);
        }
    }

    #[test]
    fn suggests_only_close_names() {
        assert_eq!(nearest("gfx90A", processor_names()), Some("gfx90a"));
        assert_eq!(nearest("gxf1100", processor_names()), Some("gfx1100"));
        assert_eq!(nearest("gfx1104", processor_names()), Some("gfx1100"));
        assert_eq!(nearest("sm_80", processor_names()), None);
    }
}
