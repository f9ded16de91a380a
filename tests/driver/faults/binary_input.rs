//! Damaged objects, archives, bundles and cache entries never bring a panic, a hang or a huge allocation.

use std::fs;

use super::running::wait_until;
use super::stage::Stage;
use crate::support::{Run, assert_contains};

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

fn numbers(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A compressed bundle of version 3 whose header claims `size`, and that holds 100 zeros.
fn compressed(size: u64) -> Vec<u8> {
    let stream = zstd::encode_all(&[0; 100][..], 1).unwrap();
    [b"CCOB\x03\0\x01\0", &numbers(&[32 + stream.len() as u64, size, 0])[..], &stream].concat()
}

fn member(size: usize, content: &[u8]) -> Vec<u8> {
    [format!("!<arch>\n{:<48}{size:<10}`\n", "inner.o/").as_bytes(), content].concat()
}

#[test]
fn a_damaged_file_is_an_error_that_names_it() {
    let stage = Stage::new();
    let mut elf = vec![0; 64];
    std::io::Read::read_exact(&mut fs::File::open("/proc/self/exe").unwrap(), &mut elf).unwrap();
    for (name, content) in [
        ("header-only.o", elf.clone()),
        ("half-header.o", elf[..30].to_vec()),
        ("endless.hipfb", [BUNDLE_MAGIC, &numbers(&[u64::MAX])].concat()),
        ("far.hipfb", [BUNDLE_MAGIC, &numbers(&[1, u64::MAX, u64::MAX, 1]), b"x"].concat()),
        ("long-id.hipfb", [BUNDLE_MAGIC, &numbers(&[1, 0, 0, 1 << 60])].concat()),
        ("claims-8-GiB.hipfb", compressed(8 << 30)),
        ("claims-too-much.hipfb", compressed(u64::MAX)),
        ("claims-too-little.hipfb", compressed(1)),
        ("wrong-hash.hipfb", compressed(100)),
        ("cut.hipfb", compressed(100)[..36].to_vec()),
        ("cut.a", member(9_999_999_999, b"short")),
        ("bad-member.a", member(64, &elf)),
        ("thin.a", [b"!<thin>\n", &member(64, b"")[8..]].concat()),
    ] {
        stage.write(name, content);
        for words in ["inspect", "--hip-link -fgpu-rdc --offload-arch=gfx906", "k.hip"] {
            let messages =
                stage.shell(&format!("ulimit -d 500000; exec \"$0\" {words} {name}")).fails().stderr;
            assert_contains(&messages, &["hipdrv: error: ", name]);
        }
        fs::remove_file(stage.path(name)).unwrap();
        stage.assert_leaves(&[]);
    }
}

#[test]
fn a_foreign_file_is_refused_by_name() {
    let stage = Stage::new();
    stage.write("text", "not an object").write("windows.obj", b"MZ\x90\0").write("folder/x", "");
    for name in ["text", "windows.obj", "folder", "absent", "/dev/zero"] {
        assert_contains(&stage.hipdrv(&format!("inspect {name}")).fails().stderr, &[name]);
    }
}

#[test]
fn damage_to_any_file_of_the_cache_changes_no_output() {
    let stage = Stage::with_cache();
    let build = || {
        let before = stage.compiles();
        let outcome = stage.hipdrv("--offload-arch=gfx906 --cuda-device-only -c k.hip -o -").ok();
        ((outcome.stdout_bytes, outcome.stderr), stage.compiles() - before)
    };
    let clean = build().0;
    let damages: [fn(&std::path::Path, Vec<u8>); 5] = [
        |path, _| fs::write(path, "").unwrap(),
        |path, sound| fs::write(path, &sound[..sound.len() / 2]).unwrap(),
        |path, sound| fs::write(path, vec![0xff; sound.len()]).unwrap(),
        |path, mut sound| {
            sound.last_mut().into_iter().for_each(|byte| *byte ^= 1);
            fs::write(path, sound).unwrap();
        },
        |path, _| fs::File::create(path).unwrap().set_len(257 << 20).unwrap(),
    ];
    for damage in damages {
        wait_until("the cache serves the build again", || build().1 == 0);
        let files = stage.command("find", "../cache -type f").ok().stdout;
        for file in files.lines().map(|file| stage.path(file)) {
            if let Ok(sound) = fs::read(&file) {
                damage(&file, sound);
                assert_eq!(build().0, clean, "{file:?}");
            }
        }
    }
}
