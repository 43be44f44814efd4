//! Says what to copy for each call, and turns what was copied into text like that of `strace -yy`.

mod descriptors;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod items;
mod kernel;
mod kernel_types;
mod layout;
mod messages;
mod plan;
mod polling;
mod printer;
mod scalars;
mod signals;
mod sockets;
mod text;
mod values;

use std::{ops::Range, sync::OnceLock};

use stallscope_ebpf::syscalls::{CALLS, Plan};

use self::{kernel_types::KernelTypes, plan::Row, printer::Printer, text::Text};
use super::catalog::Abi;
use crate::platform::capability::btf::Btf;

/// What may leave the kernel besides names, numbers and addresses. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capture {
    /// Of each buffer of the caller's own data. With 0, its pointer is shown.
    pub buffer_bytes: u16,
    /// `execve`'s arguments.
    pub command_lines: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub abi: Abi,
    pub number: i32,
    pub arguments: [u64; 6],
    /// `None` if it hasn't returned.
    pub result: Option<i64>,
    /// The entry record's items, then the exit record's.
    pub items: &'a [u8],
}

pub struct Decoder {
    capture: Capture,
    types: KernelTypes,
    /// By ABI, then by number. Most runs meet only one ABI.
    rows: [OnceLock<Vec<Row>>; Abi::ALL.len()],
}

impl Decoder {
    pub fn new(btf: Option<&Btf>, capture: Capture) -> Self {
        Self {
            capture,
            types: btf.map(KernelTypes::read).unwrap_or_default(),
            rows: Default::default(),
        }
    }

    pub fn plan(&self, abi: Abi, number: i32) -> Plan {
        plan::lay_out(abi, number, self.capture, &self.types).1
    }

    pub fn decode(&self, call: &Call, out: &mut Decoded) {
        let row = self.row(call.abi, call.number);
        let Decoded { text, name, arguments, result, errno } = out;
        text.clear();
        arguments.clear();
        match row.name {
            Some(name) => text.put(name),
            None => text.put("syscall_").hex(call.number as u32 as u64),
        };
        *name = 0..text.len();

        let mut printer = Printer::new(text, row, call, &self.types);
        for slot in &row.arguments {
            let start = printer.out.len();
            if let Some(form) = printer.argument(slot) {
                let text = start..printer.out.len();
                let flaw = printer.out.flaw.take();
                arguments.push(Span { name: slot.name, text, form, flaw });
            }
        }
        let start = printer.out.len();
        printer.result();
        *errno = printer.errno();
        *result = start..text.len();
    }

    fn row(&self, abi: Abi, number: i32) -> &Row {
        let lay_out = |number| plan::lay_out(abi, number, self.capture, &self.types).0;
        let rows = self.rows[abi as usize].get_or_init(|| (0..CALLS as i32).map(lay_out).collect());
        &rows[stallscope_ebpf::syscalls::row(number, false)]
    }
}

/// One call as text, all of it printable ASCII. Reusing it saves allocations.
#[derive(Default)]
pub struct Decoded {
    text: Text,
    name: Range<usize>,
    arguments: Vec<Span>,
    result: Range<usize>,
    errno: Option<u32>,
}

struct Span {
    name: &'static str,
    text: Range<usize>,
    form: Form,
    flaw: Option<Flaw>,
}

impl Decoded {
    /// Such as `openat`, or `syscall_0x1f4` for an unknown number.
    pub fn name(&self) -> &str {
        self.text.part(&self.name)
    }

    /// Without those that the call ignores.
    pub fn arguments(&self) -> impl Iterator<Item = Argument<'_>> {
        self.arguments.iter().map(|span| Argument {
            name: span.name,
            text: self.text.part(&span.text),
            form: span.form,
            flaw: span.flaw,
        })
    }

    /// What strace prints after `= `.
    pub fn result(&self) -> &str {
        self.text.part(&self.result)
    }

    /// `None` if the call succeeded, hasn't returned, or has no result of its own.
    pub fn errno(&self) -> Option<u32> {
        self.errno
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument<'a> {
    pub name: &'static str,
    pub text: &'a str,
    pub form: Form,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A decimal that fits `i64` or `u64`.
    Integer,
    /// In quotes, and followed by `...` if it was cut.
    String,
    /// Descriptors and flags are always this, even where they print as a bare number.
    Other,
}

/// Why some of an argument is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    Cut,
    Unreadable,
}

#[cfg(test)]
mod tests;
