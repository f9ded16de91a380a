//! Parses arguments into options and inputs, by the option table.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result, bail, ensure};
use clap_lex::OsStrExt as _;

use super::table::Shape;
use super::{CommandLine, Effect, Id, Input, Item, Opt, Route, Scope, Trait, lookup};
use crate::text::concat_os;

impl CommandLine {
    pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut args: VecDeque<OsString> = args.into_iter().collect();
        let mut items = Vec::new();
        let (mut named_language, mut only_inputs, mut quiet) = (None, false, false);
        while let Some(arg) = args.pop_front() {
            if arg.is_empty() {
                continue;
            }
            if only_inputs || arg == "-" || !arg.starts_with("-") {
                items.push(Item::Input(Input { path: arg.into(), named_language: named_language.clone() }));
                continue;
            }
            if arg == "--" {
                only_inputs = true;
                continue;
            }
            let opt = parse_option(arg, &mut || args.pop_front())?;
            match opt.id {
                Id::Language => named_language = Some(opt.value.clone()).filter(|name| name != "none"),
                Id::QuietStart | Id::QuietEnd => {
                    quiet = opt.id == Id::QuietStart;
                    continue;
                }
                Id::Wp if let Some(plain) = depfile_options(&opt.value) => {
                    plain.into_iter().rev().for_each(|arg| args.push_front(arg));
                    continue;
                }
                _ => {}
            }
            let opt = if opt.id == Id::Xarch { for_one_side(opt, &mut args)? } else { opt };
            items.push(Item::Opt(Opt { quiet, ..opt }));
        }
        Ok(Self { items })
    }

    /// Parses options that the user did not write. They are never reported as unused.
    pub fn implicit(args: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut line = Self::parse(args)?;
        line.options_mut().for_each(|opt| opt.quiet = true);
        Ok(line)
    }

    pub fn prepend(&mut self, other: Self) {
        self.items.splice(..0, other.items);
    }
}

fn parse_option(arg: OsString, next: &mut dyn FnMut() -> Option<OsString>) -> Result<Opt> {
    let mut opt = Opt {
        id: Id::Other,
        name: arg.to_string_lossy().into_owned().into(),
        value: OsString::new(),
        args: vec![arg.clone()],
        route: Route::Clang,
        effect: Effect::Unknown,
        scope: Scope::All,
        quiet: false,
        cxx_only: false,
    };
    let Some(spelling) = lookup::find(&arg) else {
        ensure!(!opt.is(Trait::LacksGpu), "{0} takes its GPU after '='\n  help: write {0}=gfx906", opt.name);
        return Ok(opt);
    };
    (opt.id, opt.name, opt.route, opt.effect) =
        (spelling.id, spelling.name.into(), spelling.row.route, spelling.row.effect);
    opt.value = arg.strip_prefix(spelling.text).unwrap_or_default().to_owned();
    let following = match spelling.row.shape {
        Shape::Flag | Shape::Joined => 0,
        Shape::JoinedOrNext => usize::from(opt.value.is_empty()),
        Shape::Next | Shape::JoinedAndNext => 1,
        Shape::Several(count) => count,
    };
    for _ in 0..following {
        opt.value = next().with_context(|| format!("argument to '{}' is missing", arg.display()))?;
        opt.args.push(opt.value.clone());
    }
    Ok(opt)
}

/// Reads the option behind `-Xarch_SIDE`. Its values come each behind the same `-Xarch_SIDE`.
fn for_one_side(outer: Opt, args: &mut VecDeque<OsString>) -> Result<Opt> {
    let (prefix, inner) = (&outer.args[0], &outer.value);
    let (wrapper, shown) = (prefix.display(), format!("{} {}", prefix.display(), inner.display()));
    let mut next = || {
        args.front().filter(|arg| *arg == prefix)?;
        args.pop_front();
        args.pop_front()
    };
    let Ok(opt) = parse_option(inner.clone(), &mut next) else {
        bail!("'{shown}' lacks a value\n  help: write '{shown} {wrapper} VALUE'");
    };
    let is_for_a_compile = match opt.route {
        Route::Clang | Route::Host | Route::Device | Route::Link | Route::Whole(_) => inner.starts_with("-"),
        Route::Own => opt.is(Trait::Machine),
        Route::Driver => opt.id == Id::XoffloadLinker || opt.effect == Effect::Messages,
    };
    ensure!(is_for_a_compile, "'{shown}' cannot be given to one side alone\n  help: remove '{wrapper}'");
    let scope = match &*prefix.strip_prefix(Id::Xarch.name()).unwrap_or_default().to_string_lossy() {
        "host" => Scope::Host,
        "device" => Scope::Device,
        name => Scope::Named(name.to_owned()),
    };
    Ok(Opt { scope, ..opt })
}

/// `-Wp,-MD,FILE` is the old way to write `-MD -MF FILE`.
fn depfile_options(value: &OsStr) -> Option<Vec<OsString>> {
    let [kind, file] = value.split(",").collect::<Vec<_>>()[..] else { return None };
    let is_depfile = kind == Id::WriteDependencies.name() || kind == Id::WriteUserDependencies.name();
    is_depfile.then(|| vec![kind.into(), concat_os!("-MF", file)])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::args::Language;
    use crate::text::os;

    fn parse(text: &str) -> Result<CommandLine> {
        CommandLine::parse(text.split(' ').map(OsString::from))
    }

    #[test]
    fn values_are_never_taken_for_inputs() {
        let line =
            parse("-I inc -o out.o -MF d -Xclang -load -Xclang p.so -segaddr a b k.hip -- -c").unwrap();
        let inputs: Vec<_> = line.inputs().map(|input| input.path.to_str().unwrap()).collect();
        assert_eq!(inputs, ["k.hip", "-c"]);
        assert_eq!(line.options().last(Id::Output).unwrap().value, "out.o");
    }

    #[test]
    fn a_language_holds_until_the_next() {
        let line = parse("a.cpp -xhip b.cpp - -x none c.o d.s").unwrap();
        let languages: Vec<_> = line.inputs().map(Input::language).collect();
        use Language::*;
        assert_eq!(languages, [CFamily, Hip, Hip, Linker, Assembly]);
    }

    #[test]
    fn an_option_for_one_side_takes_its_value_the_same_way() {
        let line = parse("-Xarch_device -mllvm -Xarch_device -opt -Xarch_device -O1").unwrap();
        let found: Vec<_> =
            line.options().iter().map(|opt| (opt.name.to_string(), opt.text().into_owned())).collect();
        assert_eq!(found, [("-mllvm".into(), "-opt".into()), ("-O".into(), "1".into())]);
        for wrong in ["-Xarch_device -mllvm -opt", "-Xarch_host -c", "-Xarch_device -mllvm -Xarch_device"] {
            assert!(parse(wrong).unwrap_err().to_string().contains("-Xarch_"), "{wrong}");
        }
    }

    #[test]
    fn a_line_written_out_parses_to_the_same_line() {
        let args: [&[u8]; 16] = [
            b"-I",
            b"-Ix",
            b"-D",
            b"a.hip",
            b"\xff.o",
            b"-o",
            b"-Xarch_host",
            b"-Xarch_gfx906",
            b"-mllvm",
            b"-O2",
            b"-f\xfe",
            b"-Wl,a,b",
            b"-",
            b"-lm",
            b"-segaddr",
            b"--start-no-unused-arguments",
        ];
        let mut rng = fastrand::Rng::with_seed(3);
        let mut parsed = 0;
        for _ in 0..5000 {
            let random: Vec<_> = (0..rng.usize(..8)).map(|_| os(args[rng.usize(..args.len())])).collect();
            if let Ok(line) = CommandLine::parse(random) {
                assert_eq!(CommandLine::parse(line.for_clang()).unwrap(), line);
                parsed += 1;
            }
        }
        assert!(parsed > 1000);
    }
}
