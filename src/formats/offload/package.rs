//! Writes the offload binary that the new driver's `-fgpu-rdc` objects hold: every GPU's unlinked code.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};

use super::offload_binary::MAGIC;
use crate::formats::llvm::bitcode;

/// An object keeps its package in this section.
pub const SECTION: &[u8] = b".llvm.offloading";
pub const NEWEST_VERSION: u32 = 3;

const BITCODE: usize = 2;
const HIP: usize = 4;
const ENTRY_SIZE: usize = 40;

pub struct Image<'a> {
    /// LLVM takes the kind of all but bitcode from the extension of the image's file.
    pub extension: &'a str,
    pub strings: Vec<(&'a str, &'a str)>,
    pub content: &'a [u8],
}

/// The bytes are those of `llvm-offload-binary`.
pub fn write(out: &mut impl Write, version: u32, images: &[Image]) -> io::Result<()> {
    // Version 1 holds one image, so several follow each other.
    let together = if version == 1 { 1 } else { images.len().max(1) };
    images.chunks(together).try_for_each(|images| write_one(out, version, images))
}

fn write_one(out: &mut impl Write, version: u32, images: &[Image]) -> io::Result<()> {
    let header_size = if version >= 3 { 40 } else { 32 };
    let pair_size = if version >= 2 { 24 } else { 16 };
    let pairs = || images.iter().flat_map(|image| &image.strings);
    let mut pairs_at = header_size + ENTRY_SIZE * images.len();
    let text_at = pairs_at + pair_size * pairs().count();
    let (mut text, places) = string_table(pairs().flat_map(|&(key, value)| [key, value]));
    text.resize(text.len().next_multiple_of(8), 0);
    let mut content_at = text_at + text.len();
    let end = content_at + images.iter().map(|image| image.content.len()).sum::<usize>();

    let count = if version == 1 { ENTRY_SIZE } else { images.len() };
    let mut numbers = vec![end.next_multiple_of(8), header_size, count];
    // The size when expanded, which is 0 for what is not compressed.
    numbers.extend((version >= 3).then_some(0));
    for image in images {
        let kind = ["", "o", "bc", "cubin", "fatbin", "s"].iter().position(|known| *known == image.extension);
        let kinds =
            if image.content.starts_with(bitcode::MAGIC) { BITCODE } else { kind.unwrap_or(0) } | HIP << 16;
        numbers.extend([kinds, pairs_at, image.strings.len(), content_at, image.content.len()]);
        pairs_at += pair_size * image.strings.len();
        content_at += image.content.len();
    }
    for (key, value) in pairs() {
        numbers.extend([text_at + places[key], text_at + places[value]]);
        numbers.extend((version >= 2).then_some(value.len()));
    }
    out.write_all(&[MAGIC, &version.to_le_bytes()].concat())?;
    numbers.iter().try_for_each(|&number| out.write_all(&(number as u64).to_le_bytes()))?;
    out.write_all(&text)?;
    images.iter().try_for_each(|image| out.write_all(image.content))?;
    out.write_all(&[0; 8][..end.next_multiple_of(8) - end])
}

/// LLVM sorts by the strings' ends, so that one that ends another can share its bytes.
fn string_table<'a>(strings: impl Iterator<Item = &'a str>) -> (Vec<u8>, HashMap<&'a str, usize>) {
    let sorted: BTreeSet<(Vec<u8>, &str)> =
        strings.map(|text| (text.bytes().rev().collect(), text)).collect();
    let (mut table, mut places, mut previous) = (vec![0], HashMap::new(), "");
    for (_, text) in sorted.into_iter().rev() {
        if !previous.ends_with(text) {
            table.extend(text.bytes().chain([0]));
            previous = text;
        }
        places.insert(text, table.len() - 1 - text.len());
    }
    (table, places)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::offload::rdc_object;

    #[test]
    fn what_is_written_reads_back_in_every_version() {
        let mut rng = fastrand::Rng::with_seed(9);
        for round in 0..90 {
            let gpus = &["gfx906", "gfx90a:xnack+", "gfx1030"][..rng.usize(1..=3)];
            let contents: Vec<Vec<u8>> = gpus.iter().map(|_| vec![rng.u8(..); rng.usize(1..40)]).collect();
            let images = gpus.iter().zip(&contents).map(|(gpu, content)| Image {
                extension: "o",
                strings: vec![("arch", gpu), ("triple", "amdgcn-amd-amdhsa"), ("feature", "hsa")],
                content,
            });
            let mut package = Vec::new();
            write(&mut package, round % NEWEST_VERSION + 1, &images.collect::<Vec<_>>()).unwrap();
            let object = crate::formats::offload::embed::tests::host_with(&[(".llvm.offloading", &package)]);
            let check = |parts: rdc_object::Parts| {
                let read: Vec<_> =
                    parts.devices.iter().map(|(gpu, code)| (gpu.to_string(), code.to_vec())).collect();
                assert_eq!(read, gpus.iter().map(|gpu| gpu.to_string()).zip(contents).collect::<Vec<_>>());
            };
            rdc_object::with_parts(&object, check).unwrap();
        }
    }
}
