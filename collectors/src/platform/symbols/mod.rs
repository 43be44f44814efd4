//! Names for stacks and mounts.
//!
//! A workload's files can hang or be malformed, so two helper processes do all the reading: one
//! holds the kernel's symbols, and the other looks at workloads. Each is driven by its own thread,
//! so that the first never waits for the second.

mod avoid;
mod cache;
mod child;
mod helper;
pub(crate) mod kallsyms;
mod learner;
mod pending;
mod places;
mod queues;
mod unnamed;
mod unwinding;
mod wire;

use std::{
    ffi::OsString,
    hash::{BuildHasher, RandomState},
    path,
    sync::{
        Arc, OnceLock,
        atomic::Ordering,
        mpsc::{SyncSender, TrySendError},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};
use stallscope_ebpf::unwinding::walk;
use stallscope_model::{FoundMount, Stack};

#[cfg(any(test, fuzzing))]
pub(crate) use self::helper::fuzz;
pub(crate) use self::helper::sites_in_file;
use self::{
    child::Supervisor,
    pending::{Pending, Shared, Ticket},
    queues::{KernelJob, WorkloadJob},
    wire::{KERNEL_DEPTH, Role, Source, USER_DEPTH, UserStack},
};
pub use self::{helper::serve, learner::Learner, places::is_kernel_address, unwinding::Content};
use crate::platform::{
    Host, Problem,
    capability::{Privilege, Privileges},
    lock,
};

/// One program image: a process, between two calls of `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    /// In the agent's PID namespace.
    pub pid: u32,
    /// The leader's `start_time`, in nanoseconds of `CLOCK_MONOTONIC`.
    pub start: u64,
    /// The kernel's `self_exec_id`.
    pub execs: u32,
}

impl Process {
    /// A `start` for whichever process has the PID. Then `execs` must rise with each new one, too.
    pub const ANY_START: u64 = u64::MAX;
}

/// The user part of a stack, innermost first.
#[derive(Clone, Copy, Hash)]
pub struct UserFrames<'a> {
    pub process: Process,
    pub addresses: &'a [u64],
    /// How they were found, as in [`walk`].
    pub walk: u32,
    /// The code objects of its Python frames.
    pub python: &'a [u64],
}

impl<'a> UserFrames<'a> {
    pub fn by_pointers(process: Process, addresses: &'a [u64]) -> Self {
        Self { process, addresses, walk: walk::POINTERS, python: &[] }
    }

    fn for_wire(self, source: Option<([u64; 5], Source)>) -> UserStack {
        let addresses = self.addresses.iter().take(USER_DEPTH).copied().collect();
        UserStack { addresses, walk: self.walk, python: self.python.into(), source }
    }
}

/// The symbol service. Dropping it ends the helpers, without waiting for them.
pub struct Symbols {
    shared: Arc<Shared>,
    /// Keyed, so that a workload can't make two stacks collide.
    hasher: RandomState,
    kernel: SyncSender<KernelJob>,
    workloads: SyncSender<WorkloadJob>,
    /// Each copy of a stack that is queued has a clone.
    copies: Arc<()>,
    reads_workloads: bool,
    lacking: Option<Problem>,
}

impl Symbols {
    /// `helper` is the program and arguments that run [`serve`].
    pub fn start(
        host: &Host,
        privileges: Privileges,
        user_symbols: bool,
        helper: Vec<OsString>,
    ) -> Arc<Self> {
        let user_problem = user_symbols.then(|| user_problem(privileges)).flatten();
        let reads_workloads = user_symbols && user_problem.is_none();
        let shared = Arc::<Shared>::default();
        let procfs = path::absolute(&host.procfs).unwrap_or_else(|_| host.procfs.clone());
        let supervisor =
            |role| Supervisor::new(helper.clone(), role, procfs.clone(), Arc::clone(&shared));
        let role = if reads_workloads { Role::Workloads } else { Role::Mounts };
        Arc::new(Self {
            kernel: queues::start_kernel(supervisor(Role::Kernel), &shared),
            workloads: queues::start_workloads(supervisor(role), &shared),
            hasher: RandomState::new(),
            copies: Arc::default(),
            lacking: kernel_problem(host, privileges)
                .into_iter()
                .chain(user_problem)
                .reduce(Problem::and),
            reads_workloads,
            shared,
        })
    }

    pub fn helpers(&self) -> Vec<u32> {
        lock(&self.shared.helpers).values().copied().collect()
    }

    /// The stack with these addresses, innermost first. It never blocks on I/O: the names come in
    /// the background, at worst as `[unknown]`.
    pub fn stack(&self, process: Option<Process>, kernel: &[u64], user: &[u64]) -> Arc<Stack> {
        self.cached(kernel, process.map(|process| UserFrames::by_pointers(process, user)))
    }

    pub fn stack_with(&self, kernel: &[u64], user: UserFrames) -> Arc<Stack> {
        self.cached(kernel, Some(user))
    }

    /// Whether stacks get their user frames.
    pub fn reads_workloads(&self) -> bool {
        self.reads_workloads
    }

    fn cached(&self, kernel: &[u64], user: Option<UserFrames>) -> Arc<Stack> {
        let kernel = &kernel[..kernel.len().min(KERNEL_DEPTH)];
        let user = user.filter(|user| self.reads_workloads && !user.addresses.is_empty());
        let key = self.hasher.hash_one((kernel, user));
        let depth = kernel.len() + user.map_or(0, |user| user.addresses.len() + user.python.len());
        let (stack, is_new) = lock(&self.shared.stacks).entry(key, depth);
        if !is_new {
            return stack;
        }

        let ticket = Ticket::new(&self.shared);
        let pending =
            Pending::new(ticket, Some(key), Arc::clone(&stack), !kernel.is_empty(), user.is_some());
        if !kernel.is_empty() {
            self.submit(&self.kernel, KernelJob::Stack(Arc::clone(&pending), kernel.into()));
        }
        if let Some(user) = user {
            let (process, stack, asked) = (user.process, user.for_wire(None), wire::now());
            let job = WorkloadJob::Stack { pending, process, stack, asked, unwinding: None };
            self.submit(&self.workloads, job);
        }
        stack
    }

    /// The mount of a device (`major << 20 | minor`) as the process sees it, or else as the agent
    /// does. It is filled in the background, and stays empty if there is none.
    pub fn mount(&self, pid: u32, device: u32) -> Arc<OnceLock<FoundMount>> {
        let (known, fresh) = lock(&self.shared.mounts).entry(pid, device);
        if let Some(slot) = fresh {
            let ticket = Ticket::new(&self.shared);
            self.submit(&self.workloads, WorkloadJob::Mount { ticket, slot, pid, device });
        }
        known
    }

    /// Waits until everything asked for so far is answered, or the time is up.
    pub fn settle(&self, limit: Duration) {
        self.shared.settle(limit);
    }

    /// Whether kernel stacks still wait for the first reading of the kernel's symbols.
    pub fn is_reading_kernel(&self) -> bool {
        self.shared.is_reading_kernel.load(Ordering::Relaxed)
    }

    /// What stays without names until the user acts.
    pub fn limitation(&self) -> Option<Problem> {
        self.lacking.clone().or_else(|| lock(&self.shared.problems).values().next().cloned())
    }

    /// Requests lost since the last call, by reason.
    pub fn take_dropped(&self) -> Vec<(&'static str, u64)> {
        std::mem::take(&mut *lock(&self.shared.dropped)).into_iter().collect()
    }

    fn submit<Job>(&self, queue: &SyncSender<Job>, job: Job) {
        match queue.try_send(job) {
            Ok(()) => {}
            Err(TrySendError::Full(_)) => self.shared.lose("queue_full"),
            Err(TrySendError::Disconnected(_)) => self.shared.lose("no_helper"),
        }
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Ordering::Relaxed);
    }
}

fn kernel_problem(host: &Host, privileges: Privileges) -> Option<Problem> {
    let setting = |name| host.proc_text(name)?.parse::<i32>().ok();
    let restriction = setting("sys/kernel/kptr_restrict");
    let is_public = restriction == Some(0)
        && setting("sys/kernel/perf_event_paranoid").is_some_and(|level| level <= 1);
    if restriction == Some(2) {
        Some(Problem::new(
            "kernel stacks have no names: kernel.kptr_restrict is 2",
            "Run `sysctl kernel.kptr_restrict=1`, which still hides addresses from other users.",
        ))
    } else if !is_public && !privileges.holds(Privilege::Syslog) {
        Some(Problem::new(
            "kernel stacks have no names: CAP_SYSLOG is missing",
            "Grant CAP_SYSLOG, or run as root.",
        ))
    } else {
        None
    }
}

fn user_problem(privileges: Privileges) -> Option<Problem> {
    let needed = [Privilege::SysPtrace, Privilege::DacReadSearch].into_iter();
    let missing: Vec<_> =
        needed.filter(|&need| !privileges.holds(need)).map(|need| need.to_string()).collect();
    let missing = missing.join(" and ");
    (!missing.is_empty()).then(|| {
        Problem::new(
            format!("stacks have no user frames without {missing}"),
            format!("Grant {missing}, or switch user symbols off."),
        )
    })
}
