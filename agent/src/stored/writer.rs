//! Copies each period from memory to the disk. It has a thread of its own and holds no lock while it
//! writes, so a disk that is slow or hung delays nothing else. What it hasn't written waits in memory.

use std::{
    io::{self, ErrorKind},
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use ring::digest::{SHA256, digest};
use stallscope_analysis::abridge::abridge;
use stallscope_collectors::platform::{clock, lock};
use stallscope_model::{Clocks, Moment};
use tracing::{error, info};

use super::{files::CLOCK_SETTLED, folder::Folder};
use crate::{config::Config, history::History};

const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// Collectors are asked to report once this much is unsaved, so that a crash loses under 30 s.
const LONGEST_UNSAVED: Duration = Duration::from_secs(24);
/// A disk that takes longer for one round counts as down.
const HUNG: Duration = Duration::from_secs(30);
const LAST_WRITE: Duration = Duration::from_secs(3);
/// The wall clock is only slewed, unless it differs by this much from what the monotonic one predicts.
const STEP: Duration = Duration::from_secs(1);

pub trait Source: Send + Sync + 'static {
    /// A copy, after [`History::seal_if_ripe`].
    fn history(&self, now: Moment) -> History;

    /// Has the collectors report soon.
    fn ask(&self);
}

/// The time since the agent started, or since the clock last stepped.
#[derive(Clone, Copy)]
pub struct Run {
    pub clocks: Clocks,
    /// On the monotonic clock.
    pub start: Moment,
}

impl Run {
    fn has_stepped(&self, now: Clocks) -> bool {
        let difference = now.wall.duration_since(self.clocks.wall_time(now.monotonic));
        difference.unwrap_or_else(|error| error.duration()) > STEP
    }
}

#[derive(Clone)]
struct Status {
    run: Run,
    /// When the last round ended.
    active: Moment,
    problem: Option<String>,
    /// Another agent's files are not this one's to show.
    is_foreign: bool,
}

/// One round of work after another, on any clock.
pub(super) struct Saver {
    directory: PathBuf,
    node: Option<String>,
    filter: Option<u32>,
    retention: Duration,
    room: u64,
    folder: Option<Folder>,
    run: Run,
    /// The number of the first period that is still to be written.
    next: u64,
    /// Another agent may have stored the time before this.
    foreign_until: Moment,
    is_tidy: bool,
}

impl Saver {
    pub fn new(directory: PathBuf, config: &Config, now: Clocks) -> Self {
        Self {
            directory,
            node: config.node_name(),
            filter: filter(config),
            retention: config.history.retention,
            room: u64::from(config.history.max_megabytes) * 1_000_000,
            folder: None,
            run: Run { clocks: now, start: Moment::default() },
            next: 0,
            foreign_until: Moment::default(),
            is_tidy: true,
        }
    }

    /// Returns whether there is more to do. With `is_last`, it also writes the period that has only begun.
    pub fn work(&mut self, source: &dyn Source, now: Clocks, is_last: bool) -> io::Result<bool> {
        self.folder.take_if(|folder| folder.is_gone());
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => {
                let opened = Folder::open(&self.directory, self.node.clone(), self.filter);
                if opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    self.foreign_until = now.monotonic + RETRY;
                }
                none.insert(opened?)
            }
        };
        let mut written = Ok(());
        while let Some((number, mut period)) =
            source.history(now.monotonic).unsaved(self.next, is_last)
        {
            let start = period.coverage.threads.span.unwrap_or_default().start;
            if start < self.foreign_until {
                self.next = number + 1;
                continue;
            }
            if self.run.has_stepped(now) {
                self.run = Run { clocks: now, start };
                folder.begin_run();
            }
            abridge(&mut period);
            period.move_to_wall_time(self.run.clocks);
            self.is_tidy = false;
            written = folder.add(period);
            if written.is_err() {
                break;
            }
            self.next = number + 1;
        }
        if !self.is_tidy && !is_last {
            let is_settled = now.monotonic.since(self.run.clocks.monotonic) >= CLOCK_SETTLED;
            let horizon = Moment::of_wall_time(now.wall).minus(self.retention);
            // Also after a failure, since it can make room on a full disk.
            folder.trim(if is_settled { horizon } else { Moment::default() }, self.room)?;
            written?;
            // One at a time, so that a backlog doesn't delay the next period.
            self.is_tidy = !folder.merge()?;
            return Ok(!self.is_tidy);
        }
        written.map(|()| false)
    }
}

/// A hash of the settings that leave workloads out, if any do.
fn filter(config: &Config) -> Option<u32> {
    let kubernetes = &config.kubernetes;
    let settings =
        (&config.scope.cgroups, &kubernetes.include_namespaces, &kubernetes.exclude_namespaces);
    let text = serde_json::to_string(&settings).ok().filter(|text| text != "[[],[],[]]")?;
    Some(u32::from_be_bytes(*digest(&SHA256, text.as_bytes()).as_ref().first_chunk()?))
}

pub struct Writer {
    pub directory: PathBuf,
    pub filter: Option<u32>,
    status: Arc<Mutex<Status>>,
    /// Takes the end that is dropped when the thread is done.
    stop: mpsc::Sender<mpsc::Sender<()>>,
    job: Mutex<Option<(Saver, mpsc::Receiver<mpsc::Sender<()>>)>>,
}

fn explain(error: &io::Error, directory: &std::path::Path) -> String {
    let (cause, remedy) = match error.kind() {
        ErrorKind::WouldBlock => (
            "another stallscope is using it".into(),
            "Give each agent a history.directory of its own",
        ),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            (error.to_string(), "Make room on that disk, or lower history.max_megabytes")
        }
        _ => (
            error.to_string(),
            "Let the agent write there, or set history.directory to another place",
        ),
    };
    format!("can't store the history in {}: {cause}. {remedy}", directory.display())
}

impl Writer {
    /// `None` if nothing is to be stored.
    pub fn new(config: &Config) -> Option<Self> {
        let directory = config.history.directory()?;
        let saver = Saver::new(directory.clone(), config, clock::both());
        let status =
            Status { run: saver.run, active: clock::now(), problem: None, is_foreign: false };
        let (stop, stops) = mpsc::channel();
        let job = Mutex::new(Some((saver, stops)));
        Some(Self {
            directory,
            filter: filter(config),
            status: Arc::new(Mutex::new(status)),
            stop,
            job,
        })
    }

    /// The thread has the privileges of the calling one.
    pub fn start(&self, source: Arc<dyn Source>) -> io::Result<()> {
        let Some((mut saver, stops)) = lock(&self.job).take() else { return Ok(()) };
        let status = Arc::clone(&self.status);
        let work = move || {
            let (mut pause, mut is_first) = (Duration::ZERO, true);
            loop {
                let stop = stops.recv_timeout(pause);
                let is_last = !matches!(stop, Err(mpsc::RecvTimeoutError::Timeout));
                let outcome = saver.work(&*source, clock::both(), is_last);
                let error = outcome.as_ref().err();
                let problem = error.map(|error| explain(error, &saver.directory));
                let is_foreign = error.is_some_and(|error| error.kind() == ErrorKind::WouldBlock);
                let next = Status {
                    run: saver.run,
                    active: clock::now(),
                    problem: problem.clone(),
                    is_foreign,
                };
                let last = std::mem::replace(&mut *lock(&status), next).problem;
                match &problem {
                    Some(problem) if last.as_ref() != Some(problem) => error!("{problem}"),
                    None if last.is_some() || is_first => {
                        info!("storing the history in {}", saver.directory.display())
                    }
                    _ => {}
                }
                if is_last {
                    return;
                }
                is_first = false;
                pause =
                    outcome.map_or(RETRY, |has_more| if has_more { Duration::ZERO } else { TICK });
                if source.history(clock::now()).has_waited(LONGEST_UNSAVED, clock::now()) {
                    source.ask();
                }
            }
        };
        thread::Builder::new().name("history".into()).spawn(work).map(drop)
    }

    /// Why periods don't reach the disk, if they don't.
    pub fn problem(&self) -> Option<String> {
        let Status { active, problem, .. } = lock(&self.status).clone();
        let is_hung = clock::now().since(active) > HUNG;
        is_hung
            .then(|| format!("the disk of {} doesn't answer", self.directory.display()))
            .or(problem)
    }

    /// The error says why the files can't be joined with what is in memory.
    pub fn run(&self, now: Clocks) -> Result<Run, &'static str> {
        match &*lock(&self.status) {
            Status { is_foreign: true, .. } => {
                Err("the history on disk is another agent's, and was left out")
            }
            Status { run, .. } if run.has_stepped(now) => Err(
                "the clock has just been set, so the history on disk was left out; ask again in a minute",
            ),
            Status { run, .. } => Ok(*run),
        }
    }

    /// Waits a little for the rest to be written.
    pub fn finish(&self) {
        let (done, ended) = mpsc::channel();
        if self.stop.send(done).is_ok() {
            let _ = ended.recv_timeout(LAST_WRITE);
        }
    }
}
