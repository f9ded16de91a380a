//! What a compile read, and where it looked. The cache and the cluster both build on this.

mod driver;
mod files;
mod lookups;
mod portable;
mod reads;
mod search;
mod snapshot;

pub use files::{Files, Memo, digest};
pub use portable::Move;
pub use reads::{Reads, Reports};
pub use snapshot::{Change, Snapshot};
