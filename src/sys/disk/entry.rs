//! Private, checksummed records. One that is missing, damaged or of another kind reads as `None`.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// The folder of this format version. A change to the layout or to how records are framed needs a new one.
const FORMAT: &str = "v1";
const MAX_RECORD_SIZE: u64 = 256 << 20;

pub type Digest = [u8; 32];

pub fn digest_of(value: &impl Serialize) -> Digest {
    let hasher = postcard::to_io(value, blake3::Hasher::new()).expect("hashing cannot fail");
    hasher.finalize().into()
}

pub fn hex(digest: &Digest) -> String {
    blake3::Hash::from(*digest).to_hex().to_string()
}

/// Opens this release's part of the cache folder, making it if need be.
pub fn open_root(cache_folder: &Path) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let is_trusted = match fs::metadata(cache_folder) {
        // Whoever can write to the outer folder can swap the inner one, unless the sticky bit forbids it.
        Ok(outer) => [0, user].contains(&outer.uid()) && outer.mode() & 0o1002 != 0o002,
        // Under sudo, a cache made in the user's home would lock that user out.
        Err(_) if user == 0 => {
            let nearest = cache_folder.ancestors().find_map(|folder| fs::metadata(folder).ok());
            nearest.is_some_and(|nearest| nearest.uid() == 0)
        }
        Err(_) => true,
    };
    if !is_trusted {
        return Err(untrusted(cache_folder));
    }
    let root = cache_folder.join(FORMAT);
    private_folder(&root).map(|()| root)
}

/// Makes a folder that only this user can enter, or checks that the one there is this user's alone.
pub fn private_folder(path: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(path).or_else(|_| {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        fs::symlink_metadata(path)
    })?;
    let is_ours = found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
    if found.is_dir() && is_ours { Ok(()) } else { Err(untrusted(path)) }
}

fn untrusted(path: &Path) -> io::Error {
    io::Error::other(format!("{} belongs to another user, or others can write to it", path.display()))
}

pub fn decode<T: DeserializeOwned>(name: &OsStr, record: impl Read) -> Option<T> {
    let mut bytes = Vec::with_capacity(64 << 10);
    record.take(MAX_RECORD_SIZE).read_to_end(&mut bytes).ok()?;
    let (stored, payload) = bytes.split_first_chunk::<32>()?;
    if *stored != checksum(name, payload) {
        return None;
    }
    postcard::from_bytes(payload).ok()
}

pub fn encode(name: &OsStr, value: &impl Serialize) -> io::Result<Vec<u8>> {
    let payload = postcard::to_stdvec(value).map_err(io::Error::other)?;
    Ok([&checksum(name, &payload)[..], &payload].concat())
}

/// Replaces the bytes of a small file that many processes change, under a lock.
pub fn update(path: &Path, change: impl FnOnce(&[u8]) -> io::Result<Vec<u8>>) -> io::Result<()> {
    // The holder may have been stopped with Ctrl-Z, so the wait is bounded.
    let file = crate::sys::lock::open_locked(path, Duration::from_secs(2))?;
    let mut old = Vec::new();
    (&file).take(MAX_RECORD_SIZE).read_to_end(&mut old)?;
    // In place: a rename would have the file system write it out at once.
    let new = change(&old)?;
    file.write_all_at(&new, 0)?;
    file.set_len(new.len() as u64)
}

pub fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    private_folder(folder)?;
    tempfile::Builder::new().prefix("partial-").tempfile_in(folder)
}

/// Covers the name too, so that a sound record under another's name is refused.
fn checksum(name: &OsStr, payload: &[u8]) -> Digest {
    blake3::Hasher::new().update(name.as_encoded_bytes()).update(payload).finalize().into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn any_damage_reads_as_nothing() {
        let read = |name: &str, bytes: &[u8]| decode::<(String, u64)>(name.as_ref(), bytes);
        let sound = encode("record".as_ref(), &("text", 7u64)).unwrap();
        assert_eq!(read("record", &sound), Some(("text".to_owned(), 7)));
        assert_eq!(read("other", &sound), None);
        for at in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[at] ^= 1;
            assert_eq!([read("record", &flipped), read("record", &sound[..at])], [None, None]);
        }
    }

    #[test]
    fn a_folder_that_others_can_write_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let root = open_root(folder.path()).unwrap();
        assert_eq!(fs::metadata(&root).unwrap().mode() & 0o777, 0o700);
        for open in [root.as_path(), folder.path()] {
            fs::set_permissions(open, fs::Permissions::from_mode(0o777)).unwrap();
            assert!(open_root(folder.path()).is_err());
            fs::set_permissions(open, fs::Permissions::from_mode(0o700)).unwrap();
        }
    }
}
