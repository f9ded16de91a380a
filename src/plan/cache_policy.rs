//! What a job's options mean for the cache: whether its result may be kept, and what else it depends on.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap_lex::OsStrExt as _;

use super::compile::SideCompile;
use super::planner::Planner;
use crate::args::{Effect, Id, Input, Language, Opt, Options, Phase, Tool, Trait, value_of};
use crate::formats::text::directives::identifier;
use crate::job::{Bypass, CachePolicy, DriverSearch, HeaderSetting, Location};
use crate::text::os;

impl Planner<'_> {
    /// Says what a compile depends on, or why it is not cached.
    pub fn cache_policy(&self, side: &SideCompile) -> Result<CachePolicy, Bypass> {
        let SideCompile { unit, gpu, options, .. } = *side;
        let (input, id_kind) = (unit.input, self.options.value(Id::UseCuid).unwrap_or_default());
        let reasons = [
            (self.invocation.phase < Phase::Assembly, Bypass::NoCodeMade),
            (self.invocation.save_temps.is_some(), Bypass::SaveTemps),
            (self.options.has(Id::Verbose), Bypass::Verbose),
            (input.is_stdin(), Bypass::StandardInput),
            (!matches!(input.language(), Language::Hip | Language::CFamily), Bypass::Language),
            (matches!(input.extension(), "i" | "ii"), Bypass::Language),
            (id_kind == "random" && !self.options.has(Id::Cuid), Bypass::RandomUnitId),
        ];
        let of_options = || most_telling(options.iter().filter_map(|opt| self.bypass_for(opt)));
        if let Some(bypass) = first_that_applies(reasons).or_else(of_options) {
            return Err(bypass);
        }
        let has_effect = |effect| options.iter().any(|opt| opt.effect == effect);
        let writes_report = has_effect(Effect::Report) || self.options.has(Id::SerializeDiagnostics);
        let without_macros = options.filter(|opt| opt.id != Id::Define && opt.id != Id::Undefine);
        let flags_without_macros = self.flags(input, gpu, &without_macros);
        let files = options.iter().filter(|opt| opt.effect == Effect::File);
        let headers = match reason_against_header_reuse(input, options) {
            Some(reason) => Err(reason),
            None if writes_report => Err("it writes a report".into()),
            None => Ok(header_setting(options, &flags_without_macros, self.invocation.rdc)),
        };
        let base = self.request.base_folder.as_deref();
        let mut location = Location::of(&self.request.current_folder, base, input, options);
        location.is_in_unit_id = self.holds_checkout(&unit.id);
        Ok(CachePolicy {
            source: input.path.clone(),
            is_hip: input.is_hip(),
            lacks_unit_id: input.is_hip() && id_kind == "none",
            named_files: files.map(|opt| opt.path().to_owned()).collect(),
            driver_search: driver_search(options, gpu.is_some()),
            location,
            uses_own_cpu: options.have(Trait::UsesOwnCpu),
            has_hip_headers: !options.has(Id::NoGpuInc),
            has_hidden_search: has_effect(Effect::HiddenSearch),
            follows_from_ir: !options.have(Trait::HidesIr) && !writes_report,
            preprocessed_is_complete: !options.have(Trait::BeyondPreprocessedText),
            headers,
            flags_without_macros,
        })
    }

    /// Says why the user's arguments for LLVM and for lld keep a device link out of the cache, if they do.
    pub fn device_link_bypass(&self, for_llvm: &[OsString], for_lld: &[OsString]) -> Option<Bypass> {
        let of_llvm = for_llvm.iter().filter_map(|arg| self.bypass(Tool::Llvm.effect_of(arg), arg));
        let of_lld = for_lld.iter().filter_map(|arg| self.bypass(Tool::Lld.effect_of(arg), arg));
        most_telling(of_llvm.chain(of_lld))
    }

    /// Says why an option keeps its compile out of the cache, if it does.
    fn bypass_for(&self, opt: &Opt) -> Option<Bypass> {
        let first = &opt.args[0];
        let of_inner = |(tool, arg): (Tool, &OsStr)| self.bypass(tool.effect_of(arg), arg);
        match opt.effect {
            Effect::Inner(_) => most_telling(opt.passed_on().into_iter().filter_map(of_inner)),
            Effect::Unknown if opt.args.len() == 1 => self.bypass(Tool::ClangDriver.effect_of(first), first),
            effect => self.bypass(effect, first),
        }
    }

    fn bypass(&self, effect: Effect, arg: &OsStr) -> Option<Bypass> {
        match effect {
            Effect::Text | Effect::Messages | Effect::File | Effect::Report => None,
            Effect::Headers | Effect::HiddenSearch => None,
            Effect::Word if value_of(arg).split(",").all(|word| !self.tools.exists(word.as_ref())) => None,
            Effect::SideOutput => Some(Bypass::SideOutput(arg.into())),
            Effect::HiddenInput => Some(Bypass::HiddenInput(arg.into())),
            Effect::Plugin => Some(Bypass::Plugin(arg.into())),
            Effect::Inner(_) | Effect::Word | Effect::Unknown => Some(Bypass::UnknownOption(arg.into())),
        }
    }
}

pub fn first_that_applies(reasons: impl IntoIterator<Item = (bool, Bypass)>) -> Option<Bypass> {
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

/// A plugin's own options are unknown too, but the plugin is the reason to give.
fn most_telling(reasons: impl Iterator<Item = Bypass>) -> Option<Bypass> {
    reasons.min_by_key(|reason| !matches!(reason, Bypass::Plugin(_)))
}

fn reason_against_header_reuse(input: &Input, options: &Options) -> Option<String> {
    if input.language() != Language::Hip {
        return Some("it is not HIP".into());
    }
    let disturbs_headers = |opt: &&Opt| {
        opt.is_or_passes_on(Trait::BreaksHeaderReuse)
            || opt.is_or_passes_on(Trait::BeyondPreprocessedText)
            // Macros that come this way, as in Fedora's `-Wp,-D_FORTIFY_SOURCE=3`, are checked later.
            || opt.id == Id::Xclang && !opt.passes_on(Trait::SetsMacroOrFeature)
    };
    if let Some(opt) = options.iter().find(disturbs_headers) {
        return Some(format!("{} is given", opt.args.join(" ".as_ref()).display()));
    }
    options.have(Trait::HidesIr).then(|| "an option keeps its IR from being checked".into())
}

fn paths(options: &Options, id: Id) -> Vec<PathBuf> {
    options.named(id).map(|opt| opt.path().to_owned()).collect()
}

fn driver_search(options: &Options, on_device: bool) -> DriverSearch {
    let roots = [paths(options, Id::RocmPath), paths(options, Id::HipPath)].concat();
    let in_roots = |places: &[&str]| -> Vec<PathBuf> {
        roots.iter().flat_map(|root| places.iter().map(|place| root.join(place))).collect()
    };
    let mut library_folders = paths(options, Id::DeviceLibPath);
    library_folders.extend(in_roots(&["amdgcn/bitcode", "lib", "lib/bitcode"]));
    DriverSearch {
        gcc_prefixes: paths(options, Id::GccToolchain),
        library_folders: if on_device { library_folders } else { Vec::new() },
        library_names: paths(options, Id::DeviceLib),
        version_files: in_roots(&["bin/.hipVersion", "share/hip/version"]),
    }
}

fn header_setting(options: &Options, flags_without_macros: &[OsString], rdc: bool) -> HeaderSetting {
    let folders = options.filter(|opt| opt.names_header_path() && opt.effect == Effect::Text);
    let folder_args: HashSet<&OsString> = folders.iter().flat_map(|opt| &opt.args).collect();
    let macros = options.iter().filter(|opt| matches!(opt.id, Id::Define | Id::Undefine));
    let definition = |opt: &Opt| {
        (os(identifier(opt.value.as_encoded_bytes()).0), (opt.id == Id::Define).then(|| opt.value.clone()))
    };
    let forced = options.iter().filter(|opt| matches!(opt.id, Id::Include | Id::IncludeMacros));
    HeaderSetting {
        shared_flags: flags_without_macros.iter().filter(|arg| !folder_args.contains(arg)).cloned().collect(),
        macros: macros.map(definition).collect(),
        quote_folders: paths(options, Id::QuoteDir),
        folders: paths(options, Id::IncludeDir),
        system_folders: paths(options, Id::SystemDir),
        forced: forced.map(|opt| opt.value.clone()).collect(),
        has_wrapper: !options.has_any(&[Id::NoGpuInc, Id::NoHipWrapperInc]),
        is_relocatable: rdc || options.have(Trait::MakesRelocatableCode),
        maps_paths: options.have(Trait::MapsPaths),
        warns_of_unused_macros: options.have(Trait::WarnsOfUnusedMacros),
    }
}
