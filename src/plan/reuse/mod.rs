//! What a job's options mean for the cache: whether its result may be kept, and what else it depends on.

mod location;

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap_lex::OsStrExt as _;

use super::Request;
use crate::args::{Effect, Id, Input, Language, Opt, Options, is_plugin_word};
use crate::formats::directives::identifier;
use crate::text::os;
pub use location::Location;

/// Why a job ran with no help from the cache.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Bypass {
    NoCodeMade,
    SaveTemps,
    Verbose,
    SideOutput,
    StandardInput,
    Language,
    RandomUnitId,
    HiddenInput,
    Plugin,
    UnknownOption(OsString),
    TimeMacro,
    EmbeddedFile,
    ComputedLookup,
    EditedMeanwhile,
    PrintsOutput,
    Failed,
    LinkerScript,
}

impl Bypass {
    /// The counter's name, and what it means.
    pub fn describe(&self) -> (&'static str, &'static str) {
        match self {
            Self::NoCodeMade => ("no_code_made", "it only preprocesses or checks"),
            Self::SaveTemps => ("save_temps", "-save-temps is given"),
            Self::Verbose => ("verbose", "-v is given"),
            Self::SideOutput => ("side_output", "it writes a report that the cache does not keep"),
            Self::StandardInput => ("standard_input", "the source is standard input"),
            Self::Language => ("language", "the input is not a HIP, C or C++ source"),
            Self::RandomUnitId => ("random_unit_id", "-fuse-cuid=random is given"),
            Self::HiddenInput => ("hidden_input", "it may read files that hipdrv cannot see"),
            Self::Plugin => ("plugin", "it loads a plugin, which can read any file"),
            Self::UnknownOption(_) => ("unknown_option", "an option may name a file that hipdrv cannot see"),
            Self::TimeMacro => ("time_macro", "it uses __TIME__, __DATE__ or __TIMESTAMP__"),
            Self::EmbeddedFile => ("embedded_file", "it uses .incbin, .include or #embed"),
            Self::ComputedLookup => ("computed_lookup", "it gives __has_include a name made by a macro"),
            Self::EditedMeanwhile => ("edited_meanwhile", "a file changed during the compile"),
            Self::PrintsOutput => ("prints_output", "it writes to standard output"),
            Self::LinkerScript => ("wrapped_linker", "a script stands in for lld, and may add options"),
            Self::Failed => ("failed", "it failed"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reuse {
    pub source: PathBuf,
    /// Files that options name.
    pub named_files: Vec<PathBuf>,
    pub driver_search: DriverSearch,
    pub location: Location,
    pub uses_own_cpu: bool,
    pub loads_plugin: bool,
    /// A compile with a precompiled header would define these anew, undoing what headers made of them.
    pub flags_without_macros: Vec<OsString>,
    /// Whether its options let it show its IR, and leave its output to follow from that and them.
    pub follows_from_ir: bool,
    /// Whether `-E` shows all of the unit that the output depends on.
    pub follows_from_tokens: bool,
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
    pub warns_of_unused_macros: bool,
}

/// These change what `-E` prints, or put into the output what it does not print.
const BEYOND_TOKENS: &str = "-P -C -CC -dM -dD -fminimize-whitespace -fuse-line-directives -fdirectives-only \
    -frewrite-includes -fkeep-system-includes -fdebug-macro -g3 -ggdb3";
/// With these, directives are not what they seem, or a precompiled header hides messages or code.
const BEYOND_HEADER_REUSE: &str = "-trigraphs -ftrigraphs -ansi -include-pch -Wsystem-headers -femit-all-decls \
    -fkeep-static-consts -fdelayed-template-parsing -fno-eliminate-unused-debug-types -fgpu-defer-diag \
    -fdiagnostics-absolute-paths -fcoverage-mapping -fpch-preprocess";

pub fn of_compile(
    request: &Request,
    input: &Input,
    options: &Options,
    on_device: bool,
    flags_without_macros: Vec<OsString>,
) -> Result<Reuse, Bypass> {
    if options.loads_plugin() {
        return Err(Bypass::Plugin);
    }
    let mut named_files = Vec::new();
    let mut against_header_reuse = (input.language() != Language::Hip).then(|| "it is not HIP".to_owned());
    let mut follows_from_tokens = true;
    for opt in options.iter() {
        let is_among = |list: &str| {
            list.split_ascii_whitespace().any(|known| opt.words[0] == known || opt.value == known)
        };
        let mut disturbs_headers = is_among(BEYOND_HEADER_REUSE);
        match opt.effect {
            Effect::Text | Effect::Messages | Effect::Headers => {}
            Effect::File => named_files.push(opt.path().to_owned()),
            Effect::SideOutput => return Err(Bypass::SideOutput),
            Effect::HiddenInput => return Err(Bypass::HiddenInput),
            Effect::Plugin => return Err(Bypass::Plugin),
            Effect::Unknown if opt.words.len() == 1 && is_harmless_switch(&opt.words[0]) => {}
            Effect::Unknown => return Err(Bypass::UnknownOption(opt.words[0].clone())),
            Effect::Inner => {
                check_inner(opt)?;
                // Macros that come this way, as in Fedora's `-Wp,-D_FORTIFY_SOURCE=3`, are checked later.
                disturbs_headers |= opt.id == Id::Xclang
                    && !["-f", "-m", "-D", "-U"].iter().any(|start| opt.value.starts_with(start));
            }
        }
        follows_from_tokens &= !is_among(BEYOND_TOKENS);
        if disturbs_headers || !follows_from_tokens {
            against_header_reuse
                .get_or_insert_with(|| format!("{} is given", opt.words.join(" ".as_ref()).display()));
        }
    }
    let hides_ir = |word: &OsStr| {
        ["-print", "-disable-llvm", "-fembed-bitcode"].iter().any(|part| word.contains(part))
            && word.starts_with("-")
            && !word.starts_with("-fdiagnostics")
            && !word.starts_with("-I")
            && !word.starts_with("-D")
    };
    let follows_from_ir = !options.any_word(hides_ir);
    if !follows_from_ir {
        against_header_reuse.get_or_insert("an option keeps its IR from being checked".into());
    }
    Ok(Reuse {
        source: input.path.clone(),
        named_files,
        driver_search: driver_search(options, on_device),
        location: Location::of(request, input, options),
        uses_own_cpu: options.any_word(|word| word.contains("=native")),
        loads_plugin: false,
        follows_from_ir,
        follows_from_tokens,
        headers: against_header_reuse.map_or_else(|| Ok(header_setting(options, &flags_without_macros)), Err),
        flags_without_macros,
    })
}

fn paths(options: &Options, id: Id) -> Vec<PathBuf> {
    options.named(id).map(|opt| opt.path().to_owned()).collect()
}

fn driver_search(options: &Options, on_device: bool) -> DriverSearch {
    let joined = |start: &str| -> Vec<PathBuf> {
        options.iter().filter_map(|opt| opt.words[0].strip_prefix(start)).map(PathBuf::from).collect()
    };
    let roots = [paths(options, Id::RocmPath), paths(options, Id::HipPath)].concat();
    let in_roots = |ways: &[&str]| {
        roots.iter().flat_map(|root| ways.iter().map(|way| root.join(way))).collect::<Vec<_>>()
    };
    let library_folders =
        [paths(options, Id::DeviceLibPath), in_roots(&["amdgcn/bitcode", "lib", "lib/bitcode"])].concat();
    DriverSearch {
        gcc_prefixes: joined("--gcc-toolchain="),
        library_folders: if on_device { library_folders } else { Vec::new() },
        library_names: joined("--hip-device-lib="),
        version_files: in_roots(&["bin/.hipVersion", "share/hip/version"]),
    }
}

fn header_setting(options: &Options, flags_without_macros: &[OsString]) -> HeaderSetting {
    let is_folder =
        |opt: &&Opt| matches!(opt.id, Id::IncludeDir | Id::QuoteDir | Id::SystemDir | Id::AfterDir);
    let folder_words: HashSet<&OsString> =
        options.iter().filter(is_folder).flat_map(|opt| &opt.words).collect();
    let macros = options.iter().filter(|opt| matches!(opt.id, Id::Define | Id::Undefine));
    let definition = |opt: &Opt| {
        (os(identifier(opt.value.as_encoded_bytes()).0), (opt.id == Id::Define).then(|| opt.value.clone()))
    };
    let forced = options.iter().filter(|opt| matches!(opt.id, Id::Include | Id::IncludeMacros));
    HeaderSetting {
        shared_flags: flags_without_macros
            .iter()
            .filter(|word| !folder_words.contains(word))
            .cloned()
            .collect(),
        macros: macros.map(definition).collect(),
        quote_folders: paths(options, Id::QuoteDir),
        folders: paths(options, Id::IncludeDir),
        system_folders: paths(options, Id::SystemDir),
        forced: forced.map(|opt| opt.value.clone()).collect(),
        has_wrapper: options.last_of(&[Id::NoGpuInc, Id::NoHipWrapperInc]).is_none(),
        warns_of_unused_macros: options
            .any_word(|word| word.contains("unused-macros") || word == "-Weverything"),
    }
}

fn is_number_or_boolean(value: &OsStr) -> bool {
    let text = value.to_string_lossy().to_ascii_lowercase();
    text.parse::<f64>().is_ok() || ["true", "false", "on", "off"].contains(&&*text)
}

/// An option that cannot name a file: it has no value, or a number or a boolean.
fn has_no_file(word: &OsStr) -> bool {
    match word.split_once("=") {
        Some((_, value)) => is_number_or_boolean(value),
        None => {
            word.starts_with("-") && !word.contains("/") && !word.contains(".") || is_number_or_boolean(word)
        }
    }
}

fn is_harmless_switch(word: &OsStr) -> bool {
    (word.starts_with("-f") || word.starts_with("-m") || word.contains("=")) && has_no_file(word)
}

/// LLVM has options that print or save something, with no value to show it.
fn is_harmless_to_llvm(word: &OsStr) -> bool {
    has_no_file(word) && !["dump", "dot-", "view-", "stats", "time-"].iter().any(|part| word.contains(part))
}

fn check_inner(opt: &Opt) -> Result<(), Bypass> {
    let is_harmless = |word: &OsStr| match opt.id {
        Id::Mllvm => is_harmless_to_llvm(word),
        Id::Xclang if word.starts_with("-disable-") || word.starts_with("-W") => true,
        _ => {
            is_harmless_switch(word)
                || word.starts_with("-D")
                || word.starts_with("-U")
                || word == "--noexecstack"
        }
    };
    let is_list = opt.name.ends_with(',');
    let words: Vec<&OsStr> = if is_list { opt.value.split(",").collect() } else { vec![&opt.value] };
    words
        .into_iter()
        .find(|word| !is_harmless(word))
        .map_or(Ok(()), |word| Err(Bypass::UnknownOption(word.into())))
}

pub fn of_device_link(llvm_options: &[OsString], linker_words: &[OsString]) -> Option<Bypass> {
    if llvm_options.iter().chain(linker_words).any(|word| is_plugin_word(word)) {
        return Some(Bypass::Plugin);
    }
    const HARMLESS: &str = "--build-id --build-id=md5 --build-id=sha1 --build-id=fast --build-id=none --gc-sections \
        --no-gc-sections -s -S --strip-all --strip-debug --whole-archive --no-whole-archive --fatal-warnings";
    let is_harmless = |word: &OsString| match word.strip_prefix("-plugin-opt=") {
        Some(inner) => inner.starts_with("-") && is_harmless_to_llvm(inner),
        None => {
            word.starts_with("--lto-") && has_no_file(word) && !word.contains("emit")
                || HARMLESS.split(' ').any(|known| word == known)
        }
    };
    let doubtful = llvm_options.iter().find(|word| !is_harmless_to_llvm(word));
    doubtful.or(linker_words.iter().find(|word| !is_harmless(word))).cloned().map(Bypass::UnknownOption)
}
