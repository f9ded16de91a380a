//! A store in a folder, most often on a file server.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::too_large;

pub fn get(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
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
}

/// The umask decides who else may use the entry.
pub fn put(path: &Path, entry: &[u8]) -> io::Result<()> {
    let (folder, mode) = (path.parent().unwrap_or(path), Permissions::from_mode(0o666));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().prefix("partial-").permissions(mode).tempfile_in(folder)?;
    file.write_all(entry)?;
    Ok(file.persist(path).map(drop)?)
}
