//! Tries every option that this clang lists on a HIP line. Hipdrv must accept what clang accepts, and give each
//! side the same `-cc1` words, unless the manual names the option.
//!
//! Options are tried many at a time, and a batch that shows anything is halved.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::{BARE, Project, Run};

const LINE: &str = "-### --offload-arch=gfx906 -cuid=u -O2 -c k.hip -o k.o";
const BATCH: usize = 32;
const MANUAL: [&str; 2] = [include_str!("../../docs/differences.md"), include_str!("../../docs/options.md")];
const FAMILIES: [&str; 12] = [
    "-f",
    "-m",
    "-g",
    "-O",
    "--gpu",
    "--hip",
    "--offload",
    "--cuda",
    "--no-gpu",
    "--no-hip",
    "--no-offload",
    "-no",
];
/// These are for other languages and other processors.
const OF_OTHERS: [&str; 6] = ["-ObjC", "-fsycl", "-fmodule-header", "-fopenmp-target", "-mcpu=", "-mv"];

/// The words of the host's line, and those of the GPU's.
type Sides = [BTreeSet<String>; 2];

struct Sweep {
    project: Project,
    /// What the two differ in with no option at all.
    usual: Sides,
    tried: usize,
    differing: Vec<String>,
}

fn is_in_manual(option: &str) -> bool {
    let name = option.trim_end_matches("=1");
    let names = |word: &str| match word.strip_suffix('…') {
        Some(start) => start.len() >= 8 && name.starts_with(start),
        None => word.split('=').next() == Some(name),
    };
    MANUAL
        .iter()
        .flat_map(|page| page.split('`').skip(1).step_by(2))
        .flat_map(|code| code.split(' '))
        .any(names)
}

/// Returns what it printed if it refuses the line.
fn sides(project: &Project, mut command: Command, options: &[String]) -> Result<Sides, String> {
    let outcome = command.args(options).env("HIPDRV_PRINT", "cc1").outcome();
    if outcome.code != Some(0) {
        return Err(outcome.stderr);
    }
    let (mut sides, own_folder) = (Sides::default(), project.beside("").display().to_string());
    for line in outcome.stderr.lines().filter(|line| line.contains("\"-cc1\"")) {
        let words = shlex::split(line).unwrap().into_iter().filter(|word| !word.contains(&own_folder));
        sides[usize::from(line.contains("-fcuda-is-device"))].extend(words);
    }
    Ok(sides)
}

impl Sweep {
    fn clangs(&self, options: &[String]) -> Result<Sides, String> {
        sides(&self.project, self.project.clang(&format!("{BARE} {LINE}")), options)
    }

    fn difference(&self, theirs: &Sides, options: &[String]) -> Result<Sides, String> {
        let ours = sides(&self.project, self.project.bare_hipdrv(LINE), options)?;
        Ok([0, 1].map(|side| &(&ours[side] ^ &theirs[side]) - &self.usual[side]))
    }

    fn check(&mut self, options: &[String]) {
        let outcome = match self.clangs(options) {
            Ok(theirs) if options.len() == 1 || theirs.iter().all(|side| !side.is_empty()) => {
                // A line that goes to clang whole would hide the other options of its batch.
                let is_planned = || {
                    let script = self.project.bare_hipdrv(LINE).args(options).outcome().stderr;
                    options.len() == 1 || script.starts_with(" \"mkdir\"")
                };
                match self.difference(&theirs, options) {
                    Ok(difference) if difference == Sides::default() && is_planned() => {
                        return self.tried += options.len();
                    }
                    other => format!("{other:?}"),
                }
            }
            Err(_) if options.len() == 1 => return,
            Err(said) => {
                let errors: String = said.lines().filter(|line| line.contains("error: ")).collect();
                let is_blamed = |option: &String| {
                    let name = option.trim_end_matches('1');
                    errors.contains(&format!("'{option}'")) || errors.contains(&format!("'{name}'"))
                };
                let rest: Vec<String> = options.iter().filter(|option| !is_blamed(option)).cloned().collect();
                if rest.len() < options.len() {
                    return self.check(&rest);
                }
                String::new()
            }
            Ok(_) => String::new(),
        };
        match options {
            [] => {}
            [option] => self.differing.push(format!("{option}: {outcome:.300}")),
            _ => options.chunks(options.len().div_ceil(2)).for_each(|half| self.check(half)),
        }
    }
}

#[test]
#[ignore = "needs clang 23"]
fn each_option_that_clang_lists_reaches_the_sides_as_it_does_there() {
    let mut sweep =
        Sweep { project: Project::new(), usual: Sides::default(), tried: 0, differing: Vec::new() };
    sweep.usual = sweep.difference(&sweep.clangs(&[]).unwrap(), &[]).unwrap();
    let listed = sweep.project.clang("--autocomplete=-").ok().stdout;
    let is_in = |starts: &[&str], name: &str| starts.iter().any(|start| name.starts_with(start));
    let names: BTreeSet<&str> = listed.lines().filter_map(|line| line.split('\t').next()).collect();
    let wanted =
        names.into_iter().filter(|name| is_in(&FAMILIES, name) && !is_in(&OF_OTHERS, name) && name.len() > 2);
    let options = wanted.map(|name| if name.ends_with('=') { format!("{name}1") } else { name.to_owned() });
    let options: Vec<String> = options.filter(|option| !is_in_manual(option)).collect();
    // Neighbours in the list undo or exclude each other, so each batch takes options from all over it.
    let batches = options.len().div_ceil(BATCH);
    for first in 0..batches {
        sweep.check(&options.iter().skip(first).step_by(batches).cloned().collect::<Vec<_>>());
    }
    assert!(sweep.differing.is_empty(), "{}", sweep.differing.join("\n"));
    assert!(sweep.tried > 800, "only {} were tried", sweep.tried);
}
