//! A history's directory, as the one agent that may write to it has it.

use std::{
    fs::{self, DirBuilder, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::Path,
};

use stallscope_model::{Moment, Period, recording::Recording};
use tracing::warn;

use super::{
    files::{File, Level},
    reader::Reader,
};
use crate::history::Sum;

/// A file gets its name only once it is whole.
const DRAFT: &str = "draft";
/// What a small file really takes.
const BLOCK: u64 = 4096;
/// In a sum. A node that runs many short jobs has many more names than pods.
const MAX_WORKLOADS: usize = 5000;

pub struct Folder {
    reader: Reader,
    /// It holds the lock, which the kernel gives up when the agent dies.
    directory: fs::File,
    node: Option<String>,
    run: u32,
    filter: Option<u32>,
    newest: Option<File>,
}

impl Folder {
    /// Fails with [`ErrorKind::WouldBlock`] if another agent has it.
    pub fn open(path: &Path, node: Option<String>, filter: Option<u32>) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let directory = fs::File::open(path)?;
        directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => ErrorKind::WouldBlock.into(),
            TryLockError::Error(error) => error,
        })?;
        let mut reader = Reader::open(path)?;
        for file in &mut reader.files.0 {
            let bytes = path.join(file.name()).metadata().map(|about| about.len());
            file.bytes = bytes.unwrap_or_default().next_multiple_of(BLOCK);
        }
        let last = reader.files.0.iter().map(|file| file.run).max().unwrap_or_default();
        Ok(Self { reader, directory, node, run: last.saturating_add(1), filter, newest: None })
    }

    /// After a step of the clock, so that no sum reaches across it.
    pub fn begin_run(&mut self) {
        self.run = self.run.saturating_add(1);
    }

    /// Whether somebody has removed the directory, or put another in its place.
    pub fn is_gone(&self) -> bool {
        let identity = |about: io::Result<fs::Metadata>| about.map(|it| (it.dev(), it.ino())).ok();
        identity(self.reader.directory.metadata()) != identity(self.directory.metadata())
    }

    /// Takes the next period, in wall time.
    pub fn add(&mut self, period: Period) -> io::Result<()> {
        self.newest = Some(self.write(period, (self.run, self.filter), Level::Period)?);
        Ok(())
    }

    fn write(
        &mut self,
        period: Period,
        origin: (u32, Option<u32>),
        level: Level,
    ) -> io::Result<File> {
        let span = period.coverage.threads.span.unwrap_or_default();
        let mut file = File::new(origin, level, span, !period.diagnosed.is_empty());
        let bytes = Recording::new(period, self.node.clone()).into_bytes()?;
        let draft = self.reader.directory.join(DRAFT);
        let save = || {
            // Anew, so that it is ours, and no link.
            let _ = fs::remove_file(&draft);
            let mut output =
                fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            output.write_all(&bytes)?;
            output.sync_all()?;
            fs::rename(&draft, self.reader.directory.join(file.name()))
        };
        save().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        file.bytes = (bytes.len() as u64).next_multiple_of(BLOCK);
        let files = &mut self.reader.files;
        files.0.retain(|other| other.name_differs(&file));
        files.0.push(file);
        files.arrange();
        self.directory.sync_all().map(|()| file)
    }

    /// Adds up the next few files that are due, and returns whether there were any.
    pub fn merge(&mut self) -> io::Result<bool> {
        let due = self.newest.and_then(|newest| self.reader.files.to_merge(&newest));
        let Some((level, parts)) = due else { return Ok(false) };
        let mut sum = Sum::default();
        for part in &parts {
            // As it was written, since the run's other files are moved in the same way.
            match self.reader.read(&File { correction: None, ..*part }) {
                Ok((period, _)) => sum.add(period, |_| true),
                Err(error) => {
                    warn!("history: {}", self.reader.complaint(part, &error));
                    self.mark_damaged(part);
                    return Ok(true);
                }
            }
        }
        let mut period = sum.finish();
        period.shrink(MAX_WORKLOADS, Period::KEPT_STACKS);
        self.write(period, (parts[0].run, parts[0].filter), level)?;
        // A file that holds other times than its name says would be merged again and again.
        let due = self.newest.and_then(|newest| self.reader.files.to_merge(&newest));
        if due.is_some_and(|(_, next)| next[0] == parts[0]) {
            self.mark_damaged(&parts[0]);
        }
        Ok(true)
    }

    fn mark_damaged(&mut self, file: &File) {
        let same = self.reader.files.0.iter_mut().filter(|other| !other.name_differs(file));
        same.for_each(|file| file.is_damaged = true);
    }

    /// Deletes what ended before the `horizon`, and as much more as leaves `room` bytes.
    pub fn trim(&mut self, horizon: Moment, room: u64) -> io::Result<()> {
        for file in self.reader.files.to_delete(horizon, room) {
            match fs::remove_file(self.reader.directory.join(file.name())) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => self.reader.files.0.retain(|other| other.name_differs(&file)),
            }
        }
        Ok(())
    }
}
