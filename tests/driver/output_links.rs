//! An output that is a symbolic link fares as it does with clang.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{Project, Run};

/// Runs `command` with `name` as a link. Returns whether it is still one, and whether its file is intact.
fn through_link(project: &Project, name: &str, mut command: Command) -> (bool, bool) {
    project.write("kept", "precious");
    let _ = fs::remove_file(project.path(name));
    symlink("kept", project.path(name)).unwrap();
    command.ok();
    let found = (project.path(name).is_symlink(), project.read("kept") == b"precious");
    fs::remove_file(project.path(name)).unwrap();
    found
}

#[test]
#[ignore = "needs clang 15, 19, 21, 23"]
fn it_is_replaced_or_written_through_as_by_clang() {
    let project = Project::new();
    project.write("plain.cpp", "int f() { return 1; }").write("empty.hip", "int g() { return 2; }");
    for (name, words, is_replaced) in [
        ("k.o", "-c k.hip", true),
        ("plain.o", "-c plain.cpp", true),
        ("k.co", "-c k.hip --cuda-device-only --no-gpu-bundle-output -o k.co", true),
        ("libk.so", "-shared -fPIC -no-hip-rt empty.hip -o libk.so", true),
        ("libk.so", "-shared -fPIC -no-hip-rt empty.hip -o libk.so -Wl,-Map=k.map", true),
        ("k.json", "-c k.hip -MJ k.json", true),
        ("k.d", "-c k.hip -MD", false),
        ("k.dwo", "-c k.hip -g -gsplit-dwarf", false),
    ] {
        let words = format!("--offload-arch=gfx906 {words}");
        // The second run of hipdrv is a hit, which delivers its outputs in another way.
        for command in [project.bare_clang(&words), project.bare_hipdrv(&words), project.bare_hipdrv(&words)]
        {
            assert_eq!(through_link(&project, name, command), (!is_replaced, is_replaced), "{words}");
        }
    }
}
