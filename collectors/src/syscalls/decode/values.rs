//! What pointers lead to, where the size is fixed: numbers, times, file status and locks.

use super::{
    items::{signed, unsigned},
    layout::{epoll_data, lock_start, size, stat_members},
    printer::Printer,
};
use crate::syscalls::catalog::{
    names::{EPOLL_EVENTS, LOCK_TYPE, STATX, STATX_ATTRIBUTES, WHENCE},
    signature::{AbiSizes, Kind, Value},
};

const UTIME_NOW: u64 = (1 << 30) - 1;
const UTIME_OMIT: u64 = (1 << 30) - 2;

impl Printer<'_> {
    pub fn value_in(&mut self, value: Value, step: usize, address: u64) -> Option<()> {
        let piece = self.input(step, address, size(value, self.abi_sizes, self.types))?;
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
            self.output_if(is_written, step, address, size(value, self.abi_sizes, self.types))?;
        match value {
            Value::Flock | Value::Flock64 => self.lock(value, piece.bytes, true),
            _ => self.value(value, piece.bytes),
        }
        Some(())
    }

    pub fn value_in_out(&mut self, value: Value, step: usize, address: u64) -> Option<()> {
        self.value_in(value, step, address)?;
        let before = self.items.at_entry(step)?;
        let after = self.items.at_exit(step)?;
        if before.bytes != after.bytes {
            self.out.put(" => ");
            self.value(value, after.bytes);
        }
        Some(())
    }

    pub fn value(&mut self, value: Value, bytes: &[u8]) {
        let AbiSizes { abi, word, time, id } = self.abi_sizes;
        match value {
            Value::Integer => self.boxed(Kind::Int, unsigned(bytes, 0, 4)),
            Value::Word => self.boxed(Kind::Long, unsigned(bytes, 0, word)),
            Value::Wide => self.boxed(Kind::Offset, unsigned(bytes, 0, 8)),
            Value::UserId => self.boxed(Kind::Id, unsigned(bytes, 0, id)),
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
        self.out.put(label).signed(signed(bytes, at + half, self.abi_sizes.word)).put("}");
    }

    fn timer(&mut self, bytes: &[u8], half: usize, label: &str) {
        self.out.put("{it_interval=");
        self.time(bytes, 0, half, label);
        self.out.put(", it_value=");
        self.time(bytes, 2 * half, half, label);
        self.out.put("}");
    }

    fn file_times(&mut self, value: Value, bytes: &[u8]) {
        let AbiSizes { word, time, .. } = self.abi_sizes;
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
        let [mode, device, size] = stat_members(value, self.abi_sizes.abi)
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
        let (at, width) = lock_start(value, self.abi_sizes.abi);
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
