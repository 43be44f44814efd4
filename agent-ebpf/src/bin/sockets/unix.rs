//! Unix sockets. Data arrives within the send, so one event serves both ends.

use stallscope_ebpf::{
    kernel::Socket,
    sockets::{Exchange, Role},
};

use crate::{owner::note_sender, table::entry, tally};

/// The client's end and the server's, unless it is a pair that no listener made.
#[inline(always)]
pub fn ends(socket: Socket) -> Option<(Socket, Socket)> {
    let peer = socket.peer();
    if peer.address() == 0 || !socket.is_stream() {
        return None;
    }
    match socket.namesakes().cmp(&peer.namesakes()) {
        core::cmp::Ordering::Less => Some((socket, peer)),
        core::cmp::Ordering::Greater => Some((peer, socket)),
        core::cmp::Ordering::Equal => None,
    }
}

#[inline(always)]
pub fn delivered(receiver: Socket) -> Option<()> {
    let (client, server) = ends(receiver)?;
    // A server's end has no inode until it is accepted.
    let inode = Some(client.inode()).filter(|&inode| inode != 0)?;
    let is_request = receiver.address() == server.address();
    at_client(client.address(), inode, is_request.into());
    at_server(server.address(), inode, is_request.into());
    Some(())
}

stallscope_ebpf::checked_once! {
    fn at_client(socket: u64, inode: u32, is_request: u64) {
        let found = entry(Socket::at(socket), Role::UnixClient, inode)?;
        let (before, time) = found.read_times();
        if is_request != 0 {
            note_sender(found, time);
            found.note_request(before, time);
            found.sent.set(found.heard.get().wrapping_add(1));
        } else if found.is_running() {
            found.heard.set(found.sent.get());
            tally::reply(found, Exchange { start: found.last.get(), end: time });
        } else {
            found.note_unasked(before, time);
        }
        Some(())
    }

    fn at_server(socket: u64, inode: u32, is_request: u64) {
        let found = entry(Socket::at(socket), Role::UnixServer, inode)?;
        let (before, time) = found.read_times();
        if is_request != 0 {
            found.note_request(before, time);
        } else if found.is_running() {
            note_sender(found, time);
            tally::answer(found, time);
        } else {
            found.note_unasked(before, time);
        }
        Some(())
    }
}
