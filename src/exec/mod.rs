//! Runs any call of clang or lld, here or on the cluster, and says what it read and made.

pub mod cluster;
mod compile;
mod context;
mod front_end;
mod key;
mod local;
mod peak;
mod relink;
mod result;
mod session;

pub use compile::CompileInvocation;
pub use context::{Estimate, JobContext, ProcessOutput};
pub use front_end::{Attempt, FrontEnd, Inspector};
pub use key::{CompileKey, Compiler, own_cpu, stable_words};
pub use local::{InProcess, Local, Process, SelfContained};
pub use result::{ActionResult, output_mode, outputs, outputs_hold};
pub use session::Session;
