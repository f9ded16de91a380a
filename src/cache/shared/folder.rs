//! A store in a folder, most often on a file server.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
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

/// The umask decides who else may use the entry, unless the store's `root` is one that its group may write to.
pub fn put(root: &Path, name: &str, entry: &[u8]) -> io::Result<()> {
    fs::create_dir_all(root)?;
    // A sticky folder, such as /tmp, keeps its users apart.
    let is_for_group = fs::metadata(root)?.mode() & 0o1020 == 0o020;
    let path = root.join(name);
    let folder = path.parent().unwrap_or(root);
    let mut builder = tempfile::Builder::new();
    builder.prefix("partial-");
    if !folder.is_dir() {
        // The folder gets its name last, so that no other member finds it closed.
        let draft = builder.permissions(Permissions::from_mode(0o777)).tempdir_in(root)?;
        add_mode(draft.path(), if is_for_group { 0o070 } else { 0 })?;
        // This fails if another writer has made the folder and filled it, and that one then serves.
        let _ = fs::rename(draft.path(), folder);
    }
    let mut file = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    add_mode(file.path(), if is_for_group { 0o040 } else { 0 })?;
    file.write_all(entry)?;
    Ok(file.persist(path).map(drop)?)
}

fn add_mode(path: &Path, bits: u32) -> io::Result<()> {
    let mode = fs::metadata(path)?.mode();
    if mode & bits == bits { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode | bits)) }
}
