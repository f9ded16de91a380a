//! The forms of `-###`: `json`, `stable` and `cc1`.

use serde_json::{Value, json};

use crate::support::*;

const LINE: &str = "-### -O2 --offload-arch=gfx906,gfx90a k.hip";

fn plan(project: &Project, forms: &str, line: &str) -> Value {
    serde_json::from_str(&project.bare_hipdrv(&format!("--hipdrv-print=json,{forms} {line}")).ok().stdout)
        .unwrap()
}

fn jobs(plan: &Value) -> &[Value] {
    plan["jobs"].as_array().unwrap()
}

#[test]
fn the_stable_form_is_the_same_from_other_folders_and_installs() {
    for line in
        [LINE, "-### -fgpu-rdc -MD k.hip", "-### -save-temps -c k.hip", "-### -E -x hip -", "-### -c a.cpp"]
    {
        for forms in ["stable", "stable,json"] {
            let [first, second] = [(); 2].map(|()| {
                let (mut project, _rocm) = Project::with_fake_rocm(19);
                project.set("HIPDRV_PRINT", forms).write("a.cpp", "");
                let here = project.folder().display().to_string();
                let printed =
                    project.hipdrv(&format!("{line} -I{here}/include -ffile-prefix-map={here}=.")).ok();
                printed.stdout + &printed.stderr
            });
            assert_eq!(first, second);
            assert_contains(&first, &["\"<llvm>/clang++\"", "\"-I<cwd>/include\""]);
            assert!(!first.contains(env!("CARGO_BIN_EXE_hipdrv")), "{first}");
        }
    }
}

#[test]
fn a_unit_id_is_hidden_unless_the_user_gave_it() {
    let (project, _rocm) = Project::with_fake_rocm(19);
    for (given, shown) in [("", "\"-cuid=<id>\""), ("-cuid=mine", "\"-cuid=mine\"")] {
        assert_contains(
            &project.hipdrv(&format!("--hipdrv-print=stable {LINE} {given}")).ok().stderr,
            &[shown],
        );
    }
}

#[test]
fn the_json_holds_the_scripts_commands_and_the_graph() {
    let (project, rocm) = Project::with_fake_rocm(19);
    let plan = plan(&project, "stable", LINE);
    let script = project.bare_hipdrv(&format!("--hipdrv-print=stable {LINE}")).ok().stderr;
    let lines: Vec<Value> = script.lines().map(|line| json!([shlex::split(line).unwrap()])).collect();
    let commands: Vec<Value> = jobs(&plan).iter().map(|job| job["commands"].clone()).collect();
    assert_eq!(commands, lines[1..lines.len() - 1]);

    let link =
        jobs(&plan).iter().find(|job| job["kind"] == "device-link" && job["side"] == "gfx90a").unwrap();
    let compile = &jobs(&plan)[link["after"][0].as_u64().unwrap() as usize];
    assert_eq!([&compile["kind"], &compile["side"], &compile["source"]], ["compile", "gfx90a", "k.hip"]);
    assert_eq!(compile["outputs"], link["inputs"]);
    assert_eq!(jobs(&plan).last().unwrap()["outputs"], json!(["a.out"]));
    assert_eq!(rocm.jobs(), [""; 0]);
}

#[test]
fn the_option_beats_the_variable_and_an_unknown_form_is_an_error() {
    let (mut project, _rocm) = Project::with_fake_rocm(19);
    project.set("HIPDRV_PRINT", "yaml");
    assert_contains(&project.hipdrv(LINE).fails().stderr, &["'yaml' is no form", "json, stable and cc1"]);
    assert_contains(&project.hipdrv(&format!("--hipdrv-print= {LINE}")).ok().stderr, &["mkdir"]);
}

#[test]
#[ignore = "needs clang 15, 21"]
fn the_script_makes_the_same_object_with_and_without_cc1() {
    for line in [
        "-O2 --offload-arch=gfx906,gfx90a -c k.hip",
        "-fgpu-rdc -c k.hip",
        "-save-temps -c k.hip",
        "-flto -c k.hip",
    ] {
        let mut project = Project::new();
        project.set("HIPDRV_CACHE", "off");
        let scripts = ["", "cc1"]
            .map(|form| project.bare_hipdrv(&format!("-### --hipdrv-print={form} {line}")).ok().stderr);
        assert_eq!(project.files(), ["k.hip", "prelude.h"]);
        assert!(scripts[1].contains("\"-cc1\"") && !scripts[1].contains("/clang++\""), "{}", scripts[1]);
        project.bare_hipdrv(line).ok();
        let expected = project.read("k.o");
        for script in scripts {
            std::fs::remove_file(project.path("k.o")).unwrap();
            project.command("sh", "-ec").arg(&script).ok();
            assert!(project.read("k.o") == expected, "{script}");
        }
    }
}

#[test]
#[ignore = "needs clang 15, 21"]
fn cc1_goes_with_the_other_forms_and_shows_what_clang_refuses() {
    let [first, second] = [(); 2].map(|()| plan(&Project::new(), "cc1,stable", &format!("-g {LINE}")));
    assert_eq!(first, second);
    assert_eq!(jobs(&first).iter().filter(|job| job["commands"][0][1] == "-cc1").count(), 3);
    let refused = Project::new().bare_hipdrv(&format!("--hipdrv-print=cc1 --no-such-option {LINE}")).fails();
    assert_contains(&refused.stderr, &["--no-such-option"]);
}
