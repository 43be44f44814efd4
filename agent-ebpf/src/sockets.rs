//! What the socket programs and user space exchange.

mod connection;

use bytemuck::{Pod, Zeroable};

pub use self::connection::{Connection, Exchange, Role};
use crate::{
    buckets,
    workload::{ThreadInfo, WorkloadId},
};

/// An exchange that takes this many nanoseconds is slow. All of those are timed.
pub const SLOW: u64 = 20_000_000;
/// A wait is reported while it lasts, once it is this old.
pub const LASTING: u64 = 500_000_000;
pub const DNS_PORT: u16 = 53;
pub const PATH_BYTES: usize = 108;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Exchanges that take as long become spans. 0 if none do.
    pub trace_threshold: u64,
    pub nanoseconds_per_jiffy: u64,
    /// The size of the table of connections, less one.
    pub place_mask: u32,
    /// Whether sends are seen after their data has left, and not before.
    pub sees_sends_late: u32,
    /// Whether cgroups are measured. If not, only the followed process or command is.
    pub measures_cgroups: u32,
    /// The number of that system call.
    pub sendto: u32,
    /// Whether addresses are taken only from the workloads that user space lists.
    pub is_discreet: u32,
    pub padding: u32,
}

crate::shared_struct! {
    /// What user space changes while the programs run.
    #[derive(Debug, Default)]
    pub struct Control {
        /// Whether the walk over connections is to forget them all.
        pub forgets: u32,
        /// Whether the walk over sockets is to look for waits that began before the programs did.
        pub finds_old_waits: u32,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    TalliesFull,
    TracesFull,
    ListenersFull,
}

/// An IPv6 address, or an IPv4 address that is mapped to one, in the order of the network's bytes.
pub type Host = [u64; 2];

#[inline(always)]
pub const fn mapped(ipv4: u32) -> Host {
    [0, (ipv4 as u64) << 32 | 0xffff_0000]
}

#[inline(always)]
pub const fn is_loopback(host: Host) -> bool {
    host[0] == 0 && (host[1] == 1 << 56 || host[1] & 0xff_ffff_ffff == 0x7f_ffff_0000)
}

/// Where a server listens. It is hashed, since the server may be out of scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    /// Of the network namespace and the port, or of a Unix socket's name. 0 if it isn't known.
    pub place: u64,
    /// 0 for any address.
    pub host: u64,
}

impl Endpoint {
    pub const UNKNOWN: Self = Self { place: 0, host: 0 };

    #[inline(always)]
    pub const fn inet(network: u32, host: Host, port: u16, is_udp: bool) -> Self {
        let is_any = host[0] == 0 && (host[1] == 0 || host[1] == mapped(0)[1]);
        Self {
            place: crate::scramble((network as u64) << 32 | (is_udp as u64) << 16 | port as u64),
            host: if is_any { 0 } else { crate::scramble(crate::scramble(host[0]) ^ host[1]) },
        }
    }

    pub const fn on_any_host(self) -> Self {
        Self { host: 0, ..self }
    }
}

/// What is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Tcp = 1,
    Unix,
    /// Only to the port of DNS.
    Udp,
    /// A TCP handshake.
    Connect,
    Child,
}

impl Way {
    pub fn of(number: u16) -> Option<Self> {
        let all = [Self::Tcp, Self::Unix, Self::Udp, Self::Connect, Self::Child];
        all.into_iter().find(|&way| way as u16 == number)
    }
}

/// One workload's calls to one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Link {
    pub workload_id: WorkloadId,
    /// The other end after any address translation, if it was seen on this node.
    pub served: Endpoint,
    /// The address that was dialled, or a child's name. Zeros if it wasn't to be taken.
    pub host: Host,
    /// The inode of the caller's network namespace.
    pub network: u32,
    pub port: u16,
    /// A [`Way`].
    pub way: u16,
}

crate::shared_struct! {
    /// Of one [`Link`]. Added to atomically.
    #[derive(Debug, Default)]
    pub struct Replies {
        pub count: u64,
        pub nanoseconds: u64,
        /// The part of that which was reported while they lasted.
        pub reported_nanoseconds: u64,
        pub slow: u64,
        pub slow_nanoseconds: u64,
        /// The part of the slow ones that was spent on the way.
        pub network_nanoseconds: u64,
        /// The time of the workload's own slow answers that the slow ones account for.
        pub held_nanoseconds: u64,
        /// Slow ones that ended with no reply.
        pub unanswered: u64,
        /// Connections that failed at once. They are in no other figure.
        pub refused: u64,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Server {
    pub workload_id: WorkloadId,
    pub endpoint: Endpoint,
}

crate::shared_struct! {
    /// Of one [`Server`]. Added to atomically.
    pub struct Answers {
        pub nanoseconds: u64,
        pub slow: u64,
        pub slow_nanoseconds: u64,
        pub buckets: [u32; buckets::COUNT],
    }
}

/// A Unix socket's name.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    pub length: u32,
    pub bytes: [u8; PATH_BYTES],
}

/// A clock that has run for at least [`LASTING`].
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Lasting {
    /// Of a server, only the workload, if known, and the endpoint.
    pub link: Link,
    /// When the first and the last part of the request were seen.
    pub first: u64,
    pub last: u64,
    /// What it has gained since the last walk.
    pub new_milliseconds: u32,
    /// It changes whenever the server reads.
    pub progress: u32,
    pub is_server: u8,
    /// The request has arrived, and the server hasn't read it.
    pub is_unread: u8,
    /// The other end hasn't acknowledged the request.
    pub is_on_the_way: u8,
    pub padding: [u8; 5],
}

/// A socket on which a workload takes requests.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Listener {
    pub workload_id: WorkloadId,
    pub endpoint: Endpoint,
    pub network: u32,
    /// Of a process that has it open, in the agent's PID namespace.
    pub pid: u32,
    /// Connections that wait to be accepted, and how many may.
    pub queue: u32,
    pub backlog: u32,
    /// Packets that it has dropped since it was opened.
    pub drops: u32,
    /// A [`Way`].
    pub way: u32,
}

/// A slow reply or answer, for a span.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Trace {
    /// Of an answer, the address is the server's own.
    pub link: Link,
    /// One that has sent on the connection.
    pub thread_info: ThreadInfo,
    pub start: u64,
    pub end: u64,
    pub is_answer: u32,
    pub is_unanswered: u32,
}

/// How much of a slow answer, from `asked` to `answered`, a wait for a peer accounts for.
///
/// A wait that isn't inside the answer belongs to something else, such as a long poll, unless it
/// `is_shared`, as one lookup is by the requests that come meanwhile. If the answer follows at once,
/// the workload's earlier waits for that peer are taken to have filled the rest. One that neither
/// follows the request nor leads the answer may just be a short poll.
#[inline(always)]
pub fn held_up(asked: u64, answered: u64, wait: Exchange, is_shared: bool) -> u64 {
    // The clocks of busy connections are only as fine as the kernel's tick.
    const SLACK: u64 = 4_000_000;
    let wait = if is_shared { Exchange { start: wait.start.max(asked), ..wait } } else { wait };
    if wait.start + SLACK < asked || wait.end > answered + SLACK {
        0
    } else if answered.saturating_sub(wait.end) <= wait.length() / 8 {
        answered - asked
    } else if wait.start.saturating_sub(asked) <= wait.length() / 4 {
        wait.length().min(answered - asked)
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    fn host(address: &str) -> Host {
        bytemuck::cast(address.parse::<Ipv6Addr>().unwrap().octets())
    }

    #[test]
    fn addresses_are_in_the_order_of_the_network() {
        let ipv4 = u32::from_ne_bytes(Ipv4Addr::new(10, 0, 3, 7).octets());
        assert_eq!(mapped(ipv4), host("::ffff:10.0.3.7"));
        for address in ["::1", "::ffff:127.0.0.1", "::ffff:127.0.0.53"] {
            assert!(is_loopback(host(address)), "{address}");
        }
        for address in ["::", "::ffff:10.0.0.127", "fd00::1"] {
            assert!(!is_loopback(host(address)), "{address}");
        }
    }

    #[test]
    fn both_wildcards_stand_for_any_host() {
        let at = |address| Endpoint::inet(7, host(address), 80, false);
        assert_eq!(at("::"), at("::ffff:10.0.0.1").on_any_host());
        assert_eq!(at("::ffff:0.0.0.0"), at("::"));
        assert_ne!(at("::1"), at("::"));
    }

    #[test]
    fn only_a_wait_inside_an_answer_holds_it_up() {
        const MS: u64 = 1_000_000;
        let held = |start, end| {
            held_up(1000 * MS, 1300 * MS, Exchange { start: start * MS, end: end * MS }, false) / MS
        };
        assert_eq!(held(1001, 1299), 300);
        assert_eq!(held(1200, 1299), 300, "the last of several calls");
        assert_eq!(held(1010, 1210), 200, "other work followed");
        assert_eq!(held(1100, 1200), 0, "a short poll");
        assert_eq!(held(300, 1299), 0, "a long poll");
        assert_eq!(held(600, 900), 0, "it was over before the request");
        let lookup = Exchange { start: 300 * MS, end: 1299 * MS };
        assert_eq!(held_up(1000 * MS, 1300 * MS, lookup, true), 300 * MS);
    }
}
