//! GPU names, target IDs and what each GPU has to offer a kernel.

mod id;
mod occupancy;
mod processors;

pub use id::{SPIRV, TargetId, conflict};
pub use occupancy::{Demand, Limit, Occupancy};
pub use processors::{Hardware, nearest, processor, processor_names, processor_with_mach};
