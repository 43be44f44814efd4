//! Answers a question from a history's directory, whether or not an agent is writing to it.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use stallscope_analysis::times::Range;
use stallscope_model::{
    Moment, Period, Span,
    recording::{Error, Recording},
};

use super::files::{File, Files, Level, rounded};
use crate::history::Sum;

/// What was usual is learned from this much time before a question's start.
const LOOK_BACK: Duration = Duration::from_hours(12);
const MAX_PROBLEMS: usize = 5;
const MAX_TRIES: u32 = 3;
/// Of a clock.
const NOTABLE_ERROR: Duration = Duration::from_secs(2);

pub struct Reader {
    pub(super) directory: PathBuf,
    pub(super) files: Files,
    /// What is not to be shown.
    hidden: Vec<Span>,
}

impl Reader {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let mut files = Files::default();
        for entry in fs::read_dir(directory)? {
            files.0.extend(entry?.file_name().to_str().and_then(File::parse));
        }
        files.arrange();
        Ok(Self { directory: directory.into(), files, hidden: Vec::new() })
    }

    /// For an agent that leaves workloads out. Files from other settings may name them.
    pub fn keep_filter(&mut self, filter: u32) {
        let others = self.files.0.extract_if(.., |file| file.filter != Some(filter));
        self.hidden = others.map(|file| file.span()).collect();
    }

    /// `None` if it has no files.
    pub fn span(&self) -> Option<Span> {
        self.files.span()
    }

    /// With the name of its node.
    pub(super) fn read(&self, file: &File) -> Result<(Period, Option<String>), Error> {
        let Recording { mut period, node, .. } =
            Recording::read(fs::File::open(self.directory.join(file.name()))?)?;
        file.correction.into_iter().for_each(|clocks| period.move_to_wall_time(clocks));
        Ok((period, node))
    }

    /// The periods in a range that end by `limit`, and the name of their node.
    pub fn sum(mut self, range: Range, limit: Moment) -> (Sum, Option<String>) {
        let window =
            Span { start: range.start.unwrap_or_default(), end: range.end.unwrap_or(Moment::MAX) };
        let mut problems = Vec::new();
        let mut tries = 0;
        let (mut sum, node) = loop {
            let mut failed = Vec::new();
            let found = self.try_sum(window, rounded(limit), &mut failed);
            // One that is gone has just made room.
            let is_gone = |error: &Error| matches!(error, Error::Unreadable(error) if error.kind() == ErrorKind::NotFound);
            let damaged = failed.iter().filter(|(_, error)| !is_gone(error));
            problems.extend(damaged.map(|(file, error)| self.complaint(file, error)));
            tries += 1;
            if failed.is_empty() || tries == MAX_TRIES {
                break found;
            }
            // A sum may have the time of a part that failed.
            self.files.0.retain(|file| failed.iter().all(|(bad, _)| bad.name_differs(file)));
        };
        if problems.len() > MAX_PROBLEMS {
            let more = problems.drain(MAX_PROBLEMS..).len();
            problems.push(format!("so were {more} more files"));
        }
        let is_moved =
            |file: &File| file.span().overlaps(window) && file.clock_error() >= NOTABLE_ERROR;
        if self.files.0.iter().any(is_moved) {
            problems.push("the node's clock was wrong for a part of this time, which is shown as the clock had it later".into());
        }
        if self.hidden.iter().any(|span| span.overlaps(window)) {
            problems.push("a part was measured with other namespaces or another scope, and was left out; read it on the node with --from".into());
        }
        sum.problems = problems;
        (sum, node)
    }

    fn try_sum(
        &self,
        window: Span,
        limit: Moment,
        failed: &mut Vec<(File, Error)>,
    ) -> (Sum, Option<String>) {
        let mut first = window.start.min(limit);
        self.files.cover(window, limit, |file| {
            first = first.min(file.span().start);
            true
        });
        let mut sum = Sum::default();
        let before = Span { start: Level::Hour.floor(first.minus(LOOK_BACK)), end: first };
        self.files.cover(before, first, |file| {
            self.read(file).map(|(period, _)| sum.episodes.add(&period)).is_ok()
        });
        sum.episodes.forget_episodes();

        let mut node = None;
        self.files.cover(window, limit, |file| {
            let added = self.read(file).map(|(period, name)| {
                sum.add(period, |_| true);
                node = name;
            });
            added.map_err(|error| failed.push((*file, error))).is_ok()
        });
        (sum, node)
    }

    pub(super) fn complaint(&self, file: &File, error: &Error) -> String {
        // Its other lines are for a user who has named the file.
        let error = error.to_string();
        let cause = error.lines().next().unwrap_or_default();
        format!("{} {cause}, and was left out", self.directory.join(file.name()).display())
    }
}
