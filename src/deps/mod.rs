//! What a compile read, and where it looked. The cache and the cluster both build on this.

mod clock;
mod dependencies;
mod driver;
mod files;
mod fingerprint;
mod known_files;
mod lookups;
mod origin;
mod portable;
mod search;

pub use dependencies::{Dependencies, Reports};
pub use files::Files;
pub use fingerprint::{Change, DepFingerprint};
pub use origin::{Obstacle, Origin};
