//! `--help`, the man pages and shell completions, all from one list of options and variables.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, Command, CommandFactory, ValueHint};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::Subcommand;
use crate::gpu::processor_names;
use crate::sys::disk::write_named;

const USAGE: &str = "hipdrv [CLANG OPTION]... FILE...";
const CLANG_OPTIONS: &str = "Every option of clang++ works too; 'hipdrv -help' lists them.";

/// Spelling, value and meaning.
const OPTIONS: [(&str, &str, &str); 6] = [
    ("--offload-arch=", "GPU", "Build for this GPU; may be a list, or native"),
    ("--offload-jobs=", "N", "Run at most N jobs at once (also -parallel-jobs=)"),
    ("--rocm-path=", "DIR", "Use this ROCm"),
    ("--genco", "", "Make a bundle of code objects, with no host code"),
    ("-###", "", "Print the jobs as a shell script, and run none"),
    ("--hipdrv-print=", "FORMS", "Change -###: any of json, stable and cc1"),
];

const VARIABLES: [(&str, &str); 16] = [
    ("ROCM_PATH, HIP_PATH", "The ROCm to use; HIP_CLANG_PATH is clang's folder"),
    ("HIPDRV_AS=hipcc", "Take hipcc's defaults, as under a link of that name"),
    ("HIPDRV_JOBS, HIPDRV_PRINT", "As --offload-jobs= and --hipdrv-print="),
    ("HIPDRV_CACHE_DIR=DIR", "The cache (~/.cache/hipdrv); HIPDRV_CACHE=off: none"),
    ("HIPDRV_CACHE_SIZE=SIZE", "Its cap (5G); see also HIPDRV_BACK_END_MS"),
    ("HIPDRV_CACHE_BASE_DIR=DIR", "Share results between checkouts, each in its DIR"),
    ("HIPDRV_CACHE_URL=URL", "A shared cache; HIPDRV_CACHE_READ_ONLY=1 only reads"),
    ("HIPDRV_CACHE_TOKEN=TOKEN", "Its token, or else in HIPDRV_CACHE_TOKEN_FILE"),
    ("HIPDRV_CACHE_TIMEOUT=N", "Seconds to wait for it (10)"),
    ("HIPDRV_REMOTE=ADDRESS", "Compile on a cluster, with HIPDRV_REMOTE_OPTIONS"),
    ("HIPDRV_REMOTE_JOBS=N", "Jobs there at once, each for HIPDRV_REMOTE_TIMEOUT"),
    ("HIPDRV_PCH=on", "Precompile headers that sources share; not for CI"),
    ("HIPDRV_KERNELS=off", "Generate code whole; see also HIPDRV_PART_SIZE"),
    ("HIPDRV_VERIFY=SHARE", "Run this share of shortcuts (1 is all) plainly too"),
    ("HIPDRV_EXPLAIN=1", "Say why each job did or did not run"),
    ("HIPDRV_TRACE=DIR", "Record every job, for 'hipdrv report DIR'"),
];

pub fn overview() -> Result<()> {
    let rows = |rows: Vec<(String, String)>| -> String {
        let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        rows.iter().map(|(name, meaning)| format!("  {name:width$}  {meaning}\n")).collect()
    };
    let about = |command: &Command| command.get_about().map(ToString::to_string).unwrap_or_default();
    let command = |own: &Command| (own.get_name().into(), about(own));
    let commands = rows(Subcommand::command().get_subcommands().map(command).collect());
    let options = rows(OPTIONS.map(|(name, value, text)| (format!("{name}{value}"), text.into())).into());
    let variables = rows(VARIABLES.map(|(name, meaning)| (name.into(), meaning.into())).into());
    write!(
        io::stdout(),
        "hipdrv {}: {}\nUsage: {USAGE}\n       hipdrv COMMAND [--help]\n\n\
         Options:\n{options}  {CLANG_OPTIONS}\n\nCommands:\n{commands}\nVariables:\n{variables}",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    )?;
    Ok(())
}

/// The whole command line as clap would see it. It describes; compile lines are parsed in `args`.
fn described() -> Command {
    let option = |(name, value, meaning): (&'static str, &'static str, &'static str)| {
        let long = name.strip_prefix("--")?.trim_end_matches('=');
        let option = Arg::new(long).long(long).help(meaning);
        let with_value = option.clone().value_name(value).require_equals(true);
        Some(match value {
            "" => option.action(ArgAction::SetTrue),
            "GPU" => with_value.value_parser(processor_names().chain(["native"]).collect::<Vec<_>>()),
            "DIR" => with_value.value_hint(ValueHint::DirPath),
            _ => with_value,
        })
    };
    Command::new("hipdrv")
        .version(env!("CARGO_PKG_VERSION"))
        .disable_version_flag(true)
        .disable_help_subcommand(true)
        .args(OPTIONS.into_iter().filter_map(option))
        .arg(Arg::new("FILE").num_args(0..).value_hint(ValueHint::FilePath))
        .subcommands(Subcommand::command().get_subcommands().cloned())
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut described(), "hipdrv", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn manual(output: Option<PathBuf>) -> Result<()> {
    let mut command = described().about(env!("CARGO_PKG_DESCRIPTION"));
    command.build();
    let Some(folder) = output else { return Ok(main_page(&mut io::stdout(), &command)?) };
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    write_named(&folder.join("hipdrv.1"), |out| main_page(out, &command))?;
    command_pages(&folder, &command)
}

fn page(command: &Command) -> Man {
    Man::new(command.clone()).source(concat!("hipdrv ", env!("CARGO_PKG_VERSION")))
}

fn command_pages(folder: &Path, parent: &Command) -> Result<()> {
    parent.get_subcommands().filter(|command| !command.is_hide_set()).try_for_each(|command| {
        let page = page(command);
        write_named(&folder.join(page.get_filename()), |out| page.render(out))?;
        command_pages(folder, command)
    })
}

fn main_page(out: &mut impl Write, command: &Command) -> io::Result<()> {
    let page = page(command);
    page.render_title(out)?;
    page.render_name_section(out)?;
    let mut roff = Roff::new();
    roff.control("SH", ["SYNOPSIS"]).text([roman(USAGE)]);
    roff.control("br", []).text([roman("hipdrv COMMAND [--help]")]);
    roff.control("SH", ["DESCRIPTION"]).text([roman(
        "hipdrv compiles and links HIP as clang++ does, runs the compiles for the host and each GPU side by side, \
         and caches each on its own. Through a link named hipcc, clang, clang++, amdclang or amdclang++ it acts as \
         that tool.",
    )]);
    roff.control("SH", ["OPTIONS"]).text([roman(CLANG_OPTIONS)]);
    for (name, value, meaning) in OPTIONS {
        roff.control("TP", []).text([bold(name), roman(value)]).text([roman(meaning)]);
    }
    roff.control("SH", ["ENVIRONMENT"]);
    for (name, meaning) in VARIABLES {
        roff.control("TP", []).text([bold(name)]).text([roman(meaning)]);
    }
    roff.to_writer(out)?;
    page.render_subcommands_section(out)
}
