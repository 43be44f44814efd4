//! Finds the other end of a client's socket, if that is on this node. A server's end leaves a note
//! under a number that both ends know, and that address translation doesn't change.

use aya_ebpf::maps::{Array, LruHashMap};
use bytemuck::Zeroable;
use stallscope_ebpf::{
    checked_once, declare,
    kernel::{Lookup, Scratch, Socket, now},
    scramble,
    shared::Shared,
    shared_struct,
    sockets::{DNS_PORT, Endpoint, Host, Link, Path, Role, SLOW, Way, is_loopback},
};

use crate::{owner::may_tell, table::Found};

const NOTES: u32 = 8192;

shared_struct! {
    pub struct Note {
        pub id: u64,
        pub socket: u64,
        pub written: u64,
        pub endpoint: Endpoint,
    }
}

declare! {
    map SERVERS: Array<Note> = Array::with_max_entries(NOTES, 0);
    /// The names of the Unix sockets that workloads in scope call, by [`Endpoint::place`].
    map PATHS: LruHashMap<u64, Path> = LruHashMap::with_max_entries(512, 0);
    /// Older kernels have no room for it on the stack.
    map NEW_PATH: Scratch<Path> = Scratch::new(1);
}

#[inline(always)]
fn place_of(id: u64) -> Option<&'static Shared<Note>> {
    SERVERS.entry(scramble(id) as u32 % NOTES)
}

#[inline(always)]
fn note_of(id: u64) -> Option<&'static Shared<Note>> {
    place_of(id).filter(|note| note.id.get() == id)
}

#[inline(always)]
fn publish(id: u64, socket: Socket, written: u64, is_udp: bool) -> Option<()> {
    let note = place_of(id)?;
    let endpoint = socket.inet_endpoint(is_udp);
    if note.id.get() != id {
        note.id.set(0);
    }
    note.socket.set(socket.address());
    note.written.set(written);
    note.endpoint.set(endpoint);
    note.id.set(id);
    Some(())
}

/// `None` for a loopback address, which every network namespace has.
#[inline(always)]
fn lookup_id(host: Host, port: u16) -> Option<u64> {
    (!is_loopback(host)).then(|| scramble(scramble(host[0]) ^ host[1]) ^ u64::from(port))
}

checked_once! {
    pub fn publish_tcp(socket: u64) {
        let socket = Socket::at(socket);
        publish(socket.connection_id(true), socket, 0, false)
    }

    /// For a resolver's socket, at which a query has just arrived.
    pub fn publish_lookup(socket: u64) {
        let socket = Socket::at(socket);
        let (host, port) = socket.newest_source();
        publish(lookup_id(host, port)?, socket, now(), true)
    }

    /// The address of the server's end of a TCP connection, or 0.
    pub fn server_of(client: u64) -> u64 {
        let id = Socket::at(client).connection_id(false);
        let server = note_of(id).map_or(0, |note| note.socket.get());
        // It may have been freed since.
        if server != 0 && Socket::at(server).connection_id(true) == id { server } else { 0 }
    }

    fn keep_path(server: u64, place: u64) {
        if PATHS.entry(place).is_none() {
            let path = NEW_PATH.borrow(0)?;
            Socket::at(server).load_path(path);
            PATHS.insert(place, path, 0).ok()?;
        }
        Some(())
    }
}

/// Says whom a client calls.
#[inline(always)]
pub fn describe(link: &mut Link, found: Found) {
    let socket = found.sock();
    link.workload_id = found.workload_id();
    if found.is(Role::UnixClient) {
        let server = socket.peer();
        link.way = Way::Unix as u16;
        link.served = server.unix_endpoint();
        if may_tell(link.workload_id) {
            keep_path(server.address(), link.served.place);
        }
        return;
    }
    link.network = socket.network();
    link.host = socket.remote_host();
    link.port = socket.remote_port();
    let note = if found.is(Role::Connecting) {
        link.way = Way::Connect as u16;
        None
    } else if found.is(Role::TcpClient) {
        link.way = Way::Tcp as u16;
        note_of(socket.connection_id(false))
    } else {
        link.way = Way::Udp as u16;
        if link.port == 0 {
            (link.host, link.port) = (found.resolver.get(), DNS_PORT);
        }
        // An earlier socket may have had the same port.
        let note = lookup_id(socket.local_host(), socket.local_port()).and_then(note_of);
        note.filter(|note| note.written.get() + SLOW >= found.first.get())
    };
    if let Some(note) = note {
        link.served = note.endpoint.get();
    } else if is_loopback(link.host) {
        link.served = Endpoint::inet(link.network, link.host, link.port, found.is(Role::Lookup));
    }
    if !may_tell(link.workload_id) {
        link.host = Host::zeroed();
        link.port = if link.port == DNS_PORT { DNS_PORT } else { 0 };
    }
}

/// Where a server's end was reached.
#[inline(always)]
pub fn endpoint_of(found: Found) -> Endpoint {
    let socket = found.sock();
    if found.is(Role::UnixServer) { socket.unix_endpoint() } else { socket.inet_endpoint(false) }
}
