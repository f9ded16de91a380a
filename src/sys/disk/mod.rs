//! Files: reading them, writing them whole, and telling whether they changed.

pub mod entry;
mod input;
mod output;
mod stamp;

pub use input::{Input, Releasing, has_text, read_start};
pub use output::{
    Destination, create_folders_within, create_with_mode, replace, replace_unsupervised, rewrite_lines,
    scratch_folder, temporary_folder, write_named, write_through_links,
};
pub use stamp::Stamp;

/// Hashes a file's content, or a folder's list of names.
pub fn digest(path: &std::path::Path) -> std::io::Result<entry::Digest> {
    let file = std::fs::File::open(path)?;
    if file.metadata()?.is_dir() {
        let mut names: Vec<_> = std::fs::read_dir(path)?.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        return Ok(entry::digest_of(&names));
    }
    Ok(blake3::Hasher::new().update_reader(file)?.finalize().into())
}
