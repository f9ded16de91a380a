//! Compiles on this machine: with a precompiled header where one serves, and only as far as it must.

use std::fs::{self, File};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::back_end::Known;
use super::clang::{Attempt, FrontEnd};
use super::compile::{Code, Compiled, Unit};
use super::headers::{Pch, PchSelector, Reason, Selection};
use super::jobs::{Purpose, Ran};
use super::verify::Shortcut;
use crate::deps::{Reads, Snapshot};
use crate::formats::text::preprocessed;
use crate::job::Bypass;
use crate::trace::CauseKind;

/// Where showing the IR takes a job of its own, a compile must have taken this many times the least back end.
const WORTH_A_SECOND_FRONT_END: u32 = 10;

/// Why a compile was ended after its front end.
#[derive(Clone)]
enum Stop {
    Distrusted(Reason),
    Known(Arc<Known>),
}

impl<'a> Unit<'a> {
    pub fn against_header_reuse(&self) -> Option<&str> {
        let distrusted = || (!self.trusts(Shortcut::HeaderReuse)).then_some("it once made a difference");
        self.cache.settings.no_header_reuse.or_else(distrusted)
    }

    pub fn pch_selector(&self) -> Result<PchSelector<'a>, Reason> {
        match self.against_header_reuse() {
            Some(why) => Err(Reason::Off(why.into())),
            None => PchSelector::new(&self.clang, self.cache, &self.inputs.compiler),
        }
    }

    pub async fn compile_here(&self, selector: Result<PchSelector<'a>, Reason>) -> Result<Compiled> {
        let selection = match selector {
            Ok(selector) => selector.select().await?,
            Err(why) => Selection::Plain(why),
        };
        let headers = match selection {
            Selection::Pch(pch) => Some(pch),
            Selection::Plain(why) => {
                if self.cache.settings.asks_for_header_reuse {
                    self.clang.run.fall_back(CauseKind::NoHeaderReuse, why.to_string());
                }
                None
            }
        };
        if let Some(headers) = headers {
            match self.compile_with(Some(headers.clone())).await? {
                Ok(compiled) => {
                    self.cache.count("headers_reused", 1);
                    self.clang.run.note(format!("headers reused, up to {}", headers.end()));
                    return Ok(compiled);
                }
                Err(why) => self.clang.run.fall_back(CauseKind::NoHeaderReuse, why.to_string()),
            }
        }
        self.compile_with(None).await?.map_err(anyhow::Error::msg)
    }

    /// The inner error says why `headers` must not be used.
    async fn compile_with(&self, headers: Option<Arc<Pch>>) -> Result<Result<Compiled, Reason>> {
        let flags = headers.as_ref().map_or_else(|| self.clang.flags(), |headers| headers.flags.clone());
        let was_slow = self.last_run.as_ref().map_or(Duration::ZERO, |last| last.time)
            >= self.cache.settings.least_back_end_time * WORTH_A_SECOND_FRONT_END;
        let needs_ir = headers.is_some() || was_slow || self.has_twins();
        let mut may_skip = true;
        loop {
            let (unit, reused) = (self.clone(), headers.clone());
            let stop = move |front_end: &FrontEnd| match reused
                .as_ref()
                .and_then(|reused| reused.inspect(front_end).err())
            {
                Some(why) => Some(Stop::Distrusted(why)),
                None => may_skip
                    .then(|| unit.known_back_end(front_end, reused.as_deref()))?
                    .map(|known| Stop::Known(known.into())),
            };
            match self.clang.attempt(Purpose::Own, flags.clone(), needs_ir, stop).await? {
                Attempt::Stopped { why: Stop::Distrusted(why), .. } => return Ok(Err(why)),
                Attempt::Stopped { why: Stop::Known(known), front_end } => {
                    match self.skip_back_end(&known, &front_end, headers.as_deref()).await? {
                        Some(compiled) => return Ok(Ok(compiled)),
                        None => may_skip = false,
                    }
                }
                Attempt::Finished { ran, reads, front_end } => {
                    return self.finish(ran, reads, front_end.as_deref(), headers.as_deref()).await;
                }
            }
        }
    }

    /// Takes a compile that ran to its end for the job's result.
    pub async fn finish(
        &self,
        ran: Ran,
        mut reads: Option<Box<Reads>>,
        front_end: Option<&FrontEnd>,
        headers: Option<&Pch>,
    ) -> Result<Result<Compiled, Reason>> {
        if let Some(headers) = headers {
            // Only a plain compile is sure to fail as clang does.
            let (Some(reads), Some(front_end)) = (&mut reads, front_end) else {
                return Ok(Err(Reason::CompileFailed));
            };
            let checked = headers.inspect(front_end).and_then(|()| headers.check_reads(reads));
            let hidden =
                checked.and_then(|()| headers.strip_pch_paths(reads, &self.clang.depfile(), &ran.stderr));
            if let Err(why) = hidden {
                return Ok(Err(why));
            }
        }
        let exit = self.clang.run.adopt(&ran)?;
        let known = headers.map(Pch::snapshot);
        let mut snapshot =
            reads.as_ref().ok_or(Bypass::HiddenInput).and_then(|reads| self.clang.snapshot(reads, known));
        let includes_files = match (front_end, &snapshot) {
            (Some(front_end), _) => front_end.summary.includes_files,
            (None, Ok(snapshot)) if self.may_have_own_assembly(snapshot) => {
                match self.clang.preprocess(true, Vec::new()).await? {
                    Some(unit) => preprocessed::assembly_reads_files(&unit.open()?),
                    None => true,
                }
            }
            _ => false,
        };
        if includes_files {
            snapshot = Err(Bypass::EmbeddedFile);
        }
        let mut compiled = Compiled {
            exit,
            ..Compiled::new(
                snapshot,
                reads.as_ref().map(|reads| &reads.cc1),
                self.code(front_end, headers.is_some()),
                ran.finished.time,
            )
        };
        if let Some((front_end, reads)) = front_end.zip(reads).filter(|_| !includes_files)
            && let Some(read) = self.clang.files_read(&compiled.snapshot, &reads, known)
        {
            compiled.back_end =
                self.learn_back_end(&read, &reads.cc1, front_end, &ran.finished, headers).await?;
        }
        Ok(Ok(compiled))
    }

    fn may_have_own_assembly(&self, snapshot: &Snapshot) -> bool {
        let build = self.clang.run.build;
        let of_clang = &build.toolchain.facts.include_folders;
        let mut own =
            snapshot.sources().filter(|file| !of_clang.iter().any(|folder| file.path().starts_with(folder)));
        own.any(|file| build.files.scan(file.path(), file.stamp).is_none_or(|text| text.lookups.has_asm))
            || self.clang.compile.flags.iter().any(|flag| flag.to_string_lossy().contains("asm"))
    }

    /// Whether the job's output is an ELF file. Bitcode and assembly say more of where they came from.
    pub fn is_output_elf(&self) -> bool {
        let mut start = [0; 4];
        let output = crate::cache::outputs(&self.clang.task).next().and_then(|path| File::open(path).ok());
        output.is_some_and(|mut file| file.read_exact(&mut start).is_ok()) && start == object::elf::ELFMAG
    }

    /// Call once the output is in place.
    pub fn code(&self, front_end: Option<&FrontEnd>, reused_headers: bool) -> Code {
        let Some(FrontEnd { ir, .. }) = front_end else { return Code { reused_headers, ..Code::default() } };
        Code {
            reused_headers,
            same_for_versions: if ir.names_a_gpu || ir.includes_files {
                Vec::new()
            } else {
                ir.same_for_versions.clone()
            },
        }
    }

    /// Makes `said` and the depfile of a run of the preprocessor the job's own.
    pub fn adopt_instead(&self, said: &[u8], depfile: &std::path::Path) -> Result<()> {
        fs::write(self.clang.task.stderr(), said)?;
        Ok(fs::rename(depfile, self.clang.depfile())?)
    }
}
