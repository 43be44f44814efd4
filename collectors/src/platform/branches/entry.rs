use bytemuck::{Pod, Zeroable};

/// One taken branch, as the kernel gives it in a sample or a snapshot. Lists have the newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub from: u64,
    pub to: u64,
    pub flags: u64,
}

impl Entry {
    pub const BYTES: usize = size_of::<Self>();

    /// The whole entries in some bytes, however those are aligned.
    pub fn all(bytes: &[u8]) -> impl ExactSizeIterator<Item = Self> + DoubleEndedIterator {
        bytes.as_chunks::<{ Self::BYTES }>().0.iter().map(|entry| bytemuck::cast(*entry))
    }

    fn bits(self, first: u32, count: u32) -> u64 {
        self.flags >> first & ((1 << count) - 1)
    }

    /// A slot that the hardware hasn't filled.
    pub fn is_empty(self) -> bool {
        self.from == 0 && self.to == 0
    }

    /// Whether the CPU really took it. AMD also records branches on a path that it then gave up.
    pub fn was_taken(self) -> bool {
        !self.is_empty() && self.bits(24, 2) != 1
    }

    /// `None` if the hardware doesn't say.
    pub fn is_mispredicted(self) -> Option<bool> {
        (self.bits(0, 2) != 0).then_some(self.bits(1, 1) == 0)
    }

    pub fn is_in_transaction(self) -> bool {
        self.bits(2, 1) == 1
    }

    pub fn is_abort(self) -> bool {
        self.bits(3, 1) == 1
    }

    /// Since the branch before. `None` if the hardware doesn't say.
    pub fn cycles(self) -> Option<u16> {
        Some(self.bits(4, 16) as u16).filter(|&cycles| cycles != 0)
    }

    /// By perf's name. Only an event that asked for kinds has them.
    pub fn kind(self) -> Option<&'static str> {
        #[rustfmt::skip]
        const KINDS: [&str; 22] = [
            "COND", "UNCOND", "IND", "CALL", "IND_CALL", "RET", "SYSCALL", "SYSRET", "COND_CALL",
            "COND_RET", "ERET", "IRQ", "SERROR", "NO_TX",
            "FAULT_ALGN", "FAULT_DATA", "FAULT_INST", "ARCH_1", "ARCH_2", "ARCH_3", "ARCH_4", "ARCH_5",
        ];
        // The field's last value says that the numbering goes on in a second field.
        let number = match self.bits(20, 4) {
            15 => 15 + self.bits(26, 4),
            number => number,
        };
        KINDS.get(number.checked_sub(1)? as usize).copied()
    }
}
