//! Precompiles a preamble, and proves that the preamble alone gives the same object and warnings with its PCH.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bstr::{BString, ByteSlice};
use futures_util::future::try_join;
use serde::{Deserialize, Serialize};

use super::examine::{PreambleInfo, absolute};
use super::preamble::Preamble;
use super::preamble_file::{PREAMBLE_NAME, PROBE_NAME, PreambleFile, headlines};
use super::replay::Warnings;
use super::{PchSelector, Reason};
use crate::cache::{Area, EntryName, Record, Store};
use crate::events::Purpose;
use crate::exec::ProcessOutput;
use crate::formats::elf::symbol_contents::first_difference;
use crate::job::{Arg, args, for_front_end};
use crate::sys::disk::entry::Digest;
use crate::text::concat_os;

/// This code shows the state that the headers leave in force: visibility, sections, packing, floating point.
const PROBE: &str = include_str!("probe.hip");

const PRECOMPILE: Purpose = Purpose("precompile");
const PROVE: Purpose = Purpose("prove");

/// The outcome of precompiling a preamble and proving its PCH.
#[derive(Serialize, Deserialize)]
pub struct Proof(pub Result<Precompiled, Reason>);

impl Record for Proof {
    const NAME: &'static str = "proof";
    const VERSION: u32 = 1;
}

/// A PCH that passed its proof.
#[derive(Default, Serialize, Deserialize)]
pub struct Precompiled {
    content: Digest,
    /// The PCH knows its preamble by this path.
    pub preamble_path: BString,
    /// The headers saved these macros and did not restore them, as HIP's own do. A PCH forgets what they held.
    pub left_pushed: Vec<BString>,
    /// The headers have lambdas right in these namespaces, and a PCH forgets how many. Each is given by a
    /// word that the mangled names of its members contain, which may be empty.
    pub lambda_scopes: BTreeSet<BString>,
    pub warnings: Warnings,
    /// The CPU time that it spared the probe's compile.
    pub saved: Duration,
}

impl Precompiled {
    pub fn content_name(&self) -> EntryName {
        EntryName::of_content(Area::Headers, self.content)
    }
}

/// Pops each macro that the headers may have left pushed, and shows what it then holds.
fn pop_probes(pushed: &[BString]) -> String {
    let probe = |(number, name): (usize, &BString)| {
        format!(
            "#undef {name}\n#define {name} hipdrv_unchanged\n#pragma pop_macro(\"{name}\")\nhipdrv_{number} {name}\n"
        )
    };
    pushed.iter().enumerate().map(probe).collect()
}

/// Reads the preprocessor's output for [`pop_probes`].
fn left_pushed(output: &[u8], pushed: &[BString]) -> Vec<BString> {
    let is_left = |number: &usize| !output.contains_str(format!("hipdrv_{number} hipdrv_unchanged"));
    (0..pushed.len()).filter(is_left).map(|number| pushed[number].clone()).collect()
}

/// Reads the output of `-dump-deserialized-decls`, for [`Precompiled::lambda_scopes`].
fn lambda_scopes(declarations: &[u8]) -> BTreeSet<BString> {
    fn innermost(name: &[u8]) -> &[u8] {
        name.rsplit_str("::").next().unwrap_or(name)
    }
    let of_kind = |kind: &'static [u8]| declarations.lines().filter_map(move |line| line.strip_prefix(kind));
    let namespaces: BTreeSet<&[u8]> = of_kind(b"PCH DECL: Namespace - ").map(innermost).collect();
    let mut scopes = BTreeSet::new();
    for method in of_kind(b"PCH DECL: CXXMethod - ") {
        // Clang's name for a lambda's class varies, but it is in brackets, as for any unnamed class.
        let class = method.strip_suffix(b")::operator()").and_then(|class| class.rsplit_once_str("("));
        let Some((scope, _)) = class else { continue };
        match innermost(scope.strip_suffix(b"::").unwrap_or(scope)) {
            b"" | b"std" | b"(anonymous namespace)" => _ = scopes.insert(BString::default()),
            name if namespaces.contains(name) => _ = scopes.insert(name.into()),
            _ => {}
        }
    }
    scopes
}

/// Compares the probe's two compiles, each with its object. The second gets `replayed` besides its own messages.
fn compare(
    plain: (&ProcessOutput, &Path),
    reused: (&ProcessOutput, &Path),
    replayed: &Warnings,
) -> Result<(), Reason> {
    if !plain.0.succeeded() {
        let error = headlines(&plain.0.messages()).into_iter().find(|head| head.contains_str("error: "));
        return Err(error.map_or(Reason::NotSelfContained, |head| Reason::Diagnostic(head.into())));
    }
    if !reused.0.succeeded() {
        return Err(Reason::PrecompileFailed);
    }
    let [wanted, got] = [plain.1, reused.1].map(|object| fs::read(object).unwrap_or_default());
    if let Some(symbol) = first_difference(&wanted, &got).map_err(|_| Reason::UnreadableOutput)? {
        return Err(Reason::ChangedDefinition(symbol));
    }
    let without_place =
        |head: Vec<u8>| head.split_once_str(": ").map_or(&head[..], |(_, text)| text).to_vec();
    let said = [plain.0.messages(), [replayed.text(), &reused.0.messages()].concat()];
    let [wanted, got] = said.map(|messages| headlines(&messages).into_iter().map(without_place));
    if wanted.eq(got) { Ok(()) } else { Err(Reason::ChangedWarnings) }
}

impl PchSelector<'_> {
    /// We check the headers' contents ourselves: clang accepts an edit that keeps size and time, and refuses
    /// a mere `touch`. It sets the line's macros after the headers, so those that they changed are left out.
    pub(super) fn flags_to_use(&self, info: &PreambleInfo, file: &Path) -> Vec<Arg> {
        let macros = self.setting.macros.iter().filter(|(name, _)| !info.touched.contains(name));
        let set = macros.map(|(name, definition)| match definition {
            Some(text) => concat_os!("-D", text),
            None => concat_os!("-U", name),
        });
        let flags = self.clang.policy.flags_without_macros.iter().cloned().chain(set).map(Arg::from);
        flags.chain(for_front_end(args!["-fno-validate-pch", "-include-pch", file])).collect()
    }

    /// Returns the record to keep, or `None` after a failure that says nothing of the headers.
    pub(super) async fn precompile(&self, preamble: &Preamble, info: &PreambleInfo) -> Result<Option<Proof>> {
        let (clang, context) = (&self.clang, &self.clang.context);
        let followed_by = |name: &str, rest: &str| {
            PreambleFile::new(self, preamble, name, &[&preamble.text, rest.as_bytes()].concat())
        };
        let undefine: String =
            info.unseen.iter().map(|name| format!("#undef {}\n", name.display())).collect();
        let (source, probe) = (followed_by(PREAMBLE_NAME, &undefine)?, followed_by(PROBE_NAME, PROBE)?);
        let [file, plain_object, reused_object, unused] =
            ["pch", "o", "o", "out"].map(|end| context.new_file(end));
        let prove = |source: &PreambleFile, flags: Vec<Arg>, output: &Path, action: Vec<Arg>| {
            let flags = [flags, args!["-g0", "-Wno-error", "-fno-crash-diagnostics"]].concat();
            clang.parsing_process(PROVE, source.args(flags, output, action))
        };

        // Clang reads the preamble again for the line of an `#include`, and there is no such file.
        let action = args!["-emit-pch", "-fno-pch-timestamp", "-fmodules-embed-all-files"];
        let args = source.args(clang.flags(), &file, action);
        let (mut emit, reports) = clang.reporting_process(PRECOMPILE, args, context.new_file("d"), true);
        emit.memory = context.estimate().memory;
        let plain = prove(&probe, clang.flags(), &plain_object, args!["-emit-obj"]);
        let (emitted, plain) = try_join(context.run(emit), context.run(plain)).await?;
        let warnings = match source.warnings_in(&emitted.messages()) {
            _ if clang.task.workspace.is_full() => return Ok(None),
            Err(reason) => return Ok(Some(Proof(Err(reason)))),
            Ok(warnings) => warnings,
        };
        let Some(mut dependencies) = clang.dependencies(&emitted, &reports) else { return Ok(None) };
        source.take_out_of(&mut dependencies);

        let flags = self.flags_to_use(info, &file);
        // With a filter that matches nothing, clang loads every declaration and prints only their names.
        let list_all = args!["-dump-deserialized-decls", "-ast-dump", "-ast-dump-filter", "hipdrv nothing"];
        let reuse = prove(&probe, flags.clone(), &reused_object, args!["-emit-obj"]);
        let (reused, listed) =
            try_join(context.run(reuse), context.run(prove(&probe, flags, &unused, list_all))).await?;
        let mut made = Precompiled {
            preamble_path: absolute(&clang.policy.location.current_folder, &source.name),
            lambda_scopes: lambda_scopes(&fs::read(&listed.stdout)?),
            warnings,
            saved: plain.finished.exit.cpu_time.saturating_sub(reused.finished.exit.cpu_time),
            ..Precompiled::default()
        };
        if !info.pushed.is_empty() {
            let (pops, output) = (followed_by(PROBE_NAME, &pop_probes(&info.pushed))?, context.new_file("i"));
            context.run(prove(&pops, clang.flags(), &output, args!["-E"])).await?;
            made.left_pushed = left_pushed(&fs::read(output).unwrap_or_default(), &info.pushed);
        }

        let was_killed =
            [&plain, &reused, &listed].iter().any(|ran| ran.finished.exit.status.code().is_none());
        // No file may have changed since the preamble was examined.
        if was_killed || clang.fingerprint(&dependencies, None).is_err() {
            return Ok(None);
        }
        if let Err(reason) = compare((&plain, &plain_object), (&reused, &reused_object), &made.warnings) {
            return Ok(Some(Proof(Err(reason))));
        }
        // Clang 15 can crash while it lists them. Any namespace may then have a lambda.
        if !listed.succeeded() {
            made.lambda_scopes.insert(BString::default());
        }
        if let Some(name) = made.left_pushed.first().filter(|_| info.has_macro_that_pops) {
            return Ok(Some(Proof(Err(Reason::LeftPushed(name.clone())))));
        }
        let (content, size) = (self.cache.local.add_content(Area::Headers, &file), file.metadata()?.len());
        let _ = fs::remove_file(file);
        Ok(Some(Proof(
            content.map(|content| Precompiled { content, ..made }).or(Err(Reason::FullDisk(size))),
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lambdas_right_in_a_namespace_count() {
        let scopes = |class: &str| {
            let text = format!("PCH DECL: CXXMethod - {class}::operator()\nPCH DECL: Namespace - a::lib\n");
            Vec::from_iter(lambda_scopes(text.as_bytes()))
        };
        for global in ["(lambda)", "(anonymous class)", "a::(anonymous namespace)::(lambda)"] {
            assert_eq!(scopes(global), [""], "{global}");
        }
        assert_eq!(scopes("a::lib::(lambda)"), ["lib"]);
        for other in [
            "a::lib::S",
            "a::lib::S::(lambda)",
            "f(a::lib)::(lambda)",
            "f()::(lambda)::operator()()::(lambda)",
        ] {
            assert!(scopes(other).is_empty(), "{other}");
        }
    }
}
