//! Socket addresses and options.

use std::net::Ipv6Addr;

use super::{
    items::{Piece, signed, unsigned, until_zero},
    layout::SOL_SOCKET,
    plan::Place,
    printer::Printer,
    text::Text,
};
use crate::syscalls::catalog::{
    names::FAMILY,
    signature::{Flow, Value},
};

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
pub const AF_NETLINK: u16 = 16;
pub const AF_PACKET: u16 = 17;

const SO_LINGER: u64 = 13;
const SO_PEERCRED: u64 = 17;
const SO_RCVTIMEO: u64 = 20;
const SO_SNDTIMEO: u64 = 21;

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Printer<'_> {
    /// `length` is how much of the copy counts.
    pub fn address(&mut self, flow: Flow, step: usize, address: u64, length: u64) -> Option<()> {
        if length < 2 {
            self.out.pointer(address);
            return None;
        }
        let copied = self.copied(flow, step, address, 2)?.bytes;
        let bytes = copied.get(..length as usize).unwrap_or(copied);
        let family = unsigned(bytes, 0, 2);
        self.out.put("{sa_family=");
        self.named(&FAMILY, family);
        match (family as u16, bytes.len()) {
            (_, 2) => {}
            (AF_UNIX, _) => {
                self.out.put(", sun_path=");
                self.unix_path(&bytes[2..], false);
            }
            (AF_INET, 8..) => {
                self.out.put(", sin_port=htons(").unsigned(big_endian(&bytes[2..4]));
                self.out.put("), sin_addr=inet_addr(\"");
                self.ipv4(&bytes[4..8]).put("\")");
            }
            (AF_INET6, 24..) => {
                let address = Ipv6Addr::from(*bytes[8..].first_chunk::<16>()?);
                self.out.put(", sin6_port=htons(").unsigned(big_endian(&bytes[2..4]));
                self.out.put("), sin6_flowinfo=htonl(").unsigned(big_endian(&bytes[4..8]));
                self.out.put("), inet_pton(AF_INET6, \"").display(address).put("\", &sin6_addr)");
                if bytes.len() >= 28 {
                    self.out.put(", sin6_scope_id=").unsigned(unsigned(bytes, 24, 4));
                }
            }
            (AF_NETLINK, 12..) => {
                self.out.put(", nl_pid=").signed(signed(bytes, 4, 4)).put(", nl_groups=");
                match unsigned(bytes, 8, 4) {
                    0 => self.out.put("00000000"),
                    groups => self.out.display(format_args!("{groups:#08x}")),
                };
            }
            _ => {
                self.out.put(", sa_data=");
                self.bytes(&bytes[2..], length - 2);
            }
        }
        self.out.put("}");
        Some(())
    }

    pub fn ipv4(&mut self, octets: &[u8]) -> &mut Text {
        let start = self.out.len();
        for &octet in octets {
            self.out.separate(start, ".").unsigned(octet.into());
        }
        self.out
    }

    pub fn unix_path(&mut self, path: &[u8], is_cut: bool) {
        match path {
            [0, name @ ..] => self.out.put("@").quoted(name, is_cut),
            _ => self.out.quoted(until_zero(path), is_cut),
        };
    }

    /// A `socklen_t` before the call, and after its success.
    fn lengths(&self, step: usize) -> (Option<u64>, Option<u64>) {
        let read = |piece: Piece| unsigned(piece.bytes, 0, 4);
        let after = self.success().and(self.items.at_exit(step));
        (self.items.at_entry(step).map(read), after.map(read))
    }

    /// The kernel reports the whole length, even where it had room for less.
    pub fn written_length(&self, step: usize) -> u64 {
        let (room, length) = self.lengths(step);
        length.unwrap_or(0).min(room.unwrap_or(u64::MAX))
    }

    pub fn length(&mut self, step: usize, address: u64) -> Option<()> {
        let first = unsigned(self.input(step, address, 4)?.bytes, 0, 4);
        self.out.put("[").unsigned(first);
        if let Some(length) = self.lengths(step).1.filter(|&length| length != first) {
            self.out.put(" => ").unsigned(length);
        }
        self.out.put("]");
        Some(())
    }

    /// Its steps are an `int`, a struct of `SOL_SOCKET`'s, and data.
    pub fn setting(&mut self, flow: Flow, place: Place, length: u64) -> Option<()> {
        let Place { register: at, copy: step, .. } = place;
        let level = self.low(at - 2);
        let name = self.low(at - 1);
        let address = self.register(at);
        let is_timeval = length == 2 * self.abi_sizes.word as u64;
        let mut structure = || Some(self.copied(flow, step + 1, address, length as usize)?.bytes);
        match (level, name, length) {
            (SOL_SOCKET, SO_LINGER, 8) => {
                let bytes = structure()?;
                self.out.put("{l_onoff=").signed(signed(bytes, 0, 4));
                self.out.put(", l_linger=").signed(signed(bytes, 4, 4)).put("}");
            }
            (SOL_SOCKET, SO_PEERCRED, 12) => {
                let bytes = structure()?;
                self.credentials(bytes);
            }
            (SOL_SOCKET, SO_RCVTIMEO | SO_SNDTIMEO, _) if is_timeval => {
                let bytes = structure()?;
                self.value(Value::Timeval, bytes);
            }
            (SOL_SOCKET, _, 4) => {
                let bytes = structure()?;
                self.value(Value::Integer, bytes);
            }
            (_, _, 4) if self.items.has(step) => {
                let bytes = self.copied(flow, step, address, 4)?.bytes;
                self.value(Value::Integer, bytes);
            }
            _ => self.buffer(flow, step + 2, address, length)?,
        }
        Some(())
    }

    pub fn credentials(&mut self, bytes: &[u8]) {
        self.out.put("{pid=").signed(signed(bytes, 0, 4));
        self.out.put(", uid=").unsigned(unsigned(bytes, 4, 4));
        self.out.put(", gid=").unsigned(unsigned(bytes, 8, 4)).put("}");
    }
}
