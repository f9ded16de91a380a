//! Files: reading them, writing them whole, and telling whether they changed.

pub mod entry;
mod input;
mod output;
mod stamp;

pub use input::{Input, Releasing, has_text};
pub use output::{
    Destination, replace, replace_unsupervised, rewrite_lines, scratch_folder, temporary_folder, write_named,
    write_through_links,
};
pub use stamp::Stamp;
