//! What a job's options mean for the cache: whether its result may be kept, and what else it rests on.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap_lex::OsStrExt as _;

use super::Request;
use crate::args::{Effect, Id, Input, Language, Opt, Options, Phase};
use crate::text::{concat_os, relative_to};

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
    UnknownOption(OsString),
    TimeMacro,
    EmbeddedFile,
    ComputedLookup,
    EditedMeanwhile,
    PrintsOutput,
    Failed,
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
            Self::UnknownOption(_) => ("unknown_option", "an option may name a file that hipdrv cannot see"),
            Self::TimeMacro => ("time_macro", "it uses __TIME__, __DATE__ or __TIMESTAMP__"),
            Self::EmbeddedFile => ("embedded_file", "it uses .incbin, .include or #embed"),
            Self::ComputedLookup => ("computed_lookup", "it gives __has_include a name made by a macro"),
            Self::EditedMeanwhile => ("edited_meanwhile", "a file changed during the compile"),
            Self::PrintsOutput => ("prints_output", "it writes to standard output"),
            Self::Failed => ("failed", "it failed"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reuse {
    pub source: PathBuf,
    /// Files that options name.
    pub named_files: Vec<PathBuf>,
    /// The current folder, as far as the result depends on it.
    pub folder: OsString,
    /// Options whose text holds the checkout's own path, and the same without it.
    pub portable_words: Vec<(OsString, OsString)>,
    pub uses_own_cpu: bool,
    /// Whether the result follows from the front end's bitcode and the options alone.
    pub follows_from_bitcode: bool,
    /// How to precompile its headers, or why not.
    pub headers: Result<HeaderSetting, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeaderSetting {
    /// A compile with a precompiled header would define these anew, undoing what headers made of them.
    pub flags_without_macros: Vec<OsString>,
    /// `-D` and `-U`, in order: the name, and whether it is defined.
    pub macros: Vec<(OsString, bool)>,
    pub quote_folders: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub system_folders: Vec<PathBuf>,
    pub on_device: bool,
}

pub fn of_compile(
    request: &Request,
    input: &Input,
    options: &Options,
    on_device: bool,
    flags_without_macros: Vec<OsString>,
) -> Result<Reuse, Bypass> {
    let mut named_files = Vec::new();
    let mut stops_header_reuse = (input.language() != Language::Hip).then(|| "it is not HIP".to_owned());
    let mut loads_next = false;
    for opt in options.iter() {
        let mut disturbs_headers = opt.effect == Effect::Headers || opt.id == Id::Plugin;
        match opt.effect {
            Effect::Text | Effect::Messages | Effect::Headers => {}
            Effect::File => named_files.push(opt.path().to_owned()),
            Effect::SideOutput => return Err(Bypass::SideOutput),
            Effect::HiddenInput => return Err(Bypass::HiddenInput),
            Effect::Unknown if opt.words.len() == 1 && is_harmless_switch(&opt.words[0]) => {}
            Effect::Unknown => return Err(Bypass::UnknownOption(opt.words[0].clone())),
            Effect::Inner if std::mem::replace(&mut loads_next, opt.value == "-load") => {
                named_files.push(opt.path().to_owned());
                disturbs_headers = true;
            }
            Effect::Inner => {
                check_inner(opt)?;
                let is_switch = opt.value.starts_with("-f") || opt.value.starts_with("-m");
                disturbs_headers = opt.id != Id::Mllvm && (!is_switch || opt.value.contains(","));
            }
        }
        if opt.words.iter().any(|word| word.contains("__TIME") || word.contains("__DATE__")) {
            return Err(Bypass::TimeMacro);
        }
        if opt.id == Id::Define && opt.value.contains(".incbin") {
            return Err(Bypass::EmbeddedFile);
        }
        if disturbs_headers {
            stops_header_reuse.get_or_insert_with(|| format!("{} is given", opt.words[0].display()));
        }
    }
    let folders = |id| options.named(id).map(|opt| opt.path().to_owned()).collect();
    let macro_name = |opt: &Opt| {
        opt.value.split_once("=").map_or(&*opt.value, |(name, _)| name).split("(").next().map(OsStr::to_owned)
    };
    let macros = options.iter().filter(|opt| opt.id == Id::Define || opt.id == Id::Undefine);
    let headers = HeaderSetting {
        flags_without_macros,
        macros: macros.filter_map(|opt| Some((macro_name(opt)?, opt.id == Id::Define))).collect(),
        quote_folders: folders(Id::QuoteDir),
        folders: folders(Id::IncludeDir),
        system_folders: folders(Id::SystemDir),
        on_device,
    };
    let invocation = request.invocation;
    Ok(Reuse {
        source: input.path.clone(),
        named_files,
        folder: folder(request, options),
        portable_words: portable_words(request, options),
        uses_own_cpu: options.any_word(|word| word.contains("=native")),
        follows_from_bitcode: on_device && invocation.phase >= Phase::Object && !options.has(Id::Plugin),
        headers: stops_header_reuse.map_or(Ok(headers), Err),
    })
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
        Id::Xclang if word == "-load" || word.starts_with("-disable-") || word.starts_with("-W") => true,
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

/// Without a base folder, results are never shared between folders.
fn folder(request: &Request, options: &Options) -> OsString {
    let current = &request.current_folder;
    let Some(base) = request.base_folder.as_ref().filter(|base| current.starts_with(base)) else {
        return current.into();
    };
    let records_folder = options.any_word(|word| {
        word.contains("coverage") || word.contains("absolute-paths") || word.contains("-fprofile-")
    });
    let has_debug_info = options.has(Id::Debug) || options.has(Id::SplitDwarf);
    let is_hidden = options.last_of(&[Id::DebugCompilationDir, Id::FileCompilationDir]).is_some()
        || options.iter().any(|opt| {
            matches!(opt.id, Id::DebugPrefixMap | Id::FilePrefixMap)
                && opt
                    .value
                    .split_once("=")
                    .is_some_and(|(old, _)| current.starts_with(old) && Path::new(old).starts_with(base))
        });
    if records_folder || has_debug_info && !is_hidden {
        current.into()
    } else {
        relative_to(current, base).into()
    }
}

fn portable_words(request: &Request, options: &Options) -> Vec<(OsString, OsString)> {
    let maps = options.iter().filter(|opt| opt.is_prefix_map());
    maps.filter_map(|opt| {
        let inside = opt
            .value
            .as_encoded_bytes()
            .strip_prefix(request.base_folder.as_ref()?.as_os_str().as_encoded_bytes())?;
        Some((opt.words[0].clone(), concat_os!(*opt.name, "\0", crate::text::os(inside))))
    })
    .collect()
}
