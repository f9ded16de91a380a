//! What a job's options mean for the cache: whether its result may be kept, and what else it depends on.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap_lex::OsStrExt as _;

use super::Request;
use crate::args::{Effect, Id, Input, Language, Opt, Options, is_plugin_word};
use crate::formats::text::directives::identifier;
use crate::job::{Bypass, DriverSearch, HeaderSetting, Location, Reuse};
use crate::text::os;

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
        location: Location::of(&request.current_folder, request.base_folder.as_deref(), input, options),
        uses_own_cpu: options.any_word(|word| word.contains("=native")),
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
