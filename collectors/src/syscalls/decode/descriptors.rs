//! A descriptor with its path or endpoint.

use std::net::Ipv6Addr;

use stallscope_ebpf::syscalls::{Item, Socket, Unlinked};

use super::{
    items::{self, Piece},
    plan::Place,
    printer::Printer,
    sockets::{AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_UNIX},
};

const AT_FDCWD: i32 = -100;

mod magic {
    pub const ANONYMOUS: u64 = 0x0904_1934;
    pub const NAMESPACE: u64 = 0x6e73_6673;
    pub const PIDFD: u64 = 0x5049_4446;
    pub const PIPE: u64 = 0x5049_5045;
    pub const SOCKET: u64 = 0x534f_434b;
}

impl Printer<'_> {
    pub fn directory(&mut self, number: i32, step: usize) {
        if number == AT_FDCWD {
            self.out.put("AT_FDCWD");
        } else {
            self.descriptor(number, step);
        }
    }

    pub fn descriptor_pair(&mut self, place: Place) -> Option<()> {
        let pair = self.output(place.copy, self.register(place.register), 8)?.bytes;
        self.out.put("[");
        self.descriptor(items::signed(pair, 0, 4) as i32, place.descriptor);
        self.out.put(", ");
        self.descriptor(items::signed(pair, 4, 4) as i32, place.descriptor + 1);
        self.out.put("]");
        Some(())
    }

    /// One that isn't open has no item, and prints as a bare number.
    pub fn descriptor(&mut self, number: i32, step: usize) {
        self.out.signed(number.into());
        if number >= 0
            && self.items.has(step)
            && self.items.either(step).and_then(|piece| self.target(piece)).is_none()
        {
            self.out.unreadable();
        }
    }

    fn target(&mut self, piece: Piece) -> Option<()> {
        let mut is_deleted = piece.has(Item::DELETED);
        if piece.has(Item::SOCKET) {
            let (socket, path) = crate::platform::bpf::parse(piece.bytes)?;
            self.out.put("<");
            self.endpoints(&socket, path, piece.has(Item::CUT));
        } else if piece.has(Item::UNLINKED) {
            let (file, name) = crate::platform::bpf::parse(piece.bytes)?;
            self.out.put("<");
            is_deleted = self.unlinked(file, items::until_zero(name), piece.has(Item::CUT));
        } else {
            let start = self.out.put("<").len();
            if piece.has(Item::CUT) {
                self.out.cut();
            }
            for name in piece.bytes.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty()) {
                self.out.put("/").bracketed(name);
            }
            if self.out.len() == start {
                self.out.put("/");
            }
        }
        self.out.put(if is_deleted { ">(deleted)" } else { ">" });
        Some(())
    }

    /// As `/proc/PID/fd` shows it. Returns whether it counts as deleted there, as a memfd does.
    fn unlinked(&mut self, file: Unlinked, name: &[u8], is_cut: bool) -> bool {
        let (prefix, name) = match file.magic {
            magic::PIPE => ("pipe", None),
            magic::SOCKET => ("socket", None),
            magic::NAMESPACE => ("ns", None),
            magic::PIDFD => ("anon_inode:", Some(&b"[pidfd]"[..])),
            magic::ANONYMOUS => ("anon_inode:", Some(name)),
            _ if name.is_empty() => ("inode", None),
            _ => ("/", Some(name)),
        };
        self.out.put(prefix);
        match name {
            Some(name) if is_cut => self.out.bracketed(name).cut(),
            Some(name) => self.out.bracketed(name),
            None => self.out.put(":[").unsigned(file.inode).put("]"),
        };
        prefix == "/"
    }

    fn endpoints(&mut self, socket: &Socket, path: &[u8], is_cut: bool) {
        let is_ip = matches!(socket.family, AF_INET | AF_INET6);
        let protocol = match (socket.family, socket.protocol) {
            (_, 6) if is_ip => "TCP",
            (_, 17) if is_ip => "UDP",
            (_, 132) if is_ip => "SCTP",
            (_, 136) if is_ip => "UDPLITE",
            (_, 262) if is_ip => "MPTCP",
            (AF_UNIX, _) => "UNIX",
            (AF_NETLINK, _) => "NETLINK",
            (AF_PACKET, _) => "PACKET",
            _ => {
                self.out.put("socket:[").unsigned(socket.inode).put("]");
                return;
            }
        };
        self.out.put(protocol).put(if socket.family == AF_INET6 { "v6:[" } else { ":[" });
        if is_ip && socket.local_port != 0 {
            self.endpoint(socket.family, socket.local, socket.local_port);
            if socket.remote_port != 0 {
                self.out.put("->");
                self.endpoint(socket.family, socket.remote, socket.remote_port);
            }
        } else {
            self.out.unsigned(socket.inode);
            if socket.family == AF_UNIX && !path.is_empty() {
                self.out.put(",");
                self.unix_path(path, is_cut);
            }
        }
        self.out.put("]");
    }

    fn endpoint(&mut self, family: u16, address: [u8; 16], port: u16) {
        match family {
            AF_INET => self.ipv4(&address[..4]),
            _ => self.out.put("[").display(Ipv6Addr::from(address)).put("]"),
        };
        self.out.put(":").unsigned(port.into());
    }
}
