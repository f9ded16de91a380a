//! Precompiles a prefix, and proves that a unit that is nothing but the prefix gets the same IR and warnings.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::super::clang::Clang;
use super::super::jobs::{Purpose, Ran};
use super::Choosing;
use super::opening::Candidate;
use super::prefix::{Prefix, absolute};
use super::tree::folder_of;
use crate::cache::{Kind, Store};
use crate::deps::Reads;
use crate::diagnostics::{self, without_colour};
use crate::formats::llvm::ir::Ir;
use crate::formats::text::directives::{HeaderName, Source};
use crate::job::{Arg, args, for_front_end};
use crate::sys::disk::entry::Digest;
use crate::text::concat_os;

/// Shows the state that the headers leave in force: visibility, sections, packing, floating point.
const PROBE: &str = include_str!("probe.hip");

#[derive(Serialize, Deserialize)]
pub struct Precompiled {
    pub content: Digest,
    /// The name by which it knows its list.
    pub list: BString,
    /// The macros of the line that made it.
    pub macros: Vec<OsString>,
    /// The macros that the headers saved and did not restore, as HIP's own do. It forgets what they held.
    pub left_pushed: Vec<BString>,
}

/// A list, as a source that seems to lie in a given folder, so that its quoted names are found and spelt
/// as the unit's are. Clang's driver wants its input to exist, so the name is `FOLDER/.` or `FOLDER/..`.
pub struct Listing {
    name: PathBuf,
    file: PathBuf,
    pub text: Vec<u8>,
}

impl Listing {
    pub fn new(choosing: &Choosing, candidate: &Candidate, name: &str, text: &[u8]) -> Result<Self> {
        let unit = choosing.unit;
        let folder =
            if candidate.needs_folder { folder_of(&unit.clang.reuse.source) } else { &unit.cache.local.root };
        let file = unit.clang.run.new_file("h");
        fs::write(&file, text)?;
        Ok(Self { name: concat_os!(folder, "/", name).into(), file, text: text.to_vec() })
    }

    /// The compile's line, with the list for its source and `action` for its front end.
    pub fn args(&self, clang: &Clang, flags: Vec<Arg>, output: &Path, action: Vec<Arg>) -> Vec<Arg> {
        let mut own = clang.action_into(output);
        own.pop();
        let remap = args!["-remap-file", concat_os!(self.name, ";", self.file)];
        [flags, own, for_front_end([remap, action].concat()), args!["-Qunused-arguments", &self.name]]
            .concat()
    }

    pub fn is_own(&self, path: &Path) -> bool {
        path == self.file || path == self.name || self.name.strip_prefix(".").is_ok_and(|name| name == path)
    }

    /// Leaves only the names that it looks up.
    pub fn take_out_of(&self, reads: &mut Reads) {
        reads.sources.retain(|path| !self.is_own(path));
        let source = Source::new(&self.text);
        let in_line = |text: &[u8]| {
            text.find_iter("<").filter_map(|at| HeaderName::at_start_of(&text[at..])).collect::<Vec<_>>()
        };
        reads.looked_up.extend(source.lines().flat_map(|line| in_line(line.rest)).map(|header| header.name));
    }

    /// The first of its lines that a message names.
    pub fn line_in(&self, said: &[u8]) -> Option<usize> {
        let said = without_colour(said);
        let (_, rest) = said.split_once_str(&[self.name.as_os_str().as_encoded_bytes(), b":"].concat())?;
        rest.split_once_str(":")?.0.to_str().ok()?.parse().ok()
    }
}

/// Each message's first line, less those that are about options, which every compile repeats.
fn heads(said: &[u8]) -> Vec<Vec<u8>> {
    let is_about_code = |head: &Vec<u8>| {
        head.split_str(": ").next().is_some_and(|place| place.contains(&b':'))
            || !head.contains_str("warning: ")
            || head.contains_str("[-W#")
    };
    let said = without_colour(said);
    let messages = diagnostics::split(&said)
        .into_iter()
        .filter(|one| ![diagnostics::Kind::Count, diagnostics::Kind::Other].contains(&one.kind));
    let is_about_options = |head: &Vec<u8>| {
        !is_about_code(head) && ["clang", "option", "argument"].iter().any(|word| head.contains_str(word))
    };
    messages.map(|one| one.head.trim().to_vec()).filter(|head| !is_about_options(head)).collect()
}

/// A precompiled header would not say it again.
pub fn complaint(said: &[u8]) -> Option<String> {
    let head = heads(said).into_iter().next()?;
    let (_, message) =
        head.split_once_str("/..:").and_then(|(_, rest)| rest.split_once_str(": ")).unwrap_or((b"", &head));
    Some(format!("clang says \"{}\"", message.as_bstr()))
}

/// Pops each macro that the headers may have left pushed, and shows what it then holds.
fn pop_probes(pushed: &[BString]) -> String {
    let probe = |(number, name): (usize, &BString)| {
        format!(
            "#undef {name}\n#define {name} hipdrv_unchanged\n#pragma pop_macro(\"{name}\")\nHIPDRV_SHOW(hipdrv_macro_{number}, {name})\n"
        )
    };
    pushed.iter().enumerate().map(probe).collect()
}

/// A proof's IR less what `pop_probes` added, and the macros that those found to be left pushed.
fn take_proof(file: &Path, pushed: &[BString]) -> Option<(Digest, Vec<BString>)> {
    let text = (fs::read(file).ok()?, fs::remove_file(file)).0;
    let (probes, rest): (Vec<&[u8]>, Vec<&[u8]>) =
        text.lines_with_terminator().partition(|line| line.starts_with(b"@hipdrv_macro_"));
    let was_popped = |number: usize| {
        probes.iter().any(|line| {
            line.starts_with(format!("@hipdrv_macro_{number} ").as_bytes())
                && line.contains_str("hipdrv_unchanged")
        })
    };
    let left =
        pushed.iter().enumerate().filter(|(number, _)| !was_popped(*number)).map(|(_, name)| name.clone());
    Some((Ir::read(&rest.concat()[..], &[]).ok()?.unordered, left.collect()))
}

impl Choosing<'_, '_> {
    /// We check the headers' contents ourselves: clang accepts an edit that keeps size and time, and refuses
    /// a mere `touch`. It sets the line's macros after the headers, so those that they changed are left out.
    pub fn flags_to_use(&self, prefix: &Prefix, made: &Precompiled, file: &Path) -> Vec<Arg> {
        let mut macros: BTreeMap<&OsString, Option<&OsString>> =
            made.macros.iter().map(|name| (name, None)).collect();
        macros.extend(self.setting.macros.iter().map(|(name, definition)| (name, definition.as_ref())));
        macros.retain(|name, _| !prefix.touched.contains(name));
        let set = macros.into_iter().flat_map(|(name, definition)| {
            [concat_os!("-U", name)].into_iter().chain(definition.map(|text| concat_os!("-D", text)))
        });
        let flags = self.unit.clang.reuse.flags_without_macros.iter().cloned().chain(set).map(Arg::from);
        flags.chain(for_front_end(args!["-fno-validate-pch", "-include-pch", file])).collect()
    }

    /// None after a failure that says nothing of the headers. The inner error says why they must not be used.
    pub async fn precompile(
        &self,
        candidate: &Candidate,
        prefix: &Prefix,
        is_early: bool,
    ) -> Result<Option<Result<Precompiled, String>>> {
        let (clang, run, cache) = (&self.unit.clang, &self.unit.clang.run, self.unit.cache);
        let (list, file) = (Listing::new(self, candidate, "..", &candidate.list)?, run.new_file("pch"));
        // Clang reads the list again for the line of an `#include`, and there is no such file.
        let mut action = args!["-emit-pch", "-fno-pch-timestamp", "-fmodules-embed-all-files"];
        action.extend(is_early.then(|| "-fpch-instantiate-templates".into()));
        let (emit, reports) = clang.reporting_job(
            Purpose::Precompile,
            list.args(clang, clang.flags(), &file, action),
            run.new_file("d"),
            true,
        );
        let probe = Listing::new(
            self,
            candidate,
            ".",
            &[&candidate.list, PROBE.as_bytes(), pop_probes(&prefix.pushed).as_bytes()].concat(),
        )?;
        let irs = [(); 2].map(|()| run.new_file("ll"));
        let prove = |flags: Vec<Arg>, ir: &Path| {
            let flags = [flags, args!["-g0", "-Wno-error"]].concat();
            clang.job(
                Purpose::Prove,
                probe.args(clang, flags, ir, args!["-emit-llvm", "-disable-llvm-passes"]),
            )
        };
        let [emitted, plain] = run.all([emit, prove(clang.flags(), &irs[0])]).await?;
        if let Some(why) = complaint(&emitted.said()) {
            return Ok(Some(Err(why)));
        }
        let Some(mut reads) = clang.reads(&emitted, &reports) else { return Ok(None) };
        let made = Precompiled {
            content: Digest::default(),
            list: absolute(&clang.reuse.location.current_folder, &list.name),
            macros: self.setting.macros.keys().cloned().collect(),
            left_pushed: Vec::new(),
        };
        let reused = run.one(prove(self.flags_to_use(prefix, &made, &file), &irs[1])).await?;
        list.take_out_of(&mut reads);
        let was_killed = [&plain, &reused].iter().any(|ran| ran.finished.exit.status.code().is_none());
        // No file may have changed since the prefix was examined.
        if was_killed || clang.snapshot(&reads, None).is_err() {
            return Ok(None);
        }
        let outcome = |ran: &Ran, ir: &Path| {
            let messages = heads(&ran.said())
                .into_iter()
                .map(|head| head.split_once_str(": ").map_or(head.clone(), |(_, text)| text.to_vec()));
            (ran.succeeded().then(|| take_proof(ir, &prefix.pushed)).flatten(), messages.collect::<Vec<_>>())
        };
        let (wanted, got) = (outcome(&plain, &irs[0]), outcome(&reused, &irs[1]));
        let precompiled = match wanted.0 {
            None => Some(Err(complaint(&plain.said()).unwrap_or("they do not compile on their own".into()))),
            Some((ir, _)) if got.0.is_none_or(|(other, _)| other != ir) => {
                Some(Err("precompiling them changes what they define".into()))
            }
            Some((_, left)) if !left.is_empty() && prefix.has_macro_that_pops => {
                Some(Err(format!("they leave {} pushed", left[0])))
            }
            _ if wanted.1 != got.1 => Some(Err("precompiling them changes their warnings".into())),
            Some((_, left_pushed)) => cache
                .local
                .add_content(Kind::PrecompiledContent, &file)
                .ok()
                .map(|content| Ok(Precompiled { content, left_pushed, ..made })),
        };
        let _ = fs::remove_file(file);
        Ok(precompiled)
    }
}
