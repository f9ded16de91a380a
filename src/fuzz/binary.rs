//! The parsers of objects, bundles and archives.

use std::io;

use super::{fuzz, write_input};
use crate::args::CommandLine;
use crate::formats::elf::archive;
use crate::formats::elf::kernel_metadata::Metadata;
use crate::formats::offload::bundle::{self, Entry};
use crate::formats::offload::code_object::CodeObject;
use crate::formats::offload::{compressed, embed, rdc_object, scan};
use crate::formats::samples::{bitcode, code_object, host_object, metadata_note, offload_binary};
use crate::formats::symbols;
use crate::inputs::LinkInputs;
use crate::text::os_words;

const DEVICE_ID: &str = "hip-amdgcn-amd-amdhsa--gfx90a:xnack-";

fn bundled(host: &[u8], device: &[u8]) -> Vec<u8> {
    let entries = [
        Entry { id: "host-x86_64-unknown-linux--", content: host },
        Entry { id: DEVICE_ID, content: device },
    ];
    let mut data = Vec::new();
    bundle::write(&mut data, &entries, 8).unwrap();
    data
}

fn rdc_objects() -> Vec<Vec<u8>> {
    let wrapped = bundled(&bitcode(), &bitcode());
    let section = format!("__CLANG_OFFLOAD_BUNDLE__{DEVICE_ID}");
    vec![
        host_object(&[(&section, &bitcode())]),
        compressed::compress(&wrapped, 2, compressed::Method::Zstd, Some(1)).unwrap(),
        wrapped,
        bitcode(),
    ]
}

#[test]
fn fat_binaries() {
    let plain = bundled(b"", &code_object(2));
    let mut samples: Vec<_> = (1..=3)
        .map(|version| compressed::compress(&plain, version, compressed::Method::Zstd, Some(1)).unwrap())
        .collect();
    samples.push(host_object(&[(".hip_fatbin", &[&plain[..], &[0; 3], &samples[2]].concat())]));
    samples.push(host_object(&[(".llvm.offloading", &offload_binary(&code_object(1)))]));
    samples.extend([plain, code_object(3), offload_binary(&code_object(1))]);
    fuzz(samples, &[], |data| {
        let mut summary = String::new();
        scan::scan(data, &mut |fat_binary| {
            for entry in fat_binary.entries.iter().filter(|entry| bundle::device_target(entry.id).is_some()) {
                let code = CodeObject::read(entry.content)?;
                let waves = code.kernels.iter().flatten().filter_map(|kernel| code.occupancy(kernel));
                summary += &format!("{:?}", waves.map(|occupancy| occupancy.waves).collect::<Vec<_>>());
            }
            Ok(())
        })?;
        Ok(summary)
    });
}

#[test]
fn kernel_metadata() {
    fuzz(vec![metadata_note(2), metadata_note(17)], &[], |note| {
        let mut metadata = Metadata::default();
        metadata.add_note(note)?;
        Ok(metadata.kernels.len().to_string())
    });
}

#[test]
fn relocatable_objects() {
    fuzz(rdc_objects(), &[], |data| {
        rdc_object::with_parts(data, |parts| {
            rdc_object::write_host(&mut io::sink(), &parts)?;
            let mut counts = vec![symbols::global(parts.host)?.len()];
            for (_, code) in &parts.devices {
                counts.push(symbols::global(code)?.len());
            }
            Ok(format!("{counts:?}"))
        })?
    });
}

#[test]
fn edited_host_objects() {
    fuzz(vec![host_object(&[(".hip_fatbin", embed::PLACEHOLDER), (".data", b"kept")])], &[], |host| {
        // A damaged alignment asks for megabytes of padding, which would only cost time.
        let mut out = &mut [0; 1 << 14][..];
        let embedded = embed::tests::prepare(host, b"code").map(|ready| ready.write(&mut out)).transpose()?;
        rdc_object::write_elf(&mut out, host, &[Entry { id: DEVICE_ID, content: b"code" }])?;
        Ok(format!("{embedded:?}"))
    });
}

#[test]
fn archives_and_linker_scripts() {
    let folder = tempfile::tempdir().unwrap();
    let mut members = archive::MAGIC.to_vec();
    rdc_objects().iter().for_each(|object| archive::write_member(&mut members, b"member.o", object).unwrap());
    std::fs::write(folder.path().join("libother.a"), &members).unwrap();
    let thin = format!("!<thin>\n{:<48}{:<10}`\n", "libother.a/", members.len());
    let script = "/* text */ GROUP ( libother.a AS_NEEDED ( -lother, \"libinput.a\" ) ) INPUT(-linput)";
    let line =
        CommandLine::parse(os_words(&["-Wl,--whole-archive,-linput,--no-whole-archive", "-lother"])).unwrap();
    fuzz(vec![members, thin.into(), script.into()], &[], |data| {
        write_input(&folder.path().join("libinput.a"), data);
        let inputs = LinkInputs::find(&line, &[folder.path().into()])?;
        let selection = inputs.select()?;
        Ok(format!("{} {}", selection.0.len(), selection.common_gpus(&mut Vec::new())?.len()))
    });
}
