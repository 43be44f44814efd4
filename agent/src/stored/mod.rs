//! The history on disk: a directory of recordings, of single periods and of their sums.

mod files;
mod folder;
mod outlines;
mod reader;
mod writer;

pub use outlines::Outlines;
pub use reader::Reader;
pub use writer::{Source, Writer};

#[cfg(test)]
mod tests;
