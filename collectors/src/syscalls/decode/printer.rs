//! Prints one call: chooses how each argument and the result are shown, and fetches their copies.

use stallscope_ebpf::{
    syscalls::{Item, Plan, is_restart},
    tally,
};

use super::{
    Call, Form, items,
    items::{Items, Piece},
    kernel_types::KernelTypes,
    plan::{Place, Row, Slot},
    text::Text,
};
use crate::syscalls::catalog::{
    errno,
    signature::{AbiSizes, Flow, Kind},
};

const EINTR: u32 = 4;
const ERESTART_RESTARTBLOCK: u32 = 516;

pub struct Printer<'a> {
    pub out: &'a mut Text,
    pub row: &'a Row,
    pub abi_sizes: AbiSizes,
    pub items: Items<'a>,
    pub types: &'a KernelTypes,
    arguments: &'a [u64; 6],
    result: Option<i64>,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut Text, row: &'a Row, call: &'a Call, types: &'a KernelTypes) -> Self {
        let items = Items::index(call.items);
        let result = call.result.filter(|_| row.has_result);
        Self {
            out,
            row,
            abi_sizes: row.abi_sizes,
            items,
            types,
            arguments: &call.arguments,
            result,
        }
    }

    pub fn errno(&self) -> Option<u32> {
        self.result.map(tally::errno).filter(|&errno| errno != 0)
    }

    /// The result, if the call succeeded.
    pub fn success(&self) -> Option<u64> {
        self.result.filter(|_| self.errno().is_none()).map(|result| self.word(result as u64))
    }

    /// An argument or, after the last of them, the result.
    pub fn register(&self, index: usize) -> u64 {
        self.arguments
            .get(index)
            .map_or_else(|| self.success().unwrap_or(0), |&value| self.word(value))
    }

    fn word(&self, value: u64) -> u64 {
        if self.abi_sizes.word == 4 { value & 0xffff_ffff } else { value }
    }

    /// An argument that the kernel takes as 32 bits, whatever the rest of its register holds.
    pub fn low(&self, index: usize) -> u64 {
        self.register(index) & 0xffff_ffff
    }

    pub fn is_planned(&self, step: usize) -> bool {
        self.row.planned >> step & 1 != 0
    }

    /// Passes on what a step copied from `address`, if that is at least `bytes`. Otherwise it
    /// prints the address, marked if there should have been a copy.
    fn fetched(
        &mut self,
        piece: Option<Piece<'a>>,
        step: usize,
        address: u64,
        bytes: usize,
    ) -> Option<Piece<'a>> {
        let is_due = address != 0 && self.is_planned(step);
        let piece = piece.filter(|piece| is_due && piece.bytes.len() >= bytes);
        if piece.is_none() {
            self.out.pointer(address);
            if is_due {
                self.out.unreadable();
            }
        }
        piece
    }

    /// What the call reads at `address`. With `None`, the address has been printed in its place.
    pub fn input(&mut self, step: usize, address: u64, bytes: usize) -> Option<Piece<'a>> {
        self.fetched(self.items.either(step), step, address, bytes)
    }

    /// As [`Self::input`], for what the call wrote, if it did.
    pub fn output_if(
        &mut self,
        is_written: bool,
        step: usize,
        address: u64,
        bytes: usize,
    ) -> Option<Piece<'a>> {
        if !is_written {
            self.out.pointer(address);
            return None;
        }
        self.fetched(self.items.at_exit(step), step, address, bytes)
    }

    pub fn output(&mut self, step: usize, address: u64, bytes: usize) -> Option<Piece<'a>> {
        self.output_if(self.success().is_some(), step, address, bytes)
    }

    pub fn copied(
        &mut self,
        flow: Flow,
        step: usize,
        address: u64,
        bytes: usize,
    ) -> Option<Piece<'a>> {
        match flow {
            Flow::FromKernel => self.output(step, address, bytes),
            Flow::ToKernel | Flow::Neither => self.input(step, address, bytes),
        }
    }

    /// What a slot is in this call.
    fn resolve(&self, slot: &Slot) -> (Kind, Place) {
        match slot.kind {
            Kind::Switch(switch) => {
                let command = self.register(switch.register.into()) as u32 & switch.mask;
                let mut cases = switch.cases.iter().zip(&slot.cases);
                let case = cases.find(|((commands, _), _)| commands.contains(&command));
                case.map_or((switch.otherwise, slot.place), |(&(_, kind), &place)| (kind, place))
            }
            Kind::If(register, bits, kind) => {
                let applies = self.register(register.into()) & bits != 0;
                (if applies { *kind } else { Kind::Unused }, slot.place)
            }
            kind => (kind, slot.place),
        }
    }

    /// `None` if it is left out.
    pub fn argument(&mut self, slot: &Slot) -> Option<Form> {
        use Kind::*;
        let start = self.out.len();
        let (kind, place) = self.resolve(slot);
        match kind {
            Unused => return None,
            Labelled(&kind) => {
                self.out.put(slot.name).put("=");
                self.print(kind, place);
            }
            _ => self.print(kind, place),
        }
        Some(match kind {
            Int | Uint | Long | Size | Offset | Position | Halves | Id => Form::Integer,
            _ if self.out.is_quoted_from(start) => Form::String,
            _ => Form::Other,
        })
    }

    pub fn result(&mut self) {
        if let Some(errno) = self.errno() {
            self.out.put(if is_restart(errno) { "? " } else { "-1 " });
            match errno::describe(errno) {
                Some((name, message)) => self.out.put(name).put(" (").put(message).put(")"),
                None => self.out.put("(errno ").unsigned(errno.into()).put(")"),
            };
        } else if self.result.is_some() {
            let (kind, place) = self.resolve(&self.row.result);
            self.print(kind, place);
        } else {
            self.out.put("?");
        }
    }

    /// Gives `None` where a pointer stands in for the value, which needs no more handling.
    fn print_copy(&mut self, kind: Kind, place: Place) -> Option<()> {
        let Place { register: at, copy: step, .. } = place;
        let address = self.register(at);
        match kind {
            Kind::FdPair => self.descriptor_pair(place),
            Kind::Path | Kind::Secret => {
                let piece = self.input(step, address, 0)?;
                self.out.quoted(items::until_zero(piece.bytes), piece.has(Item::CUT));
                Some(())
            }
            Kind::Chars => self.buffer(Flow::ToKernel, step, address, self.low(at + 1)),
            Kind::Data => self.buffer(Flow::ToKernel, step, address, self.register(at + 1)),
            Kind::CharsOut | Kind::DataOut | Kind::PathOut => self.filled(kind, place),
            Kind::Argv => self.command_line(address),
            Kind::Iovecs(flow) => self.iovecs(flow, step, address, self.register(at + 1)),

            Kind::In(value) => self.value_in(value, step, address),
            Kind::Out(value) => self.value_out(self.success().is_some(), value, step, address),
            Kind::InOut(value) => self.value_in_out(value, step, address),
            Kind::Reaped(value) => self.value_out(self.success() > Some(0), value, step, address),
            Kind::Remaining(value) => {
                let was_cut_short = matches!(self.errno(), Some(EINTR | ERESTART_RESTARTBLOCK));
                self.value_out(was_cut_short, value, step, address)
            }
            Kind::Versioned(name, _) => self.versioned(Flow::ToKernel, name, step, address),
            Kind::VersionedOut(name) => self.versioned(Flow::FromKernel, name, step, address),

            Kind::Address => self.address(Flow::ToKernel, step, address, self.low(at + 1)),
            Kind::AddressOut => {
                self.address(Flow::FromKernel, step, address, self.written_length(step + 1))
            }
            Kind::Length => self.length(step, address),
            Kind::Setting => self.setting(Flow::ToKernel, place, self.low(at + 1)),
            Kind::SettingOut => {
                self.setting(Flow::FromKernel, place, self.written_length(step + 3))
            }
            Kind::Message(flow) => self.message(flow, step, address),
            Kind::Messages(flow) => self.messages(flow, place),

            Kind::Polls => self.polls(place),
            Kind::FdSet(_) => self.descriptor_set(step, address),
            Kind::Timeout(value) => self.timeout(value, step, address),
            Kind::MaskAndSize => self.mask_and_size(step, address),
            Kind::Events => self.events(step, address),
            Kind::Cpus => self.cpus(Flow::ToKernel, step, address),
            Kind::CpusOut => self.cpus(Flow::FromKernel, step, address),
            _ => {
                self.scalar(kind, self.widened(kind, at));
                Some(())
            }
        }
    }

    fn print(&mut self, kind: Kind, place: Place) {
        let value = self.register(place.register);
        match kind {
            Kind::Fd => self.descriptor(value as i32, place.descriptor),
            Kind::Dir => self.directory(value as i32, place.descriptor),
            Kind::Ready => self.ready(value),
            _ => _ = self.print_copy(kind, place),
        }
    }

    /// A number from as many registers as it takes.
    fn widened(&self, kind: Kind, at: usize) -> u64 {
        match kind {
            Kind::Offset | Kind::Position | Kind::WideNamed(_) if self.abi_sizes.word == 4 => {
                self.register(at) | self.register(at + 1) << 32
            }
            Kind::Halves => self.register(at) << 32 | self.register(at + 1),
            _ => self.register(at),
        }
    }

    /// Prints `length` bytes, or as many as were copied.
    pub fn buffer(&mut self, flow: Flow, step: usize, address: u64, length: u64) -> Option<()> {
        let is_due = flow != Flow::FromKernel || self.success().is_some();
        if length == 0 && is_due && address != 0 && self.is_planned(step) {
            self.bytes(&[], 0);
        } else {
            let piece = self.copied(flow, step, address, 0)?;
            self.bytes(piece.bytes, length);
        }
        Some(())
    }

    pub fn bytes(&mut self, copied: &[u8], length: u64) {
        let shown = copied.get(..length as usize).unwrap_or(copied);
        self.out.quoted(shown, (shown.len() as u64) < length);
    }

    fn filled(&mut self, kind: Kind, place: Place) -> Option<()> {
        let address = self.register(place.register);
        let room = self.register(place.register + 1);
        let result = self.success().unwrap_or(0);
        if room == 0 && result != 0 {
            // The caller asked only for the length.
            self.out.pointer(address);
            return None;
        }
        // With `MSG_TRUNC`, the result can be more than there was room for.
        let length = result.min(room).saturating_sub(matches!(kind, Kind::PathOut).into());
        self.buffer(Flow::FromKernel, place.copy, address, length)
    }

    fn command_line(&mut self, address: u64) -> Option<()> {
        let first = self.items.list().next();
        let is_lost = |piece: &Piece| piece.has(Item::END) && piece.has(Item::UNREADABLE);
        self.fetched(first.filter(|piece| !is_lost(piece)), Plan::LIST, address, 0)?;
        let start = self.out.put("[").len();
        let mut end = Item::CUT;
        for piece in self.items.list() {
            if piece.has(Item::END) {
                end = piece.flags;
            } else if piece.has(Item::UNREADABLE) {
                self.out.separate(start, ", ").put("?").unreadable();
            } else {
                let word = items::until_zero(piece.bytes);
                self.out.separate(start, ", ").quoted(word, piece.has(Item::CUT));
            }
        }
        if end & (Item::CUT | Item::UNREADABLE) != 0 {
            self.out.separate(start, ", ").cut();
        }
        if end & Item::UNREADABLE != 0 {
            self.out.unreadable();
        }
        self.out.put("]");
        Some(())
    }
}
