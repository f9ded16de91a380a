//! The compile command: from the arguments of a line to a plan, and from the plan to files.

mod as_hipcc;
mod configuration;
mod device_code;
mod failure;
mod hand_over;
mod host_options;
mod perform;
mod persona;
mod plain;
mod preprocessed;
mod print;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::args::{self, CommandLine, Id, Invocation, Opt, Phase, Sides, response};
use crate::plan::{self, Request};
use crate::run::Jobserver;
use crate::sys::env::Env;
use crate::toolchain::{Search, SharedAnswers, Toolchain, Unmodelled, discover};
use hand_over::HandOver;
use persona::Persona;

/// Whether hipdrv, called by this name, stands in for another tool.
pub fn is_other_tool(own_name: &OsString) -> bool {
    Persona::named(own_name.as_ref()).is_some()
}

pub fn run(args: Vec<OsString>, env: &Env) -> Result<ExitCode> {
    let jobserver = Jobserver::inherit(env);
    let (persona, args) = Persona::of(args, env)?;
    let expanded = response::expand(args.iter().cloned())?;
    let mut line = CommandLine::parse(expanded.iter().cloned())?;
    let as_written = line.clone();
    let rocm_path = line.options().last(Id::RocmPath).map(|opt| opt.path().to_owned());
    let mut install = discover(&Search {
        env,
        driver: persona.driver,
        rocm_path: rocm_path.as_deref().or(persona.rocm.as_deref()),
        clang: persona.clang.as_deref(),
        system: Path::new("/"),
    })?;
    if let Some(clang) = persona.clang.as_ref().filter(|clang| clang.is_relative())
        && line.options().has(Id::NoCanonicalPrefixes)
    {
        install = install.spelt_as(clang);
    }
    if persona.is_hipcc && as_hipcc::apply(&mut line, &args, &install, env)? {
        return Ok(ExitCode::SUCCESS);
    }
    args::link_binaries_after_hip(&mut line);
    args::include_precompiled_headers(&mut line)?;
    preprocessed::refuse_bundle_as_source(&line)?;
    let unchanged = (line == as_written).then_some(&args);
    let hand_over = HandOver { persona: &persona, install: &install, line: &line.clone(), unchanged, env };
    let is_overridden = env.get("CCC_OVERRIDE_OPTIONS").map(|_| "CCC_OVERRIDE_OPTIONS is set".to_owned());
    let has_work =
        line.inputs().next().is_some() || line.options().has_any(&[Id::Library, Id::Wl, Id::Xlinker]);
    let mut is_plain = plain::is_cacheable(&line, env);
    let is_idle = (!has_work).then(|| "it has no input".into());
    if let Some(reason) = args::reason_for_clang(&line, is_plain).or(is_overridden).or(is_idle) {
        return hand_over.to_clang(&reason);
    }

    let current_folder = env.current_folder()?;
    let mut probe_options = configuration::probe_options(&line, &current_folder);
    let may_run_jobs = (line.has_hip() || is_plain) && !line.options().has(Id::PrintJobs);
    let shared_answers = if may_run_jobs { SharedAnswers::open(env) } else { SharedAnswers::default() };
    let mut toolchain = match Toolchain::open_with(install.clone(), &probe_options, shared_answers, env) {
        Err(_) if !line.has_hip() => return hand_over.to_clang("it has no HIP source"),
        opened => opened?,
    };
    if let Some(reason) = toolchain.reason_off_fast_path() {
        hand_over::note_slow_path_once(&toolchain, &line, &reason);
        return hand_over.to_clang(&reason);
    }
    configuration::add_configuration(&mut line, &toolchain)?;
    is_plain = is_plain && plain::is_cacheable(&line, env);
    if !is_plain {
        line.prepend(CommandLine::implicit(hand_over::install_flags(&toolchain.install, &line, env))?);
    }
    args::keep_c_headers_last(&mut line);
    if let Some(reason) = args::reason_for_clang(&line, is_plain) {
        return hand_over.to_clang(&reason);
    }
    let base_folder = env.base_folder(&current_folder);
    if let Some(base) = &base_folder {
        args::make_relative(&mut line, base, &current_folder);
    }

    let mut invocation = Invocation::new(line)?;
    let line = &invocation.line;
    if line.has_hip() && toolchain.facts.shows_stages_with_lto() && shows_stages(&invocation) {
        return hand_over.to_clang("this clang's old offload driver has its own forms of IR and assembly");
    }
    let link = device_code::link_inputs(&invocation, &toolchain, env)?;
    let links_objects = device_code::links_objects(&invocation, &link)?;
    let is_huge = invocation.links_host() && link.is_huge();
    if !links_objects && !is_plain && !is_huge && !invocation.links_foreign_code && !line.has_hip() {
        return hand_over.to_clang("it has no HIP source and no relocatable device code");
    }
    let other_lld = toolchain.other_lld(line.options().named(Id::ToolPrefix).map(Opt::path), env);
    if let Some(lld) = other_lld.filter(|_| line.has_hip() || links_objects) {
        return hand_over.to_clang(&format!("clang would link its GPU code with {}", lld.display()));
    }
    let is_packaged = link.has(|file| file.is_packaged);
    if (is_packaged || toolchain.facts.new_driver.is_some())
        && let Some(path) = link.first_with(|file| file.has_other_offloading)
    {
        return hand_over.to_clang(&format!("it links another kind of offloading ({})", path.display()));
    }
    if links_objects {
        device_code::refuse_mixed_drivers(&invocation, &link, &toolchain)?;
    }
    // Objects of the new driver need its link, whatever the line says.
    if is_packaged && links_objects && toolchain.facts.new_driver.is_none() && !line.has_hip() {
        probe_options.push(Id::NewDriver.name().into());
        toolchain = Toolchain::open(toolchain.install, &probe_options, env)?;
        if let Some(reason) = toolchain.reason_off_fast_path() {
            return hand_over.to_clang(&reason);
        }
    }
    for input in line.inputs().filter(|input| !input.is_stdin()) {
        ensure!(input.path.exists(), "no such file or directory: '{}'", input.path.display());
    }

    let mut warnings = Vec::new();
    let mut gpus = if is_plain {
        Vec::new()
    } else {
        device_code::choose_gpus(&invocation, &toolchain, &persona, &link, links_objects, &mut warnings)?
    };
    toolchain.order_gpus(&mut gpus);
    if let Some(gpu) = gpus.last().filter(|_| line.has_hip() && invocation.sides != Sides::Host) {
        host_options::keep_from_gpus(&mut invocation.line, gpu, &toolchain, env)?;
    }
    let (line, options) = (&invocation.line, invocation.line.options());
    let mut recorded = Vec::new();
    let has_spirv = gpus.iter().any(|gpu| gpu.id.is_spirv());
    if has_spirv || options.has_any(&[Id::RecordCommand, Id::RecordCommandInDwarf]) {
        match hand_over.recorded_lines(&toolchain, line).filter(|_| invocation.save_temps.is_none()) {
            Some(lines) => recorded = lines,
            None if has_spirv => return hand_over.to_clang("it asks for SPIR-V, and clang refuses the line"),
            None => return hand_over.to_clang("it records clang's own command line in the output"),
        }
    }
    let planned = plan::plan(&Request {
        invocation: &invocation,
        gpus: &gpus,
        link: &link,
        links_objects,
        is_plain,
        clang: toolchain.install.clang.clone(),
        facts: &toolchain.facts,
        tools: &toolchain,
        current_folder,
        base_folder,
        is_reproducible: env.get("SOURCE_DATE_EPOCH").is_some(),
        named_folders: options.named(Id::TimeTrace).map(Opt::path).filter(|path| path.is_dir()).collect(),
        stderr_is_terminal: std::io::stderr().is_terminal()
            && env.get("TERM").is_some_and(|kind| kind != "dumb")
            && env.get("NO_COLOR").is_none(),
        seed: RandomState::new().hash_one(0),
        args: &expanded,
        recorded: &recorded,
    });
    let (plan, notes) = match planned {
        Err(error) if error.is::<Unmodelled>() => return hand_over.to_clang(&error.to_string()),
        planned => planned?,
    };
    if let Some(reason) = plain::reason_not_cached(&plan).filter(|_| is_plain) {
        return hand_over.to_clang(reason);
    }
    perform::refuse_to_overwrite_inputs(&plan, line, &link)?;
    perform::report(line, &warnings, &notes);
    perform::perform(&plan, &invocation, &toolchain, env, jobserver)
}

/// Whether the line keeps a stage before the objects of both sides.
fn shows_stages(invocation: &Invocation) -> bool {
    let is_unfinished = invocation.phase == Phase::Assembly || invocation.emit_llvm;
    invocation.sides == Sides::Both && (is_unfinished || invocation.save_temps.is_some())
}
