//! `--fail-on`, and `--diff` with a saved listing.

use super::*;

const GPU: &str = "--offload-arch=gfx906";

impl Scratch {
    fn faults(&self, words: &str) -> String {
        text(&self.run(hipdrv(), words, 4).stderr)
    }
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn a_kernel_that_starts_to_spill_fails_the_gate_and_is_named() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("build")).unwrap();
    scratch.compile(FILL, "build/fill.o", GPU);
    scratch.compile(&holding("blur", 4), "build/blur.o", GPU);
    scratch.hipdrv("inspect build --fail-on spills,scratch");
    assert_contains(&scratch.hipdrv("inspect build --spills"), &["no kernel spills"]);
    scratch.write("baseline.json", scratch.hipdrv("inspect build --json"));
    scratch.write("one.json", scratch.hipdrv("inspect build/blur.o --json"));
    scratch.hipdrv("inspect --diff baseline.json build --fail-on regression");

    scratch.compile(&holding("blur", 40), "build/blur.o", GPU);
    let named = "blur(int volatile*) on gfx906 in build/blur.o: ";
    for (words, reason) in [
        ("build --fail-on spills", "spills "),
        // The gate sees every kernel, whatever the table shows.
        ("build --fail-on spills --sort lds --top 1 --json", "spills "),
        ("build --fail-on scratch", "uses "),
        ("--diff baseline.json build --fail-on regression", "VGPR spills rose from 0 to "),
        ("--diff one.json build/blur.o --fail-on regression", "VGPR spills rose from 0 to "),
    ] {
        let said = scratch.faults(&format!("inspect {words}"));
        assert_contains(&said, &["found 1 fault\n", &format!("{named}{reason}")]);
    }
    scratch.hipdrv("inspect build --fail-on spills --kernel fill");
    scratch.hipdrv("inspect --diff build baseline.json --fail-on regression");
    let table = scratch.hipdrv("inspect --diff baseline.json build --markdown");
    assert_contains(&table, &["| CHANGE | GPU |", "| 0 -> ", "| `build/blur.o` | `blur(int volatile*)` |\n"]);
}

/// A saved listing. Each file has one kernel, with its spills and occupancy.
fn listing(files: &[(&str, &str, u32, u32)]) -> String {
    let file = |&(file, symbol, spills, occupancy): &(&str, &str, u32, u32)| {
        let kernel = json!({"symbol": symbol, "vgprs": 8, "agprs": 0, "sgprs": 8, "lds": 0, "scratch": 0,
            "dynamic_stack": false, "vgpr_spills": 0, "sgpr_spills": spills, "wave_size": 64,
            "max_workgroup_size": 256, "occupancy": occupancy, "limited_by": null});
        json!({"file": file, "code_objects": [{"bundle": 1, "target": "gfx906", "kernels": [kernel]}]})
    };
    format!("{:#}", json!({"files": files.iter().map(file).collect::<Value>()}))
}

#[test]
fn only_a_kernel_that_got_worse_is_a_regression() {
    let scratch = Scratch::new();
    let old = listing(&[("old/a.o", "k", 0, 8), ("old/b.o", "k", 5, 8)]);
    scratch.write("old.json", format!("\u{feff}\n{}", old.replace('\n', "\r\n")));
    for (new, reason) in [
        (&[("a.o", "k", 0, 8), ("b.o", "k", 5, 8)][..], None),
        (&[("moved.o", "k", 5, 8), ("b.o", "k", 5, 8), ("a.o", "k", 0, 8)], None),
        (&[("a.o", "k", 0, 10), ("b.o", "k", 4, 8), ("c.o", "fresh", 0, 1)], None),
        (&[("a.o", "k.intern.1f", 0, 8)], None),
        (&[("a.o", "k", 5, 8), ("b.o", "k", 5, 8)], Some("k on gfx906 in a.o: SGPR spills rose from 0 to 5")),
        (&[("a.o", "k", 0, 7), ("b.o", "k", 5, 8)], Some("k on gfx906 in a.o: occupancy fell from 8 to 7")),
        (&[("c.o", "fresh", 2, 8)], Some("fresh on gfx906 in c.o: is new and spills 2 SGPRs")),
    ] {
        scratch.write("new.json", listing(new));
        let words = "inspect --diff old.json new.json --fail-on regression --json";
        let output = scratch.run(hipdrv(), words, if reason.is_some() { 4 } else { 0 });
        assert_contains(&text(&output.stderr), reason.as_slice());
        let changes: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(items(&changes).iter().any(|change| change["regression"] == true), reason.is_some());
    }
}

#[test]
fn a_gate_that_cannot_see_the_kernels_does_not_pass() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("empty")).unwrap();
    scratch.write("old.json", listing(&[("a.o", "k", 0, 8)]));
    scratch.write("cut.json", &scratch.read("old.json")[..90]);
    scratch.write("other.json", "{}");
    scratch.write("code", b"BC\xc0\xde");
    scratch.hipdrv("bundle create -o rdc gfx906=code");
    for (words, cause) in [
        ("empty --fail-on spills", "nothing to check"),
        ("rdc --fail-on spills", "-fgpu-rdc"),
        ("--diff old.json empty --fail-on regression", "nothing to check"),
        ("--diff cut.json old.json", "cut.json: this is no saved listing"),
        ("--diff other.json old.json", "other.json: this is no saved listing"),
    ] {
        assert_contains(&scratch.error(&format!("inspect {words}")), &[cause, "help: "]);
    }
    for words in ["rdc --fail-on regression", "rdc --fail-on spills,regression", "--diff rdc rdc --top 3"] {
        assert_contains(&text(&scratch.run(hipdrv(), &format!("inspect {words}"), 2).stderr), &["--diff"]);
    }
}
