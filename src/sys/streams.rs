//! Our own standard output and error.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::sys::process::supervisor;

pub const ERASE_LINE: &str = "\r\x1b[K";
/// Whether stderr ends in a status line, which must go before anything else is written.
pub static SHOWS_STATUS_LINE: AtomicBool = AtomicBool::new(false);

pub fn erase_status_line() {
    if SHOWS_STATUS_LINE.swap(false, Ordering::Relaxed) {
        let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
    }
}

/// Waits for room in a pipe that our parent made non-blocking, as Node.js and some CI runners do.
struct BlockingWriter<S>(S);

impl<S: AsFd> Write for BlockingWriter<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(&self.0, bytes) {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?,
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Stderr, with the status line out of the way.
fn clear_stderr() -> impl Write {
    supervisor::halt_if_dying();
    let stderr = io::stderr().lock();
    erase_status_line();
    BlockingWriter(stderr)
}

/// Writes to stderr in one piece. A closed stderr is no reason to fail a build.
pub fn eprint(text: impl AsRef<[u8]>) {
    let _ = clear_stderr().write_all(text.as_ref());
}

pub fn eprint_all(mut text: impl io::Read) {
    let _ = io::copy(&mut text, &mut clear_stderr());
}

pub fn print_file(mut file: File) -> Result<()> {
    io::copy(&mut file, &mut BlockingWriter(io::stdout().lock()))
        .context("cannot write to standard output")?;
    Ok(())
}
