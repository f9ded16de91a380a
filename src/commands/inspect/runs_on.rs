//! `--runs-on`: whether the runtime will find code for a GPU.
//!
//! The runtime looks at each fat binary on its own, so one translation unit built without the GPU
//! fails the file, however many others have it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use super::filter::list;
use super::gpu::AskedGpu;
use super::listing::{Binary, DeviceCode, Format, as_text};
use super::printer::Printer;
use super::summary::PerFile;
use super::survey::Survey;
use crate::commands::binary_input::BundleOrigin;
use crate::gpu::{TargetId, processor};

/// Code that the runtime compiles for whichever GPU it finds.
const SPIRV_TARGET: &str = "amdgcnspirv";
const PLACES_SHOWN: usize = 5;

#[derive(Serialize)]
struct BinaryVerdict<'a> {
    file: &'a str,
    #[serde(serialize_with = "as_text")]
    gpu: &'a TargetId,
    runs: bool,
    bundles: Vec<BundleVerdict<'a>>,
}

#[derive(Serialize)]
struct BundleVerdict<'a> {
    #[serde(flatten)]
    place: &'a BundleOrigin,
    #[serde(flatten)]
    verdict: Compatibility,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Compatibility {
    runs: bool,
    reason: String,
    help: Option<String>,
}

pub fn run(printer: &mut Printer, survey: &Survey, gpu: &AskedGpu) -> Result<bool> {
    let answers: Vec<BinaryVerdict> = survey.binaries.iter().map(|binary| answer(binary, gpu)).collect();
    match &answers[..] {
        [answer] if printer.wants_json && survey.is_one_file => printer.json(answer)?,
        _ if printer.wants_json => printer.json(&PerFile::Several { files: answers.iter().collect() })?,
        [] => printer.line(format!("{} holds no GPU code", survey.subject))?,
        _ => answers.iter().try_for_each(|answer| print(&mut printer.out, answer))?,
    }
    Ok(!answers.is_empty() && answers.iter().all(|answer| answer.runs))
}

fn answer<'a>(binary: &'a Binary, gpu: &'a AskedGpu) -> BinaryVerdict<'a> {
    let verdict_on = |codes: &'a [DeviceCode]| {
        let mut verdict = compatibility(codes, gpu);
        if !verdict.runs && !binary.kpacks.is_empty() {
            verdict.help =
                Some(format!("install the package with the kpack archive for {}", gpu.id.processor));
        }
        BundleVerdict { place: &codes[0].place, verdict }
    };
    let bundles: Vec<_> = binary.codes.chunk_by(|a, b| a.place == b.place).map(verdict_on).collect();
    let runs = !bundles.is_empty() && bundles.iter().all(|bundle| bundle.verdict.runs);
    BinaryVerdict { file: &binary.file, gpu: &gpu.id, runs, bundles }
}

fn print(out: &mut impl Write, BinaryVerdict { file, gpu, runs, bundles }: &BinaryVerdict) -> io::Result<()> {
    writeln!(out, "{file} {} on {gpu}", if *runs { "runs" } else { "does not run" })?;
    if bundles.is_empty() {
        writeln!(out, "  it holds no GPU code")?;
    }
    let mut by_verdict: BTreeMap<&Compatibility, Vec<&BundleOrigin>> = BTreeMap::new();
    for bundle in bundles.iter().filter(|bundle| bundle.verdict.runs == *runs) {
        by_verdict.entry(&bundle.verdict).or_default().push(bundle.place);
    }
    for (verdict, places) in by_verdict {
        writeln!(out, "  {}{}", describe(&places, bundles.len()), verdict.reason)?;
        if let Some(help) = &verdict.help {
            writeln!(out, "  help: {help}")?;
        }
    }
    Ok(())
}

fn describe(places: &[&BundleOrigin], total: usize) -> String {
    if places.len() == total {
        return String::new();
    }
    let name =
        |place: &&BundleOrigin| place.member.clone().unwrap_or_else(|| format!("bundle {}", place.number));
    let names: Vec<_> = places.iter().take(PLACES_SHOWN).map(name).collect();
    let more = if places.len() > PLACES_SHOWN { ", ..." } else { "" };
    format!("{} of {total} bundles ({}{more}): ", places.len(), names.join(", "))
}

/// Judges one fat binary. A real GPU has each of its features on or off, so where the question leaves
/// one open, both settings must be served.
fn compatibility(codes: &[DeviceCode], AskedGpu { id: gpu, generic, meant }: &AskedGpu) -> Compatibility {
    let covers =
        |target: &TargetId| [Some(&gpu.processor), generic.as_ref()].contains(&Some(&target.processor));
    let fits = |target: &TargetId, setting: &TargetId| {
        covers(target) && TargetId { processor: gpu.processor.clone(), ..target.clone() }.serves(setting)
    };
    // The runtime prefers the GPU's own code to its generic target's, and both to SPIR-V.
    let choose = |setting: &TargetId| {
        let native = codes.iter().filter(|code| fits(&code.target, setting));
        let native = native.min_by_key(|code| code.target.processor != gpu.processor);
        native.or_else(|| codes.iter().find(|code| code.target.processor == SPIRV_TARGET))
    };
    let settings = settings(gpu);
    let chosen: Vec<Option<&DeviceCode>> = settings.iter().map(choose).collect();
    let refusal = |reason: String, help: String| Compatibility { runs: false, reason, help: Some(help) };
    let rebuild = || format!("rebuild with --offload-arch={gpu}");

    for (code, setting) in chosen.iter().zip(&settings) {
        let Some(code) = code else { continue };
        if code.format == Format::Unknown {
            return refusal(format!("the entry for {} is not GPU code", code.target), rebuild());
        }
        if let Some(built_for) = code.built_for.as_ref().filter(|built_for| !fits(built_for, setting)) {
            return refusal(format!("the entry for {} holds code for {built_for}", code.target), rebuild());
        }
    }
    if chosen.iter().all(Option::is_some) {
        let used: BTreeSet<String> = chosen.into_iter().flatten().map(describe_use).collect();
        let reason = format!("it uses {}", Vec::from_iter(used).join(" or "));
        return Compatibility { runs: true, reason, help: None };
    }

    let targets: BTreeSet<&TargetId> = codes.iter().map(|code| &code.target).collect();
    let near: Vec<&TargetId> = targets.iter().copied().filter(|target| covers(target)).collect();
    if near.is_empty() {
        let guess = meant.as_ref().map(|meant| format!("did you mean {meant}? If not, "));
        let help = guess.unwrap_or_default() + &rebuild();
        refusal(format!("there is no code for {}, only for {}", gpu.processor, list(targets)), help)
    } else if chosen.iter().any(Option::is_some) {
        let help = format!("name the GPU with its features, as rocminfo prints it, or {}", rebuild());
        refusal(format!("it depends on the GPU's settings: there is code only for {}", list(near)), help)
    } else {
        let differs = |(index, (_, wanted)): &(usize, (&str, Option<bool>))| {
            wanted.is_some() && near.iter().any(|target| target.features()[*index].1 == wanted.map(|on| !on))
        };
        let features: Vec<&str> =
            gpu.features().into_iter().enumerate().filter(differs).map(|(_, (name, _))| name).collect();
        let reason =
            format!("the code for {} needs another setting of {}", list(near), features.join(" or "));
        refusal(reason, format!("{}, or with plain {} for any setting", rebuild(), gpu.processor))
    }
}

/// Every way in which a real GPU could be set up and match `gpu`.
fn settings(gpu: &TargetId) -> Vec<TargetId> {
    let known = processor(&gpu.processor);
    let choices = |given: Option<bool>, has: bool| match given {
        None if has => vec![Some(false), Some(true)],
        _ => vec![given],
    };
    let mut settings = Vec::new();
    for sramecc in choices(gpu.sramecc, known.is_none_or(|known| known.sramecc)) {
        for xnack in choices(gpu.xnack, known.is_none_or(|known| known.xnack)) {
            settings.push(TargetId { sramecc, xnack, ..gpu.clone() });
        }
    }
    settings
}

fn describe_use(code: &DeviceCode) -> String {
    let target = &code.target;
    let condition = if target.processor == SPIRV_TARGET {
        ", with a runtime that compiles SPIR-V"
    } else if code.format != Format::Hsaco {
        ", once linked"
    } else if target.processor.ends_with("-generic") {
        ", with a runtime that loads generic targets"
    } else {
        ""
    };
    format!("the code for {target}{condition}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(target: &str) -> DeviceCode {
        DeviceCode {
            target: TargetId::parse(target).unwrap(),
            format: Format::Hsaco,
            ..DeviceCode::default()
        }
    }

    #[test]
    fn says_whether_and_why() {
        for (built, gpu, runs, reason) in [
            ("gfx906 gfx90a", "gfx90a:sramecc+:xnack-", true, "the code for gfx90a"),
            ("gfx90a:xnack+ gfx90a:xnack-", "gfx90a", true, "gfx90a:xnack+ or the code for gfx90a:xnack-"),
            ("gfx90a:xnack+", "gfx90a", false, "depends on the GPU's settings"),
            ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", false, "another setting of xnack"),
            ("gfx906 gfx1100", "gfx1101", false, "no code for gfx1101, only for gfx1100, gfx906"),
            ("gfx11-generic", "gfx1101", true, "generic targets"),
            ("gfx11-generic gfx1101", "gfx1101", true, "the code for gfx1101"),
            ("gfx11-generic", "gfx1154", true, "generic targets"),
            ("gfx11-generic", "gfx1170", false, "no code for gfx1170"),
            ("gfx9-generic", "gfx90a", false, "no code for gfx90a"),
            ("gfx9-generic:xnack+", "gfx906:xnack-", false, "another setting of xnack"),
            ("gfx906 amdgcnspirv", "gfx1201", true, "SPIR-V"),
        ] {
            let codes: Vec<_> = built.split(' ').map(code).collect();
            let verdict = compatibility(&codes, &AskedGpu::new(TargetId::parse(gpu).unwrap(), || None));
            assert!(verdict.runs == runs && verdict.reason.contains(reason), "{built} on {gpu}: {verdict:?}");
        }
    }

    #[test]
    fn the_id_alone_is_not_believed() {
        let gpu = AskedGpu::new(TargetId::parse("gfx90a").unwrap(), || None);
        let mislabelled = DeviceCode { built_for: TargetId::parse("gfx906").ok(), ..code("gfx90a") };
        assert_eq!(compatibility(&[mislabelled], &gpu).reason, "the entry for gfx90a holds code for gfx906");
        assert!(!compatibility(&[DeviceCode { format: Format::Unknown, ..code("gfx90a") }], &gpu).runs);
    }
}
