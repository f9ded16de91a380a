//! `tests/scripts/build-root`, with stand-ins for debootstrap and apt.

use std::process::Command;

use crate::support::{Project, Run};

/// Like the real one, it fails on the remains of an earlier run.
const DEBOOTSTRAP: &str = r#"
echo debootstrap >>log
mkdir "$3" || exit
mkdir -p "$3/etc/apt/apt.conf.d" "$3/etc/dpkg/dpkg.cfg.d" "$3/var/lib/dpkg"
: >"$3/var/lib/dpkg/status"
[ "$INTERRUPTED" != debootstrap ]"#;

/// It stands for apt in the root that is its first argument.
const CHROOT: &str = r#"
case "$*" in *" update") exit ;; esac
echo apt >>log
[ "$INTERRUPTED" != apt ] && printf 'installed %s\n' "$@" >>"$1/var/lib/dpkg/status""#;

const DPKG_QUERY: &str = r#"
printf 'installed %s\n' debootstrap debian-archive-keyring
[ "$1" = --admindir=//var/lib/dpkg ] || cat "${1#*=}/status""#;

fn project() -> Project {
    let mut project = Project::new();
    let stand_ins = [
        ("debootstrap", DEBOOTSTRAP),
        ("chroot", CHROOT),
        ("dpkg-query", DPKG_QUERY),
        ("unshare", r#"shift; exec "$@""#),
        ("sudo", r#"exec "$@""#),
        ("apt-get", ""),
        ("apt-config", ""),
        ("sync", ""),
    ];
    for (name, body) in stand_ins {
        project.script(format!("bin/{name}"), body);
    }
    project.set("PATH", format!("{}:/usr/bin:/bin", project.path("bin").display()));
    project
}

fn build_root(project: &Project) -> Command {
    let mut command = project.command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/build-root"), "");
    command.arg(project.path("modern-rocm"));
    command
}

#[test]
fn a_root_whose_building_was_interrupted_is_built_again() {
    for step in ["debootstrap", "apt"] {
        let project = project();
        build_root(&project).env("INTERRUPTED", step).fails();
        build_root(project.write("log", "")).ok();
        assert_eq!(project.text("log"), "debootstrap\napt\n", "{step}");
    }
}

#[test]
fn a_missing_package_is_added_and_only_an_interruption_of_that_costs_the_root() {
    let project = project();
    build_root(&project).ok();
    let forget_packages = || project.write("modern-rocm/var/lib/dpkg/status", "").write("log", "");
    build_root(forget_packages()).ok();
    assert_eq!(project.text("log"), "apt\n");
    build_root(forget_packages()).env("INTERRUPTED", "apt").fails();
    build_root(&project).ok();
    assert_eq!(project.text("log"), "apt\ndebootstrap\napt\n");
}

#[test]
fn several_processes_at_once_build_it_once() {
    let project = project();
    let builders = [(); 4].map(|()| build_root(&project).spawn().unwrap());
    for mut builder in builders {
        assert!(builder.wait().unwrap().success());
    }
    assert_eq!(project.text("log"), "debootstrap\napt\n");
}
