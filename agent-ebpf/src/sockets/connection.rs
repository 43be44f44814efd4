//! The clock on one socket. A client's runs from a send to the next data that arrives, and a
//! server's from data that arrives to the next send.
//!
//! Each further part of a request restarts it. A message that needs no reply, such as HTTP/2's
//! window update, would otherwise add a connection's idle time to the next exchange.

use core::mem::offset_of;

use super::{Host, SLOW};
use crate::{
    shared::Shared,
    workload::{ThreadInfo, WorkloadId},
};

/// A connection that has exchanges more often than this has only some of them timed.
const BUSY_GAP: u64 = 2_000_000;
/// The most that are passed over in a row, on average.
const MAX_STRIDE: u32 = 255;
/// After this long, the next exchange is timed in any case.
const MAX_UNTIMED: u64 = 100_000_000;

/// What a server sends after such a silence isn't the rest of an answer. A client that responds to
/// it, as with a pong, does so sooner than this.
const SILENCE: u64 = 500_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    TcpClient = 1,
    TcpServer,
    Connecting,
    UnixClient,
    UnixServer,
    /// A UDP socket that asks a resolver.
    Lookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exchange {
    pub start: u64,
    pub end: u64,
}

impl Exchange {
    #[inline(always)]
    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    #[inline(always)]
    pub fn is_slow(self) -> bool {
        self.length() >= SLOW
    }
}

crate::shared_struct! {
    /// Sends and arrivals can run on two CPUs at once, which can cost one exchange.
    pub struct Connection {
        /// The address of its `struct sock`, or 0 if the place is free.
        pub socket: u64,
        /// When the last part of the request was seen, or 0 if the clock isn't running.
        pub last: u64,
        /// The time as last read, and the kernel's tick then.
        pub clock: u64,
        pub jiffy: u32,
        /// Marks of the latest send and of the latest arrival. Each has only one writer.
        pub sent: u32,
        pub heard: u32,
        /// How many more quick exchanges are only counted, and how many have been.
        pub skip: u16,
        pub untimed: u16,
        pub stride: u16,
        /// A [`Role`].
        pub role: u8,
        /// The server has spoken unasked, so what the client says next is no request.
        pub is_pushed: u8,
        /// The length of the latest exchange, in microseconds.
        pub latest: u32,
        /// When the first part of the request was seen.
        pub first: u64,
        /// The milliseconds of this wait that walks have reported.
        pub reported: u32,
        /// Tells it from a later socket at the same address, where no hook sees the close.
        pub inode: u32,
        /// When its owner was looked up.
        pub identified: u64,
        pub timed: u64,
        /// Where a socket that isn't connected sent its query.
        pub resolver: Host,
        /// The workload is unknown until it sends, and for ever if it is out of scope.
        pub owner: ThreadInfo,
    }
}

// What each exchange writes is in one cache line, since it passes between two CPUs.
const _: () = assert!(offset_of!(Connection, identified) == 64 && size_of::<Connection>() == 128);

impl Shared<Connection> {
    #[inline(always)]
    pub fn is(&self, role: Role) -> bool {
        self.role.get() == role as u8
    }

    #[inline(always)]
    pub fn is_server(&self) -> bool {
        self.is(Role::TcpServer) || self.is(Role::UnixServer)
    }

    #[inline(always)]
    pub fn workload_id(&self) -> WorkloadId {
        self.owner.workload_id.get()
    }

    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.last.get() != 0 && (self.is_server() || self.sent.get() != self.heard.get())
    }

    /// Reading the time costs more than all else, so an exchange that isn't timed makes do with one
    /// reading for each tick. That still shows whether it is slow.
    #[inline(always)]
    pub fn time(&self, jiffy: u32, now: impl FnOnce() -> u64) -> u64 {
        if self.skip.get() == 0 || self.jiffy.get() != jiffy {
            self.jiffy.set(jiffy);
            self.clock.set(now());
        }
        self.clock.get()
    }

    /// For data from the server while the clock isn't running. `before` is the last event's time.
    #[inline(always)]
    pub fn note_unasked(&self, before: u64, time: u64) {
        if time.saturating_sub(before) > SILENCE {
            self.is_pushed.set(1);
        }
    }

    /// Starts the clock for data from the client, unless that only responds to the server.
    #[inline(always)]
    pub fn note_request(&self, before: u64, time: u64) {
        if self.is_pushed.get() != 0 {
            self.is_pushed.set(0);
            if time.saturating_sub(before) < SILENCE {
                self.last.set(0);
                return;
            }
        }
        self.start(time);
    }

    #[inline(always)]
    pub fn start(&self, time: u64) {
        if !self.is_running() {
            self.first.set(time);
        }
        self.last.set(time);
        self.reported.set(0);
        if time.wrapping_sub(self.timed.get()) > MAX_UNTIMED {
            self.skip.set(0);
        }
    }

    /// Whether the exchange that has just ended needs no more than to be counted, which it then is.
    #[inline(always)]
    pub fn passes_over(&self, exchange: Exchange) -> bool {
        self.latest.set((exchange.length() / 1000) as u32);
        let passes = self.skip.get() != 0 && !exchange.is_slow();
        if passes {
            self.skip.update(|skip| skip.saturating_sub(1));
            self.untimed.update(|untimed| untimed.saturating_add(1));
        }
        passes
    }

    /// How many exchanges one that was timed stands for. Chooses the next one, at random so that a
    /// pattern in the requests can't hide some of them.
    #[inline(always)]
    pub fn weigh(&self, exchange: Exchange, random: u32) -> u64 {
        if exchange.is_slow() {
            return 1;
        }
        let count = u64::from(self.untimed.get()) + 1;
        let stride = u32::from(self.stride.get());
        let stride = if exchange.end.wrapping_sub(self.timed.get()) < count * BUSY_GAP {
            (2 * stride + 1).min(MAX_STRIDE)
        } else {
            stride / 2
        };
        self.stride.set(stride as u16);
        self.skip.set((random % (2 * stride + 1)) as u16);
        self.untimed.set(0);
        self.timed.set(exchange.end);
        count
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const TICK: u64 = 4_000_000;

    /// The weighted lengths of these exchanges, each after a pause, and how often the time was read.
    fn serve(lengths: impl Iterator<Item = u64>, pause: u64) -> (Vec<(u64, u64)>, usize) {
        let mut connection = Connection { role: Role::TcpServer as u8, ..Connection::zeroed() };
        let connection = Shared::from_mut(&mut connection);
        let (mut now, mut readings, mut timed) = (1 << 40, 0, Vec::new());
        let mut time = |now: u64| {
            connection.time((now / TICK) as u32, || {
                readings += 1;
                now
            })
        };
        for length in lengths {
            connection.start(time(now));
            now += length;
            let exchange = Exchange { start: connection.last.get(), end: time(now) };
            connection.last.set(0);
            if !connection.passes_over(exchange) {
                let random = crate::scramble(now) as u32;
                timed.push((exchange.length(), connection.weigh(exchange, random)));
            }
            now += pause;
        }
        (timed, readings)
    }

    #[test]
    fn a_pong_is_no_request() {
        let runs_after = |silence: u64, response: u64| {
            let mut connection = Connection { role: Role::TcpServer as u8, ..Connection::zeroed() };
            let connection = Shared::from_mut(&mut connection);
            connection.note_unasked(1, 1 + silence);
            connection.note_request(1 + silence, 1 + silence + response);
            connection.is_running()
        };
        assert!(!runs_after(30_000_000_000, 1_000_000));
        assert!(runs_after(30_000_000_000, 5_000_000_000), "long after the ping");
        assert!(runs_after(1_000_000, 1_000_000), "after an answer in several parts");
    }

    #[test]
    fn every_exchange_of_a_quiet_connection_is_timed() {
        let (timed, _) = serve(std::iter::repeat_n(1_500_000, 50), 10_000_000);
        assert_eq!(timed, [(1_500_000, 1); 50]);
    }

    #[test]
    fn a_busy_connection_is_sampled_without_bias() {
        let (timed, readings) = serve([10_000, 50_000].into_iter().cycle().take(200_000), 5_000);
        assert!(readings < 8_000, "{readings}");
        let count_of = |length| timed.iter().filter(|t| t.0 == length).map(|t| t.1).sum::<u64>();
        assert!((199_400..=200_000).contains(&(count_of(10_000) + count_of(50_000))));
        assert!((85_000..115_000).contains(&count_of(50_000)), "{}", count_of(50_000));
    }

    #[test]
    fn every_slow_exchange_of_a_busy_connection_is_timed() {
        let lengths = (1..=50_000).map(|n| if n % 1000 == 0 { 90_000_000 } else { 20_000 });
        let slow: Vec<_> = serve(lengths, 5_000).0.into_iter().filter(|t| t.0 >= SLOW).collect();
        assert_eq!(slow.len(), 50);
        assert!(
            slow.iter().all(|&(length, count)| length.abs_diff(90_000_000) <= TICK && count == 1)
        );
    }
}
