//! Turns a signature into a [`Plan`], and notes which registers and steps each argument has.

use stallscope_ebpf::syscalls::{
    ITEM_BYTES, LIST_ITEMS, Operand, Plan, Step, nature,
    when::{ENTRY, FAILURE, SUCCESS},
};

use super::{Capture, kernel_types::KernelTypes, layout, layout::header};
use crate::syscalls::catalog::{
    self, Abi,
    signature::{AbiSizes, Flow, Kind, Parameter, SizeLocation, Value},
};

/// The most that is copied of each word of a command line.
const ARGUMENT_BYTES: usize = 256;
/// The most that is copied of a message's control data, and of a CPU mask.
const SHORT_BYTES: usize = 256;

/// One call of one ABI, ready to print.
pub struct Row {
    pub name: Option<&'static str>,
    pub abi_sizes: AbiSizes,
    pub arguments: Vec<Slot>,
    pub result: Slot,
    pub has_result: bool,
    /// A bit for each step that the plan has.
    pub planned: u16,
}

pub struct Slot {
    pub name: &'static str,
    pub kind: Kind,
    pub place: Place,
    /// For each case, if it is a switch.
    pub cases: Vec<Place>,
}

/// An argument's first register, and its first step in each part of the plan.
#[derive(Clone, Copy)]
pub struct Place {
    pub register: usize,
    pub copy: usize,
    pub descriptor: usize,
}

/// For a call with no signature.
const RAW: [Parameter; 6] = {
    const fn raw(name: &'static str) -> Parameter {
        Parameter { name, register: None, kind: Kind::Hex }
    }
    [raw("arg1"), raw("arg2"), raw("arg3"), raw("arg4"), raw("arg5"), raw("arg6")]
};

pub fn lay_out(abi: Abi, number: i32, capture: Capture, types: &KernelTypes) -> (Row, Plan) {
    let name = catalog::name(abi, number);
    let signature = name.and_then(|name| catalog::signature(abi, name));
    let abi_sizes = catalog::abi_sizes(abi, name.unwrap_or_default());
    let next = Place { register: 0, copy: Plan::COPIES.start, descriptor: Plan::DESCRIPTORS.start };
    let mut planner = Planner {
        plan: Plan::default(),
        next,
        condition: Step::default(),
        abi_sizes,
        capture,
        types,
    };

    let parameters = signature.map_or(&RAW[..], |signature| signature.parameters);
    let arguments = parameters.iter().map(|parameter| planner.parameter(parameter)).collect();
    planner.next.register = RESULT.source.into();
    let result = planner.slot("", signature.map_or(Kind::Long, |signature| signature.result));
    let used = planner.plan.steps.iter().enumerate().filter(|(_, step)| step.when != 0);
    let planned = used.map(|(index, _)| 1 << index).sum();
    let has_result = name.is_none_or(|name| catalog::nature(name) & nature::NO_RESULT == 0);
    (Row { name, abi_sizes, arguments, result, has_result, planned }, planner.plan)
}

const RESULT: Operand = Operand { source: Operand::RESULT, width: 0, offset: 0 };
const ONE: Operand = Operand { source: Operand::ONE, width: 0, offset: 0 };

fn argument(register: usize) -> Operand {
    behind(register, 0, 0)
}

/// A member of the struct that an argument points to.
fn behind(register: usize, offset: usize, width: usize) -> Operand {
    Operand { source: register as u8, width: width as u8, offset: offset as u16 }
}

fn array(when: u8, pointer: Operand, count: Operand, unit: usize, limit: usize) -> Step {
    let unit = unit as u16;
    let limit = limit.min(ITEM_BYTES) as u16;
    Step { when, pointer, count, unit, limit, ..Step::default() }
}

fn fixed(when: u8, pointer: Operand, bytes: usize) -> Step {
    array(when, pointer, ONE, bytes.min(ITEM_BYTES), bytes)
}

/// Makes a step run only if this argument is below 64 and has its bit in `commands`.
fn only(register: usize, commands: u64, step: Step) -> Step {
    Step { command: register as u8, command_mask: u32::MAX, commands, ..step }
}

struct Planner<'a> {
    plan: Plan,
    next: Place,
    /// Its commands go to the steps that are being added, if it has any.
    condition: Step,
    abi_sizes: AbiSizes,
    capture: Capture,
    types: &'a KernelTypes,
}

impl Planner<'_> {
    fn parameter(&mut self, parameter: &Parameter) -> Slot {
        let is_split = match parameter.kind {
            Kind::Offset | Kind::WideNamed(_) => self.abi_sizes.abi.is_compat(),
            _ => false,
        };
        if let Some(register) = parameter.register {
            self.next.register = register.into();
        } else if is_split && self.abi_sizes.abi == Abi::Arm {
            self.next.register = self.next.register.next_multiple_of(2);
        }
        let slot = self.slot(parameter.name, parameter.kind);
        let takes_two = is_split || matches!(parameter.kind, Kind::Position | Kind::Halves);
        self.next.register += 1 + usize::from(takes_two);
        slot
    }

    fn slot(&mut self, name: &'static str, kind: Kind) -> Slot {
        let mut slot = Slot { name, kind, place: self.next, cases: Vec::new() };
        let Kind::Switch(switch) = kind else {
            self.add(kind);
            return slot;
        };
        for &(commands, kind) in switch.cases {
            // A step tells only 64 commands apart, so the higher bits of its own are masked out.
            let high = commands.iter().fold(0, |bits, command| bits | command & !63);
            self.condition = Step {
                command: switch.register,
                command_mask: switch.mask & !high,
                commands: commands.iter().fold(0, |bits, command| bits | 1 << (command & 63)),
                ..Step::default()
            };
            slot.cases.push(self.next);
            self.add(kind);
        }
        self.condition = Step::default();
        slot
    }

    fn set(&mut self, index: usize, step: Step) {
        let Step { commands, command_mask, command, .. } = self.condition;
        self.plan.steps[index] =
            if commands == 0 { step } else { Step { commands, command_mask, command, ..step } };
    }

    /// A step with a limit of 0 keeps its place, but is left unused.
    fn copy(&mut self, step: Step) {
        debug_assert!(Plan::COPIES.contains(&self.next.copy), "too many copies");
        if step.limit != 0 {
            self.set(self.next.copy, step);
        }
        self.next.copy += 1;
    }

    fn descriptor(&mut self, step: Step) {
        debug_assert!(Plan::DESCRIPTORS.contains(&self.next.descriptor), "too many descriptors");
        self.set(self.next.descriptor, step);
        self.next.descriptor += 1;
    }

    fn value(&mut self, when: u8, value: Value) {
        let bytes = layout::size(value, self.abi_sizes, self.types);
        self.copy(fixed(when, argument(self.next.register), bytes));
    }

    /// The printer finds an argument's steps by their order here.
    fn add(&mut self, kind: Kind) {
        let at = self.next.register;
        let word = self.abi_sizes.word;
        let own = argument(at);
        let next = argument(at + 1);
        let data = usize::from(self.capture.buffer_bytes);
        let descriptor = |when, pointer| fixed(when, pointer, ITEM_BYTES);
        match kind {
            Kind::Fd if own == RESULT => self.descriptor(descriptor(SUCCESS, own)),
            Kind::Fd | Kind::Dir => self.descriptor(descriptor(ENTRY, own)),
            Kind::FdPair => {
                self.copy(fixed(SUCCESS, own, 8));
                self.descriptor(descriptor(SUCCESS, behind(at, 0, 4)));
                self.descriptor(descriptor(SUCCESS, behind(at, 4, 4)));
            }

            Kind::Path => self.copy(array(ENTRY, own, ONE, 0, ITEM_BYTES)),
            Kind::Secret => self.copy(array(ENTRY, own, ONE, 0, data)),
            Kind::Chars => self.copy(array(ENTRY, own, next, 1, SHORT_BYTES)),
            Kind::CharsOut | Kind::PathOut => self.copy(array(SUCCESS, own, RESULT, 1, ITEM_BYTES)),
            Kind::Data => self.copy(array(ENTRY, own, next, 1, data)),
            Kind::DataOut => self.copy(array(SUCCESS, own, RESULT, 1, data)),
            Kind::Argv if self.capture.command_lines => {
                self.set(Plan::LIST, array(ENTRY, own, ONE, word, ARGUMENT_BYTES));
            }
            Kind::Iovecs(flow) => {
                let when = if flow == Flow::FromKernel { SUCCESS } else { ENTRY };
                self.iovecs(when, own, next, flow != Flow::Neither);
            }

            Kind::In(value) => self.value(ENTRY, value),
            Kind::Out(value) | Kind::Reaped(value) => self.value(SUCCESS, value),
            Kind::InOut(value) | Kind::Timeout(value) => self.value(ENTRY | SUCCESS, value),
            Kind::Remaining(value) => self.value(FAILURE, value),
            Kind::Versioned(name, stated) => {
                let size = match stated {
                    SizeLocation::NextArgument => next,
                    SizeLocation::AtOffset(offset) => behind(at, offset.into(), 4),
                };
                self.copy(array(ENTRY, own, size, 1, self.types.size(self.abi_sizes.abi, name)));
            }
            Kind::VersionedOut(name) => {
                let limit = self.types.size(self.abi_sizes.abi, name);
                self.copy(array(SUCCESS, own, behind(at, 0, 4), 1, limit));
            }

            Kind::Address => self.copy(array(ENTRY, own, next, 1, layout::ADDRESS_BYTES)),
            Kind::AddressOut => {
                self.copy(array(SUCCESS, own, behind(at + 1, 0, 4), 1, layout::ADDRESS_BYTES));
            }
            Kind::Length => self.value(ENTRY | SUCCESS, Value::Integer),
            // Some options are keys, so only an `int` and `SOL_SOCKET`'s structs aren't data.
            Kind::Setting => {
                self.copy(only(at + 1, 1 << 4, fixed(ENTRY, own, 4)));
                self.copy(only(at - 2, 1 << layout::SOL_SOCKET, array(ENTRY, own, next, 1, 16)));
                self.copy(array(ENTRY, own, next, 1, data));
            }
            Kind::SettingOut => {
                let written = |limit| array(SUCCESS, own, behind(at + 1, 0, 4), 1, limit);
                self.copy(only(at - 1, !(1 << layout::TCP_FASTOPEN_KEY), written(4)));
                self.copy(only(at - 2, 1 << layout::SOL_SOCKET, written(16)));
                self.copy(written(data));
            }
            Kind::Message(flow) => self.message(flow, false),
            Kind::Messages(flow) => self.message(flow, true),

            Kind::Polls => {
                self.copy(array(ENTRY | SUCCESS, own, next, 8, layout::POLLS * 8));
                for index in 0..Plan::DESCRIPTORS.len() {
                    let step = descriptor(ENTRY, behind(at, index * 8, 4));
                    self.descriptor(only(at + 1, u64::MAX << (index + 1), step));
                }
            }
            // A step can't count bits, so it takes a byte for each.
            Kind::FdSet(_) => {
                self.copy(array(ENTRY | SUCCESS, own, argument(0), 1, layout::SET_BYTES));
            }
            Kind::MaskAndSize => {
                self.copy(fixed(ENTRY, own, 2 * word));
                self.copy(fixed(ENTRY, behind(at, 0, word), 8));
            }
            Kind::Events => {
                let unit = layout::size(Value::EpollEvent, self.abi_sizes, self.types);
                self.copy(array(SUCCESS, own, RESULT, unit, unit * LIST_ITEMS));
            }
            Kind::Cpus => self.copy(array(ENTRY, own, argument(at - 1), 1, SHORT_BYTES)),
            Kind::CpusOut => self.copy(array(SUCCESS, own, RESULT, 1, SHORT_BYTES)),
            _ => {}
        }
    }

    fn iovecs(&mut self, when: u8, pointer: Operand, count: Operand, has_data: bool) {
        let word = self.abi_sizes.word;
        let data = self.capture.buffer_bytes.into();
        self.copy(array(when, pointer, count, 2 * word, 2 * word * LIST_ITEMS));
        if has_data && data != 0 {
            self.set(Plan::LIST, Step { is_iovecs: 1, ..array(when, pointer, count, word, data) });
        }
    }

    /// Of a batch, only the first message is copied.
    fn message(&mut self, flow: Flow, is_batch: bool) {
        let at = self.next.register;
        let word = self.abi_sizes.word;
        let member = |index, width| behind(at, index * word, width);
        let is_sent = flow == Flow::ToKernel;
        let when = if is_sent { ENTRY } else { SUCCESS };
        let header_when = if is_sent && !is_batch { ENTRY } else { ENTRY | SUCCESS };
        self.copy(fixed(header_when, argument(at), header::words(is_batch) * word));
        let name = member(header::NAME, word);
        let length = member(header::NAME_LENGTH, 4);
        self.copy(array(when, name, length, 1, layout::ADDRESS_BYTES));
        // A batch's result counts messages, so it can't bound the data received.
        let has_data = is_sent || !is_batch;
        self.iovecs(
            when,
            member(header::IOVECS, word),
            member(header::IOVEC_COUNT, word),
            has_data,
        );
        let control = member(header::CONTROL, word);
        let length = member(header::CONTROL_LENGTH, word);
        // Any data can be sent this way.
        let limit = if self.capture.buffer_bytes == 0 { 0 } else { SHORT_BYTES };
        self.copy(array(when, control, length, 1, limit));
    }
}
