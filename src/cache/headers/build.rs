//! Precompiles a run of includes, and checks that it is safe to use.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use clap_lex::OsStrExt as _;

use super::names::{Names, Use};
use super::opening::Opening;
use super::{Record, flags_to_use, list_text};
use crate::cache::compile::Compiling;
use crate::cache::observe::{Observation, Reads};
use crate::cache::snapshot::Snapshot;
use crate::formats::directives::{Line, Source, identifier};
use crate::plan::{Arg, Bypass, Command, HeaderSetting, args, for_front_end};
use crate::text::os;

const C_HEADERS: &str = "assert complex ctype dlfcn errno fcntl fenv float inttypes limits locale math pthread \
    setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings time unistd wchar wctype immintrin";
/// Shows a visibility or section that the headers left in force, which a precompiled header forgets.
const PROBE_TAIL: &[u8] = b"
#ifdef __HIP_DEVICE_COMPILE__
#define HIPDRV_SIDE __attribute__((device))
__attribute__((global)) void hipdrv_kernel() {}
#else
#define HIPDRV_SIDE
#endif
HIPDRV_SIDE void hipdrv_function() {}
HIPDRV_SIDE int hipdrv_data = 1, hipdrv_zero;
HIPDRV_SIDE extern const int hipdrv_constant = 1;
";

/// The C and C++ libraries and HIP itself, which our tests cover.
fn is_trusted(name: &[u8]) -> bool {
    let is_c = |stem: &[u8]| C_HEADERS.split_ascii_whitespace().any(|known| known.as_bytes() == stem);
    !name.iter().any(|byte| b"./".contains(byte))
        || name.strip_suffix(b".h").is_some_and(is_c)
        || (name.starts_with(b"hip/") || name.starts_with(b"sys/")) && !name.contains_str("..")
}

/// The source's own `#include` must do nothing the second time.
fn is_guarded(header: &Path) -> bool {
    let source = Source::new(&fs::read(header).unwrap_or_default());
    let lines: Vec<_> = source.lines().collect();
    let is = |at: Option<&Line>, name: &[u8]| at.is_some_and(|line| line.directive == Some(name));
    lines.iter().any(|line| line.directive == Some(b"pragma") && line.rest == b"once")
        || is(lines.first(), b"ifndef") && is(lines.get(1), b"define") && is(lines.last(), b"endif")
}

/// Macros that clang's driver, or a script in its place, adds to those of the line.
fn added_macros<'a>(reads: &'a Reads, setting: &HeaderSetting) -> Vec<&'a [u8]> {
    let definitions = reads.cc1.windows(2).filter_map(|pair| {
        let joined = pair[0].strip_prefix("-D").or(pair[0].strip_prefix("-U"))?;
        Some(if joined.is_empty() { &*pair[1] } else { joined })
    });
    let names = definitions.map(|definition| identifier(definition.as_encoded_bytes()).0);
    names.filter(|name| setting.macros.iter().all(|(own, _)| own.as_encoded_bytes() != *name)).collect()
}

impl Compiling<'_> {
    /// None after a failure that says nothing of the headers themselves.
    pub(super) fn build(
        &self,
        setting: &HeaderSetting,
        opening: &Opening,
        list: &Path,
    ) -> Result<Option<Record>> {
        let (file, depfile) = (self.task.private_file("pch"), self.task.private_file("pch.d"));
        // Each user of the header would otherwise instantiate the templates that the headers themselves
        // use, which is half of a small file's compile.
        let action = for_front_end(args!["-emit-pch", "-fpch-instantiate-templates"]);
        let args = self.compile.flags.iter().map(Arg::from).chain(action).chain(args![
            "-S",
            "-Qunused-arguments",
            "-o",
            &file,
            "-x",
            "hip",
            list
        ]);
        self.cache.files.wait_for_tick();
        let observation = Observation {
            task: self.task,
            program: &self.compile.program,
            args: args.collect(),
            depfile: &depfile,
            lists_system_headers: true,
        };
        let observed = observation.run()?;
        let speaks_of_headers =
            fs::read(self.task.stderr()).is_ok_and(|text| text.contains_str("In file included from"));
        let Some(mut reads) = observed.reads else {
            let content = Err("they do not compile on their own".into());
            return Ok(speaks_of_headers.then(|| Record {
                snapshot: Snapshot::default(),
                names: Names::default(),
                content,
            }));
        };
        reads.forget(list);
        let others = std::mem::take(&mut reads.others);
        // Device libraries play no part in it; the choice of GCC does.
        reads.others = others.into_iter().filter(|path| path.is_dir()).collect();
        let recorded = Snapshot::record(&reads, None, &self.cache.files);
        let (snapshot, mut problem) = match recorded {
            Ok(snapshot) => (snapshot, speaks_of_headers.then(|| "they give warnings".to_owned())),
            Err(Bypass::EditedMeanwhile) => return Ok(None),
            Err(reason) => {
                (Snapshot::default(), Some(format!("one of them cannot be cached: {}", reason.describe().1)))
            }
        };
        let Some(names) = Names::of(reads.sources.iter().map(|path| &**path), &added_macros(&reads, setting))
        else {
            return Ok(None);
        };
        problem = problem.or_else(|| {
            self.users_header(&reads)
                .map(|path| format!("they include {}, which is not the toolchain's", path.display()))
        });
        problem = problem
            .or_else(|| names.has(b"__BASE_FILE__", Use::Mentioned).then(|| "they use __BASE_FILE__".into()));
        if problem.is_none() {
            problem = self.probe(setting, opening, &reads, &file)?;
        }
        let content = match problem {
            Some(problem) => Err(problem),
            None => match self.cache.store.add_content(&file) {
                Ok(digest) => Ok(digest),
                Err(_) => return Ok(None),
            },
        };
        let _ = fs::remove_file(file);
        self.cache.count("headers_built", content.is_ok().into());
        Ok(Some(Record { snapshot, names, content }))
    }

    /// A header of the user's may stand in for one that the toolchain's include.
    fn users_header<'r>(&self, reads: &'r Reads) -> Option<&'r PathBuf> {
        let internal = reads
            .cc1
            .windows(2)
            .filter(|pair| pair[0] == "-internal-isystem")
            .map(|pair| PathBuf::from(&pair[1]));
        let folders = self.cache.tools.include_folders.iter().cloned().chain(internal);
        let folders: BTreeSet<PathBuf> =
            folders.flat_map(|folder| [folder.canonicalize().ok(), Some(folder)]).flatten().collect();
        let is_inside = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
        reads
            .sources
            .iter()
            .find(|path| !is_inside(path) && !path.canonicalize().is_ok_and(|real| is_inside(&real)))
    }

    /// Any other library must give the same globals with and without its precompiled header.
    fn probe(
        &self,
        setting: &HeaderSetting,
        opening: &Opening,
        reads: &Reads,
        file: &Path,
    ) -> Result<Option<String>> {
        let untrusted: Vec<PathBuf> = opening
            .includes
            .iter()
            .filter(|one| !is_trusted(&one.name))
            .map(|one| os(&one.name).into())
            .collect();
        if untrusted.is_empty() {
            return Ok(None);
        }
        let is_found_guarded = |name: &&PathBuf| {
            reads.sources.iter().filter(|path| path.ends_with(name)).any(|path| is_guarded(path))
        };
        if let Some(name) = untrusted.iter().find(|name| !is_found_guarded(name)) {
            return Ok(Some(format!("{} has no include guard", name.display())));
        }
        let (source, ir) = (self.task.private_file("probe.hip"), self.task.private_file("probe.ll"));
        fs::write(&source, [list_text(&opening.includes), PROBE_TAIL.to_vec()].concat())?;
        let globals = |flags: Vec<Arg>| -> Result<Option<BTreeSet<Vec<u8>>>> {
            let action =
                args!["-S", "-emit-llvm", "-g0", "-w", "-cuid=probe", "-o", &ir, "-x", "hip", &source];
            let args = [flags, for_front_end(args!["-disable-llvm-passes"]), action].concat();
            let exit = self
                .task
                .launch(&Command { program: self.compile.program.clone(), args, stdin: None })
                .run()?;
            Ok(fs::read(&ir).ok().filter(|_| exit.status.success()).map(|text| globals_of(&text)))
        };
        let plain = globals(self.compile.flags.iter().map(Arg::from).collect())?;
        let is_same = plain.is_some() && plain == globals(flags_to_use(&setting.flags_without_macros, file))?;
        Ok((!is_same).then(|| "precompiling them changes what they define".into()))
    }
}

/// Each variable and function that the IR defines, with its linkage, and any section set by a pragma.
fn globals_of(ir: &[u8]) -> BTreeSet<Vec<u8>> {
    let summary = |line: &[u8]| match line {
        // Numbers depend on the order of emission.
        [b'@', rest @ ..] if !line.contains_str(" private ") && !rest.starts_with(b"llvm.") => {
            let end = line.find(" global ").or(line.find(" constant ")).unwrap_or(line.len());
            Some(line[..end].to_vec())
        }
        _ if line.starts_with(b"define ") => {
            let name_end = line.find_byte(b'@').and_then(|at| Some(at + line[at..].find_byte(b'(')?))?;
            let section = line.split_once_str(" section ").and_then(|(_, rest)| rest.fields().next());
            Some([&line[..name_end], section.unwrap_or_default()].concat())
        }
        _ => line
            .contains_str("-section")
            .then(|| line.split_once_str("{").map_or(line, |(_, rest)| rest).to_vec()),
    };
    ir.lines().filter_map(summary).collect()
}
