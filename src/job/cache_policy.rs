//! Whether a job's result may be kept, and what it depends on besides its arguments.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::Location;

/// Why a job ran with no help from the cache. A reason that holds a word has the option or the file that is to
/// blame there, if that is known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Bypass {
    NoCodeMade,
    SaveTemps,
    Verbose,
    SideOutput(OsString),
    StandardInput,
    Language,
    RandomUnitId,
    HiddenInput(OsString),
    Plugin(OsString),
    UnknownOption(OsString),
    TimeMacro,
    EmbeddedFile,
    ComputedLookup,
    EditedMeanwhile(OsString),
    PrintsOutput,
    Failed,
    WrappedLinker,
}

impl Bypass {
    /// Returns the counter's name, and what it means.
    pub fn describe(&self) -> (&'static str, &'static str) {
        match self {
            Self::NoCodeMade => ("no_code_made", "it only preprocesses or checks"),
            Self::SaveTemps => ("save_temps", "-save-temps is given"),
            Self::Verbose => ("verbose", "-v is given"),
            Self::SideOutput(_) => ("side_output", "it writes a report that the cache does not keep"),
            Self::StandardInput => ("standard_input", "the source is standard input"),
            Self::Language => ("language", "the input is not a HIP, C or C++ source"),
            Self::RandomUnitId => ("random_unit_id", "-fuse-cuid=random is given"),
            Self::HiddenInput(_) => ("hidden_input", "it may read files that hipdrv cannot see"),
            Self::Plugin(_) => ("plugin", "it loads a plugin, which can read any file"),
            Self::UnknownOption(_) => ("unknown_option", "an option may name a file that hipdrv cannot see"),
            Self::TimeMacro => ("time_macro", "it uses __TIME__, __DATE__ or __TIMESTAMP__"),
            Self::EmbeddedFile => ("embedded_file", "it uses .incbin, .include or #embed"),
            Self::ComputedLookup => {
                ("computed_lookup", "it looks for headers in a way that hipdrv does not follow")
            }
            Self::EditedMeanwhile(_) => ("edited_meanwhile", "a file changed during the compile"),
            Self::PrintsOutput => ("prints_output", "it writes to standard output"),
            Self::WrappedLinker => ("wrapped_linker", "a script stands in for lld, and may add options"),
            Self::Failed => ("failed", "it failed"),
        }
    }

    pub fn culprit(&self) -> Option<&OsString> {
        match self {
            Self::SideOutput(word)
            | Self::HiddenInput(word)
            | Self::Plugin(word)
            | Self::UnknownOption(word)
            | Self::EditedMeanwhile(word) => Some(word).filter(|word| !word.is_empty()),
            _ => None,
        }
    }
}

/// What a cacheable compile's options mean for the cache and its shortcuts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CachePolicy {
    pub source: PathBuf,
    /// Whether it is one side of a HIP source, and not plain C or C++.
    pub is_hip: bool,
    /// With no unit id, clang names symbols after the source's inode.
    pub lacks_unit_id: bool,
    /// Files that options name.
    pub named_files: Vec<PathBuf>,
    pub driver_search: DriverSearch,
    pub location: Location,
    pub uses_own_cpu: bool,
    /// Whether an option changes the search for headers in a way that hipdrv does not follow.
    pub has_hidden_search: bool,
    /// Whether clang includes HIP's own headers before the source.
    pub has_hip_headers: bool,
    /// The flags less `-D` and `-U`. After a precompiled header, those would undo what it made of the macros.
    pub flags_without_macros: Vec<OsString>,
    /// Whether its options let it show its IR, and leave its output to follow from that and them.
    pub follows_from_ir: bool,
    /// Whether `-E` shows all of the unit that the output depends on.
    pub preprocessed_is_complete: bool,
    /// How to precompile its headers, or why not.
    pub headers: Result<HeaderSetting, String>,
}

/// Where the options send clang's driver to look.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DriverSearch {
    pub gcc_prefixes: Vec<PathBuf>,
    pub library_folders: Vec<PathBuf>,
    pub library_names: Vec<PathBuf>,
    pub version_files: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeaderSetting {
    /// The flags less macros and search folders, in which the users of one precompiled header may differ.
    pub shared_flags: Vec<OsString>,
    /// What `-D` and `-U` leave: each name, and its definition as `-D` takes it.
    pub macros: BTreeMap<OsString, Option<OsString>>,
    pub quote_folders: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub system_folders: Vec<PathBuf>,
    /// The names given to `-include` and `-imacros`.
    pub forced: Vec<OsString>,
    /// Whether clang includes HIP's wrapper unasked.
    pub has_wrapper: bool,
    /// Whether the compile makes relocatable device code.
    pub is_relocatable: bool,
    /// Whether an option changes the paths that the output records.
    pub maps_paths: bool,
    pub warns_of_unused_macros: bool,
}
