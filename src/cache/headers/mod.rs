//! Header reuse: the toolchain headers that a unit opens with are precompiled once, for all units
//! that open alike.
//!
//! The user's own headers never go in. Clang's precompiled headers forget HIP state, such as which
//! static device variables the host uses, and the variable then silently vanishes.

mod build;
mod condition;
mod names;
mod opening;

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::compile::{Compiling, own_cpu};
use super::observe::Reads;
use super::results::{mentions, rewrite_lines};
use super::snapshot::Snapshot;
use crate::formats::depfile;
use crate::plan::{Arg, HeaderSetting, args, for_front_end};
use crate::sys::disk::entry::{Digest, digest_of};
use crate::sys::disk::replace;
use names::Names;
use opening::{Context, Include, Opening};

const STACK_LINE: &[u8] = b"In file included from ";

/// What is stored of one run of includes under one set of options.
#[derive(Serialize, Deserialize)]
pub struct Record {
    snapshot: Snapshot,
    names: Names,
    /// The precompiled header, or why these headers must not have one.
    content: Result<Digest, String>,
}

pub struct Precompiled {
    pub snapshot: Snapshot,
    flags: Vec<OsString>,
    file: PathBuf,
    /// The header that it was made from: one `#include` a line.
    list: PathBuf,
    includes: Vec<Include>,
}

fn list_text(includes: &[Include]) -> Vec<u8> {
    includes.iter().flat_map(|include| [b"#include <", &include.name[..], b">\n"].concat()).collect()
}

impl Compiling<'_> {
    pub fn precompiled_headers(&self) -> Result<Option<Precompiled>> {
        let setting = self
            .cache
            .settings
            .no_header_reuse
            .map_or(self.reuse.headers.as_ref().map_err(String::as_str), Err);
        let setting = match setting {
            Ok(setting) => setting,
            Err(why) => {
                self.cache.explain(self.task.job, || format!("no header reuse: {why}"));
                return Ok(None);
            }
        };
        let mut opening = self.opening(setting);
        let found = self.find_or_build(setting, &mut opening)?;
        self.cache.explain(self.task.job, || {
            let run =
                format!("the run of {} toolchain includes ends at {}", opening.includes.len(), opening.end);
            found.as_ref().map_or_else(
                |why| format!("no header reuse: {why}; {run}"),
                |_| format!("headers reused; {run}"),
            )
        });
        Ok(found.ok())
    }

    fn opening(&self, setting: &HeaderSetting) -> Opening {
        let env = self.cache.env;
        let real = |folder: &PathBuf| fs::canonicalize(folder).ok();
        let toolchain: Vec<PathBuf> = self.cache.tools.include_folders.iter().filter_map(real).collect();
        let system = [setting.system_folders.clone(), env.folders("CPLUS_INCLUDE_PATH")].concat();
        let system_too: Vec<PathBuf> = system.iter().filter_map(real).collect();
        // A folder given both ways is searched where the system's are.
        let mut folders = [setting.folders.clone(), env.folders("CPATH")].concat();
        folders.retain(|folder| real(folder).is_some_and(|folder| !system_too.contains(&folder)));
        folders.extend(system);
        folders.retain(|folder| real(folder).is_some_and(|folder| !toolchain.contains(&folder)));
        let context = Context {
            quote_folders: &setting.quote_folders,
            folders: &folders,
            macros: &setting.macros,
            on_device: setting.on_device,
        };
        Opening::of(&self.reuse.source, &context)
    }

    fn find_or_build(
        &self,
        setting: &HeaderSetting,
        opening: &mut Opening,
    ) -> Result<Result<Precompiled, String>> {
        let (cache, store) = (self.cache, &self.cache.store);
        if opening.includes.is_empty() {
            return Ok(Err("there is none to precompile".into()));
        }
        let text = list_text(&opening.includes);
        let cpu = self.reuse.uses_own_cpu.then(own_cpu);
        let key = digest_of(&(cache.tools.clang, cache.settings.variables, &self.compile.flags, &text, cpu));
        let list = store.path(&key, "h");
        let has_list = || {
            fs::read(&list).is_ok_and(|found| found == text)
                || replace(&list, |out| out.write_all(&text)).is_ok()
        };
        let is_current = |record: &Record| {
            record.snapshot.first_change(&cache.files).is_none()
                && record.content.iter().all(|digest| store.has_content(digest))
        };
        let stored = || store.read::<Record>(&key, "headers").filter(is_current);
        let record = match stored() {
            Some(record) => record,
            // Precompiling costs more than a compile, so it waits for a second sight.
            None => match store.mark(&key, "seen") {
                Ok((_, false)) => return Ok(Err("this is their first sight".into())),
                Ok((turn, true)) if turn.try_lock().is_ok() && has_list() => match stored() {
                    Some(record) => record,
                    None => match self.build(setting, opening, &list)? {
                        Some(record) => {
                            store.write(&key, "headers", &record);
                            record
                        }
                        None => return Ok(Err("they could not be precompiled".into())),
                    },
                },
                _ => return Ok(Err("another job is precompiling them".into())),
            },
        };
        if let Some(broken) =
            opening.assumptions.iter().find(|one| record.names.has(&one.name, one.forbidden)).cloned()
        {
            opening.cut_at(&broken);
            return self.find_or_build(setting, opening);
        }
        Ok(record.content.and_then(|digest| {
            has_list().then_some(()).ok_or("the cache cannot be written to")?;
            let (flags, includes) = (setting.flags_without_macros.clone(), opening.includes.clone());
            Ok(Precompiled {
                snapshot: record.snapshot,
                flags,
                file: store.content_path(&digest),
                list: list.clone(),
                includes,
            })
        }))
    }
}

/// We check the headers' contents ourselves: clang accepts an edit that keeps size and time, and
/// refuses a mere `touch`.
fn flags_to_use(flags: &[OsString], file: &Path) -> Vec<Arg> {
    flags
        .iter()
        .map(Arg::from)
        .chain(for_front_end(args!["-fno-validate-pch", "-include-pch", file]))
        .collect()
}

impl Precompiled {
    pub fn flags(&self) -> Vec<Arg> {
        flags_to_use(&self.flags, &self.file)
    }

    /// Makes a job's depfile and messages what they would be without us. None if that cannot be done.
    pub fn hide(&self, job: &Compiling, mut reads: Reads) -> Option<Reads> {
        reads.forget(&self.file);
        reads.forget(&self.list);
        let (path, source) = (job.depfile(), &job.reuse.source);
        let names = depfile::prerequisites(&fs::read(&path).ok()?);
        let is = |name: &[u8], path: &Path| {
            Path::new(&crate::text::os(name)) == path.strip_prefix(".").unwrap_or(path)
        };
        let mut names: Vec<&[u8]> = names
            .iter()
            .map(Vec::as_slice)
            .filter(|name| !is(name, &self.list) && !is(name, &self.file))
            .collect();
        names.sort_by_key(|name| !is(name, source));
        let mut text = Vec::new();
        depfile::write(&mut text, depfile::JOB_TARGET.as_bytes(), &names, &[])
            .and_then(|()| fs::write(&path, text))
            .ok()?;

        let (messages, root) = (job.task.stderr(), &job.cache.store.root);
        if mentions(&messages, root) {
            // Clang shows the whole precompiled header as included by the source's first line.
            let first_line = [STACK_LINE, source.as_os_str().as_encoded_bytes(), b":1:\n"].concat();
            let mut held = Vec::new();
            let rewrite = |line: &[u8], out: &mut dyn Write| {
                if line.ends_with(&first_line) {
                    return out.write_all(&std::mem::replace(&mut held, line.to_vec()));
                }
                let (before, stack) = (std::mem::take(&mut held), self.true_stack(line));
                match stack {
                    Some(stack) => out
                        .write_all(&[before.strip_suffix(&*first_line).unwrap_or(&before), &stack].concat()),
                    None => out.write_all(&[&before, line].concat()),
                }
            };
            rewrite_lines(&messages, rewrite).ok()?;
        }
        (!mentions(&messages, root) && !mentions(&path, root)).then_some(reads)
    }

    /// "In file included from LIST:2:" becomes the user's own lines that include the same header.
    fn true_stack(&self, line: &[u8]) -> Option<Vec<u8>> {
        let place = line.strip_prefix(STACK_LINE)?.strip_prefix(self.list.as_os_str().as_encoded_bytes())?;
        let number: usize = place.strip_prefix(b":")?.strip_suffix(b":\n")?.to_str().ok()?.parse().ok()?;
        let lines = self.includes.get(number.checked_sub(1)?)?.stack.iter().flat_map(|(file, number)| {
            [STACK_LINE, file.as_os_str().as_encoded_bytes(), format!(":{number}:\n").as_bytes()].concat()
        });
        Some(lines.collect())
    }
}
