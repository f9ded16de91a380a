//! A store in a folder, most often on a file server.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use super::{timed_out, too_large};

pub fn get(path: PathBuf, limit: u64, timeout: Duration) -> io::Result<Option<Vec<u8>>> {
    within(timeout, move || {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        if file.metadata()?.len() > limit {
            return Err(too_large());
        }
        let mut entry = Vec::new();
        file.take(limit).read_to_end(&mut entry)?;
        Ok(Some(entry))
    })
}

/// The umask decides who else may use the entry.
pub fn put(path: PathBuf, entry: Vec<u8>, timeout: Duration) -> io::Result<()> {
    within(timeout, move || {
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .prefix("partial-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        file.write_all(&entry)?;
        Ok(file.persist(&path).map(drop)?)
    })
}

/// A call to a file server that is gone never returns, so it is made on a thread that can be left behind.
fn within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, outcome) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    outcome.recv_timeout(timeout).map_err(|_| timed_out(timeout))?
}
