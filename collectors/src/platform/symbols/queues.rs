//! The two threads that feed the helpers. A job that is dropped unanswered is named `[unknown]`.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::Ordering,
        mpsc::{self, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use stallscope_model::FoundMount;

use super::{
    Process,
    child::Supervisor,
    learner::{Learner, Unwinding},
    lock,
    pending::{Pending, Shared, Ticket},
    unnamed::Unnamed,
    wire,
    wire::{Findings, Hazard, Reply, Request, Role, UserStack},
};
use crate::platform::Problem;

const QUEUE: usize = 2048;
const SWEEP_EVERY: Duration = Duration::from_secs(4);
/// A stack that has queued for this long is shown without its user frames.
const STALE_AFTER: Duration = Duration::from_secs(20);

pub enum KernelJob {
    Stack(Arc<Pending>, Box<[u64]>),
    Places(Unnamed),
}

pub enum WorkloadJob {
    Stack {
        pending: Arc<Pending>,
        process: Process,
        stack: UserStack,
        asked: Duration,
        unwinding: Option<Unwinding>,
    },
    Introduce {
        process: Process,
        asked: Duration,
        learner: Arc<dyn Learner>,
    },
    Places {
        unnamed: Unnamed,
        process: Process,
        asked: Duration,
    },
    Mount {
        ticket: Ticket,
        slot: Arc<OnceLock<FoundMount>>,
        pid: u32,
        device: u32,
    },
}

pub fn start_kernel(supervisor: Supervisor, shared: &Arc<Shared>) -> SyncSender<KernelJob> {
    start("symbols-kernel", supervisor, shared, |supervisor, _, job| match job {
        KernelJob::Stack(pending, addresses) => {
            if let Some(Reply::Names(names)) = supervisor.ask(&Request::Kernel(addresses)) {
                pending.answer(true, &names);
            }
        }
        KernelJob::Places(unnamed) => {
            let request = Request::KernelPlaces(unnamed.addresses.clone());
            if let Some(Reply::Places(places)) = supervisor.ask(&request) {
                unnamed.answer(&places);
            }
        }
    })
}

/// What the helper must avoid in a process, unless it isn't to be asked at all.
fn admit(
    supervisor: &mut Supervisor,
    shared: &Shared,
    process: Process,
    asked: Duration,
) -> Option<Vec<Hazard>> {
    let avoid = supervisor.avoided();
    if avoid.contains(&Hazard::Process(process)) {
        shared.lose("avoided");
    } else if wire::now().saturating_sub(asked) > STALE_AFTER {
        shared.lose("timeout");
    } else {
        return Some(avoid);
    }
    None
}

fn teach(learner: &dyn Learner, process: Process, findings: &Findings) {
    if let Some(Ok(program)) = findings.program.as_deref().map(bytemuck::try_pod_read_unaligned) {
        learner.learn_program(process, program);
    }
}

pub fn start_workloads(supervisor: Supervisor, shared: &Arc<Shared>) -> SyncSender<WorkloadJob> {
    start("symbols-user", supervisor, shared, |supervisor, shared, job| match job {
        WorkloadJob::Stack { pending, process, stack, asked, unwinding } => {
            let copy = unwinding.as_ref().map_or(&[][..], |unwinding| &unwinding.copy);
            if let Some(avoid) = admit(supervisor, shared, process, asked)
                && let Some(Reply::User(names, findings)) =
                    supervisor.ask_with(&Request::User { process, stack, asked, avoid }, copy)
            {
                pending.answer(false, &names);
                if let Some(unwinding) = unwinding {
                    teach(&*unwinding.learner, process, &findings);
                    findings.lesson.and_then(|lesson| unwinding.teach(&lesson));
                }
            }
        }
        WorkloadJob::Introduce { process, asked, learner } => {
            if let Some(avoid) = admit(supervisor, shared, process, asked)
                && let Some(Reply::User(_, findings)) =
                    supervisor.ask(&Request::Introduce { process, asked, avoid })
            {
                teach(&*learner, process, &findings);
            }
        }
        WorkloadJob::Places { unnamed, process, asked } => {
            let addresses = unnamed.addresses.clone();
            if let Some(avoid) = admit(supervisor, shared, process, asked)
                && let Some(Reply::Places(places)) =
                    supervisor.ask(&Request::UserPlaces { process, addresses, asked, avoid })
            {
                unnamed.answer(&places);
            }
        }
        WorkloadJob::Mount { ticket, slot, pid, device } => {
            if let Some(Reply::Mount { mount, daemon_cgroup }) =
                supervisor.ask(&Request::Mount { pid, device })
            {
                let _ = slot.set(FoundMount { mount, daemon_cgroup });
            }
            drop(ticket);
        }
    })
}

fn start<Job: Send + 'static>(
    name: &str,
    mut supervisor: Supervisor,
    shared: &Arc<Shared>,
    work: fn(&mut Supervisor, &Shared, Job),
) -> SyncSender<Job> {
    let (sender, jobs) = mpsc::sync_channel(QUEUE);
    let role = supervisor.role;
    let own = Arc::clone(shared);
    let starting = Ticket::new(shared);
    let set_reading = move |shared: &Shared, is_reading| {
        if role == Role::Kernel {
            shared.is_reading_kernel.store(is_reading, Ordering::Relaxed);
        }
    };
    set_reading(shared, true);
    let spawned = thread::Builder::new().name(name.into()).spawn(move || {
        // Early, since the first stack's process may not live long.
        if role != Role::Mounts {
            supervisor.ensure_running();
        }
        set_reading(&own, false);
        drop(starting);
        let mut swept = Instant::now();
        while !own.is_closed.load(Ordering::Relaxed) {
            match jobs.recv_timeout(SWEEP_EVERY.saturating_sub(swept.elapsed())) {
                Ok(job) => work(&mut supervisor, &own, job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if swept.elapsed() >= SWEEP_EVERY {
                if supervisor.reap() && role == Role::Workloads {
                    supervisor.ask(&Request::Sweep);
                }
                swept = Instant::now();
            }
        }
        // Before the supervisor, whose end may wait for a stuck helper.
        drop(jobs);
    });
    if let Err(error) = spawned {
        set_reading(shared, false);
        let problem = Problem::unexpected("starting the symbol service", &error);
        lock(&shared.problems).insert(role, problem);
    }
    sender
}
