//! Counts the exchanges that have ended, and charges slow answers to the waits inside them.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    maps::{Array, HashMap},
};
use bytemuck::Pod;
use stallscope_ebpf::{
    buckets, checked_once, declare,
    kernel::{
        Context, Lookup, Ring, Socket, add, add_word, current_task_address, entry_of, now,
        pass_limits, random, read_once,
    },
    layout::Field,
    opaque, scramble,
    shared::Shared,
    shared_struct,
    sockets::{Answers, Exchange, Link, Loss, Replies, Role, Server, Trace, Way, held_up},
    workload::WorkloadId,
};

use crate::{
    SETTINGS, lose,
    owner::{may_tell, workload_of},
    peers,
    table::{self, Found},
};

/// Workloads share this many rows, each with the latest slow wait for several peers.
const ROWS: u32 = 256;
const COLUMNS: u32 = 8;
const ECONNREFUSED: u32 = 111;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Replied,
    Failed,
}

shared_struct! {
    pub struct Wait {
        pub link: Link,
        pub start: u64,
        pub end: u64,
    }
}

// User space sizes the hash maps, and empties them.
declare! {
    global NO_REPLIES: Replies;
    global NO_ANSWERS: Answers;

    map REPLIES: HashMap<Link, Replies> = HashMap::with_max_entries(1, 0);
    map ANSWERS: HashMap<Server, Answers> = HashMap::with_max_entries(1, 0);
    map RECENT: Array<Wait> = Array::with_max_entries(ROWS * COLUMNS, 0);
    map TRACES: Ring = Ring::new(1);
}

/// Makes the entry if need be.
#[inline(always)]
fn tally_of<K: Pod, V: Pod>(map: &HashMap<K, V>, key: &K, blank: &V) -> Option<&'static Shared<V>> {
    let tally = entry_of(map, key).or_else(|| {
        // Another CPU may be first.
        let _ = map.insert(key, blank, BPF_NOEXIST.into());
        entry_of(map, key)
    });
    if tally.is_none() {
        lose(Loss::TalliesFull);
    }
    tally
}

#[inline(always)]
fn row_of(workload_id: WorkloadId) -> u32 {
    scramble(workload_id.0) as u32 % ROWS * COLUMNS
}

/// Stops a server's clock.
#[inline(always)]
pub fn answer(found: Found, end: u64) {
    let start = found.last.get();
    found.last.set(0);
    if start != 0 && !found.passes_over(Exchange { start, end }) {
        count_answer(found.place, start, end);
    }
}

#[inline(always)]
pub fn reply(found: Found, exchange: Exchange) {
    if !found.passes_over(exchange) {
        count_reply(found.place, exchange.start, exchange.end, Outcome::Replied as u64);
    }
}

/// How many exchanges this one stands for. `None` if it isn't to be counted.
#[inline(always)]
fn weigh(found: Found, exchange: Exchange) -> Option<u64> {
    let count = found.weigh(exchange, random());
    (found.workload_id() != WorkloadId::UNKNOWN).then_some(count)
}

#[inline(always)]
fn add_slow(replies: &Shared<Replies>, wait: Exchange) {
    add(&replies.slow, 1);
    add(&replies.slow_nanoseconds, wait.length());
}

/// For the answer that may follow.
#[inline(always)]
fn remember(link: &Link, wait: Exchange) -> Option<()> {
    let peer = link.host[0] ^ link.host[1] ^ link.served.place ^ link.served.host;
    let column = scramble(peer ^ u64::from(link.port) << 8 ^ u64::from(link.way)) as u32 % COLUMNS;
    let recent = RECENT.entry(row_of(link.workload_id) + column)?;
    recent.link.copy_from(link);
    recent.start.set(wait.start);
    recent.end.set(wait.end);
    Some(())
}

checked_once! {
    fn count_answer(place: u64, start: u64, end: u64) {
        let (found, exchange) = (Found::at(place)?, Exchange { start, end });
        let count = weigh(found, exchange)?;
        let workload_id = found.workload_id();
        let server = Server { workload_id, endpoint: peers::endpoint_of(found) };
        let answers = tally_of(&ANSWERS, &server, &NO_ANSWERS)?;
        let bucket = opaque(buckets::index(exchange.length()) as u64);
        add_word(answers.buckets.at(bucket as usize)?, count as u32);
        add(&answers.nanoseconds, exchange.length() * count);
        exchange.is_slow().then_some(())?;
        add(&answers.slow, 1);
        add(&answers.slow_nanoseconds, exchange.length());
        for column in 0..COLUMNS {
            charge((row_of(workload_id) + column).into(), workload_id.0, start, end);
        }
        trace(place, start, end, Outcome::Replied as u64);
        Some(())
    }

    fn charge(place: u64, workload_id: u64, asked: u64, answered: u64) {
        let recent = RECENT.entry(place as u32)?;
        let wait = Exchange { start: recent.start.get(), end: recent.end.get() };
        let link = recent.link.get();
        let held = held_up(asked, answered, wait, link.way == Way::Udp as u16);
        (held != 0 && link.workload_id.0 == workload_id).then_some(())?;
        let replies = tally_of(&REPLIES, &link, &NO_REPLIES)?;
        add(&replies.held_nanoseconds, held);
        Some(())
    }

    pub fn count_reply(place: u64, start: u64, end: u64, outcome: u64) {
        let (found, exchange) = (Found::at(place)?, Exchange { start, end });
        let count = if found.is(Role::Lookup) || found.is(Role::Connecting) {
            (found.workload_id() != WorkloadId::UNKNOWN).then_some(1)?
        } else {
            weigh(found, exchange)?
        };
        add_reply(place, start, end, outcome, count);
        if exchange.is_slow() {
            trace(place, start, end, outcome);
        }
        Some(())
    }

    fn add_reply(place: u64, start: u64, end: u64, outcome: u64, count: u64) {
        let (found, exchange) = (Found::at(place)?, Exchange { start, end });
        let mut link = Link::default();
        peers::describe(&mut link, found);
        let replies = tally_of(&REPLIES, &link, &NO_REPLIES)?;
        let has_failed = outcome == Outcome::Failed as u64;
        let is_refused = || found.sock().0.peek::<u32>(Field::SockError) == ECONNREFUSED;
        if has_failed && found.is(Role::Connecting) && is_refused() {
            add(&replies.refused, 1);
            return None;
        }
        (!has_failed || exchange.is_slow()).then_some(())?;
        add(&replies.count, count);
        add(&replies.nanoseconds, exchange.length() * count);
        exchange.is_slow().then_some(())?;
        add(&replies.reported_nanoseconds, u64::from(found.reported.get()) * 1_000_000);
        found.reported.set(0);
        if has_failed {
            add(&replies.unanswered, 1);
        }
        if found.is(Role::TcpClient) {
            let on_the_way = time_on_the_way(found.socket.get(), start, end, outcome);
            add(&replies.network_nanoseconds, on_the_way.min(exchange.length()));
        }
        add_slow(replies, exchange);
        // A lookup holds its caller up from its first try.
        let start = if found.is(Role::Lookup) { found.first.get() } else { start };
        remember(&link, Exchange { start, end })
    }

    /// All that the server didn't take, if it is on this node. Otherwise what TCP can tell.
    fn time_on_the_way(client: u64, start: u64, end: u64, outcome: u64) -> u64 {
        let server = peers::server_of(client);
        let client = Socket::at(client);
        if outcome == Outcome::Failed as u64 && client.is_unheard() {
            return end.saturating_sub(start);
        }
        let taken = match table::find(Socket::at(server)).filter(|_| server != 0) {
            Some(server) if server.is_running() => end.saturating_sub(server.last.get()),
            Some(server) if server.identified.get() != 0 => u64::from(server.latest.get()) * 1000,
            _ => return client.time_on_the_way(start),
        };
        end.saturating_sub(start + taken)
    }

    fn trace(place: u64, start: u64, end: u64, outcome: u64) {
        let found = Found::at(place)?;
        let severity = end.saturating_sub(start).checked_div(read_once(&SETTINGS.trace_threshold))?;
        (severity != 0).then_some(())?;
        pass_limits(found.workload_id(), severity, end)?;
        let sent = TRACES.send_with(|trace: &mut Trace| {
            trace.link = Link::default();
            if found.is(Role::TcpServer) {
                trace.link.way = Way::Tcp as u16;
                trace.link.host = found.sock().local_host();
                trace.link.port = found.sock().local_port();
            } else if found.is(Role::UnixServer) {
                trace.link.way = Way::Unix as u16;
                trace.link.served = found.sock().unix_endpoint();
            } else {
                peers::describe(&mut trace.link, found);
            }
            found.owner.copy_to(&mut trace.thread_info);
            (trace.start, trace.end) = (start, end);
            trace.is_answer = found.is_server().into();
            trace.is_unanswered = outcome as u32;
        });
        sent.or_else(|| {
            lose(Loss::TracesFull);
            None
        })
    }

    /// Counts what a TCP connection has left over.
    pub fn close(place: u64) {
        let found = Found::at(place)?;
        if found.is(Role::TcpClient) && found.is_running() {
            let wait = Exchange { start: found.last.get(), end: now() };
            if wait.is_slow() {
                count_reply(place, wait.start, wait.end, Outcome::Failed as u64);
            }
        }
        // They are taken to be like the latest one.
        found.untimed.set(found.untimed.get().checked_sub(1)?);
        let end = found.clock.get();
        let exchange = Exchange { start: end - u64::from(found.latest.get()) * 1000, end };
        if exchange.is_slow() {
            return None;
        } else if found.is_server() {
            count_answer(place, exchange.start, end);
        } else {
            count_reply(place, exchange.start, end, Outcome::Replied as u64);
        }
        Some(())
    }
}

/// A command that a server runs for a request is like a peer that it calls. It may wait for one in
/// `wait`, on a pipe or in an event loop, so no thread's state would show it.
pub fn on_exit(_: Context) -> Option<()> {
    let task = current_task_address();
    (task.peek_pointer(Field::TaskLeader) == task).then_some(())?;
    let parent = task.peek_pointer(Field::TaskParent);
    // One that hasn't run another program is a worker, such as a database's for one connection.
    (task.peek::<u32>(Field::TaskExecs) != parent.peek::<u32>(Field::TaskExecs)).then_some(())?;
    let life = Exchange { start: task.peek(Field::TaskStartTime), end: now() };
    life.is_slow().then_some(())?;
    let workload_id = Some(workload_of(parent)).filter(|&id| id != WorkloadId::UNKNOWN)?;
    let name = if may_tell(workload_id) { task.read(Field::TaskName) } else { [0; 2] };
    let link = Link { workload_id, host: name, way: Way::Child as u16, ..Link::default() };
    let replies = tally_of(&REPLIES, &link, &NO_REPLIES)?;
    add(&replies.count, 1);
    add(&replies.nanoseconds, life.length());
    add_slow(replies, life);
    remember(&link, life)
}
