//! What the tests share: scratch projects, small sources, real tools and a made-up ROCm.

mod fake_rocm;
mod fat_binary;
mod messages;
mod outputs;
mod project;
mod run;
mod sources;
mod tools;

pub use fake_rocm::FakeRocm;
pub use fat_binary::{bundle_entries, section};
pub use messages::assert_same_messages;
pub use outputs::differences;
pub use project::Project;
pub use run::{Outcome, Run, assert_contains, restore_signals};
pub use sources::{BARE, KERNEL, PRELUDE, PRINTING_RUNTIME};
pub use tools::{clang_major, hipdrv, llvm_tool, rocm_flags, seed_from, write_script};
