//! Answers a question about the past: from memory as far as that reaches, and before that from the disk.

use std::{
    io,
    sync::{LazyLock, Mutex},
    time::Duration,
};

use stallscope_analysis::{
    render::page::{Outline, Scale},
    times::Range,
};
use stallscope_collectors::platform::{clock, duration, lock};
use stallscope_model::{Moment, Period};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use crate::{
    history::{History, Sum, Window},
    stored::{Outlines, Reader, Writer},
};

/// How long the disk gets: if it only adds what is usual, and if the answer is there.
const USUAL_TIMEOUT: Duration = Duration::from_secs(3);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// For a clock that differs from the asker's.
const SLACK: Duration = Duration::from_secs(30);
/// A reader that hangs keeps its turn, so a hung disk costs one thread.
static READERS: Semaphore = Semaphore::const_new(1);
static OUTLINES: LazyLock<Mutex<Outlines>> = LazyLock::new(Mutex::default);
/// When they last couldn't be read, and why.
static FAILURE: Mutex<Option<(Moment, String)>> = Mutex::new(None);
const RETRY_AFTER: Duration = Duration::from_secs(20);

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

/// Does `work` on a thread that may hang. It is given the way to open the history.
async fn read<T: Send + 'static>(
    writer: &Writer,
    time: Duration,
    work: impl FnOnce(&dyn Fn() -> io::Result<Reader>) -> io::Result<T> + Send + 'static,
) -> Result<T, String> {
    let (directory, filter) = (writer.directory.clone(), writer.filter);
    let name = directory.display().to_string();
    let open = move || {
        let mut reader = Reader::open(&directory)?;
        filter.into_iter().for_each(|filter| reader.keep_filter(filter));
        Ok(reader)
    };
    let read = async {
        let turn = READERS.acquire().await;
        spawn_blocking(move || {
            let _turn = turn;
            work(&open)
        })
        .await?
    };
    match timeout(time, read).await {
        Ok(found) => found.map_err(|error| format!("the history in {name} can't be read: {error}")),
        Err(_) => Err(format!("the history in {name} couldn't be read in time, and was left out")),
    }
}

/// The timeline of one workload, or of all together.
pub async fn outline(
    history: History,
    writer: Option<&Writer>,
    workload: Option<String>,
    scale: Scale,
) -> anyhow::Result<Outline> {
    let clocks = clock::both();
    let mut outline = Outline::default();
    if let Some(writer) = writer {
        let (workload, now) = (workload.clone(), Moment::of_wall_time(clocks.wall));
        let stored = async {
            writer.run(clocks)?;
            // Or a hung disk would make every update of a live page late.
            lock(&FAILURE).take_if(|(at, _)| clocks.monotonic.since(*at) >= RETRY_AFTER);
            lock(&FAILURE).as_ref().map_or(Ok(()), |(_, problem)| Err(problem.clone()))?;
            read(writer, USUAL_TIMEOUT, move |open| {
                lock(&OUTLINES).outline(open, workload.as_deref(), scale, now)
            })
            .await
            .inspect_err(|problem| *lock(&FAILURE) = Some((clock::now(), problem.clone())))
        };
        match stored.await {
            Ok(stored) => outline = stored,
            Err(problem) => outline.problem = Some(problem),
        }
    }
    outline.extend(spawn_blocking(move || history.outline(workload.as_deref(), clocks)).await?);
    Ok(outline)
}

/// Like [`recall`], for a page that asks again and again: while memory has the range, it reads no
/// file and takes only one workload's stacks.
pub async fn glance(
    history: History,
    writer: Option<&Writer>,
    range: Range,
    workload: Option<String>,
) -> anyhow::Result<Period> {
    let clocks = clock::both();
    let oldest = history.start().unwrap_or(clocks.monotonic.minus(History::LENGTH));
    let start = range.start.unwrap_or_default();
    if writer.is_some() && start < Moment::of_wall_time(clocks.wall_time(oldest)) {
        return recall(history, writer, range).await;
    }
    let window = Window::new(clocks.moment(start), range.end.map(|end| clocks.moment(end)));
    Ok(spawn_blocking(move || history.page(window, workload.as_deref(), clocks)).await?)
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
        let limit = history.start().unwrap_or(present);
        let is_recent = range.start.is_some_and(|start| start >= limit);
        let time = if is_recent { USUAL_TIMEOUT } else { READ_TIMEOUT };
        match read(writer, time, move |open| Ok(open()?.sum(range, limit).0)).await {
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
