//! The structs and enums that print from the kernel's own description of them.

use stallscope_ebpf::syscalls::LIST_ITEMS;

use super::{
    items::{extend, unsigned, until_zero},
    printer::Printer,
};
use crate::{
    platform::capability::btf::shape::{Field, Shape},
    syscalls::catalog::{
        names,
        signature::{Flow, Kind},
    },
};

/// What a member means, where BTF says only that it is a number.
fn meaning(structure: &str, member: &str) -> Option<Kind> {
    Some(match (structure, member) {
        ("clone_args", "flags") => Kind::WideNamed(&names::CLONE),
        ("clone_args", "exit_signal") => Kind::Signal,
        ("clone_args", "pidfd" | "child_tid" | "parent_tid" | "stack" | "tls" | "set_tid")
        | ("xattr_args", "value") => Kind::Pointer,
        ("clone_args", "stack_size") | ("__user_cap_header_struct", "version") => Kind::Hex,
        ("open_how", "flags") => Kind::WideNamed(&names::OPEN),
        ("open_how", "mode") => Kind::Mode,
        ("open_how", "resolve") => Kind::WideNamed(&names::RESOLVE),
        ("mount_attr", "attr_set" | "attr_clr") => Kind::WideNamed(&names::MOUNT_ATTRIBUTES),
        ("mount_attr", "propagation") => Kind::WideNamed(&names::MOUNT),
        ("rlimit" | "rlimit64", _) => Kind::Limit,
        ("sched_attr", "sched_policy") => Kind::Named(&names::POLICY),
        ("statfs", "f_type") => Kind::Named(&names::FILE_SYSTEM),
        ("statfs", "f_flags") => Kind::Named(&names::FILE_SYSTEM_FLAGS),
        _ => return None,
    })
}

/// A member's bytes, if the copy reaches that far.
fn bytes_of<'a>(field: &Field, parent: &'a [u8]) -> Option<&'a [u8]> {
    let bits = match field.bit_width {
        0 => field.shape.bytes() as usize * 8,
        width => (field.bit_offset % 8 + width) as usize,
    };
    parent.get(field.bit_offset as usize / 8..)?.get(..bits.div_ceil(8))
}

impl Printer<'_> {
    pub fn versioned(&mut self, flow: Flow, name: &str, step: usize, address: u64) -> Option<()> {
        // A stated size of 0 stands for the first version, and gives no copy.
        if !self.items.has(step)
            || self.items.either(step).is_some_and(|piece| piece.bytes.is_empty())
        {
            self.out.pointer(address);
            return None;
        }
        let piece = self.copied(flow, step, address, 0)?;
        self.kernel_struct(name, piece.bytes);
        Some(())
    }

    pub fn kernel_struct(&mut self, name: &str, bytes: &[u8]) {
        if let Some(shape) = self.types.structs.get(name) {
            self.shaped(name, shape, bytes);
        }
    }

    fn shaped(&mut self, name: &str, shape: &Shape, bytes: &[u8]) {
        match shape {
            Shape::Integer { is_signed, .. } => {
                let width = bytes.len().clamp(1, 8);
                self.integer(unsigned(bytes, 0, width), width * 8, *is_signed);
            }
            Shape::Pointer => _ = self.out.pointer(unsigned(bytes, 0, 8)),
            Shape::Text { .. } => _ = self.out.quoted(until_zero(bytes), false),
            Shape::Array { of, length } => {
                let start = self.out.put("[").len();
                for element in bytes.chunks_exact(of.bytes().max(1) as usize).take(LIST_ITEMS) {
                    self.out.separate(start, ", ");
                    self.shaped("", of, element);
                }
                self.end_list(start, *length as usize > LIST_ITEMS);
            }
            Shape::Struct { fields, .. } => {
                let start = self.out.put("{").len();
                for field in fields {
                    if let Some(bytes) = bytes_of(field, bytes) {
                        self.field(start, name, field, bytes);
                    }
                }
                self.out.put("}");
            }
        }
    }

    /// Bit fields that are 0 are left out, since one struct has dozens.
    fn field(&mut self, start: usize, structure: &str, field: &Field, bytes: &[u8]) {
        let value = unsigned(bytes, 0, bytes.len().min(8));
        if field.bit_width != 0 {
            let width = field.bit_width.min(64) as usize;
            let value = value >> (field.bit_offset % 8) & u64::MAX >> (64 - width);
            if value != 0 {
                self.out.separate(start, ", ").put(&field.name).put("=");
                self.integer(
                    value,
                    width,
                    matches!(field.shape, Shape::Integer { is_signed: true, .. }),
                );
            }
            return;
        }
        self.out.separate(start, ", ").put(&field.name).put("=");
        match meaning(structure, &field.name) {
            Some(kind) => _ = self.scalar(kind, value),
            None => self.shaped("", &field.shape, bytes),
        }
    }

    fn integer(&mut self, value: u64, bits: usize, is_signed: bool) {
        if is_signed {
            self.out.signed(extend(value, bits))
        } else {
            self.out.unsigned(value)
        };
    }
}
