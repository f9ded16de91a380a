//! The lines of CMake's `target_precompile_headers`. It makes one precompiled header, as C++, and no side
//! of a HIP compile can read that. So HIP sources include the header itself.

use std::ffi::OsString;

use anyhow::Result;

use super::{CommandLine, Effect, Id, Input, Item, Language, Opt, Scope, Trait};
use crate::text::concat_os;

/// Finds where `-Xclang OPTION -Xclang VALUE` starts, and its value.
fn front_end_option(line: &CommandLine, wanted: Trait) -> Option<(usize, Opt)> {
    let is_plain = |opt: &Opt| opt.id == Id::Xclang && opt.scope == Scope::All;
    line.items.windows(2).enumerate().find_map(|(at, pair)| match pair {
        [Item::Opt(name), Item::Opt(value)]
            if is_plain(name) && is_plain(value) && name.passes_on(wanted) =>
        {
            Some((at, value.clone()))
        }
        _ => None,
    })
}

pub fn include_precompiled_headers(line: &mut CommandLine) -> Result<()> {
    let Some((at, header)) = front_end_option(line, Trait::IncludesHeader) else { return Ok(()) };
    let options = line.options();
    let is_hip_target =
        options.named(Id::Language).any(|opt| opt.value == "hip") || line.inputs().any(Input::is_hip);
    let makes_it = options.named(Id::Xclang).any(|opt| opt.passes_on(Trait::EmitsPch))
        && line.inputs().all(|input| input.language() == Language::Other);
    if is_hip_target && makes_it {
        // Nothing will read the result, and the header may not be valid C++, so it is left out.
        let entry = concat_os!("-fdepfile-entry=", header.value);
        let args: [OsString; 3] = ["-Qunused-arguments".into(), "-Xclang".into(), entry];
        line.items.splice(at..at + 2, CommandLine::parse(args)?.items);
    } else if is_hip_target && front_end_option(line, Trait::IncludesPch).is_some() {
        // Given a plain `-include`, clang's driver would take the `.pch` file that lies beside the header.
        let args =
            vec!["-Xpreprocessor".into(), "-include".into(), "-Xpreprocessor".into(), header.value.clone()];
        let include =
            Opt { id: Id::Include, name: Id::Include.name().into(), effect: Effect::Headers, args, ..header };
        line.items.splice(at..at + 2, [Item::Opt(include)]);
        if let Some((at, _)) = front_end_option(line, Trait::IncludesPch) {
            line.items.drain(at..at + 2);
        }
    }
    Ok(())
}
