//! DNS over UDP. A resolver library sends several queries at once, so `sent` and `heard` count
//! datagrams, and the clock runs until each has its reply.

use bytemuck::Zeroable;
use stallscope_ebpf::{
    kernel::{Socket, UserAddress, current_task_address, now, read_once, registers_of},
    layout::Field,
    sockets::{DNS_PORT, Host, Role, SLOW, mapped},
};

use crate::{
    SETTINGS,
    owner::{note_sender, workload_of},
    peers, table,
    table::entry,
    tally::{self, Outcome},
};

/// A query this long after one that has no reply is taken to repeat it.
const RETRY: u64 = 400_000_000;

/// Where the current thread is sending, if that is to a resolver. musl doesn't connect its socket.
#[inline(always)]
fn resolver_in_call() -> Option<Host> {
    let task = current_task_address();
    let regs = registers_of(task);
    let is_sendto = regs.read::<u32>(Field::RegsCall) == read_once(&SETTINGS.sendto);
    if !is_sendto || workload_of(task).0 == 0 {
        return None;
    }
    let address = UserAddress(regs.read(Field::RegsArgument4));
    // The family, the port and, for IPv4, the address.
    let head = address.load_word(8)?;
    if u16::from_be((head >> 16) as u16) != DNS_PORT {
        None
    } else if head as u16 == Socket::INET6 {
        Some([address.plus(8).load_word(8)?, address.plus(16).load_word(8)?])
    } else {
        Some(mapped((head >> 32) as u32))
    }
}

#[inline(always)]
pub fn sent(socket: Socket) -> Option<()> {
    let resolver = match socket.remote_port() {
        DNS_PORT => Host::zeroed(),
        0 if socket.local_port() != DNS_PORT => resolver_in_call()?,
        _ => return None,
    };
    let found = entry(socket, Role::Lookup, socket.inode())?;
    let time = now();
    note_sender(found, time);
    let is_ahead = (found.sent.get().wrapping_sub(found.heard.get()) as i32) < 0;
    if is_ahead && time - found.clock.get() > SLOW {
        // Those were late replies to queries that had been given up, and not early ones to this.
        found.heard.set(found.sent.get());
    } else if !is_ahead && found.is_running() && time - found.last.get() > RETRY {
        tally::count_reply(found.place, found.last.get(), time, Outcome::Failed as u64);
        // The lookup goes on, and this query is all that is open.
        found.heard.set(found.sent.get().wrapping_sub(1));
        found.resolver.set(resolver);
        found.clock.set(time);
        found.last.set(time);
        return Some(());
    }
    found.resolver.set(resolver);
    found.clock.set(time);
    found.start(time);
    found.sent.update(|sent| sent.wrapping_add(1));
    Some(())
}

#[inline(always)]
pub fn arrived(socket: Socket) -> Option<()> {
    if socket.local_port() == DNS_PORT {
        peers::publish_lookup(socket.address());
        return None;
    }
    let found = match socket.remote_port() {
        DNS_PORT => entry(socket, Role::Lookup, socket.inode())?,
        0 => table::find(socket).filter(|found| found.inode.get() == socket.inode())?,
        _ => return None,
    };
    let time = now();
    found.clock.set(time);
    // On a socket that is kept, one lost datagram mustn't leave a lookup open for ever.
    let is_old = found.is_running() && time.saturating_sub(found.first.get()) > RETRY;
    found.heard.set(if is_old { found.sent.get() } else { found.heard.get().wrapping_add(1) });
    let open = found.sent.get().wrapping_sub(found.heard.get()) as i32;
    if open <= 0 && found.last.get() != 0 {
        if open == 0 {
            tally::count_reply(found.place, found.last.get(), time, Outcome::Replied as u64);
        }
        found.last.set(0);
    }
    Some(())
}
