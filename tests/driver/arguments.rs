//! The ways to write a line, and to name GPUs.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use crate::support::{KERNEL, Project, Run, assert_contains, write_script};

/// The GPUs of the device links that `words` plan.
fn planned_gpus(project: &Project, words: &str) -> Vec<String> {
    let text = project.hipdrv(&format!("-### -c k.hip {words}")).ok().stderr;
    text.split('"').filter_map(|word| word.strip_prefix("-plugin-opt=mcpu=")).map(str::to_owned).collect()
}

#[test]
fn gpus_are_named_in_every_way_that_clang_takes() {
    let (project, _rocm) = Project::with_fake_rocm(21);
    project
        .write("outer.rsp", "--offload-arch=gfx900 @inner.rsp")
        .write("inner.rsp", "'--offload-arch=gfx1030'\r\n");
    let cases: [(&str, &[&str]); 6] = [
        ("--offload-arch=gfx906,gfx900 --cuda-gpu-arch=gfx906", &["gfx900", "gfx906"]),
        ("--offload-arch=gfx906,gfx900 --no-offload-arch=gfx906", &["gfx900"]),
        (
            "--offload-arch=gfx900 --no-offload-arch=all --offload-arch=gfx90a:xnack+,gfx90a:xnack-",
            &["gfx90a", "gfx90a"],
        ),
        ("--offload-arch=gfx11-generic", &["gfx11-generic"]),
        // Only the made-up clang knows this one.
        ("--offload-arch=gfx1399", &["gfx1399"]),
        ("@outer.rsp", &["gfx1030", "gfx900"]),
    ];
    for (words, gpus) in cases {
        assert_eq!(planned_gpus(&project, words), gpus, "{words}");
    }
    let error = project.hipdrv("-c k.hip --offload-arch=gxf906").fails().stderr;
    assert_eq!(error, "hipdrv: error: unknown GPU 'gxf906'\n  help: did you mean 'gfx906'?\n");
}

#[test]
fn native_asks_the_toolchain_each_time() {
    for tool in ["amdgpu-arch", "offload-arch"] {
        let (project, rocm) = Project::with_fake_rocm(21);
        write_script(&rocm.bin(tool), "printf 'gfx90a\\ngfx1030\\ngfx90a\\n'");
        assert_eq!(planned_gpus(&project, "--offload-arch=native"), ["gfx1030", "gfx90a"]);
        write_script(&rocm.bin(tool), "exit 1");
        let error = project.hipdrv("-c k.hip --offload-arch=native").fails().stderr;
        assert_contains(&error, &["no AMD GPU", "help: name the GPU"]);
    }
}

#[test]
fn an_unknown_option_reaches_every_compile_unchanged() {
    let (project, _rocm) = Project::with_fake_rocm(21);
    let text =
        project.hipdrv("-### -c k.hip --offload-arch=gfx900,gfx906 --from-a-later-clang=1,2").ok().stderr;
    assert_eq!(text.matches(r#" "--from-a-later-clang=1,2" "#).count(), 3, "{text}");
}

#[test]
fn help_lists_the_options_and_version_is_clangs() {
    let (project, _rocm) = Project::with_fake_rocm(21);
    assert_contains(&project.hipdrv("--help").ok().stdout, &["--offload-arch=", "-parallel-jobs="]);
    assert_contains(&project.hipdrv("--version").ok().stdout, &["clang version 21"]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn standard_input_and_names_that_are_not_utf8_compile() {
    let project = Project::new();
    let gpus = "--offload-arch=gfx900,gfx906";
    project
        .bare_hipdrv(&format!("{gpus} -c -x hip - -o piped.o"))
        .stdin(File::open(project.path("k.hip")).unwrap())
        .ok();
    assert_eq!(project.code_objects("piped.o").len(), 2);
    let [source, object, depfile] = [&b"-\xff.hip"[..], b"-\xff.o", b"-\xff.d"].map(OsStr::from_bytes);
    project
        .write(source, KERNEL)
        .bare_hipdrv(&format!("{gpus} -c -MD"))
        .arg(OsStr::from_bytes(b"-DX=\xfe"))
        .arg("--")
        .arg(source)
        .ok();
    assert_eq!(project.write("copy.o", project.read(object)).code_objects("copy.o").len(), 2);
    assert!(project.read(depfile).starts_with(b"-\xff.o: -\xff.hip"));
}

#[test]
#[ignore = "needs clang 15, 21"]
fn each_option_that_takes_the_next_word_in_clang_does_so_here() {
    let project = Project::new();
    let listed = project.clang("--autocomplete=-").ok().stdout;
    let names =
        listed.lines().filter_map(|line| line.split('\t').next()).filter(|name| !name.ends_with(['=', ',']));
    // Clang misses the word after an option as a file, unless the option took it.
    let acts_at_once = [
        "-h",
        "--h",
        "-print",
        "--print",
        "-dump",
        "--version",
        "--auto",
        "--config",
        "--driver",
        "-working",
        "--ssaf-list",
    ];
    let names: Vec<&str> = names
        .filter(|name| *name != "--" && !acts_at_once.iter().any(|start| name.starts_with(start)))
        .collect();
    let pairs = names
        .iter()
        .enumerate()
        .flat_map(|(at, name)| [name.to_string(), format!("word{at}.c"), "k.hip".into(), "k.hip".into()]);
    let missed = project.clang("-###").args(pairs).outcome().stderr;
    let taking: Vec<&str> = (0..names.len())
        .filter(|at| !missed.contains(&format!("directory: 'word{at}.c'")))
        .map(|at| names[at])
        .collect();
    assert!(taking.contains(&"-Xlinker") && taking.len() < names.len() / 4, "{taking:?}");
    let takes_here = |name: &&str| {
        project.hipdrv("-### -c k.hip").arg(name).outcome().stderr.contains("hipdrv: error: argument to")
    };
    assert_eq!(taking.into_iter().filter(|name| !takes_here(name)).collect::<Vec<_>>(), [""; 0]);
}
