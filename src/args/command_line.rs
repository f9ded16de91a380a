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

impl Scope {
    pub fn names_gpu(&self) -> bool {
        matches!(self, Self::Named(name) if name.starts_with("gfx"))
    }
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

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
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

    pub fn is_source(&self) -> bool {
        self.language() != Language::Linker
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

    /// Whether its value is the path of a header, or of a folder of them.
    pub fn names_header_path(&self) -> bool {
        Trait::BeforeHeaderPath.matches(self.id.name()) || self.id == Id::IncludeMacros
    }

    /// Whether the host's jobs get it, on a host with this triple.
    pub fn is_for_host(&self, triple: &str) -> bool {
        match &self.scope {
            Scope::Named(name) => triple.split('-').next() == Some(name),
            scope => *scope != Scope::Device,
        }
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
        let args = match self.id {
            Id::Mllvm | Id::Xclang => vec![self.id.name().into(), self.value.clone()],
            _ => self.args.clone(),
        };
        self.for_clang(args)
    }

    /// Returns the arguments for one clang call, which is not to call a quiet option unused.
    pub fn for_clang(&self, args: Vec<OsString>) -> Vec<OsString> {
        if self.quiet { [vec![QUIET_START.into()], args, vec![QUIET_END.into()]].concat() } else { args }
    }
}

impl CommandLine {
    pub fn inputs(&self) -> impl DoubleEndedIterator<Item = &Input> {
        self.items.iter().filter_map(|item| if let Item::Input(input) = item { Some(input) } else { None })
    }

    pub fn inputs_mut(&mut self) -> impl Iterator<Item = &mut Input> {
        self.items.iter_mut().filter_map(|item| if let Item::Input(it) = item { Some(it) } else { None })
    }

    /// Lists the inputs, each with its index among the items.
    pub fn numbered_inputs(&self) -> impl Iterator<Item = (usize, &Input)> {
        let items = self.items.iter().enumerate();
        items.filter_map(|(at, item)| if let Item::Input(input) = item { Some((at, input)) } else { None })
    }

    pub fn sources(&self) -> impl DoubleEndedIterator<Item = &Input> {
        self.inputs().filter(|input| input.is_source())
    }

    pub fn has_hip(&self) -> bool {
        self.inputs().any(Input::is_hip)
    }

    /// Returns the options of every side.
    pub fn options(&self) -> Options<'_> {
        let items = self.items.iter();
        Options(items.filter_map(|item| if let Item::Opt(opt) = item { Some(opt) } else { None }).collect())
    }

    pub fn options_mut(&mut self) -> impl Iterator<Item = &mut Opt> {
        self.items.iter_mut().filter_map(|item| if let Item::Opt(opt) = item { Some(opt) } else { None })
    }

    pub fn remove_options(&mut self, is_unwanted: impl Fn(&Opt) -> bool) {
        self.items.retain(|item| !matches!(item, Item::Opt(opt) if is_unwanted(opt)));
    }

    /// Returns a plain link with its `-Xarch_` options applied, if it has any. Builds repeat their compile
    /// flags there, and clang refuses some that hipdrv takes.
    pub fn as_host_link(&self) -> Option<Self> {
        let is_plain = self.sources().next().is_none()
            && !self.options().iter().any(|opt| matches!(opt.route, Route::Whole(_)) || opt.id == Id::Rdc);
        let mut line = self.clone();
        line.remove_options(|opt| opt.scope == Scope::Device || opt.scope.names_gpu());
        for opt in line.options_mut().filter(|opt| opt.scope == Scope::Host) {
            opt.args = Opt { quiet: false, ..opt.clone() }.unwrapped();
            (opt.scope, opt.quiet) = (Scope::All, true);
        }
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

    pub fn filter(&self, keep: impl Fn(&Opt) -> bool) -> Self {
        Self(self.iter().filter(|opt| keep(opt)).collect())
    }

    pub fn for_gpu(&self, gpu: &Gpu) -> Self {
        self.filter(|opt| match &opt.scope {
            Scope::Named(name) => gpu.answers_to(name),
            scope => *scope != Scope::Host,
        })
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

    pub fn has_any(&self, ids: &[Id]) -> bool {
        self.last_of(ids).is_some()
    }

    /// Returns the value of the last such option.
    pub fn value(&self, id: Id) -> Option<Cow<'a, str>> {
        self.last(id).map(Opt::text)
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
