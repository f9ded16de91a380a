//! The containers of GPU code: bundles, packages, code objects, and the host objects that hold them.

pub mod bundle;
pub mod code_object;
pub mod compressed;
pub mod embed;
pub mod fatbin_object;
pub mod kpack;
pub(super) mod offload_binary;
pub mod package;
pub mod rdc_object;
pub mod scan;
