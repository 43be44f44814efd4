//! Requests that await an answer. Each is closed by being dropped, so none can be forgotten.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Condvar, Mutex, OnceLock, atomic::AtomicBool},
    time::Duration,
};

use stallscope_model::{Frame, Frames, Stack};

use super::{
    cache::{Interner, Mounts, Named, Stacks},
    lock,
    wire::{self, NAMED_DEPTH, Names, Role, UNKNOWN},
};
use crate::platform::Problem;

/// What the callers and the service's threads share. No lock is held during I/O.
#[derive(Default)]
pub struct Shared {
    pub stacks: Mutex<Stacks>,
    pub mounts: Mutex<Mounts>,
    pub problems: Mutex<BTreeMap<Role, Problem>>,
    pub dropped: Mutex<BTreeMap<&'static str, u64>>,
    /// The process ids of those that are running.
    pub helpers: Mutex<BTreeMap<Role, u32>>,
    pub is_closed: AtomicBool,
    /// The kernel's helper has yet to finish its first reading, or to fail at it.
    pub is_reading_kernel: AtomicBool,
    interner: Mutex<Interner>,
    named: Mutex<Named>,
    tickets: Mutex<Tickets>,
    answered: Condvar,
}

#[derive(Default)]
struct Tickets {
    next: u64,
    open: BTreeSet<u64>,
}

impl Shared {
    pub fn lose(&self, reason: &'static str) {
        *lock(&self.dropped).entry(reason).or_default() += 1;
    }

    pub fn settle(&self, limit: Duration) {
        let tickets = lock(&self.tickets);
        let next = tickets.next;
        let is_open = |tickets: &mut Tickets| tickets.open.first().is_some_and(|&open| open < next);
        drop(self.answered.wait_timeout_while(tickets, limit, is_open));
    }
}

/// Holds up [`Shared::settle`] while it lives.
pub struct Ticket {
    shared: Arc<Shared>,
    number: u64,
}

impl Ticket {
    pub fn new(shared: &Arc<Shared>) -> Self {
        let mut tickets = lock(&shared.tickets);
        let number = tickets.next;
        tickets.next += 1;
        tickets.open.insert(number);
        Self { shared: Arc::clone(shared), number }
    }

    pub fn intern(&self, name: &str) -> Arc<str> {
        lock(&self.shared.interner).intern(&wire::tidy(name)).0
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.shared.tickets).open.remove(&self.number);
        self.shared.answered.notify_all();
    }
}

/// A stack whose two parts are named side by side. The last owner puts them together.
pub struct Pending {
    /// In the cache, if it is there.
    key: Option<u64>,
    stack: Arc<Stack>,
    kernel: Option<OnceLock<Part>>,
    user: Option<OnceLock<Part>>,
    ticket: Ticket,
}

struct Part {
    frames: Frames,
    name_bytes: usize,
    is_provisional: bool,
}

impl Pending {
    pub fn new(
        ticket: Ticket,
        key: Option<u64>,
        stack: Arc<Stack>,
        has_kernel: bool,
        has_user: bool,
    ) -> Arc<Self> {
        let kernel = has_kernel.then(OnceLock::new);
        let user = has_user.then(OnceLock::new);
        Arc::new(Self { key, stack, kernel, user, ticket })
    }

    pub fn answer(&self, is_kernel: bool, names: &Names) {
        if let Some(slot) = if is_kernel { &self.kernel } else { &self.user } {
            slot.get_or_init(|| self.part(is_kernel, names));
        }
    }

    pub fn answer_kernel_with(&self, frames: &Frames) {
        if let Some(slot) = &self.kernel {
            slot.get_or_init(|| Part {
                frames: frames.clone(),
                name_bytes: 0,
                is_provisional: false,
            });
        }
    }

    fn part(&self, is_kernel: bool, names: &Names) -> Part {
        let mut interner = lock(&self.ticket.shared.interner);
        let mut name_bytes = 0;
        // A helper has parsed untrusted files, so its limits are applied again here.
        let frames = names.functions.iter().take(NAMED_DEPTH).map(|name| {
            let (function, bytes) = interner.intern(&wire::tidy(name));
            name_bytes += bytes;
            Frame { function, is_kernel }
        });
        let frames = Frames { frames: frames.collect(), is_incomplete: names.is_incomplete };
        Part { frames, name_bytes, is_provisional: names.is_provisional }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let mut whole = Frames::default();
        let mut name_bytes = 0;
        let mut is_provisional = false;
        for (is_kernel, slot) in [(true, self.kernel.take()), (false, self.user.take())] {
            let Some(slot) = slot else { continue };
            let part = slot.into_inner().unwrap_or_else(|| {
                let functions = vec![UNKNOWN.into()];
                let lost = Names { functions, is_incomplete: !is_kernel, is_provisional: true };
                self.part(is_kernel, &lost)
            });
            whole.frames.reserve_exact(part.frames.frames.len());
            whole.frames.extend(part.frames.frames);
            whole.is_incomplete |= part.frames.is_incomplete;
            name_bytes += part.name_bytes;
            is_provisional |= part.is_provisional;
        }
        let shared = &self.ticket.shared;
        self.stack.name(lock(&shared.named).share(whole));
        if let Some(key) = self.key {
            lock(&shared.stacks).finish(key, name_bytes, is_provisional);
        }
    }
}
