//! One life of a cgroup.

use std::{
    fmt,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use stallscope_model::{Culprit, Identity, Moment, Thread};

use super::{
    Directory, Naming, Visibility,
    layout::{Mark, marks},
    naming::{NAME_TIMEOUT, NameDetail},
};
use crate::platform::{
    clock, lock,
    workload::directory::{Api, DirectoryState},
};

/// From this share of a CPU on, a part of a pod that is no container is worth showing.
const BUSY: f64 = 0.01;

/// If the cgroup is made again, that is another `Workload` with the same path.
pub struct Workload {
    /// With bytes that aren't UTF-8 as `\xNN`. For a process or a command, its name.
    pub path: Arc<str>,
    pub parent: Option<Arc<Workload>>,
    /// When it first held a thread. `None` if that was before the agent started.
    pub appeared: Option<Moment>,
    is_in_pod: bool,
    /// Also if it is a unit of a systemd that runs in a pod.
    is_below_pod: bool,
    directory: Option<Arc<Directory>>,
    /// The best name so far, and the version of the directory that gave it.
    best: Mutex<(Naming, u64)>,
    is_busy: AtomicBool,
    removed: OnceLock<Moment>,
}

impl Workload {
    /// It is named by its parent's directory, if that has one.
    pub fn new(path: &str, parent: Option<Arc<Self>>, appeared: Option<Moment>) -> Arc<Self> {
        let directory = parent.as_ref().and_then(|parent| parent.directory.clone());
        Arc::new(Self { parent, appeared, ..Self::with(path, directory) })
    }

    /// The root cgroup, whose descendants this directory names.
    pub fn root(directory: Arc<Directory>) -> Arc<Self> {
        Arc::new(Self::with("/", Some(directory)))
    }

    /// One that is named nowhere.
    pub(super) fn hidden() -> Arc<Self> {
        let hidden = Self::new(Identity::OVERFLOW, None, None);
        lock(&hidden.best).0.visibility = Visibility::Hidden;
        hidden
    }

    fn with(path: &str, directory: Option<Arc<Directory>>) -> Self {
        let marks = marks(path);
        let innermost = marks.iter().rfind(|(_, mark)| !matches!(mark, Mark::Container(_)));
        Self {
            path: path.into(),
            parent: None,
            appeared: None,
            is_in_pod: matches!(innermost, Some((_, Mark::Pod(_) | Mark::Monitor))),
            is_below_pod: marks.iter().any(|(_, mark)| matches!(mark, Mark::Pod(_))),
            directory,
            best: Mutex::new((Naming::of_path(path), 0)),
            is_busy: AtomicBool::new(false),
            removed: OnceLock::new(),
        }
    }

    /// What it is called at present. A name can get better, and outlasts its source.
    pub fn naming(&self, now: Moment) -> Naming {
        let mut best = lock(&self.best);
        let (naming, version) = &mut *best;
        let is_final = naming.depth == NameDetail::All && naming.identity.pod().is_none();
        let Some(directory) = self.directory.as_ref().filter(|_| !is_final) else {
            return naming.clone();
        };
        let known = directory.known();
        if naming.depth < NameDetail::All
            && std::mem::replace(version, known.version) != known.version
            && let Some(found) = Naming::look_up(&self.path, &known)
            && found.depth > naming.depth
        {
            *naming = found;
        }
        self.judge(naming.clone(), directory, &known, now)
    }

    /// Adds what depends on the time, and on the namespaces that the user wants.
    fn judge(
        &self,
        mut naming: Naming,
        directory: &Directory,
        known: &DirectoryState,
        now: Moment,
    ) -> Naming {
        let pod = naming.identity.pod();
        if pod.is_none() && (naming.depth == NameDetail::All || !self.is_in_pod) {
            if self.is_below_pod && !directory.namespaces.are_all() {
                naming.visibility = Visibility::Hidden;
            }
            return naming;
        }
        let is_wanted = match pod {
            Some(pod) => directory.namespaces.contains(&pod.namespace),
            None => directory.namespaces.are_all(),
        };
        let is_young = self.appeared.is_some_and(|appeared| now.since(appeared) < NAME_TIMEOUT);
        let is_api_due = known.is_api_starting(now) || known.api == Api::Up && is_young;
        let is_name_due = known.is_api_starting(now) || known.has_kubernetes() && is_young;
        (naming.is_awaited, naming.is_owner_awaited) = match naming.depth {
            _ if pod.is_some() && !is_wanted => (false, false),
            NameDetail::Path => (is_name_due, is_name_due),
            NameDetail::GuessedPod => (is_name_due, is_api_due),
            NameDetail::Pod => (is_young, false),
            NameDetail::GuessedOwner => (is_api_due, is_api_due),
            NameDetail::All => (false, false),
        };
        let is_spare = naming.depth <= NameDetail::Pod && known.has_kubernetes();
        if !is_wanted {
            naming.visibility = Visibility::Hidden;
        } else if is_spare && !is_young && !self.is_busy() {
            naming.visibility = Visibility::Quiet;
        }
        naming
    }

    pub fn identity(&self) -> Identity {
        self.naming(clock::now()).identity
    }

    /// `None` if its figures are left out.
    pub fn shown(&self) -> Option<Identity> {
        let naming = self.naming(clock::now());
        (naming.visibility == Visibility::Shown).then_some(naming.identity)
    }

    /// Its name as the culprit or the waker of another. `None` if it must not be told.
    pub fn name_unless_hidden(&self) -> Option<Identity> {
        let naming = self.naming(clock::now());
        (naming.visibility != Visibility::Hidden).then_some(naming.identity)
    }

    /// Notes that it had a CPU for `seconds` between two moments. Starting a sandbox doesn't count.
    pub fn note_running(&self, seconds: f64, start: Moment, end: Moment) {
        let is_settled =
            self.appeared.is_none_or(|appeared| start.since(appeared) >= NAME_TIMEOUT / 2);
        if is_settled && seconds >= BUSY * end.since(start).as_secs_f64().max(1.0) {
            self.is_busy.store(true, Relaxed);
        }
    }

    fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    pub fn removed(&self) -> Option<Moment> {
        self.removed.get().copied()
    }

    /// Whether it is, or was at its removal, younger than `age`.
    pub fn is_younger_than(&self, age: Duration, now: Moment) -> bool {
        self.appeared.is_some_and(|appeared| self.removed().unwrap_or(now).since(appeared) < age)
    }

    /// Itself or, if it was removed younger than `age`, its nearest ancestor that wasn't. A part of
    /// a pod stays itself, unless the pod went before anything had named it.
    pub fn or_surviving_ancestor(self: &Arc<Self>, age: Duration, now: Moment) -> &Arc<Self> {
        let (Some(parent), Some(removed)) = (&self.parent, self.removed()) else { return self };
        let naming = self.naming(now);
        if naming.is_awaited || naming.identity.pod().is_some() {
            self
        } else if naming.visibility != Visibility::Shown
            && self.is_younger_than(NAME_TIMEOUT, removed)
        {
            parent.outside_pods()
        } else if self.is_younger_than(age, removed) {
            parent.or_surviving_ancestor(age, now)
        } else {
            self
        }
    }

    fn outside_pods(self: &Arc<Self>) -> &Arc<Self> {
        self.parent.as_ref().filter(|_| self.is_in_pod).map_or(self, Self::outside_pods)
    }

    /// Only the first call counts.
    pub fn remove(&self, when: Moment) {
        let _ = self.removed.set(when);
    }
}

/// A thread or a culprit as collectors know it: the name of its workload can still change.
pub type LiveThread = Thread<Arc<Workload>>;
pub type LiveCulprit = Culprit<Arc<Workload>>;

pub fn name_thread(thread: &LiveThread) -> Thread {
    thread.in_workload(thread.workload.identity())
}

/// A cgroup that was removed younger than `min_age` is blamed through its surviving ancestor.
pub fn name_culprit(culprit: &LiveCulprit, min_age: Duration, now: Moment) -> Culprit {
    culprit.rename(|workload| {
        let naming = workload.or_surviving_ancestor(min_age, now).naming(now);
        match (naming.visibility, naming.identity.pod()) {
            (Visibility::Hidden, _) | (Visibility::Quiet, None) => None,
            _ => Some(naming.identity),
        }
    })
}

impl fmt::Debug for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
