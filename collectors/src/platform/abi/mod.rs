//! The names of system calls and of errors, which several collectors need.

pub(crate) mod errno;

/// A way to number calls and lay out their arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    X86_64,
    X86,
    Arm64,
    Arm,
}

impl Abi {
    pub const ALL: [Self; 4] = [Self::X86_64, Self::X86, Self::Arm64, Self::Arm];

    /// This machine's native or 32-bit ABI.
    pub fn of(is_compat: bool) -> Self {
        match (cfg!(target_arch = "aarch64"), is_compat) {
            (false, false) => Self::X86_64,
            (false, true) => Self::X86,
            (true, false) => Self::Arm64,
            (true, true) => Self::Arm,
        }
    }

    pub(crate) fn is_arm(self) -> bool {
        matches!(self, Self::Arm64 | Self::Arm)
    }

    pub(crate) fn is_compat(self) -> bool {
        matches!(self, Self::X86 | Self::Arm)
    }
}

/// As strace names it. `None` for a number that no call has.
pub fn name(abi: Abi, number: i32) -> Option<&'static str> {
    let number = usize::try_from(number).ok()?;
    match (abi, number) {
        // Newer than the `syscalls` crate.
        (_, 470) => Some("listns"),
        (_, 471) => Some("rseq_slice_yield"),
        (_, 472) => Some("fchroot"),
        // The crate spells these otherwise.
        (Abi::X86, 17) => Some("break"),
        (Abi::Arm64, 79) => Some("newfstatat"),
        (Abi::Arm, 341) => Some("sync_file_range2"),
        // The crate lists the time64 calls here, but only 32-bit ABIs have them.
        (Abi::Arm64, 403..=423) => None,
        (Abi::X86_64, _) => syscalls::x86_64::Sysno::new(number).map(|call| call.name()),
        (Abi::X86, _) => syscalls::x86::Sysno::new(number).map(|call| call.name()),
        (Abi::Arm64, _) => syscalls::aarch64::Sysno::new(number).map(|call| call.name()),
        (Abi::Arm, _) => syscalls::arm::Sysno::new(number).map(|call| call.name()),
    }
}

/// Such as `ENOENT`, or the kernel's own `ERESTARTSYS`.
pub fn errno_name(errno: u32) -> Option<&'static str> {
    errno::describe(errno).map(|(name, _)| name)
}

/// Its name, or else its number.
pub fn errno_label(errno: u32) -> super::metric::Label {
    errno_name(errno).map_or_else(|| errno.to_string().into(), Into::into)
}
