//! The output of `-E` under the new offload driver.
//!
//! Clang prints the host's text alone. Ccache and sccache take that for all that a compile depends on,
//! and would serve a stale kernel. So where a GPU's text differs, a trailer follows the host's text:
//!
//! - It has a digest of each GPU's text, so the output changes when any side's text does.
//! - It has a line marker for each file that only a GPU reads, since those caches watch the marked files.
//! - It is an error in a device compile, which would otherwise make its kernels from the host's text.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use bstr::ByteSlice;

use crate::job::step::JoinPreprocessed;
use crate::sys::disk::entry::{digest_of, hex};
use crate::sys::disk::{Input, write_named};

pub fn run(step: &JoinPreprocessed, paths: &[PathBuf]) -> Result<()> {
    let host = Input::open(&step.host.path(paths))?;
    let device = super::open_all(&step.device, paths)?;
    let device: Vec<&[u8]> = device.iter().map(|text| &text[..]).collect();
    write_named(&step.output.path(paths), |out| {
        out.write_all(&host)?;
        write_trailer(out, &host, &device)
    })
}

fn write_trailer(out: &mut impl Write, host: &[u8], device: &[&[u8]]) -> io::Result<()> {
    if device.iter().all(|text| own_lines(text).eq(own_lines(host))) {
        return Ok(());
    }
    writeln!(out, "\n#ifdef __HIP_DEVICE_COMPILE__")?;
    writeln!(out, "#error \"this preprocessed text lacks the code for GPUs; compile the source instead\"")?;
    let mut marked: HashSet<&[u8]> = host.lines().filter_map(marked_file).collect();
    for text in device {
        writeln!(out, "// The text for a GPU has the digest {}.", hex(&digest_of(text)))?;
        // Ccache keeps no result if it sees this directive, since it cannot watch the file.
        if text.contains_str(".incbin") {
            writeln!(out, "// It has .incbin \"FILE\".")?;
        }
        for line in text.lines() {
            if marked_file(line).is_some_and(|file| marked.insert(file)) {
                out.write_all(line)?;
                writeln!(out)?;
            }
        }
    }
    writeln!(out, "#endif")
}

/// Leaves out the markers that count clang's predefined macros, whose number differs for each side.
fn own_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.lines().filter(|line| marked_file(line) != Some(b"<built-in>"))
}

/// The file that a line marker names, as it is quoted there.
fn marked_file(line: &[u8]) -> Option<&[u8]> {
    let rest = line.strip_prefix(b"# ").or_else(|| line.strip_prefix(b"#line "))?;
    let (number, rest) = rest.split_once_str(" \"")?;
    let (file, _flags) = rest.rsplit_once_str("\"")?;
    number.iter().all(u8::is_ascii_digit).then_some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "# 1 \"k.hip\"\n# 400 \"<built-in>\" 3\n# 1 \"both.h\" 1\nint a;\n";

    fn trailer(device: &[&str]) -> String {
        let device: Vec<&[u8]> = device.iter().map(|text| text.as_bytes()).collect();
        let mut out = Vec::new();
        write_trailer(&mut out, HOST.as_bytes(), &device).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn sides_that_agree_need_no_trailer() {
        assert_eq!(trailer(&[HOST, &HOST.replace("400", "500")]), "");
    }

    #[test]
    fn each_gpus_text_and_its_place_among_them_count() {
        let [b, c] = ["int b;", "int c;"].map(|text| HOST.replace("int a;", text));
        let all = [[HOST, HOST], [HOST, &b], [&b, HOST], [HOST, &c], [&b, &c]].map(|texts| trailer(&texts));
        assert_eq!(HashSet::from(all).len(), 5);
    }

    #[test]
    fn a_file_that_only_gpus_read_is_marked_once() {
        let device = format!("{HOST}# 1 \"gpu.h\" 1 3\n# 9 \"gpu.h\" 3\n#line 1 \"other.h\"\n");
        let trailer = trailer(&[&device, &device]);
        let markers: Vec<&str> =
            trailer.lines().filter(|line| marked_file(line.as_bytes()).is_some()).collect();
        assert_eq!(markers, ["# 1 \"gpu.h\" 1 3", "#line 1 \"other.h\""]);
    }
}
