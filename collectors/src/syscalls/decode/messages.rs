//! Iovecs, and the messages that hold them.

use stallscope_ebpf::syscalls::{Item, Plan};

use super::{
    items::{signed, unsigned},
    layout::{SOL_SOCKET, header},
    plan::Place,
    printer::Printer,
};
use crate::syscalls::catalog::{
    names::{CONTROL, LEVEL, MESSAGE},
    signature::Flow,
};

const SCM_RIGHTS: u64 = 1;
const SCM_CREDENTIALS: u64 = 2;

impl Printer<'_> {
    pub fn iovecs(&mut self, flow: Flow, step: usize, address: u64, count: u64) -> Option<()> {
        if count == 0 && address != 0 {
            self.out.put("[]");
            return None;
        }
        let word = self.abi_sizes.word;
        let iovecs = self.copied(flow, step, address, 2 * word)?.bytes.chunks_exact(2 * word);
        let is_cut = (iovecs.len() as u64) < count;
        let has_data = self.is_planned(Plan::LIST);
        let mut data = self.items.list().filter(|piece| !piece.has(Item::END));
        let mut left = if flow == Flow::FromKernel { self.success()? } else { u64::MAX };
        let start = self.out.put("[").len();
        for iovec in iovecs.take(count as usize) {
            let base = unsigned(iovec, 0, word);
            let length = unsigned(iovec, word, word);
            let used = length.min(left);
            left -= used;
            self.out.separate(start, ", ").put("{iov_base=");
            match data.next() {
                _ if !has_data || base == 0 => _ = self.out.pointer(base),
                _ if used == 0 => self.bytes(&[], 0),
                Some(piece) if piece.has(Item::UNREADABLE) => {
                    _ = self.out.pointer(base).unreadable()
                }
                Some(piece) => self.bytes(piece.bytes, used),
                None => self.bytes(&[], used),
            }
            self.out.put(", iov_len=").unsigned(length).put("}");
        }
        self.end_list(start, is_cut);
        Some(())
    }

    /// Closes a list whose first element stands at `start`.
    pub fn end_list(&mut self, start: usize, is_cut: bool) {
        if is_cut {
            self.out.separate(start, ", ").cut();
        }
        self.out.put("]");
    }

    pub fn message(&mut self, flow: Flow, step: usize, address: u64) -> Option<()> {
        let bytes =
            self.copied(flow, step, address, header::words(false) * self.abi_sizes.word)?.bytes;
        self.header(flow, step, bytes);
        Some(())
    }

    /// Shows the first message of a batch.
    pub fn messages(&mut self, flow: Flow, place: Place) -> Option<()> {
        let step = place.copy;
        let word = self.abi_sizes.word;
        let count = match (flow, self.success()) {
            (Flow::FromKernel, Some(received)) => received,
            _ => self.low(place.register + 1),
        };
        if count == 0 {
            self.out.put("[]");
            return None;
        }
        let address = self.register(place.register);
        let bytes = self.copied(flow, step, address, header::words(true) * word)?.bytes;
        let start = self.out.put("[").len();
        self.out.put("{msg_hdr=");
        self.header(flow, step, bytes);
        if let Some(after) = self.items.at_exit(step).filter(|_| self.success() > Some(0)) {
            self.out.put(", msg_len=").unsigned(unsigned(after.bytes, header::LENGTH * word, 4));
        }
        self.out.put("}");
        self.end_list(start, count > 1);
        Some(())
    }

    /// The steps after the header's own are its name, its iovecs and its control data.
    fn header(&mut self, flow: Flow, step: usize, bytes: &[u8]) {
        let word = self.abi_sizes.word;
        let member = |index| unsigned(bytes, index * word, word);
        let name_length = |bytes| unsigned(bytes, header::NAME_LENGTH * word, 4);
        let length = name_length(bytes);
        let room = self.items.at_entry(step).map_or(length, |before| name_length(before.bytes));

        self.out.put("{msg_name=");
        self.address(flow, step + 1, member(header::NAME), length.min(room));
        self.out.put(", msg_namelen=");
        if room != length {
            self.out.unsigned(room).put(" => ");
        }
        self.out.unsigned(length).put(", msg_iov=");
        self.iovecs(flow, step + 2, member(header::IOVECS), member(header::IOVEC_COUNT));
        self.out.put(", msg_iovlen=").unsigned(member(header::IOVEC_COUNT));
        let length = member(header::CONTROL_LENGTH);
        if length != 0 {
            self.out.put(", msg_control=");
            if let Some(piece) = self.copied(flow, step + 3, member(header::CONTROL), 0) {
                self.control(piece.bytes, (piece.bytes.len() as u64) < length);
            }
        }
        self.out.put(", msg_controllen=").unsigned(length).put(", msg_flags=");
        self.named(&MESSAGE, unsigned(bytes, header::FLAGS * word, 4)).put("}");
    }

    fn control(&mut self, mut bytes: &[u8], is_cut: bool) {
        let word = self.abi_sizes.word;
        let head = word + 8;
        let start = self.out.put("[").len();
        while bytes.len() >= head {
            let length = unsigned(bytes, 0, word);
            let level = unsigned(bytes, word, 4);
            let kind = unsigned(bytes, word + 4, 4);
            self.out.separate(start, ", ").put("{cmsg_len=").unsigned(length).put(", cmsg_level=");
            self.named(&LEVEL, level).put(", cmsg_type=");
            if level == SOL_SOCKET {
                self.named(&CONTROL, kind);
            } else {
                self.out.hex(kind);
            }
            let data = bytes.get(head..length as usize);
            self.out.put(", cmsg_data=");
            match (level, kind, data) {
                (SOL_SOCKET, SCM_RIGHTS, Some(data)) => {
                    let start = self.out.put("[").len();
                    for descriptor in data.chunks_exact(4) {
                        self.out.separate(start, ", ").signed(signed(descriptor, 0, 4));
                    }
                    self.out.put("]");
                }
                (SOL_SOCKET, SCM_CREDENTIALS, Some(data)) if data.len() >= 12 => {
                    self.credentials(data)
                }
                (_, _, Some(data)) => _ = self.out.quoted(data, false),
                (_, _, None) => _ = self.out.cut(),
            }
            self.out.put("}");
            let next =
                data.and_then(|data| bytes.get((head + data.len()).next_multiple_of(word)..));
            bytes = next.unwrap_or_default();
        }
        self.end_list(start, is_cut);
    }
}
