//! What pointers lead to, where the size is fixed: numbers, times, file status and locks.

use super::{
    items::{signed, unsigned},
    kernel::KernelTypes,
    printer::Printer,
};
use crate::syscalls::catalog::{
    Abi,
    names::{EPOLL_EVENTS, LOCK_TYPE, STATX, STATX_ATTRIBUTES, WHENCE},
    signature::{Dialect, Kind, Value},
};

const UTIME_NOW: u64 = (1 << 30) - 1;
const UTIME_OMIT: u64 = (1 << 30) - 2;

/// A member's offset and width.
type Member = (usize, usize);

/// `st_mode`, `st_rdev` and `st_size`, which is the last of them.
fn stat_members(value: Value, abi: Abi) -> [Member; 3] {
    match (abi, value) {
        (Abi::X86_64, _) => [(24, 4), (40, 8), (48, 8)],
        (Abi::Arm64, _) | (Abi::Arm, Value::Stat64) => [(16, 4), (32, 8), (48, 8)],
        (Abi::X86, Value::Stat64) => [(16, 4), (32, 8), (44, 8)],
        (Abi::X86 | Abi::Arm, _) => [(8, 2), (16, 4), (20, 4)],
    }
}

/// `l_start`, after which come `l_len` and `l_pid`.
fn lock_start(value: Value, abi: Abi) -> Member {
    match (abi, value) {
        (Abi::X86 | Abi::Arm, Value::Flock) => (4, 4),
        (Abi::X86, _) => (4, 8),
        _ => (8, 8),
    }
}

/// x86 packs `epoll_event`.
fn epoll_data(abi: Abi) -> usize {
    if abi.is_arm() { 8 } else { 4 }
}

/// The bytes up to the last member that is printed. 0 for a struct that BTF doesn't describe.
pub fn size(value: Value, dialect: Dialect, types: &KernelTypes) -> usize {
    let Dialect { abi, word, time, id } = dialect;
    match value {
        Value::Integer | Value::WaitStatus => 4,
        Value::Word => word,
        Value::Wide | Value::SigSet => 8,
        Value::Owner => id,
        Value::Timespec => 2 * time,
        Value::Timespec64 => 16,
        Value::Timeval => 2 * word,
        Value::Itimerspec | Value::Timespecs => 4 * time,
        Value::Itimerval | Value::Timevals => 4 * word,
        Value::Stat | Value::Stat64 => {
            let [.., (offset, width)] = stat_members(value, abi);
            offset + width
        }
        Value::Statx => 48,
        Value::Flock | Value::Flock64 => {
            let (offset, width) = lock_start(value, abi);
            offset + 2 * width + 4
        }
        Value::EpollEvent => epoll_data(abi) + 8,
        Value::SigAction => 3 * word + 8,
        Value::SigInfo => 28,
        Value::SigStack => 3 * word,
        Value::Kernel(name) => types.size(abi, name),
    }
}

impl Printer<'_> {
    pub fn value_in(&mut self, value: Value, step: usize, address: u64) -> Option<()> {
        let piece = self.input(step, address, size(value, self.dialect, self.types))?;
        self.value(value, piece.bytes);
        Some(())
    }

    pub fn value_out(
        &mut self,
        is_written: bool,
        value: Value,
        step: usize,
        address: u64,
    ) -> Option<()> {
        let piece =
            self.output_if(is_written, step, address, size(value, self.dialect, self.types))?;
        match value {
            Value::Flock | Value::Flock64 => self.lock(value, piece.bytes, true),
            _ => self.value(value, piece.bytes),
        }
        Some(())
    }

    pub fn value_in_out(&mut self, value: Value, step: usize, address: u64) -> Option<()> {
        self.value_in(value, step, address)?;
        let (before, after) = (self.items.at_entry(step)?, self.items.at_exit(step)?);
        if before.bytes != after.bytes {
            self.out.put(" => ");
            self.value(value, after.bytes);
        }
        Some(())
    }

    pub fn value(&mut self, value: Value, bytes: &[u8]) {
        let Dialect { abi, word, time, id } = self.dialect;
        match value {
            Value::Integer => self.boxed(Kind::Int, unsigned(bytes, 0, 4)),
            Value::Word => self.boxed(Kind::Long, unsigned(bytes, 0, word)),
            Value::Wide => self.boxed(Kind::Offset, unsigned(bytes, 0, 8)),
            Value::Owner => self.boxed(Kind::Id, unsigned(bytes, 0, id)),
            Value::Timespec => self.time(bytes, 0, time, ", tv_nsec="),
            Value::Timespec64 => self.time(bytes, 0, 8, ", tv_nsec="),
            Value::Timeval => self.time(bytes, 0, word, ", tv_usec="),
            Value::Itimerspec => self.timer(bytes, time, ", tv_nsec="),
            Value::Itimerval => self.timer(bytes, word, ", tv_usec="),
            Value::Timespecs | Value::Timevals => self.file_times(value, bytes),
            Value::Stat | Value::Stat64 => self.stat(value, bytes),
            Value::Statx => self.statx(bytes),
            Value::Flock | Value::Flock64 => self.lock(value, bytes, false),
            Value::EpollEvent => {
                let data = unsigned(bytes, epoll_data(abi), 8);
                self.out.put("{events=");
                self.named(&EPOLL_EVENTS, unsigned(bytes, 0, 4));
                self.out.put(", data={u32=").unsigned(data & 0xffff_ffff);
                self.out.put(", u64=").unsigned(data).put("}}");
            }
            Value::SigSet => self.signal_set(unsigned(bytes, 0, 8)),
            Value::SigAction => self.signal_action(bytes),
            Value::SigInfo => self.signal_info(bytes),
            Value::SigStack => self.signal_stack(bytes),
            Value::WaitStatus => self.wait_status(unsigned(bytes, 0, 4)),
            Value::Kernel(name) => self.kernel_struct(name, bytes),
        }
    }

    fn boxed(&mut self, kind: Kind, value: u64) {
        self.out.put("[");
        self.scalar(kind, value).put("]");
    }

    /// The fraction is a `long` even where it has 64 bits of room.
    fn time(&mut self, bytes: &[u8], at: usize, half: usize, label: &str) {
        self.out.put("{tv_sec=").signed(signed(bytes, at, half));
        self.out.put(label).signed(signed(bytes, at + half, self.dialect.word)).put("}");
    }

    fn timer(&mut self, bytes: &[u8], half: usize, label: &str) {
        self.out.put("{it_interval=");
        self.time(bytes, 0, half, label);
        self.out.put(", it_value=");
        self.time(bytes, 2 * half, half, label);
        self.out.put("}");
    }

    fn file_times(&mut self, value: Value, bytes: &[u8]) {
        let Dialect { word, time, .. } = self.dialect;
        for (index, opening) in ["[", ", "].into_iter().enumerate() {
            self.out.put(opening);
            match (value, unsigned(bytes, (2 * index + 1) * time, word)) {
                (Value::Timevals, _) => self.time(bytes, 2 * index * word, word, ", tv_usec="),
                (_, UTIME_NOW) => _ = self.out.put("UTIME_NOW"),
                (_, UTIME_OMIT) => _ = self.out.put("UTIME_OMIT"),
                _ => self.time(bytes, 2 * index * time, time, ", tv_nsec="),
            }
        }
        self.out.put("]");
    }

    fn stat(&mut self, value: Value, bytes: &[u8]) {
        let [mode, device, size] = stat_members(value, self.dialect.abi)
            .map(|(offset, width)| unsigned(bytes, offset, width));
        self.out.put("{st_mode=");
        self.scalar(Kind::FileMode, mode);
        if matches!(mode & 0o170_000, 0o20_000 | 0o60_000) {
            self.out.put(", st_rdev=");
            self.scalar(Kind::Device, device);
        } else {
            self.out.put(", st_size=").unsigned(size);
        }
        self.out.put(", ...}");
    }

    fn statx(&mut self, bytes: &[u8]) {
        const TYPE_AND_MODE: u64 = 3;
        const SIZE: u64 = 0x200;
        let mask = unsigned(bytes, 0, 4);
        self.out.put("{stx_mask=");
        self.named(&STATX, mask).put(", stx_attributes=");
        self.named(&STATX_ATTRIBUTES, unsigned(bytes, 8, 8));
        if mask & TYPE_AND_MODE != 0 {
            self.out.put(", stx_mode=");
            self.scalar(Kind::FileMode, unsigned(bytes, 28, 2));
        }
        if mask & SIZE != 0 {
            self.out.put(", stx_size=").unsigned(unsigned(bytes, 40, 8));
        }
        self.out.put(", ...}");
    }

    fn lock(&mut self, value: Value, bytes: &[u8], has_holder: bool) {
        let (at, width) = lock_start(value, self.dialect.abi);
        self.out.put("{l_type=");
        self.named(&LOCK_TYPE, unsigned(bytes, 0, 2)).put(", l_whence=");
        self.named(&WHENCE, unsigned(bytes, 2, 2));
        self.out.put(", l_start=").signed(signed(bytes, at, width));
        self.out.put(", l_len=").signed(signed(bytes, at + width, width));
        if has_holder {
            self.out.put(", l_pid=").signed(signed(bytes, at + 2 * width, 4));
        }
        self.out.put("}");
    }
}
