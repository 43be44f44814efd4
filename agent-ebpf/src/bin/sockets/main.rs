//! Times requests and replies on sockets, without reading them.
//!
//! In: sends, arrivals of data, changes of TCP state and exits of processes; and two walks.
//! Out: answer times by server, waits by peer, slow exchanges, waits that last, and listeners.
#![no_std]
#![no_main]

mod lookups;
mod owner;
mod peers;
mod table;
mod tally;
mod tcp;
mod unix;
mod walks;

use aya_ebpf::maps::Array;
use stallscope_ebpf::{
    declare,
    kernel::{Context, Lookup, Socket, add},
    layout::Field,
    programs,
    sockets::{Control, Loss, Role, Settings},
};

use self::{
    owner::{on_exec, on_new_task, on_task_free},
    tally::on_exit,
    tcp::on_state,
    walks::{walk_connections, walk_sockets},
};

declare! {
    global SETTINGS: Settings;

    map CONTROL: Array<Control> = Array::with_max_entries(1, 0);
    /// By [`Loss`]. Added to atomically.
    map LOSSES: Array<u64> = Array::with_max_entries(3, 0);
}

programs! {
    "tp_btf/sock_send_length" => on_send,
    "tp_btf/sk_data_ready" => on_data,
    "fentry/tcp_sendmsg" => enter_send,
    "fentry/sock_def_readable" => enter_data,
    "kprobe/tcp_sendmsg" => probe_send,
    "kprobe/sock_def_readable" => probe_data,
    "tp_btf/inet_sock_set_state" => on_state,
    "tp_btf/sched_process_exit" => on_exit,
    "tp_btf/task_newtask" => on_new_task,
    "tp_btf/sched_process_exec" => on_exec,
    "tp_btf/sched_process_free" => on_task_free,
    "iter/task" => walk_connections,
    "iter/task" => walk_sockets,
}

#[inline(always)]
fn lose(what: Loss) {
    LOSSES.entry(what as u32).into_iter().for_each(|count| add(count, 1));
}

fn on_send(context: Context) -> Option<()> {
    (context.argument::<1>() as i32 > 0).then_some(())?;
    sent(Socket::at(context.number::<0>()))
}

fn on_data(context: Context) -> Option<()> {
    arrived(Socket::at(context.number::<0>()))
}

fn enter_send(context: Context) -> Option<()> {
    sent(Socket::at(context.number::<0>()))
}

fn enter_data(context: Context) -> Option<()> {
    arrived(Socket::at(context.number::<0>()))
}

fn probe_send(context: Context) -> Option<()> {
    sent(Socket(context.address().follow(Field::RegsParameter)))
}

fn probe_data(context: Context) -> Option<()> {
    arrived(Socket(context.address().follow(Field::RegsParameter)))
}

#[inline(always)]
fn sent(socket: Socket) -> Option<()> {
    match table::find(socket) {
        Some(found) if found.is(Role::TcpClient) || found.is(Role::TcpServer) => {
            tcp::sent(found, socket)
        }
        _ => (sent_elsewhere(socket.address()) != 0).then_some(()),
    }
}

#[inline(always)]
fn arrived(socket: Socket) -> Option<()> {
    match table::find(socket) {
        Some(found) if found.is(Role::TcpClient) || found.is(Role::TcpServer) => {
            tcp::arrived(found, socket)
        }
        _ => (arrived_elsewhere(socket.address()) != 0).then_some(()),
    }
}

stallscope_ebpf::checked_once! {
    /// On anything but a TCP connection that is known.
    fn sent_elsewhere(socket: u64) {
        let socket = Socket::at(socket);
        match socket.protocol(socket.family()) {
            Socket::TCP => tcp::sent(tcp::adopt(socket)?, socket),
            Socket::UDP => lookups::sent(socket),
            _ => None,
        }
    }

    fn arrived_elsewhere(socket: u64) {
        let socket = Socket::at(socket);
        let family = socket.family();
        match socket.protocol(family) {
            Socket::TCP => tcp::arrived(tcp::adopt(socket)?, socket),
            Socket::UDP => lookups::arrived(socket),
            _ if family == Socket::UNIX => unix::delivered(socket),
            _ => None,
        }
    }
}
