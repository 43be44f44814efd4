//! Numbers, flags and modes: whatever needs no copy of the caller's memory.

use super::{items::extend, printer::Printer, text::Text};
use crate::syscalls::catalog::{
    names::{CLONE, FILE_TYPE, IOCTL, IOCTL_32_BIT, IOCTL_64_BIT, IOCTL_DIRECTION, Name, Names},
    signature::Kind,
};

impl Printer<'_> {
    pub fn scalar(&mut self, kind: Kind, value: u64) -> &mut Text {
        let low = value & 0xffff_ffff;
        match kind {
            Kind::Int => self.out.signed(extend(value, 32)),
            Kind::Uint => self.out.unsigned(low),
            Kind::Long => self.out.signed(extend(value, self.abi_sizes.word * 8)),
            Kind::Size => self.out.unsigned(value),
            Kind::Offset | Kind::Position | Kind::Halves => self.out.signed(value as i64),
            Kind::Bits => self.out.hex(low),
            Kind::Pointer => self.out.pointer(value),
            Kind::Pages => self.out.hex(low << 12),
            Kind::Id => {
                let none = u64::MAX >> (64 - self.abi_sizes.id * 8);
                self.out.signed(if value & none == none { -1 } else { (value & none) as i64 })
            }
            Kind::Mode => self.out.octal(value & 0xffff),
            Kind::FileMode => {
                if value & 0o177_000 != 0 {
                    self.named(&FILE_TYPE, value & 0o177_000).put("|");
                }
                self.out.octal(value & 0o777)
            }
            Kind::Device => {
                let major = low >> 8 & 0xfff;
                let minor = low & 0xff | low >> 12 & 0xf_ff00;
                self.out.put("makedev(").hex(major).put(", ").hex(minor).put(")")
            }
            Kind::Limit if value == u64::MAX => self.out.put("RLIM64_INFINITY"),
            Kind::Limit if value > 1024 && value.is_multiple_of(1024) => {
                self.out.unsigned(value / 1024).put("*1024")
            }
            Kind::Limit => self.out.unsigned(value),
            Kind::Signal => self.signal(low),
            Kind::CloneFlags => match (low & !0xff, low & 0xff) {
                (flags, 0) => self.named(&CLONE, flags),
                (0, signal) => self.signal(signal),
                (flags, signal) => {
                    self.named(&CLONE, flags).put("|");
                    self.signal(signal)
                }
            },
            Kind::Request => self.request(low),
            Kind::Named(names) => self.named(names, low),
            Kind::WideNamed(names) => self.named(names, value),
            Kind::Flags(names) if value != 0 || !names.choices.is_empty() => {
                self.out.hex(value).put(" (flags ");
                self.named(names, value).put(")")
            }
            Kind::Enum(name) => match self.types.constant(name, low as u32) {
                Some(constant) => self.out.put(constant),
                None => self.out.hex(low),
            },
            _ => self.out.hex(value),
        }
    }

    pub fn choice(&self, names: &Names, value: u64) -> Option<&'static str> {
        let is_it = |name: &&Name| self.value_of(name) == value & names.mask;
        names.choices.iter().find(is_it).map(|name| name.text)
    }

    fn value_of(&self, name: &Name) -> u64 {
        name.values[usize::from(self.abi_sizes.abi.is_arm())]
    }

    /// Bits with no name follow in hex.
    pub fn named(&mut self, names: &Names, value: u64) -> &mut Text {
        let start = self.out.len();
        let mut rest = value;
        if let Some(choice) = self.choice(names, value) {
            self.out.put(choice);
            rest &= !names.mask;
        }
        for flag in names.flags {
            if rest == 0 {
                break;
            }
            let bits = self.value_of(flag);
            if bits != 0 && rest & bits == bits {
                self.out.separate(start, "|").put(flag.text);
                rest &= !bits;
            }
        }
        if rest != 0 {
            self.out.separate(start, "|").hex(rest);
        } else if self.out.len() == start {
            self.out.put(names.zero);
        }
        self.out
    }

    fn request(&mut self, request: u64) -> &mut Text {
        // A request's number holds the size of its argument, which can be that of a `long`.
        let own = if self.abi_sizes.word == 4 { &IOCTL_32_BIT } else { &IOCTL_64_BIT };
        if let Some(name) = self.choice(&IOCTL, request).or(self.choice(own, request)) {
            return self.out.put(name);
        }
        self.out.put("_IOC(");
        self.named(&IOCTL_DIRECTION, request >> 30);
        for part in [request >> 8 & 0xff, request & 0xff, request >> 16 & 0x3fff] {
            self.out.put(", ").hex(part);
        }
        self.out.put(")")
    }
}
