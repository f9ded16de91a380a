//! The figures of one kernel.

use serde::{Deserialize, Serialize};

use crate::formats::elf::kernel_metadata;
use crate::gpu::{Limit, Occupancy};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub vgprs: u32,
    pub agprs: u32,
    pub sgprs: u32,
    pub lds: u32,
    pub scratch: u32,
    pub dynamic_stack: bool,
    pub vgpr_spills: u32,
    pub sgpr_spills: u32,
    pub wave_size: u32,
    pub max_workgroup_size: u32,
    pub occupancy: Option<u32>,
    pub limited_by: Option<Limit>,
}

impl Resources {
    pub const COLUMNS: [&str; 11] =
        ["VGPR", "AGPR", "SGPR", "LDS", "SCRATCH", "VSPILL", "SSPILL", "WAVE", "GROUP", "OCC", "LIMIT"];

    pub fn new(kernel: &kernel_metadata::Kernel, occupancy: Option<Occupancy>) -> Self {
        Self {
            vgprs: kernel.vgprs,
            agprs: kernel.agprs,
            sgprs: kernel.sgprs,
            lds: kernel.lds,
            scratch: kernel.scratch,
            dynamic_stack: kernel.dynamic_stack,
            vgpr_spills: kernel.vgpr_spills,
            sgpr_spills: kernel.sgpr_spills,
            wave_size: kernel.wave_size,
            max_workgroup_size: kernel.max_workgroup_size,
            occupancy: occupancy.map(|occupancy| occupancy.waves),
            limited_by: occupancy.and_then(|occupancy| occupancy.limit),
        }
    }

    pub fn spills(&self) -> u64 {
        u64::from(self.vgpr_spills) + u64::from(self.sgpr_spills)
    }

    pub fn uses_scratch(&self) -> bool {
        self.scratch > 0 || self.dynamic_stack
    }

    pub fn cells(&self) -> [String; 11] {
        let limit = match self.limited_by {
            None if self.occupancy.is_none() => "-",
            None => "none",
            Some(Limit::Vgprs) => "vgpr",
            Some(Limit::Sgprs) => "sgpr",
            Some(Limit::WorkgroupSize) => "group",
            Some(Limit::Lds) => "lds",
            Some(Limit::ReservedVgprs) => "reserved",
        };
        [
            self.vgprs.to_string(),
            self.agprs.to_string(),
            self.sgprs.to_string(),
            self.lds.to_string(),
            format!("{}{}", self.scratch, if self.dynamic_stack { "+" } else { "" }),
            self.vgpr_spills.to_string(),
            self.sgpr_spills.to_string(),
            self.wave_size.to_string(),
            self.max_workgroup_size.to_string(),
            or_dash(self.occupancy),
            limit.to_owned(),
        ]
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
