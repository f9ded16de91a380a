//! What a compile read, and where it looked. The cache and the cluster both build on this.

mod clock;
mod driver;
mod files;
mod lookups;
mod origin;
mod portable;
mod reads;
mod search;
mod snapshot;

pub use files::Files;
pub use origin::{Obstacle, Origin};
pub use portable::PrefixMap;
pub use reads::{Reads, Reports};
pub use snapshot::{Change, Snapshot};
