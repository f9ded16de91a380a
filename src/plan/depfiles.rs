//! `-M`, `-MD` and their kin. Each job lists what it read, and the user gets the union, since a
//! header that only device code includes must rebuild the object too.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::compile::Product;
use super::planner::{LinkParts, Planner};
use super::unit::TranslationUnit;
use crate::args::{Gpu, Id, Input, Language, Phase, Sides};
use crate::formats::text::depfile;
use crate::job::step::{JoinDepfiles, Step};
use crate::job::{Arg, Depfile, FileId};
use crate::text::{as_operand, concat_os, os};

impl Planner<'_> {
    pub fn lists_system_headers(&self) -> bool {
        let listed = self.options.last_of(&[Id::Dependencies, Id::UserDependencies]);
        let kind = listed.or(self.options.last_of(&[Id::WriteDependencies, Id::WriteUserDependencies]));
        kind.is_none_or(|opt| opt.id == Id::Dependencies || opt.id == Id::WriteDependencies)
    }

    /// The depfile of one job, if the line asks for dependencies.
    pub fn depfile(&mut self, unit: &TranslationUnit, gpu: Option<&Gpu>) -> Option<Depfile> {
        let input = unit.input;
        let only_lists = self.invocation.phase == Phase::Dependencies;
        let writes = self.options.has_any(&[Id::WriteDependencies, Id::WriteUserDependencies]);
        let is_preprocessed = match input.language() {
            Language::Hip => true,
            Language::CFamily => !matches!(input.extension(), "i" | "ii"),
            _ => input.extension() == "S",
        };
        if !(only_lists || writes && is_preprocessed) {
            return None;
        }
        let side = gpu.map_or("host".to_owned(), |gpu| gpu.id.to_string());
        let file = self.scratch(concat_os!(input.stem(), format!("-{side}.d")));
        if let Some(path) = self.depfile_name(input) {
            self.add_to_named(&path, input, file);
        }
        Some(Depfile { file, lists_system_headers: self.lists_system_headers() })
    }

    /// Plans `-M` and `-MM`: one rule for the source, with the headers of every side. As with clang, `-MF`
    /// leaves the output empty.
    pub fn list_dependencies(&mut self, unit: &TranslationUnit) -> Result<LinkParts> {
        let (input, sides) = (unit.input, self.invocation.sides);
        let gpus = self.gpus.iter().filter(|_| input.is_hip() && sides != Sides::Host).map(Some);
        let mut parts = Vec::new();
        for gpu in gpus.chain((sides != Sides::Device || !input.is_hip()).then_some(None)) {
            let command = self.compile(unit, gpu, Product::AsAsked, None, None);
            // Such a compile writes no output, and its depfile is the first file that it names.
            parts.splice(..0, command.args.iter().find_map(Arg::file).map(Arg::from));
        }
        parts.retain(|_| !self.options.has(Id::DepfileName));
        let output = self.output("-")?;
        self.step(None, Step::Depfile(JoinDepfiles { parts, ..self.union(output, input) }));
        Ok(LinkParts::default())
    }

    fn depfile_name(&self, input: &Input) -> Option<PathBuf> {
        match (self.options.last(Id::DepfileName), &self.invocation.output) {
            (Some(named), _) => Some(named.path().into()),
            _ if self.invocation.phase == Phase::Dependencies => None,
            (_, Some(output)) => Some(output.with_extension("d")),
            (_, None) => Some(concat_os!(input.stem(), ".d").into()),
        }
    }

    fn target(&self, input: &Input) -> OsString {
        let quoted = |name: &Path| os(&depfile::quote(name.as_os_str().as_bytes()));
        let named = self.options.iter().filter_map(|opt| match opt.id {
            Id::DepfileTarget => Some(opt.value.clone()),
            Id::DepfileQuotedTarget => Some(quoted(opt.path())),
            _ => None,
        });
        let named: Vec<OsString> = named.collect();
        match &self.invocation.output {
            _ if !named.is_empty() => named.join(" ".as_ref()),
            Some(output) if self.invocation.phase != Phase::Dependencies => quoted(output),
            _ => quoted(concat_os!(input.stem(), ".o").as_ref()),
        }
    }

    /// Starts the step that writes `output`, with no parts yet.
    fn union(&self, output: FileId, input: &Input) -> JoinDepfiles {
        let phony = self.options.has(Id::PhonyTargets);
        JoinDepfiles {
            output: output.into(),
            target: self.target(input),
            phony,
            spaced: phony && self.facts.major < 16,
            source: Vec::from_iter(phony.then(|| as_operand(&input.path).into())),
            parts: Vec::new(),
        }
    }

    fn add_to_named(&mut self, path: &Path, input: &Input, part: FileId) {
        let at = self.depfiles.iter().position(|(known, _)| known == path).unwrap_or(self.depfiles.len());
        if at == self.depfiles.len() {
            let output = self.side_output(path);
            self.depfiles.push((path.to_owned(), self.union(output, input)));
        }
        let (union, source) = (&mut self.depfiles[at].1, as_operand(&input.path).into());
        union.source.extend((union.phony && !union.source.contains(&source)).then_some(source));
        // The host comes last among a source's jobs, and first in the list, which then starts as clang's.
        union.parts.insert(0, part.into());
    }
}
