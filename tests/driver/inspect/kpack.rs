//! Libraries whose code AMD's packaging has moved into kpack archives.

use object::{Architecture, BinaryFormat, Endianness, SectionKind};

use super::*;

fn message_pack(value: &Value) -> Vec<u8> {
    fn convert(value: &Value) -> rmpv::Value {
        match value {
            Value::String(text) => text.as_str().into(),
            Value::Array(list) => list.iter().map(convert).collect(),
            Value::Object(map) => rmpv::Value::Map(
                map.iter().map(|(key, value)| (key.as_str().into(), convert(value))).collect(),
            ),
            number => number.as_u64().unwrap().into(),
        }
    }
    let mut data = Vec::new();
    rmpv::encode::write_value(&mut data, &convert(value)).unwrap();
    data
}

/// Holds a piece of bitcode under each key.
fn archive(gpu: &str, keys: &[&str]) -> Vec<u8> {
    let mut frames = (keys.len() as u32).to_le_bytes().to_vec();
    let mut contents = json!({"compression_scheme": "zstd-per-kernel", "zstd_offset": 64});
    for (ordinal, key) in keys.iter().enumerate() {
        let code = [b"BC\xc0\xde", key.as_bytes()].concat();
        let frame = zstd::bulk::compress(&code, 3).unwrap();
        frames.extend((frame.len() as u32).to_le_bytes().into_iter().chain(frame));
        contents["toc"][key][gpu] = json!({"type": "hsaco", "ordinal": ordinal, "original_size": code.len()});
    }
    let contents_at = (64 + frames.len() as u64).to_le_bytes();
    [&b"KPAK\x01\0\0\0"[..], &contents_at, &[0; 48], &frames, &message_pack(&contents)].concat()
}

fn library() -> Vec<u8> {
    let reference =
        json!({"kpack_search_paths": ["../.kpack/blas_@GFXARCH@.kpack"], "kernel_name": "lib/a.so"});
    let mut file = object::write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let section = file.add_section(Vec::new(), b".rocm_kpack_ref".to_vec(), SectionKind::ReadOnlyData);
    file.append_section_data(section, &message_pack(&reference), 1);
    let section = file.add_section(Vec::new(), b".hip_fatbin".to_vec(), SectionKind::UninitializedData);
    file.append_section_bss(section, 8192, 4096);
    file.write().unwrap()
}

#[test]
fn a_library_says_where_its_code_went_and_the_code_is_read_there() {
    let scratch = Scratch::new();
    for folder in ["lib", ".kpack"] {
        fs::create_dir(scratch.path(folder)).unwrap();
    }
    scratch.write("lib/a.so", library());
    assert_contains(
        &scratch.error("inspect lib/a.so"),
        &["kpack archive", ".kpack/blas_@GFXARCH@.kpack", "help: "],
    );

    let keys = ["lib/a.so#0", "lib/a.so#10", "lib/a.so#2", "lib/b.so#0"];
    scratch.write(".kpack/blas_gfx906.kpack", archive("gfx906", &keys));
    scratch.write(".kpack/blas_gfx1170.kpack", archive("gfx1170", &keys[..1]));
    scratch.write(".kpack/fft_gfx908.kpack", archive("gfx908", &keys));
    // The search starts from the library itself, not from a link to it.
    std::os::unix::fs::symlink("lib/a.so", scratch.path("link.so")).unwrap();
    let expected = json!([[1, "gfx1170", 14], [1, "gfx906", 14], [2, "gfx906", 14], [3, "gfx906", 15]]);
    assert_eq!(scratch.listed("link.so", &["bundle", "target", "size"]), expected);
    assert_contains(
        &scratch.hipdrv("inspect link.so"),
        &["keeps GPU code in", "/.kpack/blas_gfx906.kpack\n"],
    );
    assert_contains(&scratch.hipdrv("inspect link.so --runs-on gfx906"), &["runs on gfx906"]);

    let members = json!([["lib/a.so"], ["lib/a.so"], ["lib/a.so"], ["lib/b.so"]]);
    assert_eq!(scratch.listed(".kpack/fft_gfx908.kpack", &["member"]), members);
    scratch.write(".kpack/blas_gfx906.kpack", &archive("gfx906", &keys)[..70]);
    assert_contains(&scratch.error("inspect link.so"), &["blas_gfx906.kpack", "past its end"]);
}
