//! How many of a kernel's waves one SIMD holds at once, by the reckoning of clang 24.

use serde::{Deserialize, Serialize};

use super::Hardware;

/// What a kernel asks of the GPU.
#[derive(Debug, Clone, Copy)]
pub struct Demand {
    /// With AGPRs, where the two share a register file.
    pub vgprs: u32,
    /// What the kernel descriptor claims, which `amdgpu_waves_per_eu` raises to hold occupancy down.
    pub reserved_vgprs: u32,
    pub sgprs: u32,
    pub lds: u32,
    pub wave_size: u32,
    pub min_workgroup_size: u32,
    pub max_workgroup_size: u32,
    /// `-mcumode`: a work-group keeps to one compute unit of a pair.
    pub cu_mode: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Vgprs,
    Sgprs,
    WorkgroupSize,
    Lds,
    ReservedVgprs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Occupancy {
    pub waves: u32,
    /// `None` when every wave slot is filled.
    pub limit: Option<Limit>,
}

const BARRIERS_PER_UNIT: u32 = 16;
/// Every wave under the HIP runtime holds these beside its own.
const TRAP_HANDLER_SGPRS: u32 = 16;

impl Hardware {
    pub fn occupancy(&self, demand: &Demand) -> Occupancy {
        let bounds = [
            (self.waves_by_vgprs(demand.vgprs, demand.wave_size), Limit::Vgprs),
            (self.waves_by_sgprs(demand.sgprs), Limit::Sgprs),
            (self.waves_by_workgroups(&Demand { lds: 0, ..*demand }), Limit::WorkgroupSize),
            (self.waves_by_workgroups(demand), Limit::Lds),
            (self.waves_by_vgprs(demand.reserved_vgprs, demand.wave_size), Limit::ReservedVgprs),
        ];
        let mut tightest = Occupancy { waves: self.max_waves, limit: None };
        for (waves, limit) in bounds {
            if waves < tightest.waves {
                tightest = Occupancy { waves: waves.max(1), limit: Some(limit) };
            }
        }
        tightest
    }

    /// The registers that a kernel descriptor's count of blocks stands for.
    pub fn vgprs_in_descriptor(&self, blocks: u32, wave_size: u32) -> u32 {
        blocks * self.descriptor_vgpr_block * waves_per_64_lanes(wave_size)
    }

    fn waves_by_vgprs(&self, vgprs: u32, wave_size: u32) -> u32 {
        let blocks = vgprs.div_ceil(self.vgpr_block * waves_per_64_lanes(wave_size));
        (self.vgprs / self.vgpr_block / blocks.max(1)).max(1)
    }

    fn waves_by_sgprs(&self, sgprs: u32) -> u32 {
        let Some((all, block)) = self.sgprs else { return self.max_waves };
        all / block / sgprs.saturating_add(TRAP_HANDLER_SGPRS).div_ceil(block)
    }

    /// A work-group is placed whole, with its LDS and a barrier. The launch picks its size, so this is
    /// the better of the largest size and of the size that the most groups can have.
    fn waves_by_workgroups(&self, demand: &Demand) -> u32 {
        let (units, simds) = match (self.paired_units, demand.cu_mode) {
            (true, false) => (2, 4),
            (true, true) => (1, 2),
            (false, _) => (1, 4),
        };
        let slots = self.max_waves * simds;
        let by_lds = (self.lds * units / self.lds_block).checked_div(demand.lds.div_ceil(self.lds_block));
        let groups_of = |waves: u32| {
            let by_barriers = if waves == 1 { slots } else { BARRIERS_PER_UNIT * units };
            (slots / waves).min(by_barriers).min(by_lds.unwrap_or(slots))
        };
        let waves_in = |size: u32| size.div_ceil(demand.wave_size.max(1)).max(1);
        let (fewest, most) = (waves_in(demand.min_workgroup_size), waves_in(demand.max_workgroup_size));
        let (small_groups, large_groups) = (groups_of(fewest), groups_of(most));
        let waves = if large_groups * most >= small_groups * fewest {
            large_groups * most
        } else {
            small_groups * most.min(slots / small_groups)
        };
        waves.div_ceil(simds)
    }
}

fn waves_per_64_lanes(wave_size: u32) -> u32 {
    if wave_size == 32 { 2 } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::{processor, processor_names};

    const SMALL: Demand = Demand {
        vgprs: 8,
        reserved_vgprs: 8,
        sgprs: 16,
        lds: 0,
        wave_size: 64,
        min_workgroup_size: 1,
        max_workgroup_size: 256,
        cu_mode: false,
    };

    #[test]
    fn names_the_tightest_limit() {
        let fixed_size = Demand { min_workgroup_size: 1024, max_workgroup_size: 1024, ..SMALL };
        for (gpu, demand, waves, limit) in [
            ("gfx906", SMALL, 10, None),
            ("gfx906", Demand { vgprs: 65, reserved_vgprs: 68, ..SMALL }, 3, Some(Limit::Vgprs)),
            ("gfx906", Demand { sgprs: 101, ..SMALL }, 6, Some(Limit::Sgprs)),
            ("gfx906", Demand { lds: 20000, ..SMALL }, 3, Some(Limit::Lds)),
            (
                "gfx1250",
                Demand { lds: 5000, wave_size: 32, max_workgroup_size: 64, ..SMALL },
                14,
                Some(Limit::Lds),
            ),
            ("gfx906", fixed_size, 8, Some(Limit::WorkgroupSize)),
            ("gfx90a", Demand { reserved_vgprs: 176, ..SMALL }, 2, Some(Limit::ReservedVgprs)),
            ("gfx1100", Demand { vgprs: 97, wave_size: 32, ..SMALL }, 12, Some(Limit::Vgprs)),
        ] {
            assert_eq!(
                processor(gpu).unwrap().hardware.occupancy(&demand),
                Occupancy { waves, limit },
                "{demand:?}"
            );
        }
    }

    #[test]
    fn any_figures_give_between_one_wave_and_all() {
        let mut rng = fastrand::Rng::with_seed(4);
        for hardware in processor_names().map(|name| processor(name).unwrap().hardware) {
            for _ in 0..200 {
                let [vgprs, sgprs, lds, wave_size, min_workgroup_size, max_workgroup_size] =
                    [(); 6].map(|()| rng.u32(..).unbounded_shr(rng.u32(..40)));
                let demand =
                    Demand { vgprs, sgprs, lds, wave_size, min_workgroup_size, max_workgroup_size, ..SMALL };
                assert!((1..=hardware.max_waves).contains(&hardware.occupancy(&demand).waves), "{demand:?}");
            }
        }
    }
}
