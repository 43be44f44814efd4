//! What `poll`, `select` and `epoll` wait for, and what they found. Also CPU masks, which are
//! sets like `select`'s.

use stallscope_ebpf::syscalls::{Item, Plan};

use super::{
    items::{signed, unsigned},
    layout,
    plan::Place,
    printer::Printer,
};
use crate::syscalls::catalog::{
    names::POLL_EVENTS,
    signature::{Flow, Kind, Value},
};

/// The bits that are set, of the first `count`.
fn members(set: &[u8], count: u64) -> impl Iterator<Item = u64> {
    let bytes = set.iter().zip((0..count).step_by(8)).filter(|(byte, _)| **byte != 0);
    let bits = |(&byte, first): (&u8, u64)| {
        (0..8).filter(move |bit| byte >> bit & 1 != 0).map(move |bit| first + bit)
    };
    bytes.flat_map(bits).filter(move |&member| member < count)
}

impl Printer<'_> {
    pub fn polls(&mut self, place: Place) -> Option<()> {
        let address = self.register(place.register);
        let count = self.low(place.register + 1);
        if count == 0 && address != 0 {
            self.out.put("[]");
            return None;
        }
        let polls = self.input(place.copy, address, 8)?.bytes.chunks_exact(8);
        let is_cut = (polls.len() as u64) < count;
        let start = self.out.put("[").len();
        for (poll, step) in polls.take(count as usize).zip(place.descriptor..) {
            let number = signed(poll, 0, 4);
            self.out.separate(start, ", ").put("{fd=");
            if Plan::DESCRIPTORS.contains(&step) {
                self.descriptor(number as i32, step);
            } else {
                self.out.signed(number);
            }
            if number >= 0 {
                self.out.put(", events=");
                self.named(&POLL_EVENTS, unsigned(poll, 4, 2));
            }
            self.out.put("}");
        }
        self.end_list(start, is_cut);
        Some(())
    }

    /// Prints the address of an argument that the call overwrote before it was copied.
    fn is_overwritten(&mut self, step: usize, address: u64) -> bool {
        let is_overwritten =
            self.items.at_entry(step).is_none() && self.items.at_exit(step).is_some();
        if is_overwritten {
            self.out.pointer(address);
        }
        is_overwritten
    }

    pub fn descriptor_set(&mut self, step: usize, address: u64) -> Option<()> {
        let count = self.low(0);
        if count == 0 && address != 0 {
            self.out.put("[]");
        } else if self.success().is_none() || !self.is_overwritten(step, address) {
            let set = self.input(step, address, 0)?.bytes;
            self.set(set, count);
        }
        Some(())
    }

    pub fn timeout(&mut self, value: Value, step: usize, address: u64) -> Option<()> {
        if self.is_overwritten(step, address) { None } else { self.value_in(value, step, address) }
    }

    pub fn mask_and_size(&mut self, step: usize, address: u64) -> Option<()> {
        let word = self.abi_sizes.word;
        let pair = self.input(step, address, 2 * word)?.bytes;
        self.out.put("{sigmask=");
        self.value_in(Value::SigSet, step + 1, unsigned(pair, 0, word));
        self.out.put(", sigsetsize=").unsigned(unsigned(pair, word, word)).put("}");
        Some(())
    }

    pub fn events(&mut self, step: usize, address: u64) -> Option<()> {
        if self.success() == Some(0) {
            self.out.put("[]");
            return None;
        }
        let size = layout::size(Value::EpollEvent, self.abi_sizes, self.types);
        let events = self.output(step, address, size)?.bytes.chunks_exact(size);
        let is_cut = Some(events.len() as u64) < self.success();
        let start = self.out.put("[").len();
        for event in events {
            self.out.separate(start, ", ");
            self.value(Value::EpollEvent, event);
        }
        self.end_list(start, is_cut);
        Some(())
    }

    pub fn cpus(&mut self, flow: Flow, step: usize, address: u64) -> Option<()> {
        let mask = self.copied(flow, step, address, 0)?;
        self.set(mask.bytes, mask.bytes.len() as u64 * 8 + u64::from(mask.has(Item::CUT)));
        Some(())
    }

    fn set(&mut self, set: &[u8], count: u64) {
        let start = self.out.put("[").len();
        for member in members(set, count) {
            self.out.separate(start, " ").unsigned(member);
        }
        if (set.len() as u64 * 8) < count {
            self.out.separate(start, " ").cut();
        }
        self.out.put("]");
    }

    /// The result, followed by what the call wrote back into its arguments.
    pub fn ready(&mut self, count: u64) {
        self.out.unsigned(count);
        if count == 0 {
            self.out.put(" (Timeout)");
            return;
        }
        let start = self.out.len();
        for slot in &self.row.arguments {
            let Some(piece) = self.items.at_exit(slot.place.copy) else { continue };
            let opening = if self.out.len() == start { " (" } else { ", " };
            match slot.kind {
                Kind::Polls => {
                    self.out.put(opening);
                    self.ready_polls(piece.bytes, count);
                }
                Kind::FdSet(label) if members(piece.bytes, self.low(0)).next().is_some() => {
                    self.out.put(opening).put(label).put(" ");
                    self.set(piece.bytes, self.low(0));
                }
                Kind::Timeout(value) => {
                    self.out.put(opening).put("left ");
                    self.value(value, piece.bytes);
                }
                _ => {}
            }
        }
        self.out.separate(start, ")");
    }

    fn ready_polls(&mut self, polls: &[u8], count: u64) {
        let start = self.out.put("[").len();
        let mut shown = 0;
        for poll in polls.chunks_exact(8).filter(|poll| unsigned(poll, 6, 2) != 0) {
            self.out.separate(start, ", ").put("{fd=").signed(signed(poll, 0, 4)).put(", revents=");
            self.named(&POLL_EVENTS, unsigned(poll, 6, 2)).put("}");
            shown += 1;
        }
        self.end_list(start, shown < count);
    }
}
