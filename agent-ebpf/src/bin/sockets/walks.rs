//! What user space asks for: the waits that last, and the listeners.
//!
//! Both run from the task iterator, which the agent needs anyway. Some kernels refuse the others.

use bytemuck::Pod;
use stallscope_ebpf::{
    checked_once, declare,
    kernel::{Address, Context, Lookup, Ring, Socket, jiffies, now, read_once, visible_id},
    layout::Field,
    opaque,
    sockets::{DNS_PORT, LASTING, Lasting, Listener, Loss, Role, Way},
    workload::WorkloadId,
};

use crate::{
    CONTROL, SETTINGS, lose,
    owner::{describe, workload_of},
    peers,
    table::{self, Found},
    tcp, unix,
};

/// No resolver library waits for longer.
const LONGEST_LOOKUP: u64 = 30_000_000_000;

/// The verifier follows every round of a loop, so a long one is two, in functions of their own.
const ROUNDS: u32 = 1024;

declare! {
    /// The records of one walk.
    map FINDINGS: Ring = Ring::new(512 << 10);
}

#[inline(always)]
fn report<T: Pod>(record: &T) -> Option<()> {
    FINDINGS.send(record, size_of::<T>())
}

/// Does it all for the first task, after which the reader stops.
pub fn walk_connections(context: Context) -> Option<()> {
    context.object::<1>()?;
    for block in 0..ROUNDS {
        if visit_places(block * ROUNDS) == 0 {
            break;
        }
    }
    context.sequence()?.write(&0_u8);
    Some(())
}

checked_once! {
    /// Fails at the end of the table.
    fn visit_places(first: u32) {
        for index in 0..ROUNDS {
            (visit_place(first + index) != 0).then_some(())?;
        }
        Some(())
    }

    fn visit_place(place: u32) {
        let found = Found::at(place.into())?;
        if found.socket.get() == 0 {
            return Some(());
        } else if CONTROL.entry(0)?.forgets.get() != 0 {
            found.free();
        } else if found.is_running() {
            report_wait(found.place);
        }
        Some(())
    }

    fn report_wait(place: u64) {
        let found = Found::at(place)?;
        let (first, last) = (found.first.get(), found.last.get());
        let time = now();
        (time.saturating_sub(first) >= LASTING).then_some(())?;
        if is_waiting(place, time) == 0 {
            found.last.set(0);
            return None;
        }
        let age = (time.saturating_sub(last) / 1_000_000) as u32;
        let new_milliseconds = age.saturating_sub(found.reported.get());
        let mut lasting = Lasting { first, last, new_milliseconds, ..Lasting::default() };
        if time.saturating_sub(last) >= LASTING {
            found.reported.set(age);
        }
        if found.is_server() {
            lasting.is_server = 1;
            lasting.link.workload_id = found.workload_id();
            lasting.link.served = peers::endpoint_of(found);
        } else if found.workload_id() == WorkloadId::UNKNOWN {
            return None;
        } else {
            peers::describe(&mut lasting.link, found);
        }
        let unread = unread(place);
        (lasting.is_unread, lasting.progress) = ((unread != 0).into(), unread as u32);
        lasting.is_on_the_way = (found.is(Role::TcpClient) && found.sock().is_unheard()).into();
        // Places are random, so those that fit are a fair sample.
        report(&lasting)
    }
}

checked_once! {
    /// Whether a running clock still belongs to an open socket.
    fn is_waiting(place: u64, time: u64) {
        let found = Found::at(place)?;
        let socket = found.sock();
        let is_open = if found.is(Role::Connecting) {
            socket.state() == Socket::SYN_SENT
        } else if found.is(Role::TcpClient) {
            matches!(socket.state(), Socket::ESTABLISHED | Socket::FIN_WAIT1 | Socket::FIN_WAIT2)
        } else if found.is(Role::TcpServer) {
            // It can send with no hook to see it, as by `sendfile` on older kernels.
            socket.state() == Socket::ESTABLISHED && socket.has_not_sent_since_data()
        } else if found.is(Role::UnixServer) {
            socket.peer().inode() == found.inode.get() && !socket.is_shut()
        } else if found.is(Role::UnixClient) {
            socket.inode() == found.inode.get() && socket.can_receive()
        } else {
            socket.inode() == found.inode.get() && time - found.last.get() < LONGEST_LOOKUP
        };
        is_open.then_some(())
    }

    /// 0 if the server has read the request. Otherwise the low half is [`Lasting::progress`].
    fn unread(place: u64) -> u64 {
        let Some(found) = Found::at(place) else { return 0 };
        let socket = found.sock();
        let progress = if found.is(Role::TcpClient) {
            match peers::server_of(socket.address()) {
                0 => socket.has_closed_window().then(|| socket.acknowledged()),
                server => Socket::at(server).unread_from(),
            }
        } else if found.is(Role::TcpServer) {
            socket.unread_from()
        } else if found.is(Role::UnixClient) {
            socket.peer().oldest_queued()
        } else {
            socket.oldest_queued().filter(|_| found.is(Role::UnixServer))
        };
        progress.map_or(0, |progress| 1 << 32 | u64::from(progress))
    }
}

/// Visits the open files of each process in scope.
pub fn walk_sockets(context: Context) -> Option<()> {
    context.object::<1>()?;
    let task = Address(context.number::<1>());
    (task.peek_pointer(Field::TaskLeader) == task).then_some(())?;
    let workload_id = Some(workload_of(task)).filter(|&id| id != WorkloadId::UNKNOWN)?;
    for block in 0..ROUNDS {
        if visit_files(task.0, workload_id.0, block * ROUNDS) == 0 {
            break;
        }
    }
    Some(())
}

checked_once! {
    /// Fails at the end of the table.
    fn visit_files(task: u64, workload_id: u64, first: u32) {
        let table = Address(task).follow(Field::TaskFiles).follow(Field::FilesTable);
        let size: u32 = table.peek(Field::TableSize);
        let files = table.follow(Field::TableFiles).plus(first as usize * 8);
        for index in 0..ROUNDS {
            (opaque((first + index).into()) < size.into()).then_some(())?;
            visit_file(task, workload_id, files.plus(index as usize * 8).0);
        }
        Some(())
    }

    /// `entry` is a place in a table of open files.
    fn visit_file(task: u64, workload_id: u64, entry: u64) {
        let file = Some(Address(entry).load::<Address>()).filter(|file| file.0 != 0)?;
        visit_socket(Socket::of_file(file)?, Address(task), WorkloadId(workload_id))
    }
}

#[inline(always)]
fn visit_socket(socket: Socket, task: Address, workload_id: WorkloadId) -> Option<()> {
    let family = socket.family();
    let protocol = socket.protocol(family);
    let is_listening = socket.state() == Socket::LISTEN;
    let way = match protocol {
        Socket::TCP | Socket::MPTCP if is_listening => Way::Tcp,
        Socket::UDP if socket.local_port() == DNS_PORT => Way::Udp,
        _ if family == Socket::UNIX && is_listening => Way::Unix,
        _ => {
            (CONTROL.entry(0)?.finds_old_waits.get() != 0).then_some(())?;
            if protocol == Socket::TCP {
                find_old_tcp_wait(socket.address(), task.0, workload_id.0);
            } else if family == Socket::UNIX {
                find_old_unix_wait(socket.address(), task.0, workload_id.0);
            }
            return None;
        }
    };
    let is_unix = way == Way::Unix;
    let queue = if protocol == Socket::MPTCP { socket.first_subflow() } else { socket };
    let listener = Listener {
        workload_id,
        endpoint: if is_unix {
            socket.unix_endpoint()
        } else {
            socket.inet_endpoint(way == Way::Udp)
        },
        network: socket.network(),
        pid: visible_id(task.follow(Field::TaskLeader)),
        queue: queue.0.peek(Field::SockAccepting),
        backlog: queue.0.peek(Field::SockBacklog),
        drops: queue.0.peek(Field::SockDrops),
        way: way as u32,
    };
    report(&listener).or_else(|| {
        lose(Loss::ListenersFull);
        None
    })
}

#[inline(always)]
fn resume(found: Found, task: Address, workload_id: WorkloadId, since: u64) {
    describe(&found.owner, task, workload_id);
    found.identified.set(found.clock.get());
    found.start(since);
}

checked_once! {
    fn find_old_tcp_wait(socket: u64, task: u64, workload_id: u64) {
        let (socket, task) = (Socket::at(socket), Address(task));
        table::find(socket).is_none().then_some(())?;
        let (role, ticks) = match socket.state() {
            Socket::SYN_SENT => (Role::Connecting, 0),
            Socket::ESTABLISHED if socket.was_accepted() => {
                (Role::TcpServer, socket.ticks_waited(true, jiffies())?)
            }
            Socket::ESTABLISHED => (Role::TcpClient, socket.ticks_waited(false, jiffies())?),
            _ => return None,
        };
        let found = table::claim(socket, role)?;
        let age = u64::from(ticks) * read_once(&SETTINGS.nanoseconds_per_jiffy);
        resume(found, task, WorkloadId(workload_id), found.clock.get().saturating_sub(age).max(1));
        if role == Role::TcpServer {
            found.heard.set(socket.written());
            found.sent.set(found.heard.get());
            peers::publish_tcp(socket.address());
        } else {
            found.sent.set(tcp::mark_of_send(found, socket));
        }
        Some(())
    }

    /// A Unix socket keeps no times, so only a request that hasn't been read shows.
    fn find_old_unix_wait(socket: u64, task: u64, workload_id: u64) {
        let (socket, task) = (Socket::at(socket), Address(task));
        table::find(socket).is_none().then_some(())?;
        let (client, server) = unix::ends(socket)?;
        server.oldest_queued()?;
        let is_client = socket.address() == client.address();
        let role = if is_client { Role::UnixClient } else { Role::UnixServer };
        let found = table::entry(socket, role, client.inode())?;
        resume(found, task, WorkloadId(workload_id), found.clock.get());
        found.sent.set(1);
        Some(())
    }
}
