//! How many compilers run at once, across hipdrv processes: the user's pool, and make's `-j`.

use std::fs;
use std::process::{Child, Command};
use std::time::Duration;

use super::sample::HIPDRV;
use crate::support::{Project, Run};

const GPUS: [&str; 6] = ["gfx803", "gfx900", "gfx906", "gfx90a", "gfx1010", "gfx1030"];

/// Each compile notes how many are running, then stays until the file `go` exists.
const COMPILE: &str = r#"
touch running/$$
ls running | wc -l >>counts
until [ -e go ] || [ ! -e running ]; do sleep 0.02; done
sleep 0.05
rm running/$$
echo code >"$out""#;

struct Machine(Project);

impl Machine {
    fn new() -> Self {
        let (mut project, rocm) = Project::with_fake_rocm(21);
        rocm.on_job("clang", COMPILE);
        fs::create_dir(project.path("running")).unwrap();
        let runtime = project.beside("home");
        project.set("XDG_RUNTIME_DIR", runtime).set("HIPDRV_CACHE", "off").write("counts", "");
        Self(project)
    }

    fn line(output: &str) -> String {
        format!("--genco --offload-arch={} k.hip -o {output}", GPUS.join(","))
    }

    fn start(&self, output: &str) -> Child {
        self.0.hipdrv(&Self::line(output)).spawn().unwrap()
    }

    fn counts(&self) -> Vec<usize> {
        self.0.text("counts").lines().map(|count| count.trim().parse().unwrap()).collect()
    }

    /// Waits for `count` compiles to have started, and a little for any that should not.
    #[track_caller]
    fn wait_for(&self, count: usize) {
        let mut polls = (0..3000).map(|_| std::thread::sleep(Duration::from_millis(20)));
        assert!(polls.any(|()| self.counts().len() >= count), "only {:?} of {count} started", self.counts());
        std::thread::sleep(Duration::from_millis(200));
    }

    /// Lets all compiles end, and returns the most that ran at once.
    fn finish(&self, children: impl IntoIterator<Item = Child>) -> usize {
        self.0.write("go", "");
        for mut child in children {
            assert!(child.wait().unwrap().success());
        }
        self.counts().into_iter().max().unwrap()
    }
}

/// How many of its six compiles a process starts when it has the pool to itself.
fn share_of_pool() -> usize {
    cores().min(GPUS.len())
}

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

#[test]
fn beyond_its_first_job_a_process_needs_a_slot_of_the_pool() {
    let machine = Machine::new();
    let first = machine.start("0");
    machine.wait_for(share_of_pool());
    assert_eq!(machine.counts().len(), share_of_pool());

    let others: Vec<Child> = (1..8).map(|number| machine.start(&number.to_string())).collect();
    machine.wait_for(share_of_pool() + 7);
    let most = machine.finish(others.into_iter().chain([first]));
    assert!(most <= cores() + 7, "{most} compilers ran at once");
    assert_eq!(machine.counts().len(), 8 * GPUS.len());
}

#[test]
fn the_slots_of_a_killed_process_come_free() {
    let machine = Machine::new();
    let mut holder = machine.start("killed");
    machine.wait_for(share_of_pool());
    let waiter = machine.start("out");
    machine.wait_for(share_of_pool() + 1);
    holder.kill().and_then(|()| holder.wait()).unwrap();
    machine.wait_for(2 * share_of_pool());
    machine.finish([waiter]);
}

#[test]
fn a_number_of_jobs_overrides_the_pool() {
    for (variable, option, count) in [("5", "", 5), ("5", "-parallel-jobs=3", 3), ("", "--offload-jobs=1", 1)]
    {
        let machine = Machine::new();
        let child =
            machine.0.hipdrv(&Machine::line(&format!("out {option}"))).env("HIPDRV_JOBS", variable).spawn();
        machine.wait_for(count);
        assert_eq!(machine.finish(child), count);
    }
}

fn make(machine: &Machine, recipe_mark: &str, words: &str) -> Command {
    let recipe = format!("{recipe_mark}{HIPDRV} {}", Machine::line("$@"));
    machine.0.write("Makefile", format!("a b c d:\n\t{recipe}\n"));
    machine.0.command("make", &format!("-s {words}"))
}

/// Make 4.3 hands its jobserver only to recipes marked `+`; 4.4 to all.
#[test]
#[ignore = "needs make"]
fn makes_limit_holds_across_processes_and_is_used_in_full() {
    for mark in ["", "+"] {
        for (words, limit) in [("-j3 a b c d", 3), ("-j5 a", 5), ("-j1 a b", 1), ("-j2 a 'X=a -j9'", 2)] {
            let machine = Machine::new();
            let errors = fs::File::create(machine.0.path("errors")).unwrap();
            let child = make(&machine, mark, words).stderr(errors).spawn().unwrap();
            machine.wait_for(limit);
            assert_eq!(machine.finish([child]), limit, "make {words} with '{mark}'");
            // Make counts its tokens at the end, and complains of any that are missing.
            assert_eq!(machine.0.text("errors"), "");
        }
    }
}

#[test]
#[ignore = "needs make"]
fn a_failed_compile_gives_makes_tokens_back() {
    let (project, rocm) = Project::with_fake_rocm(21);
    rocm.on_job("clang", "sleep 0.1; exit 1");
    let errors = make(&Machine(project), "+", "-j4 -k a b").exits(2).stderr;
    assert!(!errors.contains("jobserver"), "{errors}");
}

/// Ninja gives each command a process group of its own, as `setsid` does here.
#[test]
#[ignore = "needs make"]
fn makes_limit_holds_for_commands_in_groups_of_their_own() {
    let machine = Machine::new();
    let closed = "env MAKEFLAGS='-j3 --jobserver-auth=98,99' setsid -w ";
    let child = make(&machine, closed, "-j3 a b c").spawn().unwrap();
    machine.wait_for(3);
    assert_eq!(machine.finish([child]), 3);
}
