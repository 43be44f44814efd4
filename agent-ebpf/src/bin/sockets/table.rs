//! The table of connections. A socket has two places in it, and goes unmeasured while others are
//! using both, so that any number of sockets takes the same memory.

use core::ops::Deref;

use aya_ebpf::{bindings::BPF_F_MMAPABLE, maps::Array};
use stallscope_ebpf::{
    checked_once, declare,
    kernel::{Lookup, Socket, jiffies, now, read_once},
    scramble,
    shared::Shared,
    sockets::{Connection, Role},
};

use crate::SETTINGS;

/// How long a connection keeps its place without a sign of life, with and without a wait.
const KEPT_WAITING: u64 = 120_000_000_000;
const KEPT_IDLE: u64 = 1_000_000_000;

declare! {
    /// Older kernels have no room for one on the stack.
    global NO_CONNECTION: Connection;

    /// The flag aligns its entries to cache lines.
    map CONNECTIONS: Array<Connection> = Array::with_max_entries(1, BPF_F_MMAPABLE);
}

#[derive(Clone, Copy)]
pub struct Found {
    /// What functions that are checked once are given.
    pub place: u64,
    connection: &'static Shared<Connection>,
}

impl Deref for Found {
    type Target = Shared<Connection>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        self.connection
    }
}

impl Found {
    #[inline(always)]
    pub fn at(place: u64) -> Option<Self> {
        Some(Self { place, connection: CONNECTIONS.entry(place as u32)? })
    }

    #[inline(always)]
    pub fn sock(self) -> Socket {
        Socket::at(self.socket.get())
    }

    /// The time of the last event, and that of this one.
    #[inline(always)]
    pub fn read_times(self) -> (u64, u64) {
        (self.clock.get(), self.time(jiffies(), now))
    }

    /// For data from the server while the clock isn't running, of which a download has much.
    #[inline(always)]
    pub fn note_more(self) {
        if self.jiffy.get() != jiffies() {
            let (before, time) = self.read_times();
            self.note_unasked(before, time);
        }
    }

    #[inline(always)]
    pub fn free(self) {
        self.socket.set(0);
    }
}

#[inline(always)]
fn home(socket: u64) -> u64 {
    scramble(socket) >> 32 & u64::from(read_once(&SETTINGS.place_mask))
}

#[inline(always)]
pub fn find(socket: Socket) -> Option<Found> {
    let home = home(socket.address());
    let at = |place| Found::at(place).filter(|found| found.socket.get() == socket.address());
    at(home).or_else(|| at(home ^ 1))
}

/// A fresh entry, also if the socket had one.
#[inline(always)]
pub fn claim(socket: Socket, role: Role) -> Option<Found> {
    Found::at(claim_place(socket.address(), role as u64).checked_sub(1)?)
}

/// For sockets whose close no hook sees: `inode` tells one from an earlier at its address.
#[inline(always)]
pub fn entry(socket: Socket, role: Role, inode: u32) -> Option<Found> {
    let known = find(socket).filter(|found| found.inode.get() == inode && found.is(role));
    known.or_else(|| claim(socket, role).inspect(|found| found.inode.set(inode)))
}

checked_once! {
    /// Gives one more than the place, or 0.
    fn claim_place(socket: u64, role: u64) -> u64 {
        let time = now();
        let home = home(socket);
        let (Some(first), Some(second)) = (Found::at(home), Found::at(home ^ 1)) else { return 0 };
        let kept_until = |found: Found| match found.socket.get() {
            holder if holder == socket => 0,
            0 => 1,
            _ => found.clock.get() + if found.is_running() { KEPT_WAITING } else { KEPT_IDLE },
        };
        let (until, other_until) = (kept_until(first), kept_until(second));
        if until.min(other_until) > time {
            return 0;
        }
        let found = if until <= other_until { first } else { second };
        found.copy_from(&NO_CONNECTION);
        found.role.set(role as u8);
        found.clock.set(time);
        found.socket.set(socket);
        found.place + 1
    }
}
