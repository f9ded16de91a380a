//! Options that are not on the line, and count as if they were.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap_lex::OsStrExt as _;

use crate::args::{CommandLine, Id, response};
use crate::text::concat_os;
use crate::toolchain::Toolchain;

/// The options that decide which host clang compiles for, its configuration files and its offload driver.
pub fn probe_options(line: &CommandLine, current_folder: &Path) -> Vec<OsString> {
    let (options, mut probed) = (line.options(), Vec::new());
    for opt in options.iter() {
        let path = current_folder.join(opt.path());
        match opt.id {
            Id::Target | Id::DriverMode => probed.push(concat_os!(*opt.name, opt.value)),
            Id::NoDefaultConfig | Id::M32 => probed.extend(opt.args.clone()),
            Id::Config if opt.path().iter().count() == 1 => {
                probed.extend(["--config".into(), opt.value.clone()])
            }
            Id::Config => probed.extend(["--config".into(), path.into()]),
            Id::ConfigUserDir | Id::ConfigSystemDir => probed.push(concat_os!(*opt.name, path)),
            _ => {}
        }
    }
    probed.extend(options.last_of(&[Id::NewDriver, Id::NoNewDriver]).map(|opt| opt.args[0].clone()));
    probed
}

/// Puts the options of clang's configuration files on the line, where they apply once.
pub fn add_configuration(line: &mut CommandLine, toolchain: &Toolchain) -> Result<()> {
    let (mut head, mut tail) = (Vec::new(), Vec::new());
    for file in &toolchain.facts.config_files {
        for arg in response::read_config(file.as_ref(), &toolchain.facts.config_folders)? {
            // Clang 20 puts an option that starts with `$` after the inputs of a link.
            match arg.strip_prefix("$").filter(|rest| rest.starts_with("-")) {
                Some(for_link) => tail.push(for_link.to_owned()),
                None => head.push(arg),
            }
        }
    }
    if !toolchain.facts.config_files.is_empty() && toolchain.facts.major > 15 {
        head.push("--no-default-config".into());
    }
    line.prepend(CommandLine::implicit(head)?);
    line.items.append(&mut CommandLine::implicit(tail)?.items);
    Ok(())
}
