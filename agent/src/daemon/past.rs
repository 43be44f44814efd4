//! Answers a question about the past: from memory as far as that reaches, and before that from the disk.

use std::time::Duration;

use stallscope_analysis::times::Range;
use stallscope_collectors::platform::{clock, duration};
use stallscope_model::{Moment, Period};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use crate::{
    history::{History, Sum, Window},
    stored::{Reader, Writer},
};

/// How long the disk gets: if it only adds what is usual, and if the answer is there.
const USUAL_TIMEOUT: Duration = Duration::from_secs(3);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// For a clock that differs from the asker's.
const SLACK: Duration = Duration::from_secs(30);
/// A reader that hangs keeps its turn, so a hung disk costs one thread.
static READERS: Semaphore = Semaphore::const_new(1);

/// Refuses what an agent that stores nothing can't know.
pub fn check(range: Range, writer: Option<&Writer>) -> Result<(), String> {
    let oldest = Moment::of_wall_time(clock::both().wall).minus(History::LENGTH + SLACK);
    if writer.is_none() && range.start.is_some_and(|start| start < oldest) {
        let length = duration::format(History::LENGTH);
        return Err(format!(
            "the agent keeps only the last {length}; for more, set history.directory"
        ));
    }
    Ok(())
}

async fn read(writer: &Writer, range: Range, limit: Moment) -> Result<Sum, String> {
    let (directory, filter) = (writer.directory.clone(), writer.filter);
    let name = directory.display().to_string();
    let read = async {
        let turn = READERS.acquire().await;
        spawn_blocking(move || {
            let _turn = turn;
            let mut reader = Reader::open(&directory)?;
            filter.into_iter().for_each(|filter| reader.keep_filter(filter));
            std::io::Result::Ok(reader.sum(range, limit).0)
        })
        .await?
    };
    let is_recent = range.start.is_some_and(|start| start >= limit);
    match timeout(if is_recent { USUAL_TIMEOUT } else { READ_TIMEOUT }, read).await {
        Ok(sum) => sum.map_err(|error| format!("the history in {name} can't be read: {error}")),
        Err(_) => Err(format!("the history in {name} couldn't be read in time, and was left out")),
    }
}

/// In wall time.
pub async fn recall(
    history: History,
    writer: Option<&Writer>,
    range: Range,
) -> anyhow::Result<Period> {
    let now = clock::both();
    let present = Moment::of_wall_time(now.wall);
    let run = writer.map(|writer| writer.run(now));
    let stored = writer.zip(run.and_then(Result::ok));
    let (clocks, start) =
        stored.map_or((now, Moment::default()), |(_, run)| (run.clocks, run.start));
    // Off the thread that answers scrapes.
    let history = spawn_blocking(move || history.in_wall_time(clocks, start)).await?;
    let mut sum = Sum::default();
    if let Some((writer, _)) = stored {
        match read(writer, range, history.start().unwrap_or(present)).await {
            Ok(stored) => sum = stored,
            Err(problem) => sum.problems.push(problem),
        }
    }
    sum.problems.extend(run.and_then(Result::err).map(String::from));
    sum.problems.extend(writer.and_then(Writer::problem));
    let window = Window::new(range.start.unwrap_or_default(), range.end);
    let add = move || history.add_to(sum, window, |_| true, |sum| sum.answer(range, present));
    Ok(spawn_blocking(add).await?)
}
