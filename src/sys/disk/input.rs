//! Reads a binary file of any size without holding it in memory.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, UncheckedAdvice};

/// A pipe cannot be mapped, so it is held in memory.
const MAX_PIPE_SIZE: u64 = 4 << 30;
/// How much of a mapped file is read before its pages are given back.
const RELEASE_STEP: usize = 4 << 20;

/// Reads up to `limit` bytes of a plain file. Anything else gives none, so that no pipe loses its start.
pub fn read_start(path: &Path, limit: u64) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut start));
    }
    start
}

pub fn has_text(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.len() > 0)
}

pub enum Input {
    Mapped { map: Mmap, released: Cell<usize> },
    Read(Vec<u8>),
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        Self::map_or_read(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn map_or_read(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let kind = file.metadata()?.file_type();
        if kind.is_file() {
            // SAFETY: sound unless another process rewrites the file meanwhile, as for every linker.
            return Ok(Self::Mapped { map: unsafe { Mmap::map(&file)? }, released: Cell::new(0) });
        }
        // Of devices, only an empty one makes sense: `/dev/null` is the usual host entry.
        let limit = if kind.is_fifo() { MAX_PIPE_SIZE } else { 0 };
        let mut data = Vec::new();
        file.take(limit + 1).read_to_end(&mut data)?;
        let (fits, most) = (data.len() as u64 <= limit, MAX_PIPE_SIZE >> 30);
        ensure!(fits, "it is a device, or a pipe of over {most} GiB\n  help: copy the data to a file");
        Ok(Self::Read(data))
    }

    /// Drops the pages up to the end of `part`, so that resident memory does not grow with the file.
    pub fn release_through(&self, part: &[u8]) {
        let Self::Mapped { map, released } = self else { return };
        let end = part.as_ptr_range().end.addr().wrapping_sub(map.as_ptr().addr());
        if (released.get() + RELEASE_STEP..=map.len()).contains(&end) {
            let start = released.replace(end);
            // SAFETY: the mapping is read-only, so a dropped page is read again with the same bytes.
            // If the advice fails, the pages merely stay.
            let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) };
        }
    }

    /// How often `needle` occurs. Pages are given back on the way, and again by the next pass.
    pub fn count(&self, needle: &[u8]) -> usize {
        let in_step = |start: usize| {
            let part = &self[start..self.len().min(start + RELEASE_STEP + needle.len() - 1)];
            let count = memchr::memmem::find_iter(part, needle).count();
            self.release_through(part);
            count
        };
        let count = (0..self.len()).step_by(RELEASE_STEP).map(in_step).sum();
        if let Self::Mapped { released, .. } = self {
            released.set(0);
        }
        count
    }
}

/// Passes bytes on to `out`, and gives back the pages of `inputs` that they came from.
pub struct Releasing<'a, W> {
    pub inputs: &'a [Input],
    pub out: W,
}

impl<W: Write> Write for Releasing<'_, W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let written = self.out.write(&data[..data.len().min(RELEASE_STEP)])?;
        self.inputs.iter().for_each(|input| input.release_through(&data[..written]));
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped { map, .. } => map,
            Self::Read(data) => data,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(data: &[u8]) -> Input {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, data).unwrap();
        Input::open(file.path()).unwrap()
    }

    #[test]
    fn a_needle_counts_once_wherever_it_meets_a_step() {
        for at in RELEASE_STEP - 4..=RELEASE_STEP + 1 {
            let mut data = vec![0; 2 * RELEASE_STEP];
            for start in [0, at, data.len() - 3] {
                data[start..][..3].copy_from_slice(b"abc");
            }
            assert_eq!(mapped(&data).count(b"abc"), 3);
        }
        assert_eq!(mapped(b"").count(b"abc"), 0);
    }

    #[test]
    fn released_pages_read_the_same_again() {
        let mut data = vec![0; 2 * RELEASE_STEP + 5];
        fastrand::Rng::with_seed(1).fill(&mut data);
        let inputs = [mapped(&data)];
        let mut copy = Releasing { inputs: &inputs, out: Vec::new() };
        copy.write_all(&inputs[0]).unwrap();
        assert!(copy.out == data && *inputs[0] == *data);
    }
}
