//! The usual broken set-ups, as the messages of a failed job show them.

use bstr::ByteSlice;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    #[error("the GCC that clang picks has no C++ standard headers")]
    NoCxxHeaders,
    #[error("the GCC that clang picks has no C++ standard library")]
    NoCxxLibrary,
    #[error("HIP's headers are missing")]
    NoHipHeaders,
    #[error("HIP's headers are too old for this clang")]
    OldHipHeaders,
    #[error("the HIP runtime library is missing")]
    NoHipRuntime,
    #[error("the device libraries are missing")]
    NoDeviceLibraries,
    #[error("the device libraries are too old for this GPU or this clang")]
    OldDeviceLibraries,
    #[error("the device libraries come from another LLVM than this clang")]
    ForeignDeviceLibraries,
    #[error("this clang has no lld beside it")]
    NoLld,
    #[error("there is no linker for the host")]
    NoHostLinker,
}

/// What clang's HIP wrapper and HIP's headers include first.
const CXX_HEADERS: [&str; 7] = ["cmath", "cstdlib", "cstddef", "cstdint", "algorithm", "complex", "new"];

/// The faults that `messages` show, each once.
pub fn recognise(messages: &[u8]) -> Vec<Fault> {
    let mut faults: Vec<Fault> = messages.lines().filter_map(|line| of_line(&line.to_str_lossy())).collect();
    faults.sort();
    faults.dedup();
    faults
}

/// Colour codes stand before and after `error: `, so no pattern spans those places.
fn of_line(line: &str) -> Option<Fault> {
    let any = |parts: &[&str]| parts.iter().any(|part| line.contains(part));
    let lacks_header = |name: &str| line.contains(&format!("'{name}' file not found"));
    let lacks_library =
        |name: &str| line.contains(name) && any(&["cannot find", "unable to find", "cannot open"]);
    let is_in_hip = line.split_once("error: ").is_some_and(|(place, _)| place.contains("/include/hip/"));
    let lacks_cxx_header = CXX_HEADERS.into_iter().any(lacks_header);
    let names_device_library = any(&["/ocml.bc", "/ockl.bc", "/hip.bc", "/oclc_"]);
    let signs = [
        (Fault::NoCxxHeaders, lacks_cxx_header || any(&["not find standard C++ header"])),
        (Fault::NoHipHeaders, lacks_header("hip/hip_runtime.h") || any(&["cannot find HIP runtime"])),
        (Fault::OldHipHeaders, is_in_hip && any(&["undeclared identifier '__", "unknown builtin '__"])),
        (Fault::NoDeviceLibraries, any(&["cannot find ROCm device library;"])),
        // It goes on with the GPU or ABI version that the libraries lack.
        (Fault::OldDeviceLibraries, any(&["cannot find ROCm device library"])),
        (Fault::ForeignDeviceLibraries, names_device_library && any(&["(Producer: 'LLVM"])),
        (Fault::NoLld, any(&["there is no ld.lld", "Executable \"lld\" doesn't exist"])),
        (Fault::NoHostLinker, any(&["Executable \"ld\" doesn't exist"])),
        (Fault::NoCxxLibrary, lacks_library("-lstdc++")),
        (Fault::NoHipRuntime, lacks_library("amdhip64")),
    ];
    signs.into_iter().find_map(|(fault, is_shown)| is_shown.then_some(fault))
}

impl Fault {
    /// `clang` and `gcc` are major versions, as they stand in the names of Debian's packages.
    pub fn fix(self, clang: u32, gcc: Option<&str>) -> String {
        const OWN_CLANG: &str = "use the clang of this ROCm (unset or correct HIP_CLANG_PATH)";
        const NAME_LIBRARIES: &str = "pass --rocm-device-lib-path=DIR";
        let install = |what: &str, package: &str| format!("install {what} (on Debian and Ubuntu: {package})");
        match self {
            Self::NoCxxHeaders | Self::NoCxxLibrary => format!(
                "{}, or choose another GCC with {}",
                install("libstdc++", &gcc.map_or("g++".into(), |gcc| format!("libstdc++-{gcc}-dev"))),
                if clang >= 16 { "--gcc-install-dir=DIR" } else { "--gcc-toolchain=DIR" }
            ),
            Self::NoHipHeaders | Self::NoHipRuntime => {
                format!("{}, or set ROCM_PATH to a whole ROCm", install("HIP", "libamdhip64-dev"))
            }
            Self::OldHipHeaders | Self::OldDeviceLibraries => format!("{OWN_CLANG}, or install a newer ROCm"),
            Self::NoDeviceLibraries => install("them", "rocm-device-libs") + ", or " + NAME_LIBRARIES,
            Self::ForeignDeviceLibraries => {
                format!("{OWN_CLANG}, or {NAME_LIBRARIES} with libraries built by LLVM {clang}")
            }
            Self::NoLld => install("it", &format!("lld-{clang}")),
            Self::NoHostLinker => format!("{}, or pass -fuse-ld=lld", install("one", "binutils")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coloured_messages_are_recognised_once() {
        let line =
            "\x1b[1mw.h:50:10: \x1b[0m\x1b[0;1;31mfatal error: \x1b[0m\x1b[1m'cmath' file not found\x1b[0m\n";
        assert_eq!(recognise(line.repeat(2).as_bytes()), [Fault::NoCxxHeaders]);
    }

    #[test]
    fn a_users_own_mistakes_are_not_blamed_on_the_set_up() {
        for message in [
            "k.hip:1:10: fatal error: 'mine/cmath' file not found",
            "k.hip:3:1: error: use of undeclared identifier '__syncthread'",
            "/usr/include/hip/hip_runtime_api.h:9:1: note: candidate function not viable",
            "/usr/include/hip/amd_detail/amd_hip_vector_types.h:9:1: error: no matching constructor",
            "ld.lld: error: mine.bc: Unknown attribute kind (86) (Producer: 'LLVM21.1.8' Reader: 'LLVM 15.0.6')",
            "/usr/bin/ld: cannot find -lmine: No such file or directory",
        ] {
            assert_eq!(recognise(message.as_bytes()), [], "{message}");
        }
    }
}
