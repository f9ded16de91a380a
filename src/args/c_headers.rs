//! Undoes `-isystem /usr/include`, which CMake adds for a HIP that is installed in `/usr`.

use std::path::Path;

use clap_lex::OsStrExt as _;

use super::{CommandLine, Id, Input, Item, Trait};

/// Drops that option, since clang searches the folder anyway. Named, it moves ahead of the C++ library,
/// whose `<cmath>` then finds no `<math.h>` after itself, and HIP's wrapper always includes `<cmath>`.
pub fn keep_c_headers_last(line: &mut CommandLine) {
    let options = line.options();
    let has_own_search =
        options.last_of(&[Id::NoGpuInc, Id::NoHipWrapperInc, Id::Sysroot, Id::HeaderSysroot]).is_some()
            || options.have(Trait::DropsStandardHeaders)
            || options
                .iter()
                .any(|opt| matches!(opt.id, Id::IncludeDir | Id::SystemDir) && opt.value.contains("c++"));
    if !has_own_search && line.inputs().any(Input::is_hip) {
        let names_it = |item: &Item| matches!(item, Item::Opt(opt) if opt.id == Id::SystemDir && opt.path() == Path::new("/usr/include"));
        line.items.retain(|item| !names_it(item));
    }
}
