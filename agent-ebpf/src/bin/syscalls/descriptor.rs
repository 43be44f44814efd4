//! Copies what a descriptor stands for: a path, a socket's endpoints, or a made-up name.

use bytemuck::Pod;
use stallscope_ebpf::{
    checked_once,
    classify::File,
    kernel::{Address, OpenFile, Path, PathStep, has},
    layout::Field,
    syscalls::{ITEM_BYTES, Item, PATH_STEPS, Socket, Unlinked},
};

use crate::draft::{DRAFTS, Draft};

const AF_UNIX: u16 = 1;
const AF_INET6: u16 = 10;
/// `NAME_MAX`, and a zero.
const NAME_BYTES: usize = 256;
const SUN_PATH_BYTES: usize = 108;

checked_once! {
    pub fn copy_descriptor(side: u32, place: u32, descriptor: u32) {
        let draft = DRAFTS.borrow(side)?;
        let task = draft.task;
        let open = OpenFile::of(task, descriptor)?;
        let path = Path::of(open.file);
        if path.is_unlinked() {
            let inode = open.inode.read(Field::InodeNumber);
            let magic = open.file_system_magic();
            if magic == OpenFile::SOCKFS_MAGIC {
                copy_socket(draft, inode, open.file.follow(Field::FilePrivate))?;
                return draft.close(place, Item::SOCKET);
            }
            append(draft, &Unlinked { inode, magic: magic.into() })?;
            let length = path.name().load_text(draft.room::<NAME_BYTES>()?) as u64;
            draft.advance(length.min(draft.left()));
            return draft.close(place, Item::UNLINKED);
        }
        draft.path = path;
        draft.root = Path::root_of(task);
        draft.flags = Item::CUT;
        copy_path(side);
        let draft = DRAFTS.borrow(side)?;
        draft.close(place, draft.flags | if path.is_deleted() { Item::DELETED } else { 0 })
    }

    fn copy_path(side: u32) {
        (0..=PATH_STEPS).all(|_| copy_name(side) != 0).then_some(())
    }

    /// Clears the draft's flags when it has reached the root.
    fn copy_name(side: u32) {
        let draft = DRAFTS.borrow(side)?;
        match if draft.path == draft.root { PathStep::Top } else { draft.path.climb() } {
            PathStep::Top => draft.flags = 0,
            PathStep::Mount => return Some(()),
            PathStep::Name(name) => {
                let length = name.load_text(draft.room::<NAME_BYTES>()?) as u64 + 1;
                if length <= draft.left().min((ITEM_BYTES as u32 - draft.item_length()).into()) {
                    draft.advance(length);
                    return Some(());
                }
            }
        }
        None
    }
}

#[inline(always)]
fn append<T: Pod>(draft: &mut Draft, value: &T) -> Option<()> {
    Address(core::ptr::from_ref(value) as u64).load_bytes(draft.room::<64>()?, size_of::<T>());
    draft.advance(size_of::<T>() as u64);
    Some(())
}

#[inline(always)]
fn copy_socket(draft: &mut Draft, inode: u64, socket: Address) -> Option<()> {
    let sock = socket.follow(Field::SocketState);
    let family = sock.read(Field::SockFamily);
    let (local, remote) = match family {
        AF_INET6 if has(Field::SockLocal6) => (Field::SockLocal6, Field::SockRemote6),
        _ => (Field::SockLocal, Field::SockRemote),
    };
    let endpoints = Socket {
        inode,
        local: sock.read(local),
        remote: sock.read(remote),
        local_port: sock.read(Field::SockLocalPort),
        remote_port: u16::from_be(sock.read(Field::SockRemotePort)),
        family,
        protocol: sock.read(Field::SockProtocol),
    };
    append(draft, &endpoints)?;
    if family == AF_UNIX && has(Field::UnixName) {
        // A `sockaddr_un`, whose family comes first. An unbound socket reads as zeros.
        let address = sock.follow(Field::UnixAddress);
        let length = address.read::<u32>(Field::UnixLength).saturating_sub(2);
        let name = address.at(Field::UnixName).plus(2);
        let length = name.load_bytes(draft.room::<SUN_PATH_BYTES>()?, length as usize);
        draft.advance(length as u64);
    }
    Some(())
}
