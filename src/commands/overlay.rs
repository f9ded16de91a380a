//! `hipdrv overlay`: makes a ROCm folder whose compilers are hipdrv, and prints the variables that lead to it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::default_search;
use crate::sys::env::Env;
use crate::toolchain::{Overlay, discover};

/// Make a ROCm folder whose compilers are hipdrv
#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder, or an earlier overlay
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(args: Args, env: &Env) -> Result<()> {
    let overlay = Overlay::make(&args.folder, &discover(&default_search(env))?, &std::env::current_exe()?)?;
    let (root, clangs) = (&overlay.folder, overlay.clang_folder());
    let mut out = io::stdout().lock();
    let mut export = |name: &str, path: &Path, rest: &str| -> Result<()> {
        let quoted = shlex::bytes::try_quote(path.as_os_str().as_encoded_bytes())?;
        Ok(out.write_all(&[format!("export {name}=").as_bytes(), &quoted, rest.as_bytes(), b"\n"].concat())?)
    };
    for name in ["ROCM_PATH", "ROCM_HOME", "HIP_PATH"] {
        export(name, root, "")?;
    }
    export("HIP_CLANG_PATH", &clangs, "")?;
    export("HIPCXX", &clangs.join("clang++"), "")?;
    export("PATH", &root.join("bin"), ":\"$PATH\"")
}
