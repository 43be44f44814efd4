//! TCP's events.
//!
//! Where a send is seen only after its data has left, the reply can be seen first. So each event
//! notes how far the stream had been written, which puts the two in their true order.

use stallscope_ebpf::{
    kernel::{Context, Socket, now, read_once},
    sockets::{Exchange, Role},
};

use crate::{
    SETTINGS,
    owner::note_sender,
    peers,
    table::{self, Found},
    tally::{self, Outcome},
};

#[inline(always)]
fn sees_sends_late() -> bool {
    read_once(&SETTINGS.sees_sends_late) != 0
}

/// Takes on a connection whose beginning wasn't seen, or that has lost its place.
#[inline(always)]
pub fn adopt(socket: Socket) -> Option<Found> {
    if socket.state() != Socket::ESTABLISHED || socket.is_kernels() {
        return None;
    }
    table::claim(socket, if socket.was_accepted() { Role::TcpServer } else { Role::TcpClient })
}

/// What `sent` is once a client has made a request.
#[inline(always)]
pub fn mark_of_send(found: Found, socket: Socket) -> u32 {
    if sees_sends_late() { socket.written() } else { found.heard.get().wrapping_add(1) }
}

#[inline(always)]
pub fn sent(found: Found, socket: Socket) -> Option<()> {
    let mark = mark_of_send(found, socket);
    let is_client = found.is(Role::TcpClient);
    if !is_client && found.last.get() == 0 && found.identified.get() != 0 {
        found.note_more();
        return None;
    }
    let (before, time) = found.read_times();
    note_sender(found, time);
    if mark == found.heard.get() {
        return None;
    }
    if is_client {
        found.note_request(before, time);
        found.sent.set(mark);
    } else {
        tally::answer(found, time);
    }
    Some(())
}

#[inline(always)]
pub fn arrived(found: Found, socket: Socket) -> Option<()> {
    let mark = if sees_sends_late() { socket.written() } else { found.sent.get() };
    let has_sent = mark != found.heard.get();
    if found.is(Role::TcpClient) {
        if !has_sent || mark == found.sent.get() && found.last.get() == 0 {
            found.heard.set(mark);
            found.note_more();
            return None;
        }
        let (_, end) = found.read_times();
        let start = if mark == found.sent.get() { found.last.get() } else { end };
        found.heard.set(mark);
        found.last.set(0);
        tally::reply(found, Exchange { start, end });
        return Some(());
    }
    let (before, time) = found.read_times();
    if has_sent {
        tally::answer(found, time);
    } else if found.is_running() && socket.state() != Socket::ESTABLISHED {
        // The client has given up, which is no part of its request.
        return None;
    }
    found.heard.set(mark);
    found.note_request(before, time);
    if found.skip.get() == 0 {
        peers::publish_tcp(socket.address());
    }
    Some(())
}

pub fn on_state(context: Context) -> Option<()> {
    let (old, new) = (context.argument::<1>() as u8, context.argument::<2>() as u8);
    let is_end = matches!(new, Socket::FIN_WAIT1 | Socket::LAST_ACK | Socket::CLOSE);
    if !is_end && new != Socket::SYN_SENT && new != Socket::ESTABLISHED {
        return None;
    }
    let socket = Socket::at(context.number::<0>());
    if new == Socket::SYN_SENT {
        return connecting(socket);
    }
    let found = table::find(socket)?;
    // After a shutdown for writing, a reply can still come.
    if new == Socket::FIN_WAIT1 && !socket.is_shut() {
        return None;
    }
    if old == Socket::SYN_SENT && found.is(Role::Connecting) {
        let outcome = if is_end { Outcome::Failed } else { Outcome::Replied };
        tally::count_reply(found.place, found.last.get(), now(), outcome as u64);
        found.role.set(Role::TcpClient as u8);
        found.last.set(0);
        // A server's greeting answers nothing.
        found.heard.set(socket.written());
        found.sent.set(found.heard.get());
        if !is_end {
            return Some(());
        }
    } else if is_end {
        tally::close(found.place);
    }
    // A new server socket has an entry only if the end of an earlier socket was missed.
    found.free();
    Some(())
}

#[inline(always)]
fn connecting(socket: Socket) -> Option<()> {
    if socket.protocol(socket.family()) != Socket::TCP || socket.is_kernels() {
        return None;
    }
    let found = table::claim(socket, Role::Connecting)?;
    let time = found.clock.get();
    note_sender(found, time);
    found.start(time);
    found.sent.set(1);
    Some(())
}
