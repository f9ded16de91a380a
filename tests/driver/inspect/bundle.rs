//! `hipdrv bundle`, and files that cannot be read.

use super::*;

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn the_bundler_and_hipdrv_read_each_other() {
    let scratch = Scratch::new();
    let mut rng = fastrand::Rng::with_seed(5);
    let code: Vec<u8> = (0..300_000).map(|_| rng.u8(b'a'..b'e')).collect();
    scratch.write("a", &code);
    scratch.write("b", &code[7..]);
    let gpus = ["hipv4-amdgcn-amd-amdhsa--gfx906", "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+"];
    let bundler = |words: &str| scratch.llvm("clang-offload-bundler", &format!("-type=o {words}"));
    let mut forms = vec![("", "--align 1"), ("-bundle-align=4096", "")];
    if clang_major() >= 19 {
        let version_3 = "--align 1 --compress --compress-version 3";
        forms.push(("-compress", if clang_major() >= 22 { version_3 } else { "--align 1 --compress" }));
    }
    for (theirs, ours) in forms {
        let targets = format!("-targets=host-x86_64-unknown-linux-gnu,{}", gpus.join(","));
        bundler(&format!("{theirs} {targets} -input=/dev/null -input=a -input=b -output=theirs"));
        // Each clang spells the host's id in its own way.
        let host =
            bundler("-list -input=theirs").lines().find(|id| id.starts_with("host")).unwrap().to_owned();
        let expected = json!([[host, 0], [gpus[0], code.len()], [gpus[1], code.len() - 7]]);
        assert_eq!(pick(&scratch.json("bundle list theirs"), &["id", "size"]), expected);
        scratch.hipdrv("bundle unpack theirs -o out");
        assert!(scratch.read(&format!("out/{}", gpus[1])) == code[7..]);

        scratch.hipdrv(&format!("bundle create -o ours {ours} {host}=/dev/null gfx906=a gfx90a:xnack+=b"));
        let (our_bytes, their_bytes) = (scratch.read("ours"), scratch.read("theirs"));
        if theirs == "-compress" {
            // The stream and its length depend on zstd's version; the rest of the header does not.
            let rest = if their_bytes[4] == 3 { 16..32 } else { 12..24 };
            assert_eq!((&our_bytes[..8], &our_bytes[rest.clone()]), (&their_bytes[..8], &their_bytes[rest]));
        } else {
            assert!(our_bytes == their_bytes, "{theirs}");
        }
    }

    let mut forms = vec![""];
    if clang_major() >= 19 {
        forms.extend(["--compress --compress-version 1", "--compress=9"]);
    }
    if clang_major() >= 21 {
        forms.push("--compress --compress-version 3");
    }
    for form in forms {
        scratch.hipdrv(&format!("bundle create -o ours {form} gfx906=a gfx90a:xnack+=b"));
        bundler(&format!("-unbundle -input=ours -targets={} -output=x -output=y", gpus.join(",")));
        assert!(scratch.read("x") == code && scratch.read("y") == code[7..], "{form}");
    }
}

#[test]
fn bad_files_are_named_with_cause_and_fix() {
    let scratch = Scratch::new();
    scratch.write("code", [7; 100]);
    scratch.write("empty", "");
    scratch.hipdrv("bundle create -o plain gfx906=code");
    scratch.hipdrv("bundle create -o packed --compress gfx906=code");
    scratch.write("cut", &scratch.read("plain")[..4100]);
    let mut lying = scratch.read("packed");
    lying[12..16].fill(0xff);
    scratch.write("lying", lying);
    for (file, cause) in [
        ("code", "holds no GPU code"),
        ("empty", "is empty"),
        ("cut", "past the end"),
        ("lying", "4294967295 bytes"),
        ("/dev/zero", "device"),
    ] {
        for command in ["inspect", "bundle list", "bundle unpack"] {
            assert_contains(
                &scratch.error(&format!("{command} {file}")),
                &[&format!("{file}: "), cause, "help: "],
            );
        }
    }
}

#[test]
fn create_refuses_what_would_lose_or_confuse_code() {
    let scratch = Scratch::new();
    scratch.write("code", "code");
    assert_contains(&scratch.error("bundle create -o ./code gfx906=code"), &["both an input and the output"]);
    assert_contains(&scratch.error("bundle create -o out gfx803=code fiji=code"), &["gfx803 is given twice"]);
    assert_contains(&scratch.error("bundle create -o out gfx906=absent"), &["cannot read absent"]);
    let misspelt = scratch.run(hipdrv(), "bundle create -o out gxf906=code", 2);
    assert_contains(&text(&misspelt.stderr), &["did you mean gfx906"]);
    assert_eq!(scratch.read("code"), b"code");
    assert!(!scratch.path("out").exists());
}

#[test]
fn unpack_keeps_to_its_folder() {
    let scratch = Scratch::new();
    scratch.write("code", "code");
    scratch.hipdrv("bundle create -o bundle ../a-b-c-d=code");
    assert_eq!(scratch.hipdrv("bundle unpack bundle -o out"), "out/_.._a-b-c-d\n");
    assert_eq!(scratch.read("out/_.._a-b-c-d"), b"code");
}
