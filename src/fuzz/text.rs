//! The parsers of command lines and of what tools print.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{fuzz, write_input};
use crate::args::{self, CommandLine, GpuQueries, Invocation, hipcc, response};
use crate::formats::offload::compressed::Method;
use crate::formats::text::{depfile, quoting};
use crate::gpu::TargetId;
use crate::inputs::LinkInputs;
use crate::plan::{self, Request};
use crate::sys::env::Env;
use crate::text::{command_line, concat_os, os};
use crate::toolchain::{Facts, HipVersion, LldDialect, NewDriver, SpirvBuild, Tools};

fn samples(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

fn tokens(list: &str) -> Vec<&[u8]> {
    list.split('|').map(str::as_bytes).chain([&b"\xff"[..], "é".as_bytes()]).collect()
}

struct AnyToolchain;

impl GpuQueries for AnyToolchain {
    fn native_gpus(&self, _: Option<&Path>) -> Result<Vec<String>> {
        Ok(vec!["gfx90a".into()])
    }

    fn known_gpus(&self) -> Result<Vec<String>> {
        Ok(["gfx803", "gfx906", "gfx90a", "gfx1030"].map(String::from).to_vec())
    }
}

impl Tools for AnyToolchain {
    fn tool(&self, name: &str) -> Result<PathBuf> {
        Ok(name.into())
    }

    fn lld_knows(&self, option: &OsStr) -> Result<bool> {
        Ok(option.len() > 4)
    }

    fn device_link_words(&self, _: &[OsString], _: bool) -> Result<Option<Vec<OsString>>> {
        Ok(None)
    }

    fn spirv_build(&self, _: &[OsString]) -> Result<SpirvBuild> {
        anyhow::bail!("this toolchain builds no SPIR-V")
    }

    fn front_end_knows(&self, option: &str) -> bool {
        option.len().is_multiple_of(2)
    }

    fn exists(&self, _: &Path) -> bool {
        true
    }

    fn device_triples(&self, gpus: &[String]) -> Result<Vec<String>> {
        Ok(gpus.to_vec())
    }

    fn package_version(&self, _: &NewDriver) -> Result<u32> {
        Ok(1)
    }

    fn runtime_words(&self, _: &[OsString]) -> Result<Vec<OsString>> {
        Ok(Vec::new())
    }

    fn source_digest(&self, _: &Path) -> Option<[u8; 32]> {
        None
    }

    fn compression(&self) -> Result<(u16, Method)> {
        Ok((2, Method::Zstd))
    }

    fn device_libraries(&self, _: &[OsString]) -> Result<Vec<OsString>> {
        Ok(vec!["ockl.bc".into()])
    }
}

/// Takes a line the way that the compile command does, up to its plan.
fn plan_line(text: &[u8]) -> Result<String> {
    let words: Vec<OsString> = text.split(|&byte| byte == b' ').map(os).collect();
    let mut line = CommandLine::parse(words.clone())?;
    if text.len().is_multiple_of(4) {
        let install = hipcc::Rocm {
            hip_version: (5, 2),
            has_builtins: true,
            amd_library_folder: None,
            flags: Vec::new(),
        };
        hipcc::translate(&mut line, &install, &Env::default())?;
    }
    line.for_clang();
    if args::reason_for_clang(&line, false).is_some() || !line.inputs().any(|input| input.is_hip()) {
        return Ok("for clang".into());
    }
    args::make_relative(&mut line, Path::new("/base"), Path::new("/base/build"));
    let invocation = Invocation::new(line)?;
    let mut ids = args::wanted_gpus(&invocation.line, &AnyToolchain)?;
    ids.extend(ids.is_empty().then(|| TargetId::parse("gfx906").unwrap()));
    let mut facts = Facts::default();
    (facts.major, facts.triple) = ([15, 19, 21, 22, 24][text.len() % 5], "x86_64-pc-linux-gnu".into());
    facts.new_driver = (facts.major > 21).then(NewDriver::default);
    let (plan, _) = plan::plan(&Request {
        invocation: &invocation,
        gpus: &args::finish_gpus(&invocation.line, ids, &mut Vec::new())?,
        link: &LinkInputs::find(&invocation.line, &[])?,
        is_plain: false,
        links_objects: false,
        clang: "clang++".into(),
        facts: &facts,
        tools: &AnyToolchain,
        current_folder: "/base/build".into(),
        base_folder: None,
        is_reproducible: text.len().is_multiple_of(2),
        named_folders: Vec::new(),
        stderr_is_terminal: false,
        seed: 0,
        recorded: &[],
        args: &words,
    })?;
    let mut written: Vec<_> = plan.stdin.into_iter().collect();
    for job in &plan.jobs {
        assert!(job.inputs.iter().all(|file| written.contains(file)), "{job} reads what no job wrote");
        written.extend(&job.outputs);
    }
    Ok(format!("{:?}", plan.jobs.iter().map(|job| job.kind() as u8).collect::<Vec<_>>()))
}

#[test]
fn command_lines() {
    let table = include_str!("../args/table.rs").split([' ', '\n', '"', '>']);
    let options = table.filter(|word| word.starts_with('-')).map(str::as_bytes);
    // These are repeated, so that the many rare options do not drown them.
    let common = tokens(
        "-c|-S|-E|-M|-MD|-MP|-o|-|--|..|/|=|,|:|-x|hip|b.hip|c.c|d.o|e.bc|f.hipi|-fgpu-rdc|--genco|-save-temps|-emit-llvm|\
         --offload-device-only|--offload-host-only|--gpu-bundle-output|-Xarch_device|-Xarch_host|-Xarch_gfx906|\
         -mllvm|-Xclang|-Wl,|-Xlinker|-flto|-gsplit-dwarf|-r|gfx90a:xnack+|native|0",
    );
    let lines = samples(&[
        "--offload-arch=gfx906,gfx90a -O3 -I/base/include -MD -MF k.d -c k.hip -o k.o",
        "-x hip a.cpp -x none b.c -fgpu-rdc -Wl,-rpath,x -lm -o program",
        "--offload-device-only -mcumode -Xarch_device -mllvm -Xarch_device -x1 -S k.hip",
    ]);
    fuzz(lines, &options.chain(common.repeat(20)).collect::<Vec<_>>(), plan_line);
}

#[test]
fn response_and_configuration_files() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.cfg");
    let mut texts = samples(&["-c 'a b' \"c\\\"d\" e\\ f\r\n", "\u{feff}# note\n-O\\\n2 -I<CFGDIR>/x\n"]);
    texts.push("\u{feff}-c é\r\n".encode_utf16().flat_map(u16::to_be_bytes).collect());
    fuzz(texts, &tokens("\\|\"|'|\n|\r\n|#|@|@a.cfg|--config=|<CFGDIR>"), |text| {
        write_input(&file, text);
        let words = response::expand([concat_os!("@", file)])?;
        assert_eq!(quoting::split(&command_line(&words)), words);
        Ok(format!("{} {}", words.len(), response::read_config(&file, &[])?.len()))
    });
}

#[test]
fn target_ids() {
    let ids = samples(&["gfx90a:sramecc+:xnack-", "gfx11-generic", "fiji"]);
    fuzz(ids, &tokens(":|+|-|xnack|sram-ecc|+xnack|:sramecc+"), |text| {
        let id = TargetId::parse(&String::from_utf8_lossy(text))?;
        assert_eq!(TargetId::parse(&id.to_string()).as_ref(), Ok(&id));
        Ok(format!("{:?}", id.features()))
    });
}

#[test]
fn depfiles() {
    let texts = samples(&["job: a\\ b.hip $$x\\#.h \\\n  c:\\d.h\n"]);
    fuzz(texts, &tokens("\\|\\\n|\\ |$|$$|#|:|\n"), |text| {
        let names = depfile::prerequisites(text);
        assert!(names.iter().all(|name| !name.is_empty()) && names.concat().len() <= text.len());
        Ok(names.len().to_string())
    });
}

#[test]
fn printed_device_links() {
    let line = "lld -flavor gnu -shared -plugin-opt=mcpu=gfx906 -plugin-opt=O3 -plugin-opt=-mattr=+cumode \
                -plugin-opt=-function-sections=1 -plugin-opt=-probe --probe -o d.out d.o";
    let printed = [b"clang version 19\n", &command_line(line.split(' '))[..], b"\n"].concat();
    fuzz(vec![printed], &tokens("\"-o\"|\"-flavor\"|\"--whole-archive\"|\"d.o\"|\"|\\|\n"), |text| {
        let command = quoting::printed_commands(text).pop().context("no command")?;
        let dialect = LldDialect::learn(command, "gfx906")?;
        Ok(dialect.extra.len().to_string())
    });
}

#[test]
fn version_files() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("bin")).unwrap();
    let texts = samples(&["HIP_VERSION_MAJOR=6\nHIP_VERSION_MINOR=4\r\nHIP_VERSION_PATCH=1\n"]);
    fuzz(texts, &tokens("\n|=|99999999999|HIP_VERSION_GITHASH="), |text| {
        write_input(&root.path().join("bin/.hipVersion"), text);
        Ok(HipVersion::of(root.path()).context("no version")?.major.to_string())
    });
}
