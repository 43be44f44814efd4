//! Reads a `perf.data`, in bounded memory.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod header;
mod images;
mod stream;

use std::{fs::File, io};

use stallscope_model::BranchProfile;

pub use self::stream::{Notes, samples};
use self::{images::Images, stream::Stream};
use super::{record::Record, tally::Tally};
use crate::platform::Problem;

/// More than any report shows.
const NAMED_EDGES: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its cause goes on from the file's name.
    #[error(transparent)]
    Unreadable(Problem),
    /// What the caller's function returned.
    #[error(transparent)]
    Output(io::Error),
}

impl Error {
    fn new(cause: impl Into<String>, remedy: &str) -> Self {
        Self::Unreadable(Problem::new(cause, remedy))
    }

    fn reading(error: io::Error) -> Self {
        Self::new(format!("can't be read: {error}"), "Check the file, and the disk that it is on.")
    }
}

/// The file's heaviest branches, named as far as its binaries are on this machine.
pub fn profile(file: &File) -> Result<(BranchProfile, Notes), Error> {
    let mut tally = Tally::default();
    let mut images = Images::default();
    let mut stream = Stream::open(file)?;
    stream.read(|record| {
        match record {
            Record::Sample(sample) => tally.add(0, &sample, images.locator(sample.pid)),
            other => images.follow(&other),
        }
        Ok(())
    })?;
    stream.head.build_ids(file, |path, id| images.identify(path, id));
    stream.notes.has_too_many_mappings = images.has_forgotten;
    let name = |image, offsets: &[u64]| images.name(image, offsets);
    Ok((tally.into_profile(NAMED_EDGES, |_| None, name), stream.notes))
}
