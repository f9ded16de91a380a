//! A parsed command line: options and inputs, in their order.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap_lex::OsStrExt as _;

use super::Gpu;
use super::table::{Effect, Id, Route, Tool, Trait};
use crate::text::{as_operand, concat_os};

pub const QUIET_START: &str = Id::QuietStart.name();
pub const QUIET_END: &str = Id::QuietEnd.name();

/// Which compiles an option is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    All,
    Host,
    Device,
    /// `-Xarch_NAME`, with a target ID or the first part of a triple.
    Named(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Opt {
    pub id: Id,
    /// The table's name for it, or its whole text if the table lacks it.
    pub name: Cow<'static, str>,
    pub value: OsString,
    /// The arguments as written, less any `-Xarch_` before each argument.
    pub args: Vec<OsString>,
    pub route: Route,
    pub effect: Effect,
    pub scope: Scope,
    /// Whether it is never reported as unused.
    pub quiet: bool,
    /// Whether C sources do not get it.
    pub cxx_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Hip,
    PreprocessedHip,
    Cuda,
    /// C, C++ and Objective-C.
    CFamily,
    Assembly,
    Ir,
    /// Objects, libraries, and whatever else clang leaves to the linker.
    Linker,
    /// Headers, modules, OpenCL and the like.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input {
    pub path: PathBuf,
    /// The `-x` in force.
    pub named_language: Option<OsString>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    Opt(Opt),
    Input(Input),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CommandLine {
    pub items: Vec<Item>,
}

impl Scope {
    pub fn has_host(&self, triple: &str) -> bool {
        match self {
            Self::All | Self::Host => true,
            Self::Device => false,
            Self::Named(name) => triple.split('-').next() == Some(name),
        }
    }
}

impl Input {
    pub fn language(&self) -> Language {
        use Language::*;
        if let Some(named) = &self.named_language {
            return match named.to_str().unwrap_or_default() {
                "hip" => Hip,
                "hip-cpp-output" => PreprocessedHip,
                "cuda" | "cu" | "cuda-cpp-output" => Cuda,
                "c" | "c++" | "objective-c" | "objective-c++" | "cpp-output" | "c++-cpp-output" => CFamily,
                "assembler" | "assembler-with-cpp" => Assembly,
                "ir" => Ir,
                _ => Other,
            };
        }
        match self.extension() {
            _ if self.is_stdin() => Other,
            "hip" => Hip,
            "hipi" => PreprocessedHip,
            "cu" | "cui" => Cuda,
            "c" | "i" | "ii" | "C" | "cc" | "CC" | "cp" | "cpp" | "CPP" | "cxx" | "CXX" | "c++" | "C++"
            | "m" | "mm" | "M" => CFamily,
            "s" | "S" | "asm" => Assembly,
            "ll" | "bc" => Ir,
            "h" | "H" | "hh" | "hpp" | "hxx" | "cppm" | "ccm" | "cxxm" | "c++m" | "pcm" | "pch" | "gch"
            | "ast" | "cl" | "clcpp" | "f" | "F" | "f90" | "F90" | "f95" | "F95" | "for" | "hlsl" => Other,
            _ => Linker,
        }
    }

    pub fn extension(&self) -> &str {
        self.path.extension().and_then(OsStr::to_str).unwrap_or_default()
    }

    pub fn is_hip(&self) -> bool {
        matches!(self.language(), Language::Hip | Language::PreprocessedHip)
    }

    pub fn is_stdin(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    pub fn stem(&self) -> &OsStr {
        self.path.file_stem().unwrap_or_default()
    }
}

impl Opt {
    pub fn path(&self) -> &Path {
        Path::new(&self.value)
    }

    pub fn text(&self) -> Cow<'_, str> {
        self.value.to_string_lossy()
    }

    /// Whether the option itself has a trait.
    pub fn is(&self, wanted: Trait) -> bool {
        wanted.matches(&self.args[0])
    }

    /// Whether the option passes on one with a trait, as `-Xclang` does.
    pub fn passes_on(&self, wanted: Trait) -> bool {
        self.passed_on().iter().any(|(_, arg)| wanted.matches(arg))
    }

    pub fn is_or_passes_on(&self, wanted: Trait) -> bool {
        self.is(wanted) || self.passes_on(wanted)
    }

    /// The arguments that the option gives to another tool.
    pub fn passed_on(&self) -> Vec<(Tool, &OsStr)> {
        match (self.effect, self.id) {
            (Effect::Inner(tool), Id::Wp | Id::Wa) => self.value.split(",").map(|arg| (tool, arg)).collect(),
            (Effect::Inner(tool), _) => vec![(tool, &self.value)],
            _ => Vec::new(),
        }
    }

    /// Whether it is written with the table's name for it, and not with an alias.
    pub fn has_usual_spelling(&self) -> bool {
        self.args[0].starts_with(&self.name)
    }

    pub fn is_prefix_map(&self) -> bool {
        matches!(self.id, Id::DebugPrefixMap | Id::FilePrefixMap | Id::MacroPrefixMap | Id::CoveragePrefixMap)
    }

    /// Whether it only tells clang what to call the checkout's folders.
    pub fn names_own_folder(&self) -> bool {
        self.is_prefix_map()
            || matches!(
                self.id,
                Id::DebugCompilationDir | Id::FileCompilationDir | Id::CoverageCompilationDir
            )
    }

    /// The arguments that were on the line.
    pub fn written(&self) -> Vec<OsString> {
        let side = match &self.scope {
            Scope::All => return self.args.clone(),
            Scope::Host => "host",
            Scope::Device => "device",
            Scope::Named(name) => name,
        };
        self.args.iter().flat_map(|arg| [concat_os!(Id::Xarch.name(), side), arg.clone()]).collect()
    }

    /// Returns the arguments for a call that is only for this option's side.
    pub fn unwrapped(&self) -> Vec<OsString> {
        // Clang 15 lacks the joined spellings.
        let is_split = self.id == Id::Mllvm || self.id == Id::Xclang;
        self.for_clang(if is_split {
            vec![(*self.name).into(), self.value.clone()]
        } else {
            self.args.clone()
        })
    }

    /// Returns the arguments for one clang call, which is not to call a quiet option unused.
    pub fn for_clang(&self, args: Vec<OsString>) -> Vec<OsString> {
        if !self.quiet {
            return args;
        }
        [vec![QUIET_START.into()], args, vec![QUIET_END.into()]].concat()
    }
}

impl CommandLine {
    pub fn inputs(&self) -> impl DoubleEndedIterator<Item = &Input> {
        self.items.iter().filter_map(|item| if let Item::Input(input) = item { Some(input) } else { None })
    }

    fn options_where(&self, applies: impl Fn(&Scope) -> bool) -> Options<'_> {
        let options =
            self.items.iter().filter_map(|item| if let Item::Opt(opt) = item { Some(opt) } else { None });
        Options(options.filter(|opt| applies(&opt.scope)).collect())
    }

    /// The options of every side.
    pub fn options(&self) -> Options<'_> {
        self.options_where(|_| true)
    }

    pub fn host_options(&self, triple: &str) -> Options<'_> {
        self.options_where(|scope| scope.has_host(triple))
    }

    pub fn device_options(&self, gpu: &Gpu) -> Options<'_> {
        self.options_where(|scope| match scope {
            Scope::All | Scope::Device => true,
            Scope::Host => false,
            Scope::Named(name) => gpu.answers_to(name),
        })
    }

    /// Returns a plain link with its `-Xarch_` options applied, if it has any. Builds repeat their compile
    /// flags there, and clang refuses some that hipdrv takes.
    pub fn as_host_link(&self) -> Option<Self> {
        let options = self.options();
        let is_plain = self.inputs().all(|input| input.language() == Language::Linker)
            && !options.iter().any(|opt| matches!(opt.route, Route::Whole(_)) || opt.id == Id::Rdc);
        let for_host = |item: &Item| match item {
            Item::Opt(opt) if opt.scope == Scope::Host => Some(Item::Opt(Opt {
                scope: Scope::All,
                args: Opt { quiet: false, ..opt.clone() }.unwrapped(),
                quiet: true,
                ..opt.clone()
            })),
            Item::Opt(opt) if opt.scope == Scope::Device => None,
            Item::Opt(Opt { scope: Scope::Named(name), .. }) if name.starts_with("gfx") => None,
            _ => Some(item.clone()),
        };
        let line = Self { items: self.items.iter().filter_map(for_host).collect() };
        (is_plain && line != *self).then_some(line)
    }

    /// The line as clang should get it, whole.
    pub fn for_clang(&self) -> Vec<OsString> {
        let mut args = Vec::new();
        let mut language = None;
        for item in &self.items {
            match item {
                Item::Opt(opt) if opt.id == Id::Genco => args.push("--cuda-device-only".into()),
                Item::Opt(opt) if opt.route == Route::Own || opt.id == Id::Language => {}
                Item::Opt(opt) => args.extend(opt.for_clang(opt.written())),
                Item::Input(input) => {
                    if language != input.named_language.as_ref() {
                        language = input.named_language.as_ref();
                        args.extend(["-x".into(), language.cloned().unwrap_or_else(|| "none".into())]);
                    }
                    args.push(as_operand(&input.path).into());
                }
            }
        }
        merge_quiet(args)
    }
}

/// Some of a line's options, to look things up in.
#[derive(Debug, Clone)]
pub struct Options<'a>(pub Vec<&'a Opt>);

impl<'a> Options<'a> {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &'a Opt> {
        self.0.iter().copied()
    }

    pub fn named(&self, id: Id) -> impl Iterator<Item = &'a Opt> {
        self.iter().filter(move |opt| opt.id == id)
    }

    pub fn last_of(&self, ids: &[Id]) -> Option<&'a Opt> {
        self.iter().rfind(|opt| ids.contains(&opt.id))
    }

    pub fn last(&self, id: Id) -> Option<&'a Opt> {
        self.last_of(&[id])
    }

    pub fn has(&self, id: Id) -> bool {
        self.last(id).is_some()
    }

    /// Says whether `on` came after `off`, if the line has either.
    pub fn choice(&self, on: Id, off: Id) -> Option<bool> {
        self.last_of(&[on, off]).map(|opt| opt.id == on)
    }

    /// The last `on`, unless an `off` follows it.
    pub fn in_force(&self, on: Id, off: Id) -> Option<&'a Opt> {
        self.last_of(&[on, off]).filter(|opt| opt.id == on)
    }

    /// Whether an option has a trait, or passes on one that has.
    pub fn have(&self, wanted: Trait) -> bool {
        self.iter().any(|opt| opt.is_or_passes_on(wanted))
    }

    pub fn loads_plugin(&self) -> bool {
        let loads = |(tool, arg): &(Tool, &OsStr)| tool.effect_of(arg) == Effect::Plugin;
        self.iter().any(|opt| opt.effect == Effect::Plugin || opt.passed_on().iter().any(loads))
    }
}

/// Joins neighbouring stretches of quiet options into one.
pub fn merge_quiet(args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut merged: Vec<OsString> = Vec::new();
    for arg in args {
        if arg == QUIET_START && merged.last().is_some_and(|last| last == QUIET_END) {
            merged.pop();
        } else {
            merged.push(arg);
        }
    }
    merged
}
