//! Writes a static archive with no index, one member at a time.

use std::io::{self, Write};

pub const MAGIC: &[u8] = b"!<arch>\n";

/// The name goes before the content, as on BSD, so that no table of names has to come first.
pub fn write_member(out: &mut impl Write, name: &[u8], content: &[u8]) -> io::Result<()> {
    let size = name.len() + content.len();
    writeln!(out, "#1/{:<13}{:<12}{:<6}{:<6}{:<8}{size:<10}`", name.len(), 0, 0, 0, 644)?;
    out.write_all(name)?;
    out.write_all(content)?;
    out.write_all(&b"\n"[..size % 2])
}

#[cfg(test)]
mod tests {
    #[test]
    fn members_read_back() {
        let mut rng = fastrand::Rng::with_seed(4);
        let members: Vec<(Vec<u8>, Vec<u8>)> =
            (0..50).map(|_| (vec![b'n'; rng.usize(1..40)], vec![rng.u8(..); rng.usize(..9)])).collect();
        let mut data = super::MAGIC.to_vec();
        members.iter().for_each(|(name, content)| super::write_member(&mut data, name, content).unwrap());
        let archive = object::read::archive::ArchiveFile::parse(&*data).unwrap();
        let read = archive
            .members()
            .map(Result::unwrap)
            .map(|m| (m.name().to_vec(), m.data(&*data).unwrap().to_vec()));
        assert_eq!(read.collect::<Vec<_>>(), members);
    }
}
